//! Fuses a reduction over each row with the step that maps the row's edges by its result, as in
//! `x / sum(x)`. The result stays in a register.
//!
//! An edge has at most one vector of columns. If the lane count is a multiple of the width, a vector
//! holds several edges, so that most rows of a sparse graph take one iteration.

use super::arguments::{Inputs, Outputs};
use crate::ops::formula::{Formula, Loaded, MAX_OPERANDS};
use crate::ops::reducers::Reducer;
use crate::simd::{Cpu, Isa, Lanes, Number, Vector, prevent_unrolling, with_simd};

/// Reduces `Term` with `R` into the first output, unless that is absent. Then writes `Map` to the
/// second. `Map` takes the operands of `Term` and then the result.
///
/// The operands and the second output are contiguous rows of `C`, and must not alias. Unless the width
/// is a power of two, a vector of padding must follow each.
pub unsafe fn reduce_map<Term: Formula, R: Reducer, Map: Formula, C: Number>(
    cpu: Cpu,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    with_simd!(cpu, simd => unsafe { reduce_map_with::<Term, R, Map, C, _>(simd, &{ *inputs }, outputs) })
}

#[inline(always)]
unsafe fn reduce_map_with<Term: Formula, R: Reducer, Map: Formula, C: Number, S: Isa>(
    simd: S,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    let Outputs { arrays: [results, mapped, ..], row_count, offsets, epilogue } = *outputs;
    let (lane_count, width) = (Vector::<C, S>::LEN, inputs.width);
    let (len, mapped) = (inputs.edge_count * width, mapped.base.cast::<C>());
    // The values of one iteration. Lanes past them hold later edges, which later stores overwrite.
    let step = if width.is_power_of_two() { lane_count } else { width };
    let zero = Vector::splat(simd, C::zero());
    let (identity, empty) = (zero.constant(R::IDENTITY), zero.constant(epilogue.empty_value));

    let operands = inputs.sources.map(|source| source.base.cast::<C>());
    macro_rules! load_operands {
        ($index:expr, $count:expr) => {{
            let mut loaded = Loaded { values: [zero; MAX_OPERANDS], parameter: zero };
            for operand in 0..Term::ARITY {
                loaded.values[operand] =
                    unsafe { Vector::load(simd, operands[operand].add($index), $count) };
            }
            loaded
        }};
    }

    let (first_position, mut start) = (unsafe { offsets.read() }, 0);
    for row in 0..row_count {
        let end = (unsafe { offsets.add(row + 1).read() } - first_position) as usize * width;
        let mut result = empty;
        if start < end {
            let mut index = start;
            result = identity;
            while index + step < end {
                result = R::combine(result, Term::eval(&load_operands!(index, None)));
                index += step;
                prevent_unrolling();
            }
            // A row's last vector is partial only at the end of the block.
            let (last_index, is_partial) = (index, index + lane_count > len);
            let mut last = match is_partial {
                true => load_operands!(index, Some(len - index)),
                false => load_operands!(index, None),
            };
            let in_row = Vector::<C, S>::first(simd, end - index);
            result = R::combine(result, Lanes::select(in_row, Term::eval(&last), identity));
            if step > width {
                result = combine_edges::<R, C, S>(result, width);
            }

            index = start;
            while index < last_index {
                let mut loaded = load_operands!(index, None);
                loaded.values[Term::ARITY] = result;
                unsafe { Map::eval(&loaded).store(mapped.add(index), None) };
                index += step;
                prevent_unrolling();
            }
            last.values[Term::ARITY] = result;
            let values = Map::eval(&last);
            match is_partial {
                true => unsafe { values.store(mapped.add(index), Some(len - index)) },
                false => unsafe { values.store(mapped.add(index), None) },
            }
        }
        if results.is_present() {
            unsafe { result.store(results.skip_rows(row).base.cast(), Some(width)) };
        }
        start = end;
    }
}

/// Combines the edges in a vector, each of `width` lanes. Every edge's lanes receive the result.
#[inline(always)]
fn combine_edges<R: Reducer, C: Number, S: Isa>(
    mut vector: Vector<C, S>,
    width: usize,
) -> Vector<C, S> {
    macro_rules! combine_at {
        ($($distance:literal),*) => {$(
            if const { $distance < Vector::<C, S>::LEN } && width <= $distance {
                vector = R::combine(vector, vector.swap_lanes($distance));
            }
        )*};
    }
    combine_at!(8, 4, 2, 1);
    vector
}
