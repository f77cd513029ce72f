//! The input of a reduction: a dense array or a matrix, on any device.

#![forbid(unsafe_code)]

use std::fmt::Debug;
use std::marker::PhantomData;

use kernels_spec::Format;

use super::matrix::{Matrix, Pattern};
use crate::device::AnyView;
use crate::{DataType, Element, Error, Host, Processor, Result, View};

/// A dense array or a matrix of `T` on the processor `P`.
///
/// On the host, a [`Matrix`] and anything that converts into a [`View`] convert into it.
#[derive(Clone)]
pub struct Input<'a, T, P = Host> {
    pub(super) erased: AnyInput<'a>,
    types: PhantomData<(&'a [T], P)>,
}

impl<'a, T: DataType, P: Processor> Input<'a, T, P> {
    /// A dense array.
    #[inline]
    pub fn dense(view: P::View<'a, T>) -> Self {
        Self { erased: AnyInput { values: P::erase_view(view), pattern: None }, types: PhantomData }
    }

    /// A matrix that has the entries of `pattern`, whose own values are not read.
    ///
    /// `values` is a contiguous 1-D array with a value for each entry, or for each element of a
    /// bitmap matrix. A 0-D array makes the matrix iso: all entries share its value.
    ///
    /// ```
    /// use kernels::reduce::{self, Input, Matrix, Values};
    /// use kernels::{Dyn, Tensor, View};
    ///
    /// let pattern = Matrix::csr([2, 3], &[0, 2, 2], &[0, 2], Values::Iso(()))?;
    /// let values: View<Dyn> = View::from(&[3u8, 4]).into_dyn();
    /// let sums: Tensor<Dyn> = reduce::sum(Input::matrix(&pattern, values)?).axis(1).run()?;
    /// assert_eq!(sums.downcast_slice::<u64>()?, [7, 0]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn matrix<U>(pattern: &'a Matrix<'_, U>, values: P::View<'a, T>) -> Result<Self> {
        let erased = AnyInput::from_matrix(pattern.pattern(), P::erase_view(values))?;
        Ok(Self { erased, types: PhantomData })
    }
}

impl<'a, T: DataType, V: Into<View<'a, T>>> From<V> for Input<'a, T> {
    #[inline]
    fn from(view: V) -> Self {
        Self::dense(view.into())
    }
}

impl<'a, T: Element> From<&'a Matrix<'_, T>> for Input<'a, T> {
    fn from(matrix: &'a Matrix<'_, T>) -> Self {
        let (values, pattern) = (Host::erase_view(matrix.values()), Some(matrix.pattern()));
        Self { erased: AnyInput { values, pattern }, types: PhantomData }
    }
}

/// An argument that is an [`Input`] on the processor `P`: a matrix, or anything that converts into
/// a view of `P`.
pub trait IntoInput<'a, T, P> {
    /// Performs the conversion.
    fn into_input(self) -> Input<'a, T, P>;
}

// `Input` is not `Debug`, so that bound makes this impl disjoint from the next for a generic `P`.
impl<'a, T: DataType, P: Processor, V: Into<P::View<'a, T>> + Debug> IntoInput<'a, T, P> for V {
    #[inline]
    fn into_input(self) -> Input<'a, T, P> {
        Input::dense(self.into())
    }
}

impl<'a, 'b: 'a, T: DataType, P: Processor> IntoInput<'a, T, P> for Input<'b, T, P> {
    #[inline]
    fn into_input(self) -> Input<'a, T, P> {
        self
    }
}

impl<'a, T: Element> IntoInput<'a, T, Host> for &'a Matrix<'_, T> {
    fn into_input(self) -> Input<'a, T> {
        self.into()
    }
}

/// An [`Input`] with its element type and processor erased.
///
/// If it has a pattern, its values are 0-D, or contiguous with the pattern's value count.
#[derive(Clone)]
pub struct AnyInput<'a> {
    values: AnyView<'a>,
    pattern: Option<&'a Pattern<'a>>,
}

impl<'a> AnyInput<'a> {
    fn from_matrix(pattern: &'a Pattern<'a>, values: AnyView<'a>) -> Result<Self> {
        if !values.shape().is_empty() {
            Error::check_shape("values", &[pattern.value_count()], values.shape())?;
        }
        if !values.is_contiguous() {
            return Err(Error::invalid("values", "a stride of 1", "a strided view"));
        }
        Ok(Self { values, pattern: Some(pattern) })
    }

    /// The elements of a dense array, or the stored values of a matrix.
    #[inline]
    pub(super) fn values(&self) -> &AnyView<'a> {
        &self.values
    }

    /// `None` for a dense array.
    #[inline]
    pub(super) fn pattern(&self) -> Option<&'a Pattern<'a>> {
        self.pattern
    }

    #[inline]
    pub(super) fn shape(&self) -> &[usize] {
        self.pattern.map_or_else(|| self.values.shape(), |pattern| &pattern.shape)
    }

    #[inline]
    pub(super) fn format(&self) -> Format {
        self.pattern.map_or(Format::Dense, Pattern::format)
    }
}
