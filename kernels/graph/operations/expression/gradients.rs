//! Which pass and which array receive the gradient of each operand of an expression.

use kernels_spec::Selector;
use kernels_spec::expression::StageInput;

use super::evaluation::Evaluation;
use super::staged::StagedExpression;
use crate::Result;
use crate::graph::formulas::PLUS;
use crate::graph::operations::builder::{add_row_sum, get_index_source};
use crate::graph::program::{Array, EdgeProgram, Expr, Pass};
use crate::graph::topology::{DST, IndexSource, SRC, Topology};

/// One sum over the edges.
struct Target {
    /// `None` for an input that the expression does not read.
    read: Option<StageInput>,
    array: Array,
    index_source: IndexSource,
}

/// A gradient that is completed from temporaries.
struct Merge {
    gradient: Array,
    parts: Vec<Array>,
    row_count: usize,
    is_shared: bool,
}

pub struct GradientTargets {
    targets: Vec<Target>,
    merges: Vec<Merge>,
    zeros: Array,
}

impl GradientTargets {
    pub fn new(
        program: &mut EdgeProgram,
        topology: &Topology<'_>,
        expression: &StagedExpression,
        gradients: &[Option<Array>],
    ) -> Result<Self> {
        let (mut targets, mut merges) = (Vec::new(), Vec::new());
        for (input, gradient) in gradients.iter().enumerate() {
            let Some(gradient) = gradient else { continue };
            let reads =
                expression.reads.iter().filter(|&&read| expression.get_operand(read).0 == input);
            let mut reads = Vec::from_iter(reads.copied().map(Some));
            if reads.is_empty() {
                reads.push(None);
            }
            // A shared operand's gradient is summed for each destination, and then over those.
            let is_shared = expression.selectors[input] == Selector::Shared;
            let index_source =
                if is_shared { DST } else { get_index_source(expression.selectors[input]) };
            let row_count = topology.row_count(index_source);
            let mut parts = vec![gradient.clone(); reads.len()];
            if is_shared || reads.len() > 1 {
                for part in &mut parts {
                    *part = program.add_temporary(row_count, &gradient.shape)?;
                }
                merges.push(Merge {
                    gradient: gradient.clone(),
                    parts: parts.clone(),
                    row_count,
                    is_shared,
                });
            }
            for (read, part) in reads.into_iter().zip(parts) {
                let array =
                    read.map_or(part.clone(), |read| part.reshape(&expression.get_shape(read)));
                targets.push(Target { read, array, index_source });
            }
        }
        Ok(Self { targets, merges, zeros: program.add_zeros(topology.edge_count)? })
    }

    /// The index source that groups each pass. With `needs_dst_pass`, the first is by destination.
    pub fn list_passes(&self, needs_dst_pass: bool) -> Vec<IndexSource> {
        let has_target = |end| self.targets.iter().any(|target| target.index_source == end);
        let ends =
            [DST, SRC].into_iter().filter(|&end| has_target(end) || needs_dst_pass && end == DST);
        let passes = Vec::from_iter(ends);
        if passes.is_empty() { vec![IndexSource::Edge] } else { passes }
    }

    /// Adds the steps of the gradients that `pass` groups. Per-edge gradients can be written in any
    /// order, so they join the first pass.
    pub fn add_steps(&self, pass: &mut Pass, evaluation: &mut Evaluation<'_>, is_first_pass: bool) {
        for Target { read, array, index_source } in &self.targets {
            if *index_source == pass.group_by || is_first_pass && *index_source == IndexSource::Edge
            {
                let expr = read.and_then(|read| evaluation.build_gradient(pass, read));
                let expr = expr
                    .unwrap_or_else(|| Expr::identity(pass.read(&self.zeros, IndexSource::Edge)));
                pass.accumulate(expr, array, *index_source);
            }
        }
    }

    /// Adds the passes that complete gradients from their temporaries.
    pub fn add_merge_passes(&self, program: &mut EdgeProgram) -> Result<()> {
        for Merge { gradient, parts, row_count, is_shared } in &self.merges {
            let mut total = parts[0].clone();
            if parts.len() > 1 {
                total = if *is_shared {
                    program.add_temporary(*row_count, &gradient.shape)?
                } else {
                    gradient.clone()
                };
                let pass = program.add_pass(Pass::with_topology(
                    Topology::edges_only(*row_count),
                    IndexSource::Edge,
                ));
                let values =
                    Vec::from_iter(parts.iter().map(|part| pass.read(part, IndexSource::Edge)));
                let first_sum = Expr::new(&PLUS, &values);
                let sum = values[2..]
                    .iter()
                    .fold(first_sum, |sum, &value| Expr::new(&PLUS, &[pass.compute(sum), value]));
                pass.write(sum, &total);
            }
            if *is_shared {
                add_row_sum(program, &total, *row_count, gradient)?;
            }
        }
        Ok(())
    }
}
