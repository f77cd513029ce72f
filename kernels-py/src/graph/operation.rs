//! A graph operation as a Python object, which is parsed once and passed to each call.

use std::hash::{Hash, Hasher};

use kernels::extend::CopyLhs;
use kernels::graph::{self, Aggregator, Reduce, Selector, Selectors};
use kernels::{Expression, Op};
use pyo3::prelude::*;

use super::{axes, tangent};
use crate::error::{Error, Result, parse_choice};

/// What a graph call computes, and which outputs it returns after its result.
#[pyclass(frozen, eq, hash, module = "kernels_rs._native")]
#[derive(Clone, PartialEq)]
pub struct Operation {
    pub inner: graph::Operation,
    /// The name of its op in specs.
    #[pyo3(get)]
    name: String,
    /// The name of each input, in the order that a call takes them.
    #[pyo3(get)]
    pub input_names: Vec<&'static str>,
    /// Whether a max or min also returns its argmax edges.
    #[pyo3(get)]
    pub returns_argmax: bool,
    /// Whether attention also returns its weights.
    #[pyo3(get)]
    pub returns_weights: bool,
}

impl Hash for Operation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, self.reducer(), self.returns_argmax, self.returns_weights).hash(state);
        self.get_expression().map(|(expression, _)| expression).hash(state);
    }
}

#[pymethods]
impl Operation {
    /// The arguments are the fields of `kernels_rs._operation.Operation`.
    #[new]
    #[expect(clippy::too_many_arguments, reason = "one for each field")]
    fn new(
        name: &str,
        formula: Option<&str>,
        lhs_target: Option<&str>,
        rhs_target: Option<&str>,
        reducer: Option<&str>,
        aggregators: Vec<String>,
        parameter: f64,
        has_bias: bool,
        has_multiplier: bool,
        returns_argmax: bool,
        returns_weights: bool,
    ) -> Result<Self> {
        if let Some(formula) = formula {
            let selectors = lhs_target.unwrap_or_default().split(',').map(str::parse);
            let operation = Self::from_expression(
                formula.parse()?,
                selectors.collect::<std::result::Result<_, _>>()?,
                reducer.unwrap_or_default().parse()?,
            );
            return Ok(Self { returns_argmax, returns_weights, ..operation });
        }
        let [lhs, rhs] = [lhs_target, rhs_target].map(|name| name.map(parse_selector).transpose());
        let (lhs, rhs) = (lhs?, rhs?);
        let selectors = lhs.map(|lhs| Selectors::new(lhs, rhs).name());
        let inner = match graph::Operation::from_names(name, selectors, reducer)? {
            graph::Operation::Aggregate { selector, .. } => {
                let choices =
                    Vec::from_iter(Aggregator::ALL.iter().map(|&choice| (choice.name(), choice)));
                let aggregators =
                    aggregators.iter().map(|name| parse_choice("aggregator", name, &choices));
                let aggregators = aggregators.collect::<Result<_>>()?;
                graph::Operation::Aggregate { selector, aggregators, epsilon: parameter }
            }
            graph::Operation::Attention { score, .. } => {
                graph::Operation::Attention { score, parameter, has_bias, has_multiplier }
            }
            other => other,
        };
        let (name, input_names) = (name.to_ascii_lowercase(), inner.input_names().collect());
        Ok(Self { inner, name, input_names, returns_argmax, returns_weights })
    }

    /// The formula of an expression, over `x0`, `x1` and so on. `None` for any other operation.
    #[getter]
    fn formula(&self) -> Option<String> {
        self.get_expression().map(|(expression, _)| expression.to_string())
    }

    /// The selector of each input of an expression. Empty for any other operation.
    #[getter]
    fn selectors(&self) -> Vec<&'static str> {
        let selectors = self.get_expression().map_or(&[][..], |(_, selectors)| selectors);
        selectors.iter().map(|selector| selector.name()).collect()
    }

    /// The op that computes its messages. `None` for an expression, a softmax, an aggregate and
    /// attention.
    #[getter]
    fn message_op(&self) -> Option<&'static str> {
        self.get_message_op().map(|(op, _)| op.name())
    }

    /// The reducer of its messages. `None` for a softmax, an aggregate and attention.
    #[getter]
    fn reducer(&self) -> Option<&'static str> {
        self.inner.get_reducer().map(Reduce::name)
    }

    /// The statistics of an aggregate. Empty for any other operation.
    #[getter]
    fn aggregators(&self) -> Vec<&'static str> {
        match &self.inner {
            graph::Operation::Aggregate { aggregators, .. } => {
                aggregators.iter().map(|aggregator| aggregator.name()).collect()
            }
            _ => Vec::new(),
        }
    }

    #[getter]
    fn is_softmax(&self) -> bool {
        self.inner.is_softmax()
    }

    #[getter]
    pub fn is_attention(&self) -> bool {
        self.inner.is_attention()
    }

    /// Whether its forward call can save a state for its backward call.
    #[getter]
    fn has_state(&self) -> bool {
        self.inner.has_state()
    }

    /// The score and then the value of attention over expressions. Each has its formula, and the
    /// index of the input for each of its operands.
    fn split_attention(&self) -> Result<[(String, Vec<usize>); 2]> {
        let parts = self.get_expression().and_then(|(expression, _)| expression.split_attention());
        let parts =
            parts.ok_or_else(|| Error::value_error("operation", "attention", &self.name))?;
        Ok(parts
            .map(|part| part.to_form())
            .map(|form| (form.expression.to_string(), form.operands)))
    }

    /// The indices of the inputs that its forward call reads. Those of attention's score come first.
    fn list_operands(&self) -> Vec<usize> {
        match self.get_expression() {
            Some((expression, _)) => expression.iterate_operands().collect(),
            None => (0..self.input_names.len()).collect(),
        }
    }

    /// For each input of an expression, whether a gradient that `needs_grad` selects reads it.
    fn list_read_inputs(&self, needs_grad: Vec<bool>) -> Result<Vec<bool>> {
        let (expression, _) = self.get_expression_of("needs_grad", needs_grad.len())?;
        Ok(tangent::list_read_inputs(expression, &needs_grad))
    }

    /// For each input of an expression, how many axes of length 1 must follow a new first feature
    /// axis for it to become the result's. `None` if no such padding exists.
    fn list_batch_paddings(&self, ranks: Vec<usize>) -> Result<Option<Vec<usize>>> {
        let (expression, selectors) = self.get_expression_of("ranks", ranks.len())?;
        Ok(axes::list_batch_paddings(expression, selectors, &ranks))
    }

    /// The calls whose sum is the tangent along the inputs that `has_direction` selects. Each has
    /// an operation, or `None` for this one, and the index of each of its inputs in a list of this
    /// one's inputs followed by their directions. An unselected direction is zeros.
    fn list_tangent_terms(&self, has_direction: Vec<bool>) -> Result<Vec<tangent::Term>> {
        tangent::list_terms(self, &has_direction)
    }

    /// For each feature axis of an expression's result, and then of its attention score, the
    /// `(input, axis)` pairs that broadcast to it. `ranks` has each input's number of axes.
    fn list_axis_sources(&self, ranks: Vec<usize>) -> Result<(axes::Axes, axes::Axes)> {
        let (expression, selectors) = self.get_expression_of("ranks", ranks.len())?;
        Ok(axes::list_sources(expression, selectors, &ranks))
    }

    pub fn __repr__(&self) -> String {
        format!("{:?}", self.inner)
    }
}

impl Operation {
    pub fn from_expression(
        expression: Expression,
        selectors: Vec<Selector>,
        reduce: Reduce,
    ) -> Self {
        let inner = graph::Operation::Expression { expression, selectors, reduce };
        let (name, input_names) = ("expression".to_owned(), inner.input_names().collect());
        Self { inner, name, input_names, returns_argmax: false, returns_weights: false }
    }

    pub fn get_expression(&self) -> Option<(&Expression, &[Selector])> {
        match &self.inner {
            graph::Operation::Expression { expression, selectors, .. } => {
                Some((expression, selectors))
            }
            _ => None,
        }
    }

    /// The expression, which must have one input for each of the `len` elements of `argument`.
    fn get_expression_of(&self, argument: &str, len: usize) -> Result<(&Expression, &[Selector])> {
        let expression = self.get_expression().filter(|(_, selectors)| selectors.len() == len);
        expression.ok_or_else(|| Error::value_error(argument, "one for each operand", len))
    }

    pub fn get_message_op(&self) -> Option<(Op, Reduce)> {
        match self.inner {
            graph::Operation::Message { op, reduce, .. } => Some((op, reduce)),
            graph::Operation::SegmentReduce(reduce) | graph::Operation::Scatter(reduce) => {
                Some((CopyLhs.into(), reduce))
            }
            _ => None,
        }
    }
}

/// Parses a target, by its name in DGL or in specs.
fn parse_selector(name: &str) -> Result<Selector> {
    use Selector::*;
    let choices = [("u", Src), ("v", Dst), ("e", Edge), ("src", Src), ("dst", Dst), ("edge", Edge)];
    parse_choice("target", name, &choices)
}
