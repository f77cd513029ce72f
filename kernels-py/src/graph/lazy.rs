//! A lazy attribute that `torch.compile` reads like a stored one.

use pyo3::intern;
use pyo3::prelude::*;

/// The result of a function, which is called when `value` is first read.
///
/// The compiler would trace a Python property. It calls a native getter instead, as do its guards.
#[pyclass(frozen, dict, module = "kernels_rs._native")]
pub struct Lazy(Py<PyAny>);

#[pymethods]
impl Lazy {
    #[new]
    fn new(create_value: Py<PyAny>) -> Self {
        Self(create_value)
    }

    /// PyTorch 2.2 calls the getter only if the class has `__slots__`, and accepts its result only
    /// if that is in `__dict__`.
    #[classattr]
    fn __slots__() -> (&'static str,) {
        ("__dict__",)
    }

    #[getter]
    fn value<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let (attributes, name) = (this.getattr(intern!(py, "__dict__"))?, intern!(py, "value"));
        if !attributes.contains(name)? {
            attributes.set_item(name, this.get().0.call0(py)?)?;
        }
        attributes.get_item(name)
    }
}
