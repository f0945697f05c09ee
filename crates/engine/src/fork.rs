//! Lets a loaded model work in a forked child, which has the parent's memory but none of its other threads.
//!
//! Values that own threads are stored in a [`PerProcess`], so the child starts its own threads and shares the weights.
//! That suffices if the parent was idle. A busy parent may hold a lock or be initializing a lazy table, which would
//! stay locked forever in the child. Such work holds a [`ForkGuard`], and a program that forks calls [`prepare_fork`]
//! to wait until no guard is held.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{mem, process, thread};

/// The maximum time that a fork and a guard wait for each other. Without a timeout, a guard holder that waits for
/// something else that the fork blocks would deadlock.
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// API calls may wait for engines, so a fork lets them finish before it pauses the engine steps.
static BARRIERS: [ForkBarrier; 2] =
    [const { ForkBarrier { guard_count: AtomicUsize::new(0), fork_count: AtomicUsize::new(0) } }; 2];
const CALL_BARRIER_INDEX: usize = 0;
const STEP_BARRIER_INDEX: usize = 1;

thread_local! {
    static HOLDS_GUARD: Cell<bool> = const { Cell::new(false) };
}

/// It uses counters instead of a lock, whose wait list would refer to threads that the child does not have.
struct ForkBarrier {
    guard_count: AtomicUsize,
    fork_count: AtomicUsize,
}

/// Blocks [`prepare_fork`] while it is held, so it should be short-lived. It is not `Send`, and its thread must not
/// fork while holding it.
#[must_use]
pub struct ForkGuard {
    /// `None` for a nested guard.
    barrier: Option<&'static ForkBarrier>,
    _thread: PhantomData<*const ()>,
}

impl ForkGuard {
    /// Acquires a guard, after waiting for any fork in progress.
    pub fn acquire() -> Self {
        Self::acquire_at(&BARRIERS[CALL_BARRIER_INDEX])
    }

    /// Like [`acquire`](Self::acquire), for one step of an engine.
    pub(crate) fn acquire_for_step() -> Self {
        Self::acquire_at(&BARRIERS[STEP_BARRIER_INDEX])
    }

    fn acquire_at(barrier: &'static ForkBarrier) -> Self {
        let barrier = (!HOLDS_GUARD.replace(true)).then_some(barrier);
        if let Some(ForkBarrier { guard_count, fork_count }) = barrier {
            let mut is_within_timeout = true;
            guard_count.fetch_add(1, SeqCst);
            while is_within_timeout && fork_count.load(SeqCst) > 0 {
                guard_count.fetch_sub(1, SeqCst);
                is_within_timeout = wait_for_zero(fork_count);
                guard_count.fetch_add(1, SeqCst);
            }
        }
        Self { barrier, _thread: PhantomData }
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        if let Some(barrier) = self.barrier {
            HOLDS_GUARD.set(false);
            barrier.guard_count.fetch_sub(1, SeqCst);
        }
    }
}

/// Waits until no guard is held, and pauses every engine after its current step. Call it before a fork.
pub fn prepare_fork() {
    for barrier in &BARRIERS {
        barrier.fork_count.fetch_add(1, SeqCst);
        wait_for_zero(&barrier.guard_count);
    }
}

/// Resumes the parent's threads. Call it in the parent after a fork.
pub fn resume_parent() {
    for barrier in &BARRIERS {
        // If the hook was registered during a fork, `prepare_fork` has not run.
        let _ = barrier.fork_count.try_update(SeqCst, SeqCst, |fork_count| fork_count.checked_sub(1));
    }
}

/// Clears the counts of the parent's other threads. Call it in the child after a fork.
pub fn reset_child() {
    for barrier in &BARRIERS {
        barrier.fork_count.store(0, SeqCst);
        barrier.guard_count.store(0, SeqCst);
    }
}

fn wait_for_zero(count: &AtomicUsize) -> bool {
    let start = Instant::now();
    while count.load(SeqCst) > 0 {
        if start.elapsed() > WAIT_TIMEOUT {
            return false;
        }
        thread::sleep(POLL_INTERVAL);
    }
    true
}

/// A value that a forked child recreates. The child neither uses nor drops the parent's value.
pub struct PerProcess<T> {
    process_id: u32,
    /// It is `Some` until `drop`.
    value: Option<T>,
    child: OnceLock<Box<Self>>,
}

impl<T> PerProcess<T> {
    /// Stores `value` for the current process.
    pub fn new(value: T) -> Self {
        Self { process_id: process::id(), value: Some(value), child: OnceLock::new() }
    }

    /// Returns the value of the current process, and creates it with `init` if there is none yet.
    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        match (self.child.get(), &self.value) {
            (Some(child), _) => child.get_or_init(init),
            (None, Some(value)) if self.process_id == process::id() => value,
            _ => self
                .child
                .get_or_init(|| Box::new(Self::new(init())))
                .value
                .as_ref()
                .expect("only drop takes the value"),
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.process_id != process::id() || self.child.get().is_some() {
            mem::forget(self.value.take());
        }
    }
}
