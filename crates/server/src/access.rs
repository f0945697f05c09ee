//! Access control: host and origin checks, API key authentication and CORS headers.
//!
//! A browser lets any page submit a form or open a WebSocket to a local port, and sends the page's origin in `Origin`.
//! With DNS rebinding, a page passes as same-origin, but its own domain appears in `Host`.

use std::net::Ipv4Addr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::Settings;
use crate::error::{ApiError, Result};
use crate::fields::RequestFields;

/// The field that holds the key in LibreTranslate's requests.
pub const KEY_FIELD: &str = "api_key";

impl Settings {
    /// Rejects requests from a host or origin that is not allowed. Returns the origin of an allowed cross-origin
    /// request.
    pub(crate) fn check_origin(&self, headers: &HeaderMap) -> Result<Option<HeaderValue>> {
        let reject = |message: String| Err(ApiError::new(StatusCode::FORBIDDEN, message));
        let host = get_header(headers, "host");
        if let Some(host) = host.filter(|host| !self.is_host_allowed(host)) {
            return reject(format!("the host name {host:?} is not allowed; add it with --allow-host"));
        }
        let Some(origin) = get_header(headers, "origin") else {
            // Browsers fetch images and scripts without `Origin`. Top-level navigation is user-initiated, so it is
            // allowed.
            let is_cross_origin = matches!(get_header(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
            return match is_cross_origin && get_header(headers, "sec-fetch-dest") != Some("document") {
                true => reject("a page of another origin may not embed this server".into()),
                false => Ok(None),
            };
        };
        let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        if authority.zip(host).is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host)) {
            Ok(None)
        } else if is_in_allowlist(&self.allowed_origins, origin) {
            Ok(headers.get(header::ORIGIN).cloned())
        } else {
            reject(format!("the origin {origin:?} is not allowed; add it with --allow-origin"))
        }
    }

    /// IP addresses, names without a dot and names under `localhost` are always allowed, since nobody can register
    /// them.
    fn is_host_allowed(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host().to_ascii_lowercase();
            let is_address = name.starts_with('[') || name.parse::<Ipv4Addr>().is_ok();
            is_address
                || !name.contains('.')
                || name.ends_with(".localhost")
                || is_in_allowlist(&self.allowed_hosts, &name)
        })
    }

    /// Verifies the API key, given as a bearer token, as the basic authentication password, or in [`KEY_FIELD`].
    pub(crate) fn check_key(&self, headers: &HeaderMap, fields: &RequestFields) -> Result<()> {
        let Some(key) = &self.api_key else { return Ok(()) };
        let matches_key = |candidate: &[u8]| bool::from(candidate.ct_eq(key.as_bytes()));
        let (credentials, field) = (parse_authorization(headers), fields.get_string(KEY_FIELD).ok().flatten());
        let (status, message) = match (credentials.as_deref(), field.as_deref().map(str::as_bytes)) {
            (Some(candidate), _) | (_, Some(candidate)) if matches_key(candidate) => return Ok(()),
            (None, None) => (StatusCode::UNAUTHORIZED, "an API key is needed, as a bearer token or as `api_key`"),
            // LibreTranslate returns 403 for an invalid `api_key` field.
            (_, Some(_)) => (StatusCode::FORBIDDEN, "the API key is wrong"),
            (Some(_), None) => (StatusCode::UNAUTHORIZED, "the API key is wrong"),
        };
        Err(ApiError::new(status, message).with_code("invalid_api_key"))
    }
}

/// Adds the CORS headers that let `origin` read the response, including those that a preflight request needs.
pub fn add_cors_headers(origin: HeaderValue, request_headers: &HeaderMap, response_headers: &mut HeaderMap) {
    response_headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response_headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("Retry-After"));
    response_headers.insert(header::VARY, HeaderValue::from_static("Origin"));
    if let Some(requested_headers) = request_headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response_headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, requested_headers.clone());
        response_headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from(600));
    }
}

/// Returns the header `name`. A non-ASCII value is returned as an empty string, so that it matches nothing.
pub fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_in_allowlist(allowlist: &[String], item: &str) -> bool {
    allowlist.iter().any(|entry| entry == "*" || entry.trim_end_matches('/').eq_ignore_ascii_case(item))
}

fn parse_authorization(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = get_header(headers, "authorization")?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(value.trim().into()),
        "basic" => Some(BASE64_STANDARD.decode(value.trim()).ok()?.splitn(2, |&byte| byte == b':').nth(1)?.into()),
        _ => None,
    }
}
