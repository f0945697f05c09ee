//! The requests that a download needs, with their redirects, token and retries.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::Progress;
use super::backoff::Backoff;
use super::name::{Commit, Etag};
use super::request_error::{ErrorResponse, RequestError, get_header};
use super::settings::{Settings, Token};

const MAX_REDIRECTS: usize = 10;

/// A file's metadata on the hub.
pub(super) struct FileMetadata {
    pub commit: Commit,
    pub etag: Etag,
    pub size: u64,
}

/// A client for one repository.
pub(super) struct Client<'a> {
    agent: Agent,
    repository: &'a str,
    pub settings: &'a Settings,
    pub progress: &'a dyn Progress,
    /// False while the cache has a snapshot to fall back on.
    pub allows_retries: Cell<bool>,
    has_response: Cell<bool>,
    is_token_rejected: Cell<bool>,
}

impl<'a> Client<'a> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
    pub fn new(repository: &'a str, settings: &'a Settings, progress: &'a dyn Progress) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let timeout = Some(settings.timeout);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .user_agent(concat!("tolka/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_write(timeout)
            .timeout_per_read(timeout);
        Self {
            agent: config.build().into(),
            repository,
            settings,
            progress,
            allows_retries: Cell::new(true),
            has_response: Cell::new(false),
            is_token_rejected: Cell::new(false),
        }
    }

    pub fn get_metadata(&self, revision: &str, file: &str) -> Result<FileMetadata, RequestError> {
        let url = self.format_url(revision, file);
        // A large file's metadata is in the headers of the redirect, not in the storage server's response.
        let is_storage_redirect = |response: &Response<Body>| response.headers().contains_key("X-Linked-Size");
        let response = self.retry(|| self.follow_redirects(Method::HEAD, &url, 0, is_storage_redirect))?;
        let get_linked_header = |linked, own| get_header(&response, linked).or_else(|| get_header(&response, own));
        let commit = get_header(&response, "X-Repo-Commit").and_then(Commit::parse);
        let commit = commit.ok_or(RequestError::Header("X-Repo-Commit"))?;
        if Commit::parse(revision).is_some_and(|requested| requested != commit) {
            return Err(RequestError::WrongCommit);
        }
        let etag = get_linked_header("X-Linked-Etag", "ETag").and_then(Etag::parse);
        let size = get_linked_header("X-Linked-Size", "Content-Length").and_then(|size| size.parse().ok());
        Ok(FileMetadata {
            commit,
            etag: etag.ok_or(RequestError::Header("ETag"))?,
            size: size.ok_or(RequestError::Header("Content-Length"))?,
        })
    }

    /// Requests a file from `offset` on, once. Returns the body's offset, which is 0 if the server cannot resume.
    pub fn get_file(&self, commit: &Commit, file: &str, offset: u64) -> Result<(u64, impl Read + use<>), RequestError> {
        let response =
            self.follow_redirects(Method::GET, &self.format_url(commit.as_str(), file), offset, |_| false)?;
        let start = match response.status() {
            StatusCode::PARTIAL_CONTENT => get_header(&response, "Content-Range")
                .filter(|range| range.starts_with(&format!("bytes {offset}-")))
                .map(|_| offset)
                .ok_or(RequestError::Header("Content-Range"))?,
            _ => 0,
        };
        Ok((start, response.into_body().into_reader()))
    }

    /// Every path in `commit`. It is `None` for a mirror without the hub's API, and for a listing of several pages.
    pub fn list_files(&self, commit: &Commit) -> Result<Option<BTreeSet<String>>, RequestError> {
        #[derive(Deserialize)]
        struct Entry {
            path: String,
        }
        let (endpoint, repository) = (&self.settings.endpoint, self.repository);
        let url = format!("{endpoint}/api/models/{repository}/tree/{}?recursive=true", commit.as_str());
        let list = || {
            let mut response = self.follow_redirects(Method::GET, &url, 0, |_| false)?;
            let is_partial = get_header(&response, "Link").is_some_and(|links| links.contains("rel=\"next\""));
            let entries = serde_json::from_slice::<Vec<Entry>>(&response.body_mut().read_to_vec()?).ok();
            let entries = entries.filter(|entries| !is_partial && !entries.is_empty());
            Ok(entries.map(|entries| entries.into_iter().map(|entry| entry.path).collect()))
        };
        self.retry(list).or_else(|failure| if failure.is_transient() { Err(failure) } else { Ok(None) })
    }

    /// The token, if the hub has rejected it with status 401.
    pub fn get_rejected_token(&self) -> Option<&Token> {
        self.settings.token.as_ref().filter(|_| self.is_token_rejected.get())
    }

    /// Sleeps before the next retry, or returns `failure` if the request must not be retried.
    pub fn wait_to_retry(&self, backoff: &mut Backoff, failure: RequestError) -> Result<(), RequestError> {
        // Without a network, a mistyped path should fail at once.
        let is_offline = !self.has_response.get() && failure.is_unreachable();
        let Some(delay) = backoff.next_delay(&failure).filter(|_| self.allows_retries.get() && !is_offline) else {
            return Err(failure);
        };
        self.progress.report_retry(&format!("{}: {failure}", self.repository), delay);
        (self.settings.sleep)(delay);
        Ok(())
    }

    fn retry<T>(&self, request: impl Fn() -> Result<T, RequestError>) -> Result<T, RequestError> {
        let mut backoff = Backoff::default();
        loop {
            match request() {
                Ok(result) => return Ok(result),
                Err(failure) => self.wait_to_retry(&mut backoff, failure)?,
            }
        }
    }

    fn format_url(&self, revision: &str, file: &str) -> String {
        let revision = revision.replace('/', "%2F").replace('+', "%2B");
        format!("{}/{}/resolve/{revision}/{file}", self.settings.endpoint, self.repository)
    }

    /// Follows redirects until a success, or one that `is_final`.
    fn follow_redirects(
        &self,
        method: Method,
        url: &str,
        offset: u64,
        is_final: impl Fn(&Response<Body>) -> bool,
    ) -> Result<Response<Body>, RequestError> {
        let first: Uri = url.parse().map_err(|_| ureq::Error::BadUri(url.into()))?;
        let mut uri = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_hub = (uri.scheme(), uri.authority()) == (first.scheme(), first.authority());
            let token = self.settings.token.as_ref().filter(|_| is_hub && !self.is_token_rejected.get());
            let mut response = self.send(&method, &uri, offset, token)?;
            if token.is_some() && response.status() == StatusCode::UNAUTHORIZED {
                // The token has expired or was revoked. A public model needs none.
                self.is_token_rejected.set(true);
                response = self.send(&method, &uri, offset, None)?;
            }
            let status = response.status();
            if status.is_success() || status.is_redirection() && is_final(&response) {
                return Ok(response);
            }
            if !status.is_redirection() {
                return Err(RequestError::Status(ErrorResponse::new(&response)));
            }
            let target = get_header(&response, "Location").and_then(|location| resolve_location(&uri, location));
            uri = target.ok_or(RequestError::Header("Location"))?;
        }
        Err(RequestError::Redirects)
    }

    fn send(
        &self,
        method: &Method,
        uri: &Uri,
        offset: u64,
        token: Option<&Token>,
    ) -> Result<Response<Body>, RequestError> {
        let mut request = Request::builder().method(method).uri(uri).header("Accept-Encoding", "identity");
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {}", token.value));
        }
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        let request = self.agent.configure_request(request.body(()).map_err(ureq::Error::from)?);
        let response = self.agent.run(request.proxy(self.settings.proxies.select(uri)?).build())?;
        self.has_response.set(true);
        Ok(response)
    }
}

/// Resolves a redirect's `location` against `base`. Returns `None` for an invalid URL or a downgrade from HTTPS.
fn resolve_location(base: &Uri, location: &str) -> Option<Uri> {
    let scheme = base.scheme_str()?;
    let target = match location.as_bytes() {
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{}{location}", base.authority()?),
        _ => location.into(),
    };
    target.parse().ok().filter(|uri: &Uri| [Some(scheme), Some("https")].contains(&uri.scheme_str()))
}
