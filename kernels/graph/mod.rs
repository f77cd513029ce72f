//! Message passing on graphs: each edge computes a message, and each destination reduces its own.
//!
//! ```
//! use kernels::View;
//! use kernels::graph::{Graph, edge, src};
//!
//! let graph = Graph::from_edges(&[0, 1, 2], &[1, 1, 0], 3, 2)?;
//! let x = View::new(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[3, 2])?;
//! assert_eq!(*graph.mean(src(&x)).run()?, [5.0, 6.0, 2.0, 3.0]);
//! assert_eq!(*graph.max(src(&x) * edge(&[10.0, 1.0, -1.0])).run()?, [-5.0, -6.0, 10.0, 20.0]);
//! # Ok::<(), kernels::Error>(())
//! ```
//!
//! Features have shape `[rows, ...]`, and are floats or, forward only, bools or integers up to `i64`
//! and `u32`. Half types are computed in f32. Results are the same bits on any number of threads.
//! [`Graph::on`] makes the same calls on a GPU.

mod accumulation;
mod accumulators;
mod argmax;
mod attention;
mod backward;
mod call;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod formulas;
#[doc(hidden)]
pub mod kernel;
mod mapping;
mod message;
mod on;
mod operation;
mod operations;
mod plan;
mod program;
mod program_cache;
mod reduction;
mod request;
mod score;
mod shorthands;
mod simplify;
mod softmax;
#[cfg(feature = "cuda")]
mod sources;
mod topology;

pub use argmax::Winners;
pub use attention::{Attended, Attention, AttentionGradients};
pub use backward::Backward;
pub use call::{Call, Outputs, Prepared};
pub use kernels_spec::{Mode, Selector, Selectors};
pub use message::{Message, Operand, dst, edge, shared, src};
pub use on::{AttentionScore, On};
pub use operation::{Aggregator, Operation, ScoreKind};
pub use reduction::Reduce;
pub use request::Request;
pub use score::Score;
pub use shorthands::{scatter, segment_reduce, segment_softmax};
pub use softmax::Softmax;
pub use topology::{Graph, MAX_COUNT, Segments};

#[doc(no_inline)]
pub use crate::Processor;
pub use crate::tensor::index::Index;
