//! Builds the search request for a line or a sentence to translate.

use tolka_search::Request;
use tolka_text::Vocabulary;

use crate::TextError;
use crate::decoding::{RequestContext, RequestInput, SearchSession};

/// Builds the request for one unmodified line of the text at `text_number`.
pub(super) fn build_line_request(
    session: &SearchSession,
    line: &str,
    text_number: usize,
    rng_key: u64,
) -> Result<(Request, RequestContext), TextError> {
    let (line, prefix) = session.split_output_prefix(line)?;
    let sources = session.encode_sources(line)?;
    // A language model takes only its length limit from the line.
    let token_count = match sources.first() {
        Some(source) => source.len(),
        None => session.encode_target(line)?.len() + 1,
    };
    session.build_request(RequestInput { prefix, text_number, ..create_input(session, sources, token_count, rng_key) })
}

/// Builds the request for a sentence, for a model with one source. `tokenize` may return cached ids.
pub(super) fn build_sentence_request(
    session: &SearchSession,
    sentence: &str,
    tokenize: impl FnOnce(&Vocabulary, &str) -> Vec<u32>,
    rng_key: u64,
) -> Result<(Request, RequestContext), TextError> {
    let (tokenizers, vocabulary) = (&session.model.tokenizers, &session.model.tokenizers.sources[0]);
    let ids = session.languages.encode_with(vocabulary, sentence, |text| tokenize(vocabulary, text));
    let source = tokenizers.finalize_ids(ids, session.options.truncate)?;
    let token_count = source.len();
    session.build_request(create_input(session, vec![source], token_count, rng_key))
}

/// The length limit of a translation grows with the `token_count` of its source.
fn create_input(
    session: &SearchSession,
    sources: Vec<Vec<u32>>,
    token_count: usize,
    rng_key: u64,
) -> RequestInput<'static> {
    let defaults = &session.model.tokenizers.decoding().search;
    let scaled_length = (defaults.max_length_factor() * token_count as f32).ceil() as usize;
    let default_max_length = scaled_length.max(defaults.max_output.unwrap_or(0));
    RequestInput { sources, token_count, default_max_length, rng_key, ..RequestInput::default() }
}
