//! Splits a cue into lines, and a line into its tags, its text and the marks around that.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::dialect::{Dialect, TagKind, get_tag_name};

/// A line with more tags than this continues as another utterance. This bounds the markers of a passage.
pub(super) const MAX_LINE_TAGS: usize = 256;
const MUSIC_NOTES: [char; 6] = ['♪', '♫', '♬', '♩', '🎵', '🎶'];

/// The dashes, chevrons, notes and spaces before the text of a line.
static LEADING_MARKS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:[\s\u{FEFF}\u{200E}\u{200F}\u{202A}-\u{202E}‐–—♪♫♬♩🎵🎶>-]|#\s|&gt;|&nbsp;|&lrm;|&rlm;|\\h)*")
        .expect("the pattern is valid")
});

#[derive(Clone)]
pub(super) struct Tag {
    pub kind: TagKind,
    pub range: Range<usize>,
}

#[derive(Default)]
pub(super) struct Line {
    /// The byte range from the first to the last character to translate.
    pub content: Range<usize>,
    /// The decoded text of `content`.
    pub text: String,
    /// All tags of the line, including those outside `content`.
    pub tags: Vec<Tag>,
    /// The line break before it, unless it starts its cue or follows a line without text.
    pub line_break: Option<Range<usize>>,
    /// Whether it starts with a dash or with chevrons, which mark a change of speaker.
    pub has_speaker_mark: bool,
    /// Whether it has a music note or karaoke timing, or follows a line that leaves a note open.
    pub is_lyrics: bool,
}

impl Line {
    /// Iterates over the ranges between the tags in `range`, each with the index of the tag after it.
    pub fn split_at_tags(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, Option<usize>)> {
        let (mut start, end) = (range.start, range.end);
        let tags = self.tags.iter().enumerate().filter(move |(_, tag)| range.contains(&tag.range.start));
        tags.map(Some).chain([None]).map(move |tag| {
            let text = start..tag.map_or(end, |(_, tag)| tag.range.start);
            start = tag.map_or(end, |(_, tag)| tag.range.end);
            (text, tag.map(|(index, _)| index))
        })
    }

    /// Sets `content` to `range`, without what `trim_start` and `trim_end` remove from the text between its tags.
    fn trim_content(
        &mut self,
        (source, dialect): (&str, Dialect),
        range: Range<usize>,
        mut trim_start: impl FnMut(&str) -> &str,
        trim_end: impl Fn(&str) -> &str,
    ) {
        let start = self.split_at_tags(range.clone()).find_map(|(text, _)| {
            Some(trim_start(&source[text.clone()]).len()).filter(|&length| length > 0).map(|length| text.end - length)
        });
        let start = start.unwrap_or(range.end);
        let ends = self.split_at_tags(start..range.end).filter_map(|(text, _)| {
            Some(trim_end(&source[text.clone()]).len()).filter(|&length| length > 0).map(|length| text.start + length)
        });
        self.content = start..ends.last().unwrap_or(start);
        self.text =
            self.split_at_tags(self.content.clone()).map(|(text, _)| dialect.decode_text(&source[text])).collect();
    }

    /// Excludes from `content` the ellipsis that marks it as a continuation.
    pub fn trim_leading_ellipsis(&mut self, source: &str, dialect: Dialect) {
        if self.text.starts_with("..") || self.text.starts_with('…') {
            let content = self.content.clone();
            self.trim_content((source, dialect), content, |text| text.trim_start_matches(['.', '…', ' ']), |text| text);
        }
    }

    /// Excludes from `content` the ellipsis or dash that announces its continuation.
    pub fn trim_trailing_ellipsis(&mut self, source: &str, dialect: Dialect) {
        if has_trailing_ellipsis(&self.text) {
            let content = self.content.clone();
            self.trim_content(
                (source, dialect),
                content,
                |text| text,
                |text| text.trim_end_matches(['.', '…', ' ', '-']),
            );
        }
    }

    /// The speaker that a WebVTT voice tag names.
    pub fn find_voice<'a>(&self, source: &'a str) -> Option<&'a str> {
        let mut tags = self.tags.iter().filter(|tag| tag.kind == TagKind::Open).map(|tag| &source[tag.range.clone()]);
        tags.rfind(|tag| get_tag_name(tag) == "v").map(|tag| tag.split_once(' ').map_or("", |(_, name)| name))
    }
}

/// Whether `text` ends in an ellipsis, or in the spaced hyphen that Nordic subtitles use in its place.
pub(super) fn has_trailing_ellipsis(text: &str) -> bool {
    ["..", "…", " -"].iter().any(|suffix| text.ends_with(suffix))
}

/// Iterates over the lines with text in `range`, the text of a cue.
pub(super) fn iter_lines(source: &str, dialect: Dialect, range: Range<usize>) -> impl Iterator<Item = Line> {
    let (mut next_start, mut line_break, mut is_in_lyrics) = (Some(range.start), None, false);
    let lines = std::iter::from_fn(move || {
        let start = next_start.take()?;
        let (mut line, mut end) = (Line { line_break: line_break.take(), ..Line::default() }, start);
        loop {
            match dialect.find_markup(source, end..range.end) {
                None => end = range.end,
                Some((TagKind::LineBreak, markup)) => {
                    (end, next_start, line_break) = (markup.start, Some(markup.end), Some(markup))
                }
                Some((_, markup)) if line.tags.len() == MAX_LINE_TAGS => {
                    (end, next_start) = (markup.start, Some(markup.start))
                }
                Some((kind, range)) => {
                    end = range.end;
                    line.tags.push(Tag { kind, range });
                    continue;
                }
            }
            break;
        }
        let mut marks = String::new();
        line.trim_content(
            (source, dialect),
            start..end,
            |text| {
                let rest = trim_leading_marks(text);
                marks += &text[..text.len() - rest.len()];
                rest
            },
            trim_trailing_marks,
        );
        let trailing_marks = &source[line.content.end..end];
        let is_closed = trailing_marks.contains(MUSIC_NOTES) || trailing_marks.contains(" #");
        line.has_speaker_mark = marks.contains(['-', '‐', '–', '—', '>']) || marks.contains("&gt;");
        is_in_lyrics = is_in_lyrics && !line.has_speaker_mark || marks.contains(MUSIC_NOTES) || marks.contains('#');
        line.is_lyrics = is_in_lyrics
            || is_closed
            || line.text.contains(MUSIC_NOTES)
            || line.tags.iter().any(|tag| tag.kind == TagKind::Karaoke);
        is_in_lyrics &= !is_closed && !line.content.is_empty();
        line_break.take_if(|_| line.content.is_empty());
        Some(line)
    });
    lines.filter(|line| !line.content.is_empty())
}

fn trim_leading_marks(text: &str) -> &str {
    let (marks, rest) = text.split_at(LEADING_MARKS.find(text).map_or(0, |marks| marks.end()));
    let is_minus_sign = marks.ends_with('-') && rest.starts_with(|c: char| c.is_ascii_digit());
    &text[marks.len() - usize::from(is_minus_sign)..]
}

fn trim_trailing_marks(text: &str) -> &str {
    let text = text.trim_end_matches(|c: char| c.is_whitespace() || MUSIC_NOTES.contains(&c) || c == '\u{202C}');
    text.strip_suffix(" #").unwrap_or(text).trim_end_matches("\\h").trim_end()
}
