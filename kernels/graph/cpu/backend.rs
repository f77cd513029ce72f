//! Runs a graph plan on the CPU.

use super::arrays::HostArrays;
use super::engine::Engine;
use super::lower::{Algorithm, LoweredProgram};
use super::run::run_steps;
use crate::Result;
use crate::backend::{CpuBackend, Execution};
use crate::device::{AnyView, AnyViewMut};
use crate::graph::accumulation::Accumulation;
use crate::graph::kernel::Kernel;
use crate::graph::plan::Plan;
use crate::registry::Dispatch;

// SAFETY: `verify` checked that the passes write every column of every output, and each algorithm
// writes every row.
#[expect(private_interfaces, reason = "other crates cannot name the trait")]
unsafe impl CpuBackend for Plan<'_> {
    type Kernel = Kernel;
    type Lowered = LoweredProgram;

    #[inline]
    fn get_decline_reason(&self, kernel: &Kernel) -> Option<&'static str> {
        let (op, reduce) = self.message_op?;
        if self.is_mapped {
            return Some("specializations decline calls with mappings");
        }
        (!kernel.is_built_from(op.0.operation, reduce.0.reducer))
            .then_some("the specialization is of another op or reducer with the same name")
    }

    fn lower(&self, dispatch: &Dispatch<Kernel>, _: bool) -> Result<LoweredProgram> {
        let engine = Engine::new(*dispatch, self.program.dtype);
        Ok(LoweredProgram::new(engine, &self.program, &self.topology))
    }

    #[inline]
    fn has_all_loops(lowered: &LoweredProgram) -> bool {
        lowered.has_all_loops()
    }

    unsafe fn execute(
        &self,
        lowered: &LoweredProgram,
        inputs: &[AnyView<'_>],
        outputs: &[AnyViewMut<'_>],
    ) -> Result<()> {
        // SAFETY: `run_passes` has the requirements of this method.
        unsafe { run_passes(self, lowered, inputs, outputs, None) }
    }
}

/// Combines the result of `execution` with `out`. `scales` is `[alpha, beta]`.
pub fn accumulate_on_cpu(
    execution: &Execution<'_, '_, Plan<'_>>,
    scales: [f64; 2],
    out: AnyViewMut<'_>,
) -> Result<()> {
    let (plan, inputs) = (execution.plan(), execution.inputs());
    let accumulation = Accumulation::new(plan, scales, &out)?;
    // SAFETY: an `Execution` pairs the plan with its own lowering and inputs. `Accumulation::new`
    // checked `out`, which is initialized since it is the caller's.
    execution.run_on_cpu(|lowered| unsafe {
        run_passes(plan, lowered, inputs, &[out], Some(&accumulation))
    })
}

/// # Safety
/// As for [`CpuBackend::execute`]. An `accumulation` must be for `plan` and its initialized output.
#[inline]
unsafe fn run_passes(
    plan: &Plan<'_>,
    LoweredProgram { engine, passes }: &LoweredProgram,
    inputs: &[AnyView<'_>],
    outputs: &[AnyViewMut<'_>],
    accumulation: Option<&Accumulation>,
) -> Result<()> {
    let arrays = &HostArrays::new(engine, &plan.program, &plan.topology, inputs, outputs)?;
    for lowered in passes {
        let pass = lowered.source.get(&plan.program);
        let topology = pass.get_topology(arrays.topology.as_deref().unwrap_or(&plan.topology));
        // SAFETY: the caller guarantees that `inputs` and `outputs` have the program's dtypes and
        // shapes, against which `verify` checked each pass. The outputs are exclusive borrows.
        unsafe {
            match &lowered.algorithm {
                Algorithm::Blocks(steps) => {
                    run_steps(engine, steps, pass, topology, arrays, accumulation)
                }
                Algorithm::Scatter(scatter) => {
                    scatter.run(engine, pass, topology, arrays, accumulation)
                }
                Algorithm::ArgmaxScatter(scatter) => scatter.run(engine, pass, topology, arrays),
            }
        }?;
    }
    Ok(())
}
