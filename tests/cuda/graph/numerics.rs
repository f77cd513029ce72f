//! Ill-conditioned features against exact oracles.

use kernels::cuda::Stream;
use kernels::{Options, Result, bf16};

use super::check_each;
use super::conditioning::{check_integers, check_products, check_statistics, list_integer_calls};

type FloatCheck = fn(&Stream, (usize, u64), &[Options]) -> Result<()>;

on_each_device! {
    fn ill_conditioned_floats_keep_their_error_bounds(stream: &Stream) {
        let checks: [FloatCheck; 6] = [
            check_statistics::<f32, _>,
            check_products::<f32, _>,
            check_statistics::<f64, _>,
            check_products::<f64, _>,
            check_statistics::<bf16, _>,
            check_products::<bf16, _>,
        ];
        // The emulator compiles each kernel with the host's compiler, so it takes only the first few.
        for check in &checks[..checks.len() / crate::harness::get_case_stride(stream, 2)] {
            (0..3).for_each(|seed| check(stream, (5, seed), &[Options::default()]).unwrap());
        }
    }

    fn integer_means_are_exact_and_extrema_saturate(stream: &Stream) {
        let (calls, options) = (list_integer_calls(), [Options::default()]);
        for seed in 0..6 {
            check_integers::<i32, _>(stream, calls[0], (3, seed), &options).unwrap();
            check_integers::<i64, _>(stream, calls[0], (3, seed), &options).unwrap();
        }
        check_each(stream, &calls[1..], 3, |index, &call| {
            for case in (0..6).map(|seed| (3, seed)) {
                match index % 3 {
                    0 => check_integers::<i32, _>(stream, call, case, &options),
                    1 => check_integers::<i64, _>(stream, call, case, &options),
                    _ => check_integers::<u8, _>(stream, call, case, &options),
                }
                .unwrap();
            }
        });
    }
}
