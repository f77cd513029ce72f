//! Attention whose score and value are expressions.

use super::evaluation::Evaluation;
use super::gradients::GradientTargets;
use super::staged::StagedExpression;
use crate::Result;
use crate::graph::formulas::MULTIPLY;
use crate::graph::operations::builder::{ProgramBuilder, prepend_rows};
use crate::graph::operations::normalizers::{Normalizers, compute_score_gradient};
use crate::graph::program::{Argument, Array, EdgeProgram, Expr, Pass, Value};
use crate::graph::topology::{DST, Topology};
use crate::tensor::strided::PerAxis;

pub struct ExpressionAttention<'t> {
    expression: StagedExpression,
    topology: &'t Topology<'t>,
    /// The shape of the score in steps.
    score_shape: PerAxis,
    /// Whether the forward call has a last output for the attention weights.
    returns_weights: bool,
}

impl<'t> ExpressionAttention<'t> {
    pub fn new(
        expression: StagedExpression,
        topology: &'t Topology<'t>,
        returns_weights: bool,
    ) -> Self {
        Self {
            score_shape: expression.get_shape(expression.roots[0]),
            expression,
            topology,
            returns_weights,
        }
    }

    fn bind_normalizers(
        &self,
        program: &mut EdgeProgram,
        state: Option<Array>,
    ) -> Result<Normalizers> {
        let state = state.map(|state| state.reshape(&prepend_rows(2, &self.score_shape)));
        Normalizers::new(program, state, self.topology.row_count(DST), &self.score_shape)
    }

    /// The score and the value of an edge.
    fn compute_roots(&self, pass: &mut Pass, evaluation: &mut Evaluation<'_>) -> [Value; 2] {
        [0, 1].map(|root| evaluation.compute_value(pass, self.expression.roots[root]))
    }
}

impl ProgramBuilder for ExpressionAttention<'_> {
    fn result_shape(&self) -> PerAxis {
        prepend_rows(self.topology.row_count(DST), &self.expression.shape)
    }

    fn describe_state(&self) -> Option<Argument> {
        Some(Normalizers::describe(self.topology.row_count(DST), &self.expression.score_shape))
    }

    fn build_forward(
        &self,
        program: &mut EdgeProgram,
        out: &Array,
        state: Option<Array>,
    ) -> Result<()> {
        let weights = self.returns_weights.then(|| {
            let shape = prepend_rows(self.topology.edge_count, &self.expression.score_shape);
            program.add_output(Argument::features("weights", shape)).reshape(&self.score_shape)
        });
        let normalizers = self.bind_normalizers(program, state)?;
        let pass = program.add_pass(Pass::new(DST));
        let [score, value] = self.compute_roots(pass, &mut Evaluation::new(&self.expression));
        let mut softmax = normalizers.create_softmax(score);
        softmax.weights = weights;
        softmax.weighted_sum = Some((value, out.reshape(&self.expression.get_aligned_shape())));
        pass.softmax = Some(softmax);
        Ok(())
    }

    fn build_backward(
        &self,
        program: &mut EdgeProgram,
        grad_out: &Array,
        state: Option<Array>,
        gradients: &[Option<Array>],
    ) -> Result<()> {
        let (expression, is_saved) = (&self.expression, state.is_some());
        let normalizers = self.bind_normalizers(program, state)?;
        if !is_saved {
            let pass = program.add_pass(Pass::new(DST));
            let score = Evaluation::new(expression).compute_value(pass, expression.roots[0]);
            pass.softmax = Some(normalizers.create_softmax(score));
        }
        let mean = program.add_temporary(self.topology.row_count(DST), &self.score_shape)?;
        let targets = GradientTargets::new(program, self.topology, expression, gradients)?;
        for group_by in targets.list_passes(true) {
            let (pass, mut evaluation) =
                (program.add_pass(Pass::new(group_by)), Evaluation::new(expression));
            let [score, value] = self.compute_roots(pass, &mut evaluation);
            let weight = normalizers.compute_weight(pass, score);
            let g = pass.read(&grad_out.reshape(&expression.get_aligned_shape()), DST);
            let grad_weight = pass.compute_as(Expr::new(&MULTIPLY, &[g, value]), &self.score_shape);
            let grad_score = compute_score_gradient(pass, weight, grad_weight, &mean);
            evaluation.root_gradients =
                vec![Expr::identity(grad_score), Expr::new(&MULTIPLY, &[g, weight])];
            targets.add_steps(pass, &mut evaluation, group_by == DST);
        }
        targets.add_merge_passes(program)
    }
}
