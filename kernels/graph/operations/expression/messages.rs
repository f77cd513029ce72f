//! An expression as the message of each edge, under any reducer.

use super::evaluation::Evaluation;
use super::gradients::GradientTargets;
use super::staged::StagedExpression;
use crate::Result;
use crate::graph::operations::builder::{ProgramBuilder, prepend_rows};
use crate::graph::operations::row_reduction::RowReduction;
use crate::graph::program::{Argument, Array, EdgeProgram, Expr, Pass};
use crate::graph::reduction::Reduce;
use crate::graph::topology::Topology;
use crate::tensor::strided::PerAxis;

pub struct ExpressionPassing<'t> {
    expression: StagedExpression,
    topology: &'t Topology<'t>,
    pub reduction: RowReduction,
}

impl<'t> ExpressionPassing<'t> {
    pub fn new(expression: StagedExpression, topology: &'t Topology<'t>, reduce: Reduce) -> Self {
        Self {
            reduction: RowReduction::new(topology, reduce, expression.get_aligned_shape()),
            expression,
            topology,
        }
    }

    fn build_message(&self, pass: &mut Pass) -> Expr {
        Evaluation::new(&self.expression).build_value(pass, self.expression.roots[0])
    }

    /// `array`, which has the shape of the result, with the trailing axes of the steps.
    fn align(&self, array: &Array) -> Array {
        array.reshape(&self.reduction.shape)
    }
}

impl ProgramBuilder for ExpressionPassing<'_> {
    fn result_shape(&self) -> PerAxis {
        prepend_rows(self.reduction.out_row_count, &self.expression.shape)
    }

    fn describe_state(&self) -> Option<Argument> {
        self.reduction.describe_argmax(&self.expression.shape)
    }

    fn build_forward(
        &self,
        program: &mut EdgeProgram,
        out: &Array,
        argmax: Option<Array>,
    ) -> Result<()> {
        let argmax = argmax.map(|argmax| self.align(&argmax));
        self.reduction
            .add_forward(program, &self.align(out), argmax, |pass| self.build_message(pass));
        Ok(())
    }

    fn build_backward(
        &self,
        program: &mut EdgeProgram,
        grad_out: &Array,
        argmax: Option<Array>,
        gradients: &[Option<Array>],
    ) -> Result<()> {
        let (Self { expression, reduction, .. }, argmax) =
            (self, argmax.map(|argmax| self.align(&argmax)));
        let statistics =
            reduction.add_row_statistics(program, argmax, |pass| self.build_message(pass))?;
        let targets = GradientTargets::new(program, self.topology, expression, gradients)?;
        for (index, group_by) in targets.list_passes(false).into_iter().enumerate() {
            let (pass, mut evaluation) =
                (program.add_pass(Pass::new(group_by)), Evaluation::new(expression));
            let g = pass.read(&self.align(grad_out), reduction.out_index_source);
            let gradient = reduction.build_message_gradient(pass, g, &statistics, |pass| {
                evaluation.build_value(pass, expression.roots[0])
            });
            evaluation.root_gradients = vec![gradient.unwrap_or(Expr::identity(g))];
            evaluation.is_masked = reduction.has_argmax();
            targets.add_steps(pass, &mut evaluation, index == 0);
        }
        targets.add_merge_passes(program)
    }
}
