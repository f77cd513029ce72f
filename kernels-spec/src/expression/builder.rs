//! Adds nodes to a graph, with common subexpressions merged and constants folded.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::error::ExpressionError;
use super::function::Function;
use super::node::{Node, NodeId};
use crate::NameError;

#[derive(Default)]
pub(super) struct Builder {
    pub nodes: Vec<Node>,
}

impl Builder {
    pub fn push(&mut self, node: Node) -> NodeId {
        if let Some(id) = self.simplify(node) {
            return id;
        }
        self.nodes.iter().rposition(|&existing| existing == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    pub fn push_constant(&mut self, value: f64) -> NodeId {
        self.push(Node::Constant(if value.is_nan() { f64::NAN } else { value }.to_bits()))
    }

    /// `arguments` must have the arity of `function`.
    pub fn apply(&mut self, function: Function, arguments: &[NodeId]) -> NodeId {
        let mut padded = [0; Function::MAX_ARITY];
        padded[..function.arity()].copy_from_slice(arguments);
        self.push(Node::Apply(function, padded))
    }

    /// Adds the function or operation that formulas call `name`.
    pub fn call(&mut self, name: &str, arguments: &[NodeId]) -> Result<NodeId, ExpressionError> {
        let functions = Function::ALL.iter().map(|&function| Node::Apply(function, [0; _]));
        let others = [Node::Sum(0), Node::Squeeze(0), Node::Unsqueeze(0), Node::Attention([0; 2])];
        let mut known = functions.chain(others);
        let names = known.clone().filter_map(|node| node.name());
        let node = known
            .find(|node| node.name().is_some_and(|known| known.eq_ignore_ascii_case(name)))
            .ok_or_else(|| ExpressionError::new(NameError::unknown("function", name, names)))?;
        if node.arguments().len() != arguments.len() {
            let parameters = match node {
                Node::Apply(function, _) => function.argument_names().join(", "),
                Node::Attention(_) => "score, value".to_owned(),
                _ => "x".to_owned(),
            };
            let found = arguments.len();
            let message = format!("wrong argument count {found}; write `{name}({parameters})`");
            return Err(ExpressionError::new(message));
        }
        let mut arguments = arguments.iter();
        Ok(self.push(node.map_arguments(|_| *arguments.next().expect("the count was checked"))))
    }

    /// Copies `nodes`, and returns the id of the last.
    pub fn append(&mut self, nodes: &[Node]) -> NodeId {
        let mut ids = Vec::with_capacity(nodes.len());
        for node in nodes {
            ids.push(self.push(node.map_arguments(|id| ids[id])));
        }
        ids[nodes.len() - 1]
    }

    /// The nodes that `root` depends on, in post-order.
    pub fn extract(&self, root: NodeId) -> Vec<Node> {
        let (mut new_ids, mut nodes, mut stack) = (vec![None; root + 1], Vec::new(), vec![root]);
        while let Some(&id) = stack.last() {
            let node = self.nodes[id];
            match node.arguments().iter().find(|&&argument| new_ids[argument].is_none()) {
                Some(&argument) => stack.push(argument),
                None => {
                    nodes.push(node.map_arguments(|id| new_ids[id].expect("it was visited")));
                    new_ids[id] = Some(nodes.len() - 1);
                    stack.pop();
                }
            }
        }
        nodes
    }

    fn get_constant(&self, id: NodeId) -> Option<f64> {
        if let Node::Constant(bits) = self.nodes[id] { Some(f64::from_bits(bits)) } else { None }
    }

    /// A cheaper equivalent of `node`, if there is one.
    fn simplify(&mut self, node: Node) -> Option<NodeId> {
        use Function::*;
        let (function, [a, b, c]) = match node {
            Node::Apply(function, arguments) => (function, arguments),
            Node::Unsqueeze(id) => {
                let Node::Squeeze(sum) = self.nodes[id] else { return None };
                return matches!(self.nodes[sum], Node::Sum(_)).then_some(sum);
            }
            _ => return None,
        };
        let value = match (function, self.get_constant(a), self.get_constant(b)) {
            (Neg, Some(x), _) => -x,
            (Add, Some(x), Some(y)) => x + y,
            (Sub, Some(x), Some(y)) => x - y,
            (Mul, Some(x), Some(y)) => x * y,
            (Div, Some(x), Some(y)) => x / y,
            (Pow, _, Some(exponent)) => return self.expand_power(a, exponent),
            // `where(x == 0, b, c)` tests `x` twice.
            (Where, None, _) => {
                let Node::Apply(Eq, [x, zero, _]) = self.nodes[a] else { return None };
                return (self.get_constant(zero) == Some(0.0))
                    .then(|| self.apply(Where, &[x, c, b]));
            }
            _ => return None,
        };
        Some(self.push_constant(value))
    }

    /// Replaces the powers that PyTorch also computes by multiplication, division or a square root.
    fn expand_power(&mut self, x: NodeId, exponent: f64) -> Option<NodeId> {
        Some(match exponent {
            1.0 => x,
            0.5 => self.apply(Function::Sqrt, &[x]),
            2.0 | 3.0 => {
                let lower = self.expand_power(x, exponent - 1.0)?;
                self.apply(Function::Mul, &[lower, x])
            }
            -0.5 | -1.0 | -2.0 => {
                let arguments = [self.push_constant(1.0), self.expand_power(x, -exponent)?];
                self.apply(Function::Div, &arguments)
            }
            _ => return None,
        })
    }
}

/// A node of a shared builder, with the arithmetic that the derivative rules are written in.
#[derive(Clone, Copy)]
pub(super) struct Term<'b> {
    pub builder: &'b RefCell<Builder>,
    pub id: NodeId,
}

macro_rules! term_methods {
    ($($method:ident($($other:ident),*) = $function:ident;)*) => {$(
        pub fn $method(self $(, $other: Self)*) -> Self {
            let id = self.builder.borrow_mut().apply(Function::$function, &[self.id $(, $other.id)*]);
            Self { id, ..self }
        }
    )*};
}

impl Term<'_> {
    pub fn constant(self, value: f64) -> Self {
        Self { id: self.builder.borrow_mut().push_constant(value), ..self }
    }

    pub fn zero(self) -> Self {
        self.constant(0.0)
    }

    term_methods! {
        lt(other) = Lt;
        le(other) = Le;
        eq(other) = Eq;
        select(if_true, if_false) = Where;
        exp() = Exp;
        ln() = Log;
        pow(exponent) = Pow;
        sigmoid() = Sigmoid;
        erfc() = Erfc;
        broadcast(like) = Broadcast;
    }
}

macro_rules! term_operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                let id = self.builder.borrow_mut().apply(Function::$trait, &[self.id, other.id]);
                Self { id, ..self }
            }
        }

        impl $trait<f64> for Term<'_> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.$method(self.constant(other))
            }
        }
    )*};
}

term_operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Self { id: self.builder.borrow_mut().apply(Function::Neg, &[self.id]), ..self }
    }
}
