//! The handle of a computation in progress.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tolka_engine::block_on;

use crate::{Error, Result};

/// A result that is being computed. Dropping the handle cancels the work.
///
/// It is a [`Future`] that the engine's threads wake, and works with any async executor or none. Only about the first
/// thousand sentences are submitted until the handle is awaited or waited on. Text processing runs on the thread that
/// does so.
#[must_use = "dropping a handle cancels its work"]
pub struct Handle<T> {
    /// `None` once it has completed.
    future: Option<Pin<Box<dyn Future<Output = Result<T>> + Send>>>,
    result: Option<Result<T>>,
}

impl<T> Handle<T> {
    /// Starts `future`, which may await other handles.
    pub fn new(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let mut handle = Self { future: Some(Box::pin(future)), result: None };
        handle.is_ready();
        handle
    }

    pub(crate) fn from_output(output: T) -> Self {
        Self { future: None, result: Some(Ok(output)) }
    }

    pub(crate) fn from_error(error: Error) -> Self {
        Self { future: None, result: Some(Err(error)) }
    }

    /// Blocks until the result is ready.
    pub fn wait(self) -> Result<T> {
        block_on(self, Duration::MAX).expect("the timeout is infinite")
    }

    /// Blocks until the result is ready or `timeout` has elapsed, and returns whether it is ready.
    pub fn wait_for(&mut self, timeout: Duration) -> bool {
        block_on(std::future::poll_fn(|context| self.poll_result(context)), timeout).is_some()
    }

    /// Whether the result is available without blocking.
    pub fn is_ready(&mut self) -> bool {
        self.poll_result(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    /// Whether an earlier poll has ended in an error.
    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.result, Some(Err(_)))
    }

    /// Removes the result, if an earlier poll has produced it.
    pub(crate) fn take_result(&mut self) -> Option<Result<T>> {
        self.result.take()
    }

    /// Advances the work, and stores its result.
    pub(crate) fn poll_result(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(future) = &mut self.future {
            self.result = Some(std::task::ready!(future.as_mut().poll(context)));
            self.future = None;
        }
        Poll::Ready(())
    }
}

impl<T> Unpin for Handle<T> {}

impl<T> Future for Handle<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.poll_result(context).map(|()| self.take_result().expect("a handle is not polled after its result"))
    }
}
