//! The type-erased loops of a reduction, so that the code that calls them is compiled once.
//!
//! # Safety
//! A pointer passed to a loop must be valid for as many of the reduction's values, accumulators or
//! results as the loop's other arguments specify.

#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "the module documentation states the invariant"
)]

use super::reduce_op::{BlockReduceOp, Epilogue, ReduceOp};
use super::tile::Tile;
use super::{blocks, scalar};
use crate::simd::{CACHE_LINE_BYTES, Cpu, prevent_unrolling, with_simd};
use crate::tensor::index::IndexBits;

/// `(cpu, accumulators, counts, results, output_count, epilogue)`
type FinishFn = unsafe fn(Cpu, *const u8, *const f64, *mut u8, usize, Epilogue);

/// The loops of one [`ReduceOp`].
pub struct ReduceLoops {
    pub name: fn() -> &'static str,
    pub value_size: usize,
    pub accumulator_size: usize,
    pub result_size: usize,
    /// `(accumulators, output_count)`: initializes each to [`ReduceOp::empty`].
    pub clear: unsafe fn(*mut u8, usize),
    /// For a contiguous reduced axis.
    pub reduce_inner: unsafe fn(Cpu, &Tile),
    /// For a contiguous output axis.
    pub reduce_outer: unsafe fn(Cpu, &Tile),
    /// `(accumulators, values, output_indices, last_output, indices)`: adds each value to its output's
    /// accumulator, or to that of `last_output` if its output index is higher.
    pub scatter: unsafe fn(*mut u8, *const u8, IndexBits<'_>, usize, *const u64),
    /// `(accumulators, value, repeat_counts, indices)`: adds `value` to accumulator `i`
    /// `repeat_counts[i]` times.
    pub repeat: unsafe fn(*mut u8, *const u8, &[u128], *const u64),
    /// `(accumulators, later_accumulators, output_count)`
    pub merge: unsafe fn(*mut u8, *const u8, usize),
    /// `None` if the accumulators are already the results.
    pub finish: Option<FinishFn>,
    pub is_terminal: unsafe fn(*const u8) -> bool,
    /// Writes [`ReduceOp::neutral`], if there is one.
    pub neutral: unsafe fn(*mut u8) -> bool,
    /// Loops that write results directly, for reduced axes too short to need a wider accumulator.
    pub short_axis_loops: Option<&'static ReduceLoops>,
}

impl ReduceLoops {
    pub(super) const fn blocked<F: BlockReduceOp<N>, const N: usize>() -> &'static Self {
        &const { Self::new::<F>(blocks::reduce_inner::<F, N>, blocks::reduce_outer::<F, N>) }
    }

    /// The loops of `F`, with those of `Short` for short axes.
    pub(super) const fn with_short_axis<F: BlockReduceOp<1>, Short: BlockReduceOp<1>>()
    -> &'static Self {
        &const {
            Self { short_axis_loops: Some(Self::blocked::<Short, 1>()), ..*Self::blocked::<F, 1>() }
        }
    }

    pub const fn scalar<F: ReduceOp>() -> &'static Self {
        &const { Self::new::<F>(scalar::reduce_inner::<F>, scalar::reduce_outer::<F>) }
    }

    const fn new<F: ReduceOp>(
        reduce_inner: unsafe fn(Cpu, &Tile),
        reduce_outer: unsafe fn(Cpu, &Tile),
    ) -> Self {
        assert!(
            align_of::<F::Accumulator>() <= CACHE_LINE_BYTES,
            "a value's alignment is at most 64"
        );
        assert!(size_of::<F::Value>() > 0, "a value has at least one byte");
        Self {
            name: std::any::type_name::<F>,
            value_size: size_of::<F::Value>(),
            accumulator_size: size_of::<F::Accumulator>(),
            result_size: size_of::<F::Result>(),
            clear: clear::<F>,
            reduce_inner,
            reduce_outer,
            scatter: scatter::<F>,
            repeat: repeat::<F>,
            merge: merge::<F>,
            finish: if F::IS_OWN_RESULT { None } else { Some(finish::<F>) },
            is_terminal: |accumulator| F::is_terminal(unsafe { &*accumulator.cast() }),
            neutral: |destination| {
                F::neutral()
                    .map(|value| unsafe { destination.cast::<F::Value>().write(value) })
                    .is_some()
            },
            short_axis_loops: None,
        }
    }
}

unsafe fn clear<F: ReduceOp>(accumulators: *mut u8, output_count: usize) {
    for output_index in 0..output_count {
        unsafe { accumulators.cast::<F::Accumulator>().add(output_index).write(F::empty()) };
    }
}

unsafe fn scatter<F: ReduceOp>(
    accumulators: *mut u8,
    values: *const u8,
    output_indices: IndexBits<'_>,
    last_output: usize,
    indices: *const u64,
) {
    let add = |position: usize, output_index: usize| unsafe {
        prevent_unrolling();
        let accumulator =
            &mut *accumulators.cast::<F::Accumulator>().add(output_index.min(last_output));
        *accumulator =
            F::add(*accumulator, *values.cast::<F::Value>().add(position), *indices.add(position));
    };
    match output_indices {
        IndexBits::U32(ids) => {
            (0..ids.len()).for_each(|position| add(position, ids[position] as usize))
        }
        IndexBits::U64(ids) => {
            (0..ids.len()).for_each(|position| add(position, ids[position] as usize))
        }
    }
}

unsafe fn repeat<F: ReduceOp>(
    accumulators: *mut u8,
    value: *const u8,
    repeat_counts: &[u128],
    indices: *const u64,
) {
    let value = unsafe { *value.cast::<F::Value>() };
    for (output_index, &repeat_count) in repeat_counts.iter().enumerate() {
        if repeat_count > 0 {
            let accumulator =
                unsafe { &mut *accumulators.cast::<F::Accumulator>().add(output_index) };
            *accumulator = F::merge(
                *accumulator,
                F::repeat(value, repeat_count, unsafe { *indices.add(output_index) }),
            );
        }
    }
}

unsafe fn merge<F: ReduceOp>(accumulators: *mut u8, later: *const u8, output_count: usize) {
    for output_index in 0..output_count {
        let accumulator = unsafe { &mut *accumulators.cast::<F::Accumulator>().add(output_index) };
        *accumulator =
            F::merge(*accumulator, unsafe { *later.cast::<F::Accumulator>().add(output_index) });
    }
}

unsafe fn finish<F: ReduceOp>(
    cpu: Cpu,
    accumulators: *const u8,
    counts: *const f64,
    results: *mut u8,
    output_count: usize,
    epilogue: Epilogue,
) {
    with_simd!(cpu, _simd => for output_index in 0..output_count {
        unsafe {
            let result = F::finish(
                *accumulators.cast::<F::Accumulator>().add(output_index),
                *counts.add(output_index),
                epilogue,
            );
            results.cast::<F::Result>().add(output_index).write(result);
        }
    })
}
