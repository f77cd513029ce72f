//! Reductions and scans on a GPU, through [`on`](super::on), with the same semantics as on the CPU.
//!
//! ```no_run
//! use kernels::cuda::{Stream, Tensor};
//! use kernels::reduce::{self, Values, cuda};
//!
//! let stream = Stream::new(0)?;
//! let x = Tensor::upload(&stream, &[1u8, 2, 3, 200, 100, 0])?.reshape(&[2, 3])?;
//! assert_eq!(*reduce::on(&stream).mean(&x).axis(1).run()?.download()?, [2.0, 100.0]);
//!
//! // The rows [-3, absent, -1] and [absent, absent, absent].
//! let pattern = cuda::Pattern::of(&reduce::Matrix::csr([2, 3], &[0, 2, 2], &[0, 2], Values::Iso(()))?);
//! let values = Tensor::upload(&stream, &[-3.0f32, -1.0])?;
//! let a = cuda::Matrix::new(&pattern, &values)?;
//! assert_eq!(*reduce::on(&stream).min(&a).axis(1).run()?.download()?, [-3.0, 0.0]);
//! # Ok::<(), kernels::Error>(())
//! ```
//!
//! The partitioning depends only on shape and strides, and merges have a fixed order, so results
//! are bitwise reproducible across runs and GPUs.

mod accumulator;
mod backend;
mod cache;
mod dense;
mod device_indices;
mod engine;
mod matrix;
mod owned_pattern;
mod scan;
mod schedule;
mod sparse;
mod thread_group;
mod variant;

pub(super) use backend::reduce_to_sparse_tensor;
pub use matrix::{Matrix, Pattern};
