//! What a graph call computes, as a value that can be built from names at run time.

#![forbid(unsafe_code)]

use kernels_spec::expression::NamedExpression;
use kernels_spec::{Field, Key, Mode, Name, Selector, Selectors, SymbolTable};

use super::reduction::{GradientRule, Reduce};
use crate::ops::binary::built_in::{CopyLhs, CopyRhs};
use crate::ops::named::impl_named_enum;
use crate::{Error, Expression, Op, Result};

/// A statistic of a node's messages. Each is 0 for a node that receives nothing.
// In the order of the parts of `Moments`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aggregator {
    /// The sum.
    Sum,
    /// The mean.
    Mean,
    /// The minimum.
    Min,
    /// The maximum.
    Max,
    /// The variance, dividing by the number of messages.
    Var,
    /// The standard deviation. Where it is 0, so is the gradient.
    Std,
}

impl_named_enum!(Aggregator "aggregator": Sum = "sum", Mean = "mean", Min = "min", Max = "max", Var = "var", Std = "std");

/// The function that gives attention's score of an edge. See [`Score`](super::Score).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScoreKind {
    /// `leaky_relu(src + dst)`
    Gat,
    /// `weight · leaky_relu(src + dst)`
    Gatv2,
    /// `scale * keys · queries`
    Dot,
}

impl_named_enum!(ScoreKind "score": Gat = "gat", Gatv2 = "gatv2", Dot = "dot_attention");

/// What a graph call computes, apart from its graph and its arrays. [`Graph::call`] takes one.
///
/// [`Graph::call`]: super::Graph::call
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Operation {
    /// Computes a message for each edge and reduces them (SpMM), or keeps them under
    /// [`Reduce::NONE`] (SDDMM).
    Message {
        /// The function of the operands.
        op: Op,
        /// One selector for a copy, and two for any other op.
        selectors: Selectors,
        /// The reduction of each destination's messages.
        reduce: Reduce,
    },
    /// As `Message`, for any expression of floats. If the expression is
    /// [`attention`](Expression::attention), `reduce` must be the sum.
    Expression {
        /// The function of the operands.
        expression: Expression,
        /// One for each input. The expression need not read every input.
        selectors: Vec<Selector>,
        /// The reduction of each destination's messages.
        reduce: Reduce,
    },
    /// [`segment_reduce`](super::segment_reduce)
    SegmentReduce(Reduce),
    /// [`scatter`](super::scatter)
    Scatter(Reduce),
    /// The softmax over the edges that share this end.
    EdgeSoftmax(Selector),
    /// The softmax over the rows of each segment.
    SegmentSoftmax,
    /// [`Graph::aggregate`](super::Graph::aggregate)
    Aggregate {
        /// The rows of the operand that an edge reads.
        selector: Selector,
        /// The statistics, in the order of the result's second axis.
        aggregators: Vec<Aggregator>,
        /// Added to the variance under the square root of [`Aggregator::Std`].
        epsilon: f64,
    },
    /// [`Graph::attention`](super::Graph::attention)
    Attention {
        /// The score function.
        score: ScoreKind,
        /// The negative slope of GAT and GATv2, or the scale of a dot product.
        parameter: f64,
        /// Whether an input is added to each score.
        has_bias: bool,
        /// Whether an input multiplies each weight.
        has_multiplier: bool,
    },
}

/// The most inputs of an operation other than an expression, which attention has.
pub(super) const MAX_INPUTS: usize = 6;

macro_rules! name_operands {
    ($($index:literal)*) => { [$(concat!("operand ", $index)),*] };
}

const OPERAND_NAMES: [&str; Expression::MAX_OPERANDS] = name_operands!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

impl Operation {
    /// The operation with the `op`, `selectors` and `reducer` fields of a tuple. An op that has no
    /// selectors or reducer takes none.
    ///
    /// `aggregate` has every aggregator, `gat` and `gatv2` a negative slope of 0.2, and
    /// `dot_attention` a scale of 1.
    pub fn from_names(op: &str, selectors: Option<&str>, reducer: Option<&str>) -> Result<Self> {
        let (mut selectors, mut reducer) = (selectors, reducer);
        let get_field = |argument, value: &mut Option<&str>| {
            let expected = || format!("a value, which op {op} requires");
            value
                .take()
                .map(str::to_owned)
                .ok_or_else(|| Error::Missing { argument, expected: expected() })
        };
        let has_selectors = selectors.is_some();
        let mut parse_reducer = || get_field("reducer", &mut reducer)?.parse::<Reduce>();
        let mut get_selectors = || get_field("selectors", &mut selectors);
        let operation = match &*op.to_ascii_lowercase() {
            "segment_reduce" => Self::SegmentReduce(parse_reducer()?),
            "scatter" => Self::Scatter(parse_reducer()?),
            "edge_softmax" if !has_selectors => Self::EdgeSoftmax(Selector::Dst),
            "edge_softmax" => Self::EdgeSoftmax(get_selectors()?.parse()?),
            "segment_softmax" => Self::SegmentSoftmax,
            "aggregate" => Self::Aggregate {
                selector: get_selectors()?.parse()?,
                aggregators: Aggregator::ALL.to_vec(),
                epsilon: 0.0,
            },
            name if let Some(op) = NamedExpression::find(name) => Self::Expression {
                expression: op.expression.clone(),
                selectors: get_selectors()?
                    .split(',')
                    .map(|name| name.trim().parse())
                    .collect::<std::result::Result<_, _>>()?,
                reduce: parse_reducer()?,
            },
            name => match name.parse() {
                Ok(score) => {
                    let parameter = if score == ScoreKind::Dot { 1.0 } else { 0.2 };
                    Self::Attention { score, parameter, has_bias: false, has_multiplier: false }
                }
                Err(_) => Self::Message {
                    op: op.parse()?,
                    selectors: get_selectors()?.parse()?,
                    reduce: parse_reducer()?,
                },
            },
        };
        match (selectors, reducer) {
            (None, None) => Ok(operation),
            (Some(_), _) => Err(operation.reject("selectors")),
            (_, Some(_)) => Err(operation.reject("a reducer")),
        }
    }

    /// The operation of a graph tuple, as in [`from_names`](Self::from_names).
    pub fn from_key(key: Key) -> Result<Self> {
        let get_name = |field| SymbolTable::linked().get_name(key, field);
        let op = get_name(Field::Op).unwrap_or_default();
        Self::from_names(op, get_name(Field::Selectors), get_name(Field::Reducer))
    }

    /// The name of each array that it reads, in the order that a call takes them.
    #[inline]
    pub fn input_names(&self) -> impl ExactSizeIterator<Item = &'static str> + use<> {
        let names: &'static [&'static str] = match self {
            Self::Message { selectors, .. } if selectors.split().1.is_some() => &["lhs", "rhs"],
            Self::Message { op, .. } if *op == CopyRhs.into() => &["rhs"],
            Self::Message { .. } => &["lhs"],
            Self::Expression { selectors, .. } => {
                &OPERAND_NAMES[..selectors.len().min(OPERAND_NAMES.len())]
            }
            Self::SegmentReduce(_) | Self::Scatter(_) => &["values"],
            Self::EdgeSoftmax(_) | Self::SegmentSoftmax => &["logits"],
            Self::Aggregate { .. } => &["operand"],
            Self::Attention { score: ScoreKind::Gat, .. } => &["src", "dst", "values"],
            Self::Attention { score: ScoreKind::Gatv2, .. } => &["src", "dst", "values", "weight"],
            Self::Attention { score: ScoreKind::Dot, .. } => &["keys", "queries", "values"],
        };
        let (has_bias, has_multiplier) = match *self {
            Self::Attention { has_bias, has_multiplier, .. } => (has_bias, has_multiplier),
            _ => (false, false),
        };
        (0..names.len() + usize::from(has_bias) + usize::from(has_multiplier)).map(move |index| {
            match names.get(index) {
                Some(name) => name,
                None if has_bias && index == names.len() => "bias",
                None => "multiplier",
            }
        })
    }

    /// Whether it runs on [`Segments`](super::Segments), and not on a graph.
    pub fn takes_segments(&self) -> bool {
        matches!(self, Self::SegmentReduce(_) | Self::Scatter(_) | Self::SegmentSoftmax)
    }

    /// Whether it is a softmax, whose backward call takes the result as its state.
    pub fn is_softmax(&self) -> bool {
        matches!(self, Self::EdgeSoftmax(_) | Self::SegmentSoftmax)
    }

    /// Whether it is attention, with a built-in score or over expressions.
    pub fn is_attention(&self) -> bool {
        match self {
            Self::Expression { expression, .. } => expression.is_attention(),
            _ => matches!(self, Self::Attention { .. }),
        }
    }

    /// The reducer of its messages, unless it is a softmax, an aggregate or attention.
    #[inline]
    pub fn get_reducer(&self) -> Option<Reduce> {
        match self {
            Self::Expression { expression, reduce, .. } => {
                (!expression.is_attention()).then_some(*reduce)
            }
            _ => self.get_message_op().map(|(_, reduce)| reduce),
        }
    }

    /// Whether its forward call has a [`state`](super::Outputs::state).
    pub fn has_state(&self) -> bool {
        match self.get_reducer() {
            Some(reduce) => matches!(reduce.0.gradient_rule, GradientRule::Argmax(_)),
            None => self.is_attention(),
        }
    }

    /// For each input, whether a tuple in `mode` computes its gradient. Attention's one gradient mode
    /// has that of every input but the multiplier. For an expression, `lhs` is the first input, `rhs` the
    /// second, and `both` all.
    pub fn select_gradients(&self, mode: Mode) -> Result<Vec<bool>> {
        if let Self::Expression { selectors, .. } = self {
            let is_selected = |index| {
                matches!(
                    (mode, index),
                    (Mode::GradLhs, 0) | (Mode::GradRhs, 1) | (Mode::GradBoth, _)
                )
            };
            let flags = Vec::from_iter((0..selectors.len()).map(is_selected));
            return if mode == Mode::Forward || flags.contains(&true) {
                Ok(flags)
            } else {
                Err(self.reject(mode.name()))
            };
        }
        let (names, is_attention) = (self.input_names(), matches!(self, Self::Attention { .. }));
        let has_side = |side| self.input_names().any(|name| name == side);
        let is_valid = match mode {
            Mode::Forward => true,
            Mode::GradLhs => !is_attention && (has_side("lhs") || !has_side("rhs")),
            Mode::GradRhs => has_side("rhs"),
            Mode::GradBoth => names.len() > 1,
        };
        let is_selected = |name| match mode {
            Mode::Forward => false,
            Mode::GradLhs => name != "rhs",
            Mode::GradRhs => name == "rhs",
            Mode::GradBoth => name != "multiplier",
        };
        if is_valid { Ok(names.map(is_selected).collect()) } else { Err(self.reject(mode.name())) }
    }

    /// Sets the `op`, `selectors` and `reducer` fields of `key`.
    #[inline]
    pub(super) fn add_to_key(&self, key: Key) -> Key {
        let (selectors, reduce) = match *self {
            Self::Message { selectors, reduce, .. } => (Some(selectors), Some(reduce)),
            // The plan finds the op and the selectors of an expression.
            Self::Expression { reduce, .. }
            | Self::SegmentReduce(reduce)
            | Self::Scatter(reduce) => (None, Some(reduce)),
            Self::EdgeSoftmax(selector) | Self::Aggregate { selector, .. } => {
                (Some(Selectors::new(selector, None)), None)
            }
            Self::SegmentSoftmax | Self::Attention { .. } => (None, None),
        };
        key.with(Field::Op, self.get_name().code)
            .with(Field::Selectors, selectors.map_or(0, Selectors::code))
            .with(Field::Reducer, reduce.map_or(0, |reduce| reduce.0.name.code))
    }

    /// The op and the reducer of its messages, if one op computes them.
    #[inline]
    pub(super) fn get_message_op(&self) -> Option<(Op, Reduce)> {
        match *self {
            Self::Message { op, reduce, .. } => Some((op, reduce)),
            Self::SegmentReduce(reduce) | Self::Scatter(reduce) => Some((CopyLhs.into(), reduce)),
            _ => None,
        }
    }

    /// Its one float parameter, or 0.
    #[inline]
    pub(super) fn get_parameter(&self) -> f64 {
        match *self {
            Self::Aggregate { epsilon: parameter, .. } | Self::Attention { parameter, .. } => {
                parameter
            }
            _ => 0.0,
        }
    }

    /// The error for a `feature` that it does not support.
    pub(super) fn reject(&self, feature: &'static str) -> Error {
        Error::Unsupported { operation: self.get_name().text, feature }
    }

    #[inline]
    fn get_name(&self) -> Name {
        match self {
            Self::Message { op, .. } => op.0.name,
            Self::Expression { .. } => const { Name::new("expression") },
            Self::SegmentReduce(_) => const { Name::new("segment_reduce") },
            Self::Scatter(_) => const { Name::new("scatter") },
            Self::EdgeSoftmax(_) => const { Name::new("edge_softmax") },
            Self::SegmentSoftmax => const { Name::new("segment_softmax") },
            Self::Aggregate { .. } => const { Name::new("aggregate") },
            Self::Attention { score, .. } => Name::new(score.name()),
        }
    }
}
