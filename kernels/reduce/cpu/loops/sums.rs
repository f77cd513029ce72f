//! Float sums and means that stay accurate at any length.

use std::marker::PhantomData;

use num_complex::Complex64;

use super::reduce_op::{BlockReduceOp, ElementBlock, Epilogue, ReduceOp};
use crate::ops::accumulators::sum::PreciseSum;
use crate::ops::reducers::Reducer;
use crate::ops::reducers::built_in::Sum;
use crate::simd::{Isa, Lanes, Primitive, Scalar, Vector};

/// A float, and an accumulator for it with about twice its precision.
pub trait Float: Primitive {
    type Precise: PreciseSum<Scalar<f64>> + Default + PartialEq;

    #[inline(always)]
    fn to_scalar_f64(self) -> Scalar<f64> {
        Scalar(self.as_())
    }

    #[inline(always)]
    fn to_precise(self) -> Self::Precise {
        PreciseSum::from_term(self.to_scalar_f64())
    }
}

impl Float for f32 {
    type Precise = Scalar<f64>;
}

impl Float for f64 {
    type Precise = [Scalar<f64>; 2];
}

/// Addition from -0, its true identity: a sum of negative zeros keeps their sign.
struct SignedSum;

impl Reducer for SignedSum {
    const NAME: &'static str = Sum::NAME;
    const IDENTITY: f64 = -0.0;

    #[inline(always)]
    fn combine<V: Lanes>(accumulator: V, next: V) -> V {
        accumulator + next
    }
}

/// A sum or a mean. As in NumPy, a reduction of negative zeros is +0 and a scan of them is -0.
pub struct FloatSum<C>(PhantomData<C>);

impl<C: Float> ReduceOp for FloatSum<C> {
    type Value = C;
    type Accumulator = C::Precise;
    type Result = C;

    #[inline(always)]
    fn empty() -> C::Precise {
        C::from_f64(SignedSum::IDENTITY).to_precise()
    }

    #[inline(always)]
    fn skipped() -> C::Precise {
        C::zero().to_precise()
    }

    #[inline(always)]
    fn from_value(value: C, _index: u64) -> C::Precise {
        value.to_precise()
    }

    #[inline(always)]
    fn merge(earlier: C::Precise, later: C::Precise) -> C::Precise {
        earlier.merge(later)
    }

    #[inline(always)]
    fn add(accumulator: C::Precise, value: C, _index: u64) -> C::Precise {
        accumulator.accumulate(value.to_scalar_f64())
    }

    #[inline(always)]
    fn finish(accumulator: C::Precise, count: f64, epilogue: Epilogue) -> C {
        let sum = accumulator.round_sum().0 + 0.0;
        C::from_f64(if epilogue.divides_by_count { sum / count } else { sum })
    }

    #[inline(always)]
    fn finish_prefix(accumulator: C::Precise) -> C {
        C::from_f64(accumulator.round_sum().0)
    }

    #[inline(always)]
    fn neutral() -> Option<C> {
        Some(C::zero())
    }
}

impl<C: Float> BlockReduceOp<1> for FloatSum<C> {
    #[inline(always)]
    fn reduce_block<S: Isa>(elements: &impl ElementBlock<C, S>) -> [Vector<C, S>; 1] {
        [elements.reduce::<SignedSum>()]
    }

    #[inline(always)]
    fn from_block([sum]: [C; 1], _first_index: u64, _index_stride: u64) -> C::Precise {
        sum.to_precise()
    }
}

/// A sum of complex numbers, with the zeros of [`FloatSum`].
pub struct ComplexSum;

impl ReduceOp for ComplexSum {
    type Value = Complex64;
    type Accumulator = Complex64;
    type Result = Complex64;

    #[inline(always)]
    fn empty() -> Complex64 {
        -Complex64::ZERO
    }

    #[inline(always)]
    fn from_value(value: Complex64, _index: u64) -> Complex64 {
        value
    }

    #[inline(always)]
    fn merge(earlier: Complex64, later: Complex64) -> Complex64 {
        earlier + later
    }

    #[inline(always)]
    fn finish(accumulator: Complex64, _count: f64, _epilogue: Epilogue) -> Complex64 {
        accumulator + Complex64::ZERO
    }

    #[inline(always)]
    fn finish_prefix(accumulator: Complex64) -> Complex64 {
        accumulator
    }

    #[inline(always)]
    fn neutral() -> Option<Complex64> {
        Some(Complex64::ZERO)
    }
}

/// A mean that counts its values itself, for when some of them are skipped.
pub struct CountedMean<C>(PhantomData<C>);

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Counted<P> {
    pub(super) count: f64,
    pub(super) sum: P,
}

impl<C: Float> ReduceOp for CountedMean<C> {
    type Value = C;
    type Accumulator = Counted<C::Precise>;
    type Result = C;

    #[inline(always)]
    fn empty() -> Self::Accumulator {
        Counted::default()
    }

    #[inline(always)]
    fn from_value(value: C, _index: u64) -> Self::Accumulator {
        Counted { count: 1.0, sum: value.to_precise() }
    }

    #[inline(always)]
    fn merge(earlier: Self::Accumulator, later: Self::Accumulator) -> Self::Accumulator {
        Counted { count: earlier.count + later.count, sum: earlier.sum.merge(later.sum) }
    }

    #[inline(always)]
    fn finish(accumulator: Self::Accumulator, _count: f64, epilogue: Epilogue) -> C {
        FloatSum::<C>::finish(accumulator.sum, accumulator.count, epilogue)
    }

    #[inline(always)]
    fn repeat(value: C, repeat_count: u128, index: u64) -> Self::Accumulator {
        Counted {
            count: count_to_f64(repeat_count),
            sum: FloatSum::<C>::repeat(value, repeat_count, index),
        }
    }
}

impl<C: Float> BlockReduceOp<2> for CountedMean<C> {
    #[inline(always)]
    fn reduce_block<S: Isa>(elements: &impl ElementBlock<C, S>) -> [Vector<C, S>; 2] {
        elements.map_reduce::<Sum, 2>(
            elements.zeros(),
            #[inline(always)]
            |value, _, _| [value.constant(1.0), value],
        )
    }

    #[inline(always)]
    fn from_block(
        [count, sum]: [C; 2],
        _first_index: u64,
        _index_stride: u64,
    ) -> Self::Accumulator {
        Counted { count: count.as_(), sum: sum.to_precise() }
    }
}

/// Converting from 128 bits is a library call, and is rarely needed.
#[inline(always)]
pub fn count_to_f64(count: u128) -> f64 {
    #[cold]
    #[inline(never)]
    fn convert_u128(count: u128) -> f64 {
        count as f64
    }
    i64::try_from(count).map_or_else(|_| convert_u128(count), |count| count as f64)
}
