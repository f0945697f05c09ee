//! Normalizes the typography of a sentence for the model, and gives the translation the typography of its source.

use std::ops::Range;

use super::alignment::split_runs;
use super::script::{is_combining, is_invisible, is_unspaced, is_word_character};
use crate::{Passage, Vocabulary};

/// A sorted list of byte ranges and their replacements.
pub(super) type Edits = Vec<(Range<usize>, String)>;

pub(super) const NO_BREAK_SPACES: [char; 3] = ['\u{A0}', '\u{2007}', '\u{202F}'];
/// A text in capitals with fewer letters is probably an acronym.
const MIN_UPPERCASE_LETTERS: usize = 4;
/// A text in capitals has at least this many capitals for each lowercase letter, such as that of `40 t`.
const MIN_UPPERCASE_RATIO: usize = 10;

/// Returns the range that `range` has after `edits`. No edit may contain one of its ends.
pub(super) fn shift_range(range: &Range<usize>, edits: &Edits) -> Range<usize> {
    let [start, end] = [range.start, range.end].map(|offset| {
        let earlier = edits.iter().take_while(|(edited, _)| edited.end <= offset);
        earlier.fold(offset, |offset, (edited, replacement)| offset + replacement.len() - edited.len())
    });
    start..end
}

/// Lists the edits that remove invisible characters from the `gaps` of `text`, and replace accents that stand for an
/// apostrophe.
pub(super) fn list_character_edits(text: &str, gaps: impl Iterator<Item = Range<usize>>) -> Edits {
    // Arabic and Indic scripts need joiners for their spelling. In alphabets they only control ligatures.
    let is_alphabet_letter = |c: char| c.is_alphabetic() && c < '\u{530}';
    let characters = gaps.flat_map(|gap| text[gap.clone()].char_indices().map(move |(at, c)| (gap.start + at, c)));
    let create_edit = |(offset, c): (usize, char)| {
        let range = offset..offset + c.len_utf8();
        let is_in_word =
            || text[..offset].ends_with(is_alphabet_letter) && text[range.end..].starts_with(is_alphabet_letter);
        let replacement = match c {
            '\u{200C}' | '\u{200D}' if is_in_word() => "",
            '`' | '´' if is_in_word() => "'",
            _ if is_invisible(c) => "",
            _ => return None,
        };
        Some((range, replacement.into()))
    };
    characters.filter_map(create_edit).collect()
}

/// Whether the `gaps` of `text` are written in capitals.
pub(super) fn is_uppercase(text: &str, gaps: impl Iterator<Item = Range<usize>>) -> bool {
    let letters = gaps.flat_map(|gap| text[gap].chars()).filter(|&c| c.is_alphabetic() && c != 'ß');
    let (uppercase_count, other_count) = letters.fold((0, 0), |(uppercase_count, other_count), c| {
        (uppercase_count + usize::from(c.is_uppercase()), other_count + usize::from(!c.is_uppercase()))
    });
    uppercase_count >= MIN_UPPERCASE_LETTERS.max(MIN_UPPERCASE_RATIO * other_count)
}

/// Lists the edits that put the words in the `gaps` of `text` into normal case. Each word gets the case that has the
/// fewest tokens in `vocabulary`, which keeps the capitals of common names and acronyms.
pub(super) fn list_truecasing_edits(
    text: &str,
    gaps: impl Iterator<Item = Range<usize>>,
    vocabulary: &Vocabulary,
    language: &str,
) -> Edits {
    let words = gaps.flat_map(|gap| {
        let runs =
            split_runs(&text[gap.clone()], |before, _, after| is_word_character(before) && is_word_character(after));
        runs.into_iter().map(move |run| gap.start + run.start..gap.start + run.end)
    });
    let first_word_start = text.find(char::is_alphanumeric);
    let create_edit = |range: Range<usize>| {
        let word = &text[range.clone()];
        if !word.contains(char::is_uppercase) || word.contains(|c: char| c.is_numeric() || c.is_lowercase() && c != 'ß')
        {
            return None;
        }
        let (initial, rest) = word.split_at(word.ceil_char_boundary(1));
        let (lowercase, capitalized) =
            (to_lowercase(word, language), initial.to_owned() + &to_lowercase(rest, language));
        let before = &text[..range.start];
        let is_suffix = before.strip_suffix(['\'', '’']).is_some_and(|stem| stem.ends_with(char::is_alphabetic));
        let is_initial = rest.is_empty() && (before.ends_with('.') || text[range.end..].starts_with('.'));
        let forms = match () {
            _ if is_suffix => vec![lowercase],
            _ if is_initial => return None,
            _ if Some(range.start) == first_word_start => vec![capitalized],
            _ => vec![lowercase, capitalized, word.into()],
        };
        // Among whole words, a subword vocabulary lists the more frequent first.
        let compute_cost = |form: &String| match &vocabulary.encode(form)[..] {
            ids if ids.contains(&vocabulary.unknown_id()) => (usize::MAX, 0),
            &[id] => (1, id),
            ids => (ids.len(), 0),
        };
        Some((range, forms.into_iter().min_by_key(compute_cost)?))
    };
    words.filter_map(create_edit).collect()
}

/// Whether `language` has the pairs `İ`/`i` and `I`/`ı`.
fn has_dotted_capital(language: &str) -> bool {
    matches!(language, "tr" | "az")
}

fn to_lowercase(text: &str, language: &str) -> String {
    match has_dotted_capital(language) {
        true => text.replace('I', "ı").replace('İ', "i").to_lowercase(),
        false => text.replace('İ', "i").to_lowercase(),
    }
}

/// Converts `text`, which is in `language`, to capitals. Greek capitals have no accents.
pub(super) fn to_uppercase(text: &str, language: &str) -> String {
    let convert = |c: char| match "ΆΈΉΊΌΎΏ".chars().position(|accented| accented == c) {
        Some(index) => "ΑΕΗΙΟΥΩ".chars().nth(index).unwrap_or(c),
        None => c,
    };
    let text = if has_dotted_capital(language) { text.replace('i', "İ") } else { text.into() };
    text.to_uppercase().chars().map(convert).collect()
}

/// Converts the first letter of `text` to a capital.
pub(super) fn capitalize(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// Converts `translation` to capitals, except for the words that one of `kept_texts` has with a lowercase letter.
pub(super) fn restore_uppercase(translation: &Passage, kept_texts: &[&str], language: &str) -> Passage {
    let text = &translation.text;
    let is_kept = |word: &str| {
        word.contains(|c: char| c.is_lowercase() && c != 'ß')
            && kept_texts.iter().flat_map(|text| text.split(|c| !is_word_character(c))).any(|other| other == word)
    };
    let has_marker = |offset| translation.markers.iter().any(|marker| marker.offset == offset);
    let words = split_runs(text, |before, offset, after| {
        is_word_character(before) && is_word_character(after) && !has_marker(offset)
    });
    let words = words.into_iter().filter(|word| !is_kept(&text[word.clone()]));
    let edits: Edits = words.map(|word| (word.clone(), to_uppercase(&text[word], language))).collect();
    translation.apply_edits(&edits).0
}

/// Appends the period that was removed from the model's input, unless `translation` has its own.
pub(super) fn restore_period(translation: &mut Passage) {
    match translation.text.chars().next_back() {
        Some('\u{3040}'..='\u{9FFF}') => translation.text.push('。'),
        Some(c) if c.is_alphanumeric() || is_combining(c) || is_unspaced(c) || ")%\"”“»".contains(c) => {
            translation.text.push('.');
        }
        _ => {}
    }
}

/// Puts each no-break space of `source` between the words of `translation` that correspond to its neighbors. At least
/// one of them must be recognizable, as numbers, names, units and placeholders are.
pub(super) fn restore_no_break_spaces(translation: &Passage, source: &str) -> Passage {
    let mut spaces = list_spaces(&translation.text);
    let mut edits = Edits::new();
    for (range, neighbors) in list_spaces(source) {
        if !source[range.clone()].starts_with(NO_BREAK_SPACES) {
            continue;
        }
        let count_matches = |other: &[String; 2]| neighbors.iter().zip(other).filter(|(a, b)| a == b).count();
        let best = (0..spaces.len()).rev().max_by_key(|&index| count_matches(&spaces[index].1));
        if let Some(index) = best.filter(|&index| count_matches(&spaces[index].1) > 0) {
            edits.push((spaces.remove(index).0, source[range].into()));
        }
    }
    edits.sort_by_key(|(range, _)| range.start);
    translation.apply_edits(&edits).0
}

/// Lists each white space character between two words of `text`, with those words without their punctuation.
fn list_spaces(text: &str) -> Vec<(Range<usize>, [String; 2])> {
    let runs = split_runs(text, |before, _, after| !before.is_whitespace() && !after.is_whitespace());
    let strip_punctuation = |word: &Range<usize>| match &text[word.clone()] {
        word if word.contains(char::is_alphanumeric) => word.replace(|c: char| !c.is_alphanumeric(), ""),
        symbol => symbol.chars().take(1).collect(),
    };
    let is_space = |run: &Range<usize>| text[run.clone()].starts_with(char::is_whitespace);
    let triples = runs.windows(3).filter(|runs| !is_space(&runs[0]) && is_space(&runs[1]) && !is_space(&runs[2]));
    triples.map(|runs| (runs[1].clone(), [&runs[0], &runs[2]].map(strip_punctuation))).collect()
}
