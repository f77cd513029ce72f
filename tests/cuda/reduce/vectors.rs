//! The reduce golden vectors.

use kernels::cuda::{Stream, Tensor};
use kernels::reduce::cuda::{Matrix, Pattern};
use kernels::reduce::{Call, Input, IntoInput, Scan, on};
use kernels::{Element, Result};

use super::case::{Case, with_type};
use crate::harness;
use crate::vectors::Vectors;

on_each_device! {
    /// The emulator compiles each kernel with the C++ compiler, so it runs only a sample.
    fn matches_golden_vectors(stream: &Stream) {
        let Some(vectors) = Vectors::read("reduce") else { return };
        for fields in vectors.cases.iter().step_by(harness::get_case_stride(stream, 41)) {
            let case = Case { vectors: &vectors, fields };
            with_type!(case.get_str("dtype"), T => run::<T>(stream, &case))
                .unwrap_or_else(|error| panic!("{fields}: {error}"));
        }
    }
}

fn run<T: Element>(stream: &Stream, case: &Case<'_>) -> Result<()> {
    let values = case.read_elements::<T>("values").unwrap();
    let uploaded = Tensor::upload(stream, &values)?;
    if let Some(strides) = case.strides() {
        let view = uploaded.strided(&case.get_usizes("shape"), &strides, 0)?;
        return run_on(stream, case, Input::<T, _>::dense(view));
    }
    case.with_matrix(&values, |matrix| {
        let values = if case.fields["iso"] == true {
            uploaded.strided(&[], &[], 0)?
        } else {
            uploaded.view()
        };
        run_on(stream, case, Matrix::new(&Pattern::of(matrix), values)?.into_input())
    })
}

fn run_on<T: Element>(stream: &Stream, case: &Case<'_>, input: Input<'_, T, Stream>) -> Result<()> {
    match case.get_str("kind") {
        "cumulative" => {
            check_scan(case, on(stream).scan::<u8, T>(case.reducer(), input, case.axes()[0]))
        }
        _ => check(case, on(stream).reduce::<u8, T>(case.reducer(), input)),
    }
}

fn check_scan(case: &Case<'_>, scan: Scan<'_, u8, Stream>) -> Result<()> {
    with_type!(case.get_str("out_dtype"), O => case.compare(&scan.out::<O>().run()?.download()?));
    Ok(())
}

/// Takes a call with a placeholder output type, so that it is monomorphized only once.
fn check(case: &Case<'_>, call: Call<'_, u8, Stream>) -> Result<()> {
    let call = call.axes(&case.axes()).ddof(case.fields["ddof"].as_f64().unwrap_or(0.0));
    with_type!(case.get_str("out_dtype"), O => match case.get_str("kind") {
        "aggregate" => case.compare(&call.out::<O>().run()?.download()?),
        _ => {
            let call = call.compute(with_type!(case.get_str("compute_dtype"), C => C::DTYPE)).out::<O>();
            let sparse = call.run_sparse()?.download()?;
            case.compare_monoid(&call.run()?.download()?, sparse.indices(), sparse.values());
        }
    });
    Ok(())
}
