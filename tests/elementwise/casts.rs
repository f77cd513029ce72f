//! Calls on f64, integers and bool, and between those and the other dtypes, against an oracle in i128.

use fastrand::Rng;
use kernels::DType::{self, *};
use kernels::elementwise::{Mode, Operand, apply, plain, scalar};
use kernels::{Dyn, Error, Expression, Tensor};

use crate::cast_case::{CastCase, DTYPES, Value, promote, read_values};
use crate::check::{self, list_options};
use crate::oracle;

kernels::specs!("tests/elementwise/casts.toml");

const INTEGER_MODES: &str = "CONVERT QRELU QABS QNEGATE QCEIL QFLOOR QROUND QADD QSUB QMUL QFLOOR_DIV QMOD QMAX \
    QMIN QLT QLEQ QEQ QPOW QFUSE_ADD_RELU QABS_GRAD QSWITCH_GT0 QFUSE_MUL_ADD3 QCOND_LEQ_MOV QCOND_LT_MOV LT LEQ EQ NEQ";

fn is_real(dtype: DType) -> bool {
    dtype.is_float() || dtype.name().starts_with('q')
}

/// The result of `mode` on integers of `dtype`, before it wraps.
fn evaluate_integers(mode: &str, dtype: DType, [x, y, w]: [i128; 3]) -> i128 {
    let or_zero = |condition: bool, value: i128| if condition { value } else { 0 };
    match mode {
        "CONVERT" | "QCEIL" | "QFLOOR" | "QROUND" => x,
        "QRELU" => x.max(0),
        "QABS" => x.abs(),
        "QNEGATE" => -x,
        "QADD" => x + y,
        "QSUB" => x - y,
        "QMUL" => x.wrapping_mul(y),
        "QFLOOR_DIV" | "QMOD" if y == 0 => 0,
        "QFLOOR_DIV" => (x * y.signum()).div_euclid(y.abs()),
        "QMOD" => x % y,
        "QMAX" => x.max(y),
        "QMIN" => x.min(y),
        "QLT" | "LT" => (x < y).into(),
        "QLEQ" | "LEQ" => (x <= y).into(),
        "QEQ" | "EQ" => (x == y).into(),
        "NEQ" => (x != y).into(),
        "QPOW" if y < 0 => or_zero(x.abs() == 1, if y % 2 == 0 { 1 } else { x }),
        "QPOW" => x.wrapping_pow(y as u32).wrapping_mul(
            x.wrapping_pow(1 << 16).wrapping_pow(1 << 16).wrapping_pow((y >> 32) as u32),
        ),
        "QFUSE_ADD_RELU" => Value::Integer(x + y).convert(dtype).to_i128().max(0),
        "QABS_GRAD" if x > 0 => y,
        "QABS_GRAD" => -y,
        "QSWITCH_GT0" => or_zero(x > 0, y),
        "QFUSE_MUL_ADD3" => x.wrapping_mul(y).wrapping_add(w),
        "QCOND_LEQ_MOV" => or_zero(x <= y, w),
        "QCOND_LT_MOV" => or_zero(x < y, w),
        _ => panic!("the oracle does not implement {mode}"),
    }
}

/// The two ends of the range of acceptable results for `operands`.
fn compute_expected(case: &CastCase, operands: &[Value]) -> [Value; 2] {
    let (mode, out) = (case.mode.name(), case.out);
    let has_integer_formula = INTEGER_MODES.split(' ').any(|name| name == mode);
    let common = case.get_common_dtype();
    let dtype = match promote(common, out) {
        _ if mode == "CONVERT" && !is_real(common) && !out.name().starts_with('q') => common,
        _ if is_real(common) && !is_real(out) => promote(common, common).unwrap(),
        None if common == U64 => U64,
        promoted => promoted.unwrap_or(I64),
    };
    let results = if !is_real(dtype) && has_integer_formula {
        let dtype = if dtype == Bool { U8 } else { dtype };
        let operands =
            [0, 1, 2].map(|index| operands.get(index).map_or(0, |value| value.to_i128()));
        [Value::Integer(evaluate_integers(mode, dtype, operands)).convert(dtype); 2]
    } else {
        let operands = Vec::from_iter(operands.iter().map(|value| value.to_f64()));
        let result = match dtype {
            F32 | F16 | Bf16 => oracle::evaluate_in::<f32>(mode, &operands),
            _ => oracle::evaluate_in::<f64>(mode, &operands),
        };
        oracle::to_range(result).map(Value::Real)
    };
    results.map(|value| case.clamp.map_or(value, |limits| value.clamp(limits, out)).convert(out))
}

fn check_case(case: &CastCase) {
    let tensors = case.create_tensors();
    let call = case.call(&kernels::Host, &tensors);
    let mut results =
        list_options().filter_map(|options| match call.clone().options(options).run::<Dyn>() {
            Err(Error::NotSpecialized { .. }) => None,
            result => Some(read_values(
                &result.unwrap_or_else(|error| panic!("{case}: {error}")),
                case.out,
            )),
        });
    let actual = results.next().unwrap();
    assert!(results.all(|other| other == actual), "{case}: the paths or SIMD levels differ");
    for (index, actual) in actual.into_iter().enumerate() {
        let operands =
            Vec::from_iter(case.operands.iter().map(|(_, values)| values[index % values.len()]));
        let [low, high] = compute_expected(case, &operands);
        let has_tolerance = oracle::evaluate_transcendental(case.mode.name(), 0.0, 0.0).is_some();
        let is_in_range = (low != high || has_tolerance && is_real(case.out))
            && (low.to_f64()..=high.to_f64()).contains(&actual.to_f64());
        // A range around 0 converts to true at both ends.
        let is_zero = case.out == Bool && has_tolerance;
        assert!(
            actual == low || actual == high || is_in_range || is_zero && actual.to_f64() == 0.0,
            "{case}: {operands:?} gave {actual:?}, not {low:?} to {high:?}"
        );
    }
}

/// The tuples that `check::list_tuples` lacks, with a quantized dtype of each width.
pub fn list_tuples() -> Vec<(Mode, DType, DType)> {
    let mut tuples = Vec::new();
    for mode in Mode::all().into_iter().filter(|mode| mode.signature().rest.is_none()) {
        let fixed_output = mode.signature().out;
        let outs = if fixed_output.is_some() { fixed_output.as_slice() } else { &DTYPES };
        for dtype in DTYPES {
            let is_covered = |out| {
                check::list_dtypes(mode).contains(&dtype)
                    && (fixed_output.is_some() || is_real(out) && out != F64)
            };
            tuples.extend(
                outs.iter().filter(|&&out| !is_covered(out)).map(|&out| (mode, dtype, out)),
            );
        }
    }
    tuples
}

#[test]
fn every_tuple_matches_the_oracle() {
    let mut rng = Rng::with_seed(30);
    for (mode, dtype, out) in list_tuples() {
        // The longest has several blocks of the generic path in any lane type.
        let is_common = mode == Mode::CONVERT || dtype == out || mode.signature().out.is_some();
        for len in [rng.usize(1..100), 2100].into_iter().take(1 + usize::from(is_common)) {
            check_case(&CastCase::random(mode, &[dtype; 3], out, len, &mut rng));
        }
    }
}

#[test]
fn every_pair_of_dtypes_is_promoted() {
    let mut rng = Rng::with_seed(31);
    for (x, y) in DTYPES.into_iter().flat_map(|x| DTYPES.map(|y| (x, y))) {
        let Some(common) = promote(x, y) else { continue };
        for (mode, out) in [
            (Mode::QSUB, common),
            (Mode::QFLOOR_DIV, common),
            (Mode::LT, Bool),
            (Mode::QATAN2, F64),
        ] {
            let case = CastCase::random(mode, &[x, y], out, 700, &mut rng);
            check_case(&case);
            if mode == Mode::QSUB && !x.name().starts_with('q') {
                let tensors = case.create_tensors();
                let call = apply(mode, case.create_operands::<kernels::Host>(&tensors));
                assert_eq!(call.dtype(), Ok(common), "{case}");
            }
        }
    }
}

#[test]
fn eight_bit_division_and_powers_are_exact_on_all_pairs() {
    for (mode, dtype) in [Mode::QFLOOR_DIV, Mode::QMOD, Mode::QPOW]
        .into_iter()
        .flat_map(|mode| [(mode, I8), (mode, U8)])
    {
        let operand = |shift: u32| {
            (
                dtype,
                Vec::from_iter(
                    (0..1 << 16).map(|bits| Value::Integer(bits >> shift).convert(dtype)),
                ),
            )
        };
        check_case(&CastCase {
            mode,
            operands: vec![operand(0), operand(8)],
            out: dtype,
            clamp: None,
        });
    }
}

#[test]
fn floor_division_of_i32_by_a_scalar_is_exact() {
    let mut rng = Rng::with_seed(12);
    let powers = (0..31).flat_map(|exponent| [-1, 0, 1].map(|offset| (1 << exponent) + offset));
    for divisor in powers.chain([-7, 7, 1000, i32::MIN, i32::MAX]) {
        // The multiplier's error is largest next to the multiples of largest magnitude.
        let multiple = i32::MAX - i32::MAX.checked_rem(divisor).unwrap_or(0);
        let mut x =
            vec![i32::MIN, i32::MAX, 0, -1, multiple, multiple - 1, -multiple, -multiple - 1];
        x.resize_with(rng.usize(512..550), || rng.i32(..) >> rng.u32(..31));
        x.reverse();
        let divide = |&x: &i32| (f64::from(x) / f64::from(divisor)).floor() as i32;
        let expected = Vec::from_iter(x.iter().map(|x| if divisor == 0 { 0 } else { divide(x) }));
        for level in kernels::SimdLevel::available() {
            let call = apply(Mode::QFLOOR_DIV, [plain(&x), scalar(divisor)])
                .options(kernels::Options { simd: Some(level), ..Default::default() });
            assert_eq!(*call.run::<i32>().unwrap(), expected, "divisor {divisor} on {level}");
        }
    }
}

#[test]
fn scalars_equal_arrays_of_the_dtype_that_they_take() {
    fn assert_equal(mode: Mode, x: Operand<'_>, scalar: Operand<'_>, array: Operand<'_>) {
        for is_swapped in [false, true] {
            let run = |other: &Operand<'_>| {
                let mut operands = [x.clone(), other.clone()];
                operands.rotate_left(is_swapped.into());
                apply(mode, operands).run::<Dyn>().unwrap()
            };
            assert_eq!(run(&scalar), run(&array), "{mode} of {x:?} and {array:?}");
        }
    }
    let half = kernels::f16::from_f32;
    for len in [3, 5000] {
        let bytes = Tensor::from_fn(&[len], |index| index as u8).unwrap();
        let halves = Tensor::from_fn(&[len], |index| half(index as f32 * 0.1)).unwrap();
        let longs = Tensor::from_fn(&[len], |index| u64::MAX - index as u64).unwrap();
        let flags = Tensor::from_fn(&[len], |index| index % 3 == 0).unwrap();
        assert_equal(Mode::QSUB, plain(&bytes), scalar(200i64), plain(&[200u8]));
        assert_equal(Mode::QMUL, plain(&bytes), scalar(0.1f64), plain(&[0.1f64]));
        assert_equal(Mode::QTRUE_DIV, plain(&bytes), scalar(-300), plain(&[-300f64]));
        assert_equal(Mode::LT, plain(&bytes), scalar(-1), plain(&[-1i64]));
        assert_equal(Mode::EQ, plain(&halves), scalar(0.1), plain(&[half(0.1)]));
        assert_equal(Mode::QSUB, plain(&longs), scalar(u64::MAX - 1), plain(&[u64::MAX - 1]));
        assert_equal(Mode::QADD, plain(&flags), scalar(2u8), plain(&[2i64]));
        assert_equal(Mode::QMUL, plain(&flags), scalar(true), plain(&[true]));
    }
    assert_eq!(*apply(Mode::QADD, [scalar(1u8), scalar(300)]).run::<i64>().unwrap(), [301]);
    let shifted = apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [plain(&[5i16, 999]), scalar(1)]);
    assert_eq!(*shifted.run::<i8>().unwrap(), [3, 127]);
    let prepared = apply(Mode::QADD, [plain(&[0i8]), scalar(0)]).prepare().unwrap();
    assert_eq!(*prepared.run::<i8>(&[plain(&[1i8, 2]), scalar(7)]).unwrap(), [8, 9]);
    assert!(prepared.run::<i8>(&[plain(&[1i8, 2]), scalar(0.5)]).is_err());
}

#[test]
fn expressions_compute_in_f64_on_f64_and_integers() {
    let expression: Expression = "x0 * x1 + sqrt(x2) / 3".parse().unwrap();
    let x = Vec::from_iter((0..700).map(|index| f64::from(index) * 0.1));
    let y = Vec::from_iter((0..700).map(|index| (1 << 30) + index));
    let actual = apply(expression, [plain(&x), plain(&y), scalar(2)]).run::<f64>().unwrap();
    let expected = x.iter().zip(&y).map(|(x, &y)| x * f64::from(y) + 2f64.sqrt() / 3.0);
    assert_eq!(*actual, Vec::from_iter(expected));
}
