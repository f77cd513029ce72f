//! Attention: scores, softmax and weighted sum. Per-head scalars get a last axis of length 1.

use kernels_spec::Selector;

use super::builder::{ProgramBuilder, add_row_sum, check_row_count, prepend_rows};
use super::normalizers::{Normalizers, compute_score_gradient};
use crate::graph::formulas::*;
use crate::graph::operation::ScoreKind;
use crate::graph::program::{Argument, Array, EdgeProgram, Expr, Pass, Value};
use crate::graph::topology::{DST, IndexSource, SRC, Topology};
use crate::ops::formula::Blocks;
use crate::tensor::strided::PerAxis;
use crate::{Error, Result};

/// The index of GATv2's weight vector among the inputs.
pub const WEIGHT_INDEX: usize = 3;

pub struct Attention {
    kind: ScoreKind,
    /// The negative slope of GAT and GATv2, or the scale of a dot product.
    parameter: f64,
    src: Array,
    dst: Array,
    values: Array,
    weight: Option<Array>,
    bias: Option<Array>,
    multiplier: Option<Array>,
    /// The shape of an edge's scores.
    per_head: PerAxis,
    row_count: usize,
    edge_count: usize,
    /// Whether the forward call has a last output for the attention weights.
    pub returns_weights: bool,
}

/// An edge's score, and the operands that it was computed from.
struct ScoreValues {
    src: Value,
    dst: Value,
    weight: Value,
    score: Value,
}

impl Attention {
    pub fn new(
        program: &EdgeProgram,
        topology: &Topology<'_>,
        (kind, parameter): (ScoreKind, f64),
        [has_bias, has_multiplier]: [bool; 2],
    ) -> Result<Self> {
        let inputs = &program.inputs;
        check_row_count(&inputs[2], topology, Selector::Src)?;
        let Some((_, heads)) = inputs[2].row_shape().split_last() else {
            return Err(Error::shape(
                "values",
                "[nodes, heads, dim] or [nodes, dim]",
                &inputs[2].shape,
            ));
        };
        let per_head: PerAxis = heads.iter().copied().chain([1]).collect();
        let mut scored = per_head.clone();
        if kind != ScoreKind::Gat {
            scored[heads.len()] = inputs[0].shape.get(heads.len() + 1).copied().unwrap_or(1);
        }
        // Where there is one value per head, the last axis of 1 may be left out.
        let check_input = |index: usize, index_source, shape: &[usize]| {
            let Argument { name, shape: found, .. } = &inputs[index];
            let omits_last_axis = shape.last() == Some(&1) && found.len() <= shape.len();
            let features = if omits_last_axis { heads } else { shape };
            Error::check_shape(
                name,
                &prepend_rows(topology.row_count(index_source), features),
                found,
            )?;
            Ok::<_, Error>(program.get_input(index).reshape(shape))
        };
        let check_per_edge = |index: usize| {
            let is_shared_by_heads = inputs[index].shape.len() == 1;
            check_input(index, IndexSource::Edge, if is_shared_by_heads { &[] } else { &per_head })
        };
        let (src, dst) = (check_input(0, SRC, &scored)?, check_input(1, DST, &scored)?);
        let mut weight = None;
        if kind == ScoreKind::Gatv2 {
            Error::check_shape("weight", &scored, &inputs[WEIGHT_INDEX].shape)?;
            weight = Some(program.get_input(WEIGHT_INDEX));
        }
        let bias_index = WEIGHT_INDEX + usize::from(weight.is_some());
        Ok(Self {
            kind,
            parameter,
            src,
            dst,
            values: program.get_input(2),
            weight,
            bias: has_bias.then(|| check_per_edge(bias_index)).transpose()?,
            multiplier: has_multiplier.then(|| check_per_edge(inputs.len() - 1)).transpose()?,
            per_head,
            row_count: topology.row_count(DST),
            edge_count: topology.edge_count,
            returns_weights: false,
        })
    }

    fn read_multiplier(&self, pass: &mut Pass) -> Option<Value> {
        self.multiplier.as_ref().map(|multiplier| pass.read(multiplier, IndexSource::Edge))
    }

    fn compute_score(&self, pass: &mut Pass) -> ScoreValues {
        let (src, dst) = (pass.read(&self.src, SRC), pass.read(&self.dst, DST));
        let weight =
            self.weight.as_ref().map_or(src, |weight| pass.read(weight, IndexSource::Edge));
        let mut per_head = |formula: &'static Blocks, operands: &[Value]| {
            pass.compute_as(
                Expr::new(formula, operands).with_parameter(self.parameter),
                &self.per_head,
            )
        };
        let mut score = match self.kind {
            ScoreKind::Gat => per_head(&LEAKY_SUM, &[src, dst]),
            ScoreKind::Gatv2 => per_head(&WEIGHTED_LEAKY_SUM, &[src, dst, weight]),
            ScoreKind::Dot => {
                let product = per_head(&MULTIPLY, &[src, dst]);
                per_head(&SCALED, &[product])
            }
        };
        if let Some(bias) = &self.bias {
            let bias = pass.read(bias, IndexSource::Edge);
            score = pass.compute(Expr::new(&PLUS, &[score, bias]));
        }
        ScoreValues { src, dst, weight, score }
    }

    /// The per-edge term of the gradient of the score's features at `end`.
    fn build_feature_gradient(
        &self,
        pass: &mut Pass,
        &ScoreValues { src, dst, weight, .. }: &ScoreValues,
        g: Value,
        end: IndexSource,
    ) -> Expr {
        let build_expr = |formula: &'static Blocks, operands: &[Value]| {
            Expr::new(formula, operands).with_parameter(self.parameter)
        };
        match self.kind {
            ScoreKind::Gat => build_expr(&LEAKY_SUM_GRADIENT, &[src, dst, g]),
            ScoreKind::Gatv2 => build_expr(&WEIGHTED_LEAKY_SUM_GRADIENT, &[src, dst, weight, g]),
            ScoreKind::Dot => build_expr(
                &MULTIPLY,
                &[if end == SRC { dst } else { src }, pass.compute(build_expr(&SCALED, &[g]))],
            ),
        }
    }
}

impl ProgramBuilder for Attention {
    fn result_shape(&self) -> PerAxis {
        prepend_rows(self.row_count, &self.values.shape)
    }

    fn describe_state(&self) -> Option<Argument> {
        Some(Normalizers::describe(self.row_count, &self.per_head))
    }

    fn build_forward(
        &self,
        program: &mut EdgeProgram,
        out: &Array,
        normalizers: Option<Array>,
    ) -> Result<()> {
        let weights = self.returns_weights.then(|| {
            let shape = prepend_rows(self.edge_count, &self.per_head[..self.per_head.len() - 1]);
            program.add_output(Argument::features("weights", shape)).reshape(&self.per_head)
        });
        let normalizers = Normalizers::new(program, normalizers, self.row_count, &self.per_head)?;
        let pass = program.add_pass(Pass::new(DST));
        let mut softmax = normalizers.create_softmax(self.compute_score(pass).score);
        (softmax.multiplier, softmax.weights) = (self.read_multiplier(pass), weights);
        softmax.weighted_sum = Some((pass.read(&self.values, SRC), out.clone()));
        pass.softmax = Some(softmax);
        Ok(())
    }

    /// One pass is grouped by destination and one by source. Each recomputes the weights.
    fn build_backward(
        &self,
        program: &mut EdgeProgram,
        grad_out: &Array,
        normalizers: Option<Array>,
        gradients: &[Option<Array>],
    ) -> Result<()> {
        if self.multiplier.is_some() && gradients[gradients.len() - 1].is_some() {
            let feature = "the gradient of its multiplier";
            return Err(Error::Unsupported { operation: "attention", feature });
        }
        let is_saved = normalizers.is_some();
        let normalizers = Normalizers::new(program, normalizers, self.row_count, &self.per_head)?;
        if !is_saved {
            let pass = program.add_pass(Pass::new(DST));
            pass.softmax = Some(normalizers.create_softmax(self.compute_score(pass).score));
        }
        let mut optional_gradients = gradients[WEIGHT_INDEX..].iter();
        let [grad_weight, grad_bias] = [&self.weight, &self.bias].map(|input| {
            let input = input.as_ref()?;
            Some(optional_gradients.next()?.as_ref()?.reshape(&input.shape))
        });
        let mean = program.add_temporary(self.row_count, &self.per_head)?;
        let weight_terms =
            grad_weight.as_ref().map(|_| program.add_temporary(self.row_count, &self.src.shape));
        let weight_terms = weight_terms.transpose()?;

        for (end, gradient) in [(DST, &gradients[1]), (SRC, &gradients[0])] {
            let pass = program.add_pass(Pass::new(end));
            let (scored, multiplier) = (self.compute_score(pass), self.read_multiplier(pass));
            let weight = normalizers.compute_weight(pass, scored.score);
            let (g, values) = (pass.read(grad_out, DST), pass.read(&self.values, SRC));
            let g_weight = pass.compute_as(Expr::new(&MULTIPLY, &[g, values]), &self.per_head);
            let g_weight = pass.multiply(g_weight, multiplier);
            let g_score = compute_score_gradient(pass, weight, g_weight, &mean);
            if let Some(gradient) = gradient {
                let expr = self.build_feature_gradient(pass, &scored, g_score, end);
                pass.accumulate(expr, &gradient.reshape(&self.src.shape), end);
            }
            if let (SRC, Some(grad_values)) = (end, &gradients[2]) {
                let weight = pass.multiply(weight, multiplier);
                pass.accumulate(Expr::new(&MULTIPLY, &[g, weight]), grad_values, SRC);
            }
            if let (DST, Some(grad_bias)) = (end, &grad_bias) {
                pass.write(Expr::identity(g_score), grad_bias);
            }
            if let (DST, Some(terms)) = (end, &weight_terms) {
                let expr = Expr::new(&WEIGHTED_LEAKY_SUM, &[scored.src, scored.dst, g_score]);
                pass.accumulate(expr.with_parameter(self.parameter), terms, DST);
            }
            if gradients[0].is_none() && gradients[2].is_none() {
                break;
            }
        }
        match weight_terms.zip(grad_weight) {
            Some((terms, sum)) => add_row_sum(program, &terms, self.row_count, &sum),
            None => Ok(()),
        }
    }
}
