//! The code that is monomorphized for each reduction: its accumulator and its inner loops.

mod blocks;
pub(in crate::reduce) mod combine;
mod element_blocks;
mod extrema;
mod monoids;
mod reduce_op;
mod scalar;
mod scaled;
mod scan;
mod sums;
mod table;
mod tile;
mod variance;
mod vtable;

pub use monoids::Monoid;
pub(in crate::reduce) use monoids::ScalarMonoid;
pub(in crate::reduce) use reduce_op::{Epilogue, NO_INDEX};
pub(in crate::reduce) use scan::{ScanLoops, ScanTile};
pub(in crate::reduce) use sums::count_to_f64;
pub(in crate::reduce) use table::{
    AccumulatorVTable, get_scaled_vtable, select_custom_vtable, select_scan_vtable, select_vtable,
};
pub(in crate::reduce) use tile::{BLOCK_DEPTH, Tile};
pub(in crate::reduce) use vtable::ReduceLoops;
