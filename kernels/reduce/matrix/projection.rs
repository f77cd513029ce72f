//! Sparse matrices that have only the indices that one reduction reads.

#![forbid(unsafe_code)]

use super::checks::{check_bounds, check_offsets};
use super::pattern::{CompressedIndices, Direction, Order, Pattern, Storage};
use super::{Matrix, Values};
use crate::tensor::index::IndexSlice;
use crate::{Dyn, Error, Result, View};

/// The coordinates of a sparse matrix along the axis that a reduction keeps. An array is contiguous
/// and 1-D, with the dtype of an [`Index`](crate::reduce::Index).
#[derive(Clone, Debug)]
pub enum Projection<'a> {
    /// None, for a reduction of both axes.
    Total,
    /// The offsets of a CSR matrix, for a result per row.
    RowOffsets(View<'a, Dyn>),
    /// The offsets of a CSC matrix, for a result per column.
    ColumnOffsets(View<'a, Dyn>),
    /// Each entry's row, in any order, for a result per row.
    Rows(View<'a, Dyn>),
    /// Each entry's column, in any order, for a result per column.
    Columns(View<'a, Dyn>),
}

impl<'a> Matrix<'a, ()> {
    /// A pattern of `entry_count` entries for one reduction on the host, which needs no sorting and
    /// reads no other index array. It supports neither an argmin, an argmax nor a scan.
    ///
    /// Duplicates are reduced as separate entries. A [linear](crate::reduce::Reduce::is_linear)
    /// reducer therefore gives the result of the matrix of their sums.
    ///
    /// ```
    /// use kernels::View;
    /// use kernels::reduce::{self, Matrix, Projection};
    ///
    /// let columns = Projection::Columns(View::from(&[2, 0, 2]).into_dyn());
    /// let coo = Matrix::from_projection([1 << 40, 3], 3, &columns)?.with_values(&[1.0, 2.0, 4.0])?;
    /// assert_eq!(*reduce::sum(&coo).axis(0).run()?, [2.0, 0.0, 5.0]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn from_projection(
        shape: [usize; 2],
        entry_count: usize,
        projection: &Projection<'a>,
    ) -> Result<Self> {
        use Projection::*;
        let is_by_row = matches!(projection, Total | RowOffsets(_) | Columns(_));
        let full = Pattern::full(shape, if is_by_row { Order::ByRow } else { Order::ByColumn })?;
        if entry_count > 0 && full.element_count() == 0 {
            return Err(Error::shape("shape", "rows and columns, as there are entries", &shape));
        }
        let [major_len, minor_len] = full.major_minor_shape();
        let empty = IndexSlice::new::<i64>(&[]);
        let (direction, offsets, indices) = match projection {
            Total => (Direction::All, empty, empty),
            RowOffsets(offsets) | ColumnOffsets(offsets) => {
                let offsets = IndexSlice::from_view("offsets", offsets)?;
                check_offsets(offsets, major_len, entry_count)?;
                (Direction::Inner, offsets, empty)
            }
            Rows(indices) | Columns(indices) => {
                let indices = IndexSlice::from_view("indices", indices)?;
                Error::check_length("indices", entry_count, indices.len())?;
                check_bounds("indices", indices, minor_len)?;
                (Direction::Outer, empty, indices)
            }
        };
        let compressed =
            CompressedIndices { ids: None, offsets, indices, has_zombies: false, is_sorted: false };
        let (storage, projection) = (Storage::Compressed(compressed), Some(direction));
        let pattern = Pattern { storage, nnz: entry_count as u128, projection, ..full };
        Self::new(pattern, Values::Iso(()))
    }
}
