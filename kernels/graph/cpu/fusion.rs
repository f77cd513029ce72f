//! Finds the pairs of steps that one [`reduce_map`] loop runs, and stages their operands.

use std::any::TypeId;

use super::engine::Engine;
use super::evaluate::ScratchBuffers;
use super::loops::{Inputs, LoopFn, Outputs, RowView, reduce_map};
use crate::Result;
use crate::graph::accumulators::Plain;
use crate::graph::formulas::{DivideOrZero, MaskedShift, SoftmaxGradient};
use crate::graph::program::{ElementKind, Pass, Step, Target};
use crate::ops::binary::shared::{Divide, Identity, Minus, Multiply};
use crate::ops::formula::{Compute, Formula, FormulaId};
use crate::ops::reducers::Reducer;
use crate::ops::reducers::built_in::{Max, Sum};

/// A reduction's formula and accumulator, the next step's formula, and their loops for f32 and f64.
struct Pattern {
    formulas: [FormulaId<'static>; 2],
    accumulator: TypeId,
    loops: [LoopFn; 2],
}

impl Pattern {
    const fn new<Term: Formula, R: Reducer, Map: Formula>() -> Self {
        assert!(Map::ARITY == Term::ARITY + 1);
        Self {
            formulas: [FormulaId::of::<Term>(), FormulaId::of::<Map>()],
            accumulator: TypeId::of::<Plain<R>>(),
            loops: [reduce_map::<Term, R, Map, f32>, reduce_map::<Term, R, Map, f64>],
        }
    }
}

/// The steps of a softmax on either side of its exponentials, and those of its gradient. They read
/// only the compute dtype, so both paths share them.
static PATTERNS: [Pattern; 5] = [
    Pattern::new::<Identity, Max, Minus>(),
    Pattern::new::<Identity, Max, MaskedShift>(),
    Pattern::new::<Identity, Sum, Divide>(),
    Pattern::new::<Identity, Sum, DivideOrZero>(),
    Pattern::new::<Multiply, Sum, SoftmaxGradient>(),
];

/// The loop that runs a reduction and the next step on whole rows.
#[derive(Clone, Copy)]
pub struct FusedMap {
    run: LoopFn,
    /// Whether anything but the next step reads the reduction's result.
    pub stores_result: bool,
}

/// Whether steps on rows of `width` columns can be fused.
#[inline]
pub fn is_fusable_width(engine: &Engine, width: usize) -> bool {
    (1..=engine.lane_count()).contains(&width)
}

impl FusedMap {
    /// `None` unless `map` takes the operands and then the result of `reduce`, with no broadcasting.
    pub fn new(engine: &Engine, pass: &Pass, [reduce, map]: &[Step; 2]) -> Option<Self> {
        let (Target::Reduce(reduction), Target::Write(mapped)) = (reduce.target, map.target) else {
            return None;
        };
        let pattern = PATTERNS.iter().find(|pattern| {
            pattern.formulas == [reduce.expr.formula.id(), map.expr.formula.id()]
                && pattern.accumulator == reduction.accumulator.accumulator
        })?;
        let (&result, operands) = map.expr.operands().split_last()?;
        let written = pass.binding(reduce.target.first_value());
        let mut values = map.expr.operands().iter().chain([&mapped]);
        let is_match = operands == reduce.expr.operands()
            && !reduction.is_mean
            && pass.binding(result).array == written.array
            && written.array?.0.element_kind == ElementKind::Computed
            && is_fusable_width(engine, written.width())
            && values.all(|&value| pass.binding(value).shape == written.shape);
        let run = match engine.dtype_vtable.compute {
            Compute::F32 => pattern.loops[0],
            Compute::F64 => pattern.loops[1],
            Compute::I32 | Compute::I64 => return None,
        };
        is_match.then_some(Self { run, stores_result: true })
    }

    /// Writes the reduction to `outputs` and the next step to `mapped`.
    ///
    /// # Safety
    /// The arguments must be valid for the two steps. `inputs` has the reduction's `arity` operands.
    pub unsafe fn run(
        &self,
        engine: &Engine,
        (mut inputs, arity): (Inputs, usize),
        mut outputs: Outputs,
        mapped: RowView,
    ) -> Result<()> {
        let (template, width, mut scratch) = (inputs, inputs.width, ScratchBuffers::new());
        let padding_rows =
            if width.is_power_of_two() { 0 } else { engine.lane_count().div_ceil(width) };
        let mut make_contiguous = |rows: RowView| {
            let row_count = template.edge_count + padding_rows;
            (padding_rows > 0 || !engine.is_contiguous_compute(rows, width))
                .then(|| engine.allocate_scratch_rows(row_count, width, &mut scratch))
                .transpose()
        };
        for source in &mut inputs.sources[..arity] {
            let Some(staged) = make_contiguous(*source)? else { continue };
            // SAFETY: `staged` has a row for each edge and the padding, and the caller guarantees `source`.
            unsafe {
                engine.copy(&template, *source, staged, width, 1);
                // Stale padding could raise the overflow flag.
                let padding = staged.skip_rows(template.edge_count);
                padding.base.write_bytes(0, padding_rows * staged.stride as usize);
            }
            *source = staged;
        }
        let staged = make_contiguous(mapped)?;
        outputs.arrays[1] = staged.unwrap_or(mapped);
        if !self.stores_result {
            outputs.arrays[0] = RowView::NONE;
        }
        // SAFETY: the operands and the mapped rows are now contiguous and of the compute dtype, and
        // `new` checked that the results have that dtype.
        unsafe {
            (self.run)(engine.dispatch.cpu, &inputs, &outputs);
            if let Some(staged) = staged {
                engine.copy(&template, staged, mapped, width, 1);
            }
        }
        Ok(())
    }
}
