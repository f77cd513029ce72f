//! Tiling of a strided array.
//!
//! A tile spans one output axis and one reduced axis. *Groups* enumerate the other output axes and
//! the tiles of the output axis; *chunks* enumerate the other reduced axes and the tiles of the
//! reduced axis.

use super::emit::OutputRange;
use super::engine::Engine;
use super::staging::Source;
use crate::parallel::sizes::{LLC_BYTES, MAX_ROW_BYTES, MIN_STREAM_PREFETCH_BYTES, TASK_BYTES};
use crate::reduce::cpu::loops::BLOCK_DEPTH;
use crate::shape::{Axes, Axis};
use crate::simd::CACHE_LINE_BYTES;

/// The three strides of an axis: in the input; in the output index, or for a reduced axis in the
/// argmax index; and along the tile's own axis.
pub(super) const INPUT: usize = 0;
pub(super) const LOGICAL: usize = 1;
pub(super) const TILE_AXIS: usize = 2;

/// An inner axis up to this length is too short for SIMD, so the tile is transposed.
pub(super) const MAX_NARROW_LEN: usize = 4;
/// A shorter axis is passed over for a longer one as a tile axis.
const MIN_VECTOR_AXIS_LEN: usize = 8;

pub(super) struct Layout {
    pub start: isize,
    pub output_axis: Axis<3>,
    pub reduced_axis: Axis<3>,
    pub groups: Axes<3>,
    pub chunks: Axes<3>,
    pub output_tile_len: usize,
    pub reduction_tile_len: usize,
    /// The number of rows in a block of `reduce_outer`.
    pub depth: usize,
    /// The number of narrow contiguous rows that are read as one. A power of two.
    pub fused_row_count: usize,
    pub reduces_inner: bool,
    pub prefetches: bool,
}

impl Layout {
    pub fn new(
        engine: &Engine,
        source: &Source<'_>,
        shape: &[usize],
        strides: &[isize],
        reduced_mask: &[bool],
    ) -> Self {
        let (mut groups, mut chunks, start) = partition_axes(engine, shape, strides, reduced_mask);
        let (output_axis, reduced_axis) =
            (take_tile_axis(&mut groups), take_tile_axis(&mut chunks));

        let stride_key = |axis: Axis<3>| axis.strides[INPUT].unsigned_abs().wrapping_sub(1);
        let is_reduced_axis_inner =
            output_axis.len == 1 || stride_key(reduced_axis) < stride_key(output_axis);
        let (inner_axis, outer_axis) = if is_reduced_axis_inner {
            (reduced_axis, output_axis)
        } else {
            (output_axis, reduced_axis)
        };
        let bytes = shape.iter().fold(engine.input_size, |bytes, &len| bytes.saturating_mul(len));
        let size = engine.loops.value_size;
        let is_contiguous = output_axis.strides[INPUT] == 1
            && reduced_axis.strides[INPUT] == output_axis.len as isize;
        let fused_row_count = if is_contiguous {
            choose_fused_row_count(engine, output_axis.len, reduced_axis.len, bytes)
        } else {
            1
        };
        let transposes = engine.is_numeric
            && fused_row_count == 1
            && inner_axis.len <= MAX_NARROW_LEN
            && outer_axis.len >= 4 * MAX_NARROW_LEN;
        let reduces_inner = is_reduced_axis_inner != transposes;

        let task_len = (TASK_BYTES / size).max(1);
        let (output_tile_len, reduction_tile_len) = if reduces_inner {
            let reduction_tile_len = reduced_axis.len.clamp(1, task_len.div_ceil(MAX_NARROW_LEN));
            ((task_len / reduction_tile_len).min(1024), reduction_tile_len)
        } else {
            let output_tile_len =
                choose_outer_tile_width(output_axis.len, reduced_axis.len, size, bytes);
            let band_len =
                if fused_row_count > 1 { 2 * fused_row_count * BLOCK_DEPTH } else { BLOCK_DEPTH };
            (output_tile_len, (task_len / output_tile_len).max(1).next_multiple_of(band_len))
        };
        // Long reductions are fastest one output at a time, unless the outputs are interleaved.
        let in_place = engine.reads_in_place(source) && reduced_axis.strides[INPUT] == 1;
        let max_pass_len = if in_place {
            reduction_tile_len
        } else {
            reduction_tile_len.min(engine.staging_capacity(source))
        };
        let is_single_output = reduces_inner && !transposes && reduced_axis.len > max_pass_len;
        let output_tile_len =
            if is_single_output { 1 } else { output_tile_len.min(output_axis.len).max(1) };
        let reduction_tile_len = reduction_tile_len.min(reduced_axis.len).max(1);
        insert_tile_loop(&mut groups, output_axis, output_tile_len);
        insert_tile_loop(&mut chunks, reduced_axis, reduction_tile_len);
        let has_long_rows = output_axis.strides[INPUT] == 1
            && fused_row_count * output_tile_len * engine.input_size >= 512;
        let prefetches = match reduces_inner {
            true => bytes >= MIN_STREAM_PREFETCH_BYTES && reduced_axis.strides[INPUT] == 1,
            false => bytes >= LLC_BYTES && has_long_rows && reduced_axis.len > 2 * BLOCK_DEPTH,
        };
        // Rows whose stride is a multiple of 4 KiB map to one L1 set, which has eight ways.
        let has_set_conflicts = reduced_axis.strides[INPUT]
            .unsigned_abs()
            .wrapping_mul(fused_row_count * engine.input_size)
            % 4096
            == 0;
        let depth = if prefetches && has_set_conflicts { BLOCK_DEPTH / 2 } else { BLOCK_DEPTH };
        Self {
            start,
            output_axis,
            reduced_axis,
            groups,
            chunks,
            output_tile_len,
            reduction_tile_len,
            depth,
            fused_row_count,
            reduces_inner,
            prefetches,
        }
    }

    /// The outputs of the group with the offsets `group`.
    pub fn get_output_range(&self, group: [isize; 3]) -> OutputRange {
        let len = self.output_tile_len.min(self.output_axis.len - group[TILE_AXIS] as usize);
        OutputRange {
            first: group[LOGICAL] as usize,
            stride: self.output_axis.strides[LOGICAL] as usize,
            len,
        }
    }
}

/// Returns the output axes, the reduced axes, and the offset of the first element.
fn partition_axes(
    engine: &Engine,
    shape: &[usize],
    strides: &[isize],
    reduced_mask: &[bool],
) -> (Axes<3>, Axes<3>, isize) {
    let (mut groups, mut chunks, mut start) = (Axes::default(), Axes::default(), [0; 3]);
    let (mut output_stride, mut index_stride) = (1, isize::from(engine.tracks_indices));
    for ((&len, &stride), &is_reduced) in shape.iter().zip(strides).zip(reduced_mask).rev() {
        if is_reduced {
            let len = if engine.takes_first { len.min(1) } else { len };
            let mut axis = Axis { len, strides: [stride, index_stride, 0] };
            if stride < 0 && !engine.tracks_indices {
                axis.flip(&mut start);
            }
            chunks.push(axis);
            index_stride *= len as isize;
        } else {
            groups.push(Axis { len, strides: [stride, output_stride, 0] });
            output_stride *= len as isize;
        }
    }
    (groups, chunks, start[INPUT])
}

/// The outputs per group for `reduce_outer`. Groups have about equal size, and fill one task each
/// unless that would make their rows short.
fn choose_outer_tile_width(
    output_count: usize,
    row_count: usize,
    size: usize,
    bytes: usize,
) -> usize {
    let min_row_bytes = if bytes >= LLC_BYTES { MAX_ROW_BYTES } else { MAX_ROW_BYTES / 4 };
    let row_bytes = (TASK_BYTES / row_count.max(1)).clamp(min_row_bytes, MAX_ROW_BYTES);
    let group_count = output_count.div_ceil((row_bytes / size).clamp(1, 4096)).max(1);
    output_count.div_ceil(group_count).next_multiple_of(CACHE_LINE_BYTES).min(output_count).max(1)
}

/// The number of contiguous rows to read as one, so that no vector is half empty and each row of a
/// band is a long stream. It is a power of two.
fn choose_fused_row_count(
    engine: &Engine,
    output_count: usize,
    row_count: usize,
    bytes: usize,
) -> usize {
    let (size, accumulator_size) = (engine.loops.value_size, engine.loops.accumulator_size);
    let row_bytes = output_count.saturating_mul(size).max(1);
    let target_bytes = match bytes >= LLC_BYTES {
        // A cheap reduction reads such rows as one stream, which DRAM serves faster than many.
        true if (CACHE_LINE_BYTES..=2 * CACHE_LINE_BYTES).contains(&row_bytes)
            && accumulator_size <= 2 * size =>
        {
            0
        }
        true => 4 << 10,
        false if row_bytes < 4 * CACHE_LINE_BYTES => 1 << 10,
        false => 0,
    };
    let max_row_count = 1 << (row_count / (4 * BLOCK_DEPTH)).max(1).ilog2();
    let fused_row_count = (target_bytes / row_bytes).next_power_of_two().min(max_row_count);
    if engine.is_numeric && fused_row_count * row_bytes >= 4 * CACHE_LINE_BYTES {
        fused_row_count
    } else {
        1
    }
}

/// Removes the axis with the smallest input stride, or the longest axis if that one is short.
fn take_tile_axis(axes: &mut Axes<3>) -> Axis<3> {
    axes.order_by(INPUT);
    let longest = (0..axes.0.len()).max_by_key(|&axis| axes.0[axis].len);
    match longest {
        Some(axis)
            if axes.0[0].len < MIN_VECTOR_AXIS_LEN
                && axes.0[axis].len >= 2 * MIN_VECTOR_AXIS_LEN =>
        {
            axes.0.remove(axis)
        }
        _ => axes.take_inner(),
    }
}

/// Inserts the loop over the tiles of `axis`, keeping `axes` sorted by input stride.
fn insert_tile_loop(axes: &mut Axes<3>, axis: Axis<3>, tile_len: usize) {
    if axis.len != tile_len {
        let strides = [axis.strides[INPUT], axis.strides[LOGICAL], 1]
            .map(|stride| stride.wrapping_mul(tile_len as isize));
        let has_smaller_stride =
            |other: &&Axis<3>| other.strides[INPUT].unsigned_abs() < strides[INPUT].unsigned_abs();
        let insertion_index = axes.0.iter().take_while(has_smaller_stride).count();
        axes.0.insert(insertion_index, Axis { len: axis.len.div_ceil(tile_len), strides });
    }
}
