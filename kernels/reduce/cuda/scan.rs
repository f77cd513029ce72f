//! Scans a strided array or a matrix.

use super::engine::{Engine, Input, SCALAR_BATCH_SIZE};
use super::schedule::Schedule;
use super::thread_group::ThreadGroup;
use super::variant::{BLOCK_SIZE, KernelTemplate, Storage};
use crate::cuda::{
    Buffer, Divisor, Grid, Indexer, RawDeviceView, SharedBuffer, Source, Stream, Variant,
};
use crate::shape::{Axes, Axis};
use crate::{DType, Result};

/// The two strides of a sequence axis.
const INPUT: usize = 0;
const OUTPUT: usize = 1;

/// Each group merges the totals of all earlier segments, at most this many in each thread.
const MAX_SEGMENTS_PER_THREAD: usize = 64;

/// Mirrors `Args` in `scan.cu`.
#[repr(C)]
struct Args {
    input: Input,
    sequence_axes: Indexer,
    scanned_axes: Indexer,
    thread_group: ThreadGroup,
    sequence_count: Divisor,
    segment_count: usize,
    segment_len: usize,
    sequence_len: usize,
    totals: u64,
    out: u64,
    out_sequence_axes: Indexer,
    out_stride: isize,
    identity: f64,
}

impl Engine<'_> {
    /// Scans the axis that `scanned_mask` flags, or all axes in row-major order into a 1-D `out`.
    /// The input must have an element.
    pub unsafe fn scan(
        &self,
        (storage, input): (Storage, Input),
        (shape, strides): (&[usize], &[isize]),
        scanned_mask: &[bool],
        out: &RawDeviceView,
    ) -> Result<()> {
        let (mut sequence_axes, mut scanned_axes) = (Axes::default(), Axes::default());
        for (axis, (&len, &stride)) in shape.iter().zip(strides).enumerate().rev() {
            match scanned_mask[axis] {
                true => scanned_axes.push(Axis { len, strides: [stride] }),
                false => sequence_axes.push(Axis { len, strides: [stride, out.strides[axis]] }),
            }
        }
        sequence_axes.order_by(INPUT);
        let (sequence_count, sequence_len) = (sequence_axes.count(), scanned_axes.count());

        // Adjacent threads take adjacent sequences if those are closer than a sequence's elements.
        let row = sequence_axes.0.first().copied().unwrap_or(Axis::SINGLE);
        let element_stride = scanned_axes.0.first().map_or(0, |axis| axis.strides[INPUT]);
        let is_outer = row.strides[INPUT].unsigned_abs() < element_stride.unsigned_abs();
        let (thread_group, segment_count) = ThreadGroup::for_tasks(
            sequence_count,
            sequence_len / SCALAR_BATCH_SIZE,
            if is_outer { ThreadGroup::choose_stride(row.len) } else { 1 },
        );
        let segment_len = sequence_len
            .div_ceil(segment_count.min(MAX_SEGMENTS_PER_THREAD * thread_group.size()))
            .next_multiple_of(thread_group.size() * SCALAR_BATCH_SIZE);
        let segment_count = sequence_len.div_ceil(segment_len);

        let totals = (segment_count > 1)
            .then(|| self.allocate_partials(sequence_count * segment_count))
            .transpose()?;
        let out_axis = scanned_mask.iter().position(|&is_scanned| is_scanned).unwrap_or(0);
        let args = Args {
            input,
            sequence_axes: Indexer::new("input", &sequence_axes.of_array(INPUT))?,
            scanned_axes: Indexer::new("input", &scanned_axes)?,
            thread_group,
            sequence_count: Divisor::new(sequence_count),
            segment_count,
            segment_len,
            sequence_len,
            totals: totals.as_ref().map_or(0, Buffer::address),
            out: 0,
            out_sequence_axes: Indexer::new("out", &sequence_axes.of_array(OUTPUT))?,
            out_stride: out.strides[out_axis],
            identity: self.output.identity[0],
        };
        let kernel = self.get_kernel(KernelTemplate::Scan, storage);
        // SAFETY: the caller guarantees the `Engine` contract, and `Args` mirrors the kernel's. The
        // first launch stores the total of every segment.
        unsafe {
            let grid = thread_group.grid(sequence_count * segment_count);
            if totals.is_some() {
                self.stream.launch(&kernel, grid, &args)?;
            }
            self.stream.launch(&kernel, grid, &Args { out: out.origin, ..args })
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ExpandKernel(pub DType);

impl Variant for ExpandKernel {
    fn source(&self) -> Source {
        Source::new("reduce_expand")
            .dtype("T", self.0)
            .constant("BLOCK_SIZE", BLOCK_SIZE)
            .text(include_str!("expand.cu"))
    }
}

/// Converts a compressed matrix of `element_count` elements to a row-major bitmap matrix. Returns
/// that as an input, with its buffers.
///
/// # Safety
/// `schedule` must list the flat indices of the pattern of `input`, whose values have `dtype` and
/// are ready on `stream`.
pub(super) unsafe fn expand_to_bitmap(
    stream: &Stream,
    (input, dtype): (Input, DType),
    schedule: &Schedule,
    element_count: usize,
) -> Result<(Input, [Buffer; 2])> {
    let is_iso = input.is_iso != 0;
    let value_bytes = if is_iso { 0 } else { element_count.saturating_mul(dtype.size()) };
    let (values, bitmap) = (stream.allocate(value_bytes)?, stream.zeroed(element_count)?);
    let get_address = |buffer: &Option<SharedBuffer>| {
        buffer.as_ref().map_or(Ok(0), |buffer| buffer.get_device_address(stream))
    };
    let entry_count = schedule.indices.as_ref().map_or(0, SharedBuffer::bytes) / size_of::<u64>();
    let args = [
        if is_iso { 0 } else { input.values },
        get_address(&schedule.permutation)?,
        get_address(&schedule.indices)?,
        entry_count as u64,
        values.address(),
        bitmap.address(),
    ];
    let grid = Grid::new(entry_count.div_ceil(BLOCK_SIZE), BLOCK_SIZE as u32);
    // SAFETY: the kernel's `Args` is six 64-bit fields. The flat indices of a validated pattern are
    // distinct and below `element_count`, and the caller guarantees the values.
    unsafe { stream.launch(&ExpandKernel(dtype), grid, &args) }?;
    let address = if is_iso { input.values } else { values.address() };
    Ok((Input { values: address, bitmap: bitmap.address(), ..input }, [values, bitmap]))
}
