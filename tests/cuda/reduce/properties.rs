//! Random calls against the oracle.

use fastrand::Rng;
use kernels::DType::{self, *};
use kernels::cuda::{Stream, Tensor};
use kernels::reduce::cuda::{Matrix, Pattern};
use kernels::reduce::{Absent, Call, Format, Input, IntoInput, Nan, Values, on};
use kernels::{Element, Result};
use kernels_spec::Reduction;

use super::conditioning::{REDUCERS, assert_results, compute_results, generate_sample};
use super::oracle::{Number, ReduceConfig};
use super::random::{
    assert_matches_oracle, generate_random_sample, generate_shape, to_signed_axes,
};
use super::sample::{Sample, to_numbers, with_type};
use crate::harness;
use crate::ill_conditioned::FLOAT_DTYPES;

fn check(stream: &Stream, sample: &Sample, axes: &[usize]) {
    let Sample { config, dtype, format, shape, .. } = sample;
    with_type!(*dtype, T => upload::<T>(stream, sample, &|call| run(sample, axes, call)))
        .unwrap_or_else(|error| {
            panic!("axes {axes:?} of {dtype} {format} {shape:?}, {config:?}: {error}")
        });
}

fn upload<T: Element>(
    stream: &Stream,
    sample: &Sample,
    run: &dyn Fn(Call<'_, u8, Stream>) -> Result<()>,
) -> Result<()> {
    let reducer = sample.config.reducer.parse()?;
    with_input::<T>(stream, sample, &|input| run(on(stream).reduce::<u8, T>(reducer, input)))
}

/// Uploads `sample`, and passes it to `run`.
pub fn with_input<T: Element>(
    stream: &Stream,
    sample: &Sample,
    run: &dyn Fn(Input<'_, T, Stream>) -> Result<()>,
) -> Result<()> {
    let values = Tensor::upload(stream, &sample.values::<T>())?;
    match &sample.storage {
        Ok(arrays) => {
            let pattern =
                Pattern::of(&arrays.matrix(&sample.shape, sample.format, Values::Iso(())));
            let values = if sample.is_iso { values.strided(&[], &[], 0)? } else { values.view() };
            run(Matrix::new(&pattern, values)?.into_input())
        }
        Err(layout) => {
            run(Input::dense(values.strided(&sample.shape, &layout.strides, layout.offset)?))
        }
    }
}

fn configure_call<'a>(
    call: Call<'a, u8, Stream>,
    config: &ReduceConfig,
    axes: &[usize],
) -> Call<'a, u8, Stream> {
    let nan = if config.skips_nan { Nan::Skip } else { Nan::Propagate };
    let absent = if config.skips_absent { Absent::Skip } else { Absent::Zero };
    call.compute(config.compute)
        .nan(nan)
        .absent(absent)
        .ddof(config.ddof)
        .axes(&to_signed_axes(axes))
}

fn check_ill_conditioned(stream: &Stream, tuple: (&'static str, DType, Format), seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let axes = rng.choice([&[0][..], &[1], &[0, 1]]).unwrap();
    let sample = generate_sample(tuple, axes, &mut rng);
    let expected = compute_results(&sample, axes);
    with_type!(sample.dtype, T => upload::<T>(stream, &sample, &|call| {
        let actual = configure_call(call, &sample.config, axes).out::<T>().run()?.download()?;
        assert_results(&sample, &format!("axes {axes:?}, seed {seed}"), &to_numbers(&actual), &expected);
        Ok(())
    }))
    .unwrap();
}

fn run(sample: &Sample, axes: &[usize], call: Call<'_, u8, Stream>) -> Result<()> {
    let (config, groups, label) =
        (sample.config, sample.group_elements(axes), format!("axes {axes:?}"));
    let call = configure_call(call, &config, axes);
    let is_extremum = config.reducer.contains("min") || config.reducer.contains("max");
    let expected: Vec<Number> = groups.iter().flat_map(|group| config.reduce(group)).collect();
    with_type!(config.out, O => {
        let call = call.out::<O>();
        if is_extremum && !config.skips_absent && groups.first().is_some_and(Vec::is_empty) {
            assert!(call.run().is_err(), "{label} {config:?}");
            return Ok(());
        }
        assert_matches_oracle(sample, &label, &to_numbers(&call.run()?.download()?), &expected);
        if config.reducer != "minmax" {
            let sparse = call.run_sparse()?.download()?;
            let stored = (0..groups.len()).filter(|&output| groups[output].iter().any(Option::is_some));
            assert!(stored.clone().eq(sparse.indices().iter().copied()), "{label} {config:?}");
            let expected = Vec::from_iter(stored.map(|output| expected[output]));
            assert_matches_oracle(sample, &format!("sparse {label}"), &to_numbers(sparse.values()), &expected);
        }
    });
    Ok(())
}

/// Checks the kernels of one tuple on many shapes and layouts.
fn check_layouts(
    stream: &Stream,
    (reducer, dtype, compute): (&'static str, DType, DType),
    formats: &[Format],
) {
    let mut rng = Rng::with_seed(reducer.len() as u64);
    let (out, skips_nan) =
        (if reducer.starts_with("idx") { U64 } else { compute }, reducer == "mean");
    for iteration in 0..60 {
        let config =
            ReduceConfig { reducer, compute, out, skips_nan, skips_absent: rng.bool(), ddof: 1.0 };
        let format = *rng.choice(formats).unwrap();
        let rank = if format == Format::Dense { rng.usize(..5) } else { 2 };
        let shape = match iteration % 6 {
            0 if rank == 2 => {
                [[3, 20_000], [20_000, 3], [700, 64], [40, 1024]][rng.usize(..4)].to_vec()
            }
            phase => generate_shape(rank, if phase < 3 { 50_000 } else { 300 }, &mut rng),
        };
        let sample = Sample::new(config, dtype, format, &shape, &mut rng);
        let mut axes = Vec::from_iter((0..rank).filter(|_| rng.bool()));
        if axes.is_empty() && sample.is_matrix() {
            axes.push(rng.usize(..2));
        }
        check(stream, &sample, &axes);
    }
}

on_each_device! {
    fn any_layout_matches_the_oracle(stream: &Stream) {
        use Format::*;
        let tuples: [(_, &[Format]); 12] = [
            (("idxmax", F32, F32), Format::ALL),
            (("sum", F32, F32), &[Dense, Sparse]),
            (("var", F16, F32), &[Dense, Hypersparse]),
            (("any", I16, I16), &[Bitmap, Sparse]),
            (("max", U8, U8), &[Dense]),
            // The emulator's sample ends here.
            (("sum", U8, U64), Format::ALL),
            (("mean", F64, F64), Format::ALL),
            (("minmax", Bf16, Bf16), Format::ALL),
            (("idxmin", I8, I8), Format::ALL),
            (("prod", C64, C64), Format::ALL),
            (("bxnor", U16, U16), Format::ALL),
            (("stddev", I32, F64), Format::ALL),
        ];
        let count = if harness::get_case_stride(stream, 2) == 1 { tuples.len() } else { 5 };
        tuples[..count].iter().for_each(|&(tuple, formats)| check_layouts(stream, tuple, formats));
    }

    fn ill_conditioned_values_keep_their_error_bounds(stream: &Stream) {
        let formats = [Format::Dense, Format::Sparse, Format::Bitmap];
        let tuples = REDUCERS.into_iter().flat_map(|reducer| {
            FLOAT_DTYPES
                .into_iter()
                .flat_map(move |dtype| formats.map(|format| (reducer, dtype, format)))
        });
        for tuple in tuples.step_by(harness::get_case_stride(stream, 13)) {
            (0..40).for_each(|seed| check_ill_conditioned(stream, tuple, seed));
        }
    }

    fn any_types_match_the_oracle(stream: &Stream) {
        for seed in (0..300).step_by(harness::get_case_stride(stream, 50)) {
            let (sample, axes) =
                generate_random_sample(Reduction::ALL, 20_000, &mut Rng::with_seed(seed));
            check(stream, &sample, &axes);
        }
    }
}

/// Compiles one template per reducer, cycling through templates and dtypes.
#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_reducer() {
    const DTYPES: [DType; 9] = [F32, U8, F16, C64, I64, Bool, F64, U32, Bf16];
    let (mut sources, mut offset) = (Vec::new(), 0);
    for reducer in Reduction::NAMES.iter().chain(&["norm"]) {
        let keys = (offset..).filter_map(|offset| {
            let (dtype, format) = (DTYPES[offset % DTYPES.len()], Format::ALL[sources.len() % 3]);
            format!("reduce device=cuda reducer={reducer} dtype={dtype} format={format}")
                .parse()
                .ok()
        });
        let mut key_sources = kernels::cuda::sources({ keys }.next().unwrap()).unwrap();
        sources.push(key_sources.swap_remove(offset / 3 % key_sources.len()));
        offset += 1;
    }
    let names = std::collections::BTreeSet::from_iter(sources.iter().map(|source| source.name()));
    assert!(names.into_iter().eq([
        "reduce_inner",
        "reduce_merge",
        "reduce_outer",
        "reduce_sparse"
    ]));
    harness::compile_sources(sources);
}
