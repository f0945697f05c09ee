//! Accumulates the text and the markup of one passage.

use std::ops::Range;

use tolka_text::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};

/// Tag pairs that are nested deeper than this keep their order, but no longer move with their words.
pub(crate) const MAX_DEPTH: usize = 64;
/// A passage ends at this many markers, even inside a sentence. This bounds the cost of any passage or sentence.
const MAX_MARKERS: usize = 1024;
/// A passage with this many markers ends at the next unambiguous sentence boundary.
const SOFT_MAX_MARKERS: usize = 256;
/// A lowercase word with this many letters is assumed not to be an abbreviation.
const MIN_FULL_WORD_LETTERS: usize = 5;

/// The suffixes of ordinal numbers that word processors make superscript. A single Latin letter could be an exponent or
/// a footnote mark.
const ORDINAL_SUFFIXES: [&str; 14] =
    ["st", "nd", "rd", "th", "er", "ers", "re", "ère", "ème", "eme", "de", "ste", "º", "ª"];

/// Whether `suffix` makes an ordinal of the number in which `preceding_text` ends.
pub(crate) fn is_ordinal_suffix(preceding_text: &str, suffix: &str) -> bool {
    preceding_text.ends_with(|c: char| c.is_ascii_digit())
        && ORDINAL_SUFFIXES.iter().any(|known| known.eq_ignore_ascii_case(suffix.trim_end()))
}

#[derive(Default)]
pub(crate) struct PassageBuilder {
    passage: Passage,
    /// The name and the marker index of each open tag.
    open_tags: Vec<(String, usize)>,
    /// The byte range of the document that the passage covers so far.
    source_range: Option<Range<usize>>,
    /// The number of markers added, including those that were later merged into a footnote reference.
    marker_count: usize,
}

impl PassageBuilder {
    /// Appends `text`, the decoded form of the document's bytes in `range`.
    pub fn add_text(&mut self, text: &str, range: Range<usize>) {
        self.passage.text.extend(text.chars().filter(|&c| c != OBJECT_REPLACEMENT));
        self.source_range = Some(self.source_range.as_ref().map_or(range.start, |covered| covered.start)..range.end);
    }

    /// Adds a marker for `markup`. Paired tags and line breaks have their own methods.
    pub fn add_marker(&mut self, kind: MarkerKind, markup: Range<usize>) {
        if kind == MarkerKind::Barrier {
            self.open_tags
                .drain(..)
                .for_each(|(_, marker_index)| self.passage.markers[marker_index].kind = MarkerKind::Barrier);
        }
        self.add_text("", markup.clone());
        self.marker_count += 1;
        self.passage.markers.push(Marker { offset: self.passage.text.len(), kind, markup });
        self.passage.text.extend((kind == MarkerKind::Object).then_some(OBJECT_REPLACEMENT));
    }

    /// Adds a line break. A sentence may continue across it if `is_soft` is set.
    pub fn add_line_break(&mut self, is_soft: bool, markup: Range<usize>) {
        self.add_marker(MarkerKind::LineBreak, markup);
        self.passage.text.push(if is_soft { ' ' } else { '\n' });
    }

    /// If the passage ends in a space and a standalone marker, adds the white space at `range` to that marker and returns
    /// `true`. The marker then keeps a space on each side, although a model emits only one between two words.
    pub fn extend_standalone_marker(&mut self, range: Range<usize>) -> bool {
        let Passage { text, markers, .. } = &mut self.passage;
        let is_adjacent = |marker: &&mut Marker| {
            marker.kind == MarkerKind::Standalone && marker.markup.end == range.start && text.ends_with(' ')
        };
        let Some(marker) = markers.last_mut().filter(is_adjacent) else { return false };
        marker.markup.end = range.end;
        self.add_text("", range);
        true
    }

    /// Removes a standalone marker that only white space follows, and returns the source offset at which it starts.
    pub fn pop_standalone_marker(&mut self) -> Option<usize> {
        let Passage { text, markers, .. } = &mut self.passage;
        let index = markers.iter().rposition(|marker| marker.kind != MarkerKind::LineBreak)?;
        let Marker { offset, kind, markup: Range { start, .. } } = markers[index];
        (kind == MarkerKind::Standalone && text[offset..].trim_ascii_start().is_empty()).then(|| {
            text.truncate(offset);
            markers.truncate(index);
            start
        })
    }

    /// Whether the text ends in a word and a space, with no tag after the word.
    pub fn is_in_sentence(&self) -> bool {
        let Passage { text, markers, .. } = &self.passage;
        let Some(trimmed) = text.strip_suffix(' ') else { return false };
        let mut trailing_markers = markers.iter().rev().take_while(|marker| marker.offset >= trimmed.len());
        trimmed.ends_with(|c: char| c.is_alphanumeric() || c == ',')
            && trailing_markers.all(|marker| marker.kind == MarkerKind::LineBreak)
    }

    /// Whether the passage has no markers and only white space.
    pub fn is_blank(&self) -> bool {
        self.passage.markers.is_empty() && self.passage.text.trim_start().is_empty()
    }

    /// Whether the passage has so many markers that it must end here.
    pub fn is_full(&self) -> bool {
        self.marker_count >= MAX_MARKERS
            || self.marker_count >= SOFT_MAX_MARKERS && self.passage.text.ends_with(['\n', '。'])
    }

    /// Whether the passage can take `count` more markers.
    pub fn has_marker_capacity(&self, count: usize) -> bool {
        self.marker_count + count <= MAX_MARKERS
    }

    /// Like [`is_full`](Self::is_full), where white space follows.
    pub fn is_full_before_space(&self) -> bool {
        let ends_in_word = |text: &str| {
            let is_letter = |c: &char| c.is_alphabetic() && !c.is_uppercase();
            text.chars().rev().take_while(is_letter).nth(MIN_FULL_WORD_LETTERS - 1).is_some()
        };
        self.is_full()
            || self.marker_count >= SOFT_MAX_MARKERS
                && self.passage.text.strip_suffix(['.', '!', '?']).is_some_and(ends_in_word)
    }

    pub fn is_open(&self, name: &str) -> bool {
        self.open_tags.iter().any(|(open_name, _)| open_name == name)
    }

    pub fn open_tag(&mut self, name: &str, markup: Range<usize>) {
        if self.open_tags.len() == MAX_DEPTH {
            return self.add_marker(MarkerKind::Barrier, markup);
        }
        self.open_tags.push((name.into(), self.passage.markers.len()));
        self.add_marker(MarkerKind::Open, markup);
    }

    pub fn close_tag(&mut self, name: &str, markup: Range<usize>) {
        let is_paired = self.open_tags.pop_if(|(open_name, _)| open_name.eq_ignore_ascii_case(name)).is_some();
        self.add_marker(if is_paired { MarkerKind::Close } else { MarkerKind::Barrier }, markup);
    }

    /// If the end tag at `markup` closes a pair that contains only an ordinal suffix, omits both tags and returns `true`.
    /// They would otherwise make a whole word of the translation superscript.
    pub fn omit_ordinal_tags(&mut self, name: &str, markup: Range<usize>) -> bool {
        let Passage { text, markers, .. } = &mut self.passage;
        let open_tag = self.open_tags.pop_if(|(open_name, marker_index)| {
            let (preceding_text, content) = text.split_at(markers[*marker_index].offset);
            open_name == name && *marker_index + 1 == markers.len() && is_ordinal_suffix(preceding_text, content)
        });
        if open_tag.is_some() {
            markers.pop();
            self.add_text("", markup);
        }
        open_tag.is_some()
    }

    /// Like [`close_tag`](Self::close_tag), but a pair without letters, such as a footnote number, collapses into one
    /// standalone marker.
    pub fn close_footnote_tag(&mut self, name: &str, markup: Range<usize>) {
        let Passage { text, markers, .. } = &mut self.passage;
        match self.open_tags.pop_if(|(open_name, marker_index)| {
            open_name == name && !tolka_text::has_letters(&text[markers[*marker_index].offset..])
        }) {
            Some((_, marker_index)) => {
                let Marker { offset, markup: Range { start, .. }, .. } = markers[marker_index];
                text.truncate(offset);
                markers.truncate(marker_index);
                self.add_marker(MarkerKind::Standalone, start..markup.end);
            }
            None => self.close_tag(name, markup),
        }
    }

    /// Returns the passage and the source range that it replaces, or `None` if nothing was added. Resets the builder.
    pub fn finish(&mut self) -> Option<(Passage, Range<usize>)> {
        let Self { mut passage, open_tags, source_range, .. } = std::mem::take(self);
        open_tags.into_iter().for_each(|(_, marker_index)| passage.markers[marker_index].kind = MarkerKind::Barrier);
        Some((passage, source_range?))
    }
}
