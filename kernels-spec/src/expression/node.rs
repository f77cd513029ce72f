//! The nodes of an expression's directed acyclic graph.

use super::function::Function;

/// The index of a [`Node`] in its expression.
pub type NodeId = usize;

/// One operation. Its arguments precede it in the expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The operand with this index.
    Operand(usize),
    /// The bits of an `f64`.
    Constant(u64),
    /// A function of its first `arity` arguments, which broadcast together. The others are 0.
    Apply(Function, [NodeId; Function::MAX_ARITY]),
    /// The sum along the last axis, which is kept with length 1.
    Sum(NodeId),
    /// Removes the last axis, which must have length 1.
    Squeeze(NodeId),
    /// Appends an axis of length 1.
    Unsqueeze(NodeId),
    /// The score and the value of attention. It can only be the root.
    Attention([NodeId; 2]),
}

impl Node {
    /// The nodes that it reads.
    pub fn arguments(&self) -> &[NodeId] {
        match self {
            Self::Operand(_) | Self::Constant(_) => &[],
            Self::Apply(function, arguments) => &arguments[..function.arity()],
            Self::Sum(id) | Self::Squeeze(id) | Self::Unsqueeze(id) => std::slice::from_ref(id),
            Self::Attention(arguments) => arguments,
        }
    }

    /// The same operation, on `convert` of each argument in order.
    pub(super) fn map_arguments(mut self, mut convert: impl FnMut(NodeId) -> NodeId) -> Self {
        let arguments = match &mut self {
            Self::Operand(_) | Self::Constant(_) => &mut [],
            Self::Apply(function, arguments) => &mut arguments[..function.arity()],
            Self::Sum(id) | Self::Squeeze(id) | Self::Unsqueeze(id) => std::slice::from_mut(id),
            Self::Attention(arguments) => arguments,
        };
        arguments.iter_mut().for_each(|id| *id = convert(*id));
        self
    }

    /// Its name in formulas, unless it is an operand or a constant.
    pub fn name(&self) -> Option<&'static str> {
        Some(match self {
            Self::Operand(_) | Self::Constant(_) => return None,
            Self::Apply(function, _) => function.name(),
            Self::Sum(_) => "sum",
            Self::Squeeze(_) => "squeeze",
            Self::Unsqueeze(_) => "unsqueeze",
            Self::Attention(_) => "attention",
        })
    }
}
