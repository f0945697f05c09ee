//! Streams texts through a model. Python polls the stream for one time slice per call, and handles signals in between.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use tolka::fork::ForkGuard;

use crate::background::POLL_INTERVAL;
use crate::error::to_exception;
use crate::response::Response;

/// A [`tolka::Stream`] with its result type erased.
pub trait ResponseStream: Send {
    fn has_capacity(&self) -> bool;
    fn push(&mut self, text: &str);
    /// Returns the response to the oldest text, if it is ready within `timeout`.
    fn pop(&mut self, timeout: Duration) -> Option<tolka::Result<Response>>;
}

impl<T: Send, F: Fn(T) -> Response + Send> ResponseStream for (tolka::Stream<T>, F) {
    fn has_capacity(&self) -> bool {
        self.0.has_capacity()
    }

    fn push(&mut self, text: &str) {
        self.0.push(text);
    }

    fn pop(&mut self, timeout: Duration) -> Option<tolka::Result<Response>> {
        self.0.wait_for(timeout).then(|| self.0.pop())?.map(|result| result.map(&self.1))
    }
}

/// Processes any number of texts, and returns their results in order. Dropping it cancels those in flight.
#[pyclass(frozen, module = "tolka._native")]
pub struct Stream(Mutex<Option<StreamState>>);

struct StreamState {
    stream: Box<dyn ResponseStream>,
    /// The texts for which `stream` has had no capacity yet.
    pending_texts: VecDeque<String>,
}

#[derive(IntoPyObject)]
enum StreamItem {
    Response(Response),
    Exception(Py<PyBaseException>),
}

impl Stream {
    pub fn new(stream: Box<dyn ResponseStream>) -> Self {
        Self(Some(StreamState { stream, pending_texts: VecDeque::new() }).into())
    }

    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, Option<StreamState>> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Stream {
    /// Enqueues `texts` and runs for up to one time slice. Returns the next results, and whether there is capacity for
    /// more texts.
    fn advance(&self, py: Python<'_>, texts: Vec<String>) -> (Vec<StreamItem>, bool) {
        let mut state = self.lock(py);
        let Some(state) = &mut *state else { return (Vec::new(), false) };
        state.pending_texts.extend(texts);
        let to_item = |response| match response {
            Ok(response) => StreamItem::Response(response),
            Err(error) => StreamItem::Exception(to_exception(error).into_value(py)),
        };
        let items = py.detach(|| state.advance()).into_iter().map(to_item).collect();
        (items, state.pending_texts.is_empty() && state.stream.has_capacity())
    }

    /// Cancels all requests immediately, since a traceback may keep the stream alive.
    fn cancel(&self, py: Python<'_>) {
        *self.lock(py) = None;
    }
}

impl StreamState {
    fn advance(&mut self) -> Vec<tolka::Result<Response>> {
        let (_fork_guard, deadline) = (ForkGuard::acquire(), Instant::now() + POLL_INTERVAL);
        while self.stream.has_capacity()
            && Instant::now() < deadline
            && let Some(text) = self.pending_texts.pop_front()
        {
            self.stream.push(&text);
        }
        let mut timeout = deadline.saturating_duration_since(Instant::now());
        std::iter::from_fn(|| self.stream.pop(std::mem::take(&mut timeout))).collect()
    }
}
