//! Broadcasting, iteration and copies over strided arrays of any rank.

mod axes;
mod broadcast;
mod cast;
mod chunks;
mod coordinates;
mod copy;
mod stream;
mod strided_iter;
#[cfg(test)]
mod tests;
mod tile;

#[cfg(feature = "cuda")]
pub(crate) use axes::{LoopNest, StridedAxis};
pub use broadcast::broadcast;
pub use coordinates::for_each_coordinate;
pub use copy::copy;
pub(crate) use {
    axes::{Axes, Axis, get_offsets},
    broadcast::{broadcast_axes, get_axis_len, get_broadcast_stride},
    cast::{CastFn, cast_slice},
    chunks::Chunk,
    copy::copy_raw,
    stream::{Prefetcher, stream},
    strided_iter::{MAX_INPUTS, StridedIter},
    tile::{Grid, copy_tile},
};

pub use crate::tensor::strided::has_distinct_elements;
