//! Runs a call on the device that holds its arrays.

use kernels::cuda::Stream;
use kernels::{DataType, Dyn, Host, Processor};
use pyo3::prelude::*;

use crate::array::{Array, Library, Output};
use crate::error::Result;
use crate::{cuda, threads};

/// A `Processor` that can borrow Python arrays and return its tensors to Python.
pub trait Device: Processor {
    fn borrow<'a>(argument: &str, array: &'a Array) -> Result<Self::View<'a, Dyn>>;
    /// # Safety
    /// `array` must be writable, and overlap no other array of the call that is given the view.
    unsafe fn borrow_mut<'a>(argument: &str, array: &'a Array) -> Result<Self::ViewMut<'a, Dyn>>;
    fn to_output<T: DataType>(tensor: Self::Tensor<T>) -> Output;
}

impl Device for Host {
    #[inline]
    fn borrow<'a>(argument: &str, array: &'a Array) -> Result<Self::View<'a, Dyn>> {
        array.host_view(argument)
    }

    #[inline]
    unsafe fn borrow_mut<'a>(argument: &str, array: &'a Array) -> Result<Self::ViewMut<'a, Dyn>> {
        // SAFETY: the caller guarantees that `array` is writable and not aliased.
        unsafe { array.host_view_mut(argument) }
    }

    fn to_output<T: DataType>(tensor: Self::Tensor<T>) -> Output {
        tensor.into()
    }
}

impl Device for Stream {
    fn borrow<'a>(argument: &str, array: &'a Array) -> Result<Self::View<'a, Dyn>> {
        array.cuda_view(argument)
    }

    unsafe fn borrow_mut<'a>(argument: &str, array: &'a Array) -> Result<Self::ViewMut<'a, Dyn>> {
        // SAFETY: the caller guarantees that `array` is writable and not aliased.
        unsafe { array.cuda_view_mut(argument) }
    }

    fn to_output<T: DataType>(tensor: Self::Tensor<T>) -> Output {
        tensor.into()
    }
}

/// The part of a call that needs no GIL, for any device.
pub trait Task: Send {
    type Output: Send;

    /// The approximate element count, which decides whether the GIL is released.
    fn work_size(&self) -> usize;

    fn run<P: Device>(self, processor: &P) -> Result<Self::Output>;
}

/// Runs `task` on the host, or on PyTorch's current stream if the named `arrays` are on a GPU.
#[inline]
pub fn run_task<'n, 'a, T: Task>(
    py: Python<'_>,
    library: Library,
    arrays: impl IntoIterator<Item = (&'n str, &'a Array)>,
    task: T,
) -> Result<T::Output> {
    match cuda::get_current_stream(py, arrays)? {
        None => threads::run(py, library, task.work_size(), || task.run(&Host)),
        Some(stream) => cuda::run(py, || task.run(&stream)),
    }
}
