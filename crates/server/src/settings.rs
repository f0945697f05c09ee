//! The server's configuration.

use std::sync::Arc;
use std::time::Duration;

/// The listening address, access control and limits of a server.
#[derive(Clone)]
pub struct Settings {
    /// The name or address to listen on.
    pub host: String,
    /// The port to listen on. 0 selects a free port.
    pub port: u16,
    /// The API key that every route except `/health` requires.
    pub api_key: Option<String>,
    /// The origins that may make cross-origin requests, such as `https://example.org`, or `*`.
    pub allowed_origins: Vec<String>,
    /// The domain names that are allowed in `Host`, or `*`. IP addresses and names without a dot are always allowed.
    pub allowed_hosts: Vec<String>,
    /// The maximum size of a body or a WebSocket message, in bytes.
    pub max_body: usize,
    /// The maximum size of a body with a file to translate, in bytes. Most of a large file is usually images.
    pub max_upload: usize,
    /// The number of permits for queued and running requests. A request acquires one per 64 KiB, rounded up.
    pub max_queue: u32,
    /// The maximum number of open connections, including WebSockets. Further connections wait to be accepted.
    pub max_connections: u32,
    /// The bytes that connections, requests, unsent responses and translated files may use together. By default, 80
    /// times `max_body` and at least 320 MiB.
    pub request_memory: Option<usize>,
    /// The timeout for receiving a body, and separately for producing its response.
    pub timeout: Duration,
    /// Receives messages about internal errors and shutdown. It never receives a client's text.
    pub log: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Settings {
    pub(crate) fn resolve_request_memory(&self) -> usize {
        self.request_memory.unwrap_or(self.max_body.saturating_mul(80).max(320 << 20))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 5000,
            api_key: None,
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            max_body: 4 << 20,
            max_upload: 32 << 20,
            max_queue: 512,
            max_connections: 4096,
            request_memory: None,
            timeout: Duration::from_secs(300),
            log: Arc::new(|_| {}),
        }
    }
}
