//! `cargo bench --bench elementwise`: modes on both paths, expressions, and the overheads of a call.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use kernels::elementwise::{
    Call, Encoding, Mode, Operand, apply, packed, plain, quantize, quantized,
};
use kernels::{DType, Element, Expression, Path, Tensor};

const X: Encoding<'_> = Encoding::qint8(0.0311);
const Y: Encoding<'_> = Encoding::qint8(0.0237);
const OUT: Encoding<'_> = Encoding::qint8(0.0571);

fn generate_quantized(shape: &[usize]) -> Tensor<i8> {
    Tensor::from_fn(shape, |_| fastrand::i8(..)).unwrap()
}

/// Benchmarks `call` on one thread, on each path that supports it.
fn bench_call<T: Element>(criterion: &mut Criterion, name: &str, call: Call<'_>) {
    let mut group = criterion.benchmark_group("elementwise");
    group.throughput(Throughput::Elements(call.shape().unwrap().iter().product::<usize>() as u64));
    for path in [Path::Specialized, Path::Generic] {
        let call = call.clone().serial().force(path);
        if let Ok(mut out) = call.run::<T>() {
            group.bench_function(BenchmarkId::new(name, path), |bencher| {
                bencher.iter(|| call.run_into(&mut out))
            });
        }
    }
}

fn bench_modes(criterion: &mut Criterion) {
    const LEN: usize = 1 << 20;
    let (x, y) = (generate_quantized(&[LEN]), generate_quantized(&[LEN]));
    for mode in
        [Mode::QTANH, Mode::QADD, Mode::QMUL, Mode::QTRUE_DIV, Mode::QPOW, Mode::QFUSE_MUL_ADD3]
    {
        let operands = [quantized(&x, X), quantized(&y, Y), quantized(&x, Y)];
        bench_call::<i8>(
            criterion,
            mode.name(),
            apply(mode, operands.into_iter().take(mode.arity())).output(OUT),
        );
    }
    let tie_operands = [quantized(&x, Encoding::qint8(0.1)), quantized(&y, Encoding::qint8(0.2))];
    bench_call::<i8>(
        criterion,
        "QADD ties",
        apply(Mode::QADD, tie_operands).output(Encoding::qint8(0.4)),
    );
    let bytes = Tensor::from_fn(&[LEN / 2], |_| fastrand::u8(..)).unwrap();
    let nibbles = packed(&bytes, LEN, Encoding::qint4(0.5)).unwrap();
    bench_call::<u8>(criterion, "QADD qint4", apply(Mode::QADD, [nibbles.clone(), nibbles]));
    let floats = Tensor::from_fn(&[LEN], |_| fastrand::f32()).unwrap();
    bench_call::<f32>(criterion, "QSIGMOID f32", apply(Mode::QSIGMOID, [plain(&floats)]));
    bench_call::<i8>(criterion, "quantize", quantize(&floats, OUT));
}

fn bench_channels(criterion: &mut Criterion) {
    let layouts = [
        ("NCHW 7x7", [32, 512, 7, 7], 1),
        ("NCHW 7x7, one image", [1, 2048, 7, 7], 1),
        ("NCHW 3", [4, 3, 224, 224], 1),
        ("NHWC 3", [4, 224, 224, 3], 3),
        ("NHWC 64", [4, 56, 56, 64], 3),
    ];
    for (name, shape, axis) in layouts {
        let bias_shape: [usize; 4] =
            std::array::from_fn(|index| if index == axis { shape[axis] } else { 1 });
        let (x, bias) = (generate_quantized(&shape), generate_quantized(&bias_shape));
        let sum = apply(Mode::QADD, [quantized(&x, X), quantized(&bias, Y)]).output(OUT);
        bench_call::<i8>(criterion, &format!("bias {name}"), sum);
        let (floats, scales) =
            (Tensor::from_fn(&shape, |_| fastrand::f32()).unwrap(), vec![0.01; shape[axis]]);
        let encoding = Encoding::per_channel(DType::QInt8, axis, &scales, &[0]);
        bench_call::<i8>(criterion, &format!("quantize {name}"), quantize(&floats, encoding));
    }
}

/// `sigmoid(x + y) * w` as two modes and as one expression, and a unary chain as one 8-bit table.
fn bench_expressions(criterion: &mut Criterion) {
    const LEN: usize = 1 << 20;
    let [x0, x1, x2] = Expression::operands();
    let [x, y, w] = [(); 3].map(|()| Tensor::from_fn(&[LEN], |_| fastrand::f32()).unwrap());
    let gated = apply((x0.clone() + x1).sigmoid() * x2, [plain(&x), plain(&y), plain(&w)]);
    bench_call::<f32>(criterion, "gated f32, expression", gated);
    let gate = apply(Mode::QFUSE_ADD_SIGMOID, [plain(&x), plain(&y)]);
    bench_chain::<f32>(criterion, "gated f32, two modes", gate, DType::F32.into(), plain(&w));

    let x = generate_quantized(&[LEN]);
    let swish = apply(x0.clone().sigmoid() * x0, [quantized(&x, X)]).output(OUT);
    bench_call::<i8>(criterion, "swish qint8, expression", swish);
    let gate = apply(Mode::QSIGMOID, [quantized(&x, X)]);
    bench_chain::<i8>(criterion, "swish qint8, two modes", gate, OUT, quantized(&x, X));
}

/// Benchmarks `first` into a temporary of `encoding`, followed by its product with `factor`.
fn bench_chain<T: Element>(
    criterion: &mut Criterion,
    name: &str,
    first: Call<'_>,
    encoding: Encoding<'static>,
    factor: Operand<'_>,
) {
    let first = first.output(encoding).serial();
    let mut temporary = first.run::<T>().unwrap();
    let mut out = temporary.clone();
    let mut group = criterion.benchmark_group("elementwise");
    group.throughput(Throughput::Elements(out.len() as u64));
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            first.run_into(&mut temporary)?;
            apply(Mode::QMUL, [quantized(&temporary, encoding), factor.clone()])
                .serial()
                .run_into(&mut out)
        })
    });
}

fn bench_overheads(criterion: &mut Criterion) {
    let (x, mut out) = ([1i8; 16], [0i8; 16]);
    let call = || apply(Mode::QADD, [quantized(black_box(&x), X), quantized(&x, Y)]).output(OUT);
    criterion.bench_function("16 elements", |bencher| bencher.iter(|| call().run_into(&mut out)));
    let prepared = call().prepare().unwrap();
    criterion.bench_function("16 elements, prepared", |bencher| {
        bencher.iter(|| prepared.run_into(&[plain(black_box(&x)), plain(&x)], &mut out))
    });
}

criterion_group!(benches, bench_modes, bench_channels, bench_expressions, bench_overheads);
criterion_main!(benches);
