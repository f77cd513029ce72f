//! The canonical form of an expression, by which a run-time expression finds an op of a spec.

use super::builder::Builder;
use super::function::Function;
use super::node::Node;
use super::value::Expression;

/// An expression without the choices that do not affect its value: the numbering of its operands,
/// and the order of commutative arguments that differ in structure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Form {
    /// Its operands are numbered in the order of first use.
    pub expression: Expression,
    /// For each of those operands, its index in the original expression.
    pub operands: Vec<usize>,
}

impl Expression {
    /// Its canonical form.
    #[doc(hidden)]
    pub fn to_form(&self) -> Form {
        // The height of each node, and a hash of its structure that ignores operand indices.
        let mut ranks: Vec<(usize, u64)> = Vec::with_capacity(self.nodes.len());
        let (mut builder, mut new_ids) = (Builder::default(), Vec::with_capacity(self.nodes.len()));
        for &node in &self.nodes {
            let node = match node {
                Node::Apply(Function::Gt, [a, b, c]) => Node::Apply(Function::Lt, [b, a, c]),
                Node::Apply(Function::Ge, [a, b, c]) => Node::Apply(Function::Le, [b, a, c]),
                Node::Apply(function, [a, b, c]) if function.commutes() && ranks[a] < ranks[b] => {
                    Node::Apply(function, [b, a, c])
                }
                other => other,
            };
            let own_rank = match node {
                Node::Constant(bits) => (0, bits),
                _ => (1, crate::key::hash_name(node.name().unwrap_or_default()).into()),
            };
            let rank = node.arguments().iter().fold(own_rank, |(height, hash), &id| {
                (
                    height.max(ranks[id].0 + 1),
                    hash.wrapping_mul(0x0100_0000_01b3).wrapping_add(ranks[id].1),
                )
            });
            ranks.push(rank);
            new_ids.push(builder.push(node.map_arguments(|id| new_ids[id])));
        }
        let nodes = new_ids.last().map_or_else(Vec::new, |&root| builder.extract(root));
        let sorted = Self { nodes };
        let operands = Vec::from_iter(sorted.iterate_operands());
        Form { expression: sorted.renumber_operands(&operands), operands }
    }

    /// Gives each operand its position in `order`, which must list every one once.
    pub(super) fn renumber_operands(mut self, order: &[usize]) -> Self {
        for node in &mut self.nodes {
            if let Node::Operand(index) = node {
                *index = order.iter().position(|listed| listed == index).expect("it is listed");
            }
        }
        self
    }
}
