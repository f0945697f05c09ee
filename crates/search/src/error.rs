use std::sync::Arc;

use tolka_generation::ConfigError;
use tolka_graph::Type;

/// The reason why a search request is invalid or has failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    InvalidConfig(#[from] ConfigError),
    #[error("prompt_tokens must not be empty")]
    EmptyPrompt,
    #[error("the target to score must not be empty")]
    EmptyTarget,
    #[error("max_length ({max_length}) must exceed the prefix length ({prefix_length})")]
    PrefixTooLong { prefix_length: usize, max_length: usize },
    #[error("the model takes {expected} encoder inputs, not {actual}")]
    EncoderInputCount { expected: usize, actual: usize },
    #[error("encoder input {index} must be {expected}, not {actual}")]
    EncoderInputType { index: usize, expected: Type, actual: Type },
    #[error("token id {id} is out of range: the vocabulary has {vocab_size} tokens")]
    TokenOutOfRange { id: u32, vocab_size: usize },
    #[error("this model gives no alignments")]
    AlignmentUnsupported,
    #[error("no token can be selected: all are banned, or the model's weights are corrupt")]
    NoCandidates,
    #[error("the token callback panicked")]
    TokenCallbackPanicked,
}

impl From<Error> for tolka_engine::Error {
    fn from(error: Error) -> Self {
        Self::Request(Arc::new(error))
    }
}

/// The result of a search.
pub type Result<T, E = Error> = std::result::Result<T, E>;
