//! Counts the requests of one text against the window of its client, which bounds the work in flight.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;

use tolka_engine::{Client, EngineRequest, PendingResponse, Permit};

use crate::error::AtLine;
use crate::{Handle, Result};

/// A text yields to its executor after this many steps, so that it can be canceled even if it needs no model.
const YIELD_INTERVAL: usize = 4096;

/// Starts a text that has exactly one request, which counts as `request_bytes` until its response is consumed.
pub(crate) fn start_request<R: EngineRequest, T>(
    client: &Client<R>,
    request: R,
    request_bytes: usize,
    text_number: usize,
    build_output: impl FnOnce(R::Output) -> Result<T> + Send + 'static,
) -> Result<Handle<T>> {
    let pending = client.add_request(request).at_line(text_number)?;
    let mut permit = client.create_permit();
    permit.grow(request_bytes);
    Ok(Handle::new(async move {
        let _permit = permit;
        build_output(pending.await.at_line(text_number)?)
    }))
}

/// Builds the output of a text from its steps, which it receives in order.
pub(crate) trait StepConsumer {
    type Step;
    type Response;

    /// `response` is `None` for a step that has no request.
    fn consume_step(&mut self, step: Self::Step, response: Option<Self::Response>) -> Result<()>;
}

/// The steps in flight of a text that has any number of requests.
///
/// The requests of a short text are only added to the client, so that they are flushed together with those of other
/// texts.
pub(crate) struct RequestWindow<'a, R: EngineRequest, C: StepConsumer> {
    pub consumer: C,
    client: &'a Client<R>,
    text_number: usize,
    /// Oldest first.
    steps: VecDeque<QueuedStep<C>>,
    permit: Permit,
    unsent_bytes: usize,
    steps_since_yield: usize,
    has_flushed: bool,
}

struct QueuedStep<C: StepConsumer> {
    step: C::Step,
    pending: Option<PendingResponse<C::Response>>,
    bytes: usize,
}

impl<'a, R: EngineRequest, C: StepConsumer> RequestWindow<'a, R, C> {
    pub fn new(client: &'a Client<R>, text_number: usize, consumer: C) -> Self {
        let (steps, permit) = (VecDeque::new(), client.create_permit());
        Self { consumer, client, text_number, steps, permit, unsent_bytes: 0, steps_since_yield: 0, has_flushed: false }
    }

    /// Adds a step that owns about `heap_bytes` of memory, including its request and its response. If that fills the
    /// window, the oldest steps are consumed until it is half full.
    pub async fn push(
        &mut self,
        step: C::Step,
        pending: Option<PendingResponse<C::Response>>,
        heap_bytes: usize,
    ) -> Result<()> {
        let bytes = heap_bytes + size_of::<QueuedStep<C>>();
        self.steps.push_back(QueuedStep { step, pending, bytes });
        self.permit.grow(bytes);
        self.unsent_bytes += bytes;
        self.steps_since_yield += 1;

        let window_bytes = self.client.get_window_bytes();
        let (is_full, must_yield) = (self.permit.bytes() >= window_bytes, self.steps_since_yield >= YIELD_INTERVAL);
        if is_full || must_yield || self.unsent_bytes >= window_bytes / 2 {
            self.client.flush();
            (self.unsent_bytes, self.has_flushed) = (0, true);
        }
        if must_yield {
            self.steps_since_yield = 0;
            yield_now().await;
        }
        // The window changes its size when other clients start or finish.
        while is_full && self.permit.bytes() > self.client.get_window_bytes() / 2 {
            self.consume_oldest().await?;
        }
        Ok(())
    }

    /// Consumes the remaining steps.
    pub async fn finish(&mut self) -> Result<()> {
        // After a suspension, the code that started this text no longer flushes for it.
        if self.has_flushed {
            self.client.flush();
        }
        while !self.steps.is_empty() {
            self.consume_oldest().await?;
        }
        Ok(())
    }

    async fn consume_oldest(&mut self) -> Result<()> {
        let QueuedStep { step, pending, bytes } = self.steps.pop_front().expect("the window is not empty");
        let response = match pending {
            Some(pending) => Some(pending.await.at_line(self.text_number)?),
            None => None,
        };
        self.consumer.consume_step(step, response)?;
        self.permit.shrink(bytes);
        Ok(())
    }
}

async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await;
}
