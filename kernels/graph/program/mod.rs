//! The edge program: the one description of a graph call, which each device lowers.
//!
//! An [`EdgeProgram`] is a list of [`Pass`]es over the edges, and the arrays that they access. A pass
//! is a short list of [`Step`]s. A step evaluates a formula with broadcasting, and either writes it
//! per edge (SDDMM) or reduces it per row (SpMM). A program holds no address, loop or edge order.

#![forbid(unsafe_code)]

mod array;
mod edge_program;
mod formula;
mod pass;
mod verify;

pub(super) use array::{Argument, Array, Contents, ElementKind, Storage, get_compute};
#[cfg(feature = "cuda")]
pub(super) use array::{Location, Temporary};
pub(super) use edge_program::EdgeProgram;
pub(super) use formula::StepFormula;
pub(super) use pass::{Binding, Expr, Pass, Reduction, Softmax, Step, Target, Value};
pub(super) use verify::verify;
