//! Bitwise determinism across pools and in concurrent and nested calls, and recovery from panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use kernels::DType::*;
use kernels::View;
use kernels::elementwise::{Encoding, Mode, Rounding, apply, plain, quantize, tabulate};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::array::is_bitwise_equal;
use crate::check::Case;
use crate::layouts::{StoredCase, make_per_channel};
use crate::random_expression::generate_expression;

/// One call for each task partitioning: rows, staged tiles, repeating patterns, slabs and planes.
fn create_large_calls() -> Vec<StoredCase> {
    let (mut rng, shape) = (Rng::with_seed(12), [5, 67, 29, 31]);
    let tuples = [
        (Mode::QADD, QInt8, QInt8),
        (Mode::QMUL, QInt4, QInt4),
        (Mode::QTANH, F16, F32),
        (Mode::CONVERT, F32, QUint8),
    ];
    let mut calls = Vec::new();
    for tuple @ (mode, dtype, out) in tuples {
        let mut case = Case::random(mode, dtype, out, &[&shape, &[67, 1, 1]], &mut rng);
        if mode == Mode::CONVERT {
            make_per_channel(&mut case.out, &shape, 1, &mut rng);
        }
        calls.extend([StoredCase::contiguous(case), StoredCase::random(tuple, &shape, &mut rng)]);
    }
    calls.push(StoredCase::random(
        (generate_expression(3, 8, &mut rng), F32, F32),
        &shape,
        &mut rng,
    ));
    calls
}

#[test]
fn results_do_not_depend_on_the_pool_or_on_other_calls() {
    let run = |stored_case: &StoredCase, serial| {
        let (mut out, call) = (stored_case.out.clone(), stored_case.call());
        out.run_as_output(&if serial { call.serial() } else { call }).unwrap();
        out.buffer.to_f64_vec()
    };
    let calls =
        Vec::from_iter(create_large_calls().into_iter().map(|call| (run(&call, true), call)));
    let check = |(expected, call): &(Vec<f64>, StoredCase)| {
        let is_same =
            run(call, false).into_iter().zip(expected).all(|(a, &b)| is_bitwise_equal(a, b));
        assert!(is_same, "{}", call.case.operation);
    };
    for thread_count in [1, 2, 3, 8] {
        let pool = ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
        pool.install(|| calls.iter().for_each(check));
        pool.install(|| calls.par_iter().for_each(check));
    }
    std::thread::scope(|scope| {
        (0..3).for_each(|_| _ = scope.spawn(|| calls.iter().for_each(check)))
    });
}

/// The name of the threads on which `Unreliable` panics or nests calls. Elsewhere it is the identity,
/// since tests over `Mode::all` include it.
const UNRELIABLE_THREAD_NAME: &str = "unreliable";
/// The number of vectors that `Unreliable` computes on those threads before it panics.
static PANIC_COUNTDOWN: AtomicUsize = AtomicUsize::new(0);

/// Returns 1, sometimes through a nested call that needs its own scratch memory.
fn one_or_panic() -> f64 {
    if std::thread::current().name() != Some(UNRELIABLE_THREAD_NAME) {
        return 1.0;
    }
    let remaining = PANIC_COUNTDOWN
        .try_update(Ordering::Relaxed, Ordering::Relaxed, |remaining| remaining.checked_sub(1));
    assert!(remaining != Ok(1), "injected panic");
    if !remaining.is_ok_and(|remaining| remaining % 1024 == 0) {
        return 1.0;
    }
    let ones = View::strided(&[1.0f32], &[70_000], &[0], 0).unwrap();
    quantize(ones, Encoding::qint8(1.0)).run::<i8>().unwrap()[69_999].into()
}

kernels::modes! {
    /// `x`, unless it panics.
    pub Unreliable(x) = x * one_or_panic();
}

#[test]
fn custom_mode_may_nest_calls_and_panic() {
    let values = Vec::from_iter((0..400_000).map(|index| index as f32));
    let call = apply(Unreliable, [plain(View::strided(&values, &[200_000], &[2], 0).unwrap())]);
    let pool = ThreadPoolBuilder::new()
        .num_threads(3)
        .thread_name(|_| UNRELIABLE_THREAD_NAME.into())
        .build()
        .unwrap();
    for countdown in [1, 5000, usize::MAX] {
        PANIC_COUNTDOWN.store(countdown, Ordering::Relaxed);
        match pool.install(|| catch_unwind(AssertUnwindSafe(|| call.run::<f32>().unwrap()))) {
            Ok(actual) => assert!(countdown > 5000 && actual.iter().eq(values.iter().step_by(2))),
            Err(_) => assert!(countdown <= 5000),
        }
    }
}

#[test]
fn tabulate_tolerates_panicking_and_impure_closures() {
    let quantized_values = Encoding::quint8(1.0, 0);
    let failing = |x: f32| if x < 200.0 { x } else { panic!("injected panic") };
    assert!(
        catch_unwind(
            || tabulate(quantized_values, quantized_values, Rounding::HalfAway, failing).is_ok()
        )
        .is_err()
    );
    let mut results = [f32::NAN, f32::INFINITY, 7.0].into_iter().cycle();
    let table = tabulate(quantized_values, quantized_values, Rounding::HalfAway, |_| {
        results.next().unwrap()
    })
    .unwrap();
    assert_eq!(*table.run::<u8>(plain(&[0u8, 1, 2, 2, 255])).unwrap(), [0, 255, 7, 7, 0]);
}
