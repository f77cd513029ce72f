//! Accumulators of sums, extrema and custom reducers.

use std::marker::PhantomData;

use super::accumulator::Accumulator;
use crate::ops::accumulators::argmax::replaces_earlier;
use crate::ops::accumulators::sum::two_sum;
use crate::ops::reducers::{Extremum, Reducer};
use crate::simd::Lanes;

/// A reducer's running value.
pub struct Plain<R>(PhantomData<R>);

impl<R: Reducer> Accumulator for Plain<R> {
    type State<V: Lanes> = [V; 1];
    const PART_COUNT: usize = 1;
    const IS_SUM: bool = R::IDENTITY == 0.0;
    const MAX_TILE_VECTORS: usize = 16;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 1] {
        [edge.constant(R::IDENTITY)]
    }

    #[inline(always)]
    fn add<V: Lanes>([accumulator]: [V; 1], message: V, _edge: V, _weight: V) -> [V; 1] {
        [R::combine(accumulator, message)]
    }

    #[inline(always)]
    fn merge<V: Lanes>([left]: [V; 1], [right]: [V; 1], _counts: [V; 2]) -> [V; 1] {
        [R::combine(left, right)]
    }
}

/// The maximum or minimum, and its argmax: the first edge with that value.
pub struct WithArgmax<R>(PhantomData<R>);

impl<R: Extremum> Accumulator for WithArgmax<R> {
    type State<V: Lanes> = [V; 2];
    const PART_COUNT: usize = 2;
    const HAS_ARGMAX: bool = true;
    const MAX_TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 2] {
        [edge.constant(R::IDENTITY), edge]
    }

    #[inline(always)]
    fn add<V: Lanes>([extremum, argmax]: [V; 2], message: V, edge: V, _weight: V) -> [V; 2] {
        let is_better = replaces_earlier::<R, V>(message, extremum);
        [V::select(is_better, message, extremum), V::select(is_better, edge, argmax)]
    }

    #[inline(always)]
    fn merge<V: Lanes>(left: [V; 2], [extremum, argmax]: [V; 2], _counts: [V; 2]) -> [V; 2] {
        Self::add(left, extremum, argmax, extremum)
    }
}

/// The exact mean of integers. The sum is `low + high * 2^BITS`, where `low` wraps.
pub struct IntegerMean;

impl Accumulator for IntegerMean {
    type State<V: Lanes> = [V; 2];
    const PART_COUNT: usize = 2;
    const MAX_TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 2] {
        [edge.zero(); 2]
    }

    #[inline(always)]
    fn add<V: Lanes>([low, high]: [V; 2], message: V, _edge: V, _weight: V) -> [V; 2] {
        let (sum, zero, one) = (low + message, low.zero(), low.constant(1.0));
        // Without a wrap, the sum decreases exactly when `message` is negative.
        let carry = V::select(sum.lt(low), one, zero) - V::select(message.lt(zero), one, zero);
        [sum, high + carry]
    }

    #[inline(always)]
    fn merge<V: Lanes>([low, high]: [V; 2], right: [V; 2], _counts: [V; 2]) -> [V; 2] {
        Self::add([low, high + right[1]], right[0], low, low)
    }

    #[inline(always)]
    fn finish<V: Lanes>([low, high]: [V; 2], count: V, _parameter: V) -> [V; 2] {
        [low.divide_double_word(high, count), high]
    }
}

/// A float sum with the sum of its rounding errors, which stays accurate without blocks.
pub struct CompensatedSum;

impl Accumulator for CompensatedSum {
    type State<V: Lanes> = [V; 2];
    const PART_COUNT: usize = 2;
    const MAX_TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 2] {
        [edge.zero(); 2]
    }

    #[inline(always)]
    fn add<V: Lanes>([sum, error]: [V; 2], message: V, _edge: V, _weight: V) -> [V; 2] {
        let [sum, rounding] = two_sum(sum, message);
        [sum, error + rounding]
    }

    #[inline(always)]
    fn merge<V: Lanes>([sum, error]: [V; 2], right: [V; 2], _counts: [V; 2]) -> [V; 2] {
        Self::add([sum, error + right[1]], right[0], sum, sum)
    }

    #[inline(always)]
    fn average<V: Lanes>(state: [V; 2], count: V) -> [V; 2] {
        [Self::finish(state, count, count)[0] / count, count.zero()]
    }

    #[inline(always)]
    fn finish<V: Lanes>([sum, error]: [V; 2], _count: V, _parameter: V) -> [V; 2] {
        // The error of an infinite sum is NaN.
        [V::select(error.is_nan(), sum, sum + error), error]
    }
}

/// A float sum that overflows only if its result does: a second sum takes each message scaled down.
pub struct ScaledSum;

impl ScaledSum {
    /// Exceeds any degree, so that the scaled sum cannot overflow.
    const SCALE: f64 = (1u64 << 40) as f64;
}

impl Accumulator for ScaledSum {
    type State<V: Lanes> = [V; 2];
    const PART_COUNT: usize = 2;
    const MAX_TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 2] {
        [edge.zero(); 2]
    }

    #[inline(always)]
    fn add<V: Lanes>([sum, scaled]: [V; 2], message: V, _edge: V, _weight: V) -> [V; 2] {
        [sum + message, scaled + message * Self::SCALE.recip()]
    }

    #[inline(always)]
    fn merge<V: Lanes>([sum, scaled]: [V; 2], right: [V; 2], _counts: [V; 2]) -> [V; 2] {
        [sum + right[0], scaled + right[1]]
    }

    #[inline(always)]
    fn average<V: Lanes>([sum, scaled]: [V; 2], count: V) -> [V; 2] {
        [sum / count, scaled / count]
    }

    #[inline(always)]
    fn finish<V: Lanes>([sum, scaled]: [V; 2], _count: V, _parameter: V) -> [V; 2] {
        let is_finite = sum.abs().lt(sum.constant(f64::INFINITY));
        [V::select(is_finite, sum, scaled * Self::SCALE), scaled]
    }
}
