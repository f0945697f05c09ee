//! What one executor's kernels need: an instruction set, a thread count and scratch memory.

mod rows;

use std::sync::{Mutex, PoisonError};

use crate::buffer::AlignedBuffer;
use crate::matrix::{SharedMatrix, get_partition};
use crate::output_layer::CandidateList;
use crate::thread_pool::{CachePadded, MAX_WORKERS, Scheduler, get_global_pool};
use crate::{Cpu, PanelOrder};

/// The minimum work per worker that justifies another thread, in bytes read or the equivalent in multiply-adds.
const MIN_WORKER_COST: usize = 32 << 10;
/// The approximate number of multiply-adds that take as long as reading one byte from memory.
const MULTIPLY_ADDS_PER_BYTE: usize = 8;

/// The instruction set, thread count and scratch memory for running one kernel at a time.
///
/// It owns no thread. Kernels run on the calling thread and on idle workers of the process's thread pool, which all
/// contexts share. Results never depend on the thread count.
pub struct ComputeContext {
    pub(crate) cpu: Cpu,
    pub(crate) workers: Workers,
    /// Input rows in the format that the micro-kernels read.
    pub(crate) prepared_rows: AlignedBuffer,
    /// Partial results that one job passes to the next.
    pub(crate) partials: AlignedBuffer,
    pub(crate) panel_order: Option<PanelOrder>,
}

impl ComputeContext {
    /// Creates a context with a thread count of 1.
    pub fn new(cpu: Cpu) -> ComputeContext {
        let workers = Workers { scheduler: None, thread_count: 1, states: vec![CachePadded::default()] };
        ComputeContext {
            cpu,
            workers,
            prepared_rows: AlignedBuffer::default(),
            partials: AlignedBuffer::default(),
            panel_order: None,
        }
    }

    /// Sets the maximum number of threads, including the calling thread, for subsequent jobs. It is clamped to
    /// `1..=64`. This call is cheap.
    pub fn set_thread_count(&mut self, thread_count: usize) {
        let workers = &mut self.workers;
        workers.thread_count = thread_count.clamp(1, MAX_WORKERS);
        workers.states.resize_with(workers.thread_count.max(workers.states.len()), CachePadded::default);
    }

    /// Runs `branch_count` long, independent jobs in parallel. `job` receives the branch index and the number of
    /// threads, including its own, that it may use in a nested context.
    pub fn run_branches(&mut self, branch_count: usize, job: &(dyn Fn(usize, usize) + Sync)) {
        let thread_count = self.workers.thread_count;
        self.workers.run(thread_count, branch_count, &|branch, _| {
            job(branch, get_partition(thread_count, branch_count, branch).len().max(1))
        });
    }

    /// Calls `job` on each of `items` in parallel. Each call should take at least several microseconds.
    pub fn for_each_mut<T: Send>(&mut self, items: &mut [T], job: impl Fn(&mut T) + Sync) {
        let item_count = items.len();
        let items = SharedMatrix::new(items, item_count, 1);
        self.workers.run(self.workers.thread_count, item_count, &|index, _| {
            // SAFETY: each item belongs to one task.
            job(&mut unsafe { items.get_row_slice(index, 0..1) }[0])
        });
    }

    /// Marks subsequent GEMMs as repeating in a loop, and sets the order in which they read their weight panels in this
    /// iteration. It never changes a result.
    pub fn set_panel_order(&mut self, panel_order: Option<PanelOrder>) {
        self.panel_order = panel_order;
    }

    /// The instruction set that this context's kernels use.
    pub fn cpu(&self) -> Cpu {
        self.cpu
    }
}

/// The scratch memory of one worker.
#[derive(Default)]
pub(crate) struct WorkerState {
    pub scratch: AlignedBuffer,
    /// For each row, the best tokens that this worker has seen.
    pub candidate_lists: Vec<CandidateList>,
}

/// The estimated cost of a job.
#[derive(Copy, Clone)]
pub(crate) struct JobCost {
    pub bytes: usize,
    pub multiply_adds: usize,
}

impl JobCost {
    /// Returns the cost of reading and writing `value_count` values of `f32`.
    pub fn from_elementwise(value_count: usize) -> Self {
        Self { bytes: 2 * size_of::<f32>() * value_count, multiply_adds: 0 }
    }
}

/// Runs jobs on the thread pool, with a [`WorkerState`] for each worker index.
pub(crate) struct Workers {
    /// It is created by the first parallel job, and again after a fork.
    scheduler: Option<Scheduler<'static>>,
    thread_count: usize,
    states: Vec<CachePadded<Mutex<WorkerState>>>,
}

impl Workers {
    /// Returns the number of workers to use for a job of `cost`.
    pub fn get_worker_count(&self, cost: JobCost) -> usize {
        (cost.bytes.max(cost.multiply_adds / MULTIPLY_ADDS_PER_BYTE) / MIN_WORKER_COST).clamp(1, self.thread_count)
    }

    /// Calls `job` for each task index, on up to `worker_count` threads.
    pub fn run(&mut self, worker_count: usize, task_count: usize, job: &(dyn Fn(usize, &mut WorkerState) + Sync)) {
        let (worker_count, states) = (worker_count.min(task_count), &mut self.states);
        if worker_count <= 1 {
            let state = states[0].0.get_mut().unwrap_or_else(PoisonError::into_inner);
            return (0..task_count).for_each(|task| job(task, state));
        }
        let pool = get_global_pool();
        let scheduler = match &mut self.scheduler {
            Some(scheduler) if scheduler.uses_pool(pool) => scheduler,
            stale => stale.insert(Scheduler::new(pool)),
        };
        scheduler.run(worker_count, task_count, &|worker_index, task| {
            job(task, &mut states[worker_index].0.lock().unwrap_or_else(PoisonError::into_inner))
        });
    }

    pub fn iter_states_mut(&mut self) -> impl Iterator<Item = &mut WorkerState> {
        self.states.iter_mut().map(|state| state.0.get_mut().unwrap_or_else(PoisonError::into_inner))
    }
}
