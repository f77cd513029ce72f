//! Edge cases that other libraries get wrong, on both paths and at each SIMD level.

use kernels::graph::{
    Aggregator, Graph, Reduce, Score, Segments, Selector, dst, edge, scatter, segment_reduce,
    segment_softmax, src,
};
use kernels::{Options, Path, Result, SimdLevel, Tensor, View, bf16, f16};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

fn for_each_path_and_level(check: impl Fn(Options) -> Result<()>) {
    for path in [None, Some(Path::Generic)] {
        SimdLevel::available()
            .for_each(|level| check(Options { path, simd: Some(level), serial: false }).unwrap());
    }
}

/// A star graph: an edge from each of `count` sources to one destination.
fn create_star(count: usize) -> Graph<'static> {
    Graph::from_edges(&Vec::from_iter(0..count), &vec![0; count], count, 1).unwrap()
}

#[track_caller]
fn assert_identical(actual: &[f32], expected: &[f32]) {
    assert_eq!(format!("{actual:?}"), format!("{expected:?}"));
}

#[test]
fn empty_row_gives_zero_and_no_gradient() {
    let graph = Graph::from_edges(&[1, 2], &[0, 0], 3, 2).unwrap();
    let no_edges = Graph::from_edges::<i32>(&[], &[], 2, 2).unwrap();
    for_each_path_and_level(|options| {
        let max = graph.max(src(&[9.0, 1.0, 2.0f32])).options(options);
        assert_eq!(*max.run()?, [2.0, 0.0]);
        assert_eq!(*max.clone().identity_in_empty_rows().run()?, [2.0, -INF]);
        assert_eq!(*max.backward(&[1.0, 1.0]).lhs()?, [0.0, 0.0, 1.0]);
        assert_eq!(
            *graph.min(src(&[9, 1, 2])).options(options).identity_in_empty_rows().run()?,
            [1, i32::MAX]
        );
        assert_eq!(
            *graph.min(src(&[9u8, 1, 2])).options(options).identity_in_empty_rows().run()?,
            [1, u8::MAX]
        );
        assert_eq!(
            *graph.max(src(&[9i16, 1, 2])).options(options).identity_in_empty_rows().run()?,
            [2, i16::MIN]
        );
        assert_eq!(*no_edges.mean(src(&[1.0, 2.0f32])).options(options).run()?, [0.0, 0.0]);
        assert_eq!(*no_edges.prod(src(&[3.0, 2.0f32])).options(options).run()?, [1.0, 1.0]);
        let weighted = no_edges.max(src(&[1.0, 2.0f32]) * edge(&[])).options(options);
        assert_eq!(*weighted.backward(&[1.0, 1.0]).both()?.0, [0.0, 0.0]);
        Ok(())
    });
}

#[test]
fn half_types_accumulate_in_f32() {
    let (ones, bf_ones) = (vec![f16::ONE; 4096], vec![bf16::ONE; 1000]);
    for_each_path_and_level(|options| {
        assert_eq!(
            *create_star(4096).sum(src(&ones)).options(options).run()?,
            [f16::from_f32(4096.0)]
        );
        let row = View::new(&bf_ones, &[1, 1000])?;
        assert_eq!(
            *create_star(1).per_edge(src(&row).dot(dst(&row))).options(options).run()?,
            [bf16::from_f32(1000.0)]
        );
        let weights =
            create_star(512).edge_softmax(Selector::Dst).options(options).run(&bf_ones[..512])?;
        assert_eq!(weights.iter().map(|weight| weight.to_f32()).sum::<f32>(), 1.0);
        Ok(())
    });
}

#[test]
fn long_sums_stay_accurate() {
    const EDGE_COUNT: usize = 3 << 23;
    let segments = Segments::from_lengths(&[EDGE_COUNT]).unwrap();
    for width in [1, 2] {
        let tenths = View::strided(&[0.1f32; 2], &[EDGE_COUNT, width], &[0, 1], 0).unwrap();
        let mean = segment_reduce(&segments, Reduce::MEAN, &tenths).run().unwrap();
        assert!((mean[0] - 0.1).abs() < 2e-6, "{mean:?}");
    }
    let long_row = vec![0.1f32; 1 << 22];
    let long_row = View::new(&long_row, &[1, 1 << 22]).unwrap();
    for_each_path_and_level(|options| {
        let dot =
            create_star(1).per_edge(src(&long_row).dot(dst(&long_row))).options(options).run()?;
        assert!((dot[0] / (1 << 22) as f32 - 0.01).abs() < 5e-7, "{dot:?}");
        Ok(())
    });
}

#[test]
fn cancelling_messages_give_same_bits_on_any_thread_count() {
    let sum = || create_star(3).sum(src(&[1e8, 1.0, -1e8f32])).run().unwrap()[0].to_bits();
    for thread_count in 1..5 {
        assert_eq!(
            rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap().install(sum),
            sum()
        );
    }
}

#[test]
fn prod_backward_handles_zero_and_extreme_factors() {
    let (tiny, huge) = (2f32.powi(-100), 2f32.powi(100));
    let cases: [(&[f32], &[f32]); 8] = [
        (&[0.0, 2.0, 3.0], &[6.0, 0.0, 0.0]),
        (&[0.0, 2.0, 0.0], &[0.0, 0.0, 0.0]),
        (&[5.0], &[1.0]),
        (&[tiny, tiny, 4.0], &[4.0 * tiny, 4.0 * tiny, 0.0]),
        (&[huge, huge, 1.0], &[huge, huge, INF]),
        (&[INF, 2.0, 3.0], &[6.0, INF, INF]),
        (&[2.0, NAN, 3.0], &[NAN, 6.0, NAN]),
        (&[0.0, INF, 2.0], &[INF, 0.0, NAN]),
    ];
    for_each_path_and_level(|options| {
        assert_eq!(*create_star(3).prod(src(cases[0].0)).options(options).run()?, [0.0]);
        for (factors, gradient) in cases {
            assert_identical(
                &create_star(factors.len())
                    .prod(src(factors))
                    .options(options)
                    .backward(&[1.0])
                    .lhs()?,
                gradient,
            );
        }
        Ok(())
    });
}

#[test]
fn argmax_selects_first_maximum_or_first_nan() {
    let cases: [(&[f32], f32, i64); 5] = [
        (&[5.0, 5.0, 5.0], 5.0, 0),
        (&[2.0, INF], INF, 1),
        (&[-INF, -INF], -INF, 0),
        (&[1.0, NAN, 3.0, NAN], NAN, 1),
        (&[NAN, 3.0], NAN, 0),
    ];
    for_each_path_and_level(|options| {
        for ((values, max, argmax), width) in
            cases.into_iter().flat_map(|case| [(case, 1), (case, 19)])
        {
            let graph = create_star(values.len());
            let x = Tensor::from_fn(&[values.len(), width], |position| values[position / width])?;
            let call = graph.max(src(&x)).options(options);
            let (out, winners) = call.run_with_winners()?;
            assert_identical(&out, &vec![max; width]);
            assert_identical(&call.run()?, &out);
            assert_eq!(*winners.edges()?, vec![argmax; width]);
            let gradient =
                call.backward(&Tensor::from_fn(&[1, width], |_| 1.0)?).winners(&winners).lhs()?;
            assert!(
                gradient
                    .iter()
                    .enumerate()
                    .all(|(index, &g)| g == f32::from(index / width == argmax as usize))
            );
        }

        let groups = Segments::from_index(&[0, 0, 1], 2)?;
        let (out, winners) = scatter(&groups, Reduce::MAX, &[-4.0, -1.0, -7.0f32])
            .options(options)
            .run_with_winners()?;
        assert_eq!((&*out, &*winners.edges()?), (&[-1.0, -7.0][..], &[1, 2][..]));
        let groups = Segments::from_index(&[1], 2)?;
        let (out, winners) =
            scatter(&groups, Reduce::MAX, &[5.0f32]).options(options).run_with_winners()?;
        assert_eq!((&*out, &*winners.edges()?), (&[0.0, 5.0][..], &[-1, 0][..]));
        Ok(())
    });
}

#[test]
fn nan_in_split_row_propagates_to_max_and_argmin() {
    for_each_path_and_level(|options| {
        for (position, width) in [(0, 1), (1023, 1), (2999, 1), (0, 5), (1500, 5), (2999, 40)] {
            let x = Tensor::from_fn(&[3000, width], |index| {
                if index / width == position { NAN } else { index as f32 }
            })?;
            assert!(
                create_star(3000)
                    .max(src(&x))
                    .options(options)
                    .run()?
                    .iter()
                    .all(|value| value.is_nan())
            );
            assert_eq!(
                *create_star(3000).min(src(&x)).options(options).run_with_winners()?.1.edges()?,
                vec![position as i64; width]
            );
        }
        Ok(())
    });
}

#[test]
fn max_backward_ignores_infinite_non_argmax_operand() {
    for_each_path_and_level(|options| {
        let graph = create_star(2);
        let (grad_x, grad_w) = graph
            .max(src(&[-INF, 3.0]) * edge(&[1.0, 2.0]))
            .options(options)
            .backward(&[1.0])
            .both()?;
        assert_eq!((&*grad_x, &*grad_w), (&[0.0, 2.0][..], &[0.0, 3.0][..]));
        Ok(())
    });
}

#[test]
fn arithmetic_is_ieee_and_integers_never_trap() {
    for_each_path_and_level(|options| {
        let (graph, x) = (create_star(2), [41.0, 1e-40f32]);
        assert_eq!(*graph.per_edge(src(&x) / edge(&x)).options(options).run()?, [1.0, 1.0]);
        assert!(
            graph.sum(src(&[INF, 1.0]) * edge(&[0.0, 1.0])).options(options).run()?[0].is_nan()
        );
        assert_eq!(
            *graph.per_edge(src(&[7, i32::MIN]) / edge(&[0, -1])).options(options).run()?,
            [0, i32::MIN]
        );
        assert_eq!(*graph.sum(src(&[i64::MAX, 2])).options(options).run()?, [i64::MIN + 1]);
        assert_eq!(*graph.mean(src(&[200u8, 101])).options(options).run()?, [150]);
        Ok(())
    });
}

#[test]
fn softmax_handles_infinite_and_nan_logits() {
    let segments = Segments::from_lengths(&[2, 2, 2, 0, 2, 2]).unwrap();
    let logits = [-INF, 5.0, -INF, -INF, INF, 0.0, NAN, 0.0, 1e30, 1e30];
    for_each_path_and_level(|options| {
        assert_identical(
            &segment_softmax(&segments).options(options).run(&logits)?,
            &[0.0, 1.0, NAN, NAN, NAN, NAN, NAN, NAN, 0.5, 0.5],
        );
        Ok(())
    });
}

#[test]
fn attention_handles_large_logits_and_masked_rows() {
    let graph = Graph::from_edges(&[0, 1, 0, 1], &[0, 0, 1, 1], 2, 3).unwrap();
    for_each_path_and_level(|options| {
        let values = View::new(&[1.0, 3.0f32], &[2, 1])?;
        let attention = graph
            .attention(Score::gat(&[1e30, 1e30], &[0.0; 3], 0.2), values)
            .bias(&[0.0, 0.0, -INF, -INF])
            .options(options);
        let (attended, weights) = attention.run_with_weights()?;
        assert_eq!(
            (&**attended.out(), &*weights),
            (&[2.0, 0.0, 0.0][..], &[0.5, 0.5, 0.0, 0.0][..])
        );
        let gradients = attention.backward(&attended, View::new(&[1.0; 3], &[3, 1])?)?;
        assert_eq!((&*gradients.values, &*gradients.src), (&[0.5, 0.5][..], &[-0.5, 0.5][..]));
        assert_eq!(*gradients.bias.unwrap(), [-0.5, 0.5, 0.0, 0.0]);
        Ok(())
    });
}

#[test]
fn variance_is_zero_for_constants_and_accurate_with_large_mean() {
    use Aggregator::{Std, Var};
    for_each_path_and_level(|options| {
        for count in [1, 7, 3000] {
            let (graph, equal) = (create_star(count), vec![0.1f32; count]);
            let aggregate = graph.aggregate(&[Var, Std], src(&equal)).options(options);
            assert_eq!(*aggregate.run()?, [0.0, 0.0]);
            assert!(
                aggregate
                    .backward(View::new(&[1.0, 1.0], &[1, 2])?)
                    .lhs()?
                    .iter()
                    .all(|slope| slope.abs() < 1e-6)
            );
        }
        let (graph, large_values) =
            (create_star(2000), Vec::from_iter((0..2000).map(|index| 1e4 + (index % 2) as f32)));
        let out = graph
            .aggregate(&[Var, Std], src(&large_values))
            .epsilon(0.75)
            .options(options)
            .run()?;
        assert!((out[0] - 0.25).abs() < 1e-3 && (out[1] - 1.0).abs() < 1e-3, "{out:?}");
        Ok(())
    });
}

#[test]
#[ignore = "takes 9 GB"]
fn offsets_past_2_to_the_31_and_32_with_i32_indices() -> Result<()> {
    const WIDTH: usize = 1 << 10;
    let row_count: i32 = (1 << 22) + 5;
    let destinations = [0, row_count / 2, row_count - 1, row_count - 1, row_count - 2];
    let graph = Graph::from_edges(&[0; 5], &destinations, 1, row_count as usize)?;
    let ones = Tensor::from_fn(&[1, WIDTH], |_| f16::ONE)?;
    for path in [None, Some(Path::Generic)] {
        let call = graph.sum(src(&ones)).options(Options { path, ..Options::default() });
        let out = call.run()?;
        let rows = [0.0, 1.0, 2.0].map(|degree| [f16::from_f32(degree); WIDTH]);
        assert!(
            out.chunks(WIDTH).zip(graph.in_degrees()?).all(|(row, degree)| *row == rows[degree])
        );
        assert_eq!(*call.backward(&out).lhs()?, [f16::from_f32(7.0); WIDTH]);
        let dots = graph.per_edge(src(&ones).dot(dst(&out))).run()?;
        assert_eq!(*dots, [1024.0, 1024.0, 2048.0, 2048.0, 1024.0].map(f16::from_f32));
    }
    Ok(())
}

#[test]
#[ignore = "takes a minute"]
fn edges_past_2_to_the_31() -> Result<()> {
    let (first, count) = ((1 << 31) + 5, kernels::graph::MAX_COUNT);
    let segments = Segments::from_lengths(&[first, count - first - 3, 3])?;
    // Zero pages that are never written use no physical memory.
    let mut values = vec![0u8; count];
    (values[first - 1], values[first + 7], values[count - 1]) = (3, 4, 5);
    let (out, winners) = segment_reduce(&segments, Reduce::MAX, &values).run_with_winners()?;
    assert_eq!(*out, [3, 4, 5]);
    assert_eq!(*winners.edges()?, [first - 1, first + 7, count - 1].map(|edge| edge as i64));
    Ok(())
}
