//! Runs the steps of a pass on blocks of edges in parallel, and merges the chunks of split rows.

use std::ops::Range;

use smallvec::SmallVec;

use super::arrays::HostArrays;
use super::block_indices::{BlockIndices, IdBuffers};
use super::engine::Engine;
use super::evaluate::ScratchBuffers;
use super::loops::{Inputs, Outputs, RowView};
use super::step::{ReduceStep, Step, StepKind, StepList};
use crate::float_env::{RangeErrors, detect_range_errors};
use crate::graph::accumulation::Accumulation;
use crate::graph::program::{Binding, Pass, Value};
use crate::graph::topology::{
    BlockSize, EdgeBlock, EdgeIndices, Ids, IndexSource, Partition, SplitRow, Topology,
};
use crate::parallel::sizes::MIN_GRAPH_TASK_BYTES;
use crate::simd::{CACHE_LINE_BYTES, fence_non_temporal_on_drop};
use crate::{Result, parallel};

/// Passes with more bytes of temporaries per edge use [`BlockSize::Small`].
const LARGE_BLOCK_MAX_EDGE_BYTES: usize = 320;

/// Runs `list` on every edge. If that overflows or underflows, reruns it with extended range.
///
/// # Safety
/// `arrays` must be those of the verified program of `pass`, which `list` was lowered from. An
/// `accumulation` must be for that program and its initialized output.
#[inline]
pub unsafe fn run_steps(
    engine: &Engine,
    list: &StepList,
    pass: &Pass,
    topology: &Topology<'_>,
    arrays: &HostArrays<'_>,
    accumulation: Option<&Accumulation>,
) -> Result<()> {
    let rows = arrays.get_pass_rows(pass, topology);
    // SAFETY: the caller's guarantee holds for both lists, which have the same bindings.
    let run = |list: &StepList| unsafe {
        run_once(engine, list, &pass.bindings, &rows, topology, accumulation)
    };
    match accumulation {
        // No step reads an output before the same run has written it, so a rerun is independent.
        None => run_with_fallback(engine, list, run),
        Some(_) => run(list),
    }
}

/// Calls `run` with `list`, and after a range error again with its extended-range accumulators.
#[inline]
fn run_with_fallback(
    engine: &Engine,
    list: &StepList,
    run: impl Fn(&StepList) -> Result<()>,
) -> Result<()> {
    match detect_range_errors(list.fallback_triggers, || run(list)) {
        (Ok(()), errors) if errors != RangeErrors::NONE => {
            run(&list.with_fallback_accumulators(engine))
        }
        (result, _) => result,
    }
}

/// # Safety
/// As for [`run_steps`], with the `rows` of each of `bindings`.
unsafe fn run_once(
    engine: &Engine,
    list: &StepList,
    bindings: &[Binding],
    rows: &[RowView],
    topology: &Topology<'_>,
    accumulation: Option<&Accumulation>,
) -> Result<()> {
    let max_width = bindings.iter().map(Binding::width).max().unwrap_or(0);
    let bytes_per_edge = CACHE_LINE_BYTES.max(engine.compute_size().saturating_mul(max_width));
    let row_count = topology.row_count(list.group_by);
    let bytes = bytes_per_edge.saturating_mul(topology.edge_count + row_count);
    let thread_count = if bytes < 4 * MIN_GRAPH_TASK_BYTES { 1 } else { engine.thread_count() };

    let order = topology.get_edge_order(list.group_by, thread_count)?;
    let block_size = match topology.edge_count.max(row_count) <= BlockSize::Small.get() {
        true => BlockSize::Small,
        false => choose_block_size(engine, &list.steps, bindings, rows),
    };
    let needs_edge_ids = rows.iter().any(|rows| rows.is_argmax);
    let mut execution = Execution {
        engine,
        list,
        bindings,
        rows,
        ids: SmallVec::with_capacity(bindings.len()),
        edge_ids: EdgeIndices::Position,
        offsets: order.offsets,
        partition: order.get_partition(block_size),
        edge_count: topology.edge_count,
        block_size,
        thread_count,
        blocks_per_task: (MIN_GRAPH_TASK_BYTES / block_size.get() / bytes_per_edge).max(1),
        chunk_states: SmallVec::new(),
    };
    // Permuting ids takes a pass over all edges, so only those in use are requested.
    let index_sources = bindings.iter().enumerate();
    let index_sources = index_sources
        .map(|(index, binding)| binding.index_source().filter(|_| list.is_used(index)));
    if thread_count > 1 {
        order.permute_in_parallel(
            index_sources.clone().flatten().chain(needs_edge_ids.then_some(IndexSource::Edge)),
        )?;
    }
    if needs_edge_ids {
        execution.edge_ids = order.ids(IndexSource::Edge)?;
    }
    for index_source in index_sources {
        execution
            .ids
            .push(index_source.map_or(Ok(EdgeIndices::Position), |source| order.ids(source))?);
    }
    match accumulation {
        None => execution.run_all(),
        Some(accumulation) => execution.accumulate_all(accumulation),
    }
}

fn choose_block_size(
    engine: &Engine,
    steps: &[Step],
    bindings: &[Binding],
    rows: &[RowView],
) -> BlockSize {
    let get_rows = |value: Value| match &bindings[value.index()] {
        Binding { array: Some(_), .. } => rows[value.index()],
        intermediate => {
            RowView::contiguous(std::ptr::null_mut(), intermediate.width(), engine.compute_size())
        }
    };
    let get_temporary_width = |step: &Step| match &step.kind {
        StepKind::Write(value)
            if bindings[value.index()].array.is_some() && step.layout.summed_axes.is_empty() =>
        {
            0
        }
        StepKind::Reduce(ReduceStep { fused: fused @ Some(_), .. }) => {
            let staging = step.plan_staging(engine, *fused, &step.expr.operands.map(get_rows));
            if staging.stages_full_rows() { step.layout.width } else { 0 }
        }
        StepKind::Reduce(_)
            if step.is_identity_copy()
                && engine.is_compute_dtype(get_rows(step.expr.operands[0])) =>
        {
            0
        }
        _ => step.layout.out_width,
    };
    let temporary_width = steps.iter().map(get_temporary_width).fold(0, usize::saturating_add);
    if temporary_width <= LARGE_BLOCK_MAX_EDGE_BYTES / engine.compute_size() {
        BlockSize::Large
    } else {
        BlockSize::Small
    }
}

#[derive(Clone)]
struct Execution<'a> {
    engine: &'a Engine,
    list: &'a StepList,
    bindings: &'a [Binding],
    /// One for each binding.
    rows: &'a [RowView],
    ids: SmallVec<EdgeIndices<'a>, 8>,
    edge_ids: EdgeIndices<'a>,
    offsets: Option<Ids<'a>>,
    partition: Option<&'a Partition>,
    edge_count: usize,
    block_size: BlockSize,
    thread_count: usize,
    blocks_per_task: usize,
    /// For each reduction step, a row per chunk and accumulator part. Empty without split rows.
    chunk_states: SmallVec<RowView, 1>,
}

/// Which steps a pass over the blocks runs.
#[derive(Clone, Copy)]
enum Phase<'a> {
    /// Only the reduction at this step index, and the temporaries before it.
    Prepass(usize),
    /// All steps, except the reductions of chunks that a prepass completed.
    Main,
    /// All steps, on whole rows, which are combined with the output.
    Accumulate(&'a Accumulation),
}

impl Execution<'_> {
    fn run_all(&mut self) -> Result<()> {
        let block_count =
            self.partition.map_or(self.edge_count.div_ceil(self.block_size.get()), |partition| {
                partition.blocks.len()
            });
        let Some(partition) = self.partition.filter(|partition| partition.chunk_count > 0) else {
            return self.run_blocks(0..block_count, Phase::Main);
        };
        let (list, _scratch) = (self.list, self.allocate_chunk_states(partition)?);
        let reductions = |is_read_back| {
            let steps = list.steps.iter().enumerate();
            steps.filter_map(move |(index, step)| match &step.kind {
                StepKind::Reduce(reduction) if reduction.is_read_back == is_read_back => {
                    Some((index, reduction))
                }
                _ => None,
            })
        };
        for (index, reduction) in reductions(true) {
            self.run_blocks(0..partition.chunk_count, Phase::Prepass(index))?;
            self.merge_split_rows(&partition.split_rows, index, reduction, None)?;
        }
        self.run_blocks(0..block_count, Phase::Main)?;
        reductions(false).try_for_each(|(index, reduction)| {
            self.merge_split_rows(&partition.split_rows, index, reduction, None)
        })
    }

    /// As [`run_all`](Self::run_all), but combines the last step's results with its output. Each row
    /// of the output is written once, after any rerun with extended range.
    #[inline(never)]
    fn accumulate_all(&self, accumulation: &Accumulation) -> Result<()> {
        let partition = self.partition.expect("a reduction groups its edges");
        let Partition { blocks, chunk_count, split_rows } = partition;
        self.run_blocks(*chunk_count..blocks.len(), Phase::Accumulate(accumulation))?;
        let (engine, last_index) = (self.engine, self.list.steps.len() - 1);
        let last = &self.list.steps[last_index];
        let (width, mut scratch) = (last.layout.out_width, ScratchBuffers::new());
        if split_rows.is_empty() || width == 0 {
            return Ok(());
        }
        let results = engine.allocate_scratch_rows(split_rows.len(), width, &mut scratch)?;
        run_with_fallback(engine, self.list, |list| {
            let mut execution = Execution { list, ..self.clone() };
            let _scratch = execution.allocate_chunk_states(partition)?;
            execution.run_blocks(0..*chunk_count, Phase::Main)?;
            let reduction = list.steps[last_index].get_reduction();
            execution.merge_split_rows(split_rows, last_index, reduction, Some(results))
        })?;
        let out = last.get_reduction().outputs[0].expect("the first part is the result");
        split_rows.iter().enumerate().try_for_each(|(index, split_row)| {
            let out = self.rows[out.index()].skip_rows(split_row.row);
            // SAFETY: `merge_split_rows` wrote this row of `results`, and `verify` checked the width
            // and the row count of the output.
            unsafe { engine.combine_rows(accumulation, results.skip_rows(index), out, 1, width) }
        })
    }

    /// Sets `chunk_states`, and returns the owner of their memory.
    fn allocate_chunk_states(&mut self, partition: &Partition) -> Result<ScratchBuffers> {
        let mut scratch = ScratchBuffers::new();
        for step in &self.list.steps {
            let part_count = match &step.kind {
                StepKind::Reduce(reduction) => reduction.vtable.part_count,
                StepKind::Write(_) => 0,
            };
            self.chunk_states.push(self.engine.allocate_scratch_rows(
                partition.chunk_count * part_count,
                step.layout.out_width,
                &mut scratch,
            )?);
        }
        Ok(scratch)
    }

    fn run_blocks(&self, blocks: Range<usize>, phase: Phase<'_>) -> Result<()> {
        let task_count = blocks.len().div_ceil(self.blocks_per_task);
        parallel::try_for_each(task_count, self.thread_count, |task| {
            let first = blocks.start + task * self.blocks_per_task;
            self.run_task(first..blocks.end.min(first + self.blocks_per_task), phase)
        })
    }

    fn run_task(&self, blocks: Range<usize>, phase: Phase<'_>) -> Result<()> {
        let (engine, max_edges) = (self.engine, self.block_size.get());
        let (mut rows, mut scratch) = (SmallVec::<RowView, 32>::new(), ScratchBuffers::new());
        rows.extend_from_slice_copy(self.rows);
        for (index, binding) in self.bindings.iter().enumerate() {
            if binding.array.is_some() || !self.list.is_used(index) {
                continue;
            }
            rows[index] = match self.list.scratch_donors.get(index) {
                Some(&Some(donor)) => rows[donor],
                _ => engine.allocate_scratch_rows(
                    max_edges.min(self.edge_count),
                    binding.width(),
                    &mut scratch,
                )?,
            };
        }
        let mut buffers = IdBuffers::uninit();
        let _fence = self.rows.iter().any(|rows| rows.exceeds_llc).then(fence_non_temporal_on_drop);
        blocks.into_iter().try_for_each(|index| {
            let ungrouped_block = || EdgeBlock {
                first_row: 0,
                row_count: 0,
                first_position: index * max_edges,
                edge_count: max_edges.min(self.edge_count - index * max_edges),
            };
            let block =
                self.partition.map_or_else(ungrouped_block, |partition| partition.blocks[index]);
            let chunk = self
                .partition
                .is_some_and(|partition| index < partition.chunk_count)
                .then_some(index);
            let mut indices = BlockIndices::new(
                engine.dispatch.cpu,
                block,
                self.offsets,
                chunk.is_some(),
                &mut buffers,
            );
            self.run_block(&mut indices, &rows, chunk, phase)
        })
    }

    fn run_block(
        &self,
        indices: &mut BlockIndices<'_>,
        rows: &[RowView],
        chunk: Option<usize>,
        phase: Phase<'_>,
    ) -> Result<()> {
        let (list, block, offsets) = (self.list, indices.block, indices.offsets);
        let mut inputs = Inputs::new(block.edge_count, 0);
        match self.edge_ids {
            EdgeIndices::Position => inputs.edge_base = block.first_position as u32,
            ids => inputs.edge_ids = indices.select(RowView::NONE, ids).ids,
        }
        let mut steps = list.steps.iter().enumerate();
        while let Some((index, step)) = steps.next() {
            let should_run = match (&step.kind, phase) {
                (StepKind::Write(value), Phase::Prepass(reduction_index)) => {
                    index < reduction_index && self.bindings[value.index()].array.is_none()
                }
                (StepKind::Write(_), Phase::Main) | (_, Phase::Accumulate(_)) => true,
                (StepKind::Reduce(_), Phase::Prepass(reduction_index)) => index == reduction_index,
                (StepKind::Reduce(reduction), Phase::Main) => {
                    !(reduction.is_read_back && chunk.is_some())
                }
            };
            if !should_run || step.layout.out_width == 0 {
                continue;
            }
            let mut select = |binding_index: usize| match self.bindings[binding_index].array {
                Some(_) => indices.select(rows[binding_index], self.ids[binding_index]),
                None => rows[binding_index],
            };
            for (source, operand) in inputs.sources.iter_mut().zip(step.expr.operands()) {
                *source = select(operand.index());
            }
            (inputs.width, inputs.parameter) = (step.layout.width, step.expr.parameter);
            inputs.repeat = step.layout.repeats[step.expr.formula.arity() - 1];
            // SAFETY: `verify` checked every width and row count, and `IndexArray` checked that
            // its ids are below the row counts. Blocks have disjoint edges and output rows, and
            // the steps are in program order, so a value is written before it is read.
            unsafe {
                match &step.kind {
                    StepKind::Write(value) => {
                        let binding_index = value.index();
                        step.evaluate(
                            self.engine,
                            &inputs,
                            RowView {
                                exceeds_llc: rows[binding_index].exceeds_llc,
                                ..select(binding_index)
                            },
                        )?;
                    }
                    StepKind::Reduce(reduction) => {
                        let mut outputs = Outputs { offsets, ..Outputs::single(RowView::NONE) };
                        match chunk {
                            None => self.bind_row_outputs(
                                &mut outputs,
                                reduction,
                                block.first_row,
                                block.row_count,
                            ),
                            Some(chunk) => {
                                self.bind_chunk_outputs(&mut outputs, index, reduction, chunk)
                            }
                        }
                        match phase {
                            _ if let (Some(fused), None) = (reduction.fused_map, chunk) => {
                                let Some((_, Step { kind: StepKind::Write(value), .. })) =
                                    steps.next()
                                else {
                                    unreachable!("the next step is the map")
                                };
                                let mapped =
                                    RowView { exceeds_llc: false, ..select(value.index()) };
                                fused.run(
                                    self.engine,
                                    (inputs, step.expr.formula.arity()),
                                    outputs,
                                    mapped,
                                )
                            }
                            Phase::Accumulate(accumulation) => step.accumulate(
                                self.engine,
                                reduction,
                                accumulation,
                                &inputs,
                                &outputs,
                            ),
                            _ => step.reduce(self.engine, reduction, &inputs, &outputs),
                        }?;
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn bind_row_outputs(
        &self,
        outputs: &mut Outputs,
        reduction: &ReduceStep,
        first_row: usize,
        row_count: usize,
    ) {
        (outputs.row_count, outputs.epilogue) = (row_count, reduction.epilogue);
        for (output, value) in
            outputs.arrays.iter_mut().zip(&reduction.outputs[..reduction.vtable.part_count])
        {
            if let Some(value) = value {
                *output = self.rows[value.index()].skip_rows(first_row);
                output.exceeds_llc &= !reduction.is_read_back;
            }
        }
    }

    fn bind_chunk_outputs(
        &self,
        outputs: &mut Outputs,
        step: usize,
        reduction: &ReduceStep,
        chunk: usize,
    ) {
        let part_count = reduction.vtable.part_count;
        (outputs.row_count, outputs.epilogue.is_partial) = (1, true);
        for (part, output) in outputs.arrays[..part_count].iter_mut().enumerate() {
            *output = self.chunk_states[step].skip_rows(chunk * part_count + part);
            if reduction.vtable.has_argmax && part == part_count - 1 {
                (output.element_size, output.is_argmax) = (size_of::<u32>() as u8, true);
            }
        }
    }

    /// `results`, which has a row for each of `split_rows`, replaces the first output if it is given.
    fn merge_split_rows(
        &self,
        split_rows: &[SplitRow],
        step: usize,
        reduction: &ReduceStep,
        results: Option<RowView>,
    ) -> Result<()> {
        const SPLIT_ROWS_PER_TASK: usize = 64;
        let (engine, Step { expr, layout, .. }) = (self.engine, &self.list.steps[step]);
        let merge = reduction.vtable.get_loops(engine.dtype_vtable.compute).merge;
        parallel::try_for_each(
            split_rows.len().div_ceil(SPLIT_ROWS_PER_TASK),
            self.thread_count,
            |task| {
                (task * SPLIT_ROWS_PER_TASK..split_rows.len())
                    .take(SPLIT_ROWS_PER_TASK)
                    .try_for_each(|index| {
                        let split_row = &split_rows[index];
                        let states = self.chunk_states[step]
                            .skip_rows(split_row.first_chunk * reduction.vtable.part_count);
                        let inputs = Inputs::new(split_row.edge_count, 0)
                            .with_single_operand(states, layout.out_width);
                        let inputs = Inputs {
                            repeat: self.block_size.get(),
                            parameter: expr.parameter,
                            ..inputs
                        };
                        let mut outputs = Outputs::single(RowView::NONE);
                        self.bind_row_outputs(&mut outputs, reduction, split_row.row, 1);
                        if let Some(results) = results {
                            outputs.arrays[0] = results.skip_rows(index);
                        }
                        outputs.arrays.iter_mut().for_each(|output| output.exceeds_llc = false);
                        // SAFETY: `run_blocks` wrote the state of every chunk, and only this task
                        // accesses this row.
                        unsafe { engine.run_with_output_conversion(merge, &inputs, &outputs) }
                    })
            },
        )
    }
}
