//! Construction of an `Array` from a Python object.

use kernels::DType;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::types::{Array, Library, Origin};
use super::{ndarray, torch};
use crate::error::{Error, Result};

impl Array {
    /// Borrows an array, first converting any other array-like object with NumPy.
    #[inline]
    pub fn new(argument: &str, object: &Bound<'_, PyAny>) -> Result<Self> {
        Self::convert_if_needed(argument, object, Self::try_borrow(argument, object)?)
    }

    /// Returns `borrowed`, the result of `try_borrow`, if the library can read it.
    #[inline]
    fn convert_if_needed(
        argument: &str,
        object: &Bound<'_, PyAny>,
        borrowed: Option<Self>,
    ) -> Result<Self> {
        match borrowed {
            Some(array) if array.dtype != DType::Bool || array.has_valid_bools() => Ok(array),
            Some(_) => Self::borrow_converted(
                argument,
                get_python_helper(object.py(), "as_bools")?.call1((object,))?,
            ),
            None => {
                let array =
                    get_python_helper(object.py(), "as_array")?.call1((argument, object))?;
                match Self::borrow_converted(argument, array.clone())? {
                    bools if bools.dtype == DType::Bool => Self::new(argument, &array),
                    other => Ok(other),
                }
            }
        }
    }

    /// Like `new`, for calls with no gradient or tracing support: rejects tracked tensors.
    #[inline]
    pub fn new_untracked(argument: &str, object: &Bound<'_, PyAny>) -> Result<Self> {
        Self::new(argument, object)?.check_untracked(argument, object)
    }

    /// Like `new_untracked`, but borrows bools on the host as `u8`, without reading them. Also
    /// returns whether it did.
    #[inline]
    pub fn new_untracked_with_bools_as_bytes(
        argument: &str,
        object: &Bound<'_, PyAny>,
    ) -> Result<(Self, bool)> {
        let mut borrowed = Self::try_borrow(argument, object)?;
        let is_host_bool =
            |array: &&mut Self| array.dtype == DType::Bool && array.cuda_ordinal().is_none();
        let holds_bools =
            borrowed.as_mut().filter(is_host_bool).map(|array| array.dtype = DType::U8).is_some();
        let array = Self::convert_if_needed(argument, object, borrowed)?;
        Ok((array.check_untracked(argument, object)?, holds_bools))
    }

    #[inline]
    fn check_untracked(self, argument: &str, object: &Bound<'_, PyAny>) -> Result<Self> {
        if self.library == Library::Torch {
            torch::check_constant(argument, object)?;
        }
        Ok(self)
    }

    /// Like `new`, for indices, which are validated on the host: synchronizes and copies GPU
    /// tensors.
    pub fn new_on_host(argument: &str, object: &Bound<'_, PyAny>) -> Result<Self> {
        match Self::new(argument, object)? {
            Self { origin: Origin::Cuda { .. }, .. } => {
                Self::new(argument, &object.call_method0("cpu")?)
            }
            array => Ok(array),
        }
    }

    #[inline]
    fn try_borrow(argument: &str, object: &Bound<'_, PyAny>) -> Result<Option<Self>> {
        match object.cast_exact() {
            Ok(array) => ndarray::borrow(argument, array),
            Err(_) => torch::borrow(argument, object),
        }
    }

    #[cold]
    fn borrow_converted(argument: &str, object: Bound<'_, PyAny>) -> Result<Self> {
        Self::try_borrow(argument, &object)?
            .ok_or_else(|| Error::type_error(argument, "an array of numbers", object.get_type()))
    }
}

pub(super) fn get_python_helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let module = MODULE.get_or_try_init(py, || py.import("kernels_rs._arrays").map(Bound::unbind));
    module?.bind(py).getattr(name)
}
