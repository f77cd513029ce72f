//! Parallel traversal of an output and the inputs that are broadcast to it.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::non_temporal;
use crate::Result;
use crate::elementwise::arrays::{ArrayRef, Storage};
use crate::elementwise::quantization::Packing;
use crate::parallel::sizes::{MAX_EXPANDED_BYTES, TASK_BYTES};
use crate::shape::{Chunk, MAX_INPUTS, StridedIter};
use crate::simd::Cpu;
use crate::tensor::scratch::Scratch;
use crate::tensor::strided::{PerAxis, RawView};

/// The factor by which tasks shrink for a `costly` mode.
const COSTLY_TASK_DIVISOR: usize = 8;
/// The size range of an expanded input: large enough for long chunks, small enough to stay in
/// cache.
const EXPANDED_BYTES: RangeInclusive<usize> = 2048..=MAX_EXPANDED_BYTES;
/// The number of times that an expanded input must be read to amortize writing it.
const MIN_REUSE_COUNT: usize = 4;

impl ArrayRef<'_> {
    /// Whether its strides give the address of each element.
    #[inline]
    pub fn is_addressable(self) -> bool {
        matches!(self.storage, Storage::Elements | Storage::Scalar)
    }

    /// The bit pattern of the array's only element, if it is a scalar or a broadcast of one.
    ///
    /// # Safety
    /// The view must be valid for reads, and not empty.
    #[inline]
    pub unsafe fn read_scalar(self) -> Option<u64> {
        let RawView { origin, element_size, shape, strides } = self.view;
        let is_uniform = shape.iter().zip(strides).all(|(&len, &stride)| len == 1 || stride == 0);
        let has_packed_row = matches!(self.storage, Storage::Packed(Packing::Rows))
            && shape.last().is_some_and(|&len| len > 1);
        if !is_uniform || has_packed_row {
            return None;
        }
        // SAFETY: the caller guarantees a valid, non-empty view, so `origin` points to an element
        // of `element_size` bytes.
        Some(unsafe {
            match element_size {
                1 if !self.is_addressable() => u64::from(**origin & 15),
                1 => u64::from(**origin),
                2 => u64::from(*origin.cast::<u16>()),
                4 => u64::from(*origin.cast::<u32>()),
                _ => *origin.cast::<u64>(),
            }
        })
    }
}

/// A function that writes every output element of a chunk.
pub(super) type ChunkFn<'a> = &'a (dyn Fn(&Chunk) + Sync);

#[derive(Clone, Copy)]
pub(super) struct Traversal {
    pub cpu: Cpu,
    pub serial: bool,
    pub is_costly: bool,
}

impl Traversal {
    /// Calls `process_chunk` on chunks that cover `out`. Every array must be addressable.
    ///
    /// # Safety
    /// The arrays must be valid, with the element types that `process_chunk` reads and writes. An
    /// input may equal the output, but must not overlap it otherwise.
    #[inline]
    pub unsafe fn run(
        self,
        out: ArrayRef<'_>,
        inputs: &[ArrayRef<'_>],
        process_chunk: ChunkFn<'_>,
    ) -> Result<()> {
        let mut expanded_inputs = Vec::new();
        let mut views: SmallVec<_, MAX_INPUTS> = inputs.iter().map(|input| input.view).collect();
        let task_len = self.get_task_len(out.view, &views);
        // SAFETY: the caller guarantees valid arrays, and `expanded_inputs` outlives the iteration.
        unsafe {
            if out.view.len() >= MIN_REUSE_COUNT * *EXPANDED_BYTES.start() {
                for (operand_index, view) in views.iter().enumerate() {
                    expanded_inputs.extend(
                        expand_broadcast(view, &out.view.shape)?
                            .map(|expanded| (operand_index, expanded)),
                    );
                }
            }
            expanded_inputs
                .iter()
                .for_each(|(operand_index, (view, _))| views[*operand_index] = view);
            let process_non_temporal = |chunk: &Chunk| {
                non_temporal::run(self.cpu, chunk, out.view.element_size, &views, process_chunk)
            };
            let process_chunk = if non_temporal::should_use_non_temporal_stores(out.view, &views) {
                &process_non_temporal
            } else {
                process_chunk
            };
            StridedIter::new(out.view, &views)?.for_each_chunk(
                self.cpu,
                self.serial,
                task_len,
                process_chunk,
            )
        }
    }

    /// The number of output elements per task.
    #[inline]
    pub fn get_task_len(self, out: &RawView, inputs: &[&RawView]) -> usize {
        let bytes_per_element =
            inputs.iter().map(|view| view.element_size).sum::<usize>() + out.element_size;
        get_task_len(bytes_per_element, self.is_costly)
    }
}

/// The number of output elements per task, if the arrays have `bytes_per_element` in all for each.
#[inline]
pub(super) fn get_task_len(bytes_per_element: usize, is_costly: bool) -> usize {
    TASK_BYTES >> (bytes_per_element * if is_costly { COSTLY_TASK_DIVISOR } else { 1 }).ilog2()
}

/// Materializes the broadcast of `view` over the inner axes of `shape`, if `view` is constant along
/// the outer axes, as a bias is across a batch of images. Iteration then yields long contiguous
/// chunks.
///
/// # Safety
/// `view` must be valid for reads, and broadcast to `shape`.
unsafe fn expand_broadcast(view: &RawView, shape: &[usize]) -> Result<Option<(RawView, Scratch)>> {
    if view.shape[..] == *shape && view.is_contiguous_from(0) {
        return Ok(None);
    }
    let mut strides: PerAxis<isize> = shape.iter().map(|_| 0).collect();
    let view_axes = view.shape.iter().zip(&view.strides).rev();
    for (stride, (&len, &view_stride)) in strides.iter_mut().rev().zip(view_axes) {
        *stride = if len == 1 { 0 } else { view_stride };
    }
    let Some(outermost) = strides.iter().position(|&stride| stride != 0) else { return Ok(None) };
    let count_inner_elements = |axis: usize| shape[axis..].iter().product::<usize>();
    let Some(axis) = (0..=outermost).rfind(|&axis| {
        count_inner_elements(axis) * view.element_size.min(4) >= *EXPANDED_BYTES.start()
    }) else {
        return Ok(None);
    };
    let broadcast =
        RawView { shape: shape[axis..].into(), strides: strides[axis..].into(), ..*view };
    if !EXPANDED_BYTES.contains(&(count_inner_elements(axis) * view.element_size))
        || count_inner_elements(0) < MIN_REUSE_COUNT * count_inner_elements(axis)
        || broadcast.is_contiguous_from(0)
    {
        return Ok(None);
    }
    let buffer = Scratch::new(broadcast.len(), view.element_size)?;
    // SAFETY: `broadcast` addresses only elements of `view`, which the caller guarantees is valid,
    // and `buffer` was allocated for `broadcast.len()` elements.
    unsafe { broadcast.copy_to(buffer.start()) };
    let contiguous = RawView::contiguous(buffer.start(), &broadcast.shape);
    Ok(Some((RawView { element_size: view.element_size, ..contiguous }, buffer)))
}
