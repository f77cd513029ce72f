//! Expressions: their graph, formulas, derivatives, and their split into stages.
//!
//! They are in this crate because the build expands the ops of specs with the same code that plans a
//! run-time expression.

mod builder;
mod derivative;
mod error;
mod form;
mod function;
mod methods;
mod named;
mod node;
mod parse;
mod print;
mod stages;
mod syntax;
mod value;

pub use error::ExpressionError;
pub use form::Form;
pub use function::Function;
pub use named::{NamedExpression, OpDefinition};
pub use node::{Node, NodeId};
pub use stages::{MAX_STAGE_INPUTS, ShapeHints, Stage, StageInput, Stages};
pub use value::Expression;
