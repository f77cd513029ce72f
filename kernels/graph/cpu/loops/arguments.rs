//! The arguments of the inner loops. Every pointer must be valid for the rows and columns that they
//! describe.

use crate::graph::topology::BlockSize;
use crate::ops::formula::{MAX_OPERANDS, SEQUENTIAL_IDS};
use crate::simd::CACHE_LINE_BYTES;

/// The maximum number of output arrays of one reduction.
pub const MAX_PARTS: usize = 6;

/// The argmax of a row with no edges.
pub const NO_ARGMAX: u32 = u32::MAX;

/// The prefetch distance, in edges, for rows in DRAM.
pub const DRAM_PREFETCH_DISTANCE: usize = 48;

/// The prefetch distance, in edges, for rows in the LLC.
pub const LLC_PREFETCH_DISTANCE: usize = 16;

const _: () = assert!(BlockSize::Large.get() <= SEQUENTIAL_IDS.len());

/// The rows that an edge block reads or writes: `base + ids[position] * stride`.
#[derive(Clone, Copy, Debug)]
pub struct RowView {
    pub base: *mut u8,
    /// In bytes.
    pub stride: isize,
    pub ids: *const u32,
    /// In bytes: of the call's dtype, of its compute dtype, or of a `u32` argmax.
    pub element_size: u8,
    pub is_argmax: bool,
    /// An input is prefetched, and has `ids` for [`DRAM_PREFETCH_DISTANCE`] edges past the block.
    /// An output is written with non-temporal stores.
    pub exceeds_llc: bool,
    /// Too large for a core's private caches. It then also has `ids` past the block, unless they
    /// are sequential.
    pub exceeds_l2: bool,
}

// SAFETY: only unsafe code dereferences the pointers, and its caller gives each row one writer.
unsafe impl Send for RowView {}
// SAFETY: `RowView` is `Copy` with no interior mutability, so sharing it is the same as sending it.
unsafe impl Sync for RowView {}

impl RowView {
    /// An absent operand or output.
    pub const NONE: Self = Self::contiguous(std::ptr::null_mut(), 0, 0);

    /// Contiguous rows of `width` elements.
    pub const fn contiguous(base: *mut u8, width: usize, element_size: usize) -> Self {
        let (stride, ids) = ((width * element_size) as isize, SEQUENTIAL_IDS.as_ptr());
        Self {
            base,
            stride,
            ids,
            element_size: element_size as u8,
            is_argmax: false,
            exceeds_llc: false,
            exceeds_l2: false,
        }
    }

    #[inline(always)]
    pub fn is_present(self) -> bool {
        !self.base.is_null()
    }

    #[inline(always)]
    pub fn is_sequential(self) -> bool {
        self.ids == SEQUENTIAL_IDS.as_ptr()
    }

    /// Whether the block's rows, of `width` elements, form one contiguous range.
    #[inline]
    pub fn is_contiguous(self, width: usize) -> bool {
        self.is_sequential()
            && self.stride == (width * self.element_size as usize) as isize
            && !self.is_argmax
    }

    /// How many edges ahead to prefetch an input's rows of `width` elements, or 0 for not at all.
    /// Out-of-order execution already overlaps the loads of narrow rows from the LLC.
    #[inline(always)]
    pub fn get_prefetch_distance(self, width: usize) -> usize {
        let is_wide = width * usize::from(self.element_size) > 2 * CACHE_LINE_BYTES;
        match self {
            _ if self.is_sequential() => 0,
            Self { exceeds_llc: true, .. } => DRAM_PREFETCH_DISTANCE,
            Self { exceeds_l2: true, .. } if is_wide => LLC_PREFETCH_DISTANCE,
            _ => 0,
        }
    }

    /// Advances `base` by `count` rows, leaving `ids` unchanged.
    #[inline(always)]
    pub fn skip_rows(self, count: usize) -> Self {
        Self { base: self.base.wrapping_offset(self.stride.wrapping_mul(count as isize)), ..self }
    }

    #[inline]
    pub fn skip_edges(self, count: usize) -> Self {
        if self.is_sequential() {
            self.skip_rows(count)
        } else {
            Self { ids: self.ids.wrapping_add(count), ..self }
        }
    }

    #[inline(always)]
    pub fn skip_columns(self, count: usize) -> Self {
        Self { base: self.base.wrapping_add(count * self.element_size as usize), ..self }
    }

    /// # Safety
    /// `ids[position]` must be readable.
    #[inline(always)]
    pub unsafe fn row(self, position: usize) -> *mut u8 {
        // SAFETY: the caller guarantees that `ids[position]` is readable.
        self.skip_rows(unsafe { self.ids.add(position).read() } as usize).base
    }
}

/// How a loop reads a formula's last operand. The others are always [`Full`](Self::Full).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A value for each column.
    Full,
    /// Broadcasts each value to `repeat` columns, as with one weight per head.
    Repeat,
    /// Broadcasts one value to all columns. The values are contiguous and of the compute dtype.
    Splat,
    /// An argmax for each column, read as 1 if it is the current edge and as 0 otherwise.
    Argmax,
}

/// Const generics cannot be enums, so loops take an index into this list.
pub(super) const ACCESSES: [Access; 4] =
    [Access::Full, Access::Repeat, Access::Splat, Access::Argmax];

#[derive(Clone, Copy)]
pub struct Inputs {
    pub edge_count: usize,
    pub width: usize,
    /// The columns per value of an [`Access::Repeat`] operand, or per sum of a dot product.
    pub repeat: usize,
    pub sources: [RowView; MAX_OPERANDS],
    pub parameter: f64,
    /// The edge id at `position` is `edge_base + edge_ids[position]`.
    pub edge_ids: *const u32,
    pub edge_base: u32,
}

impl Inputs {
    #[inline]
    pub fn new(edge_count: usize, width: usize) -> Self {
        Self {
            edge_count,
            width,
            repeat: 1,
            sources: [RowView::NONE; MAX_OPERANDS],
            parameter: 0.0,
            edge_ids: SEQUENTIAL_IDS.as_ptr(),
            edge_base: 0,
        }
    }

    /// The same edges, with `source` as the only operand.
    #[inline]
    pub fn with_single_operand(&self, source: RowView, width: usize) -> Self {
        let Self { edge_count, parameter, edge_ids, edge_base, .. } = *self;
        let mut inputs = Self { parameter, edge_ids, edge_base, ..Self::new(edge_count, width) };
        inputs.sources[0] = source;
        inputs
    }

    /// At most `count` edges from position `first`, with the first `arity` operands.
    #[inline]
    pub fn slice(&self, arity: usize, first: usize, count: usize) -> Self {
        let mut slice = self.with_single_operand(RowView::NONE, self.width);
        (slice.edge_count, slice.repeat) = (count.min(self.edge_count - first), self.repeat);
        slice.edge_ids = self.edge_ids.wrapping_add(first);
        for (to, from) in slice.sources.iter_mut().zip(&self.sources).take(arity) {
            *to = from.skip_edges(first);
        }
        slice
    }
}

/// The final step of a row's reduction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue {
    /// The value of a row with no edges.
    pub empty_value: f64,
    /// Divides a sum by the row's degree.
    pub is_mean: bool,
    /// Stores the raw state, for a chunk of a split row.
    pub is_partial: bool,
}

#[derive(Clone, Copy)]
pub struct Outputs {
    /// SDDMM writes the first array, per edge. SpMM writes one array per accumulator part, per row.
    pub arrays: [RowView; MAX_PARTS],
    pub row_count: usize,
    /// CSR offsets: row `r` starts at position `offsets[r] - offsets[0]`.
    pub offsets: *const u32,
    pub epilogue: Epilogue,
}

impl Outputs {
    #[inline]
    pub fn single(output: RowView) -> Self {
        let mut arrays = [RowView::NONE; MAX_PARTS];
        arrays[0] = output;
        Self { arrays, row_count: 0, offsets: std::ptr::null(), epilogue: Epilogue::default() }
    }
}
