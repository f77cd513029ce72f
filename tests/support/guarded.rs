//! Arrays next to guard pages, so that an out-of-bounds vector load or store faults. Unlike
//! valgrind, this works at every SIMD level.

use std::ops::{Deref, DerefMut};

/// A multiple of the page size of every system.
const GUARD_BYTES: usize = 1 << 16;

pub struct Guarded<T> {
    mapping: *mut libc::c_void,
    bytes: usize,
    elements: *mut [T],
}

// SAFETY: `Guarded` uniquely owns its elements, as `Vec` does.
unsafe impl<T: Send> Send for Guarded<T> {}
// SAFETY: `&Guarded` gives only shared access to the elements.
unsafe impl<T: Sync> Sync for Guarded<T> {}

impl<T: Copy> Guarded<T> {
    pub fn starting_at_page(values: &[T]) -> Self {
        Self::new(values, false)
    }

    pub fn ending_at_page(values: &[T]) -> Self {
        Self::new(values, true)
    }

    fn new(values: &[T], is_at_end: bool) -> Self {
        let accessible_bytes = size_of_val(values).max(1).next_multiple_of(GUARD_BYTES);
        let padding = if is_at_end { accessible_bytes - size_of_val(values) } else { 0 };
        let (bytes, flags) =
            (accessible_bytes + 2 * GUARD_BYTES, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: the mapping is new, and the values fit between its first and last page.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let accessible = mapping.byte_add(GUARD_BYTES);
            assert_eq!(
                libc::mprotect(accessible, accessible_bytes, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            let first = accessible.byte_add(padding).cast::<T>();
            first.copy_from_nonoverlapping(values.as_ptr(), values.len());
            let elements = std::ptr::slice_from_raw_parts_mut(first, values.len());
            Self { mapping, bytes, elements }
        }
    }
}

impl<T> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `new` initialized the elements, and they stay mapped until `drop`.
        unsafe { &*self.elements }
    }
}

impl<T> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: `new` initialized the elements, and `&mut self` gives exclusive access.
        unsafe { &mut *self.elements }
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        // SAFETY: `new` created this mapping of `bytes` bytes, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.mapping, self.bytes) };
    }
}
