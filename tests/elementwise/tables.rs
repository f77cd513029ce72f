//! Lookup tables: built per call, cached by a prepared call, or built from a closure by `tabulate`.

use fastrand::Rng;
use kernels::DType::*;
use kernels::elementwise::{
    Encoding, Mode, Rounding, apply, in_place, packed, plain, quantized, tabulate,
};
use kernels::{SimdLevel, Tensor, View, f16};

use crate::check::{Case, list_dtypes, list_options};
use crate::oracle;

#[test]
fn tables_match_the_formula() {
    let mut rng = Rng::with_seed(5);
    let (long, scalar): (&[usize], &[usize]) = (&[1100], &[]);
    for mode in Mode::all() {
        let signature = mode.signature();
        for &dtype in list_dtypes(mode)
            .iter()
            .filter(|dtype| matches!(dtype, QInt4 | QUint4 | QInt8 | QUint8 | I8 | U8 | Bool))
        {
            for shapes in [&[long, scalar][..], &[scalar, long, scalar], &[long, long, scalar]] {
                Case::random(mode, dtype, signature.out.unwrap_or(dtype), shapes, &mut rng).check();
                Case::random(mode, dtype, signature.out.unwrap_or(F32), shapes, &mut rng).check();
            }
        }
    }
    for (mode, dtype, out) in [
        (Mode::QATAN2, QUint8, QInt8),
        (Mode::QPOW, QInt8, F16),
        (Mode::QERFC, F16, F32),
        (Mode::QLOG, QInt16, QInt8),
    ] {
        Case::random(mode, dtype, out, &[&[4 << 16]], &mut rng).check();
    }
}

#[test]
fn per_plane_tables_match_the_oracle() {
    let mut rng = Rng::with_seed(14);
    let (planes, bias, image): (&[usize], &[usize], &[usize]) =
        (&[2, 3, 2111], &[3, 1], &[2, 1, 1]);
    for (mode, dtype, out, shapes) in [
        (Mode::QSUB, QInt8, QUint8, &[planes, bias][..]),
        (Mode::QTRUE_DIV, QUint8, QInt8, &[bias, planes]),
        (Mode::QFUSE_MUL_ADD3, QInt8, QInt8, &[image, planes, bias]),
        (Mode::QADD, QInt8, QInt8, &[&[1, 3, 2111], image]),
        (Mode::ROUND_SHR_SATURATE_IXxI8xI8, U8, I8, &[planes, bias]),
        (Mode::FUSE_MUL_ADD3_IXxF32xF32xI8, U8, I8, &[planes, bias]),
        (Mode::QADD, QInt8, QInt4, &[planes, bias]),
        (Mode::QMUL, QInt8, QInt8, &[&[2, 140_001], &[2, 1]]),
    ] {
        Case::random(mode, dtype, out, shapes, &mut rng).check();
    }
}

#[test]
fn prepared_call_accepts_any_shape() {
    let mut rng = Rng::with_seed(6);
    let encodings = [Encoding::quint8(0.03, 100), Encoding::quint8(0.02, 7)];
    for mode in [Mode::QSIGMOID, Mode::QADD, Mode::QLOG_SUM_EXP] {
        for options in list_options() {
            let call = |arrays: &[Tensor<u8>]| {
                let operands = arrays
                    .iter()
                    .zip(encodings)
                    .map(|(quantized_values, encoding)| quantized(quantized_values, encoding));
                let call = apply(mode, operands).output(Encoding::qint8(0.04)).options(options);
                call.prepare().and_then(|prepared| Ok((prepared, call.run::<i8>()?)))
            };
            let Ok((prepared, _)) = call(&vec![Tensor::zeros(&[0]).unwrap(); mode.arity()]) else {
                continue;
            };
            for shapes in [[&[][..], &[]], [&[3], &[3]], [&[40, 70], &[70]], [&[5000], &[1]]] {
                let quantized_values =
                    |shape: &&[usize]| Tensor::from_fn(shape, |_| rng.u8(..)).unwrap();
                let arrays: Vec<_> = shapes[..mode.arity()].iter().map(quantized_values).collect();
                let actual = prepared.run::<i8>(&Vec::from_iter(arrays.iter().map(plain))).unwrap();
                assert_eq!(actual, call(&arrays).unwrap().1, "{mode:?} {options:?}");
            }
        }
    }
}

#[test]
fn tabulate_matches_its_closure() {
    let gelu = |x: f32| 0.5 * x * (1.0 + libm::erff(x / 2f32.sqrt()));
    let quantized_values: Vec<i8> = (0..1000).map(|index| (index * 7) as i8).collect();
    for rounding in [Rounding::HalfAway, Rounding::HalfEven] {
        let expected = |dtype, out| -> Vec<f64> {
            let evaluate = |&quantized_value: &i8| {
                gelu(oracle::dequantize(quantized_value.into(), 0.0625, -3) as f32)
            };
            quantized_values
                .iter()
                .map(|quantized_value| {
                    oracle::convert_to_dtype(evaluate(quantized_value).into(), dtype, out, rounding)
                })
                .collect()
        };
        let input = Encoding::new(QInt8, 0.0625, -3);
        for level in SimdLevel::available() {
            let table = |output| tabulate(input, output, rounding, gelu).unwrap().simd(level);
            let actual =
                table(Encoding::quint8(0.125, 9)).run::<u8>(plain(&quantized_values)).unwrap();
            assert!(actual.iter().map(|&value| f64::from(value)).eq(expected(QUint8, (0.125, 9))));
            let actual =
                table(Encoding::new(QInt32, 1e-3, 5)).run::<i32>(plain(&quantized_values)).unwrap();
            assert!(actual.iter().map(|&value| f64::from(value)).eq(expected(QInt32, (1e-3, 5))));
            let mut buffer = quantized_values.clone();
            table(input).serial().run_into(in_place(&[1000], input), &mut buffer).unwrap();
            assert!(buffer.iter().map(|&value| f64::from(value)).eq(expected(QInt8, (0.0625, -3))));
        }
    }
}

#[test]
fn tabulate_accepts_4_and_16_bit_inputs() {
    let nibbles = Encoding::qint4(1.0);
    let negated = tabulate(nibbles, nibbles, Rounding::HalfAway, |x| -x).unwrap();
    let rows = packed(View::new(&[0x21, 0x08, 0xf0, 0x07], &[2, 2]).unwrap(), 3, nibbles).unwrap();
    assert_eq!(*negated.run::<u8>(rows).unwrap(), [0xef, 0x07, 0x10, 0x09]);
    let cubed = tabulate(F16, F32, Rounding::HalfAway, |x| x * x * x).unwrap();
    assert_eq!(*cubed.run::<f32>(plain(&[-1.5, 4.0].map(f16::from_f32))).unwrap(), [-3.375, 64.0]);
}
