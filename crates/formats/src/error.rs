use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// The result of reading, writing or fetching a model's files.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, displayed as one line that names the file or model and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The path does not exist.
    #[error("{}: no such file or directory", .0.display())]
    NotFound(PathBuf),
    /// Reading or writing a file failed with an operating system error.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
    /// A file is corrupt, or does not have the expected format.
    #[error("{}: {cause}", path.display())]
    Invalid {
        /// The file. For a zip entry, this is the zip's path joined with the entry's name.
        path: PathBuf,
        /// The description of the error.
        cause: String,
    },
    /// The hub has no repository of this name. It sends the same response for a private one if there is no token.
    #[error("{model}: {cause}")]
    ModelNotFound {
        /// The model's name.
        model: String,
        /// The hub's response, and what to check.
        cause: String,
    },
    /// `HF_HUB_OFFLINE` is set, and the cache lacks the model or some of its files.
    #[error("{model}: {cause}")]
    NotCached {
        /// The model's name.
        model: String,
        /// The description of the missing files.
        cause: String,
    },
    /// A download from the hub failed for another reason.
    #[error("{model}: {cause}")]
    Download {
        /// The model's name.
        model: String,
        /// The description of the error.
        cause: String,
    },
}

impl Error {
    /// Creates an [`Error::Invalid`] for the file at `path`.
    pub fn invalid(path: &Path, cause: impl Display) -> Self {
        // `cause` may quote names from the file, which can contain line breaks or terminal escape sequences.
        Self::Invalid { path: path.into(), cause: cause.to_string().replace(char::is_control, " ") }
    }
}

/// Adds the file's path to an I/O error.
pub trait WithPath<T> {
    /// Converts the error into one that names `path`.
    fn with_path(self, path: &Path) -> Result<T>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn with_path(self, path: &Path) -> Result<T> {
        self.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::NotFound(path.into()),
            _ => Error::Io { path: path.into(), cause },
        })
    }
}
