//! Feeds the tiles of a layout to the inner loops.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::engine::Engine;
use super::layout::{INPUT, LOGICAL, Layout, MAX_NARROW_LEN, TILE_AXIS};
use super::staging::{Presence, Region, Source, StagingBuffer};
use crate::Result;
use crate::reduce::cpu::loops::Tile;
use crate::shape::Prefetcher;
use crate::simd::CACHE_LINE_BYTES;
use crate::tensor::scratch::Scratch;

/// One task's access to the input: in place, or through a staging buffer.
pub(super) struct TileReader<'a> {
    engine: &'a Engine,
    layout: &'a Layout,
    source: &'a Source<'a>,
    staging: Option<StagingBuffer<'a>>,
    /// One accumulator per column of a fused row.
    fused_accumulators: Option<Scratch>,
}

impl<'a> TileReader<'a> {
    pub fn new(engine: &'a Engine, layout: &'a Layout, source: &'a Source<'a>) -> Result<Self> {
        let inner = if layout.reduces_inner { layout.reduced_axis } else { layout.output_axis };
        let in_place =
            engine.reads_in_place(source) && (inner.strides[INPUT] == 1 || inner.len <= 1);
        let staging = if in_place { None } else { Some(StagingBuffer::new(engine, source)?) };
        let allocate = || {
            Scratch::new(
                layout.fused_row_count * layout.output_tile_len,
                engine.loops.accumulator_size,
            )
        };
        let fused_accumulators = (layout.fused_row_count > 1).then(allocate).transpose()?;
        Ok(Self { engine, layout, source, staging, fused_accumulators })
    }

    /// Reduces `chunks` of `group` into uninitialized `accumulators`. A group with a single output
    /// stops once `reached_terminal` is set.
    pub unsafe fn reduce_chunks(
        &self,
        group: [isize; 3],
        chunks: Range<usize>,
        accumulators: *mut u8,
        reached_terminal: &AtomicBool,
    ) {
        let Self { engine: &Engine { loops, .. }, layout, .. } = *self;
        let output_count = layout.get_output_range(group).len;
        let mut is_uninit = true;
        layout.chunks.try_for_each(chunks, |_, chunk| {
            if reached_terminal.load(Relaxed) {
                return false;
            }
            let reduction_len =
                layout.reduction_tile_len.min(layout.reduced_axis.len - chunk[TILE_AXIS] as usize);
            let tile = Tile {
                is_uninit: std::mem::take(&mut is_uninit),
                depth: layout.depth,
                prefetches: layout.prefetches,
                index: chunk[LOGICAL] as u64,
                index_stride: layout.reduced_axis.strides[LOGICAL] as u64,
                ..Tile::new(self.source.origin, accumulators, output_count, reduction_len, 0)
            };
            let offset = layout.start + group[INPUT] + chunk[INPUT];
            // SAFETY: the tile lies within `layout`, which the caller guarantees stays within
            // `source`, and the caller provides an accumulator for each output of `group`.
            unsafe {
                match &self.fused_accumulators {
                    Some(fused_accumulators) if reduction_len >= layout.fused_row_count => {
                        self.reduce_fused_rows(offset, tile, fused_accumulators.start())
                    }
                    _ => self.reduce_tile(offset, tile, layout.reduced_axis.strides[INPUT]),
                }
                if output_count == 1 && (loops.is_terminal)(accumulators) {
                    reached_terminal.store(true, Relaxed);
                }
            }
            true
        });
        if is_uninit {
            // SAFETY: the caller provides `output_count` accumulators.
            unsafe { (loops.clear)(accumulators, output_count) };
        }
    }

    /// The address and element size of the values and of the bitmap.
    fn get_input_arrays(&self) -> [Option<(*const u8, usize)>; 2] {
        let Source { origin, is_iso, presence, .. } = *self.source;
        let bitmap = if let Presence::Bitmap(bitmap) = presence { Some(bitmap) } else { None };
        [
            (!is_iso).then_some((origin, self.engine.input_size)),
            bitmap.map(|bitmap| (bitmap.as_ptr(), 1)),
        ]
    }

    /// Prefetches the elements from `offset` on, so that loads overlap with reducing a staged
    /// region.
    fn prefetch(&self, offset: isize) {
        const PREFETCH_LEN: usize = 2048;
        for (origin, size) in self.get_input_arrays().into_iter().flatten() {
            let next = origin.wrapping_offset(offset * size as isize);
            Prefetcher::new(next, usize::MAX, 0, 0).fetch(PREFETCH_LEN * size / CACHE_LINE_BYTES);
        }
    }

    /// Reduces narrow rows as fewer, wider ones, then tree-merges `fused_accumulators` into one
    /// row.
    unsafe fn reduce_fused_rows(&self, offset: isize, tile: Tile, fused_accumulators: *mut u8) {
        let Self { engine, layout, .. } = *self;
        let Tile { output_count, index_stride, .. } = tile;
        let (row_count, remainder) = (
            tile.reduction_len / layout.fused_row_count,
            tile.reduction_len % layout.fused_row_count,
        );
        let fused = Tile {
            accumulators: fused_accumulators,
            is_uninit: true,
            output_count: layout.fused_row_count * output_count,
            reduction_len: row_count,
            index_stride: layout.fused_row_count as u64 * index_stride,
            ..tile
        };
        let (loops, fused_len) = (engine.loops, tile.reduction_len - remainder);
        // SAFETY: the fused tile and the remainder cover the same elements as `tile`, which the
        // caller guarantees. `new` sized `fused_accumulators` for a fused row.
        unsafe {
            self.reduce_tile(offset, fused, fused.output_count as isize);
            for half in (0..layout.fused_row_count.ilog2()).rev().map(|bit| 1 << bit) {
                let later = fused_accumulators.add(half * output_count * loops.accumulator_size);
                engine.remap_indices(later, half * output_count, |index| {
                    index + half as u64 * index_stride
                });
                (loops.merge)(fused_accumulators, later, half * output_count);
            }
            if tile.is_uninit {
                (loops.clear)(tile.accumulators, output_count);
            }
            (loops.merge)(tile.accumulators, fused_accumulators, output_count);
            if remainder > 0 {
                let index = tile.index + fused_len as u64 * index_stride;
                let rest = Tile { is_uninit: false, reduction_len: remainder, index, ..tile };
                self.reduce_tile(
                    offset + (fused_len * output_count) as isize,
                    rest,
                    output_count as isize,
                );
            }
        }
    }

    unsafe fn reduce_tile(&self, offset: isize, tile: Tile, reduction_stride: isize) {
        let Self { engine, layout, .. } = *self;
        let output_stride = layout.output_axis.strides[INPUT];
        let run_loop = if layout.reduces_inner {
            engine.loops.reduce_inner
        } else {
            engine.loops.reduce_outer
        };
        let Some(staging) = &self.staging else {
            let values = tile.values.wrapping_offset(offset * engine.input_size as isize);
            let stride = if layout.reduces_inner { output_stride } else { reduction_stride };
            // SAFETY: the caller guarantees `tile` at `offset`. Without `staging`, the input has
            // the loop dtype and a contiguous inner axis.
            return unsafe { run_loop(engine.cpu, &Tile { values, stride, ..tile }) };
        };

        let capacity = staging.capacity;
        let (max_output_count, max_reduction_len) = if layout.reduces_inner {
            let is_interleaved = tile.output_count > 1
                && output_stride.unsigned_abs() < reduction_stride.unsigned_abs();
            let reduction_len =
                tile.reduction_len.min(capacity / if is_interleaved { MAX_NARROW_LEN } else { 1 });
            (capacity / reduction_len, reduction_len)
        } else {
            let output_count = tile
                .output_count
                .min(capacity / tile.reduction_len.min(tile.depth).next_power_of_two());
            (output_count, 1 << (capacity / output_count).ilog2())
        };
        for element_index in (0..tile.reduction_len).step_by(max_reduction_len) {
            let mut prefetchers = self.get_input_arrays().map(|array| {
                let (origin, size) = array.filter(|_| tile.prefetches && !layout.reduces_inner)?;
                let band = origin.wrapping_offset(
                    (offset + element_index as isize * reduction_stride) * size as isize,
                );
                let prefetcher = Prefetcher::new(
                    band,
                    tile.output_count * size,
                    reduction_stride * size as isize,
                    max_reduction_len,
                );
                Some((prefetcher, max_output_count * max_reduction_len * size / CACHE_LINE_BYTES))
            });
            for output_index in (0..tile.output_count).step_by(max_output_count) {
                prefetchers
                    .iter_mut()
                    .flatten()
                    .for_each(|(prefetcher, cache_line_count)| prefetcher.fetch(*cache_line_count));
                let output_extent =
                    (max_output_count.min(tile.output_count - output_index), output_stride);
                let reduction_extent =
                    (max_reduction_len.min(tile.reduction_len - element_index), reduction_stride);
                let (rows, columns) = if layout.reduces_inner {
                    (output_extent, reduction_extent)
                } else {
                    (reduction_extent, output_extent)
                };
                let offset = offset
                    + output_index as isize * output_stride
                    + element_index as isize * reduction_stride;
                // SAFETY: the region lies within `tile`, which the caller guarantees, and has at
                // most `capacity` elements.
                unsafe {
                    let subtile = Tile {
                        values: staging.load(Region { offset, rows, columns }),
                        accumulators: tile
                            .accumulators
                            .add(output_index * engine.loops.accumulator_size),
                        is_uninit: tile.is_uninit && element_index == 0,
                        prefetches: false,
                        output_count: output_extent.0,
                        reduction_len: reduction_extent.0,
                        stride: columns.0 as isize,
                        index: tile.index + element_index as u64 * tile.index_stride,
                        ..tile
                    };
                    if layout.reduces_inner && tile.prefetches {
                        self.prefetch(
                            offset
                                + (output_extent.0 - 1) as isize * output_stride
                                + reduction_extent.0 as isize,
                        );
                    }
                    run_loop(engine.cpu, &subtile);
                }
            }
        }
    }
}
