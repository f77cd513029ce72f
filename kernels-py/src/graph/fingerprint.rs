//! A hash of index arrays, by which a cache finds the structure that was built from them.

use kernels::DType;
use pyo3::prelude::*;
use twox_hash::XxHash3_128;

use crate::array::{Array, Library};
use crate::error::Result;
use crate::threads;

/// The 128-bit XXH3 hash of the dtype, shape and elements of each array, as two signed halves.
#[pyfunction]
pub fn compute_fingerprint(py: Python<'_>, arrays: Vec<Bound<'_, PyAny>>) -> Result<(i64, i64)> {
    let arrays = arrays.iter().map(|array| Array::new_on_host("index", array));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    let work_size = arrays.iter().map(Array::element_count).sum();
    let hash = threads::run(py, Library::from_arrays(&arrays), work_size, || {
        let mut hasher = XxHash3_128::new();
        for array in &arrays {
            hasher.write(format!("{}{:?}", DType::name(array.dtype), array.shape).as_bytes());
            array.visit_bytes("index", |bytes| hasher.write(bytes))?;
        }
        Ok(hasher.finish_128())
    })?;
    Ok((hash as i64, (hash >> 64) as i64))
}
