//! The outputs of a matrix reduction: which have stored entries, their nnz, and where the entries
//! are.
//!
//! A *position* is an offset into the values array. An *index* counts along the reduced axes.

use std::ops::Range;
use std::sync::OnceLock;

use super::minor_index_set::MinorIndexSet;
use super::pattern::{CompressedIndices, Direction, Order, Pattern, Storage, count_present};
use crate::reduce::fallible::{try_collect, try_filled};
use crate::simd::Cpu;
use crate::tensor::index::{IndexBits, IndexSlice};
use crate::{Error, Result};

/// The number of positions that are labelled at a time. A staging buffer holds as many of any
/// dtype.
pub const LABEL_BATCH_SIZE: usize = 512;

/// The number of stored entries of each listed output.
#[derive(Clone, Copy)]
pub enum NnzCounts<'a> {
    Uniform(u128),
    FromOffsets(IndexSlice<'a>),
    PerOutput(&'a [usize]),
}

impl NnzCounts<'_> {
    /// Fills `out` with `map` of the nnz of the outputs from `first` on.
    #[inline]
    pub fn read<T>(self, first: usize, out: &mut [T], map: impl Fn(u128) -> T) {
        match self {
            Self::Uniform(count) => out.fill_with(|| map(count)),
            Self::FromOffsets(offsets) => {
                offsets.read_differences(first, out, |count| map(count as u128))
            }
            Self::PerOutput(counts) => {
                out.iter_mut()
                    .zip(&counts[first..])
                    .for_each(|(out, &count)| *out = map(count as u128));
            }
        }
    }
}

pub struct MatrixOutputs<'a> {
    pub pattern: &'a Pattern<'a>,
    pub direction: Direction,
    pub len: usize,
    /// The elements reduced into each output, stored or not.
    pub reduction_len: u128,
    /// The number of listed outputs. The others are empty, and cost nothing.
    pub listed_count: usize,
    /// The index of each listed output among all outputs, unless those are `0..listed_count`.
    ids: Option<IndexSlice<'a>>,
    /// Each entry's listed output, when reducing the major axis of a compressed matrix.
    output_indices: Option<IndexSlice<'a>>,
}

impl<'a> MatrixOutputs<'a> {
    pub fn new(pattern: &'a Pattern<'a>, direction: Direction) -> Result<Self> {
        if pattern.projection.is_some_and(|projection| projection != direction) {
            return Err(Error::invalid("axes", "those that the projection omits", "others"));
        }
        let [major_len, minor_len] = pattern.major_minor_shape();
        let (len, reduction_len) = match direction {
            Direction::All => (1, pattern.element_count()),
            Direction::Inner => (major_len, minor_len as u128),
            Direction::Outer => (minor_len, major_len as u128),
        };
        let (ids, output_indices) = match (&pattern.storage, direction) {
            (_, Direction::All) => (None, None),
            _ if pattern.nnz == 0 => (Some(IndexSlice::new::<i64>(&[])), None),
            (Storage::Compressed(compressed), Direction::Inner) => (compressed.ids, None),
            (Storage::Compressed(compressed), _) if minor_len / 4 > compressed.indices.len() => {
                let minor_index_set = get_or_try_init(&pattern.minor_index_set, || {
                    MinorIndexSet::new(compressed.indices, minor_len)
                })?;
                (
                    Some(IndexSlice::new(&minor_index_set.indices)),
                    Some(IndexSlice::new(&minor_index_set.ranks)),
                )
            }
            (Storage::Compressed(compressed), _) => (None, Some(compressed.indices)),
            _ => (None, None),
        };
        let listed_count = ids.map_or(len, IndexSlice::len);
        Ok(Self { pattern, direction, len, reduction_len, listed_count, ids, output_indices })
    }

    /// `reduced_mask` must flag at least one axis.
    pub fn from_reduced_mask(pattern: &'a Pattern<'a>, reduced_mask: &[bool]) -> Result<Self> {
        Self::new(pattern, Direction::from_reduced_mask(pattern.order, reduced_mask))
    }

    /// The inverse of [`from_reduced_mask`](Self::from_reduced_mask).
    pub fn reduced_mask(&self) -> [bool; 2] {
        let is_by_row = self.pattern.order == Order::ByRow;
        match self.direction {
            Direction::All => [true, true],
            Direction::Inner => [!is_by_row, is_by_row],
            Direction::Outer => [is_by_row, !is_by_row],
        }
    }

    /// Maps the index of a listed output to its index among all outputs.
    pub fn id(&self, output_index: usize) -> usize {
        self.ids.map_or(output_index, |ids| ids.at(output_index))
    }

    fn get_compressed(&self) -> Option<&'a CompressedIndices<'a>> {
        if let Storage::Compressed(compressed) = &self.pattern.storage {
            Some(compressed)
        } else {
            None
        }
    }

    pub fn get_nnz_counts(&self) -> Result<NnzCounts<'a>> {
        let pattern = self.pattern;
        Ok(match (&pattern.storage, self.direction) {
            _ if pattern.nnz == 0 => NnzCounts::Uniform(0),
            (_, Direction::All) => NnzCounts::Uniform(pattern.nnz),
            (Storage::Full, _) => NnzCounts::Uniform(self.reduction_len),
            (Storage::Compressed(compressed), Direction::Inner) if !compressed.has_zombies => {
                NnzCounts::FromOffsets(compressed.offsets)
            }
            (_, Direction::Inner) => {
                NnzCounts::PerOutput(get_or_try_init(&pattern.major_nnz, || {
                    self.count_major_nnz()
                })?)
            }
            (_, Direction::Outer) => {
                NnzCounts::PerOutput(get_or_try_init(&pattern.minor_nnz, || {
                    self.count_minor_nnz()
                })?)
            }
        })
    }

    /// Returns whether each listed output has a stored entry, and the ids of those that do.
    pub fn find_nonempty(&self) -> Result<(Vec<bool>, Vec<usize>)> {
        let (mut ids, mut len) = (try_filled(self.listed_count, 0)?, 0);
        let mut is_stored = try_filled(self.listed_count, false)?;
        self.get_nnz_counts()?.read(0, &mut is_stored, |count| count > 0);
        for (output_index, &is_stored) in is_stored.iter().enumerate() {
            ids[len] = self.id(output_index);
            len += usize::from(is_stored);
        }
        ids.truncate(len);
        Ok((is_stored, ids))
    }

    fn count_major_nnz(&self) -> Result<Vec<usize>> {
        match &self.pattern.storage {
            Storage::Bitmap(bitmap) => {
                try_collect(bitmap.chunks(self.reduction_len as usize).map(count_present))
            }
            Storage::Compressed(compressed) => {
                let live = |major| {
                    compressed
                        .entry_range(major)
                        .filter(|&entry| compressed.indices.get(entry) >= 0)
                        .count()
                };
                try_collect((0..compressed.len()).map(live))
            }
            Storage::Full => Ok(Vec::new()),
        }
    }

    fn count_minor_nnz(&self) -> Result<Vec<usize>> {
        let mut counts = try_filled(self.listed_count + 1, 0)?;
        if let Some(output_indices) = self.output_indices {
            output_indices.for_each(0..output_indices.len(), |output_index| {
                counts[self.listed_count.min(output_index as usize)] += 1
            });
        } else if let Storage::Bitmap(bitmap) = self.pattern.storage {
            for bitmap_row in bitmap.chunks(self.len) {
                counts
                    .iter_mut()
                    .zip(bitmap_row)
                    .for_each(|(count, &byte)| *count += usize::from(byte != 0));
            }
        }
        Ok(counts)
    }

    /// Whether each output's entries are stored in ascending index order.
    pub fn has_ordered_entries(&self) -> bool {
        let is_flat_order = self.direction != Direction::All || self.pattern.order == Order::ByRow;
        is_flat_order && self.get_compressed().is_none_or(|compressed| compressed.is_sorted)
    }

    /// The index of the compressed entry at position `entry`. Not for [`Direction::Outer`].
    #[inline]
    pub fn get_index(&self, entry: usize) -> u64 {
        let Some(compressed) = self.get_compressed() else { return entry as u64 };
        match self.direction {
            Direction::All => self.pattern.get_flat_index(
                compressed.id(compressed.find_major(entry)),
                compressed.indices.at(entry),
            ),
            _ => compressed.indices.at(entry) as u64,
        }
    }

    /// The labels of `positions`, if an array has them. One above `listed_count` stands for it.
    #[inline]
    pub fn borrow_labels(&self, positions: Range<usize>) -> Option<IndexBits<'a>> {
        match self.output_indices?.bits {
            // A zombie's index would be among the outputs.
            IndexBits::U32(_) if self.listed_count > i32::MAX as usize => None,
            IndexBits::U32(labels) => Some(IndexBits::U32(&labels[positions])),
            IndexBits::U64(labels) => Some(IndexBits::U64(&labels[positions])),
        }
    }

    /// For the positions from `first` on, fills `labels` with their listed outputs, or
    /// `listed_count` if absent, and `indices` with their indices.
    pub fn label_positions(
        &self,
        cpu: Cpu,
        first: usize,
        labels: &mut [usize],
        mut indices: Option<&mut [u64; LABEL_BATCH_SIZE]>,
    ) {
        let (pattern, absent) = (self.pattern, self.listed_count);
        if let Some(output_indices) = self.output_indices {
            output_indices
                .read(cpu, first, labels, |output_index| absent.min(output_index as usize));
            if indices.is_none() {
                return;
            }
        }
        let minor_len = pattern.major_minor_shape()[1];
        let mut major = self
            .get_compressed()
            .map_or_else(|| first / minor_len, |compressed| compressed.find_major(first));
        let (mut position, end) = (first, first + labels.len());
        while position < end {
            let (id, positions) = match self.get_compressed() {
                Some(compressed) => (compressed.id(major), compressed.entry_range(major)),
                None => (major, major * minor_len..(major + 1) * minor_len),
            };
            for position in position..positions.end.min(end) {
                let (minor, is_present) = match &pattern.storage {
                    Storage::Compressed(compressed) => {
                        (compressed.indices.at(position), compressed.indices.get(position) >= 0)
                    }
                    Storage::Bitmap(bitmap) => (position - positions.start, bitmap[position] != 0),
                    Storage::Full => (position - positions.start, true),
                };
                let (output_index, index) = match self.direction {
                    Direction::All => (0, pattern.get_flat_index(id, minor)),
                    Direction::Inner => (major, minor as u64),
                    Direction::Outer if self.output_indices.is_some() => {
                        (labels[position - first], id as u64)
                    }
                    Direction::Outer => (minor, id as u64),
                };
                labels[position - first] = if is_present { output_index } else { absent };
                if let Some(indices) = &mut indices {
                    indices[position - first] = index;
                }
            }
            (position, major) = (positions.end, major + 1);
        }
    }

    /// The index of the first absent entry of each listed output of a compressed matrix.
    pub fn find_first_absent(&self) -> Result<Vec<u64>> {
        let Some(compressed) = self.get_compressed() else { return Ok(Vec::new()) };
        let mut seen = Vec::new();
        let mut find_absent_minor = |major: usize| {
            let entries = compressed.entry_range(major);
            if compressed.is_sorted {
                return entries
                    .zip(0..)
                    .take_while(|&(entry, minor)| compressed.indices.get(entry) == minor)
                    .count();
            }
            seen.clear();
            seen.resize(entries.len() + 1, false);
            let len = entries.len();
            compressed.indices.for_each(entries, |minor| seen[len.min(minor as usize)] = true);
            seen[..len].iter().take_while(|&&is_seen| is_seen).count()
        };
        match (self.direction, self.output_indices) {
            (Direction::Inner, _) => {
                try_collect((0..self.listed_count).map(|major| find_absent_minor(major) as u64))
            }
            (Direction::All, _) => {
                let [major_len, minor_len] = self.pattern.major_minor_shape();
                let unlisted = (0..compressed.len())
                    .take_while(|&major| compressed.id(major) == major)
                    .count();
                let first_absent = (0..compressed.len())
                    .map(|major| (compressed.id(major), find_absent_minor(major)))
                    .chain([(unlisted, 0)]);
                let first_absent =
                    first_absent.filter(|&(major, minor)| major < major_len && minor < minor_len);
                Ok(Vec::from_iter(
                    first_absent
                        .map(|(major, minor)| self.pattern.get_flat_index(major, minor))
                        .min(),
                ))
            }
            (Direction::Outer, Some(output_indices)) => {
                let mut first_absent = try_filled(self.listed_count + 1, 0)?;
                // Once a row advances no output's index, every first absent entry has been found.
                for major in
                    (0..compressed.len()).take_while(|&major| compressed.id(major) == major)
                {
                    let mut advanced = false;
                    output_indices.for_each(compressed.entry_range(major), |output_index| {
                        let first_absent_index =
                            &mut first_absent[self.listed_count.min(output_index as usize)];
                        advanced |= *first_absent_index == major as u64;
                        *first_absent_index += u64::from(*first_absent_index == major as u64);
                    });
                    if !advanced {
                        break;
                    }
                }
                Ok(first_absent)
            }
            (Direction::Outer, None) => Ok(Vec::new()),
        }
    }
}

/// Returns the value in `cache`, computing it on first use.
fn get_or_try_init<T>(cache: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    cache.get().map_or_else(|| compute().map(|value| cache.get_or_init(|| value)), Ok)
}
