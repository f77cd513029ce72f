//! Quantization parameters, and the constants that kernels derive from them.

#![forbid(unsafe_code)]

/// The scale and zero point of a tensor or of one channel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct QuantParams {
    pub scale: f32,
    pub zero_point: i32,
}

/// The constants that read and dequantize an operand.
#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    pub(crate) scale: f32,
    pub(crate) zero_point: i32,
    /// The sign bit of a quantized value, or 0 if the dtype is unsigned.
    pub(crate) sign_bit: u32,
    /// Whether the operand is one vector of equal elements, which a loop reads for every index.
    pub(crate) is_splat: bool,
}

impl Decoder {
    pub(crate) const IDENTITY: Self =
        Self { scale: 1.0, zero_point: 0, sign_bit: 0, is_splat: false };
}

/// The constants that convert results to the output dtype.
#[derive(Clone, Copy, Debug)]
pub struct Encoder {
    pub(crate) scale: f32,
    pub(crate) zero_point: i32,
    /// ORed into the significand before rounding: 1 rounds ties away from zero, and 0 to even.
    pub(crate) rounding_bit: u32,
    /// The bounds of a float result, after it is divided by the scale.
    pub(crate) bounds: [f32; 2],
    /// The minimum and maximum integer to store.
    pub(crate) integer_range: [i32; 2],
}

impl Encoder {
    pub(crate) const IDENTITY: Self = Self {
        scale: 1.0,
        zero_point: 0,
        rounding_bit: 1,
        bounds: [f32::NEG_INFINITY, f32::INFINITY],
        integer_range: [i32::MIN, i32::MAX],
    };
}
