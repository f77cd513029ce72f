//! Sorts and schedules, on a GPU, the index arrays that were given on it. Each result is computed
//! on first use, and nothing waits for the GPU.

use std::sync::Arc;

use super::row_schedule::{NO_ROW, Task, choose_chunk_size};
use crate::cuda::indices::{CheckedIndices, Rows, count_chunks};
use crate::cuda::{Buffer, Grid, SharedBuffer, Source, Stream, Variant};
use crate::graph::topology::{
    DeviceCache, DeviceOrder, DeviceSchedule, IndexArray, IndexSource, Topology, check_count,
    get_or_try_init, get_permuted_index,
};
use crate::{DType, Result};

const BLOCK_SIZE: usize = 256;

/// The host does not know the degrees, so it sizes the merge of split rows for this many chunks.
const ASSUMED_MAX_CHUNK_COUNT: usize = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
struct ScheduleKernel;

impl Variant for ScheduleKernel {
    fn source(&self) -> Source {
        Source::new("graph_build_schedule")
            .constant("BLOCK_SIZE", BLOCK_SIZE)
            .constant("NO_ROW", format!("{NO_ROW}u"))
            .text(Rows::HEADER)
            .text(include_str!("build_schedule.cu"))
    }
}

/// Mirrors `Args` in `build_schedule.cu`.
#[repr(C)]
struct ScheduleArgs {
    rows: Rows,
    offsets: u64,
    tasks: u64,
    split_rows: u64,
    chunk_size: u32,
    chunk_count: u32,
    row_block_count: u32,
}

/// What `map_ids.cu` computes from its `table`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Mapping {
    Gather,
    ExpandOffsets,
    InvertDegrees,
}

/// The field after the mapping is the dtype of the result.
#[derive(Clone, PartialEq, Eq, Hash)]
struct MapKernel(Mapping, DType);

impl Variant for MapKernel {
    fn source(&self) -> Source {
        Source::new("graph_map_ids")
            .dtype("Out", self.1)
            .text("enum Mapping { Gather, ExpandOffsets, InvertDegrees };")
            .constant("MAPPING", format!("{:?}", self.0))
            .constant("BLOCK_SIZE", BLOCK_SIZE)
            .text(Rows::HEADER)
            .text(include_str!("map_ids.cu"))
    }
}

/// An index array on the device of a stream.
pub(super) struct DeviceIndexArray<'a> {
    stream: &'a Stream,
    indices: &'a CheckedIndices,
    cache: Arc<DeviceCache>,
    is_offsets: bool,
    row_count: usize,
    edge_count: usize,
}

impl IndexArray<'_> {
    /// `None` unless the indices were given on the device of `stream`.
    pub(super) fn on_device<'a>(
        &'a self,
        stream: &'a Stream,
    ) -> Result<Option<DeviceIndexArray<'a>>> {
        let is_local = |indices: &&CheckedIndices| indices.values.device() == stream.device();
        let Some(indices) = self.get_device_indices().filter(is_local) else { return Ok(None) };
        let (cache, is_offsets) = (self.get_device_cache(stream)?, self.is_sorted());
        let edge_count = if is_offsets { indices.bound - 1 } else { indices.len() };
        let row_count = self.row_count;
        Ok(Some(DeviceIndexArray { stream, indices, cache, is_offsets, row_count, edge_count }))
    }
}

impl Topology<'_> {
    /// As [`get_device_ids`](Self::get_device_ids), if the arrays that it needs were given on the
    /// device of `stream`.
    pub(super) fn compute_device_ids(
        &self,
        stream: &Stream,
        group_by: IndexSource,
        index_source: IndexSource,
    ) -> Result<Option<u64>> {
        if index_source == group_by {
            return Ok(Some(0));
        }
        let keys = self.index_array(group_by).filter(|keys| !keys.is_sorted());
        let [keys, ids] = [keys, self.index_array(index_source)]
            .map(|array| array.map(|array| array.on_device(stream)).transpose());
        let buffer = match (keys?, ids?, group_by) {
            (None, None, _) => return Ok(Some(0)),
            (None, Some(Some(ids)), _) => ids.get_ids()?.clone(),
            (Some(Some(keys)), None, _) => keys.get_order()?.edge_ids.clone(),
            (Some(Some(keys)), Some(Some(ids)), IndexSource::Array(group_by)) => {
                let cell = &keys.cache.permuted[get_permuted_index(group_by, index_source)];
                get_or_try_init(cell, || keys.permute(&ids))?.clone()
            }
            _ => return Ok(None),
        };
        buffer.get_device_address(stream).map(Some)
    }
}

impl DeviceIndexArray<'_> {
    pub fn get_order(&self) -> Result<&DeviceOrder> {
        get_or_try_init(&self.cache.order, || self.build_order())
    }

    /// `1 / degree` for each row, in floats of `element_size` bytes.
    pub fn compute_inverse_degrees(&self, element_size: usize) -> Result<SharedBuffer> {
        let dtype = if element_size == size_of::<f32>() { DType::F32 } else { DType::F64 };
        let offsets = &self.get_order()?.offsets;
        // SAFETY: there is an offset for each row, and one more.
        unsafe { self.map(MapKernel(Mapping::InvertDegrees, dtype), offsets, None, self.row_count) }
    }

    /// The row of each edge, in edge id order.
    fn get_ids(&self) -> Result<&SharedBuffer> {
        if !self.is_offsets {
            return Ok(&self.indices.values);
        }
        let (kernel, offsets) =
            (MapKernel(Mapping::ExpandOffsets, DType::U32), &self.indices.values);
        // SAFETY: there is an offset for each row and one more, and no edge without a row.
        get_or_try_init(&self.cache.ids, || unsafe {
            self.map(kernel, offsets, None, self.edge_count)
        })
    }

    /// The ids of `other`, which has the same edges, sorted by this array.
    fn permute(&self, other: &Self) -> Result<SharedBuffer> {
        let (kernel, edge_ids) =
            (MapKernel(Mapping::Gather, DType::U32), &self.get_order()?.edge_ids);
        // SAFETY: `edge_ids` is a permutation of the positions of the ids of `other`.
        unsafe { self.map(kernel, other.get_ids()?, Some(edge_ids), self.edge_count) }
    }

    /// # Safety
    /// `table` and `positions` must have every element that `kernel` reads for `len` results.
    unsafe fn map(
        &self,
        kernel: MapKernel,
        table: &SharedBuffer,
        positions: Option<&SharedBuffer>,
        len: usize,
    ) -> Result<SharedBuffer> {
        let (stream, out) =
            (self.stream, self.indices.allocate_result(self.stream, len * kernel.1.size())?);
        let args = [
            table.get_device_address(stream)?,
            positions.map_or(Ok(0), |positions| positions.get_device_address(stream))?,
            out.address(),
            len as u64,
            self.row_count as u64,
        ];
        let grid = Grid::new(len.div_ceil(BLOCK_SIZE), BLOCK_SIZE as u32);
        // SAFETY: the caller guarantees the inputs, `out` has `len` elements, and the kernel's `Args`
        // is five 64-bit fields.
        unsafe { stream.launch(&kernel, grid, &args) }?;
        out.into_shared()
    }

    fn build_order(&self) -> Result<DeviceOrder> {
        let Self { stream, indices, is_offsets, row_count, edge_count, .. } = *self;
        let chunk_size = choose_chunk_size(edge_count);
        let chunk_count = count_chunks(edge_count, chunk_size);
        let (task_count, split_row_count) = (chunk_count + row_count, chunk_count / 2);
        check_count("rows and chunks of split rows", task_count)?;

        let id_bytes = |len: usize| if is_offsets { 0 } else { len * size_of::<u32>() };
        let sizes = [
            id_bytes(edge_count),
            id_bytes(row_count + 1),
            task_count * size_of::<Task>(),
            split_row_count * size_of::<Task>(),
        ];
        let buffer = self.indices.allocate_result(self.stream, sizes.iter().sum())?;
        let get_address = |part| buffer.address() + sizes[..part].iter().sum::<usize>() as u64;
        // SAFETY: the first part of `buffer` has a `u32` for each edge.
        let sorted_ids = (!is_offsets).then(|| unsafe { indices.sort(stream, get_address(0)) });
        let (sorted_ids, row_block_count) =
            (sorted_ids.transpose()?, row_count.div_ceil(BLOCK_SIZE));
        let args = ScheduleArgs {
            rows: Rows {
                offsets: if is_offsets { indices.values.get_device_address(stream)? } else { 0 },
                sorted_ids: sorted_ids.as_ref().map_or(0, Buffer::address),
                row_count: row_count as u32,
                entry_count: edge_count as u32,
            },
            offsets: if is_offsets { 0 } else { get_address(1) },
            tasks: get_address(2),
            split_rows: get_address(3),
            chunk_size: chunk_size as u32,
            chunk_count: chunk_count as u32,
            row_block_count: row_block_count as u32,
        };
        let grid = Grid::new(row_block_count + chunk_count.div_ceil(BLOCK_SIZE), BLOCK_SIZE as u32);
        // SAFETY: the indices are in range, each part of `buffer` has the length that the kernel
        // writes, and `ScheduleArgs` mirrors its `Args`.
        unsafe { stream.launch(&ScheduleKernel, grid, &args) }?;

        let [edge_ids, offsets, tasks, split_rows] = buffer.into_shared()?.split(sizes);
        let schedule = Arc::new(DeviceSchedule {
            tasks,
            task_count,
            chunk_count,
            chunk_size,
            split_rows,
            split_row_count,
            max_chunk_count: split_row_count.min(ASSUMED_MAX_CHUNK_COUNT),
        });
        let offsets = if is_offsets { indices.values.clone() } else { offsets };
        Ok(DeviceOrder { edge_ids, offsets, schedule })
    }
}
