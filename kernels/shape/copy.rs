//! Strided copies.

use super::axes::Axis;
use super::cast::{CastFn, cast_slice};
use super::stream::{Prefetcher, stream};
use super::strided_iter::{MAX_ARRAYS, StridedIter};
use super::tile::{Grid, copy_tile};
use crate::float_env::with_default_mode;
use crate::parallel::sizes::{COPY_TILE_BYTES, LLC_BYTES, TASK_BYTES};
use crate::simd::{CACHE_LINE_BYTES, Cpu, fence_non_temporal, with_simd};
use crate::tensor::scratch::Scratch;
use crate::tensor::strided::RawView;
use crate::{Element, Result, View, ViewMut, parallel};

/// From this stride on, each row is a separate stream for the hardware prefetcher.
const LARGE_STRIDE_BYTES: usize = 1024;

/// Copies `source`, broadcast to the shape of `destination` and [cast](Element::cast) to its type.
///
/// ```
/// use kernels::{View, ViewMut, shape};
///
/// let nhwc = View::new(&[1u8, 2, 3, 4, 5, 6], &[1, 1, 2, 3])?;
/// let mut nchw = [0.0f32; 6];
/// shape::copy(nhwc.permuted(&[0, 3, 1, 2])?, ViewMut::new(&mut nchw, &[1, 3, 1, 2])?)?;
/// assert_eq!(nchw, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn copy<'a, 'o, T: Element, U: Element>(
    source: impl Into<View<'a, T>>,
    destination: impl Into<ViewMut<'o, U>>,
) -> Result<()> {
    let (cpu, source, destination) = (Cpu::best(), source.into().raw, destination.into().raw);
    // SAFETY: both views are borrowed, `destination` exclusively, and hold `T` and `U`.
    unsafe {
        if const { T::DTYPE.code() == U::DTYPE.code() } {
            copy_raw(cpu, false, &source, &destination)
        } else {
            with_default_mode(|| copy_casting(cpu, &source, &destination, cast_slice::<T, U>))
        }
    }
}

/// # Safety
/// The views must be valid, have the element types of `cast`, and not overlap.
unsafe fn copy_casting(
    cpu: Cpu,
    source: &RawView,
    destination: &RawView,
    cast: CastFn,
) -> Result<()> {
    let task_len = TASK_BYTES / source.element_size.max(destination.element_size);
    // SAFETY: the caller guarantees valid, disjoint views of the types of `cast`, which writes each
    // chunk's whole output.
    unsafe {
        StridedIter::new(destination, &[source])?.for_each_chunk(cpu, false, task_len, &|chunk| {
            cast(cpu, chunk.inputs[0], chunk.output, chunk.len);
        })
    }
}

impl RawView {
    /// Copies the elements to `destination` in row-major order.
    ///
    /// # Safety
    /// The view must be valid, and `destination` a separate buffer with capacity for its elements.
    pub(crate) unsafe fn copy_to(&self, destination: *mut u8) {
        let destination = Self::row_major(destination, self.element_size, &self.shape);
        // SAFETY: the caller guarantees that both are valid and disjoint. The element sizes are
        // equal.
        unsafe { copy_raw(Cpu::best(), false, self, &destination) }
            .expect("the shapes are the same");
    }
}

/// # Safety
/// The views must be valid, have the same element size, and not overlap.
pub(crate) unsafe fn copy_raw(
    cpu: Cpu,
    serial: bool,
    source: &RawView,
    destination: &RawView,
) -> Result<()> {
    let (iter, element_size) =
        (StridedIter::new(destination, &[source])?, destination.element_size);
    let has_large_stride = |axis: &Axis<MAX_ARRAYS>, array: usize| {
        axis.strides[array].unsigned_abs() >= LARGE_STRIDE_BYTES
    };
    if iter.has_transposed_input
        && iter.column_axis.strides[0] == element_size as isize
        && iter.len() * element_size >= LLC_BYTES
        && has_large_stride(&iter.column_axis, 1)
        && has_large_stride(&iter.row_axis, 0)
        // SAFETY: the caller guarantees valid, disjoint views. If the buffers cannot be allocated,
        // the tiled copy below is the fallback.
        && unsafe { transpose_large(cpu, serial, &iter, element_size) }.is_ok()
    {
        return Ok(());
    }
    let tiling = iter.tiles(COPY_TILE_BYTES / element_size, TASK_BYTES / element_size);
    parallel::for_each(
        tiling.tasks(),
        parallel::get_thread_count(serial || tiling.tasks() < 2),
        |task| {
            tiling.for_each(task, |tile| {
                let (source, destination) = (iter.grid(tile, 1), iter.grid(tile, 0));
                // SAFETY: `tile` is within both views, which the caller guarantees to be valid and
                // disjoint.
                unsafe {
                    copy_tile(cpu, element_size, source, destination, tile.rows, tile.columns)
                };
            });
        },
    );
    Ok(())
}

/// Transposes an array that exceeds the LLC. DRAM is slow for many concurrent short streams, so
/// each tile is read row by row into a buffer, transposed in bands of `BAND_ROWS`, and written row
/// by row with non-temporal stores.
///
/// # Safety
/// As for [`copy_raw`], and the output's rows must be contiguous.
unsafe fn transpose_large(cpu: Cpu, serial: bool, iter: &StridedIter, size: usize) -> Result<()> {
    const BAND_ROWS: usize = 16;
    let (row_count, column_count) = (LARGE_STRIDE_BYTES.div_ceil(size), 256);
    let tiling = iter.tiles_with_size(row_count, column_count, row_count * column_count);
    parallel::try_for_each(tiling.tasks(), parallel::get_thread_count(serial), |task| {
        let padded_column_bytes = row_count * size + CACHE_LINE_BYTES;
        let buffers = (
            Scratch::new(column_count, padded_column_bytes)?,
            Scratch::new(BAND_ROWS * column_count, size)?,
        );
        let staged = Grid {
            start: buffers.0.start(),
            row_stride: size as isize,
            column_stride: padded_column_bytes as isize,
        };
        let transposed = Grid::contiguous(buffers.1.start(), column_count, size);
        // SAFETY: `tile` is within both views, which are valid by this function's contract. The
        // buffers have the capacity for one tile and one band, and the fence follows the loop.
        tiling.for_each(task, |tile| unsafe {
            copy_tile(cpu, size, iter.grid(tile, 1), staged, tile.rows, tile.columns);
            let next_tile = iter.grid(tile, 1).offset_by(0, column_count);
            let mut prefetcher =
                Prefetcher::new(next_tile.start, row_count * size, next_tile.column_stride, 0);
            for first_row in (0..tile.rows).step_by(BAND_ROWS) {
                let (row_count, output) = (
                    BAND_ROWS.min(tile.rows - first_row),
                    iter.grid(tile, 0).offset_by(first_row, 0),
                );
                copy_tile(
                    cpu,
                    size,
                    staged.offset_by(first_row, 0),
                    transposed,
                    row_count,
                    tile.columns,
                );
                let prefetcher = &mut prefetcher;
                with_simd!(cpu, simd => for row in 0..row_count {
                    prefetcher.fetch(column_count * size / CACHE_LINE_BYTES);
                    stream(simd, transposed.at(row, 0), output.at(row, 0), tile.columns * size);
                });
            }
        });
        fence_non_temporal();
        Ok(())
    })
}
