//! Graphs and segments whose indices are checked, sorted and scheduled on the device.

use fastrand::Rng;
use kernels::cuda::{self, Stream, Tensor};
use kernels::graph::{Graph, Reduce, Segments, dst, edge, src};
use kernels::{Element, Error, Result};

use crate::emulator::{Event, record_events};
use crate::harness;

fn upload<T: Element>(stream: &Stream, values: &[T]) -> Tensor<T> {
    Tensor::upload(stream, values).unwrap()
}

fn download<T: Element>(result: Result<Tensor<T>>) -> Vec<T> {
    result.unwrap().download().unwrap().into_vec()
}

fn create_graph(
    stream: &Stream,
    [u, v]: [&[i64]; 2],
    counts: [usize; 2],
) -> Result<Graph<'static>> {
    let (u, v) = (upload(stream, u), upload(stream, v));
    Graph::from_device_edges(stream, u.view(), v.view(), counts[0], counts[1])
}

/// Ids below `bound`. A few rows get most of them, with degrees around multiples of a chunk.
fn generate_ids(len: usize, bound: usize, rng: &mut Rng) -> Vec<i64> {
    let mut ids = Vec::new();
    while ids.len() < len {
        let degree = rng.choice([1, 1, 1, 2, 3, 5, 30, 63, 127, 128, 129, 256, 257, 700]).unwrap();
        let max_id = bound as i64 - 1;
        let (any_id, is_last) = (rng.i64(0..=max_id), rng.u8(..20) == 0);
        ids.extend(std::iter::repeat_n(if is_last { max_id } else { any_id }, degree));
    }
    ids.truncate(len);
    rng.shuffle(&mut ids);
    ids
}

/// Checks calls in both directions against plain loops. Sums of small integers are exact.
fn check_graph(stream: &Stream, graph: &Graph<'_>, [u, v]: [&[i64]; 2], rng: &mut Rng) {
    let mut generate = |len| Vec::from_iter((0..len).map(|_| f64::from(rng.u8(..4))));
    let (x, y, w) = (generate(graph.num_src()), generate(graph.num_dst()), generate(u.len()));
    let (mut sums, mut gradients) = (vec![0.0; y.len()], vec![0.0; x.len()]);
    let (mut argmax, mut products) = (vec![-1; y.len()], Vec::new());
    for (id, (&u, &v)) in u.iter().zip(v).enumerate() {
        let (u, v) = (u as usize, v as usize);
        sums[v] += x[u] * w[id];
        gradients[u] += y[v] * w[id];
        products.push(x[u] * y[v]);
        // A tie goes to the lowest edge id, which needs a stable sort.
        if argmax[v] < 0 || w[id] > w[argmax[v] as usize] {
            argmax[v] = id as i64;
        }
    }
    let (on, [x, y, w]) = (graph.on(stream), [x, y, w].map(|values| upload(stream, &values)));
    let label = format!("{graph:?}");
    assert!(download(on.sum(src(&x) * edge(&w)).run()) == sums, "{label}");
    assert!(download(on.sum(src(&x) * edge(&w)).backward(&y).lhs()) == gradients, "{label}");
    assert!(download(on.per_edge(src(&x) * dst(&y)).run()) == products, "{label}");
    let (_, winners) = on.max(edge(&w)).run_with_winners().unwrap();
    assert!(download(winners.edges()) == argmax, "{label}");
}

on_each_device! {
    /// The node counts take from one to three passes of the sort.
    fn edges_match_plain_loops(stream: &Stream) {
        let mut rng = Rng::with_seed(0);
        let sizes =
            [(0, [0, 0]), (0, [3, 2]), (1, [1, 1]), (128, [1, 2]), (129, [1, 256]), (2500, [257, 5]), (9000, [66_000, 600])];
        for (edge_count, counts) in sizes {
            let [u, mut v] = counts.map(|count| generate_ids(edge_count, count, &mut rng));
            check_graph(stream, &create_graph(stream, [&u, &v], counts).unwrap(), [&u, &v], &mut rng);
            v.sort();
            let (u, counts) = (Vec::from_iter(u.iter().map(|id| id % 300)), [300, counts[1]]);
            check_graph(stream, &create_graph(stream, [&u, &v], counts).unwrap(), [&u, &v], &mut rng);

            let offsets = (0..=counts[1] as i64).map(|row| v.partition_point(|&id| id < row) as u32);
            let (offsets, indices) = (upload(stream, &Vec::from_iter(offsets)), upload(stream, &u));
            let graph = Graph::from_device_csr(stream, offsets.view(), indices.view(), 300).unwrap();
            check_graph(stream, &graph, [&u, &v], &mut rng);
            check_graph(stream, &graph.reversed(), [&v, &u], &mut rng);
        }
    }

    /// Each block of the sort has several tiles, and one descent is the only disorder.
    fn large_nearly_sorted_index_is_sorted(stream: &Stream) {
        let mut index = Vec::from_iter((0..70_000).map(|row| row / 500));
        index[69_999] = 3;
        let mut expected = vec![0.0; 140];
        index.iter().enumerate().for_each(|(row, &id)| expected[id as usize] += row as f64);
        let rows = upload(stream, &Vec::from_iter((0..70_000).map(f64::from)));
        let segments = Segments::from_device_index(stream, upload::<i32>(stream, &index).view(), 140).unwrap();
        assert_eq!(download(segments.on(stream).scatter(Reduce::SUM, &rows).run()), expected);
    }

    fn strided_indices_are_copied_and_serve_the_host(stream: &Stream) {
        let mut pairs = upload(stream, &[0u32, 1, 1, 1, 2, 0]);
        let [u, v] = [0, 1].map(|end| pairs.strided(&[3], &[2], end).unwrap());
        let graph = Graph::from_device_edges(stream, u, v, 3, 2).unwrap();
        pairs.copy_from(stream, &upload(stream, &[9; 6])).unwrap();

        let (x, grad) = (upload(stream, &[1.0f32, 2.0, 4.0]), upload(stream, &[1.0f32, 6.0]));
        assert_eq!(download(graph.on(stream).mean(src(&x)).backward(&grad).lhs()), [3.0, 3.0, 1.0]);
        assert_eq!(Vec::from_iter(graph.edges().unwrap()), [(0, 1), (1, 1), (2, 0)]);
        assert_eq!(*graph.sum(src(&[1, 2, 4])).run().unwrap(), [4, 3]);
        let mapped = graph.on(stream).sum(src(&x)).mapping(0, &[2, 2, 0]);
        assert_eq!(download(mapped.run()), [1.0, 8.0]);
    }
}

#[test]
fn graph_serves_another_device() {
    let (first, second) = (harness::emulator(0), harness::emulator(1));
    let ids = [&[0, 1, 2][..], &[1, 1, 0]];
    check_graph(&second, &create_graph(&first, ids, [3, 2]).unwrap(), ids, &mut Rng::with_seed(0));
}

#[test]
fn new_graph_needs_no_transfer_or_wait() {
    let stream = &harness::emulator(0);
    let ids = upload(stream, &generate_ids(1000, 300, &mut Rng::with_seed(0)));
    let x = upload(stream, &[0.0f64; 300]);
    let events = record_events(|| {
        let graph = Graph::from_device_edges(stream, ids.view(), ids.view(), 300, 300).unwrap();
        graph.on(stream).sum(src(&x)).run().unwrap();
    });
    let count =
        |is_match: fn(&Event) -> bool| events.iter().filter(|event| is_match(event)).count();
    assert_eq!(count(|event| matches!(event, Event::Synchronize | Event::Upload { .. })), 0);
    // Two checks, two passes of two kernels, the schedule, the sources, the edges, the split rows.
    assert_eq!(count(|event| *event == Event::Launch), 10);
    assert_eq!(count(|event| matches!(event, Event::Allocate { .. })), 7);
}

/// The emulator returns a failed assertion from the launch. A GPU reports it later, and then
/// refuses all work.
#[test]
fn invalid_indices_fail_an_assertion() {
    let stream = &harness::emulator(0);
    let assert_fails = |result: Result<()>, message: &str| {
        let error = result.unwrap_err().to_string();
        assert!(error.contains("a failed assertion") && error.contains(message), "{error}");
    };
    for id in [-1, 3, 1 << 32, i64::MIN] {
        assert_fails(create_graph(stream, [&[0, 1], &[0, id]], [2, 3]).map(drop), "dst");
    }
    let negative = upload(stream, &[i32::MIN]);
    let segments = Segments::from_device_index(stream, negative.view(), u32::MAX as usize);
    assert_fails(segments.map(drop), "index out of range");
    for offsets in [[1, 2, 4], [0, 5, 4], [0, 2, 3], [0, -1, 4]] {
        let offsets = upload::<i64>(stream, &offsets);
        assert_fails(
            Segments::from_device_offsets(stream, offsets.view(), 4).map(drop),
            "invalid offset",
        );
    }
}

#[test]
fn invalid_shapes_and_dtypes_are_errors() {
    let stream = &harness::emulator(0);
    let (ids, floats) = (upload(stream, &[0i32]), upload(stream, &[0.0f32]));
    let from_index = |index, count| Segments::from_device_index::<i32>(stream, index, count);
    std::assert_matches!(create_graph(stream, [&[0], &[]], [1, 1]), Err(Error::Length { .. }));
    std::assert_matches!(from_index(ids.view(), 0), Err(Error::Invalid { .. }));
    std::assert_matches!(from_index(ids.view(), 1 << 32), Err(Error::Limit { .. }));
    std::assert_matches!(
        from_index(ids.strided(&[], &[], 0).unwrap(), 1),
        Err(Error::Shape { .. })
    );
    std::assert_matches!(
        Segments::from_device_index(stream, floats.view(), 1),
        Err(Error::Dtype { .. })
    );
    std::assert_matches!(
        Segments::from_device_offsets(stream, ids.view(), 1),
        Err(Error::Invalid { .. })
    );
    let other = harness::emulator(1);
    std::assert_matches!(
        Segments::from_device_index(&other, ids.view(), 1),
        Err(Error::Invalid { .. })
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_index_kernels() {
    let sources = cuda::record(|stream| {
        let (ids, x) = (upload(stream, &[0i64; 300]), upload(stream, &[0.0f32; 299]));
        let graph = Graph::from_device_csr(stream, ids.view(), ids.view(), 299)?;
        graph.on(stream).mean(src(&x)).backward(&x).lhs().map(drop)
    });
    let sources = sources.unwrap();
    let check = sources.iter().find(|source| source.name() == "indices_check").unwrap();
    let compiler = cuda::Compiler::new(harness::ARCHITECTURE).unwrap().with_cache(None);
    let image = compiler.compile(check).unwrap().image;
    assert!(image.array_windows().any(|bytes| bytes == b"__assertfail"), "`assert` is disabled");
    harness::compile_sources(sources);
}
