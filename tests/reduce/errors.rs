//! An invalid call returns an error that names the cause.

use kernels::reduce::{self, Compressed, Index, Mask, Matrix, Order, Reduce, SparseVector, Values};
use kernels::{Complex32, DType, Result, View, ViewMut};

#[track_caller]
fn assert_rejected<T>(result: Result<T>, expected_text: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(expected_text), "{message}");
}

#[test]
fn invalid_matrices_are_rejected() {
    let csr = |offsets: &[i32], columns: &[i32]| {
        Matrix::csr([2, 3], offsets, columns, Values::Iso(1)).map(drop)
    };
    assert_rejected(csr(&[0, 1], &[0]), "offsets: expected 3 elements, found 2");
    assert_rejected(csr(&[1, 1, 1], &[0]), "offsets: expected 0 first");
    assert_rejected(csr(&[0, 1, 2], &[0]), "the number of indices, 1, last");
    assert_rejected(csr(&[0, 9, 1], &[0]), "1 after 9 at position 2");
    assert_rejected(csr(&[0, 1, 1], &[3]), "indices[0]: expected an index in 0..3, found 3");
    assert_rejected(csr(&[0, 1, 1], &[-2]), "found -2");
    assert_rejected(csr(&[0, 0, 3], &[1, 0, 1]), "1 twice at major index 1");
    assert_rejected(Matrix::csr([1, 3], &[0, 1], &[0], &[1, 2]), "values: expected 1 elements");
    assert_rejected(Matrix::bitmap([2, 2], Order::ByRow, &[1; 3], &[0; 4]), "bitmap: expected 4");
    assert_rejected(Matrix::full([1 << 40; 2], Order::ByRow, &[0]), "values");
    assert_rejected(Matrix::full([usize::MAX, 0], Order::ByRow, Values::Iso(0)), "shape");

    let hypersparse = |lines: &[i64], indices: &[i64], zombies| {
        let arrays = Compressed { lines: Some(lines), offsets: &[0, 1, 2], indices, zombies };
        Matrix::compressed([5, 5], Order::ByColumn, arrays, Values::Iso(1)).map(drop)
    };
    assert_rejected(hypersparse(&[1, 1], &[0, 0], 0), "lines: expected ascending");
    assert_rejected(hypersparse(&[-1, 1], &[0, 0], 0), "lines[0]");
    assert_rejected(
        hypersparse(&[0, 1], &[0, -2], 2),
        "zombies: expected the number of negative indices, 1",
    );
    assert_rejected(hypersparse(&[0, 1], &[0, -1], 1), "indices[1]");
    assert_rejected(hypersparse(&[0, 1], &[0, i64::MIN], 1), "indices[1]");
}

#[test]
fn unsigned_indices_are_never_zombies() {
    fn create_row<I: Index>(indices: &[I], zombies: usize) -> Result<()> {
        let offsets = &[I::zero(), I::one()];
        let arrays = Compressed { lines: None, offsets, indices, zombies };
        Matrix::compressed([1, 5], Order::ByRow, arrays, Values::Iso(1)).map(drop)
    }
    assert_rejected(create_row(&[u32::MAX - 1], 1), "found 4294967294");
    assert_rejected(create_row(&[u64::MAX - 1], 1), "found 18446744073709551614");
    assert_rejected(create_row(&[0usize], 1), "the number of negative indices, 0");

    // Bit 31 of a `u32` is part of the index.
    let columns = [7, u32::MAX - 1];
    let row = Matrix::csr([1, u32::MAX as usize], &[0, 2], &columns, &[1.0, 2.0]).unwrap();
    assert_eq!(reduce::idxmax(&row).run_scalar().unwrap(), u64::from(columns[1]));
    let column_sums = reduce::sum(&row).axis(0).run_sparse().unwrap();
    let expected = columns.map(|column| column as usize).into_iter().zip([1.0, 2.0]);
    assert_eq!(column_sums, SparseVector::from_entries(u32::MAX as usize, expected).unwrap());
}

#[test]
fn invalid_calls_are_rejected() {
    let x = View::new(&[1.0f32; 6], &[2, 3]).unwrap();
    assert_rejected(
        reduce::sum(&x).axis(2).run(),
        "axis: expected one of the input's 2 axes, found 2",
    );
    assert_rejected(reduce::sum(&x).axis(isize::MIN).run(), "axis");
    assert_rejected(reduce::sum(&x).axes(&[1, -1]).run(), "each axis once");
    assert_rejected(reduce::sum(&x).axis(0).run_scalar(), "one element");
    assert_rejected(reduce::sum(&x).axis(0).run_into(&mut [0.0; 2]), "out: expected shape [3]");
    assert_rejected(reduce::var(&x).ddof(-1).run(), "ddof");
    assert_rejected(reduce::mean(&x).out::<i32>().run(), "out: expected dtype f16");
    assert_rejected(reduce::idxmax(&x).out::<f32>().run(), "an integer type");
    assert_rejected(reduce::idxmax(&x).out::<kernels::Complex64>().run(), "an integer type");
    assert_rejected(reduce::idxmax(&[0; 300]).out::<u8>().run(), "indices fit `u8`");
    assert_rejected(reduce::monoid(Reduce::BOR, &x).run(), "input: expected dtype u8");
    assert_rejected(reduce::sum(&x).compute(DType::QInt8).run(), "compute");
    assert_rejected(reduce::max(&[Complex32::ONE]).run(), "found c64");
    assert_rejected(reduce::max(&[0; 0]).run(), "at least one element to take the max of");
    assert_rejected(reduce::minmax(&x).run_sparse(), "a single result");
    assert_rejected(reduce::scan::<f32, _>(Reduce::MEAN, &x, 0).run(), "sum, prod, min or max");
    assert_rejected("summ".parse::<Reduce>(), "did you mean `sum`");

    let prepared = reduce::sum(&x).axis(0).prepare().unwrap();
    assert_rejected(prepared.run_into(&[1.0f32; 6], &mut [0.0; 3]), "input: expected shape [2, 3]");
    assert_rejected(
        prepared.run_into(&[1.0f64; 6], &mut [0.0; 3]),
        "expected dtype f32, found f64",
    );
    assert_rejected(ViewMut::strided(&mut [0; 4], &[2, 2], &[1, 1], 0), "do not overlap");

    let huge = Matrix::full([1 << 60; 2], Order::ByRow, Values::Iso(1.0f32)).unwrap();
    assert_rejected(reduce::sum(&huge).axis(0).run(), "cannot allocate");
    assert_rejected(reduce::sum(&huge).axis(0).run_sparse(), "cannot allocate");
    assert_rejected(reduce::sum(&huge).axis(0).run_partial(), "cannot allocate");
    assert_rejected(reduce::cumsum(&huge, 0).run(), "cannot allocate");
    assert_rejected(reduce::idxmax(&huge).run(), "indices fit `u64`");
    assert_rejected(reduce::sum(&huge).axes(&[]).run(), "one or both axes");
}

#[test]
fn invalid_merges_and_assignments_are_rejected() {
    let mut partial = reduce::sum(&[1.0]).run_partial().unwrap();
    assert_rejected(partial.merge(&reduce::mean(&[1.0]).run_partial().unwrap()), "reducer=mean");
    let bytes = partial.to_bytes();
    (0..bytes.len()).for_each(|len| assert_rejected(partial.merge_bytes(&bytes[..len]), "later"));
    assert_eq!(*partial.finish().unwrap(), [1.0]);

    // A custom reducer with the same name as `var`, but a smaller accumulator.
    kernels::reducers! { Var { identity: 0.0, combine: |x, y| x + y } }
    let name_collision = reduce::monoid(Reduce::of::<Var>(), &[1.0]).run_partial().unwrap();
    assert_rejected(reduce::var(&[1.0]).run_partial().unwrap().merge(&name_collision), "later");

    let mut vector = SparseVector::<u8>::new(3);
    assert_rejected(vector.assign(&SparseVector::new(2), Mask::ALL), "new: expected 3");
    assert_rejected(vector.assign(&SparseVector::new(3), Mask::flags(&[true])), "mask: expected 3");
    assert_rejected(vector.assign(&SparseVector::new(3), Mask::at(&[2, 1])), "mask");
    assert_rejected(SparseVector::from_entries(3, [(3, 0)]), "entries[0]");
}
