//! SpMM on ndarray arrays and sprs matrices matches the product that ndarray computes.

use kernels::Result;
use kernels::graph::{Graph, edge, src};
use ndarray::{Array2, ArrayD, s};
use sprs::{CsMatI, TriMatI};

#[test]
fn spmm_matches_dense_product_on_any_layout() -> Result<()> {
    let entries = TriMatI::<f64, u32>::from_triplets(
        (4, 3),
        vec![0, 3, 1, 3, 2],
        vec![2, 0, 1, 2, 2],
        vec![1.0, 2.0, 3.0, 4.0, 5.0],
    );
    let (csr, csc): (CsMatI<f64, u32>, CsMatI<f64, u32>) = (entries.to_csr(), entries.to_csc());
    let dense = Array2::from_shape_fn((6, 6), |(row, column)| (row * 7 + column) as f64);

    for matrix in [csr.view(), csc.view(), csr.slice_outer(1..4)] {
        let graph = Graph::from_sprs(matrix)?;
        for x in [
            dense.slice(s![..3, ..]),
            dense.slice(s![..;-2, 1..4]),
            dense.t().slice_move(s![..3, ..]),
        ] {
            let (expected, call) =
                (matrix.to_dense().dot(&x), graph.sum(src(x) * edge(matrix.data())));
            assert_eq!(ArrayD::from(call.run()?), expected.clone().into_dyn());

            let mut padded = Array2::from_elem((expected.nrows(), 9), -1.0);
            call.run_into(padded.slice_mut(s![..;-1, ..expected.ncols()]))?;
            assert_eq!(padded.slice(s![..;-1, ..expected.ncols()]), expected);
            assert!(
                padded.slice(s![.., expected.ncols()..]).iter().all(|&untouched| untouched == -1.0)
            );
        }
    }
    Ok(())
}
