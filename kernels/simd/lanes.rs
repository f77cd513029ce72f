//! The arithmetic that formulas are written in.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

/// A SIMD vector of numbers, with elementwise operations.
///
/// A formula that is generic over this trait supports every dtype and instruction set. It cannot
/// extract a lane or branch on a value, so an implementation can also trace it symbolically.
///
/// On integers arithmetic wraps, except in a graph message under max or min, where it saturates.
/// Integer division truncates, dividing by zero gives zero, and
/// [`sqrt`](Self::sqrt) and the transcendental functions truncate the real result.
#[expect(missing_docs, reason = "the comparisons are those of `PartialOrd`, lane by lane")]
pub trait Lanes:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
    + Div<f64, Output = Self>
{
    /// One boolean per lane.
    type Mask: Copy
        + BitAnd<Output = Self::Mask>
        + BitOr<Output = Self::Mask>
        + Not<Output = Self::Mask>;

    /// Broadcasts `value` to all lanes. The conversion to an integer saturates, so infinity gives
    /// the type's maximum.
    fn constant(self, value: f64) -> Self;

    /// `if_true` where `mask` is set and `if_false` elsewhere.
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;

    fn eq(self, other: Self) -> Self::Mask;
    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;

    #[inline(always)]
    fn gt(self, other: Self) -> Self::Mask {
        other.lt(self)
    }

    #[inline(always)]
    fn ge(self, other: Self) -> Self::Mask {
        other.le(self)
    }

    /// Zero in every lane.
    #[inline(always)]
    fn zero(self) -> Self {
        self.constant(0.0)
    }

    /// Which lanes are NaN.
    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.eq(self)
    }

    /// The larger value; NaN if either is, and `self` on a tie.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::select(other.is_nan(), other, Self::select(other.gt(self), other, self))
    }

    /// The smaller value; NaN if either is, and `self` on a tie.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::select(other.is_nan(), other, Self::select(other.lt(self), other, self))
    }

    /// The absolute value.
    fn abs(self) -> Self;

    /// The square root, correctly rounded.
    fn sqrt(self) -> Self;

    /// The exponential, within 2 units in the last place.
    fn exp(self) -> Self;

    /// The natural logarithm, within 2 units in the last place.
    fn ln(self) -> Self;

    /// The power, within 1 unit in the last place. In f32 it is exact if f32 represents it.
    fn pow(self, exponent: Self) -> Self;

    /// The hyperbolic tangent, within 3 units in the last place.
    fn tanh(self) -> Self;

    /// 1 − erf x, within 5 units in the last place.
    fn erfc(self) -> Self;

    /// The larger of `self` and 0, or NaN if `self` is.
    #[inline(always)]
    fn relu(self) -> Self {
        Self::select(self.le(self.zero()), self.zero(), self)
    }

    /// `self` where it is positive, and `self * negative_slope` elsewhere.
    #[inline(always)]
    fn leaky_relu(self, negative_slope: Self) -> Self {
        Self::select(self.gt(self.zero()), self, self * negative_slope)
    }

    /// 1 / (e⁻ˣ + 1), within 3 units in the last place where that is a normal number.
    #[inline(always)]
    fn sigmoid(self) -> Self {
        self.constant(1.0) / ((-self).exp() + 1.0)
    }

    /// `self` times its [`sigmoid`](Self::sigmoid).
    #[inline(always)]
    fn silu(self) -> Self {
        self / ((-self).exp() + 1.0)
    }

    /// `self` times the normal distribution function of `self`.
    #[inline(always)]
    fn gelu(self) -> Self {
        self * 0.5 * (self * -std::f64::consts::FRAC_1_SQRT_2).erfc()
    }

    /// Floats only: floor(log2 |self|), clamped to ±126 in f32 and ±1022 in f64. Zero has the
    /// lowest exponent, and infinity and NaN have the highest.
    #[doc(hidden)]
    fn exponent(self) -> Self;

    /// Floats only: 2 to the power of an integer, which is clamped as in `exponent`.
    #[doc(hidden)]
    fn power_of_two(self) -> Self;

    /// Integers only: the product, clamped to the range of the lane type.
    #[doc(hidden)]
    fn saturating_mul(self, other: Self) -> Self;

    /// Integers only: `(high * 2^BITS + self) / divisor`, truncated. The low 32 bits of `divisor`
    /// are read as unsigned, and the quotient must fit the lane type.
    #[doc(hidden)]
    fn divide_double_word(self, high: Self, divisor: Self) -> Self;
}
