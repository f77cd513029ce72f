//! `cargo bench --bench graph`: the main kernels on both paths, and the overheads of a call.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use kernels::graph::{Graph, Reduce, Score, Segments, dst, edge, scatter, src};
use kernels::registry::{self, Key};
use kernels::{Path, Tensor};

const NODE_COUNT: usize = 50_000;
const EDGE_COUNT: usize = 500_000;

/// One endpoint of each edge, with a heavy-tailed degree distribution.
fn generate_endpoints(seed: u64) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..EDGE_COUNT).map(|_| (rng.f64().powi(2) * NODE_COUNT as f64) as u32).collect()
}

fn generate_features(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |_| fastrand::f32()).unwrap()
}

fn bench_kernels(criterion: &mut Criterion) {
    let (sources, destinations) = (generate_endpoints(1), generate_endpoints(2));
    let build = || Graph::from_edges(&sources, &destinations, NODE_COUNT, NODE_COUNT).unwrap();
    let (graph, weights) = (build(), generate_features(&[EDGE_COUNT]));
    let mut group = criterion.benchmark_group("graph");
    group.throughput(Throughput::Elements(EDGE_COUNT as u64));
    group.bench_function("build", |bencher| bencher.iter(|| build().presort()));

    for (width, path) in [16, 64, 256]
        .into_iter()
        .flat_map(|width| [(width, Path::Specialized), (width, Path::Generic)])
    {
        let (x, id) = (generate_features(&[NODE_COUNT, width]), |name| {
            BenchmarkId::new(format!("{name}/{path}"), width)
        });
        let calls = [
            ("sum", graph.sum(src(&x))),
            ("weighted sum", graph.sum(src(&x) * edge(&weights))),
            ("max", graph.max(src(&x))),
            ("dot", graph.per_edge(src(&x).dot(dst(&x)))),
        ];
        for (name, call) in calls.map(|(name, call)| (name, call.force(path))) {
            let mut out = call.run().unwrap();
            group.bench_function(id(name), |bencher| bencher.iter(|| call.run_into(&mut out)));
        }
        let backward = graph.sum(src(&x) * edge(&weights)).force(path).backward(&x);
        group.bench_function(id("weighted sum backward"), |bencher| {
            bencher.iter(|| backward.both())
        });

        let (values, scores) =
            (generate_features(&[NODE_COUNT, 8, width / 8]), generate_features(&[NODE_COUNT, 8]));
        let attention = graph.attention(Score::gat(&scores, &scores, 0.2), &values).force(path);
        group.bench_function(id("gat"), |bencher| bencher.iter(|| attention.run()));
    }
}

/// Each call beside a plain loop over the same CSR arrays.
fn bench_matrices(criterion: &mut Criterion) {
    const DEGREE: usize = 20;
    let mut group = criterion.benchmark_group("matrices");
    for row_count in [100, 200_000] {
        let offsets = Vec::from_iter((0..=row_count).map(|row| (row * DEGREE) as u32));
        let columns =
            Vec::from_iter((0..row_count * DEGREE).map(|_| fastrand::u32(..row_count as u32)));
        let graph = Graph::from_csr(&offsets, &columns, row_count).unwrap();
        let mut bench = |name, work: &mut dyn FnMut()| {
            group.bench_function(BenchmarkId::new(name, row_count), |bencher| {
                bencher.iter(&mut *work)
            });
        };
        /// The column and the value of each entry, by row.
        fn iterate_rows<'a, T: Copy>(
            columns: &'a [u32],
            values: &'a [T],
        ) -> impl Iterator<Item = impl Iterator<Item = (usize, T)>> {
            let rows = columns.chunks(black_box(DEGREE)).zip(values.chunks(black_box(DEGREE)));
            rows.map(|(columns, values)| {
                columns.iter().zip(values).map(|(&column, &value)| (column as usize, value))
            })
        }

        let (values, x) = (generate_features(&[columns.len()]), generate_features(&[row_count]));
        let (call, mut y) = (graph.sum(src(&x) * edge(&values)), vec![0.0; row_count]);
        bench("scaled", &mut || call.accumulate_scaled_into(0.5, 0.25, &mut y[..]).unwrap());
        bench("scaled loop", &mut || {
            for (y, row) in y.iter_mut().zip(iterate_rows(&columns, &values)) {
                *y = 0.5 * row.map(|(column, value)| value * x[column]).sum::<f32>() + 0.25 * *y;
            }
        });
        bench("transposed", &mut || {
            graph.reversed().sum(src(&x) * edge(&values)).run_into(&mut y[..]).unwrap();
        });
        bench("transposed loop", &mut || {
            y.fill(0.0);
            for (x, row) in x.iter().zip(iterate_rows(&columns, &values)) {
                row.for_each(|(column, value)| y[column] += value * x);
            }
        });

        let lengths = Vec::from_iter(columns.iter().map(|_| fastrand::i32(1..10)));
        let (previous, mut distances) = (&lengths[..row_count], vec![i32::MAX; row_count]);
        let call = graph.min(src(previous) + edge(&lengths));
        bench("shortest paths", &mut || call.accumulate_into(&mut distances[..]).unwrap());
        bench("shortest paths loop", &mut || {
            for (distance, row) in distances.iter_mut().zip(iterate_rows(&columns, &lengths)) {
                let candidates =
                    row.map(|(column, length)| previous[column].saturating_add(length));
                *distance = candidates.fold(*distance, i32::min);
            }
        });

        let is_open = Vec::from_iter(lengths.iter().map(|&length| length > 1));
        let frontier = Vec::from_iter(x.iter().map(|&value| value < 0.03));
        let (call, mut is_reached) =
            (graph.lor(src(&frontier) & edge(&is_open)), vec![false; row_count]);
        bench("frontier", &mut || call.run_into(&mut is_reached[..]).unwrap());
        bench("frontier loop", &mut || {
            for (is_reached, row) in is_reached.iter_mut().zip(iterate_rows(&columns, &is_open)) {
                *is_reached =
                    row.fold(false, |any, (column, is_open)| any | frontier[column] & is_open);
            }
        });

        bench("group maximum", &mut || {
            let groups = Segments::from_index(&columns, row_count).unwrap();
            scatter(&groups, Reduce::MAX, &lengths).run_into(&mut distances[..]).unwrap();
        });
        bench("group maximum loop", &mut || {
            distances.fill(0);
            for (&group, &value) in columns.iter().zip(&lengths) {
                distances[group as usize] = value.max(distances[group as usize]);
            }
        });
    }
}

fn bench_overheads(criterion: &mut Criterion) {
    let key: Key = "op=copy_lhs selectors=src reducer=sum index=i32 dtype=f32".parse().unwrap();
    let graph = Graph::from_edges(&[0, 1, 2, 3], &[1, 2, 3, 0], 4, 4).unwrap();
    let (x, mut out) = (generate_features(&[4, 4]), generate_features(&[4, 4]));
    let prepared = graph.sum(src(&x)).prepare().unwrap();
    let mut group = criterion.benchmark_group("overhead");
    group.bench_function("lookup", |bencher| bencher.iter(|| registry::lookup(black_box(key))));
    group.bench_function("call", |bencher| bencher.iter(|| graph.sum(src(&x)).run_into(&mut out)));
    group.bench_function("prepared", |bencher| {
        bencher.iter(|| prepared.run_into(&[x.view()], &mut out))
    });
}

criterion_group!(benches, bench_kernels, bench_matrices, bench_overheads);
criterion_main!(benches);
