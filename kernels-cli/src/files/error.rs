//! File errors, with their path and line number.

use std::io;
use std::path::{Path, PathBuf};

/// A file that could not be read. Displays as `path:line: cause`.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct FileError {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

/// A [`FileError`] without its path.
pub(super) struct ParseError {
    pub line: Option<usize>,
    pub cause: String,
}

impl ParseError {
    pub fn new(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    pub fn on_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    pub fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), line: self.line, cause: self.cause }
    }
}

impl From<io::Error> for ParseError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::new("the file is truncated"),
            _ => Self::new(error),
        }
    }
}

impl From<kernels::Error> for ParseError {
    fn from(error: kernels::Error) -> Self {
        Self::new(error)
    }
}

/// Returns a [`ParseError`] with a formatted cause, on a line if one is given.
macro_rules! bail {
    (on $line:expr, $($cause:tt)+) => {
        return Err($crate::files::ParseError::new(format!($($cause)+)).on_line($line))
    };
    ($($cause:tt)+) => {
        return Err($crate::files::ParseError::new(format!($($cause)+)))
    };
}
pub(super) use bail;

/// Truncates, escapes and quotes `bytes` for an error message.
pub(super) fn quote_bytes(bytes: &[u8]) -> String {
    const MAX_QUOTED_BYTES: usize = 48;
    let prefix = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_QUOTED_BYTES)]);
    format!("{prefix:?}{}", if bytes.len() > MAX_QUOTED_BYTES { "..." } else { "" })
}
