//! Runs an `async` function in the completion callback of a request, so that a series of dependent requests reads as
//! sequential code. The function may await nothing but [`EngineHandle::run_request`].

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use tolka_engine::{Client, PendingResponse};
use tolka_runtime::lock;
use tolka_search::{Hypothesis, Request};

use crate::TextError;

/// Passes a request from the coroutine to the callback, and its response back.
#[derive(Clone, Default)]
pub(super) struct EngineHandle(Arc<Mutex<Exchange>>);

#[derive(Default)]
struct Exchange {
    request: Option<Box<Request>>,
    response: Option<Vec<Hypothesis>>,
}

impl EngineHandle {
    /// Suspends the coroutine until the engine has decoded `request`.
    pub fn run_request(&self, request: Request) -> impl Future<Output = Vec<Hypothesis>> {
        lock(&self.0).request = Some(Box::new(request));
        poll_fn(|_| lock(&self.0).response.take().map_or(Poll::Pending, Poll::Ready))
    }

    fn take_request(&self) -> Request {
        *lock(&self.0).request.take().expect("a coroutine suspends only for a request")
    }
}

/// Runs the coroutine up to its first request, and adds that to `client`. The coroutine may fail only before that
/// request, and must not succeed without it.
pub(super) fn start_coroutine<T: Send + 'static, F: Future<Output = Result<T, TextError>> + Send + 'static>(
    client: &Client<Request>,
    create_coroutine: impl FnOnce(EngineHandle) -> F,
) -> Result<PendingResponse<T>, TextError> {
    let engine = EngineHandle::default();
    let mut coroutine = Box::pin(create_coroutine(engine.clone()));
    let mut resume = move || coroutine.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    if let Poll::Ready(Err(error)) = resume() {
        return Err(error);
    }
    let request = engine.take_request();
    let callback = move |hypotheses| {
        lock(&engine.0).response = Some(hypotheses);
        match resume() {
            Poll::Ready(result) => ControlFlow::Break(result.expect("a coroutine fails only before its first request")),
            Poll::Pending => ControlFlow::Continue(engine.take_request()),
        }
    };
    Ok(client.add_request_with_callback(request, callback)?)
}
