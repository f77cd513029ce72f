//! The generic path's loops between the formats of arrays and the lane type of a formula.

use super::loops::Loop;
use super::loops::codec::{Quantized, Quantized32, Saturating};
use crate::dtype::by_name;
use crate::elementwise::modes::Convert;
use crate::elementwise::plan::Plan;
use crate::elementwise::quantization::{Format, QuantParams};
use crate::simd::Number;
use crate::{DType, DType::*};

macro_rules! conversion_loop {
    ($from:ty => $to:ty, in $lane:ty) => {
        &const { Loop::fused_uniform::<Convert, $lane, $from, $to>() }
    };
}

/// The loops between an array and the lanes. With neither, the array's elements are the lanes.
#[derive(Clone, Copy, Default)]
pub(super) struct Conversion {
    /// Reads or writes the array, with its quantization parameters.
    pub codec: Option<&'static Loop>,
    /// Converts between f64 lanes and the f32 values of a quantized `codec`.
    pub resize: Option<&'static Loop>,
}

impl Conversion {
    /// The conversion from an operand of `format` to lanes of `compute`.
    #[inline]
    pub fn for_load(format: &Format, compute: DType) -> Self {
        match format.dtype {
            dtype if dtype == compute => Self::default(),
            dtype if dtype.is_quantized() => Self {
                codec: Some(find_dequantize_loop(format)),
                resize: find_cast_loop(F32, compute),
            },
            dtype => Self { codec: find_cast_loop(dtype, compute), resize: None },
        }
    }

    /// The conversion from the result of the formula of `plan` to its output.
    #[inline]
    pub fn for_store(plan: &Plan) -> Self {
        let Plan { ref output, compute, .. } = *plan;
        let codec = match output.dtype {
            dtype if dtype.is_quantized() => {
                return Self {
                    codec: Some(find_quantize_loop(output)),
                    resize: find_cast_loop(compute, F32),
                };
            }
            dtype if plan.is_saturating() => Some(match (compute, dtype) {
                (F32, _) => conversion_loop!(f32 => Saturating<i8>, in f32),
                (_, I8) => conversion_loop!(i32 => Saturating<i8>, in i32),
                (_, I16) => conversion_loop!(i32 => Saturating<i16>, in i32),
                _ => conversion_loop!(i32 => Saturating<i32>, in i32),
            }),
            dtype if dtype == compute || plan.is_predicate() => None,
            dtype => find_cast_loop(compute, dtype),
        };
        Self { codec, resize: None }
    }
}

/// The unsigned dtype of the size of an integer `dtype`. Any other stays.
fn to_unsigned(dtype: DType) -> DType {
    match dtype {
        I8 => U8,
        I16 => U16,
        I32 => U32,
        I64 => U64,
        other => other,
    }
}

/// The loop that casts between unquantized dtypes, or `None` if no bit changes. One of them is a lane
/// type, so these are all the pairs that [`Signature`](kernels_spec::Signature) gives.
fn find_cast_loop(from: DType, to: DType) -> Option<&'static Loop> {
    let from = if from == Bool { U8 } else { from };
    // A cast between integers depends on the sign of its source only if it widens.
    let (from, to) = match from.is_float() || to.is_float() {
        true => (from, to),
        false if from.size() < to.size() => (from, to_unsigned(to)),
        false => (to_unsigned(from), to_unsigned(to)),
    };
    macro_rules! cast_loops {
        (loads { $($from:ident => $($lane:ident)*;)* } stores { $($source:ident => $($to:ident)*;)* }) => {
            match (from, to) {
                $($(($from, $lane) => Some(conversion_loop!(by_name::$from => by_name::$lane, in by_name::$lane)),)*)*
                $($(($source, $to) => Some(conversion_loop!(by_name::$source => by_name::$to, in by_name::$source)),)*)*
                _ if from == to => None,
                _ => unreachable!("no signature casts {from} to {to}"),
            }
        };
    }
    cast_loops! {
        loads {
            I8 => U16 U32 U64 F32 F64;
            U8 => U16 U32 U64 F32 F64;
            I16 => U32 U64 F32 F64;
            U16 => U32 U64 F32 F64;
            I32 => U64 F32 F64;
            U32 => U64 F32 F64;
            I64 => F64;
            U64 => F64;
            F16 => F32 F64;
            Bf16 => F32 F64;
            F32 => F64;
        }
        stores {
            U8 => Bool;
            U16 => Bool U8;
            U32 => Bool U8 U16;
            U64 => Bool U8 U16 U32 F32;
            I64 => F32;
            F32 => Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 Bf16;
            F64 => Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 Bf16 F32;
        }
    }
}

/// Defines a function from a quantized format to its loop in one direction.
macro_rules! quantized_loops {
    ($function:ident, $direction:ident, $codec:ident: $from:ty => $to:ty) => {
        fn $function(format: &Format) -> &'static Loop {
            macro_rules! find_loop {
                ($quantized:ty) => {{
                    type $codec = $quantized;
                    match format.channel_params.as_ref().map(|params| params.element_size()) {
                        None => conversion_loop!($from => $to, in f32),
                        Some(4) => &const { Loop::$direction::<$codec, f32>() },
                        Some(_) => &const { Loop::$direction::<$codec, QuantParams>() },
                    }
                }};
            }
            match format.element_size() {
                1 => find_loop!(Quantized<u8>),
                2 => find_loop!(Quantized<u16>),
                _ => find_loop!(Quantized32),
            }
        }
    };
}

quantized_loops!(find_dequantize_loop, dequantize, Codec: Codec => f32);
quantized_loops!(find_quantize_loop, quantize, Codec: f32 => Codec);

/// Clamps `len` values of `dtype`, a lane type or bool, to `limits`. NaN stays if `keeps_nan`, and otherwise
/// becomes the lower limit.
///
/// # Safety
/// `values` must be valid for reads and writes of `len` values of `dtype`.
pub(super) unsafe fn clamp_in_place(
    dtype: DType,
    values: *mut u8,
    len: usize,
    limits: [f64; 2],
    keeps_nan: bool,
) {
    fn clamp_slice<C: Number + PartialOrd>(values: &mut [C], limits: [f64; 2], keeps_nan: bool) {
        let [low, high] = limits.map(C::from_f64);
        for value in values {
            let is_low = if keeps_nan { *value < low } else { !C::ge(value, &low) };
            *value = if is_low {
                low
            } else if *value > high {
                high
            } else {
                *value
            };
        }
    }
    macro_rules! clamp_as {
        ($($lane:ident)*) => {
            match dtype {
                // SAFETY: the caller guarantees `len` values of this type.
                $($lane => clamp_slice::<by_name::$lane>(unsafe { std::slice::from_raw_parts_mut(values.cast(), len) }, limits, keeps_nan),)*
                // SAFETY: the caller guarantees `len` bytes, and the limits of a bool are 0 or 1.
                _ => clamp_slice::<u8>(unsafe { std::slice::from_raw_parts_mut(values, len) }, limits, keeps_nan),
            }
        };
    }
    clamp_as!(F32 F64 I8 I16 I32 I64 U16 U32 U64)
}
