//! Accepts connections until a shutdown signal arrives, and then drains them.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::ServerState;
use crate::connection::Connection;

/// The timeout for receiving the head of a connection's next request. Load balancers keep idle connections for 60 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// The maximum size of a connection's read buffer, which bounds the size of a request head.
const BUFFER_BYTES: usize = 64 << 10;
/// The length of the kernel's queue of pending connections.
const BACKLOG: u32 = 1024;
/// During shutdown, the time that clients get to finish sending their bodies, and again to read their responses after
/// the request timeout.
pub const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(5);

pub fn bind_listener(host: &str, port: u16) -> io::Result<TcpListener> {
    // Prefer IPv4: clients try both addresses of a name such as `localhost`, but many are configured with only the IPv4
    // address.
    let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows, `SO_REUSEADDR` would let another process bind the same port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn accept_connections(
    listener: TcpListener,
    router: Router,
    state: &ServerState,
    mut signals: ShutdownSignals,
) {
    let max_connections = state.settings.max_connections.max(1) as usize;
    let (permits, mut was_full) = (Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS))), false);
    loop {
        if permits.available_permits() == 0 && !std::mem::replace(&mut was_full, true) {
            (state.settings.log)(&format!(
                "the limit of {max_connections} connections is reached, so new connections wait"
            ));
        }
        let accept = async {
            let permit = permits.clone().acquire_owned().await.expect("the semaphore is never closed");
            listener.accept().await.map(|(stream, _)| (stream, permit))
        };
        tokio::select! {
            () = signals.wait_for_signal() => break,
            accepted = accept => match accepted {
                Ok((stream, permit)) => {
                    let _ = stream.set_nodelay(true);
                    let stream = Connection::new(stream, state, permit);
                    tokio::spawn(serve_connection(stream, router.clone(), state.shutdown.subscribe()));
                }
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                // An error such as too many open files is transient: it clears when other connections close.
                Err(cause) => {
                    (state.settings.log)(&format!("cannot accept a connection: {cause}"));
                    sleep(Duration::from_secs(1)).await;
                }
            },
        }
    }
    drop(listener);
    state.shutdown.send_replace(true);
    (state.settings.log)("stopping after the accepted requests complete; a second signal stops immediately");
    tokio::select! {
        _ = timeout(state.settings.timeout + 2 * SHUTDOWN_GRACE_PERIOD, state.shutdown.closed()) => {}
        () = signals.wait_for_signal() => {}
    }
}

/// Serves the requests of one connection. Connection errors are caused by the client, and are not logged.
async fn serve_connection(stream: Connection, router: Router, mut shutdown: watch::Receiver<bool>) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let (routes, has_received_request) = (TowerToHyperService::new(router), AtomicBool::new(false));
    let head_progress = stream.head_progress();
    let service = service_fn(|request| {
        has_received_request.store(true, Ordering::Relaxed);
        head_progress.mark_complete();
        let (response, head_progress) = (routes.call(request), head_progress.clone());
        async move {
            let response = response.await;
            if !response.as_ref().is_ok_and(|response| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
                head_progress.restart();
            }
            response
        }
    });
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection.with_upgrades());
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = shutdown.changed() => connection.as_mut().graceful_shutdown(),
    }
    // hyper would wait for the rest of a first request's head.
    if has_received_request.load(Ordering::Relaxed) {
        let _ = connection.await;
    }
}

/// The platform's two termination signals.
#[cfg(unix)]
pub struct ShutdownSignals(tokio::signal::unix::Signal, tokio::signal::unix::Signal);
#[cfg(windows)]
pub struct ShutdownSignals(tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak);

impl ShutdownSignals {
    #[cfg(unix)]
    pub fn install() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    #[cfg(windows)]
    pub fn install() -> io::Result<Self> {
        Ok(Self(tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?))
    }

    async fn wait_for_signal(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
    }
}
