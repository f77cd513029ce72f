//! Row groups for segment reductions and scatter.

use std::fmt;
use std::sync::Arc;

use super::ids::{CowIds, MAX_COUNT, check_count};
use super::index_arrays::{DST, IndexArray, Topology};
use crate::tensor::index::{Index, IndexSlice};
use crate::{Dyn, Result, Tensor, View};

/// The rows of an array, grouped into segments. A segment may be empty.
#[derive(Clone)]
pub struct Segments<'a> {
    pub(crate) topology: Arc<Topology<'a>>,
}

impl<'a> Segments<'a> {
    /// Consecutive runs of rows with these lengths.
    pub fn from_lengths<I: Index>(lengths: &[I]) -> Result<Self> {
        let lengths = IndexSlice::new(lengths);
        check_count("lengths", lengths.len())?;
        let (checked, _) = lengths.check("lengths", MAX_COUNT.saturating_add(1))?;
        let mut total = 0;
        let offsets = Tensor::from_fn(&[checked.len() + 1], |segment| {
            total += segment.checked_sub(1).map_or(0, |previous| checked.get(previous));
            total as u32
        })?;
        check_count("lengths", total)?;
        let groups = IndexArray::from_offsets(CowIds::Owned(offsets.into()));
        Ok(Self { topology: Arc::new(Topology::grouped(total, lengths.index_type(), groups)) })
    }

    /// Segment `s` is the rows `offsets[s]..offsets[s + 1]`.
    pub fn from_offsets<I: Index>(offsets: &'a [I]) -> Result<Self> {
        Self::group_by_offsets(IndexSlice::new(offsets))
    }

    /// As [`from_offsets`](Self::from_offsets), from a contiguous 1-D array of any index dtype.
    pub fn from_offset_view(offsets: &View<'a, Dyn>) -> Result<Self> {
        Self::group_by_offsets(IndexSlice::from_view("offsets", offsets)?)
    }

    fn group_by_offsets(offsets: IndexSlice<'a>) -> Result<Self> {
        let (checked, row_count) = offsets.check_offsets("offsets")?;
        let groups = IndexArray::from_offsets(CowIds::Borrowed(checked));
        Ok(Self { topology: Arc::new(Topology::grouped(row_count, offsets.index_type(), groups)) })
    }

    /// Row `r` is in segment `index[r]`, one of `count`. The index need not be sorted.
    pub fn from_index<I: Index>(index: &'a [I], count: usize) -> Result<Self> {
        Self::group_by_index(IndexSlice::new(index), count)
    }

    /// As [`from_index`](Self::from_index), from a contiguous 1-D array of any index dtype.
    pub fn from_index_view(index: &View<'a, Dyn>, count: usize) -> Result<Self> {
        Self::group_by_index(IndexSlice::from_view("index", index)?, count)
    }

    /// As [`from_index`](Self::from_index), with a copy of `index` in 32 bits. The default `count` is
    /// the largest index plus one.
    pub fn from_copied_index<I: Index>(index: &[I], count: Option<usize>) -> Result<Self> {
        let index = IndexSlice::new(index);
        check_count("index", index.len())?;
        let groups = IndexArray::copy("index", index, count)?;
        Ok(Self { topology: Arc::new(Topology::grouped(index.len(), index.index_type(), groups)) })
    }

    /// As [`from_index`](Self::from_index), but `index` is checked by the calls, which return its errors.
    /// A scatter of narrow rows then reads it only once. Other calls copy and sort it.
    ///
    /// ```
    /// use kernels::graph::{Reduce, Segments, scatter};
    ///
    /// let groups = Segments::from_deferred_index(&[1, 0, 2], 2)?;
    /// assert!(scatter(&groups, Reduce::SUM, &[1, 2, 3]).run().is_err());
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn from_deferred_index<I: Index>(index: &'a [I], count: usize) -> Result<Self> {
        let index = IndexSlice::new(index);
        check_count("index", index.len())?;
        let groups = IndexArray::defer_check(index, count)?;
        Ok(Self { topology: Arc::new(Topology::grouped(index.len(), index.index_type(), groups)) })
    }

    fn group_by_index(index: IndexSlice<'a>, count: usize) -> Result<Self> {
        check_count("index", index.len())?;
        let groups = IndexArray::check("index", index, count)?;
        Ok(Self { topology: Arc::new(Topology::grouped(index.len(), index.index_type(), groups)) })
    }

    /// Returns these segments with copies of the arrays that they borrow.
    pub fn into_owned(self) -> Result<Segments<'static>> {
        Ok(Segments { topology: Arc::unwrap_or_clone(self.topology).into_owned()?.into() })
    }

    /// The number of segments.
    pub fn count(&self) -> usize {
        self.topology.row_count(DST)
    }

    /// The number of rows in all segments together.
    pub fn rows(&self) -> usize {
        self.topology.edge_count
    }

    /// The segment of each row.
    pub fn segment_ids(&self) -> Result<impl ExactSizeIterator<Item = usize>> {
        let ids = self.topology.index_array(DST).expect("segments are destinations").ids()?;
        Ok((0..self.rows()).map(move |row| ids.get(row)))
    }
}

impl fmt::Debug for Segments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Segments({} rows in {})", self.rows(), self.count())
    }
}
