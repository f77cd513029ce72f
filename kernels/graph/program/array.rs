//! The arrays of an edge program: rows of contiguous features.

use crate::graph::topology::{IndexSource, Topology};
use crate::ops::formula::Compute;
use crate::tensor::strided::{PerAxis, Strided, copy_axes};
use crate::{DType, Dyn, Element, Error, Result, Tensor};

/// The type that features of `dtype` are computed in.
#[inline]
pub fn get_compute(dtype: DType) -> Result<Compute> {
    use DType::*;
    match dtype {
        F16 | Bf16 | F32 => Ok(Compute::F32),
        F64 => Ok(Compute::F64),
        Bool | I8 | I16 | I32 | U8 | U16 => Ok(Compute::I32),
        I64 | U32 => Ok(Compute::I64),
        found => {
            let expected = "f16, bf16, f32, f64, i8 to i64, u8 to u32 or bool";
            Err(Error::Dtype { argument: "features", expected, found })
        }
    }
}

/// The element type of an [`Array`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementKind {
    /// The call's dtype.
    Features,
    /// The compute dtype.
    Computed,
    /// `u32` edge ids. They read as a mask: 1 on the edge with that id, and 0 elsewhere.
    Argmax,
}

/// An input or an output of the call.
#[derive(Clone)]
pub struct Argument {
    /// Its name in error messages.
    pub name: &'static str,
    pub element_kind: ElementKind,
    /// It has no axis of rows: it is one row, which all edges share.
    pub is_shared: bool,
    pub shape: PerAxis,
}

impl Argument {
    /// Features of `shape`, whose first axis is the rows.
    #[inline]
    pub fn features(name: &'static str, shape: PerAxis) -> Self {
        Self { name, element_kind: ElementKind::Features, is_shared: false, shape }
    }

    #[inline]
    pub(super) fn to_array(&self, storage: Storage) -> Array {
        Array::new(storage, self.element_kind, self.row_shape())
    }

    #[inline]
    pub fn row_count(&self) -> usize {
        if self.is_shared { 1 } else { self.shape[0] }
    }

    #[inline]
    pub fn row_shape(&self) -> &[usize] {
        &self.shape[usize::from(!self.is_shared)..]
    }

    /// Whether the features in each row of `view` are contiguous, as the loops require.
    #[inline]
    pub fn has_contiguous_rows<Origin: Copy>(&self, view: &Strided<Origin>) -> bool {
        view.is_contiguous_from(usize::from(!self.is_shared))
    }

    /// Rejects an output `view` without contiguous rows.
    #[inline]
    pub fn check_contiguous_rows<Origin: Copy>(&self, view: &Strided<Origin>) -> Result<()> {
        if self.has_contiguous_rows(view) {
            return Ok(());
        }
        let found = format!("strides {:?}", view.strides);
        Err(Error::invalid(self.name, "row-major features in each row", found))
    }

    /// The distance between the rows of `view`, in bytes.
    #[inline]
    pub fn get_row_stride<Origin>(&self, view: &Strided<Origin>) -> isize {
        if self.is_shared { 0 } else { view.strides[0].wrapping_mul(view.element_size as isize) }
    }
}

/// An array that the backend allocates for one run.
pub struct Temporary {
    pub contents: Contents,
    pub row_count: usize,
    pub width: usize,
    pub element_size: usize,
}

/// What a [`Temporary`] holds before the first pass.
#[derive(Clone, Copy)]
pub enum Contents {
    Uninit,
    /// One zero, which all rows share.
    Zero,
    /// See [`Temporary::compute_inverse_degrees`].
    InverseDegrees(IndexSource),
}

impl Temporary {
    /// The distance between its rows, in bytes.
    pub fn row_stride(&self) -> usize {
        if let Contents::Zero = self.contents { 0 } else { self.width * self.element_size }
    }

    /// `1 / degree` for each row of `index_source`, and 1 for empty rows.
    pub fn compute_inverse_degrees(
        &self,
        topology: &Topology<'_>,
        index_source: IndexSource,
        thread_count: usize,
    ) -> Result<Tensor<Dyn>> {
        fn tabulate<T: Element>(len: usize, value: impl Fn(usize) -> f64) -> Result<Tensor<Dyn>> {
            Tensor::<T>::from_fn(&[len], |row| Element::cast(value(row))).map(Tensor::into_dyn)
        }
        let index_array =
            topology.index_array(index_source).expect("a reduction has an index array");
        assert_eq!(index_array.row_count, self.row_count);
        let degree = index_array.degrees(thread_count)?;
        let invert_degree = |row| 1.0 / degree(row).max(1) as u32 as f64;
        match self.element_size {
            4 => tabulate::<f32>(self.row_count, invert_degree),
            _ => tabulate::<f64>(self.row_count, invert_degree),
        }
    }
}

/// An index into one of the lists of an [`EdgeProgram`](super::EdgeProgram).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Input(u8),
    Output(u8),
    Temporary(u8),
}

/// Where the columns of an [`Array`] start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub storage: Storage,
    pub element_kind: ElementKind,
    pub first_column: usize,
}

/// A range of the columns of each row of a [`Storage`].
pub struct Array {
    pub location: Location,
    /// The shape of one row.
    pub shape: PerAxis,
}

impl Clone for Array {
    #[inline]
    fn clone(&self) -> Self {
        Self { location: self.location, shape: copy_axes(&self.shape) }
    }
}

impl Array {
    #[inline]
    pub(super) fn new(storage: Storage, element_kind: ElementKind, shape: &[usize]) -> Self {
        let location = Location { storage, element_kind, first_column: 0 };
        Self { location, shape: copy_axes(shape) }
    }

    /// Reshapes the feature axes.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        assert_eq!(self.shape.iter().product::<usize>(), shape.iter().product());
        Self { location: self.location, shape: copy_axes(shape) }
    }

    /// The columns at index `position` along the first feature axis.
    pub fn select(&self, position: usize) -> Self {
        assert!(position < self.shape[0]);
        let shape = copy_axes(&self.shape[1..]);
        let first_column = self.location.first_column + position * shape.iter().product::<usize>();
        Self { location: Location { first_column, ..self.location }, shape }
    }
}
