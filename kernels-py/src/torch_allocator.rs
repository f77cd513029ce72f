//! Device memory from PyTorch's CUDA caching allocator.

use std::any::Any;
use std::cell::Cell;

use kernels::DType;
use kernels::cuda::{Allocation, Allocator};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use crate::names::get_dtype_name;

thread_local! {
    /// The exception from PyTorch's last failed allocation, re-raised so that callers can catch its
    /// type.
    pub static ALLOCATION_ERROR: Cell<Option<PyErr>> = const { Cell::new(None) };
}

pub fn get_python_helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("kernels_rs._cuda").map(Bound::unbind))?.bind(py))
}

fn get_torch_dtype(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
    get_python_helpers(py)?.getattr(intern!(py, "torch"))?.getattr(get_dtype_name(dtype))
}

/// Calls `torch.empty` for the GPU with index `ordinal`.
fn create_tensor<'py>(
    py: Python<'py>,
    ordinal: usize,
    dtype: DType,
    shape: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    let (helpers, keywords) = (get_python_helpers(py)?, PyDict::new(py));
    let device = helpers.call_method1(intern!(py, "get_device"), (ordinal,))?;
    keywords.set_item(intern!(py, "device"), device)?;
    keywords.set_item(intern!(py, "dtype"), get_torch_dtype(py, dtype)?)?;
    helpers.call_method(intern!(py, "allocate"), (PyTuple::new(py, shape)?,), Some(&keywords))
}

pub struct TorchAllocator {
    pub ordinal: usize,
}

// SAFETY: a call allocates on its calling thread, whose current stream is the one it runs on.
// PyTorch aligns to 512 bytes, and reuses memory in that stream's order.
unsafe impl Allocator for TorchAllocator {
    fn allocate(&self, byte_count: usize) -> kernels::Result<Box<dyn Allocation>> {
        self.allocate_tensor(byte_count, DType::U8, &[byte_count])
    }

    fn allocate_tensor(
        &self,
        byte_count: usize,
        dtype: DType,
        shape: &[usize],
    ) -> kernels::Result<Box<dyn Allocation>> {
        // PyTorch 2.2 lacks the wider unsigned dtypes. Most such results are returned as signed.
        let dtype = match dtype {
            DType::U16 => DType::I16,
            DType::U32 => DType::I32,
            DType::U64 => DType::I64,
            other => other,
        };
        let allocated = Python::attach(|py| {
            let tensor = create_tensor(py, self.ordinal, dtype, shape)?;
            let address = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
            Ok(TorchTensor { tensor: Some(tensor.unbind()), address, dtype, shape: shape.into() })
        });
        Ok(Box::new(allocated.map_err(|allocation_error: PyErr| {
            ALLOCATION_ERROR.set(Some(allocation_error));
            kernels::Error::OutOfMemory { shape: vec![byte_count] }
        })?))
    }
}

struct TorchTensor {
    tensor: Option<Py<PyAny>>,
    address: u64,
    dtype: DType,
    shape: SmallVec<usize, 4>,
}

impl Allocation for TorchTensor {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for TorchTensor {
    /// Acquires the GIL: otherwise PyO3 defers the release until the call returns, and the call's
    /// later allocations cannot reuse the memory.
    fn drop(&mut self) {
        Python::try_attach(|_| self.tensor = None);
    }
}

/// The device memory of an output, before its conversion to a tensor.
pub struct CudaMemory {
    pub ordinal: usize,
    /// `None` if the output is empty.
    pub allocation: Option<Box<dyn Allocation>>,
}

impl CudaMemory {
    /// Returns a tensor that is no view of another, so autograd lets it be changed in place.
    pub fn into_python<'py>(
        self,
        py: Python<'py>,
        dtype: DType,
        shape: &[isize],
    ) -> PyResult<Bound<'py, PyAny>> {
        let shape = SmallVec::<usize, 4>::from_iter(shape.iter().map(|&len| len as usize));
        let Some(allocation) = self.allocation.as_deref() else {
            return create_tensor(py, self.ordinal, dtype, &shape);
        };
        let allocated = (allocation as &dyn Any).downcast_ref::<TorchTensor>();
        let allocated = allocated.expect("outputs are allocated by `TorchAllocator`");
        let tensor = allocated.tensor.as_ref().expect("only `drop` takes it").bind(py);
        if (allocated.dtype, &allocated.shape) == (dtype, &shape) {
            return Ok(tensor.clone());
        }
        create_tensor(py, self.ordinal, dtype, &[0])?
            .call_method1("set_", (tensor.call_method0("untyped_storage")?,))?
            .call_method1("resize_", (PyTuple::new(py, shape)?,))
    }
}
