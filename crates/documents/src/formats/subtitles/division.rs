//! Divides a translation into consecutive parts, in proportion to the parts of its source.

use std::ops::Range;

use tolka_text::{Marker, MarkerKind, Passage};
use unicode_width::UnicodeWidthStr;

use crate::formats::line_breaks::{ends_clause, ends_sentence, find_line_breaks};

// The cost of a break is its distance from the proportional position, as a fraction of the shorter adjacent part, plus
// one of these.
const SENTENCE_END_COST: f32 = -0.6;
const CLAUSE_END_COST: f32 = -0.45;
/// A short word is usually an article or a preposition, which belongs to the word after it.
const SHORT_WORD_COST: f32 = 0.15;
const INSIDE_PAIR_COST: f32 = 0.3;
const INSIDE_WORD_COST: f32 = 0.6;
const MAX_SHORT_WORD_LETTERS: usize = 3;

/// A position at which a text can be divided.
struct Boundary {
    spaces: Range<usize>,
    /// The width of the text before it.
    column: usize,
    cost: f32,
    ends_sentence: bool,
}

/// Lists the boundaries in `range` of `passage` that have a letter or a digit on each side.
fn list_boundaries(passage: &Passage, range: Range<usize>) -> Vec<Boundary> {
    let text = &passage.text[range.clone()];
    let last_letter_offset = text.rfind(char::is_alphanumeric).unwrap_or(0);
    let (mut boundaries, mut word_start, mut column) = (Vec::<Boundary>::new(), 0, 0);
    let (mut markers, mut depth, mut has_letter) = (passage.markers.iter().peekable(), 0, false);
    for line_break in find_line_breaks(text).take_while(|line_break| line_break.spaces.end <= last_letter_offset) {
        let word = text.get(word_start..line_break.spaces.start).unwrap_or_default();
        let spaces = range.start + line_break.spaces.start..range.start + line_break.spaces.end;
        while let Some(marker) =
            markers.next_if(|marker| marker.offset < spaces.end + usize::from(marker.kind == MarkerKind::Close))
        {
            depth += i32::from(marker.kind == MarkerKind::Open) - i32::from(marker.kind == MarkerKind::Close);
        }
        let is_short = word.is_ascii() && word.len() <= MAX_SHORT_WORD_LETTERS && !spaces.is_empty();
        let cost = match word {
            _ if line_break.is_last_resort => INSIDE_WORD_COST,
            _ if is_abbreviation(word) => INSIDE_PAIR_COST,
            _ if ends_sentence(word) => SENTENCE_END_COST,
            _ if ends_clause(word) => CLAUSE_END_COST,
            _ if is_short => SHORT_WORD_COST,
            _ => 0.0,
        };
        column += word.width();
        // A dash or an emoji between two spaces goes with the text before it.
        if !word.contains(char::is_alphanumeric) {
            boundaries.pop();
        }
        has_letter |= word.contains(char::is_alphanumeric);
        if has_letter {
            let (ends_sentence, cost) =
                (cost == SENTENCE_END_COST, cost + if depth > 0 { INSIDE_PAIR_COST } else { 0.0 });
            boundaries.push(Boundary { spaces: spaces.clone(), column, cost, ends_sentence });
        }
        (word_start, column) = (line_break.spaces.end, column + spaces.len());
    }
    boundaries
}

/// Whether `word` is an initial, an ordinal number or a title, whose period does not end a sentence.
fn is_abbreviation(word: &str) -> bool {
    word.strip_suffix('.').is_some_and(|stem| {
        stem.is_ascii() && (1..=2).contains(&stem.len()) && !stem.starts_with(char::is_lowercase) || stem == "Mrs"
    })
}

/// Maps `columns` of `source` to columns of `translation`, sentence by sentence if both have the same number of them.
pub(super) fn project_columns(columns: &[usize], source: &Passage, translation: &Passage) -> Vec<f32> {
    let [mut source_ends, mut target_ends] = [source, translation].map(|passage| {
        let boundaries = list_boundaries(passage, 0..passage.text.len());
        let ends = boundaries.iter().filter(|boundary| boundary.ends_sentence).map(|boundary| boundary.column);
        Vec::from_iter([0].into_iter().chain(ends).chain([passage.text.width()]))
    });
    if source_ends.len() != target_ends.len() {
        for ends in [&mut source_ends, &mut target_ends] {
            ends.drain(1..ends.len() - 1);
        }
    }
    let project_column = |&column: &usize| {
        let index = source_ends.partition_point(|&end| end < column).clamp(1, source_ends.len() - 1);
        let [(source_start, source_width), (target_start, target_width)] = [&source_ends, &target_ends]
            .map(|ends| (ends[index - 1] as f32, ends[index] as f32 - ends[index - 1] as f32));
        target_start + (column as f32 - source_start) * target_width / source_width.max(1.0)
    };
    columns.iter().map(project_column).collect()
}

/// Divides `range` of `passage` near each of `target_columns`. It returns fewer parts if the text has too few words.
///
/// If `is_exact`, a boundary at a target column is always chosen.
pub(super) fn divide_text(
    passage: &Passage,
    range: Range<usize>,
    target_columns: &[f32],
    is_exact: bool,
) -> Vec<Range<usize>> {
    select_parts(
        passage,
        range,
        target_columns,
        |boundary, distance| if is_exact && distance < 0.5 { f32::MIN } else { boundary.cost },
    )
}

/// Divides `range` of `passage` into at most `part_count` parts of equal width, regardless of its clauses.
pub(super) fn divide_evenly(passage: &Passage, range: Range<usize>, part_count: usize) -> Vec<Range<usize>> {
    let target_columns = list_even_columns(passage.text[range.clone()].width(), part_count);
    select_parts(passage, range, &target_columns, |_, _| 0.0)
}

/// The columns that divide `width` into `part_count` equal parts.
pub(super) fn list_even_columns(width: usize, part_count: usize) -> Vec<f32> {
    (1..part_count).map(|index| (width * index) as f32 / part_count as f32).collect()
}

/// `get_cost` takes a boundary and its distance from the target column.
fn select_parts(
    passage: &Passage,
    range: Range<usize>,
    target_columns: &[f32],
    get_cost: impl Fn(&Boundary, f32) -> f32,
) -> Vec<Range<usize>> {
    if target_columns.is_empty() {
        return vec![range];
    }
    let (boundaries, width) = (list_boundaries(passage, range.clone()), passage.text[range.clone()].width());
    let count = target_columns.len().min(boundaries.len());
    let (mut parts, mut start, mut first_index) = (Vec::new(), range.start, 0);
    for (part_index, &target) in target_columns[..count].iter().enumerate() {
        let previous_target = part_index.checked_sub(1).map_or(0.0, |previous| target_columns[previous]);
        let next_target = target_columns.get(part_index + 1).copied().unwrap_or(width as f32);
        let scale = (target - previous_target).min(next_target - target).max(1.0);
        let compute_cost = |index: usize| {
            let distance = (boundaries[index].column as f32 - target).abs();
            distance / scale + get_cost(&boundaries[index], distance)
        };
        // Each later part needs a boundary of its own.
        let candidates = first_index..=boundaries.len() - (count - part_index);
        let index = candidates.min_by(|&a, &b| compute_cost(a).total_cmp(&compute_cost(b))).unwrap_or(first_index);
        parts.push(start..boundaries[index].spaces.start);
        (start, first_index) = (boundaries[index].spaces.end, index + 1);
    }
    parts.push(start..range.end);
    parts
}

/// Cuts a passage into consecutive parts, each with balanced pairs.
pub(super) struct PartReader<'a> {
    passage: &'a Passage,
    marker_index: usize,
    /// The opening and the closing marker of each pair that is open.
    open_pairs: Vec<[&'a Marker; 2]>,
    /// Whether the previous part left `open_pairs` open.
    is_open_ended: bool,
}

impl<'a> PartReader<'a> {
    pub fn new(passage: &'a Passage) -> Self {
        Self { passage, marker_index: 0, open_pairs: Vec::new(), is_open_ended: false }
    }

    /// Returns `range` of the passage. Unless `is_open_ended`, a pair that continues is closed, and reopened later.
    pub fn read_part(&mut self, range: Range<usize>, is_open_ended: bool) -> Passage {
        let Passage { text, markers, .. } = self.passage;
        let mut part = Passage::from_text(&text[range.clone()]);
        let move_marker = |marker: &Marker| Marker {
            offset: marker.offset.clamp(range.start, range.end) - range.start,
            ..marker.clone()
        };
        if !std::mem::replace(&mut self.is_open_ended, is_open_ended) {
            part.markers.extend(self.open_pairs.iter().map(|[opening, _]| move_marker(opening)));
        }
        let spaces_end = text.len() - text[range.end..].trim_start_matches(' ').len();
        let is_in_part = |marker: &&Marker| match marker.kind {
            _ if range.end == text.len() => true,
            MarkerKind::Close => marker.offset <= spaces_end,
            MarkerKind::Open => marker.offset < range.end,
            _ => marker.offset < spaces_end,
        };
        while let Some(marker) = markers.get(self.marker_index).filter(is_in_part) {
            self.marker_index += 1;
            part.markers.push(move_marker(marker));
            if marker.kind == MarkerKind::Open {
                self.open_pairs
                    .extend(find_closing_marker(&markers[self.marker_index..]).map(|closing| [marker, closing]));
            }
            self.open_pairs.pop_if(|[_, closing]| std::ptr::eq(*closing, marker));
        }
        if !is_open_ended {
            part.markers.extend(self.open_pairs.iter().rev().map(|[_, closing]| move_marker(closing)));
        }
        part
    }
}

/// Finds the marker that closes the pair which is open before `markers`.
fn find_closing_marker(markers: &[Marker]) -> Option<&Marker> {
    let mut depth = 1;
    markers.iter().find(|marker| {
        depth += i32::from(marker.kind == MarkerKind::Open) - i32::from(marker.kind == MarkerKind::Close);
        depth == 0
    })
}
