//! The calls of a graph or of segments, on any processor.

#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use kernels_spec::{Selector, Selectors};

use super::attention::Attention;
use super::call::Call;
use super::message::{BoundExpression, Message, MessageKind, Operand};
use super::operation::{Aggregator, Operation};
use super::reduction::Reduce;
use super::request::{InputList, Request};
use super::score::Score;
use super::topology::{Graph, Segments, Topology};
use crate::{DataType, Expression, Processor};

/// A [`Graph`] or [`Segments`], with the processor that its calls use.
pub struct On<'g, 'a, S, P> {
    topology: &'a Arc<Topology<'g>>,
    processor: &'a P,
    structure: PhantomData<S>,
}

impl<S, P> Clone for On<'_, '_, S, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S, P> Copy for On<'_, '_, S, P> {}

impl<'g> Graph<'g> {
    /// This graph's calls on `processor`, where they take and return its arrays.
    ///
    /// The graph is sorted where its indices were given. What a GPU needs of it is kept with it.
    pub fn on<'a, P: Processor>(&'a self, processor: &'a P) -> On<'g, 'a, Self, P> {
        On { topology: &self.topology, processor, structure: PhantomData }
    }
}

impl<'g> Segments<'g> {
    /// As [`Graph::on`].
    pub fn on<'a, P: Processor>(&'a self, processor: &'a P) -> On<'g, 'a, Self, P> {
        On { topology: &self.topology, processor, structure: PhantomData }
    }
}

impl<'g, 'a, S, P: Processor> On<'g, 'a, S, P> {
    /// As [`Graph::call`].
    pub fn call<T: DataType>(
        self,
        operation: Operation,
        inputs: impl IntoIterator<Item = P::View<'a, T>>,
    ) -> Call<'g, 'a, T, P> {
        self.create_call(operation, InputList::new(inputs.into_iter().map(P::erase_view)))
    }

    #[inline]
    fn create_call<T>(self, operation: Operation, inputs: InputList<'a>) -> Call<'g, 'a, T, P> {
        Call::new(self.processor, Request::new(self.topology, operation, inputs))
    }

    /// A call on one or two operands, with their mappings.
    #[inline]
    fn create_operand_call<T>(
        self,
        operation: Operation,
        first: Operand<'a, T, P>,
        second: Option<Operand<'a, T, P>>,
    ) -> Call<'g, 'a, T, P> {
        let mappings = [first.mapping, second.as_ref().and_then(|second| second.mapping)];
        let mut call = self.create_call(
            operation,
            match second {
                None => InputList::One([first.features]),
                Some(second) => InputList::Two([first.features, second.features]),
            },
        );
        for (index, mapping) in mappings.into_iter().enumerate() {
            mapping.into_iter().for_each(|mapping| call.request.set_mapping(index, mapping));
        }
        call
    }

    /// The same structure and processor, without the type of the structure.
    pub(super) fn erase_structure(self) -> On<'g, 'a, (), P> {
        On { topology: self.topology, processor: self.processor, structure: PhantomData }
    }
}

impl<'g, 'a, P: Processor> On<'g, 'a, Graph<'g>, P> {
    /// As [`Graph::reduce`].
    #[inline]
    pub fn reduce<T: DataType>(
        self,
        reduce: Reduce,
        message: impl Into<Message<'a, T, P>>,
    ) -> Call<'g, 'a, T, P> {
        let is_shared = |operand: &Operand<'a, T, P>| operand.selector == Selector::Shared;
        match message.into().0 {
            MessageKind::Op { op, first, second }
                if !is_shared(&first) && !second.as_ref().is_some_and(is_shared) =>
            {
                let selectors =
                    Selectors::new(first.selector, second.as_ref().map(|second| second.selector));
                self.create_operand_call(
                    Operation::Message { op, selectors, reduce },
                    first,
                    second,
                )
            }
            kind => self.create_expression_call(reduce, Message(kind)),
        }
    }

    #[inline(never)]
    fn create_expression_call<T: DataType>(
        self,
        reduce: Reduce,
        message: Message<'a, T, P>,
    ) -> Call<'g, 'a, T, P> {
        let BoundExpression { expression, operands, unsupported } = message.into_expression();
        let mapping = operands.iter().find_map(|operand| operand.mapping);
        let selectors = operands.iter().map(|operand| operand.selector).collect();
        let inputs = InputList::new(operands.into_iter().map(|operand| operand.features));
        let mut call =
            self.create_call(Operation::Expression { expression, selectors, reduce }, inputs);
        call.request.unsupported_option = unsupported.or(mapping.and(Some("a mapping")));
        call
    }

    /// As [`Graph::aggregate`].
    pub fn aggregate<T: DataType>(
        self,
        aggregators: &[Aggregator],
        operand: Operand<'a, T, P>,
    ) -> Call<'g, 'a, T, P> {
        let (selector, aggregators) = (operand.selector, aggregators.into());
        self.create_operand_call(
            Operation::Aggregate { selector, aggregators, epsilon: 0.0 },
            operand,
            None,
        )
    }

    /// As [`Graph::attention`].
    pub fn attention<T: DataType, S: AttentionScore<'a, T, P>>(
        self,
        score: S,
        values: impl Into<S::Values>,
    ) -> S::Call {
        score.create_call(self, values.into())
    }
}

/// The score of [`Graph::attention`]: a built-in [`Score`], or any [`Message`] or [`Operand`].
pub trait AttentionScore<'a, T: DataType, P: Processor> {
    /// An array with a row for each source for a `Score`, and otherwise a `Message`.
    type Values;
    /// [`Attention`] for a `Score`, and otherwise a [`Call`].
    type Call;

    #[doc(hidden)]
    fn create_call(self, on: On<'a, 'a, Graph<'a>, P>, values: Self::Values) -> Self::Call;
}

impl<'a, T: DataType, P: Processor> AttentionScore<'a, T, P> for Score<'a, T, P> {
    type Values = P::View<'a, T>;
    type Call = Attention<'a, T, P>;

    fn create_call(self, on: On<'a, 'a, Graph<'a>, P>, values: Self::Values) -> Self::Call {
        let Score { kind, src, dst, weight, parameter, .. } = self;
        let operation =
            Operation::Attention { score: kind, parameter, has_bias: false, has_multiplier: false };
        let inputs = InputList::new([src, dst, P::erase_view(values)].into_iter().chain(weight));
        Attention(on.create_call(operation, inputs))
    }
}

impl<'a, T: DataType, P: Processor, M: Into<Message<'a, T, P>>> AttentionScore<'a, T, P> for M {
    type Values = Message<'a, T, P>;
    type Call = Call<'a, 'a, T, P>;

    fn create_call(self, on: On<'a, 'a, Graph<'a>, P>, values: Self::Values) -> Self::Call {
        on.reduce(
            Reduce::SUM,
            Message::combine([self.into(), values], |[score, value]| {
                Expression::attention(score, value)
            }),
        )
    }
}

impl<'g, 'a, P: Processor> On<'g, 'a, Segments<'g>, P> {
    /// As [`segment_reduce`](super::segment_reduce).
    pub fn segment_reduce<T: DataType>(
        self,
        reduce: Reduce,
        values: impl Into<P::View<'a, T>>,
    ) -> Call<'g, 'a, T, P> {
        self.call(Operation::SegmentReduce(reduce), [values.into()])
    }

    /// As [`scatter`](super::scatter).
    pub fn scatter<T: DataType>(
        self,
        reduce: Reduce,
        values: impl Into<P::View<'a, T>>,
    ) -> Call<'g, 'a, T, P> {
        self.call(Operation::Scatter(reduce), [values.into()])
    }
}
