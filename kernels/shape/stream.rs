//! Prefetching and non-temporal stores, for arrays that exceed the last-level cache (LLC).

use crate::simd::{CACHE_LINE_BYTES, Isa, Vector, prefetch_l2, prevent_unrolling};

/// Copies `byte_count` bytes, with non-temporal stores for the whole cache lines of `destination`.
///
/// # Safety
/// As for `memcpy`, and [`fence_non_temporal`](crate::simd::fence_non_temporal) must follow.
#[inline(always)]
pub(crate) unsafe fn stream<S: Isa>(
    simd: S,
    source: *const u8,
    destination: *mut u8,
    byte_count: usize,
) {
    let head_len = (destination.addr().wrapping_neg() % CACHE_LINE_BYTES).min(byte_count);
    let tail_start = byte_count - (byte_count - head_len) % CACHE_LINE_BYTES;
    // SAFETY: every access is below `byte_count`, for which the caller guarantees both pointers.
    // The non-temporal stores start at `head_len`, which aligns them to a cache line.
    unsafe {
        if head_len > 0 {
            source.copy_to_nonoverlapping(destination, head_len);
        }
        for offset in (head_len..tail_start).step_by(Vector::<u8, S>::LEN) {
            simd.stream(
                destination.add(offset),
                Vector::<u8, S>::load(simd, source.add(offset), None).to_bytes(),
            );
        }
        if tail_start < byte_count {
            source
                .add(tail_start)
                .copy_to_nonoverlapping(destination.add(tail_start), byte_count - tail_start);
        }
    }
}

/// Prefetches rows in address order, while earlier rows are read interleaved. DRAM has much higher
/// bandwidth for one sequential stream than for many.
pub(crate) struct Prefetcher {
    row: *const u8,
    offset: usize,
    row_bytes: usize,
    row_stride: isize,
}

impl Prefetcher {
    /// Starts `skipped_rows` rows after the one at `start`.
    #[inline(always)]
    pub fn new(start: *const u8, row_bytes: usize, row_stride: isize, skipped_rows: usize) -> Self {
        let row = start.wrapping_offset(row_stride.wrapping_mul(skipped_rows as isize));
        Self { row, offset: 0, row_bytes, row_stride }
    }

    #[inline(always)]
    pub fn fetch(&mut self, line_count: usize) {
        for _ in 0..line_count.div_ceil(2) {
            prevent_unrolling();
            prefetch_l2(self.row.wrapping_add(self.offset));
            prefetch_l2(self.row.wrapping_add(self.offset + CACHE_LINE_BYTES));
            self.offset += 2 * CACHE_LINE_BYTES;
            if self.offset >= self.row_bytes {
                (self.row, self.offset) = (self.row.wrapping_offset(self.row_stride), 0);
            }
        }
    }
}
