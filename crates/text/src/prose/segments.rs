//! Splits a passage into the sentences to translate and the parts to copy.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::script::has_letters;
use super::spans::{self, ProtectedSpan, SpanKind, Spans};
use super::{Glossary, Sentence, guards, list_markers, sentence_boundaries};
use crate::memory::MemoryLookup;
use crate::passage::{Marker, MarkerKind};
use crate::{Passage, Vocabulary};

/// Text without a sentence boundary is split within this many bytes, which bounds the work per segment.
const MAX_SENTENCE_BYTES: usize = 2048;
/// These characters always end a sentence.
const SEPARATORS: [char; 8] = ['\n', '\r', '\t', '\u{B}', '\u{C}', '\u{85}', '\u{2028}', '\u{2029}'];
/// Characters that start a list item, a heading or a speaker's turn, if a space follows.
const BULLETS: &str = "-–—*+>#•‣◦▪●■·♪♫";

/// The configuration for splitting passages into sentences and finding their protected spans.
pub struct Segmenter {
    /// The source language, as an ISO 639-1 code.
    pub language: String,
    /// The vocabulary of the source.
    pub vocabulary: Vocabulary,
    /// The maximum number of tokens in a sentence.
    pub max_tokens: usize,
    /// User patterns whose matches are protected, in addition to the built-in spans.
    pub patterns: Vec<Regex>,
    /// The terms whose translations are forced.
    pub glossary: Glossary,
}

/// A part of a passage. Concatenating the segments gives the whole passage.
pub enum Segment {
    /// Text that needs no model, such as white space or a segment without letters.
    Verbatim(Passage),
    /// A sentence for the model to translate.
    Sentence(Sentence),
}

/// A lazy iterator over the segments of a passage.
pub struct Segments<'a> {
    segmenter: &'a Segmenter,
    passage: &'a Passage,
    /// The spans of the current window of text, and those after it.
    spans: VecDeque<ProtectedSpan>,
    remaining_spans: Spans<'a>,
    /// The current window has no separator before this offset.
    separator_search_start: usize,
    /// The numbers of bytes and of markers that have been yielded.
    emitted: (usize, usize),
    /// The offset at which the search for sentences resumes.
    search_offset: usize,
    /// The end offsets of the remaining parts of a long sentence, as a stack.
    pending_ends: Vec<usize>,
    pending_segment: Option<Segment>,
    memory: Option<&'a MemoryLookup>,
    /// Whether the last sentence end that was found is only a split at [`MAX_SENTENCE_BYTES`].
    is_split_by_length: bool,
}

/// Iterates over the protected spans of `text`, without glossary terms.
pub(crate) fn find_protected_ranges<'a>(text: &'a str, patterns: &'a [Regex]) -> impl Iterator<Item = Range<usize>> {
    static NO_TERMS: LazyLock<Glossary> = LazyLock::new(Glossary::default);
    spans::find_spans(text, patterns, &NO_TERMS).map(|span| span.range)
}

impl Segmenter {
    /// Returns an iterator over the segments of `passage`.
    pub fn split_passage<'a>(&'a self, passage: &'a Passage) -> Segments<'a> {
        Segments {
            segmenter: self,
            passage,
            spans: VecDeque::new(),
            remaining_spans: spans::find_spans(&passage.text, &self.patterns, &self.glossary),
            separator_search_start: 0,
            emitted: (0, 0),
            search_offset: 0,
            pending_ends: Vec::new(),
            pending_segment: None,
            memory: None,
            is_split_by_length: false,
        }
    }
}

impl Iterator for Segments<'_> {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        let total = (self.passage.text.len(), self.passage.markers.len());
        while self.pending_segment.is_none() && self.search_offset < total.0 {
            let starts_sentence = self.pending_ends.is_empty() && !self.is_split_by_length;
            let end = self.pending_ends.pop().unwrap_or_else(|| self.find_sentence_end());
            let range = self.trim_sentence(self.search_offset..end);
            if has_letters(&self.passage.text[range.clone()]) {
                let markers = self.find_marker_range(&range);
                let memory = self.memory.filter(|_| starts_sentence && !self.is_split_by_length);
                let memory_match = memory
                    .and_then(|memory| memory.find_translation(&self.slice_passage(range.clone(), markers.clone())));
                let mut sentence = self.build_sentence(range.clone(), markers.clone());
                let verbatim = memory_match.or_else(|| sentence.translate_without_model());
                let is_long = verbatim.is_none() && sentence.exceeds_token_limit(self.segmenter);
                let middle = match verbatim {
                    Some(_) => None,
                    None if is_long => self.find_split_offset(range.clone()),
                    None => self.find_repetition_end(range.clone()),
                };
                if let Some(middle) = middle {
                    self.pending_ends.extend([end, middle]);
                    continue;
                }
                let before = self.slice_passage(self.emitted.0..range.start, self.emitted.1..markers.start);
                (self.search_offset, self.emitted) = (end, (range.end, markers.end));
                self.pending_segment = Some(verbatim.map_or(Segment::Sentence(sentence), Segment::Verbatim));
                return Some(Segment::Verbatim(before));
            }
            self.search_offset = end;
        }
        self.pending_segment.take().or_else(|| {
            let emitted = std::mem::replace(&mut self.emitted, total);
            (emitted != total).then(|| Segment::Verbatim(self.slice_passage(emitted.0..total.0, emitted.1..total.1)))
        })
    }
}

impl<'a> Segments<'a> {
    /// Yields the translation of each whole sentence that `memory` has as [`Segment::Verbatim`].
    pub(crate) fn with_memory(self, memory: Option<&'a MemoryLookup>) -> Self {
        Self { memory, ..self }
    }

    /// Returns the span that contains the byte at `offset`.
    fn find_span_at(&self, offset: usize) -> Option<&ProtectedSpan> {
        self.spans
            .get(self.spans.partition_point(|span| span.range.end <= offset))
            .filter(|span| span.range.start <= offset)
    }

    fn can_split_at(&self, offset: usize) -> bool {
        self.find_span_at(offset).is_none_or(|span| span.range.start == offset)
    }

    fn find_split_offset(&self, range: Range<usize>) -> Option<usize> {
        let can_split_at = |offset| self.can_split_at(range.start + offset);
        Some(range.start + sentence_boundaries::find_split_offset(&self.passage.text[range.clone()], can_split_at)?)
    }

    /// A model loses the words after a long repetition, so they are translated separately.
    fn find_repetition_end(&self, range: Range<usize>) -> Option<usize> {
        let text = &self.passage.text[range.clone()];
        let length = (text.len() <= MAX_SENTENCE_BYTES).then(|| guards::find_repetition_end(text))??;
        Some(range.start + length).filter(|&end| self.can_split_at(end))
    }

    /// Returns the end offset of the sentence that starts at `self.search_offset`. The sentence has at least one
    /// character.
    fn find_sentence_end(&mut self) -> usize {
        let text = &self.passage.text;
        let start = text.len() - text[self.search_offset..].trim_start().len();
        let limit = text.floor_char_boundary(start + MAX_SENTENCE_BYTES);
        self.spans.drain(..self.spans.partition_point(|span| span.range.end <= self.search_offset));
        self.spans.extend(std::iter::from_fn(|| self.remaining_spans.next_if(|span| span.range.start <= limit)));

        let search_start = self.separator_search_start.max(start);
        let mut separators =
            text[search_start..limit].match_indices(SEPARATORS).map(|(offset, _)| search_start + offset);
        let separator = separators.find(|&offset| self.can_split_at(offset));
        self.separator_search_start = separator.unwrap_or(limit);
        let (window, can_split_at) =
            (&text[start..self.separator_search_start], |offset| self.can_split_at(start + offset));
        let end = sentence_boundaries::find_first_sentence_end(window, &self.segmenter.language, can_split_at)
            .map(|length| start + length)
            .or(separator);
        self.is_split_by_length = end.is_none() && limit < text.len();
        match end {
            Some(end) => end,
            None if limit == text.len() => limit,
            None => self
                .find_split_offset(start..limit)
                .or_else(|| Some(self.find_span_at(limit)?.range.end))
                .unwrap_or(limit),
        }
    }

    /// Trims white space, bullets, list markers and emoji, which need no translation, from both ends of `range`.
    fn trim_sentence(&self, mut range: Range<usize>) -> Range<usize> {
        let find_emoji = |offset| {
            self.find_span_at(offset).filter(|span| span.kind == SpanKind::Emoji).map(|span| span.range.clone())
        };
        let is_bullet = |word: &str| word.chars().all(|c| BULLETS.contains(c));
        while !range.is_empty() {
            let text = &self.passage.text[range.clone()];
            let (first, last) = (text.split(char::is_whitespace).next(), text.rsplit(char::is_whitespace).next());
            let first = first.filter(|word| {
                is_bullet(word)
                    || word.len() < text.len() && list_markers::is_list_marker(word, &self.segmenter.language)
            });
            let [first, last] = [first, last.filter(|word| is_bullet(word))].map(|word| word.map_or(0, str::len));
            let start = range.end - text[first..].trim_start().len();
            let end = range.start + text[..text.len() - last].trim_end().len();
            let start = find_emoji(range.start).map_or(start, |emoji| emoji.end);
            let end = find_emoji(range.end - 1).map_or(end, |emoji| emoji.start);
            let choose_offset = |new: usize, old| if self.can_split_at(new) { new } else { old };
            let (start, end) = (choose_offset(start, range.start), choose_offset(end, range.end));
            if (start..end) == range {
                break;
            }
            range = start..end.max(start);
        }
        range
    }

    /// Returns the index range of the markers inside `range`, extended to the matching tags at its boundaries.
    fn find_marker_range(&self, range: &Range<usize>) -> Range<usize> {
        let markers = &self.passage.markers;
        let is_before = |marker: &Marker| {
            marker.offset < range.start || marker.offset == range.start && marker.kind != MarkerKind::Object
        };
        let mut start = markers.partition_point(is_before).max(self.emitted.1);
        let mut end = markers.partition_point(|marker| marker.offset < range.end).max(start);
        let get_depth_change = |marker: &Marker| {
            isize::from(marker.kind == MarkerKind::Open) - isize::from(marker.kind == MarkerKind::Close)
        };
        let (mut depth, mut min_depth) = (0, 0);
        for marker in &markers[start..end] {
            depth += get_depth_change(marker);
            min_depth = min_depth.min(depth);
        }
        depth -= min_depth;
        while min_depth < 0 && start > self.emitted.1 && markers[start - 1].offset == range.start {
            start -= 1;
            min_depth += get_depth_change(&markers[start]);
        }
        while depth > 0
            && markers.get(end).is_some_and(|marker| marker.offset == range.end && marker.kind != MarkerKind::LineBreak)
        {
            depth += get_depth_change(&markers[end]);
            end += 1;
        }
        start..end
    }

    fn slice_passage(&self, bytes: Range<usize>, markers: Range<usize>) -> Passage {
        let shift = |marker: &Marker| Marker { offset: marker.offset - bytes.start, ..marker.clone() };
        let markers = self.passage.markers[markers].iter().map(shift).collect();
        Passage { text: self.passage.text[bytes].into(), line: self.passage.line, markers, needs_review: false }
    }

    fn build_sentence(&self, bytes: Range<usize>, markers: Range<usize>) -> Sentence {
        let remaining = self.spans.range(self.spans.partition_point(|span| span.range.start < bytes.start)..);
        let shift = |span: &ProtectedSpan| ProtectedSpan {
            range: span.range.start - bytes.start..span.range.end - bytes.start,
            ..span.clone()
        };
        let spans = remaining.take_while(|span| span.range.end <= bytes.end).map(shift).collect();
        Sentence::new(self.slice_passage(bytes, markers), spans, self.segmenter)
    }
}
