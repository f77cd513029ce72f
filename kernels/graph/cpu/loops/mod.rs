//! The SIMD inner loops. Each handles one block of edges, independently of graphs, shapes and threads.
//!
//! [`sddmm`] writes a formula's value for each edge, [`sddmm_dot`] sums it along the features, and
//! [`spmm`] reduces it over each row. Specializations instantiate these with an op's formula; the
//! generic path uses only the instances for `Identity`. [`scatter`] reduces rows that are not sorted,
//! and [`mod@reduce_map`] runs two steps of a softmax on one row after another.

#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "the loops' one invariant is that their pointers are valid; see `arguments`"
)]
#![expect(clippy::needless_range_loop, reason = "indexed arrays of registers unroll most reliably")]

mod arguments;
mod lane_sums;
mod reduce_map;
mod scatter;
pub(super) mod sddmm;
pub(super) mod sddmm_dot;
mod spmm;
mod spmm_narrow;
mod spmv;
mod tile;
mod vtable;

pub(crate) use arguments::{
    Access, DRAM_PREFETCH_DISTANCE, Epilogue, Inputs, MAX_PARTS, NO_ARGMAX, Outputs, RowView,
};
pub(super) use reduce_map::reduce_map;
pub(crate) use scatter::{MAX_SCATTER_WIDTH, ScatterBlock, ScatterLoops};
pub(crate) use vtable::{AccumulatorVTable, DtypeVTable, LoopFn, LoopKind, LoopVariants};
