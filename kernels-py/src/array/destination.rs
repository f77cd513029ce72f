//! The `out=` argument: an array of the caller's that receives a call's result.
//!
//! A binding creates a [`Destination`], passes its array to `run_task` with the inputs, runs the
//! call with [`run_call`], and returns [`deliver_result`].

use kernels::{Call, Dyn, Request};
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use super::output::Output;
use super::types::{Array, Library};
use super::{input, ndarray, torch};
use crate::device::Device;
use crate::error::{Error, Result};

/// A writable array whose elements do not overlap each other.
pub struct Destination {
    object: Py<PyAny>,
    pub array: Array,
    /// Whether it may overlap an input. If so, the result is computed in a new array and copied.
    is_staged: bool,
}

impl Destination {
    /// `inputs` must have every array that the call reads.
    #[inline]
    pub fn new<'a>(
        object: &Bound<'_, PyAny>,
        inputs: impl IntoIterator<Item = &'a Array>,
    ) -> Result<Self> {
        let array = match object.cast::<PyUntypedArray>() {
            Ok(array) => {
                if !object.is_exact_instance_of::<PyUntypedArray>() {
                    input::get_python_helper(object.py(), "check_dense")?.call1(("out", object))?;
                }
                ndarray::borrow_writable(array)?
            }
            Err(_) => torch::borrow_writable(object)?.ok_or_else(|| {
                Error::type_error("out", "a NumPy array or a tensor", object.get_type())
            })?,
        };
        array.check_distinct_elements("out")?;
        let is_staged = inputs.into_iter().any(|input| array.may_overlap(input));
        Ok(Self { object: object.clone().unbind(), array, is_staged })
    }

    /// As `new`, for a call that can read an input of `candidates` in place, if that is the same array.
    #[inline]
    pub fn new_in_place<'a>(
        object: &Bound<'_, PyAny>,
        inputs: impl IntoIterator<Item = &'a Array>,
        candidates: impl IntoIterator<Item = &'a Array>,
    ) -> Result<Self> {
        let mut this = Self::new(object, inputs)?;
        let conflicts = |input| this.array.may_overlap(input) && !this.array.is_same(input);
        this.is_staged |= candidates.into_iter().any(conflicts);
        Ok(this)
    }

    /// Whether the call must read `input`, a candidate of `new_in_place`, through its output.
    #[inline]
    pub fn is_in_place(&self, input: &Array) -> bool {
        !self.is_staged && self.array.is_same(input)
    }
}

/// Runs `call` into `out`, or else into a new array, which it returns. `convert_error` gets every
/// error but a mismatch between `out` and the result.
#[inline]
pub fn run_call<R: Request, P: Device>(
    call: &Call<'_, R, Dyn, P>,
    out: Option<&Destination>,
    convert_error: impl FnOnce(kernels::Error) -> Error,
) -> Result<Option<Output>> {
    let Some(Destination { array, is_staged, .. }) = out else {
        return Ok(Some(P::to_output(call.run().map_err(convert_error)?)));
    };
    if *is_staged {
        let result = call.run().map_err(convert_error)?;
        let (dtype, shape) = (P::dtype(&result), P::shape(&result));
        if dtype != array.dtype {
            return Err(Error::dtype_error("out", dtype.name(), array.dtype));
        }
        if *shape != *array.shape {
            let found = format!("shape {:?}", array.shape);
            return Err(Error::value_error("out", format!("shape {shape:?}"), found));
        }
        return Ok(Some(P::to_output(result)));
    }
    // SAFETY: `Destination::new` found `array` writable and disjoint from every input of the call.
    match call.run_into(unsafe { P::borrow_mut("out", array) }?) {
        Ok(()) => Ok(None),
        // If the plan is valid, the library's `out` is the caller's argument of that name.
        Err(error) if call.dtype().is_ok() => Err(error.into()),
        Err(error) => Err(convert_error(error)),
    }
}

/// Returns `out` itself, or else the `result` of [`run_call`] as an array of `library`.
#[inline]
pub fn deliver_result(
    py: Python<'_>,
    result: Option<Output>,
    out: Option<Destination>,
    library: Library,
) -> Result<Py<PyAny>> {
    let Some(Destination { object, array, .. }) = out else {
        return result.expect("a call without `out` returns its result").into_python(py, library);
    };
    match (result, array.library) {
        (Some(staged), library) => {
            object.bind(py).set_item(py.Ellipsis(), staged.into_python(py, library)?)?;
        }
        (None, Library::Torch) => torch::increment_version(object.bind(py))?,
        (None, Library::NumPy) => {}
    }
    Ok(object)
}
