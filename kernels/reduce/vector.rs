//! Sparse results, and GraphBLAS-style masked assignment and accumulation.

#![forbid(unsafe_code)]

use super::fallible::try_collect;
use super::mask::Mask;
use crate::{Error, Result};

/// A vector that has entries at some of its indices. With length 1 it is an optional scalar.
#[derive(Clone, Debug, PartialEq)]
pub struct SparseVector<T> {
    len: usize,
    indices: Vec<usize>,
    values: Vec<T>,
}

impl<T: Copy> SparseVector<T> {
    /// A vector with no entries.
    pub fn new(len: usize) -> Self {
        Self { len, indices: Vec::new(), values: Vec::new() }
    }

    /// A vector with these `(index, value)` entries, whose indices must ascend.
    pub fn from_entries(len: usize, entries: impl IntoIterator<Item = (usize, T)>) -> Result<Self> {
        let (indices, values): (Vec<usize>, _) = entries.into_iter().unzip();
        if let Some([first, next]) = indices.array_windows().find(|[first, next]| first >= next) {
            return Err(Error::invalid(
                "entries",
                "ascending indices",
                format!("{next} after {first}"),
            ));
        }
        if let Some(position) = indices.iter().position(|&index| index >= len) {
            let found = indices[position] as i128;
            return Err(Error::Index { argument: "entries", position, bound: len, found });
        }
        Ok(Self { len, indices, values })
    }

    /// A vector with an entry at every index.
    pub fn from_dense(values: Vec<T>) -> Result<Self> {
        Ok(Self { len: values.len(), indices: try_collect(0..values.len())?, values })
    }

    /// The logical length, including indices without an entry.
    #[expect(clippy::len_without_is_empty, reason = "`is_empty` could mean either")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The indices that have an entry, ascending.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    /// The values at those indices.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The entry at `index`, if there is one.
    pub fn get(&self, index: usize) -> Option<T> {
        self.indices.binary_search(&index).ok().map(|entry| self.values[entry])
    }

    /// Each entry's index and value.
    pub fn iter(&self) -> impl Iterator<Item = (usize, T)> {
        self.indices.iter().copied().zip(self.values.iter().copied())
    }

    /// Copies `new` at the indices that `mask` selects, deleting the entries there that `new`
    /// lacks.
    pub fn assign(&mut self, new: &Self, mask: Mask<'_>) -> Result<()> {
        self.update(new, mask, |_, new| new)
    }

    /// Merges `new` at the indices that `mask` selects. Where both have an entry, it becomes
    /// `accumulate(old, new)`; where only one has, that entry is kept.
    ///
    /// ```
    /// use kernels::reduce::{Mask, Matrix, Reduce, SparseVector, monoid};
    ///
    /// let matrix = Matrix::csr([3, 2], &[0, 2, 2, 3], &[0, 1, 0], &[1, 2, 4])?;
    /// let row_sums = monoid(Reduce::PLUS, &matrix).axis(1).run_sparse()?;
    /// let mut sums = SparseVector::from_dense(vec![10, 20, 30])?;
    /// sums.accumulate(&row_sums, Mask::at(&[0, 1]), |old, new| old + new)?;
    /// assert_eq!(sums.values(), [13, 20, 30]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn accumulate(
        &mut self,
        new: &Self,
        mask: Mask<'_>,
        mut accumulate: impl FnMut(T, T) -> T,
    ) -> Result<()> {
        self.update(new, mask, |old, new| match (old, new) {
            (Some(old), Some(new)) => Some(accumulate(old, new)),
            _ => old.or(new),
        })
    }

    fn update(
        &mut self,
        new: &Self,
        mask: Mask<'_>,
        mut merge: impl FnMut(Option<T>, Option<T>) -> Option<T>,
    ) -> Result<()> {
        Error::check_length("new", self.len, new.len)?;
        let mut is_allowed = mask.cursor(self.len)?;
        let (mut old_entries, mut new_entries) = (self.iter().peekable(), new.iter().peekable());
        let mut updated = Self::new(self.len);
        while let Some(index) = [old_entries.peek(), new_entries.peek()]
            .into_iter()
            .flatten()
            .map(|entry| entry.0)
            .min()
        {
            let old = old_entries.next_if(|entry| entry.0 == index).map(|entry| entry.1);
            let new = new_entries.next_if(|entry| entry.0 == index).map(|entry| entry.1);
            let value =
                if is_allowed(index) { merge(old, new) } else { old.filter(|_| !mask.replaces) };
            if let Some(value) = value {
                updated.indices.push(index);
                updated.values.push(value);
            }
        }
        drop(old_entries);
        *self = updated;
        Ok(())
    }

    /// `indices` must ascend below `len`, and have the length of `values`.
    pub(super) fn from_parts(len: usize, indices: Vec<usize>, values: Vec<T>) -> Self {
        Self { len, indices, values }
    }

    pub(super) fn into_indices(self) -> Vec<usize> {
        self.indices
    }
}
