//! Writes the translation of a paragraph or a heading.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use unicode_width::UnicodeWidthStr;

use super::line::{find_marker, measure_columns};
use crate::formats::line_breaks::{LineBreak, find_line_breaks};
use crate::splice::{Splice, Syntax};

/// The text of a line has at least this many columns, however long its prefix is.
const MIN_TEXT_WIDTH: usize = 10;
/// A line ends at a space rather than inside a Thai word, if that space is within this many columns of the margin.
const MAX_SPACE_DISTANCE: usize = 16;
/// No list marker is longer than this, with its first space.
const MAX_MARKER_BYTES: usize = 24;

#[derive(Serialize, Deserialize)]
pub(super) enum WrappedSyntax {
    /// `prefix` starts each line after the first.
    Paragraph { first_column: usize, prefix: String, width: usize, is_crlf: bool },
    /// Its rules grow and shrink with its title.
    Heading { overline: Option<Range<usize>>, title: Range<usize>, underline: Range<usize> },
}

impl Syntax for WrappedSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let text = splice.translation().text.replace(['\n', '\r'], " ");
        let (text, source) = (text.trim(), splice.source);
        match self {
            Self::Paragraph { first_column, prefix, width, is_crlf } => {
                let line_start = [if *is_crlf { "\r\n" } else { "\n" }, prefix].concat();
                let get_text_width = |column: usize| width.saturating_sub(column).max(MIN_TEXT_WIDTH).max(column / 2);
                wrap_text(text, [*first_column, measure_columns(prefix)].map(get_text_width), &line_start)
            }
            Self::Heading { overline, title, underline } => {
                let length = (underline.len() + text.width()).saturating_sub(source[title.clone()].width()).max(3);
                let rule = source[underline.start..=underline.start].repeat(length);
                let above = overline.as_ref().map_or(["", ""], |overline| [&rule, &source[overline.end..title.start]]);
                [above[0], above[1], text, &source[title.end..underline.start], &rule].concat()
            }
        }
    }
}

/// Fills lines greedily. `widths` has the columns of the first line and of the others, which follow `line_start`.
fn wrap_text(text: &str, widths: [usize; 2], line_start: &str) -> String {
    let is_allowed = |line_break: &LineBreak| {
        let rest = &text[line_break.spaces.end..];
        // At the start of a line, these would be read as a list item, a quotation, a command or a signature.
        !rest.starts_with(['>', '|', '$'])
            && !rest.starts_with("--")
            && !rest.starts_with("```")
            && find_marker(&rest[..rest.floor_char_boundary(MAX_MARKER_BYTES)]).is_empty()
    };
    let text_end = LineBreak { spaces: text.len()..text.len(), is_last_resort: false };
    let (mut output, mut width, mut start) = (String::new(), widths[0], 0);
    // The last break of the line so far and the last one between words, each with the column after it.
    let (mut last_break, mut last_word_break) = (None::<(Range<usize>, usize)>, None::<(Range<usize>, usize)>);
    let (mut column, mut offset) = (0, 0);
    for LineBreak { spaces, is_last_resort } in find_line_breaks(text).filter(is_allowed).chain([text_end]) {
        column += text.get(offset..spaces.start).map_or(0, str::width);
        if column > width
            && let Some(nearest) = last_break.take()
        {
            let (line_end, end_column) = last_word_break
                .take()
                .filter(|(_, column)| nearest.1 - column <= MAX_SPACE_DISTANCE)
                .unwrap_or(nearest);
            output.extend([&text[start..line_end.start], line_start]);
            (start, width, column) = (line_end.end, widths[1], column - end_column);
        }
        (offset, column) = (spaces.end, column + spaces.len());
        last_break = Some((spaces, column));
        if !is_last_resort {
            last_word_break.clone_from(&last_break);
        }
    }
    output + &text[start..]
}
