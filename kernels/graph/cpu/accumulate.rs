//! Combines the results of a reduction with what its output holds.
//!
//! A batch of rows is reduced into scratch that stays in cache, and then combined. The SpMM loops
//! are therefore the same as for a plain call, and only a batch is repeated after a range error.

use super::engine::Engine;
use super::evaluate::ScratchBuffers;
use super::loops::{Epilogue, Inputs, Outputs, RowView};
use super::step::{ReduceStep, Step};
use crate::Result;
use crate::float_env::{RangeErrors, detect_range_errors};
use crate::graph::accumulation::Accumulation;
use crate::ops::formula::{Block, Compute, Input};
use crate::parallel::sizes::STAGING_BYTES;
use crate::simd::CACHE_LINE_BYTES;

impl Step {
    /// As [`reduce`](Self::reduce), but combines each row with `outputs.arrays[0]`.
    ///
    /// # Safety
    /// As for `reduce`, and the output must be initialized.
    pub(super) unsafe fn accumulate(
        &self,
        engine: &Engine,
        reduction: &ReduceStep,
        accumulation: &Accumulation,
        inputs: &Inputs,
        outputs: &Outputs,
    ) -> Result<()> {
        let (width, mut scratch) = (self.layout.out_width, ScratchBuffers::new());
        let batch_size =
            (STAGING_BYTES / engine.compute_size() / width).clamp(1, outputs.row_count);
        let results = engine.allocate_scratch_rows(batch_size, width, &mut scratch)?;
        let fallback = reduction.vtable.get_fallback(engine.dtype());
        let triggers = fallback.map_or(RangeErrors::NONE, |(_, triggers)| triggers);
        // SAFETY: the caller guarantees an offset for each row of `outputs`, and one more.
        let offsets = unsafe { std::slice::from_raw_parts(outputs.offsets, outputs.row_count + 1) };
        for first_row in (0..outputs.row_count).step_by(batch_size) {
            let row_count = batch_size.min(outputs.row_count - first_row);
            let [start, end] =
                [first_row, first_row + row_count].map(|row| (offsets[row] - offsets[0]) as usize);
            if start == end && accumulation.beta == 1.0 {
                continue;
            }
            let inputs = inputs.slice(self.expr.formula.arity(), start, end - start);
            let batch = Outputs {
                row_count,
                offsets: offsets[first_row..].as_ptr(),
                epilogue: Epilogue { empty_value: accumulation.identity, ..outputs.epilogue },
                ..Outputs::single(results)
            };
            // SAFETY: `inputs` has the edges of the rows of `batch`, and `results` has those rows.
            let reduce = |reduction| unsafe { self.reduce(engine, reduction, &inputs, &batch) };
            let (result, errors) = detect_range_errors(triggers, || reduce(reduction));
            result?;
            if let Some((vtable, _)) = fallback.filter(|_| errors != RangeErrors::NONE) {
                reduce(&ReduceStep { vtable, fused: None, ..*reduction })?;
            }
            let out = outputs.arrays[0].skip_rows(first_row);
            // SAFETY: `reduce` wrote `results`, and the caller guarantees these rows of the output.
            unsafe { engine.combine_rows(accumulation, results, out, row_count, width) }?;
        }
        Ok(())
    }
}

impl Engine {
    /// Applies `accumulation` to `row_count` rows of `results` and `out`.
    ///
    /// # Safety
    /// Both must have `row_count` initialized rows of `width` elements, at most a block's, and must
    /// not overlap. `results` must be contiguous and of the compute dtype.
    pub(super) unsafe fn combine_rows(
        &self,
        accumulation: &Accumulation,
        results: RowView,
        out: RowView,
        row_count: usize,
        width: usize,
    ) -> Result<()> {
        // Rows that are read first gain nothing from non-temporal stores.
        let out = RowView { exceeds_llc: false, ..out };
        let (rows, mut scratch) = (Inputs::new(row_count, width), ScratchBuffers::new());
        let is_staged = !self.is_contiguous_compute(out, width);
        let combined = if is_staged {
            self.allocate_scratch_rows(row_count, width, &mut scratch)?
        } else {
            out
        };
        let compute = self.dtype_vtable.compute;
        let scales = [accumulation.alpha, accumulation.beta].map(|scale| splat(compute, scale));
        let mut inputs = [Input::sequential(combined.base, 0); _];
        inputs[1].base = results.base;
        for (input, vector) in inputs[2..].iter_mut().zip(&scales) {
            (input.base, input.step) = (vector.as_ptr().cast(), 0);
        }
        let len = row_count * width;
        let block = Block { inputs, output: combined.base, rows: 1, len, parameter: 0.0 };
        // SAFETY: `combined` and `results` have `len` contiguous values of the compute dtype, and each
        // scale has a whole vector. The caller guarantees the rows of `out`.
        unsafe {
            if is_staged {
                self.copy(&rows, out, combined, width, 1);
            }
            accumulation.formula.apply(self.dispatch.cpu, compute, &block);
            if is_staged {
                self.copy(&rows, combined, out, width, 1);
            }
        }
        Ok(())
    }
}

/// The bits of the widest vector, with `value` in each lane.
fn splat(compute: Compute, value: f64) -> [u64; CACHE_LINE_BYTES / size_of::<u64>()] {
    let repeat_twice = |bits: u32| u64::from(bits) << u32::BITS | u64::from(bits);
    let bits = match compute {
        Compute::F32 => repeat_twice((value as f32).to_bits()),
        Compute::F64 => value.to_bits(),
        Compute::I32 => repeat_twice((value as i32).cast_unsigned()),
        Compute::I64 => (value as i64).cast_unsigned(),
    };
    [bits; _]
}
