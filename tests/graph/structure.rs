//! COO, CSR and CSC constructors produce equivalent graphs.

use fastrand::Rng;
use kernels::graph::{Graph, Index, Reduce, Segments, Selector, dst, edge, segment_reduce, src};
use kernels::{Result, Tensor};

use crate::test_case::EdgeList;

/// Results that depend on both sorted orders and on the edge ids.
fn compute_fingerprint(graph: &Graph<'_>) -> Result<Vec<Tensor<f64>>> {
    let features =
        |row_count| Tensor::from_fn(&[row_count, 3], |position| (position * 37 % 101) as f64);
    let (x, y, w) =
        (features(graph.num_src())?, features(graph.num_dst())?, features(graph.num_edges())?);
    let (grad_x, grad_w) = graph.max(src(&x) * edge(&w)).backward(&y).both()?;
    Ok(vec![
        graph.sum(src(&x) * edge(&w)).run()?,
        graph.per_edge(src(&x).dot(dst(&y))).run()?,
        grad_x,
        grad_w,
    ])
}

fn cast<I: Index>(ids: &[usize]) -> Vec<I> {
    ids.iter().map(|&id| I::from(id).unwrap()).collect()
}

fn check_compressed<I: Index>() -> Result<()> {
    let mut rng = Rng::with_seed(6);
    let degrees: Vec<_> =
        (0..2500).map(|node| if node == 9 { 2100 } else { rng.usize(..4) }).collect();
    let mut edges = EdgeList::with_degrees(70, &degrees, &mut rng);
    edges.dst.sort_unstable();
    let offsets: Vec<_> =
        (0..=degrees.len()).map(|node| edges.dst.partition_point(|&dst| dst < node)).collect();
    let (indptr, indices) = (cast::<I>(&offsets), cast::<I>(&edges.src));

    let csr_graph = Graph::from_csr(&indptr, &indices, 70)?;
    assert_eq!(csr_graph.in_degrees()?, degrees);
    assert_eq!(
        compute_fingerprint(&csr_graph)?,
        compute_fingerprint(&Graph::from_edges(&edges.src, &edges.dst, 70, 2500)?)?
    );
    assert_eq!(
        compute_fingerprint(&csr_graph)?,
        compute_fingerprint(&csr_graph.clone().into_owned()?)?
    );
    let csc_graph = Graph::from_csc(&indptr, &indices, 70)?;
    assert_eq!(csc_graph.out_degrees()?, degrees);
    assert_eq!(
        compute_fingerprint(&csc_graph)?,
        compute_fingerprint(&Graph::from_edges(&edges.dst, &edges.src, 2500, 70)?)?
    );

    let (values, lengths, index) = (
        Vec::from_iter((0..edges.dst.len()).map(|row| row as i64)),
        cast::<I>(&degrees),
        cast::<I>(&edges.dst),
    );
    let expected = csr_graph.sum(edge(&values)).run()?;
    for segments in [
        Segments::from_lengths(&lengths)?,
        Segments::from_offsets(&indptr)?,
        Segments::from_index(&index, 2500)?,
    ] {
        assert_eq!(segment_reduce(&segments, Reduce::SUM, &values).run()?, expected);
    }
    Ok(())
}

#[test]
fn csr_and_csc_match_coo_for_every_index_type() -> Result<()> {
    [
        check_compressed::<i32>,
        check_compressed::<u32>,
        check_compressed::<i64>,
        check_compressed::<u64>,
        check_compressed::<usize>,
    ]
    .iter()
    .try_for_each(|check| check())
}

#[test]
fn sorting_is_stable_on_any_number_of_threads() -> Result<()> {
    let mut rng = Rng::with_seed(7);
    // Eight threads sort these in buckets. One thread sorts directly, with prefetching for the last.
    for (node_count, edge_count) in [(1, 200_000), (5_000_000, 200_000), (70_001, 2_100_000)] {
        let src = Vec::from_iter((0..edge_count).map(|_| rng.usize(..50)));
        // Half of the edges are in one bucket.
        let mut dst = Vec::from_iter(
            (0..edge_count).map(|edge| rng.usize(..node_count.min([3, usize::MAX][edge % 2]))),
        );
        dst[0] = node_count - 1;
        let mut expected = Vec::from_iter(0..edge_count);
        expected.sort_by_key(|&edge| dst[edge]);
        let mut degrees = vec![0; node_count];
        dst.iter().for_each(|&node| degrees[node] += 1);
        for thread_count in [1, 8] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
            pool.install(|| -> Result<()> {
                let graph = Graph::from_edges(&src, &dst, 50, node_count)?;
                let (sorted, old_ids) = graph.sorted_by_dst()?;
                assert!(old_ids == expected);
                assert!(sorted.edges()?.eq(expected.iter().map(|&edge| (src[edge], dst[edge]))));
                assert!(graph.in_degrees()? == degrees && sorted.in_degrees()? == degrees);
                Ok(())
            })?;
        }
    }
    Ok(())
}

#[test]
fn large_csr_is_checked_and_expanded_across_tasks() -> Result<()> {
    const ROW_COUNT: usize = 140_000;
    let rows = Vec::from_iter((0..ROW_COUNT).flat_map(|row| std::iter::repeat_n(row, row % 3)));
    let mut offsets =
        Vec::from_iter((0..=ROW_COUNT).map(|row| rows.partition_point(|&id| id < row)));
    let graph = Graph::from_csr(&offsets, &rows, ROW_COUNT)?.into_owned()?;
    assert!(graph.edges()?.eq(rows.iter().map(|&row| (row, row))));
    // The only descent is between two tasks.
    offsets[1 << 15] = offsets[(1 << 15) - 1] - 1;
    let message = Graph::from_csr(&offsets, &rows, ROW_COUNT).unwrap_err().to_string();
    assert!(message.contains("at position 32768"), "{message}");
    Ok(())
}

#[test]
fn reversed_graph_matches_swapped_edges_whichever_is_sorted_first() -> Result<()> {
    let edges = EdgeList::with_degrees(70, &[3, 0, 2100, 9, 40], &mut Rng::with_seed(9));
    let create_graph = || Graph::from_edges(&edges.src, &edges.dst, 70, 5);
    let expected = [
        compute_fingerprint(&create_graph()?)?,
        compute_fingerprint(&Graph::from_edges(&edges.dst, &edges.src, 5, 70)?)?,
    ];
    for order in [[0, 1], [1, 0]] {
        let graph = create_graph()?;
        let graphs = [graph.clone(), graph.reversed()];
        for index in order {
            assert_eq!(compute_fingerprint(&graphs[index])?, expected[index]);
        }
        assert_eq!(compute_fingerprint(&graphs[1].reversed())?, expected[0]);
        assert!(graphs[1].edges()?.eq(graph.edges()?.map(|(src, dst)| (dst, src))));
    }
    Ok(())
}

#[test]
fn softmax_runs_on_edge_subgraph() -> Result<()> {
    let graph = Graph::from_edges(&[0, 1, 2, 0], &[0, 0, 0, 1], 3, 2)?;
    assert_eq!(
        *graph.edge_subgraph(&[3, 2, 0])?.edge_softmax(Selector::Dst).run(&[4.0, 1.0, 1.0])?,
        [1.0, 0.5, 0.5]
    );
    Ok(())
}

#[test]
fn graph_is_shareable_across_threads() -> Result<()> {
    let edges = EdgeList::with_degrees(900, &[90; 900], &mut Rng::with_seed(8));
    let graph = std::sync::Arc::new(Graph::from_edges(&edges.src, &edges.dst, 900, 900)?);
    let callers = [(); 4]
        .map(|()| graph.clone())
        .map(|graph| std::thread::spawn(move || compute_fingerprint(&graph)));
    let expected = compute_fingerprint(&Graph::from_edges(&edges.src, &edges.dst, 900, 900)?)?;
    assert!(callers.into_iter().all(|caller| caller.join().unwrap().unwrap() == expected));
    Ok(())
}
