//! Iteration over an output and its broadcast inputs, split into tiles and tasks.

use super::axes::{Axes, Axis};
use super::tile::Grid;
use crate::tensor::strided::RawView;
use crate::{Error, Result};

/// The maximum number of inputs of a [`StridedIter`].
pub(crate) const MAX_INPUTS: usize = 7;
/// The maximum number of arrays. Array 0 is the output, and the inputs follow.
pub(super) const MAX_ARRAYS: usize = 1 + MAX_INPUTS;

/// The minimum width and height of a tile when an input is transposed, if the shape allows.
const MIN_TRANSPOSE_SIDE: usize = 64;

/// The iteration order over an output and the inputs that are broadcast to it.
///
/// Axes are coalesced, and sorted so that the output is written in ascending address order. Strides
/// are in bytes.
#[derive(Clone, Debug)]
pub(crate) struct StridedIter {
    starts: [*mut u8; MAX_ARRAYS],
    pub(super) element_sizes: [usize; MAX_ARRAYS],
    pub(super) array_count: usize,
    pub(super) column_axis: Axis<MAX_ARRAYS>,
    pub(super) row_axis: Axis<MAX_ARRAYS>,
    outer: Axes<MAX_ARRAYS>,
    /// Whether some input has a smaller stride along `row_axis` than along `column_axis`.
    pub(super) has_transposed_input: bool,
}

// SAFETY: it only computes addresses in the views passed to `new`, and tiles do not overlap.
unsafe impl Sync for StridedIter {}
// SAFETY: its pointers refer to `Element`s, which are `Send`, and it never dereferences them.
unsafe impl Send for StridedIter {}

/// A 2-D block of the iteration space.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub rows: usize,
    pub columns: usize,
    /// The first element of the output, then of each input.
    pub starts: [*mut u8; MAX_ARRAYS],
}

impl StridedIter {
    /// Returns an error unless each input broadcasts to the shape of `output`. `inputs` must have
    /// at most [`MAX_INPUTS`] views.
    #[inline]
    pub fn new(output: &RawView, inputs: &[&RawView]) -> Result<Self> {
        let (mut starts, mut element_sizes) =
            ([output.origin; MAX_ARRAYS], [output.element_size; MAX_ARRAYS]);
        for (index, input) in inputs.iter().enumerate() {
            let mut lens = input.shape.iter().rev().zip(output.shape.iter().rev());
            if input.shape.len() > output.shape.len() || !lens.all(|(a, b)| a == b || *a == 1) {
                let expected = format!("a shape that broadcasts to {:?}", output.shape);
                return Err(Error::shape("input", expected, &input.shape));
            }
            (starts[1 + index], element_sizes[1 + index]) = (input.origin, input.element_size);
        }

        let (mut outer, mut offsets) = (Axes::default(), [0; MAX_ARRAYS]);
        for (depth, &len) in output.shape.iter().rev().enumerate() {
            let mut axis = Axis { len, strides: [0; MAX_ARRAYS] };
            for (stride, view) in axis.strides.iter_mut().zip([&output].into_iter().chain(inputs)) {
                if let Some(view_axis) = view.shape.len().checked_sub(depth + 1)
                    && view.shape[view_axis] > 1
                {
                    *stride = view.strides[view_axis].wrapping_mul(view.element_size as isize);
                }
            }
            if len == 0 {
                outer.0.clear();
                outer.0.push(axis);
                break;
            }
            // The byte strides of an empty array may have overflowed.
            if axis.strides[0] < 0 && !output.shape.contains(&0) {
                axis.flip(&mut offsets);
            }
            outer.push(axis);
        }
        outer.order_by(0);

        let column_axis = outer.take_inner();
        let transposed_axis = (1..=inputs.len()).find_map(|array| {
            let abs_stride = |axis: &Axis<MAX_ARRAYS>| axis.strides[array].unsigned_abs();
            let strided_axes = outer.0.iter().enumerate().filter(|(_, axis)| abs_stride(axis) > 0);
            let (position, innermost) = strided_axes.min_by_key(|(_, axis)| abs_stride(axis))?;
            (abs_stride(innermost) < abs_stride(&column_axis)).then_some(position)
        });
        let row_axis = match transposed_axis {
            Some(position) => outer.0.remove(position),
            None => outer.take_inner(),
        };
        let starts = std::array::from_fn(|array| starts[array].wrapping_offset(offsets[array]));
        let (array_count, has_transposed_input) = (1 + inputs.len(), transposed_axis.is_some());
        Ok(Self {
            starts,
            element_sizes,
            array_count,
            column_axis,
            row_axis,
            outer,
            has_transposed_input,
        })
    }

    /// The number of elements in the output.
    #[inline]
    pub fn len(&self) -> usize {
        self.column_axis.len * self.row_axis.len * self.outer.count()
    }

    /// The layout of `tile` in `array`, where 0 is the output and the inputs follow.
    #[inline]
    pub fn grid(&self, tile: &Tile, array: usize) -> Grid {
        let (row_stride, column_stride) =
            (self.row_axis.strides[array], self.column_axis.strides[array]);
        Grid { start: tile.starts[array], row_stride, column_stride }
    }

    /// The whole iteration space as one tile, if it has at most two axes after coalescing.
    #[inline]
    pub fn as_single_tile(&self) -> Option<Tile> {
        let tile =
            Tile { rows: self.row_axis.len, columns: self.column_axis.len, starts: self.starts };
        self.outer.0.is_empty().then_some(tile)
    }

    /// Splits into tiles of at most `tile_len` elements, and tasks of about `task_len` elements.
    pub fn tiles(&self, tile_len: usize, task_len: usize) -> Tiling<'_> {
        let max_columns = match self.has_transposed_input {
            true => (tile_len / self.row_axis.len.min(MIN_TRANSPOSE_SIDE)).max(1),
            false => tile_len,
        };
        let column_count = choose_tile_side(self.column_axis.len, max_columns);
        let row_count = choose_tile_side(self.row_axis.len, (tile_len / column_count).max(1));
        self.tiles_with_size(row_count, column_count, task_len)
    }

    /// Splits into tiles of `row_count` by `column_count`, and tasks of about `task_len` elements.
    pub fn tiles_with_size(
        &self,
        row_count: usize,
        column_count: usize,
        task_len: usize,
    ) -> Tiling<'_> {
        let split_axis = |axis: &Axis<MAX_ARRAYS>, side: usize| Axis {
            len: axis.len.div_ceil(side),
            strides: axis.strides.map(|stride| stride.wrapping_mul(side as isize)),
        };
        let mut axes = Axes::default();
        axes.0.extend([
            split_axis(&self.column_axis, column_count),
            split_axis(&self.row_axis, row_count),
        ]);
        axes.0.extend(&self.outer.0);
        Tiling {
            iter: self,
            axes,
            row_count,
            column_count,
            tiles_per_task: (task_len / (row_count * column_count)).max(1),
        }
    }
}

/// `len` if it fits `max_len`. Otherwise `max_len`, rounded down to whole vectors if it is at least
/// `MIN_TRANSPOSE_SIDE`.
fn choose_tile_side(len: usize, max_len: usize) -> usize {
    match max_len {
        _ if len <= max_len => len.max(1),
        ..MIN_TRANSPOSE_SIDE => max_len,
        _ => max_len - max_len % MIN_TRANSPOSE_SIDE,
    }
}

/// A partition into tiles and tasks that does not depend on the thread count.
pub(crate) struct Tiling<'a> {
    iter: &'a StridedIter,
    axes: Axes<MAX_ARRAYS>,
    row_count: usize,
    column_count: usize,
    tiles_per_task: usize,
}

impl Tiling<'_> {
    pub fn tasks(&self) -> usize {
        self.axes.count().div_ceil(self.tiles_per_task)
    }

    /// Visits the tiles of one task.
    #[inline]
    pub fn for_each(&self, task: usize, mut visit: impl FnMut(&Tile)) {
        let (iter, start) = (self.iter, task * self.tiles_per_task);
        let end = self.axes.count().min(start + self.tiles_per_task);
        self.axes.for_each(start..end, |indices, offsets| {
            visit(&Tile {
                columns: self
                    .column_count
                    .min(iter.column_axis.len - indices[0] * self.column_count),
                rows: self.row_count.min(iter.row_axis.len - indices[1] * self.row_count),
                starts: std::array::from_fn(|array| {
                    iter.starts[array].wrapping_offset(offsets[array])
                }),
            });
        });
    }
}
