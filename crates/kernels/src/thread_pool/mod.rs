//! The process's one thread pool.
//!
//! Each submitter has a [`Scheduler`] with its own task queues, to which the [`ThreadPool`] attaches worker threads on
//! request. A worker stays attached from job to job, so dispatching a job takes no lock, and a worker runs the same
//! tasks each time, whose weights are still in its core's cache. An idle worker moves to another scheduler that has
//! requested one, or parks.
//!
//! `tests/loom` checks `pool`, `scheduler` and `task_queues` by compiling them with its own `sync` and `MAX_WORKERS`.

mod pool;
mod scheduler;
mod sync;
mod task_queues;

use std::num::NonZeroUsize;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub use pool::ThreadPool;
pub use scheduler::Scheduler;
pub use task_queues::CachePadded;

/// The maximum number of threads that work on one job.
pub const MAX_WORKERS: usize = 64;

/// Null, or a pool that is never freed. It is not a `OnceLock`, because a forked child must reset it.
static GLOBAL_POOL: AtomicPtr<ThreadPool> = AtomicPtr::new(ptr::null_mut());

/// Returns the pool of the current process. A forked child gets a new one.
#[inline]
pub fn get_global_pool() -> &'static ThreadPool {
    // SAFETY: a published pool is never freed.
    unsafe { GLOBAL_POOL.load(Acquire).as_ref() }.unwrap_or_else(create_global_pool)
}

#[cold]
fn create_global_pool() -> &'static ThreadPool {
    #[cfg(unix)]
    register_fork_handler();
    let core_count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let created = Box::into_raw(Box::new(ThreadPool::new(core_count)));
    // SAFETY: `created` is freed only if it was not published, and a published pool is never freed.
    unsafe {
        match GLOBAL_POOL.compare_exchange(ptr::null_mut(), created, AcqRel, Acquire) {
            Ok(_) => &*created,
            Err(existing) => {
                drop(Box::from_raw(created));
                &*existing
            }
        }
    }
}

/// Makes a forked child abandon the parent's pool, whose threads it lacks and whose mutex may be locked. Repeated
/// registration is harmless.
#[cfg(unix)]
fn register_fork_handler() {
    extern "C" fn reset_global_pool() {
        GLOBAL_POOL.store(ptr::null_mut(), std::sync::atomic::Ordering::Relaxed);
    }
    // SAFETY: the handler is async-signal-safe.
    let status = unsafe { libc::pthread_atfork(None, None, Some(reset_global_pool)) };
    assert_eq!(status, 0, "pthread_atfork failed");
}
