//! Recognizes hard-wrapped text in a stream of lines.

use unicode_width::UnicodeWidthStr;

use crate::formats::line_breaks::{ends_sentence, find_line_breaks};

/// Only this many lines with text are examined.
const MAX_LINES: usize = 1000;
/// No text is wrapped at more columns than this.
const MAX_WIDTH: usize = 132;
/// A sentence with more line breaks is a run of lines without punctuation.
const MAX_BREAKS_PER_SENTENCE: usize = 10;
/// Wrapped text breaks a sentence in at least one of this many lines.
const MAX_LINES_PER_BREAK: usize = 4;
/// Fewer line breaks inside sentences count only at the end of the input.
const MIN_CERTAIN_BREAKS: usize = 8;

/// Detects text whose sentences are broken at a fixed width, which [`Format::Wrapped`](crate::Format::Wrapped) joins.
///
/// It counts the line breaks inside complete sentences at which the next word would not have fit, so a corpus with one
/// sentence on each line does not qualify, even in lower case or without punctuation. Its state has a constant size.
#[derive(Clone, Debug, Default)]
pub struct WrapDetector {
    line_count: usize,
    max_width: usize,
    break_count: usize,
    /// The width of the previous line if it ends inside a sentence, and the number of breaks in that sentence so far.
    open_sentence: Option<(usize, usize)>,
}

impl WrapDetector {
    /// Takes the next line, without its ending.
    pub fn push_line(&mut self, line: &str) {
        if self.is_decided() {
            return;
        }
        let open_sentence = self.open_sentence.take();
        let text = line.trim_start_matches(|c: char| c.is_whitespace() || c == '>').trim_end();
        let Some(first_letter) = text.chars().find(|c| c.is_alphabetic()) else { return };
        let (width, first_break) = (line.trim_end().width(), find_line_breaks(text).next());
        self.line_count += 1;
        // A long URL cannot be wrapped.
        if first_break.is_some() && !text.contains("://") {
            self.max_width = self.max_width.max(width);
        }
        let first_word = &text[..first_break.map_or(text.len(), |line_break| line_break.spaces.start)];
        let mut break_count = open_sentence.map(|(previous_width, break_count)| {
            let is_full = (previous_width + 1 + first_word.width()) * 5 > self.max_width * 4;
            break_count + usize::from(is_full && self.max_width <= MAX_WIDTH && !first_letter.is_uppercase())
        });
        // A new sentence is tracked only from a start that is not in lower case.
        if break_count.is_none() && !first_letter.is_lowercase() {
            break_count = Some(0);
        }
        if text.split_inclusive([' ', '。']).any(ends_sentence) {
            self.break_count += break_count.as_mut().map_or(0, std::mem::take);
        }
        let break_count = break_count.filter(|&count| count < MAX_BREAKS_PER_SENTENCE && !ends_sentence(text));
        self.open_sentence = break_count.map(|count| (width, count));
    }

    /// Whether the lines so far look hard-wrapped. Until [`is_decided`](Self::is_decided), more lines can change that.
    pub fn is_wrapped(&self) -> bool {
        self.break_count > 0 && self.break_count * MAX_LINES_PER_BREAK >= self.line_count
    }

    /// Whether further lines are ignored.
    pub fn is_decided(&self) -> bool {
        self.line_count >= MAX_LINES || self.is_wrapped() && self.break_count >= MIN_CERTAIN_BREAKS
    }
}
