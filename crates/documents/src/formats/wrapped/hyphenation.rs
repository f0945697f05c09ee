//! Joins the lines of a paragraph, and the words that are hyphenated at their ends.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

use crate::formats::line_breaks::select_separator;

const SOFT_HYPHEN: char = '\u{AD}';
const HYPHENS: [char; 2] = ['-', '‐'];
/// English prefixes that are written with a hyphen.
const HYPHENATED_PREFIXES: [&str; 5] = ["all", "half", "non", "self", "well"];
/// The conjunctions that follow a suspended hyphen, as in `pre- and postwar`.
const CONJUNCTIONS: [&str; 9] = ["and", "or", "und", "oder", "bzw", "och", "og", "eller", "tai"];
/// A shorter part of a word is too often a word by chance.
const MIN_COMPOUND_PART_BYTES: usize = 4;

pub(super) struct LineJoiner<'a> {
    source: &'a str,
    /// The hash of each word of `source` that is not split by a line break.
    words: OnceCell<HashSet<u32>>,
}

impl<'a> LineJoiner<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, words: OnceCell::new() }
    }

    /// Appends `line` to `paragraph`, without the spaces that justify it.
    pub fn append_line(&self, paragraph: &mut String, line: &str) {
        let tail = line.split(|c| !is_word_character(c)).next().unwrap_or_default();
        let stem = paragraph.strip_suffix(HYPHENS).filter(|stem| stem.ends_with(char::is_alphanumeric));
        match stem {
            Some(stem) if !tail.is_empty() && !CONJUNCTIONS.contains(&tail) => {
                // The limit keeps the time linear in a paragraph that is one word.
                let end = &stem[stem.floor_char_boundary(stem.len().saturating_sub(64))..];
                if !self.is_compound(end.rsplit(|c| !is_word_character(c)).next().unwrap_or_default(), tail) {
                    paragraph.pop();
                }
            }
            _ if paragraph.ends_with(SOFT_HYPHEN) => drop(paragraph.pop()),
            _ => *paragraph += select_separator(paragraph, line),
        }
        for (index, word) in line.split(' ').filter(|word| !word.is_empty()).enumerate() {
            paragraph.extend([if index > 0 { " " } else { "" }, word]);
        }
    }

    /// Whether the hyphen between `head` and `tail` is part of the word. Its spelling elsewhere in the file decides.
    fn is_compound(&self, head: &str, tail: &str) -> bool {
        let words = self.words.get_or_init(|| collect_words(self.source));
        let is_known = |parts: &[&str]| words.contains(&hash_word(parts));
        let is_broken_word = head.ends_with(char::is_alphabetic)
            && (tail.starts_with(char::is_lowercase)
                || !head.contains(char::is_lowercase) && !tail.contains(char::is_lowercase))
            && tail.starts_with(char::is_alphabetic);
        !is_known(&[head, tail])
            && (!is_broken_word
                || is_known(&[head, "-", tail])
                || head.contains(HYPHENS)
                || tail.contains(HYPHENS)
                || HYPHENATED_PREFIXES.iter().any(|prefix| head.eq_ignore_ascii_case(prefix))
                || [head, tail].iter().all(|part| part.len() >= MIN_COMPOUND_PART_BYTES && is_known(&[part])))
    }
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || HYPHENS.contains(&c)
}

fn collect_words(source: &str) -> HashSet<u32> {
    let mut is_tail = false;
    let words = source.split(|c| !is_word_character(c)).filter(|word| !word.is_empty());
    words
        .filter(|word| !std::mem::replace(&mut is_tail, word.ends_with(HYPHENS)))
        .map(|word| hash_word(&[word]))
        .collect()
}

/// Hashes the concatenation of `parts`, in lower case.
fn hash_word(parts: &[&str]) -> u32 {
    let mut hasher = DefaultHasher::new();
    parts.iter().flat_map(|part| part.chars()).flat_map(char::to_lowercase).for_each(|c| hasher.write_u32(c.into()));
    hasher.finish() as u32
}
