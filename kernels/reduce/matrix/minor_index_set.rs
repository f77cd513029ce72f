//! The distinct minor indices of a matrix whose minor axis is much longer than its nnz.

use super::radix_sort::{RecordFormat, SortedRecords};
use crate::Result;
use crate::reduce::fallible::{try_filled, try_with_capacity};
use crate::tensor::index::IndexSlice;

#[derive(Clone, Debug)]
pub struct MinorIndexSet {
    /// Ascending.
    pub indices: Vec<i64>,
    /// The position in `indices` of each entry's minor index, or -1 for a zombie.
    pub ranks: Vec<i64>,
}

impl MinorIndexSet {
    /// An index that is not below `bound` counts as a zombie's.
    pub fn new(entry_indices: IndexSlice<'_>, bound: usize) -> Result<Self> {
        let get_index = move |entry| (entry_indices.get(entry) as u64).min(bound as u64).into();
        let len = entry_indices.len();
        let format = RecordFormat::<3>::new(len, bound.bit_width()).expect("it holds any key");
        let sorted = SortedRecords::new(len, format, get_index)?;
        let mut indices = try_with_capacity(sorted.key_counts.iter().sum())?;
        let mut ranks = try_filled(len, -1)?;
        for bucket in 0..sorted.key_counts.len() {
            for run in format.split_runs(sorted.get_bucket(bucket)) {
                let index = format.get_key(bucket, &run[0]) as usize;
                if index < bound {
                    let rank = indices.len() as i64;
                    run.iter().for_each(|record| ranks[format.get_position(record)] = rank);
                    indices.push(index as i64);
                }
            }
        }
        Ok(Self { indices, ranks })
    }
}
