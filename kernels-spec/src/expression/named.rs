//! The expressions that linked specs define as ops.

use std::sync::LazyLock;

use super::form::Form;
use super::value::Expression;

/// One `[[op]]` table, as its expanded spec submits it.
pub struct OpDefinition {
    /// The op's name.
    pub name: &'static str,
    /// The names of its operands.
    pub operand_names: &'static [&'static str],
    /// Its expression, as `Display` writes it.
    pub formula: &'static str,
}

inventory::collect!(OpDefinition);

/// An op of a linked spec.
pub struct NamedExpression {
    /// Its name and those of its operands.
    pub definition: &'static OpDefinition,
    /// Its operands are in the order of the definition.
    pub expression: Expression,
    /// The canonical form of `expression`.
    pub form: Form,
}

impl NamedExpression {
    /// Every op of the linked specs, sorted by name and then by formula.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<NamedExpression>> = LazyLock::new(|| {
            let mut definitions = Vec::from_iter(inventory::iter::<OpDefinition>);
            definitions.sort_by_key(|definition| (definition.name, definition.formula));
            let parse = |definition: &'static OpDefinition| {
                let expression: Expression =
                    definition.formula.parse().expect("the build printed it");
                NamedExpression { definition, form: expression.to_form(), expression }
            };
            definitions.into_iter().map(parse).collect()
        });
        &ALL
    }

    /// The op called `name`, in any letter case.
    pub fn find(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|op| op.definition.name.eq_ignore_ascii_case(name))
    }

    /// Each op whose canonical form is `form`, with the index that each of the op's operands has in
    /// the expression that `form` came from.
    pub fn find_by_form(form: &Form) -> impl Iterator<Item = (&'static Self, Vec<usize>)> {
        Self::all().iter().filter(|op| op.form.expression == form.expression).map(|op| {
            let mut pairs = Vec::from_iter(op.form.operands.iter().zip(&form.operands));
            pairs.sort_unstable();
            (op, pairs.into_iter().map(|(_, &index)| index).collect())
        })
    }
}
