//! Runs a `TestCase` through the library.

use kernels::graph::{Graph, Message, Mode, Operand, Processor, Score, Segments};
use kernels::registry::Field;
use kernels::{Element, Host, Options, Result, Tensor, View, ViewMut, bf16, f16};

use super::{AGGREGATORS, EdgeList, SLOPE, TestCase};

/// A processor that can write outputs with padding between rows.
pub trait PaddedOutput: Processor {
    fn with_row_stride<'a, T: Element>(
        tensor: &'a mut Self::Tensor<T>,
        shape: &[usize],
        stride: usize,
    ) -> Result<Self::ViewMut<'a, T>>;
}

impl PaddedOutput for Host {
    fn with_row_stride<'a, T: Element>(
        tensor: &'a mut Tensor<T>,
        shape: &[usize],
        stride: usize,
    ) -> Result<ViewMut<'a, T>> {
        ViewMut::with_row_stride(tensor, shape, stride)
    }
}

impl TestCase {
    /// The result, or in a gradient mode the gradients.
    pub fn run(&self, options: Options) -> Result<Vec<Vec<f64>>> {
        self.run_on(&Host, options)
    }

    pub fn run_on<P: PaddedOutput>(
        &self,
        processor: &P,
        options: Options,
    ) -> Result<Vec<Vec<f64>>> {
        macro_rules! by_dtype {
            ($($element:ty),*) => {
                match self.dtype() {
                    $(<$element>::DTYPE => self.run_as::<$element, P>(processor, options),)*
                    dtype => panic!("graphs have no {dtype}"),
                }
            };
        }
        by_dtype!(f32, f64, f16, bf16, i8, i16, i32, i64, u8, u16, u32, bool)
    }

    fn run_as<T: Element, P: PaddedOutput>(
        &self,
        processor: &P,
        options: Options,
    ) -> Result<Vec<Vec<f64>>> {
        let tensor = |shape: &[usize], values: &[f64]| {
            processor
                .upload(Tensor::<T>::from_fn(shape, |position| Element::cast(values[position]))?)
        };
        let x = self.inputs.iter().map(|input| {
            let row_count = input.selector.map(|selector| self.edges.row_count(selector));
            tensor(&[row_count.as_slice(), &input.features].concat(), &input.values)
        });
        let x = x.collect::<Result<Vec<_>>>()?;
        let view = |input: usize| P::view(&x[input]);
        let grad_out = |shape: &[usize]| tensor(shape, &self.grad_out(shape.iter().product()));
        let poison: T = Element::cast(if T::DTYPE.is_float() { f64::NAN } else { 77.0 });
        let poisoned = |shape: &[usize]| processor.upload(Tensor::from_fn(shape, |_| poison)?);

        let EdgeList { src, dst, num_src, num_dst } = &self.edges;
        let [narrow_src, narrow_dst] =
            [src, dst].map(|ids| ids.iter().map(|&id| id as i32).collect::<Vec<_>>());
        let (graph, segments) = match self.get_field(Field::Index) {
            "i32" => (
                Graph::from_edges(&narrow_src, &narrow_dst, *num_src, *num_dst)?,
                Segments::from_index(&narrow_dst, *num_dst)?,
            ),
            _ => (
                Graph::from_edges(src, dst, *num_src, *num_dst)?,
                Segments::from_index(dst, *num_dst)?,
            ),
        };
        let (graph, segments) = (graph.on(processor), segments.on(processor));
        let operand =
            |input: usize| Operand::new(self.inputs[input].selector.unwrap(), view(input));
        let (op, is_forward) = (self.get_field(Field::Op), self.mode() == Mode::Forward);

        let (explanation, results) = match op {
            "edge_softmax" | "segment_softmax" => {
                let softmax = if op == "edge_softmax" {
                    graph.edge_softmax(self.softmax_by())
                } else {
                    segments.segment_softmax()
                };
                let (softmax, mut out) = (softmax.options(options), poisoned(P::shape(&x[0]))?);
                softmax.run_into::<T>(view(0), P::view_mut(&mut out))?;
                (
                    softmax.of::<T>(view(0)).backward(view(0)).explain(self.mode())?,
                    vec![if is_forward {
                        out
                    } else {
                        softmax.backward::<T>(P::view(&out), P::view(&grad_out(P::shape(&out))?))?
                    }],
                )
            }
            "aggregate" => {
                let aggregators = AGGREGATORS.map(|aggregator| aggregator.1);
                let aggregate = graph.aggregate(&aggregators, operand(0)).options(options);
                let out = aggregate.run()?;
                let g = grad_out(P::shape(&out))?;
                let backward = aggregate.backward(P::view(&g));
                (
                    backward.explain(self.mode())?,
                    vec![if is_forward { out } else { backward.lhs()? }],
                )
            }
            "gat" | "gatv2" | "dot_attention" => {
                let score = match op {
                    "gat" => Score::gat(view(0), view(1), SLOPE),
                    "gatv2" => Score::gatv2(view(0), view(1), view(5), SLOPE),
                    _ => Score::dot(view(0), view(1), SLOPE),
                };
                let attention = graph
                    .attention(score, view(2))
                    .bias(view(3))
                    .multiplier(view(4))
                    .options(options);
                let attended = attention.run()?;
                let explanation = attention
                    .clone()
                    .into_call()
                    .backward(P::view(attended.out()))
                    .explain(self.mode())?;
                let results = if is_forward {
                    vec![attended.into_parts().0]
                } else {
                    let g = grad_out(P::shape(attended.out()))?;
                    let gradients = attention.backward(&attended, P::view(&g))?;
                    [gradients.src, gradients.dst, gradients.values]
                        .into_iter()
                        .chain(gradients.bias)
                        .chain(gradients.weight)
                        .collect()
                };
                (explanation, results)
            }
            _ => {
                let reduce = self.get_field(Field::Reducer).parse()?;
                let call = match op {
                    "scatter" => segments.scatter(reduce, view(0)),
                    "segment_reduce" => segments.segment_reduce(reduce, view(0)),
                    _ => graph.reduce(
                        reduce,
                        Message::new(op.parse::<kernels::Op>()?, operand(0), operand(x.len() - 1)),
                    ),
                };
                let (call, lhs_shape, rhs_shape) =
                    (call.options(options), P::shape(&x[0]), P::shape(&x[x.len() - 1]));
                let shape = call.shape()?;
                if is_forward {
                    // Padding after each row exposes any store that is too wide.
                    let (row_count, padding) = (shape[0], usize::from(self.seed.is_multiple_of(2)));
                    let (width, poison_bits) =
                        (shape[1..].iter().product::<usize>(), poison.cast::<f64>().to_bits());
                    let mut padded = poisoned(&[row_count * (width + padding) + 1])?;
                    call.run_into(P::with_row_stride(&mut padded, &shape, width + padding)?)?;
                    let padded = P::download(padded)?;
                    let padding_indices = (1..=row_count * padding)
                        .map(|row| row * (width + 1) - 1)
                        .chain([padded.len() - 1]);
                    assert!(
                        padding_indices
                            .into_iter()
                            .all(|index| padded[index].cast::<f64>().to_bits() == poison_bits),
                        "{}",
                        self.key
                    );
                    let out = Tensor::from_view(View::with_row_stride(
                        &padded,
                        &shape,
                        width + padding,
                    )?)?;
                    (call.explain()?, vec![processor.upload(out)?])
                } else {
                    let g = grad_out(&shape)?;
                    let mut lhs =
                        (self.mode() != Mode::GradRhs).then(|| poisoned(lhs_shape)).transpose()?;
                    let mut rhs =
                        (self.mode() != Mode::GradLhs).then(|| poisoned(rhs_shape)).transpose()?;
                    let backward = call.backward(P::view(&g));
                    backward
                        .run_into(lhs.as_mut().map(P::view_mut), rhs.as_mut().map(P::view_mut))?;
                    (backward.explain(self.mode())?, lhs.into_iter().chain(rhs).collect())
                }
            }
        };
        assert_eq!(explanation.key, self.key);
        let values = |result| {
            Ok(P::download::<T>(result)?.iter().map(|value| value.cast::<f64>()).collect())
        };
        results.into_iter().map(values).collect()
    }
}
