//! The cache sizes that the CPU backends assume, and the task and buffer sizes derived from them.
//!
//! They are constants, not queried at run time, because task boundaries fix the order of float sums.

/// The assumed capacity of a core's L1 data cache.
pub const L1_BYTES: usize = 32 << 10;
/// The assumed capacity of a core's L2 cache.
pub const L2_BYTES: usize = 1 << 20;
/// The assumed share of the last-level cache (LLC): an array of this size does not stay in cache.
pub const LLC_BYTES: usize = 12 << 20;

/// The number of bytes that one task of a reduction, an elementwise call or a copy accesses.
pub const TASK_BYTES: usize = L2_BYTES / 4;
/// The minimum number of bytes that one task of a graph call accesses.
pub const MIN_GRAPH_TASK_BYTES: usize = TASK_BYTES / 2;

/// The size of a buffer of converted or broadcast input, which stays in L1.
pub const STAGING_BYTES: usize = L1_BYTES / 2;
/// The maximum bytes of a row that one group of a reduction or a scan reads.
pub const MAX_ROW_BYTES: usize = L1_BYTES / 2;
/// The size of a tile of a strided copy.
pub const COPY_TILE_BYTES: usize = L2_BYTES / 16;
/// The maximum size of an elementwise input whose broadcast is materialized, so that it stays in L2.
pub const MAX_EXPANDED_BYTES: usize = L2_BYTES / 4;

/// How far ahead of a sequential read to prefetch.
pub const PREFETCH_DISTANCE_BYTES: usize = 2048;
/// Below this size, a reduction reads a single stream faster without prefetching.
pub const MIN_STREAM_PREFETCH_BYTES: usize = 3 * LLC_BYTES;
/// From this size on, an elementwise output uses non-temporal stores. The threshold is above
/// [`LLC_BYTES`] because those stores cost a copy through a buffer.
pub const MIN_BUFFERED_NON_TEMPORAL_BYTES: usize = 8 * LLC_BYTES / 3;

/// Rows that a graph call gathers from a larger array are prefetched.
pub const MIN_GATHER_PREFETCH_BYTES: usize = L2_BYTES / 2;
/// The states that a scatter updates in a larger table are prefetched.
pub const MIN_SCATTER_PREFETCH_BYTES: usize = L2_BYTES / 4;
/// A larger output of a graph call would only evict inputs from the LLC, so it uses non-temporal
/// stores.
pub const MIN_NON_TEMPORAL_BYTES: usize = 2 * LLC_BYTES / 3;
/// A dot product reads larger node features in sorted edge order.
pub const MIN_SORTED_DOT_BYTES: usize = L2_BYTES;
