//! Variances that stay accurate at any length and for any mean.

use super::clamp_min;
use super::sum::PreciseSum;
use crate::DType;
use crate::simd::{Lanes, scale_by_exponent};

/// Chan's formula for two ranges whose means differ by `delta`. `later_weight` is the later range's
/// fraction of the total count. Returns the shift of the earlier mean, and the merged sum of squared
/// deviations.
#[inline(always)]
pub fn merge_deviations<V: Lanes>(
    [earlier_squares, later_squares]: [V; 2],
    delta: V,
    earlier_count: V,
    later_weight: V,
) -> [V; 2] {
    let shift = delta * later_weight;
    [shift, earlier_squares + later_squares + shift * (delta * earlier_count)]
}

/// The corrected two-pass algorithm. From the sums of the deviations from a rounded mean and of
/// their squares, returns the rounding error of that mean and the true sum of squared deviations.
#[inline(always)]
pub fn correct_deviations<V: Lanes>([deviations, squares]: [V; 2], count: V) -> [V; 2] {
    let error = deviations / count;
    [error, error.zero().max(squares - deviations * error)]
}

/// The exponent to factor out of `dtype` values of magnitude `2^magnitude`, so that their squares
/// stay in range.
#[inline(always)]
pub fn choose_variance_exponent<V: Lanes>(magnitude: V, dtype: DType) -> V {
    let limit = magnitude.constant(if matches!(dtype, DType::F32) { 30.0 } else { 300.0 });
    V::select(magnitude.abs().lt(limit), magnitude.zero(), magnitude)
}

/// The state of a variance. The field order is part of the stored format of partial results.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Moments<V, P> {
    pub count: V,
    /// In about twice the values' precision, since a small variance depends on its last bits.
    pub mean: P,
    /// The sum of the squared deviations from the mean.
    pub squared_deviations: V,
}

impl<V: Lanes, P: PreciseSum<V>> Moments<V, P> {
    /// The moments of `count` copies of `value`. The deviation of an infinity is NaN.
    #[inline(always)]
    #[expect(clippy::eq_op, reason = "the difference is not 0 for infinities and NaN")]
    pub fn repeat(value: V, count: V) -> Self {
        Self { count, mean: P::from_term(value), squared_deviations: value - value }
    }

    /// The moments of a block, from its rounded mean and the results of [`correct_deviations`].
    #[inline(always)]
    pub fn from_block([count, center, error, squared_deviations]: [V; 4]) -> Self {
        Self { count, mean: P::from_term(center).accumulate(error), squared_deviations }
    }

    /// Either side may be empty.
    #[inline(always)]
    pub fn merge(self, later: Self) -> Self {
        // Updating the mean from 0 would round off its low part.
        let is_empty = self.count.eq(self.count.zero());
        let start = P::from_parts(|index| {
            V::select(is_empty, later.mean.get_part(index), self.mean.get_part(index))
        });
        let count = self.count + later.count;
        let [shift, squared_deviations] = merge_deviations(
            [self.squared_deviations, later.squared_deviations],
            later.mean.subtract(start),
            self.count,
            later.count / clamp_min(count, 1.0),
        );
        Self { count, mean: start.accumulate(shift), squared_deviations }
    }

    /// The moments of the values times `2^exponent`.
    #[inline(always)]
    pub fn scale_values(self, exponent: V) -> Self {
        let squared_deviations = scale_by_exponent(self.squared_deviations, exponent * 2.0);
        Self { count: self.count, mean: self.mean.scale_parts(exponent), squared_deviations }
    }

    #[inline(always)]
    pub fn get_variance(self, ddof: V) -> V {
        self.squared_deviations / clamp_min(self.count - ddof, 0.0)
    }
}
