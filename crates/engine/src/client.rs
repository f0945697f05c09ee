//! The client handle, through which requests enter the queue.

use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use tolka_runtime::lock;

use crate::callbacks::CallbackQueue;
use crate::job::Job;
use crate::permit::ClientUsage;
use crate::queue::JobQueue;
use crate::{CompletionCallback, EngineRequest, PendingResponse, Permit, REQUEST_BYTES, Result};

type Queues<W> = (Arc<JobQueue<W>>, Arc<CallbackQueue<W>>);

/// One source of requests, such as a file or an API call. Each client gets an equal share of the batches, so that a
/// short request does not wait for the end of a long document.
pub struct Client<W: EngineRequest> {
    /// In a forked child, the engine may have failed to start.
    queues: Result<Queues<W>>,
    id: u64,
    unsent_jobs: Mutex<Vec<Job<W>>>,
    usage: Arc<ClientUsage>,
    backlog: usize,
}

impl<W: EngineRequest> Client<W> {
    pub(crate) fn new(queue: Result<Arc<JobQueue<W>>>, id: u64, backlog: usize) -> Self {
        let active_client_count = queue.as_ref().map(|queue| queue.active_client_count.clone()).unwrap_or_default();
        let queues = queue.map(|queue| (queue.clone(), Arc::new(CallbackQueue::new(queue))));
        Self {
            queues,
            id,
            unsent_jobs: Mutex::default(),
            usage: Arc::new(ClientUsage::new(active_client_count)),
            backlog,
        }
    }

    /// Buffers `request` until the next [`flush`](Self::flush).
    pub fn add_request(&self, request: W) -> Result<PendingResponse<W::Output>> {
        self.queues.as_ref().map_err(Clone::clone)?;
        self.add_job(Job::new(request, self.id, ControlFlow::Break, None))
    }

    /// Like [`add_request`](Self::add_request). A follow-up request that `callback` returns is queued before the
    /// client's other requests.
    pub fn add_request_with_callback<T: Send + 'static>(
        &self,
        request: W,
        callback: impl CompletionCallback<W, T>,
    ) -> Result<PendingResponse<T>> {
        let (_, callback_queue) = self.queues.as_ref().map_err(Clone::clone)?;
        self.add_job(Job::new(request, self.id, callback, Some(callback_queue)))
    }

    fn add_job<T>(&self, (job, pending): (Job<W>, PendingResponse<T>)) -> Result<PendingResponse<T>> {
        job.request.validate()?;
        lock(&self.unsent_jobs).push(job);
        Ok(pending)
    }

    /// Creates an empty permit, whose bytes count against this client's window.
    pub fn create_permit(&self) -> Permit {
        Permit::new(self.usage.clone())
    }

    /// The number of bytes that this client should keep in flight. The active clients share the engine's backlog
    /// equally, so their total memory hardly grows with their number.
    pub fn get_window_bytes(&self) -> usize {
        (self.backlog / self.usage.count_sharing_clients()).max(1) * REQUEST_BYTES
    }

    /// See [`Engine::backlog`](crate::Engine::backlog).
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// The fraction of the window that this client's permits use. It can exceed 1.
    pub fn get_window_usage(&self) -> f32 {
        self.usage.get_bytes() as f32 / self.get_window_bytes() as f32
    }

    /// The number of requests that are buffered until [`flush`](Self::flush).
    pub fn unsent_count(&self) -> usize {
        lock(&self.unsent_jobs).len()
    }

    /// Queues the buffered requests, longest first, so that no long sequence runs alone at the end.
    pub fn flush(&self) {
        let mut jobs = std::mem::take(&mut *lock(&self.unsent_jobs));
        if let Ok((queue, _)) = &self.queues
            && !jobs.is_empty()
        {
            jobs.sort_by_key(|job| Reverse(job.request.token_count()));
            queue.push_jobs(jobs);
        }
    }
}
