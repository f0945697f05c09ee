//! Detects a truncated `vocab.txt` or `merges.txt`. Such a file still parses, but gives wrong tokens.

use std::collections::HashSet;
use std::path::Path;

use tolka_text::{TokenizerSettings, Vocabulary};

use crate::error::{Error, Result};

/// Embedding tables are padded to a multiple of at most this many rows.
const MAX_PADDING_ROWS: usize = 128;
/// A complete tokenizer may have a few such tokens: special ones, or ones that were added to `vocab.json` by hand.
const MAX_MISSING_MERGES: usize = 8;
/// Longer tokens are skipped, because trying every split of a token takes quadratic time.
const MAX_TOKEN_BYTES: usize = 128;
const ERROR_HINT: &str = "restore the file, or if it is complete, save the tokenizer as tokenizer.json";

/// Rejects a `vocab.txt` that has tokens for under half of the `row_count` embeddings.
///
/// A stricter limit would reject published models, such as IndoBERT, that have far more rows than tokens.
pub fn check_token_count(path: &Path, vocabulary: &Vocabulary, row_count: usize) -> Result<()> {
    let token_count = vocabulary.len();
    if row_count <= token_count + token_count.max(MAX_PADDING_ROWS) {
        return Ok(());
    }
    let cause = format!("it seems truncated, with {token_count} tokens for {row_count} embeddings; {ERROR_HINT}");
    Err(Error::invalid(path, cause))
}

/// Rejects `merges` that lack the merges of tokens which are each a concatenation of two reachable tokens.
///
/// Placeholders such as RoBERTa's `madeupword0000` have no merge either, but are no such concatenation.
pub fn check_merges(path: &Path, merges: &[u8], vocabulary: &Vocabulary, settings: &TokenizerSettings) -> Result<()> {
    let merges = String::from_utf8_lossy(merges);
    let merged_tokens: HashSet<_> = merges.lines().map(|line| line.trim_ascii_end().replacen(' ', "", 1)).collect();
    let is_reachable = |token: &str| token.chars().nth(1).is_none() || merged_tokens.contains(token);
    let is_concatenation = |token: &str| {
        let mut splits = token.char_indices().skip(1).map(|(index, _)| token.split_at(index));
        splits.any(|(left, right)| is_reachable(left) && is_reachable(right))
    };
    let unreachable_tokens: Vec<_> = (0..vocabulary.len() as u32)
        .filter(|id| !settings.added_tokens_decoder.contains_key(id))
        .filter_map(|id| vocabulary.get_token(id))
        .filter(|token| token.len() <= MAX_TOKEN_BYTES && !is_reachable(token) && is_concatenation(token))
        .collect();
    if unreachable_tokens.len() <= MAX_MISSING_MERGES {
        return Ok(());
    }
    let (count, example) = (unreachable_tokens.len(), unreachable_tokens[0]);
    let cause = format!("it seems truncated, with no merge for {count} tokens of vocab.json, such as {example:?}");
    Err(Error::invalid(path, format!("{cause}; {ERROR_HINT}")))
}
