//! Shape inference: the feature shape of each node of an expression.

use kernels_spec::expression::Node;

use crate::shape::broadcast_axes;
use crate::tensor::strided::{PerAxis, element_count};
use crate::{Error, Expression, Result};

pub struct Shapes {
    /// One for each node, without the axis of rows.
    pub nodes: Vec<PerAxis>,
    /// The element count of each.
    pub widths: Vec<usize>,
    /// How many axes the score of attention has fewer than its value. Its own are the leading ones.
    pub score_axes: usize,
}

impl Shapes {
    pub fn infer<'s>(
        expression: &Expression,
        get_operand_shape: impl Fn(usize) -> &'s [usize],
    ) -> Result<Self> {
        let mut shapes = Self { nodes: Vec::new(), widths: Vec::new(), score_axes: 0 };
        for &node in expression.nodes() {
            let arguments =
                Vec::from_iter(node.arguments().iter().map(|&id| &shapes.nodes[id][..]));
            let create_error = |expected: &str| {
                let found = Vec::from_iter(arguments.iter().map(|shape| format!("{shape:?}")))
                    .join(" and ");
                Error::invalid("expression", expected, format!("features of shape {found}"))
            };
            let shape = match node {
                Node::Operand(index) => get_operand_shape(index).into(),
                Node::Constant(_) => PerAxis::new(),
                Node::Apply(function, _) => {
                    broadcast_axes(arguments.iter().copied()).map_err(|_| {
                        create_error(&format!("arguments of `{}` that broadcast", function.name()))
                    })?
                }
                Node::Sum(_) => {
                    let (_, others) = arguments[0]
                        .split_last()
                        .ok_or_else(|| create_error("a feature axis to sum along"))?;
                    append_axes(others, 1)
                }
                Node::Squeeze(_) => arguments[0]
                    .strip_suffix(&[1])
                    .ok_or_else(|| create_error("a last axis of length 1 to squeeze"))?
                    .into(),
                Node::Unsqueeze(_) => append_axes(arguments[0], 1),
                Node::Attention(_) => {
                    shapes.score_axes = arguments[1].len().saturating_sub(arguments[0].len());
                    broadcast_axes([
                        &append_axes(arguments[0], shapes.score_axes)[..],
                        arguments[1],
                    ])
                    .map_err(|_| {
                        create_error("a score that broadcasts with the leading axes of the value")
                    })?
                }
            };
            shapes.widths.push(
                element_count(&shape)
                    .ok_or_else(|| Error::OutOfMemory { shape: shape.to_vec() })?,
            );
            shapes.nodes.push(shape);
        }
        Ok(shapes)
    }
}

/// `shape`, followed by `count` axes of length 1.
pub fn append_axes(shape: &[usize], count: usize) -> PerAxis {
    shape.iter().copied().chain(std::iter::repeat_n(1, count)).collect()
}
