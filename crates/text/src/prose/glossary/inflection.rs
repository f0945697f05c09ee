//! Recognizes a target term in a translation, also if it is inflected or part of a compound.
//!
//! The rules assume only that inflection changes the end of a word, or adds a diacritic or a short prefix.

use unicode_normalization_alignments::UnicodeNormalization;

use crate::prose::script::{is_combining, is_unspaced, is_word_boundary, is_word_character};

/// A shorter word occurs by chance inside other words.
const MIN_STEM_LENGTH: usize = 4;
const VOWELS: &str = "aeiouyăąęаеёиійоуыьэюяαεηιουω";

/// Counts the occurrences of exactly `term` in `text`, as whole words.
pub(super) fn count_exact_occurrences(term: &str, text: &str) -> usize {
    let is_whole =
        |&(start, _): &(usize, &str)| is_word_boundary(text, start) && is_word_boundary(text, start + term.len());
    text.match_indices(term).filter(is_whole).count()
}

/// Counts the occurrences of any form of `term` in `text`.
pub(super) fn count_occurrences(term: &str, is_capitalized_entry: bool, text: &str) -> usize {
    let [folded_term, folded_text] =
        [term, text].map(|text| text.nfc().map(|(character, _)| character).collect::<String>().to_lowercase());
    let is_symbol = |c: char| !is_word_character(c) && !c.is_whitespace() && !"-'’".contains(c);
    // Korean attaches particles to a word without changing it.
    if term.contains(|c| is_unspaced(c) || is_symbol(c) || matches!(c, '\u{AC00}'..='\u{D7AF}')) {
        return folded_text.matches(&folded_term).count();
    }
    let [term_words, words] = [&folded_term, &folded_text]
        .map(|text| text.split(|c| !is_word_character(c)).filter(|word| !word.is_empty()).collect::<Vec<_>>());
    // A capitalized entry is a noun or a name, whose stem varies less than that of a verb or an adjective.
    let is_noun = is_capitalized_entry && term_words.len() == 1;
    let has_form = |term_word: &str, word: &str| {
        is_form_of(term_word, word, is_noun) || is_form_of(term_word, &remove_diacritics(word), is_noun)
    };
    match term_words[..] {
        [] => folded_text.matches(&folded_term).count(),
        [term_word] if is_noun => words.iter().filter(|word| has_form(term_word, word)).count(),
        [term_word] => {
            words.iter().filter(|word| has_form(term_word, word) || is_separated_verb(term_word, word, &words)).count()
        }
        _ => {
            let is_phrase = |window: &&[&str]| term_words.iter().zip(*window).all(|(a, b)| has_form(a, b));
            let compound = term_words.concat();
            words.windows(term_words.len()).filter(is_phrase).count()
                + words.iter().filter(|word| word.contains(&compound)).count()
        }
    }
}

fn remove_diacritics(word: &str) -> String {
    word.nfd().map(|(character, _)| character).filter(|&character| !is_combining(character)).collect()
}

/// Whether `word` is an inflected form of `term`, or a compound with it. Both are in lowercase.
fn is_form_of(term: &str, word: &str, is_noun: bool) -> bool {
    let count_characters = |text: &str| text.chars().count();
    let length = count_characters(term);
    if length < MIN_STEM_LENGTH {
        let max_suffix_length = if length == MIN_STEM_LENGTH - 1 { 2 } else { 0 };
        let is_compound = |rest: &str| max_suffix_length > 0 && count_characters(rest) > MIN_STEM_LENGTH;
        return word
            .strip_prefix(term)
            .is_some_and(|rest| count_characters(rest) <= max_suffix_length || is_compound(rest))
            || word.strip_suffix(term).is_some_and(is_compound);
    }
    let ends_in_vowel = term.ends_with(|c| VOWELS.contains(c));
    let has_latin_ending = term.ends_with("um") || term.ends_with("us");
    let ending_length = if length >= 6 && (!is_noun || has_latin_ending) { 2 } else { usize::from(ends_in_vowel) };
    let stem: String = term.chars().take(length - ending_length).collect();
    let max_suffix_length = if is_noun || length == MIN_STEM_LENGTH { 2 } else { 3 };
    // A stem of three letters is evidence only at the start of a word.
    let is_stem = |(before, suffix): (&str, &str)| {
        count_characters(suffix) <= max_suffix_length
            && (before.is_empty() || length - ending_length >= MIN_STEM_LENGTH)
    };
    word.contains(term) || word.rsplit_once(&stem).is_some_and(is_stem)
}

/// Whether `term` is a verb with a particle, of which `word` is a form with the particle detached (`melden … an`) or
/// with an infix (`angemeldet`).
fn is_separated_verb(term: &str, word: &str, words: &[&str]) -> bool {
    term.char_indices().skip(2).take(7).any(|(offset, _)| {
        let (particle, verb) = term.split_at(offset);
        let has_particle = || word.starts_with(particle) || words.contains(&particle);
        verb.chars().count() > MIN_STEM_LENGTH && has_particle() && is_form_of(verb, word, false)
    })
}
