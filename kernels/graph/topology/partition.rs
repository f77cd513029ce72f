//! Load balancing on the CPU: partitions sorted edges into blocks of similar cost.

use super::ids::Ids;

/// The maximum edge count and row count of a block. A longer row is split into chunks of this size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockSize {
    /// For programs with wide per-edge temporaries, which should stay in cache.
    Small,
    Large,
}

impl BlockSize {
    pub const fn get(self) -> usize {
        match self {
            Self::Small => 256,
            Self::Large => 1024,
        }
    }
}

/// Consecutive whole rows, or one chunk of a split row. Positions are in sorted order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EdgeBlock {
    pub first_row: usize,
    pub row_count: usize,
    pub first_position: usize,
    pub edge_count: usize,
}

/// A row with more edges than the block size. Its chunks are reduced separately, then merged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SplitRow {
    pub row: usize,
    pub first_chunk: usize,
    pub edge_count: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Partition {
    /// The `chunk_count` chunks of the split rows, then the blocks of whole rows.
    pub blocks: Vec<EdgeBlock>,
    pub chunk_count: usize,
    pub split_rows: Vec<SplitRow>,
}

impl Partition {
    pub fn new(offsets: Ids<'_>, block_size: BlockSize) -> Self {
        let (max_size, total_row_count) = (block_size.get(), offsets.len() - 1);
        let (mut partition, mut whole_row_blocks) = (Self::default(), Vec::new());
        let mut first_row = 0;
        while first_row < total_row_count {
            let first_position = offsets.get(first_row);
            let count_edges = |row_count| offsets.get(first_row + row_count) - first_position;
            let row_count = find_last(max_size.min(total_row_count - first_row), |row_count| {
                count_edges(row_count) <= max_size
            });
            if row_count > 0 {
                whole_row_blocks.push(EdgeBlock {
                    first_row,
                    row_count,
                    first_position,
                    edge_count: count_edges(row_count),
                });
            } else {
                let edge_count = count_edges(1);
                partition.split_rows.push(SplitRow {
                    row: first_row,
                    first_chunk: partition.blocks.len(),
                    edge_count,
                });
                partition.blocks.extend((0..edge_count).step_by(max_size).map(|offset| {
                    EdgeBlock {
                        first_row,
                        row_count: 1,
                        first_position: first_position + offset,
                        edge_count: max_size.min(edge_count - offset),
                    }
                }));
            }
            first_row += row_count.max(1);
        }
        partition.chunk_count = partition.blocks.len();
        partition.blocks.append(&mut whole_row_blocks);
        partition
    }
}

/// Binary search for the largest value in `0..=max` that satisfies `predicate`, which must be
/// monotonic and true at 0.
fn find_last(max: usize, predicate: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, max);
    while low < high {
        let middle = (low + high).div_ceil(2);
        if predicate(middle) { low = middle } else { high = middle - 1 }
    }
    low
}
