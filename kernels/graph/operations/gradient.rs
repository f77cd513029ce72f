//! The backward pass of message passing.
//!
//! A gradient is itself an SpMM: each edge computes its term, and the terms are summed into the
//! rows that the operand was gathered from, with the edges grouped by those rows.

use smallvec::SmallVec;

use super::builder::{ProgramBuilder, prepend_rows};
use super::message::MessagePassing;
use crate::Result;
use crate::graph::program::{Argument, Array, EdgeProgram, Expr, Pass, Value};
use crate::graph::topology::IndexSource;
use crate::ops::binary::Role;
use crate::ops::binary::built_in::CopyRhs;
use crate::ops::binary::shared::Identity;
use crate::tensor::strided::PerAxis;

impl ProgramBuilder for MessagePassing {
    #[inline]
    fn result_shape(&self) -> PerAxis {
        prepend_rows(self.reduction.out_row_count, &self.reduction.shape)
    }

    fn describe_state(&self) -> Option<Argument> {
        self.reduction.describe_argmax(&self.reduction.shape)
    }

    #[inline]
    fn build_forward(
        &self,
        program: &mut EdgeProgram,
        out: &Array,
        argmax: Option<Array>,
    ) -> Result<()> {
        self.reduction.add_forward(program, out, argmax, |pass| self.build_message(pass));
        Ok(())
    }

    fn build_backward(
        &self,
        program: &mut EdgeProgram,
        grad_out: &Array,
        argmax: Option<Array>,
        gradients: &[Option<Array>],
    ) -> Result<()> {
        let statistics =
            self.reduction.add_row_statistics(program, argmax, |pass| self.build_message(pass))?;
        let get_index_source =
            |input: usize| gradients.get(input)?.as_ref().map(|_| self.operands[input].1);
        // Per-edge gradients can be written in any order, so they share the other operand's pass.
        let passes: &[(IndexSource, &[usize])] = match (get_index_source(0), get_index_source(1)) {
            (Some(lhs), Some(rhs)) if lhs == rhs || rhs == IndexSource::Edge => &[(lhs, &[0, 1])],
            (Some(IndexSource::Edge), Some(rhs)) => &[(rhs, &[0, 1])],
            (Some(lhs), Some(rhs)) => &[(lhs, &[0]), (rhs, &[1])],
            (Some(lhs), None) => &[(lhs, &[0])],
            (None, Some(rhs)) => &[(rhs, &[1])],
            (None, None) => &[],
        };
        for &(group_by, inputs) in passes {
            let pass = program.add_pass(Pass::new(group_by));
            let operands = self.read_operands(pass);
            let g = pass.read(grad_out, self.reduction.out_index_source);
            let message_gradient =
                self.reduction.build_message_gradient(pass, g, &statistics, |_| {
                    Expr::new(&self.op.0.value, &operands)
                });
            let mut computed_gradient = None;
            for &input in inputs {
                let side = input + usize::from(self.op == CopyRhs.into());
                let is_identity = self.op.0.derivatives[side].plain.is::<Identity>();
                let expr = match message_gradient.clone() {
                    Some(expr) if is_identity && !self.op.0.contracts => expr,
                    Some(expr) => {
                        let g = *computed_gradient.get_or_insert_with(|| pass.compute(expr));
                        self.apply_derivative(side, [g, operands[0], operands[1]])
                    }
                    None => self.apply_derivative(side, [g, operands[0], operands[1]]),
                };
                let gradient = gradients[input].as_ref().expect("its pass was listed");
                pass.accumulate(expr, gradient, self.operands[input].1);
            }
        }
        Ok(())
    }
}

impl MessagePassing {
    /// The op's derivative for `side`, on `values` in the order of [`Role`].
    fn apply_derivative(&self, side: usize, values: [Value; 3]) -> Expr {
        let derivative = &self.op.0.derivatives[side];
        let arguments: SmallVec<Value, 8> =
            derivative.reads.iter().map(|role: &Role| values[*role as usize]).collect();
        let needs_mask = self.reduction.has_argmax() && arguments.len() > 1;
        Expr::new(if needs_mask { &derivative.masked } else { &derivative.plain }, &arguments)
    }
}
