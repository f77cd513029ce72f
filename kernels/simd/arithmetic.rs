//! Rounding, division and powers, which are exact on integers and have float counterparts.

use fearless_simd::prelude::*;

use super::codegen::{Symbol, traced_methods};
use super::{Isa, Lanes, Vector, math};

/// Lanes of floats or of integers, in the formulas of elementwise modes.
pub trait Arithmetic: Lanes {
    /// Rounds toward −∞.
    #[inline(always)]
    fn floor(self) -> Self {
        self
    }

    /// Rounds toward +∞.
    #[inline(always)]
    fn ceil(self) -> Self {
        self
    }

    /// Rounds to the nearest integer, ties away from zero.
    #[inline(always)]
    fn round(self) -> Self {
        self
    }

    /// The floor of the quotient: of the rounded one for floats. An integer divisor of 0 gives 0.
    fn floor_div(self, divisor: Self) -> Self;

    /// The exact remainder with the sign of `self`, as `%` gives it. An integer divisor of 0 gives 0.
    fn remainder(self, divisor: Self) -> Self;

    /// [`Lanes::pow`] for floats. An integer power wraps, and is truncated if `exponent` is negative.
    fn power(self, exponent: Self) -> Self;
}

impl Arithmetic for Symbol {
    traced_methods!(floor() ceil() round() floor_div(divisor) remainder(divisor) power(exponent));
}

macro_rules! impl_for_floats {
    ($($float:ident in $precision:ident),*) => {$(
        impl<S: Isa> Arithmetic for Vector<$float, S> {
            #[inline(always)]
            fn floor(self) -> Self {
                Self(self.0.floor())
            }

            #[inline(always)]
            fn ceil(self) -> Self {
                Self(self.0.ceil())
            }

            #[inline(always)]
            fn round(self) -> Self {
                Self(self.0.round())
            }

            #[inline(always)]
            fn floor_div(self, divisor: Self) -> Self {
                (self / divisor).floor()
            }

            #[inline(always)]
            fn remainder(self, divisor: Self) -> Self {
                Self(math::$precision::remainder::<S>(self.0, divisor.0))
            }

            #[inline(always)]
            fn power(self, exponent: Self) -> Self {
                self.pow(exponent)
            }
        }
    )*};
}

impl_for_floats!(f32 in single, f64 in double);

/// Adding this to an integer of at most 51 bits leaves it in the low bits of the f64's significand.
const F64_INTEGER_BIAS: f64 = (3u64 << 51) as f64;

/// Converts lanes whose magnitudes are below 2⁵¹. AVX2 has no instruction for it.
#[inline(always)]
pub(crate) fn small_integers_to_f64<S: Isa>(x: S::i64s) -> S::f64s {
    (x + F64_INTEGER_BIAS.to_bits() as i64).bitcast::<S::f64s>() - F64_INTEGER_BIAS
}

/// The inverse of [`small_integers_to_f64`], for lanes that hold integers.
#[inline(always)]
pub(crate) fn f64_to_small_integers<S: Isa>(x: S::f64s) -> S::i64s {
    (x + F64_INTEGER_BIAS).bitcast::<S::i64s>() - F64_INTEGER_BIAS.to_bits() as i64
}

/// The quotient of integers: its floor if `FLOOR`, and otherwise truncated. It has any value where the
/// divisor is 0.
///
/// No instruction set divides integer vectors. A float quotient never rounds to an integer that the exact
/// one does not reach, if the significand has room for the operands, so they are widened until it has.
trait Quotient<S: Isa>: Sized {
    fn divide<const FLOOR: bool>(self, divisor: Self) -> Self;
}

#[inline(always)]
fn divide_in_f32<S: Isa, const FLOOR: bool>(x: S::i32s, y: S::i32s) -> S::i32s {
    let quotient = x.to_float::<S::f32s>() / y.to_float::<S::f32s>();
    if FLOOR { quotient.floor() } else { quotient }.to_int()
}

#[inline(always)]
fn divide_in_f64<S: Isa, const FLOOR: bool>(x: S::i64s, y: S::i64s) -> S::i64s {
    let quotient = small_integers_to_f64::<S>(x) / small_integers_to_f64::<S>(y);
    f64_to_small_integers::<S>(if FLOOR { quotient.floor() } else { quotient.trunc() })
}

#[inline(always)]
fn divide_widened<S: Isa, const FLOOR: bool>(x: S::i16s, y: S::i16s) -> S::i16s {
    Vector::<i16, S>(x).divide::<FLOOR>(Vector(y)).0
}

macro_rules! impl_quotient {
    ($($($int:ident)* => $divide:ident;)*) => {$($(
        impl<S: Isa> Quotient<S> for Vector<$int, S> {
            #[inline(always)]
            fn divide<const FLOOR: bool>(self, divisor: Self) -> Self {
                let (x, y) = (self.0.widen(), divisor.0.widen());
                let low = $divide::<S, FLOOR>(x.0.bitcast(), y.0.bitcast());
                Self::from_bits(low.narrow($divide::<S, FLOOR>(x.1.bitcast(), y.1.bitcast())))
            }
        }
    )*)*};
}

impl_quotient! {
    i8 u8 => divide_widened;
    i16 u16 => divide_in_f32;
    i32 u32 => divide_in_f64;
}

macro_rules! impl_64_bit_quotient {
    ($($int:ident: $offset:expr),*) => {$(
        impl<S: Isa> Quotient<S> for Vector<$int, S> {
            #[inline(always)]
            fn divide<const FLOOR: bool>(self, divisor: Self) -> Self {
                let high_bits = ((self.0 + $offset) | (divisor.0 + $offset)).cast_unsigned() >> 51;
                if high_bits.simd_eq(0).all_true() {
                    return Self::from_bits(divide_in_f64::<S, FLOOR>(self.0.bitcast(), divisor.0.bitcast()));
                }
                let quotient = self / divisor;
                let was_rounded_up = !(quotient * divisor).eq(self) & Self(self.0 ^ divisor.0).lt(self.zero());
                if FLOOR { Self::select(was_rounded_up, quotient - 1.0, quotient) } else { quotient }
            }
        }
    )*};
}

impl_64_bit_quotient!(i64: 1i64 << 50, u64: 0u64);

macro_rules! impl_for_integers {
    ($($int:ident)*) => {$(
        impl<S: Isa> Arithmetic for Vector<$int, S> {
            #[inline(always)]
            fn floor_div(self, divisor: Self) -> Self {
                Self::select(divisor.eq(self.zero()), divisor, self.divide::<true>(divisor))
            }

            #[inline(always)]
            fn remainder(self, divisor: Self) -> Self {
                Self::select(divisor.eq(self.zero()), divisor, self - self.divide::<false>(divisor) * divisor)
            }

            #[inline(always)]
            fn power(self, exponent: Self) -> Self {
                let (zero, one) = (self.zero(), self.constant(1.0));
                // Under a negative exponent, only its parity matters to the bases whose power is not 0.
                let is_negative = exponent.lt(zero);
                let mut bits = Self::select(is_negative, Self(exponent.0 & 1), exponent);
                let (mut square, mut power) = (self, Self::select(is_negative & !self.abs().eq(one), zero, one));
                loop {
                    power = Self::select(Self(bits.0 & 1).eq(one), power * square, power);
                    bits = Self(bits.0 >> 1);
                    if bits.eq(zero).all_true() {
                        return power;
                    }
                    square = square * square;
                }
            }
        }
    )*};
}

impl_for_integers!(i8 i16 i32 i64 u8 u16 u32 u64);
