//! The error type of all calls.

use kernels_spec::{DType, ExpressionError, Key, NameError};

/// The result of any call.
pub type Result<T> = std::result::Result<T, Error>;

/// The reason that a call failed. Arguments are validated before any output is written.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// An array has the wrong shape.
    #[error("{argument}: expected {expected}, found shape {found:?}")]
    Shape { argument: &'static str, expected: String, found: Vec<usize> },

    /// A slice has the wrong length.
    #[error("{argument}: expected {expected} elements, found {found}")]
    Length { argument: &'static str, expected: usize, found: usize },

    /// An index is out of range.
    #[error("{argument}[{position}]: expected an index in 0..{bound}, found {found}")]
    Index { argument: &'static str, position: usize, bound: usize, found: i128 },

    /// The operation does not support this dtype.
    #[error("{argument}: expected dtype {expected}, found {found}")]
    Dtype { argument: &'static str, expected: &'static str, found: DType },

    /// An argument has an invalid value that no other variant covers.
    #[error("{argument}: expected {expected}, found {found}")]
    Invalid { argument: &'static str, expected: String, found: String },

    /// A required argument, or a required part of one, was not given.
    #[error("{argument}: missing {expected}")]
    Missing { argument: &'static str, expected: String },

    /// The operation does not support a feature of its arguments.
    #[error("{operation} does not support {feature}")]
    Unsupported { operation: &'static str, feature: &'static str },

    /// [`set_pool`](crate::set_pool) was called twice.
    #[error("`set_pool` was already called in this process")]
    PoolAlreadySet,

    /// A count exceeds a documented limit.
    #[error("{argument}: expected at most {limit}, found {found}")]
    Limit { argument: &'static str, limit: usize, found: usize },

    /// An array is too large to allocate.
    #[error("cannot allocate an array of shape {shape:?}")]
    OutOfMemory { shape: Vec<usize> },

    /// [`Path::Specialized`](crate::Path::Specialized) was forced, but no specialization supports
    /// the call.
    #[error("no specialization serves `{key}`: {reason}")]
    NotSpecialized { key: Key, reason: &'static str },

    /// The CUDA driver or compiler is missing, or has failed.
    #[error("CUDA: {0}")]
    Cuda(String),

    /// An expression is invalid, or a formula does not parse.
    #[error(transparent)]
    Expression(#[from] ExpressionError),

    /// A name or value is unknown, or the values do not form a valid tuple.
    #[error(transparent)]
    Name(#[from] NameError),
}

impl Error {
    #[cold]
    pub(crate) fn shape(argument: &'static str, expected: impl ToString, found: &[usize]) -> Self {
        Self::Shape { argument, expected: expected.to_string(), found: found.to_vec() }
    }

    #[cold]
    pub(crate) fn invalid(
        argument: &'static str,
        expected: impl ToString,
        found: impl ToString,
    ) -> Self {
        Self::Invalid { argument, expected: expected.to_string(), found: found.to_string() }
    }

    pub(crate) fn check_length(
        argument: &'static str,
        expected: usize,
        found: usize,
    ) -> Result<()> {
        if expected == found { Ok(()) } else { Err(Self::Length { argument, expected, found }) }
    }

    #[inline]
    pub(crate) fn check_dtype(argument: &'static str, expected: DType, found: DType) -> Result<()> {
        if expected == found {
            Ok(())
        } else {
            Err(Self::Dtype { argument, expected: expected.name(), found })
        }
    }

    pub(crate) fn check_shape(
        argument: &'static str,
        expected: &[usize],
        found: &[usize],
    ) -> Result<()> {
        // Compares element by element: for so few axes, a `memcmp` call costs more.
        if expected.iter().eq(found) {
            return Ok(());
        }
        Err(Self::shape(argument, format!("shape {expected:?}"), found))
    }
}
