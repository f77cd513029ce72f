//! The ids and values parsed from a text file.

use super::attributes::AttributeKeys;
use crate::files::error::ParseError;
use crate::files::{Ids, system};

/// `ids` stays empty for a dense format.
pub(super) struct Records<T> {
    pub ids: [Ids; 2],
    pub values: Vec<T>,
    /// Empty unless an edge list has a direction column.
    pub is_undirected: Vec<bool>,
    pub attribute_keys: AttributeKeys,
    pub last_line: usize,
}

impl<T: Copy> Records<T> {
    pub fn with_capacity(count: usize) -> Self {
        let ids = [(); 2].map(|()| Ids::I32(Vec::with_capacity(count)));
        Self {
            ids,
            values: Vec::with_capacity(count),
            is_undirected: Vec::new(),
            attribute_keys: AttributeKeys::default(),
            last_line: 0,
        }
    }

    #[inline(always)]
    pub fn push_ids(&mut self, row: i64, column: i64) {
        self.ids[0].push(row);
        self.ids[1].push(column);
    }

    pub fn reserve(&mut self, additional: usize) -> Result<(), ParseError> {
        self.ids.iter_mut().try_for_each(|ids| ids.reserve(additional))?;
        system::reserve(&mut self.values, additional)
    }

    pub fn append(&mut self, parts: &[Self]) -> Result<(), ParseError> {
        for (axis, ids) in self.ids.iter_mut().enumerate() {
            ids.reserve(parts.iter().map(|part| part.ids[axis].len()).sum())?;
            parts.iter().for_each(|part| ids.append(&part.ids[axis]));
        }
        system::reserve(&mut self.values, parts.iter().map(|part| part.values.len()).sum())?;
        for part in parts {
            self.values.extend(&part.values);
            self.is_undirected.extend(&part.is_undirected);
            self.attribute_keys.merge(&part.attribute_keys);
        }
        Ok(())
    }
}
