//! Splits a line into its quote prefix, indentation, list marker and text, and recognizes lines that are not prose.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use tolka_text::{find_line_ranges, has_letters};
use unicode_width::UnicodeWidthStr;

use crate::formats::line_breaks::ends_sentence;

const TAB_WIDTH: usize = 8;
/// The lines after an email's signature separator that are copied.
const MAX_SIGNATURE_LINES: usize = 12;
const MIN_UNDERLINE_LENGTH: usize = 3;
const UNDERLINE_CHARACTERS: &str = "=-~^*+#_\"'.:";

/// A bullet or a number with an optional check box, or the signs before a heading, and the spaces after them.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"(?:[0-9]{1,3}(?:\.[0-9]{1,3})*|[a-z]|[ivx]{2,4})";
    let pattern = format!(
        r"^(?:[-*+•‣◦▪–o]|#{{1,6}}|{number}[.)]|\({number}\)|[A-Z][.)]|\[[0-9]{{1,3}}\])[ \t]+(?:\[[ xX]\] +)?"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Clone)]
pub(super) struct Line<'a> {
    /// The quotation marks and the indentation.
    pub prefix: &'a str,
    pub marker: &'a str,
    /// The rest of the line, without trailing white space.
    pub text: &'a str,
    /// The whole line, without trailing white space.
    content: &'a str,
    /// The source offset of `text`.
    pub offset: usize,
    pub quote_depth: usize,
    /// The columns of white space after the quotation marks and their space.
    pub indent: usize,
    pub text_column: usize,
    pub width: usize,
    /// Whether it has letters, and is not in a table, a code block or a signature.
    pub is_prose: bool,
}

impl<'a> Line<'a> {
    fn parse(source: &'a str, range: Range<usize>) -> Self {
        let content = source[range.clone()].trim_end();
        let is_prompt = content.trim_start().starts_with(">>> ") && content.contains(['(', '=']);
        let rest = content.trim_start_matches(|c: char| c.is_whitespace() || c == '>' && !is_prompt);
        let prefix = &content[..content.len() - rest.len()];
        let is_word = |marker: &str| marker.starts_with("o ") && prefix.is_empty() && !marker.ends_with("  ");
        let marker = Some(find_marker(rest)).filter(|marker| !is_word(marker)).unwrap_or_default();
        let (text, text_start) = (&rest[marker.len()..], prefix.len() + marker.len());
        let indentation = prefix.rsplit_once('>').map_or(prefix, |(_, rest)| rest.strip_prefix(' ').unwrap_or(rest));
        Self {
            prefix,
            marker,
            text,
            content,
            offset: range.start + text_start,
            quote_depth: prefix.matches('>').count(),
            indent: measure_columns(indentation),
            text_column: measure_columns(&content[..text_start]),
            width: measure_columns(content),
            is_prose: has_letters(text) && !is_prompt && !text.starts_with("$ ") && !text.starts_with("./"),
        }
    }

    pub fn get_text_with_marker(&self) -> &'a str {
        &self.content[self.prefix.len()..]
    }

    pub fn get_text_range(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }

    /// The prefix that aligns a further line with `text`.
    pub fn build_hanging_prefix(&self) -> String {
        self.prefix.to_owned() + &" ".repeat(self.text_column - measure_columns(self.prefix))
    }

    pub fn is_underline_of(&self, title: &Line<'_>) -> bool {
        let is_repeated = |first: char| UNDERLINE_CHARACTERS.contains(first) && self.text.chars().all(|c| c == first);
        self.text.len() >= MIN_UNDERLINE_LENGTH
            && self.marker.is_empty()
            && self.quote_depth == title.quote_depth
            && self.text.chars().next().is_some_and(is_repeated)
            && self.width.abs_diff(title.width) <= 2
    }

    /// Whether it starts with the name of a header field, such as `Subject:`.
    pub fn is_field(&self) -> bool {
        self.text.split_once(": ").is_some_and(|(name, _)| name.starts_with(char::is_uppercase) && !name.contains(' '))
    }

    /// Whether it has the rules, the dot leaders or the column gaps of a table.
    fn is_table_row(&self) -> bool {
        let mut gaps = self.text.match_indices("   ");
        self.text.contains(|c| matches!(c, '\t' | '\u{2500}'..='\u{257F}'))
            || self.text.contains(" | ")
            || self.text.starts_with('|')
            || self.text.contains(".....")
            || self.text.contains(". . . . .")
            || gaps.any(|(offset, _)| {
                !ends_sentence(&self.text[self.text.floor_char_boundary(offset.saturating_sub(8))..offset])
            })
    }

    /// Whether it has a gap of two spaces, which is a column gap only next to a row of a table.
    fn has_narrow_gap(&self) -> bool {
        self.text.rsplit("  ").skip(1).any(|cell| !ends_sentence(cell))
    }
}

/// The list marker at the start of `text`, which may be empty.
pub(super) fn find_marker(text: &str) -> &str {
    MARKER.find(text).map_or("", |marker| marker.as_str())
}

pub(super) fn measure_columns(text: &str) -> usize {
    let mut cells = text.split('\t');
    let first_width = cells.next().map_or(0, str::width);
    cells.fold(first_width, |column, cell| (column / TAB_WIDTH + 1) * TAB_WIDTH + cell.width())
}

/// Lines that are copied, whatever they contain.
enum VerbatimBlock {
    /// It ends with a line that starts with this.
    Delimited(&'static str),
    Signature {
        quote_depth: usize,
        remaining_lines: usize,
        ends_at_blank_line: bool,
    },
}

pub(super) fn iter_lines(source: &str) -> impl Iterator<Item = Line<'_>> {
    let mut lines = find_line_ranges(source).map(|range| (Line::parse(source, range.clone()), range)).peekable();
    let (mut block, mut follows_table_row) = (None, false);
    std::iter::from_fn(move || {
        let (mut line, range) = lines.next()?;
        let precedes_table_row = lines.peek().is_some_and(|(next, _)| next.is_table_row());
        follows_table_row = line.is_table_row()
            || follows_table_row && precedes_table_row && !line.text.is_empty()
            || (follows_table_row || precedes_table_row) && line.has_narrow_gap();
        block.take_if(|block| match *block {
            VerbatimBlock::Signature { quote_depth, remaining_lines, ends_at_blank_line } => {
                quote_depth != line.quote_depth || remaining_lines == 0 || ends_at_blank_line && line.text.is_empty()
            }
            VerbatimBlock::Delimited(_) => false,
        });
        line.is_prose &= !follows_table_row && block.is_none();
        match &mut block {
            Some(VerbatimBlock::Delimited(end)) if line.text.starts_with(*end) => block = None,
            Some(VerbatimBlock::Delimited(_)) => {}
            Some(VerbatimBlock::Signature { remaining_lines, .. }) => *remaining_lines -= 1,
            None if line.text == "--" => {
                let (quote_depth, ends_at_blank_line) = (line.quote_depth, !source[range].ends_with(' '));
                block = Some(VerbatimBlock::Signature {
                    quote_depth,
                    remaining_lines: MAX_SIGNATURE_LINES,
                    ends_at_blank_line,
                });
            }
            None if line.text.starts_with("-----BEGIN ") => {
                line.is_prose = false;
                block = (!line.text.contains("SIGNED MESSAGE")).then_some(VerbatimBlock::Delimited("-----END "));
            }
            None if line.text.strip_prefix("```").is_some_and(|language| !language.contains('`')) => {
                line.is_prose = false;
                block = Some(VerbatimBlock::Delimited("```"));
            }
            None => {}
        }
        Some(line)
    })
}
