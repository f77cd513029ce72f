//! SIMD element types, and the operations whose implementation depends on the type.

use fearless_simd::prelude::*;
use num_traits::{AsPrimitive, Num};

use super::{Isa, math};
use crate::Element;

/// A type that SIMD lanes compute in.
pub trait Number: Element + SimdElement + Num + AsPrimitive<f64> {
    /// The widest vector of this type in an instruction set.
    type Native<S: Simd>: SimdBase<S, Element = Self, ByteVector = S::u8s>;

    /// As `value as Self`.
    fn from_f64(value: f64) -> Self;
    /// As `count as Self`.
    fn from_count(count: i32) -> Self;
    #[doc(hidden)]
    fn negate<S: Isa>(x: Self::Native<S>) -> Self::Native<S>;
    #[doc(hidden)]
    fn divide<S: Isa>(x: Self::Native<S>, y: Self::Native<S>) -> Self::Native<S>;
    #[doc(hidden)]
    fn mul_add<S: Isa>(
        x: Self::Native<S>,
        y: Self::Native<S>,
        z: Self::Native<S>,
    ) -> Self::Native<S>;
    #[doc(hidden)]
    fn sqrt<S: Isa>(x: Self::Native<S>) -> Self::Native<S>;
    #[doc(hidden)]
    fn exp<S: Isa>(x: Self::Native<S>) -> Self::Native<S>;
    #[doc(hidden)]
    fn ln<S: Isa>(x: Self::Native<S>) -> Self::Native<S>;

    // Floats replace these with vector code.

    #[doc(hidden)]
    #[inline(always)]
    fn pow<S: Isa>(mut x: Self::Native<S>, exponent: Self::Native<S>) -> Self::Native<S> {
        for (x, exponent) in x.as_mut_slice().iter_mut().zip(exponent.as_slice()) {
            *x = Self::from_f64(f64::powf(x.as_(), exponent.as_()));
        }
        x
    }
    #[doc(hidden)]
    #[inline(always)]
    fn tanh<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
        map_lanes::<S, Self>(x, f64::tanh)
    }
    #[doc(hidden)]
    #[inline(always)]
    fn erfc<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
        map_lanes::<S, Self>(x, libm::erfc)
    }

    // These implement the hidden methods of `Lanes`, each for only floats or only integers.

    #[doc(hidden)]
    fn exponent<S: Isa>(_: Self::Native<S>) -> Self::Native<S> {
        unreachable!("{} is not a float type", Self::DTYPE)
    }
    #[doc(hidden)]
    fn power_of_two<S: Isa>(_: Self::Native<S>) -> Self::Native<S> {
        unreachable!("{} is not a float type", Self::DTYPE)
    }
    #[doc(hidden)]
    fn saturating_mul<S: Isa>(_: Self::Native<S>, _: Self::Native<S>) -> Self::Native<S> {
        unreachable!("{} is not an integer type", Self::DTYPE)
    }
    #[doc(hidden)]
    fn divide_double_word<S: Isa>(_: [Self::Native<S>; 3]) -> Self::Native<S> {
        unreachable!("{} is not an integer type", Self::DTYPE)
    }
}

/// Applies the scalar `function` to each lane, in f64.
#[inline(always)]
fn map_lanes<S: Isa, C: Number>(mut x: C::Native<S>, function: fn(f64) -> f64) -> C::Native<S> {
    for lane in x.as_mut_slice() {
        *lane = C::from_f64(function(lane.as_()));
    }
    x
}

/// Avoids the library call of a 128-bit division when `dividend` fits 64 bits.
#[inline(always)]
fn divide_by_count(dividend: i128, count: u32) -> i64 {
    match i64::try_from(dividend) {
        Ok(dividend) => dividend / i64::from(count),
        Err(_) => (dividend / i128::from(count)) as i64,
    }
}

macro_rules! impl_integer {
    ($($int:ident),*) => { paste::paste! {$(
        impl Number for $int {
            type Native<S: Simd> = S::[<$int s>];

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn from_count(count: i32) -> Self {
                count as Self
            }

            #[inline(always)]
            fn negate<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
                !x + 1
            }

            #[inline(always)]
            fn divide<S: Isa>(mut x: Self::Native<S>, y: Self::Native<S>) -> Self::Native<S> {
                for (x, &y) in x.as_mut_slice().iter_mut().zip(y.as_slice()) {
                    *x = if y == 0 { 0 } else { x.wrapping_div(y) };
                }
                x
            }

            #[inline(always)]
            fn mul_add<S: Isa>(x: Self::Native<S>, y: Self::Native<S>, z: Self::Native<S>) -> Self::Native<S> {
                x * y + z
            }

            #[inline(always)]
            fn sqrt<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
                map_lanes::<S, Self>(x, f64::sqrt)
            }

            #[inline(always)]
            fn exp<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
                map_lanes::<S, Self>(x, f64::exp)
            }

            #[inline(always)]
            fn ln<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
                map_lanes::<S, Self>(x, f64::ln)
            }

            #[inline(always)]
            fn saturating_mul<S: Isa>(mut x: Self::Native<S>, y: Self::Native<S>) -> Self::Native<S> {
                for (x, &y) in x.as_mut_slice().iter_mut().zip(y.as_slice()) {
                    *x = x.saturating_mul(y);
                }
                x
            }

            #[inline(always)]
            fn divide_double_word<S: Isa>([mut low, high, divisor]: [Self::Native<S>; 3]) -> Self::Native<S> {
                for (lane, low) in low.as_mut_slice().iter_mut().enumerate() {
                    let dividend = ((high[lane] as i128) << Self::BITS) + *low as i128;
                    *low = divide_by_count(dividend, divisor[lane] as u32) as Self;
                }
                low
            }
        }
    )*}};
}

impl_integer!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! impl_float {
    ($($float:ident as $bits:ident in $precision:ident: $($function:ident($($argument:ident),*))*);*) => { paste::paste! {$(
        impl Number for $float {
            type Native<S: Simd> = S::[<$float s>];

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn from_count(count: i32) -> Self {
                count as Self
            }

            #[inline(always)]
            fn negate<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
                -x
            }

            #[inline(always)]
            fn divide<S: Isa>(x: Self::Native<S>, y: Self::Native<S>) -> Self::Native<S> {
                x / y
            }

            #[inline(always)]
            fn mul_add<S: Isa>(x: Self::Native<S>, y: Self::Native<S>, z: Self::Native<S>) -> Self::Native<S> {
                x.mul_add(y, z)
            }

            #[inline(always)]
            fn sqrt<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
                x.sqrt()
            }

            $(
                #[inline(always)]
                fn $function<S: Isa>($($argument: Self::Native<S>),*) -> Self::Native<S> {
                    let simd = [$($argument),*][0].token();
                    simd.call_math(#[inline(always)] move || math::$precision::$function::<S>($($argument),*))
                }
            )*

            #[inline(always)]
            fn exponent<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
                use [<$float _bits>]::*;
                let biased = x.abs().bitcast::<S::[<$bits s>]>() >> FRACTION_BITS;
                clamp::<S>((biased | INTEGER_OFFSET.to_bits()).bitcast::<Self::Native<S>>() - (INTEGER_OFFSET + BIAS))
            }

            #[inline(always)]
            fn power_of_two<S: Isa>(x: Self::Native<S>) -> Self::Native<S> {
                use [<$float _bits>]::*;
                let biased = (clamp::<S>(x) + (INTEGER_OFFSET + BIAS)).bitcast::<S::[<$bits s>]>();
                (biased << FRACTION_BITS).bitcast()
            }
        }

        mod [<$float _bits>] {
            use super::*;

            pub const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            pub const BIAS: $float = ($float::MAX_EXP - 1) as $float;
            /// Adding this to a small non-negative integer leaves that integer in the low bits.
            pub const INTEGER_OFFSET: $float = (1u64 << FRACTION_BITS) as $float;

            /// Clamps an exponent to where both its power of two and the reciprocal are normal.
            #[inline(always)]
            pub fn clamp<S: Isa>(exponent: S::[<$float s>]) -> S::[<$float s>] {
                exponent.max(1.0 - BIAS).min(BIAS - 1.0)
            }
        }
    )*}};
}

impl_float! {
    f32 as u32 in single: exp(x) ln(x) pow(x, exponent) tanh(x) erfc(x);
    f64 as u64 in double: exp(x) ln(x) pow(x, exponent) tanh(x) erfc(x)
}
