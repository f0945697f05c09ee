//! Detects output that is a copy of its source.

use std::collections::HashSet;

use super::{Comparison, report_if};
use crate::prose::script::{count_letters, is_unspaced, iter_words};

/// The fraction of the source's word bigrams that a copy retains. Closely related languages share fewer.
const MIN_COPIED_FRACTION: f32 = 0.8;
/// A text with fewer words or letters outside capitalized words may be a name, or the same in both languages.
const MIN_COMMON_WORDS: usize = 3;
const MIN_COMMON_LETTERS: usize = 10;
/// A title with this many words is rarely a name.
const MIN_TITLE_WORDS: usize = 5;

pub(super) fn check_sentence(comparison: &Comparison<'_>) -> Vec<String> {
    report_if(is_copy(comparison) && is_sentence(comparison.source), "the model copied the text untranslated")
}

/// A copied phrase such as `Add to cart` is worth a retry, but no warning, since it may be correct.
pub(super) fn check_label(comparison: &Comparison<'_>) -> Vec<String> {
    let words: Vec<_> = iter_words(comparison.source).collect();
    let is_phrase = words.len() >= MIN_TITLE_WORDS || words.len() > 1 && words.last().is_some_and(is_common_word);
    report_if(is_phrase && is_copy(comparison) && !is_sentence(comparison.source), "a copied label")
}

/// Whether `word` is neither a name nor an acronym, as far as its case shows.
fn is_common_word(word: &&str) -> bool {
    !word.contains(char::is_uppercase) && (word.chars().nth(1).is_some() || word.starts_with(is_unspaced))
}

fn is_sentence(text: &str) -> bool {
    let words: Vec<_> = iter_words(text).collect();
    let common_words: Vec<_> = words.iter().copied().filter(is_common_word).collect();
    // Each character of a script without spaces is a word here, and a name has several.
    let scale = if text.contains(is_unspaced) { 3 } else { 1 };
    common_words.len() >= scale * MIN_COMMON_WORDS
        && 3 * common_words.len() >= words.len()
        && common_words.iter().map(|word| count_letters(word)).sum::<usize>() >= MIN_COMMON_LETTERS
}

fn is_copy(comparison: &Comparison<'_>) -> bool {
    let [source, output] = [comparison.source, comparison.output].map(str::to_lowercase);
    let [source_words, output_words] = [&source, &output].map(|text| iter_words(text).collect::<Vec<_>>());
    let output_bigrams: HashSet<_> = output_words.windows(2).collect();
    let copied_count = source_words.windows(2).filter(|bigram| output_bigrams.contains(bigram)).count();
    copied_count > 0 && copied_count as f32 >= MIN_COPIED_FRACTION * (source_words.len() - 1) as f32
}
