//! Parses JSON and YAML configuration files. Each error includes its line number.

use serde::de::DeserializeOwned;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Parses JSON, which may start with a byte order mark.
pub fn parse_json<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text))
}

pub(crate) fn parse_yaml<T: DeserializeOwned>(text: &[u8]) -> Result<T, Box<serde_saphyr::Error>> {
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_slice_with_options(text, options).map_err(Box::new)
}
