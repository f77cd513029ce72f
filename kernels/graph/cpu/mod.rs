//! The CPU backend: runs edge programs with the SIMD [`loops`].
//!
//! [`lower`] selects the loop of each step, after [`rewrite`] has adapted a pass to the caches.
//! [`run`] distributes blocks of edges over threads, and [`evaluate`] and [`reduce`] stage the
//! operands of a step. [`scatter`] and [`argmax_scatter`] replace steps that need no sorted edges.
//! [`fusion`] joins a reduction with the step that reads it, and [`accumulate`] combines results with what the output holds.

mod accumulate;
mod argmax_scatter;
mod arrays;
mod backend;
mod block_indices;
mod engine;
mod evaluate;
mod fusion;
mod gather;
mod layout;
pub(super) mod loops;
mod lower;
mod reduce;
mod rewrite;
mod run;
mod scatter;
mod scratch_reuse;
mod step;

pub(super) use backend::accumulate_on_cpu;
