//! Converts COO coordinates, in any order and with duplicates, to CSR.

#![forbid(unsafe_code)]

use super::checks::check_bounds;
use super::radix_sort::{RecordFormat, SortedRecords};
use crate::parallel::buckets::{split_by_lens, try_for_each_item};
use crate::reduce::fallible::create_zeros;
use crate::tensor::index::IndexSlice;
use crate::{Dyn, Element, Error, Result, Tensor, View, parallel};

/// The CSR arrays of the distinct coordinates of a COO matrix, with ascending columns in each row.
/// They are i32 if the shape and the entry count fit, and otherwise i64.
///
/// ```
/// use kernels::{View, reduce::SortedCoo};
///
/// let [rows, columns] = [&[1, 0, 1], &[2, 1, 2]].map(|ids| View::from(ids).into_dyn());
/// let coo = SortedCoo::new([2, 3], &rows, &columns, false)?;
/// assert_eq!(coo.indices.downcast_slice::<i32>()?, [1, 2]);
/// assert_eq!(coo.sources.as_deref(), Some(&[1, 0][..]));
/// assert_eq!((coo.duplicates.positions, coo.duplicates.sources), (vec![1], vec![0, 2]));
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Debug)]
pub struct SortedCoo {
    /// The rows that have an entry, if `offsets` lists only those.
    pub lines: Option<Tensor<Dyn>>,
    /// Where the entries of each row start, followed by the end of the last.
    pub offsets: Tensor<Dyn>,
    /// Each entry's column.
    pub indices: Tensor<Dyn>,
    /// Each entry's first position in the input. `None` if the input is sorted and distinct.
    pub sources: Option<Tensor<i64>>,
    /// The entries that occur more than once in the input.
    pub duplicates: Duplicates,
}

/// The entries of a [`SortedCoo`] that occur more than once in its input.
#[derive(Debug, Default)]
pub struct Duplicates {
    /// Their positions among all entries, ascending.
    pub positions: Vec<i64>,
    /// Where the occurrences of each start in `sources`.
    pub starts: Vec<i64>,
    /// The input position of each occurrence, ascending within an entry.
    pub sources: Vec<i64>,
}

impl SortedCoo {
    /// Sorts in O(entries) time and memory. `rows` and `columns` are contiguous and 1-D, with the
    /// dtype of an [`Index`](crate::reduce::Index). The result is hypersparse if `is_hypersparse`,
    /// or if there are far more rows than entries.
    pub fn new(
        shape: [usize; 2],
        rows: &View<'_, Dyn>,
        columns: &View<'_, Dyn>,
        is_hypersparse: bool,
    ) -> Result<Self> {
        let rows = IndexSlice::from_view("rows", rows)?;
        let columns = IndexSlice::from_view("columns", columns)?;
        let len = rows.len();
        Error::check_length("columns", len, columns.len())?;
        let row_bits = check_bounds("rows", rows, shape[0])?.bit_width();
        let column_bits = check_bounds("columns", columns, shape[1])?.bit_width();
        let is_hypersparse = is_hypersparse || shape[0] / 16 > len.max(1 << 16);
        let row_count = (!is_hypersparse).then_some(shape[0]);

        let key_bits = row_bits + column_bits;
        let is_i32 = shape.iter().chain([&len]).all(|&size| i32::try_from(size).is_ok());
        if let Some(format) = RecordFormat::<1>::new(len, key_bits).filter(|_| is_i32) {
            let compute_key = move |position| {
                ((rows.at(position) as u64) << column_bits | columns.at(position) as u64).into()
            };
            let sorted = SortedRecords::new(len, format, compute_key)?;
            return compress::<1, i32>(&sorted, format, column_bits, row_count);
        }
        let compute_key = move |position| {
            (rows.at(position) as u128) << column_bits | columns.at(position) as u128
        };
        let format = RecordFormat::<3>::new(len, key_bits).expect("it holds any key");
        let compress = if is_i32 { compress::<3, i32> } else { compress::<3, i64> };
        compress(&SortedRecords::new(len, format, compute_key)?, format, column_bits, row_count)
    }
}

/// What the entries of one bucket add to a [`SortedCoo`]. Positions count from the bucket's first entry.
#[derive(Default)]
struct BucketSummary {
    /// Each row, and the position of its first entry. The first row may start in an earlier bucket.
    row_starts: Vec<[usize; 2]>,
    duplicates: Duplicates,
}

/// With a `row_count`, every row gets an offset.
fn compress<const N: usize, I: Element>(
    sorted: &SortedRecords<N>,
    format: RecordFormat<N>,
    column_bits: u32,
    row_count: Option<usize>,
) -> Result<SortedCoo> {
    let key_counts = || sorted.key_counts.iter().copied();
    let (nnz, bucket_count) = (key_counts().sum(), sorted.key_counts.len());
    let (mut indices, mut sources) = (create_zeros::<I>(nnz)?, create_zeros::<i64>(nnz)?);
    let mut summaries = Vec::from_iter(key_counts().map(|_| BucketSummary::default()));
    let outputs =
        split_by_lens(&mut indices, key_counts()).zip(split_by_lens(&mut sources, key_counts()));
    let thread_count = parallel::get_thread_count(bucket_count < 8);
    try_for_each_item(outputs.zip(&mut summaries), thread_count, &|bucket,
                                                                   (
        (indices, sources),
        summary,
    )| {
        let (format, indices, sources) = (format, &mut **indices, &mut **sources);
        let BucketSummary { row_starts, duplicates } = summary;
        let get_source = |record| format.get_position(record) as i64;
        // Each entry overwrites the element after the last row, which avoids an unpredictable branch.
        let (mut starts, mut start_count, mut last_row) =
            (vec![[0; 2]; indices.len()], 0, usize::MAX);
        for (position, occurrences) in format.split_runs(sorted.get_bucket(bucket)).enumerate() {
            let key = format.get_key(bucket, &occurrences[0]);
            let row = RecordFormat::<N>::shift_key(key, column_bits);
            starts[start_count] = [row, position];
            (start_count, last_row) = (start_count + usize::from(row != last_row), row);
            indices[position] = (key as u64 & ((1 << column_bits) - 1)).cast();
            sources[position] = get_source(&occurrences[0]);
            if occurrences.len() > 1 {
                duplicates.positions.push(position as i64);
                duplicates.starts.push(duplicates.sources.len() as i64);
                duplicates.sources.extend(occurrences.iter().map(get_source));
            }
        }
        *row_starts = starts[..start_count].to_vec();
        Ok(())
    })?;

    let to_index = |value: usize| Element::cast::<I>(value as u64);
    let (mut lines, mut offsets, mut duplicates) = (Vec::new(), Vec::new(), Duplicates::default());
    let (mut last_row, mut first_position) = (None, 0);
    for (summary, key_count) in summaries.into_iter().zip(key_counts()) {
        for [row, position] in summary.row_starts {
            if last_row.replace(row) != Some(row) {
                lines.extend(row_count.is_none().then(|| to_index(row)));
                let offset = to_index(first_position + position);
                offsets.resize(row_count.map_or(lines.len(), |_| row + 1), offset);
            }
        }
        duplicates.append(summary.duplicates, first_position);
        first_position += key_count;
    }
    offsets.resize(row_count.unwrap_or(lines.len()) + 1, to_index(nnz));
    let to_tensor = |ids: &[I]| Tensor::from_view(ids).map(Tensor::into_dyn);
    Ok(SortedCoo {
        lines: row_count.is_none().then(|| to_tensor(&lines)).transpose()?,
        offsets: to_tensor(&offsets)?,
        indices: indices.into_dyn(),
        sources: (!sorted.was_sorted || !duplicates.positions.is_empty()).then_some(sources),
        duplicates,
    })
}

impl Duplicates {
    /// Appends `later`, whose positions count from `first_position`.
    fn append(&mut self, later: Self, first_position: usize) {
        let source_count = self.sources.len() as i64;
        self.positions
            .extend(later.positions.iter().map(|position| position + first_position as i64));
        self.starts.extend(later.starts.iter().map(|start| start + source_count));
        self.sources.extend(later.sources);
    }
}
