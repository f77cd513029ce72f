//! The input arrays of a mode.

#![forbid(unsafe_code)]

use std::fmt;

use super::formula::MAX_ARITY;
use super::quantization::{Encoding, Packing, is_packed};
use super::scalar::Scalar;
use crate::device::{AnyView, OnDevice};
use crate::tensor::strided::{PerAxis, Strided, checked_count};
use crate::{DType, DataType, Element, Error, Host, Processor, Result, View};

pub(super) const OPERAND_NAMES: [&str; MAX_ARITY] =
    ["operand 0", "operand 1", "operand 2", "operand 3", "operand 4", "operand 5"];

/// An array of any dtype on the processor `P`, with its encoding.
///
/// [`plain`], [`scalar`], [`quantized`], [`packed`], [`packed_flat`] and [`in_place`] build one on the
/// host. Its associated functions of the same names build one on any processor, from a typed or an erased view.
pub type Operand<'a, P = Host> = OnDevice<AnyOperand<'a>, P>;

/// An [`Operand`] on any device, as plans and backends take it.
#[derive(Clone)]
pub struct AnyOperand<'a> {
    pub(super) source: Source<'a>,
    pub(super) encoding: Encoding<'a>,
}

#[derive(Clone)]
pub(super) enum Source<'a> {
    /// If there is a `packing`, the view's shape is in 4-bit values. Its strides are in bytes if rows are
    /// packed, and otherwise in values.
    Array {
        view: AnyView<'a>,
        packing: Option<Packing>,
    },
    Scalar(Scalar),
    /// The call's output, for in-place operation.
    Output {
        shape: PerAxis,
    },
}

impl<'a> AnyOperand<'a> {
    pub(super) fn in_place(shape: &[usize], encoding: Encoding<'a>) -> Self {
        Self { source: Source::Output { shape: shape.into() }, encoding }
    }

    /// `shape` is that of the values if `packing` is flat, and otherwise only its last axis.
    fn packed(
        mut view: AnyView<'a>,
        shape: &[usize],
        encoding: Encoding<'a>,
        packing: Packing,
    ) -> Result<Self> {
        Error::check_dtype("bytes", DType::U8, view.dtype())?;
        if !is_packed(encoding.dtype) {
            return Err(Error::Dtype {
                argument: "encoding",
                expected: "qint4 or quint4",
                found: encoding.dtype,
            });
        }
        if encoding.packing == Packing::Flat && packing != Packing::Flat {
            return Err(Error::invalid(
                "encoding",
                "packed rows",
                "flat packing, which needs `packed_flat`",
            ));
        }
        match &mut view {
            AnyView::Host(view) => unpack_shape(&mut view.raw, shape, packing)?,
            #[cfg(feature = "cuda")]
            AnyView::Cuda(view) => unpack_shape(&mut view.raw, shape, packing)?,
        }
        let source = Source::Array { view, packing: Some(packing) };
        Ok(Self { source, encoding: encoding.with_packing(packing) })
    }

    #[inline]
    pub(super) fn shape(&self) -> &[usize] {
        match &self.source {
            Source::Array { view, .. } => view.shape(),
            Source::Scalar(_) => &[],
            Source::Output { shape } => shape,
        }
    }

    #[inline]
    pub(super) fn is_in_place(&self) -> bool {
        matches!(self.source, Source::Output { .. })
    }

    #[inline]
    pub(super) fn as_scalar(&self) -> Option<Scalar> {
        if let Source::Scalar(scalar) = self.source { Some(scalar) } else { None }
    }
}

/// Gives `bytes` the shape of the values that it holds, with the arguments of [`AnyOperand::packed`].
fn unpack_shape<Origin: Copy>(
    bytes: &mut Strided<Origin>,
    shape: &[usize],
    packing: Packing,
) -> Result<()> {
    if packing == Packing::Flat {
        *bytes = view_flat_values("bytes", bytes, shape)?;
        return Ok(());
    }
    let row_len = shape[0];
    match bytes.shape.last_mut() {
        Some(len) if *len == row_len.div_ceil(2) => *len = row_len,
        None if row_len == 1 => {}
        _ => {
            let expected =
                format!("{} bytes on the last axis, for {row_len} values", row_len.div_ceil(2));
            return Err(Error::shape("bytes", expected, &bytes.shape));
        }
    }
    Ok(())
}

/// The 4-bit values of `shape` that `bytes` holds with flat packing. The strides are in values.
pub(super) fn view_flat_values<Origin: Copy>(
    argument: &'static str,
    bytes: &Strided<Origin>,
    shape: &[usize],
) -> Result<Strided<Origin>> {
    let byte_count = checked_count(shape)?.div_ceil(2);
    if bytes.shape[..] != [byte_count] {
        let expected = format!("{byte_count} bytes on one axis, for values of shape {shape:?}");
        return Err(Error::shape(argument, expected, &bytes.shape));
    }
    if byte_count > 1 && bytes.strides[0] != 1 {
        return Err(Error::invalid(argument, "a stride of 1 for flat packing", bytes.strides[0]));
    }
    Ok(Strided::row_major(bytes.origin, 1, shape))
}

impl fmt::Debug for AnyOperand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Operand<{}>(shape {:?})", self.encoding.dtype, self.shape())
    }
}

impl<'a, P: Processor> Operand<'a, P> {
    /// As [`plain`], on any processor.
    #[inline]
    pub fn plain<T: DataType>(values: impl Into<P::View<'a, T>>) -> Self {
        let view = P::erase_view(values.into());
        let encoding = view.dtype().into();
        Self::new(AnyOperand { source: Source::Array { view, packing: None }, encoding })
    }

    /// As [`quantized`], on any processor. Per-channel scales are host slices on every processor.
    #[inline]
    pub fn quantized<T: DataType>(
        values: impl Into<P::View<'a, T>>,
        encoding: Encoding<'a>,
    ) -> Self {
        let view = P::erase_view(values.into());
        Self::new(AnyOperand { source: Source::Array { view, packing: None }, encoding })
    }

    /// As [`packed`], on any processor. The dtype of `bytes` must be u8.
    pub fn packed<T: DataType>(
        bytes: impl Into<P::View<'a, T>>,
        row_len: usize,
        encoding: Encoding<'a>,
    ) -> Result<Self> {
        let bytes = P::erase_view(bytes.into());
        AnyOperand::packed(bytes, &[row_len], encoding, Packing::Rows).map(Self::new)
    }

    /// As [`packed_flat`], on any processor. The dtype of `bytes` must be u8.
    pub fn packed_flat<T: DataType>(
        bytes: impl Into<P::View<'a, T>>,
        shape: &[usize],
        encoding: Encoding<'a>,
    ) -> Result<Self> {
        AnyOperand::packed(P::erase_view(bytes.into()), shape, encoding, Packing::Flat)
            .map(Self::new)
    }

    /// As [`scalar`], on any processor. A GPU receives it as a kernel argument.
    #[inline]
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(AnyOperand {
            source: Source::Scalar(Scalar::new(value)),
            encoding: T::DTYPE.into(),
        })
    }

    /// As [`in_place`], on any processor.
    pub fn in_place(shape: &[usize], encoding: impl Into<Encoding<'a>>) -> Self {
        Self::new(AnyOperand::in_place(shape, encoding.into()))
    }

    /// The shape in elements. For a packed array it differs from the shape in bytes.
    pub fn shape(&self) -> &[usize] {
        self.erased.shape()
    }
}

/// An operand that is not quantized.
#[inline]
pub fn plain<'a, T: DataType>(values: impl Into<View<'a, T>>) -> Operand<'a> {
    Operand::<Host>::plain(values)
}

/// A number that takes the dtype of the other operands, as a Python scalar does in NumPy.
///
/// Only its kind counts: a float makes a call on integers compute in a float dtype.
///
/// ```
/// use kernels::elementwise::{Mode, apply, plain, scalar};
///
/// assert_eq!(*apply(Mode::QSUB, [scalar(10), plain(&[1u8, 2])]).run::<u8>()?, [9, 8]);
/// assert_eq!(*apply(Mode::QMUL, [plain(&[1u8, 2]), scalar(0.5)]).run::<f64>()?, [0.5, 1.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[inline]
pub fn scalar<'a, T: Element>(value: T) -> Operand<'a> {
    Operand::<Host>::scalar(value)
}

/// An operand of quantized `values`: `i8` for qint8, `u8` for quint8, `i16` for qint16, `u16` for
/// quint16 and `i32` for qint32.
#[inline]
pub fn quantized<'a, T: DataType>(
    values: impl Into<View<'a, T>>,
    encoding: Encoding<'a>,
) -> Operand<'a> {
    Operand::<Host>::quantized(values, encoding)
}

/// A qint4 or quint4 operand with `row_len` values on its last axis.
///
/// Each byte holds two values, the first in its low nibble. Each row starts on a new byte.
pub fn packed<'a>(
    bytes: impl Into<View<'a, u8>>,
    row_len: usize,
    encoding: Encoding<'a>,
) -> Result<Operand<'a>> {
    Operand::<Host>::packed(bytes, row_len, encoding)
}

/// A qint4 or quint4 operand of `shape`, with ONNX's [flat packing](Packing::Flat).
pub fn packed_flat<'a>(
    bytes: impl Into<View<'a, u8>>,
    shape: &[usize],
    encoding: Encoding<'a>,
) -> Result<Operand<'a>> {
    Operand::<Host>::packed_flat(bytes, shape, encoding)
}

/// An operand that reads the output's previous contents, so that `run_into` works in place.
///
/// ```
/// use kernels::elementwise::{Mode, apply, in_place, plain};
///
/// let mut x = [1.0f32, -4.0];
/// let operands = [in_place(&[2], kernels::DType::F32), plain(&[2.0f32])];
/// apply(Mode::QFUSE_ADD_RELU, operands).run_into(&mut x)?;
/// assert_eq!(x, [3.0, 0.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn in_place<'a>(shape: &[usize], encoding: impl Into<Encoding<'a>>) -> Operand<'a> {
    Operand::in_place(shape, encoding)
}
