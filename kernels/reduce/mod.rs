//! Reductions and scans of dense arrays and sparse matrices.
//!
//! ```
//! use kernels::{View, reduce};
//!
//! let x = View::new(&[1u8, 2, 3, 200, 100, 0], &[2, 3])?;
//! assert_eq!(reduce::sum(&x).run_scalar()?, 306);
//! assert_eq!(*reduce::mean(&x).axis(1).run()?, [2.0, 100.0]);
//! assert_eq!(*reduce::idxmax(&x).axis(0).run()?, [1, 1, 0]);
//! # Ok::<(), kernels::Error>(())
//! ```

mod call;
mod config;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod fallible;
mod input;
#[doc(hidden)]
pub mod kernel;
mod mask;
mod matrix;
mod monoid;
mod partial;
mod plan;
mod reduction;
mod scan;
mod shorthands;
mod sparse_tensor;
mod vector;

pub use call::{Call, On, Prepared, Request, on, reduce};
pub use cpu::loops::Monoid;
pub use input::{Input, IntoInput};
pub use kernels_spec::{Absent, Format, Nan};
pub use mask::Mask;
pub use matrix::{
    Compressed, CompressedViews, Duplicates, Matrix, Order, Projection, SortedCoo, Values,
};
pub use monoid::{MonoidCall, with_monoid};
pub use partial::Partial;
pub use reduction::Reduce;
pub use scan::{Scan, scan};
pub use shorthands::*;
pub use sparse_tensor::SparseTensor;
pub use vector::SparseVector;

pub use crate::tensor::index::Index;

/// The argmin or argmax of an output that has no values.
pub const NO_INDEX: u64 = cpu::loops::NO_INDEX;
