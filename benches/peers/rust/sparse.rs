//! SpMM: the product of a CSR matrix and row-major f32 features.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use faer::sparse::linalg::matmul::dense_sparse_matmul;
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::{ArrayView2, ArrayViewMut2};
use sprs::{CompressedStorage, CsMatViewI};

/// Overwrites `out`, with faer or else with sprs.
///
/// # Safety
/// `offsets`, `indices` and `values` must be a valid `row_count` by `column_count` CSR matrix. `x`
/// must have `column_count * width` elements, and `out` must have `row_count * width`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multiply(
    is_faer: bool,
    row_count: usize,
    column_count: usize,
    width: usize,
    offsets: *const u32,
    indices: *const u32,
    values: *const f32,
    x: *const f32,
    out: *mut f32,
) {
    // SAFETY: this function's contract gives each slice's length and the CSR invariants.
    unsafe {
        let offsets = from_raw_parts(offsets, row_count + 1);
        let nnz = offsets[row_count] as usize;
        let (indices, values) = (from_raw_parts(indices, nnz), from_raw_parts(values, nnz));
        let (x, out) =
            (from_raw_parts(x, column_count * width), from_raw_parts_mut(out, row_count * width));
        if is_faer {
            // faer is column-major, so it computes the transpose.
            let pattern = SymbolicSparseColMatRef::new_unchecked(
                column_count,
                row_count,
                offsets,
                None,
                indices,
            );
            return dense_sparse_matmul(
                MatMut::from_column_major_slice_mut(out, width, row_count),
                Accum::Replace,
                MatRef::from_column_major_slice(x, width, column_count),
                SparseColMatRef::new(pattern, values),
                1.0,
                Par::Seq,
            );
        }
        let shape = (row_count, column_count);
        let matrix =
            CsMatViewI::new_unchecked(CompressedStorage::CSR, shape, offsets, indices, values);
        out.fill(0.0);
        if width == 1 {
            return sprs::prod::mul_acc_mat_vec_csr(matrix, x, out);
        }
        let x = ArrayView2::from_shape_ptr((column_count, width), x.as_ptr());
        let out = ArrayViewMut2::from_shape_ptr((row_count, width), out.as_mut_ptr());
        sprs::prod::csr_mulacc_dense_rowmaj(matrix, x, out);
    }
}
