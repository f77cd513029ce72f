//! Runs a plan on the CPU: selects the traversal for its input, and writes a dense result.

use super::engine::Engine;
use super::lowered::Lowered;
use super::matrix::RawMatrix;
use crate::backend::{CpuBackend, Execution};
use crate::device::AnyViewMut;
use crate::reduce::input::AnyInput;
use crate::reduce::kernel::Kernel;
use crate::reduce::matrix::MatrixOutputs;
use crate::reduce::plan::{Operation, Plan};
use crate::registry::Dispatch;
use crate::shape::copy_raw;
use crate::tensor::scratch::Scratch;
use crate::tensor::strided::RawView;
use crate::{Element, Error, Result};

// SAFETY: `write_results` initializes a row-major array of the plan's output shape, which is the
// output itself or is copied to all of it.
unsafe impl CpuBackend for Plan {
    type Kernel = Kernel;
    type Lowered = Lowered;

    #[inline]
    fn get_decline_reason(&self, kernel: &Kernel) -> Option<&'static str> {
        match self.operation {
            Operation::Partial => {
                Some("a partial result keeps its accumulators in the widest types")
            }
            _ => (kernel.reducer != self.config.reduce.reducer())
                .then_some("it is of another reducer with this name"),
        }
    }

    #[inline]
    #[expect(private_interfaces, reason = "as for the trait")]
    fn lower(&self, dispatch: &Dispatch<Kernel>, _is_prepared: bool) -> Result<Lowered> {
        Ok(Lowered::new(self, dispatch))
    }

    #[expect(private_interfaces, reason = "as for the trait")]
    unsafe fn execute(
        &self,
        lowered: &Lowered,
        inputs: &[AnyInput<'_>],
        outputs: &[AnyViewMut<'_>],
    ) -> Result<()> {
        let (input, out) = (&inputs[0], outputs[0].on_host("out")?);
        if out.is_contiguous_from(0) {
            // SAFETY: the caller guarantees that `lowered`, `input` and `out` match the plan, and
            // the mutable borrow of `out` cannot alias the input.
            return unsafe { write_results(self, lowered, input, out.origin) };
        }
        let scratch = Scratch::new(out.len(), out.element_size)?;
        let results = RawView::row_major(scratch.start(), out.element_size, &out.shape);
        // SAFETY: the caller guarantees that `lowered`, `input` and `out` match the plan. `results`
        // is a separate buffer with the shape and element size of `out`.
        unsafe {
            write_results(self, lowered, input, results.origin)?;
            copy_raw(lowered.engine.cpu, lowered.engine.serial, &results, out)
        }
    }
}

/// Runs a reduction that has one result, without allocating it.
#[inline]
pub(in crate::reduce) fn reduce_to_scalar<O: Element>(
    execution: &Execution<'_, '_, Plan>,
) -> Result<O> {
    let (plan, mut result) = (execution.plan(), O::default());
    Error::check_dtype("out", plan.config.out, O::DTYPE)?;
    if plan.out_shape.iter().any(|&len| len != 1) {
        return Err(Error::shape("result", "one element", &plan.out_shape));
    }
    // SAFETY: an `Execution` pairs the plan with its own lowering and input. The plan has one
    // result of type `O`, as checked above.
    execution.run_on_cpu(|lowered| unsafe {
        write_results(plan, lowered, &execution.inputs()[0], (&raw mut result).cast())
    })?;
    Ok(result)
}

/// # Safety
/// `lowered` and `input` must match `plan`. `out` must be valid for writing a row-major array of the
/// plan's output dtype and shape, and not overlap the input.
unsafe fn write_results(
    plan: &Plan,
    lowered: &Lowered,
    input: &AnyInput<'_>,
    out: *mut u8,
) -> Result<()> {
    // SAFETY: the caller's guarantees are the `Engine` contract, and the fallback engine has the
    // same input and output dtypes.
    lowered.run(&plan.config, |engine| unsafe {
        match plan.operation {
            Operation::Reduce => engine.reduce(input, &plan.reduced_mask, out),
            Operation::Scan => engine.scan(input, &plan.reduced_mask, out),
            Operation::Partial => unreachable!("a partial result has no dense output"),
        }
    })
}

impl Engine {
    /// Writes every output, in row-major order.
    ///
    /// # Safety
    /// `input` and `out` must meet the safety contract of [`Engine`].
    #[inline]
    pub(super) unsafe fn reduce(
        &self,
        input: &AnyInput<'_>,
        reduced_mask: &[bool],
        out: *mut u8,
    ) -> Result<()> {
        let values = input.values().on_host("input")?;
        // SAFETY: the caller guarantees the `Engine` contract for `input` and `out`, and the values
        // of an `AnyInput` match its pattern.
        unsafe {
            let Some(pattern) = input.pattern() else {
                return self.reduce_view(values, reduced_mask, out);
            };
            let outputs = MatrixOutputs::from_reduced_mask(pattern, reduced_mask)?;
            self.reduce_matrix(&RawMatrix::from_view(pattern, values), &outputs, out)
        }
    }

    /// Scans the one axis that `reduced_mask` flags, or else the flattened input.
    ///
    /// # Safety
    /// `input` and `out` must meet the safety contract of [`Engine`].
    unsafe fn scan(&self, input: &AnyInput<'_>, reduced_mask: &[bool], out: *mut u8) -> Result<()> {
        let values = input.values().on_host("input")?;
        let mut axes = (0..reduced_mask.len()).filter(|&axis| reduced_mask[axis]);
        let axis = axes.next().filter(|_| axes.next().is_none());
        // SAFETY: the caller guarantees the `Engine` contract for `input` and `out`, and the values
        // of an `AnyInput` match its pattern.
        unsafe {
            match input.pattern() {
                None => self.scan_dense(values, axis, out),
                Some(pattern) => {
                    self.scan_matrix(&RawMatrix::from_view(pattern, values), axis, out)
                }
            }
        }
    }
}
