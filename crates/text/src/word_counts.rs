//! Builds a word vocabulary from text, as Marian does.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::token_table::{EOS_TOKEN, UNKNOWN_TOKEN};

/// How often each word has appeared.
///
/// ```
/// let mut counts = tolka_text::WordCounts::default();
/// counts.add_line("red door : red");
/// assert_eq!(counts.to_yaml(4), "</s>: 0\n<unk>: 1\nred: 2\n\":\": 3");
/// ```
#[derive(Clone, Debug, Default)]
pub struct WordCounts(HashMap<String, u64>);

impl WordCounts {
    /// Counts the space-separated words of `line`.
    pub fn add_line(&mut self, line: &str) {
        for word in line.split(' ').filter(|word| !word.is_empty()) {
            match self.0.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(self.0.insert(word.into(), 1)),
            }
        }
    }

    /// Formats Marian's YAML map of EOS, the unknown token, and the words in descending order of count. It has at most
    /// `vocab_size` entries, or all of them if that is below 2.
    pub fn to_yaml(&self, vocab_size: usize) -> String {
        let mut words: Vec<_> = self.0.iter().collect();
        words.sort_unstable_by(|a, b| b.1.cmp(a.1).then(a.0.cmp(b.0)));
        let tokens = [EOS_TOKEN, UNKNOWN_TOKEN].into_iter().chain(words.into_iter().map(|(word, _)| word.as_str()));
        let entries = tokens.take(if vocab_size < 2 { usize::MAX } else { vocab_size }).enumerate();
        entries.map(|(id, token)| format!("{}: {id}", format_yaml_key(token))).collect::<Vec<_>>().join("\n")
    }
}

/// Quotes `word` in the cases in which yaml-cpp does.
fn format_yaml_key(word: &str) -> Cow<'_, str> {
    let is_plain = !["~", "null", "Null", "NULL", "-", "?"].contains(&word)
        && !word.starts_with(|first| ",[]{}#&*!|>'\"%@`".contains(first))
        && !word.ends_with(':')
        && !word.contains(|character: char| character.is_control() && character != '\u{85}' || character == '\u{FEFF}');
    if is_plain {
        return word.into();
    }
    let escaped = word.chars().map(|character| match character {
        '"' | '\\' | '\t' | '\r' => character.escape_default().to_string(),
        '\u{8}' => "\\b".into(),
        '\u{FEFF}' => "\\ufeff".into(),
        ..' ' | '\u{7F}'..='\u{A0}' => format!("\\x{:02x}", character as u32),
        _ => character.into(),
    });
    format!("\"{}\"", escaped.collect::<String>()).into()
}
