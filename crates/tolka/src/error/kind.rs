//! Classifies errors by what a caller can do about them.

use std::io;

use tolka_text::LineError;

use super::{Error, TextError};

/// The class of an [`Error`]. It is the same whether the error concerns one line or a whole call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A text, a document, a token id or a tensor is malformed.
    InvalidInput,
    /// An input exceeds a length limit.
    InputTooLong,
    /// No model translates the requested or detected languages.
    UnsupportedLanguage,
    /// An option or a setting is invalid, or the model does not support it.
    InvalidOption,
    /// A model's files or graph are corrupt or unsupported, or its results are not finite.
    InvalidModel,
    /// A file or a stream cannot be read or written.
    Io(io::ErrorKind),
    /// A model is not in the local cache, and cannot be downloaded.
    Download,
    /// The host or the device has too little memory.
    OutOfMemory,
    /// The models do not fit in a catalog's memory budget.
    MemoryBudget,
    /// The device is missing, has failed, or cannot run an op.
    Device,
    /// The caller ended the work, through an [`OutputMeter`](crate::OutputMeter) or by interrupting a training.
    Aborted,
    /// The engine has stopped or cannot start its threads, or a callback has panicked.
    Internal,
}

impl Error {
    /// The class of this error, or of its cause if it has one.
    ///
    /// ```no_run
    /// use tolka::{ErrorKind, Translator};
    ///
    /// let translator = Translator::builder("google-t5/t5-small").to("de").raw(true).build()?;
    /// for result in translator.stream().over(["The house is small."]) {
    ///     match result {
    ///         Ok(translation) => println!("{}", translation.text),
    ///         Err(error) if error.kind() == ErrorKind::InputTooLong => eprintln!("skipped {error}"),
    ///         Err(error) => return Err(error),
    ///     }
    /// }
    /// # Ok::<(), tolka::Error>(())
    /// ```
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::File(cause) => classify_file_error(cause),
            Self::Model(cause) => classify_model_error(cause),
            Self::LanguagePairMismatch { cause, .. } => classify_model_error(cause),
            Self::Runtime(cause) => classify_runtime_error(cause),
            Self::Engine(cause) => classify_engine_error(cause),
            Self::Search(cause) => classify_search_error(cause),
            #[cfg(feature = "train")]
            Self::Training(cause) => classify_training_error(cause),
            Self::Line { reason, .. } => classify_text_error(reason),
            Self::Document { .. } | Self::Input { .. } => ErrorKind::InvalidInput,
            Self::Cache { cause, .. } => ErrorKind::Io(cause.kind()),
            Self::NoRoute { .. } => ErrorKind::UnsupportedLanguage,
            Self::Load { cause, .. } => cause.kind(),
            Self::ExceedsMemoryBudget { .. } | Self::MemoryBudgetInUse => ErrorKind::MemoryBudget,
            Self::OutputRejected(_) => ErrorKind::Aborted,
            Self::ModelNotFound { .. } | Self::Setting(_) => ErrorKind::InvalidOption,
        }
    }
}

fn classify_text_error(error: &TextError) -> ErrorKind {
    match error {
        TextError::Read(LineError::Io(cause)) => ErrorKind::Io(cause.kind()),
        TextError::Read(LineError::TooLong) | TextError::TooManyTokens { .. } | TextError::PrefixTooLong { .. } => {
            ErrorKind::InputTooLong
        }
        TextError::Read(_)
        | TextError::InvalidDocument(_)
        | TextError::TokenOutOfRange { .. }
        | TextError::MissingSources { .. }
        | TextError::FieldCountMismatch { .. }
        | TextError::NotAPair { .. }
        | TextError::TooManySeparators { .. }
        | TextError::PairNotSupported
        | TextError::MissingPrefixField => ErrorKind::InvalidInput,
        TextError::UnknownTokenInPrefix | TextError::MinOutputTooLong { .. } => ErrorKind::InvalidOption,
        TextError::DetectedLanguage { cause, .. } => cause.kind(),
        TextError::NonFiniteOutput => ErrorKind::InvalidModel,
        TextError::Engine(cause) => classify_engine_error(cause),
    }
}

fn classify_engine_error(error: &tolka_engine::Error) -> ErrorKind {
    use tolka_engine::Error;
    match error {
        Error::Runtime(cause) => classify_runtime_error(cause),
        Error::Request(cause) => cause.downcast_ref().map_or(ErrorKind::InvalidInput, classify_search_error),
        Error::ThreadSpawn { .. } | Error::CompletionCallbackPanicked | Error::Stopped => ErrorKind::Internal,
    }
}

fn classify_search_error(error: &tolka_search::Error) -> ErrorKind {
    match error {
        tolka_search::Error::TokenCallbackPanicked => ErrorKind::Internal,
        _ => ErrorKind::InvalidOption,
    }
}

fn classify_runtime_error(error: &tolka_runtime::Error) -> ErrorKind {
    use tolka_runtime::{Error, ErrorKind as RuntimeKind};
    match error.kind() {
        RuntimeKind::OutOfMemory => ErrorKind::OutOfMemory,
        RuntimeKind::Device | RuntimeKind::Unsupported => ErrorKind::Device,
        RuntimeKind::InvalidInput if matches!(error, Error::Binding(_)) => ErrorKind::InvalidInput,
        RuntimeKind::InvalidInput => ErrorKind::InvalidModel,
    }
}

fn classify_file_error(error: &tolka_formats::Error) -> ErrorKind {
    use tolka_formats::Error;
    match error {
        Error::NotFound(_) => ErrorKind::Io(io::ErrorKind::NotFound),
        Error::Io { cause, .. } => ErrorKind::Io(cause.kind()),
        Error::Download { .. } | Error::ModelNotFound { .. } | Error::NotCached { .. } => ErrorKind::Download,
        _ => ErrorKind::InvalidModel,
    }
}

fn classify_model_error(error: &tolka_models::Error) -> ErrorKind {
    use tolka_models::Error;
    match error {
        Error::File(cause) => classify_file_error(cause),
        Error::Language { .. } => ErrorKind::UnsupportedLanguage,
        Error::MissingTargetLanguage { .. } | Error::Request(_) => ErrorKind::InvalidOption,
        _ => ErrorKind::InvalidModel,
    }
}

#[cfg(feature = "train")]
fn classify_training_error(error: &tolka_train::Error) -> ErrorKind {
    use tolka_train::Error;
    match error {
        Error::File(cause) => classify_file_error(cause),
        Error::Model(cause) => classify_model_error(cause),
        Error::Runtime(cause) => classify_runtime_error(cause),
        Error::Vocabulary(_) | Error::Diverged { .. } => ErrorKind::InvalidModel,
        Error::Invalid { .. } | Error::Line { .. } | Error::LineCountMismatch(_) => ErrorKind::InvalidInput,
        Error::Interrupted => ErrorKind::Aborted,
        _ => ErrorKind::InvalidOption,
    }
}
