//! The error types of this crate.

mod kind;
mod text;

use std::io;
use std::path::PathBuf;

pub use self::kind::ErrorKind;
pub(crate) use self::text::AtLine;
pub use self::text::TextError;

/// The errors of this crate. Each message includes its cause, and [`kind`](Self::kind) classifies it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    File(#[from] tolka_formats::Error),
    #[error(transparent)]
    Model(#[from] tolka_models::Error),
    #[error(transparent)]
    Runtime(#[from] tolka_runtime::Error),
    #[error(transparent)]
    Engine(#[from] tolka_engine::Error),
    #[error(transparent)]
    Search(#[from] tolka_search::Error),
    #[cfg(feature = "train")]
    #[error(transparent)]
    Training(#[from] tolka_train::Error),
    /// One text of a call, or one line of a stream or a document, has failed. `line` is 1-based.
    #[error("line {line}: {reason}")]
    Line { line: usize, reason: TextError },
    /// The [`SourceFile`](crate::SourceFile) called `name` is corrupt, too large, or of an unsupported type.
    #[error("{name}: {cause}")]
    Document { name: String, cause: tolka_text::DocumentError },
    /// A graph input was rejected. `inputs` lists the expected names and types.
    #[error("input {name:?} {reason}; the graph takes {inputs}")]
    Input { name: String, reason: String, inputs: String },
    #[error("{}: {cause}", path.display())]
    Cache { path: PathBuf, cause: io::Error },
    /// A catalog has no model of this name.
    #[error("{name:?} is not among the models, which are {available}")]
    ModelNotFound { name: String, available: String },
    /// No model of a catalog, and no pair of its models, translates between these languages.
    #[error(
        "no model translates{}{}{hint}",
        format_language("from", from.as_deref()),
        format_language("to", to.as_deref())
    )]
    NoRoute { from: Option<String>, to: Option<String>, hint: String },
    /// The requested languages differ from the pair at the end of a model's name.
    #[error("{cause}, according to its name; FROM:TO={model} declares another pair")]
    LanguagePairMismatch { model: String, cause: Box<tolka_models::Error> },
    /// One of a catalog's models could not be loaded.
    #[error("cannot load {name}: {cause}")]
    Load { name: String, cause: Box<Self> },
    /// The models of one call exceed a catalog's memory budget, even with no other model loaded.
    #[error(
        "this needs {} MB for its models, and the memory budget is {} MB",
        required_bytes.div_ceil(1_000_000),
        budget_bytes / 1_000_000
    )]
    ExceedsMemoryBudget { required_bytes: usize, budget_bytes: usize },
    /// No model could be evicted in time. A retry may succeed.
    #[error("the memory budget is exhausted by models that are in use")]
    MemoryBudgetInUse,
    /// The error that an [`OutputMeter`](crate::OutputMeter) returned.
    #[error(transparent)]
    OutputRejected(Box<dyn std::error::Error + Send + Sync>),
    /// An option or a builder setting is invalid.
    #[error("{0}")]
    Setting(String),
}

fn format_language(preposition: &str, code: Option<&str>) -> String {
    code.map(|code| format!(" {preposition} {code:?}")).unwrap_or_default()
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

impl From<tolka_graph::RegistryError> for Error {
    fn from(error: tolka_graph::RegistryError) -> Self {
        Self::Setting(error.to_string())
    }
}

/// The result type of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;
