//! Decides whether a line continues the sentence of the line or the cue before it.

use tolka_text::has_letters;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::dialect::Dialect;
use super::lines::{Line, has_trailing_ellipsis, iter_lines};
use super::{Cue, CueKind};
use crate::formats::line_breaks::{ends_clause, ends_sentence, omits_spaces, starts_in_lowercase};

/// The longest pause inside a sentence that a comma, an ellipsis or a lowercase letter continues, in milliseconds.
pub(super) const MAX_PAUSE: i64 = 3000;
/// The longest pause where only the lack of final punctuation shows that the sentence continues.
const MAX_UNMARKED_PAUSE: i64 = 1500;
/// The longest pause between two capitalized words, of which the first could also end a title.
const MAX_PAUSE_BETWEEN_CAPITALS: i64 = 250;
/// The maximum width of a sentence that is joined from several cues, in columns.
const MAX_SENTENCE_WIDTH: usize = 400;
/// The same for captions without punctuation, in which the ends of sentences are unknown.
const MAX_UNPUNCTUATED_WIDTH: usize = 130;
/// A punctuated file ends a sentence in at least one of this many cues.
const MAX_CUES_PER_SENTENCE: usize = 8;
/// A file of rolling captions scrolls in at least one of this many cues.
const MAX_CUES_PER_SCROLL: usize = 4;
/// Rolling captions show at most this many lines.
pub(super) const MAX_ROLLING_LINES: usize = 4;
/// The conventions of a file are inferred from this many cues.
const SAMPLE_CUE_COUNT: usize = 500;

/// How the captions of a file are written.
#[derive(Clone, Copy)]
pub(super) struct Conventions {
    is_punctuated: bool,
    /// Whether a cue repeats the last lines of the cue before it, and adds a new one.
    pub is_rolling: bool,
}

impl Conventions {
    pub fn infer<'a>(source: &str, dialect: Dialect, cues: impl Iterator<Item = Cue<'a>>) -> Self {
        let (mut cue_count, mut sentence_count, mut scroll_count, mut previous) = (0, 0, 0, Vec::new());
        for cue in cues.take(SAMPLE_CUE_COUNT) {
            let texts = list_line_texts(source, dialect, &cue);
            let repeated_count = count_repeated_lines(&previous, &texts);
            cue_count += 1;
            sentence_count += usize::from(texts.iter().any(|text| text.split(' ').any(ends_sentence)));
            scroll_count += usize::from(0 < repeated_count && repeated_count < texts.len());
            previous = texts;
        }
        Self {
            is_punctuated: sentence_count * MAX_CUES_PER_SENTENCE >= cue_count,
            is_rolling: scroll_count * MAX_CUES_PER_SCROLL >= cue_count,
        }
    }

    /// Whether a sentence of `width` columns is short enough to be joined.
    pub fn allows_width(self, width: usize) -> bool {
        width <= if self.is_punctuated { MAX_SENTENCE_WIDTH } else { MAX_UNPUNCTUATED_WIDTH }
    }

    /// Whether `next`, the first text of `next_cue`, continues `previous`, the last text of `previous_cue`.
    pub fn continues_cue(self, (previous_cue, previous): (&Cue<'_>, &str), (next_cue, next): (&Cue<'_>, &str)) -> bool {
        let (Some(previous_times), Some(next_times)) = (&previous_cue.times, &next_cue.times) else { return false };
        let pause = next_times.start - previous_times.end;
        let is_in_order = previous_times.start < next_times.start && previous_times.end <= next_times.end;
        // Captions that are revealed or highlighted word by word repeat their text.
        let is_repetition = next.starts_with(previous);
        if !is_in_order || pause > MAX_PAUSE || is_repetition || !has_letters(previous) && !self.is_punctuated {
            return false;
        }
        if is_description(previous) || is_description(next) || starts_with_label(next) {
            return false;
        }
        let is_resumed = next.starts_with("..") || next.starts_with('…');
        if has_trailing_ellipsis(previous) {
            return next.contains(char::is_alphanumeric) && (is_resumed || starts_in_lowercase(next));
        }
        if is_complete(previous)
            || ["--", "—", "–"].iter().any(|dash| previous.ends_with(dash)) && !starts_in_lowercase(next)
        {
            return false;
        }
        if self.is_punctuated && (is_resumed || starts_in_lowercase(next)) {
            return next.contains(char::is_alphanumeric);
        }
        let is_sign = previous_cue.kind == CueKind::Sign || next_cue.kind == CueKind::Sign;
        let is_marked = self.is_punctuated && previous.ends_with(',');
        !is_sign && (is_marked || pause <= MAX_UNMARKED_PAUSE) && self.continues_unmarked(previous, next, pause)
    }

    /// Decides the case in which neither text has punctuation or a lowercase letter that settles it.
    fn continues_unmarked(self, previous: &str, next: &str, pause: i64) -> bool {
        let is_cased = |text: &str| text.contains(|c: char| c.is_lowercase() || c.is_uppercase());
        let last_word = previous.rsplit(' ').next().unwrap_or_default();
        if !has_letters(next) && !next.contains(char::is_numeric) {
            false
        } else if is_in_capitals(previous) && previous.width() > 1 {
            // Among cues in normal case, one in capitals is a title or a sign.
            !next.contains(char::is_lowercase)
        } else if is_in_capitals(next) && next.contains(' ') && !ends_sentence(next) {
            false
        } else if ends_clause(previous) && !previous.ends_with([':', '：']) {
            true
        } else if !self.is_punctuated {
            // East Asian subtitles omit the punctuation at the end of a complete sentence.
            let is_east_asian = previous.ends_with(|c: char| omits_spaces(c) || c.width() == Some(2));
            let is_capitalized =
                next.starts_with(char::is_uppercase) && !next.starts_with("I ") && !next.starts_with("I'");
            self.is_rolling || !is_east_asian && !is_capitalized
        } else {
            !previous.ends_with([':', '：'])
                && (!is_cased(last_word)
                    || starts_in_lowercase(last_word)
                    || is_title_abbreviation(last_word)
                    || pause <= MAX_PAUSE_BETWEEN_CAPITALS && previous.split(' ').any(starts_in_lowercase))
        }
    }
}

/// Whether `next` continues `previous`, the line above it in the same cue.
pub(super) fn continues_line(previous: &Line, next: &Line) -> bool {
    let is_label = previous.text.ends_with(':') && starts_with_label(&previous.text);
    !(next.has_speaker_mark
        || previous.is_lyrics
        || next.is_lyrics
        || is_label
        || starts_with_label(&next.text)
        || is_description(&previous.text)
        || is_description(&next.text)
        || is_complete(&previous.text) && !starts_in_lowercase(&next.text))
}

fn is_complete(text: &str) -> bool {
    ends_sentence(text) && !is_title_abbreviation(text.rsplit(' ').next().unwrap_or_default())
}

/// Whether `word` precedes a name.
fn is_title_abbreviation(word: &str) -> bool {
    ["mr.", "mrs.", "ms.", "dr.", "prof.", "sr.", "sra."].iter().any(|title| word.eq_ignore_ascii_case(title))
}

fn is_in_capitals(text: &str) -> bool {
    text.contains(char::is_uppercase) && !text.contains(char::is_lowercase)
}

/// Whether `text` describes a sound, or ends in such a description.
fn is_description(text: &str) -> bool {
    let is_enclosed = |(open, close)| text.starts_with(open) && text.ends_with(close);
    text.ends_with([']', '】']) || [('(', ')'), ('（', '）'), ('*', '*')].into_iter().any(is_enclosed)
}

/// Whether `text` starts with the name of a speaker, or with a description in brackets.
fn starts_with_label(text: &str) -> bool {
    let is_name = |(name, rest): (&str, &str)| {
        name.len() > 1 && is_in_capitals(name) && name.split(' ').count() <= 4 && !rest.starts_with(char::is_numeric)
    };
    let is_aside =
        |(aside, rest): (&str, &str)| is_in_capitals(aside) || rest.trim_start().starts_with(char::is_uppercase);
    text.starts_with(['[', '【'])
        || text.split_once(':').is_some_and(is_name)
        || text.split_once(": ").is_some_and(is_capitalized_name)
        || text.starts_with('(') && text.split_once(')').is_some_and(is_aside)
}

/// Whether `name` is that of the speaker of `speech`, as in the transcript of a meeting.
fn is_capitalized_name((name, speech): (&str, &str)) -> bool {
    let word_count = name.split(' ').count();
    name.split(' ').all(|word| word.starts_with(char::is_uppercase) && !ends_sentence(word))
        && word_count <= 3
        && (word_count > 1 || speech.starts_with(char::is_uppercase))
}

/// The text of each of the first lines of `cue`.
pub(super) fn list_line_texts(source: &str, dialect: Dialect, cue: &Cue<'_>) -> Vec<String> {
    iter_lines(source, dialect, cue.text.clone()).take(MAX_ROLLING_LINES).map(|line| line.text).collect()
}

/// The number of lines at the start of `next` that are the last lines of `previous`.
pub(super) fn count_repeated_lines(previous: &[String], next: &[String]) -> usize {
    (1..=next.len()).rfind(|&count| previous.ends_with(&next[..count])).unwrap_or(0)
}
