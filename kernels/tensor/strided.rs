//! The shape and strides of an array, at an address on any device.

use std::iter::repeat_n;

use smallvec::SmallVec;

use crate::{Error, Result};

/// One value per axis, stored inline up to rank 4.
pub(crate) type PerAxis<T = usize> = SmallVec<T, 4>;

/// Copies `values`. Up to rank 3 it needs no loop or `memcpy` call, which would slow small calls.
#[inline(always)]
pub(crate) fn copy_axes<T: Copy>(values: &[T]) -> PerAxis<T> {
    match *values {
        [] => PerAxis::new(),
        [a] => PerAxis::inline([a]),
        [a, b] => PerAxis::inline([a, b]),
        [a, b, c] => PerAxis::inline([a, b, c]),
        _ => PerAxis::from(values),
    }
}

/// The element count of `shape`, or `None` if the product of its non-empty axes exceeds
/// `isize::MAX`.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    // Empty axes count as 1, so that no product of a subset of the axes can overflow later.
    let bound = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1)))?;
    (bound <= isize::MAX as usize).then(|| shape.iter().product())
}

pub(crate) fn checked_count(shape: &[usize]) -> Result<usize> {
    element_count(shape).ok_or_else(|| Error::shape("shape", "at most isize::MAX elements", shape))
}

/// Whether a [`ViewMut`](crate::ViewMut) accepts `shape` and `strides`: the array is empty, or each
/// stride exceeds the span of the axes with smaller strides.
pub fn has_distinct_elements(shape: &[usize], strides: &[isize]) -> bool {
    let axes = strides.iter().map(|stride| stride.unsigned_abs()).zip(shape.iter().copied());
    let mut axes: PerAxis<(usize, usize)> = axes.filter(|&(_, len)| len > 1).collect();
    axes.sort_unstable();
    let span = axes.iter().try_fold(1, |span: usize, &(stride, len)| {
        (stride >= span).then(|| span.saturating_add(stride.saturating_mul(len - 1)))
    });
    span.is_some() || shape.contains(&0)
}

/// An array without its element type and lifetime. `Origin` is the address type of its device.
#[derive(Debug)]
pub(crate) struct Strided<Origin> {
    /// The address of the element whose coordinates are all zero.
    pub origin: Origin,
    pub element_size: usize,
    pub shape: PerAxis,
    /// In elements.
    pub strides: PerAxis<isize>,
}

impl<Origin: Copy> Clone for Strided<Origin> {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copy_axes(&self.shape), strides: copy_axes(&self.strides), ..*self }
    }
}

/// An array in host memory, as the CPU's loops take it.
pub(crate) type RawView = Strided<*mut u8>;

// SAFETY: `origin` is the address of `Element`s, which are `Send`, and the enclosing view holds the borrow.
unsafe impl<Origin: Address> Send for Strided<Origin> {}
// SAFETY: `Element`s are `Sync`, and every access through `origin` is itself `unsafe`.
unsafe impl<Origin: Address> Sync for Strided<Origin> {}

/// The address type of a device.
pub(crate) trait Address: Copy {
    fn add_bytes(self, byte_count: usize) -> Self;
}

impl Address for *mut u8 {
    fn add_bytes(self, byte_count: usize) -> Self {
        self.wrapping_add(byte_count)
    }
}

impl RawView {
    /// A contiguous row-major view. [`element_count`] must have accepted `shape`.
    #[inline]
    pub fn contiguous<T>(origin: *const T, shape: &[usize]) -> Self {
        Self::row_major(origin as *mut u8, size_of::<T>(), shape)
    }
}

/// A contiguous range of `len` elements, in which views are bounds-checked.
#[derive(Clone, Copy)]
pub(crate) struct Storage<Origin> {
    pub start: Origin,
    pub element_size: usize,
    pub len: usize,
}

impl<Origin: Address> Storage<Origin> {
    /// A contiguous view of all elements, whose count must match `shape`.
    #[inline]
    pub fn view_all(self, shape: &[usize]) -> Result<Strided<Origin>> {
        Error::check_length("data", checked_count(shape)?, self.len)?;
        Ok(Strided::row_major(self.start, self.element_size, shape))
    }

    pub fn view_strided(
        self,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Strided<Origin>> {
        let mut view = Strided::with_strides(self.start, self.element_size, shape, strides)?;
        if view.len() == 0 {
            return Ok(view);
        }
        let (mut min_offset, mut max_offset) = (offset as i128, offset as i128);
        for (&len, &stride) in shape.iter().zip(strides) {
            let extent = (len as i128 - 1) * stride as i128;
            *(if extent < 0 { &mut min_offset } else { &mut max_offset }) += extent;
        }
        if min_offset < 0 || max_offset >= self.len as i128 {
            let found = format!(
                "elements {min_offset}..={max_offset} for shape {shape:?}, strides {strides:?}"
            );
            return Err(Error::invalid("strides", format!("a view inside 0..{}", self.len), found));
        }
        view.origin = self.start.add_bytes(offset * self.element_size);
        Ok(view)
    }

    pub fn view_rows(self, shape: &[usize], row_stride: usize) -> Result<Strided<Origin>> {
        checked_count(shape)?;
        let mut strides = Strided::row_major(self.start, self.element_size, shape).strides;
        if let Some(first) = strides.first_mut() {
            *first = row_stride.min(isize::MAX as usize) as isize;
        }
        self.view_strided(shape, &strides, 0)
    }
}

fn get_row_major_strides(shape: &[usize]) -> PerAxis<isize> {
    let mut strides: PerAxis<isize> = repeat_n(1, shape.len()).collect();
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
    }
    strides
}

impl<Origin: Copy> Strided<Origin> {
    /// A contiguous row-major view. [`element_count`] must have accepted `shape`.
    #[inline]
    pub fn row_major(origin: Origin, element_size: usize, shape: &[usize]) -> Self {
        let strides = match *shape {
            [_] => PerAxis::inline([1]),
            [_, column_count] => PerAxis::inline([column_count.max(1) as isize, 1]),
            _ => get_row_major_strides(shape),
        };
        Self { origin, element_size, shape: copy_axes(shape), strides }
    }

    /// A view that is not bounds-checked. Unused strides, which may have any value, are normalized.
    #[inline]
    pub fn with_strides(
        origin: Origin,
        element_size: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        Error::check_length("strides", shape.len(), strides.len())?;
        if checked_count(shape)? == 0 {
            return Ok(Self::row_major(origin, element_size, shape));
        }
        let mut strides = copy_axes(strides);
        strides.iter_mut().zip(shape).for_each(|(stride, &len)| *stride *= isize::from(len != 1));
        Ok(Self { origin, element_size, shape: copy_axes(shape), strides })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the axes from `first_axis` on are contiguous in row-major order.
    #[inline]
    pub fn is_contiguous_from(&self, first_axis: usize) -> bool {
        let mut expected_stride = 1;
        let mut axes = self.shape.iter().zip(&self.strides).skip(first_axis).rev();
        let is_contiguous = axes.all(|(&len, &stride)| {
            let is_match = len == 1 || stride == expected_stride;
            expected_stride *= len as isize;
            is_match
        });
        is_contiguous || self.len() == 0
    }

    /// Returns an error if the strides could map two coordinates to the same element.
    pub fn check_no_overlap(self) -> Result<Self> {
        if has_distinct_elements(&self.shape, &self.strides) {
            return Ok(self);
        }
        let found = format!("strides {:?} for shape {:?}", self.strides, self.shape);
        Err(Error::invalid("strides", "an output whose elements do not overlap", found))
    }

    pub fn permuted(&self, axes: &[usize]) -> Result<Self> {
        let mut sorted = PerAxis::from(axes);
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..self.shape.len()) {
            let expected = format!("each of the {} axes once", self.shape.len());
            return Err(Error::invalid("axes", expected, format!("{axes:?}")));
        }
        let shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        Ok(Self { shape, strides: axes.iter().map(|&axis| self.strides[axis]).collect(), ..*self })
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }
}
