//! Graph calls: their options, and what they return besides their result.

#![forbid(unsafe_code)]

use smallvec::SmallVec;

use super::argmax::Winners;
use super::cpu::accumulate_on_cpu;
#[cfg(feature = "cuda")]
use super::cuda::accumulate_on_stream;
use super::operation::{MAX_INPUTS, Operation};
use super::plan::Plan;
use super::request::{Direction, Request};
use crate::backend::{self, Execution, sealed::Sealed};
use crate::call::run_typed;
use crate::device::{AnyView, AnyViewMut};
use crate::tensor::index::{Index, IndexSlice};
use crate::{DataType, Dyn, Error, Host, Processor, Result};

/// A lazy graph call. It borrows its graph and its inputs for `'a`, and the graph borrows its index
/// arrays for `'g`. The methods of every [`Call`](crate::Call) apply.
pub type Call<'g, 'a, T, P = Host> = crate::Call<'a, Request<'g, 'a>, T, P>;

impl Sealed for Request<'_, '_> {}

impl<'g> backend::Request for Request<'g, '_> {
    type Plan = Plan<'g>;

    fn build_plan(&self) -> Result<Plan<'g>> {
        Plan::new(self)
    }

    #[inline]
    fn inputs(&self) -> &[AnyView<'_>] {
        &self.inputs
    }
}

/// The result of a call, with its other outputs.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outputs<T: DataType, P: Processor = Host> {
    /// The result.
    pub out: P::Tensor<T>,
    /// What [`Backward::state`](super::Backward::state) takes: the `u32` argmax of a maximum or
    /// minimum, or attention's normalizers, which are each destination's largest score and softmax
    /// denominator.
    pub state: Option<P::Tensor<Dyn>>,
    /// Attention's weights, `[edges, heads]`, times their multipliers.
    pub weights: Option<P::Tensor<T>>,
}

impl<'g, 'a, T: DataType, P: Processor> Call<'g, 'a, T, P> {
    /// Reads row `mapping[id]` of input `index` in place of row `id`, as
    /// [`Operand::mapping`](super::Operand::mapping) does.
    pub fn mapping<I: Index>(mut self, index: usize, mapping: &'a [I]) -> Self {
        self.request.set_mapping(index, IndexSlice::new(mapping));
        self
    }

    /// Writes to row `mapping[id]` of `row_count` rows, where `id` is the destination, or the edge
    /// under [`Reduce::NONE`](super::Reduce::NONE). Destinations that share a row are reduced as one; edges may not
    /// share one. The mapping is on the host. On the CPU, a call with one takes the generic path.
    pub fn out_mapping<I: Index>(mut self, mapping: &'a [I], row_count: usize) -> Self {
        self.request.mappings.get_or_insert_default().out =
            Some((IndexSlice::new(mapping), row_count));
        self
    }

    /// Gives rows that receive nothing the reducer's identity, such as infinity for a minimum.
    pub fn identity_in_empty_rows(mut self) -> Self {
        self.request.identity_in_empty_rows = true;
        self
    }

    /// Adds `epsilon` to the variance under the square root of an aggregate's
    /// [`Std`](super::Aggregator::Std).
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        match &mut self.request.operation {
            Operation::Aggregate { epsilon: current, .. } => *current = epsilon,
            _ => self.request.unsupported_option = Some("`epsilon`"),
        }
        self
    }

    /// Combines each row of the result with that of `out`, by the call's reducer. A mean is added.
    /// A row with no messages keeps its value.
    ///
    /// ```
    /// use kernels::graph::{Graph, src};
    ///
    /// let graph = Graph::from_edges(&[0, 1, 1], &[0, 0, 1], 2, 3)?;
    /// let mut smallest = [5, 2, 9];
    /// graph.min(src(&[3, 4])).accumulate_into(&mut smallest)?;
    /// assert_eq!(smallest, [3, 2, 9]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn accumulate_into<'o>(&self, out: impl Into<P::ViewMut<'o, T>>) -> Result<()> {
        self.accumulate_scaled_into(1.0, 1.0, out)
    }

    /// Computes `out = alpha * result + beta * out` for a sum or a mean.
    ///
    /// As in BLAS, a scale of 0 discards its term, even a NaN. Scales must be finite, and integers
    /// if the features are.
    ///
    /// ```
    /// use kernels::graph::{Graph, edge, src};
    ///
    /// let matrix = Graph::from_csr(&[0, 2, 2], &[0, 1], 2)?;
    /// let (values, x, mut y) = ([1.0, 2.0], [3.0, 4.0], [10.0, 20.0]);
    /// matrix.sum(src(&x) * edge(&values)).accumulate_scaled_into(2.0, 0.5, &mut y)?;
    /// assert_eq!(y, [27.0, 10.0]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn accumulate_scaled_into<'o>(
        &self,
        alpha: f64,
        beta: f64,
        out: impl Into<P::ViewMut<'o, T>>,
    ) -> Result<()> {
        let out = P::erase_view_mut(out.into());
        self.with_execution(|execution| accumulate(&execution, [alpha, beta], out))
    }

    /// Runs the call, and also returns the state that its backward call would otherwise recompute.
    pub fn run_with_state(&self) -> Result<Outputs<T, P>> {
        self.run_forward(false)
    }

    /// As [`run_with_state`](Self::run_with_state), and also returns attention's weights.
    pub fn run_with_weights(&self) -> Result<Outputs<T, P>> {
        self.run_forward(true)
    }

    /// Runs a maximum or minimum, and also returns its argmax or argmin.
    pub fn run_with_winners(&self) -> Result<(P::Tensor<T>, Winners<P>)> {
        match self.request.operation.get_reducer() {
            Some(_) if self.request.operation.has_state() => {
                let Outputs { out, state, .. } = self.run_with_state()?;
                Ok((out, Winners::from_state(state.expect("an extremum has an argmax"))?))
            }
            Some(reduce) => {
                Err(Error::invalid("reducer", "max or min, which have an argmax", reduce.name()))
            }
            None => Err(self.request.operation.reject("winners")),
        }
    }

    fn run_forward(&self, returns_weights: bool) -> Result<Outputs<T, P>> {
        let direction = Direction::Forward { saves_state: true, returns_weights };
        let call = self.with_request(self.request.with_direction(direction, []));
        let mut outputs = call.with_execution(|execution| execution.run())?.into_iter();
        Ok(Outputs {
            out: P::restore_tensor(outputs.next().expect("a call has a result"))?,
            state: outputs.next().map(P::restore_tensor).transpose()?,
            weights: outputs.next().map(P::restore_tensor).transpose()?,
        })
    }
}

/// A graph call whose checks and lookup are done, for inputs of the same dtype and shapes.
///
/// It shares its graph's sorted orders and does not borrow the graph, so both can be fields of one
/// struct. Once its graph and threads are warm, a message call on row-major features allocates
/// nothing but the jobs that wake sleeping workers.
///
/// ```
/// use kernels::graph::{Graph, src};
///
/// let graph = Graph::from_edges(&[0, 1], &[1, 0], 2, 2)?;
/// let (mut x, mut y) = ([1.0f32, 2.0], [0.0; 2]);
/// let swap = graph.sum(src(&x)).prepare()?;
/// for _ in 0..3 {
///     swap.run_into(&[(&x).into()], &mut y)?;
///     x = y;
/// }
/// assert_eq!(x, [2.0, 1.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub type Prepared<'g, T, P = Host> = crate::Prepared<Plan<'g>, T, P>;

impl<T: DataType, P: Processor> Prepared<'_, T, P> {
    /// Runs the call on new `inputs`, into a new tensor.
    pub fn run(&self, inputs: &[P::View<'_, T>]) -> Result<P::Tensor<T>> {
        run_typed::<_, T, P>(&self.executable.bind(&erase_views::<T, P>(inputs))?)
    }

    /// Runs the call on new `inputs`, overwriting all of `out`.
    pub fn run_into<'o>(
        &self,
        inputs: &[P::View<'_, T>],
        out: impl Into<P::ViewMut<'o, T>>,
    ) -> Result<()> {
        self.executable
            .bind(&erase_views::<T, P>(inputs))?
            .run_into(&mut [P::erase_view_mut(out.into())])
    }

    /// As [`Call::accumulate_into`], on new `inputs`.
    pub fn accumulate_into<'o>(
        &self,
        inputs: &[P::View<'_, T>],
        out: impl Into<P::ViewMut<'o, T>>,
    ) -> Result<()> {
        self.accumulate_scaled_into(inputs, 1.0, 1.0, out)
    }

    /// As [`Call::accumulate_scaled_into`], on new `inputs`.
    pub fn accumulate_scaled_into<'o>(
        &self,
        inputs: &[P::View<'_, T>],
        alpha: f64,
        beta: f64,
        out: impl Into<P::ViewMut<'o, T>>,
    ) -> Result<()> {
        let (inputs, out) = (erase_views::<T, P>(inputs), P::erase_view_mut(out.into()));
        accumulate(&self.executable.bind(&inputs)?, [alpha, beta], out)
    }
}

/// `out` is on the device of `execution`, since both have the types of one processor.
fn accumulate(
    execution: &Execution<'_, '_, Plan<'_>>,
    scales: [f64; 2],
    out: AnyViewMut<'_>,
) -> Result<()> {
    match out {
        AnyViewMut::Host(_) => accumulate_on_cpu(execution, scales, out),
        #[cfg(feature = "cuda")]
        AnyViewMut::Cuda(_) => accumulate_on_stream(execution, scales, out),
    }
}

#[inline]
fn erase_views<'a, T: DataType, P: Processor>(
    views: &[P::View<'a, T>],
) -> SmallVec<AnyView<'a>, MAX_INPUTS> {
    let mut erased = SmallVec::new();
    views.iter().for_each(|view| erased.push(P::erase_view(view.clone())));
    erased
}
