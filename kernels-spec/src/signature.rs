//! The dtypes that an elementwise mode reads, computes in and writes.

use crate::DType::{self, *};

/// The numbers that a mode has a formula for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// Floats only, so integer operands are converted.
    Real,
    /// Floats, and every integer dtype exactly.
    Arithmetic,
    /// The identity on every dtype.
    Conversion,
    /// A fixed-point or mixed mode: its operands have the dtypes in its name, and its result saturates.
    Fixed,
}

/// The dtypes that an elementwise mode reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The allowed dtypes of the first operand, and of the others unless there is a `rest`.
    pub first: &'static [DType],
    /// A description of `first`, for error messages.
    pub expected: &'static str,
    /// `(index, dtype)`: the operands from `index` on have `dtype`, and those before it have the first
    /// one's dtype.
    pub rest: Option<(usize, DType)>,
    /// The result's dtype. If `None`, it may be any of `first`.
    pub out: Option<DType>,
    /// The numbers that the formula computes in.
    pub domain: Domain,
}

impl Signature {
    /// That of expressions, of custom modes, and of the modes without an integer formula.
    #[rustfmt::skip]
    pub const REAL: Self = Self {
        first: &[
            QInt8, QUint8, F32, F16, Bf16, QInt4, QUint4, QInt16, QInt32, QUint16,
            F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool,
        ],
        expected: "bool, an integer, a float or a quantized one",
        rest: None,
        out: None,
        domain: Domain::Real,
    };

    /// The dtype of operand `index` in a tuple whose `dtype` is `first`.
    #[inline]
    pub fn operand(&self, index: usize, first: DType) -> DType {
        self.rest.filter(|&(start, _)| index >= start).map_or(first, |(_, dtype)| dtype)
    }

    /// The output's dtype unless the caller gives one, from the first array's dtype and the operands'
    /// [common](DType::promote) one.
    #[inline]
    pub fn get_default_output(&self, first: DType, common: DType) -> DType {
        match self.out {
            Some(dtype) => dtype,
            None if first.is_quantized() => first,
            None => self.get_operation_dtype(common, common),
        }
    }

    /// The dtype that the operands are converted to, given their [common](DType::promote) dtype and the
    /// output's. It is never quantized.
    #[inline]
    pub fn get_operation_dtype(&self, common: DType, out: DType) -> DType {
        let is_integer = |dtype: DType| dtype.is_signed() || dtype.is_unsigned();
        let dtype = match self.domain {
            Domain::Fixed => return if matches!(self.rest, Some((_, F32))) { F32 } else { I32 },
            _ if common == out && !out.is_quantized() => common,
            // One conversion, since 64-bit integers would be rounded twice on their way through f64.
            Domain::Conversion
                if is_integer(common)
                    && (is_integer(out) || out == F32)
                    && common.size() >= out.size() =>
            {
                common
            }
            _ if is_real(common) && !is_real(out) => common.promote(common).unwrap_or(common),
            _ => common.promote(out).unwrap_or(if common == U64 { U64 } else { I64 }),
        };
        if self.domain == Domain::Real && !is_real(dtype) { F64 } else { dtype }
    }

    /// The lane type of the formula: the [operation's dtype](Self::get_operation_dtype), with f32 for
    /// the half dtypes and u8 for bool.
    #[inline]
    pub fn get_compute_dtype(&self, common: DType, out: DType) -> DType {
        match self.get_operation_dtype(common, out) {
            F16 | Bf16 => F32,
            Bool => U8,
            dtype => dtype,
        }
    }
}

#[inline]
const fn is_real(dtype: DType) -> bool {
    dtype.is_float() || dtype.is_quantized()
}

impl DType {
    /// The common dtype of two elementwise operands, by NumPy's rules, with a quantized dtype as f32.
    ///
    /// It is `None` for a complex dtype, and for u64 with a signed dtype, which no integer holds.
    #[inline]
    pub fn promote(self, other: Self) -> Option<Self> {
        let [a, b] = [self, other].map(|dtype| if dtype.is_quantized() { F32 } else { dtype });
        let rank = |dtype: Self| (dtype.is_float(), dtype.is_signed(), dtype != Bool, dtype.size());
        let (low, high) = if rank(a) <= rank(b) { (a, b) } else { (b, a) };
        if a.is_complex() || b.is_complex() {
            return None;
        }
        let is_same_kind = low.is_float() == high.is_float() && low.is_signed() == high.is_signed();
        Some(match (low, high) {
            (F16, Bf16) | (Bf16, F16) => F32,
            _ if is_same_kind || low == Bool || low.size() < high.size() => high,
            (I16 | U16, _) if high.is_float() => F32,
            _ if high.is_float() => F64,
            (U8, _) => I16,
            (U16, _) => I32,
            (U32, _) => I64,
            _ => return None,
        })
    }
}
