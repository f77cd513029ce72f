//! Conversion from sprs's CSR and CSC matrices.

use sprs::{CsMatViewI, SpIndex};

use super::Graph;
use crate::Result;
use crate::tensor::index::Index;

impl<'a> Graph<'a> {
    /// Borrows a CSR or CSC matrix as the graph that sends from column to row. Its `data()` is in
    /// the order of the edges, so `graph.sum(src(x) * edge(matrix.data()))` is its product with `x`.
    pub fn from_sprs<N, I: SpIndex + Index, P: SpIndex + Index>(
        matrix: CsMatViewI<'a, N, I, P>,
    ) -> Result<Self> {
        let (is_csr, inner_dim) = (matrix.is_csr(), matrix.inner_dims());
        let (indptr, indices, _) = matrix.into_raw_storage();
        match indptr.first() {
            // A slice of a larger matrix keeps that matrix's offsets.
            Some(&first) if !first.is_zero() => {
                let indptr: Vec<P> = indptr.iter().map(|&offset| offset - first).collect();
                build_from_compressed(is_csr, &indptr, indices, inner_dim)?.into_owned()
            }
            _ => build_from_compressed(is_csr, indptr, indices, inner_dim),
        }
    }
}

fn build_from_compressed<'a>(
    is_csr: bool,
    indptr: &'a [impl Index],
    indices: &'a [impl Index],
    inner_dim: usize,
) -> Result<Graph<'a>> {
    if is_csr {
        Graph::from_csr(indptr, indices, inner_dim)
    } else {
        Graph::from_csc(indptr, indices, inner_dim)
    }
}
