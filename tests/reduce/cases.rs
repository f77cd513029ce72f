//! Edge cases that other libraries get wrong, and related cases.

use kernels::reduce::{self, Absent, Compressed, Matrix, Nan, Order, Reduce, Values};
use kernels::{Options, Path, Result, SimdLevel, Tensor, View, f16};

fn for_each_path_and_level(test: impl Fn(Options) -> Result<()>) {
    for simd in SimdLevel::available().map(Some) {
        [None, Some(Path::Generic)]
            .into_iter()
            .for_each(|path| test(Options { path, simd, serial: false }).unwrap());
    }
}

#[test]
fn long_float_sums_do_not_stagnate() {
    let ones = vec![1.0f32; 1 << 26];
    assert_eq!(
        *reduce::mean(View::new(&ones, &[1 << 25, 2]).unwrap()).axis(0).run().unwrap(),
        [1.0, 1.0]
    );
    let tall = View::strided(&ones, &[1 << 25, 8], &[0, 1], 0).unwrap();
    assert_eq!(*reduce::sum(tall).axis(0).run().unwrap(), [33_554_432.0; 8]);
    assert_eq!(reduce::cumsum(&ones[..1 << 25], 0).run().unwrap().last(), Some(&33_554_432.0));
    assert_eq!(reduce::sum(&[f16::ONE; 4096]).run_scalar().unwrap(), f16::from_f32(4096.0));
}

#[test]
fn sum_retains_small_terms_after_large_term() {
    for_each_path_and_level(|options| {
        for width in [1, 2, 5, 16, 70] {
            let x =
                Tensor::from_fn(
                    &[2001, width],
                    |index| if index < width { 16_777_216.0f32 } else { 1.0 },
                )?;
            let rows = Tensor::from_view(x.view().transposed())?;
            for call in [reduce::sum(&x).axis(0), reduce::sum(&rows).axis(1)] {
                let sums = call.options(options).run()?;
                assert!(
                    sums.iter().all(|&sum| (f64::from(sum) / 16_779_216.0 - 1.0).abs() <= 1e-6),
                    "{sums:?}"
                );
            }
        }
        let column: Vec<f64> =
            (0..100_001).map(|row| if row == 0 { 2f64.powi(53) } else { 1.0 }).collect();
        let (offsets, zeros): (Vec<i32>, _) = ((0..=100_001).collect(), vec![0; 100_001]);
        let sparse = Matrix::csr([100_001, 1], &offsets, &zeros, &column)?;
        assert_eq!(
            *reduce::sum(&sparse).axis(0).options(options).run()?,
            [2f64.powi(53) + 100_000.0]
        );
        Ok(())
    });
}

#[test]
fn biased_rounding_errors_do_not_accumulate() {
    let tenths = View::strided(&[0.1f32; 8], &[1 << 20, 8], &[0, 1], 0).unwrap();
    // The large value is in a later task, so merging must carry that task's compensation term.
    let mut halves = vec![0.75; 1 << 22];
    halves[(1 << 21) + 1000] = 2f64.powi(62);
    for_each_path_and_level(|options| {
        let sums = reduce::sum(&tenths).axis(0).options(options).run()?;
        let errors = sums.iter().map(|sum| sum / (0.1 * 1_048_576.0) - 1.0);
        assert!(errors.into_iter().all(|error| error.abs() <= 12.0 * f32::EPSILON), "{sums:?}");
        let rest = reduce::sum(&halves).options(options).run_scalar()? - 2f64.powi(62);
        assert!((rest - 0.75 * 4_194_303.0).abs() <= 24.0 * 512.0, "{rest}");
        Ok(())
    });
}

#[test]
fn idxmax_over_permuted_outer_axes_returns_logical_index() -> Result<()> {
    // Output `i` has its maximum in row 700 + `i` of the second block.
    let x = Tensor::from_fn(&[2, 5000, 3], |index| u8::from(index / 3 == 5700 + index % 3))?;
    let rows_first = x.view().permuted(&[1, 0, 2])?;
    assert_eq!(*reduce::idxmax(rows_first).axes(&[0, 1]).run()?, [1401, 1403, 1405]);
    Ok(())
}

#[test]
fn variance_is_accurate_with_large_mean() {
    let x = Tensor::from_fn(&[30_000, 5], |index| 1e6 + (index / 5 % 3) as f32).unwrap();
    for_each_path_and_level(|options| {
        for axes in [&[0][..], &[0, 1]] {
            let actual = reduce::var(&x).axes(axes).options(options).run()?;
            assert!(
                actual.iter().all(|variance| (variance - 2.0 / 3.0).abs() < 1e-6),
                "{actual:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn integer_reductions_promote_dtype() -> Result<()> {
    assert_eq!(
        *reduce::sum(&Matrix::csr([1, 2], &[0, 2], &[0, 1], &[200u8, 100])?).axis(1).run()?,
        [300]
    );
    assert_eq!(reduce::mean(&[1i64, 2]).run_scalar()?, 1.5);
    assert_eq!(reduce::mean(&[-1i64, -2, -3]).run_scalar()?, -2.0);
    assert_eq!(reduce::mean(&[1i64 << 62; 2]).run_scalar()?, 2f64.powi(62));
    assert_eq!(reduce::min(&[1i64, 2]).out::<f64>().run_scalar()?, 1.0);
    Ok(())
}

#[test]
fn absent_entries_are_zero_or_skipped() -> Result<()> {
    let negative = Matrix::csr([1, 3], &[0, 2], &[0, 2], &[-3, -1])?;
    assert_eq!(reduce::max(&negative).run_scalar()?, 0);
    assert_eq!(reduce::max(&negative).absent(Absent::Skip).run_scalar()?, -1);
    assert_eq!(reduce::monoid(Reduce::MAX_MONOID, &negative).run_scalar()?, -1);
    let positive = negative.with_values(&[4i32, 8])?;
    assert_eq!(reduce::mean(&positive).absent(Absent::Skip).run_scalar()?, 6.0);
    assert_eq!(reduce::idxmax(&positive).absent(Absent::Skip).run_scalar()?, 2);
    Ok(())
}

#[test]
fn empty_inputs_give_identity() -> Result<()> {
    assert_eq!(reduce::sum(View::<f64>::new(&[], &[0, 0])?).run_scalar()?, 0.0);
    assert_eq!(*reduce::sum(View::<f64>::new(&[], &[3, 0])?).axis(1).run()?, [0.0; 3]);
    let columns = reduce::monoid(Reduce::MIN_MONOID, View::<f64>::new(&[], &[0, 3])?).axis(0);
    assert_eq!(*columns.run()?, [f64::INFINITY; 3]);
    let empty = Matrix::<i64>::csr([2, 2], &[0, 0, 0], &[], &[])?;
    let minimum = reduce::monoid(Reduce::MIN_MONOID, &empty);
    assert_eq!((minimum.run_sparse()?.get(0), minimum.run_scalar()?), (None, i64::MAX));
    Ok(())
}

#[test]
fn nan_is_propagated_or_skipped_at_any_position() -> Result<()> {
    let x = View::new(&[1.0, f64::NAN, 3.0, 2.0], &[2, 2])?;
    let propagated = reduce::max(&x).axis(0).run()?;
    assert!(propagated[0] == 3.0 && propagated[1].is_nan());
    assert_eq!(*reduce::max(&x).axis(0).nan(Nan::Skip).run()?, [3.0, 2.0]);
    let bitmap = Matrix::bitmap([1, 3], Order::ByRow, &[1, 0, 1], &[f32::NAN, 5.0, f32::NAN])?;
    assert!(reduce::monoid(Reduce::MIN_MONOID, &bitmap).run_scalar()?.is_nan());
    Ok(())
}

#[test]
fn hypersparse_and_iso_cost_scales_with_stored_values() -> Result<()> {
    let ones = Matrix::full([1 << 40; 2], Order::ByRow, Values::Iso(1.0f64))?;
    assert_eq!(reduce::monoid(Reduce::PLUS, &ones).run_scalar()?, 2f64.powi(80));
    assert_eq!((reduce::mean(&ones).run_scalar()?, reduce::var(&ones).run_scalar()?), (1.0, 0.0));

    // Two rows share their columns, and there are enough columns to use the radix sort.
    let columns: Vec<i64> = (1..=3000i64)
        .map(|index| index.wrapping_mul(0x09e3_779b_97f4_a7c1) & ((1 << 60) - 1))
        .collect();
    let (indices, values) =
        (columns.repeat(2), [-1i64, -2].map(|value| vec![value; 3000]).concat());
    let rows = Compressed {
        lines: Some(&[0, 1 << 59]),
        offsets: &[0, 3000, 6000],
        indices: &indices,
        zombies: 0,
    };
    let matrix = Matrix::compressed([1 << 60; 2], Order::ByRow, rows, &values)?;
    assert!(reduce::sum(&matrix).axis(1).run_sparse()?.iter().eq([(0, -3000), (1 << 59, -6000)]));
    let mut sorted: Vec<usize> = columns.iter().map(|&column| column as usize).collect();
    sorted.sort_unstable();
    let sums = reduce::sum(&matrix).axis(0).run_sparse()?;
    assert_eq!(
        (sums.len(), sums.indices(), sums.values()),
        (1 << 60, &sorted[..], &[-3; 3000][..])
    );
    assert_eq!(reduce::idxmax(&matrix).axis(0).run_sparse()?.values(), [1; 3000]);
    assert_eq!(reduce::idxmin(&matrix).axis(0).run_sparse()?.values(), [1 << 59; 3000]);
    assert_eq!(reduce::max(&matrix).run_scalar()?, 0);
    Ok(())
}

#[test]
fn sum_of_ones_equals_axis_length() -> Result<()> {
    let ones = Tensor::from_fn(&[50, 60, 70], |_| 1.0f32)?;
    for (axis, len) in [(0, 50.0), (1, 60.0), (2, 70.0)] {
        let sums = reduce::sum(&ones).axis(axis).run()?;
        assert!(sums.len() as f32 * len == 210_000.0 && sums.iter().all(|&sum| sum == len));
    }
    Ok(())
}

#[test]
fn column_reductions_are_correct_beyond_llc_size() {
    // With a row stride that is a multiple of the page size, fewer rows are read at a time.
    check_columns(1500, 2503);
    check_columns(803, 4096);
    // Narrow rows are coalesced.
    check_columns(9001, 401);
}

#[test]
fn row_sums_are_correct_beyond_llc_size() -> Result<()> {
    let x = Tensor::from_fn(&[1901, 5003], |index| (index * index % 1009) as f32)?;
    let sums = Vec::from_iter(x.chunks(5003).map(|row| row.iter().sum::<f32>()));
    for_each_path_and_level(|options| {
        assert!(*reduce::sum(&x).axis(1).options(options).run()? == sums);
        Ok(())
    });
    Ok(())
}

fn check_columns(row_count: usize, column_count: usize) {
    let x =
        Tensor::from_fn(&[row_count, column_count], |index| (index * index % 1009) as f32).unwrap();
    let mut prefix_sums = x.to_vec();
    (column_count..x.len())
        .for_each(|index| prefix_sums[index] += prefix_sums[index - column_count]);
    let find_argmax =
        |column| (0..row_count).rev().max_by_key(|row| x[row * column_count + column] as u32);
    let expected_argmax: Vec<u64> =
        (0..column_count).filter_map(find_argmax).map(|row| row as u64).collect();
    for_each_path_and_level(|options| {
        assert!(*reduce::cumsum(&x, 0).options(options).run()? == prefix_sums);
        assert!(
            *reduce::sum(&x).axis(0).options(options).run()?
                == prefix_sums[x.len() - column_count..]
        );
        assert!(*reduce::idxmax(&x).axis(0).options(options).run()? == expected_argmax);
        Ok(())
    });
}
