//! Workers for tasks that need a single forward pass over whole sequences, such as scoring and embedding.

use tolka_runtime::DeviceCapacity;

use crate::fork::ForkGuard;
use crate::job::Job;
use crate::queue::{BatchBudget, BatchLoad, JobQueue};
use crate::shares::BatchShares;
use crate::{Engine, EngineLimits, EngineRequest, Result};

/// Computes the responses to a batch of requests in one pass. Each worker owns one runner.
pub trait BatchRunner<W: EngineRequest>: Send + 'static {
    /// Rejects a request that this runner cannot serve. Only that request fails.
    fn check_request(&self, _request: &W) -> Result<()> {
        Ok(())
    }

    /// Returns one response for each request, computed on up to `thread_count` threads.
    fn run_batch(&mut self, requests: &[&W], thread_count: usize) -> tolka_runtime::Result<Vec<W::Output>>;
}

impl<W: EngineRequest> Engine<W> {
    /// Starts an engine whose workers each pass their batches to a runner from `create_runner`.
    pub fn with_runner<R: BatchRunner<W>>(
        capacity: DeviceCapacity,
        limits: EngineLimits,
        create_runner: impl Fn() -> Result<R> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_workers(capacity, limits, move || {
            let mut runner = create_runner()?;
            Ok(move |worker_index, queue: &JobQueue<W>| run_worker(&mut runner, worker_index, queue, capacity))
        })
    }
}

fn run_worker<W: EngineRequest>(
    runner: &mut impl BatchRunner<W>,
    worker_index: usize,
    queue: &JobQueue<W>,
    capacity: DeviceCapacity,
) {
    let budget = BatchBudget { row_count: usize::MAX, token_count: capacity.batch_tokens };
    let (mut admitted, mut jobs) = (Vec::new(), Vec::<Job<W>>::new());
    loop {
        let mut shares = BatchShares::new(capacity, jobs.iter());
        let Some(thread_count) =
            queue.take_jobs(worker_index, &mut shares, BatchLoad::default(), budget, &mut admitted)
        else {
            return;
        };
        let _fork_guard = ForkGuard::acquire_for_step();
        for job in admitted.drain(..).filter(|job| !job.is_canceled()) {
            match runner.check_request(&job.request) {
                Ok(()) => jobs.push(job),
                Err(error) => job.complete(Err(error)),
            }
        }
        let result = runner.run_batch(&jobs.iter().map(|job| &job.request).collect::<Vec<_>>(), thread_count);
        // A client's next request may arrive immediately, and should not share the threads with a finished batch.
        queue.mark_idle(worker_index);
        match result {
            Ok(outputs) => jobs.drain(..).zip(outputs).for_each(|(job, output)| job.complete(Ok(output))),
            Err(error) => {
                if !queue.recover_jobs(worker_index, std::mem::take(&mut jobs), error) {
                    return;
                }
            }
        }
    }
}
