//! The backward pass of max and min as a scatter by argmax. It costs one step per output element
//! rather than one per edge, which is far less on a dense graph.

use num_traits::AsPrimitive;

use super::arrays::HostArrays;
use super::engine::Engine;
use super::loops::RowView;
use crate::graph::formulas::MaskByArgmax;
use crate::graph::program::{Pass, Step, Target, Value};
use crate::graph::topology::{Ids, Topology};
use crate::tensor::scratch::Scratch;
use crate::{DType, Result, parallel};

/// Each column has a single writer, which sums in f64 and in row order.
const COLUMNS_PER_TASK: usize = 8;

/// With a lower mean degree, a pass over the edges is faster.
const MIN_MEAN_DEGREE: usize = 32;

/// A step that adds each element of `grad_out` to the row of `gradient` that its argmax edge reads.
pub struct ArgmaxScatter {
    /// `grad_out`, the argmax and `gradient`.
    values: [Value; 3],
    /// Those of `grad_out` and of `gradient`.
    row_counts: [usize; 2],
}

impl ArgmaxScatter {
    /// `None` unless `step` is such a sum, and a scatter is faster. It may not be with more threads
    /// than tasks, but results must not depend on the thread count.
    #[inline]
    pub fn new(dtype: DType, topology: &Topology<'_>, pass: &Pass, step: &Step) -> Option<Self> {
        if !step.expr.formula.is::<MaskByArgmax>() || !matches!(dtype, DType::F32 | DType::F64) {
            return None;
        }
        let Target::Reduce(reduction) = step.target else { return None };
        let values = [step.expr.operands[0], step.expr.operands[1], reduction.outputs[0]?];
        let [grad_out, argmax, gradient] = values.map(|value| pass.binding(value));
        let row_counts =
            [grad_out.index_source()?, pass.group_by].map(|source| topology.row_count(source));
        let is_scatter = argmax.index_source() == grad_out.index_source()
            && argmax.shape == grad_out.shape
            && gradient.shape == grad_out.shape;
        let is_faster = topology.edge_count / MIN_MEAN_DEGREE >= row_counts[0].max(row_counts[1]);
        (is_scatter && is_faster).then_some(Self { values, row_counts })
    }

    /// # Safety
    /// `arrays` must be those of the verified program of `pass`, which `self` was created from.
    pub unsafe fn run(
        &self,
        engine: &Engine,
        pass: &Pass,
        topology: &Topology<'_>,
        arrays: &HostArrays<'_>,
    ) -> Result<()> {
        let scatter = if engine.dtype() == DType::F32 { scatter::<f32> } else { scatter::<f64> };
        let ids =
            topology.index_array(pass.group_by).expect("a reduction has an index array").ids()?;
        let rows = self.values.map(|value| arrays.get_rows(pass.binding(value)));
        let width = pass.binding(self.values[0]).width();
        parallel::try_for_each(width.div_ceil(COLUMNS_PER_TASK), engine.thread_count(), |task| {
            let first_column = task * COLUMNS_PER_TASK;
            let rows = rows.map(|rows| rows.skip_columns(first_column));
            // SAFETY: `new` checked the dtype and that the widths are equal, the ids are below the
            // row count of their index array, and tasks write disjoint columns.
            unsafe {
                scatter(rows, self.row_counts, COLUMNS_PER_TASK.min(width - first_column), ids)
            }
        })
    }
}

/// # Safety
/// `grad_out` and `argmax` must have `row_count` rows, and `gradient` `gradient_row_count`, each of
/// `column_count` elements. `gradient` must not overlap them, and `ids` must be below its row count.
unsafe fn scatter<T: AsPrimitive<f64>>(
    [grad_out, argmax, gradient]: [RowView; 3],
    [row_count, gradient_row_count]: [usize; 2],
    column_count: usize,
    ids: Ids<'_>,
) -> Result<()>
where
    f64: AsPrimitive<T>,
{
    let get_address = |rows: RowView, row: usize| rows.skip_rows(row).base;
    let memory = Scratch::new(gradient_row_count, size_of::<[f64; COLUMNS_PER_TASK]>())?;
    // SAFETY: `memory` was allocated for `gradient_row_count` rows of `sums`. Array accesses stay
    // within each row count and `column_count`, which the caller guarantees.
    unsafe {
        let sums = std::slice::from_raw_parts_mut(
            memory.start().cast::<[f64; COLUMNS_PER_TASK]>(),
            gradient_row_count,
        );
        sums.fill([0.0; COLUMNS_PER_TASK]);
        for row in 0..row_count {
            let (row_gradient, edge_ids) =
                (get_address(grad_out, row).cast::<T>(), get_address(argmax, row).cast::<u32>());
            (0..column_count).for_each(|column| {
                // Skips `NO_ARGMAX` of empty rows, and out-of-range ids from another graph.
                let edge = edge_ids.add(column).read() as usize;
                if edge < ids.len() {
                    sums[ids.get(edge)][column] += row_gradient.add(column).read().as_();
                }
            });
        }
        for (row, sums) in sums.iter().enumerate() {
            let destination = get_address(gradient, row).cast::<T>();
            (0..column_count).for_each(|column| destination.add(column).write(sums[column].as_()));
        }
    }
    Ok(())
}
