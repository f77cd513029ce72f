//! The state that the launches of one call share, and the launch that merges partial accumulators.

use kernels_spec::{Absent, Reduction};

use super::thread_group::ThreadGroup;
use super::variant::{AccumulatorSpec, Kernel, KernelTemplate, Storage};
use crate::Result;
use crate::cuda::{Buffer, Indexer, Stream};
use crate::reduce::config::Config;

/// The number of scalar loads in a thread's batch. Mirrors `elements.cuh`.
pub(super) const SCALAR_BATCH_SIZE: usize = 8;

/// Mirrors `Count` in `batch.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Count([u64; 2]);

impl From<u128> for Count {
    fn from(count: u128) -> Self {
        Self([count as u64, (count >> 64) as u64])
    }
}

/// Mirrors `Input` in `elements.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Input {
    pub values: u64,
    pub bitmap: u64,
    pub is_iso: u32,
    pub has_zeros: u32,
}

/// Mirrors `Range` in `thread_group.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Range {
    pub output_index: usize,
    pub begin: usize,
    pub end: usize,
}

/// Mirrors `OutputArgs` in `thread_group.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct OutputArgs {
    pub out: u64,
    pub indexer: Indexer,
    pub part_stride: isize,
    ddof: f64,
    takes_sqrt: u64,
    pub identity: [f64; 2],
    reduction_len: Count,
    pub offsets: u64,
    pub nnz: Count,
    pub ids: u64,
    pub indices: u64,
    pub first_absent: u64,
    pub iso: u64,
    has_identity: bool,
    skips_absent: bool,
    adds_zeros: bool,
}

#[repr(C)]
struct MergeArgs {
    partials: u64,
    ranges: u64,
    task_count: usize,
    segment_count: usize,
    thread_group: ThreadGroup,
    output: OutputArgs,
}

/// Where the partial accumulators of each output are.
#[derive(Clone, Copy)]
pub(super) enum PartialLayout {
    /// This many consecutive accumulators per output.
    Segments(usize),
    /// In the array of [`Range`] at `address`. No range is longer than `max_len`.
    Ranges { address: u64, max_len: usize },
}

/// One call on one stream.
///
/// # Safety contract of the methods
/// Each device address must be ready on `stream`, hold the dtypes of `accumulator`, and be valid
/// for every offset that the shapes reach. The output must overlap nothing.
#[derive(Clone, Copy)]
pub(super) struct Engine<'s> {
    pub stream: &'s Stream,
    pub accumulator: AccumulatorSpec,
    pub tracks_indices: bool,
    pub takes_first: bool,
    pub output: OutputArgs,
}

impl<'s> Engine<'s> {
    /// Assumes that each output has `reduction_len` elements, all of them stored.
    pub fn new(stream: &'s Stream, config: &Config, reduction_len: u128) -> Self {
        let is = |reduction| config.reduce.reduction() == Some(reduction);
        let (takes_first, identity) = (is(Reduction::Any), config.reduce.identity(config.compute));
        let skips_absent = config.absent == Absent::Skip || takes_first;
        let output = OutputArgs {
            ddof: config.ddof,
            takes_sqrt: is(Reduction::Stddev).into(),
            identity: identity.unwrap_or_default(),
            reduction_len: reduction_len.into(),
            nnz: reduction_len.into(),
            has_identity: identity.is_some(),
            skips_absent,
            adds_zeros: !skips_absent && !config.reduce.is_sparse_safe(),
            ..OutputArgs::default()
        };
        let (accumulator, tracks_indices) = (AccumulatorSpec::new(config), config.tracks_indices());
        Self { stream, accumulator, tracks_indices, takes_first, output }
    }

    pub fn get_kernel(&self, template: KernelTemplate, storage: Storage) -> Kernel {
        Kernel { accumulator: self.accumulator, template, storage }
    }

    /// Whether an absent entry is read as a zero.
    pub fn has_zeros(&self) -> bool {
        !self.output.skips_absent
    }

    /// Allocates `count` partial accumulators.
    pub fn allocate_partials(&self, count: usize) -> Result<Buffer> {
        self.stream.allocate(count * self.accumulator.accumulator_bytes())
    }

    /// Merges the partial accumulators of `output_count` outputs, if any, and writes their results.
    pub unsafe fn merge(
        &self,
        storage: Storage,
        output_count: usize,
        partials: u64,
        partial_layout: PartialLayout,
    ) -> Result<()> {
        let (ranges, segment_count) = match partial_layout {
            PartialLayout::Segments(segment_count) => (0, segment_count),
            PartialLayout::Ranges { address, max_len } => (address, max_len),
        };
        let (thread_group, _) = ThreadGroup::for_tasks(output_count, segment_count.div_ceil(4), 1);
        let args = MergeArgs {
            partials,
            ranges,
            task_count: output_count,
            segment_count,
            thread_group,
            output: self.output,
        };
        // SAFETY: the caller guarantees the `Engine` contract and that `partials` matches
        // `partial_layout`. `MergeArgs` mirrors `Args` in `merge.cu`.
        unsafe {
            self.stream.launch(
                &self.get_kernel(KernelTemplate::Merge, storage),
                thread_group.grid(output_count),
                &args,
            )
        }
    }
}
