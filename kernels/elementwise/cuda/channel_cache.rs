//! An LRU cache of the per-channel and per-block parameters on each GPU. Its key is their values, since an
//! encoding only borrows them.

#![forbid(unsafe_code)]

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Result;
use crate::cuda::{SharedBuffer, Stream};
use crate::elementwise::quantization::ChannelParams;

const MAX_ENTRY_COUNT: usize = 1024;
const MAX_CACHED_BYTES: usize = 64 << 20;

/// The least recently used entry is first.
fn lock_entries() -> MutexGuard<'static, Vec<(ChannelParams, SharedBuffer)>> {
    static ENTRIES: Mutex<Vec<(ChannelParams, SharedBuffer)>> = Mutex::new(Vec::new());
    ENTRIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns `params` on the device of `stream`, in the layout of [`pack_params`].
pub(super) fn get_or_upload(stream: &Stream, params: &ChannelParams) -> Result<SharedBuffer> {
    let mut entries = lock_entries();
    let index = entries
        .iter()
        .rposition(|(key, buffer)| buffer.device() == stream.device() && key == params);
    if let Some(index) = index {
        let buffer = entries[index].1.clone();
        entries[index..].rotate_left(1);
        return Ok(buffer);
    }
    drop(entries);

    let words = pack_params(params);
    if size_of_val(&words[..]) > MAX_CACHED_BYTES {
        return stream.upload_shared(&words);
    }
    // An entry may outlive the caller's stream and its allocator, so it uses neither.
    let buffer = stream.device().get_side_stream()?.upload_shared(&words)?;
    let mut entries = lock_entries();
    entries.push((params.clone(), buffer.clone()));
    let mut byte_count: usize = entries.iter().map(|(_, buffer)| buffer.bytes()).sum();
    while entries.len() > MAX_ENTRY_COUNT || byte_count > MAX_CACHED_BYTES {
        byte_count -= entries.remove(0).1.bytes();
    }
    Ok(buffer)
}

/// The scales followed by the zero points, each padded to a multiple of 16 bytes for vector loads.
fn pack_params(channel_params: &ChannelParams) -> Vec<u32> {
    let padded_len = channel_params.len().next_multiple_of(4);
    let mut words = vec![0; 2 * padded_len];
    for (index, params) in channel_params.iter().enumerate() {
        (words[index], words[padded_len + index]) =
            (params.scale.to_bits(), params.zero_point as u32);
    }
    words
}
