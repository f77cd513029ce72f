//! The index arrays and row schedules of a topology on a device. Those of the host are uploaded,
//! each on first use.

use std::sync::Arc;

use super::row_schedule::RowSchedule;
use crate::cuda::{SharedBuffer, Stream};
use crate::graph::topology::{
    DeviceCache, DeviceSchedule, EdgeIndices, Ids, IndexArray, IndexSource, Topology, check_count,
    get_or_try_init, get_permuted_index,
};
use crate::{Result, parallel};

impl IndexArray<'_> {
    pub(super) fn get_device_cache(&self, stream: &Stream) -> Result<Arc<DeviceCache>> {
        self.device_cache().get_or_try_init(stream.device(), || Ok(DeviceCache::default()))
    }

    /// Returns the device address of `1 / degree` for each row, in floats of `element_size` bytes.
    /// Calls `upload` on a cache miss, unless the indices are on that device.
    pub fn get_device_inverse_degrees(
        &self,
        stream: &Stream,
        element_size: usize,
        upload: impl FnOnce() -> Result<SharedBuffer>,
    ) -> Result<u64> {
        let cache = self.get_device_cache(stream)?;
        let initialize = || match self.on_device(stream)? {
            Some(index_array) => index_array.compute_inverse_degrees(element_size),
            None => upload(),
        };
        get_or_try_init(&cache.inverse_degrees[element_size / size_of::<f64>()], initialize)?
            .get_device_address(stream)
    }
}

impl Topology<'_> {
    /// Returns the device address of the ids of `index_source`, with the edges sorted by
    /// `group_by`. It is valid while `self` lives. It is 0 unless the ids are
    /// [`EdgeIndices::Explicit`].
    pub fn get_device_ids(
        &self,
        stream: &Stream,
        group_by: IndexSource,
        index_source: IndexSource,
    ) -> Result<u64> {
        if let Some(address) = self.compute_device_ids(stream, group_by, index_source)? {
            return Ok(address);
        }
        let EdgeIndices::Explicit { ids, .. } =
            self.get_edge_order(group_by, parallel::get_thread_count(false))?.ids(index_source)?
        else {
            return Ok(0);
        };
        let upload = || match ids {
            Ids::U32(ids) => stream.upload_shared(ids),
            Ids::U64(_) => stream.upload_shared(&ids.to_tensor()?[..]),
        };
        match (self.index_array(group_by).filter(|keys| !keys.is_sorted()), group_by) {
            (Some(keys), IndexSource::Array(group_by)) => {
                let index = get_permuted_index(group_by, index_source);
                get_or_try_init(&keys.get_device_cache(stream)?.permuted[index], upload)?
                    .get_device_address(stream)
            }
            _ => {
                let index_array = self
                    .index_array(index_source)
                    .expect("explicit unpermuted ids belong to an index array");
                get_or_try_init(&index_array.get_device_cache(stream)?.ids, upload)?
                    .get_device_address(stream)
            }
        }
    }

    /// Returns the row schedule of `group_by`, or `None` for [`IndexSource::Edge`], which has no
    /// rows.
    pub fn get_device_schedule(
        &self,
        stream: &Stream,
        group_by: IndexSource,
    ) -> Result<Option<Arc<DeviceSchedule>>> {
        let Some(index_array) = self.index_array(group_by) else { return Ok(None) };
        if let Some(index_array) = index_array.on_device(stream)? {
            return Ok(Some(index_array.get_order()?.schedule.clone()));
        }
        let upload = || {
            let order = self.get_edge_order(group_by, parallel::get_thread_count(false))?;
            let offsets = order.offsets.expect("an index array groups the edges");
            let RowSchedule { tasks, split_rows, chunk_count, chunk_size } =
                RowSchedule::new(offsets);
            check_count("rows and chunks of split rows", tasks.len())?;
            let max_degree =
                split_rows.iter().map(|split_row| split_row.edge_count as usize).max().unwrap_or(0);
            Ok(Arc::new(DeviceSchedule {
                tasks: stream.upload_shared(&tasks)?,
                task_count: tasks.len(),
                chunk_count,
                chunk_size,
                split_rows: stream.upload_shared(&split_rows)?,
                split_row_count: split_rows.len(),
                max_chunk_count: max_degree.div_ceil(chunk_size),
            }))
        };
        Ok(Some(get_or_try_init(&index_array.get_device_cache(stream)?.tasks, upload)?.clone()))
    }
}
