//! Loom's versions of the thread pool's synchronization primitives.

use std::sync::atomic::Ordering;
use std::time::Duration;

pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
pub use loom::sync::{Condvar, Mutex, MutexGuard};
pub use loom::thread;

/// Stores with a swap. Loom does not order a plain store and a concurrent `fetch_add`, so its loads could alternate
/// between their two values forever, which the memory model forbids.
#[derive(Default)]
pub struct AtomicU64(loom::sync::atomic::AtomicU64);

impl AtomicU64 {
    pub fn load(&self, ordering: Ordering) -> u64 {
        self.0.load(ordering)
    }

    pub fn store(&self, value: u64, ordering: Ordering) {
        self.0.swap(value, ordering);
    }

    pub fn fetch_add(&self, value: u64, ordering: Ordering) -> u64 {
        self.0.fetch_add(value, ordering)
    }
}

/// Times out after one poll. Loom also schedules that poll later, which covers a longer spin.
pub fn spin_until<T>(yield_delay: Option<Duration>, poll: impl Fn(bool) -> Option<T>) -> Option<T> {
    poll(yield_delay.is_some())
}
