//! An invalid argument gives an error that names it, and leaves the output unchanged.

use kernels::graph::{
    Aggregator, Graph, MAX_COUNT, Reduce, Score, Segments, Selector, dst, edge, segment_reduce, src,
};
use kernels::{DType, Error, Path, Result, Tensor, View, ViewMut};

#[track_caller]
pub fn assert_rejected<T>(result: Result<T>, message: &str) {
    assert_eq!(result.err().map(|error| error.to_string()).as_deref(), Some(message));
}

fn create_graph() -> Graph<'static> {
    Graph::from_edges(&[0, 1, 2, 2], &[1, 0, 0, 1], 3, 2).unwrap()
}

fn zeros(shape: &[usize]) -> Tensor<f32> {
    Tensor::zeros(shape).unwrap()
}

#[test]
fn invalid_graphs_are_rejected() {
    let error = Graph::from_edges(&[0, -1], &[0, 0], 3, 1).unwrap_err();
    assert_eq!(error, Error::Index { argument: "src", position: 1, bound: 3, found: -1 });
    assert_rejected(
        Graph::from_edges(&[-5i32], &[0], MAX_COUNT, 1),
        "src[0]: expected an index in 0..4294967295, found -5",
    );
    assert_rejected(
        Graph::from_edges(&[0i64], &[1 << 32], 1, 1),
        "dst[0]: expected an index in 0..1, found 4294967296",
    );
    assert_rejected(Graph::from_edges(&[0, 1], &[0], 2, 1), "dst: expected 2 elements, found 1");
    assert_rejected(
        Graph::from_edges(&[0], &[0], 1, 1 << 32),
        "num_dst: expected at most 4294967295, found 4294967296",
    );
    assert_rejected(
        Graph::from_csr::<i32, i32>(&[], &[], 1),
        "indptr: missing the leading offset 0",
    );
    assert_rejected(
        Graph::from_csr(&[1, 1], &[0], 1),
        "indptr: expected 0 as the first offset, found 1",
    );
    assert_rejected(
        Graph::from_csr(&[0, 2, 1], &[0], 1),
        "indptr: expected non-decreasing offsets, found 1 after 2 at position 2",
    );
    assert_rejected(Graph::from_csr(&[0, 2], &[0], 1), "indices: expected 2 elements, found 1");
    assert_rejected(
        Graph::from_csc(&[0, 1], &[4], 4),
        "indices[0]: expected an index in 0..4, found 4",
    );
    assert_rejected(
        create_graph().edge_subgraph(&[4]),
        "edges[0]: expected an index in 0..4, found 4",
    );
    assert_eq!(
        Segments::from_lengths(&[u32::MAX]).map(|segments| segments.rows()),
        Ok(u32::MAX as usize)
    );
    assert_rejected(
        Segments::from_lengths(&[u32::MAX - 1, 2]),
        "lengths: expected at most 4294967295, found 4294967296",
    );
    assert!(matches!(
        Segments::from_lengths(&[1, -1]),
        Err(Error::Index { argument: "lengths", position: 1, .. })
    ));
}

#[test]
fn out_of_range_id_is_reported_at_any_position() {
    for position in 0..70 {
        let mut ids = [0; 70];
        ids[position] = 1;
        let error = Graph::from_edges(&ids, &[0; 70], 1, 1).unwrap_err();
        assert_eq!(error, Error::Index { argument: "src", position, bound: 1, found: 1 });
    }
}

#[test]
fn invalid_shapes_are_rejected() {
    let (graph, x) = (create_graph(), zeros(&[3, 4]));
    assert_rejected(
        graph.sum(dst(&x)).run(),
        "lhs: expected 2 rows, one per destination node, found shape [3, 4]",
    );
    assert_rejected(
        graph.sum(src(&zeros(&[]))).run(),
        "lhs: expected an axis of rows, found shape []",
    );
    assert_rejected(
        graph.sum(src(&x) * edge(&zeros(&[4, 3]))).run(),
        "rhs: expected features that broadcast with lhs's [4], found shape [4, 3]",
    );
    assert_rejected(
        graph.sum(src(&x).dot(edge(&zeros(&[4, 1])))).run(),
        "rhs: expected features whose last axis matches that of lhs's [4], found shape [4, 1]",
    );
    assert_rejected(
        graph.sum(src(&x)).backward(&x).lhs(),
        "grad_out: expected shape [2, 4], found shape [3, 4]",
    );
    assert_rejected(
        segment_reduce(&Segments::from_lengths(&[1, 1]).unwrap(), Reduce::SUM, &x).run(),
        "values: expected 2 rows, one per row of the segments, found shape [3, 4]",
    );
    assert_rejected(
        graph.edge_softmax(Selector::Dst).run(&x),
        "logits: expected 4 rows, one per edge, found shape [3, 4]",
    );
    let values = zeros(&[3, 4, 2]);
    assert_rejected(
        graph.attention(Score::gat(&x, &zeros(&[2, 3]), 0.2), &values).run(),
        "dst: expected shape [2, 4], found shape [2, 3]",
    );
    assert_rejected(
        graph.attention(Score::dot(&values, &zeros(&[2, 4, 3]), 1.0), &values).run(),
        "queries: expected shape [2, 4, 2], found shape [2, 4, 3]",
    );

    let mut out = [7.0; 9];
    assert_rejected(
        graph.sum(src(&x)).run_into(&mut out),
        "out: expected shape [2, 4], found shape [9]",
    );
    let transposed = ViewMut::strided(&mut out, &[2, 4], &[1, 2], 0).unwrap();
    assert_rejected(
        graph.sum(src(&x)).run_into(transposed),
        "out: expected row-major features in each row, found strides [1, 2]",
    );
    assert_eq!(out, [7.0; 9]);

    let prepared = graph.sum(src(&x)).prepare().unwrap();
    assert_rejected(
        prepared.run_into(&[values.view()], &mut zeros(&[2, 4])),
        "lhs: expected shape [3, 4], found shape [3, 4, 2]",
    );
    assert_rejected(
        prepared.run_into(&[], &mut zeros(&[2, 4])),
        "features: expected 1 elements, found 0",
    );
}

#[test]
fn invalid_dtypes_are_rejected() {
    let graph = create_graph();
    assert!(matches!(
        graph.sum(src(&[true; 3])).run(),
        Err(Error::Dtype { found: DType::Bool, .. })
    ));
    assert_rejected(
        graph.lor(src(&[true; 3]) + edge(&[true; 4])).run(),
        "lhs: expected dtype other than bool, unless the op is lor, land or a copy, found bool",
    );
    assert_rejected(
        graph.land(src(&[1.0f32; 3])).run(),
        "lhs: expected dtype bool for lor and land, found f32",
    );
    assert_rejected(
        graph.sum(src(&[1; 3])).backward(&[1; 2]).lhs(),
        "grad_out: expected dtype f16, bf16, f32 or f64, found i32",
    );
    assert_rejected(
        graph.edge_softmax(Selector::Src).run(&[1u8; 4]),
        "logits: expected dtype f16, bf16, f32 or f64, found u8",
    );
}

#[test]
fn invalid_mappings_are_rejected() {
    let (graph, x) = (create_graph(), zeros(&[5]));
    assert_rejected(
        graph.sum(src(&x).mapping(&[0, 1])).run(),
        "lhs_mapping: expected 3 elements, found 2",
    );
    assert_rejected(
        graph.sum(src(&x).mapping(&[0, 1, 5])).run(),
        "lhs_mapping[2]: expected an index in 0..5, found 5",
    );
    assert_rejected(
        graph.sum(src(&x[..3])).out_mapping(&[0, -1], 2).run(),
        "out_mapping[1]: expected an index in 0..2, found -1",
    );
    let shared_row = graph.per_edge(src(&x[..3])).out_mapping(&[0, 1, 2, 1], 4).run();
    assert_rejected(
        shared_row,
        "out_mapping: expected a row of its own for each edge under reducer none, found 2 edges mapped to row 1",
    );
    let forced = graph.sum(src(&x).mapping(&[0, 1, 4])).force(Path::Specialized).run();
    std::assert_matches!(forced, Err(Error::NotSpecialized { .. }));
}

#[test]
fn unsupported_requests_are_rejected() {
    let (graph, x) = (create_graph(), zeros(&[3]));
    assert_rejected(
        graph.sum(src(&x)).run_with_winners(),
        "reducer: expected max or min, which have an argmax, found sum",
    );
    assert_rejected(
        graph.sum(src(&x)).backward(&x[..2]).rhs(),
        "copy_lhs does not support grad_rhs",
    );
    assert_rejected(
        graph.edge_softmax(Selector::Edge).run(&[0.0; 4]),
        "norm_by: expected dst or src, found edge",
    );
    assert_rejected(
        graph.aggregate(&[Aggregator::Min; 2], src(&x)).run(),
        "aggregators: expected one or more, each once, found [min, min]",
    );
    assert_rejected("summ".parse::<Reduce>(), "unknown reducer `summ`; did you mean `sum`?");
    assert_rejected(
        segment_reduce(&Segments::from_lengths(&[3]).unwrap(), Reduce::NONE, &x).run(),
        "reducer: expected one that reduces, found none",
    );

    let (_, winners) = graph.max(src(&x)).run_with_winners().unwrap();
    assert!(matches!(
        winners.sources(&graph.edge_subgraph(&[0]).unwrap()),
        Err(Error::Index { argument: "winners", .. })
    ));
}

#[test]
fn too_large_output_returns_out_of_memory() {
    let graph = Graph::from_edges(&[0], &[0], 1, MAX_COUNT).unwrap();
    let wide = vec![0.0f64; 1 << 20];
    let result = graph.sum(src(View::new(&wide, &[1, 1 << 20]).unwrap())).run();
    assert_eq!(result, Err(Error::OutOfMemory { shape: vec![MAX_COUNT, 1 << 20] }));
}
