//! Finds the key of an expression among the ops of specs that have its form.

#![forbid(unsafe_code)]

use kernels_spec::expression::{Form, NamedExpression};
use kernels_spec::{Field, Key, Name, UNNAMED_OP};

use crate::Expression;
use crate::registry::get_dispatch_rank;

/// The keys under which an expression is looked up.
pub struct ExpressionKeys {
    /// One for each op of a spec that has its form, or else one with the op `expression`. Only their
    /// op and selectors are set.
    candidates: Vec<Key>,
    /// Its canonical form, if no op has that.
    pub unnamed: Option<Expression>,
}

impl ExpressionKeys {
    /// `create_key` returns the family's key for an op, given the index that each of the op's operands
    /// has in the expression that `form` came from.
    pub fn new(form: &Form, create_key: impl Fn(&[usize]) -> Key) -> Self {
        let create_named_key =
            |name, operands: &[usize]| create_key(operands).with(Field::Op, Name::new(name).code);
        let ops = NamedExpression::find_by_form(form);
        let candidates = Vec::from_iter(
            ops.map(|(op, operands)| create_named_key(op.definition.name, &operands)),
        );
        if candidates.is_empty() {
            let candidates = vec![create_named_key(UNNAMED_OP, &form.operands)];
            Self { candidates, unnamed: Some(form.expression.clone()) }
        } else {
            Self { candidates, unnamed: None }
        }
    }

    /// `key` with the op and the selectors of the candidate that has the best specialization.
    pub fn choose_key(&self, key: Key) -> Key {
        let complete = |candidate: &Key| {
            [Field::Op, Field::Selectors]
                .into_iter()
                .fold(key, |key, field| key.with(field, candidate.code(field)))
        };
        match &self.candidates[..] {
            [only] => complete(only),
            several => several.iter().map(complete).min_by_key(get_dispatch_rank).unwrap_or(key),
        }
    }
}
