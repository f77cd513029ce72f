//! Conversion of the library's errors to Python exceptions.

use std::fmt::Display;

use kernels_spec::{DType, ExpressionError, NameError};
use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};

use crate::names::{get_dtype_name, translate_dtypes};

pub type Result<T> = std::result::Result<T, Error>;

/// A Python exception, which `?` also converts library errors to. Boxed to keep `Result` small.
pub struct Error(Box<PyErr>);

impl Error {
    #[cold]
    pub fn type_error(argument: &str, expected: impl Display, found: impl Display) -> Self {
        PyTypeError::new_err(format!("{argument}: expected {expected}, found {found}")).into()
    }

    /// `expected` describes the valid dtypes by their names in specs.
    #[cold]
    pub fn dtype_error(argument: &str, expected: &str, found: DType) -> Self {
        let expected = format!("dtype {}", translate_dtypes(expected));
        Self::type_error(argument, expected, get_dtype_name(found))
    }

    #[cold]
    pub fn value_error(argument: &str, expected: impl Display, found: impl Display) -> Self {
        PyValueError::new_err(format!("{argument}: expected {expected}, found {found}")).into()
    }
}

impl From<kernels::Error> for Error {
    #[cold]
    fn from(mut error: kernels::Error) -> Self {
        match &mut error {
            kernels::Error::Dtype { argument, expected, found } => {
                return Self::dtype_error(argument, expected, *found);
            }
            // The library writes `expected`, whereas `found` may be the user's text.
            kernels::Error::Shape { expected, .. }
            | kernels::Error::Invalid { expected, .. }
            | kernels::Error::Missing { expected, .. } => *expected = translate_dtypes(expected),
            _ => {}
        }
        let message = error.to_string();
        Self::from(match error {
            kernels::Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
            kernels::Error::Cuda(_) => PyRuntimeError::new_err(message),
            _ => PyValueError::new_err(message),
        })
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        kernels::Error::from(error).into()
    }
}

impl From<ExpressionError> for Error {
    /// Omits the span, since the formula was generated from the user's expression.
    fn from(error: ExpressionError) -> Self {
        kernels::Error::from(ExpressionError { span: None, ..error }).into()
    }
}

impl From<PyErr> for Error {
    #[cold]
    fn from(error: PyErr) -> Self {
        Self(error.into())
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        *error.0
    }
}

/// Returns the value that `choices` pairs with `name`.
#[inline]
pub fn parse_choice<T: Copy>(argument: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        NameError::unknown(argument, name, choices.iter().map(|choice| choice.0)).into()
    })
}

/// Converts a Python integer to `usize`, rejecting negative and oversized values.
pub fn parse_count(argument: &str, value: i128) -> Result<usize> {
    let expected = "a count from 0 up that fits in 64 bits";
    value.try_into().map_err(|_| Error::value_error(argument, expected, value))
}
