//! Tests of the scheduler, with mock requests that only have a size. The test thread acts as the workers.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread;

use tolka_runtime::DeviceCapacity;

use crate::job::Job;
use crate::queue::{BatchBudget, BatchLoad, JobQueue};
use crate::shares::BatchShares;
use crate::{Client, EngineRequest, PendingResponse, REQUEST_BYTES};

const CAPACITY: DeviceCapacity = DeviceCapacity {
    max_workers: 2,
    decode_batch_size: 96,
    min_rows_per_worker: 12,
    batch_tokens: 192,
    kv_cache_tokens: 1792,
};
const BACKLOG: usize = 1000;

struct SizedRequest {
    row_count: usize,
    token_count: usize,
}

impl EngineRequest for SizedRequest {
    type Output = ();

    fn row_count(&self) -> usize {
        self.row_count
    }

    fn token_count(&self) -> usize {
        self.token_count
    }
}

type Batch = Vec<Job<SizedRequest>>;

struct TestScheduler(Arc<JobQueue<SizedRequest>>);

impl TestScheduler {
    fn new(worker_count: usize) -> Self {
        Self(Arc::new(JobQueue::new(worker_count, usize::MAX, worker_count, CAPACITY)))
    }

    fn create_client(&self, id: u64) -> Client<SizedRequest> {
        Client::new(Ok(self.0.clone()), id, BACKLOG)
    }

    fn submit(&self, client_id: u64, count: usize, row_count: usize, token_count: usize) -> Vec<PendingResponse<()>> {
        let client = self.create_client(client_id);
        let pending =
            (0..count).map(|_| client.add_request(SizedRequest { row_count, token_count }).unwrap()).collect();
        client.flush();
        pending
    }

    /// Fills the batch of a worker, and returns the client ids of the admitted jobs.
    fn fill_batch(&self, worker_index: usize, batch: &mut Batch) -> Vec<u64> {
        let load =
            BatchLoad { row_count: batch.iter().map(|job| job.request.row_count).sum(), sequence_count: batch.len() };
        let budget = BatchBudget {
            row_count: CAPACITY.decode_batch_size.saturating_sub(load.row_count),
            token_count: CAPACITY.kv_cache_tokens.saturating_sub(batch.iter().map(|job| job.request.token_count).sum()),
        };
        let mut admitted = Vec::new();
        self.0
            .take_jobs(worker_index, &mut BatchShares::new(CAPACITY, batch.iter()), load, budget, &mut admitted)
            .unwrap();
        let client_ids = admitted.iter().map(|job| job.client_id).collect();
        batch.extend(admitted);
        client_ids
    }
}

#[test]
fn short_request_joins_batch_filled_by_another_client() {
    let (scheduler, mut batch) = (TestScheduler::new(1), Batch::new());
    let _long = scheduler.submit(0, 100, 16, 128);
    assert_eq!(scheduler.fill_batch(0, &mut batch), [0; 6]);
    assert!(scheduler.fill_batch(0, &mut batch).is_empty());
    // A quarter of the 96 rows is reserved for the second of two clients.
    let _short = scheduler.submit(1, 10, 5, 10);
    assert_eq!(scheduler.fill_batch(0, &mut batch), [1; 4]);
}

#[test]
fn free_capacity_goes_to_client_with_smallest_share() {
    let (scheduler, mut batch) = (TestScheduler::new(1), Batch::new());
    let _pending = [scheduler.submit(0, 100, 16, 10), scheduler.submit(1, 100, 4, 10)];
    let client_ids = scheduler.fill_batch(0, &mut batch);
    assert_eq!([0, 1].map(|id| client_ids.iter().filter(|&&client| client == id).count()), [48 / 16, 48 / 4]);
}

#[test]
fn small_client_limit_requires_dominant_client() {
    let find_limit = |sequence_counts: &[usize]| {
        let (scheduler, mut batch) = (TestScheduler::new(1), Batch::new());
        let submit = |(&count, id)| scheduler.submit(id, count, 6, 10);
        let _pending: Vec<_> = sequence_counts.iter().zip(0..).map(submit).collect();
        scheduler.fill_batch(0, &mut batch);
        BatchShares::new(CAPACITY, batch.iter()).find_small_client_limit()
    };
    assert_eq!(find_limit(&[8, 1]), Some(0.25));
    for sequence_counts in [&[16][..], &[8, 8], &[1; 16], &[3, 1, 1, 1, 1, 1, 1, 1, 1]] {
        assert_eq!(find_limit(sequence_counts), None, "{sequence_counts:?}");
    }
}

#[test]
fn job_exceeding_budget_does_not_block_other_clients() {
    let (scheduler, mut batch) = (TestScheduler::new(1), Batch::new());
    let _running = scheduler.submit(0, 1, 4, 1000);
    scheduler.fill_batch(0, &mut batch);
    let _pending = [scheduler.submit(1, 1, 4, 1500), scheduler.submit(2, 1, 4, 10)];
    assert_eq!(scheduler.fill_batch(0, &mut batch), [2]);
    batch.remove(0);
    assert_eq!(scheduler.fill_batch(0, &mut batch), [1]);
}

#[test]
fn oversized_jobs_leave_one_worker_for_other_clients() {
    let (scheduler, mut batches) = (TestScheduler::new(2), [Batch::new(), Batch::new()]);
    let _oversized = scheduler.submit(0, 10, 4, 8000);
    assert_eq!(scheduler.fill_batch(0, &mut batches[0]), [0]);
    let _short = scheduler.submit(1, 1, 4, 10);
    assert!(scheduler.fill_batch(0, &mut batches[0]).is_empty());
    assert_eq!(scheduler.fill_batch(1, &mut batches[1]), [1]);
}

#[test]
fn last_worker_drains_for_oversized_job() {
    let (scheduler, mut batches) = (TestScheduler::new(2), [Batch::new(), Batch::new()]);
    let _running = scheduler.submit(0, 8, 4, 10);
    (0..2).for_each(|index| assert_eq!(scheduler.fill_batch(index, &mut batches[index]), [0; 4]));
    let _pending = [scheduler.submit(1, 1, 4, 8000), scheduler.submit(2, 1, 4, 10)];
    assert!(scheduler.fill_batch(1, &mut batches[1]).is_empty());
    assert_eq!(scheduler.fill_batch(0, &mut batches[0]), [2]);
    assert_eq!(scheduler.fill_batch(1, &mut Batch::new()), [1]);
}

#[test]
fn canceled_jobs_are_not_admitted() {
    let scheduler = TestScheduler::new(1);
    drop(scheduler.submit(0, 500, 4, 10));
    let _short = scheduler.submit(1, 1, 4, 10);
    assert_eq!(scheduler.fill_batch(0, &mut Batch::new()), [1]);
}

#[test]
fn callbacks_run_on_waiting_thread_and_retry_out_of_order() {
    let scheduler = TestScheduler::new(1);
    let client = scheduler.create_client(0);
    let first = client.add_request_with_callback(SizedRequest { row_count: 1, token_count: 2 }, |()| {
        ControlFlow::Break(thread::current().id())
    });
    let mut retry = Some(SizedRequest { row_count: 1, token_count: 7 });
    let callback = move |()| retry.take().map_or(ControlFlow::Break(()), ControlFlow::Continue);
    let second = client.add_request_with_callback(SizedRequest { row_count: 1, token_count: 1 }, callback);
    client.flush();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut batch, mut retries) = (Batch::new(), Batch::new());
            scheduler.fill_batch(0, &mut batch);
            batch.pop().unwrap().complete(Ok(()));
            // This blocks until the second job's callback has run, while only the first result is awaited.
            scheduler.fill_batch(0, &mut retries);
            assert_eq!(retries[0].request.token_count, 7);
            batch.into_iter().chain(retries).for_each(|job| job.complete(Ok(())));
        });
        assert_eq!(first.unwrap().wait().unwrap(), thread::current().id());
        second.unwrap().wait().unwrap();
    });
}

#[test]
fn active_clients_share_backlog() {
    let scheduler = TestScheduler::new(1);
    let clients = [0, 1, 2].map(|id| scheduler.create_client(id));
    assert_eq!(clients[0].get_window_bytes(), BACKLOG * REQUEST_BYTES);
    let mut permit = clients[1].create_permit();
    permit.grow(BACKLOG * REQUEST_BYTES / 4);
    assert_eq!(clients[0].get_window_bytes(), BACKLOG * REQUEST_BYTES / 2);
    assert_eq!(clients[1].get_window_usage(), 0.25);
    drop(permit);
    assert_eq!(clients[0].get_window_bytes(), BACKLOG * REQUEST_BYTES);
}
