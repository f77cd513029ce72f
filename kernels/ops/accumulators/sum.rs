//! Float sums with about twice the precision of their terms.

use super::clamp_min;
use crate::DType;
use crate::simd::{Lanes, scale_by_exponent};

/// Knuth's two-sum: `x + y`, and the rounding error of that addition.
#[inline(always)]
pub fn two_sum<V: Lanes>(x: V, y: V) -> [V; 2] {
    let sum = x + y;
    let rounded_y = sum - x;
    [sum, (x - (sum - rounded_y)) + (y - rounded_y)]
}

/// The exponent to factor out of `dtype` sums of magnitude `2^magnitude`, so that merging or
/// repeating them stays in range. Small sums need none: addition is exact in the subnormal range.
#[inline(always)]
pub fn choose_sum_exponent<V: Lanes>(magnitude: V, dtype: DType) -> V {
    clamp_min(magnitude - if matches!(dtype, DType::F32) { 100.0 } else { 800.0 }, 0.0)
}

/// A number that is the unevaluated sum of its parts, the leading one first.
pub trait PreciseSum<V: Lanes>: Copy {
    fn from_parts(get_part: impl Fn(usize) -> V) -> Self;
    fn get_part(self, index: usize) -> V;

    fn accumulate(self, term: V) -> Self;
    fn merge(self, later: Self) -> Self;
    /// `self - earlier`, which keeps its precision however close the two are.
    fn subtract(self, earlier: Self) -> V;
    fn round_sum(self) -> V;

    #[inline(always)]
    fn from_term(term: V) -> Self {
        Self::from_parts(|index| if index == 0 { term } else { term.zero() })
    }

    /// `self * 2^exponent`
    #[inline(always)]
    fn scale_parts(self, exponent: V) -> Self {
        Self::from_parts(|index| scale_by_exponent(self.get_part(index), exponent))
    }
}

/// A plain sum, for terms of a narrower type than `V`.
impl<V: Lanes> PreciseSum<V> for V {
    #[inline(always)]
    fn from_parts(get_part: impl Fn(usize) -> V) -> V {
        get_part(0)
    }

    #[inline(always)]
    fn get_part(self, _index: usize) -> V {
        self
    }

    #[inline(always)]
    fn accumulate(self, term: V) -> V {
        self + term
    }

    #[inline(always)]
    fn merge(self, later: V) -> V {
        self + later
    }

    #[inline(always)]
    fn subtract(self, earlier: V) -> V {
        self - earlier
    }

    #[inline(always)]
    fn round_sum(self) -> V {
        self
    }
}

/// A compensated sum: the sum, and the sum of each addition's rounding error.
impl<V: Lanes> PreciseSum<V> for [V; 2] {
    #[inline(always)]
    fn from_parts(get_part: impl Fn(usize) -> V) -> Self {
        [get_part(0), get_part(1)]
    }

    #[inline(always)]
    fn get_part(self, index: usize) -> V {
        self[index]
    }

    #[inline(always)]
    fn accumulate(self, term: V) -> Self {
        let [sum, error] = two_sum(self[0], term);
        [sum, self[1] + error]
    }

    #[inline(always)]
    fn merge(self, later: Self) -> Self {
        let [sum, compensation] = self.accumulate(later[0]);
        [sum, compensation + later[1]]
    }

    #[inline(always)]
    fn subtract(self, earlier: Self) -> V {
        (self[0] - earlier[0]) + (self[1] - earlier[1])
    }

    #[inline(always)]
    fn round_sum(self) -> V {
        let ([sum, compensation], zero) = (self, self[0].zero());
        // An infinite sum's compensation is NaN. Adding -0 changes no sum, not even -0.
        let is_nonzero = compensation.lt(zero) | compensation.gt(zero);
        sum + V::select(is_nonzero, compensation, sum.constant(-0.0))
    }
}
