//! Accounts for the memory of each client's requests and unread results.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The memory that a typical request counts as while it is in flight, in bytes.
pub const REQUEST_BYTES: usize = 1024;

/// The bytes that one client has in flight.
pub(crate) struct ClientUsage {
    bytes: AtomicUsize,
    /// The number of the engine's clients that have bytes in flight.
    active_client_count: Arc<AtomicUsize>,
}

impl ClientUsage {
    pub fn new(active_client_count: Arc<AtomicUsize>) -> Self {
        Self { bytes: AtomicUsize::new(0), active_client_count }
    }

    pub fn get_bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The number of clients that share the engine's backlog, including this one.
    pub fn count_sharing_clients(&self) -> usize {
        (self.active_client_count.load(Relaxed) + usize::from(self.get_bytes() == 0)).max(1)
    }
}

/// Bytes that count against the [window](crate::Client::get_window_bytes) of a client until the permit is dropped.
pub struct Permit {
    usage: Arc<ClientUsage>,
    bytes: usize,
}

impl Permit {
    pub(crate) fn new(usage: Arc<ClientUsage>) -> Self {
        Self { usage, bytes: 0 }
    }

    /// The current size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds `bytes`. It never blocks: the holder decides when to wait for results.
    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        if bytes > 0 && self.usage.bytes.fetch_add(bytes, Relaxed) == 0 {
            self.usage.active_client_count.fetch_add(1, Relaxed);
        }
    }

    /// Releases `bytes`, which must not exceed the current size.
    pub fn shrink(&mut self, bytes: usize) {
        self.bytes -= bytes;
        if bytes > 0 && self.usage.bytes.fetch_sub(bytes, Relaxed) == bytes {
            self.usage.active_client_count.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}
