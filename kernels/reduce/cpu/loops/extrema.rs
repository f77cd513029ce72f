//! Argmin, argmax and minmax.

use std::marker::PhantomData;

use super::combine::Combine;
use super::reduce_op::{BlockReduceOp, ElementBlock, Epilogue, NO_INDEX, NOT_FOUND, ReduceOp};
use crate::ops::accumulators::argmax::replaces;
use crate::ops::reducers::Extremum;
use crate::simd::{Isa, Lanes, Primitive, Scalar, Vector};

/// Argmin or argmax: the index of the first NaN, or else of the first extremum.
///
/// `C` has at least 32 bits. Accumulators store it as `W`, which is as wide as an index, so that
/// the compiler can vectorize their merge.
pub struct ArgExtremum<R, C, W>(PhantomData<(R, C, W)>);

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct ValueIndex<W> {
    index: u64,
    value: W,
}

impl<R: Extremum, C: Primitive, W: Primitive> ArgExtremum<R, C, W> {
    #[inline(always)]
    fn is_better(candidate: ValueIndex<W>, other: ValueIndex<W>) -> bool {
        let (next, best) = (Scalar(candidate.value), Scalar(other.value));
        replaces::<R, _>(next, best, candidate.index < other.index)
    }
}

impl<R: Extremum, C: Primitive, W: Primitive> ReduceOp for ArgExtremum<R, C, W> {
    type Value = C;
    type Accumulator = ValueIndex<W>;
    type Result = u64;

    #[inline(always)]
    fn empty() -> ValueIndex<W> {
        Self::from_value(C::from_f64(R::IDENTITY), NO_INDEX)
    }

    #[inline(always)]
    fn from_value(value: C, index: u64) -> ValueIndex<W> {
        ValueIndex { index, value: value.cast() }
    }

    #[inline(always)]
    fn merge(earlier: ValueIndex<W>, later: ValueIndex<W>) -> ValueIndex<W> {
        let is_better = Self::is_better(later, earlier);
        ValueIndex {
            index: std::hint::select_unpredictable(is_better, later.index, earlier.index),
            value: std::hint::select_unpredictable(is_better, later.value, earlier.value),
        }
    }

    #[inline(always)]
    fn finish(accumulator: ValueIndex<W>, _count: f64, _epilogue: Epilogue) -> u64 {
        accumulator.index
    }

    #[inline(always)]
    fn repeat(value: C, _repeat_count: u128, index: u64) -> ValueIndex<W> {
        Self::from_value(value, index)
    }
}

impl<R: Extremum, C: Primitive, W: Primitive> BlockReduceOp<2> for ArgExtremum<R, C, W> {
    #[inline(always)]
    fn reduce_block<S: Isa>(elements: &impl ElementBlock<C, S>) -> [Vector<C, S>; 2] {
        find_arg_extremum(elements.reduce::<R>(), elements)
    }

    /// Most blocks of a long row do not improve on the accumulator, and skip the index search.
    #[inline(always)]
    fn reduce_block_after<S: Isa>(
        accumulator: &ValueIndex<W>,
        first_index: u64,
        elements: &impl ElementBlock<C, S>,
    ) -> Option<[Vector<C, S>; 2]> {
        let best = elements.reduce::<R>();
        if Self::is_better(Self::from_value(best.0[0], first_index), *accumulator) {
            Some(find_arg_extremum(best, elements))
        } else {
            None
        }
    }

    #[inline(always)]
    fn from_block(
        [value, element_index]: [C; 2],
        first_index: u64,
        index_stride: u64,
    ) -> ValueIndex<W> {
        // Adding 2^52 puts `element_index` in the low mantissa bits. A cast would have to saturate.
        let block_index = (element_index.as_() + (1u64 << 52) as f64).to_bits() as u32;
        let index = first_index.wrapping_add(u64::from(block_index).wrapping_mul(index_stride));
        Self::from_value(
            value,
            if element_index == C::from_f64(NOT_FOUND) { NO_INDEX } else { index },
        )
    }
}

/// Returns `best` and the index of the first element that equals it or is NaN.
#[inline(always)]
fn find_arg_extremum<C: Primitive, S: Isa>(
    best: Vector<C, S>,
    elements: &impl ElementBlock<C, S>,
) -> [Vector<C, S>; 2] {
    let element_index = elements.find(
        best,
        #[inline(always)]
        |value, best| value.eq(best) | value.is_nan(),
    );
    [best, element_index]
}

/// Reduces with both `A` and `B` while each block is in cache.
pub struct MinMax<A, B, C>(PhantomData<(A, B, C)>);

impl<A: Combine<C>, B: Combine<C>, C: Primitive> ReduceOp for MinMax<A, B, C> {
    type Value = C;
    type Accumulator = [C; 2];
    type Result = [C; 2];

    const IS_OWN_RESULT: bool = true;

    #[inline(always)]
    fn empty() -> [C; 2] {
        [A::identity(), B::identity()]
    }

    #[inline(always)]
    fn from_value(value: C, _index: u64) -> [C; 2] {
        [value; 2]
    }

    #[inline(always)]
    fn merge(earlier: [C; 2], later: [C; 2]) -> [C; 2] {
        [A::combine_scalars(earlier[0], later[0]), B::combine_scalars(earlier[1], later[1])]
    }

    #[inline(always)]
    fn finish(accumulator: [C; 2], _count: f64, _epilogue: Epilogue) -> [C; 2] {
        accumulator
    }
}

impl<A: Combine<C>, B: Combine<C>, C: Primitive> BlockReduceOp<2> for MinMax<A, B, C> {
    const READS_TWICE: bool = true;

    #[inline(always)]
    fn reduce_block<S: Isa>(elements: &impl ElementBlock<C, S>) -> [Vector<C, S>; 2] {
        [elements.reduce::<A>(), elements.reduce::<B>()]
    }

    #[inline(always)]
    fn from_block(parts: [C; 2], _first_index: u64, _index_stride: u64) -> [C; 2] {
        parts
    }
}
