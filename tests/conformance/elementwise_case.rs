//! Parses an elementwise golden vector and compares results with it.

use kernels::elementwise::Mode;
use kernels::{DType, Element, bf16, f16};
use serde_json::Value;

use super::array::{Array, ArrayType, StridedArray, create_filled_array, is_bitwise_equal};
use crate::vectors::{Vectors, get_str};

pub struct Vector<'a> {
    fields: &'a Value,
    pub mode: Mode,
    pub inputs: Vec<StridedArray>,
    pub expected: Array,
}

impl<'a> Vector<'a> {
    pub fn read(vectors: &Vectors, fields: &'a Value) -> Self {
        let inputs = fields["inputs"].as_array().unwrap().iter();
        Self {
            fields,
            mode: get_str(fields, "mode").parse().unwrap(),
            inputs: inputs
                .map(|input| StridedArray::contiguous(&read_array(vectors, fields, input)))
                .collect(),
            expected: read_array(vectors, fields, &fields["output"]),
        }
    }

    /// Creates a prefilled output buffer.
    pub fn create_output(&self) -> StridedArray {
        StridedArray::contiguous(&create_filled_array(
            &self.expected.array_type,
            &self.expected.shape,
        ))
    }

    pub fn compare(&self, out: &StridedArray, context: impl std::fmt::Debug) {
        let pairs = out.values().into_iter().zip(self.expected.values.iter().copied());
        let mismatches: Vec<_> =
            pairs.filter(|&(actual, expected)| !is_bitwise_equal(actual, expected)).collect();
        let [max_mismatches, max_abs_diff] =
            ["max_mismatches", "max_abs_diff"].map(|field| self.fields[field].as_f64().unwrap());
        let is_within_tolerance =
            mismatches.iter().all(|(actual, expected)| (actual - expected).abs() <= max_abs_diff);
        assert!(
            mismatches.len() as f64 <= max_mismatches && is_within_tolerance,
            "{}, {context:?}: {mismatches:?}",
            self.fields["id"]
        );
    }
}

fn read_array(vectors: &Vectors, case: &Value, description: &Value) -> Array {
    fn values<T: Element + Into<f64>>(
        vectors: &Vectors,
        case: &Value,
        name: &str,
    ) -> (Vec<usize>, Vec<f64>) {
        let tensor = vectors.tensor::<T>(case, name).unwrap();
        (tensor.shape().to_vec(), tensor.iter().map(|&value| value.into()).collect())
    }

    let (dtype, values): (_, fn(_, _, _) -> _) = match get_str(description, "dtype") {
        "qint4" => (DType::QInt4, values::<i8>),
        "quint4" => (DType::QUint4, values::<u8>),
        "qint8" => (DType::QInt8, values::<i8>),
        "quint8" => (DType::QUint8, values::<u8>),
        "qint16" => (DType::QInt16, values::<i16>),
        "qint32" => (DType::QInt32, values::<i32>),
        "int8" => (DType::I8, values::<i8>),
        "uint8" => (DType::U8, values::<u8>),
        "int16" => (DType::I16, values::<i16>),
        "int32" => (DType::I32, values::<i32>),
        "float16" => (DType::F16, values::<f16>),
        "bfloat16" => (DType::Bf16, values::<bf16>),
        "float32" => (DType::F32, values::<f32>),
        "bool" => (DType::Bool, values::<bool>),
        other => panic!("unknown dtype {other}"),
    };
    let (shape, values) = values(vectors, case, get_str(description, "name"));
    let [scale, zero_point] =
        ["scale", "zero_point"].map(|field| description[field].as_f64().unwrap_or_default());
    Array { array_type: ArrayType::new(dtype, scale as f32, zero_point as i32), shape, values }
}
