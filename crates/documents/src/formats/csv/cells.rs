//! Finds the delimiter of a table and the byte range of each cell.
//!
//! The `csv` crate reports neither the range of a field nor an unclosed quote.

use std::borrow::Cow;
use std::ops::Range;

use tolka_text::DocumentError;

/// In ascending order of preference. A comma is the most likely to occur in a cell.
const DELIMITERS: [u8; 3] = *b",;\t";
/// The delimiter and the header are found within this many rows and cells.
const MAX_SAMPLE_ROWS: usize = 50;
const MAX_SAMPLE_CELLS: usize = 20_000;

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub source: &'a str,
    /// The offset of the first row, after a byte order mark and a `sep=` line.
    start: usize,
    /// `None` for a single column.
    pub delimiter: Option<u8>,
}

pub(super) struct Cell {
    /// It includes the quotes and the spaces around them.
    pub range: Range<usize>,
    pub is_quoted: bool,
    /// From 0. Blank lines count as rows.
    pub row: usize,
    pub column: usize,
}

impl Cell {
    pub fn decode<'a>(&self, source: &'a str) -> Cow<'a, str> {
        let text = &source[self.range.clone()];
        if !self.is_quoted {
            return text.into();
        }
        let text = text.trim_matches(' ');
        let text = &text[1..text.len() - 1];
        if text.contains('"') { text.replace("\"\"", "\"").into() } else { text.into() }
    }
}

impl<'a> Table<'a> {
    /// Takes the delimiter from Excel's `sep=` line, or else the one that gives the most rows the same length.
    pub fn detect(source: &'a str) -> Self {
        let body = source.trim_start_matches('\u{FEFF}');
        let (first_line, rest) = body.split_once('\n').unwrap_or((body, ""));
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter @ ..0x80, padding @ ..] =
            first_line.trim_end_matches('\r').trim_matches('"').as_bytes()
            && padding.iter().all(|byte| byte == delimiter)
            && *delimiter != b'"'
        {
            return Self { source, start: source.len() - rest.len(), delimiter: Some(*delimiter) };
        }
        let single_column = Self { source, start: source.len() - body.len(), delimiter: None };
        let candidates = DELIMITERS.map(|delimiter| Self { delimiter: Some(delimiter), ..single_column });
        let scored = candidates.into_iter().filter_map(|table| Some((table.score_delimiter()?, table)));
        scored.max_by_key(|&(score, _)| score).map_or(single_column, |(_, table)| table)
    }

    /// The number of rows with the most frequent length above 1, less those with a quoted cell that it splits.
    fn score_delimiter(self) -> Option<usize> {
        let (mut lengths, mut misquoted_count) = (Vec::new(), 0);
        for cell in self.iter_sample_cells() {
            lengths.resize(cell.row + 1, 0);
            lengths[cell.row] += 1;
            let text = self.source[cell.range].trim_matches(' ');
            misquoted_count += usize::from(!cell.is_quoted && text.starts_with('"'));
        }
        let (_, row_count) = find_mode(lengths.into_iter().filter(|&length| length > 1))?;
        Some(row_count.saturating_sub(misquoted_count))
    }

    pub fn into_single_column(self) -> Self {
        Self { delimiter: None, ..self }
    }

    /// Iterates over the cells of the first rows, up to any error.
    pub fn iter_sample_cells(self) -> impl Iterator<Item = Cell> {
        self.iter_cells().map_while(Result::ok).take(MAX_SAMPLE_CELLS).take_while(|cell| cell.row < MAX_SAMPLE_ROWS)
    }

    pub fn iter_cells(self) -> impl Iterator<Item = Result<Cell, DocumentError>> {
        let mut position = Some((self.start, 0, 0));
        std::iter::from_fn(move || {
            let (start, row, column) =
                position.take().filter(|&(start, _, column)| start < self.source.len() || column > 0)?;
            let (end, is_quoted) = match self.find_cell_end(start) {
                Ok(found) => found,
                Err(error) => return Some(Err(error)),
            };
            position = match self.source.as_bytes().get(end) {
                Some(b'\n' | b'\r') => self.source[end..].find('\n').map(|length| (end + length + 1, row + 1, 0)),
                Some(_) => Some((end + 1, row, column + 1)),
                None => None,
            };
            Some(Ok(Cell { range: start..end, is_quoted, row, column }))
        })
    }

    /// Returns the end offset of the cell at `start`, and whether it is quoted.
    fn find_cell_end(self, start: usize) -> Result<(usize, bool), DocumentError> {
        let bytes = self.source.as_bytes();
        let find_unquoted_end = |offset: usize| {
            let length = bytes[offset..].iter().position(|&byte| byte == b'\n' || Some(byte) == self.delimiter);
            let end = length.map_or(bytes.len(), |length| offset + length);
            let is_line_end = bytes.get(end).is_none_or(|&byte| byte == b'\n');
            if is_line_end { offset + self.source[offset..end].trim_end_matches('\r').len() } else { end }
        };
        let unquoted_end = find_unquoted_end(start);
        let Some(rest) = self.source[start..unquoted_end].trim_start_matches(' ').strip_prefix('"') else {
            return Ok((unquoted_end, false));
        };
        let content_start = unquoted_end - rest.len();
        let mut offset = content_start;
        while let Some(length) = self.source[offset..].find('"') {
            offset += length + 1;
            if bytes.get(offset) == Some(&b'"') {
                offset += 1;
                continue;
            }
            let end = find_unquoted_end(offset);
            if bytes[offset..end].iter().all(|&byte| byte == b' ') {
                return Ok((end, true));
            }
            // Text that starts with a quotation is often written without CSV's quoting.
            if !bytes[content_start..offset].contains(&b'\n') {
                return Ok((end, false));
            }
            break;
        }
        Err(DocumentError::at_offset(self.source, start, "a cell starts with a quote that is not closed"))
    }
}

/// The most frequent of `values`, or the greatest of several, and its frequency.
pub(super) fn find_mode(values: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).max_by_key(|&(_, count)| count)
}
