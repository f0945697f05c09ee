//! Errors in loading or training a vocabulary.

use std::path::{Path, PathBuf};

/// An error in loading or training a vocabulary.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read as a vocabulary.
    #[error("{}{}: {kind}", file.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
    File {
        /// The file's name.
        file: PathBuf,
        /// The 1-based line number of the error, if it is known.
        line: Option<usize>,
        /// The cause.
        kind: ErrorKind,
    },
    /// The bytes are not what [`Vocabulary::to_bytes`](crate::Vocabulary::to_bytes) wrote.
    #[error("the stored vocabulary is corrupt or comes from another version")]
    Corrupt,
}

/// The cause of an [`Error::File`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A text file has another encoding.
    #[error("not valid UTF-8; save the vocabulary as UTF-8")]
    NotUtf8,
    /// The file violates its format.
    #[error("not a valid {format}: {reason}")]
    Malformed {
        /// The expected format.
        format: &'static str,
        /// The violation.
        reason: String,
    },
    /// The file is valid, but uses the named feature.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// A required token is absent.
    #[error("the vocabulary has no {0} token")]
    MissingToken(String),
    /// A token occurs twice where that would shift or confuse the ids.
    #[error("the token {0:?} occurs twice")]
    DuplicateToken(String),
    /// The training text cannot produce the requested vocabulary.
    #[error("cannot train a vocabulary on the text: {0}")]
    Training(String),
    /// A token id exceeds the maximum vocabulary size.
    #[error("the id {id} is too large; ids must be below {limit}")]
    IdTooLarge {
        /// The id.
        id: u32,
        /// The maximum vocabulary size.
        limit: u32,
    },
}

impl ErrorKind {
    pub(crate) fn malformed(format: &'static str, reason: impl ToString) -> Self {
        Self::Malformed { format, reason: reason.to_string() }
    }

    pub(crate) fn in_file(self, file: &Path) -> Error {
        Error::File { file: file.into(), line: None, kind: self }
    }

    pub(crate) fn at_line(self, file: &Path, line: usize) -> Error {
        Error::File { file: file.into(), line: Some(line), kind: self }
    }
}

/// A parse error in a document or a glossary.
#[derive(Debug, thiserror::Error)]
#[error("{}{reason}", if *line > 0 { format!("line {line}: ") } else { String::new() })]
pub struct DocumentError {
    /// The 1-based line number, or 0 if the error concerns the whole file.
    pub line: usize,
    /// The cause.
    pub reason: String,
}

impl DocumentError {
    /// Creates an error on the line that has byte `offset` of `source`.
    pub fn at_offset(source: &str, offset: usize, reason: impl Into<String>) -> Self {
        let line = 1 + source.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Self { line, reason: reason.into() }
    }

    /// Creates an error that concerns the whole file.
    pub fn without_line(reason: impl Into<String>) -> Self {
        Self { line: 0, reason: reason.into() }
    }
}
