//! The lock-free work-stealing queues that one submitter shares with its workers.
//!
//! Each worker has a queue with a contiguous range of a job's tasks, so that it streams through adjacent memory, and
//! steals from the other queues when its own is empty. The submitter is worker 0, and therefore waits only for tasks
//! that are already running.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::MAX_WORKERS;
use super::sync::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Mutex, fence};
use crate::matrix::get_partition;

/// Runs one task, given the worker index and the task index.
pub type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Prevents false sharing, also with the adjacent cache line that the CPU prefetches.
#[derive(Default)]
#[repr(align(128))]
pub struct CachePadded<T>(pub T);

#[derive(Default)]
struct TaskQueue {
    /// The next task index in the low 32 bits, and the end of the queue's range in the high 32 bits.
    range: AtomicU64,
    /// The `Job` that the tasks belong to, valid while one of them is claimed and unfinished.
    job: AtomicPtr<()>,
    worker_count: AtomicUsize,
}

impl TaskQueue {
    fn decode_next_task(range: u64) -> Option<usize> {
        ((range as u32) < (range >> 32) as u32).then_some(range as u32 as usize)
    }

    fn has_tasks(&self) -> bool {
        Self::decode_next_task(self.range.load(Acquire)).is_some()
    }

    fn claim_task(&self) -> Option<usize> {
        self.has_tasks().then(|| Self::decode_next_task(self.range.fetch_add(1, Acquire)))?
    }
}

pub struct TaskQueues {
    queues: [CachePadded<TaskQueue>; MAX_WORKERS],
    /// For each queue, whether a worker is attached to it or has been requested.
    is_attached: [AtomicBool; MAX_WORKERS],
    /// The number of tasks that the pool's workers have finished, over all jobs. It wraps around.
    finished_count: CachePadded<AtomicUsize>,
    /// The payloads of the tasks that panicked. Dropping one may panic too, so none is dropped during a job.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl TaskQueues {
    pub fn new() -> Self {
        Self {
            queues: std::array::from_fn(|_| CachePadded::default()),
            is_attached: std::array::from_fn(|_| AtomicBool::new(false)),
            finished_count: CachePadded::default(),
            panics: Mutex::new(Vec::new()),
        }
    }

    /// Distributes the tasks of `job` over the first `worker_count` queues.
    ///
    /// # Safety
    /// The previous job must have finished, and `job` must stay valid until all its tasks have finished.
    pub unsafe fn publish_job(&self, worker_count: usize, task_count: usize, job: &Job) {
        // The margin keeps failed claims, which also increment the next task index, from overflowing its 32 bits.
        assert!(task_count <= i32::MAX as usize, "task_count ({task_count}) exceeds i32::MAX");
        for (worker_index, CachePadded(queue)) in self.queues[..worker_count].iter().enumerate().rev() {
            let tasks = get_partition(task_count, worker_count, worker_index);
            queue.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
            queue.worker_count.store(worker_count, Relaxed);
            queue.range.store((tasks.end as u64) << 32 | tasks.start as u64, Release);
        }
        // Pairs with the fence in `try_detach`: either that worker sees the tasks, or `try_attach` sees that it left.
        fence(SeqCst);
    }

    /// Whether the queue at `worker_index` has an unclaimed task.
    pub fn has_tasks(&self, worker_index: usize) -> bool {
        self.queues[worker_index].0.has_tasks()
    }

    /// Runs tasks until none is left to claim, and calls `report` with the number that it ran from each queue. The
    /// calling thread must have published tasks to the queue at `worker_index`, or have seen some there.
    pub fn run_tasks(&self, worker_index: usize, mut report: impl FnMut(usize)) {
        let worker_count = self.queues[worker_index].0.worker_count.load(Relaxed);
        for CachePadded(queue) in self.queues[worker_index..worker_count].iter().chain(&self.queues[..worker_index]) {
            let mut count = 0;
            while let Some(task) = queue.claim_task() {
                // SAFETY: the claim synchronizes with `publish_job`, whose caller keeps the job valid for this task.
                let job = unsafe { *queue.job.load(Relaxed).cast::<Job>() };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(worker_index, task))) {
                    self.panics.lock().unwrap_or_else(PoisonError::into_inner).push(panic);
                }
                count += 1;
            }
            if count > 0 {
                report(count);
            }
        }
    }

    /// Like [`run_tasks`](Self::run_tasks), but adds the tasks to the [finished count](Self::get_finished_count).
    pub fn run_worker_tasks(&self, worker_index: usize) {
        self.run_tasks(worker_index, |count| _ = self.finished_count.0.fetch_add(count, Release));
    }

    /// Returns the number of tasks that the pool's workers have finished, and makes their writes visible.
    pub fn get_finished_count(&self) -> usize {
        self.finished_count.0.load(Acquire)
    }

    /// Returns the payload of the first task that panicked since the last call.
    pub fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        self.panics.lock().unwrap_or_else(PoisonError::into_inner).drain(..).next()
    }

    /// Returns whether the queue at `worker_index` had no worker. If so, the caller must provide one or call `detach`.
    pub fn try_attach(&self, worker_index: usize) -> bool {
        let is_attached = &self.is_attached[worker_index];
        !is_attached.load(Relaxed) && !is_attached.swap(true, Relaxed)
    }

    /// Records that the queue at `worker_index` has no worker.
    pub fn detach(&self, worker_index: usize) {
        self.is_attached[worker_index].store(false, Relaxed);
    }

    /// Detaches the calling worker, unless tasks arrived for which the submitter may not request a replacement.
    pub fn try_detach(&self, worker_index: usize) -> bool {
        self.detach(worker_index);
        // Pairs with the fence in `publish_job`.
        fence(SeqCst);
        !(self.has_tasks(worker_index) && self.try_attach(worker_index))
    }
}
