//! Load balancing on a GPU: assigns rows to thread groups.

use std::cmp::Reverse;

use crate::graph::topology::Ids;

/// Rows are sorted by degree only within windows of this size, which preserves locality.
const SORT_WINDOW_ROWS: usize = 2048;

/// Rows above this degree are scheduled first, longest first, so that none delays the end of a
/// launch.
const MAX_SHORT_ROW_EDGES: u32 = 32;

/// The row of an unused [`Task`], in a schedule that was built on the device.
pub(super) const NO_ROW: u32 = u32::MAX;

/// A chunk is a small fraction of the launch, but grows with nnz to limit the partial states.
pub(super) fn choose_chunk_size(edge_count: usize) -> usize {
    (edge_count >> 15).next_power_of_two().clamp(128, 1024)
}

/// A row, a chunk, or a split row. The layout must match the CUDA templates' `Task`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Task {
    row: u32,
    /// The first edge position, or for a split row the index of its first chunk.
    first: u32,
    pub edge_count: u32,
}

pub(super) struct RowSchedule {
    /// The chunks of the split rows, then the other rows. Adjacent tasks have similar edge counts.
    pub tasks: Vec<Task>,
    pub split_rows: Vec<Task>,
    pub chunk_count: usize,
    pub chunk_size: usize,
}

impl RowSchedule {
    /// Depends only on `offsets`, so results do not depend on the GPU model.
    pub fn new(offsets: Ids<'_>) -> Self {
        let row_count = offsets.len() - 1;
        let chunk_size = choose_chunk_size(offsets.get(row_count));
        let (mut tasks, mut split_rows) = (Vec::with_capacity(row_count), Vec::new());
        let (mut degree_buckets, mut window) = ([const { Vec::new() }; 16], Vec::new());
        for first_row in (0..row_count).step_by(SORT_WINDOW_ROWS) {
            for row in first_row..row_count.min(first_row + SORT_WINDOW_ROWS) {
                let (first, end) = (offsets.get(row), offsets.get(row + 1));
                let task = |first, edge_count| Task {
                    row: row as u32,
                    first: first as u32,
                    edge_count: edge_count as u32,
                };
                if end - first <= chunk_size {
                    window.push(task(first, end - first));
                    continue;
                }
                split_rows.push(task(tasks.len(), end - first));
                let chunk_starts = (first..end).step_by(chunk_size);
                tasks.extend(chunk_starts.map(|first| task(first, chunk_size.min(end - first))));
            }
            window.sort_by_key(|task| Reverse(task.edge_count));
            for task in window.drain(..) {
                degree_buckets[(task.edge_count.max(MAX_SHORT_ROW_EDGES) - 1).ilog2() as usize]
                    .push(task);
            }
        }
        let chunk_count = tasks.len();
        degree_buckets.iter().rev().for_each(|bucket| tasks.extend_from_slice(bucket));
        Self { tasks, split_rows, chunk_count, chunk_size }
    }
}
