//! Generalized SpMM: reduces a formula over the edges of each row, with the state in registers.
//!
//! Wide sums are bound by the bandwidth of the memory or cache that holds the features. Packing
//! columns into slabs, blocking the sources, sorting rows by degree, and non-temporal stores for
//! rows of odd widths do not make them faster.

use std::any::TypeId;
use std::marker::PhantomData;

use super::arguments::{ACCESSES, Access, Epilogue, Inputs, NO_ARGMAX, Outputs, RowView};
use super::spmm_narrow::spmm_narrow;
use super::spmv::spmv;
use super::tile::{
    ComputeVector, Tile, TileLoop, for_each_tile, is_sse2, load_ids, splat_edge_id, splat_id,
    store_ids,
};
use crate::Element;
use crate::graph::accumulators::{Accumulator, Plain};
use crate::ops::binary::shared::Multiply;
use crate::ops::formula::Formula;
use crate::ops::reducers::built_in::Sum;
use crate::simd::{Cpu, Isa, Lanes, Number, Stored, Vector, prevent_unrolling, with_simd};

/// Reduces `F` with `A` on features stored as `T`. `TUNED` adds the widest tiles.
pub unsafe fn spmm<
    F: Formula,
    A: Accumulator,
    T: Stored,
    const ACCESS: usize,
    const TUNED: bool,
>(
    cpu: Cpu,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    if const { TUNED && is_hot_path::<F, A>(ACCESSES[ACCESS]) && !T::IS_NARROW }
        && inputs.width == 1
    {
        return unsafe { spmv::<F, A, T::Compute>(cpu, inputs, outputs) };
    }
    with_simd!(cpu, simd => unsafe {
        for_each_tile::<T, _, _>(simd, &{ *inputs }, Spmm::<F, A, ACCESS, TUNED>(*outputs, PhantomData));
    })
}

struct Spmm<F, A, const ACCESS: usize, const TUNED: bool>(Outputs, PhantomData<(F, A)>);

/// Reductions of a copy, and weighted sums: the most common workloads.
pub const fn is_hot_path<F: Formula, A: Accumulator>(access: Access) -> bool {
    A::PART_COUNT == 1 && (F::ARITY == 1 || matches!(access, Access::Splat))
}

impl<F: Formula, A: Accumulator, T: Stored, const ACCESS: usize, const TUNED: bool> TileLoop<T>
    for Spmm<F, A, ACCESS, TUNED>
{
    type Formula = F;
    const ACCESS: Access = ACCESSES[ACCESS];
    // With a weight for each head, a sum is the last step of attention.
    const IS_HOT_PATH: bool = TUNED
        && (is_hot_path::<F, A>(ACCESSES[ACCESS])
            || F::COMMUTES
                && A::IS_SUM
                && !T::IS_NARROW
                && matches!(ACCESSES[ACCESS], Access::Repeat));
    const MAX_TILE_SIZE: (usize, usize) = match TUNED && F::ARITY <= 2 && A::PART_COUNT == 1 {
        true if is_hot_path::<F, A>(ACCESSES[ACCESS]) => (1024, A::MAX_TILE_VECTORS),
        true => (256, A::MAX_TILE_VECTORS),
        false => (256, if A::MAX_TILE_VECTORS < 4 { A::MAX_TILE_VECTORS } else { 4 }),
    };

    #[inline(always)]
    unsafe fn run<S: Isa, const N: usize>(&self, tile: &Tile<T, S, N>, inputs: &Inputs) {
        if const { N == 1 && TUNED && !is_sse2::<S>() && is_hot_path::<F, A>(ACCESSES[ACCESS]) }
            && !tile.has_dram_input::<Self>()
        {
            return unsafe { spmm_narrow::<Self, A, T, S, N>(tile, inputs, &self.0) };
        }
        let Outputs { mut arrays, row_count, offsets, epilogue } = self.0;
        let no_argmax: ComputeVector<T, S> = splat_id(tile.simd, NO_ARGMAX);
        for output in arrays[..A::PART_COUNT].iter_mut().filter(|output| output.is_present()) {
            *output = tile.offset_output(*output);
        }
        let mut empty = A::start(no_argmax);
        for part in 0..A::PART_COUNT - usize::from(A::HAS_ARGMAX) {
            empty[part] = no_argmax.constant(epilogue.empty_value);
        }

        let (first_position, mut start) = (unsafe { offsets.read() }, 0);
        for row in 0..row_count {
            let end = (unsafe { offsets.add(row + 1).read() } - first_position) as usize;
            let mut states = [empty; N];
            if start < end {
                states = [A::start(unsafe { splat_edge_id(tile.simd, inputs, start) }); N];
                for position in start..end {
                    unsafe { tile.prefetch_ahead::<Self>(position) };
                    prevent_unrolling();
                    // Converting half types already saturates the adders, so this uses FMA.
                    if const { T::IS_NARROW && F::COMMUTES && A::IS_SUM && N > 1 }
                        && TypeId::of::<(F, A)>() == TypeId::of::<(Multiply, Plain<Sum>)>()
                    {
                        unsafe {
                            add_products::<Self, A, T, S, N>(tile, inputs, position, &mut states)
                        };
                        continue;
                    }
                    let messages = unsafe { tile.evaluate::<Self>(inputs, position) };
                    let edge = unsafe { splat_edge_id(tile.simd, inputs, position) };
                    let weight = edge.constant(1.0 / (position + 1 - start) as f64);
                    for vector in 0..N {
                        states[vector] = A::add(states[vector], messages[vector], edge, weight);
                    }
                }
                for vector in 0..N {
                    states[vector] = apply_epilogue::<A, _, S>(
                        tile.simd,
                        states[vector],
                        end - start,
                        epilogue,
                        inputs.parameter,
                    );
                }
            }
            start = end;

            for part in 0..A::PART_COUNT {
                let output = arrays[part];
                if A::PART_COUNT > 1 && !output.is_present() {
                    continue;
                }
                let mut values = [no_argmax; N];
                for vector in 0..N {
                    values[vector] = states[vector][part];
                }
                let address = output.skip_rows(row).base;
                match const { A::HAS_ARGMAX } && part == A::PART_COUNT - 1 {
                    true => unsafe { tile.store_ids(address, values) },
                    false => unsafe { tile.store(output, address, values) },
                }
            }
        }
    }
}

/// Accumulates one edge of a weighted sum, with one FMA per vector.
#[inline(always)]
unsafe fn add_products<L: TileLoop<T>, A: Accumulator, T: Stored, S: Isa, const N: usize>(
    tile: &Tile<T, S, N>,
    inputs: &Inputs,
    position: usize,
    states: &mut [A::State<ComputeVector<T, S>>; N],
) {
    let sums = unsafe {
        tile.map_operands::<L>(
            inputs,
            position,
            #[inline(always)]
            |vector, operands| operands.values[0].mul_add(operands.values[1], states[vector][0]),
        )
    };
    for vector in 0..N {
        states[vector][0] = sums[vector];
    }
}

#[inline(always)]
fn apply_epilogue<A: Accumulator, C: Number, S: Isa>(
    simd: S,
    mut state: A::State<Vector<C, S>>,
    count: usize,
    epilogue: Epilogue,
    parameter: f64,
) -> A::State<Vector<C, S>> {
    let count = splat_count(simd, count);
    if epilogue.is_mean {
        state = A::average(state, count);
    }
    if epilogue.is_partial { state } else { A::finish(state, count, count.constant(parameter)) }
}

/// Broadcasts an edge count. From 2^31 on it wraps in i32, and is read back as unsigned.
#[inline(always)]
fn splat_count<C: Number, S: Isa>(simd: S, count: usize) -> Vector<C, S> {
    Vector::splat(simd, (count as u32).cast())
}

/// Merges the chunk states of a split row pairwise, in a fixed order, and applies the epilogue.
///
/// The first operand has a row per chunk and part, and is overwritten. `inputs.edge_count` is the
/// row's degree, and `inputs.repeat` the chunk size. The outputs hold the compute dtype.
pub unsafe fn merge<A: Accumulator, C: Number>(cpu: Cpu, inputs: &Inputs, outputs: &Outputs) {
    with_simd!(cpu, simd => unsafe { merge_with::<A, C, _>(simd, inputs, outputs) })
}

#[inline(always)]
unsafe fn merge_with<A: Accumulator, C: Number, S: Isa>(
    simd: S,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    let Inputs { edge_count, repeat: chunk_size, width, sources: [states, ..], .. } = *inputs;
    let chunk_count = edge_count.div_ceil(chunk_size);
    let state_of = |chunk: usize| move |part| states.skip_rows(chunk * A::PART_COUNT + part);
    let columns = || {
        (0..width)
            .step_by(Vector::<C, S>::LEN)
            .map(|first| (first, (width - first).min(Vector::<C, S>::LEN)))
    };

    let mut step = 1;
    while step < chunk_count {
        for left in (0..chunk_count - step).step_by(2 * step) {
            let right = left + step;
            let counts =
                [step * chunk_size, (step * chunk_size).min(edge_count - right * chunk_size)];
            for columns in columns() {
                unsafe {
                    let earlier = load_state::<A, C, S>(simd, state_of(left), columns);
                    let later = load_state::<A, C, S>(simd, state_of(right), columns);
                    let merged = A::merge(
                        earlier,
                        later,
                        [splat_count(simd, counts[0]), splat_count(simd, counts[1])],
                    );
                    store_state::<A, C, S>(merged, state_of(left), columns);
                }
            }
        }
        step *= 2;
    }
    for columns in columns() {
        unsafe {
            let state = load_state::<A, C, S>(simd, state_of(0), columns);
            let results = apply_epilogue::<A, C, S>(
                simd,
                state,
                edge_count,
                outputs.epilogue,
                inputs.parameter,
            );
            store_state::<A, C, S>(results, |part| outputs.arrays[part], columns);
        }
    }
}

#[inline(always)]
unsafe fn load_state<A: Accumulator, C: Number, S: Isa>(
    simd: S,
    parts: impl Fn(usize) -> RowView,
    (first, count): (usize, usize),
) -> A::State<Vector<C, S>> {
    let mut state = A::start(splat_id(simd, NO_ARGMAX));
    for part in 0..A::PART_COUNT {
        let row = parts(part).base;
        state[part] = match A::HAS_ARGMAX && part == A::PART_COUNT - 1 {
            true => unsafe { load_ids(simd, row.cast::<u32>().add(first), Some(count)) },
            false => unsafe { Vector::load(simd, row.cast::<C>().add(first), Some(count)) },
        };
    }
    state
}

#[inline(always)]
unsafe fn store_state<A: Accumulator, C: Number, S: Isa>(
    state: A::State<Vector<C, S>>,
    parts: impl Fn(usize) -> RowView,
    (first, count): (usize, usize),
) {
    for part in (0..A::PART_COUNT).filter(|&part| parts(part).is_present()) {
        let row = parts(part).base;
        match A::HAS_ARGMAX && part == A::PART_COUNT - 1 {
            true => unsafe { store_ids(state[part], row.cast::<u32>().add(first), Some(count)) },
            false => unsafe { state[part].store(row.cast::<C>().add(first), Some(count)) },
        }
    }
}
