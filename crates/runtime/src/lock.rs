use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` and ignores poisoning. The guarded data must stay consistent if a thread panics.
///
/// Mutex implementations without poisoning keep their waiters in a global table, which a forked child could not use.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
