//! Bitwise determinism across threads, and robustness against misbehaving user monoids.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use kernels::reduce::{self, Absent, Input, Matrix, Monoid, Order, Reduce, with_monoid};
use kernels::{DType, Options, Path, View};
use rayon::prelude::*;

fn run_on_pool<T: Send>(thread_count: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap().install(work)
}

#[test]
fn float_results_have_the_same_bits_on_any_threads_and_in_concurrent_and_nested_calls() {
    let mut rng = Rng::with_seed(2);
    let values: Vec<f32> =
        (0..3 << 18).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(-4..8))).collect();
    let offsets: Vec<i32> = (0..=3 << 13).map(|row| 32 * row).collect();
    let columns: Vec<i32> =
        (0..values.len() as i32).map(|entry| entry % 32 * 8 + rng.i32(0..8)).collect();
    let bitmap: Vec<u8> = values.iter().map(|_| rng.u8(..2)).collect();
    let matrices = [
        Matrix::csr([3 << 13, 256], &offsets, &columns, &values).unwrap(),
        Matrix::bitmap([3 << 9, 512], Order::ByRow, &bitmap, &values).unwrap(),
    ];
    let views = [[3 << 9, 512], [1 << 18, 3], [3, 1 << 18], [1, 3 << 18]]
        .map(|shape| Input::from(View::new(&values, &shape).unwrap()));
    let inputs = Vec::from_iter(matrices.iter().map(Input::from).chain(views));
    let compute_result_bits = |case_index: usize| {
        let (input, mut results) = (&inputs[case_index / 2], Vec::new());
        // Rounding to f32 hides most changes of order, and f64 shows them.
        let (path, compute) =
            [(None, DType::F32), (Some(Path::Generic), DType::F64)][case_index % 2];
        let options = Options { path, ..Options::default() };
        for axes in [&[0][..], &[1], &[0, 1]] {
            for reducer in [Reduce::SUM, Reduce::VAR] {
                let call = reduce::reduce::<f64, f32>(reducer, input.clone()).axes(axes);
                results.extend(
                    &*call.absent(Absent::Skip).compute(compute).options(options).run().unwrap(),
                );
            }
            if let (&[axis], true) = (axes, case_index >= 2) {
                let scan = reduce::scan::<f64, f32>(Reduce::SUM, input.clone(), axis);
                results.extend(&*scan.compute(compute).options(options).run().unwrap());
            }
        }
        Vec::from_iter(results.into_iter().map(f64::to_bits))
    };
    let case_indices = 0..2 * inputs.len();
    let run_sequentially = || Vec::from_iter(case_indices.clone().map(compute_result_bits));
    let expected = run_on_pool(1, run_sequentially);
    for thread_count in [2, 3, 8] {
        assert!(run_on_pool(thread_count, run_sequentially) == expected, "{thread_count} threads");
    }
    let nested: Vec<_> =
        run_on_pool(3, || case_indices.clone().into_par_iter().map(compute_result_bits).collect());
    assert!(nested == expected);
    std::thread::scope(|scope| {
        for (case_index, expected) in expected.iter().enumerate() {
            scope.spawn(move || assert!(compute_result_bits(case_index) == *expected));
        }
    });
}

#[test]
fn any_returns_first_entry_regardless_of_thread_timing() {
    let first = (1 << 21) - 1;
    let elements = Vec::from_iter(
        (0..1 << 22).map(|index| u8::from(index >= first) + u8::from(index == first)),
    );
    let matrix = Matrix::bitmap([2048; 2], Order::ByRow, &elements, &elements).unwrap();
    let any = || reduce::monoid(Reduce::ANY, &matrix).run_scalar().unwrap();
    assert_eq!(run_on_pool(2, || [(); 4].map(|()| any())), [2; 4]);
}

const PANICS: u64 = u64::MAX;
const RECURSES: u64 = u64::MAX - 1;

/// A sum that panics on `PANICS` and runs a nested reduction on `RECURSES`.
struct FaultySum;

impl Monoid for FaultySum {
    type Value = u64;
    const IDENTITY: u64 = 0;

    fn combine(a: u64, b: u64) -> u64 {
        let value = |value| match value {
            PANICS => std::panic::resume_unwind(Box::new(PANICS)),
            RECURSES => reduce::sum(&vec![1u8; 1 << 18]).run_scalar().unwrap(),
            _ => value,
        };
        value(a) + value(b)
    }
}

/// Violates the monoid laws: it is not associative, and its identity and terminal are wrong.
struct InvalidMonoid;

impl Monoid for InvalidMonoid {
    type Value = u64;
    const IDENTITY: u64 = 7;
    const TERMINAL: Option<u64> = Some(7);

    fn combine(a: u64, b: u64) -> u64 {
        a.wrapping_sub(b) % 11
    }
}

#[test]
fn user_monoid_may_panic_violate_laws_or_nest_calls() {
    let (shape, bitmap) =
        ([512, 512], Vec::from_iter((0..1 << 18).map(|index| u8::from(index != 1))));
    let offsets = Vec::from_iter((0..=512).map(|row| 512 * row));
    let columns = Vec::from_iter((0..1 << 18).map(|index| index % 512));
    for sentinel in [PANICS, RECURSES] {
        let values = Vec::from_iter(
            (0..1 << 18).map(|index| if index % 100_000 == 9 { sentinel } else { 0 }),
        );
        let matrices = [
            Matrix::full(shape, Order::ByRow, &values),
            Matrix::bitmap(shape, Order::ByRow, &bitmap, &values),
            Matrix::csr::<i32>(shape, &offsets, &columns, &values),
        ];
        for (matrix, axis) in
            matrices.iter().flatten().flat_map(|matrix| [(matrix, 0), (matrix, 1)])
        {
            run_on_pool(3, || {
                let run =
                    AssertUnwindSafe(|| with_monoid::<FaultySum>(matrix).run_axis(axis).unwrap());
                match catch_unwind(run) {
                    Ok(sums) => {
                        assert_eq!((sentinel, sums.values().iter().sum()), (RECURSES, 3u64 << 18))
                    }
                    Err(panic) => {
                        assert_eq!((sentinel, panic.downcast_ref()), (PANICS, Some(&PANICS)))
                    }
                }
                // The next call reuses the same threads and scratch buffers.
                let invalid_results = with_monoid::<InvalidMonoid>(matrix).run_axis(axis).unwrap();
                assert!(
                    invalid_results.indices().len() == 512
                        && invalid_results.values().iter().all(|&value| value < 11)
                );
            });
        }
    }
}
