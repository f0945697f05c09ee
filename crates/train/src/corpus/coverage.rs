//! Measures how much of a corpus its vocabularies encode as the unknown token.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;

use tolka_text::Vocabulary;

use super::{Dataset, FieldRole, TextField, derive_rng};
use crate::Result;
use crate::event::format_thousands;

/// The approximate number of lines that are sampled from a larger corpus.
const SAMPLE_LINE_COUNT: u64 = 10_000;
/// Longer texts are truncated to this size.
const MAX_TEXT_BYTES: usize = 2000;
/// Smaller fractions of unknown tokens are negligible.
const MIN_SOURCE_FRACTION: f64 = 0.01;
const MIN_TARGET_FRACTION: f64 = 0.001;
const MAX_EXAMPLES: usize = 8;
const MAX_EXAMPLE_BYTES: usize = 40;

/// The unknown tokens of one text field.
struct FieldCoverage<'a> {
    field_index: usize,
    text_field: &'a TextField,
    token_count: u64,
    unknown_count: u64,
    affected_line_count: u64,
    /// The number of occurrences of each word that has an unknown token.
    unknown_words: HashMap<String, u64>,
}

impl Dataset {
    /// Returns a warning for each text field with too many unknown tokens. A pipe is not sampled.
    ///
    /// `has_target` is whether the model generates the last text field. One unknown letter there causes a warning,
    /// unless `omits_rare_characters` says that the vocabulary was built to omit the rarest ones.
    pub fn check_vocabulary_coverage(&self, has_target: bool, omits_rare_characters: bool) -> Result<Vec<String>> {
        let (mut fields, mut text_field) = (Vec::new(), None);
        for (field_index, role) in self.encoder.roles.iter().enumerate() {
            match role {
                FieldRole::Text(text) => text_field = Some(text),
                FieldRole::SecondText => {}
                _ => continue,
            }
            fields.extend(text_field.map(|text_field| FieldCoverage::new(field_index, text_field)));
        }
        let Some(statistics) = self.statistics.filter(|_| !fields.is_empty()) else { return Ok(Vec::new()) };

        // A fixed stride could miss every line of one source in an interleaved corpus.
        let (mut rng, mut line_count) = (derive_rng(&[statistics.record_count]), 0);
        for record in self.corpus.read_records()? {
            let record = record?;
            if rng.u64(..statistics.record_count) >= SAMPLE_LINE_COUNT {
                continue;
            }
            line_count += 1;
            for field in &mut fields {
                let (TextField { vocabulary, prefix, .. }, text) = (field.text_field, record.text(field.field_index));
                let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
                field.add_text(&match prefix {
                    Some(prefix) => Cow::from(&text[prefix.find_inline_prefix(vocabulary, text).map_or(0, str::len)..]),
                    None => self.encoder.preprocessing.preprocess(text),
                });
            }
        }

        let target_index = fields.last().filter(|_| has_target).map(|field| field.field_index);
        let format_warning = |field: &FieldCoverage<'_>| {
            let (is_target, examples) = (target_index == Some(field.field_index), field.list_examples());
            let fraction = field.unknown_count as f64 / field.token_count.max(1) as f64;
            let lacks_letter = field.text_field.vocabulary.has_pieces()
                && examples.iter().any(|example| example.chars().any(char::is_alphabetic));
            let (side, consequence) = match is_target {
                true if fraction >= MIN_TARGET_FRACTION || lacks_letter && !omits_rare_characters => {
                    ("target", "generate")
                }
                false if fraction >= MIN_SOURCE_FRACTION => ("source", "read"),
                _ => return None,
            };
            let mut location = self.corpus.get_field_path(field.field_index).display().to_string();
            if self.corpus.tsv_field_count.is_some() {
                location += &format!(", field {}", field.field_index + 1);
            }
            let examples = Vec::from_iter(examples.iter().take(MAX_EXAMPLES).map(|example| format!("{example:?}")));
            Some(format!(
                "{location}: {} of the {side} tokens are unknown to the vocabulary, in {} of {} sampled lines; the \
                 model cannot learn to {consequence} {}",
                format_percentage(fraction),
                format_thousands(field.affected_line_count),
                format_thousands(line_count),
                if examples.is_empty() { "them".into() } else { examples.join(", ") },
            ))
        };
        Ok(fields.iter().filter_map(format_warning).collect())
    }
}

impl<'a> FieldCoverage<'a> {
    fn new(field_index: usize, text_field: &'a TextField) -> Self {
        let unknown_words = HashMap::new();
        Self { field_index, text_field, token_count: 0, unknown_count: 0, affected_line_count: 0, unknown_words }
    }

    fn add_text(&mut self, text: &str) {
        let vocabulary = &self.text_field.vocabulary;
        let ids = vocabulary.encode(text);
        let unknown_count = count_unknown_ids(vocabulary, &ids);
        self.token_count += ids.len() as u64;
        if unknown_count == 0 {
            return;
        }
        self.unknown_count += unknown_count;
        self.affected_line_count += 1;
        for word in text.split(' ').filter(|word| has_unknown_token(vocabulary, word)) {
            *self.unknown_words.entry(word.into()).or_default() += 1;
        }
    }

    /// Returns the unknown characters, most frequent first, or the unknown words if no single character is the cause.
    fn list_examples(&self) -> Vec<String> {
        let (vocabulary, mut counts) = (&self.text_field.vocabulary, HashMap::<String, u64>::new());
        if vocabulary.has_pieces() {
            for (word, count) in &self.unknown_words {
                word.chars().for_each(|character| *counts.entry(character.into()).or_default() += count);
            }
            counts.retain(|character, _| has_unknown_token(vocabulary, character));
        }
        let mut examples = Vec::from_iter(if counts.is_empty() { &self.unknown_words } else { &counts });
        examples.sort_unstable_by_key(|&(example, count)| (Reverse(count), example));
        examples.iter().map(|(example, _)| example[..example.floor_char_boundary(MAX_EXAMPLE_BYTES)].into()).collect()
    }
}

fn count_unknown_ids(vocabulary: &Vocabulary, ids: &[u32]) -> u64 {
    // GPT-2's byte-level vocabulary encodes any text, and declares its EOS as the unknown token.
    ids.iter().filter(|&&id| id == vocabulary.unknown_id() && id != vocabulary.eos()).count() as u64
}

fn has_unknown_token(vocabulary: &Vocabulary, text: &str) -> bool {
    count_unknown_ids(vocabulary, &vocabulary.encode(text)) > 0
}

fn format_percentage(fraction: f64) -> String {
    if fraction < 0.001 { "less than 0.1%".into() } else { format!("{:.1}%", 100.0 * fraction) }
}
