//! [`Expression`], its constructors and its limits.

use super::builder::Builder;
use super::error::ExpressionError;
use super::function::Function;
use super::node::{Node, NodeId};

/// A function of numbered operands, which holds no array. Operands broadcast as in NumPy.
///
/// It is built with operators and methods, or parsed from a formula over `x0`, `x1` and so on. An
/// invalid one can be built, and is an error when it is used.
///
/// ```
/// # use kernels_spec::Expression;
/// let [query, key, value] = Expression::operands();
/// let gated = (query + key).sigmoid() * value;
/// assert_eq!(gated, "sigmoid(x0 + x1) * x2".parse()?);
/// # Ok::<(), kernels_spec::ExpressionError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Expression {
    /// In post-order from the root, which is last. Empty if it exceeded [`Self::MAX_NODES`].
    pub(super) nodes: Vec<Node>,
}

impl Expression {
    /// The most operands of an expression.
    pub const MAX_OPERANDS: usize = 32;
    /// The most distinct operands, constants and operations in an expression.
    pub const MAX_NODES: usize = 1024;

    /// The operand with this `index`.
    pub fn operand(index: usize) -> Self {
        Self { nodes: vec![Node::Operand(index)] }
    }

    /// The first `N` operands.
    pub fn operands<const N: usize>() -> [Self; N] {
        std::array::from_fn(Self::operand)
    }

    /// The function or operation that formulas call `name`, applied to `arguments`.
    pub fn call(name: &str, arguments: &[&Self]) -> Result<Self, ExpressionError> {
        arguments.iter().try_for_each(|argument| argument.check_size())?;
        let mut builder = Builder::default();
        let ids = Vec::from_iter(arguments.iter().map(|argument| builder.append(&argument.nodes)));
        let root = builder.call(name, &ids)?;
        Ok(Self::from_builder(&builder, root))
    }

    /// `function` of `arguments`, whose count must be its arity.
    #[doc(hidden)]
    pub fn apply<const N: usize>(function: Function, arguments: [Self; N]) -> Self {
        Self::combine(arguments, |builder, ids| builder.apply(function, &ids))
    }

    /// The sum along the last axis, which is kept with length 1.
    #[must_use]
    pub fn sum(self) -> Self {
        Self::combine([self], |builder, [terms]| builder.push(Node::Sum(terms)))
    }

    /// Removes the last axis, which must have length 1.
    #[must_use]
    pub fn squeeze(self) -> Self {
        Self::combine([self], |builder, [id]| builder.push(Node::Squeeze(id)))
    }

    /// Appends an axis of length 1.
    #[must_use]
    pub fn unsqueeze(self) -> Self {
        Self::combine([self], |builder, [id]| builder.push(Node::Unsqueeze(id)))
    }

    /// `value`, weighted by the softmax of `score` over the edges of each destination.
    pub fn attention(score: Self, value: Self) -> Self {
        Self::combine([score, value], |builder, ids| builder.push(Node::Attention(ids)))
    }

    /// The score and the value, if its root is [`attention`](Self::attention).
    pub fn split_attention(&self) -> Option<[Self; 2]> {
        let &Node::Attention(arguments) = self.nodes.last()? else { return None };
        let builder = Builder { nodes: self.nodes.clone() };
        Some(arguments.map(|root| Self::from_builder(&builder, root)))
    }

    /// The same expression, with each operand's index replaced by `convert` of it.
    #[must_use]
    pub fn map_operands(&self, mut convert: impl FnMut(usize) -> usize) -> Self {
        let convert_node = |&node| match node {
            Node::Operand(index) => Node::Operand(convert(index)),
            other => other,
        };
        let nodes = self.nodes.iter().map(convert_node).collect();
        Self::combine([Self { nodes }], |_, [root]| root)
    }

    /// Its nodes. Each follows its arguments, and the root is last.
    #[doc(hidden)]
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// One more than the highest index of an operand.
    pub fn operand_count(&self) -> usize {
        self.iterate_operands().map(|index| index.saturating_add(1)).max().unwrap_or(0)
    }

    /// Whether its root is [`attention`](Self::attention).
    pub fn is_attention(&self) -> bool {
        matches!(self.nodes.last(), Some(Node::Attention(_)))
    }

    /// Whether it has only scalar functions, so that each element depends on one of each operand.
    pub fn is_elementwise(&self) -> bool {
        self.nodes.iter().all(|node| matches!(node, Node::Apply(..)) || node.arguments().is_empty())
    }

    /// Checks its limits, and what can be checked without the shapes of its operands.
    pub fn check(&self) -> Result<(), ExpressionError> {
        self.check_size()?;
        let (operand_count, limit) = (self.operand_count(), Self::MAX_OPERANDS);
        if !(1..=limit).contains(&operand_count) {
            let message = format!("expected 1 to {limit} operands, found {operand_count}");
            return Err(ExpressionError::new(message));
        }
        let mut is_constant = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let arguments = node.arguments();
            if arguments.iter().any(|&id| matches!(self.nodes[id], Node::Attention(_))) {
                return Err(ExpressionError::new("`attention` must be the outermost operation"));
            }
            if !matches!(node, Node::Apply(..)) && arguments.iter().any(|&id| is_constant[id]) {
                let name = node.name().unwrap_or_default();
                return Err(ExpressionError::new(format!(
                    "an argument of `{name}` must read an operand"
                )));
            }
            let is_operand = matches!(node, Node::Operand(_));
            is_constant.push(!is_operand && arguments.iter().all(|&id| is_constant[id]));
        }
        Ok(())
    }

    /// The index of each operand that it reads, in the order of first use.
    #[doc(hidden)]
    pub fn iterate_operands(&self) -> impl Iterator<Item = usize> {
        self.nodes
            .iter()
            .filter_map(|node| if let Node::Operand(index) = node { Some(*index) } else { None })
    }

    pub(super) fn check_size(&self) -> Result<(), ExpressionError> {
        if self.nodes.is_empty() { Err(Self::create_size_error()) } else { Ok(()) }
    }

    pub(super) fn create_size_error() -> ExpressionError {
        ExpressionError::new(format!("expected at most {} operations; split it", Self::MAX_NODES))
    }

    pub(super) fn from_builder(builder: &Builder, root: NodeId) -> Self {
        let nodes = builder.extract(root);
        Self { nodes: if nodes.len() > Self::MAX_NODES { Vec::new() } else { nodes } }
    }

    fn combine<const N: usize>(
        arguments: [Self; N],
        add_root: impl FnOnce(&mut Builder, [NodeId; N]) -> NodeId,
    ) -> Self {
        if arguments.iter().any(|argument| argument.nodes.is_empty()) {
            return Self { nodes: Vec::new() };
        }
        let mut builder = Builder { nodes: Vec::with_capacity(16) };
        let ids = arguments.map(|argument| builder.append(&argument.nodes));
        let root = add_root(&mut builder, ids);
        Self::from_builder(&builder, root)
    }
}

/// A constant.
impl From<f64> for Expression {
    fn from(value: f64) -> Self {
        Self::combine([], |builder, []| builder.push_constant(value))
    }
}

crate::impl_expression_methods!([] Expression => Expression);
