//! The format-independent contents of a file.

use kernels::{DType, Dyn, Tensor};

use super::{Ids, Metadata, count_elements};

/// The container that the contents were read from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Npy,
    Npz,
    Text,
}

#[derive(Debug, PartialEq)]
pub struct DataFile {
    pub contents: Contents,
    pub metadata: Metadata,
}

#[derive(Debug, PartialEq)]
pub enum Contents {
    Dense(Tensor<Dyn>),
    Matrix(Entries),
    Coo(CooArray),
    /// Rows are sources and columns are destinations.
    Edges(Entries),
}

impl Contents {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(array) => array.shape(),
            Self::Coo(array) => &array.shape,
            Self::Matrix(entries) | Self::Edges(entries) => &entries.shape,
        }
    }

    /// How many values are stored, counting mirrored entries, duplicates and explicit zeros.
    pub fn entry_count(&self) -> usize {
        match self {
            Self::Dense(array) => count_elements(array),
            Self::Coo(array) => count_elements(&array.values),
            Self::Matrix(entries) | Self::Edges(entries) => entries.rows.len(),
        }
    }

    /// Entries without values count as `f64` ones, as in SciPy.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Dense(array) => array.dtype(),
            Self::Coo(array) => array.values.dtype(),
            Self::Matrix(entries) | Self::Edges(entries) => {
                entries.values.as_ref().map_or(DType::F64, Tensor::dtype)
            }
        }
    }
}

/// A sparse array with one axis, or more than two. Duplicates are kept.
#[derive(Debug, PartialEq)]
pub struct CooArray {
    pub shape: Vec<usize>,
    /// The ids along each axis, inside `shape`.
    pub coordinates: Vec<Ids>,
    pub values: Tensor<Dyn>,
}

/// A COO matrix: 0-based, inside the shape, in file order, with duplicates kept. The entries that a
/// symmetry implies follow the stored ones.
#[derive(Debug, PartialEq)]
pub struct Entries {
    pub shape: [usize; 2],
    /// Always has the same integer type as `columns`.
    pub rows: Ids,
    pub columns: Ids,
    /// `None` for a pattern matrix or an unweighted edge list.
    pub values: Option<Tensor<Dyn>>,
}

impl Entries {
    /// `ids` must lie inside `shape`.
    pub(super) fn new(shape: [usize; 2], ids: [Ids; 2], values: Option<Tensor<Dyn>>) -> Self {
        let needs_i64 = ids.iter().any(|ids| matches!(ids, Ids::I64(_)))
            || shape.iter().any(|&extent| i32::try_from(extent).is_err());
        let [mut rows, mut columns] = ids;
        if needs_i64 {
            rows.widen();
            columns.widen();
        }
        Self { shape, rows, columns, values }
    }
}
