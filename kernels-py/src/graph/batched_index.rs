//! Flattens the index of a `torch_scatter` call, where it varies along more axes than `dim`.

use kernels::{DType, Tensor};
use pyo3::prelude::*;

use crate::array::{Array, Output};
use crate::error::{Error, Result};
use crate::threads;

/// `index` is a flattened array of shape `[outer_count, length, inner_count]`. Returns, in int32, the
/// position of each element's result in an array of shape `[outer_count, count, inner_count]`.
#[pyfunction]
pub fn flatten_index(
    index: &Bound<'_, PyAny>,
    outer_count: u32,
    count: u32,
    inner_count: u32,
) -> Result<Py<PyAny>> {
    let (py, index) = (index.py(), Array::new("index", index)?);
    let shape = [outer_count, count, inner_count];
    let flattened = threads::run(py, index.library, index.element_count(), || match index.dtype {
        DType::I32 => flatten_ids(&index.to_slice::<i32>("index")?, shape),
        _ => flatten_ids(&index.to_slice::<i64>("index")?, shape),
    })?;
    Output::from(flattened).into_python(py, index.library)
}

fn flatten_ids<I: Copy + Into<i64>>(ids: &[I], shape: [u32; 3]) -> Result<Tensor<i32>> {
    let [outer_count, count, inner_count] = shape;
    let (mut flattened, mut invalid_bits) = (Tensor::<i32>::zeros(&[ids.len()])?, 0);
    let batch_len = (ids.len() / outer_count.max(1) as usize).max(1);
    // A row has the elements of one position along `dim`, or all of them if those are single.
    let (row_len, inner_step) =
        if inner_count > 1 { (inner_count as usize, 1) } else { (batch_len, 0) };
    for (outer, (ids, batch)) in
        ids.chunks(batch_len).zip(flattened.chunks_mut(batch_len)).enumerate()
    {
        let start = (outer as u32).wrapping_mul(count).wrapping_mul(inner_count);
        for (ids, row) in ids.chunks(row_len).zip(batch.chunks_mut(row_len)) {
            let mut first = start;
            for (&id, position) in ids.iter().zip(row) {
                let id: i64 = id.into();
                // An id outside `0..count` sets the sign bit, without a branch.
                invalid_bits |= id | (i64::from(count) - 1).wrapping_sub(id);
                *position = (id as u32).wrapping_mul(inner_count).wrapping_add(first).cast_signed();
                first = first.wrapping_add(inner_step);
            }
        }
    }
    let mut ids = ids.iter().map(|&id| id.into());
    match (invalid_bits < 0).then(|| ids.find(|id| !(0..count.into()).contains(id))).flatten() {
        Some(id) => Err(Error::value_error("index", "indices from 0 to below dim_size", id)),
        None => Ok(flattened),
    }
}
