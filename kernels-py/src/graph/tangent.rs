//! The tangent of an operation as a sum of calls, from which autograd gets higher derivatives.

use kernels::Expression;
use kernels::graph::{self, Reduce, Selector};
use kernels_spec::Function;
use kernels_spec::expression::Node;
use pyo3::exceptions::PyNotImplementedError;

use super::operation::Operation;
use crate::error::{Error, Result};

/// An operation, or `None` for the differentiated one, and the index of each of its inputs. Of `n`
/// original inputs, input `i` has index `i`, and its direction has index `n + i`.
pub type Term = (Option<Operation>, Vec<usize>);

/// The terms of a max or min must use the argmax of the original call.
pub fn list_terms(operation: &Operation, has_direction: &[bool]) -> Result<Vec<Term>> {
    let input_count = operation.input_names.len();
    if has_direction.len() != input_count {
        return Err(Error::value_error(
            "has_direction",
            "a flag for each input",
            has_direction.len(),
        ));
    }
    let create_error = || {
        Error::value_error("operation", "messages that are not multiplied", operation.__repr__())
    };
    let linear_reducers = [Reduce::SUM, Reduce::MEAN, Reduce::NONE, Reduce::MAX, Reduce::MIN];
    let reduce = operation.inner.get_reducer().filter(|reduce| linear_reducers.contains(reduce));
    let reduce = reduce.ok_or_else(create_error)?;
    let selected = Vec::from_iter((0..input_count).filter(|&index| has_direction[index]));
    if let Some((expression, selectors)) = operation.get_expression() {
        return list_expression_terms(expression, selectors, reduce, &selected);
    }
    // A linear or bilinear op is its own tangent, which keeps its specializations and mappings.
    match (operation.get_message_op().map(|(op, _)| op.name()), &operation.inner) {
        (Some("copy_lhs" | "add" | "sub"), _) => {
            Ok(vec![(None, (input_count..2 * input_count).collect())])
        }
        (Some("mul" | "dot"), _) => {
            Ok(selected.iter().map(|&side| (None, [[2, 1], [0, 3]][side].to_vec())).collect())
        }
        (Some("div"), graph::Operation::Message { selectors, .. }) => {
            let ([dividend, divisor], (lhs, rhs)) = (Expression::operands(), selectors.split());
            let selectors = [lhs, rhs.ok_or_else(create_error)?];
            list_expression_terms(&(dividend / divisor), &selectors, reduce, &selected)
        }
        _ => Err(create_error()),
    }
}

/// A gradient reads the inputs whose values the tangent along its input reads.
pub fn list_read_inputs(expression: &Expression, needs_grad: &[bool]) -> Vec<bool> {
    let mut is_input_read = vec![false; needs_grad.len()];
    for input in (0..needs_grad.len()).filter(|&input| needs_grad[input]) {
        let flags = Vec::from_iter((0..needs_grad.len()).map(|index| index == input));
        let Ok(tangent) = expression.tangent(&flags) else { return vec![true; needs_grad.len()] };
        let nodes = tangent.nodes();
        let mut is_read = Vec::from_iter((1..=nodes.len()).map(|count| count == nodes.len()));
        for (id, node) in nodes.iter().enumerate().rev() {
            match *node {
                _ if !is_read[id] => {}
                Node::Operand(index) if index < needs_grad.len() => is_input_read[index] = true,
                // Its other argument only supplies a shape.
                Node::Apply(Function::Broadcast, [value, ..]) => is_read[value] = true,
                _ => node.arguments().iter().for_each(|&argument| is_read[argument] = true),
            }
        }
    }
    is_input_read
}

/// `selected` lists the inputs that have a direction.
fn list_expression_terms(
    expression: &Expression,
    selectors: &[Selector],
    reduce: Reduce,
    selected: &[usize],
) -> Result<Vec<Term>> {
    let input_count = selectors.len();
    // Each direction is one more operand. Half of the unused ones are left for higher derivatives.
    let directions_per_term = (Expression::MAX_OPERANDS.saturating_sub(input_count) / 2).max(1);
    let create_term = |chunk: &[usize]| {
        let flags = Vec::from_iter((0..input_count).map(|index| chunk.contains(&index)));
        let tangent = expression.tangent(&flags).map_err(|error| {
            let reason = error.message;
            PyNotImplementedError::new_err(format!("a higher derivative is too large: {reason}"))
        })?;
        let term_selectors =
            selectors.iter().copied().chain(chunk.iter().map(|&index| selectors[index]));
        let indices = (0..input_count).chain(chunk.iter().map(|index| input_count + index));
        let operation = Operation::from_expression(tangent, term_selectors.collect(), reduce);
        Ok((Some(operation), indices.collect()))
    };
    selected.chunks(directions_per_term).map(create_term).collect()
}
