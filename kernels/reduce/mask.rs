//! Write masks for sparse vectors.

#![forbid(unsafe_code)]

use crate::{Error, Result};

/// The indices of a vector that may be written.
#[derive(Clone, Copy, Debug)]
pub struct Mask<'a> {
    selection: Selection<'a>,
    is_complement: bool,
    pub(super) replaces: bool,
}

#[derive(Clone, Copy, Debug)]
enum Selection<'a> {
    Flagged(&'a [bool]),
    Listed(&'a [usize]),
}

impl<'a> Mask<'a> {
    /// Selects every index.
    pub const ALL: Self = Self::at(&[]).complement();

    /// Selects each index `i` where `flags[i]` is true. `flags` has the vector's length.
    pub const fn flags(flags: &'a [bool]) -> Self {
        Self { selection: Selection::Flagged(flags), is_complement: false, replaces: false }
    }

    /// Selects the ascending `indices`, such as the [`indices`](super::SparseVector::indices) of a
    /// vector.
    pub const fn at(indices: &'a [usize]) -> Self {
        Self { selection: Selection::Listed(indices), is_complement: false, replaces: false }
    }

    /// Selects the indices that this mask does not.
    #[must_use]
    pub const fn complement(self) -> Self {
        Self { is_complement: !self.is_complement, ..self }
    }

    /// Deletes the entries outside the mask, which are otherwise kept.
    #[must_use]
    pub const fn replace(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// Returns a predicate for whether an index is selected. It must be called with ascending
    /// indices.
    pub(super) fn cursor(mut self, len: usize) -> Result<impl FnMut(usize) -> bool> {
        match self.selection {
            Selection::Flagged(flags) => Error::check_length("mask", len, flags.len())?,
            Selection::Listed(indices) => {
                if !indices.is_sorted_by(|a, b| a < b) || indices.last() >= Some(&len) {
                    let expected = format!("ascending indices in 0..{len}");
                    return Err(Error::invalid(
                        "mask",
                        expected,
                        "an unsorted, repeated or out-of-range index",
                    ));
                }
            }
        }
        Ok(move |index: usize| match &mut self.selection {
            Selection::Flagged(flags) => flags[index] != self.is_complement,
            Selection::Listed(indices) => {
                *indices =
                    &indices[indices.iter().take_while(|&&selected| selected < index).count()..];
                (indices.first() == Some(&index)) != self.is_complement
            }
        })
    }
}
