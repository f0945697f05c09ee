//! The ways in which a request fails, and which of them `huggingface_hub` retries.

use std::fmt::{self, Display};
use std::io::ErrorKind;
use std::time::Duration;

use ureq::Body;
use ureq::http::{Response, StatusCode};

use super::proxy::InvalidProxy;

const RETRIED_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];

#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error("{0}")]
    Status(ErrorResponse),
    #[error("the server's response has no valid {0} header")]
    Header(&'static str),
    #[error("the server sent a different commit from the requested one")]
    WrongCommit,
    #[error("too many redirects")]
    Redirects,
    #[error(transparent)]
    Proxy(#[from] InvalidProxy),
    #[error(transparent)]
    Connection(#[from] ureq::Error),
}

impl RequestError {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
        match self {
            Self::Status(response) => RETRIED_STATUSES.contains(&response.status.as_u16()),
            // rustls reports an invalid certificate as invalid data.
            Self::Connection(Io(cause)) => cause.kind() != ErrorKind::InvalidData,
            Self::Connection(cause) => matches!(cause, Timeout(_) | Protocol(_) | HostNotFound | ConnectionFailed),
            _ => false,
        }
    }

    /// Whether no connection could be opened: there is no network, no such host, or no server at its port.
    pub fn is_unreachable(&self) -> bool {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
        match self {
            // A failed DNS lookup has no error kind of its own.
            Self::Connection(ureq::Error::Io(cause)) => {
                !matches!(cause.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof)
            }
            Self::Connection(cause) => matches!(cause, ureq::Error::HostNotFound | ureq::Error::ConnectionFailed),
            _ => false,
        }
    }

    /// Whether the hub declares that the commit has no such file.
    pub fn is_entry_not_found(&self) -> bool {
        matches!(self, Self::Status(response) if response.code.as_deref() == Some("EntryNotFound"))
    }

    /// The status of a 403 or 404 with no error code. Mirrors send these for a missing file, and proxies for any cause.
    pub fn get_ambiguous_status(&self) -> Option<StatusCode> {
        let Self::Status(ErrorResponse { status, code: None, .. }) = self else { return None };
        Some(*status).filter(|&status| matches!(status, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND))
    }

    pub fn may_be_missing_file(&self) -> bool {
        self.is_entry_not_found() || self.get_ambiguous_status().is_some()
    }
}

/// A response with an error status.
#[derive(Debug)]
pub(super) struct ErrorResponse {
    pub status: StatusCode,
    /// The hub's `X-Error-Code`.
    pub code: Option<String>,
    /// The hub's `X-Error-Message`.
    message: Option<String>,
    pub retry_after: Option<Duration>,
}

impl ErrorResponse {
    pub fn new(response: &Response<Body>) -> Self {
        let status = response.status();
        let rate_limit = get_header(response, "RateLimit").filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
        let seconds =
            rate_limit.and_then(parse_reset).or_else(|| get_header(response, "Retry-After")?.trim().parse().ok());
        Self {
            status,
            code: get_header(response, "X-Error-Code").map(String::from),
            message: get_header(response, "X-Error-Message").map(String::from),
            retry_after: seconds.map(|seconds| Duration::from_secs(seconds.into())),
        }
    }
}

impl Display for ErrorResponse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the server returned {}", self.status)?;
        self.message.iter().try_for_each(|message| write!(formatter, " ({message})"))?;
        self.retry_after.iter().try_for_each(|delay| write!(formatter, " with a delay of {} s", delay.as_secs()))
    }
}

/// The seconds until an exhausted quota resets, from a header such as `"resolvers";r=0;t=55`.
fn parse_reset(rate_limit: &str) -> Option<u32> {
    let get_parameter = |key: &str| {
        let mut parameters = rate_limit.split(';').filter_map(|parameter| parameter.split_once('='));
        let (_, value) = parameters.find(|(name, _)| name.trim() == key)?;
        value.trim().parse().ok()
    };
    get_parameter("t").filter(|_| get_parameter("r") == Some(0))
}

pub(super) fn get_header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
