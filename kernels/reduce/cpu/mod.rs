//! The CPU backend: feeds tiles to the inner loops and writes their accumulators to the output. All
//! but `loops` is type-erased.

mod backend;
mod bool_search;
mod buffers;
mod casts;
mod dense;
mod emit;
mod engine;
mod layout;
pub(super) mod loops;
mod lowered;
mod matrix;
mod partial;
mod rows;
mod scan;
mod scatter;
mod sparse;
mod staging;
mod tile_reader;

pub(super) use backend::reduce_to_scalar;
pub(super) use partial::{AccumulatorOps, reduce_to_accumulators};
pub(super) use sparse::{reduce_to_sparse_tensor, reduce_to_sparse_vector, reduce_with_monoid};
