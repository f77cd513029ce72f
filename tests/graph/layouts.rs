//! Strided views, mappings and prepared calls match ordinary calls on contiguous arrays.

use fastrand::Rng;
use kernels::graph::{Graph, Reduce, dst, edge, src};
use kernels::{Path, Result, SimdLevel, Tensor, View, ViewMut};

use crate::test_case::EdgeList;

const REDUCERS: [Reduce; 6] =
    [Reduce::SUM, Reduce::MEAN, Reduce::MAX, Reduce::MIN, Reduce::PROD, Reduce::NONE];

fn create_graph(edges: &EdgeList) -> Graph<'static> {
    Graph::from_edges(&edges.src, &edges.dst, edges.num_src, edges.num_dst).unwrap()
}

fn generate_integers(shape: &[usize], rng: &mut Rng) -> Tensor<f32> {
    Tensor::from_fn(shape, |_| rng.i8(-3..=3).into()).unwrap()
}

#[test]
fn strided_inputs_and_padded_outputs_match_contiguous() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    let graph = create_graph(&EdgeList::with_degrees(6, &[3, 0, 1300, 2, 5], &mut rng));
    let data = generate_integers(&[2000], &mut rng);
    for (width, reduce) in
        [1, 2, 7, 16, 45].into_iter().flat_map(|width| REDUCERS.map(|reduce| (width, reduce)))
    {
        let shape = [6, width];
        let views = [
            View::with_row_stride(&data[1..], &shape, width + 3)?,
            View::strided(&data, &shape, &[-50, 1], 1000)?,
            View::strided(&data, &shape, &[0, 1], 5)?,
            View::strided(&data, &shape, &[1, 6], 0)?,
        ];
        let weights = View::with_row_stride(&data[1..], &[graph.num_edges()], 1)?;
        for (view, path) in
            views.iter().flat_map(|view| [(view, None), (view, Some(Path::Generic))])
        {
            let (contiguous, options) =
                (Tensor::from_view(view)?, kernels::Options { path, ..Default::default() });
            let expected =
                graph.reduce(reduce, src(&contiguous) * edge(&weights)).options(options).run()?;
            let mut padded = vec![-9.5; expected.shape()[0] * (width + 2)];
            let out = ViewMut::with_row_stride(&mut padded[1..], expected.shape(), width + 2)?;
            graph.reduce(reduce, src(view) * edge(&weights)).options(options).run_into(out)?;
            for (row, expected) in padded.chunks(width + 2).zip(expected.chunks(width)) {
                assert_eq!(
                    format!("{row:?}"),
                    format!("{:?}", [&[-9.5], expected, &[-9.5]].concat()),
                    "{reduce:?} {view:?}"
                );
            }
        }
    }
    Ok(())
}

/// At this size the kernels use non-temporal stores and prefetch their inputs.
#[test]
fn non_temporal_stores_are_correct_at_any_alignment() -> Result<()> {
    const NODE_COUNT: usize = 52_000;
    let mut rng = Rng::with_seed(4);
    let edges = EdgeList::with_degrees(
        NODE_COUNT,
        &Vec::from_iter((0..NODE_COUNT).map(|node| node % 3)),
        &mut rng,
    );
    let graph = create_graph(&edges);
    for (head_count, dim, shift) in [(1, 64, 0), (1, 64, 1), (3, 48, 0), (16, 5, 0), (1, 65, 0)] {
        let width = head_count * dim;
        let (x, w) = (
            generate_integers(&[NODE_COUNT, head_count, dim], &mut rng),
            generate_integers(&[graph.num_edges(), head_count, 1], &mut rng),
        );
        let mut expected = vec![0.0; NODE_COUNT * width];
        for (edge, column) in
            (0..graph.num_edges()).flat_map(|edge| (0..width).map(move |column| (edge, column)))
        {
            expected[edges.dst[edge] * width + column] +=
                x[edges.src[edge] * width + column] * w[edge * head_count + column / dim];
        }
        for level in SimdLevel::available() {
            let (mut out, options) = (
                Tensor::zeros(&[expected.len() + shift])?,
                kernels::Options { simd: Some(level), ..Default::default() },
            );
            graph
                .sum(src(&x) * edge(&w))
                .options(options)
                .run_into(ViewMut::new(&mut out[shift..], x.shape())?)?;
            assert!(out[shift..] == expected, "{head_count} heads of {dim} at {level}");
        }
    }
    Ok(())
}

/// Edge weights larger than the LLC, in shuffled order, on short and long rows.
#[test]
fn weighted_spmv_is_correct_with_weights_larger_than_llc() -> Result<()> {
    let mut rng = Rng::with_seed(5);
    let degrees =
        Vec::from_iter((0..450_000).map(|node| node % if node < 300_000 { 7 } else { 33 }));
    let edges = EdgeList::with_degrees(1000, &degrees, &mut rng);
    let graph = create_graph(&edges);
    let (x, w) =
        (generate_integers(&[1000], &mut rng), generate_integers(&[graph.num_edges()], &mut rng));
    let mut sums = vec![0.0; degrees.len()];
    (0..w.len()).for_each(|edge| sums[edges.dst[edge]] += x[edges.src[edge]] * w[edge]);
    let means = sums.iter().zip(&degrees).map(|(sum, &degree)| sum / degree.max(1) as f32);
    for path in [None, Some(Path::Generic)] {
        let options = kernels::Options { path, ..Default::default() };
        let mean = graph.mean(src(&x) * edge(&w)).options(options).run()?;
        assert!(mean.iter().copied().eq(means.clone()), "{path:?}");
    }
    Ok(())
}

#[test]
fn mappings_merge_rows_and_gradients() -> Result<()> {
    let graph = Graph::from_edges(&[0, 1, 2], &[0, 1, 1], 3, 2)?;
    let pooled = REDUCERS
        .map(|reduce| graph.reduce(reduce, src(&[1.0, 2.0, 6.0])).out_mapping(&[1, 1], 2).run());
    for (actual, expected) in
        pooled.into_iter().zip([[0.0, 9.0], [0.0, 3.0], [0.0, 6.0], [0.0, 1.0], [1.0, 12.0]])
    {
        assert_eq!(*actual?, expected);
    }
    assert_eq!(
        *graph.per_edge(src(&[1.0, 2.0, 6.0])).out_mapping(&[3, 0, 1], 4).run()?,
        [2.0, 6.0, 0.0, 1.0]
    );

    let call = graph.sum(src(&[5.0, 7.0, 9.0, 1.0f32]).mapping(&[2u32, 0, 2]));
    assert_eq!((call.explain()?.path, &*call.run()?), (Path::Generic, &[9.0, 14.0][..]));
    let backward = call.backward(&[1.0, 10.0]);
    assert_eq!(backward.explain(kernels::graph::Mode::GradLhs)?.path, Path::Generic);
    assert_eq!(*backward.lhs()?, [10.0, 0.0, 11.0, 0.0]);
    Ok(())
}

#[test]
fn prepared_call_accepts_new_operands() -> Result<()> {
    let mut rng = Rng::with_seed(5);
    let graph = create_graph(&EdgeList::with_degrees(4, &[2, 0, 1100, 3], &mut rng));
    for reduce in REDUCERS.into_iter().filter(|&reduce| reduce != Reduce::PROD) {
        let first = [generate_integers(&[4, 9], &mut rng), generate_integers(&[4, 1], &mut rng)];
        let call = graph.reduce(reduce, src(&first[0]) - dst(&first[1]));
        let (prepared, mut out) = (call.prepare()?, Tensor::zeros(&call.shape()?)?);
        assert_eq!(prepared.explain().key, call.explain()?.key);
        for _ in 0..2 {
            let (x, y) =
                (generate_integers(&[4, 12], &mut rng), generate_integers(&[4, 1], &mut rng));
            let x = View::with_row_stride(&x, &[4, 9], 12)?;
            prepared.run_into(&[x.clone(), y.view()], &mut out)?;
            assert_eq!(out, graph.reduce(reduce, src(&x) - dst(&y)).run()?);
            let mut padded = vec![0.0; 2 * out.len()];
            prepared.run_into(
                &[x, y.view()],
                ViewMut::with_row_stride(&mut padded, out.shape(), 18)?,
            )?;
            assert!(padded.chunks(18).map(|row| &row[..9]).eq(out.chunks(9)));
        }
    }
    Ok(())
}
