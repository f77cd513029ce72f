//! Splits an expression into stages: elementwise formulas with few inputs, each of which is one loop.
//!
//! The build and the run-time planner both use this split, so a specialization has the formulas that
//! a call's steps ask for.

use std::collections::{BTreeSet, HashMap};

use super::builder::Builder;
use super::error::ExpressionError;
use super::function::Function;
use super::node::{Node, NodeId};
use super::value::Expression;

/// The most inputs of a stage. Its derivatives read one more.
pub const MAX_STAGE_INPUTS: usize = 4;

/// What a stage reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StageInput {
    /// An operand of the expression, with `trailing_axes` axes of length 1 appended.
    #[expect(missing_docs, reason = "the variant explains them")]
    Operand { index: usize, trailing_axes: usize },
    /// The result of an earlier stage.
    Stage(usize),
    /// In a derivative, the gradient of the stage's result.
    Gradient,
}

/// An elementwise formula, and the source of each of its operands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    /// It reads every one of `inputs`.
    pub formula: Expression,
    /// They broadcast together. The one that is likeliest to be broadcast is last.
    pub inputs: Vec<StageInput>,
    /// The axis that the formula is summed along, counted from the last. It is kept with length 1.
    pub sum_axis: Option<usize>,
}

/// The stages of an expression, each after those that it reads.
///
/// No stage reshapes a value: `squeeze` and `unsqueeze` become trailing axes of the operands.
#[derive(Clone, Debug)]
pub struct Stages {
    /// The stages.
    pub stages: Vec<Stage>,
    /// The result, or the score and the value of attention.
    pub roots: Vec<StageInput>,
    /// The number of axes of length 1 that each root has after its own.
    pub trailing_axes: usize,
}

/// What the split takes from the shapes of a call.
#[derive(Clone, Copy)]
pub struct ShapeHints<'a> {
    /// The element count of each node, for one edge.
    pub widths: &'a [usize],
    /// The number of axes to append to the score of attention.
    pub score_axes: usize,
}

impl Stage {
    /// The per-element term of the gradient of input `position`, or `None` if it is 0 everywhere. With
    /// `is_masked`, it is 0 wherever the gradient of the result is.
    pub fn differentiate(&self, position: usize, is_masked: bool) -> Option<Self> {
        let grad_index = self.inputs.len();
        let formula = self.formula.differentiate(position, grad_index, is_masked)?;
        let mut order = Vec::from_iter(formula.iterate_operands());
        // Only the gradient of a sum is likely to be broadcast.
        order.sort_by_key(|&index| (index != grad_index || self.sum_axis.is_some(), index));
        let get_input =
            |&index: &usize| self.inputs.get(index).copied().unwrap_or(StageInput::Gradient);
        let inputs = order.iter().map(get_input).collect();
        Some(Self { formula: formula.renumber_operands(&order), inputs, sum_axis: None })
    }

    /// Whether the formula is its one input.
    pub fn is_identity(&self) -> bool {
        self.formula.nodes.len() == 1
    }
}

impl Stages {
    /// Splits `expression`, which should be in canonical form. Without `hints`, the split is that of a
    /// call in which no costly function of operands is broadcast.
    pub fn new(
        expression: &Expression,
        hints: Option<ShapeHints<'_>>,
    ) -> Result<Self, ExpressionError> {
        expression.check()?;
        let nodes = &expression.nodes[..];
        let root_offsets = match nodes[nodes.len() - 1] {
            Node::Attention([score, value]) => {
                vec![(score, hints.map_or(0, |hints| hints.score_axes) as isize), (value, 0)]
            }
            _ => vec![(nodes.len() - 1, 0)],
        };
        let offsets = collect_offsets(nodes, &root_offsets)?;
        let trailing_axes = -offsets.iter().flatten().copied().fold(0, isize::min);

        let mut splitter =
            Splitter { widths: hints.map(|hints| hints.widths), ..Splitter::default() };
        let mut lowered = HashMap::new();
        for (id, &node) in nodes.iter().enumerate() {
            for &offset in &offsets[id] {
                let argument_offset = offset + get_offset_change(node);
                let arguments =
                    node.arguments().iter().map(|&id| (id, lowered[&(id, argument_offset)]));
                let axis = (offset + trailing_axes).cast_unsigned();
                let value = splitter.lower(id, node, arguments.collect(), axis);
                lowered.insert((id, offset), value);
            }
        }
        let roots =
            root_offsets.iter().map(|root| splitter.materialize(lowered[root], None)).collect();
        Ok(Self { stages: splitter.stages, roots, trailing_axes: trailing_axes.cast_unsigned() })
    }
}

/// How many more trailing axes the arguments of `node` need than `node` itself.
fn get_offset_change(node: Node) -> isize {
    match node {
        Node::Squeeze(_) => -1,
        Node::Unsqueeze(_) => 1,
        _ => 0,
    }
}

/// For each node, the distinct numbers of trailing axes, relative to the root, that its uses need.
fn collect_offsets(
    nodes: &[Node],
    roots: &[(NodeId, isize)],
) -> Result<Vec<BTreeSet<isize>>, ExpressionError> {
    let (mut offsets, mut use_count) = (vec![BTreeSet::new(); nodes.len()], 0);
    roots.iter().for_each(|&(id, offset)| _ = offsets[id].insert(offset));
    for (id, &node) in nodes.iter().enumerate().rev() {
        let (earlier, own) = offsets.split_at_mut(id);
        for &argument in node.arguments() {
            earlier[argument].extend(own[0].iter().map(|offset| offset + get_offset_change(node)));
        }
        use_count += own[0].len();
        if use_count > 2 * Expression::MAX_NODES {
            return Err(Expression::create_size_error());
        }
    }
    Ok(offsets)
}

/// Builds one graph of all formulas, whose operands are indices into `inputs`.
#[derive(Default)]
struct Splitter<'a> {
    widths: Option<&'a [usize]>,
    builder: Builder,
    inputs: Vec<StageInput>,
    stages: Vec<Stage>,
}

impl Splitter<'_> {
    /// Adds node `id` of the expression. Each of `arguments` is its id there and its id here.
    fn lower(
        &mut self,
        id: NodeId,
        node: Node,
        mut arguments: Vec<(NodeId, NodeId)>,
        trailing_axes: usize,
    ) -> NodeId {
        let function = match node {
            Node::Operand(index) => return self.read(StageInput::Operand { index, trailing_axes }),
            Node::Constant(_) => return self.builder.push(node),
            Node::Sum(_) => {
                let sum = self.materialize(arguments[0].1, Some(trailing_axes));
                return self.read(sum);
            }
            Node::Squeeze(_) | Node::Unsqueeze(_) => return arguments[0].1,
            Node::Attention(_) => unreachable!("only its arguments are roots"),
            Node::Apply(function, _) => function,
        };
        let widths = self.widths;
        let get_widths = |argument: NodeId| widths.map(|widths| (widths[argument], widths[id]));
        if function == Function::Broadcast
            && get_widths(arguments[0].0)
                .is_some_and(|(width, result_width)| width == result_width && width > 0)
            && !self.list_inputs(&arguments[..1]).is_empty()
        {
            return arguments[0].1;
        }
        // A costly function is evaluated before it is broadcast, and not for each column.
        let reads_operand = |splitter: &Self, arguments: &[_]| {
            let inputs = splitter.list_inputs(arguments);
            inputs.iter().any(|&input| matches!(splitter.inputs[input], StageInput::Operand { .. }))
        };
        for position in 0..arguments.len() {
            let argument = &arguments[position..=position];
            let is_broadcast = get_widths(argument[0].0)
                .is_some_and(|(width, result_width)| width < result_width)
                || !reads_operand(self, argument) && reads_operand(self, &arguments);
            if is_broadcast
                && self.is_costly(argument[0].1)
                && !self.list_inputs(argument).is_empty()
            {
                self.split(&mut arguments[position].1);
            }
        }
        while self.list_inputs(&arguments).len() > MAX_STAGE_INPUTS {
            let largest =
                arguments.iter_mut().max_by_key(|argument| self.list_inputs(&[**argument]).len());
            self.split(&mut largest.expect("a function has an argument").1);
        }
        self.builder.apply(function, &Vec::from_iter(arguments.iter().map(|argument| argument.1)))
    }

    fn read(&mut self, input: StageInput) -> NodeId {
        let index =
            self.inputs.iter().position(|&existing| existing == input).unwrap_or_else(|| {
                self.inputs.push(input);
                self.inputs.len() - 1
            });
        self.builder.push(Node::Operand(index))
    }

    /// Replaces `id` by the result of a stage that computes it.
    fn split(&mut self, id: &mut NodeId) {
        let result = self.materialize(*id, None);
        *id = self.read(result);
    }

    fn materialize(&mut self, id: NodeId, sum_axis: Option<usize>) -> StageInput {
        if let (Node::Operand(input), None) = (self.builder.nodes[id], sum_axis) {
            return self.inputs[input];
        }
        let formula = self.extract(id);
        let mut order = Vec::from_iter(formula.iterate_operands());
        order.sort_by_key(|&input| matches!(self.inputs[input], StageInput::Stage(_)));
        let inputs = order.iter().map(|&input| self.inputs[input]).collect();
        let stage = Stage { formula: formula.renumber_operands(&order), inputs, sum_axis };
        StageInput::Stage(
            self.stages.iter().position(|existing| *existing == stage).unwrap_or_else(|| {
                self.stages.push(stage);
                self.stages.len() - 1
            }),
        )
    }

    fn extract(&self, id: NodeId) -> Expression {
        Expression { nodes: self.builder.extract(id) }
    }

    /// The inputs that any of `arguments` reads.
    fn list_inputs(&self, arguments: &[(NodeId, NodeId)]) -> BTreeSet<usize> {
        let mut inputs = BTreeSet::new();
        arguments.iter().for_each(|&(_, id)| inputs.extend(self.extract(id).iterate_operands()));
        inputs
    }

    fn is_costly(&self, id: NodeId) -> bool {
        self.extract(id)
            .nodes
            .iter()
            .any(|node| matches!(node, Node::Apply(function, _) if function.is_costly()))
    }
}
