//! Errors from opening or using a model.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The result of opening or building a model.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, displayed as one line that names the file or language and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file is missing or corrupt.
    #[error(transparent)]
    File(#[from] tolka_formats::Error),
    /// A vocabulary is corrupt.
    #[error(transparent)]
    Vocabulary(#[from] tolka_text::Error),
    /// A file parses, but its contents are invalid or inconsistent with the other files.
    #[error("{}: {cause}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A file enables a feature that would change the results and that tolka does not implement.
    #[error("{}: {feature} is not supported", path.display())]
    Unsupported {
        /// The file.
        path: PathBuf,
        /// The unsupported feature.
        feature: String,
    },
    /// The model does not support the requested language.
    #[error("the model does not translate {request}; it translates {supported}")]
    Language {
        /// Such as `to "xx"`.
        request: String,
        /// The supported languages.
        supported: String,
    },
    /// The model has several target languages and none was requested.
    #[error("choose a target language; the model translates {supported}")]
    MissingTargetLanguage {
        /// The supported languages.
        supported: String,
    },
    /// The request is invalid, regardless of the model's files.
    #[error("{0}")]
    Request(String),
    /// An op rejected the inputs that a layer passed to it.
    #[error(transparent)]
    Graph(#[from] tolka_graph::Error),
}

impl Error {
    pub(crate) fn invalid(path: &Path, cause: impl Display) -> Self {
        Self::Invalid { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn unsupported(path: &Path, feature: impl Display) -> Self {
        Self::Unsupported { path: path.into(), feature: feature.to_string() }
    }
}
