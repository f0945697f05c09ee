//! Detects repetition loops, and the loss of the text after a repetition.

use std::ops::Range;

use super::{Comparison, report_if};
use crate::prose::script::{count_letters, has_letters};

/// The maximum length of a repeated phrase that is detected.
const MAX_PERIOD_BYTES: usize = 160;
/// A model that reads this many repeats of a phrase rarely gets past them.
const MIN_SPLIT_REPEATS: usize = 8;
/// Fewer letters after a repetition may be a part of it.
const MIN_END_LETTERS: usize = 4;

pub(super) fn check_loop(comparison: &Comparison<'_>) -> Vec<String> {
    report_if(comparison.has_loop, "the model repeated itself, and the repeats were removed")
}

pub(super) fn check_lost_end(comparison: &Comparison<'_>) -> Vec<String> {
    let count_end_letters = |text: &str| {
        find_repetition(text).filter(|&(count, _)| count > 2).map(|(_, repeats)| count_letters(&text[repeats.end..]))
    };
    let is_lost = count_end_letters(comparison.source).is_some_and(|source_count| {
        source_count >= MIN_END_LETTERS
            && count_end_letters(comparison.output).is_some_and(|count| 4 * count < source_count)
    });
    report_if(is_lost, "the text after a repetition is missing")
}

/// Returns the offset after the last word of a long repetition in `text`, if other words follow it.
pub(in crate::prose) fn find_repetition_end(text: &str) -> Option<usize> {
    let (_, repeats) = find_repetition(text).filter(|&(count, _)| count >= MIN_SPLIT_REPEATS)?;
    let end = repeats.start + text[repeats.clone()].rfind(char::is_whitespace)?;
    (has_letters(&text[repeats.clone()]) && count_letters(&text[repeats.end..]) >= MIN_END_LETTERS).then_some(end)
}

/// Removes the repetitions in `output` that do not correspond to a repetition in `source`.
pub(in crate::prose) fn remove_loops(source: &str, mut output: String) -> String {
    while let Some((count, repeats)) = find_repetition(&output) {
        let source_count = find_repetition(source).map_or(1, |(source_count, _)| source_count);
        if source_count > 1 && count <= 2 * source_count {
            break;
        }
        let kept_end = output.floor_char_boundary(repeats.start + repeats.len() / (count - 1) * (source_count - 1));
        output.replace_range(kept_end..repeats.end, "");
    }
    output
}

/// Finds the longest run of one repeated phrase in `text`. Returns the number of occurrences, and the byte range of all
/// but the first.
pub(in crate::prose) fn find_repetition(text: &str) -> Option<(usize, Range<usize>)> {
    let (bytes, mut longest) = (text.as_bytes(), None::<(usize, Range<usize>)>);
    for period in 1..=MAX_PERIOD_BYTES.min(bytes.len() / 2) {
        let (min_run_bytes, matches) = (period.max(12), |offset: &usize| bytes[*offset] == bytes[offset - period]);
        // Probes are `min_run_bytes` apart, so every run of at least that length contains one.
        let mut probe = period + min_run_bytes - 1;
        while probe < bytes.len() {
            let ahead = (probe..bytes.len()).take_while(matches).count();
            let behind = if ahead == 0 { 0 } else { (period..probe).rev().take_while(matches).count() };
            let (offset, matched_bytes) = (probe + ahead, behind + ahead);
            probe = offset + min_run_bytes;
            if matched_bytes < min_run_bytes {
                continue;
            }
            let (count, end) = (matched_bytes / period + 1, text.floor_char_boundary(offset));
            let run = text.floor_char_boundary(end.saturating_sub((count - 1) * period))..end;
            if (count > 2 || period >= 24) && longest.as_ref().is_none_or(|(_, other)| run.len() > other.len()) {
                longest = Some((count, run));
            }
        }
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_repetition_detects_run_at_any_offset() {
        let build_distinct_text = |range: Range<u8>| range.map(char::from).collect::<String>();
        // Each case has the minimum count that is detected for its period.
        for (period, count) in [(1, 13), (5, 4), (6, 3), (13, 3), (24, 2), (26, 2)] {
            let phrase = build_distinct_text(b'a'..b'a' + period as u8);
            for (before, after) in (0..40).flat_map(|before| [0, 1, 9].map(|after| (before, after))) {
                let text = |count| {
                    build_distinct_text(b'0'..b'0' + before)
                        + &phrase.repeat(count)
                        + &build_distinct_text(b'!'..b'!' + after)
                };
                let start = usize::from(before);
                assert_eq!(find_repetition(&text(count)), Some((count, start + period..start + count * period)));
                assert_eq!(find_repetition(&text(count - 1)), None);
            }
        }
    }
}
