//! Terms whose translation is fixed.

mod file;
mod inflection;
mod term_matcher;

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unicode_normalization_alignments::char::decompose_canonical;

use self::term_matcher::{Symbol, TermMatcher};
use super::normalization::capitalize;
use super::script::is_invisible;
use crate::DocumentError;

/// A text is searched in blocks of this many characters, or of as many as the longest term has.
const MIN_BLOCK_LENGTH: usize = 4096;
/// A word in capitals with at most this many letters is an acronym, unless the text around it is in capitals too.
const MAX_ACRONYM_LENGTH: usize = 4;
/// The bytes on each side of a word that decide whether the text around it is in capitals.
const CONTEXT_BYTES: usize = 32;

/// Source terms and their required translations. Clones share the index.
///
/// A term matches whole words, and the longest match wins. A lowercase term matches case-insensitively, except for
/// acronyms. Matching ignores the Unicode normalization form, invisible characters and the kind of space.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub struct Glossary {
    index: Arc<GlossaryIndex>,
    has_verbatim_targets: bool,
}

#[derive(Debug, Default)]
struct GlossaryIndex {
    terms: Vec<Term>,
    /// The case-sensitive matcher, for terms with capitals, and the case-insensitive one, for lowercase terms.
    matchers: [TermMatcher; 2],
    /// The maximum `length` of a term.
    max_length: usize,
}

#[derive(Debug)]
struct Term {
    source: Box<str>,
    target: Box<str>,
    /// The number of folded characters of `source`.
    length: usize,
}

/// The required translation of one occurrence of a term.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TargetTerm {
    pub text: String,
    /// Whether only exactly `text` is acceptable, and no inflected form.
    pub is_verbatim: bool,
    /// Whether the glossary capitalizes the term. `text` may also be capitalized because its source is.
    is_capitalized_entry: bool,
}

impl TargetTerm {
    /// Counts the acceptable forms of the term in `translation`.
    pub fn count_occurrences(&self, translation: &str) -> usize {
        match self.is_verbatim {
            _ if self.text.is_empty() => 0,
            true => inflection::count_exact_occurrences(&self.text, translation),
            false => inflection::count_occurrences(&self.text, self.is_capitalized_entry, translation),
        }
    }
}

impl Glossary {
    /// Reads rows of a source and a target term, separated by tabs, commas or semicolons, and quoted as in CSV.
    ///
    /// A file has one separator. A header row and further columns are ignored.
    pub fn parse(text: &str) -> Result<Self, DocumentError> {
        file::parse_terms(text).map(Self::from)
    }

    /// Whether it has no terms.
    pub fn is_empty(&self) -> bool {
        self.index.terms.is_empty()
    }

    /// Returns this glossary with target terms that are never inflected, which suits a model for another target
    /// language.
    #[must_use]
    pub fn with_verbatim_targets(self) -> Self {
        Self { has_verbatim_targets: true, ..self }
    }

    /// The byte range of the longest term that starts at each character of `text`, in order.
    pub(super) fn find_matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> {
        let matches = self.find_terms(text);
        matches
            .filter(|(range, term)| term.source.contains(char::is_uppercase) || !is_acronym(text, range))
            .map(|(range, _)| range)
    }

    /// Returns the translation of `text`, a match from [`find_matches`](Self::find_matches).
    pub(super) fn translate_match(&self, text: &str) -> TargetTerm {
        let (_, Term { source, target, .. }) = self.find_terms(text).next().expect("a match is a term on its own");
        let is_capitalized = text.starts_with(char::is_uppercase) && !source.starts_with(char::is_uppercase);
        TargetTerm {
            text: if is_capitalized { capitalize(target) } else { target.to_string() },
            is_verbatim: self.has_verbatim_targets || source == target,
            is_capitalized_entry: target.starts_with(char::is_uppercase),
        }
    }

    fn find_terms<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, &'a Term)> {
        let GlossaryIndex { terms, matchers: [exact, lowercase], max_length } = &*self.index;
        let block_length = MIN_BLOCK_LENGTH.max(*max_length);
        let mut characters = fold_characters(if self.is_empty() { "" } else { text });
        let (mut block, mut previous) = (Vec::new(), None);
        let blocks = iter::from_fn(move || {
            // A term that starts in the block may end up to `max_length` characters after it.
            block.extend(characters.by_ref().take(block_length + max_length + 1 - block.len()));
            let get_character = |index: usize| block.get(index).map(|&(_, character)| character);
            let create_symbol = |index: usize| {
                let before = index.checked_sub(1).map_or(previous, get_character);
                Symbol::new(before, block[index].1, get_character(index + 1))
            };
            let symbols: Vec<_> = (0..block.len()).map(create_symbol).collect();
            let start_count = block_length.min(block.len());
            previous = get_character(start_count.checked_sub(1)?);

            // Of two terms of one length, `max_by_key` keeps the last, which is the exact one.
            let candidates = lowercase.scan_backward(&symbols).zip(exact.scan_backward(&symbols));
            let select_longest = |((a, b), start): ((Option<u32>, _), usize)| {
                let term = a.into_iter().chain(b).map(|index| &terms[index as usize]).max_by_key(|term| term.length)?;
                Some((block[start].0..text.ceil_char_boundary(block[start + term.length - 1].0 + 1), term))
            };
            let candidates = candidates.zip((0..block.len()).rev()).skip(block.len() - start_count);
            let matches: Vec<_> = candidates.filter_map(select_longest).collect();
            block.drain(..start_count);
            Some(matches.into_iter().rev())
        });
        blocks.flatten()
    }
}

/// Decomposes the characters of `text`, drops invisible ones, and unifies spaces, apostrophes and hyphens. Each result
/// has the byte offset of its origin.
fn fold_characters(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut follows_space = false;
    text.char_indices().filter(|&(_, character)| !is_invisible(character)).flat_map(move |(offset, character)| {
        let character = match character {
            '\u{A0}' | '\u{2000}'..='\u{200A}' | '\u{202F}' => ' ',
            '’' => '\'',
            '‐' | '‑' => '-',
            _ => character,
        };
        // A canonical decomposition has at most four characters.
        let (mut parts, mut part_count) = ([character; 4], 0);
        if !(std::mem::replace(&mut follows_space, character == ' ') && character == ' ') {
            decompose_canonical(character, |part| {
                parts[part_count] = part;
                part_count += 1;
            });
        }
        parts.into_iter().take(part_count).map(move |part| (offset, part))
    })
}

/// Whether `range` of `text` is an acronym, such as `US`, which is another word than `us`.
fn is_acronym(text: &str, range: &Range<usize>) -> bool {
    let word = &text[range.clone()];
    let context = text.floor_char_boundary(range.start.saturating_sub(CONTEXT_BYTES))
        ..text.ceil_char_boundary(range.end + CONTEXT_BYTES);
    word.chars().all(char::is_uppercase)
        && match word.chars().count() {
            2 => true,
            3..=MAX_ACRONYM_LENGTH => text[context].contains(char::is_lowercase),
            _ => false,
        }
}

impl From<BTreeMap<String, String>> for Glossary {
    fn from(terms: BTreeMap<String, String>) -> Self {
        let fold_source = |source: &str| fold_characters(source).map(|(_, character)| character).collect::<String>();
        let terms = terms.into_iter().map(|(source, target)| (fold_source(&source), source, target));
        let (folded_sources, terms): (Vec<_>, Vec<_>) = terms
            .filter(|(folded, ..)| !folded.trim().is_empty())
            .map(|(folded, source, target)| {
                let length = folded.chars().count();
                (folded, Term { length, source: source.into(), target: target.into() })
            })
            .unzip();
        let matchers = [false, true].map(|ignores_case| {
            let sources = (0..).zip(folded_sources.iter().map(String::as_str));
            TermMatcher::new(sources.filter(|(_, term)| (term.to_lowercase() == *term) == ignores_case), ignores_case)
        });
        let max_length = terms.iter().map(|term| term.length).max().unwrap_or(0);
        Self { index: Arc::new(GlossaryIndex { terms, matchers, max_length }), has_verbatim_targets: false }
    }
}

impl From<Glossary> for BTreeMap<String, String> {
    fn from(glossary: Glossary) -> Self {
        glossary.index.terms.iter().map(|term| (term.source.to_string(), term.target.to_string())).collect()
    }
}

impl<S: Into<String>, T: Into<String>> FromIterator<(S, T)> for Glossary {
    fn from_iter<I: IntoIterator<Item = (S, T)>>(terms: I) -> Self {
        terms.into_iter().map(|(source, target)| (source.into(), target.into())).collect::<BTreeMap<_, _>>().into()
    }
}
