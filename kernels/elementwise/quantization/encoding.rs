//! Encodings: a dtype with its quantization parameters.

#![forbid(unsafe_code)]

use super::params::QuantParams;
use crate::DType;

/// How a value halfway between two quantized values is rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// Away from zero, as in MegDNN and TFLite.
    #[default]
    HalfAway,
    /// To even, before the zero point is added, as in ONNX and PyTorch.
    HalfEven,
}

/// The order of 4-bit values in bytes. Each byte holds two, the first in its low nibble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Packing {
    /// Each row starts on a new byte, as in MegDNN. The bytes have the shape of the values, with half
    /// the last axis, rounded up.
    #[default]
    Rows,
    /// The row-major values follow each other across rows, as in ONNX. The bytes are a contiguous 1-D
    /// array.
    Flat,
}

/// A dtype and, if it is quantized, its scale and zero point: the quantized value `q` represents
/// `(q - zero_point) * scale`. A plain [`DType`] converts into an encoding.
///
/// The call that uses an encoding validates it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding<'a> {
    pub(crate) dtype: DType,
    pub(crate) scheme: Scheme<'a>,
    pub(crate) packing: Packing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scheme<'a> {
    Plain,
    PerTensor(QuantParams),
    PerChannel { axis: isize, scales: &'a [f32], zero_points: &'a [i32] },
    PerBlock { axis: isize, block_size: usize, scales: &'a [f32], zero_points: &'a [i32] },
}

macro_rules! per_tensor_constructors {
    ($($name:ident($($zero_point:ident)?) => $dtype:ident;)*) => {$(
        #[doc = concat!("`", stringify!($name), "` with a per-tensor scale", $(" and ", stringify!($zero_point),)? ".")]
        pub const fn $name(scale: f32 $(, $zero_point: i32)?) -> Self {
            Self::new(DType::$dtype, scale, 0 $(+ $zero_point)?)
        }
    )*};
}

impl<'a> Encoding<'a> {
    const fn with_scheme(dtype: DType, scheme: Scheme<'a>) -> Self {
        Self { dtype, scheme, packing: Packing::Rows }
    }

    /// A quantized dtype with a per-tensor scale and zero point.
    pub const fn new(dtype: DType, scale: f32, zero_point: i32) -> Self {
        Self::with_scheme(dtype, Scheme::PerTensor(QuantParams { scale, zero_point }))
    }

    per_tensor_constructors! {
        qint4() => QInt4;
        quint4(zero_point) => QUint4;
        qint8() => QInt8;
        quint8(zero_point) => QUint8;
        qint16() => QInt16;
        quint16(zero_point) => QUint16;
        qint32() => QInt32;
    }

    /// A quantized dtype with one scale per index on `axis`, which refers to the array's shape
    /// before broadcasting. `zero_points` has one entry per scale, or a single shared entry.
    pub const fn per_channel(
        dtype: DType,
        axis: usize,
        scales: &'a [f32],
        zero_points: &'a [i32],
    ) -> Self {
        let axis = if axis.cast_signed() < 0 { isize::MAX } else { axis.cast_signed() };
        Self::per_axis(dtype, axis, scales, zero_points)
    }

    /// As [`per_channel`](Self::per_channel), where a negative `axis` counts from the last, as in ONNX.
    pub const fn per_axis(
        dtype: DType,
        axis: isize,
        scales: &'a [f32],
        zero_points: &'a [i32],
    ) -> Self {
        Self::with_scheme(dtype, Scheme::PerChannel { axis, scales, zero_points })
    }

    /// A quantized dtype with one scale per block of `block_size` indices on `axis`, as in ONNX.
    ///
    /// `scales` is row-major, in the array's shape with the number of blocks on `axis`. The last block
    /// may be short. `zero_points` has one entry per scale, or a single shared entry.
    ///
    /// ```
    /// use kernels::DType;
    /// use kernels::elementwise::{Encoding, quantize};
    ///
    /// let encoding = Encoding::per_block(DType::QInt8, -1, 2, &[0.5, 10.0], &[0]);
    /// assert_eq!(*quantize(&[1f32, -2.0, 30.0], encoding).run::<i8>()?, [2, -4, 3]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub const fn per_block(
        dtype: DType,
        axis: isize,
        block_size: usize,
        scales: &'a [f32],
        zero_points: &'a [i32],
    ) -> Self {
        Self::with_scheme(dtype, Scheme::PerBlock { axis, block_size, scales, zero_points })
    }

    /// Sets the packing of a 4-bit dtype.
    pub const fn with_packing(self, packing: Packing) -> Self {
        Self { packing, ..self }
    }

    /// The dtype.
    pub const fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dtype of the Rust elements that store the values. The 4-bit dtypes are packed in `u8`.
    pub const fn storage(&self) -> DType {
        get_storage_dtype(self.dtype)
    }

    pub(crate) fn is_per_channel(&self) -> bool {
        matches!(self.scheme, Scheme::PerChannel { .. } | Scheme::PerBlock { .. })
    }
}

impl From<DType> for Encoding<'_> {
    fn from(dtype: DType) -> Self {
        Self::with_scheme(dtype, Scheme::Plain)
    }
}

pub(crate) const fn get_storage_dtype(dtype: DType) -> DType {
    match dtype {
        DType::QInt8 => DType::I8,
        DType::QInt4 | DType::QUint4 | DType::QUint8 => DType::U8,
        DType::QInt16 => DType::I16,
        DType::QUint16 => DType::U16,
        DType::QInt32 => DType::I32,
        plain => plain,
    }
}

pub(crate) const fn is_packed(dtype: DType) -> bool {
    matches!(dtype, DType::QInt4 | DType::QUint4)
}

/// The number of bits in an element of `dtype`.
#[inline]
pub(crate) const fn get_bit_width(dtype: DType) -> usize {
    if is_packed(dtype) { 4 } else { 8 * dtype.size() }
}
