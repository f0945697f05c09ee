//! A single memory budget for all client-driven allocations: connections, bodies, processing, responses and files.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tolka::OutputMeter;

use crate::error::{ApiError, Result};

/// A reservation up to this size may use the whole budget, so that large requests never lock out short ones.
const SMALL_RESERVATION_BYTES: usize = 1 << 20;
/// The percentage of the budget up to which a large request is admitted.
const ADMISSION_PERCENT: usize = 70;
/// The percentage up to which its output may grow. It is higher, so that new requests are rejected before running ones.
const OUTPUT_PERCENT: usize = 85;

pub struct MemoryBudget {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
}

/// Bytes that count against the budget until this is dropped.
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    bytes: AtomicUsize,
}

impl MemoryBudget {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: AtomicUsize::new(0) })
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub fn get_used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// Creates a reservation of `initial_bytes`, even beyond the limit. Another limit must bound their total.
    pub fn create_reservation(self: &Arc<Self>, initial_bytes: usize) -> Arc<Reservation> {
        self.used_bytes.fetch_add(initial_bytes, Relaxed);
        Arc::new(Reservation { budget: self.clone(), bytes: AtomicUsize::new(initial_bytes) })
    }
}

impl Reservation {
    /// Reserves `bytes` for input, or for work that has not started.
    pub fn reserve_input(&self, bytes: usize) -> Result<()> {
        self.grow(bytes, ADMISSION_PERCENT)
    }

    /// Reserves `bytes` for the output of running work.
    pub fn reserve_output(&self, bytes: usize) -> Result<()> {
        self.grow(bytes, OUTPUT_PERCENT)
    }

    fn grow(&self, bytes: usize, max_percent: usize) -> Result<()> {
        let MemoryBudget { limit_bytes, used_bytes } = &*self.budget;
        let own_bytes = self.bytes.load(Relaxed).saturating_add(bytes);
        let max_bytes =
            if own_bytes <= SMALL_RESERVATION_BYTES { *limit_bytes } else { limit_bytes / 100 * max_percent };
        // The margin covers the request's own connection, so that an idle server never returns 429.
        if own_bytes > max_bytes.saturating_sub(SMALL_RESERVATION_BYTES).max(SMALL_RESERVATION_BYTES) {
            let message = format!(
                "the request and its response need more than {} MB of memory; \
                 send less text or ask for fewer alternatives",
                max_bytes / 1_000_000
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        if used_bytes.fetch_add(bytes, Relaxed) + bytes > max_bytes {
            used_bytes.fetch_sub(bytes, Relaxed);
            let message = format!("other requests are using the memory budget of {} MB", limit_bytes / 1_000_000);
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Returns a meter that reserves the outputs of a translation.
    pub fn create_output_meter(self: &Arc<Self>) -> OutputMeter {
        let reservation = self.clone();
        OutputMeter::new(move |bytes| Ok(reservation.reserve_output(bytes)?))
    }

    /// Releases all reserved bytes.
    pub fn release(&self) {
        self.budget.used_bytes.fetch_sub(self.bytes.swap(0, Relaxed), Relaxed);
    }

    /// Makes `data` count against the budget until its last clone is dropped, for example when it has been sent.
    ///
    /// This reservation already covers `data`, so those bytes are transferred instead of reserved again.
    pub fn transfer_to(&self, data: Bytes) -> Bytes {
        struct ReservedBytes(Bytes, #[expect(dead_code, reason = "it is held until the drop")] Arc<Reservation>);

        impl AsRef<[u8]> for ReservedBytes {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        let own_bytes = self.bytes.swap(0, Relaxed);
        let moved_bytes = own_bytes.min(data.len());
        self.bytes.fetch_add(own_bytes - moved_bytes, Relaxed);
        let reservation = self.budget.create_reservation(data.len() - moved_bytes);
        reservation.bytes.fetch_add(moved_bytes, Relaxed);
        Bytes::from_owner(ReservedBytes(data, reservation))
    }

    /// Serializes `value` as a JSON response, and reserves its bytes as they are written.
    pub fn serialize_json(&self, value: &impl Serialize) -> Result<Response> {
        let mut buffer = OutputBuffer::new(self);
        serde_json::to_writer(&mut buffer, value).map_err(io::Error::from)?;
        Ok(([(header::CONTENT_TYPE, "application/json")], buffer.into_bytes()).into_response())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}

/// A growing buffer whose writes fail with an [`ApiError`] when the budget is exhausted.
pub struct OutputBuffer<'a> {
    bytes: Vec<u8>,
    reserved_bytes: usize,
    reservation: &'a Reservation,
}

impl<'a> OutputBuffer<'a> {
    pub fn new(reservation: &'a Reservation) -> Self {
        Self { bytes: Vec::new(), reserved_bytes: 0, reservation }
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes.into_boxed_slice().into()
    }
}

impl Write for OutputBuffer<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        const RESERVATION_STEP_BYTES: usize = 4096;
        let required_bytes = self.bytes.len() + data.len();
        if required_bytes > self.reserved_bytes {
            let growth = (required_bytes - self.reserved_bytes).next_multiple_of(RESERVATION_STEP_BYTES);
            self.reservation.reserve_output(growth).map_err(io::Error::other)?;
            self.reserved_bytes += growth;
        }
        self.bytes.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
