//! Signed integer lanes whose arithmetic saturates.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::Lanes;

/// Wraps signed integer lanes, so that a result outside the lane type's range is its nearest limit.
#[derive(Clone, Copy)]
pub(crate) struct Saturating<V>(pub V);

impl<V: Lanes> Saturating<V> {
    /// Saturates `wrapped`, the wrapping sum of `self` and a term that is negative where
    /// `decreases` is set. It overflowed if it lies on the wrong side of `self`.
    #[inline(always)]
    fn saturate_sum(self, wrapped: V, decreases: V::Mask) -> Self {
        let [lowest, highest] =
            [wrapped.constant(f64::NEG_INFINITY), wrapped.constant(f64::INFINITY)];
        let decreased = V::select(wrapped.gt(self.0), lowest, wrapped);
        let increased = V::select(wrapped.lt(self.0), highest, wrapped);
        Self(V::select(decreases, decreased, increased))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$x:ident, $y:ident| $body:expr;)*) => {$(
        impl<V: Lanes> $trait for Saturating<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($x, $y) = (self, other);
                $body
            }
        }

        impl<V: Lanes> $trait<f64> for Saturating<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(self.constant(other))
            }
        }
    )*};
}

operators! {
    Add add |x, y| x.saturate_sum(x.0 + y.0, y.lt(y.zero()));
    Sub sub |x, y| x.saturate_sum(x.0 - y.0, y.gt(y.zero()));
    Mul mul |x, y| x.saturating_mul(y);
    Div div |x, y| Self::select(y.eq(y.constant(-1.0)), -x, Self(x.0 / y.0));
}

impl<V: Lanes> Neg for Saturating<V> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.zero() - self
    }
}

/// Delegates methods that cannot overflow to the inner lanes.
macro_rules! delegated_methods {
    ($($method:ident($($other:ident),*))*) => {$(
        #[inline(always)]
        fn $method(self $(, $other: Self)*) -> Self {
            Self(self.0.$method($($other.0),*))
        }
    )*};
}

impl<V: Lanes> Lanes for Saturating<V> {
    type Mask = V::Mask;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self(self.0.constant(value))
    }

    #[inline(always)]
    fn select(mask: V::Mask, if_true: Self, if_false: Self) -> Self {
        Self(V::select(mask, if_true.0, if_false.0))
    }

    #[inline(always)]
    fn eq(self, other: Self) -> V::Mask {
        self.0.eq(other.0)
    }

    #[inline(always)]
    fn lt(self, other: Self) -> V::Mask {
        self.0.lt(other.0)
    }

    #[inline(always)]
    fn le(self, other: Self) -> V::Mask {
        self.0.le(other.0)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.max(-self)
    }

    delegated_methods!(max(other) min(other) sqrt() exp() ln() exponent() power_of_two());
    delegated_methods!(pow(exponent) tanh() erfc());
    delegated_methods!(saturating_mul(other) divide_double_word(high, divisor));
}
