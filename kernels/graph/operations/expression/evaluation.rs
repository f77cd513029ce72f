//! The steps of an expression in one pass: its stages, and their derivatives in reverse order.

use std::collections::HashMap;

use kernels_spec::Function;
use kernels_spec::expression::StageInput;

use super::staged::{ShapedStage, StagedExpression, create_formula};
use crate::graph::formulas::PLUS;
use crate::graph::operations::builder::get_index_source;
use crate::graph::program::{Expr, Pass, Value};
use crate::ops::binary::shared::Identity;
use crate::ops::functions::get_blocks;
use crate::shape::get_axis_len;
use crate::tensor::strided::PerAxis;

/// Adds each step to its pass when a later step first needs it.
pub struct Evaluation<'e> {
    expression: &'e StagedExpression,
    values: HashMap<StageInput, Value>,
    /// The gradient of each root, before it is summed to the root's shape.
    pub root_gradients: Vec<Expr>,
    /// Whether a gradient of 0 stays 0 under an infinite derivative.
    pub is_masked: bool,
    /// The gradient of each stage's result, or `None` if that is 0. It may be broadcast.
    adjoints: HashMap<usize, Option<Value>>,
}

impl<'e> Evaluation<'e> {
    pub fn new(expression: &'e StagedExpression) -> Self {
        let (values, adjoints) = (HashMap::new(), HashMap::new());
        Self { expression, values, root_gradients: Vec::new(), is_masked: false, adjoints }
    }

    /// The formula of `input`, for a step that sums it to its shape.
    pub fn build_value(&mut self, pass: &mut Pass, input: StageInput) -> Expr {
        let StageInput::Stage(index) = input else {
            return Expr::identity(self.compute_value(pass, input));
        };
        let ShapedStage { stage, formula, .. } = &self.expression.stages[index];
        let operands =
            Vec::from_iter(stage.inputs.iter().map(|&input| self.compute_value(pass, input)));
        Expr::new(formula.clone(), &operands)
    }

    pub fn compute_value(&mut self, pass: &mut Pass, input: StageInput) -> Value {
        if let Some(&value) = self.values.get(&input) {
            return value;
        }
        let value = if let StageInput::Stage(index) = input {
            let expr = self.build_value(pass, input);
            pass.compute_as(expr, &self.expression.stages[index].shape)
        } else {
            let (index, array) = self.expression.get_operand(input);
            pass.read(&array, get_index_source(self.expression.selectors[index]))
        };
        self.values.insert(input, value);
        value
    }

    /// An edge's term of the gradient of `target`, for a step that sums or broadcasts it to the shape of
    /// `target`. `None` if it is 0.
    pub fn build_gradient(&mut self, pass: &mut Pass, target: StageInput) -> Option<Expr> {
        let (expression, shape) = (self.expression, self.expression.get_shape(target));
        let roots =
            expression.roots.iter().zip(&self.root_gradients).filter(|(root, _)| **root == target);
        let mut terms = Vec::from_iter(roots.map(|(_, gradient)| gradient.clone()));
        for (index, reader) in expression.stages.iter().enumerate() {
            if let Some(position) = reader.stage.inputs.iter().position(|&input| input == target) {
                terms.extend(self.apply_derivative(pass, index, position, &shape));
            }
        }
        terms.into_iter().reduce(|sum, term| {
            Expr::new(&PLUS, &[sum, term].map(|expr| compute_sum(pass, expr, &shape)))
        })
    }

    /// The term that stage `index` adds to the gradient of its input `position`, which has `shape`.
    fn apply_derivative(
        &mut self,
        pass: &mut Pass,
        index: usize,
        position: usize,
        shape: &[usize],
    ) -> Option<Expr> {
        let ShapedStage { stage, terms_shape, .. } = &self.expression.stages[index];
        let derivative = stage.differentiate(position, self.is_masked)?;
        let mut gradient = self.compute_adjoint(pass, index)?;
        let other_inputs = derivative.inputs.iter().filter(|&&input| input != StageInput::Gradient);
        let other_shapes =
            Vec::from_iter(other_inputs.map(|&input| self.expression.get_shape(input)));

        // A term that is constant along a summed axis must still count once for each index of it.
        for axis in (0..terms_shape.len()).filter(|&axis| get_axis_len(terms_shape, axis) != 1) {
            let has_axis = |shape: &[usize]| get_axis_len(shape, axis) != 1;
            if has_axis(shape)
                || has_axis(&pass.binding(gradient).shape)
                || other_shapes.iter().any(|shape| has_axis(shape))
            {
                continue;
            }
            let like =
                stage.inputs.iter().find(|&&input| has_axis(&self.expression.get_shape(input)));
            let like = self.compute_value(pass, *like.expect("the inputs broadcast to the terms"));
            gradient = pass.compute(Expr::new(get_blocks(Function::Broadcast), &[gradient, like]));
        }
        let operands = derivative.inputs.iter().map(|&input| match input {
            StageInput::Gradient => gradient,
            _ => self.compute_value(pass, input),
        });
        Some(Expr::new(create_formula(&derivative), &Vec::from_iter(operands)))
    }

    fn compute_adjoint(&mut self, pass: &mut Pass, index: usize) -> Option<Value> {
        if let Some(&adjoint) = self.adjoints.get(&index) {
            return adjoint;
        }
        let gradient = self.build_gradient(pass, StageInput::Stage(index));
        let adjoint =
            gradient.map(|expr| compute_sum(pass, expr, &self.expression.stages[index].shape));
        self.adjoints.insert(index, adjoint);
        adjoint
    }
}

/// Sums `expr` along the axes on which `shape` is 1. It is not broadcast along the others.
fn compute_sum(pass: &mut Pass, expr: Expr, shape: &[usize]) -> Value {
    let expr_shape = pass.get_shape(&expr);
    let get_len =
        |axis| if get_axis_len(shape, axis) == 1 { 1 } else { get_axis_len(&expr_shape, axis) };
    let sum_shape: PerAxis = (0..expr_shape.len()).rev().map(get_len).collect();
    if expr.formula.is::<Identity>() && sum_shape == expr_shape {
        expr.operands[0]
    } else {
        pass.compute_as(expr, &sum_shape)
    }
}
