//! The index lists of one edge block, in the `u32` form that the inner loops read.

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::loops::{DRAM_PREFETCH_DISTANCE, RowView};
use crate::graph::topology::{BlockSize, EdgeBlock, EdgeIndices, Ids};
use crate::simd::Cpu;

/// Row ids are written this many at a time, regardless of the row's degree.
const FILL_WIDTH: usize = 16;

/// Includes the ids read ahead for prefetching, which also covers the overrun of `FILL_WIDTH`.
const BUFFER_LEN: usize = BlockSize::Large.get() + DRAM_PREFETCH_DISTANCE;

/// For the offsets, the edge ids, and each index array.
const BUFFER_COUNT: usize = 5;

/// Stack storage for the lists that must be converted to `u32` or expanded from offsets.
pub type IdBuffers = MaybeUninit<[[u32; BUFFER_LEN]; BUFFER_COUNT]>;

pub struct BlockIndices<'a> {
    pub block: EdgeBlock,
    /// `block.row_count + 1` CSR offsets, or null if the edges are not grouped.
    pub offsets: *const u32,
    cpu: Cpu,
    buffers: std::slice::IterMut<'a, MaybeUninit<[u32; BUFFER_LEN]>>,
    /// The lists built so far, keyed by the address of their source.
    cached_lists: SmallVec<(usize, *const u32), BUFFER_COUNT>,
}

impl<'a> BlockIndices<'a> {
    /// `offsets` must be those that `block` was partitioned from.
    #[inline]
    pub fn new(
        cpu: Cpu,
        block: EdgeBlock,
        offsets: Option<Ids<'_>>,
        is_chunk: bool,
        buffers: &'a mut IdBuffers,
    ) -> Self {
        // SAFETY: `MaybeUninit<[T; N]>` has the layout of `[MaybeUninit<T>; N]`.
        let buffers =
            unsafe { &mut *buffers.as_mut_ptr().cast::<[MaybeUninit<_>; BUFFER_COUNT]>() }
                .iter_mut();
        let mut indices =
            Self { block, offsets: std::ptr::null(), cpu, buffers, cached_lists: SmallVec::new() };
        if is_chunk {
            let chunk_offsets = indices.take_buffer();
            // SAFETY: a buffer has `BUFFER_LEN` elements, and this writes two.
            unsafe { chunk_offsets.cast::<[u32; 2]>().write([0, block.edge_count as u32]) };
            indices.offsets = chunk_offsets;
        } else if let Some(offsets) = offsets {
            indices.offsets = indices
                .convert_to_u32(offsets, block.first_row..block.first_row + block.row_count + 1);
        }
        indices
    }

    /// Returns `rows` with the ids of this block's edges.
    #[inline]
    pub fn select(&mut self, rows: RowView, ids: EdgeIndices<'_>) -> RowView {
        let EdgeBlock { first_row, first_position, edge_count, .. } = self.block;
        let unprefetched = RowView { exceeds_llc: false, exceeds_l2: false, ..rows };
        match ids {
            // The hardware prefetcher handles sequential rows.
            EdgeIndices::Position => unprefetched.skip_rows(first_position),
            EdgeIndices::GroupRow => RowView {
                ids: self.get_or_build(0, Self::expand_row_ids),
                ..unprefetched.skip_rows(first_row)
            },
            EdgeIndices::Explicit { ids, is_sorted } => {
                let prefetch_end = first_position + edge_count + DRAM_PREFETCH_DISTANCE;
                let convert_to_u32 = |indices: &mut Self| {
                    indices.convert_to_u32(ids, first_position..prefetch_end.min(ids.len()))
                };
                let list = match ids {
                    Ids::U32(_) => convert_to_u32(self),
                    Ids::U64(u64_ids) => self.get_or_build(u64_ids.as_ptr().addr(), convert_to_u32),
                };
                RowView {
                    ids: list,
                    ..if !is_sorted && prefetch_end <= ids.len() { rows } else { unprefetched }
                }
            }
        }
    }

    fn get_or_build(
        &mut self,
        source: usize,
        build: impl FnOnce(&mut Self) -> *const u32,
    ) -> *const u32 {
        if let Some(&(_, list)) = self.cached_lists.iter().find(|entry| entry.0 == source) {
            return list;
        }
        let list = build(self);
        self.cached_lists.push((source, list));
        list
    }

    fn take_buffer(&mut self) -> *mut u32 {
        self.buffers.next().expect("a buffer for each list").as_mut_ptr().cast()
    }

    #[inline]
    fn convert_to_u32(&mut self, ids: Ids<'_>, range: Range<usize>) -> *const u32 {
        if let Ids::U32(ids) = ids {
            return ids[range].as_ptr();
        }
        assert!(range.len() <= BUFFER_LEN, "a block has at most `BlockSize::Large` edges and rows");
        let list = self.take_buffer();
        // SAFETY: `list` has `BUFFER_LEN` elements, and `range.len()` was just checked against
        // that.
        unsafe { ids.write_as_u32(self.cpu, range, list) };
        list
    }

    /// Expands the offsets to the row of each edge, relative to the block's first row.
    fn expand_row_ids(&mut self) -> *const u32 {
        let list = self.take_buffer();
        // SAFETY: `new` set `offsets` to `row_count + 1` entries that span at most
        // `BlockSize::Large` edges, and `BUFFER_LEN` exceeds that by more than `FILL_WIDTH`.
        unsafe {
            let offsets = std::slice::from_raw_parts(self.offsets, self.block.row_count + 1);
            for (row, [start, end]) in offsets.array_windows().enumerate() {
                let (mut position, end) =
                    ((start - offsets[0]) as usize, (end - offsets[0]) as usize);
                // Later rows overwrite the ids written past this row's end.
                loop {
                    list.add(position).cast::<[u32; FILL_WIDTH]>().write([row as u32; FILL_WIDTH]);
                    position += FILL_WIDTH;
                    if position >= end {
                        break;
                    }
                }
            }
        }
        list
    }
}
