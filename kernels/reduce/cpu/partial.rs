//! Safe entry points for partial results, whose accumulators are the rows of a tensor of bytes.

use super::emit::{Counts, OutputRange};
use super::engine::Engine;
use super::lowered::find_scaled_vtable;
use crate::backend::Execution;
use crate::float_env::with_default_mode;
use crate::reduce::config::Config;
use crate::reduce::kernel::get_generic_vtable;
use crate::reduce::plan::{Operation, Plan};
use crate::simd::Cpu;
use crate::tensor::owned::UninitTensor;
use crate::tensor::strided::checked_count;
use crate::{Dyn, Error, Options, Result, Tensor};

/// Returns a row for each output. It has an exponent only if the call needed the extended range.
pub(in crate::reduce) fn reduce_to_accumulators(
    execution: &Execution<'_, '_, Plan>,
) -> Result<Tensor<u8>> {
    let (plan, input) = (execution.plan(), &execution.inputs()[0]);
    assert!(plan.operation == Operation::Partial, "the plan must write accumulators");
    execution.run_on_cpu(|lowered| {
        lowered.run(&plan.config, |engine| {
            let mut accumulators = UninitTensor::new(&[plan.result_len(), engine.out_size])?;
            // SAFETY: an `Execution` pairs the plan with its own lowering and input. `engine`
            // initializes `out_size` bytes for each output, and accumulators have no padding.
            unsafe {
                engine.reduce(input, &plan.reduced_mask, accumulators.raw().origin)?;
                Ok(accumulators.assume_init())
            }
        })
    })
}

/// Merges and finishes accumulators in the layout of a partial result, which does not depend on
/// the specs that were compiled.
pub(in crate::reduce) struct AccumulatorOps<'a> {
    config: &'a Config,
    engine: Engine,
}

impl<'a> AccumulatorOps<'a> {
    pub fn new(config: &'a Config, options: Options) -> Result<Self> {
        let vtable = find_scaled_vtable(config)
            .unwrap_or_else(|| get_generic_vtable(config.reduce, config.compute, config.nan));
        let cpu = Cpu::choose(options.simd)?;
        Ok(Self { config, engine: Engine::new(config, None, vtable, cpu, options.serial, true) })
    }

    /// Whether each accumulator ends with an exponent.
    pub fn has_exponent(config: &Config) -> bool {
        find_scaled_vtable(config).is_some()
    }

    pub fn accumulator_size(&self) -> usize {
        self.engine.loops.accumulator_size
    }

    fn check_shape(&self, accumulators: &Tensor<u8>, output_count: usize) -> Result<()> {
        let expected = [output_count, self.accumulator_size()];
        Error::check_shape("accumulators", &expected, accumulators.shape())
    }

    /// Merges `later` into `accumulators`, after adding `index_offset` to its argmin or argmax.
    pub fn merge(
        &self,
        accumulators: &mut Tensor<u8>,
        mut later: Tensor<u8>,
        index_offset: u64,
    ) -> Result<()> {
        let output_count = accumulators.shape()[0];
        self.check_shape(accumulators, output_count)?;
        self.check_shape(&later, output_count)?;
        let later = later.as_mut_ptr();
        // SAFETY: both tensors hold `output_count` accumulators, as checked above, and are aligned
        // to a cache line. Every bit pattern is a valid accumulator.
        with_default_mode(|| unsafe {
            self.engine
                .remap_indices(later, output_count, |index| index.wrapping_add(index_offset));
            (self.engine.loops.merge)(accumulators.as_mut_ptr(), later, output_count);
        });
        Ok(())
    }

    /// Returns the results in `shape`. `counts` has the number of elements in each accumulator.
    pub fn finish(
        &self,
        accumulators: &Tensor<u8>,
        counts: &[f64],
        shape: &[usize],
    ) -> Result<Tensor<Dyn>> {
        self.check_shape(accumulators, counts.len())?;
        let result_len = counts.len() * self.config.values_per_output();
        Error::check_length("shape", result_len, checked_count(shape)?)?;
        let mut results = UninitTensor::with_dtype(self.config.out, shape)?;
        let (range, out) = (OutputRange::contiguous(0, counts.len()), results.raw().origin);
        // SAFETY: `accumulators`, `counts` and `results` each have `range.len` outputs, as checked
        // above, and `emit` initializes every result.
        Ok(with_default_mode(|| unsafe {
            self.engine.emit(accumulators.as_ptr(), range, Counts::PerOutput(counts), out);
            results.assume_init()
        }))
    }
}
