//! A function for each aggregate and scan, with its default output type.

#![forbid(unsafe_code)]

use super::call::{Call, On, on, reduce};
use super::input::{Input, IntoInput};
use super::reduction::Reduce;
use super::scan::{Scan, scan};
use crate::{Complex32, Complex64, DataType, Dyn, Element, Host, Processor, bf16, f16};

/// The types that an element's sums and means have by default.
pub trait Widen: Element {
    /// Of sums and products: integers widen to 64 bits.
    type Sum: Element;
    /// Of means and variances: integers become `f64`.
    type Mean: Element;
}

macro_rules! widen {
    ($($($element:ty),+ => $sum:ty, $mean:ty;)*) => {$($(
        impl Widen for $element {
            type Sum = $sum;
            type Mean = $mean;
        }
    )+)*};
}

widen! {
    bool, i8, i16, i32, i64 => i64, f64;
    u8, u16, u32, u64 => u64, f64;
    f16, bf16, f32, f64, Complex32, Complex64 => Self, Self;
}

/// The default output types for an input of this type: those of [`Widen`], or else [`Dyn`].
pub trait ResultTypes: DataType {
    /// Of sums and products.
    type SumResult: DataType;
    /// Of means and variances.
    type MeanResult: DataType;
    /// Of an argmin or argmax.
    type IndexResult: DataType;
}

impl<T: Widen> ResultTypes for T {
    type SumResult = T::Sum;
    type MeanResult = T::Mean;
    type IndexResult = u64;
}

impl ResultTypes for Dyn {
    type SumResult = Self;
    type MeanResult = Self;
    type IndexResult = Self;
}

macro_rules! aggregates {
    ($($name:ident = $reduce:ident -> $out:ty;)*) => {
        $(
            #[doc = concat!("Reduces with [`Reduce::", stringify!($reduce), "`].")]
            #[inline]
            pub fn $name<'a, T: ResultTypes>(input: impl Into<Input<'a, T>>) -> Call<'a, $out> {
                reduce(Reduce::$reduce, input)
            }
        )*

        impl<'a, P: Processor> On<'a, P> {$(
            #[doc = concat!("Reduces with [`Reduce::", stringify!($reduce), "`].")]
            #[inline]
            pub fn $name<T: ResultTypes>(self, input: impl IntoInput<'a, T, P>) -> Call<'a, $out, P> {
                self.reduce(Reduce::$reduce, input)
            }
        )*}
    };
}

aggregates! {
    sum = SUM -> T::SumResult;
    prod = PROD -> T::SumResult;
    min = MIN -> T;
    max = MAX -> T;
    minmax = MINMAX -> T;
    idxmin = IDXMIN -> T::IndexResult;
    idxmax = IDXMAX -> T::IndexResult;
    mean = MEAN -> T::MeanResult;
    stddev = STDDEV -> T::MeanResult;
    var = VAR -> T::MeanResult;
}

macro_rules! scans {
    ($($name:ident = $reduce:ident -> $out:ty;)*) => {
        $(
            #[doc = concat!("Scans along an axis with [`Reduce::", stringify!($reduce), "`].")]
            pub fn $name<'a, T: ResultTypes>(input: impl Into<Input<'a, T>>, axis: isize) -> Scan<'a, $out> {
                scan(Reduce::$reduce, input, axis)
            }
        )*

        impl<'a, P: Processor> On<'a, P> {$(
            #[doc = concat!("Scans along an axis with [`Reduce::", stringify!($reduce), "`].")]
            pub fn $name<T: ResultTypes>(self, input: impl IntoInput<'a, T, P>, axis: isize) -> Scan<'a, $out, P> {
                self.scan(Reduce::$reduce, input, axis)
            }
        )*}
    };
}

scans! {
    cumsum = SUM -> T::SumResult;
    cumprod = PROD -> T::SumResult;
    cummin = MIN -> T;
    cummax = MAX -> T;
}

/// Reduces to results of the input's own type, as a monoid does.
///
/// ```
/// use kernels::DType;
/// use kernels::reduce::{Reduce, monoid};
///
/// let plus = monoid(Reduce::PLUS, &[1.5, 2.5, 300.0]).out::<i8>();
/// assert_eq!(plus.run_scalar()?, 127);
/// assert_eq!(plus.compute(DType::I8).run_scalar()?, -126);
/// # Ok::<(), kernels::Error>(())
/// ```
#[inline]
pub fn monoid<'a, T: DataType>(monoid: Reduce, input: impl Into<Input<'a, T>>) -> Call<'a, T> {
    on(&Host).monoid(monoid, input.into())
}

impl Reduce {
    /// Applies its binary op, if it is a pure binary reduction that supports `T`.
    pub fn combine<T: Element>(self, accumulator: T, next: T) -> Option<T> {
        self.is_binary_op_on(T::DTYPE)
            .then(|| reduce(self, &[accumulator, next]).run_scalar().ok())?
    }
}
