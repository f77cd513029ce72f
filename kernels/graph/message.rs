//! Messages and their operands.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernels_spec::{Function, Selector};

use super::simplify::find_binary_op;
use crate::device::AnyView;
use crate::ops::binary::built_in::{CopyLhs, CopyRhs, Dot, Land, Lor};
use crate::tensor::index::{Index, IndexSlice};
use crate::{DataType, Expression, Host, Op, Processor};

/// Features, and which of their rows an edge reads. Operators and methods combine operands and
/// constants into a [`Message`].
#[derive(Clone)]
pub struct Operand<'a, T, P = Host> {
    pub(super) features: AnyView<'a>,
    pub(super) selector: Selector,
    pub(super) mapping: Option<IndexSlice<'a>>,
    /// Equal only in clones. Comparing addresses would make the number of gradients depend on which
    /// arrays alias.
    id: u64,
    types: PhantomData<(T, P)>,
}

/// Each thread takes ids from a range of its own, so that creating an operand needs no atomic.
#[inline]
fn create_operand_id() -> u64 {
    const RANGE_LEN: u64 = 1 << 24;
    static NEXT_RANGE: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NEXT_ID: Cell<u64> = const { Cell::new(0) });
    let id = if NEXT_ID.get().is_multiple_of(RANGE_LEN) {
        NEXT_RANGE.fetch_add(RANGE_LEN, Relaxed)
    } else {
        NEXT_ID.get()
    };
    NEXT_ID.set(id + 1);
    id
}

/// The features of an edge's source: a row for each source node.
pub fn src<'a, T: DataType, P: Processor>(
    features: impl Into<P::View<'a, T>>,
) -> Operand<'a, T, P> {
    Operand::new(Selector::Src, features)
}

/// The features of an edge's destination: a row for each destination node.
pub fn dst<'a, T: DataType, P: Processor>(
    features: impl Into<P::View<'a, T>>,
) -> Operand<'a, T, P> {
    Operand::new(Selector::Dst, features)
}

/// An edge's own features: a row for each edge.
pub fn edge<'a, T: DataType, P: Processor>(
    features: impl Into<P::View<'a, T>>,
) -> Operand<'a, T, P> {
    Operand::new(Selector::Edge, features)
}

/// An array that every edge reads all of, such as a learned vector. It has no axis of rows.
pub fn shared<'a, T: DataType, P: Processor>(
    features: impl Into<P::View<'a, T>>,
) -> Operand<'a, T, P> {
    Operand::new(Selector::Shared, features)
}

impl<'a, T: DataType, P: Processor> Operand<'a, T, P> {
    /// [`src`], [`dst`], [`edge`] or [`shared`], chosen at run time.
    pub fn new(selector: Selector, features: impl Into<P::View<'a, T>>) -> Self {
        Self {
            features: P::erase_view(features.into()),
            selector,
            mapping: None,
            id: create_operand_id(),
            types: PhantomData,
        }
    }

    /// Reads row `mapping[id]` in place of row `id`, so the features may have any number of rows.
    /// The mapping is on the host. On the CPU, a call with one takes the generic path. Only the
    /// operands of a single op can have one.
    pub fn mapping<I: Index>(self, mapping: &'a [I]) -> Self {
        Self { mapping: Some(IndexSlice::new(mapping)), ..self }
    }
}

/// What an edge computes: an expression of operands, whose feature shapes broadcast as in NumPy.
///
/// Its inputs, and so its gradients, are its operands in the order that they first appear. An operand
/// and its clones are one input, except in a single `+`, `-`, `*`, `/` or `dot`, which always has two.
///
/// ```
/// use kernels::graph::{Graph, dst, src};
///
/// let graph = Graph::from_edges(&[0, 1], &[0, 0], 2, 1)?;
/// let gap = src(&[1.0, 5.0]) - dst(&[2.0]);
/// let call = graph.sum(gap.clone().relu() * gap + 1.0);
/// assert_eq!(*call.run()?, [11.0]);
/// let gradients = call.backward(&[1.0]).all()?;
/// assert_eq!((&*gradients[0], &*gradients[1]), (&[0.0, 6.0][..], &[-6.0][..]));
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone)]
pub struct Message<'a, T, P = Host>(pub(super) MessageKind<'a, T, P>);

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub(super) enum MessageKind<'a, T, P> {
    /// One op, which needs no allocation. A copy has no `second`.
    Op {
        op: Op,
        first: Operand<'a, T, P>,
        second: Option<Operand<'a, T, P>>,
    },
    Expression(BoundExpression<'a, T, P>),
}

#[derive(Clone)]
pub(super) struct BoundExpression<'a, T, P> {
    pub expression: Expression,
    pub operands: Vec<Operand<'a, T, P>>,
    /// A part of the message that an expression cannot have.
    pub unsupported: Option<&'static str>,
}

impl<'a, T: DataType, P: Processor> Message<'a, T, P> {
    /// Any op, such as one from [`ops!`](crate::ops!). A copy ignores its other operand.
    pub fn new(op: impl Into<Op>, lhs: Operand<'a, T, P>, rhs: Operand<'a, T, P>) -> Self {
        Self(match op.into() {
            op if op == CopyLhs.into() => MessageKind::Op { op, first: lhs, second: None },
            op if op == CopyRhs.into() => MessageKind::Op { op, first: rhs, second: None },
            op => MessageKind::Op { op, first: lhs, second: Some(rhs) },
        })
    }

    /// `expression`, such as a parsed formula, on `operands`. Each is an input of the call.
    pub fn from_expression(
        expression: Expression,
        operands: impl IntoIterator<Item = Operand<'a, T, P>>,
    ) -> Self {
        let operands = Vec::from_iter(operands);
        let unsupported =
            (operands.len() < expression.operand_count()).then_some("fewer operands than it reads");
        Self(MessageKind::Expression(BoundExpression { expression, operands, unsupported }))
    }

    #[inline]
    fn apply<const N: usize>(function: Function, arguments: [Self; N]) -> Self {
        match find_binary_op(function) {
            Some(op) => {
                let mut arguments = arguments.into_iter();
                let [lhs, rhs] =
                    std::array::from_fn(|_| arguments.next().expect("the function is binary"));
                Self::apply_binary(op, lhs, rhs, |arguments| Expression::apply(function, arguments))
            }
            None => Self::combine(arguments, |arguments| Expression::apply(function, arguments)),
        }
    }

    /// `op` if both sides are operands, and otherwise `build` of their expressions.
    #[inline]
    fn apply_binary(
        op: Op,
        lhs: Self,
        rhs: Self,
        build: impl FnOnce([Expression; 2]) -> Expression,
    ) -> Self {
        match (lhs.0, rhs.0) {
            (
                MessageKind::Op { first, second: None, .. },
                MessageKind::Op { first: second, second: None, .. },
            ) => Self(MessageKind::Op { op, first, second: Some(second) }),
            (lhs, rhs) => Self::combine([Self(lhs), Self(rhs)], build),
        }
    }

    /// `build` of the expressions of `arguments`, over the union of their operands.
    #[inline(never)]
    pub(super) fn combine<const N: usize>(
        arguments: [Self; N],
        build: impl FnOnce([Expression; N]) -> Expression,
    ) -> Self {
        let (mut operands, mut unsupported) = (Vec::<Operand<'a, T, P>>::new(), None);
        let expressions = arguments.map(|argument| {
            let bound = argument.into_expression();
            unsupported = unsupported.or(bound.unsupported);
            let indices = Vec::from_iter(bound.operands.into_iter().map(|operand| {
                unsupported = unsupported.or(operand.mapping.and(Some("a mapping")));
                operands.iter().position(|existing| existing.id == operand.id).unwrap_or_else(
                    || {
                        operands.push(operand);
                        operands.len() - 1
                    },
                )
            }));
            let is_renumbered = indices.iter().enumerate().any(|(old, &new)| old != new);
            match is_renumbered {
                true => bound
                    .expression
                    .map_operands(|index| indices.get(index).copied().unwrap_or(index)),
                false => bound.expression,
            }
        });
        Self(MessageKind::Expression(BoundExpression {
            expression: build(expressions),
            operands,
            unsupported,
        }))
    }

    pub(super) fn into_expression(self) -> BoundExpression<'a, T, P> {
        let (op, first, second) = match self.0 {
            MessageKind::Expression(bound) => return bound,
            MessageKind::Op { op, first, second } => (op, first, second),
        };
        let Some(second) = second else {
            return BoundExpression {
                expression: Expression::operand(0),
                operands: vec![first],
                unsupported: None,
            };
        };
        let function = Function::ALL.iter().find(|&&function| find_binary_op(function) == Some(op));
        let (expression, unsupported) = match function {
            Some(&function) => (Expression::apply(function, Expression::operands::<2>()), None),
            None => (
                build_dot(Expression::operands()),
                (op != Dot.into()).then_some("an op from `ops!`"),
            ),
        };
        BoundExpression { expression, operands: vec![first, second], unsupported }
    }
}

fn build_dot([lhs, rhs]: [Expression; 2]) -> Expression {
    (lhs * rhs).sum()
}

/// An operand alone is the op `copy_lhs`.
impl<'a, T: DataType, P: Processor> From<Operand<'a, T, P>> for Message<'a, T, P> {
    #[inline]
    fn from(operand: Operand<'a, T, P>) -> Self {
        Self(MessageKind::Op { op: CopyLhs.into(), first: operand, second: None })
    }
}

/// The op `land`.
impl<'a, P: Processor> BitAnd for Operand<'a, bool, P> {
    type Output = Message<'a, bool, P>;

    fn bitand(self, rhs: Self) -> Self::Output {
        Message::new(Land, self, rhs)
    }
}

/// The op `lor`.
impl<'a, P: Processor> BitOr for Operand<'a, bool, P> {
    type Output = Message<'a, bool, P>;

    fn bitor(self, rhs: Self) -> Self::Output {
        Message::new(Lor, self, rhs)
    }
}

/// A constant.
impl<T: DataType, P: Processor> From<f64> for Message<'_, T, P> {
    fn from(value: f64) -> Self {
        Self::from_expression(value.into(), [])
    }
}

macro_rules! impl_methods {
    ($($type:ident),*) => {$(
        kernels_spec::impl_expression_methods!(['a, T: DataType, P: Processor,] $type<'a, T, P> => Message<'a, T, P>);

        impl<'a, T: DataType, P: Processor> $type<'a, T, P> {
            /// The dot product along the last axis, which is kept with length 1.
            #[must_use]
            pub fn dot(self, rhs: impl Into<Message<'a, T, P>>) -> Message<'a, T, P> {
                Message::apply_binary(Dot.into(), self.into(), rhs.into(), build_dot)
            }

            /// The sum along the last feature axis, which is kept with length 1.
            #[must_use]
            pub fn sum(self) -> Message<'a, T, P> {
                Message::combine([self.into()], |[terms]| terms.sum())
            }

            /// Removes the last feature axis, which must have length 1.
            #[must_use]
            pub fn squeeze(self) -> Message<'a, T, P> {
                Message::combine([self.into()], |[value]| value.squeeze())
            }

            /// Appends a feature axis of length 1.
            #[must_use]
            pub fn unsqueeze(self) -> Message<'a, T, P> {
                Message::combine([self.into()], |[value]| value.unsqueeze())
            }
        }
    )*};
}

impl_methods!(Operand, Message);
