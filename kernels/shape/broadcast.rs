//! NumPy's broadcasting rules: shapes are aligned at their last axis, and an axis of length 1 repeats.

use crate::tensor::strided::{PerAxis, copy_axes, element_count};
use crate::{Error, Result};

/// The shape that arrays of these shapes broadcast to, as in NumPy.
///
/// ```
/// assert_eq!(kernels::shape::broadcast(&[&[4, 1], &[3]])?, [4, 3]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    Ok(broadcast_axes(shapes.iter().copied())?.to_vec())
}

/// As [`broadcast`], without allocating.
#[inline]
pub(crate) fn broadcast_axes<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Result<PerAxis> {
    let mut shapes = shapes.into_iter();
    let mut result = copy_axes(shapes.next().unwrap_or_default());
    for shape in shapes {
        let new_axis_count = shape.len().saturating_sub(result.len());
        let mut lens = result.iter().rev().zip(shape.iter().rev());
        if !lens.all(|(&a, &b)| a == b || a == 1 || b == 1) {
            let expected = format!("a shape that broadcasts with {result:?}");
            return Err(Error::shape("inputs", expected, shape));
        }
        for (result, &len) in result.iter_mut().rev().zip(shape.iter().rev()) {
            *result = if len == 1 { *result } else { len };
        }
        if new_axis_count > 0 {
            result.insert_from_slice_copy(0, &shape[..new_axis_count]);
        }
    }
    match element_count(&result) {
        Some(_) => Ok(result),
        None => Err(Error::shape("inputs", "at most isize::MAX elements", &result)),
    }
}

/// Returns the length of an axis counted from the innermost, or 1 beyond the rank of `shape`.
#[inline]
pub(crate) fn get_axis_len(shape: &[usize], axis_from_end: usize) -> usize {
    shape.iter().nth_back(axis_from_end).copied().unwrap_or(1)
}

/// Returns the stride of a contiguous array along an axis counted from the innermost, or 0 if the
/// array is broadcast along that axis.
#[inline]
pub(crate) fn get_broadcast_stride(shape: &[usize], axis_from_end: usize) -> isize {
    match get_axis_len(shape, axis_from_end) {
        1 => 0,
        _ => shape.iter().rev().take(axis_from_end).product::<usize>().cast_signed(),
    }
}
