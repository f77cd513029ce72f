//! The error of an invalid expression or formula.

use std::fmt;
use std::ops::Range;

/// The reason that an expression is invalid, or that a formula does not parse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpressionError {
    /// The cause and, if possible, a fix.
    pub message: String,
    /// The bytes of the formula that caused it, if it was parsed.
    pub span: Option<Range<usize>>,
}

impl ExpressionError {
    pub(super) fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), span: None }
    }

    pub(super) fn with_span(self, span: Range<usize>) -> Self {
        Self { span: Some(span), ..self }
    }
}

impl fmt::Display for ExpressionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.span {
            Some(span) => write!(f, "formula, at byte {}: {}", span.start, self.message),
            None => write!(f, "expression: {}", self.message),
        }
    }
}

impl std::error::Error for ExpressionError {}
