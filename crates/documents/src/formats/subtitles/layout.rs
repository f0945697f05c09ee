//! Distributes the translation of each utterance over the cues and lines of its source.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tolka_text::{Marker, MarkerKind, Passage};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::dialect::Dialect;
use super::division::{PartReader, divide_evenly, divide_text, list_even_columns, project_columns};
use crate::formats::line_breaks::find_line_breaks;
use crate::splice::{Splice, Syntax};

/// The customary maximum width of a line, in columns. It applies to the cues whose source observes it.
const MAX_LINE_WIDTH: usize = 42;

/// The lines of one or more utterances.
#[derive(Serialize, Deserialize)]
pub(super) struct BlockSyntax {
    pub dialect: Dialect,
    pub uses_crlf: bool,
    /// Ordered by passage and then by offset, with the repetitions last.
    pub slots: Vec<Slot>,
}

/// The range of a line that a part of a translation replaces.
#[derive(Serialize, Deserialize)]
pub(super) struct Slot {
    pub range: Range<usize>,
    pub passage_index: usize,
    pub role: SlotRole,
    /// The width of its source text.
    pub width: usize,
    pub pinned_tags: Vec<PinnedTag>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum SlotRole {
    /// The first line of an utterance in a cue, which always receives text.
    FirstLine { can_wrap: bool },
    /// A further line. If it receives no text, its `line_break` is removed.
    NextLine { line_break: Range<usize> },
    /// A line of rolling captions that shows the text of the slot at `origin_index` again.
    Repetition { origin_index: usize },
}

/// A tag that stays in its line, at the same relative position.
#[derive(Serialize, Deserialize)]
pub(super) struct PinnedTag {
    pub range: Range<usize>,
    pub fraction: f32,
    pub anchor: TagAnchor,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum TagAnchor {
    WordStart,
    WordEnd,
    Character,
}

impl Syntax for BlockSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        // The text and the markers of each slot, or `None` if it keeps its source.
        let mut contents = Vec::<Option<Passage>>::new();
        let repetition_index = self.slots.partition_point(|slot| !matches!(slot.role, SlotRole::Repetition { .. }));
        for slots in self.slots[..repetition_index].chunk_by(|a, b| a.passage_index == b.passage_index) {
            let (source, translation) =
                (&splice.passages[slots[0].passage_index], &splice.translations[slots[0].passage_index]);
            let is_changed = source.text != translation.text;
            let translation = self.sanitize_translation(translation, source);
            match is_changed && !translation.text.is_empty() {
                true => {
                    contents.extend(self.fill_slots(splice.source, slots, source, &translation).into_iter().map(Some))
                }
                false => contents.extend(slots.iter().map(|_| None)),
            }
        }
        for slot in &self.slots[repetition_index..] {
            let SlotRole::Repetition { origin_index } = slot.role else { continue };
            contents.push(contents[origin_index].as_ref().map(|origin| Passage::from_text(&*origin.text)));
        }
        let mut lines: Vec<_> =
            self.slots.iter().zip(contents).filter_map(|(slot, content)| Some((slot, content?))).collect();
        lines.sort_by_key(|(slot, _)| slot.range.start);
        let (mut output, mut offset) = (String::new(), splice.range.start);
        for (slot, mut content) in lines {
            if let (SlotRole::NextLine { line_break }, "") = (&slot.role, &*content.text) {
                output += &splice.source[offset..line_break.start];
                offset = line_break.end;
            }
            output += &splice.source[offset..slot.range.start];
            insert_pinned_tags(&mut content, &slot.pinned_tags);
            output += &splice.format_passage(&content, |text, output| self.dialect.escape_text(text, output));
            offset = slot.range.end;
        }
        output += &splice.source[offset..splice.range.end];
        output
    }
}

impl BlockSyntax {
    /// Returns `translation` as one trimmed line, without the markup that the model generated.
    fn sanitize_translation(&self, translation: &Passage, source: &Passage) -> Passage {
        let passage = self.dialect.remove_markup(translation.clone(), &source.text);
        let (length, end) = (passage.text.len(), passage.text.trim_end().len());
        let start = end - passage.text[..end].trim_start().len();
        passage.apply_edits(&[(0..start, ""), (end..length, "")]).0
    }

    /// Returns the content of each of `slots`, the lines of `source`, in `document`.
    fn fill_slots(&self, document: &str, slots: &[Slot], source: &Passage, translation: &Passage) -> Vec<Passage> {
        let cues: Vec<_> = slots.chunk_by(|_, next| matches!(next.role, SlotRole::NextLine { .. })).collect();
        let is_exact = source.text.width() == translation.text.width();
        // The lines of the source are separated by spaces, unless its script has none.
        let space_width = usize::from(source.text.width() > slots.iter().map(|slot| slot.width).sum());
        let source_columns =
            accumulate_columns(cues.iter().map(|lines| measure_lines(lines, space_width)), space_width);
        let target_columns =
            if cues.len() > 1 { project_columns(&source_columns, source, translation) } else { Vec::new() };
        let parts = divide_text(translation, 0..translation.text.len(), &target_columns, is_exact);
        let (mut contents, mut reader) = (Vec::new(), PartReader::new(translation));
        let mut previous_index = None;
        for (cue_index, lines) in cues.iter().enumerate() {
            // With fewer words than cues, a word stays on screen for several cues.
            let part_index = cue_index * parts.len() / cues.len();
            let part = parts[part_index].clone();
            if previous_index.replace(part_index) == Some(part_index) {
                contents.push(Passage::from_text(&translation.text[part]));
                contents.extend(lines[1..].iter().map(|_| Passage::default()));
                continue;
            }
            let ranges = wrap_cue(translation, part, lines, space_width, is_exact);
            for (line_index, slot) in lines.iter().enumerate() {
                let Some(range) = ranges.get(line_index) else {
                    contents.push(Passage::default());
                    continue;
                };
                // A pair may span a line break, but neither the end of a cue nor the tags at the edges of a line.
                let next_slot = lines.get(line_index + 1).filter(|_| line_index + 1 < ranges.len());
                let is_open_ended = next_slot.is_some_and(|next| {
                    let SlotRole::NextLine { line_break } = &next.role else { return false };
                    let edges = [slot.range.end..line_break.start, line_break.end..next.range.start];
                    edges.into_iter().all(|edge| !document[edge].contains(['<', '{']))
                });
                let end = ranges.get(lines.len()).map_or(range.end, |added_line| added_line.end);
                let mut content = reader.read_part(range.start..end, is_open_ended);
                if let Some(added_line) = ranges.get(lines.len()) {
                    let spaces = range.len()..added_line.start - range.start;
                    content = content.apply_edits(&[(spaces, if self.uses_crlf { "\r\n" } else { "\n" })]).0;
                }
                contents.push(content);
            }
        }
        contents
    }
}

fn measure_lines(lines: &[Slot], space_width: usize) -> usize {
    lines.iter().map(|slot| slot.width + space_width).sum::<usize>() - space_width
}

/// The column at which each of `widths` but the last ends.
fn accumulate_columns(widths: impl Iterator<Item = usize>, space_width: usize) -> Vec<usize> {
    let ends = widths.scan(0, |start, width| Some(std::mem::replace(start, *start + width + space_width) + width));
    let mut columns: Vec<_> = ends.collect();
    columns.pop();
    columns
}

/// Divides `part` of `translation` into at most as many ranges as there are `lines`, or a single long line into two.
fn wrap_cue(
    translation: &Passage,
    part: Range<usize>,
    lines: &[Slot],
    space_width: usize,
    is_exact: bool,
) -> Vec<Range<usize>> {
    let width = translation.text[part.clone()].width();
    let scale = width as f32 / measure_lines(lines, space_width).max(1) as f32;
    let max_width = lines.iter().map(|slot| slot.width).max().unwrap_or(0);
    let is_too_wide = max_width <= MAX_LINE_WIDTH && (max_width as f32 * scale).round() > MAX_LINE_WIDTH as f32;
    let target_columns: Vec<_> = if is_too_wide {
        let count = lines.len() + usize::from(matches!(lines[0].role, SlotRole::FirstLine { can_wrap: true }));
        list_even_columns(width, count)
    } else {
        let columns = accumulate_columns(lines.iter().map(|slot| slot.width), space_width);
        columns.into_iter().map(|column| column as f32 * scale).collect()
    };
    // If a break at a clause leaves a line too wide, the nearest one is better.
    let ranges = divide_text(translation, part.clone(), &target_columns, is_exact);
    let measure_widest =
        |ranges: &[Range<usize>]| ranges.iter().map(|range| translation.text[range.clone()].width()).max();
    if max_width > MAX_LINE_WIDTH || measure_widest(&ranges) <= Some(MAX_LINE_WIDTH) {
        return ranges;
    }
    let balanced = divide_evenly(translation, part, ranges.len());
    if measure_widest(&balanced) < measure_widest(&ranges) { balanced } else { ranges }
}

fn insert_pinned_tags(content: &mut Passage, tags: &[PinnedTag]) {
    if tags.is_empty() {
        return;
    }
    let (text, mut min_offset) = (&content.text, 0);
    let (word_ends, word_starts): (Vec<_>, Vec<_>) =
        find_line_breaks(text).map(|line_break| (line_break.spaces.start, line_break.spaces.end)).unzip();
    let characters: Vec<_> = text.grapheme_indices(true).skip(1).map(|(offset, _)| offset).collect();
    for tag in tags {
        let offsets = match tag.anchor {
            TagAnchor::WordStart => &word_starts,
            TagAnchor::WordEnd => &word_ends,
            TagAnchor::Character => &characters,
        };
        let target = (tag.fraction * text.len() as f32).round() as usize;
        let index = offsets.partition_point(|&offset| offset < target);
        let neighbors = offsets[index.saturating_sub(1)..].iter().take(2).copied();
        min_offset = neighbors.min_by_key(|offset| offset.abs_diff(target)).unwrap_or(text.len()).max(min_offset);
        content.markers.push(Marker { offset: min_offset, kind: MarkerKind::Barrier, markup: tag.range.clone() });
    }
    content.markers.sort_by_key(|marker| marker.offset);
}
