//! Borrowed arrays in host memory: a slice with a shape and strides.

use std::marker::PhantomData;

use super::strided::{RawView, Storage};
use crate::dtype::get_element_layout;
use crate::{DType, DataType, Dyn, Element, Error, Result};

/// An immutable strided view of an array. A slice converts into a view of rank 1.
///
/// ```
/// # use kernels::View;
/// let data = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let matrix = View::new(&data, &[2, 3])?;
/// let first_two_columns = View::with_row_stride(&data, &[2, 2], 3)?;
/// let rows_reversed = View::strided(&data, &[2, 3], &[-3, 1], 3)?;
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a, T> {
    pub(crate) raw: RawView,
    dtype: DType,
    borrow: PhantomData<&'a [T]>,
}

/// A mutable strided view of an array. Its elements do not overlap.
pub struct ViewMut<'a, T> {
    pub(crate) raw: RawView,
    dtype: DType,
    borrow: PhantomData<&'a mut [T]>,
}

#[inline]
fn to_storage<T>(data: *const [T]) -> Storage<*mut u8> {
    Storage { start: data as *mut u8, element_size: size_of::<T>(), len: data.len() }
}

/// Checks that `bytes` are whole, aligned elements of `dtype`.
fn cast_to_storage(dtype: DType, bytes: *const [u8]) -> Result<Storage<*mut u8>> {
    let element_size = get_element_layout(dtype)?.size();
    if !bytes.len().is_multiple_of(element_size) {
        let expected = format!("a multiple of {element_size} bytes for dtype {dtype}");
        return Err(Error::invalid("bytes", expected, bytes.len()));
    }
    let start = check_alignment(dtype, bytes as *mut u8, bytes.is_empty())?;
    Ok(Storage { start, element_size, len: bytes.len() / element_size })
}

/// Returns `origin` if it is aligned for `dtype`, or an aligned dangling pointer for an empty array.
#[inline]
fn check_alignment(dtype: DType, origin: *mut u8, is_empty: bool) -> Result<*mut u8> {
    let alignment = get_element_layout(dtype)?.align();
    if is_empty {
        return Ok(std::ptr::without_provenance_mut(alignment));
    }
    if origin.is_null() || origin.addr() & (alignment - 1) != 0 {
        let expected = format!("an address aligned to {alignment} bytes for dtype {dtype}");
        return Err(Error::invalid("bytes", expected, format!("{origin:p}")));
    }
    Ok(origin)
}

/// Rejects bytes other than 0 and 1 if `dtype` is bool. Every other dtype allows any bits.
pub(super) fn check_bit_patterns(dtype: DType, bytes: &[u8]) -> Result<()> {
    // The fold is vectorized, unlike a search.
    if dtype != DType::Bool || bytes.iter().fold(0, |bits, byte| bits | byte) <= 1 {
        return Ok(());
    }
    let position = bytes.iter().take_while(|&&byte| byte <= 1).count();
    let found = format!("{} at byte {position}", bytes[position]);
    Err(Error::invalid("bytes", "0 or 1 for dtype bool", found))
}

/// Defines the methods and traits that the views of every device share. `$view` has the fields
/// `raw`, `dtype` and `borrow`, and those in `$field`.
macro_rules! impl_view_methods {
    ($view:ident($($mutable:tt)?) $($field:ident)*) => {
        impl<'a, T: DataType> $view<'a, T> {
            /// The length of each axis.
            pub fn shape(&self) -> &[usize] {
                &self.raw.shape
            }

            /// The dtype of the elements.
            #[inline]
            pub fn dtype(&self) -> DType {
                T::STATIC_DTYPE.unwrap_or(self.dtype)
            }

            /// Makes axis `axes[n]` axis `n`, without copying: `[0, 3, 1, 2]` views NHWC as NCHW.
            pub fn permuted(self, axes: &[usize]) -> Result<Self> {
                Ok(Self { raw: self.raw.permuted(axes)?, ..self })
            }

            /// Reverses the order of the axes, without copying.
            #[must_use]
            pub fn transposed(self) -> Self {
                Self { raw: self.raw.transposed(), ..self }
            }

            /// Erases the element type.
            #[inline]
            pub fn into_dyn(self) -> $view<'a, Dyn> {
                let Self { raw, dtype, $($field,)* .. } = self;
                $view { raw, dtype, $($field,)* borrow: PhantomData }
            }

            /// Restores the element type. It is an error if the dtype is not that of `U`.
            #[inline]
            pub fn downcast<U: DataType>(self) -> Result<$view<'a, U>> {
                let Self { raw, dtype, $($field,)* .. } = self;
                crate::dtype::check_data_type::<U>("view", dtype)?;
                Ok($view { raw, dtype, $($field,)* borrow: PhantomData })
            }
        }

        impl<'a, T: DataType> From<&'a $($mutable)? $view<'_, T>> for $view<'a, T> {
            fn from(view: &'a $($mutable)? $view<'_, T>) -> Self {
                let (raw, dtype) = (view.raw.clone(), view.dtype);
                Self { raw, dtype, $($field: view.$field.clone(),)* borrow: PhantomData }
            }
        }

        impl<T: DataType> std::fmt::Debug for $view<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let (name, shape, strides) = (stringify!($view), &self.raw.shape, &self.raw.strides);
                write!(f, "{name}<{}>(shape {shape:?}, strides {strides:?}", self.dtype)?;
                $(write!(f, ", on {}", self.$field)?;)*
                f.write_str(")")
            }
        }
    };
}
#[cfg(feature = "cuda")]
pub(crate) use impl_view_methods;

macro_rules! impl_host_views {
    ($($view:ident($($mutable:tt)?) $pointer:path, $check_layout:expr, $check_bytes:expr;)*) => {$(
        impl_view_methods!($view($($mutable)?));

        impl<'a, T: DataType> $view<'a, T> {
            /// `raw` must point to elements of `dtype`, which `T` must allow, that are valid for
            /// this kind of borrow during `'a`.
            #[inline]
            pub(crate) fn from_raw(raw: RawView, dtype: DType) -> Self {
                Self { raw, dtype, borrow: PhantomData }
            }
        }

        impl<'a, T: Element> $view<'a, T> {
            /// A contiguous row-major view of all of `data`.
            pub fn new(data: &'a $($mutable)? [T], shape: &[usize]) -> Result<Self> {
                Ok(Self::from_raw(to_storage($pointer(data)).view_all(shape)?, T::DTYPE))
            }

            /// A view of contiguous rows that start `row_stride` elements apart.
            pub fn with_row_stride(data: &'a $($mutable)? [T], shape: &[usize], row_stride: usize) -> Result<Self> {
                let raw = to_storage($pointer(data)).view_rows(shape, row_stride)?;
                Ok(Self::from_raw($check_layout(raw)?, T::DTYPE))
            }

            /// A view with arbitrary `strides`, in elements. `data[offset]` is the element whose
            /// coordinates are all 0.
            pub fn strided(data: &'a $($mutable)? [T], shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
                let raw = to_storage($pointer(data)).view_strided(shape, strides, offset)?;
                Ok(Self::from_raw($check_layout(raw)?, T::DTYPE))
            }
        }

        impl<'a> $view<'a, Dyn> {
            /// As [`new`](Self::new), on the `bytes` of elements of `dtype` in native byte order.
            /// They must be aligned for it, and the bytes of a `View` of bools must be 0 or 1. A `ViewMut`
            /// may hold any bytes, which an in-place operand reads as they are.
            pub fn from_bytes(dtype: DType, bytes: &'a $($mutable)? [u8], shape: &[usize]) -> Result<Self> {
                $check_bytes(dtype, bytes)?;
                Ok(Self::from_raw(cast_to_storage(dtype, $pointer(bytes))?.view_all(shape)?, dtype))
            }

            /// As [`from_bytes`](Self::from_bytes), with `strides` and `offset` as in
            /// [`strided`](Self::strided). Both count elements.
            pub fn from_strided_bytes(dtype: DType, bytes: &'a $($mutable)? [u8], shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
                $check_bytes(dtype, bytes)?;
                let raw = cast_to_storage(dtype, $pointer(bytes))?.view_strided(shape, strides, offset)?;
                Ok(Self::from_raw($check_layout(raw)?, dtype))
            }

            /// Views foreign memory, whose element with all coordinates 0 is at `origin`.
            ///
            /// # Safety
            /// Every element must be a valid value of `dtype`, and allow shared (`View`) or
            /// exclusive (`ViewMut`) access during `'a`.
            #[inline]
            pub unsafe fn from_raw_parts(dtype: DType, origin: *mut u8, shape: &[usize], strides: &[isize]) -> Result<Self> {
                let origin = check_alignment(dtype, origin, shape.contains(&0))?;
                let raw = RawView::with_strides(origin, get_element_layout(dtype)?.size(), shape, strides)?;
                Ok(Self::from_raw($check_layout(raw)?, dtype))
            }
        }

        impl<'a, T: Element> From<&'a $($mutable)? [T]> for $view<'a, T> {
            fn from(data: &'a $($mutable)? [T]) -> Self {
                let data = $pointer(data);
                Self::from_raw(RawView::contiguous(data.cast::<T>(), &[data.len()]), T::DTYPE)
            }
        }

        impl<'a, T: Element, const N: usize> From<&'a $($mutable)? [T; N]> for $view<'a, T> {
            fn from(data: &'a $($mutable)? [T; N]) -> Self {
                Self::from(& $($mutable)? data[..])
            }
        }

        impl<'a, T: Element> From<&'a $($mutable)? Vec<T>> for $view<'a, T> {
            fn from(data: &'a $($mutable)? Vec<T>) -> Self {
                Self::from(& $($mutable)? data[..])
            }
        }
    )*};
}

impl<'a, T: DataType> View<'a, T> {
    /// The elements as a slice. It is an error unless the view has one axis, a stride of 1 and the
    /// dtype of `U`.
    pub(crate) fn to_slice<U: Element>(&self, argument: &'static str) -> Result<&'a [U]> {
        Error::check_dtype(argument, U::DTYPE, self.dtype())?;
        let &[len] = self.shape() else {
            return Err(Error::shape(argument, "one axis", self.shape()));
        };
        if !self.raw.is_contiguous_from(0) {
            return Err(Error::invalid(argument, "a stride of 1", self.raw.strides[0]));
        }
        // SAFETY: the view borrows `len` aligned elements for `'a`, which are contiguous and of type
        // `U`, as checked above.
        Ok(unsafe { std::slice::from_raw_parts(self.raw.origin.cast(), len) })
    }
}

/// No call reads an element of a `ViewMut` as a `bool` before it writes it.
fn allow_any_bytes(_: DType, _: &[u8]) -> Result<()> {
    Ok(())
}

impl_host_views! {
    View() std::ptr::from_ref, Ok::<_, Error>, check_bit_patterns;
    ViewMut(mut) std::ptr::from_mut, RawView::check_no_overlap, allow_any_bytes;
}
