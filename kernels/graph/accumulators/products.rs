//! Accumulators of float products, with the exponent kept apart so that no partial product leaves
//! the range.

use super::accumulator::Accumulator;
use crate::ops::accumulators::sum::two_sum;
use crate::simd::{Lanes, scale_by_exponent, split_exponent};

/// The state is `[mantissa, exponent, exponent_error]`.
///
/// The exponent is a float. It is exact within one edge block, and `exponent_error` collects the
/// rounding errors of merging the chunks of a split row.
pub struct ScaledProduct;

impl Accumulator for ScaledProduct {
    type State<V: Lanes> = [V; 3];
    const PART_COUNT: usize = 3;
    const MAX_TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 3] {
        [edge.constant(1.0), edge.zero(), edge.zero()]
    }

    #[inline(always)]
    fn add<V: Lanes>([mantissa, exponent, error]: [V; 3], factor: V, _: V, _: V) -> [V; 3] {
        let [factor, factor_exponent] = split_exponent(factor);
        let [mantissa, carry] = split_exponent(mantissa * factor);
        [mantissa, exponent + (factor_exponent + carry), error]
    }

    #[inline(always)]
    fn merge<V: Lanes>([mantissa, exponent, error]: [V; 3], late: [V; 3], _: [V; 2]) -> [V; 3] {
        let [mantissa, carry] = split_exponent(mantissa * late[0]);
        let [sum, rounding] = two_sum(exponent, late[1]);
        [mantissa, sum, error + late[2] + rounding + carry]
    }

    #[inline(always)]
    fn finish<V: Lanes>([mantissa, exponent, error]: [V; 3], _count: V, _: V) -> [V; 3] {
        [scale_by_exponent(mantissa, exponent + error), exponent, error]
    }
}

/// What the gradient of a product needs: the [`ScaledProduct`] of the finite non-zero factors, then
/// the counts of zeros and of infinities. A NaN counts as both, since `0 * inf` is NaN.
///
/// The results are `[mantissa, exponent, special_counts]`, for [`multiply_by_other_factors`].
pub struct Factors;

/// `special_counts` is `min(zero_count, 2) + INFINITY_UNIT * min(infinity_count, 2)`.
const INFINITY_UNIT: f64 = 4.0;

/// `[regular_factor, zero_count, infinity_count]` of one factor. A special one keeps only its sign.
#[inline(always)]
fn classify_factor<V: Lanes>(factor: V) -> [V; 3] {
    let (zero, one) = (factor.zero(), factor.constant(1.0));
    let is_zero = !factor.abs().gt(zero);
    let is_infinite = !factor.abs().lt(factor.constant(f64::INFINITY));
    let sign = V::select(factor.lt(zero), -one, one);
    [
        V::select(is_zero | is_infinite, sign, factor),
        V::select(is_zero, one, zero),
        V::select(is_infinite, one, zero),
    ]
}

impl Accumulator for Factors {
    type State<V: Lanes> = [V; 5];
    const PART_COUNT: usize = 5;
    const MAX_TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 5] {
        let [mantissa, exponent, error] = ScaledProduct::start(edge);
        [mantissa, exponent, error, edge.zero(), edge.zero()]
    }

    #[inline(always)]
    fn add<V: Lanes>(
        [product @ .., zeros, infinities]: [V; 5],
        factor: V,
        edge: V,
        weight: V,
    ) -> [V; 5] {
        let [factor, is_zero, is_infinite] = classify_factor(factor);
        let [mantissa, exponent, error] = ScaledProduct::add(product, factor, edge, weight);
        [mantissa, exponent, error, zeros + is_zero, infinities + is_infinite]
    }

    #[inline(always)]
    fn merge<V: Lanes>(
        [product @ .., zeros, infinities]: [V; 5],
        late: [V; 5],
        counts: [V; 2],
    ) -> [V; 5] {
        let [late_product @ .., late_zeros, late_infinities] = late;
        let [mantissa, exponent, error] = ScaledProduct::merge(product, late_product, counts);
        [mantissa, exponent, error, zeros + late_zeros, infinities + late_infinities]
    }

    #[inline(always)]
    fn finish<V: Lanes>(
        [mantissa, exponent, error, zeros, infinities]: [V; 5],
        _: V,
        _: V,
    ) -> [V; 5] {
        let two = zeros.constant(2.0);
        let special_counts = zeros.min(two) + infinities.min(two) * INFINITY_UNIT;
        [mantissa, exponent + error, special_counts, zeros, infinities]
    }
}

/// `gradient` times the product of a row's factors other than `factor`, from the row's [`Factors`].
#[inline(always)]
pub fn multiply_by_other_factors<V: Lanes>(
    gradient: V,
    factor: V,
    [mantissa, exponent, special_counts]: [V; 3],
) -> V {
    let [factor, is_zero, is_infinite] = classify_factor(factor);
    let other_counts = special_counts - is_zero - is_infinite * INFINITY_UNIT;
    let (zero, unit) = (factor.zero(), factor.constant(INFINITY_UNIT));
    let has_no_zero = other_counts.eq(zero) | other_counts.eq(unit) | other_counts.eq(unit + unit);
    let special_product = V::select(has_no_zero, zero.constant(1.0), zero)
        * V::select(other_counts.lt(unit), zero.constant(1.0), zero.constant(f64::INFINITY));

    let [factor, factor_exponent] = split_exponent(factor);
    let [gradient, gradient_exponent] = split_exponent(gradient);
    scale_by_exponent(
        gradient * (mantissa / factor) * special_product,
        exponent - factor_exponent + gradient_exponent,
    )
}
