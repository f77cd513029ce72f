//! Owned arrays on a device.

use std::fmt;
use std::marker::PhantomData;

use super::buffer::Buffer;
use super::device::Device;
use super::stream::{Allocation, Stream};
use super::view::{Memory, RawDeviceView, View, ViewMut};
use crate::dtype::{check_data_type, get_element_layout};
use crate::tensor::owned::UninitTensor;
use crate::tensor::strided::{PerAxis, Storage, Strided, element_count};
use crate::{DType, DataType, Dyn, Element, Error, Result};

/// An owned row-major array on a device. It may be dropped while work on it is still queued.
pub struct Tensor<T> {
    buffer: Buffer,
    dtype: DType,
    shape: PerAxis,
    elements: PhantomData<T>,
}

impl<T: Element> Tensor<T> {
    /// An array of zeros.
    pub fn zeros(stream: &Stream, shape: &[usize]) -> Result<Self> {
        Self::new(T::DTYPE, shape, |bytes| stream.zeroed(bytes))
    }
}

impl<T: DataType> Tensor<T> {
    /// Copies a host array of any strides to a contiguous device tensor.
    pub fn upload<'a>(stream: &Stream, view: impl Into<crate::View<'a, T>>) -> Result<Self> {
        let view = view.into();
        if !view.raw.is_contiguous_from(0) {
            return Self::upload(stream, crate::Tensor::from_view(view)?.view());
        }
        Self::new(view.dtype(), view.shape(), |byte_count| {
            // SAFETY: the view borrows `byte_count` bytes, which are contiguous, as checked above.
            stream.upload(unsafe { std::slice::from_raw_parts(view.raw.origin, byte_count) })
        })
    }

    /// An uninitialized tensor, which a kernel must fill before it is returned to the user.
    pub(crate) fn allocate_uninit(stream: &Stream, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::new(dtype, shape, |bytes| stream.allocate_tensor(bytes, dtype, shape))
    }

    fn new(
        dtype: DType,
        shape: &[usize],
        allocate: impl FnOnce(usize) -> Result<Buffer>,
    ) -> Result<Self> {
        check_data_type::<T>("dtype", dtype)?;
        let element_size = get_element_layout(dtype)?.size();
        let too_large = || Error::OutOfMemory { shape: shape.to_vec() };
        let bytes = element_count(shape).and_then(|len| len.checked_mul(element_size));
        let buffer = allocate(bytes.ok_or_else(too_large)?).map_err(|error| match error {
            Error::OutOfMemory { .. } => too_large(),
            other => other,
        })?;
        Ok(Self { buffer, dtype, shape: shape.into(), elements: PhantomData })
    }

    /// Waits for the work that writes it, and copies it to the host.
    pub fn download(&self) -> Result<crate::Tensor<T>> {
        let mut copy = UninitTensor::with_dtype(self.dtype, &self.shape)?;
        // SAFETY: `copy` has the same dtype and shape, so the download initializes all of it.
        unsafe {
            self.buffer.download_to(copy.raw().origin, self.buffer.bytes())?;
            Ok(copy.assume_init())
        }
    }

    /// Enqueues a copy from `other`, which must have the same dtype and shape.
    pub fn copy_from(&mut self, stream: &Stream, other: &Self) -> Result<()> {
        Error::check_dtype("other", self.dtype, other.dtype)?;
        Error::check_shape("other", &self.shape, &other.shape)?;
        let source = stream.read("other", &other.view())?.origin;
        let destination = stream.write("self", &self.view_mut())?.origin;
        match self.buffer.bytes() {
            0 => Ok(()),
            // SAFETY: the sizes are equal, and `read` and `write` checked the device.
            bytes => unsafe { stream.backend().copy(stream.handle(), destination, source, bytes) },
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The dtype of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Erases the element type.
    pub fn into_dyn(self) -> Tensor<Dyn> {
        let Self { buffer, dtype, shape, .. } = self;
        Tensor { buffer, dtype, shape, elements: PhantomData }
    }

    /// Restores the element type. It is an error if the dtype is not that of `U`.
    pub fn downcast<U: DataType>(self) -> Result<Tensor<U>> {
        let Self { buffer, dtype, shape, .. } = self;
        check_data_type::<U>("tensor", dtype)?;
        Ok(Tensor { buffer, dtype, shape, elements: PhantomData })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.buffer.bytes() / self.dtype.size()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device that holds the elements.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// The stream that it was allocated on.
    pub fn stream(&self) -> &Stream {
        self.buffer.stream()
    }

    /// The device address of the first element, for use by other libraries.
    pub fn address(&self) -> u64 {
        self.buffer.address()
    }

    /// Returns the allocation from its stream's [`Allocator`](super::Allocator); `None` if empty.
    pub fn into_allocation(mut self) -> Result<Option<Box<dyn Allocation>>> {
        self.buffer.release()
    }

    /// Changes the shape without copying. The element count must stay the same.
    pub fn reshape(mut self, shape: &[usize]) -> Result<Self> {
        self.shape = self.to_storage().view_all(shape)?.shape;
        Ok(self)
    }

    /// An immutable view of the whole tensor.
    pub fn view(&self) -> View<'_, T> {
        View::from_raw(self.to_raw_view(), self.dtype, self.to_memory())
    }

    /// A mutable view of the whole tensor.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::from_raw(self.to_raw_view(), self.dtype, self.to_memory())
    }

    /// An immutable strided view with its origin at `offset`. Both `strides` and `offset` count
    /// elements.
    pub fn strided(
        &self,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<View<'_, T>> {
        let raw = self.to_storage().view_strided(shape, strides, offset)?;
        Ok(View::from_raw(raw, self.dtype, self.to_memory()))
    }

    /// The mutable form of [`strided`](Self::strided). The elements must not overlap.
    pub fn strided_mut(
        &mut self,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<ViewMut<'_, T>> {
        let raw = self.to_storage().view_strided(shape, strides, offset)?.check_no_overlap()?;
        Ok(ViewMut::from_raw(raw, self.dtype, self.to_memory()))
    }

    fn to_storage(&self) -> Storage<u64> {
        Storage { start: self.address(), element_size: self.dtype.size(), len: self.len() }
    }

    fn to_raw_view(&self) -> RawDeviceView {
        Strided::row_major(self.address(), self.dtype.size(), &self.shape)
    }

    fn to_memory(&self) -> Memory<'_> {
        Memory { device: self.device().clone(), buffer: Some(&self.buffer) }
    }
}

impl<T: DataType> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor<{}>(shape {:?}, on {})", self.dtype, self.shape, self.device())
    }
}

impl<'a, T: DataType> From<&'a Tensor<T>> for View<'a, T> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view()
    }
}

impl<'a, T: DataType> From<&'a mut Tensor<T>> for ViewMut<'a, T> {
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        tensor.view_mut()
    }
}
