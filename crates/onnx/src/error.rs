use tolka_graph::{SizeMismatch, TypeError};

/// The reason why part of a model cannot be imported.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(transparent)]
    Graph(#[from] tolka_graph::Error),
    #[error(transparent)]
    Type(#[from] TypeError),
    #[error(transparent)]
    TensorSize(#[from] SizeMismatch),
    #[error(transparent)]
    File(#[from] tolka_formats::Error),
    /// An operator has a mode or another enumerated attribute that the importer does not know.
    #[error("unknown {attribute} `{value}`")]
    UnknownValue { attribute: &'static str, value: String },
    /// The model violates the specification, or exceeds a limit.
    #[error("{0}")]
    Invalid(String),
    /// An error within the node, input or tensor that `location` describes.
    #[error("{location}: {cause}")]
    Located { location: String, cause: Box<Self> },
}

impl ImportError {
    pub fn unknown_value(attribute: &'static str, value: impl Into<String>) -> Self {
        Self::UnknownValue { attribute, value: value.into() }
    }

    pub fn with_location(self, location: String) -> Self {
        Self::Located { location, cause: Box::new(self) }
    }
}

impl From<String> for ImportError {
    fn from(reason: String) -> Self {
        Self::Invalid(reason)
    }
}

impl From<&str> for ImportError {
    fn from(reason: &str) -> Self {
        Self::Invalid(reason.into())
    }
}
