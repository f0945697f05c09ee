//! Waits for background work without holding the GIL, and handles Ctrl-C in the meantime.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use pyo3::prelude::*;

/// The maximum time for which a call delays a signal or a fork.
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A thread that returns a `T` and sends messages of type `M`. Dropping this detaches the thread.
pub struct BackgroundTask<T, M> {
    thread: JoinHandle<T>,
    messages: Receiver<M>,
}

impl<T: Send + 'static, M: Send + 'static> BackgroundTask<T, M> {
    /// Runs `work` on a new thread. Each send blocks until the message is received.
    pub fn spawn(work: impl FnOnce(mpsc::SyncSender<M>) -> T + Send + 'static) -> PyResult<Self> {
        let (sender, messages) = mpsc::sync_channel(0);
        // 8 MiB is the usual stack size of a main thread, which the limits on nesting depth assume.
        let thread = thread::Builder::new().stack_size(8 << 20).spawn(move || work(sender))?;
        Ok(Self { thread, messages })
    }

    /// The next message, or `None` once the work has dropped its sender.
    pub fn receive_message(&mut self, py: Python<'_>) -> PyResult<Option<M>> {
        loop {
            py.check_signals()?;
            let messages = &mut self.messages;
            match py.detach(move || messages.recv_timeout(POLL_INTERVAL)) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return Ok(received.ok()),
            }
        }
    }

    /// Waits for the result, ignoring messages.
    pub fn join(mut self, py: Python<'_>) -> PyResult<T> {
        while self.receive_message(py)?.is_some() {}
        Ok(py.detach(|| self.thread.join()).unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

/// Runs `work` that cannot be cancelled, such as a download. Ctrl-C interrupts the wait and leaves `work` running.
pub fn run_interruptibly<T: Send + 'static>(py: Python<'_>, work: impl FnOnce() -> T + Send + 'static) -> PyResult<T> {
    BackgroundTask::<T, ()>::spawn(|_held_until_done| work())?.join(py)
}
