//! Calls on values of any dtype, held exactly, for the CPU's and CUDA's tests.

use std::fmt;

use fastrand::Rng;
use kernels::DType::{self, *};
use kernels::elementwise::{self, Call, Encoding, Mode, Operand, Rounding};
use kernels::{Dyn, Processor, Tensor, bf16, f16};

use super::array::is_bitwise_equal;
use super::oracle;

/// The plain dtypes in the order of [`PROMOTIONS`], then a quantized dtype of each width.
pub const DTYPES: [DType; 16] =
    [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64, QInt8, QUint16, QInt32];

/// NumPy's `promote_types` for each dtype and those before it, with bf16 in the role of f16.
const PROMOTIONS: [&str; 13] = [
    "bool",
    "i8 i8",
    "i16 i16 i16",
    "i32 i32 i32 i32",
    "i64 i64 i64 i64 i64",
    "u8 i16 i16 i32 i64 u8",
    "u16 i32 i32 i32 i64 u16 u16",
    "u32 i64 i64 i64 i64 u32 u32 u32",
    "u64 none none none none u64 u64 u64 u64",
    "f16 f16 f32 f64 f64 f16 f32 f64 f64 f16",
    "bf16 bf16 f32 f64 f64 bf16 f32 f64 f64 f32 bf16",
    "f32 f32 f32 f64 f64 f32 f32 f64 f64 f32 f32 f32",
    "f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64",
];

const SCALE: f32 = 0.25;

fn get_zero_point(dtype: DType) -> i32 {
    if dtype == QUint16 { 300 } else { 0 }
}

fn get_encoding(dtype: DType) -> Encoding<'static> {
    if dtype.name().starts_with('q') {
        Encoding::new(dtype, SCALE, get_zero_point(dtype))
    } else {
        dtype.into()
    }
}

pub fn promote(x: DType, y: DType) -> Option<DType> {
    let [x, y] =
        [x, y].map(|dtype| DTYPES[..13].iter().position(|&other| other == dtype).unwrap_or(11));
    PROMOTIONS[x.max(y)].split(' ').nth(x.min(y))?.parse().ok()
}

/// The range of an integer dtype.
fn get_range(dtype: DType) -> (i128, i128) {
    let count = 1i128 << (8 * dtype.size());
    if dtype.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Integer(i128),
    Real(f64),
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Integer(x), Self::Integer(y)) => x == y,
            _ => is_bitwise_equal(self.to_f64(), other.to_f64()),
        }
    }
}

/// The nearest value of `precision` bits whose exponent is at least `min_exponent`, ties to even.
fn round_to_precision(value: f64, precision: i32, min_exponent: i32, max: f64) -> f64 {
    let exponent = (value.to_bits() >> 52 & 0x7ff) as i32 - 1023;
    let unit = 2f64.powi(exponent.clamp(min_exponent, 200) + 1 - precision);
    let rounded = (value / unit).round_ties_even() * unit;
    if rounded.abs() > max { rounded * f64::INFINITY } else { rounded }
}

impl Value {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    pub fn to_i128(self) -> i128 {
        match self {
            Self::Integer(value) => value,
            Self::Real(value) => value as i128,
        }
    }

    /// The value that an element of `dtype` holds after this one is stored.
    pub fn convert(self, dtype: DType) -> Self {
        let (real, (low, high)) = (self.to_f64(), get_range(dtype));
        match (self, dtype) {
            (_, Bool) => Self::Integer((real != 0.0).into()),
            (_, F64) => Self::Real(real),
            (Self::Integer(value), F32) => Self::Real((value as f32).into()),
            (_, F32) => Self::Real((real as f32).into()),
            (_, F16) => Self::Real(round_to_precision(real, 11, -14, f16::MAX.into())),
            (_, Bf16) => Self::Real(round_to_precision(real, 8, -126, bf16::MAX.into())),
            (_, QInt8 | QUint16 | QInt32) => {
                let params = (SCALE, get_zero_point(dtype));
                let code = oracle::convert_to_dtype(real, dtype, params, Rounding::HalfAway);
                Self::Real(oracle::dequantize(code, params.0, params.1))
            }
            (Self::Integer(value), _) => {
                Self::Integer(value.wrapping_sub(low).rem_euclid(high - low + 1) + low)
            }
            (Self::Real(_), _) => Self::Integer(self.to_i128().clamp(low, high)),
        }
    }

    pub fn clamp(self, [low, high]: [f64; 2], out: DType) -> Self {
        match self {
            Self::Integer(value) => Self::Integer(value.clamp(low as i128, high as i128)),
            Self::Real(value) if value.is_nan() && !out.is_float() => Self::Real(low),
            Self::Real(value) => Self::Real(value.clamp(low, high)),
        }
    }

    /// A value of `dtype`: near a power of two or a rounding tie, special, small, or of any magnitude.
    fn random(dtype: DType, is_small: bool, rng: &mut Rng) -> Self {
        const SPECIAL: [f64; 7] =
            [0.0, -0.0, 1e-40, 1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        let (sign, is_real) =
            (if rng.bool() { 1 } else { -1 }, dtype.is_float() || dtype.name().starts_with('q'));
        let boundary = sign * (1i128 << rng.u8(..66));
        let value = match rng.u8(..8) {
            _ if dtype == Bool => Self::Integer(rng.bool().into()),
            0 if is_real => Self::Real(SPECIAL[rng.usize(..SPECIAL.len())]),
            1 if is_real => Self::Real(
                boundary as f64 * (1.0 + 0.5f64.powi(rng.i32(7..13)) + (rng.f64() - 0.5) * 1e-12),
            ),
            2..6 if is_real => Self::Real(8.0 * rng.f64() - 4.0),
            choice if choice < 3 => Self::Integer(rng.i128(-4..9)),
            _ if is_small => Self::Integer(rng.i128(0..1 << 50) >> rng.u8(..50)),
            3 => Self::Integer(boundary + (boundary >> 24) + rng.i128(-1..2)),
            4 | 6 => Self::Integer(boundary + rng.i128(-1..2)),
            _ => Self::Integer(i128::from(rng.i64(..)) >> rng.u8(..64)),
        };
        value.convert(dtype)
    }

    /// Its bytes as an element of `dtype`, which holds it.
    fn to_bytes(self, dtype: DType) -> impl Iterator<Item = u8> {
        let bits = match dtype {
            F64 => self.to_f64().to_bits(),
            F32 => (self.to_f64() as f32).to_bits().into(),
            F16 => f16::from_f64(self.to_f64()).to_bits().into(),
            Bf16 => bf16::from_f64(self.to_f64()).to_bits().into(),
            QInt8 | QUint16 | QInt32 => {
                ((self.to_f64() / f64::from(SCALE)) as i64 + i64::from(get_zero_point(dtype)))
                    as u64
            }
            _ => self.to_i128() as u64,
        };
        bits.to_le_bytes().into_iter().take(dtype.size())
    }
}

/// The values of `tensor`, which stores `dtype`.
pub fn read_values(tensor: &Tensor<Dyn>, dtype: DType) -> Vec<Value> {
    let read = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let integer = || Value::Integer(bits.into()).convert(tensor.dtype());
        match dtype {
            F64 => Value::Real(f64::from_bits(bits)),
            F32 => Value::Real(f32::from_bits(bits as u32).into()),
            F16 => Value::Real(f16::from_bits(bits as u16).into()),
            Bf16 => Value::Real(bf16::from_bits(bits as u16).into()),
            QInt8 | QUint16 | QInt32 => {
                Value::Real(oracle::dequantize(integer().to_f64(), SCALE, get_zero_point(dtype)))
            }
            Bool => Value::Integer(bits.into()),
            _ => integer(),
        }
    };
    tensor.as_bytes().chunks(dtype.size()).map(read).collect()
}

pub struct CastCase {
    pub mode: Mode,
    /// The dtype and the values of each 1-D operand.
    pub operands: Vec<(DType, Vec<Value>)>,
    pub out: DType,
    pub clamp: Option<[f64; 2]>,
}

impl CastCase {
    /// Operand `n` has `dtypes[n]`. Any but the first may be broadcast.
    pub fn random(mode: Mode, dtypes: &[DType], out: DType, len: usize, rng: &mut Rng) -> Self {
        let operands = dtypes[..mode.arity()].iter().enumerate().map(|(position, &dtype)| {
            let len = if position > 0 && rng.u8(..6) == 0 { 1 } else { len };
            // 64-bit loops have a fast path for vectors of small values.
            (
                dtype,
                Vec::from_iter(
                    (0..len).map(|index| Value::random(dtype, index / 64 % 2 == 1, rng)),
                ),
            )
        });
        let operands = operands.collect();
        let clamp =
            (rng.u8(..5) == 0).then(|| [f64::from(rng.i8(-2..1)), f64::from(rng.u8(1..200))]);
        Self { mode, operands, out, clamp }
    }

    pub fn get_common_dtype(&self) -> DType {
        self.operands.iter().map(|operand| operand.0).reduce(|x, y| promote(x, y).unwrap()).unwrap()
    }

    pub fn create_tensors(&self) -> Vec<Tensor<Dyn>> {
        let create_tensor = |(dtype, values): &(DType, Vec<Value>)| {
            let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_bytes(*dtype)));
            Tensor::from_bytes(get_encoding(*dtype).storage(), &bytes, &[values.len()]).unwrap()
        };
        self.operands.iter().map(create_tensor).collect()
    }

    pub fn create_operands<'a, P: Processor>(
        &self,
        tensors: &'a [P::Tensor<Dyn>],
    ) -> Vec<Operand<'a, P>> {
        let operands = tensors.iter().zip(&self.operands);
        operands
            .map(|(tensor, operand)| {
                Operand::<P>::quantized::<Dyn>(P::view(tensor), get_encoding(operand.0))
            })
            .collect()
    }

    pub fn call<'a, P: Processor>(
        &self,
        processor: &'a P,
        tensors: &'a [P::Tensor<Dyn>],
    ) -> Call<'a, P> {
        let call = elementwise::on(processor).apply(self.mode, self.create_operands::<P>(tensors));
        let call = call.output(get_encoding(self.out));
        if let Some([low, high]) = self.clamp { call.clamp(low, high) } else { call }
    }
}

impl fmt::Display for CastCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtypes = Vec::from_iter(self.operands.iter().map(|operand| operand.0));
        write!(f, "{} of {dtypes:?} to {}, clamp {:?}", self.mode, self.out, self.clamp)
    }
}
