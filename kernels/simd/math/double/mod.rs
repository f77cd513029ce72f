//! The constants of f64, and the functions in that precision.

#[path = "../functions.rs"]
#[allow(clippy::duplicate_mod, reason = "it is compiled once per precision")]
mod functions;
mod polynomials;

use std::f64::consts;

pub use self::functions::*;
use self::polynomials::{ATANH_TAIL, EXP_M1};
use super::prelude::*;
use super::{Isa, evaluate_polynomial};

type Float = f64;
type Bits = u64;
type Floats<S> = <S as Simd>::f64s;
type Mask<S> = <S as Simd>::mask64s;

/// The low-order parts of ln 2 and π/2 that `Float` cannot represent, for Cody-Waite reduction.
const LN_2_LOW: Float = 2.319_046_813_846_299_6e-17;
const FRAC_PI_2_LOW: [Float; 2] = [6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];
/// Beyond these, the exponential is zero and infinity.
const EXP_RANGE: [Float; 2] = [-746.0, 710.0];
/// Above this, the sine and cosine are libm's.
const SIN_LIMIT: Float = 1e9;
/// From these on, tanh and erf round to 1, and erfc to 0.
const TANH_LIMIT: Float = 20.0;
const ERF_LIMIT: Float = 6.0;
const ERFC_LIMIT: Float = 27.3;
/// The points that the polynomials of these names are expanded around.
const ERFC_CENTER: Float = 0.4375;
const ERF_INV_TAIL_CENTER: Float = 0.4375;

/// The rounded product of `x` and `y`, and its rounding error.
#[inline(always)]
fn multiply_exactly<S: Isa>(x: S::f64s, y: S::f64s) -> (S::f64s, S::f64s) {
    let product = x * y;
    (product, x.mul_add_precise(y, -product))
}

/// The rounded sum, and its rounding error. `large` must be zero or have the larger exponent.
#[inline(always)]
fn add_exactly<S: Isa>(large: S::f64s, small: S::f64s) -> (S::f64s, S::f64s) {
    let sum = large + small;
    (sum, (large - sum) + small)
}

/// ln x to about 64 bits, as a value and a small correction, for a positive and finite `x`.
#[inline(always)]
fn ln_extended<S: Isa>(x: S::f64s) -> (S::f64s, S::f64s) {
    // So few bits of ln 2 that their product with any exponent is exact, and the rest.
    const LN_2_HIGH: f64 = f64::from_bits(consts::LN_2.to_bits() & !0x7ff);
    const LN_2_REST: f64 = (consts::LN_2 - LN_2_HIGH) + LN_2_LOW;
    const TWO_THIRDS_LOW: f64 = f64::EPSILON / 6.0;

    // With x = 2ⁿ(1 + f) and s = f / (2 + f), ln x is n ln 2 + 2s + s³(⅔ + s² P(s²)).
    let (n, f) = reduce_ln_argument::<S>(x);
    let reciprocal = (f + 2.0).recip();
    let s = f * reciprocal;
    let s_low = (-s).mul_add_precise(f, s.mul_add_precise(-2.0, f)) * reciprocal;
    let (square, square_low) = multiply_exactly::<S>(s, s);
    let (cube, cube_low) = multiply_exactly::<S>(square, s);
    let (factor, factor_low) = add_exactly::<S>(
        S::f64s::splat(x.token(), 2.0 / 3.0),
        evaluate_polynomial(square, ATANH_TAIL).mul_add_precise(square, TWO_THIRDS_LOW),
    );
    let (term, term_low) = multiply_exactly::<S>(cube, factor);
    let term_low = cube.mul_add_precise(factor_low, term_low);
    let term_low = square_low.mul_add_precise(s, cube_low).mul_add_precise(factor, term_low);
    // `s_low` counts with the derivative of 2 atanh s, which is 2(1 + s² + s⁴ + ...).
    let slope = square.mul_add_precise(square, square).mul_add_precise(2.0, 2.0);
    let (series, series_low) = add_exactly::<S>(s + s, term);
    let (sum, sum_low) = add_exactly::<S>(n * LN_2_HIGH, series);
    let low = s_low.mul_add_precise(slope, term_low) + series_low;
    (sum, n.mul_add_precise(LN_2_REST, low) + sum_low)
}

/// `x` to the power `y`, for a non-negative `x`. The exponential would magnify any rounding error of
/// y ln x, so that has twice the precision.
#[inline(always)]
fn pow_magnitude<S: Isa>(x: S::f64s, y: S::f64s) -> S::f64s {
    let (logarithm, logarithm_low) = ln_extended::<S>(x);
    let (z, z_low) = multiply_exactly::<S>(y, select_ln::<S>(x, logarithm));
    let clamped = clamp_exp_argument::<S>(z, EXP_RANGE[0]);
    let zero = S::f64s::splat(x.token(), 0.0);
    let z_low = clamped.simd_eq(z).select(y.mul_add_precise(logarithm_low, z_low), zero);

    let rounded = clamped.mul_add_precise(consts::LOG2_E, ROUNDING_BIAS);
    let n = rounded - ROUNDING_BIAS;
    let (r, r_low) =
        (n.mul_add_precise(-consts::LN_2, clamped), n.mul_add_precise(-LN_2_LOW, z_low));
    let (sum, sum_low) = add_exactly::<S>(zero + 1.0, r);
    let tail = evaluate_polynomial(r, EXP_M1).mul_add_precise(r * r, sum_low);
    scale_by_power::<S>(sum + (sum + tail).mul_add_precise(r_low, tail), rounded)
}
