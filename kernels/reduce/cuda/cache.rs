//! The device arrays of a pattern, which are created on first use and cached in it.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use super::device_indices::DeviceIndices;
use super::owned_pattern::OwnedPattern;
use super::schedule::Schedule;
use crate::Result;
use crate::cuda::{PerDevice, SharedBuffer, Stream};
use crate::reduce::matrix::{
    Compressed, DeviceCache, Direction, Matrix, MatrixOutputs, Pattern, Storage, Values,
};

#[derive(Default)]
struct PatternCache {
    bitmaps: PerDevice<SharedBuffer>,
    /// Indexed by direction, then by whether the reducer tracks indices.
    schedules: [[PerDevice<Schedule>; 2]; 3],
    /// If the arrays were given on a device. The pattern's own are then empty.
    device_indices: Option<AssertUnwindSafe<DeviceIndices>>,
    downloaded: OnceLock<OwnedPattern>,
}

impl DeviceCache for PatternCache {}

impl fmt::Debug for PatternCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PatternCache").finish_non_exhaustive()
    }
}

fn get_cache<'p>(pattern: &'p Pattern<'_>) -> &'p PatternCache {
    let cache: &dyn Any = &**pattern.device_cache.get_or_init(|| Arc::new(PatternCache::default()));
    cache.downcast_ref().expect("only this module initializes `device_cache`")
}

/// `pattern` must be new.
pub(super) fn attach_device_indices(pattern: &Pattern<'_>, indices: DeviceIndices) {
    let cache =
        PatternCache { device_indices: Some(AssertUnwindSafe(indices)), ..Default::default() };
    pattern.device_cache.set(Arc::new(cache)).expect("a new pattern has no cache");
}

pub(super) fn get_device_indices<'p>(pattern: &'p Pattern<'_>) -> Option<&'p DeviceIndices> {
    get_cache(pattern).device_indices.as_deref()
}

/// Downloads the arrays of `pattern` on first use. `None` if they were given on the host.
pub(super) fn get_host_matrix<'p>(pattern: &'p Pattern<'_>) -> Result<Option<&'p Matrix<'p, ()>>> {
    let Some(indices) = get_device_indices(pattern) else { return Ok(None) };
    let cell = &get_cache(pattern).downloaded;
    if cell.get().is_none() {
        let [offsets, indices] = indices.download()?;
        let arrays = Compressed { lines: None, offsets: &offsets, indices: &indices, zombies: 0 };
        let matrix = Matrix::compressed(pattern.shape, pattern.order, arrays, Values::Iso(()))?;
        cell.get_or_init(|| OwnedPattern::copy(matrix.pattern()));
    }
    Ok(cell.get().map(OwnedPattern::get_matrix))
}

/// The address of the pattern's bitmap on the device of `stream`, or 0 if it has none.
pub(super) fn get_bitmap_address(pattern: &Pattern<'_>, stream: &Stream) -> Result<u64> {
    let Storage::Bitmap(bitmap @ [_, ..]) = pattern.storage else { return Ok(0) };
    get_cache(pattern)
        .bitmaps
        .get_or_try_init(stream.device(), || stream.upload_shared(bitmap))?
        .get_device_address(stream)
}

/// If the arrays of `pattern` are on a device, `tracks_indices` must be false.
pub(super) fn get_schedule(
    pattern: &Pattern<'_>,
    stream: &Stream,
    reduced_mask: &[bool],
    tracks_indices: bool,
) -> Result<Arc<Schedule>> {
    let direction = Direction::from_reduced_mask(pattern.order, reduced_mask);
    let schedules = &get_cache(pattern).schedules[direction as usize][usize::from(tracks_indices)];
    schedules.get_or_try_init(stream.device(), || {
        if let Some(indices) = get_device_indices(pattern) {
            assert!(!tracks_indices, "an index op takes the host's copy of the pattern");
            return indices.build_schedule(stream, direction);
        }
        // The host's counts are not read again, so they are cached in a temporary pattern.
        let pattern = pattern.with_storage(pattern.storage.clone());
        Schedule::new(stream, &MatrixOutputs::new(&pattern, direction)?, tracks_indices)
    })
}
