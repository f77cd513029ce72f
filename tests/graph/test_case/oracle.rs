//! The naive reference implementation of a `TestCase`.

use kernels::DType;
use kernels::graph::{Mode, Selector};
use kernels::registry::Field;

use super::tape::{self, Variable, unbroadcast_position};
use super::{AGGREGATORS, Input, SLOPE, TestCase};

impl TestCase {
    pub(super) fn compute_expected(&self) -> Vec<Vec<f64>> {
        let x: Vec<Vec<_>> = self
            .inputs
            .iter()
            .map(|input| input.values.iter().map(|&value| Variable::new(value)).collect())
            .collect();
        let read = |input: usize, edge: usize, position: usize| {
            let Input { selector, features, .. } = &self.inputs[input];
            x[input][selector.map_or(0, |selector| self.edges.row(selector, edge))
                * features.iter().product::<usize>()
                + position]
        };
        let width: usize = self.inputs[0].features.iter().product();
        let column = |edges: &[usize], position| {
            edges.iter().map(|&edge| read(0, edge, position)).collect::<Vec<_>>()
        };
        let out: Vec<Variable> = match self.get_field(Field::Op) {
            "edge_softmax" | "segment_softmax" => {
                let mut out = x[0].clone();
                for (edges, position) in self
                    .edges
                    .group_edges(self.softmax_by())
                    .iter()
                    .flat_map(|edges| (0..width).map(move |position| (edges, position)))
                {
                    edges
                        .iter()
                        .zip(tape::softmax(&column(edges, position)))
                        .for_each(|(edge, y)| out[edge * width + position] = y);
                }
                out
            }
            "aggregate" => {
                let groups = self.edges.group_edges(Selector::Dst);
                let parts =
                    groups.iter().flat_map(|edges| AGGREGATORS.map(|(name, _)| (edges, name)));
                parts
                    .flat_map(|(edges, name)| {
                        (0..width).map(move |index| tape::reduce(name, &column(edges, index)))
                    })
                    .collect()
            }
            "gat" | "gatv2" | "dot_attention" => self.compute_attention(read),
            _ => self.reduce_messages(read),
        };
        let gradients = tape::compute_gradients(&out, &self.grad_out(out.len()), &x);
        match self.mode() {
            Mode::Forward => {
                vec![out.iter().map(|variable| self.cast_to_dtype(variable.value)).collect()]
            }
            _ => self
                .list_differentiated_inputs()
                .into_iter()
                .map(|input| gradients[input].clone())
                .collect(),
        }
    }

    /// An integer result truncates, and wraps to its type.
    fn cast_to_dtype(&self, value: f64) -> f64 {
        match self.dtype() {
            DType::I8 => (value as i64 as i8).into(),
            DType::U8 => (value as i64 as u8).into(),
            DType::I16 => (value as i64 as i16).into(),
            DType::U16 => (value as i64 as u16).into(),
            DType::I32 => (value as i64 as i32).into(),
            DType::U32 => (value as i64 as u32).into(),
            DType::I64 => value.trunc(),
            _ => value,
        }
    }

    fn reduce_messages(&self, read: impl Fn(usize, usize, usize) -> Variable) -> Vec<Variable> {
        let (op, reducer, last) =
            (self.get_field(Field::Op), self.get_field(Field::Reducer), self.inputs.len() - 1);
        let (lhs, rhs) = (&self.inputs[0].features, &self.inputs[last].features);
        let len = |shape: &[usize], axis_from_end: usize| {
            shape.iter().rev().nth(axis_from_end).map_or(1, |&len| len)
        };
        let lens = (0..lhs.len().max(rhs.len())).rev().map(|axis_from_end| {
            if len(lhs, axis_from_end) == 1 {
                len(rhs, axis_from_end)
            } else {
                len(lhs, axis_from_end)
            }
        });
        let broadcast_shape: Vec<_> = lens.collect();
        let term = |edge, position| {
            let (a, b) = (
                read(0, edge, unbroadcast_position(position, &broadcast_shape, lhs)),
                read(last, edge, unbroadcast_position(position, &broadcast_shape, rhs)),
            );
            match op {
                "add" => a + b,
                "sub" => a - b,
                "lor" => Variable::new((a.value == 1.0 || b.value == 1.0).into()),
                "land" => Variable::new((a.value == 1.0 && b.value == 1.0).into()),
                "mul" | "dot" => a * b,
                "div" if self.dtype().is_float() => a / b,
                "div" => Variable::new((a.value / b.value).trunc()),
                _ => a,
            }
        };
        let dot_len = if op == "dot" { len(&broadcast_shape, 0) } else { 1 };
        let width: usize = broadcast_shape
            [..broadcast_shape.len().saturating_sub(usize::from(op == "dot"))]
            .iter()
            .product();
        let message = |edge, position: usize| {
            tape::sum((0..dot_len).map(|step| term(edge, position * dot_len + step)))
        };
        let groups =
            self.edges.group_edges(if reducer == "none" { Selector::Edge } else { Selector::Dst });
        // Under max and min an integer message saturates, as a cast from a float does.
        let saturate = |message: Variable| match (reducer, self.dtype()) {
            ("max" | "min", DType::I8) => Variable::new((message.value as i8).into()),
            ("max" | "min", DType::I16) => Variable::new((message.value as i16).into()),
            ("max" | "min", DType::U8) => Variable::new((message.value as u8).into()),
            ("max" | "min", DType::U16) => Variable::new((message.value as u16).into()),
            ("max" | "min", DType::U32) => Variable::new((message.value as u32).into()),
            _ => message,
        };
        let reduce = |edges: &[usize], position| {
            tape::reduce(
                reducer,
                &edges.iter().map(|&edge| saturate(message(edge, position))).collect::<Vec<_>>(),
            )
        };
        groups.iter().flat_map(|edges| (0..width).map(|position| reduce(edges, position))).collect()
    }

    fn compute_attention(&self, read: impl Fn(usize, usize, usize) -> Variable) -> Vec<Variable> {
        let (&dim, heads) = self.inputs[2].features.split_last().unwrap();
        let score = |edge, head: usize| {
            let columns = head * dim..(head + 1) * dim;
            match self.get_field(Field::Op) {
                "gat" => (read(0, edge, head) + read(1, edge, head)).leaky_relu(SLOPE),
                "gatv2" => tape::sum(columns.map(|index| {
                    read(5, edge, index)
                        * (read(0, edge, index) + read(1, edge, index)).leaky_relu(SLOPE)
                })),
                _ => {
                    tape::sum(columns.map(|index| read(0, edge, index) * read(1, edge, index)))
                        * Variable::new(SLOPE)
                }
            }
        };
        let mut out = Vec::new();
        for edges in self.edges.group_edges(Selector::Dst) {
            for head in 0..heads.iter().product() {
                let weights = tape::softmax(
                    &edges
                        .iter()
                        .map(|&edge| score(edge, head) + read(3, edge, head))
                        .collect::<Vec<_>>(),
                );
                let term = |index, (&edge, &weight): (&usize, &Variable)| {
                    weight * read(4, edge, head) * read(2, edge, head * dim + index)
                };
                out.extend((0..dim).map(|index| {
                    tape::sum(edges.iter().zip(&weights).map(|pair| term(index, pair)))
                }));
            }
        }
        out
    }
}
