//! How many threads share an output. It depends only on sizes, so every GPU reduces in the same
//! order.

use super::variant::BLOCK_SIZE;
use crate::cuda::Grid;

const WARP_SIZE: usize = 32;
/// About twice the resident threads of the largest GPUs.
const TARGET_THREAD_COUNT: usize = 1 << 19;

/// Mirrors `ThreadGroup` in `thread_group.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ThreadGroup {
    size: u32,
    stride: u32,
}

impl ThreadGroup {
    pub const FULL_WARP: Self = Self { size: WARP_SIZE as u32, stride: 1 };

    /// Returns the thread group for `task_count` tasks of `batch_count` batches each, and the
    /// number of segments to split each task into. `stride` consecutive tasks are adjacent in
    /// memory.
    ///
    /// A warp's loads are coalesced if there is enough data. Groups that span warps need barriers,
    /// and are used only to fill the GPU.
    pub fn for_tasks(task_count: usize, batch_count: usize, stride: usize) -> (Self, usize) {
        let threads_per_task = (TARGET_THREAD_COUNT / task_count.max(1))
            .max(WARP_SIZE / stride)
            .min(batch_count)
            .max(1);
        let size = (1 << threads_per_task.ilog2()).min(BLOCK_SIZE / stride);
        (Self { size: size as u32, stride: stride as u32 }, threads_per_task / size)
    }

    /// A group of at most one warp, with a thread for each batch.
    pub fn for_batches(batch_count: usize) -> Self {
        Self { size: batch_count.min(WARP_SIZE).next_power_of_two() as u32, stride: 1 }
    }

    /// The stride that lets a warp read a row of `load_count` vector loads.
    pub fn choose_stride(load_count: usize) -> usize {
        load_count.min(WARP_SIZE).next_power_of_two()
    }

    pub fn size(self) -> usize {
        self.size as usize
    }

    pub fn grid(self, task_count: usize) -> Grid {
        Grid::new(task_count.div_ceil(BLOCK_SIZE / self.size()), BLOCK_SIZE as u32)
    }
}
