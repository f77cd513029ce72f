//! Sparsity patterns, and the preprocessing that depends only on them: validation, sorting and
//! partitioning.

mod counting_sort;
#[cfg(feature = "cuda")]
mod device_cache;
#[cfg(feature = "cuda")]
mod from_device;
#[cfg(feature = "sprs")]
mod from_sprs;
mod graph;
mod ids;
mod index_arrays;
mod partition;
mod segments;

pub use graph::Graph;
pub use ids::MAX_COUNT;
pub(crate) use ids::{CowIds, Ids};
pub(crate) use index_arrays::{DST, EdgeIndices, IndexArray, IndexSource, SRC, Topology};
pub(crate) use partition::{BlockSize, EdgeBlock, Partition, SplitRow};
pub use segments::Segments;
#[cfg(feature = "cuda")]
pub(crate) use {
    device_cache::{DeviceCache, DeviceOrder, DeviceSchedule},
    ids::check_count,
    index_arrays::{get_or_try_init, get_permuted_index},
};
