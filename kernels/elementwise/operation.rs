//! What a call computes: a mode or an expression.

#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use kernels_spec::expression::NamedExpression;
use kernels_spec::{NameError, Signature};

use super::expression::CompiledExpression;
use super::mode::Mode;
use crate::ops::formula::FormulaId;
use crate::{Error, Expression, Result};

/// The first argument of [`apply`](super::apply). It converts from a [`Mode`], from a type that
/// [`modes!`](crate::modes) defines, and from an [`Expression`] or a reference to one.
///
/// It parses from the case-insensitive name of a mode, or else of an `[[op]]` of a linked spec.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation<'a> {
    /// A built-in or custom mode.
    Mode(Mode),
    /// An elementwise expression of one to six operands. It has the dtypes of a custom mode.
    Expression(Cow<'a, Expression>),
}

impl Operation<'_> {
    /// The number of operands.
    #[inline]
    pub fn arity(&self) -> usize {
        match self {
            Self::Mode(mode) => mode.arity(),
            Self::Expression(expression) => expression.operand_count(),
        }
    }

    /// The dtypes that it reads and writes.
    #[inline]
    pub fn signature(&self) -> &'static Signature {
        match self {
            Self::Mode(mode) => &mode.0.signature,
            Self::Expression(_) => &Signature::REAL,
        }
    }

    #[inline]
    pub(super) fn compile(&self) -> Result<CompiledOperation> {
        match self {
            Self::Mode(mode) => Ok(CompiledOperation::Mode(*mode)),
            Self::Expression(expression) => {
                CompiledExpression::get_or_compile(expression).map(CompiledOperation::Expression)
            }
        }
    }
}

impl<M: Into<Mode>> From<M> for Operation<'_> {
    #[inline]
    fn from(mode: M) -> Self {
        Self::Mode(mode.into())
    }
}

impl From<Expression> for Operation<'_> {
    fn from(expression: Expression) -> Self {
        Self::Expression(Cow::Owned(expression))
    }
}

impl<'a> From<&'a Expression> for Operation<'a> {
    fn from(expression: &'a Expression) -> Self {
        Self::Expression(Cow::Borrowed(expression))
    }
}

/// The name of a mode, or the formula of an expression.
impl fmt::Display for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mode(mode) => mode.fmt(f),
            Self::Expression(expression) => expression.fmt(f),
        }
    }
}

impl FromStr for Operation<'_> {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let find_op = || NamedExpression::find(name).map(|op| Self::from(&op.expression));
        Ok(Mode::find(name).map(Self::Mode).or_else(find_op).ok_or_else(|| {
            let ops = NamedExpression::all().iter().filter(|op| op.expression.is_elementwise());
            let mode_names = Mode::all().into_iter().map(Mode::name);
            NameError::unknown("op", name, mode_names.chain(ops.map(|op| op.definition.name)))
        })?)
    }
}

/// A valid [`Operation`], as a plan holds it.
#[derive(Clone)]
pub(super) enum CompiledOperation {
    Mode(Mode),
    Expression(Arc<CompiledExpression>),
}

impl CompiledOperation {
    #[inline]
    pub fn as_mode(&self) -> Option<Mode> {
        if let Self::Mode(mode) = self { Some(*mode) } else { None }
    }

    #[inline]
    pub fn as_expression(&self) -> Option<&CompiledExpression> {
        if let Self::Expression(expression) = self { Some(expression) } else { None }
    }

    /// Checks that a call has `found` operands.
    #[inline]
    pub fn check_arity(&self, found: usize) -> Result<()> {
        let expected = match self {
            Self::Mode(mode) if found != mode.arity() => format!("{} for {mode}", mode.arity()),
            Self::Expression(expression) if found != expression.arity => {
                format!("{} for the expression", expression.arity)
            }
            _ => return Ok(()),
        };
        Err(Error::invalid("operands", expected, found))
    }

    /// What a specialization must have been built from.
    #[inline]
    pub fn get_formula_id(&self) -> FormulaId<'_> {
        match self {
            Self::Mode(mode) => FormulaId::Type(mode.0.formula_id),
            Self::Expression(expression) => FormulaId::Text(&expression.canonical_text),
        }
    }

    /// Whether evaluating it is slower than a load from a lookup table in memory.
    #[inline]
    pub fn is_costly(&self) -> bool {
        match self {
            Self::Mode(mode) => mode.0.is_costly,
            Self::Expression(expression) => expression.is_costly,
        }
    }

    /// The index of the operand that holds shift amounts, if any.
    #[inline]
    pub fn get_shift_operand_index(&self) -> Option<usize> {
        self.as_mode()?.0.shift_operand_index
    }
}
