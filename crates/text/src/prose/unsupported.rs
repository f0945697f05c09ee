//! Finds the words and symbols that a vocabulary lacks or would alter.

use std::ops::Range;

use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

use super::script::{count_letters, is_combining, is_word_character, iter_words};
use super::{alignment, guards};
use crate::Vocabulary;

/// Typographic characters, and their ASCII replacements for a vocabulary that lacks them.
const ASCII_FALLBACKS: [(&str, &str); 6] =
    [("“”„‟«»″「」", "\""), ("‘’‚‛‹›′´ʼ", "'"), ("‐‑‒–−", "-"), ("—―", " - "), ("…", "..."), ("\u{2009}\r", " ")];
/// Without final punctuation, a text with at most this many letters may be a name, such as that of a language.
const MAX_NAME_LETTERS: usize = 10;

/// Lists the unsupported words and symbols in the `gaps` of `text`, each with its ASCII replacement if it has one.
/// `ids` is the encoding of `text`.
pub(super) fn find_unsupported(
    (text, ids): (&str, &[u32]),
    gaps: impl Iterator<Item = Range<usize>>,
    vocabulary: &Vocabulary,
) -> Vec<(Range<usize>, Option<&'static str>)> {
    let has_unknown_token = |text: &str| vocabulary.encode(text).contains(&vocabulary.unknown_id());
    // Normalization would turn 10² into 102, and drop control characters.
    let is_altered = |c: char| {
        let is_suspect = matches!(c.general_category(), GeneralCategory::OtherNumber | GeneralCategory::OtherSymbol);
        c.is_control() || is_suspect && !vocabulary.decode(&vocabulary.encode(&c.to_string())).contains(c)
    };
    if !ids.contains(&vocabulary.unknown_id()) && !text.contains(is_altered) {
        return Vec::new();
    }
    let classify_word = |range: Range<usize>| {
        // The model's input has plain spaces.
        let word = text[range.clone()].replace(super::normalization::NO_BREAK_SPACES, " ");
        (word != " " && (has_unknown_token(&word) || word.contains(is_altered))).then(|| {
            let mut fallbacks = ASCII_FALLBACKS.iter().filter(|(characters, _)| characters.contains(&word));
            (range, fallbacks.next().map(|&(_, fallback)| fallback).filter(|fallback| !has_unknown_token(fallback)))
        })
    };
    gaps.flat_map(|gap| split_words(text, gap)).filter_map(classify_word).collect()
}

/// Splits `gap` into words, numbers, and other single characters with their combining marks.
fn split_words(text: &str, gap: Range<usize>) -> Vec<Range<usize>> {
    let is_word_part = |c: char| is_word_character(c) && c.general_category() != GeneralCategory::OtherNumber;
    let numbers = guards::find_numbers(&text[gap.clone()]);
    // A typographic minus sign is separate, so that it can be replaced.
    let is_in_number = |before: char, offset| {
        !"−–".contains(before) && numbers.iter().any(|number| number.start < offset && offset < number.end)
    };
    let runs = alignment::split_runs(&text[gap.clone()], |before, offset, after| {
        is_combining(after) || is_word_part(before) && is_word_part(after) || is_in_number(before, offset)
    });
    runs.into_iter().map(|run| gap.start + run.start..gap.start + run.end).collect()
}

/// Whether `sentence` is in a script that the vocabulary lacks, as opposed to containing a foreign name or quotation.
/// `unsupported` has its unsupported words, and `supported` the rest of its unprotected text.
pub(super) fn has_unsupported_script<'a>(
    sentence: &str,
    unsupported: impl Iterator<Item = &'a str>,
    supported: impl Iterator<Item = &'a str>,
) -> bool {
    let is_latin_name = |word: &str| word.starts_with(char::is_uppercase) && word.contains(|c: char| c.is_ascii());
    let foreign_count: usize = unsupported.filter(|word| !is_latin_name(word)).map(count_letters).sum();
    // A vocabulary may have some letters of a script, and so a few of its words.
    let native_count: usize = supported.flat_map(iter_words).filter(|word| word.is_ascii()).map(str::len).sum();
    let is_sentence = foreign_count > MAX_NAME_LETTERS
        || iter_words(sentence).nth(1).is_some() && sentence.ends_with(['.', '!', '?', '。', '！', '？', '।', '؟']);
    is_sentence && foreign_count > 3 * native_count
}
