//! Reduces each row of a CSR matrix, or each column of a CSC matrix.

use super::dense::OutputCallback;
use super::emit::{BATCH_SIZE, OutputRange};
use super::engine::Engine;
use super::staging::{Region, Source, StagingBuffer};
use crate::parallel::sizes::TASK_BYTES;
use crate::reduce::cpu::loops::Tile;
use crate::reduce::matrix::partition_point;
use crate::tensor::index::IndexSlice;
use crate::tensor::scratch::Scratch;
use crate::{Result, parallel};

/// The fixed cost of a row, in units of the cost of one entry.
const ROW_COST: usize = 32;

impl Engine {
    /// Reduces the entries between consecutive `offsets`. The index that an accumulator records is
    /// the entry's position in `source`.
    pub(super) unsafe fn reduce_rows(
        &self,
        offsets: IndexSlice<'_>,
        source: &Source<'_>,
        on_complete: OutputCallback<'_>,
    ) -> Result<()> {
        let row_count = offsets.len() - 1;
        let cost_before = |row: usize| offsets.at(row) + ROW_COST * row;
        let cost_per_task = TASK_BYTES / self.loops.value_size.min(16);
        let task_count = cost_before(row_count).div_ceil(cost_per_task);
        let first_row =
            |task: usize| partition_point(row_count, |row| cost_before(row) < task * cost_per_task);

        parallel::try_for_each(
            task_count,
            parallel::get_thread_count(self.serial || task_count < 2),
            |task| {
                let staging = (!self.reads_in_place(source))
                    .then(|| StagingBuffer::new(self, source))
                    .transpose()?;
                let accumulators = Scratch::new(BATCH_SIZE, self.loops.accumulator_size)?;
                let mut bounds = [0; BATCH_SIZE + 1];
                let end = first_row(task + 1);
                for first in (first_row(task)..end).step_by(BATCH_SIZE) {
                    let output_count = BATCH_SIZE.min(end - first);
                    let bounds = &mut bounds[..=output_count];
                    offsets.read(self.cpu, first, bounds, |offset| offset as usize);
                    // SAFETY: the caller guarantees that `source` covers `offsets`, which were
                    // validated with the matrix. `accumulators` holds `BATCH_SIZE` items.
                    unsafe {
                        match &staging {
                            None => (self.loops.reduce_inner)(
                                self.cpu,
                                &Tile {
                                    is_uninit: true,
                                    ..create_ragged_tile(
                                        bounds,
                                        source.origin,
                                        accumulators.start(),
                                    )
                                },
                            ),
                            Some(staging) => {
                                self.reduce_staged_rows(bounds, staging, accumulators.start())
                            }
                        }
                    }
                    on_complete(accumulators.start(), OutputRange::contiguous(first, output_count));
                }
                Ok(())
            },
        )
    }

    /// Stages the entries one buffer at a time, and reduces the parts of the rows in each buffer.
    unsafe fn reduce_staged_rows(
        &self,
        bounds: &[usize],
        staging: &StagingBuffer<'_>,
        accumulators: *mut u8,
    ) {
        let (end, mut local_bounds) = (bounds[bounds.len() - 1], [0; BATCH_SIZE + 1]);
        // SAFETY: the caller provides an accumulator for each row of `bounds`.
        unsafe { (self.loops.clear)(accumulators, bounds.len() - 1) };
        for first in (bounds[0]..end).step_by(staging.capacity) {
            let last = end.min(first + staging.capacity);
            let first_output = bounds.partition_point(|&bound| bound <= first) - 1;
            let overlapping = &bounds[first_output..=bounds.partition_point(|&bound| bound < last)];
            for (local_bounds, &bound) in local_bounds.iter_mut().zip(overlapping) {
                *local_bounds = bound.clamp(first, last) - first;
            }
            // SAFETY: `first..last` lies within `bounds`, which the source covers, and fits
            // `staging`. The overlapping rows are rows of `bounds`, so each has an accumulator.
            unsafe {
                let values = staging.load(Region::contiguous(first, last - first));
                let accumulators = accumulators.add(first_output * self.loops.accumulator_size);
                let tile =
                    create_ragged_tile(&local_bounds[..overlapping.len()], values, accumulators);
                (self.loops.reduce_inner)(self.cpu, &Tile { index: first as u64, ..tile });
            }
        }
    }
}

fn create_ragged_tile(bounds: &[usize], values: *const u8, accumulators: *mut u8) -> Tile {
    Tile { bounds: bounds.as_ptr(), ..Tile::new(values, accumulators, bounds.len() - 1, 0, 0) }
}
