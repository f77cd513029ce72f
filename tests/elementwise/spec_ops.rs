//! The specializations of ops that this crate's specs define. Tests over all tuples include them.

use fastrand::Rng;
use kernels::DType::*;
use kernels::elementwise::{Operation, apply, plain};
use kernels::registry;
use kernels::{Expression, Path};

use crate::check::Case;
use crate::layouts::StoredCase;

kernels::specs!("tests/elementwise/spec_ops.toml");
kernels::specs!("tests/elementwise/conflicting_op.toml");

#[test]
fn specialization_serves_every_order_of_operands() {
    let mut rng = Rng::with_seed(30);
    for (formula, dtype, out) in [
        ("x0 * sigmoid(x1 - x2)", F32, F32),
        ("sigmoid(x0 - x1) * x2", QInt8, QInt8),
        ("sigmoid(x0 - x1) * x2", QInt4, F16),
        // It does not read x2 or x3.
        ("sigmoid(x0 - x1) * x4", QInt8, QInt8),
        ("0.1 + where(x0 < x1, x2 / x3, x4 - x5)", F32, F32),
        ("0.1 + where(x0 < x1, x2 / x3, x4 - x5)", QInt8, QInt8),
    ] {
        let expression: Expression = formula.parse().unwrap();
        for _ in 0..20 {
            let mut order = Vec::from_iter(0..expression.operand_count());
            rng.shuffle(&mut order);
            let permuted = expression.map_operands(|index| order[index]);
            let shape = [rng.usize(1..4), rng.usize(1..700)];
            let case = Case::random(permuted.clone(), dtype, out, &[&shape], &mut rng);
            assert!(case.check(), "{permuted} is not specialized");
            let stored_case = StoredCase::random((permuted, dtype, out), &shape, &mut rng);
            stored_case.case.check_call(&stored_case.call(), &stored_case.out);
        }
    }
}

#[test]
fn op_name_parses_with_operands_in_the_order_of_its_table() {
    let operation: Operation<'_> = "Test_Gate".parse().unwrap();
    let call = apply(operation, [plain(&[8f32, 8.0]), plain(&[3f32]), plain(&[3f32, 99.0])]);
    assert_eq!(*call.run::<f32>().unwrap(), [4.0, 8.0]);
    let error = "test_gat".parse::<Operation<'_>>().unwrap_err();
    assert_eq!(error.to_string(), "unknown op `test_gat`; did you mean `test_gate`?");
}

#[test]
fn specialization_of_another_formula_with_the_same_name_is_declined() {
    for (factor, path) in [(1.25, Path::Specialized), (1.75, Path::Generic)] {
        let call = apply(Expression::operand(0) * factor, [plain(&[4f32])]);
        let explanation = call.explain().unwrap();
        assert!(explanation.key.has(registry::Field::Op, "test_conflict"), "{explanation}");
        assert_eq!(explanation.path, path);
        assert_eq!(*call.run::<f32>().unwrap(), [4.0 * factor as f32]);
    }
}

#[test]
fn expression_without_an_op_has_a_generic_tuple() {
    let call = apply(Expression::operand(0) * 1.625, [plain(&[4f32])]);
    let explanation = call.explain().unwrap();
    assert_eq!(
        explanation.key.to_string(),
        "family=elementwise device=cpu op=expression dtype=f32 out=f32"
    );
    assert_eq!(explanation.path, Path::Generic);
}
