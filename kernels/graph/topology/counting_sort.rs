//! COO to CSR conversion by a stable counting sort, so argmax ties go to the lowest edge id.
//!
//! A large graph is first partitioned into buckets of consecutive rows. Each bucket is then sorted in
//! cache, on any thread, so no stage is serial and none writes to DRAM at random.

use std::mem::MaybeUninit;

use super::ids::Ids;
use crate::parallel::buckets::{Buckets, MAX_BUCKET_BITS, split_by_lens, try_for_each_item};
use crate::simd::prefetch_l2;
use crate::tensor::owned::UninitTensor;
use crate::{Element, Result, Tensor};

/// With fewer edges, one thread sorts faster without buckets, which double the number of passes.
const MIN_BUCKETED_LEN: usize = 3 << 22;
/// From this many edges on, a sort without buckets prefetches its output.
const MIN_PREFETCHED_LEN: usize = 1 << 21;
/// In edges.
const PREFETCH_DISTANCE: usize = 24;
/// The edges of a bucket if keys are uniform. They and their copy stay in L2.
const BUCKET_LEN: usize = 1 << 15;
/// The rows of one task of [`compute_sorted_offsets`] and [`expand_offsets`].
const ROWS_PER_TASK: usize = 1 << 15;

/// A tensor of `len` elements.
///
/// # Safety
/// `fill` must write every element, unless it fails.
unsafe fn create_filled<T: Element>(
    len: usize,
    fill: impl FnOnce(&mut [MaybeUninit<T>]) -> Result<()>,
) -> Result<Tensor<T>> {
    let mut tensor = UninitTensor::<T>::new(&[len])?;
    // SAFETY: `tensor` has `len` elements, and the caller guarantees that `fill` initializes them.
    unsafe {
        fill(std::slice::from_raw_parts_mut(tensor.raw().origin.cast(), len))?;
        Ok(tensor.assume_init())
    }
}

/// CSR offsets. `write_ends` gets the index of each group of `group_len` rows, and a zero for the end of
/// each of those rows.
fn create_offsets(
    row_count: usize,
    group_len: usize,
    thread_count: usize,
    write_ends: &(dyn Fn(usize, &mut [u32]) + Sync),
) -> Result<Tensor<u32>> {
    // SAFETY: the first offset is written here, and each other one by the task of its group.
    unsafe {
        create_filled(row_count + 1, |offsets| {
            offsets[0].write(0);
            try_for_each_item(offsets[1..].chunks_mut(group_len), thread_count, &|group, ends| {
                ends.fill(MaybeUninit::new(0));
                write_ends(group, ends.assume_init_mut());
                Ok(())
            })
        })
    }
}

/// The CSR offsets of sorted `keys`.
pub(super) fn compute_sorted_offsets(
    keys: Ids<'_>,
    row_count: usize,
    thread_count: usize,
) -> Result<Tensor<u32>> {
    let find_start = |row: usize| match keys {
        Ids::U32(keys) => keys.partition_point(|&key| (key as usize) < row),
        Ids::U64(keys) => keys.partition_point(|&key| (key as usize) < row),
    };
    create_offsets(row_count, ROWS_PER_TASK, thread_count, &|task, ends| {
        let first_row = task * ROWS_PER_TASK;
        let edges = find_start(first_row)..find_start(first_row + ends.len());
        let mut end = edges.start as u32;
        // Each row's last edge stores the row's end. Unlike counting, this has no loop-carried
        // dependency.
        keys.for_each(edges, |edge, key| ends[key as usize - first_row] = edge as u32 + 1);
        for offset in ends {
            end = end.max(*offset);
            *offset = end;
        }
    })
}

/// The row of each edge. `offsets` must be non-decreasing from 0.
pub(super) fn expand_offsets(offsets: Ids<'_>, thread_count: usize) -> Result<Tensor<u32>> {
    let row_count = offsets.len() - 1;
    let get_rows = |task: usize| task * ROWS_PER_TASK..row_count.min((task + 1) * ROWS_PER_TASK);
    let edge_counts = (0..row_count.div_ceil(ROWS_PER_TASK))
        .map(|task| offsets.get(get_rows(task).end) - offsets.get(get_rows(task).start));
    // SAFETY: the ranges of the rows cover all edges.
    unsafe {
        create_filled(offsets.get(row_count), |ids| {
            try_for_each_item(split_by_lens(ids, edge_counts), thread_count, &|task, ids| {
                let first_edge = offsets.get(get_rows(task).start);
                for row in get_rows(task) {
                    ids[offsets.get(row) - first_edge..offsets.get(row + 1) - first_edge]
                        .fill(MaybeUninit::new(row as u32));
                }
                Ok(())
            })
        })
    }
}

/// The permutation that sorts edges by key. It is applied lazily, to one array at a time.
pub(super) struct Permutation {
    pub offsets: Tensor<u32>,
    bucketed: Option<BucketedKeys>,
}

struct BucketedKeys {
    buckets: Buckets,
    /// A bucket has `1 << row_bits` rows.
    row_bits: u32,
    /// Each edge's row within its bucket, in the order of the buckets.
    rows: Tensor<u16>,
}

/// Whether a sort is large enough to use all of `thread_count` threads.
pub(super) fn is_bucketed(edge_count: usize, thread_count: usize) -> bool {
    edge_count >= MIN_BUCKETED_LEN / thread_count.min(8).pow(2)
}

impl Permutation {
    pub fn new(keys: Ids<'_>, row_count: usize, thread_count: usize) -> Result<Self> {
        let edge_count = keys.len();
        if !is_bucketed(edge_count, thread_count) {
            let offsets = create_offsets(row_count, row_count.max(1), 1, &|_, ends| {
                keys.for_each(0..edge_count, |_, key| ends[key as usize] += 1);
                accumulate_counts(ends, 0);
            })?;
            return Ok(Self { offsets, bucketed: None });
        }
        let bucket_bits = (edge_count / BUCKET_LEN).ilog2().min(MAX_BUCKET_BITS);
        let row_bits = (row_count - 1).bit_width().saturating_sub(bucket_bits).min(u16::BITS);
        let get_bucket = move |edge| keys.get(edge) >> row_bits;
        let bucket_count = row_count.div_ceil(1 << row_bits);
        let buckets = Buckets::new(edge_count, bucket_count, thread_count, get_bucket)?;
        // SAFETY: `distribute` writes an element for each edge.
        let rows = unsafe {
            create_filled(edge_count, |rows| {
                buckets.distribute(rows, thread_count, move |edge| {
                    let key = keys.get(edge);
                    (key >> row_bits, MaybeUninit::new((key & ((1 << row_bits) - 1)) as u16))
                })
            })
        }?;
        let offsets = create_offsets(row_count, 1 << row_bits, thread_count, &|bucket, ends| {
            let positions = buckets.get_range(bucket);
            rows[positions.clone()].iter().for_each(|&row| ends[usize::from(row)] += 1);
            accumulate_counts(ends, positions.start as u32);
        })?;
        Ok(Self { offsets, bucketed: Some(BucketedKeys { buckets, row_bits, rows }) })
    }

    /// Returns `values` in sorted order, or the edge ids if `values` is `None`.
    ///
    /// # Safety
    /// `keys` must be the array that was passed to [`new`](Self::new).
    pub unsafe fn apply(
        &self,
        keys: Ids<'_>,
        values: Option<Ids<'_>>,
        thread_count: usize,
    ) -> Result<Tensor<u32>> {
        let get_value =
            move |edge| MaybeUninit::new(values.map_or(edge, |values| values.get(edge)) as u32);
        let fill = |sorted: &mut [MaybeUninit<u32>]| {
            let Some(BucketedKeys { buckets, row_bits, rows }) = &self.bucketed else {
                let cursors = &mut Ids::U32(&self.offsets).to_tensor()?[..];
                match values {
                    None => scatter_values(keys, cursors, sorted, |edge| edge as u32),
                    Some(Ids::U32(ids)) => scatter_values(keys, cursors, sorted, |edge| ids[edge]),
                    Some(Ids::U64(ids)) => {
                        scatter_values(keys, cursors, sorted, |edge| ids[edge] as u32)
                    }
                }
                return Ok(());
            };
            let row_bits = *row_bits;
            let get_item = move |edge| (keys.get(edge) >> row_bits, get_value(edge));
            buckets.distribute(sorted, thread_count, get_item)?;
            try_for_each_item(buckets.split(sorted), thread_count, &|bucket, sorted| {
                let offsets = &self.offsets[bucket << row_bits..];
                let offsets = &offsets[..offsets.len().min(1 << row_bits)];
                // SAFETY: `distribute` wrote every element.
                let sorted = unsafe { sorted.assume_init_mut() };
                sort_bucket(sorted, &rows[buckets.get_range(bucket)], offsets)
            })
        };
        // SAFETY: `offsets` was counted from these `keys`, so each edge gets a distinct position.
        unsafe { create_filled(keys.len(), fill) }
    }
}

/// Writes each edge's value at the cursor of its key, and advances that cursor.
#[inline(never)]
fn scatter_values(
    keys: Ids<'_>,
    cursors: &mut [u32],
    sorted: &mut [MaybeUninit<u32>],
    get_value: impl Fn(usize) -> u32,
) {
    let edge_count = keys.len();
    let prefetched_count =
        if edge_count < MIN_PREFETCHED_LEN { 0 } else { edge_count - PREFETCH_DISTANCE };
    keys.for_each(
        0..edge_count,
        #[inline(always)]
        move |edge, key| {
            if edge < prefetched_count {
                let later_position = cursors[keys.get(edge + PREFETCH_DISTANCE)];
                prefetch_l2(sorted.as_ptr().wrapping_add(later_position as usize).cast());
            }
            let position = cursors[key as usize];
            cursors[key as usize] = position + 1;
            sorted[position as usize].write(get_value(edge));
        },
    );
}

/// Replaces each count with the end of its row. The first row starts at `end`.
fn accumulate_counts(counts: &mut [u32], mut end: u32) {
    for count in counts {
        end += *count;
        *count = end;
    }
}

/// Sorts `values` by `rows`, which index `offsets`.
fn sort_bucket(values: &mut [u32], rows: &[u16], offsets: &[u32]) -> Result<()> {
    let cursors = &mut Tensor::from_fn(&[offsets.len()], |row| offsets[row] - offsets[0])?[..];
    for (&row, &value) in rows.iter().zip(Ids::U32(values).to_tensor()?.iter()) {
        let cursor = &mut cursors[usize::from(row)];
        values[*cursor as usize] = value;
        *cursor += 1;
    }
    Ok(())
}
