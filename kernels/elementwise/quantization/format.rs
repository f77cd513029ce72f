//! Validation of an encoding, and the constants that loops decode and encode it with.

#![forbid(unsafe_code)]

use super::encoding::{Encoding, Packing, Rounding, Scheme, is_packed};
use super::params::{Decoder, Encoder, QuantParams};
use super::per_channel::ChannelParams;
use crate::{DType, Error, Result};

/// The minimum and maximum integer that a quantized or saturating output of `dtype` stores.
const fn get_integer_range(dtype: DType) -> [i32; 2] {
    use DType::*;
    match dtype {
        QInt4 => [-8, 7],
        QUint4 => [0, 15],
        QInt8 | I8 => [-128, 127],
        QUint8 | U8 => [0, 255],
        QInt16 | I16 => [-32768, 32767],
        QUint16 => [0, 65535],
        // The largest i32 that f32 represents exactly.
        QInt32 => [i32::MIN, i32::MAX - 127],
        _ => [i32::MIN, i32::MAX],
    }
}

/// A validated encoding that owns its parameters.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Format {
    pub dtype: DType,
    /// `None` unless the dtype has 4 bits.
    pub packing: Option<Packing>,
    /// The per-tensor parameters, or those of the first channel.
    pub params: QuantParams,
    /// Set if the format needs the per-channel loops, which read a [`QuantParams`] for each
    /// element.
    pub channel_params: Option<Box<ChannelParams>>,
}

const IDENTITY_PARAMS: QuantParams = QuantParams { scale: 1.0, zero_point: 0 };

impl Format {
    #[inline(always)]
    pub fn new(argument: &'static str, encoding: &Encoding<'_>) -> Result<Self> {
        let dtype = encoding.dtype;
        let params = match (encoding.scheme, dtype.is_quantized()) {
            (Scheme::Plain, false) => Some(IDENTITY_PARAMS),
            // A qint32 value minus its zero point needs 33 bits, which the per-tensor loops lack.
            (Scheme::PerTensor(params), true)
                if dtype != DType::QInt32 || params.zero_point == 0 =>
            {
                check_params(argument, dtype, params)?;
                Some(params)
            }
            _ => None,
        };
        let (params, channel_params) = match params {
            Some(params) => (params, None),
            None => {
                let channel_params = build_channel_params(argument, encoding)?;
                let first = channel_params.iter().next();
                (first.unwrap_or(IDENTITY_PARAMS), Some(channel_params))
            }
        };
        Ok(Self {
            dtype,
            packing: is_packed(dtype).then_some(encoding.packing),
            params,
            channel_params,
        })
    }

    /// Whether the per-tensor loops can process each channel separately.
    pub fn supports_per_tensor_loops(&self) -> bool {
        self.dtype != DType::QInt32
            || self.channel_params.as_ref().is_none_or(|params| !params.has_zero_point())
    }

    pub fn without_channel_params(&self) -> Self {
        Self { channel_params: None, ..*self }
    }

    /// The size in bytes of an unpacked element.
    pub fn element_size(&self) -> usize {
        self.dtype.size()
    }

    #[inline]
    pub fn to_decoder(&self) -> Decoder {
        let QuantParams { scale, zero_point } = self.params;
        let sign_bit = get_integer_range(self.dtype)[0].unsigned_abs();
        Decoder { scale, zero_point, sign_bit, is_splat: false }
    }

    /// Quantization is monotonic, so `clamp` on the real value becomes bounds on `value / scale`.
    #[inline(always)]
    pub fn to_encoder(&self, rounding: Rounding, clamp: Option<[f64; 2]>) -> Encoder {
        let QuantParams { scale, zero_point } = self.params;
        let rounding_bit = u32::from(rounding == Rounding::HalfAway);
        let mut encoder = Encoder {
            scale,
            zero_point,
            rounding_bit,
            integer_range: get_integer_range(self.dtype),
            ..Encoder::IDENTITY
        };
        let has_real_bounds = self.dtype.is_float() || self.channel_params.is_some();
        if !has_real_bounds {
            encoder.bounds = encoder.integer_range.map(|integer| (integer - zero_point) as f32);
        }
        let Some(clamp) = clamp else { return encoder };
        let ([low, high], [min_integer, max_integer]) = (encoder.bounds, encoder.integer_range);
        if has_real_bounds {
            encoder.bounds = clamp.map(|limit| limit as f32);
        } else if self.dtype.is_quantized() {
            encoder.bounds = clamp.map(|limit| (limit as f32 / scale).clamp(low, high));
        } else {
            encoder.integer_range =
                clamp.map(|limit| (limit.round_ties_even() as i32).clamp(min_integer, max_integer));
            encoder.bounds = encoder.integer_range.map(|integer| integer as f32);
        }
        encoder
    }
}

/// Validates an encoding that the per-tensor loops do not support, and copies its parameters.
#[cold]
fn build_channel_params(
    argument: &'static str,
    encoding: &Encoding<'_>,
) -> Result<Box<ChannelParams>> {
    let dtype = encoding.dtype;
    let channel_params = match encoding.scheme {
        Scheme::Plain => {
            return Err(Error::Missing { argument, expected: format!("a scale for {dtype}") });
        }
        _ if !dtype.is_quantized() => {
            let expected = "qint or quint for an encoding with a scale";
            return Err(Error::Dtype { argument, expected, found: dtype });
        }
        Scheme::PerTensor(params) => {
            ChannelParams::new(argument, None, None, &[params.scale], &[params.zero_point])?
        }
        Scheme::PerChannel { axis, scales, zero_points } => {
            ChannelParams::new(argument, Some(axis), None, scales, zero_points)?
        }
        Scheme::PerBlock { axis, block_size, scales, zero_points } => {
            ChannelParams::new(argument, Some(axis), Some(block_size), scales, zero_points)?
        }
    };
    // Blocks have many parameters, and a search without an early exit is vectorized.
    let [low, high] = get_integer_range(dtype);
    let are_valid =
        channel_params.iter().fold(true, |are_valid, QuantParams { scale, zero_point }| {
            are_valid
                & (scale > 0.0)
                & (scale < f32::INFINITY)
                & (low <= zero_point)
                & (zero_point <= high)
        });
    if !are_valid {
        channel_params.iter().try_for_each(|params| check_params(argument, dtype, params))?;
    }
    Ok(channel_params)
}

#[inline(always)]
fn check_params(argument: &'static str, dtype: DType, params: QuantParams) -> Result<()> {
    let (QuantParams { scale, zero_point }, [low, high]) = (params, get_integer_range(dtype));
    if !(scale > 0.0 && scale.is_finite()) {
        return Err(Error::invalid(argument, "a scale that is finite and positive", scale));
    }
    if !(low..=high).contains(&zero_point) {
        let expected = format_args!("a zero point in {low}..={high} for {dtype}");
        return Err(Error::invalid(argument, expected, zero_point));
    }
    Ok(())
}
