//! Reduces a sparse, bitmap or iso matrix.

use super::dense::Layout;
use super::engine::{Engine, Input, OutputArgs, PartialLayout, Range};
use super::schedule::Schedule;
use super::thread_group::ThreadGroup;
use super::variant::{KernelTemplate, Storage};
use crate::Result;
use crate::cuda::SharedBuffer;

/// Mirrors `Args` in `sparse.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Args {
    input: Input,
    permutation: u64,
    chunks: u64,
    task_count: usize,
    max_unsplit_len: usize,
    thread_group: ThreadGroup,
    partials: u64,
    output: OutputArgs,
}

impl Engine<'_> {
    /// Writes outputs whose entries all have the value at `iso`, in O(log nnz) steps each.
    pub unsafe fn reduce_iso(mut self, output_count: usize, iso: u64) -> Result<()> {
        self.output.iso = iso;
        // SAFETY: the caller guarantees the `Engine` contract, and with 0 segments no partials are
        // read.
        unsafe { self.merge(Storage::Compressed, output_count, 0, PartialLayout::Segments(0)) }
    }

    /// Writes the result of an empty output to `output_count` outputs.
    pub unsafe fn write_empty_outputs(mut self, output_count: usize) -> Result<()> {
        self.output.nnz = 0.into();
        // SAFETY: the caller guarantees the `Engine` contract, and with 0 segments no partials are
        // read.
        unsafe { self.merge(Storage::Compressed, output_count, 0, PartialLayout::Segments(0)) }
    }

    /// Writes each listed output at its index in `ids`, or else at its listed index. `bitmap` is
    /// the layout of a bitmap matrix.
    pub unsafe fn reduce_listed(
        mut self,
        input: Input,
        schedule: &Schedule,
        ids: Option<&SharedBuffer>,
        bitmap: Option<Layout>,
    ) -> Result<()> {
        if schedule.listed_count == 0 {
            return Ok(());
        }
        let stream = self.stream;
        let address = |buffer: Option<&SharedBuffer>| {
            buffer.map_or(Ok(0), |buffer| buffer.get_device_address(stream))
        };
        self.output.offsets = schedule.offsets.get_device_address(stream)?;
        self.output.ids = address(ids)?;
        self.output.indices = address(schedule.indices.as_ref())?;
        self.output.first_absent = address(schedule.first_absent.as_ref())?;

        // SAFETY: the caller guarantees the `Engine` contract. `schedule` comes from a validated
        // pattern, whose `value_count` was checked against the values.
        unsafe {
            if input.is_iso != 0 && !self.tracks_indices {
                return self.reduce_iso(schedule.listed_count, input.values);
            }
            if let Some(layout) = bitmap {
                return self.reduce_dense(Storage::Bitmap, input, &layout);
            }

            let kernel = self.get_kernel(KernelTemplate::Sparse, Storage::Compressed);
            let &Schedule { listed_count: task_count, max_unsplit_len, thread_group, .. } =
                schedule;
            let (permutation, output) = (address(schedule.permutation.as_ref())?, self.output);
            let args = Args {
                input,
                permutation,
                chunks: 0,
                task_count,
                max_unsplit_len,
                thread_group,
                partials: 0,
                output,
            };
            stream.launch(&kernel, thread_group.grid(task_count), &args)?;

            let Some(split_rows) = &schedule.split_rows else { return Ok(()) };
            let [task_count, output_count] = [&split_rows.chunks, &split_rows.outputs]
                .map(|buffer| buffer.bytes() / size_of::<Range>());
            let (partials, chunks) = (
                self.allocate_partials(task_count)?,
                split_rows.chunks.get_device_address(stream)?,
            );
            let args = Args {
                chunks,
                task_count,
                thread_group: ThreadGroup::FULL_WARP,
                partials: partials.address(),
                ..args
            };
            stream.launch(&kernel, ThreadGroup::FULL_WARP.grid(task_count), &args)?;
            let partial_layout = PartialLayout::Ranges {
                address: split_rows.outputs.get_device_address(stream)?,
                max_len: split_rows.max_chunk_count,
            };
            self.merge(Storage::Compressed, output_count, partials.address(), partial_layout)
        }
    }
}
