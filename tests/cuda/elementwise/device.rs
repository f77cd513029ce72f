//! Runs the CPU tests' arrays and calls on a CUDA device.

use kernels::cuda::{Stream, Tensor};
use kernels::elementwise::cuda::{in_place, packed, packed_flat, quantized};
use kernels::elementwise::{Call, Operand, on};
use kernels::{Error, Result};

use super::array::{Buffer, StridedArray, is_bitwise_equal};
use super::layouts::StoredCase;

/// A device copy of a host array, with the same layout.
pub struct DeviceArray<'a> {
    host: &'a StridedArray,
    elements: Elements,
}

macro_rules! elements {
    ($($variant:ident($element:ty)),*) => {
        enum Elements {
            $($variant(Tensor<$element>),)*
        }

        impl<'a> DeviceArray<'a> {
            pub fn new(stream: &Stream, host: &'a StridedArray) -> Self {
                let elements = match &host.buffer {
                    $(Buffer::$variant(values) => Elements::$variant(Tensor::upload(stream, values).unwrap()),)*
                };
                Self { host, elements }
            }

            pub fn operand(&self) -> Operand<'_, Stream> {
                let StridedArray { array_type, shape, storage_shape, strides, offset, .. } = self.host;
                match &self.elements {
                    Elements::U8(bytes) if array_type.is_flat() => packed_flat(bytes, shape, array_type.encoding()).unwrap(),
                    Elements::U8(bytes) if array_type.is_packed() => {
                        let bytes = bytes.strided(storage_shape, strides, *offset).unwrap();
                        packed(bytes, *shape.last().unwrap_or(&1), array_type.encoding()).unwrap()
                    }
                    $(Elements::$variant(values) => quantized(values.strided(storage_shape, strides, *offset).unwrap(), array_type.encoding()),)*
                }
            }

            /// Runs `call` with this array as its output, and downloads the whole buffer.
            pub fn run_as_output(mut self, call: &Call<'_, Stream>) -> Result<StridedArray> {
                let StridedArray { storage_shape, strides, offset, .. } = self.host;
                let buffer = match &mut self.elements {
                    $(Elements::$variant(values) => {
                        call.run_into(values.strided_mut(storage_shape, strides, *offset)?)?;
                        Buffer::$variant(values.download()?.into_vec())
                    })*
                };
                Ok(StridedArray { buffer, ..self.host.clone() })
            }
        }
    };
}

elements!(
    F32(f32),
    F16(kernels::f16),
    Bf16(kernels::bf16),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    Bool(bool)
);

/// Asserts that the whole output buffer, padding included, matches the CPU's bitwise.
pub fn assert_matches_cpu(stream: &Stream, stored_case: &StoredCase) {
    let StoredCase { case, inputs, out, .. } = stored_case;
    let mut expected = out.clone();
    expected.run_as_output(&stored_case.call()).unwrap();

    let uploaded = Vec::from_iter(inputs.iter().map(|input| DeviceArray::new(stream, input)));
    let mut operands = Vec::from_iter(uploaded.iter().map(DeviceArray::operand));
    if let Some(position) = stored_case.in_place {
        operands[position] = in_place(&out.shape, inputs[position].array_type.encoding());
    }
    let call = on(stream)
        .apply(case.operation.clone(), operands)
        .output(case.out.encoding())
        .rounding(case.rounding);
    let call = if let Some((low, high)) = case.clamp { call.clamp(low, high) } else { call };

    let describe = || {
        let arrays = inputs
            .iter()
            .chain([out])
            .map(|memory| (&memory.array_type, &memory.shape, &memory.strides));
        format!(
            "{} of {:?}, {:?}, clamp {:?}",
            case.operation,
            Vec::from_iter(arrays),
            case.rounding,
            case.clamp
        )
    };
    let actual = DeviceArray::new(stream, out).run_as_output(&call);
    // The one layout that CUDA refuses: see `Layout::new`.
    let has_strided_bytes =
        |input: &StridedArray| input.array_type.is_packed() && input.strides.last() != Some(&1);
    let has_odd_flat_rows =
        out.array_type.is_flat() && out.shape.last().is_some_and(|len| len % 2 == 1);
    if has_odd_flat_rows
        && inputs.iter().any(has_strided_bytes)
        && matches!(actual, Err(Error::Unsupported { .. }))
    {
        return;
    }
    let actual =
        actual.unwrap_or_else(|error| panic!("{}: {error}", describe())).buffer.to_f64_vec();
    for (index, (actual, expected)) in
        actual.into_iter().zip(expected.buffer.to_f64_vec()).enumerate()
    {
        assert!(
            is_bitwise_equal(actual, expected),
            "{}: element {index} is {actual}, not {expected}",
            describe()
        );
    }
}
