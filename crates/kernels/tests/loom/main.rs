//! Checks the thread pool's protocol with loom, under the interleavings and stale reads that the memory model allows.
//!
//! The pool's source files are compiled here against loom's primitives, so the library needs no special build.
//! `LOOM_MAX_PREEMPTIONS` raises the bound on preemptions.

#![allow(unsafe_code)]

#[allow(dead_code)]
#[path = "../../src/matrix.rs"]
mod matrix;
#[path = "../../src/thread_pool/pool.rs"]
mod pool;
#[allow(dead_code)]
#[path = "../../src/thread_pool/scheduler.rs"]
mod scheduler;
mod sync;
#[path = "../../src/thread_pool/task_queues.rs"]
mod task_queues;

use std::sync::Arc;

use loom::cell::Cell;
use loom::sync::{Condvar, Mutex};
use loom::thread;
use pool::ThreadPool;
use scheduler::Scheduler;

const MAX_WORKERS: usize = 3;

/// Runs `test` in each execution with up to `max_preemptions`, on a pool for `core_count` cores.
fn check_model(max_preemptions: usize, core_count: usize, test: fn(&Arc<ThreadPool>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.max(Some(max_preemptions));
    builder.check(move || test(&Arc::new(ThreadPool::new(core_count))));
}

/// A counter without synchronization, so that loom reports any two accesses that the pool does not order.
#[derive(Default)]
struct Counter(Cell<usize>);

// SAFETY: loom runs one thread at a time, and panics on a data race.
unsafe impl Sync for Counter {}

impl Counter {
    fn increment(&self) {
        self.0.set(self.0.get() + 1);
    }
}

/// A flag that threads can wait for. If it is never set, loom reports a deadlock.
#[derive(Default)]
struct Latch(Mutex<bool>, Condvar);

impl Latch {
    fn set(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }

    fn wait(&self) {
        let mut is_set = self.0.lock().unwrap();
        while !*is_set {
            is_set = self.1.wait(is_set).unwrap();
        }
    }
}

/// Runs a job for each worker count and task count in `jobs`. Checks that each task runs once, after the submitter's
/// earlier writes and before its later reads, and that no two threads use a worker index concurrently.
fn run_counting_jobs(pool: &ThreadPool, jobs: &[(usize, usize)]) {
    let (mut scheduler, scratch) = (Scheduler::new(pool), <[Counter; MAX_WORKERS]>::default());
    // The closures outlive all jobs, so that calling a stale one fails an assertion and is not undefined behavior.
    let run_counts: Vec<Vec<_>> =
        jobs.iter().map(|&(_, task_count)| (0..task_count).map(|_| Counter::default()).collect()).collect();
    let closures: Vec<_> = run_counts
        .iter()
        .map(|run_counts| {
            |worker_index: usize, task: usize| {
                scratch[worker_index].increment();
                run_counts[task].increment();
            }
        })
        .collect();
    for ((&(worker_count, task_count), run_counts), job) in jobs.iter().zip(&run_counts).zip(&closures) {
        run_counts.iter().for_each(|run_count| run_count.0.set(0));
        scheduler.run(worker_count, task_count, job);
        assert!(run_counts.iter().all(|run_count| run_count.0.get() == 1));
    }
}

/// Runs a job that finishes only if a second thread takes part.
fn run_two_thread_job(scheduler: &mut Scheduler) {
    let second_task_started = Latch::default();
    scheduler.run(2, 2, &|_, task| if task == 0 { second_task_started.wait() } else { second_task_started.set() });
}

#[test]
fn consecutive_jobs_run_each_task_once_without_data_races() {
    check_model(2, 2, |pool| run_counting_jobs(pool, &[(2, 2), (2, 3)]));
}

#[test]
fn worker_of_larger_job_may_steal_from_smaller_job() {
    check_model(2, 3, |pool| run_counting_jobs(pool, &[(3, 1), (2, 1)]));
}

#[test]
fn worker_that_is_parking_misses_no_job() {
    check_model(3, 2, |pool| {
        let mut scheduler = Scheduler::new(pool);
        run_two_thread_job(&mut scheduler);
        run_two_thread_job(&mut scheduler);
    });
}

#[test]
fn worker_that_is_moving_between_schedulers_misses_no_job() {
    check_model(2, 2, |pool| {
        let mut schedulers = [Scheduler::new(pool), Scheduler::new(pool)];
        for index in [0, 1, 0] {
            run_two_thread_job(&mut schedulers[index]);
        }
    });
}

#[test]
fn concurrent_submitters_share_one_worker() {
    check_model(2, 2, |pool| {
        let other_pool = Arc::clone(pool);
        let submitter = thread::spawn(move || run_two_thread_job(&mut Scheduler::new(&other_pool)));
        run_two_thread_job(&mut Scheduler::new(pool));
        submitter.join().unwrap();
    });
}

#[test]
fn nested_job_does_not_wait_for_busy_worker() {
    check_model(3, 2, |pool| {
        let (worker_started, nested_job_finished) = (Latch::default(), Latch::default());
        Scheduler::new(pool).run(2, 2, &|_, task| {
            if task == 0 {
                worker_started.wait();
                run_counting_jobs(pool, &[(2, 2)]);
                nested_job_finished.set();
            } else {
                worker_started.set();
                nested_job_finished.wait();
            }
        });
    });
}
