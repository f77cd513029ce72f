//! The hot SpMM loops for rows of at most one vector. An edge takes only a cycle or two, so every
//! branch is hoisted out of the loop over rows.

use super::arguments::{Inputs, Outputs, RowView};
use super::tile::{ComputeVector, Tile, TileLoop};
use crate::graph::accumulators::Accumulator;
use crate::simd::{Isa, Lanes, Number, Stored, prevent_unrolling};

/// From this mean degree on, it is faster to process several edges per iteration.
pub const MIN_UNROLLED_DEGREE: usize = 8;

/// `N` is 1, and `A` has one part.
#[inline(always)]
pub unsafe fn spmm_narrow<L: TileLoop<T>, A: Accumulator, T: Stored, S: Isa, const N: usize>(
    tile: &Tile<T, S, N>,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    let (lane_count, mut tile) = (ComputeVector::<T, S>::LEN, *tile);
    // Each arm is compiled for its range of `active_lanes`, which selects the cheapest load.
    macro_rules! with_active_lanes {
        ($count:expr) => {{
            tile.active_lanes = $count;
            match inputs.edge_count >= MIN_UNROLLED_DEGREE * outputs.row_count {
                true => unsafe { reduce_rows::<L, A, T, S, N, true>(&tile, inputs, outputs) },
                false => unsafe { reduce_rows::<L, A, T, S, N, false>(&tile, inputs, outputs) },
            }
        }};
    }
    match tile.width {
        width if const { size_of::<S::u8s>() > 16 } && width == lane_count => {
            with_active_lanes!(None)
        }
        width if const { size_of::<S::u8s>() > 32 } && width <= lane_count / 2 => {
            with_active_lanes!(Some(width))
        }
        width => with_active_lanes!(Some(width)),
    }
}

#[inline(always)]
unsafe fn reduce_rows<
    L: TileLoop<T>,
    A: Accumulator,
    T: Stored,
    S: Isa,
    const N: usize,
    const IS_UNROLLED: bool,
>(
    tile: &Tile<T, S, N>,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    let Outputs { arrays: [output, ..], row_count, offsets, epilogue } = *outputs;
    let output = RowView { exceeds_llc: false, ..tile.offset_output(output) };
    let empty = ComputeVector::<T, S>::splat(tile.simd, Number::from_f64(epilogue.empty_value));
    let (first_position, mut position, mut row_address) =
        (unsafe { offsets.read() }, 0, output.base);
    for &offset in unsafe { std::slice::from_raw_parts(offsets.add(1), row_count) } {
        let end = (offset - first_position) as usize;
        let mut accumulator = empty;
        if position < end {
            accumulator = match IS_UNROLLED {
                true => unsafe { reduce_unrolled::<L, A, T, S, N>(tile, inputs, position, end) },
                false => unsafe {
                    reduce_sequentially::<L, A, T, S, N>(tile, inputs, position, end)
                },
            };
            if const { A::IS_SUM } && epilogue.is_mean {
                accumulator = accumulator
                    / ComputeVector::<T, S>::splat(
                        tile.simd,
                        Number::from_count((end - position) as i32),
                    );
            }
        }
        unsafe { tile.store(output, row_address, [accumulator; N]) };
        (position, row_address) = (end, row_address.wrapping_offset(output.stride));
    }
}

#[inline(always)]
unsafe fn reduce_sequentially<L: TileLoop<T>, A: Accumulator, T: Stored, S: Isa, const N: usize>(
    tile: &Tile<T, S, N>,
    inputs: &Inputs,
    first: usize,
    end: usize,
) -> ComputeVector<T, S> {
    let mut accumulator =
        identity::<A, _>(ComputeVector::<T, S>::splat(tile.simd, num_traits::zero()));
    for position in first..end {
        accumulator =
            combine::<A, _>(accumulator, unsafe { tile.evaluate::<L>(inputs, position)[0] });
        // Unrolling would add branches that short rows mispredict.
        prevent_unrolling();
    }
    accumulator
}

/// Processes four edges per iteration, padding the last. Rows of different degrees then mostly take
/// the same branches, and the dependency chain is a quarter as long.
#[inline(always)]
unsafe fn reduce_unrolled<L: TileLoop<T>, A: Accumulator, T: Stored, S: Isa, const N: usize>(
    tile: &Tile<T, S, N>,
    inputs: &Inputs,
    mut position: usize,
    end: usize,
) -> ComputeVector<T, S> {
    let identity = identity::<A, _>(ComputeVector::<T, S>::splat(tile.simd, num_traits::zero()));
    let (mut accumulator, mut messages) = (identity, [identity; 4]);
    while position + 4 < end {
        for (next, message) in messages.iter_mut().enumerate() {
            *message = unsafe { tile.evaluate::<L>(inputs, position + next)[0] };
        }
        (accumulator, position) = (combine_four::<A, _>(accumulator, messages), position + 4);
    }
    let remaining =
        ComputeVector::<T, S>::splat(tile.simd, Number::from_count((end - position) as i32));
    for (next, padded) in messages.iter_mut().enumerate() {
        let message = unsafe { tile.evaluate::<L>(inputs, (position + next).min(end - 1))[0] };
        *padded = if next == 0 {
            message
        } else {
            Lanes::select(remaining.gt(remaining.constant(next as f64)), message, identity)
        };
    }
    combine_four::<A, _>(accumulator, messages)
}

#[inline(always)]
pub fn identity<A: Accumulator, V: Lanes>(any: V) -> V {
    A::start(any)[0]
}

#[inline(always)]
pub fn combine<A: Accumulator, V: Lanes>(accumulator: V, next: V) -> V {
    let mut state = A::start(accumulator);
    state[0] = accumulator;
    A::add(state, next, next, next)[0]
}

#[inline(always)]
fn combine_four<A: Accumulator, V: Lanes>(accumulator: V, [a, b, c, d]: [V; 4]) -> V {
    combine::<A, V>(accumulator, combine::<A, V>(combine::<A, V>(a, b), combine::<A, V>(c, d)))
}
