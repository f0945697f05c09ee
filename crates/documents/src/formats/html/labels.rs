//! Separates adjacent labels, such as links, buttons and badges, which a model would merge into one phrase.

use std::ops::Range;

use tolka_text::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};

/// The characters between the entries of a menu, a breadcrumb trail or a list of tags.
const SEPARATORS: &str = "|¦·•∙/\\»›«‹>→-–—,、،";
const SENTENCE_TERMINATORS: [char; 9] = ['.', '!', '?', '。', '！', '？', '؟', '।', '։'];

/// What an inline element is for. A later variant is stronger evidence of a label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TagRole {
    /// A superscript or a footnote reference.
    Superscript,
    Span,
    /// A link or the label of a field.
    Link,
    /// A button, or an element that is styled as a badge, a tab or a button.
    Badge,
}

#[derive(Clone, Copy)]
pub(super) enum InlineTag {
    Start(TagRole),
    End(TagRole),
    /// A whole untranslated element.
    Opaque(TagRole),
    /// An `input` element.
    Field,
}

/// A position in a passage, as the numbers of bytes and of markers before it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Position {
    offset: usize,
    marker_index: usize,
}

/// The tags, white space and punctuation between two runs of content.
#[derive(Default)]
struct Gap {
    /// The end of the content before the gap, and the start of the content after it.
    content_range: Range<usize>,
    /// The part that is outside the elements that end or start in the gap.
    outer_range: Range<Position>,
    /// The strongest role of the elements that end in the gap, and of those that start in it.
    closed_role: Option<TagRole>,
    opened_role: Option<TagRole>,
    field: Option<Position>,
}

#[derive(Default)]
struct GapFinder {
    gaps: Vec<Gap>,
    /// The gap after the last content, or `None` before the first.
    current: Option<Gap>,
    /// The elements that started after the last content and are still open.
    opened: Vec<(TagRole, Position)>,
    /// The number of open links and badges.
    label_depth: usize,
    /// Whether a word outside a link or a badge continues a sentence.
    has_continuation: bool,
    ends_in_label: bool,
}

impl GapFinder {
    fn open_element(&mut self, role: TagRole, before: Position) {
        self.label_depth += usize::from(role >= TagRole::Link);
        self.opened.push((role, before));
    }

    fn close_element(&mut self, role: TagRole, after: Position) {
        self.label_depth = self.label_depth.saturating_sub(usize::from(role >= TagRole::Link));
        if let (None, Some(gap)) = (self.opened.pop(), &mut self.current) {
            (gap.closed_role, gap.outer_range.start) = (gap.closed_role.max(Some(role)), after);
        }
    }

    /// Adds `text`, which is at `start` and has no markers.
    fn add_text(&mut self, text: &str, start: Position) {
        let is_punctuation = |c: char| !c.is_alphanumeric() && c != OBJECT_REPLACEMENT;
        let content = text.trim_start_matches(is_punctuation);
        if content.is_empty() {
            return;
        }
        let [start, end] = [text.len() - content.len(), text.trim_end_matches(is_punctuation).len()]
            .map(|length| Position { offset: start.offset + length, ..start });
        let mut follows_tag = true;
        if let Some(mut gap) = self.current.take() {
            gap.content_range.end = start.offset;
            gap.outer_range.end = self.opened.first().map_or(start, |&(_, position)| position);
            gap.opened_role = self.opened.iter().map(|&(role, _)| role).max();
            follows_tag = gap.closed_role.is_some() || gap.opened_role.is_some() || gap.field.is_some();
            self.gaps.extend(follows_tag.then_some(gap));
        }
        self.ends_in_label = self.label_depth > 0;
        self.has_continuation |= follows_tag && !self.ends_in_label && content.starts_with(char::is_lowercase);
        self.opened.clear();
        self.current = Some(Gap { content_range: end.offset..end.offset, outer_range: end..end, ..Gap::default() });
    }

    fn add_passage(&mut self, passage: &Passage, tags: &[(usize, InlineTag)]) {
        let mut position = Position::default();
        for (marker_index, marker) in passage.markers.iter().enumerate() {
            self.add_text(&passage.text[position.offset..marker.offset], position);
            let before = Position { offset: marker.offset, marker_index };
            position = Position { marker_index: marker_index + 1, ..before };
            let tag_index = tags.binary_search_by_key(&marker.markup.start, |&(offset, _)| offset);
            match (tag_index.map(|index| tags[index].1), marker.kind) {
                (Ok(InlineTag::Field), _) => self.current.iter_mut().for_each(|gap| gap.field = Some(before)),
                (Ok(InlineTag::Opaque(role)), MarkerKind::Object) => {
                    let object_range = position.offset..position.offset + OBJECT_REPLACEMENT.len_utf8();
                    self.open_element(role, before);
                    self.add_text(&passage.text[object_range.clone()], position);
                    position.offset = object_range.end;
                    self.close_element(role, position);
                }
                // A footnote reference has collapsed into one marker.
                (_, MarkerKind::Standalone) => {}
                (Ok(InlineTag::Start(role)), _) => self.open_element(role, before),
                (Ok(InlineTag::End(role)), _) => self.close_element(role, position),
                _ => {}
            }
        }
        self.add_text(&passage.text[position.offset..], position);
    }
}

impl Gap {
    /// Whether the gap is between two labels. `is_prose` is set if `text` has a sentence.
    fn separates_labels(&self, text: &str, is_prose: bool, is_first: bool) -> bool {
        let outer_text = &text[self.outer_range.start.offset..self.outer_range.end.offset];
        let is_blank = outer_text.trim().is_empty();
        let is_separator = !is_blank && outer_text.chars().all(|c| c.is_whitespace() || SEPARATORS.contains(c));
        let (before, after) = (&text[..self.content_range.start], &text[self.content_range.end..]);
        let is_continued = after.starts_with(char::is_lowercase);
        let (min_role, max_role) = (self.closed_role.min(self.opened_role), self.closed_role.max(self.opened_role));
        if is_separator {
            let is_spaced = outer_text.ends_with(char::is_whitespace) && !outer_text.starts_with(',');
            let is_entry = is_spaced && (max_role >= Some(TagRole::Link) || min_role >= Some(TagRole::Span));
            return !is_prose && (min_role >= Some(TagRole::Link) || is_entry);
        }
        // An editor splits a sentence into runs at any character, and puts the spaces inside them.
        let is_run_boundary = outer_text.is_empty()
            && (&text[self.content_range.clone()] == " "
                || !(before.ends_with(char::is_lowercase) && after.starts_with(char::is_uppercase)));
        let has_badge = self.closed_role == Some(TagRole::Badge) && (is_first || !is_prose)
            || self.opened_role == Some(TagRole::Badge) && !is_prose;
        let has_two_elements = min_role >= Some(TagRole::Span) && !is_prose && !is_run_boundary;
        is_blank && (min_role >= Some(TagRole::Link) || !is_continued && (has_badge || has_two_elements))
    }
}

/// Splits `passage` between its labels. `tags` has the inline tags of its markers, by source offset.
pub(super) fn split_labels(passage: Passage, tags: &[(usize, InlineTag)]) -> Vec<Passage> {
    if tags.is_empty() {
        return vec![passage];
    }
    let (mut finder, text) = (GapFinder::default(), &passage.text);
    finder.add_passage(&passage, tags);
    let is_prose = finder.has_continuation || !finder.ends_in_label && text.trim_end().ends_with(SENTENCE_TERMINATORS);
    let mut boundaries = vec![Position::default()];
    for (index, gap) in finder.gaps.iter().enumerate() {
        let Range { start, end } = gap.outer_range;
        if gap.separates_labels(text, is_prose, index == 0) {
            // A separator becomes a passage without letters, which the model does not see.
            boundaries.extend((!text[start.offset..end.offset].trim().is_empty()).then_some(start));
            boundaries.push(end);
        } else if !text[gap.content_range.end..].starts_with(char::is_lowercase) {
            boundaries.extend(gap.field);
        }
    }
    if boundaries.len() == 1 {
        return vec![passage];
    }
    boundaries.push(Position { offset: text.len(), marker_index: passage.markers.len() });
    boundaries.windows(2).map(|pair| slice_passage(&passage, pair[0]..pair[1])).collect()
}

/// Copies `range` of `passage`. A tag whose matching tag is outside `range` becomes a barrier.
fn slice_passage(passage: &Passage, Range { start, end }: Range<Position>) -> Passage {
    let shift = |marker: &Marker| Marker { offset: marker.offset - start.offset, ..marker.clone() };
    let mut markers: Vec<_> = passage.markers[start.marker_index..end.marker_index].iter().map(shift).collect();
    let mut open_indices = Vec::new();
    for (index, marker) in markers.iter_mut().enumerate() {
        match marker.kind {
            MarkerKind::Open => open_indices.push(index),
            MarkerKind::Close if open_indices.pop().is_none() => marker.kind = MarkerKind::Barrier,
            _ => {}
        }
    }
    open_indices.into_iter().for_each(|index| markers[index].kind = MarkerKind::Barrier);
    Passage { markers, ..Passage::from_text(&passage.text[start.offset..end.offset]) }
}
