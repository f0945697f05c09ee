//! Normalizes text by a model's compiled rules, and escapes its spaces.

use serde::{Deserialize, Serialize};

use super::SPACE;
use crate::ErrorKind;
use crate::trie::Trie;

/// Bounds how much one character can expand. The longest NFKC replacement has 33 bytes.
const MAX_REPLACEMENT_BYTES: usize = 1024;

/// A "precompiled charsmap": a trie from strings to the offsets of their NUL-terminated replacements.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct NormalizationRules {
    patterns: Trie,
    replacements: String,
}

impl NormalizationRules {
    /// The blob is the trie's size in bytes as a little-endian `u32`, the trie, and the replacements.
    pub fn parse(blob: &[u8]) -> Result<Self, ErrorKind> {
        if blob.is_empty() {
            return Ok(Self::default());
        }
        let malformed = |reason| ErrorKind::malformed("table of normalization rules", reason);
        let (units, replacements) = blob
            .split_first_chunk()
            .and_then(|(size, rest)| rest.split_at_checked(u32::from_le_bytes(*size) as usize))
            .ok_or_else(|| malformed("it is truncated"))?;
        let replacements = str::from_utf8(replacements).map_err(|_| malformed("a replacement is not UTF-8"))?;
        if replacements.split('\0').any(|replacement| replacement.len() > MAX_REPLACEMENT_BYTES) {
            return Err(ErrorKind::Unsupported(format!("a normalization to more than {MAX_REPLACEMENT_BYTES} bytes")));
        }
        Ok(Self { patterns: Trie::from_units(units.into()), replacements: replacements.into() })
    }

    /// The replacement for the longest pattern that `text` starts with, and the text after that pattern.
    #[inline]
    fn replace_prefix<'a>(&'a self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let (length, offset) = self.patterns.find_longest_prefix(text)?;
        let (replacement, _) = self.replacements.get(offset as usize..)?.split_once('\0')?;
        Some((replacement, text.get(length..)?))
    }
}

/// The end of the text at which a space is added, so that the word there is segmented like any other.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum DummySpace {
    None,
    Before,
    After,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Normalizer {
    pub rules: NormalizationRules,
    pub dummy_space: DummySpace,
    /// Trims the text and shortens each run of spaces to one.
    pub collapse_spaces: bool,
    /// Replaces each space with [`SPACE`].
    pub escape_spaces: bool,
}

impl Normalizer {
    /// Normalizes `text`. The keys of `protected_symbols` bypass the rules.
    pub fn normalize(&self, text: &str, protected_symbols: &Trie) -> String {
        let space = if self.escape_spaces { SPACE } else { ' ' };
        let mut chunks = self
            .iter_chunks(text, protected_symbols)
            .skip_while(|&chunk| self.collapse_spaces && chunk == " ")
            .peekable();
        if chunks.peek().is_none() {
            return String::new();
        }
        let mut normalized = String::with_capacity(text.len() * 2);
        if self.dummy_space == DummySpace::Before {
            normalized.push(space);
        }
        let mut after_space = true;
        for mut chunk in chunks {
            if self.collapse_spaces && after_space {
                chunk = chunk.trim_start_matches(' ');
            }
            for character in chunk.chars() {
                after_space = character == ' ';
                normalized.push(if after_space { space } else { character });
            }
        }
        if self.collapse_spaces {
            normalized.truncate(normalized.trim_end_matches(space).len());
        }
        if self.dummy_space == DummySpace::After {
            normalized.push(space);
        }
        normalized
    }

    /// Splits `text` into protected symbols, rule patterns and single characters, and yields the replacement of each.
    fn iter_chunks<'a>(&'a self, mut text: &'a str, protected_symbols: &'a Trie) -> impl Iterator<Item = &'a str> {
        std::iter::from_fn(move || {
            let first = text.chars().next()?;
            let chunk;
            (chunk, text) = match protected_symbols.find_longest_prefix(text) {
                Some((length, _)) => text.split_at(length),
                None => self.rules.replace_prefix(text).unwrap_or_else(|| text.split_at(first.len_utf8())),
            };
            Some(chunk)
        })
    }
}
