//! Where text can be broken into lines, and how lines are joined, for the formats that wrap their translations.

use std::ops::Range;

use tolka_text::is_unspaced;
use unicode_segmentation::UnicodeSegmentation;

const SENTENCE_TERMINATORS: &str = ".!?…‽。！？｡।॥؟۔።፧։။។\u{37E}";
const CLAUSE_TERMINATORS: &str = ",;:—–，、；：،؛";
const CLOSING_PUNCTUATION: &str = "\"'”’“‘»«›‹)]）」』】*_ \u{A0}\u{202F}";

/// A position at which a line may end.
#[derive(Clone)]
pub(crate) struct LineBreak {
    /// The spaces that the break replaces, which may be none.
    pub spaces: Range<usize>,
    /// Whether it may be inside a word, in a script whose word boundaries need a dictionary.
    pub is_last_resort: bool,
}

/// Iterates over the breaks inside `text` that UAX #14 allows, except those inside a word, a URL or a number of a
/// script with spaces.
pub(crate) fn find_line_breaks(text: &str) -> impl Iterator<Item = LineBreak> {
    let mut allowed_offsets = unicode_linebreak::linebreaks(text).map(|(offset, _)| offset).peekable();
    text.grapheme_indices(true).skip(1).filter_map(move |(offset, after)| {
        while allowed_offsets.next_if(|&allowed| allowed < offset).is_some() {}
        let before = &text[..offset];
        let is_allowed = allowed_offsets.peek() == Some(&offset)
            && (before.ends_with(' ') || before.ends_with(omits_spaces) || after.starts_with(omits_spaces));
        // Thai and Lao write some vowels before or after their consonant, as letters of their own.
        let is_last_resort = !is_allowed
            && before.ends_with(|c| needs_dictionary(c) && !matches!(c, 'เ'..='ไ' | 'ເ'..='ໄ'))
            && after.starts_with(|c| needs_dictionary(c) && !matches!(c, 'ฯ'..='ำ' | 'ๅ' | 'ๆ' | 'ະ'..='ຳ'));
        (is_allowed || is_last_resort)
            .then(|| LineBreak { spaces: before.trim_end_matches(' ').len()..offset, is_last_resort })
    })
}

fn needs_dictionary(c: char) -> bool {
    unicode_linebreak::break_property(c.into()) == unicode_linebreak::BreakClass::ComplexContext
}

/// Whether `c` is a letter or a punctuation mark of a script without spaces between words.
pub(crate) fn omits_spaces(c: char) -> bool {
    is_unspaced(c) || matches!(c, '\u{3001}'..='\u{303F}' | '\u{FF01}'..='\u{FF65}')
}

/// The text that replaces a line break between `before` and `after`.
pub(crate) fn select_separator(before: &str, after: &str) -> &'static str {
    if before.is_empty() || before.ends_with(omits_spaces) && after.starts_with(omits_spaces) { "" } else { " " }
}

/// Whether `text` ends in the final punctuation of a sentence, before any closing quotation marks and brackets.
pub(crate) fn ends_sentence(text: &str) -> bool {
    text.trim_end_matches(|c| CLOSING_PUNCTUATION.contains(c)).ends_with(|c| SENTENCE_TERMINATORS.contains(c))
}

/// Like [`ends_sentence`], for the punctuation between clauses.
pub(crate) fn ends_clause(text: &str) -> bool {
    text.trim_end_matches(|c| CLOSING_PUNCTUATION.contains(c)).ends_with(|c| CLAUSE_TERMINATORS.contains(c))
}

/// Whether the first letter or digit of `text` is a lowercase letter.
pub(crate) fn starts_in_lowercase(text: &str) -> bool {
    text.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_lowercase)
}

/// Whether the first line of `source` ends in CRLF.
pub(crate) fn uses_crlf(source: &str) -> bool {
    source.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'))
}
