//! LibreTranslate's `glossary` field: an object from source terms to target terms, or that object as a JSON string.

use std::collections::BTreeMap;

use tolka::Glossary;

use crate::budget::Reservation;
use crate::error::{ApiError, Result};
use crate::fields::RequestFields;
use crate::memory_estimates;

const GLOSSARY_FIELD: &str = "glossary";
/// LibreTranslate allows 200 terms, which fit at any length and in any script.
const MAX_GLOSSARY_BYTES: usize = 1 << 20;
/// As in LibreTranslate.
const MAX_TERM_CHARACTERS: usize = 200;

/// Returns the server's own glossary with the terms of the request, which take precedence.
pub fn merge_request_terms(
    server_glossary: &Glossary,
    fields: &RequestFields,
    reservation: &Reservation,
) -> Result<Glossary> {
    let json_bytes = fields.measure_bytes(GLOSSARY_FIELD);
    if json_bytes > MAX_GLOSSARY_BYTES {
        return Err(ApiError::invalid_field(
            GLOSSARY_FIELD,
            format!("has {json_bytes} bytes, and the limit is {MAX_GLOSSARY_BYTES}"),
        ));
    }
    reservation.reserve_input(memory_estimates::estimate_glossary(json_bytes))?;
    let request_terms = parse_terms(fields)?;
    if request_terms.is_empty() {
        return Ok(server_glossary.clone());
    }

    let mut terms = BTreeMap::from(server_glossary.clone());
    let server_bytes = terms.iter().map(|(source, target)| source.len() + target.len()).sum();
    let max_term_bytes = request_terms.values().map(String::len).max().unwrap_or(0);
    reservation.reserve_input(
        memory_estimates::estimate_glossary(server_bytes) + memory_estimates::estimate_terms(max_term_bytes),
    )?;
    for (source, target) in &request_terms {
        let [source, target] = [source, target].map(|term| term.trim());
        if [source, target].iter().any(|term| !(1..=MAX_TERM_CHARACTERS).contains(&term.chars().count())) {
            return Err(ApiError::invalid_field(
                GLOSSARY_FIELD,
                format!("must have terms of 1 to {MAX_TERM_CHARACTERS} characters"),
            ));
        }
        terms.insert(source.into(), target.into());
    }
    Ok(terms.into())
}

fn parse_terms(fields: &RequestFields) -> Result<BTreeMap<String, String>> {
    const EXPECTED_TYPE: &str = "an object that maps source terms to target terms";
    match fields.parse::<String>(GLOSSARY_FIELD, EXPECTED_TYPE) {
        Ok(None) => Ok(BTreeMap::new()),
        Ok(Some(json)) if json.is_empty() => Ok(BTreeMap::new()),
        Ok(Some(json)) => serde_json::from_str(&json)
            .map_err(|_| ApiError::invalid_field(GLOSSARY_FIELD, format!("must be {EXPECTED_TYPE}"))),
        Err(_) => Ok(fields.parse(GLOSSARY_FIELD, EXPECTED_TYPE)?.unwrap_or_default()),
    }
}
