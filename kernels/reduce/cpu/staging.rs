//! Stages elements that a loop cannot read in place: gathers, casts, and masks out absent ones.

use super::engine::Engine;
use crate::Result;
use crate::parallel::sizes::STAGING_BYTES;
use crate::shape::{Grid, copy_tile};
use crate::simd::{CACHE_LINE_BYTES, Cpu, with_simd};
use crate::tensor::index::IndexSlice;
use crate::tensor::scratch::Scratch;

/// Rows of at least this length are cast and masked without being gathered first.
const MIN_IN_PLACE_ROW_LEN: usize = 64;

/// The input values. Offsets are in elements from `origin`.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub origin: *const u8,
    /// Whether every element has the value at `origin`.
    pub is_iso: bool,
    pub presence: Presence<'a>,
    /// The bits of the loop dtype that replace an absent element.
    pub fill: u128,
}

// SAFETY: nothing writes through `origin`, and reductions take only element types that are `Sync`.
unsafe impl Sync for Source<'_> {}

#[derive(Clone, Copy)]
pub(super) enum Presence<'a> {
    All,
    Bitmap(&'a [u8]),
    /// An element is absent if its index is negative.
    Zombies(IndexSlice<'a>),
}

impl Source<'_> {
    pub fn new(origin: *const u8) -> Self {
        Self { origin, is_iso: false, presence: Presence::All, fill: 0 }
    }
}

/// A 2-D region of the source. `rows` and `columns` are `(count, stride in elements)`.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub offset: isize,
    pub rows: (usize, isize),
    pub columns: (usize, isize),
}

impl Region {
    pub fn contiguous(first: usize, len: usize) -> Self {
        Self { offset: first as isize, rows: (1, 0), columns: (len, 1) }
    }

    fn grid(self, origin: *const u8, size: usize) -> Grid {
        let size = size as isize;
        let start = origin.wrapping_offset(self.offset * size).cast_mut();
        Grid { start, row_stride: self.rows.1 * size, column_stride: self.columns.1 * size }
    }
}

impl Engine {
    /// Whether contiguous elements can be read without staging.
    pub(super) fn reads_in_place(&self, source: &Source<'_>) -> bool {
        self.load.is_empty() && !source.is_iso && matches!(source.presence, Presence::All)
    }

    /// The maximum number of elements in a staged region. A masked region shares L1 with its copy.
    pub(super) fn staging_capacity(&self, source: &Source<'_>) -> usize {
        let copies = if matches!(source.presence, Presence::All) { 1 } else { 2 };
        STAGING_BYTES / copies / self.input_size.max(self.loops.value_size).min(16)
    }
}

/// One task's staging memory.
pub(super) struct StagingBuffer<'a> {
    engine: &'a Engine,
    source: &'a Source<'a>,
    memory: Scratch,
    /// The maximum number of elements in a region.
    pub capacity: usize,
}

impl<'a> StagingBuffer<'a> {
    const BUFFER_BYTES: usize = STAGING_BYTES + CACHE_LINE_BYTES;

    pub fn new(engine: &'a Engine, source: &'a Source<'a>) -> Result<Self> {
        Ok(Self {
            engine,
            source,
            memory: Scratch::new(4, Self::BUFFER_BYTES)?,
            capacity: engine.staging_capacity(source),
        })
    }

    /// Returns `region` as row-major values of the loop dtype, valid until the next call.
    ///
    /// # Safety
    /// `region` must lie within the source, and have at most [`capacity`](Self::capacity) elements.
    pub unsafe fn load(&self, region: Region) -> *const u8 {
        let Self { engine: &Engine { cpu, input_size, ref load, loops, .. }, source, .. } = *self;
        let [gathered, cast, masked, masks] = [0, 1, 2, 3]
            .map(|buffer| self.memory.start().wrapping_add(buffer * Self::BUFFER_BYTES));
        let (mut row_count, mut column_count) = (region.rows.0, region.columns.0);
        let len = row_count * column_count;
        let is_contiguous = region.grid(source.origin, 1).is_contiguous(row_count, column_count, 1);
        let has_long_rows = region.columns.1 == 1 && column_count >= MIN_IN_PLACE_ROW_LEN;
        let gathers = source.is_iso || !is_contiguous && !has_long_rows;
        // SAFETY: the caller guarantees that `region` lies within the source and fits `capacity`,
        // and each of the four buffers holds that many input or loop values.
        unsafe {
            let mut values = region.grid(source.origin, if source.is_iso { 0 } else { input_size });
            let mut mask = match source.presence {
                Presence::All => None,
                Presence::Bitmap(bitmap) => Some(region.grid(bitmap.as_ptr(), 1)),
                Presence::Zombies(indices) => {
                    let is_live = std::slice::from_raw_parts_mut(masks, len);
                    indices
                        .read(cpu, region.offset as usize, is_live, |index| u8::from(index >= 0));
                    Some(Grid::contiguous(masks, column_count, 1))
                }
            };
            let gather = |from: Grid, buffer: *mut u8, size: usize| {
                if from.is_contiguous(row_count, column_count, size) {
                    return from;
                }
                copy_tile(
                    cpu,
                    size,
                    from,
                    Grid::contiguous(buffer, column_count, size),
                    row_count,
                    column_count,
                );
                Grid::contiguous(buffer, column_count, size)
            };
            if gathers || is_contiguous || load.is_empty() && mask.is_none() {
                values = gather(values, gathered, input_size);
                mask = mask.map(|mask| gather(mask, masks, 1));
                (row_count, column_count) = (1, len);
            }

            for row in 0..row_count {
                let (mut values, offset) =
                    (values.at(row, 0), row * column_count * loops.value_size);
                if !load.is_empty() {
                    load.apply(cpu, values, cast.add(offset), column_count);
                    values = cast.add(offset);
                }
                if let Some(mask) = mask {
                    let mask = std::slice::from_raw_parts(mask.at(row, 0), column_count);
                    copy_masked(
                        cpu,
                        loops.value_size,
                        values,
                        mask,
                        source.fill,
                        masked.add(offset),
                    );
                }
            }
            match mask {
                Some(_) => masked,
                None if load.is_empty() => values.start,
                None => cast,
            }
        }
    }
}

/// Copies `mask.len()` values of `size` bytes, with `fill` wherever `mask` is 0. It is branchless.
unsafe fn copy_masked(
    cpu: Cpu,
    size: usize,
    from: *const u8,
    mask: &[u8],
    fill: u128,
    to: *mut u8,
) {
    #[inline(always)]
    unsafe fn copy_typed<T: Copy>(from: *const u8, mask: &[u8], fill: u128, to: *mut u8) {
        // SAFETY: the caller provides `mask.len()` values of `T` at `from` and at the aligned `to`.
        // `T` is no larger than `fill`.
        unsafe {
            let fill = (&raw const fill).cast::<T>().read();
            for (offset, &is_present) in mask.iter().enumerate() {
                let value = from.cast::<T>().add(offset).read_unaligned();
                let value = std::hint::select_unpredictable(is_present != 0, value, fill);
                to.cast::<T>().add(offset).write(value);
            }
        }
    }
    // SAFETY: the caller provides `mask.len()` values of `size` bytes at `from` and `to`, and each
    // arm's type has that size.
    with_simd!(cpu, _simd => unsafe {
        match size {
            1 => copy_typed::<u8>(from, mask, fill, to),
            2 => copy_typed::<u16>(from, mask, fill, to),
            4 => copy_typed::<u32>(from, mask, fill, to),
            8 => copy_typed::<u64>(from, mask, fill, to),
            _ => copy_typed::<u128>(from, mask, fill, to),
        }
    })
}
