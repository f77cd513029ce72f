//! The softmax of attention and its gradient, for built-in scores and for expressions.

use super::builder::prepend_rows;
use crate::Result;
use crate::graph::formulas::{MULTIPLY, SOFTMAX_GRADIENT};
use crate::graph::program::{
    Argument, Array, EdgeProgram, ElementKind, Expr, Pass, Softmax, Value,
};
use crate::graph::topology::DST;

/// Each destination's largest score, and its sum of `exp(score - maximum)`.
pub struct Normalizers([Array; 2]);

impl Normalizers {
    /// The state of a call with `row_count` destinations, and scores of `shape`.
    pub fn describe(row_count: usize, shape: &[usize]) -> Argument {
        let shape = prepend_rows(row_count, &prepend_rows(2, shape));
        Argument { element_kind: ElementKind::Computed, ..Argument::features("normalizers", shape) }
    }

    /// The two parts of `state`, or of a temporary if that is `None`.
    pub fn new(
        program: &mut EdgeProgram,
        state: Option<Array>,
        row_count: usize,
        shape: &[usize],
    ) -> Result<Self> {
        let array =
            state.map_or_else(|| program.add_temporary(row_count, &prepend_rows(2, shape)), Ok)?;
        Ok(Self([0, 1].map(|part| array.select(part))))
    }

    /// The softmax of `scores` that writes the normalizers, and has no other output yet.
    pub fn create_softmax(&self, scores: Value) -> Box<Softmax> {
        let (normalizers, multiplier, weights, weighted_sum) = (self.0.clone(), None, None, None);
        Box::new(Softmax {
            logits: scores,
            is_masked: true,
            normalizers,
            multiplier,
            weights,
            weighted_sum,
        })
    }

    pub fn compute_weight(&self, pass: &mut Pass, score: Value) -> Value {
        let weight = pass.normalize(score, &self.0, DST, true);
        pass.compute(weight)
    }
}

/// The gradient of a score, from its `weight` and that weight's gradient. `mean` holds each
/// destination's `sum(weight * grad_weight)`. The pass by destination writes it, and must come first.
pub fn compute_score_gradient(
    pass: &mut Pass,
    weight: Value,
    grad_weight: Value,
    mean: &Array,
) -> Value {
    if pass.group_by == DST {
        pass.accumulate(Expr::new(&MULTIPLY, &[weight, grad_weight]), mean, DST);
    }
    let mean = pass.read(mean, DST);
    pass.compute(Expr::new(&SOFTMAX_GRADIENT, &[weight, grad_weight, mean]))
}
