//! The device arrays for reducing a pattern in one direction. Here the host computes them.

use std::sync::Arc;

use super::engine::{Range, SCALAR_BATCH_SIZE};
use super::thread_group::ThreadGroup;
use crate::Result;
use crate::cuda::{SharedBuffer, Stream};
use crate::reduce::fallible::{try_collect, try_filled};
use crate::reduce::matrix::{Direction, LABEL_BATCH_SIZE, MatrixOutputs, Storage};
use crate::simd::Cpu;

/// An output that needs more batches than this per thread of its group is split into chunks.
const MAX_BATCH_COUNT: usize = 16;
/// The entries in a chunk, unless that exceeds `MAX_CHUNK_COUNT`. A multiple of every load width.
const CHUNK_LEN: usize = 2048;
const MAX_CHUNK_COUNT: usize = 8192;

pub(super) struct Schedule {
    /// The number of listed outputs. The others are empty.
    pub listed_count: usize,
    /// The exclusive prefix sum of the listed outputs' nnz.
    pub offsets: SharedBuffer,
    /// Each listed output's index among all outputs, unless all are listed.
    pub ids: Option<SharedBuffer>,
    /// Those indices for the outputs that have entries.
    pub nonempty: Arc<Vec<usize>>,
    /// Each listed output's position in `nonempty` or -1, unless all are nonempty.
    pub ranks: Option<SharedBuffer>,
    /// The storage position of each entry, unless entries are stored grouped by output.
    pub permutation: Option<SharedBuffer>,
    /// For argmin and argmax: the index of each entry, and of each output's first absent entry.
    pub indices: Option<SharedBuffer>,
    pub first_absent: Option<SharedBuffer>,
    pub thread_group: ThreadGroup,
    /// The maximum nnz of an output that one thread group reduces.
    pub max_unsplit_len: usize,
    pub split_rows: Option<SplitRows>,
}

/// The outputs whose nnz exceeds `max_unsplit_len`.
pub(super) struct SplitRows {
    /// A [`Range`] of entries for each chunk.
    pub chunks: SharedBuffer,
    /// A [`Range`] of chunks for each output.
    pub outputs: SharedBuffer,
    pub max_chunk_count: usize,
}

/// Returns the thread group for outputs of the mean nnz, and the largest nnz that one takes whole.
pub(super) fn choose_thread_group(nnz: usize, output_count: usize) -> (ThreadGroup, usize) {
    let group = ThreadGroup::for_batches(nnz.div_ceil(output_count.max(1) * SCALAR_BATCH_SIZE));
    (group, group.size() * SCALAR_BATCH_SIZE * MAX_BATCH_COUNT)
}

impl Schedule {
    pub fn new(stream: &Stream, outputs: &MatrixOutputs<'_>, tracks_indices: bool) -> Result<Self> {
        let listed_count = outputs.listed_count;
        let mut offsets = try_filled(listed_count + 1, 0)?;
        outputs.get_nnz_counts()?.read(0, &mut offsets[1..], |count| count as usize);
        (0..listed_count)
            .for_each(|output_index| offsets[output_index + 1] += offsets[output_index]);

        let (is_stored, nonempty) = outputs.find_nonempty()?;
        let ranks = is_stored.iter().scan(-1, |last: &mut i64, &is_stored| {
            *last += i64::from(is_stored);
            Some(if is_stored { *last } else { -1 })
        });
        let (thread_group, max_unsplit_len) =
            choose_thread_group(offsets[listed_count], listed_count);
        let mut schedule = Self {
            listed_count,
            offsets: stream.upload_shared(&offsets)?,
            ids: upload_if(
                listed_count < outputs.len,
                stream,
                (0..listed_count).map(|output_index| outputs.id(output_index)),
            )?,
            ranks: upload_if(nonempty.len() < listed_count, stream, ranks)?,
            nonempty: nonempty.into(),
            permutation: None,
            indices: None,
            first_absent: None,
            thread_group,
            max_unsplit_len,
            split_rows: None,
        };
        let Storage::Compressed(compressed) = &outputs.pattern.storage else { return Ok(schedule) };

        schedule.split_rows = SplitRows::new(stream, &offsets, schedule.max_unsplit_len)?;
        if outputs.direction == Direction::Outer || compressed.has_zombies || tracks_indices {
            let entries = list_entries(outputs, &offsets, tracks_indices)?;
            let positions = entries.iter().map(|entry| entry.position);
            schedule.permutation =
                upload_if(!positions.clone().eq(0..entries.len()), stream, positions)?;
            schedule.indices =
                upload_if(tracks_indices, stream, entries.iter().map(|entry| entry.index))?;
        }
        if tracks_indices {
            let mut first_absent = outputs.find_first_absent()?;
            first_absent.resize(listed_count, 0);
            schedule.first_absent = Some(stream.upload_shared(&first_absent)?);
        }
        Ok(schedule)
    }
}

fn upload_if<T: Copy>(
    is_needed: bool,
    stream: &Stream,
    values: impl Iterator<Item = T>,
) -> Result<Option<SharedBuffer>> {
    is_needed.then(|| stream.upload_shared(&try_collect(values)?)).transpose()
}

#[derive(Clone, Copy, Default)]
struct Entry {
    position: usize,
    index: u64,
}

/// Lists the entries grouped by output: in index order if `tracks_indices`, else in storage order.
fn list_entries(
    outputs: &MatrixOutputs<'_>,
    offsets: &[usize],
    tracks_indices: bool,
) -> Result<Vec<Entry>> {
    let mut entries = try_filled(offsets[outputs.listed_count], Entry::default())?;
    let (cpu, positions) =
        (Cpu::best(), if entries.is_empty() { 0 } else { outputs.pattern.value_count() });
    let (mut next, mut output_indices, mut indices) = (
        try_collect(offsets[..outputs.listed_count].iter().copied())?,
        [0; LABEL_BATCH_SIZE],
        [0; LABEL_BATCH_SIZE],
    );
    for first in (0..positions).step_by(LABEL_BATCH_SIZE) {
        let output_indices = &mut output_indices[..LABEL_BATCH_SIZE.min(positions - first)];
        outputs.label_positions(cpu, first, output_indices, tracks_indices.then_some(&mut indices));
        for ((position, &output_index), index) in (first..).zip(&*output_indices).zip(indices) {
            // A zombie's label is `listed_count`, which is out of range.
            if let Some(next) = next.get_mut(output_index) {
                entries[*next] = Entry { position, index };
                *next += 1;
            }
        }
    }
    if tracks_indices && !outputs.has_ordered_entries() {
        for &[start, end] in offsets.array_windows() {
            entries[start..end].sort_by_key(|entry| entry.index);
        }
    }
    Ok(entries)
}

impl SplitRows {
    fn new(stream: &Stream, offsets: &[usize], max_unsplit_len: usize) -> Result<Option<Self>> {
        let (mut chunks, mut outputs) = (Vec::new(), Vec::new());
        for (output_index, bounds) in offsets
            .windows(2)
            .enumerate()
            .filter(|(_, bounds)| bounds[1] - bounds[0] > max_unsplit_len)
        {
            let (first, len) = (
                chunks.len(),
                (bounds[1] - bounds[0]).div_ceil(MAX_CHUNK_COUNT).next_multiple_of(CHUNK_LEN),
            );
            // Boundaries are multiples of `len`, so that the chunks after the first are aligned.
            for boundary in (bounds[0] / len * len..bounds[1]).step_by(len) {
                chunks.push(Range {
                    output_index,
                    begin: boundary.max(bounds[0]),
                    end: (boundary + len).min(bounds[1]),
                });
            }
            outputs.push(Range { output_index, begin: first, end: chunks.len() });
        }
        let Some(max_chunk_count) = outputs.iter().map(|range| range.end - range.begin).max()
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            chunks: stream.upload_shared(&chunks)?,
            outputs: stream.upload_shared(&outputs)?,
            max_chunk_count,
        }))
    }
}
