//! Connects the three forms of a call (a list, a [`Stream`](crate::Stream) and [`Lines`](crate::Lines)) to an engine.
//!
//! A usage supplies only a start function, which converts one input into requests and returns the handle of its result.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, ready};
use std::{panic, thread};

use tolka_engine::{Client, Engine, EngineRequest, REQUEST_BYTES};

use crate::{Handle, Result};

/// The minimum number of inputs whose tokenization justifies another thread.
const INPUTS_PER_THREAD: usize = 512;

/// Numbers and starts the inputs of one call, on one model or on those of a catalog.
pub(crate) trait Submitter<T, I: ?Sized = str>: Send {
    /// Starts `inputs` in order, and returns their handles. After the first, it may stop at an input that has failed,
    /// and with `stops_at_full_window` it stops when the window usage reaches 1.
    fn start_inputs(&mut self, inputs: &[&I], stops_at_full_window: bool) -> Vec<Handle<T>>;
    fn get_queue(&self) -> &dyn RequestQueue;
}

/// The clients through which the requests of one call reach their engines.
pub(crate) trait RequestQueue {
    /// The number of requests that are buffered until [`flush`](Self::flush).
    fn unsent_count(&self) -> usize;
    fn flush(&self);
    /// The number of requests that keeps the batches full.
    fn backlog(&self) -> usize;
    /// See [`Client::get_window_usage`].
    fn get_window_usage(&self) -> f32;
}

impl<R: EngineRequest> RequestQueue for Client<R> {
    fn unsent_count(&self) -> usize {
        self.unsent_count()
    }

    fn flush(&self) {
        self.flush();
    }

    fn backlog(&self) -> usize {
        self.backlog()
    }

    fn get_window_usage(&self) -> f32 {
        self.get_window_usage()
    }
}

pub(crate) type BoxedSubmitter<T, I = str> = Box<dyn Submitter<T, I>>;

/// Creates a submitter with a new client of `engine`.
///
/// `start` receives each input with its 1-based number. It adds the first requests to the client, without flushing it.
pub(crate) fn create_submitter<R: EngineRequest, T: Send, I: ?Sized + Sync>(
    engine: &Engine<R>,
    start: impl Fn(&I, usize, &Arc<Client<R>>) -> Result<Handle<T>> + Send + Sync + 'static,
) -> BoxedSubmitter<T, I> {
    let (client, thread_count) = (Arc::new(engine.create_client()), engine.thread_count());
    Box::new(ModelSubmitter { start, client, thread_count, input_count: 0 })
}

/// Like [`submit_inputs`], for texts.
pub(crate) fn submit_texts<T: Send + 'static>(
    submitter: BoxedSubmitter<T>,
    texts: impl IntoIterator<Item = impl AsRef<str>>,
) -> Handle<Vec<T>> {
    submit_inputs(submitter, texts.into_iter().map(|text| text.as_ref().into()).collect())
}

/// Submits `inputs` a window at a time. The handle yields their results in order, or the first error.
pub(crate) fn submit_inputs<T: Send + 'static, I: ?Sized + Send + Sync + 'static>(
    mut submitter: BoxedSubmitter<T, I>,
    inputs: Vec<Box<I>>,
) -> Handle<Vec<T>> {
    Handle::new(async move {
        let inputs: Vec<&I> = inputs.iter().map(Box::as_ref).collect();
        let (mut results, mut handles) = (Vec::with_capacity(inputs.len()), VecDeque::new());
        // Each poll refills the window, even if the oldest input is still pending.
        poll_fn(|context| {
            loop {
                if handles.is_empty() || submitter.get_queue().get_window_usage() <= 0.5 {
                    while let remaining @ [_, ..] = &inputs[results.len() + handles.len()..]
                        && (handles.is_empty() || submitter.get_queue().get_window_usage() < 1.0)
                    {
                        for mut handle in submitter.start_inputs(remaining, true) {
                            if handle.has_failed() {
                                return Pin::new(&mut handle).poll(context).map_ok(drop);
                            }
                            handles.push_back(handle);
                        }
                    }
                    submitter.get_queue().flush();
                }
                let Some(oldest) = handles.front_mut() else { return Poll::Ready(Ok(())) };
                results.push(ready!(Pin::new(oldest).poll(context))?);
                handles.pop_front();
            }
        })
        .await?;
        Ok(results)
    })
}

struct ModelSubmitter<R: EngineRequest, F> {
    start: F,
    client: Arc<Client<R>>,
    thread_count: usize,
    input_count: usize,
}

impl<R: EngineRequest, T: Send, I: ?Sized + Sync, F> Submitter<T, I> for ModelSubmitter<R, F>
where
    F: Fn(&I, usize, &Arc<Client<R>>) -> Result<Handle<T>> + Send + Sync,
{
    /// It uses several threads, since one could not tokenize as fast as a GPU decodes.
    fn start_inputs(&mut self, inputs: &[&I], stops_at_full_window: bool) -> Vec<Handle<T>> {
        let (Self { start, client, input_count, .. }, next_index) = (&*self, AtomicUsize::new(0));
        let start_next = || {
            let can_start =
                !stops_at_full_window || next_index.load(Ordering::Relaxed) == 0 || client.get_window_usage() < 1.0;
            let index = can_start.then(|| next_index.fetch_add(1, Ordering::Relaxed))?;
            let handle = start(inputs.get(index)?, input_count + index + 1, client);
            Some((index, handle.unwrap_or_else(Handle::from_error)))
        };
        let start_many = || Vec::from_iter(std::iter::from_fn(start_next));
        let expected_count = inputs.len().min(client.get_window_bytes() / REQUEST_BYTES);
        let thread_count = (expected_count / INPUTS_PER_THREAD).clamp(1, self.thread_count);
        let mut started = thread::scope(|scope| {
            let workers: Vec<_> = (1..thread_count).map(|_| scope.spawn(start_many)).collect();
            let mut started = start_many();
            for worker in workers {
                started.extend(worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
            }
            started
        });
        self.input_count += started.len();
        started.sort_by_key(|&(index, _)| index);
        started.into_iter().map(|(_, handle)| handle).collect()
    }

    fn get_queue(&self) -> &dyn RequestQueue {
        &*self.client
    }
}
