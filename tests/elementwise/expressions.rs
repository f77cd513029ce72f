//! Expressions in place of modes, on the generic path.

use fastrand::Rng;
use kernels::DType::*;
use kernels::elementwise::{Call, Encoding, Mode, Operation, apply, plain, quantized};
use kernels::{Expression, Path, Tensor};
use kernels_spec::Function;
use proptest::prelude::*;

use crate::array::{StridedArray, create_filled_array, is_bitwise_equal};
use crate::check::{Case, F32_DTYPES, list_options};
use crate::layouts::{StoredCase, make_per_channel};
use crate::random_expression::generate_expression;
use crate::views::{any_shape, create_proptest_config};

fn parse_formula(formula: &str) -> Expression {
    formula.parse().unwrap()
}

fn run_case(case: &Case) -> Vec<f64> {
    let stored_case = StoredCase::contiguous(case.clone());
    let mut out = stored_case.out.clone();
    out.run_as_output(&stored_case.call()).unwrap();
    out.values()
}

#[track_caller]
fn assert_bitwise_equal(actual: &[f64], expected: &[f64], case: &Case) {
    assert_eq!(actual.len(), expected.len());
    let mismatch = actual.iter().zip(expected).position(|(&a, &b)| !is_bitwise_equal(a, b));
    assert_eq!(mismatch, None, "{} to {:?}", case.operation, case.out);
}

#[test]
fn every_function_matches_the_oracle() {
    let mut rng = Rng::with_seed(20);
    for function in Function::ALL {
        let operands = Vec::from_iter((0..function.arity()).map(Expression::operand));
        let expression = Expression::call(function.name(), &Vec::from_iter(&operands)).unwrap();
        let case = Case::random(expression, F32, F32, &[&[3000]], &mut rng);
        assert!(case.compute_expected().iter().all(Option::is_some), "{function:?}");
        case.check();
    }
}

#[test]
fn random_expressions_match_the_oracle() {
    let (mut rng, mut finite_count, mut element_count) = (Rng::with_seed(21), 0, 0);
    for index in 0..600 {
        let expression = generate_expression(index % 6 + 1, rng.usize(..16), &mut rng);
        let [dtype, out] =
            [(); 2].map(|()| if rng.bool() { F32 } else { *rng.choice(F32_DTYPES).unwrap() });
        let len = [rng.usize(1..16), rng.usize(65..200), rng.usize(513..1100)][rng.usize(..3)];
        let case = Case::random(expression, dtype, out, &[&[len]], &mut rng);
        case.check();
        let expected = case.compute_expected().into_iter().flatten();
        finite_count += expected.filter(|range| range[0].is_finite()).count();
        element_count += len;
    }
    assert!(4 * finite_count > 3 * element_count, "{finite_count} of {element_count} were checked");
}

proptest! {
    #![proptest_config(create_proptest_config(300))]

    #[test]
    fn random_layouts_match_the_oracle(shape in any_shape(), seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let expression = generate_expression(rng.usize(1..=6), rng.usize(..6), &mut rng);
        let dtype = *rng.choice(F32_DTYPES).unwrap();
        let out = if rng.bool() { dtype } else { *rng.choice(F32_DTYPES).unwrap() };
        let stored_case = StoredCase::random((expression, dtype, out), &shape, &mut rng);
        stored_case.case.check_call(&stored_case.call(), &stored_case.out);
    }
}

#[test]
fn expression_equals_its_mode_bitwise() {
    let mut rng = Rng::with_seed(22);
    for (mode, formula) in [
        (Mode::CONVERT, "x0"),
        (Mode::QRELU, "relu(x0)"),
        (Mode::QABS, "abs(x0)"),
        (Mode::QNEGATE, "-x0"),
        (Mode::QFAST_TANH, "x0 * (x0 * x0 + 27) / (x0 * 9 * x0 + 27)"),
        (Mode::QSIGMOID, "sigmoid(x0)"),
        (Mode::QTANH, "tanh(x0)"),
        (Mode::QEXP, "exp(x0)"),
        (Mode::QLOG, "log(x0)"),
        (Mode::QERFC, "erfc(x0)"),
        (Mode::QADD, "x1 + x0"),
        (Mode::QSUB, "x0 - x1"),
        (Mode::QMUL, "x0 * x1"),
        (Mode::QTRUE_DIV, "x0 / x1"),
        (Mode::QMAX, "max(x0, x1)"),
        (Mode::QMIN, "min(x0, x1)"),
        (Mode::QLT, "x1 > x0"),
        (Mode::QLEQ, "x0 <= x1"),
        (Mode::QEQ, "x0 == x1"),
        (Mode::QPOW, "pow(x0, x1)"),
        (Mode::QFUSE_ADD_RELU, "relu(x0 + x1)"),
        (Mode::QFUSE_ADD_SIGMOID, "sigmoid(x0 + x1)"),
        (Mode::QFUSE_ADD_TANH, "tanh(x0 + x1)"),
        (Mode::QABS_GRAD, "where(x0 > 0, x1, -x1)"),
        (Mode::QSIGMOID_GRAD, "x0 * (1 - x0) * x1"),
        (Mode::QFUSE_MUL_ADD3, "x2 + x0 * x1"),
        (Mode::QCOND_LT_MOV, "where(x0 < x1, x2, 0)"),
    ] {
        for &dtype in F32_DTYPES {
            for out in [dtype, F32] {
                let case = Case::random(mode, dtype, out, &[&[rng.usize(400..700)]], &mut rng);
                let expected = run_case(&case);
                let case = Case { operation: parse_formula(formula).into(), ..case };
                assert_bitwise_equal(&run_case(&case), &expected, &case);
            }
        }
    }
}

/// A scale for each channel, all of them equal, gives the same values with no lookup table.
#[test]
fn tables_equal_direct_evaluation() {
    let mut rng = Rng::with_seed(23);
    let (long, scalar, huge): (&[usize], &[usize], &[usize]) = (&[1, 1100], &[], &[1, 4 << 16]);
    let (planes, bias): (&[usize], &[usize]) = (&[2, 3, 2111], &[3, 1]);
    for (dtype, out, shapes) in [
        (QInt8, QUint8, &[long][..]),
        (QUint8, QInt8, &[scalar, scalar, long, scalar, scalar, scalar]),
        (QInt4, QInt8, &[long, scalar, long]),
        (QInt8, QInt8, &[bias, planes, scalar]),
        (QInt8, QInt16, &[huge, huge]),
        (F16, QInt8, &[scalar, huge]),
    ] {
        for _ in 0..if shapes.contains(&huge) { 2 } else { 10 } {
            let expression = generate_expression(shapes.len(), 5, &mut rng).tanh();
            let case = Case::random(expression, dtype, out, shapes, &mut rng);
            let (mut direct, shape) = (case.clone(), case.shape());
            direct.out.axis = Some(0);
            direct.out.scales = vec![case.out.scales[0]; shape[0]];
            let expected = run_case(&direct);

            let inputs = Vec::from_iter(case.inputs.iter().map(StridedArray::contiguous));
            let call = case.call(inputs.iter().map(StridedArray::operand));
            for options in list_options().filter(|options| options.path == Some(Path::Generic)) {
                let mut out = StridedArray::contiguous(&create_filled_array(&case.out, &shape));
                out.run_as_output(&call.clone().options(options)).unwrap();
                assert_bitwise_equal(&out.values(), &expected, &case);
            }
        }
    }
}

#[test]
fn prepared_expression_outlives_its_source_and_accepts_any_shape() {
    let mut rng = Rng::with_seed(24);
    let encodings = [Encoding::quint8(0.03, 100), Encoding::quint8(0.02, 7)];
    for formula in ["x0 * sigmoid(x0)", "x1 - x0", "gelu(x1) - x0"] {
        let arity = parse_formula(formula).operand_count();
        let prepared = {
            let operands =
                encodings[..arity].iter().map(|&encoding| quantized(&[0u8; 0], encoding));
            apply(parse_formula(formula), operands).prepare().unwrap()
        };
        for shapes in [[&[][..], &[]], [&[3], &[3]], [&[40, 70], &[70]], [&[5000], &[1]]] {
            let generate_values =
                |shape: &&[usize]| Tensor::from_fn(shape, |_| rng.u8(..)).unwrap();
            let arrays = Vec::from_iter(shapes[..arity].iter().map(generate_values));
            let operands =
                arrays.iter().zip(encodings).map(|(values, encoding)| quantized(values, encoding));
            let expected = apply(parse_formula(formula), operands).run::<u8>().unwrap();
            assert_eq!(
                prepared.run::<u8>(&Vec::from_iter(arrays.iter().map(plain))).unwrap(),
                expected,
                "{formula}"
            );
        }
    }
}

#[test]
fn every_operand_keeps_its_per_channel_scales() {
    let mut rng = Rng::with_seed(25);
    // The second shape has planes that run with per-tensor parameters.
    for shape in [[5, 7, 9], [3, 4, 400]] {
        let mut case =
            Case::random(parse_formula("x2 / x0 - x1"), QInt8, QUint8, &[&shape], &mut rng);
        let array_types =
            case.inputs.iter_mut().map(|input| &mut input.array_type).chain([&mut case.out]);
        for (index, array_type) in array_types.enumerate() {
            make_per_channel(array_type, &shape, index % 2, &mut rng);
        }
        case.check();
    }
}

#[test]
fn unread_operand_gives_its_shape_and_the_default_encoding() {
    let operands =
        [quantized(&[9i8; 3], Encoding::qint8(0.5)), quantized(&[4i8], Encoding::qint8(1.0))];
    assert_eq!(*apply(-Expression::operand(1), operands).run::<i8>().unwrap(), [-8; 3]);
}

#[test]
fn largest_expression_runs() {
    // Each term needs a register until the subtractions start.
    let x = Expression::operand(0);
    let terms = (1..=340).map(|index| x.clone() + f64::from(index));
    let expression = terms.reduce(|sum, term| term - sum).unwrap();
    assert!(expression.nodes().len() > Expression::MAX_NODES - 8);
    assert_eq!(*apply(expression, [plain(&[1f32; 700])]).run::<f32>().unwrap(), [170.0; 700]);
}

#[test]
fn cache_distinguishes_more_expressions_than_it_holds() {
    for constant in (0..100).chain(90..100).chain(0..10).map(f64::from) {
        let actual = apply(Expression::operand(0) + constant, [plain(&[1f32])]).run::<f32>();
        assert_eq!(*actual.unwrap(), [1.0 + constant as f32]);
    }
}

#[test]
fn generic_mode_argument_converts_to_an_operation() {
    fn negate(mode: impl Into<Mode>) -> Call<'static> {
        apply(mode, [plain(&[1f32])])
    }
    assert_eq!(*negate(Mode::QNEGATE).run::<f32>().unwrap(), [-1.0]);
    assert_eq!("qadd".parse(), Ok(Operation::Mode(Mode::QADD)));
}
