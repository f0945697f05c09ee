//! A one-shot channel for a response: the client's future and the engine's promise.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tolka_runtime::lock;

use crate::callbacks::RunCallbacks;
use crate::{Error, Result};

/// The future response to a request, which the engine's threads wake. Dropping it cancels the request.
pub struct PendingResponse<T> {
    state: Arc<Mutex<SharedState<T>>>,
    callback_queue: Option<Arc<dyn RunCallbacks>>,
}

/// The sending half of a [`PendingResponse`]. Dropping it unfulfilled sends [`Error::Stopped`].
pub(crate) struct Promise<T>(Weak<Mutex<SharedState<T>>>);

struct SharedState<T> {
    result: Option<Result<T>>,
    waker: Option<Waker>,
}

impl<T> PendingResponse<T> {
    /// Blocks until the response is ready.
    pub fn wait(self) -> Result<T> {
        block_on(self, Duration::MAX).expect("the timeout is infinite")
    }
}

impl<T> Future for PendingResponse<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        if let Some(callback_queue) = &self.callback_queue {
            // The waker is registered first, so that a job that completes during the callbacks wakes this task.
            lock(&self.state).waker = Some(context.waker().clone());
            callback_queue.run_callbacks(context.waker());
        }
        let mut state = lock(&self.state);
        state.waker = state.result.is_none().then(|| context.waker().clone());
        state.result.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Promise<T> {
    pub fn new(callback_queue: Option<Arc<dyn RunCallbacks>>) -> (Self, PendingResponse<T>) {
        let state = Arc::new(Mutex::new(SharedState { result: None, waker: None }));
        (Self(Arc::downgrade(&state)), PendingResponse { state, callback_queue })
    }

    pub fn has_receiver(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn take_waker(&self) -> Option<Waker> {
        self.0.upgrade().and_then(|state| lock(&state).waker.take())
    }

    /// Only the first call has an effect.
    pub fn fulfill(&mut self, result: Result<T>) {
        let waker = std::mem::take(&mut self.0).upgrade().and_then(|state| {
            let mut state = lock(&state);
            state.result = Some(result);
            state.waker.take()
        });
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.fulfill(Err(Error::Stopped));
    }
}

/// Blocks this thread until `future` is ready. Returns `None` if `timeout` elapses first.
pub fn block_on<F: Future>(future: F, timeout: Duration) -> Option<F::Output> {
    let (mut future, start, waker) =
        (pin!(future), Instant::now(), Waker::from(Arc::new(ThreadWaker(thread::current()))));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        thread::park_timeout(timeout.checked_sub(start.elapsed())?);
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
