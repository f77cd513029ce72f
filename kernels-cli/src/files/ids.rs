//! Row, column or node ids, stored as i32 unless one needs i64.

use std::ops::Range;

use super::error::ParseError;
use super::system;

#[derive(Debug, PartialEq)]
pub enum Ids {
    I32(Vec<i32>),
    I64(Vec<i64>),
}

impl Default for Ids {
    fn default() -> Self {
        Self::I32(Vec::new())
    }
}

impl FromIterator<i64> for Ids {
    fn from_iter<I: IntoIterator<Item = i64>>(source: I) -> Self {
        let mut ids = Self::default();
        source.into_iter().for_each(|id| ids.push(id));
        ids
    }
}

impl Ids {
    pub fn len(&self) -> usize {
        match self {
            Self::I32(ids) => ids.len(),
            Self::I64(ids) => ids.len(),
        }
    }

    pub fn get(&self, index: usize) -> i64 {
        match self {
            Self::I32(ids) => ids[index].into(),
            Self::I64(ids) => ids[index],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub(super) fn copy_range(&self, range: Range<usize>) -> Self {
        match self {
            Self::I32(ids) => Self::I32(ids[range].to_vec()),
            Self::I64(ids) => Self::I64(ids[range].to_vec()),
        }
    }

    pub(super) fn reserve(&mut self, additional: usize) -> Result<(), ParseError> {
        match self {
            Self::I32(ids) => system::reserve(ids, additional),
            Self::I64(ids) => system::reserve(ids, additional),
        }
    }

    /// Whether every id is in `0..bound`. Unlike a search, the folds are vectorized.
    pub(super) fn is_below(&self, bound: usize) -> bool {
        let last = i64::try_from(bound).map_or(i64::MAX, |bound| bound - 1);
        // An id outside `0..=last` sets the sign bit.
        match self {
            Self::I32(ids) => {
                let last = i32::try_from(last).unwrap_or(i32::MAX);
                ids.iter().fold(0, |bits, &id| bits | id | last.wrapping_sub(id)) >= 0
            }
            Self::I64(ids) => {
                ids.iter().fold(0, |bits, &id| bits | id | last.wrapping_sub(id)) >= 0
            }
        }
    }

    fn max_id(&self) -> Option<i64> {
        match self {
            Self::I32(ids) => ids.iter().copied().reduce(i32::max).map(i64::from),
            Self::I64(ids) => ids.iter().copied().reduce(i64::max),
        }
    }

    /// Promotes the list to i64 if `id` does not fit i32.
    #[inline(always)]
    pub(super) fn push(&mut self, id: i64) {
        match (&mut *self, i32::try_from(id)) {
            (Self::I32(ids), Ok(id)) => ids.push(id),
            _ => self.widen().push(id),
        }
    }

    pub(super) fn append(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::I32(ids), Self::I32(other)) => ids.extend(other),
            _ => self.widen().extend(other.iter()),
        }
    }

    pub fn widen(&mut self) -> &mut Vec<i64> {
        match self {
            Self::I64(ids) => ids,
            Self::I32(_) => {
                *self = Self::I64(self.iter().collect());
                self.widen()
            }
        }
    }
}

/// The node count of a graph that does not state one: its largest id + 1.
pub(super) fn implied_node_count<const N: usize>(id_lists: [&Ids; N]) -> usize {
    let max_id = id_lists.into_iter().filter_map(Ids::max_id).max();
    max_id.map_or(0, |max_id| max_id.max(0) as usize + 1)
}
