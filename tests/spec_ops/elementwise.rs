//! The elementwise family's specializations of spec ops.

use kernels::elementwise::{Operation, apply, plain};
use kernels::registry::Field;
use kernels::{Expression, Path, Result};

/// Small integers, on which both formulas are exact.
fn generate_operands<const N: usize>() -> [Vec<f32>; N] {
    let mut rng = fastrand::Rng::with_seed(1);
    std::array::from_fn(|_| (0..77).map(|_| f32::from(rng.i8(-9..=9))).collect())
}

fn assert_specialized_result<const N: usize>(
    operation: Operation<'_>,
    op_name: &str,
    compute_expected: fn([f32; N]) -> f32,
) -> Result<()> {
    let operands = generate_operands::<N>();
    let get_elements = |index| operands.each_ref().map(|operand| operand[index]);
    let expected = Vec::from_iter((0..operands[0].len()).map(get_elements).map(compute_expected));
    let call = apply(operation, operands.iter().map(|operand| plain(&operand[..])));
    let explanation = call.explain()?;
    assert!(explanation.key.has(Field::Op, op_name), "{explanation}");
    assert_eq!(explanation.path, Path::Specialized);
    for path in [Path::Specialized, Path::Generic] {
        assert_eq!(*call.clone().force(path).run::<f32>()?, expected[..], "{path}");
    }
    Ok(())
}

#[test]
fn op_takes_its_operands_in_the_order_of_its_table() -> Result<()> {
    assert_specialized_result("hinge".parse()?, "hinge", |[margin, x]| {
        (x - margin).max(0.0) * 0.5
    })?;
    assert_specialized_result("six_operands".parse()?, "six_operands", |[a, b, c, d, e, f]| {
        (a * b + c * d) * e + f
    })
}

#[test]
fn run_time_expression_finds_the_op_of_its_form() -> Result<()> {
    let [x, margin] = Expression::operands();
    let expression = 0.5 * (x - margin).relu();
    assert_specialized_result(expression.into(), "hinge", |[x, margin]| (x - margin).max(0.0) * 0.5)
}
