use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// The name by which error messages refer to the options, in place of a file name.
pub(crate) const OPTIONS_SOURCE_NAME: &str = "the options";

/// The result type of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that prevents training from starting or continuing. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    File(#[from] tolka_formats::Error),
    #[error(transparent)]
    Model(#[from] tolka_models::Error),
    #[error(transparent)]
    Vocabulary(#[from] tolka_text::Error),
    #[error(transparent)]
    Runtime(#[from] tolka_runtime::Error),
    /// A file cannot be read or written, or is invalid as a whole.
    #[error("{}: {cause}", path.display())]
    Invalid { path: PathBuf, cause: String },
    /// A line of a corpus is invalid. `line` is 1-based.
    #[error("{}:{line}: {cause}", path.display())]
    Line { path: PathBuf, line: u64, cause: String },
    /// Parallel files differ in length. It holds the path and line count of each.
    #[error("parallel files must have the same number of lines, but {}", format_line_counts(.0))]
    LineCountMismatch(Vec<(PathBuf, u64)>),
    /// The option `key`, which is Marian's name for a field of the config, is invalid or conflicts with the model.
    #[error("{OPTIONS_SOURCE_NAME}: `{key}`: {cause}")]
    InvalidOption { key: &'static str, cause: String },
    /// The gradients or the weights are no longer finite.
    #[error(
        "training diverged at update {update}; the last good checkpoint is kept, if any; try a lower learning rate"
    )]
    Diverged { update: u64 },
    /// A stop was requested while training read the corpus or waited for a script.
    #[error("interrupted")]
    Interrupted,
    /// The settings are inconsistent, or a callback, script or other process failed.
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub(crate) fn invalid(path: &Path, cause: impl Display) -> Self {
        Self::Invalid { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn invalid_option(key: &'static str, cause: impl Display) -> Self {
        Self::InvalidOption { key, cause: cause.to_string() }
    }

    pub(crate) fn invalid_line(path: &Path, line: u64, cause: impl Display) -> Self {
        Self::Line { path: path.into(), line, cause: cause.to_string() }
    }
}

impl From<tolka_graph::Error> for Error {
    fn from(error: tolka_graph::Error) -> Self {
        Self::Runtime(error.into())
    }
}

impl From<tolka_runtime::BindingError> for Error {
    fn from(error: tolka_runtime::BindingError) -> Self {
        Self::Runtime(error.into())
    }
}

fn format_line_counts(files: &[(PathBuf, u64)]) -> String {
    files
        .iter()
        .map(|(path, line_count)| format!("{} has {line_count}", path.display()))
        .collect::<Vec<_>>()
        .join(" and ")
}

/// Adds the file path to an I/O error.
pub(crate) trait WithPath<T> {
    fn with_path(self, path: &Path) -> Result<T>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn with_path(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::invalid(path, cause))
    }
}
