//! Sparse results whose values stay on the device that computed them.

#![forbid(unsafe_code)]

use std::sync::Arc;

#[cfg(feature = "cuda")]
use super::vector::SparseVector;
use crate::device::AnyTensor;
use crate::{DataType, Host, Processor, Result};

/// The outputs that have a stored entry. The indices are on the host, and the values on `P`.
#[derive(Debug)]
pub struct SparseTensor<T: DataType, P: Processor = Host> {
    len: usize,
    indices: Arc<Vec<usize>>,
    values: P::Tensor<T>,
}

impl<T: DataType, P: Processor> SparseTensor<T, P> {
    /// The logical length, including indices without an entry.
    #[expect(clippy::len_without_is_empty, reason = "`is_empty` could mean either")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The indices that have an entry, ascending.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    /// The values at those indices.
    pub fn values(&self) -> &P::Tensor<T> {
        &self.values
    }

    /// The values, without a copy.
    pub fn into_values(self) -> P::Tensor<T> {
        self.values
    }
}

#[cfg(feature = "cuda")]
impl<T: crate::Element> SparseTensor<T, crate::cuda::Stream> {
    /// Waits for the values, and copies them to the host.
    pub fn download(&self) -> Result<SparseVector<T>> {
        let values = self.values.download()?.into_vec();
        SparseVector::from_entries(self.len, self.indices.iter().copied().zip(values))
    }
}

/// A [`SparseTensor`] with its element type and processor erased.
pub(super) struct AnySparseTensor {
    pub len: usize,
    pub indices: Arc<Vec<usize>>,
    pub values: AnyTensor,
}

impl AnySparseTensor {
    pub fn restore<T: DataType, P: Processor>(self) -> Result<SparseTensor<T, P>> {
        let Self { len, indices, values } = self;
        Ok(SparseTensor { len, indices, values: P::restore_tensor(values)? })
    }
}
