//! The two SIMD loops: `reduce_inner` for a contiguous reduced axis, and `reduce_outer` for a
//! contiguous output axis. The latter reads 8 or 16 rows as separate streams, for which DRAM has
//! less bandwidth than for one.
//!
//! # Safety
//! Each function requires a [`Tile`] whose pointers are valid for its extents, as `F`'s values and
//! accumulators.

#![expect(clippy::undocumented_unsafe_blocks, reason = "each stays inside the tile")]

use std::mem::MaybeUninit;

use super::element_blocks::{ACCUMULATOR_COUNT, Columns, Row, ShortRows};
use super::reduce_op::BlockReduceOp;
use super::tile::{BLOCK_DEPTH, Tile};
use crate::parallel::sizes::PREFETCH_DISTANCE_BYTES;
use crate::simd::{CACHE_LINE_BYTES, Cpu, Isa, Vector, prefetch_l2, prevent_unrolling, with_simd};

/// The number of outputs whose block results are merged into their accumulators together.
const BATCH_SIZE: usize = 256;
/// The maximum length of a short row, in vectors.
const MAX_SHORT_ROW_VECTORS: usize = 8;

pub unsafe fn reduce_inner<F: BlockReduceOp<N>, const N: usize>(cpu: Cpu, tile: &Tile) {
    with_simd!(cpu, simd => unsafe { reduce_inner_simd::<F, N, _>(simd, *tile) })
}

pub unsafe fn reduce_outer<F: BlockReduceOp<N>, const N: usize>(cpu: Cpu, tile: &Tile) {
    with_simd!(cpu, simd => unsafe { reduce_outer_simd::<F, N, _>(simd, *tile) })
}

/// The block results of up to `BATCH_SIZE` outputs, before they are merged into accumulators.
struct Batch<F: BlockReduceOp<N>, const N: usize>([[MaybeUninit<F::Value>; BATCH_SIZE]; N]);

impl<F: BlockReduceOp<N>, const N: usize> Batch<F, N> {
    #[inline(always)]
    fn new() -> Self {
        Self([[MaybeUninit::uninit(); BATCH_SIZE]; N])
    }

    #[inline(always)]
    unsafe fn store<S: Isa>(&mut self, output_index: usize, vectors: [Vector<F::Value, S>; N]) {
        for part in 0..N {
            unsafe {
                vectors[part].store(self.0[part].as_mut_ptr().add(output_index).cast(), None)
            };
        }
    }

    #[inline(always)]
    unsafe fn get_accumulator(
        &self,
        output_index: usize,
        index: u64,
        index_stride: u64,
    ) -> F::Accumulator {
        let mut parts = [F::Value::default(); N];
        for part in 0..N {
            parts[part] = unsafe { self.0[part].get_unchecked(output_index).assume_init() };
        }
        F::from_block(parts, index, index_stride)
    }

    /// Merges the first `output_count` results into the tile's accumulators from `first_output` on.
    #[inline(always)]
    unsafe fn merge_into(
        &self,
        tile: &Tile,
        first_output: usize,
        output_count: usize,
        index: impl Fn(usize) -> u64,
    ) {
        unsafe {
            let accumulators = tile.accumulators.cast::<F::Accumulator>().add(first_output);
            if tile.is_uninit {
                for output_index in 0..output_count {
                    accumulators.add(output_index).write(self.get_accumulator(
                        output_index,
                        index(output_index),
                        tile.index_stride,
                    ));
                }
            } else {
                for output_index in 0..output_count {
                    let block =
                        self.get_accumulator(output_index, index(output_index), tile.index_stride);
                    *accumulators.add(output_index) =
                        F::merge(*accumulators.add(output_index), block);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn reduce_inner_simd<F: BlockReduceOp<N>, const N: usize, S: Isa>(simd: S, tile: Tile) {
    let width = Vector::<F::Value, S>::LEN;
    let is_ragged = !tile.bounds.is_null();
    // The short-row path is left out for SSE2: too few CPUs lack AVX2 to justify its code size.
    let has_short_rows = const { !cfg!(target_arch = "x86_64") || size_of::<Vector<F::Value, S>>() > 16 }
        && (is_ragged
            || tile.reduction_len <= MAX_SHORT_ROW_VECTORS * width
                && 2 * tile.output_count >= width);
    let mut has_long_rows = !has_short_rows;
    if has_short_rows {
        let mut batch = Batch::<F, N>::new();
        let (mut starts, mut lens) = ([0; BATCH_SIZE], [0; BATCH_SIZE]);
        for first_output in (0..tile.output_count).step_by(BATCH_SIZE) {
            let output_count = BATCH_SIZE.min(tile.output_count - first_output);
            has_long_rows |= unsafe {
                tile.list_short_rows(
                    first_output,
                    MAX_SHORT_ROW_VECTORS * width,
                    &mut starts[..output_count],
                    &mut lens,
                )
            };
            for output_index in (0..output_count).step_by(width) {
                let (starts, lens) = (
                    &starts[output_index..output_index + width],
                    &lens[output_index..output_index + width],
                );
                let rows = ShortRows { simd, values: tile.values.cast(), starts, lens };
                unsafe { batch.store(output_index, F::reduce_block(&rows)) };
            }
            let mask = if is_ragged { u64::MAX } else { 0 };
            let index = |output_index: usize| {
                tile.index + (starts[output_index % BATCH_SIZE] as u64 & mask)
            };
            unsafe { batch.merge_into(&tile, first_output, output_count, index) };
        }
    }

    let prefetches = tile.prefetches && !F::READS_TWICE;
    let block_len = width * ACCUMULATOR_COUNT * BLOCK_DEPTH * if F::IS_EXACT { 4 } else { 1 };
    for output_index in 0..if has_long_rows { tile.output_count } else { 0 } {
        let (mut start, mut remaining, mut index) =
            unsafe { tile.get_row::<F::Value>(output_index) };
        if has_short_rows && remaining <= MAX_SHORT_ROW_VECTORS * width {
            continue;
        }
        let destination = unsafe { tile.accumulators.cast::<F::Accumulator>().add(output_index) };
        let mut accumulator = if tile.is_uninit { F::empty() } else { unsafe { *destination } };
        while remaining > 0 && !F::is_terminal(&accumulator) {
            let row = Row { simd, start, len: remaining.min(block_len), prefetches };
            if let Some(vectors) = F::reduce_block_after(&accumulator, index, &row) {
                let mut parts = [F::Value::default(); N];
                for part in 0..N {
                    parts[part] = vectors[part].0[0];
                }
                accumulator = F::merge(accumulator, F::from_block(parts, index, tile.index_stride));
            }
            (start, remaining) = (start.wrapping_add(row.len), remaining - row.len);
            index = index.wrapping_add((row.len as u64).wrapping_mul(tile.index_stride));
        }
        unsafe { destination.write(accumulator) };
    }
}

#[inline(always)]
unsafe fn reduce_outer_simd<F: BlockReduceOp<N>, const N: usize, S: Isa>(simd: S, mut tile: Tile) {
    let (mut batch, size, stride) = (Batch::<F, N>::new(), size_of::<F::Value>(), tile.stride);
    let prefetch_distance = tile.output_count.min(PREFETCH_DISTANCE_BYTES / size);
    let mut row = 0;
    while row < tile.reduction_len {
        let row_count = tile.depth.min(tile.reduction_len - row);
        let band = tile.values.cast::<F::Value>().wrapping_offset(row as isize * stride);
        for first_output in (0..tile.output_count).step_by(BATCH_SIZE) {
            let output_count = BATCH_SIZE.min(tile.output_count - first_output);
            for output_index in (0..output_count).step_by(Vector::<F::Value, S>::LEN) {
                let start = band.wrapping_add(first_output + output_index);
                if tile.prefetches && (output_index * size).is_multiple_of(CACHE_LINE_BYTES) {
                    // Past the end of this band of rows, prefetch the start of the next band.
                    let wraps =
                        first_output + output_index + prefetch_distance >= tile.output_count;
                    let skipped = if wraps {
                        row_count as isize * stride - tile.output_count as isize
                    } else {
                        0
                    };
                    let prefetch_address =
                        start.wrapping_add(prefetch_distance).wrapping_offset(skipped);
                    for row in 0..row_count as isize {
                        prevent_unrolling();
                        prefetch_l2(prefetch_address.wrapping_offset(row * stride).cast());
                    }
                }
                let columns = Columns {
                    simd,
                    start,
                    stride,
                    row_count,
                    column_count: output_count - output_index,
                };
                unsafe { batch.store(output_index, F::reduce_block(&columns)) };
            }
            unsafe { batch.merge_into(&tile, first_output, output_count, |_| tile.index) };
        }
        tile.index = tile.index.wrapping_add((row_count as u64).wrapping_mul(tile.index_stride));
        (row, tile.is_uninit) = (row + row_count, false);
    }
}
