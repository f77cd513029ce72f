//! Matrices whose pattern is owned, and whose values are on a device.

use std::fmt;

use super::cache::{attach_device_indices, get_device_indices, get_host_matrix};
use super::device_indices::DeviceIndices;
use super::owned_pattern::OwnedPattern;
use crate::cuda::{Stream, View};
use crate::device::AnyView;
use crate::reduce::input::{Input, IntoInput};
use crate::reduce::matrix::{self as host, CompressedIndices, Order, Storage};
use crate::tensor::index::IndexSlice;
use crate::{DataType, Processor, Result, Tensor};

/// The sparsity pattern of a matrix. It owns its arrays, and works on any device.
///
/// The first reduction in each direction computes a schedule, which is cached on the device. So
/// create one `Pattern` per structure, and reuse it with any values.
pub struct Pattern(OwnedPattern);

impl Pattern {
    /// A copy of the structure of a matrix on the host. Its values, such as `Values::Iso(())`, are
    /// not read.
    pub fn of<T>(matrix: &host::Matrix<'_, T>) -> Self {
        Self(OwnedPattern::copy(matrix.pattern()))
    }

    /// A CSR or CSC pattern from 1-D arrays of an index dtype on a GPU. The shape and the number of
    /// entries must fit in `u32`.
    ///
    /// The arrays are copied, checked and later sorted on that GPU, and nothing waits for it. So
    /// invalid offsets, an index out of range and a duplicate are not returned as errors: they fail
    /// a device-side assertion, which makes every later CUDA call of the process fail. An index op,
    /// a scan, `run_sparse` and a call on another device download the arrays, once.
    pub fn from_device_arrays<P: DataType, I: DataType>(
        stream: &Stream,
        shape: [usize; 2],
        order: Order,
        offsets: View<'_, P>,
        indices: View<'_, I>,
    ) -> Result<Self> {
        let mut pattern = host::Pattern::full(shape, order)?;
        let (offsets, indices) = (offsets.into_dyn(), indices.into_dyn());
        let device_indices =
            DeviceIndices::new(stream, pattern.major_minor_shape(), &offsets, &indices)?;
        // Plans read only the shape, format and nnz. `get_host_matrix` serves all else on the host.
        let empty = IndexSlice::new::<i64>(&[]);
        pattern.storage = Storage::Compressed(CompressedIndices {
            ids: None,
            offsets: empty,
            indices: empty,
            has_zombies: false,
            is_sorted: false,
        });
        pattern.nnz = device_indices.indices.len() as u128;
        let owned = OwnedPattern::copy(&pattern);
        attach_device_indices(owned.get_matrix().pattern(), device_indices);
        Ok(Self(owned))
    }

    /// The numbers of rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.0.get_matrix().shape()
    }

    /// Waits for the offsets and indices of [`from_device_arrays`](Self::from_device_arrays), and
    /// copies them to the host. `None` for a pattern from the host.
    pub fn download_arrays(&self) -> Result<Option<[Tensor<u32>; 2]>> {
        get_device_indices(self.0.get_matrix().pattern()).map(DeviceIndices::download).transpose()
    }

    /// As [`Matrix::new`], for `values` on any processor.
    pub fn with_values<'a, T: DataType, P: Processor>(
        &'a self,
        values: P::View<'a, T>,
    ) -> Result<Input<'a, T, P>> {
        let matrix = self.0.get_matrix();
        let is_local = |indices: &DeviceIndices| {
            let device = indices.indices.values.device();
            matches!(P::erase_view(values.clone()), AnyView::Cuda(view) if view.device() == device)
        };
        match get_device_indices(matrix.pattern()).is_none_or(is_local) {
            true => Input::matrix(matrix, values),
            false => Input::matrix(get_host_matrix(matrix.pattern())?.unwrap_or(matrix), values),
        }
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pattern({}, shape {:?})", self.0.get_matrix().format(), self.shape())
    }
}

/// A [`Pattern`] with values on a device.
#[derive(Clone)]
pub struct Matrix<'a, T>(Input<'a, T, Stream>);

impl<'a, T: DataType> Matrix<'a, T> {
    /// `values` is a contiguous 1-D array with a value for each entry, or for each element of a
    /// bitmap matrix. A 0-D array makes the matrix iso: all entries share its value.
    pub fn new(pattern: &'a Pattern, values: impl Into<View<'a, T>>) -> Result<Self> {
        pattern.with_values(values.into()).map(Self)
    }
}

impl<T> fmt::Debug for Matrix<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let input = &self.0.erased;
        write!(f, "Matrix({}, shape {:?}, {:?})", input.format(), input.shape(), input.values())
    }
}

impl<'a, T: DataType> IntoInput<'a, T, Stream> for Matrix<'a, T> {
    fn into_input(self) -> Input<'a, T, Stream> {
        self.0
    }
}

impl<'a, T: DataType> IntoInput<'a, T, Stream> for &'a Matrix<'_, T> {
    fn into_input(self) -> Input<'a, T, Stream> {
        self.0.clone()
    }
}
