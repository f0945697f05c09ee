//! The response that Python receives for each input text.

use pyo3::prelude::*;
use serde::Serialize;
use tolka::{Embedding, Format, Translation, Warning};

/// A result, and the warnings that must be raised separately because the result does not include them.
pub type Response = (ResponseValue, Vec<String>);

#[derive(IntoPyObject)]
pub enum ResponseValue {
    Text(String),
    /// f32 values in native byte order.
    Vector(Vec<u8>),
}

/// Serializes the whole `result`, as the command's `--json` prints it.
pub fn create_json_response(result: &impl Serialize) -> Response {
    create_text_response(to_json(result))
}

pub fn create_text_response(text: String) -> Response {
    (ResponseValue::Text(text), Vec::new())
}

pub fn create_vector_response(result: Embedding) -> Response {
    (ResponseValue::Vector(result.vector.into_iter().flat_map(f32::to_ne_bytes).collect()), Vec::new())
}

/// Returns the translated text, with the warnings that the command would report.
pub fn create_translation_response(result: Translation, max_output: Option<usize>) -> Response {
    let mut warnings = describe_warnings(&result, Format::Text);
    if result.is_truncated_without_warning(max_output) {
        warnings.push(format!("the output was cut at {} tokens; `max_output` can raise the limit", result.tokens));
    }
    (ResponseValue::Text(result.text), warnings)
}

pub fn describe_warnings(result: &Translation, format: Format) -> Vec<String> {
    let describe = |warning: &Warning| format!("{} {}: {warning}", format.location_unit(), warning.line);
    result.warnings.iter().map(describe).collect()
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("results hold only plain values")
}
