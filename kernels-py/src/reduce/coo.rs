//! Sorting of COO coordinates, for `kernels_rs._sparse`.

use kernels::Tensor;
use kernels::reduce::{Duplicates, SortedCoo};
use pyo3::prelude::*;

use crate::array::{Array, Library, Output};
use crate::error::Result;
use crate::threads;

/// Returns the fields of `SortedCoo`, and then those of its duplicates, as NumPy arrays or `None`.
#[pyfunction]
pub fn sort_coo(
    shape: [usize; 2],
    rows: &Bound<'_, PyAny>,
    columns: &Bound<'_, PyAny>,
) -> Result<Vec<Option<Py<PyAny>>>> {
    let py = rows.py();
    let arrays = [Array::new_on_host("rows", rows)?, Array::new_on_host("columns", columns)?];
    let [rows, columns] = &arrays;
    let tensors = threads::run(py, Library::from_arrays(&arrays), rows.element_count(), || {
        // Another thread could modify the originals after their validation.
        let rows = Tensor::from_view(rows.host_view("rows")?)?;
        let columns = Tensor::from_view(columns.host_view("columns")?)?;
        let coo = SortedCoo::new(shape, &rows.view(), &columns.view(), false)?;
        let mut tensors = vec![
            coo.lines,
            Some(coo.offsets),
            Some(coo.indices),
            coo.sources.map(Tensor::into_dyn),
        ];
        let Duplicates { positions, starts, sources } = &coo.duplicates;
        for array in [positions, starts, sources] {
            tensors.push(Some(Tensor::from_view(array)?.into_dyn()));
        }
        Ok(tensors)
    })?;
    let to_python = |tensor| Output::from(tensor).into_python(py, Library::NumPy);
    tensors.into_iter().map(|tensor| tensor.map(to_python).transpose()).collect()
}
