//! The grammar of formulas, their canonical form, and their split into stages.

use kernels_spec::Expression;
use kernels_spec::expression::{MAX_STAGE_INPUTS, Stages};

fn parse(formula: &str) -> Expression {
    Expression::parse(formula, &["a", "b", "c"]).unwrap()
}

#[test]
fn operators_have_the_usual_precedence() {
    let cases = [
        ("a - b - c", "x0 - x1 - x2"),
        ("a - (b - c)", "x0 - (x1 - x2)"),
        ("a + b * c < a / b", "x0 + x1 * x2 < x0 / x1"),
        ("-a ** b ** c", "-pow(x0, pow(x1, x2))"),
        ("a ** -2", "1.0 / (x0 * x0)"),
        ("a * -(1e-1 + .4)", "x0 * -0.5"),
        (" d = a - b;\n\tEXP(-d * d) ", "t0 = x0 - x1; exp(-t0 * t0)"),
        ("a == b", "x0 == x1"),
        ("where(a >= 0, b, -inf)", "where(x0 >= 0.0, x1, -inf)"),
        ("unsqueeze(squeeze(sum(a)))", "sum(x0)"),
    ];
    for (formula, expected) in cases {
        assert_eq!(parse(formula).to_string(), expected);
    }
}

#[test]
fn mistakes_have_a_span_and_a_fix() {
    let cases = [
        ("sigmod(a)", "sigmod", "did you mean `sigmoid`?"),
        ("a + bb", "bb", "did you mean `b`?"),
        ("leaky_relu(a)", "leaky_relu", "write `leaky_relu(x, slope)`"),
        ("a ^ 2", "^", "write `pow(x, y)`"),
        ("a.relu()", ".", "write `relu(x)`"),
        ("a < b < c", "<", "comparisons do not chain"),
        ("2x", "2x", "is not a number"),
        ("a = b; a", "a", "the name `a` is taken"),
        ("(a + b", "", "expected `)`, found the end"),
        ("a × b", "×", "expected an operator"),
        ("a); std::process::exit(1", ")", "expected an operator"),
    ];
    for (formula, fragment, expected) in cases {
        let error = Expression::parse(formula, &["a", "b", "c"]).unwrap_err();
        assert!(error.message.contains(expected), "{formula}: {error}");
        assert_eq!(&formula[error.span.unwrap()], fragment);
    }
}

#[test]
fn formulas_past_a_limit_are_refused() {
    let cases = [
        (format!("{}x0", "(".repeat(10_000)), "nesting is at most 64 deep"),
        (format!("{}x0", "-".repeat(10_000)), "nesting is at most 64 deep"),
        (format!("x0{}", "+x0".repeat(1100)), "at most 1024 operations"),
        (format!("x0{}", "+x0".repeat(10_000)), "at most 1024 operations"),
        (format!("x0{}", " ".repeat(1 << 20)), "at most 32768 bytes"),
    ];
    for (formula, expected) in cases {
        let error = formula.parse::<Expression>().unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

#[test]
fn the_longest_expression_prints_within_the_limits_of_a_formula() {
    let constants = (0..Expression::MAX_NODES / 2 - 1).map(|index| -1e-200 / (index as f64 + 0.7));
    let expression = constants.fold(Expression::operand(31), Expression::leaky_relu);
    assert_eq!(expression.to_string().parse(), Ok(expression));
}

#[test]
fn forms_ignore_operand_numbers_and_commutative_order() {
    let forms =
        ["sigmoid(a + b) * c", "a * sigmoid(c + b)"].map(|formula| parse(formula).to_form());
    assert_eq!(forms[0].expression, forms[1].expression);
    assert_eq!(forms.map(|form| form.operands), [[0, 1, 2], [2, 1, 0]]);
    assert_eq!(parse("2 > a").to_form(), parse("a < 2").to_form());
    assert_ne!(
        parse("relu(a) - b").to_form().expression,
        parse("b - relu(a)").to_form().expression
    );
}

#[test]
fn stages_end_at_sums_and_at_the_input_limit() {
    let list_formulas = |formula: &str| {
        let stages = Stages::new(&formula.parse().unwrap(), None).unwrap().stages;
        assert!(stages.iter().all(|stage| stage.inputs.len() <= MAX_STAGE_INPUTS));
        Vec::from_iter(stages.iter().map(|stage| stage.formula.to_string()))
    };
    assert_eq!(list_formulas("sigmoid(x0 + x1) * x2"), ["sigmoid(x0 + x1) * x2"]);
    assert_eq!(list_formulas("exp(sum(x0 - x1)) * x2"), ["x0 - x1", "exp(x0)", "x1 * x0"]);
    assert_eq!(list_formulas("x0 + x1 + x2 + x3 - x4 * x5"), ["x0 + x1 + x2 + x3", "x2 - x0 * x1"]);
}
