//! The source and target tokenizers of a model with a decoder.

use std::sync::Arc;

use tolka_models::{Decoding, LanguagePrefix, Shortlist, Spec};
use tolka_search::Hypothesis;
use tolka_text::Vocabulary;

use super::Alignment;
use crate::TextError;
use crate::compile::{CompiledModel, get_decoding};

/// The maximum number of tokens in one line, for a model that declares no limit.
pub const MAX_SOURCE_TOKENS: usize = 8192;

/// Converts lines into a model's token ids, and its output ids into text.
pub(crate) struct Tokenizers {
    pub sources: Vec<Vocabulary>,
    pub target: Vocabulary,
    pub shortlist: Option<Arc<Shortlist>>,
    pub spec: Spec,
}

impl Tokenizers {
    pub fn new(compiled: CompiledModel) -> Self {
        let target = compiled.target.expect("a decoder has a vocabulary");
        Self { sources: compiled.sources, target, shortlist: compiled.shortlist, spec: compiled.spec }
    }

    pub fn decoding(&self) -> &Decoding {
        get_decoding(&self.spec)
    }

    /// The forced token that follows the decoder's start token. It is not part of the output.
    pub fn get_forced_start(&self, languages: &LanguagePrefix) -> Option<u32> {
        languages.get_forced_start(&self.target).or(self.decoding().search.forced_start)
    }

    /// The ids of each source. The texts of several are separated by tabs, and `prefix` goes before the first.
    pub fn encode_sources(
        &self,
        line: &str,
        prefix: &LanguagePrefix,
        truncate: Option<usize>,
    ) -> Result<Vec<Vec<u32>>, TextError> {
        let (fields, source_count): (Vec<_>, _) = (line.splitn(self.sources.len(), '\t').collect(), self.sources.len());
        if fields.len() < source_count {
            return Err(TextError::MissingSources { source_count });
        }
        let empty_prefix = LanguagePrefix::default();
        let prefixes = std::iter::once(prefix).chain(std::iter::repeat(&empty_prefix));
        let encode = |((vocabulary, text), prefix): ((_, _), &LanguagePrefix)| {
            self.finalize_ids(prefix.encode(vocabulary, text), truncate)
        };
        self.sources.iter().zip(fields).zip(prefixes).map(encode).collect()
    }

    /// Whether `line` gives the model no input, so that any translation would be a hallucination.
    pub fn is_blank(&self, line: &str) -> bool {
        let encodes_to_nothing =
            |source: &Vocabulary| !line.contains(char::is_alphanumeric) && source.encode(line).is_empty();
        line.trim().is_empty() || self.sources.first().is_some_and(encodes_to_nothing)
    }

    /// Truncates `ids`, which end in EOS, checks them against the position limit, and puts them in the model's order.
    pub fn finalize_ids(&self, mut ids: Vec<u32>, truncate: Option<usize>) -> Result<Vec<u32>, TextError> {
        let (limit, eos) = (self.spec.max_positions.unwrap_or(MAX_SOURCE_TOKENS), ids.pop());
        ids.truncate(truncate.map_or(usize::MAX, |max| max.min(limit).saturating_sub(1)));
        if ids.len() >= limit {
            return Err(TextError::TooManyTokens { token_count: ids.len() + 1, max_tokens: limit, can_split: true });
        }
        Ok([self.reverse_if_right_to_left(ids), eos.into_iter().collect()].concat())
    }

    /// Reverses `ids` for a right-to-left model. This converts between text order and model order in both directions.
    pub fn reverse_if_right_to_left(&self, mut ids: Vec<u32>) -> Vec<u32> {
        if self.spec.right_left {
            ids.reverse();
        }
        ids
    }

    /// Whether the output keeps its line breaks. A language model may write paragraphs, whereas a translated line stays
    /// one line.
    pub fn keeps_line_breaks(&self) -> bool {
        self.sources.is_empty()
    }

    /// The text that `ids` add to that of `prompt`, including any space between the two.
    pub fn decode_continuation(&self, prompt: &[u32], ids: &[u32]) -> String {
        let decode = if self.keeps_line_breaks() { Vocabulary::decode_lines } else { Vocabulary::decode };
        let decode = |ids: Vec<u32>| decode(&self.target, &self.reverse_if_right_to_left(ids));
        if prompt.is_empty() {
            return decode(ids.into());
        }
        let full_text = decode([prompt, ids].concat());
        full_text.strip_prefix(&decode(prompt.into())).map_or_else(|| decode(ids.into()), String::from)
    }

    /// Removes the attention weights from `hypothesis`, if it has any, and pairs them with the pieces of `source` and
    /// of the output.
    pub fn take_alignment(&self, source: &[u32], hypothesis: &mut Hypothesis) -> Option<Alignment> {
        let weights = Some(std::mem::take(&mut hypothesis.alignment)).filter(|weights| !weights.is_empty())?;
        let target: Vec<_> =
            hypothesis.tokens.iter().copied().chain([self.decoding().eos]).take(weights.len()).collect();
        Some(Alignment {
            source: get_pieces(&self.sources[0], source),
            target: get_pieces(&self.target, &target),
            weights,
        })
    }
}

/// The vocabulary piece of each id.
pub(crate) fn get_pieces(vocabulary: &Vocabulary, ids: &[u32]) -> Vec<String> {
    ids.iter().map(|&id| vocabulary.get_token(id).unwrap_or_default().into()).collect()
}
