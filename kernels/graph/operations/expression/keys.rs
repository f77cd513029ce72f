//! The keys of a graph expression.

use kernels_spec::expression::Form;
use kernels_spec::{Family, Field, Key, Selector, Selectors};

use crate::expression_keys::ExpressionKeys;

/// `selectors` are those of the expression that `form` came from.
pub fn find_keys(form: &Form, selectors: &[Selector]) -> ExpressionKeys {
    ExpressionKeys::new(form, |operands| {
        let selectors =
            Selectors::from_slice(&Vec::from_iter(operands.iter().map(|&index| selectors[index])));
        Key::new(Family::Graph).with(Field::Selectors, selectors.map_or(0, Selectors::code))
    })
}
