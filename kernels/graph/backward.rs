//! The gradients of graph calls.

#![forbid(unsafe_code)]

use kernels_spec::Mode;
use smallvec::SmallVec;

use super::argmax::Winners;
use super::call::Call;
use super::request::Direction;
use crate::device::{AnyView, AnyViewMut};
use crate::{DataType, Error, Explanation, Host, Processor, Result};

impl<'g, 'a, T: DataType, P: Processor> Call<'g, 'a, T, P> {
    /// The gradients of this call's inputs, given that of its result.
    ///
    /// ```
    /// use kernels::graph::{Graph, edge, src};
    ///
    /// let graph = Graph::from_edges(&[0, 1], &[0, 0], 2, 1)?;
    /// let (x, w) = ([2.0, 3.0], [10.0, 20.0]);
    /// let (grad_x, grad_w) = graph.sum(src(&x) * edge(&w)).backward(&[1.0]).both()?;
    /// assert_eq!((&*grad_x, &*grad_w), (&w[..], &x[..]));
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn backward<'b>(self, grad_out: impl Into<P::View<'b, T>>) -> Backward<'b, T, P>
    where
        'g: 'b,
        'a: 'b,
    {
        Backward { call: self, grad_out: P::erase_view(grad_out.into()), state: None }
    }
}

/// A lazy backward call. Each gradient has the shape of its input.
#[derive(Clone)]
#[must_use = "a call does nothing until it is run"]
pub struct Backward<'a, T, P = Host> {
    call: Call<'a, 'a, T, P>,
    grad_out: AnyView<'a>,
    state: Option<AnyView<'a>>,
}

impl<'a, T: DataType, P: Processor> Backward<'a, T, P> {
    /// Supplies the forward call's [`state`](super::Outputs::state), or the result of a softmax, so
    /// that it is not recomputed.
    pub fn state<S: DataType>(self, state: P::View<'a, S>) -> Self {
        Self { state: Some(P::erase_view(state)), ..self }
    }

    /// Supplies the argmax of the forward call, so that it is not recomputed. Reducers other than
    /// max and min ignore it.
    pub fn winners(self, winners: &'a Winners<P>) -> Self {
        if self.call.request.operation.has_state() { self.state(P::view(&winners.0)) } else { self }
    }

    /// Which path the tuple of `mode` takes, and why.
    pub fn explain(&self, mode: Mode) -> Result<Explanation> {
        match mode {
            Mode::Forward => self.call.explain(),
            _ => self.build_call(&self.select_gradients(mode)?)?.explain(),
        }
    }

    /// The gradient of the left operand, or of the only input.
    pub fn lhs(&self) -> Result<P::Tensor<T>> {
        Ok(self.run(&self.select_gradients(Mode::GradLhs)?)?.remove(0))
    }

    /// The gradient of the right operand.
    pub fn rhs(&self) -> Result<P::Tensor<T>> {
        Ok(self.run(&self.select_gradients(Mode::GradRhs)?)?.remove(0))
    }

    /// The gradients of the first two inputs, sharing what work they can.
    pub fn both(&self) -> Result<(P::Tensor<T>, P::Tensor<T>)> {
        let mut gradients = self.run(&self.select_sides(Mode::GradBoth)?)?;
        Ok((gradients.remove(0), gradients.remove(0)))
    }

    /// Overwrites the gradients of the left and the right operand that are given a buffer.
    pub fn run_into(
        &self,
        lhs: Option<P::ViewMut<'_, T>>,
        rhs: Option<P::ViewMut<'_, T>>,
    ) -> Result<()> {
        let mode = match (&lhs, &rhs) {
            (None, None) => Mode::Forward,
            (Some(_), None) => Mode::GradLhs,
            (None, Some(_)) => Mode::GradRhs,
            (Some(_), Some(_)) => Mode::GradBoth,
        };
        let buffers = lhs.map(P::erase_view_mut).into_iter().chain(rhs.map(P::erase_view_mut));
        self.write_gradients(&self.select_sides(mode)?, buffers.collect())
    }

    /// The gradient of each input whose flag in `needs_grad` is set, in the order of
    /// [`Operation::input_names`](super::Operation::input_names).
    pub fn gradients(&self, needs_grad: &[bool]) -> Result<Vec<Option<P::Tensor<T>>>> {
        let mut gradients = self.run(needs_grad)?.into_iter();
        Ok(needs_grad.iter().map(|&is_needed| is_needed.then(|| gradients.next())?).collect())
    }

    /// As [`gradients`](Self::gradients), overwriting the buffer of each input that is given one.
    pub fn gradients_into<'o>(
        &self,
        buffers: impl IntoIterator<Item = Option<P::ViewMut<'o, T>>>,
    ) -> Result<()> {
        let buffers: SmallVec<_, 2> = buffers.into_iter().collect();
        let needs_grad: SmallVec<_, 2> = buffers.iter().map(Option::is_some).collect();
        self.write_gradients(
            &needs_grad,
            buffers.into_iter().flatten().map(P::erase_view_mut).collect(),
        )
    }

    fn write_gradients(
        &self,
        needs_grad: &[bool],
        mut buffers: SmallVec<AnyViewMut<'_>, 2>,
    ) -> Result<()> {
        self.build_call(needs_grad)?.with_execution(|execution| execution.run_into(&mut buffers))
    }

    fn select_gradients(&self, mode: Mode) -> Result<Vec<bool>> {
        self.call.request.operation.select_gradients(mode)
    }

    /// As [`select_gradients`](Self::select_gradients), of the first two inputs only.
    fn select_sides(&self, mode: Mode) -> Result<Vec<bool>> {
        let mut needs_grad = self.select_gradients(mode)?;
        if mode == Mode::GradBoth && needs_grad.len() < 2 {
            return Err(self.call.request.operation.reject(mode.name()));
        }
        needs_grad.iter_mut().skip(2).for_each(|is_needed| *is_needed = false);
        Ok(needs_grad)
    }

    /// The gradient of every input, except for attention's multiplier.
    pub fn all(&self) -> Result<Vec<P::Tensor<T>>> {
        let names = self.call.request.operation.input_names();
        self.run(&Vec::from_iter(names.map(|name| name != "multiplier")))
    }

    fn run(&self, needs_grad: &[bool]) -> Result<Vec<P::Tensor<T>>> {
        let gradients = self.build_call(needs_grad)?.with_execution(|execution| execution.run())?;
        gradients.into_iter().map(P::restore_tensor).collect()
    }

    /// The call whose outputs are the gradients that `needs_grad` selects.
    fn build_call(&self, needs_grad: &[bool]) -> Result<Call<'a, 'a, T, P>> {
        let request = &self.call.request;
        Error::check_length("needs_grad", request.operation.input_names().len(), needs_grad.len())?;
        let needs_grad =
            needs_grad.iter().rfold(0, |bits, &is_needed| bits << 1 | u32::from(is_needed));
        let direction = Direction::Backward { needs_grad, has_state: self.state.is_some() };
        let extra_inputs = [&self.grad_out].into_iter().chain(&self.state).cloned();
        Ok(self.call.with_request(request.with_direction(direction, extra_inputs)))
    }
}
