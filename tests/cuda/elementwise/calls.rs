//! Broadcasting, strides, per-channel encodings, in-place calls and argument errors.

use fastrand::Rng;
use kernels::DType::*;
use kernels::cuda::{Stream, Tensor};
use kernels::elementwise::cuda::{in_place, plain, quantized, scalar};
use kernels::elementwise::{Encoding, Mode, Packing, on};
use kernels::{Error, Result};

use super::check::{Case, generate_array, generate_type};
use super::device::assert_matches_cpu;
use super::layouts::{StoredCase, generate_tuple, make_per_block, make_per_channel};
use crate::emulator::{self, Event};
use crate::harness;

fn generate_shape(rng: &mut Rng) -> Vec<usize> {
    let len = |rng: &mut Rng| match rng.u8(..40) {
        0 => 0,
        1..25 => rng.usize(1..8),
        25..32 => 16 * rng.usize(1..4),
        32..38 => rng.usize(8..70),
        _ => rng.usize(250..9000),
    };
    let shapes = std::iter::repeat_with(|| Vec::from_iter((0..rng.usize(..6)).map(|_| len(rng))));
    { shapes }
        .find(|shape| shape.iter().map(|&len| len.max(1)).product::<usize>() < 40_000)
        .unwrap()
}

fn get_error_message<T>(result: Result<T>) -> String {
    result.err().expect("an error").to_string()
}

on_each_device! {
    fn random_layouts_match_cpu_bitwise(stream: &Stream) {
        let mut rng = Rng::with_seed(4);
        let mut tuples = vec![
            (Mode::QSUB, QInt8, QUint8),
            (Mode::QMUL, QInt4, QInt4),
            (Mode::QTANH, QUint4, F16),
            (Mode::CONVERT, F32, QUint4),
            (Mode::QCOND_LT_MOV, F16, F16),
            (Mode::FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT16x16x16x8, I16, I8),
        ];
        let is_sampled = harness::get_case_stride(stream, 2) > 1;
        tuples.extend((0..if is_sampled { 0 } else { 30 }).map(|_| generate_tuple(&mut rng)));
        for tuple in tuples.repeat(60) {
            let stored_case = StoredCase::random(tuple, &generate_shape(&mut rng), &mut rng);
            // Each combination of dtypes and of per-channel operands compiles a separate kernel.
            let is_mixed = tuple.0.signature().rest.is_none()
                && stored_case.inputs.iter().any(|input| input.array_type.dtype != tuple.1);
            let mut array_types =
                stored_case.inputs.iter().chain([&stored_case.out]).map(|input| &input.array_type);
            if !is_sampled || !is_mixed && array_types.all(|array_type| array_type.axis.is_none()) {
                assert_matches_cpu(stream, &stored_case);
            }
        }
    }

    fn blocks_and_mixed_dtypes_match_cpu_bitwise(stream: &Stream) {
        let mut rng = Rng::with_seed(9);
        for (shape, axis, block_size) in [(&[5, 67][..], 1, 32), (&[3, 7, 5], 1, 3), (&[1001], 0, 7), (&[9, 16], 0, 2)].repeat(3) {
            let mut case = Case::random(Mode::QSUB, F32, QInt4, &[shape], &mut rng);
            case.inputs[1] = generate_array(generate_type(QUint4, &mut rng), shape, &mut rng);
            for array_type in [&mut case.inputs[1].array_type, &mut case.out] {
                make_per_block(array_type, shape, axis, Some(block_size + rng.usize(..2)), &mut rng);
                array_type.packing = if rng.bool() { Packing::Rows } else { Packing::Flat };
            }
            assert_matches_cpu(stream, &StoredCase::contiguous(case));
        }
    }

    fn every_operand_accepts_per_channel_encoding(stream: &Stream) {
        let mut rng = Rng::with_seed(5);
        for dtype in [QInt4, QUint4, QInt8, QUint8, QInt32] {
            for shape in [[5, 7, 9, 11], [3, 4, 8, 12]].repeat(3) {
                let mut case =
                    Case::random(Mode::QFUSE_MUL_ADD3, dtype, dtype, &[&shape], &mut rng);
                let array_types = case
                    .inputs
                    .iter_mut()
                    .map(|input| &mut input.array_type)
                    .chain([&mut case.out]);
                array_types.enumerate().for_each(|(axis, array_type)| {
                    make_per_channel(array_type, &shape, axis, &mut rng)
                });
                assert_matches_cpu(stream, &StoredCase::contiguous(case));
            }
        }
    }

    fn prepared_call_accepts_any_shape(stream: &Stream) {
        let encoding = Encoding::per_channel(QInt8, 0, &[0.5, 2.0], &[1, -1]);
        let quantized_values =
            Tensor::upload(stream, &[3i8, -3, 1, 3]).unwrap().reshape(&[2, 2]).unwrap();
        let call = on(stream).dequantize(quantized(&quantized_values, encoding));
        assert_eq!(
            call.explain().unwrap().key.to_string(),
            "family=elementwise device=cuda op=CONVERT dtype=qint8 out=f32"
        );
        let prepared = call.prepare().unwrap();
        let run = |view| prepared.run::<f32>(&[plain(view)])?.download();
        assert_eq!(*run(quantized_values.view()).unwrap(), [1.0, -2.0, 4.0, 8.0]);
        assert_eq!(*run(quantized_values.strided(&[2], &[2], 1).unwrap()).unwrap(), [-2.0, 8.0]);
        let too_many = [vec![plain(&quantized_values); 6], vec![in_place(&[2], encoding)]].concat();
        assert!(get_error_message(prepared.run::<f32>(&too_many)).contains("1 for CONVERT"));
        assert!(
            get_error_message(run(quantized_values.strided(&[3], &[1], 0).unwrap()))
                .contains("2 channels on axis 0")
        );
    }

    fn errors_name_the_invalid_argument(stream: &Stream) {
        let x = Tensor::<f32>::zeros(stream, &[1 << 9]).unwrap();
        let mut short = Tensor::<f32>::zeros(stream, &[3]).unwrap();
        let copy = on(stream).apply(Mode::CONVERT, [plain(&x)]);
        std::assert_matches!(copy.run::<i8>(), Err(Error::Dtype { argument: "out", .. }));
        std::assert_matches!(copy.run_into(&mut short), Err(Error::Shape { argument: "out", .. }));
        assert!(
            get_error_message(
                on(stream).apply(Mode::QADD, [plain(&x), plain(&short)]).run::<f32>()
            )
            .contains("broadcasts")
        );
        assert!(
            get_error_message(on(stream).apply(Mode::QADD, [plain(&x)]).run::<f32>())
                .contains("2 for QADD")
        );
        assert!(
            get_error_message(on(stream).quantize(&x, Encoding::qint8(0.0)).run::<i8>())
                .contains("finite and positive")
        );
        assert!(
            get_error_message(on(stream).apply(Mode::QABS, [in_place(&[3], F32)]).run::<f32>())
                .contains("run_into")
        );
        let rank_9_view = x.strided(&[2; 9], &[1, 2, 4, 8, 16, 32, 64, 128, 256], 0).unwrap();
        assert!(
            get_error_message(on(stream).apply(Mode::QABS, [plain(rank_9_view)]).run::<f32>())
                .contains("at most 8 axes")
        );

        let on_other_device = Tensor::<f32>::zeros(&harness::emulator(1), &[1]).unwrap();
        assert!(
            get_error_message(
                on(stream).apply(Mode::QADD, [plain(&x), plain(&on_other_device)]).run::<f32>()
            )
            .starts_with("operand 1")
        );
    }
}

/// On a GPU, a failed assertion would end every later test of the process.
#[test]
fn invalid_shift_fails_an_assertion_without_writing_output() {
    let stream = &harness::emulator(0);
    let values = Tensor::upload(stream, &[100i8; 1000]).unwrap();
    let shift =
        |shifts| on(stream).apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [plain(&values), shifts]);
    for (invalid_shift, bad_index) in [(8, 0), (-1, 999), (100, 300)] {
        let mut shifts = [7i8; 1000];
        shifts[bad_index] = invalid_shift;
        let shifts = Tensor::upload(stream, &shifts).unwrap();
        let mut out = Tensor::<i8>::zeros(stream, &[1000]).unwrap();
        let call =
            on(stream).apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [plain(&values), plain(&shifts)]);
        let message = get_error_message(call.run_into(&mut out));
        assert!(
            message.contains("a failed assertion") && message.contains("shift: out of range"),
            "{message}"
        );
        assert_eq!(*out.download().unwrap(), [0; 1000]);
    }
    assert_eq!(
        get_error_message(shift(scalar(8)).run::<i8>()),
        "shift: expected 0..=7 for 8-bit values, found 8"
    );
}

#[test]
fn cached_scales_follow_their_values_across_streams_and_evictions() {
    let streams = [0, 0, 1].map(harness::emulator);
    let inputs = streams.each_ref().map(|stream| Tensor::upload(stream, &[1i8, 2]).unwrap());
    // More encodings than the cache holds, and then the first ones again.
    for index in (1..400).chain(1..4) {
        for (stream, x) in streams.iter().zip(&inputs) {
            for zero_point in [0, 1] {
                let (scales, zero_points) = ([0.5, index as f32], [zero_point]);
                let operand = quantized(x, Encoding::per_channel(QInt8, 0, &scales, &zero_points));
                let expected = [0.5 * (1 - zero_point) as f32, (index * (2 - zero_point)) as f32];
                assert_eq!(
                    *on(stream).dequantize(operand).run::<f32>().unwrap().download().unwrap(),
                    expected
                );
            }
        }
    }
}

#[test]
fn calls_do_not_synchronize() {
    let stream = &harness::emulator(0);
    let x = Tensor::upload(stream, &[1i8, 2]).unwrap();
    let call =
        on(stream).dequantize(quantized(&x, Encoding::per_channel(QInt8, 0, &[0.5, 2.0], &[0])));
    let shift = on(stream).apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [plain(&x), plain(&x)]);
    let events =
        emulator::record_events(|| drop((call.run::<f32>().unwrap(), shift.run::<i8>().unwrap())));
    assert!(!events.is_empty() && !events.contains(&Event::Synchronize), "{events:?}");
}

mod too_large_for_32_bits {
    use super::*;

    #[test]
    #[ignore = "needs a GPU, and writes 4 GiB"]
    fn gpu() -> Result<()> {
        let (stream, row_count) = (harness::gpu(), (1 << 32) / 3 + 5);
        let row = Tensor::upload(&stream, &[1.0f32, 2.0, 3.0])?;
        let call =
            on(&stream).quantize(row.strided(&[row_count, 3], &[0, 1], 0)?, Encoding::qint8(1.0));
        assert!(call.run::<i8>()?.download()?.chunks(3).all(|row| row == [1, 2, 3]));
        Ok(())
    }
}
