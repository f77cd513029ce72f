//! Quantized arrays.

use kernels::elementwise::Packing;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::qtype::QType;
use crate::array::Array;
use crate::error::{Error, Result, parse_count};

/// A quantized array: the stored integers (`codes`) and their `QType`.
///
/// 4-bit values are packed two per uint8, the first in the low nibble. With packed rows, `length` is the
/// number of values per row, and defaults to twice the row's bytes. With flat packing, `shape` is that of
/// the values, and defaults to one axis of twice the bytes.
///
/// >>> x = Quantized(np.int8([2, -6]), QType("qint8", 0.5))
/// >>> dequantize(x).tolist()
/// [1.0, -3.0]
/// >>> flat = QType("quint4", 1, packing="flat")
/// >>> dequantize(Quantized(np.uint8([0x21, 0x03]), flat, shape=(3, 1))).tolist()
/// [[1.0], [2.0], [3.0]]
#[pyclass(frozen, module = "kernels_rs")]
pub struct Quantized {
    /// The array or tensor of stored integers.
    #[pyo3(get)]
    pub codes: Py<PyAny>,
    /// The quantized dtype, with its scale and zero point.
    #[pyo3(get)]
    pub dtype: Py<QType>,
    /// The number of 4-bit values per packed row.
    #[pyo3(get)]
    pub length: Option<usize>,
    pub shape: Option<Vec<usize>>,
}

impl Quantized {
    /// The shape of the values, given the array of its packed codes.
    pub fn get_packed_shape(&self, codes: &Array, packing: Packing) -> Vec<usize> {
        if packing == Packing::Flat {
            return self.shape.clone().unwrap_or_else(|| vec![2 * codes.element_count()]);
        }
        let mut shape = codes.shape.to_vec();
        if let Some(len) = shape.last_mut() {
            *len = self.length.unwrap_or(2 * *len);
        }
        shape
    }

    /// Checks that `codes`, if they are packed, stand for values of `shape`. Their own shape does not say.
    pub fn check_packed_shape(&self, codes: &Array, shape: &[usize]) -> Result<()> {
        match self.dtype.get().get_packing().map(|packing| self.get_packed_shape(codes, packing)) {
            Some(found) if found != shape => Err(Error::value_error(
                "out",
                format!("values of shape {shape:?}"),
                format!("shape {found:?}"),
            )),
            _ => Ok(()),
        }
    }
}

#[pymethods]
impl Quantized {
    #[new]
    #[pyo3(signature = (codes, dtype, length = None, shape = None))]
    fn new(
        codes: Py<PyAny>,
        dtype: Py<QType>,
        length: Option<i128>,
        shape: Option<Vec<i128>>,
    ) -> Result<Self> {
        let packing = dtype.get().get_packing();
        if let Some(length) = length.filter(|_| packing != Some(Packing::Rows)) {
            return Err(Error::value_error(
                "length",
                "None, as the codes are not packed by rows",
                length,
            ));
        }
        if let Some(shape) = shape.as_ref().filter(|_| packing != Some(Packing::Flat)) {
            return Err(Error::value_error(
                "shape",
                "None, as the codes have no flat packing",
                format!("{shape:?}"),
            ));
        }
        let length = length.map(|length| parse_count("length", length)).transpose()?;
        let parse_shape =
            |shape: Vec<i128>| shape.into_iter().map(|len| parse_count("shape", len)).collect();
        Ok(Self { codes, dtype, length, shape: shape.map(parse_shape).transpose()? })
    }

    /// The shape of 4-bit values with flat packing.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.shape.as_ref().map(|shape| PyTuple::new(py, shape)).transpose()
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let arguments = (&self.codes, &self.dtype, self.length, self.shape(py)?);
        Ok(arguments.into_pyobject(py)?.get_slice(0, 3 + usize::from(self.shape.is_some())))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format!("Quantized{}", this.call_method0("__getnewargs__")?))
    }
}
