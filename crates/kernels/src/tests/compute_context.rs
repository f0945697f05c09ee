use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

#[test]
fn every_task_runs_once_for_any_worker_count() {
    let mut rng = Rng::with_seed(12);
    let mut context = create_context(Cpu::list_available()[0], 5);
    for _ in 0..3000 {
        let runs: Vec<AtomicUsize> = (0..rng.usize(..20)).map(|_| AtomicUsize::new(0)).collect();
        context.workers.run(rng.usize(1..=5), runs.len(), &|task, _| _ = runs[task].fetch_add(1, Relaxed));
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
    }
}

#[test]
fn worker_panic_propagates_to_caller_and_pool_stays_usable() {
    let mut context = create_context(Cpu::list_available()[0], 2);
    // Neither task ends before both have started, so they run on different threads.
    let (barrier, caller) = (Barrier::new(2), std::thread::current().id());
    for _ in 0..2 {
        let job = AssertUnwindSafe(|| {
            context.workers.run(2, 2, &|_, _| {
                barrier.wait();
                assert!(std::thread::current().id() == caller, "panic in the worker");
            })
        });
        assert_eq!(catch_unwind(job).unwrap_err().downcast_ref(), Some(&"panic in the worker"));
    }
}

#[test]
fn concurrent_and_nested_jobs_run_every_task_once() {
    let run_nested_jobs = || {
        let create_branch = |_| (create_context(Cpu::list_available()[0], 3), [0; 7]);
        let mut branches: Vec<_> = (0..3).map(create_branch).collect();
        let mut context = create_context(Cpu::list_available()[0], 3);
        for _ in 0..300 {
            context.for_each_mut(&mut branches, |(context, counts)| context.for_each_mut(counts, |count| *count += 1));
        }
        assert!(branches.iter().all(|(_, counts)| *counts == [300; 7]));
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(run_nested_jobs)));
}
