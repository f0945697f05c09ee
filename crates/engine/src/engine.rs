//! The engine, which owns the worker threads and creates clients.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use tolka_runtime::DeviceCapacity;

use crate::fork::PerProcess;
use crate::queue::JobQueue;
use crate::{Client, EngineRequest, Error, PendingResponse, Result};

/// The resource limits of an [`Engine`].
#[derive(Clone, Copy, Debug, Default)]
pub struct EngineLimits {
    /// The number of compute threads. By default, as many as CPU affinity and container quotas allow.
    pub threads: Option<NonZeroUsize>,
    /// The maximum number of sequences in flight. By default, as many as keep the device busy.
    pub max_batch_size: Option<NonZeroUsize>,
}

impl EngineLimits {
    /// The value of [`threads`](Self::threads), or its default.
    pub fn thread_count(self) -> usize {
        self.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}

/// Serves requests from any number of threads in shared batches. It uses no CPU while it is idle.
///
/// In a [forked](crate::fork) child process, it restarts its workers and shares the parent's weights.
pub struct Engine<W: EngineRequest> {
    workers: PerProcess<Result<Workers<W>>>,
    start_workers: Box<dyn Fn() -> Result<Workers<W>> + Send + Sync>,
    thread_count: usize,
    backlog: usize,
    next_client_id: AtomicU64,
}

/// The worker threads of one process, and their queue.
struct Workers<W: EngineRequest> {
    queue: Arc<JobQueue<W>>,
    handles: Vec<JoinHandle<()>>,
}

impl<W: EngineRequest> Engine<W> {
    /// Spawns a thread for each worker. `create_worker` returns the worker's main function, which takes the worker
    /// index and the queue.
    pub(crate) fn with_workers<S>(
        capacity: DeviceCapacity,
        limits: EngineLimits,
        create_worker: impl Fn() -> Result<S> + Send + Sync + 'static,
    ) -> Result<Self>
    where
        S: FnOnce(usize, &JobQueue<W>) + Send + 'static,
    {
        let thread_count = limits.thread_count();
        let max_batch_size = limits.max_batch_size.map_or(usize::MAX, NonZeroUsize::get);
        let worker_count =
            thread_count.min(capacity.max_workers).min(max_batch_size / capacity.min_rows_per_worker).max(1);
        let start_workers = Box::new(move || {
            let queue = Arc::new(JobQueue::new(worker_count, max_batch_size / worker_count, thread_count, capacity));
            let mut workers = Workers { queue, handles: Vec::new() };
            for worker_index in 0..worker_count {
                let (serve, queue) = (create_worker()?, CloseOnPanic(workers.queue.clone()));
                let spawned = thread::Builder::new()
                    .name(format!("tolka-{worker_index}"))
                    .spawn(move || serve(worker_index, &{ queue }.0));
                let to_error = |cause| Error::ThreadSpawn { thread_count, cause: Arc::new(cause) };
                workers.handles.push(spawned.map_err(to_error)?);
            }
            Ok::<_, Error>(workers)
        });
        let (workers, backlog) = (PerProcess::new(Ok(start_workers()?)), 8 * worker_count * capacity.decode_batch_size);
        Ok(Self { workers, start_workers, thread_count, backlog, next_client_id: AtomicU64::new(0) })
    }

    /// The number of threads that the engine may use. Request preprocessing may use as many.
    pub fn thread_count(&self) -> usize {
        self.thread_count
    }

    /// The number of requests that a client should keep submitted for the batches to stay full.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// Queues `requests` under a new client, and returns a future for each, in the same order.
    pub fn submit(&self, requests: Vec<W>) -> Result<Vec<PendingResponse<W::Output>>> {
        let client = self.create_client();
        requests
            .into_iter()
            .map(|request| client.add_request(request))
            .collect::<Result<_>>()
            .inspect(|_| client.flush())
    }

    /// Creates a client with a new id.
    pub fn create_client(&self) -> Client<W> {
        let queue = self.workers.get_or_init(&self.start_workers).as_ref().map(|workers| workers.queue.clone());
        Client::new(queue.map_err(Error::clone), self.next_client_id.fetch_add(1, Ordering::Relaxed), self.backlog)
    }
}

impl<W: EngineRequest> Drop for Workers<W> {
    fn drop(&mut self) {
        self.queue.close();
        // The last owner may be the callback of a canceled job, which a worker drops. That worker cannot join itself.
        self.handles.retain(|handle| handle.thread().id() != thread::current().id());
        // The panic hook has already reported any worker's panic.
        self.handles.drain(..).for_each(|handle| drop(handle.join()));
    }
}

/// Closes the queue if a worker panics, so that the waiting requests fail instead of blocking forever.
struct CloseOnPanic<W: EngineRequest>(Arc<JobQueue<W>>);

impl<W: EngineRequest> Drop for CloseOnPanic<W> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.close();
        }
    }
}
