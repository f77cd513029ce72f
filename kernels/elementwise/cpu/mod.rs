//! The CPU backend: the generic path, the fast paths and the SIMD loops.

mod backend;
mod conversions;
mod execute;
mod expression;
mod fast_path;
pub(super) mod flat;
mod lookup_table;
pub(super) mod loops;
mod max_shift;
mod non_temporal;
mod planes;
mod program;
mod splats;
pub(super) mod tabulate;
mod tiles;
mod traversal;
