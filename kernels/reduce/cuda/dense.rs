//! Reduces a strided array over any set of axes: selects a template and a launch configuration.

use super::engine::{Engine, Input, OutputArgs, PartialLayout, SCALAR_BATCH_SIZE};
use super::thread_group::ThreadGroup;
use super::variant::{KernelTemplate, Storage};
use crate::Result;
use crate::cuda::{Divisor, Indexer};
use crate::shape::{Axes, Axis};

/// The two strides of an output axis.
const INPUT: usize = 0;
const OUTPUT: usize = 1;

/// Mirrors `Args` in `dense.cuh`.
#[repr(C)]
struct Args {
    input: Input,
    output_axes: Indexer,
    reduced_axes: Indexer,
    is_vectorized: u64,
    thread_group: ThreadGroup,
    group_count: Divisor,
    segment_count: usize,
    segment_len: usize,
    reduction_len: usize,
    row_len: usize,
    groups_per_row: Divisor,
    output_stride: isize,
    partials: u64,
    output: OutputArgs,
}

/// The output axes and the reduced axes of an input, each in traversal order.
pub(super) struct Layout {
    output_axes: Axes<2>,
    reduced_axes: Axes<1>,
}

impl Engine<'_> {
    /// `out_strides` has a stride for each axis that is not reduced.
    pub fn create_layout(
        &self,
        shape: &[usize],
        strides: &[isize],
        reduced_mask: &[bool],
        out_strides: &[isize],
    ) -> Layout {
        let (mut output_axes, mut reduced_axes) = (Axes::default(), Axes::default());
        let mut out_strides = out_strides.iter().rev();
        for ((&len, &stride), &is_reduced) in shape.iter().zip(strides).zip(reduced_mask).rev() {
            match is_reduced {
                true => reduced_axes.push(Axis { len, strides: [stride] }),
                false => output_axes
                    .push(Axis { len, strides: [stride, *out_strides.next().unwrap_or(&0)] }),
            }
        }
        output_axes.order_by(INPUT);
        // An argmax index is row-major over the reduced axes, so it needs their original order.
        if !self.tracks_indices {
            reduced_axes.order_by(INPUT);
        }
        Layout { output_axes, reduced_axes }
    }

    pub unsafe fn reduce_dense(
        &self,
        storage: Storage,
        input: Input,
        layout: &Layout,
    ) -> Result<()> {
        let Layout { output_axes, reduced_axes } = layout;
        let (output_count, mut reduction_len) = (output_axes.count(), reduced_axes.count());
        if self.takes_first && storage == Storage::View {
            reduction_len = reduction_len.min(1);
        }

        let row = output_axes.0.first().copied().unwrap_or(Axis::SINGLE);
        let stride_key = |axis_stride: isize| axis_stride.unsigned_abs().wrapping_sub(1);
        let reduction_stride = reduced_axes.0.first().map_or(0, |axis| axis.strides[INPUT]);
        let reduces_outer = stride_key(row.strides[INPUT]) < stride_key(reduction_stride);
        let template = if reduces_outer { KernelTemplate::Outer } else { KernelTemplate::Inner };
        let [width, depth] = self.accumulator.tile_shape(template);

        let is_vectorized = input.is_iso == 0
            && if reduces_outer {
                row.strides[INPUT] == 1
            } else {
                reduced_axes.get_stride_within_pack(width) == Some(1)
            };
        let (mut groups_per_row, mut stride, mut batch_size) = (row.len, 1, SCALAR_BATCH_SIZE);
        if reduces_outer {
            groups_per_row = row.len.div_ceil(width);
            stride = ThreadGroup::choose_stride(groups_per_row);
            // A short row is read by part of one warp, so it is padded to `stride` groups.
            groups_per_row = groups_per_row.max(stride);
        } else if is_vectorized {
            batch_size = width * depth;
        }
        let group_count = output_count / row.len * groups_per_row;
        let (thread_group, segment_count) =
            ThreadGroup::for_tasks(group_count, reduction_len / batch_size, stride);
        let segment_len = reduction_len
            .div_ceil(segment_count)
            .max(1)
            .next_multiple_of(thread_group.size() * batch_size);
        let segment_count = reduction_len.div_ceil(segment_len).max(1);

        let indexer = Indexer::new("out", &output_axes.of_array(OUTPUT))?;
        let mut engine = *self;
        engine.output.indexer = indexer;
        let partials = (segment_count > 1)
            .then(|| self.allocate_partials(output_count * segment_count))
            .transpose()?;
        let args = Args {
            input,
            output_axes: Indexer::new("input", &output_axes.of_array(INPUT))?,
            reduced_axes: Indexer::new("input", reduced_axes)?,
            is_vectorized: is_vectorized.into(),
            thread_group,
            group_count: Divisor::new(group_count),
            segment_count,
            segment_len,
            reduction_len,
            row_len: row.len,
            groups_per_row: Divisor::new(groups_per_row),
            output_stride: row.strides[INPUT],
            partials: partials.as_ref().map_or(0, |buffer| buffer.address()),
            output: engine.output,
        };
        // SAFETY: the caller guarantees the `Engine` contract, and `Args` mirrors the kernel's. The
        // first launch initializes every partial accumulator that the merge reads.
        unsafe {
            self.stream.launch(
                &self.get_kernel(template, storage),
                thread_group.grid(group_count * segment_count),
                &args,
            )?;
            match partials {
                Some(partials) => engine.merge(
                    storage,
                    output_count,
                    partials.address(),
                    PartialLayout::Segments(segment_count),
                ),
                None => Ok(()),
            }
        }
    }
}
