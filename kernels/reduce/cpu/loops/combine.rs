//! The binary operations that reductions are built from: every [`Reducer`], and those below.

use std::marker::PhantomData;

use fearless_simd::SimdIntElement;

use crate::ops::reducers::{Extremum, Reducer};
use crate::simd::{Isa, Lanes, Primitive, Scalar, Vector};

/// An associative and commutative operation on `C`. Its constants saturate as a reducer's do.
pub trait Combine<C: Primitive>: 'static {
    const IDENTITY: f64;
    const TERMINAL: Option<f64>;

    fn combine_scalars(accumulator: C, next: C) -> C;
    fn combine_vectors<S: Isa>(accumulator: Vector<C, S>, next: Vector<C, S>) -> Vector<C, S>;

    #[inline(always)]
    fn identity() -> C {
        C::from_f64(Self::IDENTITY)
    }
}

impl<R: Reducer, C: Primitive> Combine<C> for R {
    const IDENTITY: f64 = R::IDENTITY;
    // Floats have no terminal value, because a NaN can still change any accumulator.
    const TERMINAL: Option<f64> = if C::DTYPE.is_float() { None } else { R::TERMINAL };

    #[inline(always)]
    fn combine_scalars(accumulator: C, next: C) -> C {
        R::combine(Scalar(accumulator), Scalar(next)).0
    }

    #[inline(always)]
    fn combine_vectors<S: Isa>(accumulator: Vector<C, S>, next: Vector<C, S>) -> Vector<C, S> {
        R::combine(accumulator, next)
    }
}

/// A minimum or maximum of floats that is NaN only if every value is.
pub struct IgnoreNan<R>(PhantomData<R>);

impl<R: Extremum> Reducer for IgnoreNan<R> {
    const NAME: &'static str = R::NAME;
    const IDENTITY: f64 = f64::NAN;

    #[inline(always)]
    fn combine<V: Lanes>(accumulator: V, next: V) -> V {
        V::select(R::is_at_least_as_extreme(accumulator, next) | next.is_nan(), accumulator, next)
    }
}

macro_rules! bitwise {
    ($($name:ident { identity: $identity:expr, terminal: $terminal:expr, |$x:ident, $y:ident| $body:expr })*) => {$(
        pub struct $name;

        #[cfg(feature = "cuda")]
        #[allow(dead_code, reason = "the GPU reduces bools with `Or`")]
        impl $name {
            pub const EXPRESSION: crate::simd::TracedFormula =
                crate::simd::TracedFormula::new::<Self>(2, |[$x, $y, ..], _| $body);
        }

        impl<C: Primitive + SimdIntElement> Combine<C> for $name {
            const IDENTITY: f64 = $identity;
            const TERMINAL: Option<f64> = $terminal;

            #[inline(always)]
            fn combine_scalars($x: C, $y: C) -> C {
                $body
            }

            #[inline(always)]
            fn combine_vectors<S: Isa>(
                accumulator: Vector<C, S>,
                next: Vector<C, S>,
            ) -> Vector<C, S> {
                let ($x, $y) = (accumulator.to_bytes(), next.to_bytes());
                Vector::from_bits($body)
            }
        }
    )*};
}

/// Saturates to all ones in an unsigned type.
const ONES: f64 = f64::INFINITY;

bitwise! {
    Or { identity: 0.0, terminal: Some(ONES), |x, y| x | y }
    And { identity: ONES, terminal: Some(0.0), |x, y| x & y }
    Xor { identity: 0.0, terminal: None, |x, y| x ^ y }
    Xnor { identity: ONES, terminal: None, |x, y| !(x ^ y) }
    LogicalOr { identity: 0.0, terminal: Some(1.0), |x, y| x | y }
}

/// Equality of bools that are stored as 0 and 1.
pub struct LogicalXnor;

impl Combine<u8> for LogicalXnor {
    const IDENTITY: f64 = 1.0;
    const TERMINAL: Option<f64> = None;

    #[inline(always)]
    fn combine_scalars(accumulator: u8, next: u8) -> u8 {
        accumulator ^ next ^ 1
    }

    #[inline(always)]
    fn combine_vectors<S: Isa>(accumulator: Vector<u8, S>, next: Vector<u8, S>) -> Vector<u8, S> {
        Vector(accumulator.0 ^ next.0 ^ 1)
    }
}
