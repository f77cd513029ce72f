//! `accumulate_into` on any device, against a loop over the edges.

use fastrand::Rng;
use kernels::graph::{Graph, Reduce, Segments, dst, edge, src};
use kernels::{Element, Options, Result, Tensor, View};

use super::test_case::{EdgeList, PaddedOutput};

/// Empty rows at both ends and between others, and two split rows.
pub const DEGREES: [usize; 11] = [0, 2, 0, 0, 1, 1025, 3, 40, 0, 2500, 0];

/// Where the messages come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// `src(x) * edge(w)`
    Weighted,
    /// `(src(x) * edge(w)).max(dst(x))`, of floats
    Expression,
    /// A scatter of the weighted messages.
    Scatter,
}

#[derive(Clone, Copy, Debug)]
pub struct AccumulationCase<'a> {
    pub form: Form,
    pub reduce: Reduce,
    /// `[alpha, beta]`
    pub scales: [f64; 2],
    pub degrees: &'a [usize],
    pub width: usize,
    /// The elements after each row of the output.
    pub padding: usize,
}

impl AccumulationCase<'_> {
    /// All values are small integers, so only a float mean is rounded before the final cast.
    pub fn check<T: Element, P: PaddedOutput>(
        &self,
        processor: &P,
        options: &[Options],
    ) -> Result<()> {
        let Self { form, reduce, scales: [alpha, beta], degrees, width, padding } = *self;
        let (row_count, stride, mut rng) = (degrees.len(), width + padding, Rng::with_seed(11));
        let edges = EdgeList::with_degrees(row_count, degrees, &mut rng);
        let mut generate = |len: usize, magnitude: i8| -> Vec<f64> {
            let sign = |is_negative| if is_negative { -1.0 } else { 1.0 };
            (0..len).map(|_| f64::from(rng.i8(1..=magnitude)) * sign(rng.bool())).collect()
        };
        let magnitude = if reduce == Reduce::PROD { 1 } else { 9 };
        let (x, w) = (generate(row_count * width, magnitude), generate(edges.src.len(), magnitude));
        let old = generate(row_count * stride, 90);
        let messages = Vec::from_iter((0..w.len() * width).map(|index| {
            let (edge, column) = (index / width, index % width);
            let product = x[edges.src[edge] * width + column] * w[edge];
            if form == Form::Expression {
                product.max(x[edges.dst[edge] * width + column])
            } else {
                product
            }
        }));
        let expected = self.compute_expected(&edges.dst, &messages, &old, T::DTYPE.is_float());

        let upload = |shape: &[usize], values: &[f64]| {
            processor.upload(Tensor::<T>::from_fn(shape, |index| Element::cast(values[index]))?)
        };
        let (x, w) = (upload(&[row_count, width], &x)?, upload(&[w.len()], &w)?);
        let messages = upload(&[edges.src.len(), width], &messages)?;
        let graph = Graph::from_edges(&edges.src, &edges.dst, row_count, row_count)?;
        let segments = Segments::from_index(&edges.dst, row_count)?;
        let weighted = src::<T, P>(P::view(&x)) * edge::<T, P>(P::view(&w));
        let call = match form {
            Form::Weighted => graph.on(processor).reduce(reduce, weighted),
            Form::Expression => {
                graph.on(processor).reduce(reduce, weighted.max(dst::<T, P>(P::view(&x))))
            }
            Form::Scatter => segments.on(processor).scatter(reduce, P::view(&messages)),
        };
        let is_rounded = reduce == Reduce::MEAN && T::DTYPE.is_float();
        for &options in options {
            let mut out = upload(&[old.len()], &old)?;
            let view = P::with_row_stride(&mut out, &[row_count, width], stride)?;
            call.clone().options(options).accumulate_scaled_into(alpha, beta, view)?;
            for (index, (&actual, &expected)) in P::download(out)?.iter().zip(&expected).enumerate()
            {
                // An integer result wraps.
                let expected: T = match T::DTYPE.is_float() {
                    true => Element::cast(expected),
                    false => Element::cast(expected as i64),
                };
                let error = (actual.cast::<f64>() - expected.cast::<f64>()).abs();
                assert!(
                    actual == expected || is_rounded && error < 1e-4,
                    "[{index}] is {actual}, expected {expected}: {} {self:?}, {options:?}",
                    T::DTYPE
                );
            }
        }
        Ok(())
    }

    fn compute_expected(
        &self,
        rows: &[usize],
        messages: &[f64],
        old: &[f64],
        is_float: bool,
    ) -> Vec<f64> {
        let Self { scales: [alpha, beta], width, padding, .. } = *self;
        let mut groups = vec![Vec::new(); self.degrees.len() * width];
        for (index, &message) in messages.iter().enumerate() {
            groups[rows[index / width] * width + index % width].push(message);
        }
        let mut expected = old.to_vec();
        for (index, group) in groups.iter().enumerate() {
            let (out, values) =
                (&mut expected[index + index / width * padding], group.iter().copied());
            *out = match self.reduce.name() {
                "max" => values.fold(*out, f64::max),
                "min" => values.fold(*out, f64::min),
                "prod" => *out * values.product::<f64>(),
                "sum" => alpha * values.sum::<f64>() + beta * *out,
                _ => {
                    let mean = values.sum::<f64>() / group.len().max(1) as f64;
                    alpha * if is_float { mean } else { mean.trunc() } + beta * *out
                }
            };
        }
        expected
    }
}

/// Accumulates `values`, one for each edge, into `old`. Row `r` has `degrees[r]` consecutive edges.
fn accumulate_edges<P: PaddedOutput>(
    processor: &P,
    degrees: &[usize],
    values: &[f32],
    [alpha, beta]: [f64; 2],
    old: &[f32],
) -> Result<Vec<u32>> {
    let upload = |values| processor.upload(Tensor::<f32>::from_view(View::from(values))?);
    let (segments, values, mut out) =
        (Segments::from_lengths(degrees)?, upload(values)?, upload(old)?);
    let call = segments.on(processor).segment_reduce::<f32>(Reduce::SUM, P::view(&values));
    call.accumulate_scaled_into(alpha, beta, P::view_mut(&mut out))?;
    Ok(P::download(out)?.iter().map(|value| value.to_bits()).collect())
}

pub fn check_special_values<P: PaddedOutput>(processor: &P) -> Result<()> {
    let (nan, inf, large) = (f32::NAN, f32::INFINITY, 2f32.powi(127));
    let check = |degrees: &[usize], values: &[f32], scales, old: &[f32], expected: &[f32]| {
        let expected = Vec::from_iter(expected.iter().map(|value| value.to_bits()));
        accumulate_edges(processor, degrees, values, scales, old)
            .map(|actual| assert_eq!(actual, expected, "{scales:?}, {old:?}"))
    };
    // An empty row keeps its bits.
    check(&[0, 0, 1], &[2.0], [-3.0, 1.0], &[-0.0, inf, 1.0], &[-0.0, inf, -5.0])?;
    // A scale of 0 discards its term.
    check(&[1, 0, 1], &[2.0, 5.0], [3.0, 0.0], &[nan, nan, inf], &[6.0, 0.0, 15.0])?;
    check(&[1, 1], &[nan, inf], [0.0, 2.0], &[1.0, 2.0], &[2.0, 4.0])?;

    // Partial sums overflow, in a whole row and in a split row. No row may be added twice.
    let overflowing = [[large; 8], [-large; 8]].concat();
    let values = [&[1.0][..], &overflowing, &overflowing, &[0.0; 1100], &[1.0; 1100]].concat();
    let (degrees, old) = ([1, 16, 1116, 1100], [10.0, 20.0, 30.0, 40.0]);
    check(&degrees, &values, [1.0; 2], &old, &[11.0, 20.0, 30.0, 1140.0])
}
