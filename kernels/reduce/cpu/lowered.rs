//! Selects the engine of a plan, and reruns a call whose accumulators left their range.

use kernels_spec::{DType, Reduction};

use super::engine::Engine;
use super::loops::{AccumulatorVTable, get_scaled_vtable};
use crate::Result;
use crate::float_env::{RangeErrors, detect_range_errors};
use crate::reduce::config::{Config, get_fallback_triggers};
use crate::reduce::kernel::{Kernel, get_generic_vtable};
use crate::reduce::plan::{Operation, Plan};
use crate::registry::Dispatch;

/// A plan with its loops selected.
pub struct Lowered {
    pub(super) engine: Engine,
    kernel: Option<&'static Kernel>,
    /// The floating-point exceptions that trigger a rerun with an extended-range accumulator.
    fallback_triggers: RangeErrors,
}

impl Lowered {
    #[inline]
    pub(super) fn new(plan: &Plan, dispatch: &Dispatch<Kernel>) -> Self {
        let (config, Dispatch { kernel, cpu, serial, .. }) = (&plan.config, *dispatch);
        let Config { reduce, dtype, compute, nan, .. } = *config;
        let vtable =
            kernel.map_or_else(|| get_generic_vtable(reduce, compute, nan), |kernel| kernel.vtable);
        let writes_results = plan.operation != Operation::Partial;
        Self {
            engine: Engine::new(config, kernel, vtable, cpu, serial, writes_results),
            kernel,
            fallback_triggers: reduce.reduction().map_or(RangeErrors::NONE, |reduction| {
                get_fallback_triggers(reduction, [dtype, compute, vtable.dtype])
            }),
        }
    }

    /// Runs `work` with the engine. If that raises one of `fallback_triggers`, reruns it with an
    /// extended-range engine for `config`, so `work` must overwrite everything that it wrote before.
    #[inline]
    pub(super) fn run<T>(&self, config: &Config, work: impl Fn(&Engine) -> Result<T>) -> Result<T> {
        match detect_range_errors(self.fallback_triggers, || work(&self.engine)) {
            (Ok(first_result), errors) if errors != RangeErrors::NONE => {
                drop(first_result);
                work(&self.create_fallback_engine(config))
            }
            (result, _) => result,
        }
    }

    #[cold]
    fn create_fallback_engine(&self, config: &Config) -> Engine {
        let Engine { cpu, serial, loop_dtype, ref conversion, .. } = self.engine;
        let is_product =
            matches!(config.reduce.reduction(), Some(Reduction::Prod | Reduction::Times));
        // The range of f64 holds any sum or square of f32, and the generic path's loops are faster.
        let vtable = match loop_dtype {
            DType::F32 if !is_product => {
                get_generic_vtable(config.reduce, config.compute, config.nan)
            }
            _ => find_scaled_vtable(config).expect("every trigger has a scaled accumulator"),
        };
        Engine::new(config, self.kernel, vtable, cpu, serial, conversion.is_some())
    }
}

/// The extended-range vtable, if the reducer has one for the compute dtype.
pub(super) fn find_scaled_vtable(config: &Config) -> Option<AccumulatorVTable> {
    get_scaled_vtable(config.reduce.reduction()?, config.compute, config.nan)
}
