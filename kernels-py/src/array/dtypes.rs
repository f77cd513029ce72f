//! The dtype identifiers of NumPy, PyTorch and DLPack.

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use kernels::DType;
use numpy::npyffi::PyArray_Descr;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};

use crate::error::{Error, Result};

pub struct DTypeInfo {
    pub dtype: DType,
    /// The name in both NumPy and PyTorch.
    pub name: &'static str,
    pub numpy_kind: u8,
    pub dlpack: DLDataType,
}

const fn make_info(
    dtype: DType,
    name: &'static str,
    numpy_kind: u8,
    code: Code,
    bits: u8,
) -> DTypeInfo {
    DTypeInfo { dtype, name, numpy_kind, dlpack: DLDataType::scalar(code, bits) }
}

/// Indexed by the discriminant of [`DType`].
pub const DTYPE_INFOS: [DTypeInfo; 15] = [
    make_info(DType::F32, "float32", b'f', Code::FLOAT, 32),
    make_info(DType::F64, "float64", b'f', Code::FLOAT, 64),
    make_info(DType::F16, "float16", b'f', Code::FLOAT, 16),
    make_info(DType::Bf16, "bfloat16", b'V', Code::BFLOAT, 16),
    make_info(DType::Bool, "bool", b'b', Code::BOOL, 8),
    make_info(DType::I8, "int8", b'i', Code::INT, 8),
    make_info(DType::I16, "int16", b'i', Code::INT, 16),
    make_info(DType::I32, "int32", b'i', Code::INT, 32),
    make_info(DType::I64, "int64", b'i', Code::INT, 64),
    make_info(DType::U8, "uint8", b'u', Code::UINT, 8),
    make_info(DType::U16, "uint16", b'u', Code::UINT, 16),
    make_info(DType::U32, "uint32", b'u', Code::UINT, 32),
    make_info(DType::U64, "uint64", b'u', Code::UINT, 64),
    make_info(DType::C64, "complex64", b'c', Code::COMPLEX, 64),
    make_info(DType::C128, "complex128", b'c', Code::COMPLEX, 128),
];

const _: () = {
    let mut index = 0;
    while index < DTYPE_INFOS.len() {
        assert!(DTYPE_INFOS[index].dtype as usize == index);
        index += 1;
    }
};

/// NumPy's own descriptor object of `dtype`.
#[inline]
pub(super) fn get_descr(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static DESCRS: [PyOnceLock<Py<PyArrayDescr>>; DTYPE_INFOS.len()] =
        [const { PyOnceLock::new() }; DTYPE_INFOS.len()];
    let create_descr =
        || PyArrayDescr::new(py, DTYPE_INFOS[dtype as usize].name).map(Bound::unbind);
    Ok(DESCRS[dtype as usize].get_or_try_init(py, create_descr)?.bind(py))
}

/// The integer or float dtype of which `descr` is NumPy's own descriptor object, if any.
#[inline]
pub(super) fn find_real_dtype(py: Python<'_>, descr: *mut PyArray_Descr) -> Option<DType> {
    use DType::*;
    let has_descr =
        |&dtype: &DType| get_descr(py, dtype).is_ok_and(|own| own.as_dtype_ptr() == descr);
    [F64, F32, I64, I32, U8, I8, I16, U16, U32, U64, F16].into_iter().find(has_descr)
}

/// Spec names that NumPy reads as another dtype, since it counts bytes where specs count bits.
const AMBIGUOUS_NAMES: [(DType, &str); 3] =
    [(DType::I8, "int64"), (DType::U8, "uint64"), (DType::F16, "longdouble")];

/// Parses a NumPy or PyTorch dtype object, its name, or its spec name if that is unambiguous.
pub fn parse_dtype(argument: &str, dtype: &Bound<'_, PyAny>) -> Result<DType> {
    let dtype = match dtype.is_instance_of::<PyType>() {
        true => &PyArrayDescr::new(dtype.py(), dtype)?.into_any(),
        false => dtype,
    };
    let text = match dtype.cast::<PyString>() {
        Ok(text) => text.clone(),
        // NumPy takes microseconds to print a dtype.
        Err(_) if let Some(found) = find_real_dtype(dtype.py(), dtype.as_ptr().cast()) => {
            return Ok(found);
        }
        Err(_) => dtype.str()?,
    };
    let name = text.to_str()?.trim_start_matches("torch.");
    if let Some(&(dtype, numpy_name)) = AMBIGUOUS_NAMES.iter().find(|entry| entry.0.name() == name)
    {
        let spec_name = DTYPE_INFOS[dtype as usize].name;
        let found = format!(
            "{name:?}, which is ambiguous: it means {spec_name} in specs and {numpy_name} in NumPy"
        );
        return Err(Error::type_error(
            argument,
            format!("a full name such as {spec_name:?}"),
            found,
        ));
    }
    let info = DTYPE_INFOS.iter().find(|info| info.name == name || info.dtype.name() == name);
    info.map(|info| info.dtype)
        .ok_or_else(|| Error::type_error(argument, "a dtype of numbers", name))
}
