//! Arrays in host memory: borrowed views, owned tensors, index arrays and scratch buffers.

pub(crate) mod index;
#[cfg(feature = "ndarray")]
mod interop;
pub(crate) mod owned;
pub(crate) mod scratch;
pub(crate) mod strided;
pub(crate) mod view;
