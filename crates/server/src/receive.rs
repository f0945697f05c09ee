//! Receives request bodies and WebSocket messages within the size, time and memory limits.

use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};

use crate::ServerState;
use crate::budget::Reservation;
use crate::error::{ApiError, Result};
use crate::listener::SHUTDOWN_GRACE_PERIOD;
use crate::queue::BYTES_PER_PERMIT;

/// How long the remainder of a rejected body is drained. A client that is disconnected while it writes never sees the
/// response.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The buffer of a body or a WebSocket message that is being received.
///
/// Buffers hold no queue permits, or slow clients could fill the queue. Their total size has the same limit as the
/// queue's.
pub struct ReceiveBuffer<'a> {
    state: &'a ServerState,
    reservation: &'a Reservation,
    max_bytes: usize,
    bytes: Vec<u8>,
}

impl<'a> ReceiveBuffer<'a> {
    pub fn new(state: &'a ServerState, max_bytes: usize, reservation: &'a Reservation) -> Self {
        Self { state, reservation, max_bytes, bytes: Vec::new() }
    }

    /// Fails if `additional_bytes` would exceed the size limit.
    pub fn check_size(&self, additional_bytes: u64) -> Result<()> {
        if (self.bytes.len() as u64).saturating_add(additional_bytes) <= self.max_bytes as u64 {
            return Ok(());
        }
        let message = format!("the request exceeds the limit of {} bytes", self.max_bytes);
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message))
    }

    pub fn append(&mut self, data: &[u8]) -> Result<()> {
        self.check_size(data.len() as u64)?;
        self.reservation.reserve_input(data.len())?;
        self.bytes.extend_from_slice(data);
        let total_bytes = self.state.receiving_bytes.fetch_add(data.len(), Ordering::Relaxed) + data.len();
        let max_total_bytes = (self.state.settings.max_queue as usize).saturating_mul(BYTES_PER_PERMIT);
        if total_bytes > max_total_bytes.max(self.max_bytes) && self.bytes.len() > BYTES_PER_PERMIT {
            return Err(ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many large bodies are being received at once",
            ));
        }
        Ok(())
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.state.receiving_bytes.fetch_sub(self.bytes.len(), Ordering::Relaxed);
        self.bytes.shrink_to_fit();
        std::mem::take(&mut self.bytes)
    }
}

impl Drop for ReceiveBuffer<'_> {
    fn drop(&mut self) {
        self.state.receiving_bytes.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

impl ServerState {
    /// Reads the complete `body`, of at most `max_bytes`, and charges it to `reservation`.
    pub async fn receive_body(&self, mut body: Body, max_bytes: usize, reservation: &Reservation) -> Result<Bytes> {
        let mut shutdown = self.shutdown.subscribe();
        let shutdown_deadline = async {
            drop(shutdown.wait_for(|&is_stopping| is_stopping).await);
            sleep(SHUTDOWN_GRACE_PERIOD).await;
        };
        let read_future =
            timeout(self.settings.timeout, read_body(&mut body, ReceiveBuffer::new(self, max_bytes, reservation)));
        let result = tokio::select! {
            result = read_future => result.map_err(|_| self.create_receive_timeout_error())?,
            () = shutdown_deadline => {
                return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping"));
            }
        };
        if result.is_err() {
            reservation.release();
            let _ = timeout(DRAIN_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
        }
        result
    }

    pub fn create_receive_timeout_error(&self) -> ApiError {
        let message = format!("the request did not arrive within {:?}", self.settings.timeout);
        ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
    }
}

async fn read_body(body: &mut Body, mut buffer: ReceiveBuffer<'_>) -> Result<Bytes> {
    buffer.check_size(body.size_hint().lower())?;
    while let Some(frame) = body.frame().await {
        buffer.append(&frame.map_err(ApiError::bad_request)?.into_data().unwrap_or_default())?;
    }
    Ok(buffer.into_bytes().into())
}
