//! Owned arrays, which calls return when the caller passes no output buffer.

use std::alloc::{self, Layout};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::strided::{PerAxis, RawView, checked_count, copy_axes, element_count};
use super::view::check_bit_patterns;
use crate::dtype::{check_data_type, get_element_layout};
use crate::simd::CACHE_LINE_BYTES;
use crate::{
    DType, DTypeVisitor, DataType, Dyn, Element, Error, Result, View, ViewMut, visit_dtype,
};

const PAGE_BYTES: usize = 4096;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// From this size on, glibc maps an allocation by default.
const MIN_PAGE_ALIGNED_BYTES: usize = 128 << 10;

/// An owned, contiguous, row-major array, aligned to a cache line. Unless `T` is [`Dyn`], it
/// dereferences to a slice.
pub struct Tensor<T> {
    allocation: Allocation,
    /// The first element, after the allocation's alignment padding.
    data: NonNull<u8>,
    len: usize,
    dtype: DType,
    shape: PerAxis,
    elements: PhantomData<T>,
}

// SAFETY: a tensor owns its elements, as a `Vec<T>` does.
unsafe impl<T: Send> Send for Tensor<T> {}
// SAFETY: a shared reference only reads the elements.
unsafe impl<T: Sync> Sync for Tensor<T> {}

/// Memory of the global allocator, with the layout of a `Vec` of the tensor's elements.
struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `UninitTensor::with_dtype` allocated `start` with `layout`.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

impl<T: Element> Tensor<T> {
    /// Creates a tensor by calling `element` with each row-major index.
    pub fn from_fn(shape: &[usize], mut element: impl FnMut(usize) -> T) -> Result<Self> {
        let UninitTensor(tensor) = UninitTensor::new(shape)?;
        let data = tensor.data.cast::<T>();
        for index in 0..tensor.len {
            // SAFETY: the allocation has room for `len` elements of `T` from `data` on.
            unsafe { data.add(index).write(element(index)) };
        }
        Ok(tensor)
    }

    /// An array of zeros.
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        Self::from_fn(shape, |_| T::default())
    }

    /// Converts to a `Vec` without reallocating, by moving the elements over the alignment padding.
    pub fn into_vec(self) -> Vec<T> {
        let allocation = std::mem::ManuallyDrop::new(self.allocation);
        let start = allocation.start.cast::<T>();
        // SAFETY: the `len` elements at `data` are initialized and inside the allocation, and
        // `copy_from` allows overlap. The allocation has the layout of an array of `T`.
        unsafe {
            start.copy_from(self.data.cast(), self.len);
            Vec::from_raw_parts(start.as_ptr(), self.len, allocation.layout.size() / size_of::<T>())
        }
    }
}

impl Tensor<Dyn> {
    /// An array of zeros of `dtype`.
    pub fn zeroed(dtype: DType, shape: &[usize]) -> Result<Self> {
        let UninitTensor(tensor) = UninitTensor::with_dtype(dtype, shape)?;
        // SAFETY: the allocation has room for `byte_count` bytes, and 0 is a value of every dtype.
        unsafe { tensor.data.write_bytes(0, tensor.byte_count()) };
        Ok(tensor)
    }

    /// Copies the row-major `bytes` of elements of `dtype`, in native byte order and at any
    /// alignment. The bytes of bools must be 0 or 1.
    pub fn from_bytes(dtype: DType, bytes: &[u8], shape: &[usize]) -> Result<Self> {
        let expected = checked_count(shape)?.saturating_mul(get_element_layout(dtype)?.size());
        Error::check_length("bytes", expected, bytes.len())?;
        check_bit_patterns(dtype, bytes)?;
        let UninitTensor(tensor) = UninitTensor::with_dtype(dtype, shape)?;
        // SAFETY: the new allocation has room for `bytes`, which are valid elements of `dtype`.
        unsafe { tensor.data.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(tensor)
    }
}

impl<T: DataType> Tensor<T> {
    /// Copies `view`, with any strides, into a contiguous row-major tensor.
    pub fn from_view<'a>(view: impl Into<View<'a, T>>) -> Result<Self> {
        let view = view.into();
        let UninitTensor(copy) = UninitTensor::with_dtype(view.dtype(), view.shape())?;
        // SAFETY: `view` is borrowed, and `copy` is a new allocation of the same shape, of which
        // `copy_to` initializes every element.
        unsafe { view.raw.copy_to(copy.data.as_ptr()) };
        Ok(copy)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The dtype of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        T::STATIC_DTYPE.unwrap_or(self.dtype)
    }

    /// The elements in native byte order.
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the `len` elements at `data` are initialized, and no element type has padding.
        unsafe { std::slice::from_raw_parts(self.data.as_ptr(), self.byte_count()) }
    }

    /// The address of the first element, for handing the tensor to foreign code.
    pub fn data_ptr(&mut self) -> *mut u8 {
        self.data.as_ptr()
    }

    /// Changes the shape without copying. `shape` must have the same element count.
    pub fn reshape(mut self, shape: &[usize]) -> Result<Self> {
        Error::check_length("data", checked_count(shape)?, self.len)?;
        self.shape = shape.into();
        Ok(self)
    }

    /// Returns an immutable view of the tensor.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View::from_raw(self.to_raw_view(), self.dtype)
    }

    /// Returns a mutable view of the tensor.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::from_raw(self.to_raw_view(), self.dtype)
    }

    /// Erases the element type.
    #[inline]
    pub fn into_dyn(self) -> Tensor<Dyn> {
        self.with_data_type()
    }

    /// Restores the element type. It is an error if the dtype is not that of `U`.
    #[inline]
    pub fn downcast<U: DataType>(self) -> Result<Tensor<U>> {
        check_data_type::<U>("tensor", self.dtype).map(|()| self.with_data_type())
    }

    /// The elements as a slice. It is an error if the dtype is not that of `U`.
    pub fn downcast_slice<U: Element>(&self) -> Result<&[U]> {
        check_data_type::<U>("tensor", self.dtype)?;
        // SAFETY: the `len` elements at `data` are initialized, and are of type `U`.
        Ok(unsafe { std::slice::from_raw_parts(self.data.as_ptr().cast(), self.len) })
    }

    #[inline]
    fn with_data_type<U>(self) -> Tensor<U> {
        let Self { allocation, data, len, dtype, shape, .. } = self;
        Tensor { allocation, data, len, dtype, shape, elements: PhantomData }
    }

    #[inline]
    fn to_raw_view(&self) -> RawView {
        RawView::row_major(self.data.as_ptr(), self.dtype().size(), &self.shape)
    }

    fn byte_count(&self) -> usize {
        self.len * self.dtype().size()
    }
}

/// An uninitialized tensor, which avoids zeroing an output that a kernel overwrites.
pub(crate) struct UninitTensor<T>(Tensor<T>);

impl<T: Element> UninitTensor<T> {
    pub fn new(shape: &[usize]) -> Result<Self> {
        Self::with_dtype(T::DTYPE, shape)
    }
}

impl<T: DataType> UninitTensor<T> {
    #[inline]
    pub fn with_dtype(dtype: DType, shape: &[usize]) -> Result<Self> {
        check_data_type::<T>("dtype", dtype)?;
        let element = get_element_layout(dtype)?;
        let out_of_memory = || Error::OutOfMemory { shape: shape.to_vec() };
        let len = element_count(shape).ok_or_else(out_of_memory)?;
        let (allocation, data) = allocate_aligned(element, len).ok_or_else(out_of_memory)?;
        let shape = copy_axes(shape);
        Ok(Self(Tensor { allocation, data, len, dtype, shape, elements: PhantomData }))
    }

    /// A view of the uninitialized elements, valid until the tensor is dropped.
    #[inline]
    pub fn raw(&mut self) -> RawView {
        self.0.to_raw_view()
    }

    /// A view whose elements must be written before they are read.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        self.0.view_mut()
    }

    /// # Safety
    /// Every element must be initialized.
    pub unsafe fn assume_init(self) -> Tensor<T> {
        self.0
    }
}

/// Returns an allocation with room for `len` elements, and the aligned address of the first.
fn allocate_aligned(element: Layout, len: usize) -> Option<(Allocation, NonNull<u8>)> {
    let byte_count = len.checked_mul(element.size())?;
    let alignment = match byte_count {
        // The OS maps only whole huge pages, so both ends of a large array are aligned to one.
        HUGE_PAGE_BYTES.. => HUGE_PAGE_BYTES,
        // Other large arrays start a few bytes into a page. Stores that run just ahead of their loads
        // modulo the page size would stall those loads (4K aliasing).
        MIN_PAGE_ALIGNED_BYTES.. => PAGE_BYTES,
        _ => CACHE_LINE_BYTES,
    };
    let padded_bytes = byte_count.checked_add(alignment - 1)? & alignment.wrapping_neg();
    let layout =
        Layout::from_size_align(padded_bytes.checked_add(alignment)?, element.align()).ok()?;
    // SAFETY: `layout` includes the padding, so its size is not 0.
    let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
    // SAFETY: the offset is below `alignment`, which `layout` includes.
    let data = unsafe { start.add(start.addr().get().wrapping_neg() & (alignment - 1)) };
    prefer_huge_pages(data.as_ptr(), padded_bytes);
    Some((Allocation { start, layout }, data))
}

/// Requests transparent huge pages, which make the first touch of a large allocation about ten
/// times cheaper.
#[cfg(target_os = "linux")]
pub(crate) fn prefer_huge_pages(start: *mut u8, byte_count: usize) {
    if byte_count >= HUGE_PAGE_BYTES {
        let misalignment = start.addr().wrapping_neg() % PAGE_BYTES;
        let first_page = start.wrapping_add(misalignment).cast();
        // SAFETY: `MADV_HUGEPAGE` does not modify memory, and a failure is harmless.
        unsafe { libc::madvise(first_page, byte_count - misalignment, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge_pages(_start: *mut u8, _byte_count: usize) {}

impl<T: Element> Deref for Tensor<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: every constructor initializes the `len` elements at `data`.
        unsafe { std::slice::from_raw_parts(self.data.as_ptr().cast(), self.len) }
    }
}

impl<T: Element> DerefMut for Tensor<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the `len` elements at `data` are initialized, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.data.as_ptr().cast(), self.len) }
    }
}

impl<T: DataType> Clone for Tensor<T> {
    fn clone(&self) -> Self {
        let copy = Tensor::from_bytes(self.dtype, self.as_bytes(), &self.shape);
        copy.expect("out of memory while cloning a tensor").with_data_type()
    }
}

impl<T: DataType> PartialEq for Tensor<T> {
    fn eq(&self, other: &Self) -> bool {
        struct Compare<'t, T>([&'t Tensor<T>; 2]);
        impl<T: DataType> DTypeVisitor for Compare<'_, T> {
            type Output = bool;

            fn visit<U: Element>(self) -> bool {
                self.0[0].downcast_slice::<U>() == self.0[1].downcast_slice::<U>()
            }
        }
        self.shape == other.shape && visit_dtype(self.dtype(), Compare([self, other])) == Ok(true)
    }
}

impl<T: DataType> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Format<'t, 'f, T>(&'t Tensor<T>, &'t mut fmt::Formatter<'f>);
        impl<T: DataType> DTypeVisitor for Format<'_, '_, T> {
            type Output = fmt::Result;

            fn visit<U: Element>(self) -> fmt::Result {
                let elements = self.0.downcast_slice::<U>().map_err(|_| fmt::Error)?;
                let mut fields = self.1.debug_struct("Tensor");
                fields.field("shape", &self.0.shape).field("elements", &elements).finish()
            }
        }
        visit_dtype(self.dtype(), Format(self, f)).unwrap_or(Err(fmt::Error))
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
