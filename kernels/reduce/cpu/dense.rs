//! Reduces a strided array over any set of axes, and partitions the work into tasks.

use std::sync::atomic::AtomicBool;

use super::buffers::{AlignedBuffer, SharedPtr};
use super::emit::{Counts, OutputRange};
use super::engine::{Engine, MAX_SEGMENTS};
use super::layout::{LOGICAL, Layout};
use super::staging::Source;
use super::tile_reader::TileReader;
use crate::parallel::sizes::TASK_BYTES;
use crate::reduce::cpu::loops::{BLOCK_DEPTH, Tile};
use crate::simd::CACHE_LINE_BYTES;
use crate::tensor::scratch::Scratch;
use crate::tensor::strided::RawView;
use crate::{Result, parallel};

/// With at least this many groups, the reduced axes are not split into segments.
const MIN_PARALLEL_GROUPS: usize = 16;

/// Receives the accumulators of a range of outputs once all of their elements are reduced.
pub(super) type OutputCallback<'a> = &'a (dyn Fn(*mut u8, OutputRange) + Sync);

impl Engine {
    /// Reduces the axes of `view` that `reduced_mask` flags into a row-major output.
    #[inline]
    pub unsafe fn reduce_view(
        &self,
        view: &RawView,
        reduced_mask: &[bool],
        out: *mut u8,
    ) -> Result<()> {
        let lens = view.shape.iter().zip(reduced_mask);
        let reduction_len: usize =
            lens.map(|(&len, &is_reduced)| if is_reduced { len } else { 1 }).product();
        // SAFETY: the caller guarantees the `Engine` contract for `view` and `out`.
        // `short_axis_loops` has the same value and result types as `loops`.
        unsafe {
            let search = |target| self.try_search_bools(target, view, reduced_mask, SharedPtr(out));
            if self.search_target.is_some_and(search)
                || self.try_reduce_small(view, reduced_mask, reduction_len, out)
            {
                return Ok(());
            }
            match (self.loops.short_axis_loops, &self.conversion) {
                (Some(loops), Some(conversion))
                    if reduction_len <= BLOCK_DEPTH && !conversion.epilogue.divides_by_count =>
                {
                    Self { loops, ..self.clone() }.reduce_strided(
                        view,
                        reduced_mask,
                        reduction_len,
                        SharedPtr(out),
                    )
                }
                _ => self.reduce_strided(view, reduced_mask, reduction_len, SharedPtr(out)),
            }
        }
    }

    unsafe fn reduce_strided(
        &self,
        view: &RawView,
        reduced_mask: &[bool],
        reduction_len: usize,
        out: SharedPtr,
    ) -> Result<()> {
        let source = Source::new(view.origin);
        let layout = Layout::new(self, &source, &view.shape, &view.strides, reduced_mask);
        let is_own_result = self
            .conversion
            .as_ref()
            .is_none_or(|conversion| self.loops.finish.is_none() && conversion.store.is_empty());
        let direct_output =
            (is_own_result && reduction_len > 0 && layout.output_axis.strides[LOGICAL] == 1)
                .then_some(out);
        // SAFETY: `layout` describes `view`, and its output ranges are disjoint and lie in `out`,
        // which the `Engine` contract makes valid.
        unsafe {
            self.reduce_dense(&layout, &source, direct_output, &|accumulators, range| {
                self.emit(accumulators, range, Counts::Uniform(reduction_len as f64), out.at(0));
            })
        }
    }

    /// Fast path for small contiguous inputs that form one tile: skips `Layout::new`. Returns
    /// whether it applied.
    #[inline]
    unsafe fn try_reduce_small(
        &self,
        view: &RawView,
        reduced_mask: &[bool],
        reduction_len: usize,
        out: *mut u8,
    ) -> bool {
        const MAX_OUTPUT_COUNT: usize = 32;
        let len = view.len();
        let max_len = if len == reduction_len {
            TASK_BYTES / 16
        } else {
            MAX_OUTPUT_COUNT * MAX_OUTPUT_COUNT
        };
        let reduces_inner = reduced_mask.is_sorted();
        let is_tile =
            (reduces_inner || reduced_mask.iter().rev().is_sorted()) && view.is_contiguous_from(0);
        if !(is_tile
            && (1..=max_len).contains(&len)
            && len <= MAX_OUTPUT_COUNT * reduction_len
            && self.load.is_empty())
        {
            return false;
        }
        let (mut buffer, output_count) =
            (AlignedBuffer::<{ 40 * MAX_OUTPUT_COUNT }>::new(), len / reduction_len);
        let (run_loop, stride) = if reduces_inner {
            (self.loops.reduce_inner, reduction_len)
        } else {
            (self.loops.reduce_outer, output_count)
        };
        let tile =
            Tile::new(view.origin, buffer.start(), output_count, reduction_len, stride as isize);
        // SAFETY: `tile` covers exactly the contiguous `view`, which the `Engine` contract makes
        // valid, like `out`. Only built-in reducers read views, and their accumulators fit
        // `buffer`.
        unsafe {
            run_loop(self.cpu, &Tile { is_uninit: true, ..tile });
            self.emit(
                tile.accumulators,
                OutputRange::contiguous(0, output_count),
                Counts::Uniform(reduction_len as f64),
                out,
            );
        }
        true
    }

    /// Reduces the elements of `source` that `layout` addresses. If `direct_output` is given, the
    /// accumulators are the results: they live there, and `on_complete` is not called.
    pub(super) unsafe fn reduce_dense(
        &self,
        layout: &Layout,
        source: &Source<'_>,
        direct_output: Option<SharedPtr>,
        on_complete: OutputCallback<'_>,
    ) -> Result<()> {
        let (group_count, chunk_count) = (layout.groups.count(), layout.chunks.count());
        let chunk_bytes =
            layout.output_tile_len * layout.reduction_tile_len * self.loops.value_size;
        let group_bytes =
            chunk_bytes.saturating_mul(chunk_count).max(layout.output_tile_len * self.out_size);
        let segment_count = match group_count {
            1..MIN_PARALLEL_GROUPS => {
                // Each segment has its own accumulators, which must stay small relative to its
                // input.
                let useful_segment_count = group_bytes
                    / TASK_BYTES.max(32 * layout.output_tile_len * self.loops.accumulator_size);
                useful_segment_count.min(chunk_count).min(MAX_SEGMENTS / group_count)
            }
            _ => 1,
        };
        if segment_count > 1 {
            // SAFETY: the caller guarantees that `layout` stays within `source`.
            return unsafe { self.reduce_in_segments(layout, source, segment_count, on_complete) };
        }

        let groups_per_task = (TASK_BYTES / group_bytes).max(1);
        let task_count = group_count.div_ceil(groups_per_task);
        parallel::try_for_each(
            task_count,
            parallel::get_thread_count(self.serial || task_count < 2),
            |task| {
                let reader = TileReader::new(self, layout, source)?;
                let accumulators =
                    Scratch::new(layout.output_tile_len, self.loops.accumulator_size)?;
                layout.groups.for_each(
                    task * groups_per_task..group_count.min((task + 1) * groups_per_task),
                    |_, group| {
                        let range = layout.get_output_range(group);
                        let accumulators = direct_output.map_or(accumulators.start(), |out| {
                            out.at(range.first * self.out_size)
                        });
                        // SAFETY: the caller guarantees that `layout` stays within `source`.
                        // `accumulators` is this task's scratch or this group's part of the output.
                        unsafe {
                            reader.reduce_chunks(
                                group,
                                0..chunk_count,
                                accumulators,
                                &AtomicBool::new(false),
                            )
                        };
                        if direct_output.is_none() {
                            on_complete(accumulators, range);
                        }
                    },
                );
                Ok(())
            },
        )
    }

    /// For few outputs with long reductions: each task reduces one segment of a group, and the
    /// segments are merged in order.
    unsafe fn reduce_in_segments(
        &self,
        layout: &Layout,
        source: &Source<'_>,
        segment_count: usize,
        on_complete: OutputCallback<'_>,
    ) -> Result<()> {
        let (group_count, chunk_count) = (layout.groups.count(), layout.chunks.count());
        let segment_bytes = (layout.output_tile_len * self.loops.accumulator_size)
            .next_multiple_of(2 * CACHE_LINE_BYTES);
        let memory = Scratch::new(segment_count * group_count, segment_bytes)?;
        let accumulators = |segment, group| {
            memory.start().wrapping_add((segment * group_count + group) * segment_bytes)
        };
        let reached_terminal = [const { AtomicBool::new(false) }; MIN_PARALLEL_GROUPS];
        let segment_start = |segment: usize| {
            (segment as u128 * chunk_count as u128 / segment_count as u128) as usize
        };
        let thread_count = parallel::get_thread_count(self.serial);
        parallel::try_for_each(segment_count * group_count, thread_count, |task| {
            let (segment, group) = (task / group_count, task % group_count);
            let (reader, offsets) =
                (TileReader::new(self, layout, source)?, layout.groups.offsets(group));
            // SAFETY: the caller guarantees that `layout` stays within `source`, and each (segment,
            // group) pair has its own accumulators in `memory`.
            unsafe {
                reader.reduce_chunks(
                    offsets,
                    segment_start(segment)..segment_start(segment + 1),
                    accumulators(segment, group),
                    &reached_terminal[group],
                );
            }
            Ok(())
        })?;
        let is_small = segment_count * segment_bytes < TASK_BYTES / 4;
        parallel::for_each(group_count, if is_small { 1 } else { thread_count }, |group| {
            let range = layout.get_output_range(layout.groups.offsets(group));
            for segment in 1..segment_count {
                // SAFETY: the tasks above initialized the accumulators of every segment.
                unsafe {
                    (self.loops.merge)(
                        accumulators(0, group),
                        accumulators(segment, group),
                        range.len,
                    )
                };
            }
            on_complete(accumulators(0, group), range);
        });
        Ok(())
    }
}
