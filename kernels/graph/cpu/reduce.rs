//! Reduces a step's expression over the rows of an edge block (SpMM).

#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "the program builder checks rows against layouts, and scratch is sized where it is used"
)]

use super::engine::Engine;
use super::evaluate::ScratchBuffers;
use super::layout::{OUT, iterate_offsets};
use super::loops::{Inputs, LoopFn, Outputs, RowView};
use super::step::{ReduceStep, Step};
use crate::Result;
use crate::ops::binary::shared::Identity;

impl Step {
    #[inline]
    pub(super) unsafe fn reduce(
        &self,
        engine: &Engine,
        reduction: &ReduceStep,
        inputs: &Inputs,
        outputs: &Outputs,
    ) -> Result<()> {
        let plan = self.plan_staging(engine, reduction.fused, &inputs.sources);
        let Some(fused) = plan.run else {
            return unsafe { self.reduce_messages(engine, reduction, inputs, outputs) };
        };
        if self.layout.output_axes.is_empty() && !plan.needs_staging() {
            unsafe { fused(engine.dispatch.cpu, inputs, outputs) };
            return Ok(());
        }
        for columns in iterate_offsets(&self.layout.output_axes) {
            let (mut inputs, mut scratch) =
                (self.select_segment(inputs, columns), ScratchBuffers::new());
            let offset_output = |output: RowView| {
                if output.is_present() { output.skip_columns(columns[OUT]) } else { output }
            };
            unsafe {
                self.stage(engine, &plan, &mut inputs, &mut scratch)?;
                fused(
                    engine.dispatch.cpu,
                    &inputs,
                    &Outputs { arrays: outputs.arrays.map(offset_output), ..*outputs },
                );
            }
        }
        Ok(())
    }

    /// The unfused path: materializes the block's messages, then runs the accumulator's generic
    /// loop.
    unsafe fn reduce_messages(
        &self,
        engine: &Engine,
        reduction: &ReduceStep,
        inputs: &Inputs,
        outputs: &Outputs,
    ) -> Result<()> {
        let (width, loops) =
            (self.layout.out_width, reduction.vtable.get_loops(engine.dtype_vtable.compute));
        let spmv = loops.spmv.filter(|_| width == 1);
        let (mut messages, mut scratch) = (inputs.sources[0], ScratchBuffers::new());
        if !(self.is_identity_copy() && engine.is_compute_dtype(messages)) {
            messages = engine.allocate_scratch_rows(inputs.edge_count, width, &mut scratch)?;
            unsafe { self.evaluate(engine, inputs, messages)? };
        }
        unsafe {
            engine.run_with_output_conversion(
                spmv.unwrap_or(loops.spmm),
                &inputs.with_single_operand(messages, width),
                outputs,
            )
        }
    }

    pub(super) fn is_identity_copy(&self) -> bool {
        self.expr.formula.is::<Identity>() && self.layout.is_elementwise()
    }
}

impl Engine {
    /// Runs a loop that writes only the compute dtype, and converts the outputs of another dtype.
    pub(super) unsafe fn run_with_output_conversion(
        &self,
        run: LoopFn,
        inputs: &Inputs,
        outputs: &Outputs,
    ) -> Result<()> {
        let (width, mut direct, mut scratch) = (inputs.width, *outputs, ScratchBuffers::new());
        for output in
            direct.arrays.iter_mut().filter(|output| output.is_present() && !output.is_argmax)
        {
            if !self.is_compute_dtype(*output) {
                *output = self.allocate_scratch_rows(outputs.row_count, width, &mut scratch)?;
            }
        }
        unsafe { run(self.dispatch.cpu, inputs, &direct) };
        for (from, to) in
            direct.arrays.into_iter().zip(outputs.arrays).filter(|(from, to)| from.base != to.base)
        {
            unsafe { self.copy(&Inputs::new(outputs.row_count, width), from, to, width, 1) };
        }
        Ok(())
    }
}
