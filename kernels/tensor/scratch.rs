//! Scratch buffers, cached per thread so that repeated calls do not allocate.

use std::cell::RefCell;

use crate::simd::CACHE_LINE_BYTES;
use crate::tensor::owned::prefer_huge_pages;
use crate::{Error, Result};

/// Larger buffers are freed instead of cached.
const MAX_CACHED_BUFFER_BYTES: usize = 4 << 20;

/// Bounds each thread's cache, which would otherwise grow without limit on a thread that drops
/// buffers allocated by other threads.
const MAX_CACHED_TOTAL_BYTES: usize = 32 << 20;

thread_local! {
    static BUFFER_CACHE: RefCell<BufferCache> = const { RefCell::new(BufferCache { buffers: Vec::new(), bytes: 0 }) };
}

struct BufferCache {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl BufferCache {
    fn take(&mut self) -> Vec<u8> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.len();
        buffer
    }

    fn insert(&mut self, buffer: Vec<u8>) {
        if buffer.len() <= MAX_CACHED_BUFFER_BYTES
            && self.bytes + buffer.len() <= MAX_CACHED_TOTAL_BYTES
        {
            self.bytes += buffer.len();
            self.buffers.push(buffer);
        }
    }
}

/// A cache-line-aligned buffer with unspecified but initialized contents. Vector loops may read up
/// to [`TAIL_PADDING_BYTES`](Self::TAIL_PADDING_BYTES) past its end.
pub(crate) struct Scratch {
    bytes: Vec<u8>,
    start: *mut u8,
}

// SAFETY: `start` points into `bytes`, which the buffer owns.
unsafe impl Send for Scratch {}
// SAFETY: a shared reference only exposes a raw pointer, whose users ensure one writer per byte.
unsafe impl Sync for Scratch {}

impl Scratch {
    pub const TAIL_PADDING_BYTES: usize = 4 * CACHE_LINE_BYTES;

    /// Returns a buffer for `count` items of `item_size` bytes.
    pub fn new(count: usize, item_size: usize) -> Result<Self> {
        let required_bytes = count
            .saturating_mul(item_size)
            .saturating_add(CACHE_LINE_BYTES + Self::TAIL_PADDING_BYTES);
        let take_cached =
            || BUFFER_CACHE.try_with(|cache| cache.borrow_mut().take()).unwrap_or_default();
        let mut bytes =
            if required_bytes <= MAX_CACHED_BUFFER_BYTES { take_cached() } else { Vec::new() };
        if bytes.len() < required_bytes {
            bytes = allocate_zeroed(required_bytes)
                .ok_or_else(|| Error::OutOfMemory { shape: vec![count, item_size] })?;
        }
        let start = bytes.as_mut_ptr();
        Ok(Self {
            bytes,
            start: start.wrapping_add(start.addr().wrapping_neg() % CACHE_LINE_BYTES),
        })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

/// Uses `alloc_zeroed`, which maps large blocks from the OS without touching their pages.
#[cold]
fn allocate_zeroed(len: usize) -> Option<Vec<u8>> {
    let layout = std::alloc::Layout::array::<u8>(len).ok()?;
    // SAFETY: `len` includes the padding and so is not 0. The `Vec` takes ownership of `len`
    // initialized bytes allocated with its own layout.
    unsafe {
        let start = std::ptr::NonNull::new(std::alloc::alloc_zeroed(layout))?.as_ptr();
        prefer_huge_pages(start, len);
        Some(Vec::from_raw_parts(start, len, len))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // During thread shutdown the cache may already be destroyed, and the buffer is freed.
        let _ = BUFFER_CACHE
            .try_with(|cache| cache.borrow_mut().insert(std::mem::take(&mut self.bytes)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffer_cache_is_bounded() {
        drop(Vec::from_iter((0..100).map(|_| Scratch::new(1 << 20, 1).unwrap())));
        let cached_bytes =
            BUFFER_CACHE.with_borrow(|cache| cache.buffers.iter().map(Vec::len).sum::<usize>());
        assert!((MAX_CACHED_TOTAL_BYTES / 2..=MAX_CACHED_TOTAL_BYTES).contains(&cached_bytes));
    }
}
