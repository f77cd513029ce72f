//! Generalized SpMV: reduces rows that have one value per edge.
//!
//! The lanes run along a row's edges. Gathering them is the whole cost, and wider vectors gather no
//! faster, so one instance on the base instruction set serves every level.

use fearless_simd::prelude::*;

use super::arguments::{Epilogue, Inputs, Outputs, RowView};
use super::spmm_narrow::{MIN_UNROLLED_DEGREE, combine, identity};
use crate::graph::accumulators::Accumulator;
use crate::ops::formula::{Formula, Loaded, MAX_OPERANDS};
use crate::simd::{Base, Cpu, Lanes, Number, Vector, base, prevent_unrolling};

/// The number of rows whose horizontal reductions are batched.
const BATCH_ROWS: usize = 64;

/// `A` must have one part, every array must hold `C`, and a second operand must be contiguous.
#[inline(never)]
pub unsafe fn spmv<F: Formula, A: Accumulator, C: Number>(
    _: Cpu,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    let Outputs { arrays: [output, ..], row_count, offsets, epilogue } = *outputs;
    let offsets = unsafe { std::slice::from_raw_parts(offsets, row_count + 1) };
    let is_dense = inputs.sources[0].stride == size_of::<C>() as isize;
    if inputs.edge_count < MIN_UNROLLED_DEGREE * row_count || !is_dense {
        return unsafe { reduce_short_rows::<F, A, C>(inputs, offsets, epilogue, output) };
    }
    let mut batch = [Vector::splat(base(), C::zero()); BATCH_ROWS];
    for first in (0..row_count).step_by(BATCH_ROWS) {
        let ends = &offsets[first..=row_count.min(first + BATCH_ROWS)];
        unsafe {
            match inputs.sources[0].is_sequential() {
                true => reduce_rows::<F, A, C, true>(inputs, offsets[0], ends, &mut batch),
                false => reduce_rows::<F, A, C, false>(inputs, offsets[0], ends, &mut batch),
            }
            finish_rows::<A, C>(&mut batch, ends, epilogue, output.skip_rows(first));
        }
    }
}

/// One edge at a time. Only the first lane is kept, so the compiler computes no other.
#[inline(always)]
unsafe fn reduce_short_rows<F: Formula, A: Accumulator, C: Number>(
    inputs: &Inputs,
    offsets: &[u32],
    epilogue: Epilogue,
    output: RowView,
) {
    let (sources, empty) = (inputs.sources, C::from_f64(epilogue.empty_value));
    let parameter = Vector::splat(base(), C::from_f64(inputs.parameter));
    let mut loaded = Loaded { values: [parameter; MAX_OPERANDS], parameter };
    let (first_position, mut start, mut destination) = (offsets[0], 0, output.base);
    for &offset in &offsets[1..] {
        let (end, mut result) = ((offset - first_position) as usize, empty);
        if start < end {
            result = identity::<A, _>(parameter).0[0];
            for position in start..end {
                for operand in 0..F::ARITY {
                    let value = match operand {
                        0 => unsafe { sources[0].row(position).cast::<C>().read() },
                        _ => unsafe { sources[operand].base.cast::<C>().add(position).read() },
                    };
                    loaded.values[operand] = Vector::splat(base(), value);
                }
                result = combine::<A, _>(Vector::splat(base(), result), F::eval(&loaded)).0[0];
                prevent_unrolling();
            }
            if const { A::IS_SUM } && epilogue.is_mean {
                let count = Vector::splat(base(), C::from_count((end - start) as i32));
                result = (Vector::splat(base(), result) / count).0[0];
            }
        }
        unsafe { destination.cast::<C>().write(result) };
        (start, destination) = (end, destination.wrapping_offset(output.stride));
    }
}

/// Reduces each row to one vector. The first operand is dense, so an id needs no multiplication by
/// a stride.
#[inline(always)]
unsafe fn reduce_rows<F: Formula, A: Accumulator, C: Number, const IS_SEQUENTIAL: bool>(
    inputs: &Inputs,
    first_position: u32,
    ends: &[u32],
    batch: &mut [Vector<C, Base>; BATCH_ROWS],
) {
    let (Inputs { edge_count, sources, .. }, lane_count) = (*inputs, Vector::<C, Base>::LEN);
    let parameter = Vector::splat(base(), C::from_f64(inputs.parameter));
    let identity = identity::<A, _>(parameter);
    macro_rules! terms {
        (|$source:ident, $is_contiguous:pat_param| $read:expr) => {{
            let mut loaded = Loaded { values: [parameter; MAX_OPERANDS], parameter };
            for operand in 0..F::ARITY {
                let ($source, $is_contiguous) = (sources[operand], IS_SEQUENTIAL || operand > 0);
                loaded.values[operand] = unsafe { $read };
            }
            F::eval(&loaded)
        }};
    }

    for (row_vector, [start, end]) in batch.iter_mut().zip(ends.array_windows()) {
        let (mut position, end) =
            ((start - first_position) as usize, (end - first_position) as usize);
        let mut accumulator = identity;
        while position + lane_count < end {
            accumulator = combine::<A, _>(
                accumulator,
                terms!(|source, is_contiguous| load_vector(source, position, is_contiguous)),
            );
            position += lane_count;
            prevent_unrolling();
        }
        // Reading past the row and masking avoids a branch on the degree of short rows.
        let last = match position + lane_count <= edge_count {
            true => terms!(|source, is_contiguous| load_vector(source, position, is_contiguous)),
            false => terms!(|source, _| load_partial(source, position, end - position)),
        };
        let in_row = Vector::<C, Base>::first(base(), end - position);
        *row_vector = combine::<A, _>(accumulator, Lanes::select(in_row, last, identity));
    }
}

/// Reduces the lanes of each row's vector, and writes the results.
#[inline(always)]
unsafe fn finish_rows<A: Accumulator, C: Number>(
    batch: &mut [Vector<C, Base>; BATCH_ROWS],
    ends: &[u32],
    epilogue: Epilogue,
    output: RowView,
) {
    let (row_count, lane_count) = (ends.len() - 1, Vector::<C, Base>::LEN);
    let mut counts = [C::zero(); BATCH_ROWS];
    for (count, [start, end]) in counts.iter_mut().zip(ends.array_windows()) {
        *count = C::from_count((end - start) as i32);
    }
    for first in (0..row_count).step_by(lane_count) {
        let vectors = &mut batch[first..first + lane_count];
        for round in 1..=lane_count.ilog2() {
            for pair in 0..lane_count >> round {
                let (even, odd) = vectors[2 * pair].unzip(vectors[2 * pair + 1]);
                vectors[pair] = combine::<A, _>(even, odd);
            }
        }
        let count = unsafe { Vector::load(base(), counts.as_ptr().add(first), None) };
        let is_mean = const { A::IS_SUM } && epilogue.is_mean;
        let accumulator = if is_mean { vectors[0] / count } else { vectors[0] };
        let results = Lanes::select(
            count.eq(count.zero()),
            count.constant(epilogue.empty_value),
            accumulator,
        );
        let destination = |row| output.skip_rows(first + row).base.cast::<C>();
        match first + lane_count <= row_count && output.is_contiguous(1) {
            true => unsafe { results.store(destination(0), None) },
            false => (0..lane_count.min(row_count - first))
                .for_each(|row| unsafe { destination(row).write(results.0[row]) }),
        }
    }
}

#[inline(always)]
unsafe fn load_vector<C: Number>(
    source: RowView,
    first: usize,
    is_contiguous: bool,
) -> Vector<C, Base> {
    if is_contiguous {
        return unsafe { Vector::load(base(), source.base.cast::<C>().add(first), None) };
    }
    Vector(SimdBase::from_fn(
        base(),
        #[inline(always)]
        |lane| unsafe {
            source.base.cast::<C>().add(source.ids.add(first + lane).read() as usize).read()
        },
    ))
}

#[cold]
unsafe fn load_partial<C: Number>(source: RowView, first: usize, count: usize) -> Vector<C, Base> {
    let value = |lane| unsafe { source.row(first + lane).cast::<C>().read() };
    Vector(SimdBase::from_fn(base(), |lane| if lane < count { value(lane) } else { C::zero() }))
}
