//! Matrices on borrowed arrays, by row or by column, in GraphBLAS's four formats:
//!
//! - *full*: every element is stored;
//! - *bitmap*: a dense array with one presence byte per element;
//! - *sparse*: CSR or CSC;
//! - *hypersparse*: CSR or CSC that has offsets only for the listed rows or columns (DCSR, DCSC).
//!
//! A matrix is *iso* if all of its entries share one stored value. A *zombie* is an entry that is
//! marked as deleted but still occupies its position. The *major* axis is the rows of a matrix that
//! is stored by row, and the *minor* axis is the other one.

mod checks;
mod coo;
mod minor_index_set;
mod outputs;
mod pattern;
mod projection;
mod radix_sort;

pub(super) use checks::partition_point;
pub use coo::{Duplicates, SortedCoo};
pub(super) use outputs::{LABEL_BATCH_SIZE, MatrixOutputs, NnzCounts};
#[cfg(feature = "cuda")]
pub(super) use pattern::DeviceCache;
pub use pattern::Order;
pub(super) use pattern::{CompressedIndices, Direction, Pattern, Storage};
pub use projection::Projection;

use kernels_spec::Format;

use crate::tensor::index::{Index, IndexSlice};
use crate::tensor::strided::RawView;
use crate::{Dyn, Element, Error, Result, View};

/// The values of a matrix's entries. Slices, arrays and vectors convert into it.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a, T> {
    /// One for each entry, or for each element of a bitmap matrix.
    Each(&'a [T]),
    /// One value that all entries share, which GraphBLAS calls *iso*.
    Iso(T),
}

impl<'a, T, S: AsRef<[T]> + ?Sized> From<&'a S> for Values<'a, T> {
    fn from(values: &'a S) -> Self {
        Self::Each(values.as_ref())
    }
}

/// The index arrays of a sparse matrix (CSR or CSC), or of a hypersparse one, which has offsets
/// only for some rows or columns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compressed<'a, I> {
    /// The ascending major indices (rows, in CSR) that `offsets` covers, or `None` if it covers
    /// all.
    pub lines: Option<&'a [I]>,
    /// Where the entries of each major index start, followed by the end of the last.
    pub offsets: &'a [I],
    /// Each entry's minor index (column, in CSR). Within a major index they may be unsorted, but
    /// must be distinct.
    pub indices: &'a [I],
    /// The number of zombies: entries that are deleted but still stored, with `-i - 2` in place of
    /// the index `i`. They require a signed `I`.
    pub zombies: usize,
}

/// As [`Compressed`], with an index type that is known only at run time. The arrays are contiguous
/// and 1-D, with the dtype of an [`Index`].
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "`Compressed` documents the fields")]
pub struct CompressedViews<'a> {
    pub lines: Option<View<'a, Dyn>>,
    pub offsets: View<'a, Dyn>,
    pub indices: View<'a, Dyn>,
    pub zombies: usize,
}

/// A matrix whose arrays have been validated. It caches what reductions compute about its
/// structure.
///
/// ```
/// use kernels::reduce::{self, Absent, Matrix};
///
/// // The row [-3, absent, -1].
/// let row = Matrix::csr([1, 3], &[0, 2], &[0, 2], &[-3, -1])?;
/// assert_eq!(reduce::max(&row).run_scalar()?, 0);
/// assert_eq!(reduce::max(&row).absent(Absent::Skip).run_scalar()?, -1);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Matrix<'a, T> {
    pattern: Pattern<'a>,
    values: Values<'a, T>,
}

impl<'a, T> Matrix<'a, T> {
    fn new(pattern: Pattern<'a>, values: Values<'a, T>) -> Result<Self> {
        if let Values::Each(values) = values {
            Error::check_length("values", pattern.value_count(), values.len())?;
        }
        Ok(Self { pattern, values })
    }

    /// A matrix that stores every element.
    pub fn full(shape: [usize; 2], order: Order, values: impl Into<Values<'a, T>>) -> Result<Self> {
        Self::new(Pattern::full(shape, order)?, values.into())
    }

    /// A dense array whose elements are present where their byte of `bitmap` is not 0.
    pub fn bitmap(
        shape: [usize; 2],
        order: Order,
        bitmap: &'a [u8],
        values: impl Into<Values<'a, T>>,
    ) -> Result<Self> {
        Self::new(Pattern::bitmap(shape, order, bitmap)?, values.into())
    }

    /// Compressed sparse rows.
    pub fn csr<I: Index>(
        shape: [usize; 2],
        offsets: &'a [I],
        columns: &'a [I],
        values: impl Into<Values<'a, T>>,
    ) -> Result<Self> {
        let rows = Compressed { lines: None, offsets, indices: columns, zombies: 0 };
        Self::compressed(shape, Order::ByRow, rows, values)
    }

    /// Compressed sparse columns.
    pub fn csc<I: Index>(
        shape: [usize; 2],
        offsets: &'a [I],
        rows: &'a [I],
        values: impl Into<Values<'a, T>>,
    ) -> Result<Self> {
        let columns = Compressed { lines: None, offsets, indices: rows, zombies: 0 };
        Self::compressed(shape, Order::ByColumn, columns, values)
    }

    /// Any sparse or hypersparse matrix, with or without zombies.
    pub fn compressed<I: Index>(
        shape: [usize; 2],
        order: Order,
        Compressed { lines, offsets, indices, zombies }: Compressed<'a, I>,
        values: impl Into<Values<'a, T>>,
    ) -> Result<Self> {
        let (ids, offsets, indices) =
            (lines.map(IndexSlice::new), IndexSlice::new(offsets), IndexSlice::new(indices));
        Self::from_index_slices(shape, order, (ids, offsets, indices), zombies, values.into())
    }

    /// As [`compressed`](Self::compressed), from erased index arrays.
    pub fn from_compressed_views(
        shape: [usize; 2],
        order: Order,
        arrays: &CompressedViews<'a>,
        values: impl Into<Values<'a, T>>,
    ) -> Result<Self> {
        let ids =
            arrays.lines.as_ref().map(|lines| IndexSlice::from_view("lines", lines)).transpose()?;
        let offsets = IndexSlice::from_view("offsets", &arrays.offsets)?;
        let indices = IndexSlice::from_view("indices", &arrays.indices)?;
        Self::from_index_slices(
            shape,
            order,
            (ids, offsets, indices),
            arrays.zombies,
            values.into(),
        )
    }

    fn from_index_slices(
        shape: [usize; 2],
        order: Order,
        (ids, offsets, indices): (Option<IndexSlice<'a>>, IndexSlice<'a>, IndexSlice<'a>),
        zombies: usize,
        values: Values<'a, T>,
    ) -> Result<Self> {
        let compressed =
            CompressedIndices { ids, offsets, indices, has_zombies: zombies > 0, is_sorted: true };
        Self::new(Pattern::compressed(shape, order, compressed, zombies)?, values)
    }

    /// The same entries with other values, without checking the structure again.
    pub fn with_values<U>(self, values: impl Into<Values<'a, U>>) -> Result<Matrix<'a, U>> {
        Matrix::new(self.pattern, values.into())
    }

    /// The numbers of rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.pattern.shape
    }

    /// The storage format.
    pub fn format(&self) -> Format {
        self.pattern.format()
    }

    /// The number of stored entries (nnz), excluding zombies.
    pub fn entries(&self) -> u128 {
        self.pattern.nnz
    }

    /// The stored values as a 1-D view, or as a 0-D view if the matrix is iso.
    pub fn values(&self) -> View<'_, T>
    where
        T: Element,
    {
        match &self.values {
            Values::Each(values) => (*values).into(),
            Values::Iso(value) => View::from_raw(RawView::contiguous(value, &[]), T::DTYPE),
        }
    }

    pub(super) fn pattern(&self) -> &Pattern<'a> {
        &self.pattern
    }

    /// The stored values of any type, and whether the matrix is iso.
    pub(super) fn get_value_slice(&self) -> (&[T], bool) {
        match &self.values {
            Values::Each(values) => (values, false),
            Values::Iso(value) => (std::slice::from_ref(value), true),
        }
    }
}

#[cfg(feature = "cuda")]
impl<'a> Matrix<'a, ()> {
    pub(super) fn from_pattern(pattern: Pattern<'a>) -> Self {
        Self { pattern, values: Values::Iso(()) }
    }
}
