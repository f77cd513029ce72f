//! Scalar operands, which take their dtype from the call.

#![forbid(unsafe_code)]

use crate::{DType, Element, Error, Result, bf16, f16};

#[derive(Clone, Copy, Debug)]
pub(super) enum Scalar {
    /// An integer that i64 holds, or a bool.
    Signed(i64),
    /// An integer from 2⁶³ on.
    Unsigned(u64),
    Float(f64),
}

impl Scalar {
    #[inline]
    pub fn new<T: Element>(value: T) -> Self {
        match T::DTYPE {
            DType::U64 if value.cast::<i64>() < 0 => Self::Unsigned(value.cast()),
            dtype if dtype.is_float() => Self::Float(value.cast()),
            _ => Self::Signed(value.cast()),
        }
    }

    /// The dtype that holds every scalar of its kind.
    pub fn get_widest_dtype(self) -> DType {
        match self {
            Self::Signed(_) => DType::I64,
            Self::Unsigned(_) => DType::U64,
            Self::Float(_) => DType::F64,
        }
    }

    /// Whether `dtype` is a float, or else holds the value exactly.
    #[inline]
    pub fn fits(self, dtype: DType) -> bool {
        let bit_count = if dtype == DType::Bool { 1 } else { 8 * dtype.size() as u32 };
        match self {
            _ if dtype.is_float() || dtype.is_quantized() => dtype.is_float(),
            Self::Signed(value) if dtype.is_signed() => matches!(value >> (bit_count - 1), 0 | -1),
            Self::Signed(value) => value >= 0 && value.unbounded_shr(bit_count) == 0,
            Self::Unsigned(_) => dtype == DType::U64,
            Self::Float(_) => false,
        }
    }

    #[inline]
    pub fn check_fits(self, argument: &'static str, dtype: DType) -> Result<()> {
        let found = match self {
            _ if self.fits(dtype) => return Ok(()),
            Self::Signed(value) => value.to_string(),
            Self::Unsigned(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
        };
        Err(Error::invalid(argument, format!("a scalar that is a value of {dtype}"), found))
    }

    fn cast<T: Element>(self) -> T {
        match self {
            Self::Signed(value) => value.cast(),
            Self::Unsigned(value) => value.cast(),
            Self::Float(value) => Element::cast(value),
        }
    }

    /// The value in `dtype`, which it [fits](Self::fits), in the low bits of the result.
    pub fn to_bits(self, dtype: DType) -> u64 {
        match dtype {
            DType::F32 => self.cast::<f32>().to_bits().into(),
            DType::F64 => self.cast::<f64>().to_bits(),
            DType::F16 => self.cast::<f16>().to_bits().into(),
            DType::Bf16 => self.cast::<bf16>().to_bits().into(),
            _ => self.cast::<u64>() & u64::MAX >> (64 - 8 * dtype.size()),
        }
    }
}
