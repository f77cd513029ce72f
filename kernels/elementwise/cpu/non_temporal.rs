//! Non-temporal stores for large outputs, which avoid reading a cache line before overwriting it.

use std::mem::MaybeUninit;

use crate::parallel::sizes::MIN_BUFFERED_NON_TEMPORAL_BYTES;
use crate::shape::{Chunk, stream};
use crate::simd::{CACHE_LINE_BYTES, Cpu, fence_non_temporal_on_drop, with_simd};
use crate::tensor::strided::RawView;

/// For narrower elements, the copy through the buffer cancels the gain.
const MIN_ELEMENT_SIZE: usize = 4;
/// The size of the staging buffer.
const BUFFER_BYTES: usize = 1024;

#[inline]
pub(super) fn should_use_non_temporal_stores(out: &RawView, inputs: &[&RawView]) -> bool {
    out.element_size >= MIN_ELEMENT_SIZE
        && out.len() >= MIN_BUFFERED_NON_TEMPORAL_BYTES / out.element_size
        && out.is_contiguous_from(0)
        && inputs.iter().all(|input| input.origin != out.origin)
}

/// Runs `process_chunk` into a staging buffer, and copies that to the output with non-temporal
/// stores. The unaligned head and the tail of `chunk` are written directly.
///
/// # Safety
/// `chunk` must be valid for `process_chunk`, and [`should_use_non_temporal_stores`] must hold.
pub(super) unsafe fn run(
    cpu: Cpu,
    chunk: &Chunk,
    element_size: usize,
    inputs: &[&RawView],
    process_chunk: &dyn Fn(&Chunk),
) {
    let buffer_len = BUFFER_BYTES / element_size;
    let slice_chunk = |start: usize, len| {
        let mut slice =
            Chunk { output: chunk.output.wrapping_add(start * element_size), len, ..*chunk };
        for (input, view) in slice.inputs.iter_mut().zip(inputs) {
            *input = input.wrapping_add(start * view.element_size);
        }
        slice
    };
    let mut buffer = MaybeUninit::<[u64; BUFFER_BYTES / 8]>::uninit();
    let buffer = buffer.as_mut_ptr().cast::<u8>();
    let mut index =
        chunk.len.min(chunk.output.addr().wrapping_neg() % CACHE_LINE_BYTES / element_size);
    process_chunk(&slice_chunk(0, index));
    let _fence = fence_non_temporal_on_drop();
    while index + buffer_len <= chunk.len {
        let block = slice_chunk(index, buffer_len);
        process_chunk(&Chunk { output: buffer, ..block });
        // SAFETY: `process_chunk` initialized `buffer`, and `block.output` is valid for
        // `buffer_len` elements and aligned to a cache line.
        with_simd!(cpu, simd => unsafe { stream(simd, buffer, block.output, BUFFER_BYTES) });
        index += buffer_len;
    }
    process_chunk(&slice_chunk(index, chunk.len - index));
}
