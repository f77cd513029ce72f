//! What must hold for any text that is given as a formula. The fuzz target `formula` also uses this.

use kernels_spec::expression::{MAX_STAGE_INPUTS, Stages};
use kernels_spec::{Expression, SpecOp};

/// Panics if a property does not hold. Returns whether `formula` parses.
pub fn check_formula(formula: &str) -> bool {
    let expression = match formula.parse::<Expression>() {
        Ok(expression) => expression,
        Err(error) => {
            let span = error.span.expect("a parse error has a span");
            assert!(formula.get(span).is_some(), "{formula:?}: the span is out of range");
            return false;
        }
    };
    assert_eq!(expression.to_string().parse().as_ref(), Ok(&expression), "{formula:?}");

    // These names are also those of the printer's temporaries.
    let names = Vec::from_iter((0..expression.operand_count()).map(|index| format!("t{index}")));
    let renamed = SpecOp::new("op".into(), names.clone(), expression.clone()).format_formula();
    assert_eq!(Expression::parse(&renamed, &names).as_ref(), Ok(&expression), "{formula:?}");

    // `kernels suggest` defines an op by the text of a form, which the expression must then find.
    let form = expression.to_form().expression;
    let reparsed: Expression = form.to_string().parse().expect("a form is a valid expression");
    assert_eq!(reparsed.to_form().expression, form, "{formula:?}");

    for stage in Stages::new(&form, None).iter().flat_map(|stages| &stages.stages) {
        assert!(stage.formula.is_elementwise(), "{formula:?}");
        assert!((1..=MAX_STAGE_INPUTS).contains(&stage.inputs.len()), "{formula:?}");
        for (position, is_masked) in
            (0..stage.inputs.len()).flat_map(|index| [(index, false), (index, true)])
        {
            if let Some(derivative) = stage.differentiate(position, is_masked) {
                assert_eq!(
                    derivative.formula.operand_count(),
                    derivative.inputs.len(),
                    "{formula:?}"
                );
            }
        }
    }
    if let Ok(tangent) = expression.tangent(&vec![true; expression.operand_count()]) {
        assert!(tangent.operand_count() <= 2 * expression.operand_count(), "{formula:?}");
    }
    true
}
