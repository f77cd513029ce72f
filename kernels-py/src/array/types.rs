//! Dtype-erased arrays, independent of the Python library that owns them.

use std::borrow::Cow;
use std::ops::Range;

use kernels::{DType, Dyn, Element, Tensor, View, ViewMut, cuda};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::dtypes::DTYPE_INFOS;
use crate::error::{Error, Result};

pub type AxisVec<T> = SmallVec<T, 4>;

/// The array library of a call's inputs and outputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    NumPy,
    Torch,
}

impl Library {
    /// PyTorch if any of the arrays is a tensor.
    pub fn from_arrays<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Self {
        let has_tensor = arrays.into_iter().any(|array| array.library == Self::Torch);
        if has_tensor { Self::Torch } else { Self::NumPy }
    }
}

/// The address of an array's element whose indices are all zero.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Host(*const u8),
    Cuda { ordinal: u16, address: u64 },
}

impl Origin {
    pub fn address(self) -> u64 {
        match self {
            Self::Host(pointer) => pointer.addr() as u64,
            Self::Cuda { address, .. } => address,
        }
    }
}

/// A strided array whose memory a Python object owns. It can be read without the GIL.
pub struct Array {
    pub library: Library,
    pub dtype: DType,
    pub shape: AxisVec<usize>,
    /// In elements.
    pub(super) strides: AxisVec<isize>,
    pub(super) origin: Origin,
    pub(super) _owner: Py<PyAny>,
}

// SAFETY: `_owner` keeps the memory behind `origin` alive on any thread.
unsafe impl Send for Array {}
// SAFETY: no safe method writes through `origin`, so shared references cause no data race.
unsafe impl Sync for Array {}

impl Array {
    /// Whether every byte is known to be 0 or 1, as Rust's `bool` requires. Returns false for GPU
    /// arrays, and for arrays so sparsely strided that a copy is cheaper than scanning their span.
    pub(super) fn has_valid_bools(&self) -> bool {
        self.memory_span::<u8>("bools").is_ok_and(|(bytes, _)| {
            bytes.len() / 16 <= self.element_count()
                && bytes.iter().fold(0, |bits, byte| bits | byte) <= 1
        })
    }

    #[inline]
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has one axis, whose stride is not 1.
    pub fn is_strided_1d(&self) -> bool {
        matches!(self.strides[..], [stride] if stride != 1)
    }

    /// The CUDA device ordinal, or `None` for host memory.
    #[inline]
    pub fn cuda_ordinal(&self) -> Option<u16> {
        match self.origin {
            Origin::Host(_) => None,
            Origin::Cuda { ordinal, .. } => Some(ordinal),
        }
    }

    /// The device in PyTorch's notation: `cpu` or `cuda:N`.
    pub fn device_name(&self) -> String {
        self.cuda_ordinal().map_or("cpu".into(), |ordinal| format!("cuda:{ordinal}"))
    }

    fn get_cuda_address(&self, argument: &str) -> Result<(cuda::Device, u64)> {
        let Origin::Cuda { ordinal, address } = self.origin else {
            return Err(Error::type_error(argument, "a CUDA tensor", "an array on cpu"));
        };
        Ok((cuda::Device::new(ordinal.into())?, address))
    }

    pub fn cuda_view(&self, argument: &str) -> Result<cuda::View<'_, Dyn>> {
        let (device, address) = self.get_cuda_address(argument)?;
        let Self { dtype, ref shape, ref strides, .. } = *self;
        // SAFETY: `address`, `shape` and `strides` describe the tensor that `_owner` keeps alive,
        // and PyTorch reuses its memory only in stream order.
        Ok(unsafe { cuda::View::from_raw_parts(&device, dtype, address, shape, strides) }?)
    }

    #[inline]
    pub fn host_view(&self, argument: &str) -> Result<View<'_, Dyn>> {
        let origin = self.get_host_pointer(argument)?;
        let Self { dtype, ref shape, ref strides, .. } = *self;
        // SAFETY: `origin`, `shape` and `strides` describe the array that `_owner` keeps alive, and
        // `Array::new` accepts only bools that are 0 or 1.
        unsafe { View::from_raw_parts(dtype, origin.cast_mut(), shape, strides) }.map_err(|_| {
            Error::value_error(argument, "aligned memory", format!("address {origin:p}"))
        })
    }

    /// # Safety
    /// The array must be writable, and each call that is given the view must read none of it.
    pub unsafe fn cuda_view_mut(&self, argument: &str) -> Result<cuda::ViewMut<'_, Dyn>> {
        let (device, address) = self.get_cuda_address(argument)?;
        let Self { dtype, ref shape, ref strides, .. } = *self;
        // SAFETY: as in `cuda_view`, and the caller guarantees exclusive access.
        Ok(unsafe { cuda::ViewMut::from_raw_parts(&device, dtype, address, shape, strides) }?)
    }

    /// # Safety
    /// The array must be writable, and nothing else may access it while the view lives.
    #[inline]
    pub unsafe fn host_view_mut(&self, argument: &str) -> Result<ViewMut<'_, Dyn>> {
        let origin = self.get_host_pointer(argument)?;
        let Self { dtype, ref shape, ref strides, .. } = *self;
        // SAFETY: as in `host_view`, and the caller guarantees exclusive access.
        unsafe { ViewMut::from_raw_parts(dtype, origin.cast_mut(), shape, strides) }.map_err(|_| {
            Error::value_error(argument, "aligned memory", format!("address {origin:p}"))
        })
    }

    /// Fails if the strides could map two indices to one element.
    #[inline]
    pub(super) fn check_distinct_elements(&self, argument: &str) -> Result<()> {
        if kernels::shape::has_distinct_elements(&self.shape, &self.strides) {
            return Ok(());
        }
        let found = format!("strides {:?} for shape {:?}", self.strides, self.shape);
        Err(Error::value_error(argument, "an array whose elements do not overlap", found))
    }

    /// Whether the address ranges of the two arrays intersect.
    #[inline]
    pub fn may_overlap(&self, other: &Self) -> bool {
        let (first, second) = (self.get_address_range(), other.get_address_range());
        first.start.max(second.start) < first.end.min(second.end)
    }

    /// Whether both have the same elements at the same indices.
    #[inline]
    pub(super) fn is_same(&self, other: &Self) -> bool {
        (self.origin.address(), self.dtype) == (other.origin.address(), other.dtype)
            && (&self.shape, &self.strides) == (&other.shape, &other.strides)
    }

    #[inline]
    fn get_address_range(&self) -> Range<u64> {
        let Some([before, after]) = self.extent() else { return 0..0 };
        let (origin, size) = (self.origin.address(), self.dtype.size() as u64);
        origin.saturating_sub((before as u64).saturating_mul(size))
            ..origin.saturating_add((after as u64).saturating_add(1).saturating_mul(size))
    }

    /// The elements of a 1-D array, copied unless its stride is 1.
    pub fn to_slice<T: Element>(&self, argument: &str) -> Result<Cow<'_, [T]>> {
        self.check_dtype::<T>(argument)?;
        match self.strides[..] {
            [1] => Ok(self.memory_span(argument)?.0.into()),
            _ => Ok(self.copy_1d(argument)?.into_vec().into()),
        }
    }

    /// Calls `visit` with the elements in row-major order, copied unless they are a 1-D slice.
    pub fn visit_bytes(&self, argument: &str, visit: impl FnOnce(&[u8])) -> Result<()> {
        let view = self.host_view(argument)?;
        if let ([len], [1]) = (&self.shape[..], &self.strides[..])
            && *len > 0
        {
            let byte_count = len * DTYPE_INFOS[self.dtype as usize].dlpack.element_size();
            // SAFETY: `len` adjacent elements start at `origin`, and `_owner` keeps them alive.
            visit(unsafe {
                std::slice::from_raw_parts(self.get_host_pointer(argument)?, byte_count)
            });
        } else {
            visit(Tensor::from_view(view)?.as_bytes());
        }
        Ok(())
    }

    /// Reads int32 elements as uint32, which PyTorch 2.2 lacks. Any other dtype is unchanged.
    pub fn cast_to_unsigned(mut self) -> Self {
        if self.dtype == DType::I32 {
            self.dtype = DType::U32;
        }
        self
    }

    /// Copies a 1-D array. Indices are copied before validation, since another thread could modify
    /// the original afterwards.
    pub fn copy_1d<T: Element>(&self, argument: &str) -> Result<Tensor<T>> {
        match self.shape[..] {
            [_] => {
                self.check_dtype::<T>(argument)?;
                Ok(Tensor::from_view(self.host_view(argument)?.downcast()?)?)
            }
            _ => Err(Error::value_error(argument, "one axis", format!("shape {:?}", self.shape))),
        }
    }

    #[inline]
    fn check_dtype<T: Element>(&self, argument: &str) -> Result<()> {
        if self.dtype == T::DTYPE {
            return Ok(());
        }
        Err(Error::dtype_error(argument, T::DTYPE.name(), self.dtype))
    }

    #[inline]
    fn get_host_pointer(&self, argument: &str) -> Result<*const u8> {
        if let Origin::Host(pointer) = self.origin {
            return Ok(pointer);
        }
        Err(Error::type_error(
            argument,
            "an array on cpu",
            format!("one on {}", self.device_name()),
        ))
    }

    /// The distances in elements from `origin` to the lowest and highest addresses. `None` if
    /// empty.
    #[inline]
    pub(super) fn extent(&self) -> Option<[usize; 2]> {
        let mut extent = [0; 2];
        for (&len, &stride) in self.shape.iter().zip(&self.strides) {
            // Only the strides of an empty array can be large enough to overflow.
            let distance = &mut extent[usize::from(stride >= 0)];
            *distance =
                len.checked_sub(1)?.wrapping_mul(stride.unsigned_abs()).wrapping_add(*distance);
        }
        Some(extent)
    }

    /// Returns the memory from the lowest element to the highest, and the index of `origin` in it.
    /// `T` must be the array's element type, or `u8` for bools.
    #[inline]
    fn memory_span<T: Element>(&self, argument: &str) -> Result<(&[T], usize)> {
        let origin = self.get_host_pointer(argument)?.cast::<T>();
        let Some([before, after]) = self.extent() else { return Ok((&[], 0)) };
        if origin.is_null() || !origin.is_aligned() {
            return Err(Error::value_error(
                argument,
                "aligned memory",
                format!("address {origin:p}"),
            ));
        }
        // SAFETY: `extent` bounds the elements, which lie in one allocation that `_owner` keeps
        // alive. `origin` is non-null and aligned, as checked above.
        Ok((unsafe { std::slice::from_raw_parts(origin.sub(before), before + 1 + after) }, before))
    }
}

/// A row-major array on the host. Unlike an [`Array`], it holds no reference and copies no shape.
#[derive(Clone, Copy)]
pub struct FlatArray<'a> {
    pub library: Library,
    pub dtype: DType,
    pub shape: &'a [usize],
    pub len: usize,
    /// Whether it is a writable NumPy array. Writing to a tensor must also update its version.
    pub is_writable: bool,
    pub(super) data: *mut u8,
}

impl<'a> FlatArray<'a> {
    /// `data` must have the aligned elements of `shape` during `'a`.
    #[inline]
    pub(super) fn new(library: Library, dtype: DType, shape: &'a [usize], data: *mut u8) -> Self {
        Self { library, dtype, shape, len: shape.iter().product(), is_writable: false, data }
    }

    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.data
    }

    #[inline]
    pub fn has_shape_of(self, other: FlatArray<'_>) -> bool {
        self.shape.iter().eq(other.shape)
    }

    /// Whether both arrays occupy the same bytes, or share none.
    #[inline]
    pub fn is_same_or_disjoint(self, other: FlatArray<'_>) -> bool {
        let (first, second) = (self.get_address_range(), other.get_address_range());
        first == second || first.end <= second.start || second.end <= first.start
    }

    #[inline]
    fn get_address_range(self) -> Range<usize> {
        self.data.addr()..self.data.addr() + self.len * self.dtype.size()
    }

    /// The elements in `shape`, which must have `len` of them.
    #[inline(always)]
    pub fn view(self, shape: &[usize]) -> Option<View<'a, Dyn>> {
        // SAFETY: `data` has `len` adjacent elements of `dtype` during `'a`, which these strides address.
        unsafe { View::from_raw_parts(self.dtype, self.data, shape, &self.get_strides(shape)?) }
            .ok()
    }

    /// As [`view`](Self::view).
    ///
    /// # Safety
    /// The array must be writable, and no other view may overlap it while the result lives.
    #[inline(always)]
    pub unsafe fn view_mut(self, shape: &[usize]) -> Option<ViewMut<'a, Dyn>> {
        // SAFETY: as in `view`, and the caller guarantees exclusive access.
        unsafe { ViewMut::from_raw_parts(self.dtype, self.data, shape, &self.get_strides(shape)?) }
            .ok()
    }

    /// The row-major strides of `shape`, if it has `len` elements.
    #[inline(always)]
    fn get_strides(self, shape: &[usize]) -> Option<AxisVec<isize>> {
        let (mut strides, mut count) = (AxisVec::new(), 1usize);
        strides.resize(shape.len(), 0);
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            (*stride, count) = (count as isize, count.checked_mul(len)?);
        }
        (count == self.len).then_some(strides)
    }
}

pub struct HostOutput {
    pub(super) dtype: DType,
    pub(super) shape: AxisVec<isize>,
    pub(super) data: *mut u8,
    pub(super) _owner: Box<dyn Send + Sync>,
}

// SAFETY: `data` points into the allocation of `_owner`, which is `Send`.
unsafe impl Send for HostOutput {}
// SAFETY: `_owner` is `Sync`, and no method writes through `data`.
unsafe impl Sync for HostOutput {}
