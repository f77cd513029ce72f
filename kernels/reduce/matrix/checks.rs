//! Vectorized checks of index arrays.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::parallel::sizes::TASK_BYTES;
use crate::simd::{Cpu, with_simd};
use crate::tensor::index::{IndexBits, IndexSlice};
use crate::{Error, Result, parallel};

/// Calls `visit` in parallel, with disjoint ranges that cover `0..len`.
fn for_each_range(len: usize, visit: &(dyn Fn(Range<usize>) + Sync)) {
    const TASK_LEN: usize = TASK_BYTES / size_of::<u32>();
    let task_count = len.div_ceil(TASK_LEN);
    parallel::for_each(task_count, parallel::get_thread_count(task_count < 4), |task| {
        visit(task * TASK_LEN..len.min((task + 1) * TASK_LEN))
    });
}

/// Returns the largest of `ids`, or 0 if there is none. Fails unless each is in `0..bound`.
pub fn check_bounds(argument: &'static str, ids: IndexSlice<'_>, bound: usize) -> Result<usize> {
    let max = AtomicU64::new(0);
    for_each_range(ids.len(), &|range| {
        let range_max = with_simd!(Cpu::best(), _simd => match ids.bits {
            IndexBits::U32(bits) => u64::from(bits[range].iter().fold(0, |max, &id| max.max(id))),
            IndexBits::U64(bits) => bits[range].iter().fold(0, |max, &id| max.max(id)),
        });
        max.fetch_max(range_max, Relaxed);
    });
    let max = max.into_inner();
    // A negative index has its highest bit set.
    let is_i32 = ids.is_signed && matches!(ids.bits, IndexBits::U32(_));
    let limit = (bound as u64).min(if is_i32 { 1 << 31 } else { 1 << 63 });
    let is_out_of_bounds = |&position: &usize| ids.at(position) as u64 >= limit;
    match (max >= limit).then(|| (0..ids.len()).find(is_out_of_bounds)).flatten() {
        Some(position) => {
            Err(Error::Index { argument, position, bound, found: ids.get_exact(position) })
        }
        None => Ok(max as usize),
    }
}

/// Whether `indices`, read as unsigned, ascend strictly between each two of the valid `offsets`. They do
/// if each descent is at the start of a row, so no loop depends on a row's length.
pub fn has_sorted_rows(offsets: IndexSlice<'_>, indices: IndexSlice<'_>) -> bool {
    #[inline(always)]
    fn count_descents<T: Ord>(bits: &[T]) -> u32 {
        bits.iter().zip(&bits[1..]).map(|(id, next)| u32::from(id >= next)).sum()
    }
    let excess = AtomicU64::new(0);
    for_each_range(indices.len().saturating_sub(1), &|Range { start, end }| {
        let count = with_simd!(Cpu::best(), _simd => match indices.bits {
            IndexBits::U32(bits) => count_descents(&bits[start..=end]),
            IndexBits::U64(bits) => count_descents(&bits[start..=end]),
        });
        // The rows that start at a position in `start + 1..=end`, while those indices are in cache.
        let find_row = |position| partition_point(offsets.len(), |row| offsets.at(row) <= position);
        let is_descent = |&row: &usize| {
            let position = offsets.at(row);
            (position > offsets.at(row - 1)) & (indices.at(position - 1) >= indices.at(position))
        };
        let expected = (find_row(start)..find_row(end)).filter(is_descent).count();
        excess.fetch_add(u64::from(count) - expected as u64, Relaxed);
    });
    excess.into_inner() == 0
}

/// The first number below `len` for which `is_before` is false, or else `len`.
pub fn partition_point(len: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

/// Fails unless each of `ids` exceeds the one before by at least `min_step`, which is 0 or 1.
pub fn check_ascending(argument: &'static str, ids: IndexSlice<'_>, min_step: i128) -> Result<()> {
    #[inline(always)]
    fn is_ascending<T: Ord>(bits: &[T], is_strict: bool) -> bool {
        let pairs = bits.iter().zip(bits.iter().skip(1));
        pairs.fold(true, |all, (id, next)| all & ((id < next) | (id == next) & !is_strict))
    }
    // Unsigned order is that of the indices if the last, and so every one, is not negative.
    let is_valid = with_simd!(Cpu::best(), _simd => match ids.bits {
        IndexBits::U32(bits) => is_ascending(bits, min_step > 0),
        IndexBits::U64(bits) => is_ascending(bits, min_step > 0),
    });
    if is_valid && ids.len().checked_sub(1).is_none_or(|last| ids.get(last) >= 0) {
        return Ok(());
    }
    let step = |position: usize| ids.get_exact(position) - ids.get_exact(position - 1);
    let Some(position) = (1..ids.len()).find(|&position| step(position) < min_step) else {
        return Ok(());
    };
    let (previous, current) = (ids.get_exact(position - 1), ids.get_exact(position));
    let found = format!("{current} after {previous} at position {position}");
    Err(Error::invalid(argument, "ascending numbers", found))
}

/// Fails unless `offsets` has `count + 1` values that ascend from 0 to `entry_count`.
pub fn check_offsets(offsets: IndexSlice<'_>, count: usize, entry_count: usize) -> Result<()> {
    Error::check_length("offsets", count + 1, offsets.len())?;
    check_ascending("offsets", offsets, 0)?;
    let [first, last] = [0, count].map(|position| offsets.get_exact(position));
    if [first, last] == [0, entry_count as i128] {
        return Ok(());
    }
    let expected = format!("0 first and the number of indices, {entry_count}, last");
    Err(Error::invalid("offsets", expected, format!("{first} and {last}")))
}
