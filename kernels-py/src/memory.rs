//! A global allocator that caches large freed blocks.
//!
//! Every training step allocates the same large outputs. The system allocator returns their pages
//! to the OS between steps, and the page faults can take longer than the kernel that fills them.
//!
//! mimalloc also avoids those faults, but it grants requests far beyond physical memory. Such a call
//! must raise `MemoryError`, not get the process killed when the output is written.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// The log2 range of cached block sizes: 128 KiB to 128 MiB.
const CACHED_SIZE_LOG2: std::ops::Range<u32> = 17..27;
/// Sizes are rounded up to a size class, so that batches of similar size reuse blocks.
const CLASSES_PER_DOUBLING: usize = 4;
const CLASS_COUNT: usize =
    (CACHED_SIZE_LOG2.end - CACHED_SIZE_LOG2.start) as usize * CLASSES_PER_DOUBLING;
const BLOCKS_PER_CLASS: usize = 4;
const MAX_CACHED_BYTES: usize = 256 << 20;
const ALIGNMENT: usize = 16;

/// Lock-free, since a fork could leave a lock held.
struct CachingAllocator {
    blocks: [[AtomicPtr<u8>; BLOCKS_PER_CLASS]; CLASS_COUNT],
    cached_bytes: AtomicUsize,
}

#[global_allocator]
static ALLOCATOR: CachingAllocator = CachingAllocator {
    blocks: [const { [const { AtomicPtr::new(null_mut()) }; BLOCKS_PER_CLASS] }; CLASS_COUNT],
    cached_bytes: AtomicUsize::new(0),
};

/// Returns the cached blocks to the system, so that a benchmark sees the peak memory of a call.
#[pyo3::pyfunction]
pub fn release_cached_memory() {
    ALLOCATOR.release_all();
}

/// Returns the smallest size class that fits `layout`, or `None` if such blocks are not cached.
#[inline]
fn get_size_class(layout: Layout) -> Option<usize> {
    let last_byte = layout.size().checked_sub(1)?;
    let size_log2 =
        last_byte.checked_ilog2().filter(|size_log2| CACHED_SIZE_LOG2.contains(size_log2))?;
    let step = ((last_byte * CLASSES_PER_DOUBLING) >> size_log2) - CLASSES_PER_DOUBLING;
    (layout.align() <= ALIGNMENT)
        .then_some((size_log2 - CACHED_SIZE_LOG2.start) as usize * CLASSES_PER_DOUBLING + step)
}

fn get_class_layout(class: usize) -> Layout {
    let step = (1 << (CACHED_SIZE_LOG2.start as usize + class / CLASSES_PER_DOUBLING))
        / CLASSES_PER_DOUBLING;
    // SAFETY: `ALIGNMENT` is a power of two, and the size is at most 128 MiB.
    unsafe {
        Layout::from_size_align_unchecked(
            (CLASSES_PER_DOUBLING + class % CLASSES_PER_DOUBLING + 1) * step,
            ALIGNMENT,
        )
    }
}

impl CachingAllocator {
    fn take_block(&self, class: usize) -> Option<*mut u8> {
        let mut blocks = self.blocks[class].iter().map(|slot| slot.swap(null_mut(), Acquire));
        let block = blocks.find(|block| !block.is_null())?;
        self.cached_bytes.fetch_sub(get_class_layout(class).size(), Relaxed);
        Some(block)
    }

    /// Returns whether a slot was free. Evicts all blocks if `MAX_CACHED_BYTES` would be exceeded.
    fn try_cache_block(&self, class: usize, block: *mut u8) -> bool {
        let size = get_class_layout(class).size();
        if self.cached_bytes.fetch_add(size, Relaxed) + size > MAX_CACHED_BYTES {
            self.release_all();
        }
        let try_store =
            |slot: &AtomicPtr<u8>| slot.compare_exchange(null_mut(), block, Release, Relaxed);
        let is_cached = self.blocks[class].iter().any(|slot| try_store(slot).is_ok());
        if !is_cached {
            self.cached_bytes.fetch_sub(size, Relaxed);
        }
        is_cached
    }

    fn release_all(&self) {
        for class in 0..CLASS_COUNT {
            while let Some(block) = self.take_block(class) {
                // SAFETY: `System` allocated `block` with its class's layout, and `take_block`
                // transferred exclusive ownership.
                unsafe { System.dealloc(block, get_class_layout(class)) };
            }
        }
    }
}

// SAFETY: a layout always maps to the same class, whose blocks fit it and come from `System` with
// the class's layout. A cached block is in one slot, which only one thread can swap it out of.
unsafe impl GlobalAlloc for CachingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = get_size_class(layout);
        // SAFETY: `GlobalAlloc` requires a non-zero size, and class layouts are no smaller.
        let allocate_new = || unsafe { System.alloc(class.map_or(layout, get_class_layout)) };
        class.and_then(|class| self.take_block(class)).unwrap_or_else(allocate_new)
    }

    /// Bypasses the cache, since `System` can provide zeroed pages without writing to them.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `GlobalAlloc` requires a non-zero size, and class layouts are no smaller.
        unsafe { System.alloc_zeroed(get_size_class(layout).map_or(layout, get_class_layout)) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let class = get_size_class(layout);
        if !class.is_some_and(|class| self.try_cache_block(class, block)) {
            // SAFETY: `alloc` or `alloc_zeroed` obtained `block` from `System` with this same
            // layout.
            unsafe { System.dealloc(block, class.map_or(layout, get_class_layout)) };
        }
    }
}
