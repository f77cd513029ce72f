//! Validates and sorts index arrays that are already on a device. Nothing here waits for the GPU.

mod check;
mod sort;

pub(crate) use check::{CheckedIndices, count_indices};

const BLOCK_SIZE: usize = 256;

/// Mirrors `Rows` in `rows.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Rows {
    pub offsets: u64,
    pub sorted_ids: u64,
    pub row_count: u32,
    pub entry_count: u32,
}

impl Rows {
    /// The C++ definitions of `Rows`, `Chunk` and `find_row`.
    pub const HEADER: &str = include_str!("rows.cuh");
}

/// The number of chunk indices in `rows.cuh`, which is twice that of split rows.
pub(crate) fn count_chunks(entry_count: usize, chunk_size: usize) -> usize {
    if entry_count > chunk_size { entry_count / (chunk_size / 2) } else { 0 }
}
