//! The documented error bounds of the SIMD math functions, and bitwise equality across SIMD levels.

use fastrand::Rng;
use kernels::elementwise::{Mode, apply, plain};
use kernels::{Options, SimdLevel};

use crate::oracle;

/// Maximum errors in ULPs, as `Lanes` and `Reals` document them.
const ULP_BOUNDS: [(Mode, f64); 16] = [
    (Mode::QEXP, 2.0),
    (Mode::QLOG, 2.0),
    (Mode::QEXPM1, 2.0),
    (Mode::QLOG1P, 2.0),
    (Mode::QSIGMOID, 3.0),
    (Mode::QTANH, 3.0),
    (Mode::QSIN, 2.0),
    (Mode::QCOS, 2.0),
    (Mode::QASIN, 3.0),
    (Mode::QACOS, 2.0),
    (Mode::QERF, 2.0),
    (Mode::QERFC, 5.0),
    (Mode::QERFINV, 4.0),
    (Mode::QERFCINV, 4.0),
    (Mode::QPOW, 1.0),
    (Mode::QATAN2, 3.0),
];

const SPECIAL: [f32; 12] =
    [0.0, 1e-45, 1e-38, 0.5, 1.0, 2.0, 3.0, 16777216.0, 1e30, f32::MAX, f32::INFINITY, f32::NAN];

fn run(mode: Mode, operands: &[Vec<f32>; 2]) -> Vec<f32> {
    let run_at_level = |level| {
        let options = Options { simd: Some(level), ..Options::default() };
        apply(mode, operands[..mode.arity()].iter().map(plain))
            .options(options)
            .run::<f32>()
            .unwrap()
    };
    let best = run_at_level(SimdLevel::best());
    for level in SimdLevel::available() {
        let is_equal =
            |(a, b): (&f32, &f32)| crate::array::is_bitwise_equal((*a).into(), (*b).into());
        assert!(
            run_at_level(level).iter().zip(best.iter()).all(is_equal),
            "{mode:?} differs in {level}"
        );
    }
    best.into_vec()
}

/// Returns the maximum error in ULPs and the operands that produce it.
fn find_max_error(mode: Mode, operands: &[Vec<f32>; 2]) -> (f64, [f32; 2]) {
    let errors = run(mode, operands).into_iter().enumerate().map(|(index, actual)| {
        let [x, y] = operands.each_ref().map(|values| values.get(index).copied().unwrap_or(0.0));
        let expected = oracle::evaluate_transcendental(mode.name(), x, y).unwrap();
        let error = match expected as f32 {
            rounded if crate::array::is_bitwise_equal(rounded.into(), actual.into()) => 0.0,
            rounded
                if mode == Mode::QSIGMOID && !rounded.is_normal() && actual < f32::MIN_POSITIVE =>
            {
                0.0
            }
            rounded if !rounded.is_finite() || expected == 0.0 || actual.is_nan() => f64::INFINITY,
            _ => {
                (f64::from(actual) - expected).abs()
                    / (expected.abs().log2().floor().max(-126.0) - 23.0).exp2()
            }
        };
        (error, [x, y])
    });
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

/// All pairs of special values, then `count` pairs of typical values and random bit patterns.
fn generate_operands(count: usize) -> [Vec<f32>; 2] {
    let mut rng = Rng::with_seed(7);
    let special = || SPECIAL.into_iter().flat_map(|value| [value, -value]);
    let mut pairs: Vec<_> = special().flat_map(|x| special().map(move |y| (x, y))).collect();
    let mut draw = || match rng.u8(..4) {
        0 => f32::from_bits(rng.u32(..)),
        1 => (rng.f64() * 2.0 - 1.0) as f32,
        2 => 1.0 - (rng.f64() * -24.0).exp2() as f32,
        _ => ((rng.f64() - 0.5) * (rng.f64() * 9.0).exp2()) as f32,
    };
    pairs.extend((0..count).map(|_| (draw(), draw())));
    let (x, y) = pairs.into_iter().unzip();
    [x, y]
}

fn check_bounds(mut measure_error: impl FnMut(Mode) -> (f64, [f32; 2])) {
    let mut are_within_bounds = true;
    for (mode, bound) in ULP_BOUNDS.into_iter().chain([(crate::custom::PlainExp.into(), 2.0)]) {
        let (error, operands) = measure_error(mode);
        println!("{mode:?}: {error:.2} ULP at {operands:?}, of {bound} allowed");
        are_within_bounds &= error <= bound;
    }
    assert!(are_within_bounds);
}

#[test]
fn functions_keep_their_bounds() {
    let operands = generate_operands(400_000);
    check_bounds(|mode| find_max_error(mode, &operands));
}

/// `STRIDE=N` tries only every Nth.
#[test]
#[ignore = "takes about an hour"]
fn functions_keep_their_bounds_on_every_f32() {
    let stride = std::env::var("STRIDE").map_or(1, |stride| stride.parse().unwrap());
    check_bounds(|mode| {
        let mut rng = Rng::with_seed(8);
        let parts = (0..1u32 << 10).map(|part| {
            let x: Vec<_> =
                (0..1 << 22).step_by(stride).map(|low| f32::from_bits(part << 22 | low)).collect();
            let y = x.iter().map(|_| (rng.f32() - 0.5) * (rng.f32() * 12.0 - 4.0).exp2()).collect();
            find_max_error(mode, &[x, y])
        });
        parts.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
    });
}

/// The reference is libm, whose own error is of this order. Python's tests hold the bounds against mpmath.
#[test]
fn f64_functions_match_libm_and_agree_across_levels() {
    let (mut rng, narrow) = (Rng::with_seed(9), generate_operands(60_000));
    let operands = narrow.map(|values| {
        let widen = |(index, value): (usize, f32)| match rng.u8(..8) {
            _ if index < 4 * SPECIAL.len().pow(2) => f64::from(value),
            0 => f64::from_bits(rng.u64(..)),
            _ => f64::from(value) * (1.0 - rng.f64() * 1e-7),
        };
        Vec::from_iter(values.into_iter().enumerate().map(widen))
    });
    for (mode, _) in ULP_BOUNDS.into_iter().chain([(Mode::QMOD, 0.0)]) {
        let call = apply(mode, operands[..mode.arity()].iter().map(plain));
        let run_at_level = |level| {
            call.clone()
                .options(Options { simd: Some(level), ..Options::default() })
                .run::<f64>()
                .unwrap()
        };
        let results = Vec::from_iter(SimdLevel::available().map(run_at_level));
        for (index, &actual) in results[0].iter().enumerate() {
            let arguments = operands.each_ref().map(|values| values[index]);
            let is_equal = |other: f64| crate::array::is_bitwise_equal(actual, other);
            assert!(
                results.iter().all(|result| is_equal(result[index])),
                "{mode} differs at {arguments:?}"
            );
            // The oracle's Newton iteration needs a normal number.
            if mode == Mode::QERFCINV && arguments[0].is_subnormal() {
                continue;
            }
            let (expected, tolerance) = oracle::evaluate_in::<f64>(mode.name(), &arguments);
            assert!(
                is_equal(expected) || actual != expected && (actual - expected).abs() <= tolerance,
                "{mode} of {arguments:?} is {actual:e}, not {expected:e}"
            );
        }
    }
}

#[test]
fn remainders_are_exact() {
    let operands = generate_operands(200_000);
    for (index, actual) in run(Mode::QMOD, &operands).into_iter().enumerate() {
        let (x, y) = (operands[0][index], operands[1][index]);
        assert!(
            crate::array::is_bitwise_equal(actual.into(), (x % y).into()),
            "{x} % {y} is not {actual}"
        );
    }
}

#[test]
fn representable_powers_are_exact() {
    let (x, y): (Vec<f32>, Vec<f32>) =
        (-16..=16).flat_map(|x| (0..=6).map(move |y| (x as f32 / 4.0, y as f32))).unzip();
    let expected: Vec<f32> =
        x.iter().zip(&y).map(|(x, &y)| (0..y as i32).map(|_| x).product()).collect();
    assert_eq!(run(Mode::QPOW, &[x, y]), expected);

    let powers = (2..2000u64).flat_map(|x| {
        (0..54).map_while(move |y| Some((x, y, x.checked_pow(y).filter(|power| power >> 53 == 0)?)))
    });
    let (x, y, expected): (Vec<f64>, Vec<f64>, Vec<f64>) =
        powers.map(|(x, y, power)| (x as f64, f64::from(y), power as f64)).collect();
    assert_eq!(*apply(Mode::QPOW, [plain(&x), plain(&y)]).run::<f64>().unwrap(), expected);
}
