//! The ops that specs define by a formula.

use crate::Expression;
use crate::expression::NamedExpression;
use crate::key::hash_name;

/// The `op` in the key of an expression that no spec defines. No spec may list it.
pub const UNNAMED_OP: &str = "expression";

/// The op of an `[[op]]` table.
#[derive(Clone, Debug)]
pub struct SpecOp {
    /// An ASCII identifier in lower case.
    pub name: String,
    /// ASCII identifiers that start with a letter, one for each operand.
    pub operand_names: Vec<String>,
    /// It reads every operand.
    pub expression: Expression,
    /// The hash of `name`, which keys store.
    pub code: u32,
}

impl SpecOp {
    /// The names must be valid, as the fields describe.
    pub fn new(name: String, operand_names: Vec<String>, expression: Expression) -> Self {
        Self { code: hash_name(&name), name, operand_names, expression }
    }

    /// An op whose operands are called `x0`, `x1` and so on.
    pub fn with_numbered_operands(name: String, expression: Expression) -> Self {
        let operand_names = (0..expression.operand_count()).map(|index| format!("x{index}"));
        Self::new(name, operand_names.collect(), expression)
    }

    /// Its formula, in terms of `operand_names`.
    pub fn format_formula(&self) -> String {
        let text = self.expression.to_string();
        let is_delimiter = |character: char| !character.is_ascii_alphanumeric();
        let rename_token = |token: &str| {
            let (word, delimiter) = token.split_at(token.find(is_delimiter).unwrap_or(token.len()));
            match word.strip_prefix('x').map(str::parse::<usize>) {
                Some(Ok(index)) => format!("{}{delimiter}", self.operand_names[index]),
                // A temporary, such as `t0`, must not take the name of an operand.
                _ if delimiter != "(" && self.operand_names.iter().any(|name| name == word) => {
                    format!("_{token}")
                }
                _ => token.to_owned(),
            }
        };
        text.split_inclusive(is_delimiter).map(rename_token).collect()
    }

    /// Its `[[op]]` table.
    pub fn format_table(&self) -> String {
        let (Self { name, operand_names, .. }, formula) = (self, self.format_formula());
        format!("[[op]]\nname = {name:?}\noperands = {operand_names:?}\nformula = {formula:?}\n")
    }
}

impl From<&NamedExpression> for SpecOp {
    fn from(NamedExpression { definition, expression, .. }: &NamedExpression) -> Self {
        let operand_names = definition.operand_names.iter().map(|&name| name.to_owned());
        Self::new(definition.name.to_owned(), operand_names.collect(), expression.clone())
    }
}
