//! The arguments of an inner loop.

/// The maximum number of values that one SIMD lane accumulates in a block.
pub const BLOCK_DEPTH: usize = 16;

/// `reduction_len` elements for each of `output_count` outputs, and those outputs' accumulators.
#[derive(Clone, Copy)]
pub struct Tile {
    pub values: *const u8,
    pub accumulators: *mut u8,
    /// Whether `accumulators` is uninitialized. `reduce_outer` then requires `reduction_len > 0`.
    pub is_uninit: bool,
    pub output_count: usize,
    pub reduction_len: usize,
    /// The stride in elements between outputs for `reduce_inner`, and along the reduced axis for
    /// `reduce_outer`.
    pub stride: isize,
    /// Null, or `output_count + 1` CSR offsets that replace `reduction_len` and `stride`. An
    /// element's index is then `index` plus its offset.
    pub bounds: *const usize,
    /// The index of the first element along the reduced axes.
    pub index: u64,
    pub index_stride: u64,
    /// The number of rows in a block of `reduce_outer`.
    pub depth: usize,
    /// Whether to prefetch, because the elements come from DRAM.
    pub prefetches: bool,
}

impl Tile {
    /// A tile whose indices start at 0 and whose accumulators are initialized.
    #[inline]
    pub fn new(
        values: *const u8,
        accumulators: *mut u8,
        output_count: usize,
        reduction_len: usize,
        stride: isize,
    ) -> Self {
        let (bounds, is_uninit, prefetches) = (std::ptr::null(), false, false);
        Self {
            values,
            accumulators,
            is_uninit,
            output_count,
            reduction_len,
            stride,
            bounds,
            index: 0,
            index_stride: 1,
            depth: BLOCK_DEPTH,
            prefetches,
        }
    }

    /// Returns the first value, the length and the first index of the row of `output_index`.
    ///
    /// # Safety
    /// `output_index` must be below `output_count`.
    #[inline(always)]
    pub(super) unsafe fn get_row<T>(&self, output_index: usize) -> (*const T, usize, u64) {
        let values = self.values.cast::<T>();
        if self.bounds.is_null() {
            return (
                values.wrapping_offset(output_index as isize * self.stride),
                self.reduction_len,
                self.index,
            );
        }
        // SAFETY: `bounds` has `output_count + 1` items, and the caller guarantees
        // `output_index < output_count`.
        let [start, end] = unsafe { *self.bounds.add(output_index).cast::<[usize; 2]>() };
        (values.wrapping_add(start), end - start, self.index + start as u64)
    }

    /// Fills `starts` and `lens` for the rows from `first_output` on, with length 0 for rows longer
    /// than `max_len`. Returns whether there are such rows.
    ///
    /// # Safety
    /// `first_output + starts.len()` must be at most `output_count`.
    #[inline(always)]
    pub(super) unsafe fn list_short_rows(
        &self,
        first_output: usize,
        max_len: usize,
        starts: &mut [isize],
        lens: &mut [u32],
    ) -> bool {
        let (rows, mut has_long_rows) = (starts.iter_mut().zip(lens).zip(first_output..), false);
        if self.bounds.is_null() {
            for ((start, len), output_index) in rows {
                (*start, *len) = (output_index as isize * self.stride, self.reduction_len as u32);
            }
        } else {
            for ((start, len), output_index) in rows {
                // SAFETY: `bounds` has `output_count + 1` items, and the caller guarantees
                // `output_index < output_count`.
                let [begin, end] =
                    unsafe { [*self.bounds.add(output_index), *self.bounds.add(output_index + 1)] };
                has_long_rows |= end - begin > max_len;
                (*start, *len) =
                    (begin as isize, if end - begin > max_len { 0 } else { (end - begin) as u32 });
            }
        }
        has_long_rows
    }
}
