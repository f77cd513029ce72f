//! Calls on arrays whose dtype is known only at run time, against the same calls with types.

use kernels::reduce::{self, CompressedViews, Input, Matrix, Order, Reduce, Values, Widen};
use kernels::{DType, Dyn, Element, Error, Result, Tensor, View};

use crate::sample::{DTYPES, with_type};

const OFFSETS: [i32; 4] = [0, 4, 4, 6];
const COLUMNS: [i32; 6] = [0, 1, 2, 3, 0, 2];

/// Compares the results, or the errors for a dtype that the reducer does not take.
#[track_caller]
fn assert_same<O: Element>(typed: Result<Tensor<O>>, erased: Result<Tensor<Dyn>>) {
    assert_eq!(typed.map(Tensor::into_dyn), erased);
}

fn compare_calls<T: Widen>(typed: Input<'_, T>, erased: Input<'_, Dyn>) -> Result<()> {
    let (typed, erased) = (|| typed.clone(), || erased.clone());
    let sums = reduce::sum(erased()).axis(1);
    assert_eq!(sums.run()?, reduce::sum(typed()).axis(1).run()?.into_dyn());
    assert_same(reduce::max(typed()).axis(0).run(), reduce::max(erased()).axis(0).run());
    assert_same(reduce::idxmin(typed()).run(), reduce::idxmin(erased()).run());
    assert_same(reduce::mean(typed()).run(), reduce::mean(erased()).run());
    assert_same(reduce::cumsum(typed(), 1).run(), reduce::cumsum(erased(), 1).run());
    assert_same(
        reduce::monoid(Reduce::LOR, typed()).run(),
        reduce::monoid(Reduce::LOR, erased()).run(),
    );
    assert_same(
        reduce::sum(typed()).out::<f32>().run(),
        reduce::sum(erased()).out_dtype(DType::F32).run(),
    );
    assert_same(reduce::sum(typed()).axis(1).run(), sums.run_partial()?.finish());

    let (expected, actual) =
        (reduce::sum(typed()).axis(1).run_sparse()?, sums.run_sparse_tensor()?);
    assert_eq!(actual.indices(), expected.indices());
    assert_eq!(actual.values().downcast_slice::<T::Sum>()?, expected.values());
    Ok(())
}

fn compare_formats<T: Widen>() -> Result<()> {
    let values = [3u8, 1, 4, 0, 5, 9].map(Element::cast::<T>);
    let dense = View::new(&values, &[2, 3])?;
    compare_calls(dense.clone().into(), dense.into_dyn().into())?;

    let pattern = Matrix::csr([3, 4], &OFFSETS, &COLUMNS, Values::Iso(()))?;
    for values in [Values::Each(&values), Values::Iso(values[0])] {
        let matrix = pattern.clone().with_values(values)?;
        compare_calls((&matrix).into(), Input::matrix(&pattern, matrix.values().into_dyn())?)?;
    }
    Ok(())
}

#[test]
fn erased_calls_match_typed_calls_for_every_dtype() -> Result<()> {
    DTYPES.iter().try_for_each(|&dtype| with_type!(dtype, T => compare_formats::<T>()))
}

#[test]
fn erased_index_arrays_form_a_matrix() -> Result<()> {
    let sum_rows = |offsets: View<'_, Dyn>, indices: View<'_, Dyn>| {
        let arrays = CompressedViews { lines: None, offsets, indices, zombies: 0 };
        let matrix = Matrix::from_compressed_views([3, 4], Order::ByRow, &arrays, Values::Iso(1))?;
        Ok(reduce::sum(&matrix).axis(1).run()?.into_vec())
    };
    let (wide_offsets, wide_columns) = (OFFSETS.map(i64::from), COLUMNS.map(i64::from));
    let narrow = [&OFFSETS[..], &COLUMNS].map(|indices| View::from(indices).into_dyn());
    let wide = [&wide_offsets[..], &wide_columns].map(|indices| View::from(indices).into_dyn());
    for [offsets, indices] in [narrow.clone(), wide.clone()] {
        assert_eq!(sum_rows(offsets, indices)?, [4i64, 0, 2]);
    }
    assert_eq!(sum_rows(narrow[0].clone(), wide[1].clone())?, [4i64, 0, 2]);
    let floats = sum_rows(narrow[0].clone(), View::from(&[0f32; 6]).into_dyn());
    std::assert_matches!(floats, Err(Error::Dtype { argument: "indices", .. }));
    let broadcast = View::strided(&COLUMNS, &[6], &[0], 0)?.into_dyn();
    let strided = sum_rows(narrow[0].clone(), broadcast);
    std::assert_matches!(strided, Err(Error::Invalid { argument: "indices", .. }));
    Ok(())
}

#[test]
fn mismatched_values_and_output_dtypes_are_rejected() -> Result<()> {
    let pattern = Matrix::csr([3, 4], &OFFSETS, &COLUMNS, Values::Iso(()))?;
    let check_values =
        |values: View<'_, u8>| Input::<Dyn>::matrix(&pattern, values.into_dyn()).err();
    std::assert_matches!(
        check_values((&[0; 5]).into()),
        Some(Error::Shape { argument: "values", .. })
    );
    let broadcast = View::strided(&[0], &[6], &[0], 0)?;
    std::assert_matches!(check_values(broadcast), Some(Error::Invalid { argument: "values", .. }));

    let call = reduce::monoid(Reduce::PLUS, View::from(&[1u8, 2]).into_dyn());
    let wrong_out = call.run_into(&mut Tensor::zeroed(DType::F32, &[])?);
    std::assert_matches!(wrong_out, Err(Error::Dtype { argument: "out", .. }));
    let quantized = call.out_dtype(DType::QInt8).run();
    std::assert_matches!(quantized, Err(Error::Dtype { argument: "out", .. }));
    Ok(())
}

#[test]
fn prepared_scan_runs_on_new_inputs() -> Result<()> {
    fn assert_send_sync<T: Send + Sync>(_: &T) {}
    let scan = reduce::cumsum(&[0u8; 3], 0);
    assert_eq!(scan.shape()?, [3]);
    let prepared = scan.prepare()?.clone();
    assert_send_sync(&prepared);
    assert_eq!(*prepared.run(&[1u8, 2, 3])?, [1, 3, 6]);
    assert_eq!(*prepared.run(View::from(&[200u8, 100, 0]).into_dyn())?, [200, 300, 300]);
    Ok(())
}
