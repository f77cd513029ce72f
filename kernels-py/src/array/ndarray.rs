//! NumPy arrays, through the NumPy C API.

use std::ptr::null_mut;

use kernels::DType;
use numpy::PyUntypedArray;
use numpy::npyffi::{
    NPY_ARRAY_ALIGNED, NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API,
    get_type_object,
};
use numpy::prelude::*;
use pyo3::prelude::*;

use super::dtypes::{DTYPE_INFOS, find_real_dtype, get_descr};
use super::types::{Array, FlatArray, HostOutput, Library, Origin};
use crate::error::{Error, Result};

/// Returns `None` if `array` has non-native byte order or misaligned elements.
#[inline]
pub fn borrow(argument: &str, array: &Bound<'_, PyUntypedArray>) -> Result<Option<Array>> {
    let descr = array.dtype();
    let (kind, size) = (descr.kind(), descr.itemsize());
    let dtype = DTYPE_INFOS
        .iter()
        .find(|info| info.numpy_kind == kind && info.dlpack.element_size() == size)
        .map(|info| info.dtype)
        // NumPy has no bfloat16 of its own, and other extension types share its kind.
        .filter(|&dtype| dtype != DType::Bf16 || descr.to_string() == "bfloat16")
        .ok_or_else(|| {
            Error::type_error(argument, "an array of numbers", format!("dtype {descr}"))
        })?;
    let has_element_strides =
        array.strides().iter().all(|stride| stride & (size as isize - 1) == 0);
    if descr.is_native_byteorder() == Some(false) || !array.is_aligned() || !has_element_strides {
        return Ok(None);
    }
    Ok(Some(Array {
        library: Library::NumPy,
        dtype,
        shape: array.shape().into(),
        strides: array.strides().iter().map(|stride| stride >> size.trailing_zeros()).collect(),
        // SAFETY: `array` holds a reference, so the pointer is to a live `PyArrayObject`.
        origin: Origin::Host(unsafe { (*array.as_array_ptr()).fields.data }.cast()),
        _owner: array.clone().into_any().unbind(),
    }))
}

/// Borrows the `out` argument.
#[inline]
pub fn borrow_writable(array: &Bound<'_, PyUntypedArray>) -> Result<Array> {
    // SAFETY: `array` holds a reference, so the pointer is to a live `PyArrayObject`.
    if unsafe { (*array.as_array_ptr()).fields.flags } & NPY_ARRAY_WRITEABLE == 0 {
        return Err(Error::value_error("out", "a writable array", "a read-only one"));
    }
    borrow("out", array)?.ok_or_else(|| {
        let expected = "aligned elements in native byte order";
        Error::value_error("out", expected, "misaligned or byte-swapped ones")
    })
}

/// The `base` object of a result array. It owns the array's memory.
#[pyclass(frozen, module = "kernels_rs._native")]
struct Memory(HostOutput);

/// Returns `None` unless `array` is row-major and aligned, with NumPy's own descriptor of a real dtype.
#[inline]
pub fn borrow_flat<'a>(array: Borrowed<'a, '_, PyUntypedArray>) -> Option<FlatArray<'a>> {
    const FLAGS: i32 = NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED;
    // SAFETY: `array` is a live `PyArrayObject` during `'a`, and the GIL keeps its fields constant.
    let fields = unsafe { &(*array.as_array_ptr()).fields };
    let dtype = find_real_dtype(array.py(), fields.descr)?;
    if fields.flags & FLAGS != FLAGS || fields.nd == 0 {
        return None;
    }
    // SAFETY: `dimensions` has `nd` lengths.
    let shape = unsafe {
        std::slice::from_raw_parts(fields.dimensions.cast::<usize>(), fields.nd as usize)
    };
    let is_writable = fields.flags & NPY_ARRAY_WRITEABLE != 0;
    Some(FlatArray {
        is_writable,
        ..FlatArray::new(Library::NumPy, dtype, shape, fields.data.cast())
    })
}

/// Returns an uninitialized row-major array, and the address of its elements.
#[inline]
pub fn allocate<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
) -> PyResult<(Bound<'py, PyAny>, *mut u8)> {
    let descr = get_descr(py, dtype)?.clone().into_dtype_ptr();
    // SAFETY: NumPy steals the reference to `descr`, only reads `shape`, and returns a `PyArrayObject`.
    unsafe {
        let (class, dimensions) =
            (get_type_object(py, NpyTypes::PyArray_Type), shape.as_ptr().cast_mut().cast());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descr,
            shape.len() as _,
            dimensions,
            null_mut(),
            null_mut(),
            0,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        let data = (*array.cast_unchecked::<PyUntypedArray>().as_array_ptr()).fields.data;
        Ok((array, data.cast()))
    }
}

/// # Safety
/// `value` must point to an element of `dtype`.
#[inline]
pub unsafe fn create_scalar(
    py: Python<'_>,
    dtype: DType,
    value: *mut u8,
) -> PyResult<Bound<'_, PyAny>> {
    let descr = get_descr(py, dtype)?.as_dtype_ptr();
    // SAFETY: the caller guarantees the element, which NumPy copies.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            PY_ARRAY_API.PyArray_Scalar(py, value.cast(), descr, null_mut()),
        )
    }
}

pub fn into_python(py: Python<'_>, output: HostOutput) -> PyResult<Bound<'_, PyAny>> {
    if output.shape.is_empty() {
        // SAFETY: a 0-D output has one element of its dtype at `data`.
        return unsafe { create_scalar(py, output.dtype, output.data) };
    }
    let descr = get_descr(py, output.dtype)?;
    let memory = Bound::new(py, Memory(output))?;
    let HostOutput { shape, data, .. } = &memory.get().0;
    // SAFETY: `data` is a row-major array of this dtype and shape, and `memory` keeps it alive as
    // the array's base. NumPy steals the references to the dtype and to the base.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            descr.clone().into_dtype_ptr(),
            shape.len() as _,
            shape.as_ptr().cast_mut(),
            null_mut(),
            data.cast(),
            NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
