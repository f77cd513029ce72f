//! The steps of a pass, with their broadcast layouts and their loops selected.

use smallvec::SmallVec;

use super::engine::Engine;
use super::fusion::FusedMap;
use super::layout::{Layout, OUT};
use super::loops::{Access, AccumulatorVTable, Epilogue, LoopKind, LoopVariants, MAX_PARTS};
use super::scratch_reuse::find_scratch_donors;
use crate::float_env::RangeErrors;
use crate::graph::program::{self, Binding, Expr, Pass, Reduction, StepFormula, Target, Value};
use crate::graph::topology::IndexSource;
use crate::ops::binary::shared::Identity;
use crate::ops::formula::MAX_OPERANDS;

/// From this length on, a weighted sum for each head is faster than permuting the weights of several.
const MIN_SEPARATE_HEAD_VECTORS: usize = 4;

#[derive(Clone)]
pub struct Step {
    pub expr: Expr,
    pub layout: Layout,
    pub sddmm: Option<&'static LoopVariants>,
    pub sddmm_dot: Option<&'static LoopVariants>,
    pub kind: StepKind,
    /// Whether the specialization, if there is one, has a loop that evaluates `expr`.
    pub has_loops: bool,
}

#[derive(Clone)]
pub enum StepKind {
    /// Writes one row per edge (SDDMM).
    Write(Value),
    /// Writes one row per group of edges (SpMM).
    Reduce(ReduceStep),
}

#[derive(Clone)]
pub struct ReduceStep {
    pub vtable: &'static AccumulatorVTable,
    pub fused: Option<&'static LoopVariants>,
    /// Runs this step and the next, except on the chunks of split rows.
    pub fused_map: Option<FusedMap>,
    pub outputs: [Option<Value>; MAX_PARTS],
    pub epilogue: Epilogue,
    /// A later step reads the result, so split rows must be merged first.
    pub is_read_back: bool,
}

impl Step {
    #[inline]
    pub fn new(engine: &Engine, pass: &Pass, step: &program::Step) -> Self {
        let (mut expr, out) = (step.expr.clone(), &pass.binding(step.target.first_value()).shape);
        let create_layout = |expr: &Expr| {
            let mut shapes = [&out[..]; MAX_OPERANDS];
            for (shape, &operand) in shapes.iter_mut().zip(expr.operands()) {
                *shape = &pass.binding(operand).shape;
            }
            Layout::new(&shapes[..expr.formula.arity()], out)
        };
        let mut layout = create_layout(&expr);
        // Loops can broadcast only their last operand.
        if expr.formula.commutes() && layout.repeats[0] > layout.repeats[1] {
            expr.operands.swap(0, 1);
            layout = create_layout(&expr);
        }
        let (mut spmm, mut is_fused) = (None, false);
        let kind = match step.target {
            Target::Write(value) => StepKind::Write(value),
            Target::Reduce(Reduction { accumulator: vtable, outputs, empty_value, is_mean }) => {
                // With one column, the SpMV loop is faster: it vectorizes across edges.
                let is_scalar = layout.out_width == 1
                    && vtable.get_loops(engine.dtype_vtable.compute).spmv.is_some();
                spmm = engine.find_loop(LoopKind::Spmm(vtable.accumulator), &expr.formula);
                let fused =
                    spmm.filter(|loops| !layout.has_sum() && (loops.has_fast_spmv || !is_scalar));
                is_fused = fused.is_some();
                let head_len = layout.repeats[expr.formula.arity() - 1];
                if fused.is_some_and(|loops| loops.get(Access::Splat).is_some())
                    && (MIN_SEPARATE_HEAD_VECTORS * engine.lane_count()..layout.width)
                        .contains(&head_len)
                {
                    layout.split_heads(head_len);
                }
                let epilogue = Epilogue { empty_value, is_mean, is_partial: false };
                StepKind::Reduce(ReduceStep {
                    vtable,
                    fused,
                    fused_map: None,
                    outputs,
                    epilogue,
                    is_read_back: false,
                })
            }
        };
        let find = |kind| if is_fused { None } else { engine.find_loop(kind, &expr.formula) };
        let (sddmm, sddmm_dot) = (find(LoopKind::Sddmm), find(LoopKind::SddmmDot));
        let is_intermediate = |value: &Value| pass.binding(*value).array.is_none();
        let has_loops = match kind {
            _ if layout.width == 0 || sddmm.is_some() => true,
            // A block function is the fastest loop for contiguous rows.
            StepKind::Write(out)
                if matches!(expr.formula, StepFormula::Compiled(_))
                    && layout.is_elementwise()
                    && expr.operands().iter().chain([&out]).all(is_intermediate) =>
            {
                true
            }
            StepKind::Reduce(_) if !layout.has_sum() => spmm.is_some(),
            // The dtype has its own loops that copy and sum.
            _ => expr.formula.is::<Identity>() || layout.repeats[OUT] > 1 && sddmm_dot.is_some(),
        };
        Self { expr, layout, sddmm, sddmm_dot, kind, has_loops }
    }

    /// Panics unless the step is a reduction.
    pub fn get_reduction(&self) -> &ReduceStep {
        match &self.kind {
            StepKind::Reduce(reduction) => reduction,
            StepKind::Write(_) => unreachable!("the step is a reduction"),
        }
    }
}

/// The steps of a pass, which run on one block of edges after another.
#[derive(Clone)]
pub struct StepList {
    /// The edge order.
    pub group_by: IndexSource,
    pub steps: SmallVec<Step, 1>,
    /// For each binding of the pass, whether a step reads it or writes it per edge.
    is_used: SmallVec<bool, 32>,
    /// See [`find_scratch_donors`].
    pub scratch_donors: Vec<Option<usize>>,
    /// The floating-point errors that require a rerun with extended-range accumulators.
    pub fallback_triggers: RangeErrors,
}

impl StepList {
    #[inline]
    pub fn new(engine: &Engine, pass: &Pass, group_by: IndexSource) -> Self {
        let mut list = Self {
            group_by,
            steps: SmallVec::with_capacity(pass.steps.len()),
            is_used: std::iter::repeat_n(false, pass.bindings.len()).collect(),
            scratch_donors: find_scratch_donors(pass),
            fallback_triggers: RangeErrors::NONE,
        };
        for step in &pass.steps {
            let written = if let Target::Write(value) = &step.target { Some(value) } else { None };
            for value in step.expr.operands().iter().chain(written) {
                list.is_used[value.index()] = true;
            }
            list.steps.push(Step::new(engine, pass, step));
        }
        for (index, pair) in pass.steps.array_windows().enumerate() {
            if let StepKind::Reduce(reduction) = &mut list.steps[index].kind
                && let Some(fused_map) = FusedMap::new(engine, pass, pair)
            {
                reduction.fused_map = Some(fused_map);
                list.steps[index + 1].has_loops = true;
            }
        }
        for step in &mut list.steps {
            let StepKind::Reduce(reduction) = &mut step.kind else { continue };
            if let Some((_, triggers)) = reduction.vtable.get_fallback(engine.dtype()) {
                list.fallback_triggers = list.fallback_triggers | triggers;
            }
            let get_location = |binding: &Binding| binding.array.map(|(location, _)| location);
            let is_read = |location| {
                let mut bindings = pass.bindings.iter().enumerate();
                bindings.any(|(index, binding)| {
                    list.is_used[index] && get_location(binding) == location
                })
            };
            reduction.is_read_back = pass.steps.len() > 1
                && reduction
                    .outputs
                    .iter()
                    .flatten()
                    .any(|&out| is_read(get_location(pass.binding(out))));
        }
        list
    }

    /// Whether a step reads binding `index`, or writes it per edge.
    #[inline]
    pub fn is_used(&self, index: usize) -> bool {
        self.is_used[index]
    }

    /// These steps with extended-range accumulators, which take the generic path.
    #[cold]
    pub fn with_fallback_accumulators(&self, engine: &Engine) -> Self {
        let mut list = Self { fallback_triggers: RangeErrors::NONE, ..self.clone() };
        for step in &mut list.steps {
            if let StepKind::Reduce(reduction) = &mut step.kind
                && let Some((fallback, _)) = reduction.vtable.get_fallback(engine.dtype())
            {
                (reduction.vtable, reduction.fused, reduction.fused_map) = (fallback, None, None);
            }
        }
        list
    }
}
