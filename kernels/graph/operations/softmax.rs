//! Softmax over the edges of a node, or the rows of a segment.

use kernels_spec::Selector;

use super::builder::{ProgramBuilder, check_row_count, get_index_source};
use crate::graph::formulas::{MULTIPLY, SOFTMAX_GRADIENT};
use crate::graph::program::{Argument, Array, EdgeProgram, Expr, Pass, Softmax};
use crate::graph::topology::{IndexSource, Topology};
use crate::tensor::strided::PerAxis;
use crate::{Error, Result};

pub struct EdgeSoftmax {
    logits: Array,
    /// The shape of the logits, and of the result.
    shape: PerAxis,
    group_by: IndexSource,
    group_count: usize,
}

impl EdgeSoftmax {
    pub fn new(program: &EdgeProgram, topology: &Topology<'_>, norm_by: Selector) -> Result<Self> {
        check_row_count(&program.inputs[0], topology, Selector::Edge)?;
        if !matches!(norm_by, Selector::Dst | Selector::Src) {
            return Err(Error::invalid("norm_by", "dst or src", norm_by));
        }
        let (logits, shape) = (program.get_input(0), program.inputs[0].shape.clone());
        let group_by = get_index_source(norm_by);
        Ok(Self { logits, shape, group_by, group_count: topology.row_count(group_by) })
    }
}

impl ProgramBuilder for EdgeSoftmax {
    fn result_shape(&self) -> PerAxis {
        self.shape.clone()
    }

    fn build_forward(
        &self,
        program: &mut EdgeProgram,
        out: &Array,
        _: Option<Array>,
    ) -> Result<()> {
        let mut add_normalizer = || program.add_temporary(self.group_count, &self.logits.shape);
        let normalizers = [add_normalizer()?, add_normalizer()?];
        let pass = program.add_pass(Pass::new(self.group_by));
        let logits = pass.read(&self.logits, IndexSource::Edge);
        let (weights, multiplier, weighted_sum) = (Some(out.clone()), None, None);
        let softmax =
            Softmax { logits, is_masked: false, normalizers, multiplier, weights, weighted_sum };
        pass.softmax = Some(Box::new(softmax));
        Ok(())
    }

    fn describe_saved_input(&self) -> Option<Argument> {
        Some(Argument::features("out", self.result_shape()))
    }

    fn build_backward(
        &self,
        program: &mut EdgeProgram,
        grad_out: &Array,
        out: Option<Array>,
        gradients: &[Option<Array>],
    ) -> Result<()> {
        let [Some(gradient)] = gradients else { unreachable!("the one input has a gradient") };
        let out = match out {
            Some(out) => out,
            None => {
                let out = program.add_temporary(self.shape[0], &self.logits.shape)?;
                self.build_forward(program, &out, None)?;
                out
            }
        };
        let mean = program.add_temporary(self.group_count, &self.logits.shape)?;
        let pass = program.add_pass(Pass::new(self.group_by));
        let [y, g] = [&out, grad_out].map(|array| pass.read(array, IndexSource::Edge));
        pass.accumulate(Expr::new(&MULTIPLY, &[y, g]), &mean, self.group_by);
        let mean = pass.read(&mean, self.group_by);
        pass.write(Expr::new(&SOFTMAX_GRADIENT, &[y, g, mean]), gradient);
        Ok(())
    }
}
