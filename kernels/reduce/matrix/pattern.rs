//! The sparsity pattern of a matrix, which is validated once, on construction.

use std::ops::Range;
use std::sync::OnceLock;

use kernels_spec::Format;

use super::checks::{
    check_ascending, check_bounds, check_offsets, has_sorted_rows, partition_point,
};
use super::minor_index_set::MinorIndexSet;
use crate::tensor::index::IndexSlice;
use crate::{Error, Result};

/// Whether the major axis of a matrix is its rows or its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Row by row, as in CSR.
    ByRow,
    /// Column by column, as in CSC.
    ByColumn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// Reduces both axes to one output.
    All,
    /// Reduces the minor axis: one output per major index.
    Inner,
    /// Reduces the major axis: one output per minor index.
    Outer,
}

impl Direction {
    pub fn from_reduced_mask(order: Order, reduced_mask: &[bool]) -> Self {
        match (reduced_mask[0], reduced_mask[1]) {
            (true, true) => Self::All,
            (_, reduces_axis_1) if reduces_axis_1 == (order == Order::ByRow) => Self::Inner,
            _ => Self::Outer,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Storage<'a> {
    Full,
    Bitmap(&'a [u8]),
    Compressed(CompressedIndices<'a>),
}

#[derive(Clone, Debug)]
pub struct CompressedIndices<'a> {
    /// The listed major indices, if the matrix is hypersparse.
    pub ids: Option<IndexSlice<'a>>,
    pub offsets: IndexSlice<'a>,
    pub indices: IndexSlice<'a>,
    pub has_zombies: bool,
    /// Whether the minor indices ascend within each major index.
    pub is_sorted: bool,
}

#[derive(Clone, Debug)]
pub struct Pattern<'a> {
    pub shape: [usize; 2],
    pub order: Order,
    pub storage: Storage<'a>,
    /// The number of stored entries, excluding zombies.
    pub nnz: u128,
    /// If set, the only reduction that the pattern supports. It is compressed, the arrays that this
    /// reduction does not read are empty, and entries may be duplicates.
    pub projection: Option<Direction>,
    /// Lazily computed: the nnz of each major index and of each minor index.
    pub(super) major_nnz: OnceLock<Vec<usize>>,
    pub(super) minor_nnz: OnceLock<Vec<usize>>,
    pub(super) minor_index_set: OnceLock<MinorIndexSet>,
    #[cfg(feature = "cuda")]
    pub device_cache: OnceLock<std::sync::Arc<dyn DeviceCache>>,
}

/// The device arrays that a backend derives from a pattern, which live as long as the pattern.
#[cfg(feature = "cuda")]
pub trait DeviceCache:
    std::any::Any + std::fmt::Debug + Send + Sync + std::panic::RefUnwindSafe
{
}

impl<'a> Pattern<'a> {
    pub fn full(shape: [usize; 2], order: Order) -> Result<Self> {
        if shape.iter().any(|&len| len > i64::MAX as usize) {
            return Err(Error::shape("shape", "at most 2^63 - 1 rows and columns", &shape));
        }
        let (major_nnz, minor_nnz, minor_index_set) = Default::default();
        let nnz = shape[0] as u128 * shape[1] as u128;
        Ok(Self {
            shape,
            order,
            storage: Storage::Full,
            nnz,
            projection: None,
            major_nnz,
            minor_nnz,
            minor_index_set,
            #[cfg(feature = "cuda")]
            device_cache: OnceLock::new(),
        })
    }

    pub fn bitmap(shape: [usize; 2], order: Order, bitmap: &'a [u8]) -> Result<Self> {
        let full = Self::full(shape, order)?;
        Error::check_length("bitmap", full.value_count(), bitmap.len())?;
        Ok(Self { storage: Storage::Bitmap(bitmap), nnz: count_present(bitmap) as u128, ..full })
    }

    pub fn compressed(
        shape: [usize; 2],
        order: Order,
        mut compressed: CompressedIndices<'a>,
        zombies: usize,
    ) -> Result<Self> {
        let full = Self::full(shape, order)?;
        let [major_len, minor_len] = full.major_minor_shape();
        if let Some(ids) = compressed.ids {
            check_ascending("lines", ids, 1)?;
            check_bounds("lines", ids, major_len)?;
        }
        let CompressedIndices { offsets, indices, .. } = compressed;
        let listed_count = compressed.ids.map_or(major_len, IndexSlice::len);
        check_offsets(offsets, listed_count, indices.len())?;

        let (mut zombie_count, mut sorted) = (0, Vec::new());
        // A zombie's index `i` is stored as `-i - 2`.
        let allows_zombies = zombies > 0 && indices.is_signed;
        let decode_index =
            |index: i64| if index < 0 && allows_zombies { -2 - index } else { index };
        let is_canonical = !allows_zombies && has_sorted_rows(offsets, indices);
        if is_canonical {
            check_bounds("indices", indices, minor_len)?;
        }
        for major in 0..if is_canonical { 0 } else { listed_count } {
            let entries = offsets.at(major)..offsets.at(major + 1);
            let (mut last, mut is_ascending, mut is_in_bounds) = (-1, true, true);
            indices.for_each(entries.clone(), |encoded| {
                let index = decode_index(encoded);
                zombie_count += usize::from(encoded < 0);
                is_in_bounds &= (index as u64) < minor_len as u64;
                is_ascending &= last < index;
                last = index;
            });
            let is_out_of_bounds =
                |&entry: &usize| decode_index(indices.get(entry)) as u64 >= minor_len as u64;
            if !is_in_bounds && let Some(position) = entries.clone().find(is_out_of_bounds) {
                let found = indices.get_exact(position);
                return Err(Error::Index {
                    argument: "indices",
                    position,
                    bound: minor_len,
                    found,
                });
            }
            if !is_ascending {
                compressed.is_sorted = false;
                sorted.clear();
                indices.for_each(entries, |index| sorted.push(decode_index(index)));
                sorted.sort_unstable();
                if let Some([index, _]) = sorted.array_windows().find(|[index, next]| index == next)
                {
                    let found = format!("{index} twice at major index {}", compressed.id(major));
                    return Err(Error::invalid(
                        "indices",
                        "each at most once per major index",
                        found,
                    ));
                }
            }
        }
        if zombie_count != zombies {
            let expected = format!("the number of negative indices, {zombie_count}");
            return Err(Error::invalid("zombies", expected, zombies));
        }
        let nnz = (indices.len() - zombies) as u128;
        Ok(Self { storage: Storage::Compressed(compressed), nnz, ..full })
    }

    /// The same pattern with empty caches, over `storage`: its own arrays, or a copy of them.
    #[cfg(feature = "cuda")]
    pub fn with_storage<'b>(&self, storage: Storage<'b>) -> Pattern<'b> {
        let Self { shape, order, nnz, projection, .. } = *self;
        let (major_nnz, minor_nnz, minor_index_set, device_cache) = Default::default();
        Pattern {
            shape,
            order,
            storage,
            nnz,
            projection,
            major_nnz,
            minor_nnz,
            minor_index_set,
            device_cache,
        }
    }

    pub fn format(&self) -> Format {
        match self.storage {
            Storage::Full => Format::Dense,
            Storage::Bitmap(_) => Format::Bitmap,
            Storage::Compressed(CompressedIndices { ids: None, .. }) => Format::Sparse,
            Storage::Compressed(_) => Format::Hypersparse,
        }
    }

    /// The lengths of the major and the minor axis.
    pub fn major_minor_shape(&self) -> [usize; 2] {
        let [row_count, column_count] = self.shape;
        if self.order == Order::ByRow {
            [row_count, column_count]
        } else {
            [column_count, row_count]
        }
    }

    /// The strides of a full matrix or a bitmap.
    pub fn strides(&self) -> [isize; 2] {
        let minor_len = self.major_minor_shape()[1] as isize;
        if self.order == Order::ByRow { [minor_len, 1] } else { [1, minor_len] }
    }

    pub fn element_count(&self) -> u128 {
        self.shape[0] as u128 * self.shape[1] as u128
    }

    /// The length of the values array, including zombies and a bitmap's absent elements.
    pub fn value_count(&self) -> usize {
        match &self.storage {
            // The host's arrays are empty if the pattern's are on a GPU, and may be in a projection.
            Storage::Compressed(compressed) => compressed.indices.len().max(self.nnz as usize),
            _ => self.shape[0].saturating_mul(self.shape[1]),
        }
    }

    /// The row-major index of an element. It wraps if the matrix has more than 2^64 elements.
    pub(super) fn get_flat_index(&self, major: usize, index: usize) -> u64 {
        let (row, column) =
            if self.order == Order::ByRow { (major, index) } else { (index, major) };
        (row as u64).wrapping_mul(self.shape[1] as u64).wrapping_add(column as u64)
    }
}

impl CompressedIndices<'_> {
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Maps a listed major index to its index in the matrix.
    #[inline]
    pub fn id(&self, major: usize) -> usize {
        self.ids.map_or(major, |ids| ids.at(major))
    }

    #[inline]
    pub fn entry_range(&self, major: usize) -> Range<usize> {
        self.offsets.at(major)..self.offsets.at(major + 1)
    }

    /// The listed major index that contains the position `entry`.
    pub fn find_major(&self, entry: usize) -> usize {
        partition_point(self.len(), |major| self.offsets.at(major + 1) <= entry)
    }
}

pub(super) fn count_present(bitmap: &[u8]) -> usize {
    // Summing in `u8` processes a full vector of bytes per step.
    let count = |chunk: &[u8]| chunk.iter().map(|&byte| byte.min(1)).sum::<u8>();
    bitmap.chunks(192).map(|chunk| usize::from(count(chunk))).sum()
}
