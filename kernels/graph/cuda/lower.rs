//! Lowers a pass of an edge program to the expression graph that kernels are generated from.

#![forbid(unsafe_code)]

use smallvec::SmallVec;

use super::accumulator::AccumulatorKind;
use super::arrays::DeviceArrays;
use super::program::{DeviceProgram, NodeId, Output, Reduction};
use crate::DType;
use crate::graph::accumulation::Accumulation;
use crate::graph::formulas::MULTIPLY;
use crate::graph::program::{Array, Pass, Softmax, StepFormula, Target, Value};
use crate::graph::topology::IndexSource;
use crate::ops::binary::shared::Identity;

/// An `accumulation` applies to the one reduction of `pass`.
pub fn lower_pass(
    pass: &Pass,
    arrays: &DeviceArrays<'_>,
    accumulation: Option<Accumulation>,
) -> DeviceProgram {
    // Bools share the kernels of u8.
    let dtype = if arrays.program.dtype == DType::Bool { DType::U8 } else { arrays.program.dtype };
    let mut program = DeviceProgram::new(dtype, arrays.program.compute.size(), pass.group_by);

    let bound: Vec<_> = Vec::from_iter(pass.bindings.iter().map(|binding| {
        binding
            .array
            .map(|(location, index_source)| arrays.get(location, index_source, &binding.shape))
    }));
    let mut nodes = Vec::from_iter(bound.iter().map(|array| Some(program.read(array.clone()?))));
    let get_node = |nodes: &[Option<NodeId>], value: Value| {
        nodes[value.index()].expect("values are computed first")
    };
    for step in &pass.steps {
        let operands =
            Vec::from_iter(step.expr.operands().iter().map(|&value| get_node(&nodes, value)));
        let expr = match &step.expr.formula {
            formula if formula.is::<Identity>() => operands[0],
            StepFormula::Compiled(blocks) => {
                program.apply_with_parameter(blocks.expression, &operands, step.expr.parameter)
            }
            StepFormula::Runtime(formula) => {
                program.apply_expression(&formula.expression, &operands)
            }
        };
        let first = step.target.first_value();
        let value = program.sum_to(expr, &pass.binding(first).shape);
        let (targets, reduction) = match &step.target {
            Target::Write(_) if bound[first.index()].is_none() => {
                nodes[first.index()] = Some(value);
                continue;
            }
            Target::Write(_) => (&[Some(first)][..], None),
            Target::Reduce(reduction) => (
                &reduction.outputs[..reduction.accumulator.part_count],
                Some(Reduction {
                    accumulator: AccumulatorKind::VTable(reduction.accumulator),
                    key: value,
                    empty_value: accumulation
                        .map_or(reduction.empty_value, |accumulation| accumulation.identity),
                    is_mean: reduction.is_mean,
                    parameter: step.expr.parameter,
                    accumulation,
                }),
            ),
        };
        let arrays = targets.iter().map(|target| bound[(*target)?.index()].clone()).collect();
        program.outputs.push(Output { value, arrays, reduction });
    }
    if let Some(softmax) = &pass.softmax {
        lower_softmax(&mut program, softmax, arrays, &|value| get_node(&nodes, value));
    }
    program
}

/// Adds one online-softmax reduction for the normalizers and the weighted sum, so that the edges are
/// gathered once. The weights, if they are an output, take a second launch.
fn lower_softmax(
    program: &mut DeviceProgram,
    softmax: &Softmax,
    arrays: &DeviceArrays<'_>,
    get_node: &dyn Fn(Value) -> NodeId,
) {
    let (key, group_by) = (get_node(softmax.logits), program.group_by);
    let bind = |array: &Array, index_source| arrays.get(array.location, index_source, &array.shape);
    let apply_multiplier = |program: &mut DeviceProgram, value| match softmax.multiplier {
        Some(multiplier) => program.apply(MULTIPLY.expression, &[value, get_node(multiplier)]),
        None => value,
    };
    let normalizers = softmax.normalizers.each_ref().map(|array| bind(array, group_by));
    let mut parts: SmallVec<_, 1> = normalizers.iter().cloned().map(Some).collect();
    let (accumulator, value) = match &softmax.weighted_sum {
        Some((values, out)) if !out.shape.contains(&0) => {
            parts.push(Some(bind(out, group_by)));
            (AccumulatorKind::SoftmaxWeightedSum, apply_multiplier(program, get_node(*values)))
        }
        _ => (AccumulatorKind::SoftmaxNormalizers, key),
    };
    let reduction = Some(Reduction {
        accumulator,
        key,
        empty_value: 0.0,
        is_mean: false,
        parameter: 0.0,
        accumulation: None,
    });
    program.outputs.push(Output { value, arrays: parts, reduction });

    let Some(weights) = &softmax.weights else { return };
    let [exp, divide] = Softmax::get_formulas(softmax.is_masked);
    let [max, sum] = normalizers.map(|array| program.read(array));
    let exponential = program.apply(exp.expression, &[key, max]);
    let weight = program.apply(divide.expression, &[exponential, sum]);
    let value = apply_multiplier(program, weight);
    program.outputs.push(Output {
        value,
        arrays: [Some(bind(weights, IndexSource::Edge))].into(),
        reduction: None,
    });
}
