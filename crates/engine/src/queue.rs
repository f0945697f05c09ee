//! The scheduler: how workers divide the waiting requests, and how they recover from a failed run.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use tolka_runtime::{DeviceCapacity, lock};

use crate::client_queues::ClientQueues;
use crate::job::Job;
use crate::shares::{BatchShares, is_oversized};
use crate::{EngineRequest, Error};

pub(crate) struct JobQueue<W: EngineRequest> {
    state: Mutex<QueueState<W>>,
    /// One condition variable for each worker.
    worker_condvars: Vec<Condvar>,
    thread_count: usize,
    capacity: DeviceCapacity,
    /// The number of clients that hold a [`Permit`](crate::Permit).
    pub active_client_count: Arc<AtomicUsize>,
}

struct QueueState<W: EngineRequest> {
    waiting: ClientQueues<W>,
    workers: Vec<WorkerState>,
    is_closed: bool,
}

#[derive(Clone)]
struct WorkerState {
    /// The number of rows in the worker's batch. It is 0 while the worker is idle.
    row_count: usize,
    max_sequences: usize,
    has_oversized_job: bool,
    is_retired: bool,
    /// Whether the worker has observed that all others are retired, so that they hold no memory.
    is_last_active: bool,
}

impl<W: EngineRequest> QueueState<W> {
    fn count_active_workers(&self) -> usize {
        self.workers.iter().filter(|worker| !worker.is_retired).count()
    }

    fn count_busy_workers(&self) -> usize {
        self.workers.iter().filter(|worker| worker.row_count > 0).count()
    }

    /// With several workers, oversized jobs never occupy all of them, so that one remains for the other jobs.
    fn can_start_oversized_job(&self) -> bool {
        self.workers.iter().filter(|worker| worker.has_oversized_job).count() < self.count_active_workers().max(2) - 1
    }

    /// The number of rows that are waiting or running.
    fn count_rows(&self) -> usize {
        self.waiting.row_count() + self.workers.iter().map(|worker| worker.row_count).sum::<usize>()
    }
}

/// The current size of a worker's batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchLoad {
    pub row_count: usize,
    pub sequence_count: usize,
}

/// The remaining capacity of a worker's batch.
#[derive(Clone, Copy)]
pub(crate) struct BatchBudget {
    pub row_count: usize,
    pub token_count: usize,
}

impl<W: EngineRequest> JobQueue<W> {
    /// Each of the `worker_count` workers may hold up to `max_sequences` sequences.
    pub fn new(worker_count: usize, max_sequences: usize, thread_count: usize, capacity: DeviceCapacity) -> Self {
        let worker = WorkerState {
            row_count: 0,
            max_sequences,
            has_oversized_job: false,
            is_retired: false,
            is_last_active: false,
        };
        let state = QueueState { waiting: ClientQueues::new(), workers: vec![worker; worker_count], is_closed: false };
        let worker_condvars = (0..worker_count).map(|_| Condvar::new()).collect();
        Self { state: Mutex::new(state), worker_condvars, thread_count, capacity, active_client_count: Arc::default() }
    }

    pub fn push_jobs(&self, jobs: Vec<Job<W>>) {
        self.insert_jobs(jobs, VecDeque::push_back);
    }

    /// Stops every worker, and drops the waiting jobs.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let waiting = std::mem::replace(&mut state.waiting, ClientQueues::new());
        self.worker_condvars.iter().for_each(Condvar::notify_one);
        // Dropping a job wakes its client, which may need the lock.
        drop((state, waiting));
    }

    /// Handles the `jobs` of a failed run, and returns whether the worker at `worker_index` stays active.
    ///
    /// After an out-of-memory error, the jobs are requeued and run in smaller batches. If a single job does not fit,
    /// this worker retires and the others, which hold the memory, take over. Only the last worker fails such a job.
    pub fn recover_jobs(&self, worker_index: usize, jobs: Vec<Job<W>>, error: tolka_runtime::Error) -> bool {
        let mut state = lock(&self.state);
        let (has_other_workers, worker) = (state.count_active_workers() > 1, &mut state.workers[worker_index]);
        if !matches!(error, tolka_runtime::Error::OutOfMemory) || jobs.len() <= 1 && worker.is_last_active {
            drop(state);
            let error = Error::from(error);
            jobs.into_iter().for_each(|job| job.complete(Err(error.clone())));
            return true;
        }
        (worker.row_count, worker.has_oversized_job) = (0, false);
        match jobs.len() {
            ..=1 => (worker.is_retired, worker.is_last_active) = (has_other_workers, !has_other_workers),
            count => worker.max_sequences = count / 2,
        }
        let is_active = !worker.is_retired;
        drop(state);
        self.insert_jobs(jobs, VecDeque::push_front);
        is_active
    }

    /// Marks a worker as idle. It must call [`take_jobs`](Self::take_jobs) once it has delivered its responses.
    pub fn mark_idle(&self, worker_index: usize) {
        let worker = &mut lock(&self.state).workers[worker_index];
        (worker.row_count, worker.has_oversized_job) = (0, false);
    }

    /// Moves the waiting jobs that join the batch of `worker_index` into `jobs`, and adds them to the batch's
    /// `shares`. It blocks while the worker has no work.
    ///
    /// Returns the number of threads that the worker may use, or `None` if it should stop.
    pub fn take_jobs(
        &self,
        worker_index: usize,
        shares: &mut BatchShares,
        mut load: BatchLoad,
        mut budget: BatchBudget,
        jobs: &mut Vec<Job<W>>,
    ) -> Option<usize> {
        let mut state = lock(&self.state);
        let worker = &mut state.workers[worker_index];
        (worker.row_count, worker.has_oversized_job) = (load.row_count, shares.has_oversized_job);
        let must_sleep =
            |state: &mut QueueState<W>| load.row_count == 0 && !state.is_closed && !self.needs_another_worker(state);
        let mut state =
            self.worker_condvars[worker_index].wait_while(state, must_sleep).unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return None;
        }

        let canceled_jobs = state.waiting.take_canceled_jobs();
        let (total_rows, max_sequences) = (state.count_rows(), state.workers[worker_index].max_sequences);
        let max_rows = total_rows
            .div_ceil((total_rows / self.capacity.min_rows_per_worker).clamp(1, state.count_active_workers()));
        // An idle worker takes any job, regardless of its size.
        while (load.row_count == 0 || load.sequence_count < max_sequences)
            && let Some(index) = self.select_job(&state, worker_index, shares, load.row_count == 0, |request| {
                request.row_count() <= budget.row_count
                    && request.token_count() <= budget.token_count
                    && load.row_count < max_rows
            })
        {
            let job = state.waiting.take_job(index);
            budget.row_count = budget.row_count.saturating_sub(job.request.row_count());
            budget.token_count = budget.token_count.saturating_sub(job.request.token_count());
            load = BatchLoad {
                row_count: load.row_count + job.request.row_count(),
                sequence_count: load.sequence_count + 1,
            };
            shares.add_job(&job);
            jobs.push(job);
        }
        let worker = &mut state.workers[worker_index];
        (worker.row_count, worker.has_oversized_job) = (load.row_count, shares.has_oversized_job);
        self.wake_if_needed(&state);
        let thread_count = self.thread_count / state.count_busy_workers().max(1);
        // Dropping the last job of a model closes this queue, which needs the lock.
        drop((state, canceled_jobs));
        Some(thread_count)
    }

    /// The index of the waiting job that joins a batch next.
    ///
    /// The client with the smallest share goes first. If its job does not fit, the free capacity is kept for it, and
    /// other jobs join only within their clients' reserved shares.
    fn select_job(
        &self,
        state: &QueueState<W>,
        worker_index: usize,
        shares: &BatchShares,
        is_batch_empty: bool,
        fits_batch: impl Fn(&W) -> bool,
    ) -> Option<usize> {
        let has_other_workers = state.count_active_workers() > 1;
        if shares.has_oversized_job && has_other_workers {
            return None;
        }
        let is_oversized = |job: &Job<W>| is_oversized(job, &self.capacity);
        if !shares.has_oversized_job
            && state.can_start_oversized_job()
            && let Some((index, job)) = state.waiting.iter_next_jobs().enumerate().find(|(_, job)| is_oversized(job))
        {
            // The job would never fit beside others, so with a single worker it waits only for its own client's jobs.
            if is_batch_empty || !has_other_workers && shares.get_fraction(job) == 0.0 {
                return Some(index);
            }
            // If no worker is idle, the last one drains its batch for this job.
            let is_last_worker = state.workers[worker_index + 1..].iter().all(|worker| worker.is_retired);
            if has_other_workers && is_last_worker && state.count_busy_workers() == state.count_active_workers() {
                return None;
            }
        }
        let mut candidates = state.waiting.iter_next_jobs().enumerate().filter(|(_, job)| !is_oversized(job));
        let get_fraction = |(_, job): &(usize, &Job<W>)| shares.get_fraction(job);
        let (index, job) = (candidates.clone().find(|candidate| get_fraction(candidate) == 0.0))
            .or_else(|| candidates.clone().min_by(|a, b| get_fraction(a).total_cmp(&get_fraction(b))))?;
        if is_batch_empty || fits_batch(&job.request) {
            return Some(index);
        }
        candidates.find(|(_, job)| shares.is_reserved_for(job)).map(|(index, _)| index)
    }

    pub(crate) fn insert_jobs(
        &self,
        jobs: impl IntoIterator<Item = Job<W>>,
        insert: fn(&mut VecDeque<Job<W>>, Job<W>),
    ) {
        let mut state = lock(&self.state);
        if !state.is_closed {
            jobs.into_iter().for_each(|job| state.waiting.add_job(job, insert));
            self.wake_if_needed(&state);
        }
    }

    /// Under light load, one worker with all threads reads the weights once, whereas two workers would read them twice.
    fn needs_another_worker(&self, state: &QueueState<W>) -> bool {
        let has_open_batch = state.workers.iter().any(|worker| worker.row_count > 0 && !worker.has_oversized_job);
        let has_enough_rows =
            state.count_rows() >= (state.count_busy_workers() + 1) * self.capacity.min_rows_per_worker;
        state.waiting.iter_next_jobs().any(|job| match is_oversized(job, &self.capacity) {
            true => state.can_start_oversized_job(),
            false => !has_open_batch || has_enough_rows,
        })
    }

    fn wake_if_needed(&self, state: &QueueState<W>) {
        // The first idle worker is preferred, so that single requests find its thread pool and CPU caches warm.
        let idle_worker = state.workers.iter().position(|worker| worker.row_count == 0 && !worker.is_retired);
        if let Some(worker_index) = idle_worker.filter(|_| self.needs_another_worker(state)) {
            self.worker_condvars[worker_index].notify_one();
        }
    }
}
