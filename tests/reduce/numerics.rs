//! Ill-conditioned input: partial results outside the float range, large means and signed zeros.

use fastrand::Rng;
use kernels::reduce::{self, Format, Matrix, Nan, Reduce, reduce};
use kernels::{Complex64, Element, Options, Path, Result, View};
use proptest::prelude::*;

use crate::calls::collect_output;
use crate::conditioning::{
    REDUCERS, assert_results, compute_results, compute_scan, generate_sample,
};
use crate::create_proptest_config;
use crate::ill_conditioned::FLOAT_DTYPES;
use crate::properties::list_options;
use crate::random::to_signed_axes;
use crate::sample::{to_numbers, with_type};

proptest! {
    #![proptest_config(create_proptest_config(1500))]

    #[test]
    fn ill_conditioned_values_keep_their_error_bounds(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let (reducer, dtype) = (rng.choice(REDUCERS).unwrap(), rng.choice(FLOAT_DTYPES).unwrap());
        let format = if rng.bool() { Format::Dense } else { *rng.choice(Format::ALL).unwrap() };
        let axes = rng.choice([&[0][..], &[1], &[0, 1]]).unwrap();
        let sample = generate_sample((reducer, dtype, format), axes, &mut rng);
        let expected = compute_results(&sample, axes);
        let expected_scan =
            matches!(reducer, "sum" | "prod").then(|| compute_scan(&sample, axes[0]));

        for options in list_options(&[None, Some(Path::Generic)]) {
            sample.with_calls(options, &mut |mut calls| with_type!(dtype, O => {
                let (call, label) = (calls.call.axes(&to_signed_axes(axes)).out::<O>(), format!("axes {axes:?}, {options:?}"));
                assert_results(&sample, &label, &collect_output(&call.shape().unwrap(), &|out| call.run_into(out)), &expected);
                let partial = call.run_partial().unwrap().finish().unwrap();
                assert_results(&sample, &format!("partial {label}"), &to_numbers(&partial), &expected);
                if let Some(expected) = &expected_scan {
                    let scan = calls.scans.swap_remove(axes[0]).out::<O>();
                    assert_results(&sample, &format!("scan {label}"), &collect_output(&sample.shape, &|out| scan.run_into(out)), expected);
                }
            }));
        }
    }
}

#[test]
fn product_with_a_zero_among_overflowing_factors_is_zero() -> Result<()> {
    let values = Vec::from_iter((0..100).map(|value| value as f32));
    let reversed = Vec::from_iter(values.iter().rev().copied());
    assert_eq!(reduce::prod(&values).run_scalar()?, 0.0);
    assert_eq!(reduce::prod(&reversed).run_scalar()?, 0.0);
    assert_eq!(reduce::cumprod(&reversed, 0).run()?[98..], [f32::INFINITY, 0.0]);

    let with_absent_zero = Matrix::csr([1, 3], &[0, 2], &[0, 1], &[1e30f32, 1e30])?;
    assert_eq!(reduce::prod(&with_absent_zero).axis(1).run_sparse()?.values(), [0.0]);
    let mut out = [1.0];
    reduce::prod(&values).keep_dims().prepare()?.run_into(&values, &mut out)?;
    assert_eq!(out, [0.0]);
    Ok(())
}

#[test]
fn infinity_and_nan_propagate_through_extended_range() -> Result<()> {
    let (huge, inf) = (f64::MAX, f64::INFINITY);
    assert!(reduce::prod(&[huge, huge, inf, 0.0]).run_scalar()?.is_nan());
    assert_eq!(reduce::prod(&[1e-300, 1e-300, -inf]).run_scalar()?, -inf);
    assert_eq!(reduce::sum(&[huge, huge, -inf, huge, huge]).run_scalar()?, -inf);
    assert_eq!(reduce::sum(&[huge, huge]).run_scalar()?, inf);
    assert!(reduce::stddev(&[huge, -huge, inf]).run_scalar()?.is_nan());
    assert_eq!(reduce::mean(&[huge, f64::NAN, huge]).nan(Nan::Skip).run_scalar()?, huge);
    assert_eq!(reduce::prod(&[1e300, f64::NAN, 1e300, 0.0]).nan(Nan::Skip).run_scalar()?, 0.0);
    Ok(())
}

#[test]
fn deviation_is_finite_where_the_variance_is_out_of_range() -> Result<()> {
    assert_eq!(reduce::stddev(&[1e20f32, -1e20]).run_scalar()?, 1e20);
    assert_eq!(reduce::var(&[1e20f32, -1e20]).run_scalar()?, f32::INFINITY);
    assert_eq!(reduce::stddev(&[1e-30f32, -1e-30]).run_scalar()?, 1e-30);
    assert_eq!(reduce::stddev(&[1e200f64, -1e200]).run_scalar()?, 1e200);
    assert_eq!(reduce::stddev(&[1e-200f64, -1e-200]).run_scalar()?, 1e-200);
    Ok(())
}

#[test]
fn complex_reductions_recover_from_intermediate_overflow() -> Result<()> {
    let (huge, tiny) = (Complex64::new(0.0, 2f64.powi(800)), Complex64::new(2f64.powi(-800), 0.0));
    assert_eq!(reduce::prod(&[huge, huge, tiny, tiny]).run_scalar()?, -Complex64::ONE);
    assert_eq!(reduce::prod(&[huge, huge, Complex64::ZERO]).run_scalar()?, Complex64::ZERO);
    assert_eq!(reduce::cumprod(&[tiny, tiny, huge, huge], 0).run()?[3], -Complex64::ONE);
    let largest = Complex64::new(f64::MAX, 1.0);
    assert_eq!(reduce::sum(&[largest, largest, -largest]).run_scalar()?, largest);
    Ok(())
}

/// The overflow is in the last task, which a worker may run.
#[test]
fn overflow_on_any_thread_is_detected() -> Result<()> {
    let mut values = vec![1.0f32; 1 << 22];
    values[(1 << 22) - 2..].fill(f32::MAX);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let expected = f32::MAX / (1 << 21) as f32;
    for _ in 0..20 {
        assert_eq!(pool.install(|| reduce::mean(&values).run_scalar())?, expected);
    }
    Ok(())
}

#[test]
fn partial_results_merge_outside_the_float_range() -> Result<()> {
    let merge = |reducer, earlier: &[f64], later: &[f64]| {
        let mut partial = reduce::<f64, _>(reducer, earlier).run_partial()?;
        partial.merge_bytes(&reduce::<f64, _>(reducer, later).run_partial()?.to_bytes())?;
        Ok::<_, kernels::Error>(partial.finish()?[0])
    };
    let (huge, tiny) = (2f64.powi(1023), 2f64.powi(-1000));
    assert_eq!(merge(Reduce::PROD, &[huge; 3], &[0.0])?, 0.0);
    assert_eq!(merge(Reduce::PROD, &[tiny; 3], &[tiny.recip(); 3])?, 1.0);
    assert_eq!(merge(Reduce::MEAN, &[huge], &[huge])?, huge);
    assert_eq!(merge(Reduce::SUM, &[huge; 4], &[-huge; 3])?, huge);
    assert_eq!(merge(Reduce::STDDEV, &[huge], &[-huge])?, huge);
    assert_eq!(merge(Reduce::STDDEV, &[tiny], &[-tiny])?, tiny);
    Ok(())
}

fn assert_negative_zeros_are_kept<T: Element>(options: Options) -> Result<()> {
    let is_negative_zero =
        |value: &T| Element::cast::<f64>(*value).to_bits() == (-0.0f64).to_bits();
    // The longest input is scanned in segments.
    for (shape, axis) in [([1, 3], 1), ([3, 40], 0), ([1, 1 << 19], 1)] {
        let mut values = vec![Element::cast::<T>(-0.0); shape[0] * shape[1]];
        *values.last_mut().unwrap() = Element::cast(2.0);
        let input = View::new(&values, &shape)?;
        let sums = reduce::scan::<T, T>(Reduce::SUM, &input, axis).options(options).run()?;
        let (last, zeros) = sums.split_last().unwrap();
        assert!(zeros.iter().all(is_negative_zero) && Some(last) == values.last(), "{}", T::DTYPE);
        let total = reduce::<T, T>(Reduce::SUM, &values[..values.len() - 1]).options(options);
        assert!(!is_negative_zero(&total.run_scalar()?), "{}", T::DTYPE);
    }
    Ok(())
}

#[test]
fn row_sums_of_negative_zeros_are_positive_zeros() -> Result<()> {
    for options in list_options(&[None, Some(Path::Generic)]) {
        for row_len in 1..=33 {
            let values = vec![-0.0f32; 100 * row_len];
            let input = View::new(&values, &[100, row_len])?;
            let sums = reduce::<f32, f32>(Reduce::SUM, &input).axis(1).options(options).run()?;
            assert!(sums.iter().all(|sum| sum.to_bits() == 0), "row_len {row_len}, {options:?}");
        }
    }
    Ok(())
}

#[test]
fn cumulative_sum_keeps_negative_zeros() -> Result<()> {
    list_options(&[None, Some(Path::Generic)]).into_iter().try_for_each(|options| {
        assert_negative_zeros_are_kept::<f32>(options)?;
        assert_negative_zeros_are_kept::<f64>(options)?;
        assert_negative_zeros_are_kept::<kernels::f16>(options)?;
        assert_negative_zeros_are_kept::<Complex64>(options)
    })
}
