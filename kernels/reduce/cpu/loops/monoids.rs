//! Monoids: reductions whose accumulator has the type of their values.

use std::marker::PhantomData;

use num_complex::Complex64;

use super::combine::Combine;
use super::reduce_op::{BlockReduceOp, ElementBlock, Epilogue, ReduceOp};
use crate::simd::{Isa, Primitive, Vector};

/// A monoid over a type of your own, for [`with_monoid`](crate::reduce::with_monoid).
pub trait Monoid: 'static {
    /// The element type. Its alignment is at most 64.
    type Value: Copy + PartialEq + Send + Sync;

    /// The identity element of `combine`.
    const IDENTITY: Self::Value;
    /// The terminal (absorbing) value, which no further value changes. A reduction exits early when
    /// it reaches it.
    const TERMINAL: Option<Self::Value> = None;

    /// Must be associative and commutative.
    fn combine(accumulator: Self::Value, next: Self::Value) -> Self::Value;
}

/// A [`Monoid`] as a [`ReduceOp`].
pub struct ScalarMonoid<M>(PhantomData<M>);

impl<M: Monoid> ReduceOp for ScalarMonoid<M> {
    type Value = M::Value;
    type Accumulator = M::Value;
    type Result = M::Value;

    const IS_OWN_RESULT: bool = true;

    #[inline(always)]
    fn empty() -> M::Value {
        M::IDENTITY
    }

    #[inline(always)]
    fn from_value(value: M::Value, _index: u64) -> M::Value {
        value
    }

    #[inline(always)]
    fn merge(earlier: M::Value, later: M::Value) -> M::Value {
        M::combine(earlier, later)
    }

    #[inline(always)]
    fn finish(accumulator: M::Value, _count: f64, _epilogue: Epilogue) -> M::Value {
        accumulator
    }

    #[inline(always)]
    fn neutral() -> Option<M::Value> {
        Some(M::IDENTITY)
    }

    #[inline(always)]
    fn is_terminal(accumulator: &M::Value) -> bool {
        M::TERMINAL.as_ref() == Some(accumulator)
    }
}

pub struct ComplexProd;

impl Monoid for ComplexProd {
    type Value = Complex64;
    const IDENTITY: Complex64 = Complex64::ONE;

    #[inline(always)]
    fn combine(accumulator: Complex64, next: Complex64) -> Complex64 {
        accumulator * next
    }
}

/// The operation `R` on values of `C`.
pub struct SimdMonoid<R, C>(PhantomData<(R, C)>);

impl<R: Combine<C>, C: Primitive> ReduceOp for SimdMonoid<R, C> {
    type Value = C;
    type Accumulator = C;
    type Result = C;

    const IS_OWN_RESULT: bool = true;

    #[inline(always)]
    fn empty() -> C {
        R::identity()
    }

    #[inline(always)]
    fn from_value(value: C, _index: u64) -> C {
        value
    }

    #[inline(always)]
    fn merge(earlier: C, later: C) -> C {
        R::combine_scalars(earlier, later)
    }

    #[inline(always)]
    fn finish(accumulator: C, _count: f64, _epilogue: Epilogue) -> C {
        accumulator
    }

    #[inline(always)]
    fn neutral() -> Option<C> {
        Some(R::identity())
    }

    #[inline(always)]
    fn is_terminal(accumulator: &C) -> bool {
        R::TERMINAL.map(C::from_f64) == Some(*accumulator)
    }
}

impl<R: Combine<C>, C: Primitive> BlockReduceOp<1> for SimdMonoid<R, C> {
    const IS_EXACT: bool = !C::DTYPE.is_float() || !R::IDENTITY.is_finite();

    #[inline(always)]
    fn reduce_block<S: Isa>(elements: &impl ElementBlock<C, S>) -> [Vector<C, S>; 1] {
        let result = elements.reduce::<R>();
        // A short row may not start from the identity, which makes a sum of negative zeros +0.
        if const { C::DTYPE.is_float() && R::IDENTITY == 0.0 } {
            return [R::combine_vectors(result, Vector::splat(elements.simd(), R::identity()))];
        }
        [result]
    }

    #[inline(always)]
    fn from_block([accumulator]: [C; 1], _first_index: u64, _index_stride: u64) -> C {
        accumulator
    }
}

/// Selects the first value. `T` holds its raw bits.
pub struct First<T>(PhantomData<T>);

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct FirstValue<T> {
    is_found: u64,
    value: T,
}

impl<T: Copy + Default + PartialEq + 'static> ReduceOp for First<T> {
    type Value = T;
    type Accumulator = FirstValue<T>;
    type Result = T;

    #[inline(always)]
    fn empty() -> FirstValue<T> {
        FirstValue::default()
    }

    #[inline(always)]
    fn from_value(value: T, _index: u64) -> FirstValue<T> {
        FirstValue { is_found: 1, value }
    }

    #[inline(always)]
    fn merge(earlier: FirstValue<T>, later: FirstValue<T>) -> FirstValue<T> {
        if Self::is_terminal(&earlier) { earlier } else { later }
    }

    #[inline(always)]
    fn finish(accumulator: FirstValue<T>, _count: f64, _epilogue: Epilogue) -> T {
        accumulator.value
    }

    #[inline(always)]
    fn is_terminal(accumulator: &FirstValue<T>) -> bool {
        accumulator.is_found != 0
    }
}
