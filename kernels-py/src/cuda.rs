//! Calls on CUDA tensors: on PyTorch's current stream, with memory from its allocator.

use std::sync::Arc;

use kernels::cuda::Stream;
use pyo3::intern;
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::{Error, Result};
use crate::torch_allocator::{ALLOCATION_ERROR, TorchAllocator, get_python_helpers};

/// Returns PyTorch's current stream on the device of `arrays`, or `None` if they are on the CPU.
#[inline]
pub fn get_current_stream<'n, 'a>(
    py: Python<'_>,
    arrays: impl IntoIterator<Item = (&'n str, &'a Array)>,
) -> Result<Option<Stream>> {
    let mut arrays = arrays.into_iter();
    let Some((first_name, first)) = arrays.next() else { return Ok(None) };
    if let Some((name, other)) =
        arrays.find(|(_, array)| array.cuda_ordinal() != first.cuda_ordinal())
    {
        let expected = format!("an array on {}, as {first_name} is", first.device_name());
        return Err(Error::value_error(name, expected, format!("one on {}", other.device_name())));
    }
    let Some(ordinal) = first.cuda_ordinal().map(usize::from) else { return Ok(None) };
    let handle: usize = get_python_helpers(py)?
        .call_method1(intern!(py, "get_current_stream"), (ordinal,))?
        .extract()?;
    // SAFETY: `handle` is PyTorch's stream, which is in the primary context and outlives this
    // call. What a graph or matrix keeps does not refer to it, since the stream has an allocator.
    let stream = unsafe { Stream::borrowed(ordinal, handle as _) }?;
    Ok(Some(stream.with_allocator(Arc::new(TorchAllocator { ordinal }))))
}

/// Runs `work` with the GIL released, since it may compile, or block on a thread that needs the
/// GIL.
pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let result = py.detach(work);
    let allocation_error = ALLOCATION_ERROR.take();
    result.map_err(|error| allocation_error.map_or(error, Error::from))
}
