//! The device operations of graph calls, as recorded by the emulator, and argument errors.

use kernels::cuda::{self, Stream, Tensor};
use kernels::graph::{Graph, Mode, Score, Selector, dst, edge, src};
use kernels::{Error, Result};

use crate::emulator::{Event, record_events};
use crate::harness;

/// A graph of two nodes, each with half of the edges, unsorted.
fn create_two_node_graph(edge_count: usize) -> Graph<'static> {
    let endpoints = |step: usize| Vec::from_iter((0..edge_count).map(|edge| edge / step % 2));
    Graph::from_edges(&endpoints(2), &endpoints(1), 2, 2).unwrap()
}

fn zeros(stream: &Stream, shape: &[usize]) -> Tensor<f32> {
    Tensor::zeros(stream, shape).unwrap()
}

fn count_events(events: &[Event], expected: Event) -> usize {
    events.iter().filter(|&&event| event == expected).count()
}

#[test]
fn graph_is_uploaded_once_and_calls_do_not_synchronize() {
    let (stream, graph) = (harness::emulator(0), create_two_node_graph(16));
    let (x, w) = (zeros(&stream, &[2, 4]), zeros(&stream, &[16]));
    let step = |graph: &Graph<'_>| {
        let call = graph.on(&stream).mean(src(&x) * edge(&w));
        call.clone().backward(&call.run().unwrap()).both().unwrap();
    };
    let is_upload = |event: &Event| matches!(event, Event::Upload { .. });
    let (first, second) = (record_events(|| step(&graph)), record_events(|| step(&graph.clone())));
    assert!(first.iter().any(is_upload) && !second.iter().any(is_upload), "{second:?}");
    assert_eq!(
        (count_events(&first, Event::Synchronize), count_events(&second, Event::Synchronize)),
        (0, 0)
    );
    assert_eq!(count_events(&second, Event::Launch), 2, "one forward, and one for both gradients");
}

#[test]
fn reversed_graph_shares_uploads() -> Result<()> {
    let stream = harness::emulator(0);
    let graph = Graph::from_edges(&[2, 0, 1, 0], &[1, 1, 0, 0], 3, 2)?;
    let reversed = graph.reversed();
    let w = Tensor::upload(&stream, &[1.0f32, 2.0, 3.0, 4.0])?;
    let y = Tensor::upload(&stream, &[10.0f32, 100.0])?;
    // The gradient of the sources uploads the order by source, which the reversed graph reduces by.
    graph.on(&stream).sum(src(&zeros(&stream, &[3])) * edge(&w)).backward(&y).lhs()?;
    let call = reversed.on(&stream).sum(src(&y) * edge(&w));
    let events = record_events(|| drop(call.run().unwrap()));
    assert!(!events.iter().any(|event| matches!(event, Event::Upload { .. })), "{events:?}");
    assert_eq!(*call.run()?.download()?, [240.0, 30.0, 100.0]);
    Ok(())
}

#[test]
fn attention_is_single_pass_without_per_edge_buffers() {
    const EDGE_COUNT: usize = 4096;
    let (stream, graph) = (harness::emulator(0), create_two_node_graph(EDGE_COUNT));
    let (scores, values) = (zeros(&stream, &[2]), zeros(&stream, &[2, 1]));
    let attention = graph.on(&stream).attention(Score::gat(&scores, &scores, 0.2), &values);
    let step = || {
        let attended = attention.run().unwrap();
        attention.backward(&attended, attended.out()).unwrap();
    };
    step();
    let bytes = |event| if let Event::Allocate { bytes } = event { bytes } else { 0 };
    assert!(record_events(step).into_iter().map(bytes).sum::<usize>() < EDGE_COUNT);
    let forward = record_events(|| drop(attention.run()));
    assert_eq!(count_events(&forward, Event::Launch), 2, "the edges, and then the split rows");
}

#[test]
fn softmax_launches_two_kernels() {
    let (stream, graph) = (harness::emulator(0), create_two_node_graph(16));
    let (softmax, logits) = (graph.on(&stream).edge_softmax(Selector::Dst), zeros(&stream, &[16]));
    assert_eq!(
        count_events(&record_events(|| drop(softmax.run(&logits).unwrap())), Event::Launch),
        2
    );
}

#[test]
fn second_stream_waits_for_graph_upload() {
    let (first, second, graph) =
        (harness::emulator(0), harness::emulator(0), create_two_node_graph(16));
    let sum = |stream| drop(graph.on(stream).sum(src(&zeros(stream, &[2, 4]))).run().unwrap());
    sum(&first);
    let follows =
        Event::Follow { stream: second.as_raw() as usize, earlier: first.as_raw() as usize };
    assert!(record_events(|| sum(&second)).contains(&follows));
}

#[test]
fn feature_widths_share_kernels() -> Result<()> {
    let graph = create_two_node_graph(16);
    let count_kernels = |is_dot: bool, step: usize| {
        let sources = cuda::record(|stream| {
            (step..=512).step_by(step).try_for_each(|width| {
                let x = zeros(stream, &[2, width]);
                match is_dot {
                    true => graph.on(stream).per_edge(src(&x).dot(dst(&x))).run().map(drop),
                    false => graph.on(stream).sum(src(&x)).run().map(drop),
                }
            })
        });
        sources.map(|sources| sources.len())
    };
    let counts = |step| Ok::<_, Error>([count_kernels(false, step)?, count_kernels(true, step)?]);
    assert_eq!([counts(4)?, counts(1)?], [[1, 4], [4, 14]]);
    Ok(())
}

#[test]
fn mixed_devices_and_invalid_shapes_are_rejected() -> Result<()> {
    let (stream, other, graph) =
        (harness::emulator(0), harness::emulator(1), create_two_node_graph(16));
    let (x, scores) = (zeros(&stream, &[2, 1]), zeros(&stream, &[2]));
    let get_error_message = |result: Result<Tensor<f32>>| result.unwrap_err().to_string();
    assert_eq!(
        get_error_message(graph.on(&stream).sum(src(&x) * edge(&zeros(&other, &[16]))).run()),
        "rhs: expected an array on cuda:0, found one on cuda:1"
    );
    assert!(graph.on(&stream).sum(src(&x)).run_into(&mut zeros(&other, &[2, 1])).is_err());
    assert_eq!(
        get_error_message(graph.on(&stream).sum(edge(&x)).run()),
        "lhs: expected 16 rows, one per edge, found shape [2, 1]"
    );

    let attention = graph.on(&stream).attention(Score::gat(&scores, &scores, 0.2), &x);
    let (other_scores, other_x) = (zeros(&other, &[2]), zeros(&other, &[2, 1]));
    let on_other =
        graph.on(&other).attention(Score::gat(&other_scores, &other_scores, 0.2), &other_x);
    assert_eq!(
        get_error_message(
            attention.backward(&on_other.run()?, &x).map(|gradients| gradients.values)
        ),
        "normalizers: expected an array on cuda:0, found one on cuda:1"
    );

    let [lhs, rhs] =
        [0, 1].map(|odd| zeros(&stream, &[&[2][..], &[1 + odd, 2 - odd].repeat(4)].concat()));
    let alternating = graph.on(&stream).sum(src(&lhs) + src(&rhs)).run();
    std::assert_matches!(alternating, Err(Error::Limit { found: 8, .. }));
    Ok(())
}

#[test]
fn call_launches_only_kernels_precompiled_for_its_key() -> Result<()> {
    let (stream, graph) = (harness::emulator(0), create_two_node_graph(600));
    let (x, w) = (zeros(&stream, &[2, 48]), zeros(&stream, &[600]));
    let backward = graph.on(&stream).sum(src(&x) * edge(&w)).backward(&x);
    let key = backward.explain(Mode::GradBoth)?.key;
    assert!(key.is_cuda());
    let recorded = cuda::record(|stream| {
        let (x, w) = (zeros(stream, &[2, 48]), zeros(stream, &[600]));
        graph.on(stream).sum(src(&x) * edge(&w)).backward(&x).both().map(drop)
    })?;
    let warmed = cuda::sources(key)?;
    assert!(recorded.len() == 2 && recorded.iter().all(|source| warmed.contains(source)));
    Ok(())
}
