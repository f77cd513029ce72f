//! The fixed-point fast paths must fall back wherever f32 rounding decides the result.
//!
//! Few values are that close to a tie, so these tests try many, against a faster copy of the
//! oracle.

use fastrand::Rng;
use kernels::elementwise::{Call, Encoding, Mode, Rounding, apply, plain, quantize, quantized};
use kernels::{DType, Element, Options, SimdLevel};

#[derive(Clone, Copy, Debug)]
struct Output {
    scale: f32,
    zero_point: i32,
    rounding: Rounding,
    clamp: Option<[f32; 2]>,
}

impl Output {
    fn random(scale: f32, rng: &mut Rng) -> Self {
        let tie = |rng: &mut Rng| (rng.i32(0..100) as f32 + 0.5) * scale;
        Self {
            scale,
            zero_point: [0, 255, 128, rng.i32(0..256)][rng.usize(..4)],
            rounding: if rng.bool() { Rounding::HalfAway } else { Rounding::HalfEven },
            clamp: (rng.u8(..8) == 0).then(|| [-tie(rng), tie(rng)]),
        }
    }

    /// Quantizes `value` to quint8. The qint8 result is 128 less.
    fn quantize_unsigned(self, value: f32) -> u8 {
        let [low, high] = self.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let scaled = f64::from((value.max(low).min(high) / self.scale).clamp(-300.0, 300.0));
        let rounded = match self.rounding {
            Rounding::HalfAway => (scaled + 0.5f64.copysign(scaled)) as i32,
            // Past 2⁵² an f64 has no fraction.
            Rounding::HalfEven => (scaled + 6e15 - 6e15) as i32,
        };
        (rounded + self.zero_point).clamp(0, 255) as u8
    }

    fn configure(self, call: Call<'_>, is_signed: bool, level: SimdLevel) -> Call<'_> {
        let call = call.output(encoding(is_signed, self.scale, self.zero_point));
        let options = Options { simd: Some(level), serial: true, path: None };
        let call = call.rounding(self.rounding).options(options);
        self.clamp.map_or(call.clone(), |[low, high]| call.clamp(low.into(), high.into()))
    }
}

/// `zero_point` is in the quint8 range.
fn encoding(is_signed: bool, scale: f32, zero_point: i32) -> Encoding<'static> {
    match is_signed {
        true => Encoding::new(DType::QInt8, scale, zero_point - 128),
        false => Encoding::quint8(scale, zero_point),
    }
}

fn run_as_unsigned(call: &Call<'_>) -> Vec<u8> {
    match call.dtype().unwrap() {
        DType::QInt8 => call
            .run::<i8>()
            .unwrap()
            .iter()
            .map(|&quantized_value| quantized_value as u8 ^ 0x80)
            .collect(),
        _ => call.run::<u8>().unwrap().into_vec(),
    }
}

fn check_all_pairs(mode: Mode, formula: impl Fn(f32, f32) -> f32) {
    let mut rng = Rng::with_seed(9);
    let unsigned =
        [0, 8].map(|shift| Vec::from_iter((0..1 << 16).map(|index| (index >> shift) as u8)));
    let signed = unsigned.each_ref().map(|values| {
        Vec::from_iter(values.iter().map(|quantized_value| (quantized_value ^ 0x80).cast::<i8>()))
    });
    for iteration in 0..500 {
        // Scales with few decimal digits produce sparse ties, which are the hardest to detect.
        let digits = 10f32.powi(rng.i32(1..7));
        let [x, y, out] = [(); 3].map(|()| (rng.f32() * digits + 1.0).floor() / digits);
        let magnitude =
            [1.0, 0.1, 1e-22, 1e-37, 1e18, 1e37][rng.usize(..if iteration < 60 { 6 } else { 2 })];
        let scale_ratio =
            2f32.powi(rng.i32(-4..5)) * if mode == Mode::QMUL { 100.0 * magnitude } else { 1.0 };
        let out = Output::random((out * scale_ratio * magnitude).clamp(1e-45, 1e36), &mut rng);
        let inputs = [x, y].map(|scale| (scale * magnitude, rng.i32(0..256)));

        let dequantize = |index: usize, quantized_value: u8| {
            (i32::from(quantized_value) - inputs[index].1) as f32 * inputs[index].0
        };
        let pairs = unsigned[0].iter().zip(&unsigned[1]);
        let expected =
            Vec::from_iter(pairs.map(|(&x, &y)| {
                out.quantize_unsigned(formula(dequantize(0, x), dequantize(1, y)))
            }));
        let (reads_signed, writes_signed) = (rng.bool(), rng.bool());
        let operands =
            [0, 1].map(|index| match encoding(reads_signed, inputs[index].0, inputs[index].1) {
                input_encoding if reads_signed => quantized(&signed[index], input_encoding),
                input_encoding => quantized(&unsigned[index], input_encoding),
            });
        for level in SimdLevel::available() {
            let call = out.configure(apply(mode, operands.clone()), writes_signed, level);
            assert!(
                run_as_unsigned(&call) == expected,
                "{mode:?} of {inputs:?} to {out:?} in {level}"
            );
        }
    }
}

#[test]
fn binary_modes_are_exact_on_all_pairs_at_many_scales() {
    check_all_pairs(Mode::QADD, |x, y| x + y);
    check_all_pairs(Mode::QSUB, |x, y| x - y);
    check_all_pairs(Mode::QFUSE_ADD_RELU, |x, y| if x + y <= 0.0 { 0.0 } else { x + y });
    check_all_pairs(Mode::QMUL, |x, y| x * y);
    check_all_pairs(Mode::QMAX, f32::max);
    check_all_pairs(Mode::QMIN, f32::min);
}

/// Each value gets its own call, because the fast path abandons a chunk with many fallbacks.
#[test]
fn quantize_is_exact_near_every_tie() {
    let (mut rng, mut quantized_values) = (Rng::with_seed(13), [0u8; 512]);
    let extreme = [1e-45, 1e-38, 9e-16, 1e-15, 9e14, 1e36, 1.0, 2f32.next_down()];
    for iteration in 0..200 {
        let ordinary = (0.5 + rng.f32()) * 2f32.powi(rng.i32(-20..20));
        let out = Output::random(extreme.get(iteration).copied().unwrap_or(ordinary), &mut rng);
        let ties = (-1..256)
            .map(|quantized_value| ((quantized_value - out.zero_point) as f32 + 0.5) * out.scale);
        let near_ties =
            ties.flat_map(|tie| (-2..=2).map(move |ulps| tie.to_bits().wrapping_add_signed(ulps)));
        let special =
            [f32::NAN, f32::MAX, f32::NEG_INFINITY, -0.0, 4e4 * out.scale, -4e4 * out.scale];
        let values = Vec::from_iter(near_ties.map(f32::from_bits).chain(special));
        for level in SimdLevel::available() {
            let call = out.configure(quantize(&values, DType::F32.into()), false, level);
            let prepared = call.prepare().unwrap();
            for &value in &values {
                prepared.run_into(&[plain(&[value; 512])], &mut quantized_values).unwrap();
                assert!(
                    quantized_values == [out.quantize_unsigned(value); 512],
                    "{value} to {out:?} in {level}"
                );
            }
        }
    }
}
