//! Edge cases that other libraries get wrong.

use kernels::elementwise::{
    Call, Encoding, Mode, Rounding, apply, dequantize, packed, plain, quantize, quantized,
    requantize,
};
use kernels::{DType, Element, Error, View, f16};

use crate::check::list_options;

#[track_caller]
fn assert_output<T: Element>(call: Call<'_>, expected: &[T]) {
    for options in list_options() {
        match call.clone().options(options).run::<T>() {
            Err(Error::NotSpecialized { .. }) => {}
            actual => assert_eq!(*actual.unwrap(), *expected, "{options:?}"),
        }
    }
}

fn view<'a, T: Element>(data: &'a [T], shape: &[usize]) -> View<'a, T> {
    View::new(data, shape).unwrap()
}

const UNIT_SCALE: Encoding<'_> = Encoding::qint8(1.0);

#[test]
fn broadcast_operand_keeps_its_scale() {
    let (x, y) = (quantized(&[10i8, 20], UNIT_SCALE), quantized(&[4i8], Encoding::qint8(0.5)));
    assert_output(apply(Mode::QADD, [x.clone(), y.clone()]).output(UNIT_SCALE), &[12i8, 22]);
    assert_output(apply(Mode::QADD, [y, x]).output(UNIT_SCALE), &[12i8, 22]);
}

#[test]
fn quantize_saturates_in_vector_loop_and_tail() {
    for len in [10, 75] {
        for (value, quantized_value) in
            [(4294967296.0, 255u8), (f32::INFINITY, 255), (-1e30, 0), (f32::NAN, 0)]
        {
            assert_output(
                quantize(&vec![value; len], Encoding::quint8(1.0, 133)),
                &vec![quantized_value; len],
            );
        }
    }
}

#[test]
fn quantize_rounds_f16_instead_of_truncating() {
    assert_output(quantize(&[2.75, -2.75].map(f16::from_f32), UNIT_SCALE), &[3i8, -3]);
}

#[test]
fn rounding_is_exact_at_every_position() {
    let values = [0.5, 1.5, 2.5, -2.5, 0.499_999_97f32].repeat(15);
    assert_output(quantize(&values, UNIT_SCALE), &[1i8, 2, 3, -3, 0].repeat(15));
    assert_output(
        quantize(&values, UNIT_SCALE).rounding(Rounding::HalfEven),
        &[0i8, 2, 2, -2, 0].repeat(15),
    );
}

#[test]
fn output_scale_uses_division_instead_of_reciprocal() {
    let x = quantized(&[15i8; 70], Encoding::qint8(0.3));
    assert_output(apply(Mode::QRELU, [x]).output(Encoding::qint8(0.6)), &[7i8; 70]);
}

#[test]
fn broadcast_preserves_leading_unit_axes() {
    let call = apply(Mode::QMUL, [plain(view(&[1.0f32; 3], &[1, 3])), plain(&[2.0f32; 3])]);
    assert_eq!(call.shape().unwrap(), [1, 3]);
    assert_eq!(call.run::<f32>().unwrap().shape(), [1, 3]);
}

#[test]
fn shift_treats_u8_as_unsigned() {
    let call =
        apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [plain(&[0u8, 5, 200, 255]), plain(&[1i8])]);
    assert_output(call, &[0i8, 3, 100, 127]);
}

#[test]
fn unary_modes_follow_strides() {
    let data = [0i8, -1, -2, 3, 4, -5, 6, -7];
    let columns = View::strided(&data, &[2, 2], &[4, 1], 2).unwrap();
    assert_output(apply(Mode::QABS, [quantized(columns, UNIT_SCALE)]), &[2i8, 3, 6, 7]);
    let transposed = View::strided(&data, &[4, 2], &[1, 4], 0).unwrap();
    assert_output(
        apply(Mode::QABS, [quantized(transposed, UNIT_SCALE)]),
        &[0i8, 4, 1, 5, 2, 6, 3, 7],
    );
}

#[test]
fn rescale_uses_per_channel_multiplier() {
    let limits = [plain(&[0i8]), plain(&[-128i8]), plain(&[127i8])];
    let (shape, channels, expected) = ([1, 2, 20], [1, 2, 1], [[50i8; 20], [30; 20]].concat());
    let i16_inputs =
        [(&[90i16; 40][..], shape), (&[10, 30], channels), (&[1 << 14, 1 << 13], channels)];
    let operands =
        i16_inputs.map(|(data, shape)| plain(view(data, &shape))).into_iter().chain(limits.clone());
    assert_output(
        apply(Mode::FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT16x16x16x8, operands),
        &expected,
    );
    let i32_inputs =
        [(&[90i32; 40][..], shape), (&[10, 30], channels), (&[1 << 30, 1 << 29], channels)];
    let operands =
        i32_inputs.map(|(data, shape)| plain(view(data, &shape))).into_iter().chain(limits);
    assert_output(
        apply(Mode::FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT32x32x32x8, operands),
        &expected,
    );
}

#[test]
fn equal_length_axes_broadcast_independently() {
    let arrays = [(&[1i8, 2][..], [1, 2, 1]), (&[10; 8], [2, 2, 2]), (&[1, 2, 3, 4], [2, 1, 2])];
    let operands = arrays.map(|(data, shape)| quantized(view(data, &shape), UNIT_SCALE));
    assert_output(apply(Mode::QFUSE_MUL_ADD3, operands), &[11i8, 12, 21, 22, 13, 14, 23, 24]);
}

#[test]
fn fused_add_tanh_saturates_to_one() {
    let x = quantized(&[50i8; 70], UNIT_SCALE);
    assert_output(
        apply(Mode::QFUSE_ADD_TANH, [x.clone(), x]).output(Encoding::qint8(0.01)),
        &[100i8; 70],
    );
}

#[test]
fn integer_overflow_wraps() {
    let operands = [plain(&[2i16]), plain(&[i32::MAX]), plain(&[1i32])];
    assert_output(apply(Mode::FUSE_MUL_ADD3_INT16x32x32x32, operands), &[-1i32]);
}

#[test]
fn per_channel_conversion_round_trips() {
    let encoding = Encoding::per_channel(DType::QInt8, 0, &[0.5, 2.0], &[1, -1]);
    let (floats, quantized_values) = ([1.0f32, -2.0, 4.0, 8.0], [3i8, -3, 1, 3]);
    assert_output(quantize(view(&floats, &[2, 2]), encoding), &quantized_values);
    assert_output(dequantize(quantized(view(&quantized_values, &[2, 2]), encoding)), &floats);
    assert_output(
        requantize(quantized(view(&quantized_values, &[2, 2]), encoding), Encoding::quint4(1.0, 8)),
        &[0x69u8, 0xfc],
    );
}

#[test]
fn broadcast_packed_byte_yields_both_nibbles() {
    let nibbles = Encoding::quint4(1.0, 0);
    let repeated =
        packed(View::strided(&[0x21u8], &[300], &[0], 0).unwrap(), 600, nibbles).unwrap();
    let call = apply(Mode::QADD, [packed(&[0x44; 300], 600, nibbles).unwrap(), repeated]);
    assert_output(call, &[0x65u8; 300]);
}

#[test]
fn quantize_broadcasts_zero_stride_input() {
    let ones = View::strided(&[1.0f32], &[600], &[0], 0).unwrap();
    assert_output(quantize(ones, UNIT_SCALE), &[1i8; 600]);
}
