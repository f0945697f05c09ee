//! Runs a client's completion callbacks on the thread that waits for its results, so that they never delay a batch.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use tolka_runtime::lock;

use crate::EngineRequest;
use crate::job::Job;
use crate::queue::JobQueue;

/// The completed jobs of one client whose callbacks have not run yet.
///
/// Results are usually awaited in order. Polling any result runs all of these callbacks, so that the retry of a later
/// sequence does not wait for the earlier sequences.
pub(crate) struct CallbackQueue<W: EngineRequest> {
    engine_queue: Arc<JobQueue<W>>,
    state: Mutex<CallbackState<W>>,
}

struct CallbackState<W: EngineRequest> {
    completed: Vec<(Job<W>, W::Output)>,
    /// The task that most recently polled one of the client's results.
    waker: Option<Waker>,
}

/// A [`CallbackQueue`] without its request type.
pub(crate) trait RunCallbacks: Send + Sync {
    /// Runs the queued callbacks, and registers `waker` for the next one.
    fn run_callbacks(&self, waker: &Waker);
}

impl<W: EngineRequest> CallbackQueue<W> {
    pub fn new(engine_queue: Arc<JobQueue<W>>) -> Self {
        Self { engine_queue, state: Mutex::new(CallbackState { completed: Vec::new(), waker: None }) }
    }

    /// Queues the callback for `output`, and wakes the tasks that can run it.
    pub fn push(&self, job: Job<W>, output: W::Output) {
        let mut state = lock(&self.state);
        let wakers = [job.take_waker(), state.waker.take()];
        state.completed.push((job, output));
        drop(state);
        wakers.into_iter().flatten().for_each(Waker::wake);
    }
}

impl<W: EngineRequest> RunCallbacks for CallbackQueue<W> {
    fn run_callbacks(&self, waker: &Waker) {
        let mut state = lock(&self.state);
        if !waker.will_wake(Waker::noop()) {
            state.waker = Some(waker.clone());
        }
        let completed = std::mem::take(&mut state.completed);
        drop(state);
        for retry in completed.into_iter().filter_map(|(job, output)| job.deliver_response(Ok(output))) {
            self.engine_queue.insert_jobs([retry], VecDeque::push_front);
        }
    }
}
