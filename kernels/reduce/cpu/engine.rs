//! The loops, casts and options of one call, which every traversal reads.

use kernels_spec::{Absent, DType, Nan, Reduction};

use super::bool_search::get_search_target;
use super::casts::CastChain;
use super::loops::{AccumulatorVTable, Epilogue, NO_INDEX, ReduceLoops, ScanLoops};
use crate::reduce::config::Config;
use crate::reduce::kernel::Kernel;
use crate::simd::Cpu;

/// The maximum number of segments that one output's elements are split into.
pub(super) const MAX_SEGMENTS: usize = 64;

/// The loops, casts and options of one resolved call.
///
/// # Safety contract of the methods
/// Inputs must be valid for reads and have the dtype that `load` casts from. `out` must be valid
/// for writing `out_size` bytes per output, and overlap nothing.
#[derive(Clone)]
pub(super) struct Engine {
    pub cpu: Cpu,
    pub serial: bool,
    pub loops: &'static ReduceLoops,
    /// The scan loops, if the call is a scan.
    pub scans: Option<&'static ScanLoops>,
    /// The dtype that the loops read.
    pub loop_dtype: DType,
    pub input_size: usize,
    /// Casts from the input dtype to `loop_dtype`.
    pub load: CastChain,
    /// `None` writes the raw accumulators.
    pub conversion: Option<OutputConversion>,
    pub out_size: usize,
    pub absent: Absent,
    /// Whether accumulators hold an index, as for argmin and argmax.
    pub tracks_indices: bool,
    /// The value that decides a reduction of bytes that are read as bools, if there is one.
    pub search_target: Option<bool>,
    /// Whether the result is the first stored entry.
    pub takes_first: bool,
    /// Whether zeros leave an accumulator unchanged.
    pub ignores_zeros: bool,
    /// Whether values have a built-in dtype. User-defined values are never staged, and absent ones
    /// are never combined.
    pub is_numeric: bool,
}

impl Engine {
    /// `kernel` is the call's specialization, if it uses one. Without `writes_results`, the engine
    /// writes accumulators.
    #[inline]
    pub fn new(
        config: &Config,
        kernel: Option<&Kernel>,
        vtable: AccumulatorVTable,
        cpu: Cpu,
        serial: bool,
        writes_results: bool,
    ) -> Self {
        let Config { reduce, dtype, compute, out, nan, absent, .. } = *config;
        let mut load = CastChain::identity(dtype);
        match kernel {
            Some(kernel) => load.push_with(kernel.cast, compute),
            None => load.push(compute),
        }
        load.push(vtable.dtype);

        let is_mean = reduce.reduction() == Some(Reduction::Mean);
        let out_size = match writes_results {
            true => config.values_per_output() * out.size(),
            false => vtable.loops.accumulator_size,
        };
        Self {
            cpu,
            serial,
            loops: vtable.loops,
            scans: vtable.scans,
            loop_dtype: vtable.dtype,
            input_size: dtype.size(),
            load,
            conversion: writes_results.then(|| OutputConversion::new(config, vtable.dtype)),
            out_size,
            absent,
            tracks_indices: config.tracks_indices(),
            search_target: get_search_target(config),
            takes_first: reduce.reduction() == Some(Reduction::Any),
            // A mean that skips NaN counts its own values, zeros too.
            ignores_zeros: reduce.is_sparse_safe() || is_mean && nan == Nan::Propagate,
            is_numeric: true,
        }
    }

    /// An engine whose `loops` read and write values of a user-defined type.
    pub fn for_monoid(loops: &'static ReduceLoops, cpu: Cpu, serial: bool) -> Self {
        Self {
            cpu,
            serial,
            loops,
            scans: None,
            loop_dtype: DType::U8,
            input_size: loops.value_size,
            load: CastChain::identity(DType::U8),
            conversion: None,
            out_size: loops.accumulator_size,
            absent: Absent::Skip,
            tracks_indices: false,
            search_target: None,
            takes_first: false,
            ignores_zeros: false,
            is_numeric: false,
        }
    }

    /// The bits of a numeric value that changes no accumulator.
    pub fn neutral(&self) -> Option<u128> {
        let mut bits = 0u128;
        // SAFETY: a numeric value has at most 16 bytes, the size of `bits`.
        (self.is_numeric && unsafe { (self.loops.neutral)((&raw mut bits).cast()) }).then_some(bits)
    }

    /// Applies `remap` to the index in each of `output_count` accumulators that has one.
    #[inline]
    pub unsafe fn remap_indices(
        &self,
        accumulators: *mut u8,
        output_count: usize,
        remap: impl Fn(u64) -> u64,
    ) {
        for output_index in 0..if self.tracks_indices { output_count } else { 0 } {
            // SAFETY: the caller provides `output_count` initialized accumulators, and with
            // `tracks_indices` each starts with a `u64` index.
            let index = unsafe {
                &mut *accumulators.add(output_index * self.loops.accumulator_size).cast::<u64>()
            };
            if *index != NO_INDEX {
                *index = remap(*index);
            }
        }
    }
}

/// How accumulators become results.
#[derive(Clone)]
pub(super) struct OutputConversion {
    pub epilogue: Epilogue,
    /// Casts from the loops' result dtype to the output dtype.
    pub store: CastChain,
    /// The number of values in each result.
    pub width: usize,
    /// The values of an empty reduction, before they are cast to `compute` and then `dtype`.
    pub identity: Option<[f64; 2]>,
    pub compute: DType,
    pub dtype: DType,
}

impl OutputConversion {
    #[inline]
    fn new(config: &Config, loop_dtype: DType) -> Self {
        let Config { reduce, compute, out, ddof, .. } = *config;
        let mut store =
            CastChain::identity(if config.tracks_indices() { DType::U64 } else { loop_dtype });
        if !config.tracks_indices() {
            store.push(compute);
        }
        store.push(out);
        let is = |reduction| reduce.reduction() == Some(reduction);
        let epilogue = Epilogue {
            divides_by_count: is(Reduction::Mean),
            takes_sqrt: is(Reduction::Stddev),
            ddof,
        };
        let (width, identity) = (config.values_per_output(), reduce.identity(compute));
        Self { epilogue, store, width, identity, compute, dtype: out }
    }
}
