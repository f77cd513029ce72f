//! Arrays of any dtype that an elementwise mode accepts.

use std::io::Write;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use kernels::elementwise::{Encoding, Operand, requantize};
use kernels::{DType, Dyn, Host, Processor, Tensor};
use serde_json::Value;

use crate::execute::{Output, convert_file_array, generate_tensor};

/// An array on the processor `P`, whose `dtype` may be quantized.
pub struct Array<P: Processor = Host> {
    pub dtype: DType,
    /// In elements, not bytes, even for packed 4-bit dtypes.
    pub shape: Vec<usize>,
    /// In the storage dtype of `dtype`.
    pub elements: P::Tensor<Dyn>,
}

/// The 8-bit dtype that represents a 4-bit `dtype` in files.
fn unpacked_dtype(dtype: DType) -> Option<DType> {
    match dtype {
        DType::QInt4 => Some(DType::QInt8),
        DType::QUint4 => Some(DType::QUint8),
        _ => None,
    }
}

/// The dtype that files store `dtype` as. bf16 is handled when reading and writing.
pub fn file_dtype(dtype: DType) -> DType {
    Encoding::from(unpacked_dtype(dtype).unwrap_or(dtype)).storage()
}

/// The range of an integer or quantized dtype, within that of i32.
pub fn value_range(dtype: DType) -> RangeInclusive<i32> {
    match (dtype, file_dtype(dtype)) {
        (DType::QInt4, _) => -8..=7,
        (DType::QUint4, _) => 0..=15,
        (_, DType::I8) => -128..=127,
        (_, DType::U8) => 0..=255,
        (_, DType::I16) => -32768..=32767,
        (_, DType::U16) => 0..=65535,
        (_, DType::U32 | DType::U64) => 0..=i32::MAX,
        _ => i32::MIN..=i32::MAX,
    }
}

impl Array {
    pub fn read(name: &str, dtype: DType, file: Tensor<Dyn>) -> Result<Self> {
        let shape = file.shape().to_vec();
        let elements = convert_file_array(name, file, file_dtype(dtype))?;
        if unpacked_dtype(dtype).is_some() {
            let to_value = |&byte: &u8| match dtype {
                DType::QInt4 => i32::from(byte.cast_signed()),
                _ => i32::from(byte),
            };
            let (range, mut values) =
                (value_range(dtype), elements.as_bytes().iter().map(to_value));
            if let Some(value) = values.find(|value| !range.contains(value)) {
                bail!("{name}: expected {dtype} values in {range:?}, found {value}");
            }
        }
        Self::pack(dtype, &shape, elements)
    }

    /// Uniform over the range of an integer dtype, -4 to 4 for floats, or 0 to 7 if `is_shift`.
    pub fn random(
        dtype: DType,
        shape: &[usize],
        is_shift: bool,
        rng: &mut fastrand::Rng,
    ) -> Result<Self> {
        let range = if is_shift { 0..=7 } else { value_range(dtype) };
        let generate_value: &mut dyn FnMut() -> f64 = match dtype {
            DType::Bool => &mut || rng.bool().into(),
            _ if dtype.is_float() => &mut || 8.0 * rng.f64() - 4.0,
            _ => &mut || rng.i32(range.clone()).into(),
        };
        let elements = generate_tensor(file_dtype(dtype), shape, generate_value)?;
        Self::pack(dtype, shape, elements)
    }

    fn pack(dtype: DType, shape: &[usize], elements: Tensor<Dyn>) -> Result<Self> {
        let array =
            Self { dtype: unpacked_dtype(dtype).unwrap_or(dtype), shape: shape.to_vec(), elements };
        if array.dtype == dtype { Ok(array) } else { array.convert_dtype(dtype) }
    }

    /// Converts to another quantized dtype without changing the stored integers.
    fn convert_dtype(&self, dtype: DType) -> Result<Self> {
        let [from, to] = [self.dtype, dtype].map(|dtype| Encoding::new(dtype, 1.0, 0));
        let call = requantize(self.operand(from)?, to);
        Ok(Self { dtype, shape: self.shape.clone(), elements: call.run::<Dyn>()? })
    }

    pub fn upload<P: Processor>(self, processor: &P) -> kernels::Result<Array<P>> {
        let Self { dtype, shape, elements } = self;
        Ok(Array { dtype, shape, elements: processor.upload(elements)? })
    }
}

impl<P: Processor> Array<P> {
    pub fn operand<'a>(&'a self, encoding: Encoding<'a>) -> kernels::Result<Operand<'a, P>> {
        let view = P::view(&self.elements);
        match unpacked_dtype(self.dtype) {
            Some(_) => {
                Operand::<P>::packed::<Dyn>(view, *self.shape.last().unwrap_or(&1), encoding)
            }
            None => Ok(Operand::<P>::quantized::<Dyn>(view, encoding)),
        }
    }
}

impl Output for Array {
    fn summarize(&self) -> Result<(String, Value)> {
        if let Some(dtype) = unpacked_dtype(self.dtype) {
            return self.convert_dtype(dtype)?.summarize();
        }
        self.elements.summarize()
    }

    fn byte_count(&self) -> usize {
        self.elements.byte_count()
    }

    fn write_npy(&self, writer: &mut dyn Write) -> Result<()> {
        if let Some(dtype) = unpacked_dtype(self.dtype) {
            return self.convert_dtype(dtype)?.write_npy(writer);
        }
        self.elements.write_npy(writer)
    }
}
