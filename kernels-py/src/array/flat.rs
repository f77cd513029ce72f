//! The inputs and outputs of the fast paths for contiguous arrays. Each function returns `None` if it does
//! not apply, and the general path then reports any error.

use kernels::DType;
use pyo3::prelude::*;

use super::types::{FlatArray, Library};
use super::{ndarray, torch};

/// Borrows a contiguous NumPy array or CPU tensor of integers or floats, with at least one axis.
#[inline]
pub fn borrow_flat<'a>(object: Borrowed<'a, '_, PyAny>) -> Option<FlatArray<'a>> {
    match object.cast_exact() {
        Ok(array) => ndarray::borrow_flat(array),
        Err(_) => torch::borrow_flat(object),
    }
}

/// Whether the results of [`borrow_flat`] for `library` may be read without further checks.
#[inline]
pub fn is_untracked(py: Python<'_>, library: Library) -> bool {
    library == Library::NumPy || torch::is_idle(py)
}

/// Returns an array that `library` allocates, which for a small one takes less time than wrapping a tensor.
/// `write` has exclusive access to its elements, and must write all of them without reading any.
#[inline]
pub fn create_array<'py>(
    py: Python<'py>,
    (library, dtype, shape): (Library, DType, &[usize]),
    write: impl FnOnce(FlatArray<'_>) -> Option<()>,
) -> Option<Bound<'py, PyAny>> {
    let mut scalar = 0u128;
    let (array, data) = match library {
        Library::NumPy if shape.is_empty() => (None, (&raw mut scalar).cast()),
        Library::NumPy => {
            ndarray::allocate(py, dtype, shape).map(|(array, data)| (Some(array), data)).ok()?
        }
        Library::Torch => {
            torch::allocate(py, dtype, shape)?.map(|(array, data)| (Some(array), data)).ok()?
        }
    };
    write(FlatArray::new(library, dtype, shape, data))?;
    // SAFETY: without an array, `data` is `scalar`, which holds any element, and `write` wrote one.
    array.or_else(|| unsafe { ndarray::create_scalar(py, dtype, data) }.ok())
}
