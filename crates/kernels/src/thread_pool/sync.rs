//! The synchronization primitives of the thread pool, which the model checker replaces.

pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
pub use std::sync::{Condvar, Mutex, MutexGuard};
pub use std::thread;
use std::time::{Duration, Instant};

/// How long a thread spins before it parks. It exceeds the gaps between the jobs of a decoding step, and between
/// back-to-back requests from one client.
const SPIN_TIMEOUT: Duration = Duration::from_micros(250);

/// Calls `poll` until it returns a value, for at most [`SPIN_TIMEOUT`]. After `yield_delay` the thread yields between
/// polls, and passes `true` to `poll`.
pub fn spin_until<T>(yield_delay: Option<Duration>, poll: impl Fn(bool) -> Option<T>) -> Option<T> {
    let (mut start, mut is_yielding) = (None, false);
    loop {
        for _ in 0..32 {
            if let Some(value) = poll(is_yielding) {
                return Some(value);
            }
            std::hint::spin_loop();
        }
        let elapsed = start.get_or_insert_with(Instant::now).elapsed();
        if elapsed > SPIN_TIMEOUT {
            return None;
        }
        is_yielding = yield_delay.is_some_and(|delay| elapsed > delay);
        if is_yielding {
            thread::yield_now();
        }
    }
}
