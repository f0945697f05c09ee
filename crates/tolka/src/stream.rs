//! Streams strings through the engine from the caller's own thread.

use std::collections::VecDeque;
use std::time::Duration;

use crate::submitter::BoxedSubmitter;
use crate::{Handle, Result};

/// The bytes of text in flight at which a stream is full.
const MAX_BYTES_IN_FLIGHT: usize = 4 << 20;
/// Requests are flushed in groups of this size, so that the engine starts while more texts are being pushed.
const FLUSH_REQUEST_COUNT: usize = 64;

/// An ordered stream of any number of texts through the engine. Dropping it cancels those in flight.
///
/// [`over`](Self::over) processes an iterator. Alternatively, [`push`](Self::push) while
/// [`has_capacity`](Self::has_capacity) is true, and then [`pop`](Self::pop). An error concerns one text, and the
/// stream continues.
pub struct Stream<T, I: ?Sized = str> {
    submitter: BoxedSubmitter<T, I>,
    /// Returns the size of an input in bytes.
    measure: fn(&I) -> usize,
    /// Each handle with the size of its text in bytes.
    in_flight: VecDeque<(Handle<T>, usize)>,
    bytes: usize,
}

impl<T> Stream<T> {
    pub(crate) fn new(submitter: BoxedSubmitter<T>) -> Self {
        Self::with_measure(submitter, str::len)
    }

    /// The result for each of `texts`, which are read ahead only as far as keeps the batches full.
    pub fn over(mut self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> impl Iterator<Item = Result<T>> {
        let mut texts = texts.into_iter().fuse();
        std::iter::from_fn(move || {
            while self.has_capacity()
                && let Some(text) = texts.next()
            {
                self.push(text.as_ref());
            }
            self.pop()
        })
    }
}

impl<T, I: ?Sized> Stream<T, I> {
    pub(crate) fn with_measure(submitter: BoxedSubmitter<T, I>, measure: fn(&I) -> usize) -> Self {
        Self { submitter, measure, in_flight: VecDeque::new(), bytes: 0 }
    }

    /// Whether more texts would help to keep the batches full.
    pub fn has_capacity(&self) -> bool {
        self.in_flight.len() < self.submitter.get_queue().backlog()
            && self.bytes < MAX_BYTES_IN_FLIGHT
            && (self.in_flight.is_empty() || self.submitter.get_queue().get_window_usage() < 1.0)
    }

    /// Adds a text, regardless of [`has_capacity`](Self::has_capacity).
    pub fn push(&mut self, text: &I) {
        let bytes = (self.measure)(text);
        self.in_flight.extend(self.submitter.start_inputs(&[text], false).into_iter().zip([bytes]));
        self.bytes += bytes;
        if self.submitter.get_queue().unsent_count() >= FLUSH_REQUEST_COUNT {
            self.submitter.get_queue().flush();
        }
    }

    /// Blocks for at most `timeout`, and returns whether [`pop`](Self::pop) would return immediately.
    pub fn wait_for(&mut self, timeout: Duration) -> bool {
        self.submitter.get_queue().flush();
        self.in_flight.front_mut().is_none_or(|(handle, _)| handle.wait_for(timeout))
    }

    /// Waits for the result of the oldest text, if any is in flight.
    pub fn pop(&mut self) -> Option<Result<T>> {
        self.pop_handle().map(Handle::wait)
    }

    /// Like [`pop`](Self::pop), for asynchronous code. Dropping the future cancels that text.
    pub async fn pop_async(&mut self) -> Option<Result<T>> {
        Some(self.pop_handle()?.await)
    }

    fn pop_handle(&mut self) -> Option<Handle<T>> {
        self.submitter.get_queue().flush();
        let (handle, bytes) = self.in_flight.pop_front()?;
        self.bytes -= bytes;
        Some(handle)
    }
}
