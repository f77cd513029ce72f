//! Samples of ill-conditioned floats in every storage, and the error bounds of their results.

use fastrand::Rng;
use kernels::DType;
use kernels::reduce::Format;

use super::oracle::{Number, ReduceConfig, group_positions, real};
use super::random::generate_shape;
use super::sample::Sample;
use crate::ill_conditioned::*;

/// The documented error bounds, in units of roundoff.
const SUM_BOUND: usize = 24;
const VARIANCE_BOUND: usize = 64;

pub const REDUCERS: [&str; 5] = ["sum", "prod", "mean", "var", "stddev"];

/// A two-dimensional sample whose values are ill-conditioned along `axes`.
pub fn generate_sample(
    (reducer, dtype, format): (&'static str, DType, Format),
    axes: &[usize],
    rng: &mut Rng,
) -> Sample {
    let compute = if dtype == DType::F64 { dtype } else { DType::F32 };
    let (skips_nan, skips_absent) = (reducer == "mean" && dtype == DType::F64, rng.bool());
    let config = ReduceConfig { reducer, compute, out: dtype, skips_nan, skips_absent, ddof: 0.0 };
    let shape = generate_shape(2, [40, 3000][rng.usize(..2)], rng);
    // A `prod` sample never has overlapping strides, so each element can get its own value.
    let layout =
        Sample::new(ReduceConfig { reducer: "prod", ..config }, dtype, format, &shape, rng);
    let mut sample = Sample { config, ..layout };

    let generate = if reducer == "prod" { generate_factors } else { generate_terms };
    let shared_value = sample.is_iso.then(|| generate(1, dtype, rng)[0]);
    for mut positions in group_positions(&shape, axes) {
        positions.retain(|&position| sample.elements[position].is_some());
        for (&position, value) in positions.iter().zip(generate(positions.len(), dtype, rng)) {
            sample.elements[position] = Some(real(shared_value.unwrap_or(value)));
        }
    }
    sample
}

fn get_operand(sample: &Sample, element: &Option<Number>) -> Option<f64> {
    element.map(|number| number.complex().re).or((!sample.config.skips_absent).then_some(0.0))
}

/// The sum or product of each prefix of `group`, starting with the empty prefix.
fn compute_prefixes(sample: &Sample, group: &[Option<Number>]) -> Vec<Expected> {
    let (is_product, dtype) = (sample.config.reducer == "prod", sample.dtype);
    let (mut total, mut magnitude) = (to_exact(is_product.into()), to_exact(0.0));
    let mut prefixes = vec![Expected::new_relative(total.clone(), 0, dtype)];
    for element in group {
        match get_operand(sample, element) {
            Some(value) if is_product => total *= to_exact(value),
            Some(value) => {
                (total, magnitude) = (total + to_exact(value), magnitude + to_exact(value.abs()))
            }
            None => {}
        }
        prefixes.push(match is_product {
            true => Expected::new_relative(total.clone(), prefixes.len() + 1, dtype),
            false => Expected::new(total.clone(), &magnitude, SUM_BOUND, dtype),
        });
    }
    prefixes
}

/// The expected result of each output, or `None` for a statistic of no values.
pub fn compute_results(sample: &Sample, axes: &[usize]) -> Vec<Option<Expected>> {
    let compute_output = |group: &Vec<Option<Number>>| {
        let values =
            Vec::from_iter(group.iter().filter_map(|element| get_operand(sample, element)));
        let variance = || compute_moments(&values).1;
        match sample.config.reducer {
            "sum" | "prod" => compute_prefixes(sample, group).pop(),
            _ if values.is_empty() => None,
            "mean" => {
                let (sum, count) =
                    (compute_prefixes(sample, group).pop()?, to_exact(values.len() as f64));
                Some(Expected { value: sum.value / &count, tolerance: sum.tolerance / count })
            }
            "var" => Some(Expected::new_relative(variance(), VARIANCE_BOUND, sample.dtype)),
            _ => Some(Expected::new_relative(
                compute_root(&variance()),
                VARIANCE_BOUND,
                sample.dtype,
            )),
        }
    };
    sample.group_elements(axes).iter().map(compute_output).collect()
}

/// The results of a scan, in row-major order.
pub fn compute_scan(sample: &Sample, axis: usize) -> Vec<Option<Expected>> {
    let mut results = Vec::from_iter(sample.elements.iter().map(|_| None));
    for (positions, group) in
        group_positions(&sample.shape, &[axis]).into_iter().zip(sample.group_elements(&[axis]))
    {
        for (position, prefix) in
            positions.into_iter().zip(compute_prefixes(sample, &group).drain(1..))
        {
            results[position] = Some(prefix);
        }
    }
    results
}

pub fn assert_results(
    sample: &Sample,
    label: &str,
    actual: &[Number],
    expected: &[Option<Expected>],
) {
    let Sample { config, dtype, format, shape, .. } = sample;
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let describe =
            || format!("result {index}, {label} of {dtype} {format} {shape:?}, {config:?}");
        match expected {
            Some(expected) => expected.assert_contains(actual.complex().re, *dtype, describe),
            None => assert!(actual.is_nan(), "{}", describe()),
        }
    }
}
