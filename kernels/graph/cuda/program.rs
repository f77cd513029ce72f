//! The GPU form of an edge program: a DAG of per-edge expressions, and the outputs that store them.

use kernels_spec::expression::{self, Expression};
use smallvec::SmallVec;

use super::accumulator::AccumulatorKind;
use crate::DType;
use crate::graph::accumulation::Accumulation;
pub(super) use crate::graph::program::ElementKind;
use crate::graph::topology::IndexSource;
use crate::ops::functions::get_blocks;
use crate::shape::{broadcast_axes, get_axis_len};
use crate::simd::TracedFormula;
use crate::tensor::strided::PerAxis;

/// A device array, whose rows the edges index through `index_source`. Each row is contiguous.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceArray {
    pub address: u64,
    pub row_bytes: i64,
    pub element_kind: ElementKind,
    pub index_source: IndexSource,
    pub shape: PerAxis,
}

/// The index of a [`Node`] in its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(usize);

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// An argmax array reads as a mask: 1 where it holds the current edge's id, and 0 elsewhere.
    Read(DeviceArray),
    /// A formula, its operands, and the index of its scalar in [`DeviceProgram::parameters`].
    Apply(TracedFormula, SmallVec<NodeId, 4>, usize),
    /// Sums along the axes on which this node's shape is 1.
    Sum(NodeId),
    /// The bits of an `f64`.
    Constant(u64),
}

/// A value that is written to each edge's row of one array, or reduced over each row's edges.
#[derive(Clone, Debug)]
pub struct Output {
    pub value: NodeId,
    /// For a reduction, one entry per part of the accumulator state; `None` discards the part.
    pub arrays: SmallVec<Option<DeviceArray>, 1>,
    pub reduction: Option<Reduction>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    pub accumulator: AccumulatorKind,
    /// The logit whose softmax weights the value. Other accumulators ignore it.
    pub key: NodeId,
    pub empty_value: f64,
    pub is_mean: bool,
    /// The scalar that the accumulator finishes with.
    pub parameter: f64,
    /// Combines the first part with what its array holds.
    pub accumulation: Option<Accumulation>,
}

pub struct DeviceProgram {
    pub dtype: DType,
    /// The size of the compute dtype, in bytes.
    pub compute_size: usize,
    /// The distinct scalar parameters of the formulas.
    pub parameters: SmallVec<f64, 2>,
    /// The index array that groups the edges into rows for reductions.
    pub group_by: IndexSource,
    /// In execution order: an output may read the arrays of earlier outputs.
    pub outputs: Vec<Output>,
    nodes: Vec<(Node, PerAxis)>,
}

impl DeviceProgram {
    pub fn new(dtype: DType, compute_size: usize, group_by: IndexSource) -> Self {
        let (parameters, outputs, nodes) = Default::default();
        Self { dtype, compute_size, parameters, group_by, outputs, nodes }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0].0
    }

    pub fn shape(&self, id: NodeId) -> &[usize] {
        &self.nodes[id.0].1
    }

    pub fn size_of(&self, element_kind: ElementKind) -> usize {
        match element_kind {
            ElementKind::Features => self.dtype.size(),
            ElementKind::Computed => self.compute_size,
            ElementKind::Argmax => size_of::<u32>(),
        }
    }

    pub fn read(&mut self, array: DeviceArray) -> NodeId {
        let shape = array.shape.clone();
        self.intern_node(Node::Read(array), shape)
    }

    /// The operands' shapes must broadcast.
    pub fn apply(&mut self, formula: TracedFormula, operands: &[NodeId]) -> NodeId {
        self.apply_with_parameter(formula, operands, 0.0)
    }

    /// As [`apply`](Self::apply), for a formula that reads a scalar `parameter`.
    pub fn apply_with_parameter(
        &mut self,
        formula: TracedFormula,
        operands: &[NodeId],
        parameter: f64,
    ) -> NodeId {
        let existing =
            self.parameters.iter().position(|other| other.to_bits() == parameter.to_bits());
        let parameter_index = existing.unwrap_or(self.parameters.len());
        self.parameters.extend(existing.is_none().then_some(parameter));
        let shapes = operands.iter().map(|&operand| self.shape(operand));
        let shape = broadcast_axes(shapes).expect("checked shapes");
        self.intern_node(Node::Apply(formula, operands.into(), parameter_index), shape)
    }

    /// Adds a node for each of those of the elementwise `expression`, so that what several steps have
    /// in common is computed once.
    pub fn apply_expression(&mut self, expression: &Expression, operands: &[NodeId]) -> NodeId {
        let mut ids = Vec::with_capacity(expression.nodes().len());
        for node in expression.nodes() {
            let arguments = Vec::from_iter(node.arguments().iter().map(|&argument| ids[argument]));
            ids.push(match *node {
                expression::Node::Operand(index) => operands[index],
                expression::Node::Constant(bits) => {
                    self.intern_node(Node::Constant(bits), PerAxis::new())
                }
                expression::Node::Apply(function, _) => {
                    self.apply(get_blocks(function).expression, &arguments)
                }
                _ => unreachable!("the expression is elementwise"),
            });
        }
        ids[ids.len() - 1]
    }

    /// Sums `value` along the axes on which `shape` is broadcast.
    pub fn sum_to(&mut self, value: NodeId, shape: &[usize]) -> NodeId {
        let input_shape = self.shape(value);
        let len =
            |axis| if get_axis_len(shape, axis) == 1 { 1 } else { get_axis_len(input_shape, axis) };
        let output_shape: PerAxis = (0..input_shape.len()).rev().map(len).collect();
        match input_shape {
            _ if *input_shape == *output_shape => value,
            _ if input_shape.contains(&0) => self.intern_node(Node::Constant(0), PerAxis::new()),
            _ => self.intern_node(Node::Sum(value), output_shape),
        }
    }

    /// Replaces node `id` with a read of `array`, and returns the output that must first fill it.
    pub fn materialize(&mut self, id: NodeId, array: DeviceArray) -> Output {
        let computed = std::mem::replace(&mut self.nodes[id.0].0, Node::Read(array.clone()));
        let value = self.intern_node(computed, array.shape.clone());
        Output { value, arrays: [Some(array)].into(), reduction: None }
    }

    /// Returns the nodes that `outputs` depend on, in topological order.
    pub fn collect_dependencies(&self, outputs: &[Output]) -> Vec<NodeId> {
        let mut dependencies = Vec::new();
        for output in outputs {
            output
                .reduction
                .iter()
                .for_each(|reduction| self.visit_postorder(reduction.key, &mut dependencies));
            self.visit_postorder(output.value, &mut dependencies);
        }
        dependencies
    }

    fn visit_postorder(&self, id: NodeId, visited: &mut Vec<NodeId>) {
        if visited.contains(&id) {
            return;
        }
        match self.node(id) {
            Node::Apply(_, operands, _) => {
                operands.iter().for_each(|&operand| self.visit_postorder(operand, visited))
            }
            Node::Sum(operand) => self.visit_postorder(*operand, visited),
            Node::Read(_) | Node::Constant(_) => {}
        }
        visited.push(id);
    }

    /// Deduplicates equal nodes, so that nothing is read or computed twice.
    fn intern_node(&mut self, node: Node, shape: PerAxis) -> NodeId {
        let entry = (node, shape);
        NodeId(self.nodes.iter().position(|existing| *existing == entry).unwrap_or_else(|| {
            self.nodes.push(entry);
            self.nodes.len() - 1
        }))
    }
}

impl Output {
    pub fn written_arrays(&self) -> impl Iterator<Item = &DeviceArray> {
        self.arrays.iter().flatten()
    }
}
