//! Runs a graph plan on a CUDA stream.

use super::arrays::DeviceArrays;
use super::lower::lower_pass;
use crate::Result;
use crate::backend::{CudaBackend, Execution};
use crate::cuda::Stream;
use crate::device::{AnyView, AnyViewMut};
use crate::graph::accumulation::Accumulation;
use crate::graph::plan::Plan;

// SAFETY: `verify` checked that the passes write every column of every output, and a launch writes
// every row.
#[expect(private_interfaces, reason = "other crates cannot name the trait")]
unsafe impl CudaBackend for Plan<'_> {
    /// Kernels are selected by the alignment of the arrays, and the topology caches its uploads.
    type Lowered = ();

    fn lower(&self, _: &Stream) -> Result<()> {
        Ok(())
    }

    unsafe fn execute(
        &self,
        (): &(),
        stream: &Stream,
        inputs: &[AnyView<'_>],
        outputs: &[AnyViewMut<'_>],
    ) -> Result<()> {
        // SAFETY: `run_passes` has the requirements of this method.
        unsafe { run_passes(self, stream, inputs, outputs, None) }
    }
}

/// Enqueues the combination of the result of `execution` with `out`. `scales` is `[alpha, beta]`.
pub fn accumulate_on_stream(
    execution: &Execution<'_, '_, Plan<'_>>,
    scales: [f64; 2],
    out: AnyViewMut<'_>,
) -> Result<()> {
    let (plan, inputs) = (execution.plan(), execution.inputs());
    let accumulation = Accumulation::new(plan, scales, &out)?;
    // SAFETY: an `Execution` pairs the plan with its own inputs, and `Accumulation::new` checked `out`.
    execution.run_on_stream(|stream| unsafe {
        run_passes(plan, stream, inputs, &[out], Some(accumulation))
    })
}

/// # Safety
/// As for [`CudaBackend::execute`]. An `accumulation` must be for `plan`.
unsafe fn run_passes(
    plan: &Plan<'_>,
    stream: &Stream,
    inputs: &[AnyView<'_>],
    outputs: &[AnyViewMut<'_>],
    accumulation: Option<Accumulation>,
) -> Result<()> {
    let arrays = DeviceArrays::new(stream, &plan.program, &plan.topology, inputs, outputs)?;
    // SAFETY: the caller guarantees that `inputs` and `outputs` have the program's dtypes and shapes,
    // against which `verify` checked each pass. `DeviceArrays::new` checked their device, and the
    // outputs are exclusive borrows.
    plan.program.passes.iter().try_for_each(|pass| unsafe {
        lower_pass(pass, &arrays, accumulation).run(stream, pass.get_topology(&plan.topology))
    })
}
