//! Scans against the oracle.

use fastrand::Rng;
use kernels::DType::*;
use kernels::cuda::{Stream, Tensor};
use kernels::reduce::{Absent, Format, Nan, Reduce, Scan, on};
use kernels::{Element, Result};
use kernels_spec::Reduction;

use super::conditioning::{assert_results, compute_scan, generate_sample};
use super::oracle::{Number, ReduceConfig, group_positions};
use super::properties::with_input;
use super::random::{assert_matches_oracle, generate_random_sample, generate_shape};
use super::sample::{Sample, to_numbers, with_type};
use crate::harness;
use crate::ill_conditioned::FLOAT_DTYPES;

const SCANS: &[Reduction] = &[Reduction::Sum, Reduction::Prod, Reduction::Min, Reduction::Max];

/// Scans `sample` along `axis`, and passes the result to `check`.
fn run_scan(stream: &Stream, sample: &Sample, axis: usize, check: &dyn Fn(&[Number])) {
    let config = sample.config;
    let run = |scan: Scan<'_, u8, Stream>| -> Result<()> {
        let scan = scan
            .compute(config.compute)
            .nan(if config.skips_nan { Nan::Skip } else { Nan::Propagate })
            .absent(if config.skips_absent { Absent::Skip } else { Absent::Zero });
        with_type!(config.out, O => check(&to_numbers(&scan.out::<O>().run()?.download()?)));
        Ok(())
    };
    let reducer = config.reducer.parse().unwrap();
    with_type!(sample.dtype, T => with_input::<T>(stream, sample, &|input| {
        run(on(stream).scan::<u8, T>(reducer, input, axis as isize))
    }))
    .unwrap();
}

fn check_scan(stream: &Stream, sample: &Sample, axis: usize) {
    let mut expected = vec![Number::Int(0); sample.elements.len()];
    let groups = sample.group_elements(&[axis]);
    for (positions, group) in group_positions(&sample.shape, &[axis]).into_iter().zip(groups) {
        for (position, prefix) in positions.into_iter().zip(sample.config.scan(&group)) {
            expected[position] = prefix;
        }
    }
    let label = format!("scan {axis}");
    run_scan(stream, sample, axis, &|actual| {
        assert_matches_oracle(sample, &label, actual, &expected)
    });
}

fn check_negative_zeros<T: Element>(stream: &Stream) {
    // It is long enough for several segments.
    let mut values = vec![Element::cast::<T>(-0.0); 10_000];
    values[9_999] = Element::cast(2.0);
    let x = Tensor::upload(stream, &values).unwrap();
    let sums = on(stream).scan::<T, T>(Reduce::SUM, &x, 0).run().unwrap().download().unwrap();
    let to_bits = |value: &T| Element::cast::<f64>(*value).to_bits();
    assert!(sums.iter().map(to_bits).eq(values.iter().map(to_bits)), "{}", T::DTYPE);
}

on_each_device! {
    fn any_layout_matches_the_oracle(stream: &Stream) {
        let mut rng = Rng::with_seed(0);
        for (reducer, dtype, formats) in [("sum", F32, &[Format::Dense][..]), ("max", I8, Format::ALL)] {
            let shapes = [[3, 9000], [9000, 3], [700, 64], [40, 300], [1, 1], [0, 4]].map(Vec::from);
            for iteration in 0..36 {
                let (compute, out, skips_absent) = (dtype, dtype, rng.bool());
                let config = ReduceConfig { reducer, compute, out, skips_nan: false, skips_absent, ddof: 0.0 };
                let format = *rng.choice(formats).unwrap();
                let rank = if format == Format::Dense { rng.usize(1..5) } else { 2 };
                let shape = shapes.get(iteration / 2).cloned();
                let shape = shape.unwrap_or_else(|| generate_shape(rank, 2000, &mut rng));
                let sample = Sample::new(config, dtype, format, &shape, &mut rng);
                check_scan(stream, &sample, iteration % shape.len());
            }
        }
    }

    fn any_types_match_the_oracle(stream: &Stream) {
        for seed in (0..200).step_by(harness::get_case_stride(stream, 50)) {
            let (sample, axes) = generate_random_sample(SCANS, 5000, &mut Rng::with_seed(seed));
            axes.iter().for_each(|&axis| check_scan(stream, &sample, axis));
        }
    }

    fn ill_conditioned_values_keep_their_error_bounds(stream: &Stream) {
        let tuples = ["sum", "prod"].map(|reducer| FLOAT_DTYPES.map(|dtype| (reducer, dtype, Format::Dense)));
        for &tuple in tuples.as_flattened().iter().step_by(harness::get_case_stride(stream, 5)) {
            for seed in 0..20 {
                let axis = seed % 2;
                let sample = generate_sample(tuple, &[axis], &mut Rng::with_seed(seed as u64));
                let (label, expected) = (format!("seed {seed}"), compute_scan(&sample, axis));
                run_scan(stream, &sample, axis, &|actual| assert_results(&sample, &label, actual, &expected));
            }
        }
    }

    fn cumulative_sum_keeps_negative_zeros(stream: &Stream) {
        check_negative_zeros::<f32>(stream);
        check_negative_zeros::<f64>(stream);
    }

    fn prepared_scan_writes_a_strided_output(stream: &Stream) {
        let x = Tensor::upload(stream, &[1.0f32, 2.0, 3.0, 4.0]).unwrap().reshape(&[2, 2]).unwrap();
        let mut out = Tensor::<f32>::zeros(stream, &[5]).unwrap();
        let prepared = on(stream).cumsum(&x, 1).prepare().unwrap();
        prepared.run_into(&x, out.strided_mut(&[2, 2], &[1, -3], 3).unwrap()).unwrap();
        assert_eq!(*out.download().unwrap(), [3.0, 7.0, 0.0, 1.0, 3.0]);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scans() {
    let tuples = [
        "reducer=sum dtype=f64",
        "reducer=sum dtype=c64 format=bitmap",
        "reducer=prod dtype=bf16",
        "reducer=max dtype=u8 format=sparse",
    ];
    harness::compile_tuples(
        tuples.map(|tuple| format!("reduce device=cuda op=scan {tuple}").parse().unwrap()),
    );
}
