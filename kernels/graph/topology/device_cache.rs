//! What an index array keeps on each GPU.

use std::sync::{Arc, OnceLock};

use super::ids::MAX_INDEX_ARRAYS;
use crate::cuda::SharedBuffer;

#[derive(Default)]
pub(crate) struct DeviceCache {
    /// In edge id order.
    pub ids: OnceLock<SharedBuffer>,
    /// The edge ids and the other index arrays, sorted by this one. See
    /// [`get_permuted_index`](super::get_permuted_index).
    pub permuted: [OnceLock<SharedBuffer>; MAX_INDEX_ARRAYS],
    pub tasks: OnceLock<Arc<DeviceSchedule>>,
    /// For indices that were given on this GPU.
    pub order: OnceLock<DeviceOrder>,
    /// In f32 and in f64.
    pub inverse_degrees: [OnceLock<SharedBuffer>; 2],
}

/// The edges grouped by an index array that was given on a device.
pub(crate) struct DeviceOrder {
    /// The edge id at each position. It is empty if the array is CSR offsets.
    pub edge_ids: SharedBuffer,
    pub offsets: SharedBuffer,
    pub schedule: Arc<DeviceSchedule>,
}

/// A row schedule on a device.
pub(crate) struct DeviceSchedule {
    pub tasks: SharedBuffer,
    pub task_count: usize,
    pub chunk_count: usize,
    pub chunk_size: usize,
    pub split_rows: SharedBuffer,
    pub split_row_count: usize,
    /// The largest number of chunks in one split row, or an estimate. It sizes thread groups.
    pub max_chunk_count: usize,
}
