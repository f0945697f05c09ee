//! The delays between retries, which are those of `huggingface_hub`'s `http_backoff`.

use std::time::Duration;

use super::request_error::{ErrorResponse, RequestError};

const DELAY_SECONDS: [u64; 5] = [1, 2, 4, 8, 8];
/// Twice the window of the hub's rate limits. A longer `Retry-After` fails the request.
const MAX_REQUESTED_DELAY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Backoff {
    retry_count: usize,
}

impl Backoff {
    /// The delay before the next retry, or `None` if the request must not be retried.
    pub fn next_delay(&mut self, failure: &RequestError) -> Option<Duration> {
        let &seconds = DELAY_SECONDS.get(self.retry_count).filter(|_| failure.is_transient())?;
        self.retry_count += 1;
        match *failure {
            // The header is rounded down to whole seconds.
            RequestError::Status(ErrorResponse { retry_after: Some(delay), .. }) => {
                (delay <= MAX_REQUESTED_DELAY).then(|| delay + Duration::from_secs(1))
            }
            _ => Some(Duration::from_secs(seconds)),
        }
    }
}
