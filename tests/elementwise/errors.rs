//! An invalid call returns an error that names the cause, and leaves the output unchanged.

use kernels::elementwise::{
    Call, Encoding, Mode, Packing, Rounding, apply, in_place, packed, packed_flat, plain, quantize,
    quantized, scalar, tabulate,
};
use kernels::{Complex32, DType, Expression, Path, View};

const UNIT_SCALE: Encoding<'_> = Encoding::qint8(1.0);

#[track_caller]
fn assert_rejected(call: Call<'_>, message: &str) {
    let mut out = [77i8; 2];
    assert_eq!(call.run_into(&mut out).unwrap_err().to_string(), message);
    assert_eq!(out, [77; 2]);
}

fn relu(encoding: Encoding<'_>) -> Call<'_> {
    apply(Mode::QRELU, [quantized(&[1i8, 2], encoding)])
}

#[test]
fn invalid_scales_zero_points_and_clamps_are_rejected() {
    for scale in [0.0, -1.0, f32::INFINITY, f32::NAN] {
        let message = format!("expected a scale that is finite and positive, found {scale}");
        assert_rejected(relu(Encoding::qint8(scale)), &format!("operand 0: {message}"));
        assert_rejected(
            relu(UNIT_SCALE).output(Encoding::per_channel(DType::QInt8, 0, &[1.0, scale], &[0])),
            &format!("output: {message}"),
        );
    }
    assert_rejected(
        relu(Encoding::new(DType::QInt8, 1.0, 128)),
        "operand 0: expected a zero point in -128..=127 for qint8, found 128",
    );
    assert_rejected(
        relu(UNIT_SCALE).output(Encoding::quint4(1.0, -1)),
        "output: expected a zero point in 0..=15 for quint4, found -1",
    );
    assert_rejected(relu(DType::QInt8.into()), "operand 0: missing a scale for qint8");
    assert_rejected(
        relu(UNIT_SCALE).output(Encoding::new(DType::F32, 1.0, 0)),
        "output: expected dtype qint or quint for an encoding with a scale, found f32",
    );
    assert_rejected(
        relu(UNIT_SCALE).clamp(1.0, f64::NAN),
        "clamp: expected min <= max, found 1 and NaN",
    );
}

#[test]
fn invalid_per_channel_encodings_are_rejected() {
    let channels =
        |axis, zero_points| Encoding::per_channel(DType::QInt8, axis, &[1.0; 3], zero_points);
    assert_rejected(
        relu(channels(0, &[0])).output(UNIT_SCALE),
        "operand 0: expected 3 channels on axis 0, one for each scale, found shape [2]",
    );
    assert_rejected(
        relu(UNIT_SCALE).output(channels(4, &[0])),
        "output: expected 3 channels on axis 4, one for each scale, found shape [2]",
    );
    assert_rejected(
        relu(channels(0, &[])),
        "operand 0: expected one zero point, or one for each of 3 scales, found 0",
    );
    assert_rejected(
        relu(channels(0, &[0])),
        "output: missing an encoding, which is required when operand 0 is per-channel",
    );
}

#[test]
fn invalid_axes_blocks_and_flat_packing_are_rejected() {
    assert_rejected(
        relu(UNIT_SCALE).output(Encoding::per_axis(DType::QInt8, -2, &[1.0; 2], &[0])),
        "output: expected 2 channels on axis -2, one for each scale, found shape [2]",
    );
    let blocks =
        |size| relu(UNIT_SCALE).output(Encoding::per_block(DType::QInt8, 0, size, &[1.0; 2], &[0]));
    assert_rejected(blocks(0), "output: expected a block size of at least 1, found 0");
    assert_rejected(
        blocks(2),
        "output: expected 2 blocks of 2 on axis 0, one for each scale, found shape [2]",
    );

    let flat = Encoding::qint4(1.0).with_packing(Packing::Flat);
    let get_message = |bytes| packed_flat(bytes, &[3, 1], flat).unwrap_err().to_string();
    assert_eq!(
        get_message(View::from(&[0u8; 3])),
        "bytes: expected 2 bytes on one axis, for values of shape [3, 1], found shape [3]"
    );
    assert_eq!(
        get_message(View::strided(&[0u8; 3], &[2], &[2], 0).unwrap()),
        "bytes: expected a stride of 1 for flat packing, found 2"
    );
    assert!(packed(&[0u8], 2, flat).unwrap_err().to_string().ends_with("needs `packed_flat`"));
    let result = apply(Mode::QABS, [in_place(&[2], flat)]).run_into(&mut [0u8]);
    assert_eq!(result.unwrap_err().to_string(), "in_place does not support flat packing");
}

#[test]
fn invalid_arities_dtypes_and_shapes_are_rejected() {
    let x = || quantized(&[1i8, 2], UNIT_SCALE);
    assert_rejected(apply(Mode::QADD, []), "operands: expected 2 for QADD, found 0");
    assert_rejected(
        apply(Mode::MUL_INT16xF32xF32, [plain(&[1i16]), plain(&[1.0f64])]),
        "operand 1: expected dtype f32, found f64",
    );
    assert_rejected(
        apply(Mode::QADD, [x(), scalar(Complex32::ONE)]),
        "operand 1: expected dtype bool, an integer, a float or a quantized one, found c64",
    );
    assert_rejected(
        apply(Mode::LT, [plain(&[1u64]), plain(&[1i8])]),
        "operand 1: expected dtype that shares an integer dtype with the other operands: none holds both u64 \
         and a signed one, found i8",
    );
    assert_rejected(
        apply(Mode::QADD, [plain(&[1i8, 2]), scalar(128)]),
        "operand 1: expected a scalar that is a value of i8, found 128",
    );
    assert_rejected(
        apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [plain(&[1i8, 2]), scalar(0.5)]),
        "operand 1: expected a scalar that is a value of i8, found 0.5",
    );
    assert_rejected(
        apply(Mode::QABS, [quantized(&[1i32, 2], UNIT_SCALE)]),
        "operand 0: expected dtype i8, found i32",
    );
    assert_rejected(
        relu(UNIT_SCALE).output(DType::C64),
        "output: expected dtype bool, an integer, a float or a quantized one, found c64",
    );
    assert_rejected(relu(UNIT_SCALE).output(DType::F32), "out: expected dtype f32, found i8");
    assert_rejected(
        apply(Mode::QADD, [x(), quantized(&[0i8; 3], UNIT_SCALE)]),
        "inputs: expected a shape that broadcasts with [2], found shape [3]",
    );
    assert_rejected(quantize(&[1.0f32], UNIT_SCALE), "out: expected shape [1], found shape [2]");
    assert_eq!(
        "QADDD".parse::<Mode>().unwrap_err().to_string(),
        "unknown op `QADDD`; did you mean `QADD`?"
    );
}

#[test]
fn out_of_range_shifts_are_rejected() {
    let shift =
        |values, shifts| apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [values, plain::<i8>(shifts)]);
    assert_rejected(
        shift(plain(&[1u8, 2]), &[0, 8]),
        "shift: expected 0..=7 for 8-bit values, found 8",
    );
    assert_rejected(
        shift(plain(&[1i16, 2]), &[-1, 3]),
        "shift: expected 0..=15 for 16-bit values, found -1",
    );
    assert_rejected(
        shift(plain(&[1i32, 2]), &[31, 0]),
        "shift: expected 0..=30 for 32-bit values, found 31",
    );
    for invalid_index in [0, 2, 8, 10] {
        let shifts =
            Vec::from_iter((0..11).map(|index| if index == invalid_index { 9i8 } else { 0 }));
        let shifts = View::strided(&shifts, &[2, 2], &[-8, 2], 8).unwrap();
        let call = apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [plain(&[1i8]), plain(shifts)]);
        assert!(call.run::<i8>().unwrap_err().to_string().ends_with("found 9"));
    }
}

#[test]
fn invalid_packed_and_in_place_operands_are_rejected() {
    let nibbles = Encoding::qint4(1.0);
    assert_rejected(
        relu(nibbles),
        "operand 0: expected `packed` bytes for qint4, found one element per quantized value",
    );
    let message = packed(&[0u8; 2], 5, nibbles).unwrap_err().to_string();
    assert_eq!(message, "bytes: expected 3 bytes on the last axis, for 5 values, found shape [2]");
    let add_in_place = |shape, dtype| {
        apply(
            Mode::QADD,
            [
                in_place(shape, Encoding::new(dtype, 1.0, 0)),
                in_place(&[2], Encoding::new(dtype, 1.0, 0)),
            ],
        )
        .output(UNIT_SCALE)
    };
    assert_rejected(
        add_in_place(&[1], DType::QInt8),
        "operand 0: expected shape [2], found shape [1]",
    );
    assert_rejected(
        add_in_place(&[2], DType::QInt32),
        "operand 0: expected a dtype with the same storage as the output dtype qint8, found qint32",
    );
    let message = add_in_place(&[2], DType::QInt8).run::<i8>().unwrap_err().to_string();
    assert_eq!(message, "operand 0: expected an array, found `in_place`, which needs `run_into`");
}

#[test]
fn invalid_prepared_calls_and_lookup_tables_are_rejected() {
    let prepared = relu(UNIT_SCALE).prepare().unwrap();
    let get_error_message = |operand| prepared.run::<i8>(&[operand]).unwrap_err().to_string();
    assert_eq!(get_error_message(plain(&[1i16])), "operand 0: expected dtype i8, found i16");
    assert!(
        get_error_message(quantized(&[1i8], Encoding::qint8(2.0)))
            .contains("expected the encoding that was prepared")
    );
    let message =
        tabulate(DType::F32, UNIT_SCALE, Rounding::HalfAway, |x| x).err().unwrap().to_string();
    assert_eq!(message, "input: expected dtype with at most 16 bits, found f32");
    let by_channel =
        relu(UNIT_SCALE).output(Encoding::per_channel(DType::QInt8, 0, &[1.0; 2], &[0]));
    assert!(
        by_channel
            .force(Path::Specialized)
            .run::<i8>()
            .unwrap_err()
            .to_string()
            .starts_with("no specialization serves")
    );
}

#[test]
fn too_large_output_is_rejected() {
    let huge = |shape: &[usize]| plain(View::strided(&[0.0f32], shape, &[0, 0], 0).unwrap());
    let sum = |len| {
        apply(Mode::QADD, [huge(&[len, 1]), huge(&[1, len])]).run::<f32>().unwrap_err().to_string()
    };
    assert!(sum(1 << 30).starts_with("cannot allocate"));
    assert!(sum(1 << 40).contains("at most isize::MAX elements"));
}

#[test]
fn invalid_expressions_are_rejected() {
    let create_call = |expression: Expression, operand_count| {
        apply(expression, vec![quantized(&[1i8, 2], UNIT_SCALE); operand_count])
    };
    let not_elementwise = "expression: expected only elementwise functions, found";
    for (formula, operand_count, message) in [
        ("x0 / sum(x0)", 1, &*format!("{not_elementwise} `sum`")),
        ("unsqueeze(x0)", 1, &format!("{not_elementwise} `unsqueeze`")),
        ("attention(x0, x1)", 2, &format!("{not_elementwise} `attention`")),
        ("x0 + x6", 7, "operands of an elementwise expression: expected at most 6, found 7"),
        ("x0 + x1", 1, "operands: expected 2 for the expression, found 1"),
        ("x0 + x1", 9, "operands: expected 2 for the expression, found 9"),
    ] {
        assert_rejected(create_call(formula.parse().unwrap(), operand_count), message);
    }
    assert_rejected(create_call(1.0.into(), 0), "expression: expected 1 to 32 operands, found 0");
    let too_large = (0..Expression::MAX_NODES).fold(Expression::operand(0), |x, _| x.exp());
    assert_rejected(
        create_call(too_large, 1),
        "expression: expected at most 1024 operations; split it",
    );
}

#[test]
fn expression_errors_number_operands_in_the_callers_order() {
    let expression: Expression = "x2 - x1 * x0".parse().unwrap();
    let x = quantized(&[1i8, 2], UNIT_SCALE);
    assert_rejected(
        apply(&expression, [x.clone(), x, plain(&[Complex32::ONE])]),
        "operand 2: expected dtype bool, an integer, a float or a quantized one, found c64",
    );
}

#[test]
fn too_many_per_channel_encodings_are_rejected() {
    let expression: Expression = "x0 + x1 + x2 + x3".parse().unwrap();
    let x = quantized(&[1i8, 2], Encoding::per_channel(DType::QInt8, 0, &[1.0, 2.0], &[0]));
    assert_rejected(
        apply(expression, vec![x; 4]).output(UNIT_SCALE),
        "operands plus encodings with per-channel scales or a qint32 zero point: expected at most 7, found 8",
    );
}
