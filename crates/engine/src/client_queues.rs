//! The waiting jobs: one queue for each client, served round-robin.

use std::collections::VecDeque;

use crate::EngineRequest;
use crate::job::Job;

pub(crate) struct ClientQueues<W: EngineRequest> {
    /// The queues in round-robin order. None is empty.
    queues: VecDeque<VecDeque<Job<W>>>,
    row_count: usize,
}

impl<W: EngineRequest> ClientQueues<W> {
    pub fn new() -> Self {
        Self { queues: VecDeque::new(), row_count: 0 }
    }

    /// The total row count of all waiting jobs.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Adds `job` to its client's queue with `insert`, which pushes to the front or the back.
    pub fn add_job(&mut self, job: Job<W>, insert: fn(&mut VecDeque<Job<W>>, Job<W>)) {
        self.row_count += job.request.row_count();
        match self.queues.iter_mut().rfind(|queue| queue[0].client_id == job.client_id) {
            Some(queue) => insert(queue, job),
            None => self.queues.push_back([job].into()),
        }
    }

    /// The next job of each client, in round-robin order.
    pub fn iter_next_jobs(&self) -> impl Iterator<Item = &Job<W>> + Clone {
        self.queues.iter().map(|queue| &queue[0])
    }

    /// Removes the job at `index` of [`iter_next_jobs`](Self::iter_next_jobs). Its client moves to the end of the
    /// order.
    pub fn take_job(&mut self, index: usize) -> Job<W> {
        let mut queue = self.queues.remove(index).expect("the index refers to a client queue");
        let job = queue.pop_front().expect("no client queue is empty");
        self.row_count -= job.request.row_count();
        self.queues.extend(Some(queue).filter(|queue| !queue.is_empty()));
        job
    }

    /// Removes the canceled jobs at the front of each queue.
    pub fn take_canceled_jobs(&mut self) -> Vec<Job<W>> {
        let mut canceled = Vec::new();
        self.queues.retain_mut(|queue| {
            canceled.extend(std::iter::from_fn(|| queue.pop_front_if(|job| job.is_canceled())));
            !queue.is_empty()
        });
        self.row_count -= canceled.iter().map(|job| job.request.row_count()).sum::<usize>();
        canceled
    }
}
