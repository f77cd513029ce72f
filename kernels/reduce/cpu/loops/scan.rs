//! The inner loops of scans. The safety contract is that of [`ReduceLoops`](super::ReduceLoops).

#![expect(clippy::undocumented_unsafe_blocks, reason = "each stays inside the tile")]

use std::mem::MaybeUninit;

use super::reduce_op::ReduceOp;
use crate::shape::stream;
use crate::simd::{
    CACHE_LINE_BYTES, Cpu, fence_non_temporal, prefetch, prevent_unrolling, with_simd,
};

/// The number of results written by one batch of non-temporal stores.
const CHUNK_LEN: usize = 128;

/// Rows of values, the destination of their results, and each sequence's accumulator.
#[derive(Clone, Copy)]
pub struct ScanTile {
    pub values: *const u8,
    pub results: *mut u8,
    pub accumulators: *mut u8,
    pub row_count: usize,
    pub column_count: usize,
    /// The row strides of `values` and of `results`, in elements.
    pub strides: [isize; 2],
    /// The column strides likewise. `scan_outer` requires 1.
    pub column_strides: [isize; 2],
    /// Whether `scan_outer` uses non-temporal stores.
    pub non_temporal: bool,
}

impl ScanTile {
    #[inline(always)]
    unsafe fn row<'a, F: ReduceOp>(
        &self,
        row: usize,
    ) -> (&'a [F::Value], &'a mut [MaybeUninit<F::Result>]) {
        let values = self.values.cast::<F::Value>().wrapping_offset(row as isize * self.strides[0]);
        let results =
            self.results.cast::<F::Result>().wrapping_offset(row as isize * self.strides[1]);
        unsafe {
            (
                std::slice::from_raw_parts(values, self.column_count),
                std::slice::from_raw_parts_mut(results.cast(), self.column_count),
            )
        }
    }
}

/// The scan loops of one reduction. Values and results must not overlap.
pub struct ScanLoops {
    /// Scans each row.
    pub scan_inner: unsafe fn(Cpu, &ScanTile),
    /// Scans each column.
    pub scan_outer: unsafe fn(Cpu, &ScanTile),
}

impl ScanLoops {
    pub(super) const fn of<F: ReduceOp>() -> &'static Self {
        &const { Self { scan_inner: scan_inner::<F>, scan_outer: scan_outer::<F> } }
    }
}

#[inline(always)]
fn scan_step<F: ReduceOp>(accumulator: &mut F::Accumulator, value: F::Value) -> F::Result {
    *accumulator = F::add(*accumulator, value, 0);
    F::finish_prefix(*accumulator)
}

/// Each step depends on the previous one, so several rows are interleaved. SIMD does not help.
unsafe fn scan_inner<F: ReduceOp>(_: Cpu, tile: &ScanTile) {
    const INTERLEAVED_ROWS: usize = 4;
    let interleaved_row_count = tile.row_count - tile.row_count % INTERLEAVED_ROWS;
    unsafe {
        (0..interleaved_row_count)
            .step_by(INTERLEAVED_ROWS)
            .for_each(|row| scan_rows::<F, INTERLEAVED_ROWS>(*tile, row));
        (interleaved_row_count..tile.row_count).for_each(|row| scan_rows::<F, 1>(*tile, row));
    }
}

#[inline(always)]
unsafe fn scan_rows<F: ReduceOp, const N: usize>(tile: ScanTile, first_row: usize) {
    let saved = unsafe {
        &mut *tile
            .accumulators
            .cast::<F::Accumulator>()
            .add(first_row)
            .cast::<[F::Accumulator; N]>()
    };
    let mut values =
        tile.values.cast::<F::Value>().wrapping_offset(first_row as isize * tile.strides[0]);
    let mut results =
        tile.results.cast::<F::Result>().wrapping_offset(first_row as isize * tile.strides[1]);
    let mut accumulators = *saved;
    for _ in 0..tile.column_count {
        prevent_unrolling();
        // Load before storing: a load stalls on an earlier store with the same low address bits (4K
        // aliasing).
        let column: [_; N] =
            std::array::from_fn(|row| unsafe { *values.offset(row as isize * tile.strides[0]) });
        for row in 0..N {
            let result = scan_step::<F>(&mut accumulators[row], column[row]);
            unsafe { results.offset(row as isize * tile.strides[1]).write(result) };
        }
        values = values.wrapping_offset(tile.column_strides[0]);
        results = results.wrapping_offset(tile.column_strides[1]);
    }
    *saved = accumulators;
}

unsafe fn scan_outer<F: ReduceOp>(cpu: Cpu, tile: &ScanTile) {
    #[inline(always)]
    fn scan_disjoint<F: ReduceOp>(
        accumulators: &mut [F::Accumulator],
        values: &[F::Value],
        results: &mut [MaybeUninit<F::Result>],
    ) {
        for column in 0..accumulators.len() {
            results[column].write(scan_step::<F>(&mut accumulators[column], values[column]));
        }
    }
    let (tile, size) = (*tile, size_of::<F::Result>());
    let mut buffer = [const { MaybeUninit::<F::Result>::uninit() }; CHUNK_LEN];
    with_simd!(cpu, simd => for row in 0..tile.row_count {
        let (values, results) = unsafe { tile.row::<F>(row) };
        let accumulators =
            unsafe { std::slice::from_raw_parts_mut(tile.accumulators.cast(), tile.column_count) };
        let (next, out) = (values.as_ptr().wrapping_offset(tile.strides[0]), results.as_mut_ptr());
        // Chunks end at the output's cache line boundaries.
        let mut columns = 0..if tile.non_temporal {
            CHUNK_LEN - out.addr() % CACHE_LINE_BYTES / size
        } else {
            tile.column_count
        };
        while columns.start < tile.column_count {
            columns.end = columns.end.min(tile.column_count);
            let results =
                if tile.non_temporal { &mut buffer[..columns.len()] } else { &mut *results };
            scan_disjoint::<F>(
                &mut accumulators[columns.clone()],
                &values[columns.clone()],
                results,
            );
            if tile.non_temporal {
                // The row stride is large, so the hardware prefetcher would reach the next row
                // late.
                for column in columns.clone().step_by(CACHE_LINE_BYTES / size) {
                    prefetch(next.wrapping_add(column).cast());
                }
                unsafe {
                    stream(
                        simd,
                        results.as_ptr().cast(),
                        out.add(columns.start).cast(),
                        columns.len() * size,
                    )
                };
            }
            columns = columns.end..columns.end + CHUNK_LEN;
        }
    });
    if tile.non_temporal {
        fence_non_temporal();
    }
}
