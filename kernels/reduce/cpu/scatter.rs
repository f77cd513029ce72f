//! Reduces a matrix by scattering entries to accumulators: for reductions over the major axis, and
//! where absent entries cannot be masked.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::dense::OutputCallback;
use super::emit::OutputRange;
use super::engine::{Engine, MAX_SEGMENTS};
use super::staging::{Region, Source, StagingBuffer};
use crate::parallel::sizes::TASK_BYTES;
use crate::reduce::matrix::{LABEL_BATCH_SIZE, MatrixOutputs};
use crate::simd::CACHE_LINE_BYTES;
use crate::tensor::index::IndexSlice;
use crate::tensor::scratch::Scratch;
use crate::{Result, parallel};

/// The minimum number of entries in a segment.
const MIN_SEGMENT_LEN: usize = 32 << 10;
/// The number of outputs that one task merges and finishes.
const OUTPUTS_PER_TASK: usize = TASK_BYTES / 32;

impl Engine {
    /// Each segment of the entries has private accumulators, which are then merged in order.
    pub(super) unsafe fn reduce_scatter(
        &self,
        outputs: &MatrixOutputs<'_>,
        source: &Source<'_>,
        on_complete: OutputCallback<'_>,
    ) -> Result<()> {
        let (loops, value_count) = (self.loops, outputs.pattern.value_count());
        // Absent entries go to one extra accumulator, which is never read.
        let (discard_index, size) = (outputs.listed_count, loops.accumulator_size);
        let useful_segment_count = value_count / MIN_SEGMENT_LEN.max(4 * outputs.listed_count);
        let max_segment_count =
            if outputs.listed_count * size <= TASK_BYTES { MAX_SEGMENTS / 4 } else { 4 };
        let segment_count = 1 << useful_segment_count.clamp(1, max_segment_count).ilog2();
        let segment_bytes = ((discard_index + 1) * size).next_multiple_of(2 * CACHE_LINE_BYTES);
        let memory = Scratch::new(segment_count, segment_bytes)?;
        let accumulators = |segment: usize, output_index: usize| {
            memory.start().wrapping_add(segment * segment_bytes + output_index * size)
        };

        let reached_terminal = AtomicBool::new(false);
        let thread_count = parallel::get_thread_count(
            self.serial || value_count + outputs.listed_count < MIN_SEGMENT_LEN,
        );
        parallel::try_for_each(segment_count, thread_count, |segment| {
            let staging = (!self.reads_in_place(source))
                .then(|| StagingBuffer::new(self, source))
                .transpose()?;
            let (mut output_indices, mut indices) = ([0; LABEL_BATCH_SIZE], [0; LABEL_BATCH_SIZE]);
            let [start, end] = [segment, segment + 1]
                .map(|boundary| (boundary * value_count.div_ceil(segment_count)).min(value_count));
            let accumulators = accumulators(segment, 0);
            // SAFETY: the caller guarantees that `source` has `value_count` values. This segment
            // owns `discard_index + 1` accumulators, and the loop clamps labels to `discard_index`.
            unsafe {
                (loops.clear)(accumulators, discard_index + 1);
                for first in (start..end)
                    .step_by(LABEL_BATCH_SIZE)
                    .take_while(|_| !reached_terminal.load(Relaxed))
                {
                    let output_indices = &mut output_indices[..LABEL_BATCH_SIZE.min(end - first)];
                    let direct = outputs
                        .borrow_labels(first..first + output_indices.len())
                        .filter(|_| self.is_numeric && !self.tracks_indices);
                    if direct.is_none() {
                        let indices = self.tracks_indices.then_some(&mut indices);
                        outputs.label_positions(self.cpu, first, output_indices, indices);
                    }
                    let mut values = match &staging {
                        Some(staging) => {
                            staging.load(Region::contiguous(first, output_indices.len()))
                        }
                        None => source.origin.add(first * self.input_size),
                    };
                    let scatter = |values, labels| {
                        (loops.scatter)(
                            accumulators,
                            values,
                            labels,
                            discard_index,
                            indices.as_ptr(),
                        )
                    };
                    if self.is_numeric {
                        scatter(values, direct.unwrap_or(IndexSlice::new(output_indices).bits));
                    } else {
                        for present in
                            output_indices.split(|&output_index| output_index == discard_index)
                        {
                            scatter(values, IndexSlice::new(present).bits);
                            values = values.wrapping_add((present.len() + 1) * self.input_size);
                        }
                    }
                    if outputs.listed_count == 1 && (loops.is_terminal)(accumulators) {
                        // With `takes_first`, an earlier segment may still hold an earlier entry.
                        reached_terminal.fetch_or(!self.takes_first || segment == 0, Relaxed);
                        break;
                    }
                }
            }
            Ok(())
        })?;

        parallel::for_each(outputs.listed_count.div_ceil(OUTPUTS_PER_TASK), thread_count, |task| {
            let first = task * OUTPUTS_PER_TASK;
            let len = OUTPUTS_PER_TASK.min(outputs.listed_count - first);
            for segment in 1..segment_count {
                // SAFETY: the tasks above initialized the accumulators of every segment.
                unsafe { (loops.merge)(accumulators(0, first), accumulators(segment, first), len) };
            }
            on_complete(accumulators(0, first), OutputRange::contiguous(first, len));
        });
        Ok(())
    }
}
