//! Every tuple, and random calls of every kind, against the oracle.

use fastrand::Rng;
use kernels::reduce::{self, Format};
use kernels::registry::{self, Field, Key};
use kernels::{DType, Options, Path, SimdLevel, Tensor, ViewMut};
use kernels_spec::{Family, Reduction};
use proptest::prelude::*;

use crate::calls::collect_output;
use crate::create_proptest_config;
use crate::oracle::{Number, ReduceConfig, group_positions};
use crate::random::{
    assert_matches_oracle, generate_config, generate_random_sample, generate_shape, to_signed_axes,
};
use crate::sample::{Sample, StridedLayout, to_numbers, with_type};

fn check_reduction(sample: &Sample, axes: &[usize], option_list: &[Options], key: Option<Key>) {
    let (config, groups) = (sample.config, sample.group_elements(axes));
    let expected: Vec<Number> = groups.iter().flat_map(|group| config.reduce(group)).collect();
    let is_undefined = (config.reducer.contains("min") || config.reducer.contains("max"))
        && !config.skips_absent
        && groups.first().is_some_and(Vec::is_empty);
    for &options in option_list {
        sample.with_calls(options, &mut |calls| with_type!(config.out, O => {
            let (call, label) = (calls.call.axes(&to_signed_axes(axes)).out::<O>(), format!("axes {axes:?}, {options:?},"));
            if is_undefined {
                return assert!(call.run().is_err(), "{label} {config:?}");
            }
            assert!(key.is_none_or(|key| key == call.explain().unwrap().key), "{key:?}");
            assert_matches_oracle(sample, &label, &collect_output(&call.shape().unwrap(), &|out| call.run_into(out)), &expected);
            if key.is_none() && config.reducer != "minmax" {
                let sparse = call.run_sparse().unwrap();
                let stored = (0..groups.len()).filter(|&output| groups[output].iter().any(Option::is_some));
                assert!(stored.clone().eq(sparse.indices().iter().copied()), "{label} {config:?}");
                let expected: Vec<_> = stored.map(|output| expected[output]).collect();
                assert_matches_oracle(sample, &format!("sparse {label}"), &to_numbers(sparse.values()), &expected);
            }
        }));
    }
}

fn check_scan(sample: &Sample, axis: usize, option_list: &[Options], key: Option<Key>) {
    let mut expected = vec![Number::Int(0); sample.elements.len()];
    for (positions, group) in
        group_positions(&sample.shape, &[axis]).into_iter().zip(sample.group_elements(&[axis]))
    {
        positions
            .into_iter()
            .zip(sample.config.scan(&group))
            .for_each(|(position, value)| expected[position] = value);
    }
    for &options in option_list {
        sample.with_calls(options, &mut |mut calls| with_type!(sample.config.out, O => {
            let scan = calls.scans.swap_remove(axis).out::<O>();
            assert!(key.is_none_or(|key| key == scan.explain().unwrap().key), "{key:?}");
            assert_matches_oracle(sample, &format!("scan {axis}, {options:?},"), &collect_output(&sample.shape, &|out| scan.run_into(out)), &expected);
        }));
    }
}

pub fn list_options(paths: &[Option<Path>]) -> Vec<Options> {
    let at_level =
        |level| paths.iter().map(move |&path| Options { path, simd: Some(level), serial: false });
    SimdLevel::available().flat_map(at_level).collect()
}

#[test]
fn every_registered_tuple_matches_the_oracle() {
    let option_list = list_options(&[Some(Path::Specialized), Some(Path::Generic)]);
    let mut rng = Rng::with_seed(1);
    for key in registry::all()
        .iter()
        .map(|specialization| specialization.key())
        .filter(|key| !key.is_cuda())
    {
        let (Some(reduction), true) =
            (Reduction::of(key), key.code(Field::Family) == Family::Reduce.code())
        else {
            continue;
        };
        let [dtype, compute] =
            [Field::Dtype, Field::Compute].map(|field| DType::from_code(key.code(field)).unwrap());
        let config = ReduceConfig {
            reducer: reduction.name(),
            compute,
            out: if reduction.name().starts_with("idx") { DType::U64 } else { compute },
            skips_nan: key.code(Field::Nan) == reduce::Nan::Skip.code(),
            skips_absent: key.code(Field::Absent) == reduce::Absent::Skip.code(),
            ddof: 0.0,
        };
        let format = Format::from_code(key.code(Field::Format)).unwrap();
        for shape in
            [[rng.usize(17..40), rng.usize(65..140)], [rng.usize(2..6), rng.usize(257..400)]]
        {
            let sample = Sample::new(config, dtype, format, &shape, &mut rng);
            for axes in [&[0][..], &[1], &[0, 1]] {
                match key.has(Field::Op, "scan") {
                    true => check_scan(&sample, axes[0], &option_list, Some(key)),
                    false => check_reduction(&sample, axes, &option_list, Some(key)),
                }
            }
        }
    }
}

const SCANS: &[Reduction] = &[Reduction::Sum, Reduction::Prod, Reduction::Min, Reduction::Max];

fn check_random_sample(seed: u64, max_elements: usize) {
    let (mut rng, option_list) = (Rng::with_seed(seed), list_options(&[None]));
    let (sample, axes) = generate_random_sample(Reduction::ALL, max_elements, &mut rng);
    check_reduction(&sample, &axes, &option_list, None);
    let (sample, axes) = generate_random_sample(SCANS, max_elements, &mut rng);
    axes.first().into_iter().for_each(|&axis| check_scan(&sample, axis, &option_list, None));
}

proptest! {
    #![proptest_config(create_proptest_config(6000))]

    #[test]
    fn small_inputs_match_oracle_for_any_dtype_and_layout(seed: u64) {
        check_random_sample(seed, if seed % 4 == 0 { 3000 } else { 150 });
    }

    /// Chunks are concatenated along the reduced first axis. The last one is merged from bytes.
    #[test]
    fn merged_partials_match_full_reduction(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let (mut config, dtype) = generate_config(Reduction::ALL, &mut rng);
        config.skips_absent &= config.reducer != "any";
        let (column_count, axes) =
            (rng.usize(1..20), [vec![0], vec![0, 1]][rng.usize(..2)].clone());
        let mut chunk = |min_row_count| {
            let format = if config.reducer == "any" {
                Format::Dense
            } else {
                *rng.choice(Format::ALL).unwrap()
            };
            Sample::new(
                config,
                dtype,
                format,
                &[rng.usize(min_row_count..9), column_count],
                &mut rng,
            )
        };
        let chunks = [chunk(0), chunk(1), chunk(0)];
        let mut groups = chunks[0].group_elements(&axes);
        for chunk in &chunks[1..] {
            groups
                .iter_mut()
                .zip(chunk.group_elements(&axes))
                .for_each(|(group, more)| group.extend(more));
        }
        let expected: Vec<Number> = groups.iter().flat_map(|group| config.reduce(group)).collect();
        with_type!(config.out, O => {
            let mut partials = Vec::new();
            for chunk in &chunks {
                chunk.with_calls(Options::default(), &mut |calls| {
                    partials.push(calls.call.axes(&to_signed_axes(&axes)).out::<O>().run_partial().unwrap());
                });
            }
            let mut merged = partials[0].clone();
            merged.merge(&partials[1]).unwrap();
            merged.merge_bytes(&partials[2].to_bytes()).unwrap();
            assert_matches_oracle(&chunks[0], "partials", &to_numbers(&merged.finish().unwrap()), &expected);
        });
    }

    #[test]
    fn strided_outputs_and_prepared_calls_match_allocating_calls(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let shape = generate_shape(3, 200, &mut rng);
        let x = Tensor::from_fn(&shape, |_| rng.i32(-9..9)).unwrap();
        let call = reduce::sum(&x).axis(rng.isize(-3..3)).keep_dims();
        let expected = call.run().unwrap();
        let layout = StridedLayout::new(expected.shape(), &mut rng);
        let mut buffer = vec![i64::MIN; layout.buffer_len];
        let out = ViewMut::strided(&mut buffer, expected.shape(), &layout.strides, layout.offset)
            .unwrap();
        if rng.bool() { call.run_into(out) } else { call.prepare().unwrap().run_into(&x, out) }
            .unwrap();
        prop_assert!(
            (0..expected.len())
                .all(|index| buffer[layout.compute_offset(expected.shape(), index)]
                    == expected[index])
        );
        prop_assert_eq!(buffer.iter().filter(|&&value| value != i64::MIN).count(), expected.len());
    }
}

proptest! {
    #![proptest_config(create_proptest_config(120))]

    #[test]
    fn inputs_split_into_many_tasks_match_the_oracle(seed: u64) {
        check_random_sample(seed, 400_000);
    }

    /// The other samples sum exactly. These inputs round, and must meet the documented error
    /// bounds.
    #[test]
    fn sums_and_variances_keep_their_error_bounds(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let (shape, axis) = (generate_shape(2, 100_000, &mut rng), rng.usize(..2));
        let (mean, unit_roundoff) = ([0.0, 0.5, 100.0][rng.usize(..3)], 2f64.powi(-24));
        let x = Tensor::from_fn(&shape, |_| mean + rng.f32() - 0.5).unwrap();
        let groups = group_positions(&shape, &[axis]);
        for options in list_options(&[None, Some(Path::Generic)]) {
            let sums = reduce::sum(&x).axis(axis as isize).options(options).run().unwrap();
            let variances = reduce::var(&x).axis(axis as isize).options(options).run().unwrap();
            for (index, group) in groups.iter().enumerate().filter(|(_, group)| !group.is_empty()) {
                let values = group.iter().map(|&position| f64::from(x[position]));
                let (sum, count) = (values.clone().sum::<f64>(), group.len() as f64);
                let magnitude: f64 = values.clone().map(f64::abs).sum();
                let variance =
                    values.map(|value| (value - sum / count).powi(2)).sum::<f64>() / count;
                prop_assert!(
                    (f64::from(sums[index]) - sum).abs() <= 24.0 * unit_roundoff * magnitude
                );
                prop_assert!(
                    (f64::from(variances[index]) - variance).abs()
                        <= 32.0 * unit_roundoff * variance
                );
            }
        }
    }
}
