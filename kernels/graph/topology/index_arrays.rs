//! The index arrays of a graph, in COO or CSR form, and their cached sorted orders.

use std::sync::{Arc, OnceLock};

use kernels_spec::IndexType;
use smallvec::SmallVec;

use super::counting_sort::{Permutation, compute_sorted_offsets, expand_offsets, is_bucketed};
#[cfg(feature = "cuda")]
use super::device_cache::DeviceCache;
use super::ids::{CowIds, Ids, MAX_INDEX_ARRAYS, check_count};
use super::partition::{BlockSize, Partition};
#[cfg(feature = "cuda")]
use crate::cuda::{PerDevice, indices::CheckedIndices};
use crate::tensor::index::{IndexBits, IndexSlice};
use crate::{Result, Tensor, parallel};

/// Where an edge gets its row index into a feature array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexSource {
    /// The index array at this position of [`Topology::index_arrays`].
    Array(usize),
    /// The edge id itself.
    Edge,
}

pub(crate) const SRC: IndexSource = IndexSource::Array(0);
pub(crate) const DST: IndexSource = IndexSource::Array(1);

/// A sparsity pattern: `edge_count` edges (nnz), each with an entry in every index array.
#[derive(Clone)]
pub(crate) struct Topology<'a> {
    pub edge_count: usize,
    pub index_type: IndexType,
    pub index_arrays: [Option<IndexArray<'a>>; MAX_INDEX_ARRAYS],
}

/// One row index, below `row_count`, for each edge. A clone shares the ids and the cache.
#[derive(Clone)]
pub(crate) struct IndexArray<'a> {
    pub row_count: usize,
    storage: IndexStorage<'a>,
    cache: Arc<IndexCache>,
}

#[derive(Clone)]
enum IndexStorage<'a> {
    Ids {
        ids: CowIds<'a>,
        is_sorted: bool,
    },
    /// Sorted ids in compressed form, as CSR offsets.
    Offsets(CowIds<'a>),
    /// The `index` of segments, which is checked when it is read. It is taken to be unsorted.
    Unchecked(IndexSlice<'a>),
    /// Ids or offsets on a GPU. The host takes such ids to be unsorted.
    #[cfg(feature = "cuda")]
    Device {
        indices: CheckedIndices,
        is_offsets: bool,
    },
}

/// An [`IndexStorage`] that the host can read.
enum HostIndices<'a> {
    Ids { ids: Ids<'a>, is_sorted: bool },
    Offsets(Ids<'a>),
}

#[derive(Default)]
struct IndexCache {
    ids: OnceLock<Tensor<u32>>,
    /// Of sorted ids.
    offsets: OnceLock<Tensor<u32>>,
    /// Of unsorted ids.
    permutation: OnceLock<Permutation>,
    /// The edge ids and the other index arrays, sorted by this one. See [`get_permuted_index`].
    permuted: [OnceLock<Tensor<u32>>; MAX_INDEX_ARRAYS],
    partitions: [OnceLock<Partition>; 2],
    #[cfg(feature = "cuda")]
    device_cache: PerDevice<DeviceCache>,
    #[cfg(feature = "cuda")]
    downloaded: OnceLock<Tensor<u32>>,
}

/// The entry for `index_source` in the `permuted` caches of the index array `group_by`: 0 for the
/// edge ids, then the other index arrays in order. Swapping the two arrays of a graph preserves it,
/// so a reversed graph can share the caches.
#[inline]
pub(crate) fn get_permuted_index(group_by: usize, index_source: IndexSource) -> usize {
    match index_source {
        IndexSource::Array(index) if index < group_by => index + 1,
        IndexSource::Array(index) if index > group_by => index,
        _ => 0,
    }
}

/// Racing threads each run `initialize`. None blocks, so a thread pool cannot deadlock here.
#[inline]
pub(crate) fn get_or_try_init<T>(
    cell: &OnceLock<T>,
    initialize: impl FnOnce() -> Result<T>,
) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => initialize().map(|value| cell.get_or_init(|| value)),
    }
}

impl<'a> IndexArray<'a> {
    /// Borrows `indices` after checking that they are below `row_count`.
    pub fn check(
        argument: &'static str,
        indices: IndexSlice<'a>,
        row_count: usize,
    ) -> Result<Self> {
        check_count(argument, row_count)?;
        let (ids, is_sorted) = indices.check(argument, row_count)?;
        Ok(Self {
            row_count,
            storage: IndexStorage::Ids { ids: CowIds::Borrowed(ids), is_sorted },
            cache: Arc::default(),
        })
    }

    /// As [`check`](Self::check), but copies `indices`. The default `row_count` is the largest plus one.
    pub fn copy(
        argument: &'static str,
        indices: IndexSlice<'_>,
        row_count: Option<usize>,
    ) -> Result<Self> {
        check_count(argument, row_count.unwrap_or(0))?;
        let (ids, is_sorted, row_count) = indices.copy_checked(argument, row_count)?;
        let storage = IndexStorage::Ids { ids: CowIds::Owned(ids.into()), is_sorted };
        Ok(Self { row_count, storage, cache: Arc::default() })
    }

    /// Borrows `indices`, and leaves their check to each use.
    pub fn defer_check(indices: IndexSlice<'a>, row_count: usize) -> Result<Self> {
        check_count("index", row_count)?;
        Ok(Self { row_count, storage: IndexStorage::Unchecked(indices), cache: Arc::default() })
    }

    /// The array whose entry `e` is `table[positions[e]]`. The ids in `table` must be below
    /// `row_count`.
    pub fn gather(table: Ids<'_>, positions: Ids<'_>, row_count: usize) -> Result<Self> {
        let ids =
            Tensor::from_fn(&[positions.len()], |edge| table.get(positions.get(edge)) as u32)?;
        let storage =
            IndexStorage::Ids { is_sorted: ids.is_sorted(), ids: CowIds::Owned(ids.into()) };
        Ok(Self { row_count, storage, cache: Arc::default() })
    }

    /// The array whose entry `e` is `e`.
    pub fn identity(edge_count: usize) -> Result<Self> {
        let ids = CowIds::Owned(Tensor::from_fn(&[edge_count], |edge| edge as u32)?.into());
        let storage = IndexStorage::Ids { ids, is_sorted: true };
        Ok(Self { row_count: edge_count, storage, cache: Arc::default() })
    }

    /// Borrows the ids, with an empty cache.
    pub fn borrow(&self) -> IndexArray<'_> {
        let storage = match &self.storage {
            IndexStorage::Ids { ids, is_sorted } => {
                IndexStorage::Ids { ids: CowIds::Borrowed(ids.ids()), is_sorted: *is_sorted }
            }
            IndexStorage::Offsets(offsets) => {
                IndexStorage::Offsets(CowIds::Borrowed(offsets.ids()))
            }
            IndexStorage::Unchecked(indices) => IndexStorage::Unchecked(*indices),
            #[cfg(feature = "cuda")]
            IndexStorage::Device { .. } => self.storage.clone(),
        };
        IndexArray { row_count: self.row_count, storage, cache: Arc::default() }
    }

    /// `offsets` must be non-decreasing, from 0 to the edge count.
    pub fn from_offsets(offsets: CowIds<'a>) -> Self {
        Self {
            row_count: offsets.ids().len() - 1,
            storage: IndexStorage::Offsets(offsets),
            cache: Arc::default(),
        }
    }

    #[cfg(feature = "cuda")]
    pub fn from_device(indices: CheckedIndices, is_offsets: bool) -> Self {
        let row_count = if is_offsets { indices.len() - 1 } else { indices.bound };
        let storage = IndexStorage::Device { indices, is_offsets };
        Self { row_count, storage, cache: Arc::default() }
    }

    /// The indices, if they were given on a GPU. They are offsets if `self` is sorted.
    #[cfg(feature = "cuda")]
    pub fn get_device_indices(&self) -> Option<&CheckedIndices> {
        if let IndexStorage::Device { indices, .. } = &self.storage { Some(indices) } else { None }
    }

    pub fn is_sorted(&self) -> bool {
        match self.storage {
            IndexStorage::Ids { is_sorted, .. } => is_sorted,
            IndexStorage::Offsets(_) => true,
            IndexStorage::Unchecked(_) => false,
            #[cfg(feature = "cuda")]
            IndexStorage::Device { is_offsets, .. } => is_offsets,
        }
    }

    /// Downloads device indices, or copies and checks unchecked ones, on first use.
    #[inline]
    fn get_host_indices(&self) -> Result<HostIndices<'_>> {
        Ok(match &self.storage {
            IndexStorage::Ids { ids, is_sorted } => {
                HostIndices::Ids { ids: ids.ids(), is_sorted: *is_sorted }
            }
            IndexStorage::Offsets(offsets) => HostIndices::Offsets(offsets.ids()),
            IndexStorage::Unchecked(indices) => {
                let copy = || Ok(indices.copy_checked("index", Some(self.row_count))?.0);
                let ids = Ids::U32(get_or_try_init(&self.cache.ids, copy)?);
                HostIndices::Ids { ids, is_sorted: false }
            }
            #[cfg(feature = "cuda")]
            IndexStorage::Device { indices, is_offsets } => {
                // The download fails if the device found an invalid index.
                let download = || indices.values.download();
                let ids = Ids::U32(get_or_try_init(&self.cache.downloaded, download)?);
                match is_offsets {
                    true => HostIndices::Offsets(ids),
                    false => HostIndices::Ids { ids, is_sorted: false },
                }
            }
        })
    }

    /// As [`ids`](Self::ids), for a loop that checks each id against the bound that is also returned.
    pub fn get_unchecked_ids(&self) -> Result<(IndexBits<'_>, usize)> {
        Ok(match self.storage {
            IndexStorage::Unchecked(indices) => {
                (indices.bits, indices.get_unsigned_bound(self.row_count))
            }
            _ => (self.ids()?, self.row_count),
        })
    }

    /// The row of each edge, in edge id order. Expands CSR offsets to COO on first use.
    pub fn ids(&self) -> Result<Ids<'_>> {
        self.get_ids_in_parallel(1)
    }

    fn get_ids_in_parallel(&self, thread_count: usize) -> Result<Ids<'_>> {
        let offsets = match self.get_host_indices()? {
            HostIndices::Ids { ids, .. } => return Ok(ids),
            HostIndices::Offsets(offsets) => offsets,
        };
        let expanded = get_or_try_init(&self.cache.ids, || expand_offsets(offsets, thread_count))?;
        Ok(Ids::U32(expanded))
    }

    #[inline]
    fn get_grouping(&self, thread_count: usize) -> Result<(Option<&Permutation>, Ids<'_>)> {
        let (ids, is_sorted) = match self.get_host_indices()? {
            HostIndices::Ids { ids, is_sorted } => (ids, is_sorted),
            HostIndices::Offsets(offsets) => return Ok((None, offsets)),
        };
        if is_sorted {
            let compute = || compute_sorted_offsets(ids, self.row_count, thread_count);
            return Ok((None, Ids::U32(get_or_try_init(&self.cache.offsets, compute)?)));
        }
        let sort = || Permutation::new(ids, self.row_count, thread_count);
        let permutation = get_or_try_init(&self.cache.permutation, sort)?;
        Ok((Some(permutation), Ids::U32(&permutation.offsets)))
    }

    /// Returns a function from a row to its degree.
    pub fn degrees(&self, thread_count: usize) -> Result<impl Fn(usize) -> usize> {
        let (_, offsets) = self.get_grouping(thread_count)?;
        Ok(move |row| offsets.get(row + 1) - offsets.get(row))
    }

    #[cfg(feature = "cuda")]
    pub fn device_cache(&self) -> &PerDevice<DeviceCache> {
        &self.cache.device_cache
    }

    pub fn into_owned(self) -> Result<IndexArray<'static>> {
        let storage = match self.storage {
            IndexStorage::Ids { ids: CowIds::Borrowed(bits), .. } => {
                // The copy is checked as it is made, in case foreign code has changed the original.
                let indices = IndexSlice { bits, is_signed: false };
                IndexArray::copy("indices", indices, Some(self.row_count))?.storage
            }
            IndexStorage::Ids { ids, is_sorted } => {
                IndexStorage::Ids { ids: ids.into_owned()?, is_sorted }
            }
            IndexStorage::Offsets(offsets) => IndexStorage::Offsets(offsets.into_owned()?),
            IndexStorage::Unchecked(indices) => {
                return IndexArray::copy("index", indices, Some(self.row_count));
            }
            #[cfg(feature = "cuda")]
            IndexStorage::Device { indices, is_offsets } => {
                IndexStorage::Device { indices, is_offsets }
            }
        };
        Ok(IndexArray { row_count: self.row_count, storage, cache: self.cache })
    }
}

impl<'a> Topology<'a> {
    /// A topology without index arrays: only [`IndexSource::Edge`] applies.
    pub fn edges_only(edge_count: usize) -> Self {
        Self { edge_count, index_type: IndexType::I64, index_arrays: [None, None, None] }
    }

    /// A topology with destinations and no sources, as for segments.
    pub fn grouped(edge_count: usize, index_type: IndexType, groups: IndexArray<'a>) -> Self {
        Self { edge_count, index_type, index_arrays: [None, Some(groups), None] }
    }

    /// Whether it has the form of [`grouped`](Self::grouped).
    #[inline]
    pub fn is_segments(&self) -> bool {
        matches!(self.index_arrays, [None, Some(_), None])
    }

    #[inline]
    pub fn index_array(&self, index_source: IndexSource) -> Option<&IndexArray<'a>> {
        match index_source {
            IndexSource::Array(index) => self.index_arrays[index].as_ref(),
            IndexSource::Edge => None,
        }
    }

    /// The row count of a feature array that is indexed by `index_source`.
    #[inline]
    pub fn row_count(&self, index_source: IndexSource) -> usize {
        self.index_array(index_source).map_or(self.edge_count, |index_array| index_array.row_count)
    }

    /// How many of `thread_count` threads should each sort an array of their own. A large sort is
    /// parallel itself, and an OpenMP team would run a nested loop on one thread.
    pub fn count_concurrent_sorts(&self, thread_count: usize) -> usize {
        if is_bucketed(self.edge_count, thread_count) { 1 } else { thread_count }
    }

    /// The edges sorted by `group_by`, or in edge id order for [`IndexSource::Edge`].
    #[inline]
    pub fn get_edge_order(
        &self,
        group_by: IndexSource,
        thread_count: usize,
    ) -> Result<EdgeOrder<'_>> {
        let (permutation, offsets) = match self.index_array(group_by) {
            Some(index_array) => index_array
                .get_grouping(thread_count)
                .map(|(permutation, offsets)| (permutation, Some(offsets)))?,
            None => (None, None),
        };
        Ok(EdgeOrder { topology: self, group_by, permutation, offsets, thread_count })
    }

    pub fn into_owned(self) -> Result<Topology<'static>> {
        let [first, second, third] = self
            .index_arrays
            .map(|index_array| index_array.map(IndexArray::into_owned).transpose());
        Ok(Topology {
            edge_count: self.edge_count,
            index_type: self.index_type,
            index_arrays: [first?, second?, third?],
        })
    }
}

/// One ordering of the edges. An edge's *position* is its index in this order.
pub(crate) struct EdgeOrder<'a> {
    topology: &'a Topology<'a>,
    group_by: IndexSource,
    permutation: Option<&'a Permutation>,
    /// CSR offsets: the first position of each row. `None` if the edges are not grouped.
    pub offsets: Option<Ids<'a>>,
    thread_count: usize,
}

/// Maps an edge position to a row of a feature array.
#[derive(Clone, Copy)]
pub(crate) enum EdgeIndices<'a> {
    /// The row that the edge is grouped into.
    GroupRow,
    /// The position itself.
    Position,
    Explicit {
        ids: Ids<'a>,
        is_sorted: bool,
    },
}

impl<'a> EdgeOrder<'a> {
    #[inline]
    pub fn ids(&self, index_source: IndexSource) -> Result<EdgeIndices<'a>> {
        let index_array = self.topology.index_array(index_source);
        if index_source == self.group_by && index_array.is_some() {
            return Ok(EdgeIndices::GroupRow);
        }
        let Some((permutation, keys, cell)) = self.get_permutation_entry(index_source) else {
            return index_array.map_or(Ok(EdgeIndices::Position), |index_array| {
                Ok(EdgeIndices::Explicit {
                    ids: index_array.get_ids_in_parallel(self.thread_count)?,
                    is_sorted: index_array.is_sorted(),
                })
            });
        };
        let permuted = get_or_try_init(cell, || {
            // SAFETY: `get_permutation_entry` returns `permutation` together with the `keys` that it
            // was built from.
            unsafe {
                permutation.apply(
                    keys.get_ids_in_parallel(self.thread_count)?,
                    index_array.map(IndexArray::ids).transpose()?,
                    self.thread_count,
                )
            }
        })?;
        Ok(EdgeIndices::Explicit { ids: Ids::U32(permuted), is_sorted: false })
    }

    /// Permutes the ids of each of `index_sources` that is not cached yet.
    pub fn permute_in_parallel(
        &self,
        index_sources: impl IntoIterator<Item = IndexSource>,
    ) -> Result<()> {
        let mut missing = SmallVec::<IndexSource, MAX_INDEX_ARRAYS>::new();
        for index_source in
            index_sources.into_iter().filter(|&index_source| index_source != self.group_by)
        {
            let is_missing = self
                .get_permutation_entry(index_source)
                .is_some_and(|(.., cell)| cell.get().is_none());
            if is_missing && !missing.contains(&index_source) {
                missing.push(index_source);
            }
        }
        let sort_count = self.topology.count_concurrent_sorts(self.thread_count);
        parallel::try_for_each(missing.len(), sort_count, |index| {
            self.ids(missing[index]).map(drop)
        })
    }

    /// Returns the permutation, its keys, and the cache entry for `index_source`. `None` if this
    /// order needs no permutation.
    #[inline]
    fn get_permutation_entry(
        &self,
        index_source: IndexSource,
    ) -> Option<(&'a Permutation, &'a IndexArray<'a>, &'a OnceLock<Tensor<u32>>)> {
        let (permutation, keys) = (self.permutation?, self.topology.index_array(self.group_by)?);
        let IndexSource::Array(group_by) = self.group_by else { return None };
        Some((permutation, keys, &keys.cache.permuted[get_permuted_index(group_by, index_source)]))
    }

    #[inline]
    pub fn get_partition(&self, block_size: BlockSize) -> Option<&'a Partition> {
        let (index_array, offsets) = (self.topology.index_array(self.group_by)?, self.offsets?);
        Some(
            index_array.cache.partitions[block_size as usize]
                .get_or_init(|| Partition::new(offsets, block_size)),
        )
    }
}
