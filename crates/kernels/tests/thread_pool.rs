//! Checks the process's thread pool. It has a single test, because that test counts the threads and forks.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::{fs, thread};

use tolka_kernels::{ComputeContext, Cpu};

const THREAD_COUNT: usize = 3;

/// Runs a job that finishes only if [`THREAD_COUNT`] threads take part.
fn run_parallel_job(context: &mut ComputeContext) {
    let barrier = Barrier::new(THREAD_COUNT);
    context.run_branches(THREAD_COUNT, &|_, _| _ = barrier.wait());
}

fn count_pool_threads() -> usize {
    let names = fs::read_dir("/proc/self/task").unwrap().map(|task| fs::read(task.unwrap().path().join("comm")));
    names.filter(|name| name.as_ref().unwrap().starts_with(b"tolka-pool")).count()
}

/// Returns whether `test` passes in a forked child.
fn passes_in_child(test: impl FnOnce()) -> bool {
    // SAFETY: the other threads hold no lock that the child uses, and the child exits without returning.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            // A deadlock in the child would otherwise outlive the test.
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into());
        }
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[test]
fn contexts_share_one_pool_that_is_rebuilt_after_fork() {
    let max_pool_threads = thread::available_parallelism().unwrap().get().max(THREAD_COUNT) - 1;
    let mut contexts: Vec<_> =
        (0..4 * max_pool_threads).map(|_| ComputeContext::new(Cpu::list_available()[0])).collect();
    for context in &mut contexts {
        context.set_thread_count(THREAD_COUNT);
        run_parallel_job(context);
    }
    assert!((THREAD_COUNT - 1..=max_pool_threads).contains(&count_pool_threads()));

    let context = contexts.last_mut().unwrap();
    assert!(passes_in_child(|| {
        run_parallel_job(context);
        assert_eq!(count_pool_threads(), THREAD_COUNT - 1);
        assert!(passes_in_child(|| run_parallel_job(context)));
    }));
    run_parallel_job(context);
}
