//! Keeps a translation inside spans if its source is. Impress, Google Docs and other editors put every run of text in a
//! span that has its font, so a word or a space between two spans would get the default font.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use tolka_text::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};

use crate::builder::is_ordinal_suffix;

/// The text between two consecutive markers of a passage, or between a marker and an end of the passage.
struct TextRun<'a> {
    /// It excludes the character that stands for the preceding marker, and the white space at the ends of the passage.
    range: Range<usize>,
    /// The start tag of the outermost span that contains it.
    start_tag: Option<&'a str>,
}

/// Returns `translation` with each gap between its spans added to the adjacent span whose start tag formats more of
/// `passage`. Nothing changes if `passage` has text outside spans too. `document` has the markup of the markers.
pub(crate) fn fill_span_gaps<'a>(document: &str, passage: &Passage, translation: &'a Passage) -> Cow<'a, Passage> {
    let mut byte_counts = HashMap::<_, usize>::new();
    for TextRun { range, start_tag } in list_text_runs(document, passage) {
        match start_tag {
            Some(start_tag) => *byte_counts.entry(start_tag).or_default() += range.len(),
            None if range.is_empty() || is_ordinal_suffix(&passage.text[..range.start], &passage.text[range]) => {}
            None => return Cow::Borrowed(translation),
        }
    }
    let (runs, mut output) = (list_text_runs(document, translation), Cow::Borrowed(translation));
    let get_byte_count = |index: usize| byte_counts.get(runs.get(index)?.start_tag?);
    // The run at `index` is between the markers at `index - 1` and `index`.
    for (index, run) in runs.iter().enumerate().filter(|(_, run)| run.start_tag.is_none() && !run.range.is_empty()) {
        let (previous_count, next_count) = (index.checked_sub(1).and_then(get_byte_count), get_byte_count(index + 1));
        if next_count > previous_count {
            output.to_mut().markers[index].offset = run.range.start;
        } else if previous_count.is_some() {
            output.to_mut().markers[index - 1].offset = run.range.end;
        }
    }
    output
}

/// Lists the run before each marker of `passage`, and the run after the last one.
fn list_text_runs<'a>(document: &'a str, passage: &Passage) -> Vec<TextRun<'a>> {
    let text = &passage.text;
    let content_range = text.len() - text.trim_start().len()..text.trim_end().len();
    let (mut runs, mut open_spans, mut start) = (Vec::new(), Vec::new(), 0);
    for marker in passage.markers.iter().map(Some).chain([None]) {
        let end = marker.map_or(text.len(), |marker| marker.offset);
        let range_start = start.max(content_range.start).min(end);
        let range = range_start..end.min(content_range.end).max(range_start);
        runs.push(TextRun { range, start_tag: open_spans.last().copied().flatten() });
        let Some(Marker { kind, markup, .. }) = marker else { break };
        start = end;
        match kind {
            MarkerKind::Open => {
                let start_tag = Some(&document[markup.clone()]).filter(|tag| is_span(tag));
                open_spans.push(open_spans.last().copied().flatten().or(start_tag));
            }
            MarkerKind::Close => drop(open_spans.pop()),
            MarkerKind::Object | MarkerKind::LineBreak => {
                let character = text[end..].chars().next().filter(|&c| matches!(c, ' ' | '\n' | OBJECT_REPLACEMENT));
                start += character.map_or(0, char::len_utf8);
            }
            _ => {}
        }
    }
    runs
}

fn is_span(start_tag: &str) -> bool {
    let qualified_name = start_tag.split(|c: char| c == '>' || c.is_ascii_whitespace()).next();
    qualified_name.and_then(|name| name.rsplit(['<', ':']).next()).is_some_and(|name| name.eq_ignore_ascii_case("span"))
}
