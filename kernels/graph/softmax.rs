//! A softmax that has its groups, and takes its logits later.

#![forbid(unsafe_code)]

use kernels_spec::Selector;

use super::call::Call;
use super::on::On;
use super::operation::Operation;
use super::topology::{Graph, Segments};
use crate::{DataType, Error, Host, Options, Path, Processor, Result};

/// A softmax without its logits. [`of`](Self::of) gives the [`Call`].
#[must_use = "a call does nothing until it is run"]
pub struct Softmax<'g, 'a, P = Host> {
    groups: On<'g, 'a, (), P>,
    /// `None` for segments.
    norm_by: Option<Selector>,
    options: Options,
}

impl<P> Clone for Softmax<'_, '_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Softmax<'_, '_, P> {}

impl<'g, 'a, P: Processor> On<'g, 'a, Graph<'g>, P> {
    /// As [`Graph::edge_softmax`].
    pub fn edge_softmax(self, norm_by: Selector) -> Softmax<'g, 'a, P> {
        Softmax {
            groups: self.erase_structure(),
            norm_by: Some(norm_by),
            options: Options::default(),
        }
    }
}

impl<'g, 'a, P: Processor> On<'g, 'a, Segments<'g>, P> {
    /// As [`segment_softmax`](super::segment_softmax).
    pub fn segment_softmax(self) -> Softmax<'g, 'a, P> {
        Softmax { groups: self.erase_structure(), norm_by: None, options: Options::default() }
    }
}

impl<'g, 'a, P: Processor> Softmax<'g, 'a, P> {
    /// As [`Call::force`](crate::Call::force).
    pub fn force(self, path: Path) -> Self {
        self.options(Options { path: Some(path), ..self.options })
    }

    /// As [`Call::serial`](crate::Call::serial).
    pub fn serial(self) -> Self {
        self.options(Options { serial: true, ..self.options })
    }

    /// As [`Call::options`](crate::Call::options).
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// The call on `logits`, which have a row for each edge or each row of the segments.
    pub fn of<'i, T: DataType>(&self, logits: impl Into<P::View<'i, T>>) -> Call<'g, 'i, T, P>
    where
        'a: 'i,
    {
        let operation = self.norm_by.map_or(Operation::SegmentSoftmax, Operation::EdgeSoftmax);
        self.groups.call(operation, [logits.into()]).options(self.options)
    }

    /// Runs the call on `logits`, into a new tensor.
    pub fn run<'i, T: DataType>(&self, logits: impl Into<P::View<'i, T>>) -> Result<P::Tensor<T>>
    where
        'a: 'i,
    {
        self.of(logits).run()
    }

    /// Runs the call on `logits`, overwriting all of `out`.
    pub fn run_into<'i, 'o, T: DataType>(
        &self,
        logits: impl Into<P::View<'i, T>>,
        out: impl Into<P::ViewMut<'o, T>>,
    ) -> Result<()>
    where
        'a: 'i,
    {
        self.of(logits).run_into(out)
    }

    /// The gradient of the logits, from the softmax's result and that result's gradient alone.
    pub fn backward<'i, T: DataType>(
        &self,
        out: impl Into<P::View<'i, T>>,
        grad_out: impl Into<P::View<'i, T>>,
    ) -> Result<P::Tensor<T>>
    where
        'a: 'i,
    {
        // Given the result, only the shape of the logits is used.
        let out = out.into();
        self.of::<T>(out.clone()).backward(grad_out).state(out).lhs().map_err(|mut error| {
            if let Error::Shape { argument, .. } | Error::Dtype { argument, .. } = &mut error
                && *argument == "logits"
            {
                *argument = "out";
            }
            error
        })
    }
}
