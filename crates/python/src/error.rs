//! Maps each error to a Python exception type.

use std::io;

use pyo3::PyErr;
use pyo3::exceptions::{PyFloatingPointError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use tolka::{Error, ErrorKind, train};

/// An error that is not listed becomes a `ValueError`, since it is caused by a text, an option or a file's contents.
pub fn to_exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Io(kind) => io::Error::new(kind, message).into(),
        ErrorKind::Download => PyOSError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Device | ErrorKind::Internal => PyRuntimeError::new_err(message),
        _ if matches!(error, Error::Training(train::Error::Diverged { .. })) => PyFloatingPointError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}
