//! Broadcasting, strides, per-channel encodings, in-place calls and parallel tasks.

use fastrand::Rng;
use kernels::DType::{self, *};
use kernels::Path;
use kernels::elementwise::{Mode, Packing, apply, plain};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::check::{Case, F32_DTYPES, generate_type, list_options, list_tuples};
use crate::layouts::{StoredCase, generate_tuple, make_per_block, make_per_channel};
use crate::tuples::enumerate_values;

fn check_layouts(tuple: (Mode, DType, DType), shape: &[usize], rng: &mut Rng) {
    let stored_case = StoredCase::random(tuple, shape, rng);
    stored_case.case.check_call(&stored_case.call(), &stored_case.out);
}

/// A fixed seed. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override the case count and the seed.
pub fn create_proptest_config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

pub fn any_shape() -> impl Strategy<Value = Vec<usize>> {
    let len = prop_oneof![1 => Just(0), 30 => 1..8usize, 8 => 8..70usize, 3 => 250..1200usize];
    let is_small =
        |shape: &Vec<usize>| shape.iter().map(|&len| len.max(1)).product::<usize>() < 12_000;
    prop::collection::vec(len, 0..6).prop_filter("small", is_small)
}

proptest! {
    #![proptest_config(create_proptest_config(3000))]

    #[test]
    fn any_layout_matches_the_oracle(shape in any_shape(), seed: u64) {
        let mut rng = Rng::with_seed(seed);
        check_layouts(generate_tuple(&mut rng), &shape, &mut rng);
    }
}

#[test]
fn arrays_split_into_many_tasks_match_the_oracle() {
    let mut rng = Rng::with_seed(3);
    let tuples = [
        (Mode::QADD, QInt8, QInt8),
        (Mode::QTANH, QUint8, QInt8),
        (Mode::QMUL, QInt4, QInt4),
        (Mode::QCOND_LT_MOV, QUint4, F16),
        (Mode::CONVERT, F32, QUint4),
        (Mode::QPOW, QInt8, QInt8),
        (Mode::QERF, Bf16, Bf16),
        (Mode::LT, I16, Bool),
    ];
    for shape in [&[270_001][..], &[2, 131_073], &[3, 611, 7, 7], &[301, 299, 3]] {
        tuples.iter().for_each(|&tuple| check_layouts(tuple, shape, &mut rng));
    }
}

#[test]
fn every_operand_accepts_per_channel_encoding() {
    let (mut rng, shape) = (Rng::with_seed(4), [5, 7, 9, 11]);
    for dtype in [QInt4, QUint4, QInt8, QUint8, QInt16, QUint16, QInt32] {
        let mut case = Case::random(Mode::QFUSE_MUL_ADD3, dtype, dtype, &[&shape], &mut rng);
        let array_types =
            case.inputs.iter_mut().map(|input| &mut input.array_type).chain([&mut case.out]);
        array_types
            .enumerate()
            .for_each(|(axis, array_type)| make_per_channel(array_type, &shape, axis, &mut rng));
        assert!(!case.check());
    }
}

#[test]
fn per_channel_encodings_match_oracle_in_nchw_and_nhwc() {
    let mut rng = Rng::with_seed(10);
    let layouts = [
        ([5, 60, 7, 7], 1),
        ([2, 3, 23, 29], 1),
        ([4, 3, 150, 160], 1),
        ([9, 31, 33, 3], 3),
        ([5, 4, 9, 300], 3),
    ];
    let tuples = [
        (Mode::CONVERT, F32, QUint8),
        (Mode::CONVERT, QInt8, F32),
        (Mode::CONVERT, QInt32, QInt16),
        (Mode::QADD, QUint8, QInt32),
    ];
    for (shape, axis) in layouts {
        let bias: Vec<_> =
            (0..4).map(|index| if index == axis { shape[axis] } else { 1 }).collect();
        Case::random(Mode::QADD, QInt8, QInt8, &[&shape, &bias], &mut rng).check();
        for (mode, dtype, out) in tuples.repeat(2) {
            let mut case = Case::random(mode, dtype, out, &[&shape], &mut rng);
            let array_types =
                case.inputs.iter_mut().map(|input| &mut input.array_type).chain([&mut case.out]);
            for array_type in array_types.filter(|array_type| array_type.is_quantized()) {
                make_per_channel(array_type, &shape, axis, &mut rng);
            }
            case.check();
        }
    }
}

/// The shapes have several tiles, which start inside blocks and, with flat packing, inside bytes.
#[test]
fn blocks_and_flat_packing_match_oracle_across_tiles() {
    let mut rng = Rng::with_seed(15);
    for (shape, axis, block_size) in [
        (&[70_001][..], 0, Some(33)),
        (&[23, 3001], 1, Some(32)),
        (&[3, 37, 611], 1, Some(5)),
        (&[3, 22_001], 0, Some(2)),
        (&[5, 9001, 3], 1, Some(usize::MAX)),
        (&[3, 70_001], 0, None),
    ] {
        for (dtype, out) in [(F32, QInt4), (QUint4, F16), (QInt4, QUint4), (QUint16, QInt8)] {
            let mut case = Case::random(Mode::CONVERT, dtype, out, &[shape], &mut rng);
            for array_type in [&mut case.inputs[0].array_type, &mut case.out] {
                if array_type.is_quantized() {
                    make_per_block(array_type, shape, axis, block_size, &mut rng);
                    array_type.packing =
                        if rng.u8(..4) == 0 { Packing::Rows } else { Packing::Flat };
                }
            }
            case.check();
        }
    }
}

#[test]
fn operands_of_different_dtypes_match_the_oracle() {
    let mut rng = Rng::with_seed(16);
    for mode in [Mode::QADD, Mode::QSUB, Mode::QMUL, Mode::QMAX, Mode::QMIN, Mode::QPOW] {
        for (x, y, out) in
            [(QInt8, QUint8, QInt8), (QUint8, QInt8, QUint8), (QInt4, QUint8, QUint4)]
        {
            let inputs = [(x, 0), (y, 1)]
                .map(|(dtype, axis)| enumerate_values(generate_type(dtype, &mut rng), axis));
            let case = Case::new(mode, inputs.into(), generate_type(out, &mut rng));
            assert_eq!(case.check(), cfg!(feature = "quantized"));
        }
    }
    for (mode, dtype, out) in list_tuples().into_iter().step_by(7) {
        if mode.signature().rest.is_none() && F32_DTYPES.contains(&dtype) {
            let mut case =
                Case::random(mode, dtype, out, &[&[600], &[rng.usize(..2) * 599 + 1]], &mut rng);
            case.mix_dtypes(&mut rng);
            case.check();
        }
    }
}

#[test]
fn unaligned_output_larger_than_llc_is_correct() {
    let integers = Vec::from_iter((0..9_000_001u32).map(|index| (index % 251) as i16));
    let floats = Vec::from_iter((0..integers.len()).map(|index| (index % 241) as f32));
    let mut out = vec![0.0f32; integers.len() + 1];
    for options in list_options().filter(|options| options.path == Some(Path::Generic)) {
        out.fill(-1.0);
        let call =
            apply(Mode::MUL_INT16xF32xF32, [plain(&integers), plain(&floats)]).options(options);
        call.run_into(&mut out[1..]).unwrap();
        let products = integers.iter().zip(&floats).map(|(&a, b)| f32::from(a) * b);
        assert!(out[0] == -1.0 && out[1..].iter().copied().eq(products));
    }
}
