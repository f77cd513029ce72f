//! The naive reference implementation of an `ExpressionCase`: every edge's terms, one element at a time.

use kernels::graph::Selector;

use super::super::tape::{self, Variable, unbroadcast_position};
use super::ExpressionCase;

/// An operation of an expression. Arguments are the indices of earlier terms.
#[derive(Clone, Debug)]
pub enum Term {
    Operand(usize),
    Constant(f64),
    Call(&'static str, Vec<usize>),
}

#[derive(Clone)]
struct Array {
    shape: Vec<usize>,
    values: Vec<Variable>,
}

impl Array {
    fn get_broadcast(&self, position: usize, shape: &[usize]) -> Variable {
        self.values[unbroadcast_position(position, shape, &self.shape)]
    }
}

pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let get_len = |shape: &[usize], axis: usize| shape.iter().rev().nth(axis).copied().unwrap_or(1);
    let broadcast_axis = |axis| match (get_len(a, axis), get_len(b, axis)) {
        (1, len) | (len, 1) => Some(len),
        (a, b) => (a == b).then_some(a),
    };
    (0..a.len().max(b.len())).rev().map(broadcast_axis).collect()
}

fn apply_function(name: &str, arguments: &[Variable]) -> Variable {
    let (a, b) = (arguments[0], arguments[arguments.len().min(2) - 1]);
    let (x, y, constant) = (a.value, b.value, Variable::new);
    let exp = |exponent: Variable| exponent.map(exponent.value.exp(), exponent.value.exp());
    let erfc = |x: Variable| {
        x.map(libm::erfc(x.value), -2.0 * (-x.value.powi(2)).exp() / std::f64::consts::PI.sqrt())
    };
    let sigmoid = || a.map((1.0 + (x / 2.0).tanh()) / 2.0, 0.25 / (x / 2.0).cosh().powi(2));
    match name {
        "neg" => constant(-1.0) * a,
        "add" => a + b,
        "sub" => a - b,
        "mul" => a * b,
        "div" => a / b,
        "lt" => constant((x < y).into()),
        "le" => constant((x <= y).into()),
        "gt" => constant((x > y).into()),
        "ge" => constant((x >= y).into()),
        "eq" => constant((x == y).into()),
        "ne" => constant((x != y).into()),
        "where" => arguments[if x != 0.0 { 1 } else { 2 }],
        "min" | "max" if x == y => (a + b) / constant(2.0),
        "min" | "max" => tape::reduce(name, &[a, b]),
        "abs" => a * constant(if x == 0.0 { 0.0 } else { x.signum() }),
        "sqrt" => a.map(x.sqrt(), 0.5 / x.sqrt()),
        "exp" => exp(a),
        "log" => a.map(x.ln(), x.recip()),
        "pow" => a.map(x.powf(y), y * x.powf(y - 1.0)) + b.map(0.0, x.powf(y) * x.ln()),
        "relu" => {
            if x <= 0.0 {
                constant(0.0)
            } else {
                a
            }
        }
        "leaky_relu" => {
            if x > 0.0 {
                a
            } else {
                a * b
            }
        }
        "sigmoid" => sigmoid(),
        "tanh" => a.map(x.tanh(), x.cosh().powi(-2)),
        "silu" => a * sigmoid(),
        "erfc" => erfc(a),
        "gelu" => a * erfc(a / constant(-(2f64.sqrt()))) / constant(2.0),
        "broadcast" => a,
        _ => panic!("the oracle has no function {name}"),
    }
}

fn apply_operation(name: &str, arguments: &[&Array]) -> Array {
    let Array { mut shape, mut values } = arguments[0].clone();
    match name {
        "sum" => {
            let len = shape.pop().unwrap();
            values = (0..shape.iter().product())
                .map(|row: usize| tape::sum(values[row * len..][..len].to_vec()))
                .collect();
            shape.push(1);
        }
        "squeeze" => assert_eq!(shape.pop(), Some(1)),
        "unsqueeze" => shape.push(1),
        "attention" => {}
        _ => {
            shape = arguments
                .iter()
                .fold(shape, |shape, argument| broadcast_shapes(&shape, &argument.shape).unwrap());
            let get_arguments = |position| {
                Vec::from_iter(arguments.iter().map(|array| array.get_broadcast(position, &shape)))
            };
            values = (0..shape.iter().product())
                .map(|position| apply_function(name, &get_arguments(position)))
                .collect();
        }
    }
    Array { shape, values }
}

impl ExpressionCase {
    /// The result for `inputs`, followed by the gradient of each.
    pub(super) fn compute_expected(&self, inputs: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let x = Vec::from_iter(
            inputs.iter().map(|values| Vec::from_iter(values.iter().copied().map(Variable::new))),
        );
        let edges =
            Vec::from_iter((0..self.edges.src.len()).map(|edge| self.evaluate_terms(&x, edge)));
        let (root, groups) = (
            self.terms.len() - 1,
            self.edges.group_edges(if self.reducer == "none" {
                Selector::Edge
            } else {
                Selector::Dst
            }),
        );
        let mut out = Vec::new();
        for group in &groups {
            let gather = |term: usize, own_shape: &[usize], position, shape: &[usize]| {
                Vec::from_iter(group.iter().map(|&edge| {
                    edges[edge][term].values[unbroadcast_position(position, shape, own_shape)]
                }))
            };
            if let Term::Call("attention", arguments) = &self.terms[root] {
                let [mut score_shape, value_shape] =
                    [0, 1].map(|side| edges[0][arguments[side]].shape.clone());
                score_shape.resize(score_shape.len().max(value_shape.len()), 1);
                let shape = broadcast_shapes(&score_shape, &value_shape).unwrap();
                out.extend((0..shape.iter().product()).map(|position| {
                    let weights =
                        tape::softmax(&gather(arguments[0], &score_shape, position, &shape));
                    let values = gather(arguments[1], &value_shape, position, &shape);
                    tape::sum(weights.into_iter().zip(values).map(|(weight, value)| weight * value))
                }));
            } else {
                let shape = &edges[0][root].shape;
                let reduce =
                    |position| tape::reduce(self.reducer, &gather(root, shape, position, shape));
                out.extend((0..shape.iter().product()).map(reduce));
            }
        }
        let gradients = tape::compute_gradients(&out, &self.generate_grad_out(out.len()), &x);
        [vec![out.iter().map(|variable| variable.value).collect()], gradients].concat()
    }

    fn evaluate_terms(&self, x: &[Vec<Variable>], edge: usize) -> Vec<Array> {
        let mut arrays: Vec<Array> = Vec::new();
        for term in &self.terms {
            arrays.push(match *term {
                Term::Constant(value) => {
                    Array { shape: Vec::new(), values: vec![Variable::new(value)] }
                }
                Term::Operand(index) => {
                    let (selector, shape) = self.operands[index].clone();
                    let row = if selector == Selector::Shared {
                        0
                    } else {
                        self.edges.row(selector, edge)
                    };
                    let width: usize = shape.iter().product();
                    Array { shape, values: x[index][row * width..][..width].to_vec() }
                }
                Term::Call(name, ref arguments) => {
                    apply_operation(name, &Vec::from_iter(arguments.iter().map(|&id| &arrays[id])))
                }
            });
        }
        arrays
    }
}
