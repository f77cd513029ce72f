//! Special values, ties and unusual layouts: each call is made on the CPU and on the device.

use kernels::cuda::{self, Stream};
use kernels::graph::{
    Aggregator, Graph, Message, Operand, Processor, Reduce, Score, Segments, Selector, dst, edge,
    src,
};
use kernels::{Host, Result, Tensor, f16};

use super::{Euclidean, SquaredDistance};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// Uploads operands to one processor and collects the results.
struct Fixture<'a, P: Processor> {
    on: &'a P,
    results: Vec<Tensor<f32>>,
}

impl<P: Processor> Fixture<'_, P> {
    fn upload_with(&self, shape: &[usize], value: impl FnMut(usize) -> f32) -> P::Tensor<f32> {
        self.on.upload(Tensor::from_fn(shape, value).unwrap()).unwrap()
    }

    fn upload_slice(&self, values: &[f32]) -> P::Tensor<f32> {
        self.upload_with(&[values.len()], |index| values[index])
    }

    /// Random multiples of 1/8, which give many ties.
    fn upload_random(&self, shape: &[usize], seed: u64) -> P::Tensor<f32> {
        let mut rng = fastrand::Rng::with_seed(seed);
        self.upload_with(shape, |_| f32::from(rng.i8(-8..8)) / 8.0)
    }

    fn record(&mut self, results: impl IntoIterator<Item = P::Tensor<f32>>) {
        self.results.extend(results.into_iter().map(|result| P::download(result).unwrap()));
    }

    fn record_ids(&mut self, ids: P::Tensor<i64>) {
        let ids = P::download(ids).unwrap();
        self.results.push(Tensor::from_fn(ids.shape(), |index| ids[index] as f32).unwrap());
    }
}

/// Defines tests that run each body on the device and on the CPU and compare the results.
macro_rules! compare_with_cpu {
    ($(fn $name:ident($fixture:ident, within $tolerance:literal) $body:block)*) => {
        on_each_device! {$(
            fn $name(stream: &Stream) {
                fn compute_results<P: Processor>(on: &P) -> Result<Vec<Tensor<f32>>> {
                    let mut $fixture = Fixture { on, results: Vec::new() };
                    $body
                    Ok($fixture.results)
                }
                assert_close(&compute_results(stream).unwrap(), &compute_results(&Host).unwrap(), $tolerance);
            }
        )*}
    };
}

fn assert_close(actual: &[Tensor<f32>], expected: &[Tensor<f32>], tolerance: f32) {
    assert!(!expected.is_empty() && actual.len() == expected.len());
    for (result_index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!(actual.shape(), expected.shape(), "result {result_index}");
        for (index, (&actual, &expected)) in actual.iter().zip(expected.iter()).enumerate() {
            let is_close = expected.is_finite()
                && (actual - expected).abs() <= tolerance * (1.0 + expected.abs());
            assert!(
                is_close || actual == expected || actual.is_nan() && expected.is_nan(),
                "result {result_index}[{index}] is {actual}, expected {expected}"
            );
        }
    }
}

/// Destination `d` has an edge from each source in `0..degrees[d]`. The edges are shuffled.
fn create_graph_with_degrees(degrees: &[usize]) -> Graph<'static> {
    let edges = degrees
        .iter()
        .enumerate()
        .flat_map(|(to, &degree)| (0..degree).map(move |from| (from, to)));
    let mut edges: Vec<_> = edges.collect();
    fastrand::Rng::with_seed(1).shuffle(&mut edges);
    let (src, dst): (Vec<_>, Vec<_>) = edges.into_iter().unzip();
    Graph::from_edges(&src, &dst, *degrees.iter().max().unwrap(), degrees.len()).unwrap()
}

compare_with_cpu! {
    fn argmax_selects_first_maximum_or_first_nan(fixture, within 0.0) {
        let graph = create_graph_with_degrees(&[3000, 0, 2, 40, 129]);
        // By column: all tied, all negative infinity, some NaNs, and two distinct values.
        let x = fixture.upload_with(&[3000, 4], |index| match (index / 4, index % 4) {
            (_, 0) => 5.0,
            (_, 1) => -INF,
            (row, 2) => if row % 37 == 30 { NAN } else { row as f32 },
            (row, _) => if row % 3 == 0 { INF } else { 1.0 },
        });
        let (g, call) = (fixture.upload_with(&[5, 4], |index| index as f32), graph.on(fixture.on).max(src::<f32, P>(P::view(&x))));
        let (out, winners) = call.run_with_winners()?;
        fixture.record([out, call.clone().identity_in_empty_rows().run()?]);
        fixture.record([call.backward(P::view(&g)).winners(&winners).lhs()?]);
        fixture.record_ids(winners.edges()?);
    }

    fn division_is_ieee_and_max_backward_ignores_non_argmax_operands(fixture, within 0.0) {
        let graph = Graph::from_edges(&[0, 1, 2, 3], &[0, 0, 1, 1], 4, 2)?;
        let (x, w, g) = (fixture.upload_slice(&[-INF, 3.0, 41.0, 1e-40]), fixture.upload_slice(&[1.0, 2.0, 41.0, 1e-40]), fixture.upload_slice(&[1.0, 1.0]));
        let (x, w) = (src::<f32, P>(P::view(&x)), edge(P::view(&w)));
        fixture.record([graph.on(fixture.on).per_edge(x.clone() / w.clone()).run()?]);
        fixture.record(<[_; 2]>::from(graph.on(fixture.on).max(x * w).backward(P::view(&g)).both()?));
    }

    fn prod_backward_handles_zero_and_extreme_factors(fixture, within 0.0) {
        let (tiny, huge) = (2f32.powi(-100), 2f32.powi(100));
        let factors = [[0.0, 2.0, 3.0], [0.0, 2.0, 0.0], [tiny, tiny, 4.0], [huge, huge, 1.0], [2.0, NAN, 3.0], [0.0, INF, 2.0]];
        let (segments, x, g) = (Segments::from_lengths(&[3; 6])?, fixture.upload_slice(factors.as_flattened()), fixture.upload_slice(&[1.0; 6]));
        let call = segments.on(fixture.on).segment_reduce::<f32>(Reduce::PROD, P::view(&x));
        fixture.record([call.backward(P::view(&g)).lhs()?]);
    }

    fn softmax_handles_infinite_and_nan_logits(fixture, within 1e-6) {
        let pairs = [[-INF, 5.0], [-INF, -INF], [INF, 0.0], [0.0, INF], [NAN, 0.0], [0.0, NAN], [1e30, 1e30], [-1e30, 0.0]];
        // The second logit of each pair is repeated. At length 300 the row is split.
        for len in [2, 300] {
            let x = fixture.upload_with(&[8 * len], |index| pairs[index / len][usize::from(index % len > 0)]);
            fixture.record([Segments::from_lengths(&[len; 8])?.on(fixture.on).segment_softmax().run::<f32>(P::view(&x))?]);
        }
    }

    fn attention_handles_large_scores_and_masked_rows(fixture, within 1e-6) {
        let graph = Graph::from_edges(&[0, 1, 0, 1, 0, 1], &[0, 0, 1, 1, 3, 3], 2, 4)?;
        let (scores, zeros, values) = (fixture.upload_slice(&[1e30, 1e30]), fixture.upload_slice(&[0.0; 4]), fixture.upload_with(&[2, 1], |index| index as f32 + 1.0));
        let (bias, g) = (fixture.upload_slice(&[0.0, 0.0, -INF, -INF, -INF, 0.0]), fixture.upload_with(&[4, 1], |_| 1.0));
        let score = Score::<f32, P>::gat(P::view(&scores), P::view(&zeros), 0.2);
        let attention = graph.on(fixture.on).attention(score, P::view(&values)).bias(P::view(&bias));
        let (attended, weights) = attention.run_with_weights()?;
        let gradients = attention.backward(&attended, P::view(&g))?;
        fixture.record([attended.into_parts().0, weights, gradients.src, gradients.dst, gradients.values, gradients.bias.unwrap()]);
    }

    fn attention_supports_distinct_key_and_value_dims_and_broadcast_bias(fixture, within 1e-5) {
        let graph = create_graph_with_degrees(&[150, 0, 7]);
        let (keys, queries) = (fixture.upload_random(&[150, 3, 8], 1), fixture.upload_random(&[3, 3, 8], 2));
        let (values, g, bias) = (fixture.upload_random(&[150, 3, 20], 3), fixture.upload_random(&[3, 3, 20], 4), fixture.upload_random(&[157], 5));
        let score = Score::<f32, P>::dot(P::view(&keys), P::view(&queries), 0.5);
        let attention = graph.on(fixture.on).attention(score, P::view(&values)).bias(P::view(&bias));
        let attended = attention.run()?;
        let gradients = attention.backward(&attended, P::view(&g))?;
        fixture.record([attended.into_parts().0, gradients.src, gradients.dst, gradients.values, gradients.bias.unwrap()]);
    }

    fn variance_is_zero_for_constants_and_accurate_with_large_mean(fixture, within 1e-3) {
        let (graph, x) = (create_graph_with_degrees(&[2000, 1, 0]), fixture.upload_with(&[2000, 2], |index| [0.1, 1e4 + (index / 2 % 2) as f32][index % 2]));
        let aggregate = graph.on(fixture.on).aggregate::<f32>(&[Aggregator::Var, Aggregator::Std], src(P::view(&x)));
        fixture.record([aggregate.epsilon(0.75).run()?]);
        assert_eq!(fixture.results[0][0], 0.0);
    }

    fn custom_op_and_reducer_run_forward_and_backward(fixture, within 1e-5) {
        let (graph, x, w) = (create_graph_with_degrees(&[140, 0, 3]), fixture.upload_random(&[140, 12], 1), fixture.upload_with(&[143], |_| 2.0));
        let message = Message::<f32, P>::new(SquaredDistance, src(P::view(&x)), edge(P::view(&w)));
        let (call, g) = (graph.on(fixture.on).reduce(Reduce::of::<Euclidean>(), message), fixture.upload_random(&[3, 12], 2));
        fixture.record([call.run()?]);
        fixture.record(<[_; 2]>::from(call.backward(P::view(&g)).both()?));
    }

    fn mappings_support_repeated_skipped_and_merged_rows(fixture, within 1e-6) {
        let (graph, x, y) = (create_graph_with_degrees(&[4, 1, 3]), fixture.upload_random(&[5, 4], 1), fixture.upload_random(&[3, 4], 2));
        let (rows, pools, g) = ([4, 0, 4, 2], [1, 3, 1], fixture.upload_random(&[4, 4], 3));
        let message = src::<f32, P>(P::view(&x)).mapping(&rows) * dst(P::view(&y));
        let (call, mut out) = (graph.on(fixture.on).mean(message).out_mapping(&pools, 4), fixture.upload_with(&[4, 4], |_| NAN));
        call.prepare()?.run_into(&[P::view(&x), P::view(&y)], P::view_mut(&mut out))?;
        fixture.record([out]);
        fixture.record(<[_; 2]>::from(call.backward(P::view(&g)).both()?));
    }

    fn csr_csc_and_empty_graphs_match_cpu(fixture, within 0.0) {
        let (offsets, ids) = ([0i64, 2, 2, 5], [2i64, 0, 1, 1, 2]);
        for graph in [Graph::from_csr(&offsets, &ids, 3)?, Graph::from_csc(&offsets, &ids, 3)?, Graph::from_edges::<i32>(&[], &[], 3, 3)?] {
            let (x, w) = (fixture.upload_random(&[3, 4], 1), fixture.upload_random(&[graph.num_edges()], 2));
            let call = graph.on(fixture.on).sum(src::<f32, P>(P::view(&x)) * edge(P::view(&w)));
            fixture.record([call.run()?]);
            fixture.record(<[_; 2]>::from(call.backward(P::view(&x)).both()?));
        }
    }
}

on_each_device! {
    fn inputs_accept_any_strides_and_alignment(stream: &Stream) {
        let (graph, host) = (
            create_graph_with_degrees(&[3, 0, 2]),
            Tensor::from_fn(&[64], |index| (index * index) as f32).unwrap(),
        );
        let device = cuda::Tensor::upload(stream, &host).unwrap();
        for (strides, offset) in [
            ([8, 1], 0),
            ([8, 1], 1),
            ([9, 1], 0),
            ([-8, 1], 16),
            ([0, 1], 4),
            ([1, 3], 0),
            ([8, -1], 7),
        ] {
            let expected =
                graph.sum(src(kernels::View::strided(&host, &[3, 8], &strides, offset).unwrap()));
            let actual =
                graph.on(stream).sum(src(device.strided(&[3, 8], &strides, offset).unwrap()));
            assert_eq!(
                actual.run().unwrap().download(),
                expected.run(),
                "strides {strides:?} from {offset}"
            );
        }
    }

    fn long_sums_stay_accurate_and_half_types_round_once(stream: &Stream) {
        const LEN: usize = 1 << 20;
        let (tenth, one) = (
            cuda::Tensor::upload(stream, &[0.1f32]).unwrap(),
            cuda::Tensor::upload(stream, &[f16::ONE]).unwrap(),
        );
        let segments = Segments::from_lengths(&[LEN]).unwrap();
        let mean = segments
            .on(stream)
            .segment_reduce(Reduce::MEAN, tenth.strided(&[LEN], &[0], 0).unwrap());
        assert!((mean.run().unwrap().download().unwrap()[0] - 0.1).abs() < 2e-6);

        let (pair, row) = (
            create_graph_with_degrees(&[1]),
            cuda::Tensor::upload(stream, &Tensor::from_fn(&[1, LEN], |_| 0.1f32).unwrap()).unwrap(),
        );
        let dot = pair.on(stream).per_edge(src(&row).dot(dst(&row))).run().unwrap();
        assert!((dot.download().unwrap()[0] / LEN as f32 - 0.01).abs() < 5e-7);

        let (star, ones) =
            (create_graph_with_degrees(&[4096]), one.strided(&[4096], &[0], 0).unwrap());
        let sum = star.on(stream).sum(Operand::new(Selector::Src, ones)).run().unwrap();
        assert_eq!(*sum.download().unwrap(), [f16::from_f32(4096.0)]);
    }

    fn repeated_runs_give_same_bits(stream: &Stream) {
        let mut rng = fastrand::Rng::with_seed(3);
        let x =
            Tensor::from_fn(&[5000, 8], |_| (rng.f32() - 0.5) * 1e4f32.powf(rng.f32())).unwrap();
        let x = cuda::Tensor::upload(stream, &x).unwrap();
        let sum = || {
            create_graph_with_degrees(&[5000, 3, 700, 90])
                .on(stream)
                .sum(src(&x))
                .run()
                .unwrap()
                .download()
                .unwrap()
        };
        let first = sum();
        (0..3).for_each(|_| assert_eq!(sum(), first));
    }
}
