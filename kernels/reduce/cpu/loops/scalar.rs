//! `reduce_inner` and `reduce_outer` without explicit SIMD. The compiler vectorizes what it can.
//!
//! # Safety
//! Each function requires a [`Tile`] whose pointers are valid for its extents, as `F`'s values and
//! accumulators.

#![expect(clippy::undocumented_unsafe_blocks, reason = "each stays inside the tile")]

use super::reduce_op::ReduceOp;
use super::tile::Tile;
use crate::simd::{Cpu, with_simd};

/// The independent accumulators of a row.
const ACCUMULATOR_COUNT: usize = 8;
/// The number of values between two checks for a terminal accumulator.
const BLOCK_LEN: usize = 32 * ACCUMULATOR_COUNT;

pub unsafe fn reduce_inner<F: ReduceOp>(cpu: Cpu, tile: &Tile) {
    with_simd!(cpu, _simd => for output_index in 0..tile.output_count {
        let (start, len, _) = unsafe { tile.get_row::<F::Value>(output_index) };
        unsafe {
            let destination = tile.accumulators.cast::<F::Accumulator>().add(output_index);
            let accumulator = if tile.is_uninit { F::empty() } else { *destination };
            destination.write(reduce_row::<F>(accumulator, std::slice::from_raw_parts(start, len)));
        }
    })
}

#[inline(always)]
fn reduce_row<F: ReduceOp>(accumulator: F::Accumulator, values: &[F::Value]) -> F::Accumulator {
    // The first value is added alone, because `First` is terminal after it.
    let Some((&first, values)) = values.split_first() else { return accumulator };
    let mut accumulator = F::add(accumulator, first, 0);
    for block in values.chunks(BLOCK_LEN) {
        if F::is_terminal(&accumulator) {
            break;
        }
        let (rows, remainder) = block.as_chunks::<ACCUMULATOR_COUNT>();
        if let Some((first, rows)) = rows.split_first() {
            let mut unrolled = first.map(|value| F::from_value(value, 0));
            for row in rows {
                for column in 0..ACCUMULATOR_COUNT {
                    unrolled[column] = F::add(unrolled[column], row[column], 0);
                }
            }
            accumulator =
                F::merge(accumulator, unrolled.into_iter().reduce(F::merge).unwrap_or(F::empty()));
        }
        accumulator =
            remainder.iter().fold(accumulator, |accumulator, &value| F::add(accumulator, value, 0));
    }
    accumulator
}

pub unsafe fn reduce_outer<F: ReduceOp>(cpu: Cpu, tile: &Tile) {
    let Tile { values, accumulators, output_count, reduction_len, stride, .. } = *tile;
    if tile.is_uninit {
        (0..output_count).for_each(|output_index| unsafe {
            accumulators.cast::<F::Accumulator>().add(output_index).write(F::empty())
        });
    }
    with_simd!(cpu, _simd => for row in 0..reduction_len {
        let values = values.cast::<F::Value>().wrapping_offset(row as isize * stride);
        for output_index in 0..output_count {
            let accumulator =
                unsafe { &mut *accumulators.cast::<F::Accumulator>().add(output_index) };
            *accumulator = F::add(*accumulator, unsafe { *values.add(output_index) }, 0);
        }
    })
}
