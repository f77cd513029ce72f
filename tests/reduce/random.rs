//! Generates random reduction configurations and shapes, and compares results with the oracle.

use fastrand::Rng;
use kernels::DType;
use kernels::reduce::Format;
use kernels_spec::Reduction;

use super::oracle::{Number, ReduceConfig};
use super::sample::{DTYPES, Sample};

pub fn assert_matches_oracle(sample: &Sample, label: &str, actual: &[Number], expected: &[Number]) {
    let Sample { config, dtype, format, shape, .. } = sample;
    let context = || format!("{label} of {dtype} {format} {shape:?}, {config:?}");
    assert_eq!(actual.len(), expected.len(), "{}", context());
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            config.is_match(actual, expected),
            "element {index}: expected {expected:?}, got {actual:?}: {}",
            context()
        );
    }
}

pub fn to_signed_axes(axes: &[usize]) -> Vec<isize> {
    axes.iter().map(|&axis| axis as isize).collect()
}

/// A valid configuration with random compute and output dtypes, and its input dtype.
pub fn generate_config(reductions: &[Reduction], rng: &mut Rng) -> (ReduceConfig, DType) {
    loop {
        let reduction = *rng.choice(reductions).unwrap();
        let [dtype, mut compute, mut out] = [(); 3].map(|()| *rng.choice(DTYPES).unwrap());
        if rng.bool() {
            compute = reduction.default_compute(dtype);
            out = if reduction.name().starts_with("idx") { DType::U64 } else { compute };
        }
        let is_valid = match reduction {
            Reduction::Mean | Reduction::Var | Reduction::Stddev => {
                out.is_float() && !dtype.is_complex()
            }
            Reduction::Idxmin | Reduction::Idxmax => {
                matches!(out, DType::I32 | DType::I64 | DType::U64)
            }
            _ => true,
        };
        if is_valid && reduction.refuses(compute).is_none() {
            let skips_nan = reduction.can_skip_nan(dtype, compute) && rng.bool();
            let (skips_absent, ddof) = (rng.bool(), rng.u8(..2).into());
            return (
                ReduceConfig {
                    reducer: reduction.name(),
                    compute,
                    out,
                    skips_nan,
                    skips_absent,
                    ddof,
                },
                dtype,
            );
        }
    }
}

/// A shape with axes from empty to long, and at most `max_elements` elements.
pub fn generate_shape(rank: usize, max_elements: usize, rng: &mut Rng) -> Vec<usize> {
    let mut remaining = max_elements;
    let mut shape: Vec<usize> = (0..rank)
        .map(|axis| {
            let max_len = if axis + 1 == rank {
                remaining
            } else {
                remaining.min([4, 20, 300, remaining][rng.usize(..4)])
            };
            let len = if rng.usize(..40) == 0 { 0 } else { rng.usize(1..=max_len) };
            remaining /= len.max(1);
            len
        })
        .collect();
    rng.shuffle(&mut shape);
    shape
}

pub fn generate_random_sample(
    reductions: &[Reduction],
    max_elements: usize,
    rng: &mut Rng,
) -> (Sample, Vec<usize>) {
    let (config, dtype) = generate_config(reductions, rng);
    let format = if rng.bool() { Format::Dense } else { *rng.choice(Format::ALL).unwrap() };
    let rank = if format == Format::Dense { rng.usize(..6) } else { 2 };
    let sample = Sample::new(config, dtype, format, &generate_shape(rank, max_elements, rng), rng);
    let mut axes: Vec<usize> = (0..rank).filter(|_| rng.bool()).collect();
    if axes.is_empty() && sample.is_matrix() {
        axes.push(rng.usize(..2));
    }
    (sample, axes)
}
