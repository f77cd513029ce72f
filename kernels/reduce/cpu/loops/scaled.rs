//! Extended-range reductions, which run after the fast one has overflowed or underflowed.
//!
//! Each accumulator is the fast reduction's f64 accumulator followed by a binary exponent.
//! Appending an exponent of 0 therefore converts one to the other.

use std::marker::PhantomData;
use std::ops::Mul;

use num_complex::Complex64;
use num_traits::Num;

use super::reduce_op::{BlockReduceOp, ElementBlock, Epilogue, ReduceOp};
use super::sums::{ComplexSum, Counted, CountedMean, FloatSum};
use super::variance::Variance;
use crate::DType;
use crate::ops::accumulators::sum::{PreciseSum, choose_sum_exponent};
use crate::ops::accumulators::variance::{Moments, choose_variance_exponent};
use crate::ops::reducers::built_in::{Prod, Sum};
use crate::simd::{Isa, Lanes, Scalar, Vector, scale_by_exponent, split_exponent};

/// Two values whose exponents are below this in magnitude have a normal product.
const MAX_SAFE_EXPONENT: f64 = 500.0;
/// Any finite f64 times 2 to a lower power rounds to zero.
const UNDERFLOW_EXPONENT: f64 = -2100.0;

/// Represents `scaled * 2^exponent`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct WithExponent<T> {
    scaled: T,
    exponent: f64,
}

/// A value or an accumulator that can be multiplied by a power of two.
pub trait Scalable: Copy + PartialEq + 'static {
    /// The exponent of its largest component, as [`Lanes::exponent`] defines it.
    fn get_exponent(self) -> f64;
    fn scale(self, exponent: f64) -> Self;
}

impl Scalable for f64 {
    #[inline(always)]
    fn get_exponent(self) -> f64 {
        Scalar(self).exponent().0
    }

    #[inline(always)]
    fn scale(self, exponent: f64) -> f64 {
        scale_by_exponent(Scalar(self), Scalar(exponent)).0
    }
}

#[inline(always)]
fn get_max_exponent(x: f64, y: f64) -> f64 {
    x.abs().max(y.abs()).get_exponent()
}

impl Scalable for [Scalar<f64>; 2] {
    #[inline(always)]
    fn get_exponent(self) -> f64 {
        get_max_exponent(self[0].0, self[1].0)
    }

    #[inline(always)]
    fn scale(self, exponent: f64) -> Self {
        self.scale_parts(Scalar(exponent))
    }
}

impl Scalable for Complex64 {
    #[inline(always)]
    fn get_exponent(self) -> f64 {
        get_max_exponent(self.re, self.im)
    }

    #[inline(always)]
    fn scale(self, exponent: f64) -> Self {
        Self::new(self.re.scale(exponent), self.im.scale(exponent))
    }
}

impl Scalable for Counted<[Scalar<f64>; 2]> {
    #[inline(always)]
    fn get_exponent(self) -> f64 {
        self.sum.get_exponent()
    }

    #[inline(always)]
    fn scale(self, exponent: f64) -> Self {
        Self { sum: self.sum.scale(exponent), ..self }
    }
}

impl Scalable for Moments<Scalar<f64>, [Scalar<f64>; 2]> {
    #[inline(always)]
    fn get_exponent(self) -> f64 {
        get_max_exponent(self.mean[0].0, self.squared_deviations.0.sqrt())
    }

    #[inline(always)]
    fn scale(self, exponent: f64) -> Self {
        self.scale_values(Scalar(exponent))
    }
}

/// A homogeneous reduction: scaling every value by `s` scales the result by `s^degree`.
pub trait Homogeneous: ReduceOp<Accumulator: Scalable, Result: Scalable> {
    /// The exponent to factor out of accumulators of magnitude `2^magnitude`, so that merging them
    /// or repeating them up to 2^128 times stays in range.
    #[inline(always)]
    fn choose_exponent(magnitude: f64) -> f64 {
        choose_sum_exponent(Scalar(magnitude), DType::F64).0
    }

    /// The degree of homogeneity.
    #[inline(always)]
    fn get_degree(_epilogue: Epilogue) -> f64 {
        1.0
    }
}

impl Homogeneous for FloatSum<f64> {}
impl Homogeneous for CountedMean<f64> {}
impl Homogeneous for ComplexSum {}

impl Homogeneous for Variance<f64> {
    #[inline(always)]
    fn choose_exponent(magnitude: f64) -> f64 {
        choose_variance_exponent(Scalar(magnitude), DType::F64).0
    }

    #[inline(always)]
    fn get_degree(epilogue: Epilogue) -> f64 {
        if epilogue.takes_sqrt { 1.0 } else { 2.0 }
    }
}

/// `F` on accumulators that are scaled to a common exponent before each merge.
pub struct Scaled<F>(PhantomData<F>);

impl<T: Scalable> WithExponent<T> {
    #[inline(always)]
    fn get_magnitude(self) -> f64 {
        self.exponent + self.scaled.get_exponent()
    }

    /// Returns `scaled` rescaled to represent the same value with `exponent`.
    #[inline(always)]
    fn align_to(self, exponent: f64) -> T {
        if exponent == self.exponent {
            self.scaled
        } else {
            self.scaled.scale(self.exponent - exponent)
        }
    }

    /// Rescales so that the product of two normalized values cannot overflow or underflow.
    #[inline(always)]
    fn normalize(self) -> Self {
        let magnitude = self.scaled.get_exponent();
        if magnitude.abs() < MAX_SAFE_EXPONENT {
            return self;
        }
        Self { scaled: self.scaled.scale(-magnitude), exponent: self.exponent + magnitude }
    }
}

impl<F: Homogeneous<Value: Scalable>> ReduceOp for Scaled<F> {
    type Value = F::Value;
    type Accumulator = WithExponent<F::Accumulator>;
    type Result = F::Result;

    #[inline(always)]
    fn empty() -> Self::Accumulator {
        WithExponent { scaled: F::empty(), exponent: 0.0 }
    }

    #[inline(always)]
    fn skipped() -> Self::Accumulator {
        WithExponent { scaled: F::skipped(), exponent: 0.0 }
    }

    #[inline(always)]
    fn from_value(value: F::Value, index: u64) -> Self::Accumulator {
        WithExponent { scaled: F::from_value(value, index), exponent: 0.0 }
    }

    // One copy serves every loop and instruction set.
    #[inline(never)]
    fn merge(earlier: Self::Accumulator, later: Self::Accumulator) -> Self::Accumulator {
        let exponent = F::choose_exponent(earlier.get_magnitude().max(later.get_magnitude()));
        WithExponent {
            scaled: F::merge(earlier.align_to(exponent), later.align_to(exponent)),
            exponent,
        }
    }

    #[inline(always)]
    fn finish(
        WithExponent { scaled, exponent }: Self::Accumulator,
        count: f64,
        epilogue: Epilogue,
    ) -> F::Result {
        F::finish(scaled, count, epilogue).scale(F::get_degree(epilogue) * exponent)
    }

    #[inline(always)]
    fn finish_prefix(WithExponent { scaled, exponent }: Self::Accumulator) -> F::Result {
        F::finish_prefix(scaled).scale(exponent)
    }

    #[inline(always)]
    fn neutral() -> Option<F::Value> {
        F::neutral()
    }

    #[inline(always)]
    fn repeat(value: F::Value, repeat_count: u128, index: u64) -> Self::Accumulator {
        let exponent = F::choose_exponent(value.get_exponent());
        WithExponent { scaled: F::repeat(value.scale(-exponent), repeat_count, index), exponent }
    }
}

/// A product as a mantissa and an exponent.
pub struct ScaledProduct<T>(PhantomData<T>);

impl<T: Scalable + Num + Mul<f64, Output = T>> ReduceOp for ScaledProduct<T> {
    type Value = T;
    type Accumulator = WithExponent<T>;
    type Result = T;

    #[inline(always)]
    fn empty() -> Self::Accumulator {
        Self::from_value(T::one(), 0)
    }

    #[inline(always)]
    fn from_value(value: T, _index: u64) -> Self::Accumulator {
        WithExponent { scaled: value, exponent: 0.0 }
    }

    #[inline(always)]
    fn merge(earlier: Self::Accumulator, later: Self::Accumulator) -> Self::Accumulator {
        let (earlier, later) = (earlier.normalize(), later.normalize());
        WithExponent {
            scaled: earlier.scaled * later.scaled,
            exponent: earlier.exponent + later.exponent,
        }
    }

    #[inline(always)]
    fn add(accumulator: Self::Accumulator, value: T, index: u64) -> Self::Accumulator {
        // A product inside the safe range has neither overflowed nor lost precision.
        let scaled = accumulator.scaled * value;
        if scaled.get_exponent().abs() < MAX_SAFE_EXPONENT || accumulator.scaled.is_zero() {
            return WithExponent { scaled, ..accumulator };
        }
        std::hint::cold_path();
        Self::merge(accumulator, Self::from_value(value, index))
    }

    #[inline(always)]
    fn finish(accumulator: Self::Accumulator, _count: f64, _epilogue: Epilogue) -> T {
        // Most of a long scan of probabilities is 0, and a multiplication that underflows is slow.
        let signed_zero = accumulator.scaled * 0.0;
        if accumulator.exponent < UNDERFLOW_EXPONENT && signed_zero.is_zero() {
            return signed_zero;
        }
        accumulator.normalize().align_to(0.0)
    }

    #[inline(always)]
    fn neutral() -> Option<T> {
        Some(T::one())
    }
}

/// `[mantissa, exponent]`, with the mantissa of any finite non-zero value in [1, 2).
#[inline(always)]
fn split_fully<V: Lanes>(value: V) -> [V; 2] {
    let [partly_split, exponent] = split_exponent(value);
    let [mantissa, remaining_exponent] = split_exponent(partly_split);
    [mantissa, exponent + remaining_exponent]
}

/// A block has at most 512 values, so the product of their mantissas stays in range.
impl BlockReduceOp<2> for ScaledProduct<f64> {
    const READS_TWICE: bool = true;

    #[inline(always)]
    fn reduce_block<S: Isa>(elements: &impl ElementBlock<f64, S>) -> [Vector<f64, S>; 2] {
        let [mantissa] = elements.map_reduce::<Prod, 1>(
            elements.zeros(),
            #[inline(always)]
            |value, _, _| [split_fully(value)[0]],
        );
        let [exponent] = elements.map_reduce::<Sum, 1>(
            elements.zeros(),
            #[inline(always)]
            |value, _, _| [split_fully(value)[1]],
        );
        [mantissa, exponent]
    }

    #[inline(always)]
    fn from_block(
        [scaled, exponent]: [f64; 2],
        _first_index: u64,
        _index_stride: u64,
    ) -> Self::Accumulator {
        WithExponent { scaled, exponent }
    }
}
