//! Polls handles in the background, before their results are awaited.
//!
//! Results are awaited in order, one at a time. Without this, the second pivot stages of a file's lines would also run
//! one at a time.

use std::future::poll_fn;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};

use tolka_runtime::lock;

use crate::{Handle, Result};

/// A thread that polls each of its handles when it is woken. It exits after the last of them.
pub(super) struct BackgroundExecutor<T>(Sender<Arc<TaskWaker<T>>>);

/// It does not keep its task alive, so dropping the handle still cancels the work.
struct TaskWaker<T> {
    /// The handle, and the waker of the task that awaits its result.
    task: Weak<Mutex<(Handle<T>, Option<Waker>)>>,
    sender: Sender<Arc<Self>>,
}

impl<T: Send + 'static> Wake for TaskWaker<T> {
    fn wake(self: Arc<Self>) {
        // It fails only if the thread has panicked.
        let _ = self.sender.clone().send(self);
    }
}

impl<T: Send + 'static> BackgroundExecutor<T> {
    pub fn new() -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new()
            .spawn(move || receiver.into_iter().for_each(poll_task))
            .map_err(|error| tolka_engine::Error::ThreadSpawn { thread_count: 1, cause: error.into() })?;
        Ok(Self(sender))
    }

    pub fn spawn(&self, handle: Handle<T>) -> Handle<T> {
        let task = Arc::new(Mutex::new((handle, None)));
        poll_task(Arc::new(TaskWaker { task: Arc::downgrade(&task), sender: self.0.clone() }));
        Handle::new(poll_fn(move |context| {
            let (handle, result_waker) = &mut *lock(&task);
            *result_waker = Some(context.waker().clone());
            handle.take_result().map_or(Poll::Pending, Poll::Ready)
        }))
    }
}

fn poll_task<T: Send + 'static>(waker: Arc<TaskWaker<T>>) {
    let Some(task) = waker.task.upgrade() else { return };
    let (handle, result_waker) = &mut *lock(&task);
    if handle.poll_result(&mut Context::from_waker(&waker.into())).is_ready() {
        result_waker.take().into_iter().for_each(Waker::wake);
    }
}
