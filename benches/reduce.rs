//! `cargo bench --bench reduce`: reductions on both paths against ndarray, and call overheads.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use kernels::reduce::{self, Matrix, Order, Reduce, Values};
use kernels::{Path, Tensor, shape};
use ndarray::{ArrayView2, Axis};

fn generate_tensor(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |_| fastrand::f32()).unwrap()
}

fn bench_dense(criterion: &mut Criterion) {
    for shape in [[4096, 4096], [500, 700], [1_000_000, 3], [3, 1_000_000]] {
        let x = generate_tensor(&shape);
        let peer = ArrayView2::from_shape(shape, &x).unwrap();
        let mut group = criterion.benchmark_group(format!("reduce/{}x{}", shape[0], shape[1]));
        group.throughput(Throughput::Bytes(size_of_val(&*x) as u64));
        for axis in 0..2 {
            let id = |name: &str, variant: &dyn ToString| {
                BenchmarkId::new(format!("{name}/{}", variant.to_string()), axis)
            };
            for path in [Path::Specialized, Path::Generic] {
                for reducer in [Reduce::SUM, Reduce::MAX, Reduce::VAR] {
                    let call =
                        reduce::reduce::<f32, _>(reducer, &x).axis(axis as isize).force(path);
                    group.bench_function(id(reducer.name(), &path), |bencher| {
                        bencher.iter(|| call.run())
                    });
                }
                let scan = reduce::cumsum(&x, axis as isize).force(path);
                group.bench_function(id("cumsum", &path), |bencher| bencher.iter(|| scan.run()));
            }
            group.bench_function(id("sum", &"ndarray"), |bencher| {
                bencher.iter(|| peer.sum_axis(Axis(axis)))
            });
            group.bench_function(id("var", &"ndarray"), |bencher| {
                bencher.iter(|| peer.var_axis(Axis(axis), 0.0))
            });
        }
        let (mut copy_out, mut transposed_out) =
            (generate_tensor(&shape), generate_tensor(&[shape[1], shape[0]]));
        group.bench_function("copy", |bencher| bencher.iter(|| shape::copy(&x, &mut copy_out)));
        group.bench_function("transposing copy", |bencher| {
            bencher.iter(|| shape::copy(x.view().transposed(), &mut transposed_out))
        });
    }
}

/// Reducing any axis of a 3-D array should take about the same time.
fn bench_axes(criterion: &mut Criterion) {
    let x = generate_tensor(&[50, 60, 70]);
    for axis in 0..3 {
        let call = reduce::sum(&x).axis(axis);
        criterion.bench_function(&format!("reduce/50x60x70/sum/{axis}"), |bencher| {
            bencher.iter(|| call.run())
        });
    }
}

fn bench_overheads(criterion: &mut Criterion) {
    let (x, mut out) = ([1.0f32; 16], [0.0]);
    let prepared = reduce::sum(&x).keep_dims().prepare().unwrap();
    let iso = Matrix::full([1 << 40; 2], Order::ByRow, Values::Iso(1.0f64)).unwrap();
    let mut group = criterion.benchmark_group("reduce/overheads");
    group.bench_function("16 elements", |bencher| {
        bencher.iter(|| reduce::sum(black_box(&x)).run_scalar())
    });
    group.bench_function("16 elements, prepared", |bencher| {
        bencher.iter(|| prepared.run_into(black_box(&x), &mut out))
    });
    group.bench_function("16 elements, ndarray", |bencher| {
        bencher.iter(|| ndarray::aview1(black_box(&x[..])).sum())
    });
    group.bench_function("2^80 iso entries", |bencher| {
        bencher.iter(|| reduce::sum(&iso).run_scalar())
    });
}

criterion_group!(benches, bench_dense, bench_axes, bench_overheads);
criterion_main!(benches);
