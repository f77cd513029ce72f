//! Recognizes the expressions that are one built-in op, so that they take its specializations.

#![forbid(unsafe_code)]

use std::sync::LazyLock;

use kernels_spec::expression::Node::{Apply, Operand, Sum};
use kernels_spec::{Function, Selector, Selectors};

use super::operation::Operation;
use super::request::Request;
use crate::ops::binary::built_in::{Add, CopyLhs, Div, Dot, Land, Lor, Mul, Sub};
use crate::{DType, Expression, Op};

/// The op that computes `function` of two operands, if there is one.
#[inline]
pub(super) fn find_binary_op(function: Function) -> Option<Op> {
    Some(match function {
        Function::Add => Add.into(),
        Function::Sub => Sub.into(),
        Function::Mul => Mul.into(),
        Function::Div => Div.into(),
        _ => return None,
    })
}

/// The op that computes `expression` on two bools, if there is one.
fn find_logical_op(expression: &Expression) -> Option<Op> {
    static OPS: LazyLock<[(Expression, Op); 2]> = LazyLock::new(|| {
        [("where(x0, x1 != 0, 0)", Land.into()), ("where(x0, 1, x1 != 0)", Lor.into())]
            .map(|(formula, op)| (formula.parse().expect("the formula is valid"), op))
    });
    OPS.iter().find(|(candidate, _)| candidate == expression).map(|&(_, op)| op)
}

/// The message operation that is equivalent to the expression of `request`, if there is one.
pub(super) fn simplify_operation(request: &Request<'_, '_>) -> Option<Operation> {
    let Operation::Expression { expression, selectors, reduce } = &request.operation else {
        return None;
    };
    let has_equal_last_axes = || match request.operation_inputs() {
        [lhs, rhs] => {
            matches!((lhs.shape(), rhs.shape()), ([_, .., lhs_len], [_, .., rhs_len]) if lhs_len == rhs_len)
        }
        _ => false,
    };
    let (op, selectors) = match (expression.nodes(), &selectors[..]) {
        _ if selectors.contains(&Selector::Shared) => return None,
        ([Operand(0)], &[only]) => (CopyLhs.into(), Selectors::new(only, None)),
        (_, &[lhs, rhs]) if request.inputs.first()?.dtype() == DType::Bool => {
            (find_logical_op(expression)?, Selectors::new(lhs, Some(rhs)))
        }
        ([Operand(0), Operand(1), Apply(function, [0, 1, _]), rest @ ..], &[lhs, rhs]) => {
            let op = match (function, rest) {
                (_, []) => find_binary_op(*function)?,
                (Function::Mul, [Sum(2)]) if has_equal_last_axes() => Dot.into(),
                _ => return None,
            };
            (op, Selectors::new(lhs, Some(rhs)))
        }
        _ => return None,
    };
    Some(Operation::Message { op, selectors, reduce: *reduce })
}
