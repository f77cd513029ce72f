//! The CPU backend of elementwise plans.

use super::execute::Lowered;
use super::fast_path::FastPath;
use super::lookup_table::ScalarOperands;
use crate::Result;
use crate::backend::CpuBackend;
use crate::device::AnyViewMut;
use crate::elementwise::kernel::Kernel;
use crate::elementwise::operand::AnyOperand;
use crate::elementwise::plan::Plan;
use crate::registry::Dispatch;

// SAFETY: `Lowered::run` writes every element of the output, padding nibbles included, unless it
// fails.
#[expect(private_interfaces, reason = "as for the trait")]
unsafe impl CpuBackend for Plan {
    type Kernel = Kernel;
    type Lowered = Lowered;

    #[inline]
    fn get_decline_reason(&self, kernel: &Kernel) -> Option<&'static str> {
        if kernel.formula_id != self.operation.get_formula_id() {
            return Some("the specialization was built for another mode or op with the same name");
        }
        if !self.has_tuple_dtypes() {
            return Some("specializations require operands of one dtype");
        }
        if self.get_result_limits().is_some() {
            return Some(
                "specializations clamp only quantized results, and floats of at most 32 bits",
            );
        }
        self.has_channel_params.then_some(
            "specializations require per-tensor scales, and a zero point of 0 for qint32",
        )
    }

    #[inline]
    fn lower(&self, dispatch: &Dispatch<Kernel>, is_prepared: bool) -> Result<Lowered> {
        let Dispatch { kernel, cpu, serial, .. } = *dispatch;
        let get_own_loop = || Some(self.operation.as_mode()?.0.get_loop(self.compute));
        let fused = kernel.and_then(|kernel| kernel.fused.as_ref().or_else(get_own_loop));
        let mut lowered = Lowered { cpu, serial, fused, fast_path: None };
        if is_prepared {
            lowered.fast_path = Some(build_cached_fast_path(self, &lowered));
        }
        Ok(lowered)
    }

    #[inline]
    unsafe fn execute(
        &self,
        lowered: &Lowered,
        operands: &[AnyOperand<'_>],
        outputs: &[AnyViewMut<'_>],
    ) -> Result<()> {
        let out = outputs[0].on_host("out")?;
        // SAFETY: by this method's contract, `lowered` is this plan's, and the plan has checked
        // `operands` and `out`. `out` is an exclusive borrow, so it overlaps no operand.
        unsafe { lowered.run(self, operands, out) }
    }
}

/// Builds the fast path for non-scalar operands, however much its setup costs.
#[inline(never)]
fn build_cached_fast_path(plan: &Plan, lowered: &Lowered) -> Option<Box<FastPath>> {
    FastPath::new(&lowered.to_program(plan), &ScalarOperands::default(), usize::MAX).map(Box::new)
}
