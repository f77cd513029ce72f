//! Outputs, whose memory ownership is transferred to Python.

use kernels::{DType, DataType, Tensor};
use pyo3::prelude::*;

use super::types::{AxisVec, HostOutput, Library};
use super::{ndarray, torch};
use crate::error::Result;
use crate::torch_allocator::CudaMemory;

/// A dtype-erased output, before its conversion to a Python object.
pub enum Output {
    Host(HostOutput),
    Cuda(DType, AxisVec<isize>, Box<kernels::Result<CudaMemory>>),
}

#[inline]
fn to_signed_shape(shape: &[usize]) -> AxisVec<isize> {
    shape.iter().map(|&len| len as isize).collect()
}

impl<T: DataType> From<Tensor<T>> for Output {
    fn from(tensor: Tensor<T>) -> Self {
        let mut owner = Box::new(tensor);
        let (shape, data) = (to_signed_shape(owner.shape()), owner.data_ptr());
        Self::Host(HostOutput { dtype: owner.dtype(), shape, data, _owner: owner })
    }
}

impl<T: DataType> From<kernels::cuda::Tensor<T>> for Output {
    fn from(tensor: kernels::cuda::Tensor<T>) -> Self {
        let (shape, ordinal) = (to_signed_shape(tensor.shape()), tensor.device().ordinal());
        let dtype = tensor.dtype();
        let memory = tensor.into_allocation().map(|allocation| CudaMemory { ordinal, allocation });
        Self::Cuda(dtype, shape, memory.into())
    }
}

impl Output {
    /// The inverse of `Array::cast_to_unsigned`.
    pub fn cast_to_signed(mut self) -> Self {
        let (Self::Host(HostOutput { dtype, .. }) | Self::Cuda(dtype, ..)) = &mut self;
        if *dtype == DType::U32 {
            *dtype = DType::I32;
        }
        self
    }

    /// Returns an array that owns this memory. For NumPy, a 0-D output becomes a scalar.
    #[inline]
    pub fn into_python(self, py: Python<'_>, library: Library) -> Result<Py<PyAny>> {
        Ok(match (self, library) {
            (Self::Host(output), Library::NumPy) => ndarray::into_python(py, output),
            (Self::Host(output), Library::Torch) => torch::into_python(py, output),
            (Self::Cuda(dtype, shape, memory), _) => (*memory)?.into_python(py, dtype, &shape),
        }?
        .unbind())
    }
}
