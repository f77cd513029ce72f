//! Parallel loops over disjoint slices, and the first pass of a parallel radix sort.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::Result;
use crate::simd::{CACHE_LINE_BYTES, prefetch};

/// The output streams of more buckets would exceed L2 and the TLB.
pub const MAX_BUCKET_BITS: u32 = 10;
/// The fewest items that amortize a task.
const MIN_CHUNK_LEN: usize = 1 << 15;

/// Runs `task` on each of `items` and its index, on at most `thread_count` threads.
pub fn try_for_each_item<T: Send>(
    items: impl Iterator<Item = T>,
    thread_count: usize,
    task: &(dyn Fn(usize, &mut T) -> Result<()> + Sync),
) -> Result<()> {
    let items: Vec<_> = items.map(Mutex::new).collect();
    super::try_for_each(items.len(), thread_count, |index| {
        task(index, &mut items[index].lock().unwrap_or_else(PoisonError::into_inner))
    })
}

/// Splits consecutive slices with the lengths `lens` off the start of `slice`.
pub fn split_by_lens<T>(
    mut slice: &mut [T],
    lens: impl Iterator<Item = usize>,
) -> impl Iterator<Item = &mut [T]> {
    lens.map(move |len| slice.split_off_mut(..len).expect("the lengths fit the slice"))
}

/// A stable partition of the positions `0..len` into buckets, which can then be sorted in cache.
/// Its result does not depend on the thread count.
pub struct Buckets {
    len: usize,
    chunk_count: usize,
    /// For each chunk of positions, how many are in each bucket.
    counts: Vec<usize>,
    /// The start of each bucket, and then `len`.
    starts: Vec<usize>,
}

impl Buckets {
    /// `get_bucket` maps a position to a number below `bucket_count`.
    pub fn new(
        len: usize,
        bucket_count: usize,
        thread_count: usize,
        get_bucket: impl Fn(usize) -> usize + Copy + Sync,
    ) -> Result<Self> {
        let chunk_count = (len / MIN_CHUNK_LEN.max(16 * bucket_count)).clamp(1, thread_count);
        let mut counts = vec![0; chunk_count * bucket_count];
        try_for_each_item(counts.chunks_mut(bucket_count), thread_count, &|chunk, counts| {
            let (counts, get_bucket) = (&mut **counts, get_bucket);
            for position in get_chunk_range(chunk, chunk_count, len) {
                counts[get_bucket(position)] += 1;
            }
            Ok(())
        })?;
        Ok(Self::from_counts(len, chunk_count, counts))
    }

    fn from_counts(len: usize, chunk_count: usize, counts: Vec<usize>) -> Self {
        let bucket_count = counts.len() / chunk_count;
        let mut starts = vec![0];
        for bucket in 0..bucket_count {
            let count: usize = counts[bucket..].iter().step_by(bucket_count).sum();
            starts.push(starts[bucket] + count);
        }
        Self { len, chunk_count, counts, starts }
    }

    /// The positions of `bucket` in the output of [`distribute`](Self::distribute).
    pub fn get_range(&self, bucket: usize) -> Range<usize> {
        self.starts[bucket]..self.starts[bucket + 1]
    }

    /// The part of `output` that each bucket has.
    pub fn split<'a, T>(&self, output: &'a mut [T]) -> impl Iterator<Item = &'a mut [T]> {
        split_by_lens(output, self.starts.array_windows().map(|[start, end]| end - start))
    }

    /// Writes each of the first `len` elements of `output`. `get_item` maps a position to its bucket and
    /// its item. Panics unless the buckets are those that were counted.
    pub fn distribute<T: Send>(
        &self,
        output: &mut [T],
        thread_count: usize,
        get_item: impl Fn(usize) -> (usize, T) + Copy + Sync,
    ) -> Result<()> {
        let cursors = self.create_cursors(output);
        try_for_each_item(cursors.into_iter(), thread_count, &|chunk, cursors| {
            let (cursors, get_item) = (&mut cursors[..], get_item);
            for position in get_chunk_range(chunk, self.chunk_count, self.len) {
                let (bucket, item) = get_item(position);
                let element = cursors[bucket].next().expect("the bucket was counted");
                // The hardware prefetcher tracks far fewer streams.
                prefetch(std::ptr::from_ref(element).cast::<u8>().wrapping_add(CACHE_LINE_BYTES));
                *element = item;
            }
            Ok(())
        })
    }

    /// For each chunk and bucket, its elements of `output`.
    fn create_cursors<'a, T>(&self, output: &'a mut [T]) -> Vec<Vec<std::slice::IterMut<'a, T>>> {
        let bucket_count = self.starts.len() - 1;
        let mut cursors = Vec::new();
        cursors.resize_with(self.chunk_count, || Vec::with_capacity(bucket_count));
        for (bucket, elements) in self.split(output).enumerate() {
            let lens = self.counts[bucket..].iter().step_by(bucket_count).copied();
            for (cursors, part) in cursors.iter_mut().zip(split_by_lens(elements, lens)) {
                cursors.push(part.iter_mut());
            }
        }
        cursors
    }
}

fn get_chunk_range(chunk: usize, chunk_count: usize, len: usize) -> Range<usize> {
    let chunk_len = len.div_ceil(chunk_count);
    len.min(chunk * chunk_len)..len.min((chunk + 1) * chunk_len)
}
