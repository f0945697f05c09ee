//! Admission control. Admitted requests run off the thread that serves the connections.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::budget::Reservation;
use crate::error::{ApiError, Result};
use crate::{ServerState, memory_estimates};

/// A request acquires one permit per this many bytes, so that the queue also bounds the waiting time.
pub const BYTES_PER_PERMIT: usize = 64 << 10;

/// The queue permits that one request holds.
struct QueuePermits(Arc<ServerState>, i64);

impl Drop for QueuePermits {
    fn drop(&mut self) {
        self.0.metrics.queue_permits.dec_by(self.1);
    }
}

impl ServerState {
    /// Runs `task`, for a request of `request_bytes`, on a dedicated thread, where it may block to parse, load a model
    /// and tokenize. Dropping the future drops `task`, which cancels it in the engine.
    pub async fn run_queued<T: Send + 'static>(
        self: &Arc<Self>,
        request_bytes: usize,
        reservation: &Reservation,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let permits = self.acquire_permits(request_bytes)?;
        reservation.reserve_input(memory_estimates::THREAD_BYTES)?;
        let (mut sender, response) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let task_result = Handle::current().block_on(async {
                tokio::select! { biased; () = sender.closed() => None, result = task => Some(result) }
            });
            // Release the permits before responding, since the client may send its next request immediately.
            drop(permits);
            task_result.map(|result| sender.send(result))
        });
        let timeout = self.settings.timeout;
        match tokio::time::timeout(timeout, response).await {
            Ok(response) => response.unwrap_or_else(|_| Err(ApiError::internal("a request's task panicked"))),
            Err(_) => {
                let message =
                    format!("the response was not ready within the limit of {timeout:?}; send less, or try later");
                Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message))
            }
        }
    }

    fn acquire_permits(self: &Arc<Self>, request_bytes: usize) -> Result<QueuePermits> {
        let max_permits = i64::from(self.settings.max_queue);
        // The cap ensures that any request of an allowed size fits an empty queue.
        let permit_count = (request_bytes.div_ceil(BYTES_PER_PERMIT).max(1) as i64).min(max_permits);
        let (used_count, permits) =
            (self.metrics.queue_permits.inc_by(permit_count), QueuePermits(self.clone(), permit_count));
        if used_count + permit_count > max_permits {
            return Err(ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("the queue of {max_permits} permits is full"),
            ));
        }
        Ok(permits)
    }
}
