//! Reduces narrow rows by an unsorted index without sorting it, for any dtype and reducer.
//!
//! Each chunk of the rows is reduced into a table of its own, and the tables are merged in order.
//!
//! Graphs mostly use the sorted path, since later calls reuse the sort. The exception is a scalar
//! message with an edge operand, which sorted edges would read at random. The choice never depends on
//! whether a sort is cached, because a call must give the same bits each time.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::arrays::HostArrays;
use super::block_indices::{BlockIndices, IdBuffers};
use super::engine::Engine;
use super::evaluate::ScratchBuffers;
use super::loops::{
    Epilogue, Inputs, MAX_SCATTER_WIDTH, Outputs, RowView, ScatterBlock, ScatterLoops,
};
use super::run::run_steps;
use super::step::{Step, StepList};
use crate::float_env::{RangeErrors, detect_range_errors};
use crate::graph::accumulation::Accumulation;
use crate::graph::program::{self, ElementKind, Pass, Reduction, Target};
use crate::graph::reduction::SUM;
use crate::graph::topology::{BlockSize, EdgeBlock, EdgeIndices, IndexSource, Topology};
use crate::ops::binary::shared::Identity;
use crate::ops::formula::{Compute, MAX_OPERANDS};
use crate::parallel::sizes::MIN_SCATTER_PREFETCH_BYTES;
use crate::tensor::index::IndexBits;
use crate::tensor::scratch::Scratch;
use crate::{Error, Result, parallel};

/// These minimums amortize the cost of a chunk's table.
const MIN_CHUNK_ROWS: usize = 1 << 16;
const MIN_ROWS_PER_GROUP: usize = 4;
const MAX_CHUNKS: usize = 16;

const BLOCK_ROWS: usize = BlockSize::Large.get();
/// For the merge and the epilogue.
const GROUPS_PER_TASK: usize = 16 * BLOCK_ROWS;

/// A pass that reduces the rows of each segment, or the scalar messages of each node.
pub struct Scatter {
    loops: &'static ScatterLoops,
    /// Evaluates the messages. `None` if they are the rows of the only operand.
    step: Option<Box<Step>>,
    reduction: Reduction,
}

impl Scatter {
    /// `None` unless `pass` is such a reduction, of narrow rows by an unsorted index.
    #[inline]
    pub fn new(engine: &Engine, topology: &Topology<'_>, pass: &Pass) -> Option<Self> {
        let [program::Step { expr, target: target @ Target::Reduce(reduction) }] = &pass.steps[..]
        else {
            return None;
        };
        let (groups, edge_count) = (topology.index_array(pass.group_by)?, topology.edge_count);
        let is_large = edge_count >= 2 * MIN_CHUNK_ROWS.max(groups.row_count);
        if groups.is_sorted() || !(topology.is_segments() || is_large) {
            return None;
        }
        let loops = reduction.accumulator.get_loops(engine.dtype_vtable.compute).scatter?;
        let (first, out) = (pass.binding(expr.operands[0]), pass.binding(target.first_value()));
        let is_copy = expr.formula.is::<Identity>()
            && first.index_source() == Some(IndexSource::Edge)
            && first.shape == out.shape
            && first.array.is_some_and(|(array, _)| array.element_kind != ElementKind::Argmax);
        let mut operands = expr.operands().iter().map(|&operand| pass.binding(operand));
        let is_narrow = match topology.is_segments() {
            true => is_copy && (1..=MAX_SCATTER_WIDTH / loops.part_count).contains(&out.width()),
            false => {
                out.width() == 1
                    && operands.clone().all(|operand| operand.width() == 1)
                    && operands.any(|operand| operand.index_source() == Some(IndexSource::Edge))
            }
        };
        let create_step = || {
            let target = Target::Write(target.first_value());
            Box::new(Step::new(engine, pass, &program::Step { expr: expr.clone(), target }))
        };
        is_narrow.then(|| Self { loops, step: (!is_copy).then(create_step), reduction: *reduction })
    }

    /// # Safety
    /// As for [`run_steps`], and `self` must be created from `pass`.
    pub unsafe fn run(
        &self,
        engine: &Engine,
        pass: &Pass,
        topology: &Topology<'_>,
        arrays: &HostArrays<'_>,
        accumulation: Option<&Accumulation>,
    ) -> Result<()> {
        let index_array = topology.index_array(pass.group_by).expect("`new` found it");
        let (ids, id_bound) = index_array.get_unchecked_ids()?;
        let groups = Groups {
            engine,
            ids,
            id_bound,
            count: index_array.row_count,
            min_chunk_count: if topology.is_segments() { 1 } else { 2 },
            has_invalid_id: AtomicBool::new(false),
        };
        let program::Step { expr, target } = &pass.steps[0];
        let mut operands;
        let values = match &self.step {
            None => Values::Rows(arrays.get_rows(pass.binding(expr.operands[0]))),
            Some(step) => {
                let rows = arrays.get_pass_rows(pass, topology);
                let order = topology.get_edge_order(IndexSource::Edge, 1)?;
                operands = [(RowView::NONE, EdgeIndices::Position); MAX_OPERANDS];
                for (operand, &value) in operands.iter_mut().zip(step.expr.operands()) {
                    let index_source = pass.binding(value).index_source();
                    let ids = order.ids(index_source.expect("a single step reads arrays"))?;
                    *operand = (rows[value.index()], ids);
                }
                Values::Messages { step, operands: &operands }
            }
        };
        let Reduction { accumulator, outputs, empty_value, is_mean } = self.reduction;
        let width = pass.binding(target.first_value()).width();
        let fallback = accumulator.get_fallback(engine.dtype());
        let triggers = fallback.map_or(RangeErrors::NONE, |(_, triggers)| triggers);
        // SAFETY: `verify` checked the rows and widths of the operands.
        let (table, errors) = detect_range_errors(triggers, || unsafe {
            groups.reduce(self.loops, &values, engine.compute_size(), width)
        });
        let table = table?;
        let empty_value = accumulation.map_or(empty_value, |accumulation| accumulation.identity);
        let needs_counts = is_mean
            || accumulator.identity.is_some_and(|identity| identity != empty_value)
                // SAFETY: the table has `width` states for each group.
                && unsafe { (self.loops.has_initial_state)(table.rows.base, groups.count * width) };
        let counts = needs_counts.then(|| groups.count_rows()).transpose()?;
        if errors != RangeErrors::NONE || groups.has_invalid_id.load(Relaxed) {
            drop((table, counts));
            // The sorted path has accumulators of extended range, and reports an invalid id.
            let steps = StepList::new(engine, pass, pass.group_by);
            // SAFETY: `steps` is lowered from `pass`, and no output has been written.
            return unsafe { run_steps(engine, &steps, pass, topology, arrays, accumulation) };
        }

        let counts = counts.as_ref().map_or(RowView::NONE, |counts| counts.rows);
        let parts = outputs
            .map(|part| part.map_or(RowView::NONE, |part| arrays.get_rows(pass.binding(part))));
        let epilogue = Epilogue { empty_value, is_mean, is_partial: false };
        groups.for_each_block(&|block| {
            let skip_groups = |rows: RowView| rows.skip_rows(block.start);
            let mut inputs = Inputs::new(0, width);
            (inputs.sources[0], inputs.sources[1]) = (skip_groups(table.rows), skip_groups(counts));
            let mut outputs =
                Outputs { row_count: block.len(), epilogue, ..Outputs::single(RowView::NONE) };
            outputs.arrays = parts.map(skip_groups);
            // SAFETY: the table, the counts and the outputs have a row for each group, and blocks are
            // disjoint. The caller guarantees that an accumulated output is initialized.
            unsafe {
                let Some(accumulation) = accumulation else {
                    return engine.run_with_output_conversion(self.loops.finish, &inputs, &outputs);
                };
                let mut scratch = ScratchBuffers::new();
                let results = engine.allocate_scratch_rows(block.len(), width, &mut scratch)?;
                let out = std::mem::replace(&mut outputs.arrays[0], results);
                (self.loops.finish)(engine.dispatch.cpu, &inputs, &outputs);
                engine.combine_rows(accumulation, results, out, block.len(), width)
            }
        })
    }
}

/// The rows to reduce.
enum Values<'a> {
    Rows(RowView),
    /// The results of `step`, which has one column.
    Messages {
        step: &'a Step,
        operands: &'a [(RowView, EdgeIndices<'a>)],
    },
}

impl Values<'_> {
    /// Writes the rows of `block`, in the compute dtype.
    ///
    /// # Safety
    /// The arrays must have the rows that `block` selects, and `output` must have as many.
    unsafe fn write_block(
        &self,
        engine: &Engine,
        block: EdgeBlock,
        width: usize,
        output: RowView,
    ) -> Result<()> {
        let mut inputs = Inputs::new(block.edge_count, width);
        match self {
            Self::Rows(rows) => {
                // SAFETY: the caller guarantees the rows of both arrays.
                unsafe {
                    engine.copy(&inputs, rows.skip_rows(block.first_position), output, width, 1)
                };
                Ok(())
            }
            Self::Messages { step, operands } => {
                let mut buffers = IdBuffers::uninit();
                let mut indices =
                    BlockIndices::new(engine.dispatch.cpu, block, None, false, &mut buffers);
                for (source, &(rows, ids)) in inputs.sources.iter_mut().zip(*operands) {
                    *source = indices.select(rows, ids);
                }
                (inputs.parameter, inputs.edge_base) =
                    (step.expr.parameter, block.first_position as u32);
                // SAFETY: the caller guarantees the rows of the operands and of `output`.
                unsafe { step.evaluate(engine, &inputs, output) }
            }
        }
    }
}

/// A row of states for each group.
struct Table {
    rows: RowView,
    _memory: Scratch,
}

/// The group of each row.
struct Groups<'a> {
    engine: &'a Engine,
    ids: IndexBits<'a>,
    /// Valid ids are below it. It is at most `count`.
    id_bound: usize,
    count: usize,
    /// A graph has at least two chunks, since its sorted path is parallel.
    min_chunk_count: usize,
    /// Once it is set, a table may lack some rows.
    has_invalid_id: AtomicBool,
}

impl Groups<'_> {
    /// # Safety
    /// `values` must have `width` elements for each id. They must be of the value type of `loops`,
    /// which has `value_size` bytes, or else of the call's narrower dtype.
    unsafe fn reduce(
        &self,
        loops: &ScatterLoops,
        values: &Values<'_>,
        value_size: usize,
        width: usize,
    ) -> Result<Table> {
        let row_count = self.ids.len();
        let min_chunk_rows = MIN_CHUNK_ROWS.max(MIN_ROWS_PER_GROUP * loops.part_count * self.count);
        let chunk_count = (row_count / min_chunk_rows).clamp(self.min_chunk_count, MAX_CHUNKS);
        let allocate_table = || {
            let memory = Scratch::new(self.count, width * loops.state_size)
                .map_err(|_| Error::OutOfMemory { shape: vec![self.count, width] })?;
            let rows = RowView::contiguous(memory.start(), width, loops.state_size);
            let exceeds_l2 = self.count * width * loops.state_size > MIN_SCATTER_PREFETCH_BYTES;
            Ok(Table { rows: RowView { exceeds_l2, ..rows }, _memory: memory })
        };
        let first = allocate_table()?;
        let others: Vec<_> = (1..chunk_count).map(|_| allocate_table()).collect::<Result<_>>()?;
        let thread_count = if others.is_empty() { 1 } else { self.engine.thread_count() };
        parallel::try_for_each(chunk_count, thread_count, |chunk| {
            let table = if chunk == 0 { first.rows } else { others[chunk - 1].rows };
            let rows = chunk * row_count / chunk_count..(chunk + 1) * row_count / chunk_count;
            // SAFETY: only this task accesses `table`, which has `width` states for each group. The
            // caller guarantees `values`.
            unsafe {
                (loops.start)(table.base, self.count * width);
                self.add_rows(loops, table, values, value_size, width, rows)
            }
        })?;
        if !others.is_empty() {
            self.for_each_block(&|block| {
                let get_address = |table: &Table| table.rows.skip_rows(block.start).base;
                for other in &others {
                    // SAFETY: every table has the states of `block`, and blocks are disjoint.
                    unsafe {
                        (loops.merge)(get_address(&first), get_address(other), block.len() * width)
                    };
                }
                Ok(())
            })?;
        }
        Ok(first)
    }

    /// # Safety
    /// As for [`reduce`](Self::reduce), and `table` must have `width` states for each group.
    unsafe fn add_rows(
        &self,
        loops: &ScatterLoops,
        table: RowView,
        values: &Values<'_>,
        value_size: usize,
        width: usize,
        rows: Range<usize>,
    ) -> Result<()> {
        let (engine, mut scratch) = (self.engine, ScratchBuffers::new());
        let (staged, is_in_place) = match *values {
            Values::Rows(rows) if usize::from(rows.element_size) == value_size => (rows, true),
            _ => (engine.allocate_scratch_rows(BLOCK_ROWS, width, &mut scratch)?, false),
        };
        for first_row in rows.clone().step_by(BLOCK_ROWS) {
            let row_count = BLOCK_ROWS.min(rows.end - first_row);
            if !is_in_place {
                let (first_position, edge_count) = (first_row, row_count);
                let block = EdgeBlock { first_row: 0, row_count: 0, first_position, edge_count };
                // SAFETY: the caller guarantees these rows of `values`, and `staged` has as many.
                unsafe { values.write_block(engine, block, width, staged) }?;
            }
            let values = staged.skip_rows(if is_in_place { first_row } else { 0 });
            let ids = match self.ids {
                IndexBits::U32(ids) => IndexBits::U32(&ids[first_row..]),
                IndexBits::U64(ids) => IndexBits::U64(&ids[first_row..]),
            };
            let mut column = 0;
            while column < width {
                let candidates = loops.add[..width - column].iter().zip(1..width - column + 1);
                let (add, column_count) = (candidates.rev())
                    .find_map(|(add, column_count)| Some(((*add)?, column_count)))
                    .expect("there is a loop for one column");
                let (table, values) = (table.skip_columns(column), values.skip_columns(column));
                let block = ScatterBlock {
                    table,
                    values,
                    ids,
                    id_bound: self.id_bound,
                    has_invalid_id: &self.has_invalid_id,
                    first_row: first_row as u32,
                    row_count,
                };
                // SAFETY: `id_bound` is at most the group count, and both arrays have `column_count`
                // more columns.
                unsafe { add(&block) };
                column += column_count;
            }
        }
        Ok(())
    }

    /// A `u32` for each group. It is a wrapping sum of ones in i32.
    fn count_rows(&self) -> Result<Table> {
        static ONE: i32 = 1;
        let ones = RowView::contiguous((&raw const ONE).cast_mut().cast(), 0, size_of::<i32>());
        let loops = SUM.get_loops(Compute::I32).scatter.expect("a sum has scatter loops");
        // SAFETY: `ones` has stride 0, so each of its rows is `ONE`.
        unsafe { self.reduce(loops, &Values::Rows(ones), size_of::<i32>(), 1) }
    }

    /// Calls `visit` in parallel, with disjoint ranges of at most [`BLOCK_ROWS`] groups.
    fn for_each_block(&self, visit: &(dyn Fn(Range<usize>) -> Result<()> + Sync)) -> Result<()> {
        let task_count = self.count.div_ceil(GROUPS_PER_TASK);
        let thread_count = if task_count > 1 { self.engine.thread_count() } else { 1 };
        parallel::try_for_each(task_count, thread_count, |task| {
            let end = self.count.min((task + 1) * GROUPS_PER_TASK);
            let mut starts = (task * GROUPS_PER_TASK..end).step_by(BLOCK_ROWS);
            starts.try_for_each(|start| visit(start..end.min(start + BLOCK_ROWS)))
        })
    }
}
