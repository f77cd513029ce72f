//! The functions, for the float type of the parent module.

use super::super::prelude::*;
use super::super::{Isa, LibmFunction, apply_fallback, evaluate_polynomial};
use super::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, PI};
use super::polynomials::*;
use super::{
    Bits, ERF_INV_TAIL_CENTER, ERF_LIMIT, ERFC_CENTER, ERFC_LIMIT, EXP_RANGE, FRAC_PI_2_LOW, Float,
    Floats, LN_2_LOW, Mask, SIN_LIMIT, TANH_LIMIT, pow_magnitude,
};

const FRACTION_BITS: u32 = Float::MANTISSA_DIGITS - 1;
const EXPONENT_BIAS: Bits = Float::MAX_EXP as Bits - 1;
/// From here to its double, consecutive values differ by 1, so the significand holds an integer.
const INTEGER_OFFSET: Float = (1u64 << FRACTION_BITS) as Float;
/// Adding this rounds to an integer, and leaves that integer in the low bits.
pub(super) const ROUNDING_BIAS: Float = 1.5 * INTEGER_OFFSET;

#[inline(always)]
fn splat<S: Isa>(like: Floats<S>, value: Float) -> Floats<S> {
    <Floats<S>>::splat(like.token(), value)
}

/// `x + x³ P(x²)`.
#[inline(always)]
fn evaluate_odd_polynomial<S: Isa, const N: usize>(
    x: Floats<S>,
    square: Floats<S>,
    coefficients: [Float; N],
) -> Floats<S> {
    (evaluate_polynomial(square, coefficients) * square).mul_add_precise(x, x)
}

/// `if x > y { x } else { y }`, so `y` if either is NaN. On x86 this is one `max` instruction.
#[inline(always)]
pub fn if_greater<S: Isa>(x: Floats<S>, y: Floats<S>) -> Floats<S> {
    if cfg!(target_arch = "x86_64") { x.max(y) } else { x.simd_gt(y).select(x, y) }
}

/// `if x < y { x } else { y }`, so `y` if either is NaN.
#[inline(always)]
pub fn if_less<S: Isa>(x: Floats<S>, y: Floats<S>) -> Floats<S> {
    if cfg!(target_arch = "x86_64") { x.min(y) } else { x.simd_lt(y).select(x, y) }
}

/// Clamps `x` to at most `limit`, propagating NaN.
#[inline(always)]
fn clamp_max<S: Isa>(x: Floats<S>, limit: Float) -> Floats<S> {
    if_less::<S>(splat::<S>(x, limit), x)
}

/// If the quotient is an exactly representable integer, one FMA gives the exact remainder.
#[inline(always)]
pub fn remainder<S: Isa>(x: Floats<S>, y: Floats<S>) -> Floats<S> {
    let (dividend, divisor) = (x.abs(), y.abs());
    let quotient = (dividend / divisor).trunc();
    let residual = (-quotient).mul_add_precise(divisor, dividend);
    // The division may have rounded up to the next integer.
    let residual = residual.simd_lt(0.0).select(residual + divisor, residual).copysign(x);
    let is_inexact = quotient.simd_ge(INTEGER_OFFSET) & divisor.simd_gt(0.0);
    apply_fallback::<S, _>(
        residual,
        is_inexact | divisor.simd_eq(Float::INFINITY),
        [x, y],
        LibmFunction::Remainder,
    )
}

/// Range reduction: with x = n ln 2 + r, returns eʳ − 1 and `ROUNDING_BIAS + n`.
#[inline(always)]
fn reduce_exp_argument<S: Isa>(x: Floats<S>) -> (Floats<S>, Floats<S>) {
    let rounded = x.mul_add_precise(LOG2_E, ROUNDING_BIAS);
    let n = rounded - ROUNDING_BIAS;
    let r = n.mul_add_precise(-LN_2_LOW, n.mul_add_precise(-LN_2, x));
    (evaluate_polynomial(r, EXP_M1).mul_add_precise(r * r, r), rounded)
}

/// With x = n ln 2 + r, returns eʳ − 1 and 2ⁿ⁻¹, which must be a normal number.
#[inline(always)]
fn split_exp<S: Isa>(x: Floats<S>) -> (Floats<S>, Floats<S>) {
    let (series, rounded) = reduce_exp_argument::<S>(x);
    (series, ((rounded.to_bits() + (EXPONENT_BIAS - 1)) << FRACTION_BITS).bitcast())
}

/// Clamps `x` to at least `low`, and to where its exponential overflows. NaN propagates.
#[inline(always)]
pub(super) fn clamp_exp_argument<S: Isa>(x: Floats<S>, low: Float) -> Floats<S> {
    if_greater::<S>(splat::<S>(x, low), clamp_max::<S>(x, EXP_RANGE[1]))
}

#[inline(always)]
pub fn exp<S: Isa>(x: Floats<S>) -> Floats<S> {
    let (series, rounded) = reduce_exp_argument::<S>(clamp_exp_argument::<S>(x, EXP_RANGE[0]));
    scale_by_power::<S>(series + 1.0, rounded)
}

/// `fraction` times 2ⁿ, where `rounded` is `ROUNDING_BIAS + n`.
#[inline(always)]
pub(super) fn scale_by_power<S: Isa>(fraction: Floats<S>, rounded: Floats<S>) -> Floats<S> {
    #[cfg(target_arch = "x86_64")]
    if const { <Floats<S>>::LEN == 16 } {
        use std::mem::transmute_copy;
        let n = rounded - ROUNDING_BIAS;
        // SAFETY: only f32 on AVX-512 has 16 lanes, so the CPU supports it and `Floats<S>` has the
        // layout of `__m512`.
        return unsafe {
            transmute_copy(&std::arch::x86_64::_mm512_scalef_ps(
                transmute_copy(&fraction),
                transmute_copy(&n),
            ))
        };
    }
    // 2ⁿ is split into two factors, since it may be out of range when the result is not.
    let biased = rounded.to_bits() - (ROUNDING_BIAS.to_bits() - 2 * EXPONENT_BIAS);
    let half = biased >> 1;
    fraction
        * (half << FRACTION_BITS).bitcast::<Floats<S>>()
        * ((biased - half) << FRACTION_BITS).bitcast::<Floats<S>>()
}

#[inline(always)]
pub fn exp_m1<S: Isa>(x: Floats<S>) -> Floats<S> {
    let (series, half_power) = split_exp::<S>(clamp_exp_argument::<S>(x, -2.0 * TANH_LIMIT));
    let result = series.mul_add_precise(half_power, half_power - 0.5) * 2.0;
    // Halving would lose the last bit of a tiny x, and the sign of a zero.
    x.abs().simd_lt(1e-30).select(x, result)
}

#[inline(always)]
pub fn tanh<S: Isa>(x: Floats<S>) -> Floats<S> {
    let (series, half_power) = split_exp::<S>(clamp_max::<S>(x.abs(), TANH_LIMIT) * 2.0);
    let half = series.mul_add_precise(half_power, half_power - 0.5);
    (half / (half + 1.0)).copysign(x)
}

/// Returns n and f, where a positive `x` is 2ⁿ(1 + f) and 1 + f is from √½ to √2.
#[inline(always)]
pub(super) fn reduce_ln_argument<S: Isa>(x: Floats<S>) -> (Floats<S>, Floats<S>) {
    const SQRT_HALF_BITS: Bits = FRAC_1_SQRT_2.to_bits();
    const OFFSET: Float = INTEGER_OFFSET + EXPONENT_BIAS as Float;
    let is_subnormal = x.simd_lt(Float::MIN_POSITIVE);
    let bits = is_subnormal.select(x * INTEGER_OFFSET, x).to_bits()
        + (Float::to_bits(1.0) - SQRT_HALF_BITS);
    let biased = ((bits >> FRACTION_BITS) | INTEGER_OFFSET.to_bits()).bitcast::<Floats<S>>();
    let offset =
        is_subnormal.select(splat::<S>(x, OFFSET + FRACTION_BITS as Float), splat::<S>(x, OFFSET));
    let significand = (bits & const { ((1 as Bits) << FRACTION_BITS) - 1 }) + SQRT_HALF_BITS;
    (biased - offset, significand.bitcast::<Floats<S>>() - 1.0)
}

/// `logarithm` where `x` is positive and finite, and the special values of ln x elsewhere.
#[inline(always)]
pub(super) fn select_ln<S: Isa>(x: Floats<S>, logarithm: Floats<S>) -> Floats<S> {
    let special = x.simd_lt(0.0).select(splat::<S>(x, Float::NAN), x);
    let special = x.simd_eq(0.0).select(splat::<S>(x, Float::NEG_INFINITY), special);
    (x.simd_gt(0.0) & x.simd_lt(Float::INFINITY)).select(logarithm, special)
}

/// With x = 2ⁿ(1 + f) and s = f / (2 + f), the result is n ln 2 + 2 atanh s.
#[inline(always)]
pub fn ln<S: Isa>(x: Floats<S>) -> Floats<S> {
    let (n, f) = reduce_ln_argument::<S>(x);
    let s = f / (f + 2.0);
    let square = s * s;
    // 2s is f − sf, which keeps the rounding error of s out of the leading term.
    let correction = evaluate_polynomial(square, ATANH).mul_add_precise(square, -f);
    select_ln::<S>(x, n.mul_add_precise(LN_2, f + correction.mul_add_precise(s, n * LN_2_LOW)))
}

/// The logarithm of the rounded sum 1 + x, plus a correction for the sum's rounding error.
#[inline(always)]
pub fn ln_1p<S: Isa>(x: Floats<S>) -> Floats<S> {
    let sum = x + 1.0;
    let (logarithm, correction) = (ln::<S>(sum), (x - (sum - 1.0)) / sum);
    correction.is_nan().select(logarithm, logarithm + correction).copysign(x)
}

/// sin(x + `QUADRANT_OFFSET` π/2). With x = n π/2 + r, that is ±sin r or ±cos r.
#[inline(always)]
pub fn sin_shifted<S: Isa, const QUADRANT_OFFSET: u8>(x: Floats<S>) -> Floats<S> {
    let magnitude = x.abs();
    let rounded = magnitude.mul_add_precise(FRAC_2_PI, ROUNDING_BIAS);
    let n = rounded - ROUNDING_BIAS;
    let r = n.mul_add_precise(-FRAC_PI_2, magnitude);
    let r = n.mul_add_precise(-FRAC_PI_2_LOW[1], n.mul_add_precise(-FRAC_PI_2_LOW[0], r));
    let square = r * r;
    let cos = evaluate_polynomial(square, COS).mul_add_precise(square, 1.0);
    let quadrant = rounded.to_bits() + Bits::from(QUADRANT_OFFSET);
    let value = (quadrant & Bits::from(true))
        .simd_eq(Bits::MIN)
        .select(evaluate_odd_polynomial::<S, _>(r, square, SIN), cos);
    let sign = quadrant << (Bits::BITS - 2);
    let sign = if QUADRANT_OFFSET == 0 { sign ^ x.to_bits() } else { sign };
    let result = (value.to_bits() ^ (sign & Float::to_bits(-0.0))).bitcast();
    apply_fallback::<S, _>(
        result,
        magnitude.simd_gt(SIN_LIMIT),
        [x, x],
        if QUADRANT_OFFSET == 0 { LibmFunction::Sin } else { LibmFunction::Cos },
    )
}

/// Returns the mask |x| ≤ ½, and asin |x| where it is set or ½ acos |x| elsewhere.
#[inline(always)]
fn asin_core<S: Isa>(x: Floats<S>) -> (Mask<S>, Floats<S>) {
    let magnitude = x.abs();
    let is_small = magnitude.simd_le(0.5);
    let square = is_small.select(x * x, magnitude * -0.5 + 0.5);
    (
        is_small,
        evaluate_odd_polynomial::<S, _>(is_small.select(magnitude, square.sqrt()), square, ASIN),
    )
}

#[inline(always)]
pub fn asin<S: Isa>(x: Floats<S>) -> Floats<S> {
    let (is_small, angle) = asin_core::<S>(x);
    is_small.select(angle, (angle * -2.0 + FRAC_PI_2_LOW[0]) + FRAC_PI_2).copysign(x)
}

#[inline(always)]
pub fn acos<S: Isa>(x: Floats<S>) -> Floats<S> {
    let (is_small, angle) = asin_core::<S>(x);
    let large_result = x.simd_lt(0.0).select(angle * -2.0 + PI, angle * 2.0);
    is_small.select(-angle.copysign(x) + FRAC_PI_2, large_result)
}

#[inline(always)]
pub fn atan2<S: Isa>(ordinate: Floats<S>, abscissa: Floats<S>) -> Floats<S> {
    let (abs_y, abs_x) = (ordinate.abs(), abscissa.abs());
    let is_steep = abs_y.simd_gt(abs_x);
    let ratio = is_steep.select(abs_x, abs_y) / is_steep.select(abs_y, abs_x);
    // The ratio 0 / 0 is taken as 0, and ∞ / ∞ as 1.
    let tie = abs_x.simd_eq(0.0).select(abs_x, splat::<S>(abs_x, 1.0));
    let ratio = abs_y.simd_eq(abs_x).select(tie, ratio);
    let angle = evaluate_odd_polynomial::<S, _>(ratio, ratio * ratio, ATAN);
    let angle = is_steep.select(-angle + FRAC_PI_2, angle);
    abscissa.is_sign_negative().select(-angle + PI, angle).copysign(ordinate)
}

#[inline(always)]
pub fn erf<S: Isa>(x: Floats<S>) -> Floats<S> {
    let magnitude = clamp_max::<S>(x.abs(), ERF_LIMIT);
    let small_result =
        evaluate_polynomial(magnitude * magnitude, ERF_SMALL).mul_add_precise(magnitude, magnitude);
    let (series, half_power) = split_exp::<S>(evaluate_polynomial(magnitude - 1.0, ERF_LARGE));
    let large_result = (series + 1.0).mul_add_precise(half_power * -2.0, 1.0);
    magnitude.simd_gt(1.0).select(large_result, small_result).copysign(x)
}

#[inline(always)]
pub fn erfc<S: Isa>(x: Floats<S>) -> Floats<S> {
    let magnitude = clamp_max::<S>(x.abs(), ERFC_LIMIT);
    let u = magnitude / (magnitude + 2.0);
    let (square, reciprocal) = (magnitude * magnitude, magnitude.mul_add_precise(2.0, 1.0).recip());
    // The exponential would magnify the rounding error of the square.
    let weight =
        (-magnitude).mul_add_precise(magnitude, square).mul_add_precise(reciprocal, reciprocal);
    let scaled = evaluate_polynomial(u - ERFC_CENTER, ERFC).mul_add_precise(u * weight, weight);
    // The power is 2ⁿ⁺⁶⁴, which is normal where 2ⁿ is not.
    let (series, rounded) = reduce_exp_argument::<S>(-square);
    let power =
        ((rounded.to_bits() + (EXPONENT_BIAS + 64)) << FRACTION_BITS).bitcast::<Floats<S>>();
    let tail =
        series.mul_add_precise(scaled, scaled) * power * const { 1.0 / (1u128 << 64) as Float };
    x.simd_lt(0.0).select(-tail + 2.0, tail)
}

#[inline(always)]
pub fn erf_inv<S: Isa>(x: Floats<S>) -> Floats<S> {
    invert_erf::<S>(x, -x.abs() + 1.0, (-x).mul_add_precise(x, 1.0))
}

#[inline(always)]
pub fn erfc_inv<S: Isa>(x: Floats<S>) -> Floats<S> {
    let reflected = -x + 2.0;
    invert_erf::<S>(-x + 1.0, if_less::<S>(x, reflected), x * reflected)
}

/// The inverse of erf at `x`, given 1 − |x| and 1 − x² to full precision.
#[inline(always)]
fn invert_erf<S: Isa>(x: Floats<S>, tail: Floats<S>, complement: Floats<S>) -> Floats<S> {
    // The threshold is a little above e⁻⁵.
    let is_central = complement.simd_gt(0.00674);
    let w = -ln::<S>(is_central.select(complement, tail));
    let central = evaluate_polynomial(w - 2.5, ERF_INV_CENTRAL) * x;
    if is_central.all_true() {
        return central;
    }
    let root = w.sqrt();
    let ratio = evaluate_polynomial(root.sqrt().recip() - ERF_INV_TAIL_CENTER, ERF_INV_TAIL);
    is_central.select(central, (ratio * root).copysign(x))
}

#[inline(always)]
pub fn pow<S: Isa>(x: Floats<S>, y: Floats<S>) -> Floats<S> {
    let magnitude = x.abs();
    let power = pow_magnitude::<S>(magnitude, y);
    let (is_integer, half) = (y.trunc().simd_eq(y), y * 0.5);
    let power = (is_integer & half.trunc().simd_ne(half)).select(power.copysign(x), power);
    let is_complex = x.simd_lt(0.0) & magnitude.is_finite() & !is_integer;
    let power = (is_complex | x.is_nan()).select(splat::<S>(x, Float::NAN), power);
    let is_one = y.simd_eq(0.0) | x.simd_eq(1.0) | (x.simd_eq(-1.0) & y.is_infinite());
    is_one.select(splat::<S>(x, 1.0), power)
}
