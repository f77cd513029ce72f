//! Heap allocation by calls. It needs a global allocator, so this is a separate test binary.
#![cfg(feature = "graph")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use kernels::graph::{Aggregator, Graph, Reduce, Score, dst, edge, src};
use kernels::{Options, Path, Result, Tensor, View};

thread_local! {
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

// SAFETY: all memory comes from `System` and returns to it with the same layout.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size());
        // SAFETY: `GlobalAlloc` requires the caller to pass a `layout` of nonzero size.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a live `pointer` that `System` allocated with `layout`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Returns the number of bytes that this thread allocates in `work`.
fn measure_allocated_bytes<T>(work: impl FnOnce() -> Result<T>) -> usize {
    // The first lookup of the process indexes the registry.
    kernels::registry::lookup(kernels_spec::Key::new(kernels_spec::Family::Graph));
    let before = ALLOCATED_BYTES.get();
    work().unwrap();
    ALLOCATED_BYTES.get() - before
}

/// A graph of 100 nodes, one of which has a high in-degree.
fn create_graph(edge_count: u32) -> Result<Graph<'static>> {
    let (sources, destinations): (Vec<_>, Vec<_>) =
        (0..edge_count).map(|edge| (edge * 7 % 100, (edge % 150).min(99))).unzip();
    Graph::from_edges(&sources, &destinations, 100, 100)
}

#[test]
fn accumulation_allocates_no_result() -> Result<()> {
    let nodes = Vec::from_iter(0..20_000u32);
    let graph = Graph::from_edges(&nodes, &nodes, nodes.len(), nodes.len())?;
    let (x, mut y) =
        (Tensor::<f32>::zeros(&[nodes.len(), 64])?, Tensor::zeros(&[nodes.len(), 64])?);
    let call = graph.sum(src(&x)).serial();
    let bytes = measure_allocated_bytes(|| call.accumulate_scaled_into(2.0, 3.0, &mut y));
    assert!(bytes < size_of_val(&*x) / 20, "{bytes}");
    Ok(())
}

#[test]
fn scalar_weighted_sum_does_not_sort() -> Result<()> {
    let (graph, x, w) = (create_graph(200_000)?, [1.0f32; 100], vec![1.0; 200_000]);
    let bytes = measure_allocated_bytes(|| graph.sum(src(&x) * edge(&w)).serial().run());
    assert!(bytes < w.len(), "{bytes}");
    Ok(())
}

#[test]
fn few_edges_copy_only_their_rows_of_strided_features() -> Result<()> {
    const NODE_COUNT: usize = 50_000;
    let sources = Vec::from_iter((0..1500).map(|edge| edge * 7919 % NODE_COUNT));
    let destinations = Vec::from_iter((0..1500).map(|edge| edge * 31 % 200));
    let graph = Graph::from_edges(&sources, &destinations, NODE_COUNT, NODE_COUNT)?;
    let data = Vec::from_iter((0..NODE_COUNT * 6).map(|index| (index % 1009) as f32));
    let strided = View::new(&data, &[3, 2, NODE_COUNT])?.transposed();
    let packed = Tensor::from_view(strided.clone())?;

    let per_edge = |lhs, rhs| graph.reduce(Reduce::NONE, src(lhs) - dst(rhs)).serial();
    let bytes = measure_allocated_bytes(|| per_edge(strided.clone(), strided.clone()).run());
    assert!(bytes < size_of_val(&*data) / 4, "{bytes}");
    let expected = per_edge(packed.view(), packed.view()).run()?;
    assert_eq!(per_edge(strided.clone(), strided.clone()).run()?, expected);
    for reduce in [Reduce::SUM, Reduce::MAX] {
        let [call, expected] =
            [strided.clone(), packed.view()].map(|x| graph.reduce(reduce, src(x) * dst(&packed)));
        assert_eq!(call.run()?, expected.run()?);
        assert_eq!(
            call.clone().backward(&packed).rhs()?,
            expected.clone().backward(&packed).rhs()?
        );
        assert_eq!(call.backward(&packed).both()?, expected.backward(&packed).both()?);
    }
    Ok(())
}

#[test]
fn prepared_call_does_not_allocate() -> Result<()> {
    let (graph, x, w) =
        (create_graph(6000)?, Tensor::<f32>::zeros(&[100, 4, 8])?, Tensor::zeros(&[6000, 4, 1])?);
    for (reduce, path) in
        [(Reduce::SUM, None), (Reduce::MAX, Some(Path::Generic)), (Reduce::NONE, None)]
    {
        let call = graph.reduce(reduce, src(&x) * edge(&w)).options(Options {
            path,
            serial: true,
            simd: None,
        });
        let (prepared, mut out) = (call.prepare()?, call.run()?);
        let mut run = || prepared.run_into(&[x.view(), w.view()], &mut out);
        (0..5).try_for_each(|_| run())?;
        assert_eq!(measure_allocated_bytes(run), 0, "{reduce:?}");
    }
    Ok(())
}

#[test]
fn no_temporary_scales_with_edge_count_times_width() -> Result<()> {
    const EDGE_COUNT: usize = 400_000;
    let (graph, x, w) = (
        create_graph(EDGE_COUNT as u32)?,
        Tensor::<f32>::zeros(&[100, 8, 32])?,
        vec![1.0; EDGE_COUNT],
    );
    graph.presort()?;
    // The size of one f32 per edge and head.
    let limit = EDGE_COUNT * 8 * size_of::<f32>();
    for path in [None, Some(Path::Generic)] {
        let options = Options { path, serial: true, simd: None };
        for reduce in [Reduce::MEAN, Reduce::MAX, Reduce::PROD] {
            let call = graph.reduce(reduce, src(&x) / edge(&w)).options(options);
            assert!(
                measure_allocated_bytes(|| call.run()) < limit
                    && measure_allocated_bytes(|| call.backward(&x).both()) < limit,
                "{reduce:?}"
            );
        }
        let attention = graph.attention(Score::dot(&x, &x, 1.0), &x).options(options);
        assert!(measure_allocated_bytes(|| attention.backward(&attention.run()?, &x)) < limit);
        let aggregate =
            graph.aggregate(&[Aggregator::Std, Aggregator::Max], src(&x)).options(options);
        assert!(
            measure_allocated_bytes(|| aggregate.clone().backward(&aggregate.run()?).lhs()) < limit
        );
    }
    Ok(())
}

#[cfg(feature = "elementwise")]
#[test]
fn prepared_elementwise_call_does_not_allocate() -> Result<()> {
    use kernels::elementwise::{Encoding, Mode, apply, plain, quantized};

    let operands = [0.1, 0.2].map(|scale| quantized(&[0i8; 0], Encoding::qint8(scale)));
    for mode in [Mode::QADD, Mode::QFUSE_ADD_TANH] {
        let prepared = apply(mode, operands.clone()).serial().prepare()?;
        for (len, bias_len) in [(16, 16), (16, 1), (10_000, 10_000)] {
            let (x, bias, mut out) = (vec![3i8; len], vec![-2i8; bias_len], vec![0i8; len]);
            let mut run = || prepared.run_into(&[plain(&x), plain(&bias)], &mut out);
            run()?;
            assert_eq!(measure_allocated_bytes(run), 0, "{mode:?} on {len} and {bias_len}");
        }
    }
    Ok(())
}
