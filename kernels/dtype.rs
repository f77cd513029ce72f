//! Element types, and the casts between them.

use std::alloc::Layout;
use std::fmt::{Debug, Display};

use half::{bf16, f16};
use kernels_spec::DType;
use num_complex::{Complex32, Complex64};

use self::sealed::{Sealed, SealedDataType, Widened};
use crate::{Error, Result};

mod sealed {
    /// A lossless representation of any element, through which casts go.
    pub enum Widened {
        Signed(i64),
        Unsigned(u64),
        Single(f32),
        Double(f64),
        Complex(f64, f64),
    }

    pub trait SealedDataType {}

    pub trait Sealed {
        fn to_widened(self) -> Widened;
        fn from_widened(widened: Widened) -> Self;
    }
}

/// The type parameter of an array or a call: an [`Element`], or [`Dyn`].
pub trait DataType: Copy + Debug + Send + Sync + 'static + SealedDataType {
    /// The dtype, if it is known at compile time.
    const STATIC_DTYPE: Option<DType>;
}

/// The erased element type. An array of it carries its dtype as a run-time tag, and every call takes
/// such arrays.
///
/// ```
/// use kernels::{DType, Dyn, Tensor, reduce};
///
/// let bytes = [1i16, 2, 3].map(i16::to_ne_bytes);
/// let x = Tensor::from_bytes("i16".parse()?, bytes.as_flattened(), &[3])?;
/// let sum: Tensor<Dyn> = reduce::reduce("sum".parse()?, &x).run()?;
/// assert_eq!((sum.dtype(), sum.as_bytes()), (DType::I64, &6i64.to_ne_bytes()[..]));
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dyn {}

impl SealedDataType for Dyn {}

impl DataType for Dyn {
    const STATIC_DTYPE: Option<DType> = None;
}

/// Fails unless an array of `T` can hold `dtype`.
#[inline]
pub(crate) fn check_data_type<T: DataType>(argument: &'static str, dtype: DType) -> Result<()> {
    T::STATIC_DTYPE.map_or(Ok(()), |expected| Error::check_dtype(argument, expected, dtype))
}

/// Code that is generic over the element type, for [`visit_dtype`].
pub trait DTypeVisitor {
    /// The result of [`visit`](Self::visit).
    type Output;

    /// Runs with the element type of the dtype.
    fn visit<T: Element>(self) -> Self::Output;
}

/// An element type of arrays.
pub trait Element: DataType + Default + PartialEq + Display + Sealed {
    /// The dtype that names this type in a tuple.
    const DTYPE: DType;

    /// Converts as `as` does: integers wrap, and a float truncates and saturates, with NaN as 0.
    /// A bool is `self != 0`, and any other real type takes the real part of a complex number.
    #[inline(always)]
    fn cast<U: Element>(self) -> U {
        U::from_widened(self.to_widened())
    }
}

/// Implements [`Element`]. Each row has the conversion to [`Widened`], then the match arms of the
/// conversion from it, or `as` for a primitive cast.
macro_rules! impl_element {
    ($($($rust:ty => $dtype:ident),+ { |$x:ident| $to_widened:expr, $from:tt })*) => {
        $($(
            impl Element for $rust {
                const DTYPE: DType = DType::$dtype;
            }

            impl SealedDataType for $rust {}

            impl DataType for $rust {
                const STATIC_DTYPE: Option<DType> = Some(DType::$dtype);
            }

            impl Sealed for $rust {
                #[inline(always)]
                #[allow(clippy::useless_conversion, reason = "the widest types share a row")]
                fn to_widened(self) -> Widened {
                    let $x = self;
                    $to_widened
                }

                #[inline(always)]
                fn from_widened(widened: Widened) -> Self {
                    impl_element!(@from widened $from)
                }
            }
        )+)*

        /// Calls `visitor` with the element type of `dtype`. A quantized dtype has none, and is an
        /// error.
        #[inline]
        pub fn visit_dtype<V: DTypeVisitor>(dtype: DType, visitor: V) -> Result<V::Output> {
            match dtype {
                $($(DType::$dtype => Ok(visitor.visit::<$rust>()),)+)*
                found => {
                    let expected = "bool or a number type, such as the storage of a quantized dtype";
                    Err(Error::Dtype { argument: "dtype", expected, found })
                }
            }
        }

        /// Type aliases named after the [`DType`] variants, for expanded specs.
        #[doc(hidden)]
        pub mod by_name {
            use super::*;
            $($(pub type $dtype = $rust;)+)*
        }
    };
    (@from $widened:ident as) => {
        match $widened {
            Widened::Signed(x) => x as Self,
            Widened::Unsigned(x) => x as Self,
            Widened::Single(x) => x as Self,
            Widened::Double(x) | Widened::Complex(x, _) => x as Self,
        }
    };
    (@from $widened:ident { $($arms:tt)* }) => { match $widened { $($arms)* } };
}

impl_element! {
    f32 => F32 { |x| Widened::Single(x), as }
    f64 => F64 { |x| Widened::Double(x), as }
    i8 => I8, i16 => I16, i32 => I32, i64 => I64 { |x| Widened::Signed(x.into()), as }
    u8 => U8, u16 => U16, u32 => U32, u64 => U64 { |x| Widened::Unsigned(x.into()), as }
    f16 => F16, bf16 => Bf16 { |x| Widened::Single(x.to_f32()), {
        Widened::Single(x) => Self::from_f32(x),
        other => Self::from_f32(round_to_odd(f64::from_widened(other))),
    } }
    bool => Bool { |x| Widened::Unsigned(x.into()), {
        Widened::Signed(x) => x != 0,
        Widened::Unsigned(x) => x != 0,
        Widened::Single(x) => x != 0.0,
        Widened::Double(x) => x != 0.0,
        Widened::Complex(re, im) => re != 0.0 || im != 0.0,
    } }
    Complex32 => C64, Complex64 => C128 { |x| Widened::Complex(x.re.into(), x.im.into()), {
        Widened::Complex(re, im) => Self::new(Element::cast(re), Element::cast(im)),
        real => Self::new(Sealed::from_widened(real), 0.0),
    } }
}

/// The size and alignment of an element of `dtype`.
#[inline]
pub(crate) fn get_element_layout(dtype: DType) -> Result<Layout> {
    struct GetLayout;
    impl DTypeVisitor for GetLayout {
        type Output = Layout;

        fn visit<T: Element>(self) -> Layout {
            Layout::new::<T>()
        }
    }
    visit_dtype(dtype, GetLayout)
}

/// Narrows `exact` with round-to-odd, which prevents double rounding error when the result is then
/// rounded to f16 or bf16.
#[inline(always)]
fn round_to_odd(exact: f64) -> f32 {
    let nearest = exact as f32;
    if f64::from(nearest) == exact || exact.is_nan() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > exact.abs());
    f32::from_bits(toward_zero | 1)
}
