//! Evaluates a step's expression for each edge of a block (SDDMM).
//!
//! An operand that the loop cannot read in place is *staged*: copied, a few edges at a time, into
//! contiguous rows of the compute dtype. Block functions read only that dtype, without
//! broadcasting.

#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "the program builder checks rows against layouts, and scratch is sized where it is used"
)]

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::engine::Engine;
use super::layout::{OUT, PerArray, iterate_offsets};
use super::loops::sddmm::copy_rows;
use super::loops::sddmm_dot::MAX_BATCH_EDGES;
use super::loops::{Access, Inputs, LoopFn, LoopVariants, Outputs, RowView};
use super::step::Step;
use crate::Result;
use crate::graph::formulas::PLUS;
use crate::graph::program::StepFormula;
use crate::graph::topology::BlockSize;
use crate::ops::binary::shared::Identity;
use crate::ops::formula::{Block, Input, MAX_OPERANDS};
use crate::parallel::sizes::STAGING_BYTES;
use crate::simd::SimdLevel;
use crate::tensor::scratch::Scratch;

/// Keeps staged operands alive.
pub type ScratchBuffers = SmallVec<Scratch, 2>;

impl Engine {
    /// Allocates contiguous rows of the compute dtype, which `scratch` owns.
    pub(super) fn allocate_scratch_rows(
        &self,
        row_count: usize,
        width: usize,
        scratch: &mut ScratchBuffers,
    ) -> Result<RowView> {
        let memory = Scratch::new(row_count, width.saturating_mul(self.compute_size()))?;
        let rows = RowView::contiguous(memory.start(), width, self.compute_size());
        scratch.push(memory);
        Ok(rows)
    }

    pub(super) fn is_contiguous_compute(&self, rows: RowView, width: usize) -> bool {
        self.is_compute_dtype(rows) && rows.is_contiguous(width)
    }

    /// Copies a row per edge of `template`, converting the dtype and repeating each value `repeat`
    /// times.
    pub(super) unsafe fn copy(
        &self,
        template: &Inputs,
        from: RowView,
        to: RowView,
        width: usize,
        repeat: usize,
    ) {
        let mut inputs = template.with_single_operand(from, width);
        inputs.repeat = repeat;
        let run = if from.is_argmax {
            self.dtype_vtable.argmax_to_mask
        } else if repeat > 1 {
            self.dtype_vtable.copy_repeated
        } else if from.is_contiguous(width) && to.is_contiguous(width) {
            // Copies as a single row, so that narrow rows fill whole vectors.
            (inputs.edge_count, inputs.width) =
                (template.edge_count.min(1), template.edge_count * width);
            inputs.sources[0].exceeds_llc = false;
            self.dtype_vtable.copy
        } else {
            match width * usize::from(from.element_size) {
                1 | 2 | 4 | 8 if from.element_size < to.element_size && to.is_contiguous(width) => {
                    return unsafe { self.gather_and_widen(template, from, to, width) };
                }
                _ if from.element_size != to.element_size => self.dtype_vtable.copy,
                1 => return unsafe { copy_rows::<1>(template.edge_count, from, to) },
                2 => return unsafe { copy_rows::<2>(template.edge_count, from, to) },
                4 => return unsafe { copy_rows::<4>(template.edge_count, from, to) },
                8 => return unsafe { copy_rows::<8>(template.edge_count, from, to) },
                16 => return unsafe { copy_rows::<16>(template.edge_count, from, to) },
                32 => return unsafe { copy_rows::<32>(template.edge_count, from, to) },
                _ => self.dtype_vtable.copy,
            }
        };
        unsafe { run(self.dispatch.cpu, &inputs, &Outputs::single(to)) }
    }

    /// Copies rows of at most 8 bytes in two steps, so that the conversion fills whole vectors.
    #[inline(never)]
    unsafe fn gather_and_widen(&self, template: &Inputs, from: RowView, to: RowView, width: usize) {
        let mut buffer = [MaybeUninit::<u64>::uninit(); BlockSize::Large.get()];
        let base = buffer[..template.edge_count].as_mut_ptr().cast();
        let gathered = RowView::contiguous(base, width, from.element_size.into());
        unsafe {
            self.copy(template, from, gathered, width, 1);
            self.copy(template, gathered, to, width, 1);
        }
    }

    /// Runs the block functions of `formula` into contiguous rows. An operand marked in `splats` has
    /// one vector per row.
    unsafe fn apply(
        &self,
        formula: &StepFormula,
        inputs: &Inputs,
        splats: [bool; MAX_OPERANDS],
        out: RowView,
    ) -> Result<()> {
        let block_inputs = std::array::from_fn(|operand| {
            let source @ RowView { base, ids, stride, .. } = inputs.sources[operand];
            Input {
                base,
                ids,
                stride,
                step: usize::from(!splats[operand]),
                prefetch_distance: source.get_prefetch_distance(inputs.width),
            }
        });
        let (mut rows, mut len) = (inputs.edge_count, inputs.width);
        if inputs.sources[..formula.arity()].iter().all(|source| source.is_contiguous(len)) {
            (rows, len) = (rows.min(1), rows * len);
        }
        let (cpu, compute) = (self.dispatch.cpu, self.dtype_vtable.compute);
        match formula {
            StepFormula::Compiled(blocks) => {
                let block = Block {
                    inputs: block_inputs,
                    output: out.base,
                    rows,
                    len,
                    parameter: inputs.parameter,
                };
                unsafe { blocks.apply(cpu, compute, &block) };
                Ok(())
            }
            StepFormula::Runtime(formula) => unsafe {
                formula.interpreter.run(cpu, compute, &block_inputs, out.base, [rows, len])
            },
        }
    }

    /// Whether rows are faster to gather and then compute as one contiguous range: they fill at most
    /// half a vector, or one move copies them.
    fn is_narrow(&self, width: usize) -> bool {
        width <= self.lane_count() / 2
            || width == self.lane_count() && width * self.compute_size() <= 32
    }

    fn get_staging_batch_size(&self, width: usize) -> usize {
        (STAGING_BYTES / self.compute_size() / width).max(1)
    }
}

/// The loop that will read a step's operands, and which of them must be staged for it.
pub struct StagingPlan {
    pub run: Option<LoopFn>,
    staging: [Staging; MAX_OPERANDS],
}

/// What is staged of each row of an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Staging {
    None,
    /// Its one value, for a loop that splats it.
    Value,
    /// One vector of that value, for a block function.
    Vector,
    Row,
}

impl StagingPlan {
    pub fn needs_staging(&self) -> bool {
        self.staging != [Staging::None; MAX_OPERANDS]
    }

    pub fn stages_full_rows(&self) -> bool {
        self.staging.contains(&Staging::Row)
    }

    fn splats(&self) -> [bool; MAX_OPERANDS] {
        self.staging.map(|staging| staging == Staging::Vector)
    }
}

impl Step {
    /// Plans the staging of `sources` for `loops`, or for the block function if that is `None`.
    #[inline]
    pub(super) fn plan_staging(
        &self,
        engine: &Engine,
        loops: Option<&LoopVariants>,
        sources: &[RowView; MAX_OPERANDS],
    ) -> StagingPlan {
        let (layout, last) = (&self.layout, self.expr.formula.arity() - 1);
        let mut staging = [Staging::None; MAX_OPERANDS];
        for (operand, &source) in sources.iter().enumerate().take(last + 1) {
            let is_block_readable = || {
                engine.is_compute_dtype(source)
                    && (source.is_contiguous(layout.width) || !engine.is_narrow(layout.width))
            };
            staging[operand] = match layout.repeats[operand] {
                1 if loops.is_some() || is_block_readable() => Staging::None,
                repeat
                    if loops.is_none()
                        && repeat == layout.width
                        && repeat > engine.lane_count() =>
                {
                    Staging::Vector
                }
                _ => Staging::Row,
            };
        }
        let Some(loops) = loops else { return StagingPlan { run: None, staging } };
        let (source, repeat) = (sources[last], layout.repeats[last]);
        let access = match repeat {
            _ if source.is_argmax => Access::Argmax,
            _ if repeat == layout.width && loops.get(Access::Splat).is_some() => Access::Splat,
            1 => Access::Full,
            _ if engine.dispatch.cpu.level() == SimdLevel::Baseline => {
                return StagingPlan { run: loops.get(Access::Full), staging };
            }
            _ => Access::Repeat,
        };
        let Some(run) = loops.get(access) else {
            return StagingPlan { run: loops.get(Access::Full), staging };
        };
        let is_gathered = access == Access::Splat && !engine.is_contiguous_compute(source, 1);
        staging[last] = if is_gathered { Staging::Value } else { Staging::None };
        StagingPlan { run: Some(run), staging }
    }

    /// The segment of the operands that starts at `columns`.
    pub(super) fn select_segment(&self, inputs: &Inputs, columns: PerArray) -> Inputs {
        let sources =
            std::array::from_fn(|operand| inputs.sources[operand].skip_columns(columns[operand]));
        Inputs { sources, ..*inputs }
    }

    /// Stages the operands that need it.
    pub(super) unsafe fn stage(
        &self,
        engine: &Engine,
        plan: &StagingPlan,
        inputs: &mut Inputs,
        scratch: &mut ScratchBuffers,
    ) -> Result<()> {
        for (operand, staging) in plan.staging.into_iter().enumerate() {
            let width = match staging {
                Staging::None => continue,
                Staging::Value => 1,
                Staging::Vector => engine.lane_count(),
                Staging::Row => inputs.width,
            };
            let rows = engine.allocate_scratch_rows(inputs.edge_count, width, scratch)?;
            let repeat = self.layout.repeats[operand].min(width);
            unsafe { engine.copy(inputs, inputs.sources[operand], rows, width, repeat) };
            inputs.sources[operand] = rows;
        }
        Ok(())
    }

    /// Writes the expression, summed to the result's shape, to each edge's row of `output`.
    pub(super) unsafe fn evaluate(
        &self,
        engine: &Engine,
        inputs: &Inputs,
        output: RowView,
    ) -> Result<()> {
        let layout = &self.layout;
        if layout.width > 0 && layout.output_axes.is_empty() && layout.summed_axes.is_empty() {
            return unsafe { self.evaluate_segment(engine, inputs, output) };
        }
        let mut scratch = ScratchBuffers::new();
        if layout.width == 0 {
            let zeros = engine.allocate_scratch_rows(1, layout.out_width, &mut scratch)?;
            unsafe {
                zeros.base.write_bytes(0, zeros.stride as usize);
                engine.copy(inputs, RowView { stride: 0, ..zeros }, output, layout.out_width, 1);
            }
            return Ok(());
        }
        if layout.summed_axes.is_empty() {
            return iterate_offsets(&layout.output_axes).try_for_each(|columns| unsafe {
                self.evaluate_segment(
                    engine,
                    &self.select_segment(inputs, columns),
                    output.skip_columns(columns[OUT]),
                )
            });
        }

        let width = layout.width / layout.repeats[OUT];
        let total = engine.allocate_scratch_rows(inputs.edge_count, width, &mut scratch)?;
        let next = engine.allocate_scratch_rows(inputs.edge_count, width, &mut scratch)?;
        let mut addition = inputs.with_single_operand(total, width);
        addition.sources[1] = next;
        for output_offsets in iterate_offsets(&layout.output_axes) {
            for (index, summed_offsets) in iterate_offsets(&layout.summed_axes).enumerate() {
                let segment = self.select_segment(
                    inputs,
                    std::array::from_fn(|array| output_offsets[array] + summed_offsets[array]),
                );
                unsafe {
                    self.evaluate_segment(engine, &segment, if index == 0 { total } else { next })?
                };
                if index > 0 {
                    unsafe {
                        engine.apply(
                            &StepFormula::Compiled(&PLUS),
                            &addition,
                            [false; MAX_OPERANDS],
                            total,
                        )?
                    };
                }
            }
            unsafe {
                engine.copy(inputs, total, output.skip_columns(output_offsets[OUT]), width, 1)
            };
        }
        Ok(())
    }

    unsafe fn evaluate_segment(
        &self,
        engine: &Engine,
        inputs: &Inputs,
        output: RowView,
    ) -> Result<()> {
        let group_size = self.layout.repeats[OUT];
        if group_size == 1 {
            return unsafe { self.write_elementwise(engine, inputs, output) };
        }
        let (cpu, lane_count, sum_count) =
            (engine.dispatch.cpu, engine.lane_count(), inputs.width / group_size);
        // The terms of several groups in a vector are their own partial sums.
        let has_short_groups =
            group_size.is_power_of_two() && group_size < lane_count && inputs.width > lane_count;
        let partial_count = if has_short_groups { group_size } else { lane_count };
        let plan = self.plan_staging(engine, self.sddmm_dot, &inputs.sources);
        let staged_width =
            if plan.run.is_some() && !plan.needs_staging() { 0 } else { inputs.width };
        let batch_size = engine
            .get_staging_batch_size(staged_width.max(sum_count * partial_count))
            .next_multiple_of(MAX_BATCH_EDGES);
        let padded_edge_count = batch_size.min(inputs.edge_count.next_multiple_of(MAX_BATCH_EDGES));
        let mut scratch = ScratchBuffers::new();
        let partial_sums = engine.allocate_scratch_rows(
            (padded_edge_count * sum_count).next_multiple_of(lane_count),
            partial_count,
            &mut scratch,
        )?;
        let get_scratch_rows =
            |width| RowView::contiguous(partial_sums.base, width, engine.compute_size());
        let partial_sums = get_scratch_rows(sum_count * partial_count);

        for first in (0..inputs.edge_count).step_by(batch_size) {
            let (mut inputs, mut scratch) =
                (inputs.slice(self.expr.formula.arity(), first, batch_size), ScratchBuffers::new());
            unsafe {
                if has_short_groups {
                    self.write_elementwise(engine, &inputs, partial_sums)?;
                } else {
                    if plan.run.is_some() {
                        self.stage(engine, &plan, &mut inputs, &mut scratch)?;
                    } else {
                        let terms = engine.allocate_scratch_rows(
                            inputs.edge_count,
                            inputs.width,
                            &mut scratch,
                        )?;
                        self.write_elementwise(engine, &inputs, terms)?;
                        inputs.sources[0] = terms;
                    }
                    inputs.repeat = group_size;
                    let sum_groups = plan.run.unwrap_or(engine.dtype_vtable.sddmm_dot);
                    sum_groups(cpu, &inputs, &Outputs::single(partial_sums));
                }
                let output = RowView { exceeds_llc: false, ..output.skip_edges(first) };
                let is_direct = engine.is_contiguous_compute(output, sum_count);
                let sums = if is_direct { output } else { get_scratch_rows(sum_count) };
                (engine.dtype_vtable.sum_lane_groups)(
                    cpu,
                    [partial_sums.base, sums.base],
                    inputs.edge_count * sum_count,
                    partial_count,
                );
                if !is_direct {
                    engine.copy(&inputs, sums, output, sum_count, 1);
                }
            }
        }
        Ok(())
    }

    /// Writes one segment of the expression, which has no summed axis.
    unsafe fn write_elementwise(
        &self,
        engine: &Engine,
        inputs: &Inputs,
        output: RowView,
    ) -> Result<()> {
        let (formula, width) = (&self.expr.formula, inputs.width);
        if formula.is::<Identity>() {
            unsafe {
                engine.copy(inputs, inputs.sources[0], output, width, self.layout.repeats[0])
            };
            return Ok(());
        }
        let is_contiguous_compute = |&rows: &RowView| engine.is_contiguous_compute(rows, width);
        let is_all_contiguous = is_contiguous_compute(&output)
            && inputs.sources[..formula.arity()].iter().all(is_contiguous_compute);
        let sddmm = self.sddmm.filter(|_| !is_all_contiguous && !engine.is_narrow(width));
        let plan = self.plan_staging(engine, sddmm, &inputs.sources);
        let is_direct = plan.run.is_some() || engine.is_contiguous_compute(output, width);
        let write = |inputs: &Inputs, to: RowView| match plan.run {
            Some(run) => {
                unsafe { run(engine.dispatch.cpu, inputs, &Outputs::single(to)) };
                Ok(())
            }
            None => unsafe { engine.apply(formula, inputs, plan.splats(), to) },
        };
        if is_direct && !plan.needs_staging() {
            return write(inputs, output);
        }

        let stages_only_splats = is_direct && !plan.stages_full_rows();
        let batch_size = engine.get_staging_batch_size(if stages_only_splats {
            engine.lane_count()
        } else {
            width
        });
        for first in (0..inputs.edge_count).step_by(batch_size) {
            let (mut inputs, mut scratch) =
                (inputs.slice(formula.arity(), first, batch_size), ScratchBuffers::new());
            unsafe { self.stage(engine, &plan, &mut inputs, &mut scratch)? };
            if is_direct {
                write(&inputs, output.skip_edges(first))?;
            } else {
                let results =
                    engine.allocate_scratch_rows(inputs.edge_count, width, &mut scratch)?;
                write(&inputs, results)?;
                unsafe { engine.copy(&inputs, results, output.skip_edges(first), width, 1) };
            }
        }
        Ok(())
    }
}
