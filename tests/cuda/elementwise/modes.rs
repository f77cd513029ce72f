//! The results of each mode. The emulator compiles each kernel, so it runs only a sample.

use fastrand::Rng;
use kernels::DType::{self, *};
use kernels::cuda::Stream;
use kernels::elementwise::{Mode, Rounding, on};
use kernels::registry::Key;

use super::array::{Array, ArrayType};
use super::case::Vector;
use super::check::{Case, list_tuples};
use super::device::{DeviceArray, assert_matches_cpu};
use super::layouts::StoredCase;
use crate::harness;
use crate::vectors::Vectors;

kernels::modes! {
    /// Calls the library functions that no built-in mode uses.
    pub MathFunctions(x, y) = x.exp().sqrt().round_ties_even().copysign(y);
}

pub fn create_f32_array(values: impl IntoIterator<Item = f32>) -> Array {
    let values = Vec::from_iter(values.into_iter().map(f64::from));
    Array { array_type: ArrayType::new(F32, 1.0, 0), shape: vec![values.len()], values }
}

/// Draws a special value, a random bit pattern, or a float of typical magnitude.
pub fn generate_float(rng: &mut Rng) -> f32 {
    const SPECIAL: [f32; 8] = [0.0, 1.0, 2.0, 0.5, 1e-42, f32::MAX, f32::INFINITY, f32::NAN];
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    match rng.u8(..8) {
        0 => sign * SPECIAL[rng.usize(..SPECIAL.len())],
        1 | 2 => f32::from_bits(rng.u32(..)),
        _ => sign * rng.f32() * 2f32.powi(rng.i32(-2..8)),
    }
}

on_each_device! {
    fn matches_golden_vectors(stream: &Stream) {
        let Some(vectors) = Vectors::read("elementwise") else { return };
        for fields in vectors.cases.iter().step_by(harness::get_case_stride(stream, 41)) {
            let vector = Vector::read(&vectors, fields);
            let inputs =
                Vec::from_iter(vector.inputs.iter().map(|input| DeviceArray::new(stream, input)));
            let call = on(stream)
                .apply(vector.mode, inputs.iter().map(DeviceArray::operand))
                .output(vector.expected.array_type.encoding());
            assert_eq!(call.shape().unwrap(), vector.expected.shape, "{}", fields["id"]);
            vector.compare(
                &DeviceArray::new(stream, &vector.create_output()).run_as_output(&call).unwrap(),
                stream,
            );
        }
    }

    fn tuples_match_cpu_bitwise(stream: &Stream) {
        let mut rng = Rng::with_seed(1);
        let tuples = list_tuples().into_iter().filter(|&(mode, dtype, out)| {
            mode == Mode::CONVERT || mode.signature().out.is_some() || dtype == out
        });
        for (mode, dtype, out) in tuples.step_by(harness::get_case_stride(stream, 67)) {
            let case = Case::random(mode, dtype, out, &[&[rng.usize(300..5000)]], &mut rng);
            assert_matches_cpu(stream, &StoredCase::contiguous(case));
        }
    }

    fn math_functions_match_cpu_bitwise(stream: &Stream) {
        let mut rng = Rng::with_seed(2);
        let sample = [
            Mode::QSIN,
            Mode::QPOW,
            Mode::QMOD,
            Mode::QERFCINV,
            Mode::QLOG_SUM_EXP,
            MathFunctions.into(),
        ];
        let all_modes =
            Vec::from_iter(Mode::all().into_iter().filter(|mode| mode.signature().out.is_none()));
        for &mode in if harness::get_case_stride(stream, 2) == 1 { &all_modes[..] } else { &sample }
        {
            let inputs = (0..mode.arity())
                .map(|_| create_f32_array((0..50_000).map(|_| generate_float(&mut rng))));
            let case = Case::new(mode, inputs.collect(), ArrayType::new(F32, 1.0, 0));
            assert_matches_cpu(stream, &StoredCase::contiguous(case));
        }
    }

    /// Kernels divide by multiplying with the reciprocal and correcting by the remainder, unless
    /// the scale is extreme.
    fn division_by_output_scale_is_exact(stream: &Stream) {
        let mut rng = Rng::with_seed(3);
        let extreme = [1e-45, 1e-38, 9e-13, 1e-12, 1e12, 2e12, f32::MAX, 2f32.next_down()];
        let ordinary =
            Vec::from_iter((0..100).map(|_| (0.5 + rng.f32()) * 2f32.powi(rng.i32(-30..30))));
        for scale in extreme.into_iter().chain(ordinary) {
            let ties = (-130..130).map(|quantized_value| (quantized_value as f32 + 0.5) * scale);
            let near_ties = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
            let values =
                create_f32_array(near_ties.chain((0..300).map(|_| generate_float(&mut rng))));
            for out in [QInt8, QInt32] {
                let rounding = if rng.bool() { Rounding::HalfAway } else { Rounding::HalfEven };
                let case =
                    Case::new(Mode::CONVERT, vec![values.clone()], ArrayType::new(out, scale, 0));
                assert_matches_cpu(stream, &StoredCase::contiguous(Case { rounding, ..case }));
            }
        }
    }
}

fn create_key(mode: Mode, dtype: DType, out: DType) -> Key {
    format!("elementwise device=cuda op={mode:?} dtype={dtype} out={out}").parse().unwrap()
}

/// Cycles through the dtypes across modes, so that every codec is compiled too.
#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_mode() {
    let keys = Mode::all().into_iter().enumerate().map(|(index, mode)| {
        let signature = mode.signature();
        let dtype = |offset: usize| signature.first[offset % signature.first.len()];
        create_key(mode, dtype(index), signature.out.unwrap_or(dtype(index / 2)))
    });
    harness::compile_tuples(keys);
}
