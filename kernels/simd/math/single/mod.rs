//! The constants of f32, and the functions in that precision.

#[path = "../functions.rs"]
mod functions;
mod polynomials;

use std::f32::consts;

pub use self::functions::*;
use super::prelude::*;
use super::{Isa, evaluate_polynomial};

type Float = f32;
type Bits = u32;
type Floats<S> = <S as Simd>::f32s;
type Mask<S> = <S as Simd>::mask32s;

/// The low-order parts of ln 2 and π/2 that `Float` cannot represent, for Cody-Waite reduction.
const LN_2_LOW: Float = (std::f64::consts::LN_2 - consts::LN_2 as f64) as f32;
const FRAC_PI_2_LOW: [Float; 2] = [-4.371_139e-8, -1.715_124_5e-15];
/// Beyond these, the exponential is zero and infinity.
const EXP_RANGE: [Float; 2] = [-105.0, 89.0];
/// Above this, the sine and cosine are libm's.
const SIN_LIMIT: Float = 65536.0;
/// From these on, tanh and erf round to 1, and erfc to 0.
const TANH_LIMIT: Float = 10.0;
const ERF_LIMIT: Float = 4.0;
const ERFC_LIMIT: Float = 10.1;
/// The points that the polynomials of these names are expanded around.
const ERFC_CENTER: Float = 0.375;
const ERF_INV_TAIL_CENTER: Float = 0.5;

/// `x` to the power `y`, for a non-negative `x`. It is computed in f64, so that a result that is
/// representable in f32 is exact.
#[inline(always)]
fn pow_magnitude<S: Isa>(x: S::f32s, y: S::f32s) -> S::f32s {
    let (bases, exponents) = (x.widen(), y.widen());
    pow_f64::<S>(bases.0, exponents.0).narrow(pow_f64::<S>(bases.1, exponents.1))
}

/// 2^(y log₂ x) to about 35 bits, for a non-negative x that was widened from f32.
#[inline(always)]
fn pow_f64<S: Isa>(x: S::f64s, y: S::f64s) -> S::f64s {
    use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
    const SQRT_HALF_BITS: u64 = FRAC_1_SQRT_2.to_bits();
    const INTEGER_OFFSET: f64 = (1u64 << 52) as f64;
    let zero = S::f64s::splat(x.token(), 0.0);

    // With x = 2ⁿ m and s = (m − 1) / (m + 1), ln m is 2 atanh s.
    let bits = x.to_bits() + (1f64.to_bits() - SQRT_HALF_BITS);
    let n =
        ((bits >> 52) | INTEGER_OFFSET.to_bits()).bitcast::<S::f64s>() - (INTEGER_OFFSET + 1023.0);
    let m = ((bits & ((1 << 52) - 1)) + SQRT_HALF_BITS).bitcast::<S::f64s>();
    let s = (m - 1.0) / (m + 1.0);
    let series = evaluate_polynomial(
        s * s,
        [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0].map(|odd| 2.0 * LOG2_E / odd),
    );
    // Zero and infinity have the extreme exponents, whose logarithms are infinite.
    let log = n.abs().simd_gt(1000.0).select(n * f64::INFINITY, series.mul_add_precise(s, n));

    let z = y * log;
    let z = z.simd_gt(200.0).select(zero + 200.0, z);
    let z = z.simd_lt(-200.0).select(zero - 200.0, z);
    let rounded = z + 1.5 * INTEGER_OFFSET;
    let r = (z - (rounded - 1.5 * INTEGER_OFFSET)) * LN_2;
    let series = evaluate_polynomial(
        r,
        [1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40320.0].map(f64::recip),
    );
    series * ((rounded.to_bits() + 1023) << 52).bitcast::<S::f64s>()
}
