//! The constructors of operands in device memory.

#![forbid(unsafe_code)]

use crate::cuda::{Stream, View};
use crate::elementwise::operand::Operand;
use crate::elementwise::quantization::Encoding;
use crate::{DataType, Element, Result};

/// As [`elementwise::plain`](crate::elementwise::plain), on a GPU.
pub fn plain<'a, T: DataType>(values: impl Into<View<'a, T>>) -> Operand<'a, Stream> {
    Operand::<Stream>::plain(values)
}

/// As [`elementwise::quantized`](crate::elementwise::quantized), on a GPU. Per-channel scales are
/// host slices, which the first call with those values uploads.
pub fn quantized<'a, T: DataType>(
    values: impl Into<View<'a, T>>,
    encoding: Encoding<'a>,
) -> Operand<'a, Stream> {
    Operand::<Stream>::quantized(values, encoding)
}

/// As [`elementwise::packed`](crate::elementwise::packed), on a GPU.
pub fn packed<'a>(
    bytes: impl Into<View<'a, u8>>,
    row_len: usize,
    encoding: Encoding<'a>,
) -> Result<Operand<'a, Stream>> {
    Operand::<Stream>::packed(bytes, row_len, encoding)
}

/// As [`elementwise::packed_flat`](crate::elementwise::packed_flat), on a GPU.
pub fn packed_flat<'a>(
    bytes: impl Into<View<'a, u8>>,
    shape: &[usize],
    encoding: Encoding<'a>,
) -> Result<Operand<'a, Stream>> {
    Operand::<Stream>::packed_flat(bytes, shape, encoding)
}

/// As [`elementwise::scalar`](crate::elementwise::scalar), for a call on a GPU.
pub fn scalar<'a, T: Element>(value: T) -> Operand<'a, Stream> {
    Operand::scalar(value)
}

/// As [`elementwise::in_place`](crate::elementwise::in_place), on a GPU.
pub fn in_place<'a>(shape: &[usize], encoding: impl Into<Encoding<'a>>) -> Operand<'a, Stream> {
    Operand::in_place(shape, encoding)
}
