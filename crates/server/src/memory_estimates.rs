//! Upper bounds of the memory that a request needs before it has any output. Outputs are measured as they grow.

use tolka::Format;

/// The stack and the allocator cache of a request's thread, and the state of its translator.
pub const THREAD_BYTES: usize = 128 << 10;
/// Decoding a form copies a body at most twice. A JSON body is not copied.
pub const PARSING_FACTOR: usize = 2;
/// Decoding an uploaded file copies it, and UTF-8 takes up to three bytes for a byte of a legacy encoding.
const DECODING_FACTOR: usize = 4;
/// The state and the result of each text in a list.
const TEXT_BYTES: usize = 4 << 10;
/// The copies of plain text that exist before it reaches the engine.
const PLAIN_TEXT_FACTOR: usize = 6;
/// The memory per input byte of a parsed document, or of tokenizing a long text.
const DOCUMENT_FACTOR: usize = 18;
/// The memory of one sentence with its markup. One is always in flight, even if the request's window is smaller.
const MAX_SENTENCE_BYTES: usize = 128 << 10;
/// The memory of a glossary's map and automaton, for each byte of its JSON text.
const GLOSSARY_FACTOR: usize = 100;
/// The copies of a target term that exist before the output is measured, if a sentence consists of that term.
const TERM_COPIES: usize = 4096;

/// Estimates the bytes needed for `text_count` texts of `input_bytes` in total, with `n_best` translations of each.
pub fn estimate_translation(format: Format, input_bytes: usize, text_count: usize, n_best: usize) -> usize {
    let factor = if format == Format::Text { PLAIN_TEXT_FACTOR } else { DOCUMENT_FACTOR };
    let sentence_bytes = (DOCUMENT_FACTOR * input_bytes).min(MAX_SENTENCE_BYTES);
    factor * input_bytes
        + text_count * (TEXT_BYTES + n_best * size_of::<tolka::Translation>())
        + n_best * sentence_bytes
}

/// Estimates the bytes needed to translate an uploaded `file`.
pub fn estimate_file(format: Format, file: &[u8]) -> usize {
    let text_bytes = tolka_documents::estimate_text_bytes(format, file);
    DECODING_FACTOR * file.len()
        + DOCUMENT_FACTOR * text_bytes
        + estimate_translation(format, 0, 1, 1)
        + MAX_SENTENCE_BYTES
}

/// Estimates the bytes needed for `text_count` texts or token lists of `input_bytes` in total, and for their vectors of
/// `dimension_count` elements.
pub fn estimate_embedding(input_bytes: usize, text_count: usize, dimension_count: usize) -> usize {
    // A vector exists as the engine's output and in the encoding of the response.
    DOCUMENT_FACTOR * input_bytes + text_count * (TEXT_BYTES + 3 * dimension_count * size_of::<f32>())
}

/// Estimates the bytes needed to build a glossary from `json_bytes` of JSON.
pub fn estimate_glossary(json_bytes: usize) -> usize {
    GLOSSARY_FACTOR * json_bytes
}

/// Estimates the bytes needed to apply a glossary whose longest target term has `max_term_bytes`.
pub fn estimate_terms(max_term_bytes: usize) -> usize {
    TERM_COPIES * max_term_bytes
}
