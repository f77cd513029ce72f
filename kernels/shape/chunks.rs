//! Iteration over arrays with any strides in contiguous chunks.
//!
//! An array with long contiguous rows is accessed in place. Any other is copied through a small
//! staging buffer.

use smallvec::SmallVec;

use super::strided_iter::{MAX_ARRAYS, MAX_INPUTS, StridedIter, Tile};
use super::tile::{Grid, copy_tile};
use crate::simd::Cpu;
use crate::tensor::scratch::Scratch;
use crate::{Result, parallel};

/// The capacity of a staging buffer, in elements.
const STAGING_LEN: usize = 4096;
/// The minimum row length that amortizes one `visit` call per row.
const MIN_DIRECT_ROW_LEN: usize = 256;
/// The maximum number of tiles batched into one chunk.
const MAX_BATCH_TILES: usize = 32;

/// `len` contiguous elements of the output and of each input, each in its own dtype.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk {
    pub output: *mut u8,
    pub inputs: [*const u8; MAX_INPUTS],
    pub len: usize,
}

impl Chunk {
    #[inline]
    fn new(starts: [*mut u8; MAX_ARRAYS], len: usize) -> Self {
        Self {
            output: starts[0],
            inputs: std::array::from_fn(|input| starts[1 + input].cast_const()),
            len,
        }
    }
}

impl StridedIter {
    /// Calls `visit` on chunks that partition the output, in tasks of about `task_len` elements.
    ///
    /// # Safety
    /// The views passed to `new` must still be valid, and `visit` must write each chunk's whole
    /// output without reading it. An input may be the output itself, but must not otherwise overlap
    /// it.
    #[inline]
    pub unsafe fn for_each_chunk(
        &self,
        cpu: Cpu,
        serial: bool,
        task_len: usize,
        visit: &(dyn Fn(&Chunk) + Sync),
    ) -> Result<()> {
        let has_unit_stride =
            |array: usize| self.column_axis.strides[array] == self.element_sizes[array] as isize;
        let has_contiguous_rows =
            self.column_axis.len == 1 || (0..self.array_count).all(has_unit_stride);
        match self.as_single_tile() {
            _ if self.len() == 0 => {}
            Some(tile) if has_contiguous_rows && tile.rows == 1 && tile.columns <= task_len => {
                visit(&Chunk::new(tile.starts, tile.columns));
            }
            _ if has_contiguous_rows && self.column_axis.len >= MIN_DIRECT_ROW_LEN => {
                self.for_each_row(serial, task_len, visit)
            }
            // SAFETY: the caller guarantees valid views and a `visit` that writes each chunk.
            _ => return unsafe { self.for_each_staged_chunk(cpu, serial, task_len, visit) },
        }
        Ok(())
    }

    fn for_each_row(&self, serial: bool, task_len: usize, visit: &(dyn Fn(&Chunk) + Sync)) {
        let tiling = self.tiles(task_len, task_len);
        parallel::for_each(tiling.tasks(), parallel::get_thread_count(serial), |task| {
            tiling.for_each(task, |tile| {
                for row in 0..tile.rows {
                    let starts = std::array::from_fn(|array| self.grid(tile, array).at(row, 0));
                    visit(&Chunk::new(starts, tile.columns));
                }
            });
        });
    }

    /// # Safety
    /// As for [`for_each_chunk`](Self::for_each_chunk).
    unsafe fn for_each_staged_chunk(
        &self,
        cpu: Cpu,
        serial: bool,
        task_len: usize,
        visit: &(dyn Fn(&Chunk) + Sync),
    ) -> Result<()> {
        let is_row_tiled =
            !self.has_transposed_input && self.column_axis.len >= 4 * MIN_DIRECT_ROW_LEN;
        let tile_len =
            if is_row_tiled { STAGING_LEN.min(self.column_axis.len) } else { STAGING_LEN };
        let tiling = self.tiles(tile_len, task_len);
        let thread_count = parallel::get_thread_count(serial || tiling.tasks() == 1);
        parallel::try_for_each(tiling.tasks(), thread_count, |task| {
            let mut staging = StagingBuffers::new(self, cpu, visit)?;
            // SAFETY: the views are valid by this function's contract, and `tile` is one of their
            // tiles, of at most `STAGING_LEN` elements.
            tiling.for_each(task, |tile| unsafe { staging.push_tile(tile) });
            // SAFETY: the pending tiles come from `tiling`, and the views are still valid.
            unsafe { staging.flush() };
            Ok(())
        })
    }
}

/// A staging buffer for each array, and the batch of tiles that forms the next chunk.
///
/// Its unsafe methods require that the views of `iter` are valid, and that each tile belongs to
/// `iter` and has at most `STAGING_LEN` elements.
struct StagingBuffers<'a> {
    iter: &'a StridedIter,
    cpu: Cpu,
    visit: &'a dyn Fn(&Chunk),
    buffers: [*mut u8; MAX_ARRAYS],
    /// The start, row count and column count of the single tile that each buffer still holds. A
    /// broadcast input often repeats a tile, which then needs no copy.
    cached_tiles: [Option<(*mut u8, usize, usize)>; MAX_ARRAYS],
    pending_tiles: SmallVec<Tile, MAX_BATCH_TILES>,
    len: usize,
    _memory: Scratch,
}

impl<'a> StagingBuffers<'a> {
    fn new(iter: &'a StridedIter, cpu: Cpu, visit: &'a dyn Fn(&Chunk)) -> Result<Self> {
        // One cache line of padding avoids cache set conflicts between the buffers.
        let buffer_bytes =
            |array: usize| STAGING_LEN * iter.element_sizes[array] + crate::simd::CACHE_LINE_BYTES;
        let memory = Scratch::new((0..iter.array_count).map(buffer_bytes).sum(), 1)?;
        let mut buffers = [memory.start(); MAX_ARRAYS];
        for array in 1..iter.array_count {
            buffers[array] = buffers[array - 1].wrapping_add(buffer_bytes(array - 1));
        }
        let (cached_tiles, pending_tiles) = ([None; MAX_ARRAYS], SmallVec::new());
        Ok(Self { iter, cpu, visit, buffers, cached_tiles, pending_tiles, len: 0, _memory: memory })
    }

    unsafe fn push_tile(&mut self, tile: &Tile) {
        let len = tile.rows * tile.columns;
        if self.len + len > STAGING_LEN
            || self.len >= MIN_DIRECT_ROW_LEN
            || self.pending_tiles.len() == MAX_BATCH_TILES
        {
            // SAFETY: the pending tiles met this method's contract when they were pushed.
            unsafe { self.flush() };
        }
        self.pending_tiles.push(*tile);
        self.len += len;
    }

    unsafe fn flush(&mut self) {
        let (iter, mut starts) = (self.iter, self.buffers);
        let single_tile = if let [tile] = self.pending_tiles[..] { Some(tile) } else { None };
        for (array, start) in starts.iter_mut().enumerate().take(iter.array_count) {
            let is_contiguous = |tile: &Tile| {
                iter.grid(tile, array).is_contiguous(
                    tile.rows,
                    tile.columns,
                    iter.element_sizes[array],
                )
            };
            if let Some(tile) = single_tile.filter(is_contiguous) {
                *start = tile.starts[array];
            } else if array > 0 {
                let tile_key =
                    single_tile.map(|tile| (tile.starts[array], tile.rows, tile.columns));
                if tile_key.is_none() || tile_key != self.cached_tiles[array] {
                    // SAFETY: the input's view is valid, and `push_tile` keeps the batch within
                    // `STAGING_LEN`.
                    unsafe { self.transfer(array) };
                }
                self.cached_tiles[array] = tile_key;
            }
        }
        (self.visit)(&Chunk::new(starts, self.len));
        if starts[0] == self.buffers[0] {
            // SAFETY: the output's view is valid, and `visit` has initialized its buffer.
            unsafe { self.transfer(0) };
        }
        self.pending_tiles.clear();
        self.len = 0;
    }

    /// Gathers the pending tiles of an input into its buffer, or scatters the output's (`array` 0).
    unsafe fn transfer(&self, array: usize) {
        let (element_size, mut buffer) = (self.iter.element_sizes[array], self.buffers[array]);
        for tile in &self.pending_tiles {
            let (strided, contiguous) =
                (self.iter.grid(tile, array), Grid::contiguous(buffer, tile.columns, element_size));
            let (source, destination) =
                if array == 0 { (contiguous, strided) } else { (strided, contiguous) };
            // SAFETY: the tile is within the array, and `push_tile` ensures that the pending tiles
            // fit the buffer.
            unsafe {
                copy_tile(self.cpu, element_size, source, destination, tile.rows, tile.columns)
            };
            buffer = buffer.wrapping_add(tile.rows * tile.columns * element_size);
        }
    }
}
