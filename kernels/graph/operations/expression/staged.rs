//! An expression that is checked against the inputs of a call, and split into stages.

use kernels_spec::Selector;
use kernels_spec::expression::{ShapeHints, Stage, StageInput, Stages};

use super::keys::find_keys;
use super::shapes::{Shapes, append_axes};
use crate::graph::formulas::IDENTITY;
use crate::graph::operations::builder::check_row_count;
use crate::graph::program::{Array, EdgeProgram, StepFormula};
use crate::graph::topology::Topology;
use crate::shape::broadcast_axes;
use crate::tensor::strided::PerAxis;
use crate::{Error, Expression, Result};

/// The most pairs of an operand and a number of trailing axes. A GPU kernel has an array for each.
const MAX_READS: usize = 48;

pub struct StagedExpression {
    pub(super) stages: Vec<ShapedStage>,
    pub(super) roots: Vec<StageInput>,
    /// The selector of each input of the call.
    pub(super) selectors: Vec<Selector>,
    /// The input of the call, and its array, for each operand of the canonical form.
    operands: Vec<(usize, Array)>,
    /// Each distinct operand that a stage or a root reads.
    pub(super) reads: Vec<StageInput>,
    /// The feature shape of the result, and that of attention's score.
    pub(super) shape: PerAxis,
    pub(super) score_shape: PerAxis,
    /// The axes of length 1 that follow the result's in every step.
    trailing_axes: usize,
}

pub(super) struct ShapedStage {
    pub stage: Stage,
    pub formula: StepFormula,
    /// The shape that its inputs broadcast to, and that of its result.
    pub terms_shape: PerAxis,
    pub shape: PerAxis,
}

impl StagedExpression {
    /// `program` must have an input for each of `selectors`. It receives the expression's keys.
    pub fn new(
        program: &mut EdgeProgram,
        topology: &Topology<'_>,
        expression: &Expression,
        selectors: &[Selector],
    ) -> Result<Self> {
        for (input, &selector) in
            program.inputs.iter().zip(selectors).filter(|(input, _)| !input.is_shared)
        {
            check_row_count(input, topology, selector)?;
        }
        let form = expression.to_form();
        let mut shapes = Shapes::infer(&form.expression, |index| {
            program.inputs[form.operands[index]].row_shape()
        })?;
        let hints = ShapeHints { widths: &shapes.widths, score_axes: shapes.score_axes };
        let Stages { stages, roots, trailing_axes } = Stages::new(&form.expression, Some(hints))?;

        let mut reads = Vec::new();
        for &input in stages.iter().flat_map(|stage| &stage.inputs).chain(&roots) {
            if matches!(input, StageInput::Operand { .. }) && !reads.contains(&input) {
                reads.push(input);
            }
        }
        if reads.len() > MAX_READS {
            let argument = "operands, counted once for each way that they are unsqueezed";
            return Err(Error::Limit { argument, limit: MAX_READS, found: reads.len() });
        }
        let root = form.expression.nodes().last().expect("the expression was checked");
        let mut staged = Self {
            stages: Vec::with_capacity(stages.len()),
            roots,
            selectors: selectors.into(),
            operands: form
                .operands
                .iter()
                .map(|&input| (input, program.get_input(input)))
                .collect(),
            reads,
            score_shape: root
                .arguments()
                .first()
                .map_or_else(PerAxis::new, |&id| shapes.nodes[id].clone()),
            shape: shapes.nodes.pop().expect("the root has a shape"),
            trailing_axes,
        };
        for stage in stages {
            let input_shapes =
                Vec::from_iter(stage.inputs.iter().map(|&input| staged.get_shape(input)));
            let terms_shape = broadcast_axes(input_shapes.iter().map(|shape| &shape[..]))?;
            let mut shape = terms_shape.clone();
            if let Some(len) = stage.sum_axis.and_then(|axis| shape.iter_mut().nth_back(axis)) {
                *len = 1;
            }
            staged.stages.push(ShapedStage {
                formula: create_formula(&stage),
                stage,
                terms_shape,
                shape,
            });
        }
        program.expression_keys = Some(Box::new(find_keys(&form, selectors)));
        Ok(staged)
    }

    /// The shape of the result in steps.
    pub(super) fn get_aligned_shape(&self) -> PerAxis {
        append_axes(&self.shape, self.trailing_axes)
    }

    pub(super) fn get_shape(&self, input: StageInput) -> PerAxis {
        match input {
            StageInput::Stage(index) => self.stages[index].shape.clone(),
            _ => self.get_operand(input).1.shape,
        }
    }

    /// The index of the call's input that `read` refers to, and its array with the trailing axes.
    pub(super) fn get_operand(&self, read: StageInput) -> (usize, Array) {
        let StageInput::Operand { index, trailing_axes } = read else {
            unreachable!("{read:?} is no operand")
        };
        let (input, array) = &self.operands[index];
        (*input, array.reshape(&append_axes(&array.shape, trailing_axes)))
    }
}

pub(super) fn create_formula(stage: &Stage) -> StepFormula {
    if stage.is_identity() {
        (&IDENTITY).into()
    } else {
        StepFormula::from_expression(stage.formula.clone())
    }
}
