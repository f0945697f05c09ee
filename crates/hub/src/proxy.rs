//! Selects the proxy of a request as `huggingface_hub`'s HTTP library, httpx, does.
//!
//! ureq's own selection prefers `ALL_PROXY`, ignores the request's scheme and skips a variable that it cannot parse.

use std::ffi::OsString;

use ureq::Proxy;
use ureq::http::Uri;

/// The value of each proxy variable that is set.
pub(super) struct Proxies {
    http: Option<Variable>,
    https: Option<Variable>,
    all: Option<Variable>,
    excluded: Option<Variable>,
}

struct Variable {
    name: String,
    value: String,
}

/// Holds the variable's name but not its value, which may contain a password.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not the URL of an http, https or socks proxy")]
pub(super) struct InvalidProxy(String);

impl Proxies {
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Self {
        // The lowercase name wins even where it is empty, which disables the proxy.
        let read = |lowercase: &str| {
            let read_exact =
                |name: String| Some(Variable { value: lookup(&name)?.to_string_lossy().trim().into(), name });
            read_exact(lowercase.into())
                .or_else(|| read_exact(lowercase.to_uppercase()))
                .filter(|variable| !variable.value.is_empty())
        };
        Self {
            http: read("http_proxy"),
            https: read("https_proxy"),
            all: read("all_proxy"),
            excluded: read("no_proxy"),
        }
    }

    pub fn select(&self, uri: &Uri) -> Result<Option<Proxy>, InvalidProxy> {
        if self.excluded.iter().flat_map(|list| list.value.split(',')).any(|pattern| matches_pattern(uri, pattern)) {
            return Ok(None);
        }
        let by_scheme = if uri.scheme_str() == Some("https") { &self.https } else { &self.http };
        let Some(Variable { name, value }) = by_scheme.as_ref().or(self.all.as_ref()) else { return Ok(None) };
        // httpx lets a SOCKS 5 proxy resolve the host, which the client's own DNS may not know.
        let url = value.strip_prefix("socks5://").map_or_else(|| value.clone(), |rest| format!("socks5h://{rest}"));
        Proxy::new(&url).map(Some).map_err(|_| InvalidProxy(name.clone()))
    }
}

/// Whether an entry of `NO_PROXY` covers `uri`. `example.com` covers its subdomains too, and `.example.com` only those.
fn matches_pattern(uri: &Uri, pattern: &str) -> bool {
    let pattern = pattern.trim().to_lowercase();
    let scheme = uri.scheme_str().unwrap_or_default();
    let pattern = pattern.strip_prefix(&format!("{scheme}://")).unwrap_or(&pattern);
    let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    let domain = pattern.strip_suffix(&format!(":{port}")).unwrap_or(pattern).trim_matches(['[', ']']);
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    match domain.strip_prefix("*.").or_else(|| domain.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => domain == "*" || host == domain || !domain.is_empty() && host.ends_with(&format!(".{domain}")),
    }
}
