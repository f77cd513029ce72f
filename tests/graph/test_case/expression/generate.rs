//! Seeded random expressions, with operands of random selectors and shapes.

use fastrand::Rng;
use kernels::graph::Selector;

use super::oracle::{Term, broadcast_shapes};

const UNARY: [&str; 11] =
    ["neg", "abs", "sqrt", "exp", "log", "relu", "sigmoid", "tanh", "silu", "gelu", "erfc"];
const BINARY: [&str; 17] = [
    "add",
    "add",
    "sub",
    "mul",
    "mul",
    "mul",
    "div",
    "pow",
    "min",
    "max",
    "leaky_relu",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
];

pub struct Generator<'a> {
    rng: &'a mut Rng,
    pub terms: Vec<Term>,
    shapes: Vec<Vec<usize>>,
    /// The terms that later ones may read. Each reads an operand.
    candidates: Vec<usize>,
    pub operands: Vec<(Selector, Vec<usize>)>,
}

impl<'a> Generator<'a> {
    /// Each operand has `shape` or, if `is_broadcast`, possibly a shape that broadcasts to it.
    pub fn new(
        rng: &'a mut Rng,
        operand_count: usize,
        shape: &[usize],
        is_broadcast: bool,
    ) -> Self {
        let mut generator = Self {
            rng,
            terms: Vec::new(),
            shapes: Vec::new(),
            candidates: Vec::new(),
            operands: Vec::new(),
        };
        for index in 0..operand_count {
            use Selector::*;
            let mut features = shape.to_vec();
            if is_broadcast && generator.rng.bool() {
                features
                    .iter_mut()
                    .for_each(|len| *len = if generator.rng.bool() { 1 } else { *len });
                features.drain(
                    ..generator.rng.usize(..=shape.len()) * usize::from(generator.rng.bool()),
                );
            }
            let selector = [Src, Src, Dst, Dst, Edge, Edge, Shared][generator.rng.usize(..7)];
            generator.operands.push((selector, features.clone()));
            let id = generator.push(Term::Operand(index), features);
            generator.candidates.push(id);
        }
        generator
    }

    /// Adds `count` operations, and returns a term that depends on most of them.
    pub fn generate(&mut self, count: usize, has_reshapes: bool) -> usize {
        for _ in 0..count {
            let [a, b, c] =
                [0; 3].map(|_| self.candidates[self.rng.usize(..self.candidates.len())]);
            let id = match self.rng.u8(..16) {
                ..4 => self.add_unary(a),
                4..11 => self.add_binary(a, b),
                11 => self
                    .call("lt", &[a, b])
                    .and_then(|condition| self.call("where", &[condition, b, c])),
                12 | 13 => self.call("sum", &[a]),
                14 if has_reshapes => {
                    self.call("sum", &[a]).and_then(|sum| self.call("squeeze", &[sum]))
                }
                15 if has_reshapes => self.call("unsqueeze", &[a]),
                _ => None,
            };
            // A sum would make the arguments of later functions large.
            let is_sum =
                id.is_some_and(|id| matches!(self.terms[id], Term::Call("sum" | "squeeze", _)));
            let id = if is_sum {
                id.and_then(|id| self.call_with_constant("mul", id, 0.125))
            } else {
                id
            };
            self.candidates.extend(id);
        }
        let is_read = |terms: &[Term], id| {
            terms
                .iter()
                .any(|term| matches!(term, Term::Call(_, arguments) if arguments.contains(&id)))
        };
        let unread =
            Vec::from_iter(self.candidates.iter().copied().filter(|&id| !is_read(&self.terms, id)));
        let combine =
            |root, id| self.call(["add", "sub", "mul"][id % 3], &[root, id]).unwrap_or(root);
        unread
            .into_iter()
            .rev()
            .reduce(combine)
            .unwrap_or(self.candidates[self.candidates.len() - 1])
    }

    /// Makes `value` the value of attention, with a score that has some of its leading axes.
    pub fn add_attention(&mut self, value: usize) {
        let can_score = |&id: &usize| {
            let mut score = self.shapes[id].clone();
            score.resize(score.len().max(self.shapes[value].len()), 1);
            broadcast_shapes(&score, &self.shapes[value]).is_some_and(|shape| is_small(&shape))
        };
        let scores =
            Vec::from_iter(self.candidates.iter().copied().chain([value]).filter(can_score));
        self.terms
            .push(Term::Call("attention", vec![scores[self.rng.usize(..scores.len())], value]));
    }

    fn add_unary(&mut self, x: usize) -> Option<usize> {
        let name = UNARY[self.rng.usize(..UNARY.len())];
        let x = match name {
            "sqrt" | "log" => self.make_positive(x)?,
            "exp" => self.call("tanh", &[x])?,
            _ => x,
        };
        self.call(name, &[x])
    }

    fn add_binary(&mut self, mut a: usize, mut b: usize) -> Option<usize> {
        let name = BINARY[self.rng.usize(..BINARY.len())];
        if self.rng.u8(..4) == 0 {
            let constant = [-2.0, -1.0, -0.5, 0.25, 0.5, 1.5, 2.0, 3.0][self.rng.usize(..8)];
            *if self.rng.u8(..3) == 0 { &mut a } else { &mut b } =
                self.push(Term::Constant(constant), Vec::new());
        }
        match name {
            "div" => b = self.make_positive(b)?,
            "pow" if matches!(self.terms[b], Term::Constant(_)) => a = self.make_positive(a)?,
            "pow" => (a, b) = (self.make_positive(a)?, self.call("tanh", &[b])?),
            _ => {}
        }
        self.call(name, &[a, b])
    }

    fn make_positive(&mut self, x: usize) -> Option<usize> {
        let magnitude = self.call("abs", &[x])?;
        self.call_with_constant("add", magnitude, 0.75)
    }

    fn call_with_constant(&mut self, name: &'static str, x: usize, value: f64) -> Option<usize> {
        let constant = self.push(Term::Constant(value), Vec::new());
        self.call(name, &[x, constant])
    }

    /// `None` if the shapes do not allow it, or its result would be large.
    fn call(&mut self, name: &'static str, arguments: &[usize]) -> Option<usize> {
        let mut shape = arguments
            .iter()
            .try_fold(Vec::new(), |shape, &id| broadcast_shapes(&shape, &self.shapes[id]))?;
        match name {
            "sum" => *shape.last_mut()? = 1,
            "squeeze" => _ = shape.pop(),
            "unsqueeze" => shape.push(1),
            _ => {}
        }
        is_small(&shape).then(|| self.push(Term::Call(name, arguments.to_vec()), shape))
    }

    fn push(&mut self, term: Term, shape: Vec<usize>) -> usize {
        self.terms.push(term);
        self.shapes.push(shape);
        self.terms.len() - 1
    }
}

fn is_small(shape: &[usize]) -> bool {
    shape.iter().product::<usize>() <= 2500
}
