//! The submitter's side of the thread pool.

use std::panic::resume_unwind;
use std::sync::Arc;

use super::pool::ThreadPool;
use super::sync::{spin_until, thread};
use super::task_queues::{Job, TaskQueues};

/// Runs one job at a time on the calling thread and on workers of a [`ThreadPool`]. It owns no thread.
pub struct Scheduler<'pool> {
    pool: &'pool ThreadPool,
    queues: Arc<TaskQueues>,
    /// The value of [`TaskQueues::get_finished_count`] between jobs.
    finished_count: usize,
}

impl<'pool> Scheduler<'pool> {
    pub fn new(pool: &'pool ThreadPool) -> Self {
        Self { pool, queues: Arc::new(TaskQueues::new()), finished_count: 0 }
    }

    pub fn uses_pool(&self, pool: &ThreadPool) -> bool {
        std::ptr::eq(self.pool, pool)
    }

    /// Calls `job(worker_index, task)` for each task, on up to `worker_count` threads, and resumes a task's panic. The
    /// calling thread is worker 0, and runs every task that no other worker has started.
    ///
    /// A worker from an earlier job may also steal tasks, so `worker_index` is only below the largest `worker_count` so
    /// far. Concurrent tasks have different worker indices.
    pub fn run(&mut self, worker_count: usize, task_count: usize, job: Job) {
        let queues = &self.queues;
        // SAFETY: this function neither returns nor unwinds before all tasks have finished.
        unsafe { queues.publish_job(worker_count, task_count, &job) };
        let abort_guard = AbortOnUnwind;
        for worker_index in 1..worker_count {
            if queues.try_attach(worker_index) && self.pool.request_worker(queues, worker_index, worker_count).is_err()
            {
                // No thread could be spawned. The other workers steal these tasks, and the next job tries again.
                queues.detach(worker_index);
            }
        }
        self.finished_count = self.finished_count.wrapping_add(task_count);
        queues.run_tasks(0, |count| self.finished_count = self.finished_count.wrapping_sub(count));
        while spin_until(None, |_| (queues.get_finished_count() == self.finished_count).then_some(())).is_none() {
            // The worker has probably been preempted, and may be waiting for this core.
            thread::yield_now();
        }
        std::mem::forget(abort_guard);
        if let Some(panic) = queues.take_panic() {
            resume_unwind(panic);
        }
    }
}

/// Aborts the process when it is dropped, because workers may still be using the stack frames that are being unwound.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}
