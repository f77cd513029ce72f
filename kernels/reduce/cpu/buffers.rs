//! Untyped memory that the loops write.

/// An output pointer that tasks share. Each task writes a disjoint range.
#[derive(Clone, Copy)]
pub(super) struct SharedPtr(pub *mut u8);

// SAFETY: tasks own disjoint output ranges, so each byte has one writer.
unsafe impl Sync for SharedPtr {}

impl SharedPtr {
    pub fn at(self, bytes: usize) -> *mut u8 {
        self.0.wrapping_add(bytes)
    }
}

/// An uninitialized stack buffer, aligned to a cache line.
#[repr(C, align(64))]
pub(super) struct AlignedBuffer<const BYTES: usize>(std::mem::MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> AlignedBuffer<BYTES> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(std::mem::MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}
