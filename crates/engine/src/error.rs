use std::io;
use std::sync::Arc;

/// The reason why a request failed.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    /// The error is shared, because one failed run fails every request in its batch.
    #[error(transparent)]
    Runtime(Arc<tolka_runtime::Error>),
    /// Only this request failed, for example on an invalid parameter. The cause can be downcast to the error type of
    /// the crate that defines the request.
    #[error("{0}")]
    Request(Arc<dyn std::error::Error + Send + Sync>),
    #[error("cannot start {thread_count} threads: {cause}")]
    ThreadSpawn { thread_count: usize, cause: Arc<io::Error> },
    #[error("the completion callback panicked")]
    CompletionCallbackPanicked,
    #[error("the engine stopped before the request completed")]
    Stopped,
}

impl<E: Into<tolka_runtime::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Runtime(Arc::new(error.into()))
    }
}

/// The result of a request.
pub type Result<T, E = Error> = std::result::Result<T, E>;
