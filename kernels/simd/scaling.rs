//! Exact scaling of floats by powers of two, from which accumulators get their extended range.

use super::Lanes;

/// Splits `value` into `[mantissa, exponent]`, where `value = mantissa * 2^exponent`.
///
/// The mantissa of a normal value is in [1, 4), and that of a subnormal one is normal. Zero,
/// infinity and NaN are their own mantissa.
#[inline(always)]
pub(crate) fn split_exponent<V: Lanes>(value: V) -> [V; 2] {
    let exponent = value.exponent();
    [value * (-exponent).power_of_two(), exponent]
}

/// `value * 2^exponent`, rounded once. `exponent` is an integer, clamped to twice the range of
/// [`Lanes::exponent`], which takes any mantissa to zero or infinity.
#[inline(always)]
pub(crate) fn scale_by_exponent<V: Lanes>(value: V, exponent: V) -> V {
    let last_factor = exponent.power_of_two();
    value * (exponent - last_factor.exponent()).power_of_two() * last_factor
}
