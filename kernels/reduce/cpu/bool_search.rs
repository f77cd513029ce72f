//! Reductions of bools as a search that stops at the first true or false: argmax, argmin, or, and.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kernels_spec::{DType, Reduction};

use super::buffers::SharedPtr;
use super::casts::CastChain;
use super::emit::BATCH_SIZE;
use super::engine::Engine;
use crate::parallel::{self, sizes::TASK_BYTES};
use crate::reduce::config::Config;
use crate::shape::{Axes, Axis};
use crate::simd::{Cpu, with_simd};
use crate::tensor::strided::RawView;

const WORD_BYTES: usize = size_of::<u64>();
/// A longer row is split among threads, if there are too few rows to occupy them.
const MAX_SERIAL_LEN: usize = 4 * TASK_BYTES;
const MIN_PARALLEL_ROWS: usize = 16;

/// An input up to this size is searched at any stride.
const MAX_SMALL_LEN: usize = 256;
/// Shorter rows are combined faster by the SIMD loops than searched.
const MIN_COMBINED_LEN: usize = 256;

/// The value that decides a reduction of bytes that are read as bools, if there is one.
#[inline]
pub(super) fn get_search_target(config: &Config) -> Option<bool> {
    use Reduction::*;
    match config.reduce.reduction()? {
        _ if config.compute != DType::Bool || config.dtype.size() != 1 => None,
        Idxmax | Max | Lor => Some(true),
        Idxmin | Min | Land => Some(false),
        _ => None,
    }
}

impl Engine {
    /// Writes each output's result from its first `target`. Any nonzero byte is true. Returns false,
    /// with nothing written, if the layout suits the other loops better.
    ///
    /// # Safety
    /// `view` and `out` must meet the safety contract of [`Engine`], and `view` hold bytes.
    pub(super) unsafe fn try_search_bools(
        &self,
        target: bool,
        view: &RawView,
        reduced_mask: &[bool],
        out: SharedPtr,
    ) -> bool {
        let (mut kept, mut reduced) = (Axes::default(), Axes::default());
        for ((&len, &stride), &is_reduced) in
            view.shape.iter().zip(&view.strides).zip(reduced_mask).rev()
        {
            if is_reduced { &mut reduced } else { &mut kept }.push(Axis { len, strides: [stride] });
        }
        let (&[Axis { len: len @ 1.., strides: [stride] }], Some(conversion)) =
            (&reduced.0[..], &self.conversion)
        else {
            return false;
        };
        let min_len = if self.tracks_indices { WORD_BYTES } else { MIN_COMBINED_LEN };
        if view.len() > MAX_SMALL_LEN && (stride != 1 || len < min_len) {
            return false;
        }
        let mut store = CastChain::identity(DType::U64);
        store.push(conversion.dtype);
        let (row_count, origin) = (kept.count(), SharedPtr(view.origin));
        let splits_rows = row_count < MIN_PARALLEL_ROWS && len > MAX_SERIAL_LEN;
        let rows_per_task = (TASK_BYTES / len).clamp(1, 16 * BATCH_SIZE);
        let task_count = row_count.div_ceil(rows_per_task);
        let is_serial = self.serial || splits_rows || task_count < 4;
        parallel::for_each(task_count, parallel::get_thread_count(is_serial), |task| {
            let end = row_count.min((task + 1) * rows_per_task);
            for first in (task * rows_per_task..end).step_by(BATCH_SIZE) {
                let (mut results, mut count) = ([MaybeUninit::uninit(); BATCH_SIZE], 0);
                kept.for_each(first..end.min(first + BATCH_SIZE), |_, [offset]| {
                    // SAFETY: `view` is valid, and has `len` bytes at `stride` from each kept offset.
                    let index = unsafe {
                        let start = origin.at(0).offset(offset);
                        let get_row = || std::slice::from_raw_parts(start, len);
                        match stride {
                            1 if splits_rows => self.find_in_parallel(get_row(), target),
                            1 => find(self.cpu, get_row(), target),
                            _ => (0..len).find(|&index| {
                                (*start.offset(index as isize * stride) != 0) == target
                            }),
                        }
                    };
                    results[count].write(match self.tracks_indices {
                        true => index.unwrap_or(0) as u64,
                        false => u64::from(index.is_some() == target),
                    });
                    count += 1;
                });
                // SAFETY: `count` results are initialized, and `out` holds one for each row.
                unsafe {
                    store.apply(
                        self.cpu,
                        results.as_ptr().cast(),
                        out.at(first * self.out_size),
                        count,
                    )
                };
            }
        });
        true
    }

    /// Searches the start of `row` before it wakes other threads.
    fn find_in_parallel(&self, row: &[u8], target: bool) -> Option<usize> {
        find(self.cpu, &row[..MAX_SERIAL_LEN], target).or_else(|| {
            let first_match = AtomicUsize::new(usize::MAX);
            let task_count = (row.len() - MAX_SERIAL_LEN).div_ceil(TASK_BYTES);
            parallel::for_each(task_count, parallel::get_thread_count(self.serial), |task| {
                let start = MAX_SERIAL_LEN + task * TASK_BYTES;
                let segment = &row[start..row.len().min(start + TASK_BYTES)];
                if start < first_match.load(Relaxed)
                    && let Some(index) = find(self.cpu, segment, target)
                {
                    first_match.fetch_min(start + index, Relaxed);
                }
            });
            Some(first_match.into_inner()).filter(|&index| index != usize::MAX)
        })
    }
}

#[inline]
fn find(cpu: Cpu, bytes: &[u8], target: bool) -> Option<usize> {
    // The first word often decides, and needs no SIMD.
    let (head, rest) = bytes.split_at(bytes.len().min(WORD_BYTES));
    find_in_words(head, target).or_else(|| {
        let skipped = if rest.len() < 64 { 0 } else { skip_blocks(cpu, rest, target) };
        Some(head.len() + skipped + find_in_words(&rest[skipped..], target)?)
    })
}

/// The length of the whole blocks at the start of `bytes` that have no `target`.
fn skip_blocks(cpu: Cpu, bytes: &[u8], target: bool) -> usize {
    #[inline(always)]
    fn skip<const N: usize>(bytes: &[u8], target: bool) -> usize {
        let mut skipped = 0;
        for block in bytes.as_chunks::<N>().0 {
            let has_target = match target {
                true => block.iter().fold(0, |bits, byte| bits | byte) != 0,
                false => block.iter().fold(u8::MAX, |min, &byte| min.min(byte)) == 0,
            };
            if has_target {
                break;
            }
            skipped += N;
        }
        skipped
    }
    with_simd!(cpu, _simd => {
        let skipped = skip::<512>(bytes, target);
        skipped + skip::<64>(&bytes[skipped..], target)
    })
}

#[inline(always)]
fn find_in_words(bytes: &[u8], target: bool) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    let (words, tail) = bytes.as_chunks::<WORD_BYTES>();
    for (index, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        // Subtracting borrows from the highest bit of the first zero byte, and of no earlier byte.
        let matches = if target { word } else { word.wrapping_sub(ONES) & !word & ONES << 7 };
        if matches != 0 {
            return Some(index * WORD_BYTES + matches.trailing_zeros() as usize / 8);
        }
    }
    Some(words.len() * WORD_BYTES + tail.iter().position(|&byte| (byte != 0) == target)?)
}
