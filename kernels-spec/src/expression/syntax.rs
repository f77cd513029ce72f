//! The infix operators of formulas.

use super::function::Function;

/// How tightly an operator binds, from the loosest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    Comparison,
    Sum,
    Product,
    Negation,
    Atom,
}

/// A symbol precedes those that are a prefix of it.
pub(super) const OPERATORS: [(&str, Function, Precedence); 10] = [
    ("<=", Function::Le, Precedence::Comparison),
    (">=", Function::Ge, Precedence::Comparison),
    ("==", Function::Eq, Precedence::Comparison),
    ("!=", Function::Ne, Precedence::Comparison),
    ("<", Function::Lt, Precedence::Comparison),
    (">", Function::Gt, Precedence::Comparison),
    ("+", Function::Add, Precedence::Sum),
    ("-", Function::Sub, Precedence::Sum),
    ("*", Function::Mul, Precedence::Product),
    ("/", Function::Div, Precedence::Product),
];
