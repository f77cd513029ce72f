//! The edge programs of expressions, forward and backward.
//!
//! An expression is split into stages, and each is one step. A gradient applies the derivative of
//! each stage in reverse order, inside the pass that recomputes the stages. So no intermediate value
//! outlives its block of edges.

mod attention;
mod evaluation;
mod gradients;
mod keys;
mod messages;
mod shapes;
mod staged;

pub use attention::ExpressionAttention;
pub use messages::ExpressionPassing;
pub use staged::StagedExpression;
