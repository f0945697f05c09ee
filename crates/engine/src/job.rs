//! A request inside the engine, and the delivery of its response.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::task::Waker;

use crate::callbacks::{CallbackQueue, RunCallbacks};
use crate::pending::{PendingResponse, Promise};
use crate::{Error, Result};

/// A request type that an [`Engine`](crate::Engine) serves.
pub trait EngineRequest: Send + 'static {
    /// The response type.
    type Output: Send + 'static;

    /// The maximum number of rows that the request adds to each matmul of a run. It is at least 1.
    fn row_count(&self) -> usize;

    /// The number of input tokens.
    fn token_count(&self) -> usize;

    /// Rejects an invalid request before it can fail the other requests in its batch.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

/// Inspects each response when it is ready, and returns either the final result or a follow-up request.
///
/// It runs on a thread that polls one of the client's results, never on the engine's threads.
pub trait CompletionCallback<W: EngineRequest, T>: FnMut(W::Output) -> ControlFlow<T, W> + Send + 'static {}

impl<W: EngineRequest, T, F: FnMut(W::Output) -> ControlFlow<T, W> + Send + 'static> CompletionCallback<W, T> for F {}

pub(crate) struct Job<W: EngineRequest> {
    pub request: W,
    /// The id of the [`Client`](crate::Client) that submitted it.
    pub(crate) client_id: u64,
    handler: Box<dyn ResponseHandler<W>>,
    /// `None` if the job has no completion callback.
    callback_queue: Option<Weak<CallbackQueue<W>>>,
}

trait ResponseHandler<W: EngineRequest>: Send {
    fn is_waiting(&self) -> bool;
    fn take_waker(&self) -> Option<Waker>;
    /// Returns the follow-up request, if there is one.
    fn handle_response(&mut self, response: Result<W::Output>) -> Option<W>;
}

impl<W: EngineRequest, T: Send, R: CompletionCallback<W, T>> ResponseHandler<W> for (R, Promise<T>) {
    fn is_waiting(&self) -> bool {
        self.1.has_receiver()
    }

    fn take_waker(&self) -> Option<Waker> {
        self.1.take_waker()
    }

    fn handle_response(&mut self, response: Result<W::Output>) -> Option<W> {
        let (callback, promise) = self;
        // A panic fails this job, not the result whose poll runs the callback.
        let run_callback = |response| {
            catch_unwind(AssertUnwindSafe(|| callback(response))).map_err(|_| Error::CompletionCallbackPanicked)
        };
        match response.and_then(run_callback) {
            Ok(ControlFlow::Continue(next)) => match next.validate() {
                Ok(()) => return Some(next),
                Err(error) => promise.fulfill(Err(error)),
            },
            Ok(ControlFlow::Break(result)) => promise.fulfill(Ok(result)),
            Err(error) => promise.fulfill(Err(error)),
        }
        None
    }
}

impl<W: EngineRequest> Job<W> {
    pub(crate) fn new<T: Send + 'static>(
        request: W,
        client_id: u64,
        callback: impl CompletionCallback<W, T>,
        callback_queue: Option<&Arc<CallbackQueue<W>>>,
    ) -> (Self, PendingResponse<T>) {
        let (promise, pending) =
            Promise::new(callback_queue.map(|callback_queue| callback_queue.clone() as Arc<dyn RunCallbacks>));
        let (handler, callback_queue) = (Box::new((callback, promise)), callback_queue.map(Arc::downgrade));
        (Self { request, client_id, handler, callback_queue }, pending)
    }

    pub fn is_canceled(&self) -> bool {
        !self.handler.is_waiting()
    }

    /// Removes the waker of the task that waits for this job.
    pub(crate) fn take_waker(&self) -> Option<Waker> {
        self.handler.take_waker()
    }

    /// Delivers `result` to the client, through the completion callback if the job has one.
    pub fn complete(self, result: Result<W::Output>) {
        match (self.callback_queue.as_ref().and_then(Weak::upgrade), result) {
            (Some(callback_queue), Ok(output)) => callback_queue.push(self, output),
            (_, result) => drop(self.deliver_response(result)),
        }
    }

    /// Runs the completion callback, and returns the job if the callback issues a follow-up request.
    pub(crate) fn deliver_response(mut self, response: Result<W::Output>) -> Option<Self> {
        if self.is_canceled() {
            return None;
        }
        self.request = self.handler.handle_response(response)?;
        Some(self)
    }
}
