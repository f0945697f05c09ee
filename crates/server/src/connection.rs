//! A client's socket, with a write timeout and with its buffers counted against the memory budget.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep};

use crate::ServerState;
use crate::budget::Reservation;

/// The memory of a connection's task and buffers, with a request head of up to [`MAX_READ_BYTES`].
const CONNECTION_BYTES: usize = 32 << 10;
/// hyper enlarges its 8 KiB buffer when one read fills it, and keeps it while the connection is open.
const MAX_READ_BYTES: usize = (8 << 10) - 1;
/// A larger head exists in hyper's buffer, in its reallocated buffer, and as parsed fields.
const HEAD_COPIES: usize = 3;

pub struct Connection {
    stream: TcpStream,
    write_timeout: Duration,
    /// Runs while writes are blocked.
    write_timer: Option<Pin<Box<Sleep>>>,
    head_progress: Arc<HeadProgress>,
    /// The largest request head so far, which `reservation` covers.
    max_head_bytes: usize,
    reservation: Arc<Reservation>,
    /// Counts against `max_connections`, also after a WebSocket upgrade.
    _permit: OwnedSemaphorePermit,
}

/// How much of the next request's head has been read. Bodies and WebSocket messages have reservations of their own.
#[derive(Default)]
pub struct HeadProgress {
    bytes: AtomicUsize,
    is_complete: AtomicBool,
}

impl HeadProgress {
    pub fn mark_complete(&self) {
        self.is_complete.store(true, Relaxed);
    }

    pub fn restart(&self) {
        self.bytes.store(0, Relaxed);
        self.is_complete.store(false, Relaxed);
    }
}

impl Connection {
    pub fn new(stream: TcpStream, state: &ServerState, permit: OwnedSemaphorePermit) -> Self {
        Self {
            stream,
            write_timeout: state.settings.timeout,
            write_timer: None,
            head_progress: Arc::default(),
            max_head_bytes: MAX_READ_BYTES,
            reservation: state.budget.create_reservation(CONNECTION_BYTES),
            _permit: permit,
        }
    }

    pub fn head_progress(&self) -> Arc<HeadProgress> {
        self.head_progress.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut storage = [MaybeUninit::uninit(); MAX_READ_BYTES];
        let mut chunk = ReadBuf::uninit(&mut storage[..output.remaining().min(MAX_READ_BYTES)]);
        ready!(Pin::new(&mut self.stream).poll_read(context, &mut chunk))?;
        let data = chunk.filled();
        if !self.head_progress.is_complete.load(Relaxed) {
            let head_bytes = self.head_progress.bytes.fetch_add(data.len(), Relaxed) + data.len();
            if head_bytes > self.max_head_bytes {
                let growth = HEAD_COPIES * (head_bytes - self.max_head_bytes);
                self.reservation.reserve_input(growth).map_err(io::Error::other)?;
                self.max_head_bytes = head_bytes;
            }
        }
        output.put_slice(data);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    /// Fails once the client has read nothing for the write timeout, which frees its response.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, write_timeout, write_timer, .. } = self.get_mut();
        let written = Pin::new(stream).poll_write_vectored(context, slices);
        if written.is_ready() {
            *write_timer = None;
            return written;
        }
        let timer = write_timer.get_or_insert_with(|| Box::pin(sleep(*write_timeout)));
        timer.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
