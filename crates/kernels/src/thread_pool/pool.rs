//! The worker threads, and their assignment to task queues.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::sync::{AtomicBool, Condvar, Mutex, MutexGuard, spin_until, thread};
use super::task_queues::TaskQueues;

/// How long an idle worker spins before it starts yielding to other threads, such as a submitter on the same core, and
/// accepts requests from other submitters.
const YIELD_DELAY: Duration = Duration::from_micros(2);

/// Worker threads that are spawned on demand and shared by any number of submitters.
pub struct ThreadPool {
    shared: Arc<SharedState>,
    core_count: usize,
}

struct SharedState {
    state: Mutex<PoolState>,
    /// Whether `PoolState::requests` has an element, so that spinning workers need not take the lock.
    has_requests: AtomicBool,
}

#[derive(Default)]
struct PoolState {
    workers: Vec<Worker>,
    /// The requests for which no worker was available, oldest first. It is empty while any worker is parked.
    requests: VecDeque<Assignment>,
    is_closed: bool,
}

struct Worker {
    /// The current assignment, or the last one of a parked worker.
    assignment: Assignment,
    is_parked: bool,
    condvar: Arc<Condvar>,
}

/// The queue that a worker serves.
#[derive(Clone)]
struct Assignment {
    queues: Arc<TaskQueues>,
    worker_index: usize,
}

impl PartialEq for Assignment {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queues, &other.queues) && self.worker_index == other.worker_index
    }
}

/// What ends a worker's spinning.
enum Event {
    Tasks,
    Request,
}

impl ThreadPool {
    /// Creates a pool without threads. It grows to at most `core_count - 1` of them, since a submitter also runs tasks,
    /// unless a single job needs more.
    pub fn new(core_count: usize) -> Self {
        let shared = SharedState { state: Mutex::new(PoolState::default()), has_requests: AtomicBool::new(false) };
        Self { shared: Arc::new(shared), core_count }
    }

    /// Provides a worker for the queue at `worker_index` of a job with `worker_count` queues: a parked one, else a new
    /// one, else the next one that becomes idle. It does not wait for the worker.
    #[cold]
    pub(super) fn request_worker(
        &self,
        queues: &Arc<TaskQueues>,
        worker_index: usize,
        worker_count: usize,
    ) -> io::Result<()> {
        let (assignment, mut state) = (Assignment { queues: Arc::clone(queues), worker_index }, self.shared.lock());
        let thread_id = state.workers.len();
        // The queue's previous worker is preferred, because its core may still cache the weights.
        let parked = state.workers.iter_mut().filter(|worker| worker.is_parked);
        if let Some(worker) = parked.min_by_key(|worker| worker.assignment != assignment) {
            (worker.assignment, worker.is_parked) = (assignment, false);
            let condvar = Arc::clone(&worker.condvar);
            drop(state);
            condvar.notify_one();
        } else if thread_id + 1 < self.core_count.max(worker_count) {
            let (shared, first_assignment) = (Arc::clone(&self.shared), assignment.clone());
            thread::Builder::new()
                .name(format!("tolka-pool-{thread_id}"))
                .spawn(move || shared.run_worker(thread_id, first_assignment))?;
            state.workers.push(Worker { assignment, is_parked: false, condvar: Arc::new(Condvar::new()) });
        } else {
            state.requests.push_back(assignment);
            self.shared.has_requests.store(true, Relaxed);
        }
        Ok(())
    }
}

impl Drop for ThreadPool {
    /// Makes each worker exit instead of parking.
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.is_closed = true;
        state.workers.iter().for_each(|worker| worker.condvar.notify_one());
    }
}

impl SharedState {
    fn lock(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_worker(&self, thread_id: usize, first_assignment: Assignment) {
        let mut next = Some(first_assignment);
        while let Some(assignment) = next {
            next = self.wait_for_assignment(thread_id, self.serve_queue(&assignment));
        }
    }

    /// Runs tasks until the worker has detached, either for a request or because it spun without finding any. It
    /// returns the lock, so that no other worker takes that request.
    fn serve_queue(&self, &Assignment { ref queues, worker_index }: &Assignment) -> MutexGuard<'_, PoolState> {
        let poll = |is_yielding: bool| match queues.has_tasks(worker_index) {
            true => Some(Event::Tasks),
            false => (is_yielding && self.has_requests.load(Relaxed)).then_some(Event::Request),
        };
        loop {
            match spin_until(Some(YIELD_DELAY), poll) {
                Some(Event::Tasks) => queues.run_worker_tasks(worker_index),
                event => {
                    let state = self.lock();
                    if (event.is_none() || !state.requests.is_empty()) && queues.try_detach(worker_index) {
                        return state;
                    }
                }
            }
        }
    }

    /// Takes the oldest request, or parks until there is one. Returns `None` if the pool was dropped.
    fn wait_for_assignment(&self, thread_id: usize, mut state: MutexGuard<'_, PoolState>) -> Option<Assignment> {
        match state.requests.pop_front() {
            Some(request) => {
                self.has_requests.store(!state.requests.is_empty(), Relaxed);
                state.workers[thread_id].assignment = request;
            }
            None => state.workers[thread_id].is_parked = true,
        }
        let condvar = Arc::clone(&state.workers[thread_id].condvar);
        while state.workers[thread_id].is_parked && !state.is_closed {
            state = condvar.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        (!state.is_closed).then(|| state.workers[thread_id].assignment.clone())
    }
}
