//! Checks and schedules, on a GPU, the CSR or CSC arrays that were given on it.

use super::engine::Range;
use super::schedule::{Schedule, SplitRows, choose_thread_group};
use super::variant::BLOCK_SIZE;
use crate::cuda::indices::{CheckedIndices, Rows, count_chunks, count_indices};
use crate::cuda::{Buffer, Grid, Source, Stream, Variant, View};
use crate::reduce::matrix::Direction;
use crate::{Dyn, Error, Result, Tensor};

/// Each chunk index takes a warp whether it is used or not, so chunks are no smaller than this.
const MIN_CHUNK_LEN: usize = 512;

/// The host does not know the outputs' nnz, so it sizes their merge for this many chunks.
const ASSUMED_MAX_CHUNK_COUNT: usize = 128;

#[derive(Clone, PartialEq, Eq, Hash)]
enum IndexKernel {
    CheckDistinct,
    BuildSchedule,
}

impl Variant for IndexKernel {
    fn source(&self) -> Source {
        let (name, template) = match self {
            Self::CheckDistinct => ("reduce_check_distinct", include_str!("check_distinct.cu")),
            Self::BuildSchedule => ("reduce_build_schedule", include_str!("build_schedule.cu")),
        };
        Source::new(name).constant("BLOCK_SIZE", BLOCK_SIZE).text(Rows::HEADER).text(template)
    }
}

/// Mirrors `Args` in `check_distinct.cu`.
#[repr(C)]
struct CheckArgs {
    rows: Rows,
    indices: u64,
    positions: u64,
    is_unsorted: u64,
    has_failed: u64,
}

/// Mirrors `Args` in `build_schedule.cu`.
#[repr(C)]
struct ScheduleArgs {
    rows: Rows,
    positions: u64,
    /// The offsets, the permutation, the chunks and the split outputs.
    outputs: [u64; 4],
    chunk_size: u32,
    chunk_count: u32,
    split_output_count: u32,
}

fn make_grid(thread_count: usize) -> Grid {
    Grid::new(thread_count.div_ceil(BLOCK_SIZE), BLOCK_SIZE as u32)
}

pub(super) struct DeviceIndices {
    pub offsets: CheckedIndices,
    pub indices: CheckedIndices,
}

impl DeviceIndices {
    /// Copies the arrays, and enqueues their checks.
    pub fn new(
        stream: &Stream,
        [major_len, minor_len]: [usize; 2],
        offsets: &View<'_, Dyn>,
        indices: &View<'_, Dyn>,
    ) -> Result<Self> {
        Error::check_length("offsets", major_len + 1, count_indices("offsets", offsets)?)?;
        let nnz = count_indices("indices", indices)?;
        let checked = Self {
            offsets: CheckedIndices::from_offsets(stream, "offsets", offsets, nnz)?,
            indices: CheckedIndices::from_ids(stream, "indices", indices, minor_len)?,
        };
        checked.check_distinct(stream).map(|()| checked)
    }

    /// Waits for the offsets and the indices, and copies them to the host.
    pub fn download(&self) -> Result<[Tensor<u32>; 2]> {
        Ok([self.offsets.values.download()?, self.indices.values.download()?])
    }

    fn get_major_rows(&self, stream: &Stream) -> Result<Rows> {
        Ok(Rows {
            offsets: self.offsets.values.get_device_address(stream)?,
            sorted_ids: 0,
            row_count: self.offsets.len() as u32 - 1,
            entry_count: self.indices.len() as u32,
        })
    }

    fn check_distinct(&self, stream: &Stream) -> Result<()> {
        let (flags, grid) = (stream.zeroed(2 * size_of::<u32>())?, make_grid(self.indices.len()));
        let positions = stream.allocate(self.indices.values.bytes())?;
        let args = CheckArgs {
            rows: self.get_major_rows(stream)?,
            indices: self.indices.values.get_device_address(stream)?,
            positions: 0,
            is_unsorted: flags.address(),
            has_failed: flags.address() + size_of::<u32>() as u64,
        };
        // SAFETY: `CheckArgs` mirrors the kernel's. There is a row if there is an entry, and both
        // `positions` and the sorted indices have a `u32` for each entry.
        unsafe {
            stream.launch(&IndexKernel::CheckDistinct, grid, &args)?;
            let sorted = self.indices.sort_if(stream, flags.address(), positions.address())?;
            let args =
                CheckArgs { indices: sorted.address(), positions: positions.address(), ..args };
            stream.launch(&IndexKernel::CheckDistinct, grid, &args)
        }
    }

    /// A schedule that lists every output, and that has neither indices nor the nonempty outputs.
    pub fn build_schedule(&self, stream: &Stream, direction: Direction) -> Result<Schedule> {
        let (nnz, major_rows) = (self.indices.len(), self.get_major_rows(stream)?);
        let output_count = match direction {
            Direction::All => 1,
            Direction::Inner => major_rows.row_count as usize,
            Direction::Outer => self.indices.bound,
        };
        let (thread_group, max_unsplit_len) = choose_thread_group(nnz, output_count);
        let chunk_len = max_unsplit_len.max(MIN_CHUNK_LEN);
        let chunk_count = count_chunks(nnz, chunk_len);
        let (split_output_count, max_chunk_count) = match output_count {
            1 => (chunk_count.min(1), chunk_count),
            _ => (chunk_count / 2, chunk_count.min(ASSUMED_MAX_CHUNK_COUNT)),
        };
        let permuted_count = if direction == Direction::Outer { nnz } else { 0 };
        let sizes = [
            (output_count + 1) * size_of::<u64>(),
            permuted_count * size_of::<u64>(),
            chunk_count * size_of::<Range>(),
            split_output_count * size_of::<Range>(),
        ];
        let buffer = self.indices.allocate_result(stream, sizes.iter().sum())?;

        let positions = stream.allocate(permuted_count * size_of::<u32>())?;
        // SAFETY: `positions` has a `u32` for each entry.
        let sort = || unsafe { self.indices.sort(stream, positions.address()) };
        let sorted_ids = (permuted_count > 0).then(sort).transpose()?;
        let args = ScheduleArgs {
            rows: Rows {
                offsets: if direction == Direction::Inner { major_rows.offsets } else { 0 },
                sorted_ids: sorted_ids.as_ref().map_or(0, Buffer::address),
                row_count: output_count as u32,
                ..major_rows
            },
            positions: positions.address(),
            outputs: std::array::from_fn(|part| {
                buffer.address() + sizes[..part].iter().sum::<usize>() as u64
            }),
            chunk_size: chunk_len as u32,
            chunk_count: chunk_count as u32,
            split_output_count: split_output_count as u32,
        };
        let grid = make_grid((output_count + 1).max(permuted_count).max(chunk_count));
        // SAFETY: the indices are in range, each part of `buffer` has the length that the kernel
        // writes, and `ScheduleArgs` mirrors its `Args`.
        unsafe { stream.launch(&IndexKernel::BuildSchedule, grid, &args) }?;

        let [offsets, permutation, chunks, outputs] = buffer.into_shared()?.split(sizes);
        Ok(Schedule {
            listed_count: output_count,
            offsets,
            ids: None,
            nonempty: Default::default(),
            ranks: None,
            permutation: (permuted_count > 0).then_some(permutation),
            indices: None,
            first_absent: None,
            thread_group,
            max_unsplit_len: chunk_len,
            split_rows: (chunk_count > 0).then_some(SplitRows { chunks, outputs, max_chunk_count }),
        })
    }
}
