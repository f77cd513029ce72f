//! Conversions from ndarray arrays to views, and from tensors to ndarray arrays.

use ndarray::{ArrayBase, ArrayD, ArrayView, ArrayViewMut, Data, DataMut, Dimension};

use crate::tensor::strided::RawView;
use crate::{Element, Tensor, View, ViewMut};

/// ndarray guarantees the invariants of a view: the element count fits `isize`, and the elements of
/// a mutable array do not overlap.
fn to_raw_view<T>(origin: *const T, shape: &[usize], strides: &[isize]) -> RawView {
    RawView { strides: strides.into(), ..RawView::contiguous(origin, shape) }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for View<'a, T> {
    fn from(array: ArrayView<'a, T, D>) -> Self {
        Self::from_raw(to_raw_view(array.as_ptr(), array.shape(), array.strides()), T::DTYPE)
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayViewMut<'a, T, D>> for ViewMut<'a, T> {
    fn from(mut array: ArrayViewMut<'a, T, D>) -> Self {
        Self::from_raw(to_raw_view(array.as_mut_ptr(), array.shape(), array.strides()), T::DTYPE)
    }
}

impl<'a, T: Element, S: Data<Elem = T>, D: Dimension> From<&'a ArrayBase<S, D>> for View<'a, T> {
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

impl<'a, T: Element, S: DataMut<Elem = T>, D: Dimension> From<&'a mut ArrayBase<S, D>>
    for ViewMut<'a, T>
{
    fn from(array: &'a mut ArrayBase<S, D>) -> Self {
        array.view_mut().into()
    }
}

impl<T: Element> From<Tensor<T>> for ArrayD<T> {
    fn from(tensor: Tensor<T>) -> Self {
        Self::from_shape_vec(tensor.shape().to_vec(), tensor.into_vec())
            .expect("a tensor's length matches its shape")
    }
}
