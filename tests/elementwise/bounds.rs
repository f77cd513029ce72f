//! Guard pages detect any load or store past either end of an array, at each SIMD level.

use fastrand::Rng;
use kernels::DType::*;
use kernels::elementwise::{Call, Mode, Operand, in_place, packed, packed_flat, quantized};
use kernels::{Error, Result, View, ViewMut, bf16, f16};
use proptest::prelude::*;

use crate::array::{Buffer, StridedArray, is_bitwise_equal};
use crate::check::{Case, list_options};
use crate::guarded::Guarded;
use crate::layouts::{StoredCase, generate_tuple};
use crate::random_expression::generate_expression;
use crate::views::{any_shape, create_proptest_config};

macro_rules! elements {
    ($($variant:ident($element:ty)),*) => {
        /// A copy of an array's buffer with a guard page at one end.
        enum GuardedBuffer {
            $($variant(Guarded<$element>),)*
        }

        impl GuardedBuffer {
            fn new(memory: &StridedArray, at_end: bool) -> Self {
                match &memory.buffer {
                    $(Buffer::$variant(values) if at_end => Self::$variant(Guarded::ending_at_page(values)),)*
                    $(Buffer::$variant(values) => Self::$variant(Guarded::starting_at_page(values)),)*
                }
            }

            fn operand<'a>(&'a self, layout: &'a StridedArray) -> Result<Operand<'a>> {
                let StridedArray { array_type, shape, storage_shape, strides, offset, .. } = layout;
                match self {
                    Self::U8(bytes) if array_type.is_flat() => packed_flat(View::new(bytes, storage_shape)?, shape, array_type.encoding()),
                    Self::U8(bytes) if array_type.is_packed() => {
                        let bytes = View::strided(bytes, storage_shape, strides, *offset)?;
                        packed(bytes, *shape.last().unwrap_or(&1), array_type.encoding())
                    }
                    $(Self::$variant(values) => Ok(quantized(View::strided(values, storage_shape, strides, *offset)?, array_type.encoding())),)*
                }
            }

            /// Runs `call` with this buffer as its output, and returns the whole buffer.
            fn run_as_output(self, layout: &StridedArray, call: &Call<'_>) -> Result<Vec<f64>> {
                match self {
                    $(Self::$variant(mut values) => {
                        call.run_into(ViewMut::strided(&mut values, &layout.storage_shape, &layout.strides, layout.offset)?)?;
                        Ok(values.iter().map(|&element| element.into()).collect())
                    })*
                }
            }
        }
    };
}

elements!(F32(f32), F16(f16), Bf16(bf16), I8(i8), U8(u8), I16(i16), U16(u16), I32(i32), Bool(bool));

fn check_with_guard_pages(stored_case: &StoredCase) {
    let StoredCase { case, inputs, out, .. } = stored_case;
    let mut expected = out.clone();
    expected.run_as_output(&stored_case.call()).unwrap();
    let expected = expected.buffer.to_f64_vec();
    for at_end in [true, false] {
        let guarded = Vec::from_iter(inputs.iter().map(|input| GuardedBuffer::new(input, at_end)));
        let mut operands = Vec::from_iter(
            guarded.iter().zip(inputs).map(|(buffer, layout)| buffer.operand(layout).unwrap()),
        );
        if let Some(position) = stored_case.in_place {
            operands[position] = in_place(&out.shape, inputs[position].array_type.encoding());
        }
        for options in list_options() {
            let call = case.call(operands.clone()).options(options);
            let actual = match GuardedBuffer::new(out, at_end).run_as_output(out, &call) {
                Err(Error::NotSpecialized { .. }) => continue,
                actual => actual.unwrap(),
            };
            let is_same = actual.into_iter().zip(&expected).all(|(a, &b)| is_bitwise_equal(a, b));
            assert!(is_same, "{} to {:?}, {:?}, {options:?}", case.operation, case.out, out.shape);
        }
    }
}

proptest! {
    #![proptest_config(create_proptest_config(500))]

    #[test]
    fn random_layouts_stay_in_bounds(shape in any_shape(), seed: u64) {
        let mut rng = Rng::with_seed(seed);
        check_with_guard_pages(&StoredCase::random(generate_tuple(&mut rng), &shape, &mut rng));
    }
}

#[test]
fn expressions_stay_in_bounds() {
    let mut rng = Rng::with_seed(26);
    for (dtype, out) in [(F32, F32), (F16, QInt8), (QInt4, F32)] {
        for len in [1, 7, 16, 33, 511, 513, 1030] {
            let expression = generate_expression(rng.usize(1..=6), 5, &mut rng);
            check_with_guard_pages(&StoredCase::contiguous(Case::random(
                expression,
                dtype,
                out,
                &[&[len]],
                &mut rng,
            )));
        }
    }
}

/// One tuple per inner loop, at lengths below and above the fast-path threshold.
#[test]
fn loop_tails_stay_in_bounds() {
    let mut rng = Rng::with_seed(11);
    let tuples = [
        (Mode::QADD, QInt8, QUint8),
        (Mode::QMUL, QUint8, QUint8),
        (Mode::QSIGMOID, QInt8, QInt8),
        (Mode::QSUB, QInt4, QInt4),
        (Mode::CONVERT, F32, QUint8),
        (Mode::CONVERT, QUint8, F32),
        (Mode::QADD, F16, F16),
        (Mode::LT, I8, Bool),
        (Mode::LT, I16, Bool),
        (Mode::ROUND_SHR_SATURATE_IXxI8xI16, I32, I16),
    ];
    for (mode, dtype, out) in tuples {
        for len in
            [1, 3, 4, 7, 8, 15, 16, 17, 31, 33, 63, 64].into_iter().flat_map(|len| [len, 512 + len])
        {
            check_with_guard_pages(&StoredCase::contiguous(Case::random(
                mode,
                dtype,
                out,
                &[&[len]],
                &mut rng,
            )));
        }
    }
}
