//! Offsets and counts that need 64 bits. The arrays are mostly zero pages that are never written.

use kernels::reduce::{self, Absent, Matrix, Order, Reduce, Values, monoid};
use kernels::{Path, Result, Tensor, View, ViewMut, shape};

const SIDE: usize = 1 << 16;
const LEN: usize = (SIDE + 1) * SIDE;
/// The index and value of each nonzero element.
const NONZEROS: [(usize, u8); 2] = [((1 << 31) + 50, 1), ((1 << 32) + 70, 2)];

fn create_input() -> Vec<u8> {
    let mut elements = vec![0; LEN];
    NONZEROS.into_iter().for_each(|(index, value)| elements[index] = value);
    elements
}

fn list_nonzeros(results: &[u8]) -> Vec<(usize, u8)> {
    results.iter().copied().enumerate().filter(|entry| entry.1 != 0).collect()
}

#[test]
#[ignore = "reads 2^32 elements"]
fn dense_offsets_past_2_to_the_32() -> Result<()> {
    let elements = create_input();
    assert_eq!(reduce::idxmax(&elements).run_scalar()?, NONZEROS[1].0 as u64);
    assert_eq!(reduce::idxmax(&elements[..1 << 32]).run_scalar()?, NONZEROS[0].0 as u64);
    let x = View::new(&elements, &[SIDE + 1, SIDE])?;
    assert_eq!(list_nonzeros(&reduce::max(&x).axis(0).run()?), [(50, 1), (70, 2)]);
    let rows = reduce::max(&x).axis(1).force(Path::Generic).run()?;
    assert_eq!(list_nonzeros(&rows), [(SIDE / 2, 1), (SIDE, 2)]);

    let reversed = View::strided(&elements, &[3, 100], &[-1 << 31, 1], 1 << 32)?;
    assert_eq!(*reduce::sum(&reversed).axis(1).run()?, [2, 1, 0]);
    assert_eq!(
        list_nonzeros(&reduce::cummax(&reversed, 0).run()?)[..3],
        [(70, 2), (150, 1), (170, 2)]
    );
    assert_eq!(list_nonzeros(&Tensor::from_view(reversed.transposed())?), [(151, 1), (210, 2)]);

    let mut out = vec![0u8; LEN];
    shape::copy(&[5, 6, 7], ViewMut::strided(&mut out, &[3], &[1 << 31], 9)?)?;
    assert_eq!([out[9], out[(1 << 31) + 9], out[(1 << 32) + 9]], [5, 6, 7]);
    Ok(())
}

#[test]
#[ignore = "reads 2^32 elements"]
fn counts_past_2_to_the_32() -> Result<()> {
    let ones = vec![1u8; SIDE];
    let x = View::strided(&ones, &[SIDE + 1, SIDE], &[0, 1], 0)?;
    assert_eq!(reduce::sum(&x).run_scalar()?, LEN as u64);
    assert_eq!(reduce::mean(&x).run_scalar()?, 1.0);
    Ok(())
}

#[test]
#[ignore = "reads 2^32 elements"]
fn bitmap_offsets_past_2_to_the_32() -> Result<()> {
    let elements = create_input();
    let matrix = Matrix::bitmap([SIDE + 1, SIDE], Order::ByRow, &elements, &elements)?;
    let sums = monoid(Reduce::PLUS, &matrix).axis(0).run_sparse()?;
    assert!(sums.iter().eq([(50, 1), (70, 2)]));
    let argmin = reduce::idxmin(&matrix).absent(Absent::Skip).run_scalar()?;
    assert_eq!(argmin, NONZEROS[0].0 as u64);
    Ok(())
}

#[test]
#[ignore = "writes 4 GiB"]
fn outputs_past_2_to_the_32() -> Result<()> {
    let (elements, mut out) = (create_input(), vec![0; LEN]);
    let (shape, last) = ([SIDE + 1, SIDE], LEN - SIDE);
    let x = View::new(&elements, &shape)?;
    reduce::cummax(&x, 0).run_into(ViewMut::new(&mut out, &shape)?)?;
    assert_eq!(list_nonzeros(&out[last..]), [(50, 1), (70, 2)]);
    reduce::max(&x).axes(&[]).run_into(ViewMut::new(&mut out, &shape)?)?;
    assert!(out == elements);
    Ok(())
}

#[test]
fn empty_arrays_may_have_huge_axes() -> Result<()> {
    const HUGE: usize = 1 << 30;
    for shape in [[0, HUGE, HUGE], [HUGE, 0, HUGE], [HUGE, HUGE, 0]] {
        let x = View::<f32>::new(&[], &shape)?;
        let empty = shape.iter().position(|&len| len == 0).unwrap() as isize;
        assert_eq!(reduce::sum(&x).run_scalar()?, 0.0);
        assert!(reduce::var(&x).run_partial()?.finish()?[0].is_nan());
        assert!(reduce::sum(&x).axis(empty).run().is_err());
        assert_eq!(reduce::sum(&x).axis(empty).run_sparse()?.len(), HUGE * HUGE);
        for axis in [(empty + 1) % 3, (empty + 2) % 3] {
            assert!(reduce::idxmax(&x).axis(axis).run()?.is_empty());
            assert!(reduce::sum(x.clone().transposed()).axis(2 - axis).run()?.is_empty());
            assert!(reduce::cumsum(&x, axis).run()?.is_empty());
        }
        shape::copy(&x, ViewMut::<f64>::new(&mut [], &shape)?)?;
        assert!(Tensor::from_view(x.transposed())?.is_empty());
    }
    let shape = [0, i64::MAX as usize];
    for order in [Order::ByRow, Order::ByColumn] {
        let matrices = [
            Matrix::<f32>::full(shape, order, &[])?,
            Matrix::full(shape, order, Values::Iso(1.0))?,
            Matrix::bitmap(shape, order, &[], &[])?,
            Matrix::csr(shape, &[0], &[], &[])?,
        ];
        for matrix in &matrices {
            assert_eq!(reduce::prod(matrix).run_scalar()?, 1.0);
            assert!(reduce::max(matrix).axis(1).run()?.is_empty());
            assert!(reduce::sum(matrix).axis(0).run_sparse()?.indices().is_empty());
            assert!(reduce::sum(matrix).axis(0).run().is_err());
            assert!(reduce::cumsum(matrix, 1).run()?.is_empty());
        }
    }
    Ok(())
}
