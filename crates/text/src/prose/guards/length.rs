//! Checks the length of a translation against that of its source.

use super::{Comparison, FinishReason, report_if};
use crate::prose::script::{count_letters, has_letters, is_unspaced, iter_words};

/// A translation with fewer letters than this fraction of its source's is considered truncated.
const MIN_LENGTH_RATIO: f32 = 0.45;
/// Below this many source letters, the length ratio varies too much between languages to be checked.
const MIN_SOURCE_LETTERS: usize = 30;
/// An overlong translation has more than this multiple of the source's letters, plus [`MAX_EXTRA_LETTERS`].
const MAX_LENGTH_RATIO: f32 = 2.2;
const MAX_EXTRA_LETTERS: usize = 10;
/// An overlong translation also has more than this many additional words. An expanded acronym has no more.
const MAX_EXTRA_WORDS: usize = 3;

pub(super) fn check_empty(comparison: &Comparison<'_>) -> Vec<String> {
    report_if(!has_letters(comparison.output), "the model gave no words, so the source was copied")
}

pub(super) fn check_too_short(comparison: &Comparison<'_>) -> Vec<String> {
    let [source_letters, output_letters] = [comparison.source, comparison.output].map(count_letters);
    report_if(
        source_letters >= MIN_SOURCE_LETTERS && (output_letters as f32) < MIN_LENGTH_RATIO * source_letters as f32,
        "the translation is far shorter than its source",
    )
}

pub(super) fn check_length_limit(comparison: &Comparison<'_>) -> Vec<String> {
    match comparison.model_output.finish_reason {
        FinishReason::LengthLimit(token_count) => vec![format!("the output was cut at {token_count} tokens")],
        _ => Vec::new(),
    }
}

pub(super) fn check_overlong(comparison: &Comparison<'_>) -> Vec<String> {
    let Comparison { source, output, model_output, .. } = comparison;
    // A digit may be spelled out.
    let source_letters = count_letters(source) + 4 * source.matches(char::is_numeric).count();
    let max_letters = (MAX_LENGTH_RATIO * source_letters as f32) as usize + MAX_EXTRA_LETTERS;
    report_if(
        !model_output.has_min_output
            && count_letters(output) > max_letters
            && estimate_word_count(output) > estimate_word_count(source) + MAX_EXTRA_WORDS,
        "the translation is far longer than its source",
    )
}

/// A word of a script without spaces counts as about two characters.
fn estimate_word_count(text: &str) -> usize {
    iter_words(text).count() - text.matches(|c: char| is_unspaced(c) && c.is_alphabetic()).count() / 2
}
