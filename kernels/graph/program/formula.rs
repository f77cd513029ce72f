//! The formula of a step: one that is compiled into the library, or a stage of an expression.

use std::sync::Arc;

use crate::Expression;
use crate::ops::formula::{Blocks, Formula, FormulaId};
use crate::ops::interpreter::Interpreter;

#[derive(Clone)]
pub enum StepFormula {
    Compiled(&'static Blocks),
    Runtime(Arc<RuntimeFormula>),
}

/// An elementwise expression that reads each of its operands.
pub struct RuntimeFormula {
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub expression: Expression,
    pub interpreter: Interpreter,
    text: String,
    arity: usize,
}

impl StepFormula {
    pub fn from_expression(expression: Expression) -> Self {
        let (interpreter, text) = (Interpreter::new(&expression), expression.to_string());
        Self::Runtime(Arc::new(RuntimeFormula {
            arity: expression.operand_count(),
            expression,
            interpreter,
            text,
        }))
    }

    #[inline]
    pub fn arity(&self) -> usize {
        match self {
            Self::Compiled(blocks) => blocks.arity,
            Self::Runtime(formula) => formula.arity,
        }
    }

    #[inline]
    pub fn id(&self) -> FormulaId<'_> {
        match self {
            Self::Compiled(blocks) => FormulaId::Type(blocks.formula),
            Self::Runtime(formula) => FormulaId::Text(&formula.text),
        }
    }

    #[inline]
    pub fn commutes(&self) -> bool {
        matches!(self, Self::Compiled(blocks) if blocks.commutes)
    }

    #[inline]
    pub fn is<F: Formula>(&self) -> bool {
        matches!(self, Self::Compiled(blocks) if blocks.is::<F>())
    }
}

impl From<&'static Blocks> for StepFormula {
    #[inline]
    fn from(blocks: &'static Blocks) -> Self {
        Self::Compiled(blocks)
    }
}
