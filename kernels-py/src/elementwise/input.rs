//! The operands of a call: arrays, quantized arrays and Python numbers.

use kernels::Dyn;
use kernels::elementwise::{Encoding, Operand, Packing};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};

use super::qtype::QType;
use super::quantized::Quantized;
use crate::array::{Array, Destination};
use crate::device::Device;
use crate::error::{Error, Result};

pub enum Input<'a> {
    Array(Array, Option<&'a Quantized>),
    Bool(bool),
    Integer(i128),
    Float(f64),
}

impl<'a> Input<'a> {
    /// As in NumPy, only Python's own numbers are scalars that take the dtype of the arrays.
    #[inline]
    pub fn new(object: &'a Bound<'_, PyAny>) -> Result<Self> {
        if let Ok(float) = object.cast_exact::<PyFloat>() {
            return Ok(Self::Float(float.value()));
        }
        if let Ok(flag) = object.cast_exact::<PyBool>() {
            return Ok(Self::Bool(flag.is_true()));
        }
        if object.is_exact_instance_of::<PyInt>() {
            let integer = object.extract::<i64>().map(i128::from).or_else(|_| object.extract());
            return Ok(Self::Integer(
                integer.map_err(|_| Error::value_error("inputs", "an int below 2**127", object))?,
            ));
        }
        let quantized = object.cast_exact::<Quantized>().ok().map(Bound::get);
        let values = quantized.map_or(object, |quantized| quantized.codes.bind(object.py()));
        Ok(Self::Array(Array::new_untracked("inputs", values)?, quantized))
    }

    #[inline]
    pub fn as_array(&self) -> Option<&Array> {
        if let Self::Array(array, _) = self { Some(array) } else { None }
    }

    #[inline]
    pub fn get_qtype(&self) -> Option<&'a Py<QType>> {
        if let Self::Array(_, Some(quantized)) = self { Some(&quantized.dtype) } else { None }
    }

    #[inline]
    pub fn is_packed(&self) -> bool {
        self.get_qtype().is_some_and(|qtype| qtype.get().get_packing().is_some())
    }

    /// Whether it makes a call compute in floats.
    pub fn is_real(&self) -> bool {
        match self {
            Self::Array(array, quantized) => array.dtype.is_float() || quantized.is_some(),
            other => matches!(other, Self::Float(_)),
        }
    }

    /// `in_place` is the call's output, if this input is a candidate for reading it. `inputs` has every
    /// input.
    #[inline]
    pub fn to_operand<P: Device>(
        &self,
        inputs: &[Self],
        in_place: Option<&Destination>,
    ) -> Result<Operand<'_, P>> {
        let (array, quantized) = match *self {
            Self::Array(ref array, quantized) => (array, quantized),
            Self::Bool(flag) => return Ok(Operand::scalar(flag)),
            Self::Float(float) => return Ok(Operand::scalar(float)),
            Self::Integer(integer) => {
                return match (i64::try_from(integer), u64::try_from(integer)) {
                    (Ok(signed), _) => Ok(Operand::scalar(signed)),
                    (_, Ok(unsigned)) => Ok(Operand::scalar(unsigned)),
                    _ if inputs.iter().any(Self::is_real) => Ok(Operand::scalar(integer as f64)),
                    _ => Err(Error::value_error("inputs", "an int of at most 64 bits", integer)),
                };
            }
        };
        let qtype = quantized.map(|quantized| quantized.dtype.get());
        let encoding = qtype.map_or(Encoding::from(array.dtype), QType::encoding);
        let view = P::borrow("inputs", array)?;
        let operand = match quantized.zip(qtype.and_then(QType::get_packing)) {
            Some((quantized, Packing::Rows)) => {
                let byte_count = array.shape.last();
                let length = quantized.length.unwrap_or(byte_count.map_or(1, |count| 2 * count));
                Operand::<P>::packed::<Dyn>(view, length, encoding)?
            }
            Some((quantized, Packing::Flat)) => Operand::<P>::packed_flat::<Dyn>(
                view,
                &quantized.get_packed_shape(array, Packing::Flat),
                encoding,
            )?,
            None if in_place.is_some_and(|out| out.is_in_place(array)) => {
                Operand::in_place(&array.shape, encoding)
            }
            None => Operand::<P>::quantized::<Dyn>(view, encoding),
        };
        if let Some(qtype) = qtype {
            qtype.check_scale_shape("inputs", operand.shape())?;
        }
        Ok(operand)
    }
}
