//! Finds sentence boundaries, and split points in sentences that are too long.
//!
//! sentencex knows each language's abbreviations, but never splits a quotation, however many sentences it contains. It
//! is therefore queried for each terminator separately, with only the surrounding words as context.

use super::list_markers;
use super::script::{is_combining, is_invisible, is_unspaced};

/// The bytes on each side of a full stop that decide whether it ends a sentence.
const CONTEXT_BYTES: usize = 48;
const CLOSING_PUNCTUATION: &str = "\"'”’“‘»«›‹)]）」』】*_";
const OPENING_PUNCTUATION: &str = "\"'“‘„‚«»‹›([¿¡*_";
/// These terminators end a sentence even if no space follows.
const FULL_STOPS: &str = "。！？｡।॥؟۔።፧։။។";
/// English titles, which start a sentence after a time, unless that time is only an introductory phrase.
const TITLES: [&str; 5] = ["Mr.", "Mrs.", "Ms.", "Dr.", "Prof."];
/// Split points, in descending order of preference.
const CLAUSE_TERMINATORS: [&str; 3] = [".!?…", ";:；：؛—–", ",，、،)"];

/// Returns the length of the first sentence of `text`, if more text follows it. `can_split_at` tests whether an offset
/// may be a boundary.
pub(super) fn find_first_sentence_end(
    text: &str,
    language: &str,
    can_split_at: impl Fn(usize) -> bool,
) -> Option<usize> {
    let item_end = list_markers::find_item_end(text, language).filter(|&end| can_split_at(end));
    // The period of the marker `1.` is no terminator, since the next marker is found from it.
    let marker = text.split(char::is_whitespace).next().filter(|word| list_markers::is_list_marker(word, language));
    let start = marker.filter(|_| item_end.is_some()).map_or(0, str::len);
    let sentence_end = find_terminator_end(&text[start..], language, |offset| can_split_at(start + offset));
    item_end.into_iter().chain(sentence_end.map(|length| start + length)).min()
}

fn find_terminator_end(text: &str, language: &str, can_split_at: impl Fn(usize) -> bool) -> Option<usize> {
    let is_stop = |c| matches!(c, '.' | '!' | '?' | '…') || c == ';' && language == "el" || is_full_stop(c);
    let mut search_offset = 0;
    loop {
        let start = search_offset + text[search_offset..].find(is_stop)?;
        let mut after_stop = text[start..].trim_start_matches(is_stop);
        // An ellipsis may have spaces between its periods.
        while let Some(rest) = after_stop.strip_prefix([' ', '\u{A0}']).and_then(|rest| rest.strip_prefix('.'))
            && !rest.starts_with(char::is_alphanumeric)
        {
            after_stop = rest.trim_start_matches(is_stop);
        }
        let rest = skip_closing_punctuation(after_stop);
        let (stop, end) = (&text[start..text.len() - after_stop.len()], text.len() - rest.len());
        let next =
            rest.trim_start_matches(|c: char| c.is_whitespace() || is_invisible(c) || OPENING_PUNCTUATION.contains(c));
        let is_spaced = rest.starts_with(char::is_whitespace);
        let is_boundary = || match stop.contains(is_full_stop) {
            true => true,
            false if is_spaced && stop.contains(char::is_whitespace) => {
                ends_sentence(text[..start].trim_end(), &stop.replace(char::is_whitespace, ""), next, language)
            }
            false if is_spaced => ends_sentence(&text[..start], stop, next, language),
            false => !stop.contains('.') && rest.starts_with(is_unspaced),
        };
        if !next.is_empty() && can_split_at(end) && is_boundary() {
            return Some(end);
        }
        search_offset = end;
    }
}

fn is_full_stop(c: char) -> bool {
    !c.is_ascii() && FULL_STOPS.contains(c)
}

/// Skips the quotation marks, brackets and numbered references at the start of `text`.
fn skip_closing_punctuation(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c| CLOSING_PUNCTUATION.contains(c) || is_invisible(c));
        let reference = text.strip_prefix('[').map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        // French puts a space before its closing quotation mark.
        let strip_spaced_quote =
            || text.trim_start().strip_prefix('»').filter(|rest| !rest.starts_with(char::is_alphanumeric));
        match reference.and_then(|rest| rest.strip_prefix(']')).or_else(strip_spaced_quote) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

fn ends_sentence(before: &str, stop: &str, next: &str, language: &str) -> bool {
    let first_letter = before.chars().find(|c| c.is_alphabetic());
    let last_word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
    let is_plain_word = last_word.chars().count() > 2 && last_word.chars().all(char::is_alphabetic);
    // If this sentence starts in lowercase, the next one may too.
    let is_uncased = next.starts_with(char::is_lowercase) && first_letter.is_some_and(char::is_lowercase);
    let next = if next.starts_with(|c: char| c.is_lowercase() || c.is_numeric()) {
        let may_start = is_uncased || next.starts_with(char::is_numeric);
        if !(may_start && (is_plain_word || stop != ".") && !stop.contains("..") && stop != "…") {
            return false;
        }
        "Xx"
    } else if language == "en" && is_time(last_word) && TITLES.iter().any(|title| next.starts_with(title)) {
        return !is_introductory_phrase(before);
    } else if next.starts_with([',', ';', ':', '.']) || stop == "." && is_abbreviation(last_word, next, language) {
        return false;
    } else {
        &next[..next.floor_char_boundary(CONTEXT_BYTES)]
    };
    let before = &before[before.ceil_char_boundary(before.len().saturating_sub(CONTEXT_BYTES))..];
    let before = before.replace(|c| c != '\'' && OPENING_PUNCTUATION.contains(c), " ");
    let context = format!("{before}{stop} {next}");
    sentencex::language_factory(language).find_boundary(&context, before.len(), before.len() + stop.len()).is_some()
}

/// Whether the period after `word` marks an abbreviation before `next` that sentencex would treat as a sentence
/// boundary.
fn is_abbreviation(word: &str, next: &str, language: &str) -> bool {
    if language != "en" {
        // An initial, as in `M. Dupont`. In English, sentencex itself distinguishes that from `plan B.`.
        return word.chars().count() == 1 && word.starts_with(char::is_uppercase);
    }
    // sentencex treats any capital after a time or an academic degree as a new sentence: `5 a.m. Eastern`, and `Ms.
    // Lind`, where it reads the degree MS.
    word.trim_start_matches(|c| OPENING_PUNCTUATION.contains(c)) == "Ms"
        || is_time(word) && !sentencex::language_factory(language).next_word_is_sentence_starter(next)
}

fn is_time(word: &str) -> bool {
    ["a.m", "p.m"].iter().any(|time| word.to_ascii_lowercase().ends_with(time))
}

/// Whether the English `text` has no clause, as in `At about 5 a.m`.
fn is_introductory_phrase(text: &str) -> bool {
    let language = sentencex::language_factory("en");
    let words = text.split_whitespace().filter(|word| word.chars().all(char::is_alphabetic));
    words.enumerate().all(|(index, word)| {
        language.get_fronting_words().contains(&word.to_lowercase())
            || index > 0 && word.starts_with(char::is_uppercase)
    })
}

/// Finds the offset at which to split `text`: at a clause, else at a space, else between characters, as near its middle
/// as possible.
pub(super) fn find_split_offset(text: &str, can_split_at: impl Fn(usize) -> bool) -> Option<usize> {
    let pairs = text.chars().zip(text.char_indices().skip(1));
    let candidates = pairs.filter(|&(before, (offset, after))| {
        !before.is_whitespace() && before != '\u{200D}' && !is_combining(after) && can_split_at(offset)
    });
    let compute_rank = |(before, (offset, after)): (char, (usize, char))| {
        let (is_space, distance) = (after.is_whitespace(), offset.abs_diff(text.len() / 2));
        let clause = CLAUSE_TERMINATORS.iter().position(|terminators| terminators.contains(before));
        let clause = clause.filter(|_| is_space || !before.is_ascii() && is_unspaced(after));
        let priority = clause.unwrap_or(CLAUSE_TERMINATORS.len() + usize::from(!is_space));
        // Offsets near either end rank last, since they would barely shorten the text.
        ((distance > text.len() * 2 / 5, priority, distance), offset)
    };
    candidates.map(compute_rank).min().map(|(_, offset)| offset)
}
