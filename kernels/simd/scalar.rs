//! A single lane, so that scalar loops run the same formulas as vector loops.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Lanes, Number, Vector, base};

/// A scalar with the semantics of [`Lanes`]: integers wrap, and integer division by zero gives
/// zero.
pub(crate) trait Primitive: Number {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
    fn negated(self) -> Self;
}

macro_rules! primitives {
    ($($($number:ty),+: |$x:ident, $y:ident| $formulas:tt)*) => {$($(
        primitives!(@one $number, $x, $y, $formulas);
    )+)*};
    (@one $number:ty, $x:ident, $y:ident, { $($method:ident: $formula:expr),*; $negated:expr }) => {
        impl Primitive for $number {
            $(
                #[inline(always)]
                fn $method(self, other: Self) -> Self {
                    let ($x, $y) = (self, other);
                    $formula
                }
            )*

            #[inline(always)]
            fn negated(self) -> Self {
                let $x = self;
                $negated
            }
        }
    };
}

primitives! {
    f32, f64: |x, y| { plus: x + y, minus: x - y, times: x * y, over: x / y; -x }
    i8, i16, i32, i64, u8, u16, u32, u64: |x, y| {
        plus: x.wrapping_add(y),
        minus: x.wrapping_sub(y),
        times: x.wrapping_mul(y),
        over: if y == 0 { 0 } else { x.wrapping_div(y) };
        x.wrapping_neg()
    }
}

/// One value as [`Lanes`].
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Scalar<C>(pub C);

macro_rules! operators {
    ($($trait:ident $method:ident $primitive:ident;)*) => {$(
        impl<C: Primitive> $trait for Scalar<C> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$primitive(other.0))
            }
        }

        impl<C: Primitive> $trait<f64> for Scalar<C> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(self.constant(other))
            }
        }
    )*};
}

operators! {
    Add add plus;
    Sub sub minus;
    Mul mul times;
    Div div over;
}

impl<C: Primitive> Neg for Scalar<C> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0.negated())
    }
}

/// Methods that take the first lane of the vector method's result.
macro_rules! vector_methods {
    ($($method:ident($($other:ident),*))*) => {$(
        #[inline(always)]
        fn $method(self $(, $other: Self)*) -> Self {
            Self(Vector::splat(base(), self.0).$method($(Vector::splat(base(), $other.0)),*).0[0])
        }
    )*};
}

impl<C: Primitive> Lanes for Scalar<C> {
    type Mask = bool;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self(C::from_f64(value))
    }

    #[inline(always)]
    fn select(mask: bool, if_true: Self, if_false: Self) -> Self {
        Self(std::hint::select_unpredictable(mask, if_true.0, if_false.0))
    }

    #[inline(always)]
    fn eq(self, other: Self) -> bool {
        self.0 == other.0
    }

    #[inline(always)]
    fn lt(self, other: Self) -> bool {
        self.0 < other.0
    }

    #[inline(always)]
    fn le(self, other: Self) -> bool {
        self.0 <= other.0
    }

    #[inline(always)]
    fn abs(self) -> Self {
        if self.0 <= C::zero() { self.zero() - self } else { self }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        self.constant(self.0.as_().sqrt())
    }

    #[inline(always)]
    fn exp(self) -> Self {
        self.constant(self.0.as_().exp())
    }

    #[inline(always)]
    fn ln(self) -> Self {
        self.constant(self.0.as_().ln())
    }

    vector_methods!(pow(exponent) tanh() erfc());
    vector_methods!(exponent() power_of_two() saturating_mul(other) divide_double_word(high, divisor));
}
