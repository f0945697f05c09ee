//! The errors that concern one text or line.

use tolka_text::LineError;

use super::{Error, Result};

/// The reason why one text or line has failed, in an [`Error::Line`]. [`Error::kind`] classifies it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum TextError {
    /// The line could not be read from its stream.
    #[error(transparent)]
    Read(#[from] LineError),
    /// The text violates its [`Format`](crate::Format). The value describes the violation.
    #[error("{0}")]
    InvalidDocument(String),
    /// The text exceeds the model's position limit. With `can_split`, its parts could be processed separately.
    #[error(
        "it has {token_count} tokens, and the limit is {max_tokens}; {} it, or ask to truncate",
        if *can_split { "split" } else { "shorten" }
    )]
    TooManyTokens { token_count: usize, max_tokens: usize, can_split: bool },
    #[error("token id {id} is out of range: the vocabulary has {vocab_size} tokens; pass text or this model's ids")]
    TokenOutOfRange { id: u32, vocab_size: usize },
    #[error("the model takes {source_count} sources, separated by tabs")]
    MissingSources { source_count: usize },
    #[error("it needs {expected} fields separated by tabs, not {actual}")]
    FieldCountMismatch { expected: usize, actual: usize },
    #[error("a pair needs 1 tab, but it has {tab_count}")]
    NotAPair { tab_count: usize },
    #[error("it has {separator_count} tabs, but a text has none and a pair has 1")]
    TooManySeparators { separator_count: usize },
    #[error("it is a pair, but the model reads single texts")]
    PairNotSupported,
    #[error("it has no tab before a prefix")]
    MissingPrefixField,
    #[error("the prefix has characters or words that the model's vocabulary lacks")]
    UnknownTokenInPrefix,
    #[error("its prefix has {token_count} tokens, and the output may have {max_output}")]
    PrefixTooLong { token_count: usize, max_output: usize },
    #[error("the minimum output length ({min_output}) exceeds the {available_positions} available positions")]
    MinOutputTooLong { min_output: usize, available_positions: usize },
    /// A catalog detected `language`, and cannot translate from it.
    #[error("it seems to be in {language}, and {cause}")]
    DetectedLanguage { language: String, cause: Box<Error> },
    #[error("the model's output contains NaN or infinity")]
    NonFiniteOutput,
    /// The engine rejected or failed a request of the text, for example because the device is out of memory.
    #[error(transparent)]
    Engine(#[from] tolka_engine::Error),
}

impl From<tolka_runtime::Error> for TextError {
    fn from(error: tolka_runtime::Error) -> Self {
        Self::Engine(error.into())
    }
}

/// Attributes an error to one text or line.
pub(crate) trait AtLine<T> {
    /// Wraps the error in an [`Error::Line`] with the 1-based number `line`.
    fn at_line(self, line: usize) -> Result<T>;
}

impl<T, E: Into<TextError>> AtLine<T> for Result<T, E> {
    fn at_line(self, line: usize) -> Result<T> {
        self.map_err(|reason| Error::Line { line, reason: reason.into() })
    }
}
