//! Attention's optional inputs, and its result and gradients by name.

#![forbid(unsafe_code)]

use std::ops::Deref;

use kernels_spec::Mode;

use super::call::{Call, Outputs};
use super::operation::{Operation, ScoreKind};
use super::request::InputList;
use crate::{DataType, Dyn, Host, Options, Path, Processor, Result};

/// A lazy attention call. It dereferences to a [`Call`], whose `run` and `backward` it replaces by
/// forms that carry the softmax's normalizers from one to the other.
#[derive(Clone)]
#[must_use = "a call does nothing until it is run"]
pub struct Attention<'a, T, P = Host>(pub(super) Call<'a, 'a, T, P>);

impl<'a, T, P> Deref for Attention<'a, T, P> {
    type Target = Call<'a, 'a, T, P>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The result of attention, with what its gradients need.
#[derive(Debug)]
pub struct Attended<T: DataType, P: Processor = Host> {
    out: P::Tensor<T>,
    normalizers: P::Tensor<Dyn>,
}

impl<T: DataType, P: Processor> Attended<T, P> {
    /// The result, of shape `[num_dst, heads, dim]`.
    pub fn out(&self) -> &P::Tensor<T> {
        &self.out
    }

    /// The result, and the normalizers that [`Backward::state`](super::Backward::state) takes.
    pub fn into_parts(self) -> (P::Tensor<T>, P::Tensor<Dyn>) {
        (self.out, self.normalizers)
    }

    fn from_outputs(
        Outputs { out, state, weights }: Outputs<T, P>,
    ) -> (Self, Option<P::Tensor<T>>) {
        (Self { out, normalizers: state.expect("attention has normalizers") }, weights)
    }
}

/// The gradients of attention's inputs, each in the shape of its input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionGradients<T: DataType, P: Processor = Host> {
    /// Of the score's source features, the keys of a dot product.
    pub src: P::Tensor<T>,
    /// Of its destination features, the queries.
    pub dst: P::Tensor<T>,
    /// Of GATv2's weight vector.
    pub weight: Option<P::Tensor<T>>,
    /// Of the values.
    pub values: P::Tensor<T>,
    /// Of the bias, if there is one.
    pub bias: Option<P::Tensor<T>>,
}

impl<'a, T: DataType, P: Processor> Attention<'a, T, P> {
    /// As [`Call::force`](crate::Call::force).
    pub fn force(self, path: Path) -> Self {
        Self(self.0.force(path))
    }

    /// As [`Call::serial`](crate::Call::serial).
    pub fn serial(self) -> Self {
        Self(self.0.serial())
    }

    /// As [`Call::options`](crate::Call::options).
    pub fn options(self, options: Options) -> Self {
        Self(self.0.options(options))
    }

    /// Adds to each score before the softmax: `[edges, heads]`, or `[edges]` for all heads.
    /// Negative infinity masks an edge.
    pub fn bias(self, bias: impl Into<P::View<'a, T>>) -> Self {
        self.set_optional_input(true, bias.into())
    }

    /// Multiplies each weight after the softmax, as dropout does. Shaped like a bias.
    pub fn multiplier(self, multiplier: impl Into<P::View<'a, T>>) -> Self {
        self.set_optional_input(false, multiplier.into())
    }

    /// The same call, with the `run` and `backward` of every other graph call.
    pub fn into_call(self) -> Call<'a, 'a, T, P> {
        self.0
    }

    /// Runs the call into a new tensor.
    pub fn run(&self) -> Result<Attended<T, P>> {
        Ok(Attended::from_outputs(self.0.run_with_state()?).0)
    }

    /// Runs the call, and also returns the attention weights, `[edges, heads]`, times their
    /// multipliers.
    pub fn run_with_weights(&self) -> Result<(Attended<T, P>, P::Tensor<T>)> {
        let (attended, weights) = Attended::from_outputs(self.0.run_with_weights()?);
        Ok((attended, weights.expect("the weights were requested")))
    }

    /// The gradients of the inputs, given this call's result and that result's gradient.
    pub fn backward<'g>(
        &self,
        attended: &'g Attended<T, P>,
        grad_out: impl Into<P::View<'g, T>>,
    ) -> Result<AttentionGradients<T, P>>
    where
        'a: 'g,
    {
        let operation = &self.0.request.operation;
        let needs_grad = operation.select_gradients(Mode::GradBoth)?;
        let backward = self.0.clone().backward(grad_out).state(P::view(&attended.normalizers));
        let mut gradients = backward.gradients(&needs_grad)?.into_iter().flatten();
        let [src, dst, values] =
            std::array::from_fn(|_| gradients.next().expect("attention has three inputs or more"));
        let has_weight = matches!(operation, Operation::Attention { score: ScoreKind::Gatv2, .. });
        let weight = if has_weight { gradients.next() } else { None };
        Ok(AttentionGradients { src, dst, weight, values, bias: gradients.next() })
    }

    /// Adds or replaces the bias or the multiplier, which are the last inputs in that order.
    fn set_optional_input(mut self, is_bias: bool, view: P::View<'a, T>) -> Self {
        let request = &mut self.0.request;
        let Operation::Attention { has_bias, has_multiplier, .. } = &mut request.operation else {
            unreachable!("only `attention` creates this type")
        };
        let InputList::Many(inputs) = &mut request.inputs else {
            unreachable!("attention has three inputs or more")
        };
        let end = inputs.len() - usize::from(is_bias && *has_multiplier);
        match std::mem::replace(if is_bias { has_bias } else { has_multiplier }, true) {
            true => inputs[end - 1] = P::erase_view(view),
            false => inputs.insert(end, P::erase_view(view)),
        }
        self
    }
}
