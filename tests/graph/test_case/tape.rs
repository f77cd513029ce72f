//! Reverse-mode automatic differentiation in f64, so that the oracle needs only forward formulas.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

thread_local! {
    /// For each variable, the ids of its two operands and its partial derivatives with respect to
    /// them.
    static TAPE: RefCell<Vec<[(usize, f64); 2]>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub value: f64,
    id: usize,
}

impl Variable {
    pub fn new(value: f64) -> Self {
        Self::from(value, [(0, 0.0); 2])
    }

    fn from(value: f64, parents: [(usize, f64); 2]) -> Self {
        TAPE.with_borrow_mut(|tape| {
            tape.push(parents);
            Self { value, id: tape.len() - 1 }
        })
    }

    pub fn map(self, value: f64, derivative: f64) -> Self {
        Self::from(value, [(self.id, derivative), (0, 0.0)])
    }

    pub fn leaky_relu(self, slope: f64) -> Self {
        if self.value > 0.0 { self } else { self * Self::new(slope) }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $grad_a:expr, $grad_b:expr;)*) => {$(
        impl $trait for Variable {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.value, other.value);
                Self::from($a.$method($b), [(self.id, $grad_a), (other.id, $grad_b)])
            }
        }
    )*};
}

operators! {
    Add add |_a, _b| 1.0, 1.0;
    Sub sub |_a, _b| 1.0, -1.0;
    Mul mul |a, b| b, a;
    Div div |a, b| 1.0 / b, -a / (b * b);
}

/// The gradient of `sum(outputs * weights)` with respect to each of `inputs`. Clears the tape.
pub fn compute_gradients(
    outputs: &[Variable],
    weights: &[f64],
    inputs: &[Vec<Variable>],
) -> Vec<Vec<f64>> {
    let tape = TAPE.take();
    let mut adjoints = vec![0.0; tape.len()];
    outputs.iter().zip(weights).for_each(|(output, weight)| adjoints[output.id] += weight);
    for (id, parents) in tape.iter().enumerate().rev() {
        let adjoint = adjoints[id];
        for &(parent, derivative) in
            parents.iter().filter(|parent| adjoint != 0.0 && parent.1 != 0.0)
        {
            adjoints[parent] += adjoint * derivative;
        }
    }
    inputs
        .iter()
        .map(|input| input.iter().map(|variable| adjoints[variable.id]).collect())
        .collect()
}

pub fn sum(values: impl IntoIterator<Item = Variable>) -> Variable {
    values.into_iter().fold(Variable::new(0.0), Add::add)
}

pub fn reduce(reducer: &str, values: &[Variable]) -> Variable {
    let (terms, count) = (values.iter().copied(), Variable::new(values.len() as f64));
    let find_extremum = |is_better: fn(&f64, &f64) -> bool| {
        let best = terms
            .clone()
            .reduce(|best, next| if is_better(&next.value, &best.value) { next } else { best });
        terms.clone().find(|variable| variable.value.is_nan()).or(best)
    };
    match reducer {
        "prod" => terms.fold(Variable::new(1.0), Mul::mul),
        "lor" => Variable::new(values.iter().any(|term| term.value == 1.0).into()),
        "land" => Variable::new(values.iter().all(|term| term.value == 1.0).into()),
        _ if values.is_empty() => Variable::new(0.0),
        "sum" | "none" => sum(terms),
        "mean" => sum(terms) / count,
        "max" => find_extremum(f64::gt).unwrap(),
        "min" => find_extremum(f64::lt).unwrap(),
        "var" => {
            let mean = reduce("mean", values);
            sum(terms.map(|value| (value - mean) * (value - mean))) / count
        }
        "std" => {
            let variance = reduce("var", values);
            let root = variance.value.sqrt();
            variance.map(root, if root == 0.0 { 0.0 } else { 0.5 / root })
        }
        _ => panic!("the oracle has no reducer {reducer}"),
    }
}

pub fn softmax(logits: &[Variable]) -> Vec<Variable> {
    let max = logits.iter().map(|logit| logit.value).fold(f64::NEG_INFINITY, f64::max);
    let exps: Vec<_> = logits
        .iter()
        .map(|logit| logit.map((logit.value - max).exp(), (logit.value - max).exp()))
        .collect();
    let total = sum(exps.iter().copied());
    exps.into_iter().map(|exp| exp / total).collect()
}

/// Maps row-major `position` in `broadcast_shape` to the position in `shape` that it reads.
pub fn unbroadcast_position(
    mut position: usize,
    broadcast_shape: &[usize],
    shape: &[usize],
) -> usize {
    let (mut offset, mut stride) = (0, 1);
    for (&broadcast_len, &len) in broadcast_shape.iter().rev().zip(shape.iter().rev()) {
        offset += position % broadcast_len % len * stride;
        (position, stride) = (position / broadcast_len, stride * len);
    }
    offset
}
