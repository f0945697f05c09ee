//! A server for the clients of LibreTranslate, of OpenAI's embeddings and of Marian, over a [`tolka::Catalog`].
//!
//! One thread serves all connections. Every request passes through the middleware. An inference request then acquires
//! queue permits and a dedicated thread, from which it joins the engine's running batch. All the memory that it needs,
//! from its first byte to the end of its response, is reserved in one budget.
//!
//! ```no_run
//! use tolka_server::{Server, Settings};
//!
//! let catalog = tolka::Catalog::builder(["google-t5/t5-small"]).build()?;
//! Server::bind(Settings::default())?.serve(catalog);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod budget;
mod connection;
mod downloads;
mod error;
mod fields;
mod glossary;
mod info_routes;
mod libretranslate;
mod listener;
mod marian;
mod memory_estimates;
mod metrics;
mod middleware;
mod openai;
mod queue;
mod receive;
mod responses;
mod settings;
mod websocket;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::SystemTime;

use axum::Router;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tolka::{Catalog, Translation, Translator};

use crate::budget::MemoryBudget;
use crate::downloads::DownloadStore;
use crate::error::ApiError;
use crate::listener::ShutdownSignals;
use crate::metrics::Metrics;
pub use crate::settings::Settings;

/// A server that is bound to a port. Clients can connect immediately, and get responses once it starts serving.
pub struct Server {
    listener: TcpListener,
    signals: ShutdownSignals,
    state: Arc<ServerState>,
    runtime: Runtime,
}

/// The state that all requests share.
struct ServerState {
    settings: Settings,
    metrics: Metrics,
    budget: Arc<MemoryBudget>,
    /// The total bytes buffered for bodies and messages that are still being received.
    receiving_bytes: AtomicUsize,
    /// Signals shutdown. Each connection holds a receiver, so the sender also detects when the last connection has
    /// closed.
    shutdown: watch::Sender<bool>,
}

/// The state of the routes that serve a catalog.
#[derive(Clone)]
struct CatalogService {
    state: Arc<ServerState>,
    catalog: Catalog,
    downloads: DownloadStore,
    /// The server's start time, as a Unix timestamp in seconds.
    start_time: u64,
}

impl Server {
    /// Binds the listening socket and installs signal handlers, so that SIGINT and SIGTERM start a graceful shutdown.
    pub fn bind(settings: Settings) -> io::Result<Self> {
        let thread_count = settings.max_queue.max(1) as usize;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(thread_count).build()?;
        let _context = runtime.enter();
        let (listener, signals) =
            (listener::bind_listener(&settings.host, settings.port)?, ShutdownSignals::install()?);
        let shutdown = watch::Sender::new(false);
        let budget = MemoryBudget::new(settings.resolve_request_memory());
        let state = Arc::new(ServerState {
            settings,
            budget,
            metrics: Metrics::new(),
            receiving_bytes: AtomicUsize::new(0),
            shutdown,
        });
        Ok(Self { listener, signals, state, runtime })
    }

    /// The address of the listening socket.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves all routes until a shutdown signal arrives and the accepted requests have completed.
    pub fn serve(self, catalog: Catalog) {
        let start_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let service = CatalogService {
            state: self.state.clone(),
            catalog,
            downloads: DownloadStore::new(&self.state.budget),
            start_time,
        };
        self.runtime.spawn(service.downloads.clone().remove_expired_periodically());
        self.run(
            libretranslate::build_routes()
                .merge(openai::build_routes())
                .merge(info_routes::build_routes())
                .with_state(service),
        );
    }

    /// Like [`serve`](Self::serve), but only Marian's WebSocket, `/health` and `/metrics`.
    ///
    /// `print_line` writes the reply to one line of a message, given its translation and its line index.
    pub fn serve_marian(
        self,
        translator: Translator,
        print_line: impl Fn(&mut dyn io::Write, &Translation, usize) -> io::Result<()> + Send + Sync + 'static,
    ) {
        let routes = marian::build_routes(self.state.clone(), translator, print_line);
        self.run(routes);
    }

    fn run(self, routes: Router) {
        let Self { listener, signals, state, runtime } = self;
        runtime.block_on(listener::accept_connections(
            listener,
            middleware::add_middleware(routes, state.clone()),
            &state,
            signals,
        ));
        // Do not wait for blocking tasks: a model may still be loading for a client that has disconnected.
        runtime.shutdown_background();
    }
}

impl ServerState {
    fn log_error(&self, error: &ApiError) {
        error.internal_cause.iter().for_each(|cause| (self.settings.log)(cause));
    }
}
