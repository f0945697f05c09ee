//! Turns the lines of an utterance into a passage, and into the slots that receive its translation.
//!
//! A tag at the edge of a line stays outside the slot, so it keeps its position. The exception is a pair that encloses
//! only some of the words, which becomes markers and moves with them.

use std::ops::Range;

use tolka_text::{MarkerKind, Passage};
use unicode_width::UnicodeWidthStr;

use super::Cue;
use super::dialect::{Dialect, TagKind, get_tag_name};
use super::layout::{PinnedTag, Slot, SlotRole, TagAnchor};
use super::lines::{Line, Tag};
use crate::builder::PassageBuilder;
use crate::formats::line_breaks::select_separator;

/// Text that is translated as a whole.
pub(super) struct Utterance<'a> {
    /// One for each of its cues. There is at least one.
    pub parts: Vec<Part>,
    pub last_cue: Cue<'a>,
}

/// The lines of an utterance in one cue.
pub(super) struct Part {
    /// There is at least one.
    pub lines: Vec<Line>,
    pub is_whole_cue: bool,
}

/// The indices of a line in its part and of a tag in that line.
type TagIndex = (usize, usize);

impl Part {
    pub fn last_line(&self) -> &Line {
        &self.lines[self.lines.len() - 1]
    }

    pub fn count_tags(&self) -> usize {
        self.lines.iter().map(|line| line.tags.len()).sum()
    }

    pub fn join_lines(&self) -> String {
        join_texts(self.lines.iter())
    }

    fn get_tag(&self, (line_index, tag_index): TagIndex) -> &Tag {
        &self.lines[line_index].tags[tag_index]
    }

    /// Lists the opening and the closing tag of each pair.
    fn match_tags(&self, source: &str) -> Vec<[TagIndex; 2]> {
        let (mut open_tags, mut pairs) = (Vec::<TagIndex>::new(), Vec::new());
        let get_name = |tag: &Tag| get_tag_name(&source[tag.range.clone()]);
        for (line_index, line) in self.lines.iter().enumerate() {
            for (tag_index, tag) in line.tags.iter().enumerate() {
                let is_outermost = open_tags.len() == 1;
                let opening_index = open_tags.pop_if(|index| {
                    let opening = self.get_tag(*index);
                    match (opening.kind, tag.kind) {
                        (TagKind::Open, TagKind::Close) => get_name(opening).eq_ignore_ascii_case(get_name(tag)),
                        (TagKind::Style { .. }, TagKind::Style { overrides: u32::MAX, .. }) => is_outermost,
                        // A value that is set before all the text is not a highlight, unless it is reversed.
                        (TagKind::Style { overrides: expected, .. }, TagKind::Style { overrides, is_reversal }) => {
                            overrides == expected
                                && (is_reversal || opening.range.start > self.lines[0].content.start)
                                && source[opening.range.clone()] != source[tag.range.clone()]
                        }
                        _ => false,
                    }
                });
                match opening_index {
                    Some(opening_index) => pairs.push([opening_index, (line_index, tag_index)]),
                    None if matches!(tag.kind, TagKind::Open | TagKind::Style { .. }) => {
                        open_tags.push((line_index, tag_index));
                    }
                    None => {}
                }
            }
        }
        pairs
    }

    /// Returns the slot range of each line, and the marker kind of each of its tags.
    fn assign_markers(&self, source: &str) -> Vec<(Range<usize>, Vec<MarkerKind>)> {
        let get_default_kind =
            |tag: &Tag| if tag.kind == TagKind::Comment { MarkerKind::Standalone } else { MarkerKind::Barrier };
        let mut lines: Vec<(_, Vec<_>)> = self
            .lines
            .iter()
            .map(|line| (line.content.clone(), line.tags.iter().map(get_default_kind).collect()))
            .collect();
        let is_leading = |index: TagIndex| self.get_tag(index).range.end <= self.lines[index.0].content.start;
        let is_trailing = |index: TagIndex| self.get_tag(index).range.start >= self.lines[index.0].content.end;
        let is_each_line_tagged =
            (0..lines.len()).all(|index| !self.lines[index].tags.is_empty() && is_leading((index, 0)));
        let mut pairs = self.match_tags(source);
        pairs.retain(|&[opening, closing]| {
            let is_whole_part = opening.0 == 0 && closing.0 + 1 == self.lines.len();
            let is_frame = is_leading(opening) && is_trailing(closing) && (is_whole_part || is_each_line_tagged);
            let is_empty = opening.0 == closing.0 && (is_leading(closing) || is_trailing(opening));
            !is_frame && !is_empty
        });
        for (index, kind) in
            pairs.into_iter().flat_map(|pair| pair.into_iter().zip([MarkerKind::Open, MarkerKind::Close]))
        {
            let ((range, kinds), tag) = (&mut lines[index.0], self.get_tag(index));
            *range = range.start.min(tag.range.start)..range.end.max(tag.range.end);
            kinds[index.1] = kind;
        }
        lines
    }
}

impl Utterance<'_> {
    /// The source offset of its first word.
    pub fn start(&self) -> usize {
        self.parts[0].lines[0].content.start
    }

    pub fn last_part(&self) -> &Part {
        &self.parts[self.parts.len() - 1]
    }

    pub fn join_parts(&self) -> String {
        join_texts(self.parts.iter().flat_map(|part| &part.lines))
    }

    /// Returns the passage, which has `passage_index` in its record, and appends a slot for each line to `slots`.
    pub fn build_passage(
        &self,
        source: &str,
        dialect: Dialect,
        passage_index: usize,
        slots: &mut Vec<Slot>,
    ) -> Passage {
        let (mut builder, mut previous_text) = (PassageBuilder::default(), "");
        for part in &self.parts {
            let assignments = part.assign_markers(source);
            // A marker can move into another cue, where only a complete pair keeps its meaning.
            let is_pinned = part.lines.iter().zip(&assignments).any(|(line, (range, kinds))| {
                line.tags.iter().zip(kinds).any(|(tag, &kind)| {
                    let is_timing = matches!(tag.kind, TagKind::Timestamp | TagKind::Karaoke);
                    range.contains(&tag.range.start)
                        && (is_timing || self.parts.len() > 1 && kind == MarkerKind::Barrier)
                })
            });
            for (line_index, (line, (range, kinds))) in part.lines.iter().zip(assignments).enumerate() {
                let range = if is_pinned { line.content.clone() } else { range };
                builder.add_text(select_separator(previous_text, &line.text), range.start..range.start);
                previous_text = &line.text;
                for (text, tag_index) in line.split_at_tags(range.clone()) {
                    builder.add_text(&dialect.decode_text(&source[text.clone()]), text);
                    let Some(tag_index) = tag_index.filter(|_| !is_pinned) else { continue };
                    let markup = line.tags[tag_index].range.clone();
                    match kinds[tag_index] {
                        MarkerKind::Open => builder.open_tag("", markup),
                        MarkerKind::Close => builder.close_tag("", markup),
                        kind => builder.add_marker(kind, markup),
                    }
                }
                let role = match line.line_break.clone().filter(|_| line_index > 0) {
                    Some(line_break) => SlotRole::NextLine { line_break },
                    // Players of SubStation Alpha wrap lines themselves.
                    None => SlotRole::FirstLine {
                        can_wrap: part.is_whole_cue && part.lines.len() == 1 && dialect != Dialect::Ass,
                    },
                };
                let pinned_tags = if is_pinned { list_pinned_tags(line, source, range.clone()) } else { Vec::new() };
                slots.push(Slot { range, passage_index, role, width: line.text.width(), pinned_tags });
            }
        }
        builder.finish().map(|(passage, _)| passage).unwrap_or_default()
    }
}

/// Lists the tags of `line` in `range`, with their relative positions in its text.
pub(super) fn list_pinned_tags(line: &Line, source: &str, range: Range<usize>) -> Vec<PinnedTag> {
    let runs: Vec<_> = line.split_at_tags(range).map(|(text, tag_index)| (&source[text], tag_index)).collect();
    let text: String = runs.iter().map(|&(text, _)| text).collect();
    let mut offset = 0;
    let pin_tag = |(run, tag_index): (&str, Option<usize>)| {
        offset += run.len();
        let anchor = match text.split_at(offset) {
            (before, _) if before.ends_with(' ') => TagAnchor::WordStart,
            (_, after) if after.starts_with(' ') => TagAnchor::WordEnd,
            _ => TagAnchor::Character,
        };
        Some(PinnedTag {
            range: line.tags[tag_index?].range.clone(),
            fraction: offset as f32 / text.len() as f32,
            anchor,
        })
    };
    runs.into_iter().filter_map(pin_tag).collect()
}

fn join_texts<'a>(lines: impl Iterator<Item = &'a Line>) -> String {
    lines.fold(String::new(), |joined, line| {
        let separator = select_separator(&joined, &line.text);
        joined + separator + &line.text
    })
}
