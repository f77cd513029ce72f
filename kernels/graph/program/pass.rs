//! One pass over the edges, and the builder of its steps.

use smallvec::SmallVec;

use super::array::{Array, ElementKind, Location};
use super::formula::StepFormula;
use crate::graph::formulas::{DIVIDE, DIVIDE_OR_ZERO, IDENTITY, MASKED_EXP, MULTIPLY, SHIFTED_EXP};
use crate::graph::reduction::{AccumulatorVTable, MAX_PARTS, SUM};
use crate::graph::topology::{IndexSource, Topology};
use crate::ops::formula::{Blocks, MAX_OPERANDS};
use crate::shape::broadcast_axes;
use crate::tensor::strided::{PerAxis, copy_axes};

/// A per-edge value of a [`Pass`]: the index of its [`Binding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(u16);

impl Value {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A formula applied to values.
#[derive(Clone)]
pub struct Expr {
    pub formula: StepFormula,
    pub operands: [Value; MAX_OPERANDS],
    pub parameter: f64,
}

impl Expr {
    /// Ignores `operands` beyond the arity of `formula`.
    pub fn new(formula: impl Into<StepFormula>, operands: &[Value]) -> Self {
        let formula = formula.into();
        let operands = std::array::from_fn(|position| operands[position.min(formula.arity() - 1)]);
        Self { formula, operands, parameter: 0.0 }
    }

    pub fn identity(value: Value) -> Self {
        Self::new(&IDENTITY, &[value])
    }

    pub fn with_parameter(self, parameter: f64) -> Self {
        Self { parameter, ..self }
    }

    pub fn operands(&self) -> &[Value] {
        &self.operands[..self.formula.arity()]
    }
}

/// The storage of a [`Value`].
#[derive(Clone)]
pub struct Binding {
    /// The array, and the index source that selects an edge's row of it. `None` for an intermediate
    /// value, which a step computes for later steps.
    pub array: Option<(Location, IndexSource)>,
    pub shape: PerAxis,
    /// Whether it is an array that the pass reads, as opposed to one that it writes.
    pub is_input: bool,
}

impl Binding {
    #[inline]
    pub fn index_source(&self) -> Option<IndexSource> {
        self.array.map(|(_, index_source)| index_source)
    }

    /// The array that it reads or writes.
    pub fn to_array(&self) -> Option<Array> {
        self.array.map(|(location, _)| Array { location, shape: copy_axes(&self.shape) })
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }
}

/// Evaluates `expr` for each edge, and sums it along the axes on which `target` has length 1.
#[derive(Clone)]
pub struct Step {
    pub expr: Expr,
    pub target: Target,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// One row per edge (SDDMM).
    Write(Value),
    /// One row per group of edges (SpMM).
    Reduce(Reduction),
}

impl Target {
    /// The first value that it writes. All have the same shape.
    #[inline]
    pub fn first_value(&self) -> Value {
        match self {
            Self::Write(value) => *value,
            Self::Reduce(reduction) => {
                *reduction.outputs.iter().flatten().next().expect("a reduction has an output")
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Reduction {
    pub accumulator: &'static AccumulatorVTable,
    /// The destination of each part of the accumulator. `None` discards the part.
    pub outputs: [Option<Value>; MAX_PARTS],
    /// The result of a row with no edges.
    pub empty_value: f64,
    /// Whether the sum is divided by the row's degree.
    pub is_mean: bool,
}

/// The softmax of `logits` over the edges of each row, and what its weights are used for.
#[derive(Clone)]
pub struct Softmax {
    pub logits: Value,
    /// Whether a row whose logits are all negative infinity has weights of 0, and not NaN.
    pub is_masked: bool,
    /// Receive each row's maximum logit, and its sum of `exp(logit - maximum)`.
    pub normalizers: [Array; 2],
    /// Multiplies each weight.
    pub multiplier: Option<Value>,
    /// Receives the weights, a row per edge.
    pub weights: Option<Array>,
    /// Values to sum with the weights, and the array that receives each row's sum.
    pub weighted_sum: Option<(Value, Array)>,
}

impl Softmax {
    /// The formulas of `exp(logit - maximum)`, and of its division by the row's sum.
    pub fn get_formulas(is_masked: bool) -> [&'static Blocks; 2] {
        if is_masked { [&MASKED_EXP, &DIVIDE_OR_ZERO] } else { [&SHIFTED_EXP, &DIVIDE] }
    }
}

/// A list of steps to run on every edge.
#[derive(Clone)]
pub struct Pass {
    /// Replaces the call's topology, for a pass over nodes.
    pub topology: Option<Box<Topology<'static>>>,
    /// The index source whose rows the reductions write. [`IndexSource::Edge`] if there are none.
    pub group_by: IndexSource,
    pub bindings: SmallVec<Binding, 4>,
    pub steps: SmallVec<Step, 1>,
    /// Runs after `steps`.
    pub softmax: Option<Box<Softmax>>,
}

impl Pass {
    #[inline]
    pub fn new(group_by: IndexSource) -> Self {
        let (bindings, steps) = (SmallVec::new(), SmallVec::new());
        Self { topology: None, group_by, bindings, steps, softmax: None }
    }

    /// A pass over the edges of `topology`, in place of the call's.
    pub fn with_topology(topology: Topology<'static>, group_by: IndexSource) -> Self {
        Self { topology: Some(Box::new(topology)), ..Self::new(group_by) }
    }

    #[inline]
    pub fn binding(&self, value: Value) -> &Binding {
        &self.bindings[value.index()]
    }

    /// A pass with the same bindings and the first `step_count` steps, but no softmax. It has the
    /// capacity for `extra_count` more steps.
    pub fn copy_steps(&self, step_count: usize, extra_count: usize) -> Self {
        let mut copy = Self { topology: self.topology.clone(), ..Self::new(self.group_by) };
        copy.bindings.reserve_exact(self.bindings.len() + extra_count + extra_count / 2);
        copy.steps.reserve_exact(step_count + extra_count);
        for binding in &self.bindings {
            copy.bindings.push(Binding { shape: copy_axes(&binding.shape), ..*binding });
        }
        copy.steps.extend(&self.steps[..step_count]);
        copy
    }

    /// The topology that it runs on, given that of the call.
    #[inline]
    pub fn get_topology<'t>(&'t self, call_topology: &'t Topology<'t>) -> &'t Topology<'t> {
        self.topology.as_deref().unwrap_or(call_topology)
    }

    /// Gathers a row of `array` for each edge. If an earlier step reduces into `array`, it is read
    /// once its row is complete.
    #[inline]
    pub fn read(&mut self, array: &Array, index_source: IndexSource) -> Value {
        self.bind(Some((array.location, index_source)), &array.shape, true)
    }

    /// Evaluates `expr` for later steps.
    pub fn compute(&mut self, expr: Expr) -> Value {
        let shape = self.get_shape(&expr);
        self.compute_as(expr, &shape)
    }

    /// The shape that the operands of `expr` broadcast to.
    pub fn get_shape(&self, expr: &Expr) -> PerAxis {
        let shapes = expr.operands().iter().map(|&operand| &self.binding(operand).shape[..]);
        broadcast_axes(shapes).expect("checked shapes")
    }

    /// As [`compute`](Self::compute), summed along the axes on which `shape` is 1.
    pub fn compute_as(&mut self, expr: Expr, shape: &[usize]) -> Value {
        let value = self.bind(None, shape, false);
        self.push_step(expr, Target::Write(value));
        value
    }

    /// `value`, times `multiplier` if there is one.
    pub fn multiply(&mut self, value: Value, multiplier: Option<Value>) -> Value {
        multiplier
            .map_or(value, |multiplier| self.compute(Expr::new(&MULTIPLY, &[value, multiplier])))
    }

    /// The softmax weight of `logits`, from the `normalizers` of the row in `index_source`.
    pub fn normalize(
        &mut self,
        logits: Value,
        normalizers: &[Array; 2],
        index_source: IndexSource,
        is_masked: bool,
    ) -> Expr {
        let [exp, divide] = Softmax::get_formulas(is_masked);
        let [max, sum] = normalizers.each_ref().map(|array| self.read(array, index_source));
        Expr::new(divide, &[self.compute(Expr::new(exp, &[logits, max])), sum])
    }

    /// Writes `expr`, summed to the shape of `array`, to the row of each edge id.
    #[inline]
    pub fn write(&mut self, expr: Expr, array: &Array) {
        let value = self.bind(Some((array.location, IndexSource::Edge)), &array.shape, false);
        self.push_step(expr, Target::Write(value));
    }

    /// Reduces `expr`, summed to the shape of `arrays`, over the edges of each row. `arrays` receive
    /// the accumulator's leading parts, in order. Returns the step's reduction, for its options.
    #[inline]
    pub fn reduce(
        &mut self,
        expr: Expr,
        accumulator: &'static AccumulatorVTable,
        arrays: &[Option<&Array>],
    ) -> &mut Reduction {
        assert!(self.group_by != IndexSource::Edge && arrays.len() <= accumulator.part_count);
        let shape = &arrays.iter().flatten().next().expect("a reduction has an output").shape;
        let mut outputs = [None; MAX_PARTS];
        for (part, array) in arrays.iter().enumerate() {
            let Some(Array { location, shape: part_shape }) = array else { continue };
            let is_argmax = accumulator.has_argmax && part == accumulator.part_count - 1;
            assert!(part_shape.iter().eq(shape));
            assert_eq!(location.element_kind == ElementKind::Argmax, is_argmax);
            outputs[part] = Some(self.bind(Some((*location, self.group_by)), shape, false));
        }
        let reduction = Reduction { accumulator, outputs, empty_value: 0.0, is_mean: false };
        match self.push_step(expr, Target::Reduce(reduction)) {
            Target::Reduce(reduction) => reduction,
            Target::Write(_) => unreachable!("the step is a reduction"),
        }
    }

    /// Sums `expr` into the rows of `array` that `index_source` selects. With a row per edge, that
    /// is a write.
    pub fn accumulate(&mut self, expr: Expr, array: &Array, index_source: IndexSource) {
        if index_source == IndexSource::Edge {
            return self.write(expr, array);
        }
        assert_eq!(index_source, self.group_by);
        self.reduce(expr, &SUM, &[Some(array)]);
    }

    #[inline]
    fn bind(
        &mut self,
        array: Option<(Location, IndexSource)>,
        shape: &[usize],
        is_input: bool,
    ) -> Value {
        let value =
            Value(self.bindings.len().try_into().expect("the size of an expression is limited"));
        let shape = copy_axes(shape);
        reserve_on_spill(&mut self.bindings);
        self.bindings.push(Binding { array, shape, is_input });
        value
    }

    #[inline]
    fn push_step(&mut self, expr: Expr, target: Target) -> &mut Target {
        reserve_on_spill(&mut self.steps);
        &mut self.steps.push_mut(Step { expr, target }).target
    }
}

/// A list that outgrows its inline capacity is usually long, so one allocation replaces several.
#[inline]
fn reserve_on_spill<T, const N: usize>(list: &mut SmallVec<T, N>) {
    if list.len() == list.capacity() {
        list.reserve_exact(list.len() + 4 * N);
    }
}
