//! Validates a graph call, and builds its key and its edge program.

#![forbid(unsafe_code)]

use std::sync::Arc;

use kernels_spec::{DType, Family, Field, Key, Mode, Selector};
use smallvec::SmallVec;

use super::mapping::apply_mappings;
use super::operation::{MAX_INPUTS, Operation, ScoreKind};
use super::operations::ProgramBuilder;
use super::operations::aggregate::Aggregate;
use super::operations::attention::{Attention, WEIGHT_INDEX};
use super::operations::expression::{ExpressionAttention, ExpressionPassing, StagedExpression};
use super::operations::message::MessagePassing;
use super::operations::softmax::EdgeSoftmax;
use super::program::{Argument, EdgeProgram, get_compute, verify};
use super::program_cache;
use super::reduction::Reduce;
use super::request::{Direction, Request};
use super::simplify::simplify_operation;
use super::topology::Topology;
use crate::device::AnyView;
use crate::ops::binary::built_in::{CopyLhs, CopyRhs, Land, Lor};
use crate::tensor::strided::{PerAxis, copy_axes, element_count};
use crate::{Error, Expression, Op, Result};

/// A validated graph call. It shares the topology of its graph, which borrows index arrays for `'g`.
pub struct Plan<'g> {
    /// That of the graph, or a new one if the call has mappings.
    pub(super) topology: Arc<Topology<'g>>,
    pub(super) is_mapped: bool,
    pub(super) program: Arc<EdgeProgram>,
    /// The op and reducer of a message call, whose names alone could collide with another crate's.
    pub(super) message_op: Option<(Op, Reduce)>,
    /// See [`Operation::get_reducer`].
    pub(super) reducer: Option<Reduce>,
    key: Key,
}

impl<'g> Plan<'g> {
    #[inline]
    pub(super) fn new(request: &Request<'g, '_>) -> Result<Self> {
        if let Operation::Expression { .. } = request.operation
            && let Some(operation) = simplify_operation(request)
        {
            return Self::from_request(&Request { operation, ..request.clone() });
        }
        Self::from_request(request)
    }

    #[inline]
    fn from_request(request: &Request<'g, '_>) -> Result<Self> {
        let Request { topology, operation, .. } = request;
        check_options(request)?;
        let mut mapped = None;
        let program = match request.mappings {
            None => program_cache::get_or_build(request, || build_program(request, &mut mapped))?,
            Some(_) => build_program(request, &mut mapped)?,
        };
        let mut key = operation
            .add_to_key(Key::new(Family::Graph))
            .with(Field::Index, topology.index_type.code())
            .with(Field::Dtype, program.dtype.code())
            .with(Field::Mode, get_mode(request).code());
        if let Some(expression_keys) = &program.expression_keys {
            key = expression_keys.choose_key(key);
        }
        Ok(Self {
            is_mapped: mapped.is_some(),
            topology: mapped.unwrap_or_else(|| Arc::clone(topology)),
            program,
            message_op: operation.get_message_op(),
            reducer: operation.get_reducer(),
            key,
        })
    }
}

/// Validates the inputs and builds their program. If the request has mappings, the program runs on
/// the topology that is stored in `mapped`.
fn build_program(
    request: &Request<'_, '_>,
    mapped: &mut Option<Arc<Topology<'_>>>,
) -> Result<Arc<EdgeProgram>> {
    check_expression(&request.operation)?;
    let (dtype, topology) = (check_feature_dtype(request)?, &**request.topology);
    let mut shared = Arc::new(EdgeProgram::new(dtype, get_compute(dtype)?));
    let program = Arc::get_mut(&mut shared).expect("it has no other owner yet");
    declare_inputs(program, request)?;
    let mut add_messages = |message_op, selectors: &[Selector]| {
        let mappings = request.mappings.as_deref();
        let is_mapped =
            mappings.map_or([false; 2], |mappings| mappings.inputs.map(|ids| ids.is_some()));
        let mut messages =
            MessagePassing::new(program, topology, message_op, selectors, is_mapped)?;
        messages.reduction.identity_in_empty_rows = request.identity_in_empty_rows;
        if let Some(mappings) = mappings {
            *mapped = Some(apply_mappings(topology, mappings, program, &mut messages)?.into());
        }
        add_passes(&messages, program, request)
    };
    match request.operation {
        Operation::Message { op, selectors, reduce } => {
            let is_copy = op == CopyLhs.into() || op == CopyRhs.into();
            match selectors.split() {
                (only, None) if is_copy => add_messages((op, reduce), &[only]),
                (lhs, Some(rhs)) if !is_copy && selectors.count() == 2 => {
                    add_messages((op, reduce), &[lhs, rhs])
                }
                _ => {
                    let expected = format!("{} for op {op}", if is_copy { "one" } else { "two" });
                    Err(Error::invalid("selectors", expected, selectors))
                }
            }
        }
        Operation::Expression { ref expression, ref selectors, reduce } => {
            let staged = StagedExpression::new(program, topology, expression, selectors)?;
            if expression.is_attention() {
                let returns_weights = request.direction.returns_weights();
                add_passes(
                    &ExpressionAttention::new(staged, topology, returns_weights),
                    program,
                    request,
                )
            } else {
                let mut messages = ExpressionPassing::new(staged, topology, reduce);
                messages.reduction.identity_in_empty_rows = request.identity_in_empty_rows;
                add_passes(&messages, program, request)
            }
        }
        Operation::SegmentReduce(reduce) | Operation::Scatter(reduce) => {
            add_messages((CopyLhs.into(), reduce), &[Selector::Edge])
        }
        Operation::EdgeSoftmax(norm_by) => {
            add_passes(&EdgeSoftmax::new(program, topology, norm_by)?, program, request)
        }
        Operation::SegmentSoftmax => {
            add_passes(&EdgeSoftmax::new(program, topology, Selector::Dst)?, program, request)
        }
        Operation::Aggregate { selector, ref aggregators, epsilon } => {
            let aggregate = Aggregate::new(program, topology, selector, aggregators, epsilon)?;
            add_passes(&aggregate, program, request)
        }
        Operation::Attention { score, parameter, has_bias, has_multiplier } => {
            let mut attention =
                Attention::new(program, topology, (score, parameter), [has_bias, has_multiplier])?;
            attention.returns_weights = request.direction.returns_weights();
            add_passes(&attention, program, request)
        }
    }?;
    verify(program, mapped.as_deref().unwrap_or(topology));
    Ok(shared)
}

/// Rejects what the operation does not support.
#[inline]
fn check_options(request: &Request<'_, '_>) -> Result<()> {
    let operation = &request.operation;
    let is_message = operation.get_message_op().is_some();
    let feature = match request.topology.is_segments() {
        true if !operation.takes_segments() => Some("segments, as it needs a graph"),
        false if operation.takes_segments() => Some("a graph, as it needs segments"),
        _ if !is_message && request.mappings.is_some() => Some("a mapping"),
        _ if request.identity_in_empty_rows && operation.get_reducer().is_none() => {
            Some("`identity_in_empty_rows`")
        }
        _ if request.direction.returns_weights() && !operation.is_attention() => {
            Some("attention weights")
        }
        _ => request.unsupported_option,
    };
    feature.map_or(Ok(()), |feature| Err(operation.reject(feature)))
}

/// Checks what an expression requires of the rest of its operation.
fn check_expression(operation: &Operation) -> Result<()> {
    let Operation::Expression { expression, selectors, reduce } = operation else { return Ok(()) };
    expression.check()?;
    if selectors.len() > Expression::MAX_OPERANDS {
        return Err(Error::Limit {
            argument: "operands",
            limit: Expression::MAX_OPERANDS,
            found: selectors.len(),
        });
    }
    if selectors.len() < expression.operand_count() {
        let expected = format!("{}, one for each operand", expression.operand_count());
        return Err(Error::invalid("selectors", expected, selectors.len()));
    }
    if expression.is_attention() && *reduce != Reduce::SUM {
        return Err(Error::invalid("reducer", "sum for attention", reduce));
    }
    Ok(())
}

/// Checks the input count, and returns the dtype of the first input.
#[inline]
fn check_feature_dtype(request: &Request<'_, '_>) -> Result<DType> {
    let (names, inputs) = (request.operation.input_names(), request.operation_inputs());
    if names.len() != inputs.len() {
        return Err(Error::invalid("inputs", Vec::from_iter(names).join(", "), inputs.len()));
    }
    let (dtype, is_backward) =
        (inputs[0].dtype(), matches!(request.direction, Direction::Backward { .. }));
    if !dtype.is_float() && (is_backward || request.operation.get_message_op().is_none()) {
        let argument = if is_backward {
            "grad_out"
        } else {
            request.operation.input_names().next().unwrap_or_default()
        };
        return Err(Error::Dtype { argument, expected: "f16, bf16, f32 or f64", found: dtype });
    }
    check_logical_dtype(&request.operation, dtype)?;
    Ok(dtype)
}

/// Logical ops and reducers take only bools. Bools take only those, and what selects one of its
/// inputs: no result is then other than 0 or 1.
fn check_logical_dtype(operation: &Operation, dtype: DType) -> Result<()> {
    let op = operation.get_message_op().map(|(op, _)| op);
    let is_op_in = |ops: [Op; 2]| op.is_some_and(|op| ops.contains(&op));
    let is_reducer_in = |reducers: &[Reduce]| {
        operation.get_reducer().is_some_and(|reduce| reducers.contains(&reduce))
    };
    let has_logical_op = is_op_in([Lor.into(), Land.into()]);
    let has_logical_reducer = is_reducer_in(&[Reduce::LOR, Reduce::LAND]);
    let expected = match dtype {
        DType::Bool if !has_logical_op && !is_op_in([CopyLhs.into(), CopyRhs.into()]) => {
            "other than bool, unless the op is lor, land or a copy"
        }
        DType::Bool
            if !has_logical_reducer
                && !is_reducer_in(&[Reduce::MAX, Reduce::MIN, Reduce::NONE]) =>
        {
            "other than bool, unless the reducer is lor, land, max, min or none"
        }
        _ if dtype != DType::Bool && (has_logical_op || has_logical_reducer) => {
            "bool for lor and land"
        }
        _ => return Ok(()),
    };
    let argument = operation.input_names().next().unwrap_or_default();
    Err(Error::Dtype { argument, expected, found: dtype })
}

/// Declares the operation's own inputs, which must have one dtype.
#[inline]
fn declare_inputs(program: &mut EdgeProgram, request: &Request<'_, '_>) -> Result<()> {
    let (names, inputs) = (request.operation.input_names(), request.operation_inputs());
    for (index, (name, input)) in names.zip(inputs).enumerate() {
        Error::check_dtype(name, program.dtype, input.dtype())?;
        let is_shared = match &request.operation {
            Operation::Attention { score: ScoreKind::Gatv2, .. } => index == WEIGHT_INDEX,
            Operation::Expression { selectors, .. } => selectors[index] == Selector::Shared,
            _ => false,
        };
        if input.shape().is_empty() && !is_shared {
            return Err(Error::shape(name, "an axis of rows", &[]));
        }
        let shape = copy_axes(input.shape());
        program.inputs.push(Argument { is_shared, ..Argument::features(name, shape) });
    }
    Ok(())
}

/// Declares the remaining inputs and the outputs of the request's direction, and adds its passes.
#[inline]
fn add_passes(
    builder: &impl ProgramBuilder,
    program: &mut EdgeProgram,
    request: &Request<'_, '_>,
) -> Result<()> {
    let result_shape = builder.result_shape();
    if element_count(&result_shape).is_none() {
        return Err(Error::OutOfMemory { shape: result_shape.to_vec() });
    }
    let (needs_grad, has_state) = match request.direction {
        Direction::Forward { saves_state, .. } => {
            let out = program.add_output(Argument::features("out", result_shape));
            let state = saves_state.then(|| builder.describe_state()).flatten();
            let state = state.map(|state| program.add_output(state));
            return builder.build_forward(program, &out, state);
        }
        Direction::Backward { needs_grad, has_state } => (needs_grad, has_state),
    };
    let mut gradients = SmallVec::<_, MAX_INPUTS>::new();
    for index in 0..program.inputs.len() {
        let input = &program.inputs[index];
        let name = match input.name {
            "lhs" => "grad_lhs",
            "rhs" => "grad_rhs",
            _ => "gradient",
        };
        let gradient = Argument { name, shape: copy_axes(&input.shape), ..*input };
        gradients.push((needs_grad >> index & 1 == 1).then(|| program.add_output(gradient)));
    }
    let grad_out = program.add_input(Argument::features("grad_out", result_shape));
    let state = has_state.then(|| {
        builder.describe_saved_input().ok_or_else(|| request.operation.reject("a saved state"))
    });
    let state = state.transpose()?.map(|state| program.add_input(state));
    check_inputs(program, &request.inputs)?;
    match needs_grad {
        0 => Ok(()),
        _ => builder.build_backward(program, &grad_out, state, &gradients),
    }
}

fn get_mode(request: &Request<'_, '_>) -> Mode {
    let Direction::Backward { needs_grad, .. } = request.direction else { return Mode::Forward };
    match (&request.operation, needs_grad) {
        (Operation::Attention { .. } | Operation::Expression { .. }, _) | (_, 0b11) => {
            Mode::GradBoth
        }
        (Operation::Message { op, .. }, _) if *op == CopyRhs.into() => Mode::GradRhs,
        (_, 0b10) => Mode::GradRhs,
        _ => Mode::GradLhs,
    }
}

#[inline]
fn check_inputs(program: &EdgeProgram, inputs: &[AnyView<'_>]) -> Result<()> {
    Error::check_length("features", program.inputs.len(), inputs.len())?;
    program.inputs.iter().zip(inputs).try_for_each(|(expected, input)| {
        Error::check_dtype(expected.name, program.get_dtype(expected.element_kind), input.dtype())?;
        Error::check_shape(expected.name, &expected.shape, input.shape())
    })
}

impl crate::plan::Plan for Plan<'_> {
    type Input<'a> = AnyView<'a>;

    fn key(&self) -> Key {
        self.key
    }

    fn get_unnamed_expression(&self) -> Option<&Expression> {
        self.program.expression_keys.as_ref()?.unnamed.as_ref()
    }

    #[inline]
    fn check_inputs(&self, inputs: &[AnyView<'_>]) -> Result<()> {
        check_inputs(&self.program, inputs)
    }

    #[inline]
    fn output_count(&self) -> usize {
        self.program.outputs.len()
    }

    #[inline]
    fn output_name(&self, index: usize) -> &'static str {
        self.program.outputs[index].name
    }

    #[inline]
    fn output_dtype(&self, index: usize) -> DType {
        self.program.get_dtype(self.program.outputs[index].element_kind)
    }

    #[inline]
    fn output_shape(&self, index: usize, _: &[AnyView<'_>]) -> Result<PerAxis> {
        Ok(copy_axes(&self.program.outputs[index].shape))
    }
}
