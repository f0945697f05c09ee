//! A scalar of the source, and the passage that it gives.

use std::borrow::Cow;
use std::ops::Range;

use granit_parser::{Event, ScalarStyle, Span};
use tolka_text::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};

use super::syntax::{ScalarSyntax, Style, is_typed_plain};
use crate::storage::PassageStore;

/// A sentence continues across at most this many line breaks of one block scalar. Each is a marker.
const MAX_SOFT_BREAKS: usize = 1000;
/// A shorter line of a block scalar is taken to be an item or an address line, and not part of a wrapped sentence.
const MIN_WRAPPED_LINE_WORDS: usize = 3;
/// A lowercase word up to this length, such as `the` or `with`, is assumed not to end a sentence.
const MAX_FUNCTION_WORD_BYTES: usize = 4;
/// A scalar whose lines are all shorter is wrapped at this many characters.
const MIN_WRAP_WIDTH: usize = 20;

/// A scalar or an alias.
#[derive(Clone)]
pub(super) struct Scalar<'source> {
    /// For a block scalar, without the line breaks at its edges. For an alias, it is empty.
    pub value: Cow<'source, str>,
    /// It includes the quotes. For a block scalar, it excludes the header and the white space around the lines.
    pub range: Range<usize>,
    pub column: usize,
    pub syntax: ScalarSyntax,
    /// Whether it has an anchor or a tag.
    pub has_properties: bool,
    pub is_string: bool,
    /// Whether it is translated.
    pub is_text: bool,
}

impl<'source> Scalar<'source> {
    pub fn new(
        source: &str,
        event: Event<'source>,
        span: &Span,
        mut range: Range<usize>,
        is_flow: bool,
        is_crlf: bool,
    ) -> Self {
        let mut syntax = ScalarSyntax { is_flow, is_crlf, ..ScalarSyntax::default() };
        let column = span.start.col();
        let Event::Scalar { mut value, style, anchor_id, tag, .. } = event else {
            let value = Cow::Borrowed("");
            return Self { value, range, column, syntax, has_properties: false, is_string: false, is_text: false };
        };
        syntax.style = match style {
            ScalarStyle::Plain { .. } => Style::Plain,
            ScalarStyle::SingleQuoted { .. } => Style::SingleQuoted,
            ScalarStyle::Literal { .. } => Style::Literal,
            ScalarStyle::Folded { .. } => Style::Folded,
            _ => Style::DoubleQuoted,
        };
        let is_block = matches!(syntax.style, Style::Literal | Style::Folded);
        if is_block {
            range.end = range.start + source[range.clone()].trim_ascii_end().len();
            value = value.trim_start_matches('\n').trim_ascii_end().to_owned().into();
        }
        let text = &source[range.clone()];
        if let Some((_, last_line)) = text.trim_end_matches(['"', '\'']).trim_ascii_end().rsplit_once('\n') {
            let max_length = text.lines().map(|line| line.trim_ascii().chars().count()).max();
            syntax.wrap_width = max_length.unwrap_or(0).max(MIN_WRAP_WIDTH);
            syntax.indent = last_line.len() - last_line.trim_start_matches(' ').len();
        }
        if is_block {
            syntax.indent = span.indent.unwrap_or(column);
        }
        let is_string = match &tag {
            // Old Rails files have the non-specific tag, as in `! '%{count} files'`.
            Some(tag) => tag.is_yaml_core_schema_tag("str") || tag.original() == "!",
            None => syntax.style != Style::Plain || !is_typed_plain(&value),
        };
        let has_properties = anchor_id > 0 || tag.is_some();
        let is_text = is_string && !value.contains(OBJECT_REPLACEMENT);
        Self { value, range, column, syntax, has_properties, is_string, is_text }
    }

    pub fn get_quote(&self) -> &'static str {
        match self.syntax.style {
            Style::SingleQuoted => "'",
            Style::DoubleQuoted => "\"",
            _ => "",
        }
    }

    /// Adds the record of this value, if it is text.
    pub fn add_record(&self, storage: &mut PassageStore) {
        if self.is_text {
            storage.add_passage(&self.to_passage(), self.range.clone(), &self.syntax);
        }
    }

    /// In the value of a block scalar, a line break in the middle of a sentence becomes a space and a marker.
    pub fn to_passage(&self) -> Passage {
        if !matches!(self.syntax.style, Style::Literal | Style::Folded) {
            return Passage::from_text(&*self.value);
        }
        let mut passage = Passage::default();
        let mut lines = self.value.split('\n').peekable();
        while let Some(line) = lines.next() {
            passage.text += line;
            let Some(next_line) = lines.peek() else { break };
            // In a folded scalar, the line break before an indented line is usually an accident.
            let is_wrapped = match self.syntax.style {
                Style::Folded => {
                    (line.starts_with(' ') || next_line.starts_with(' '))
                        && is_wrapped_line(line, next_line.trim_start())
                }
                _ => is_wrapped_line(line, next_line),
            };
            let is_soft = is_wrapped && passage.markers.len() < MAX_SOFT_BREAKS;
            if is_soft {
                let markup = self.range.start..self.range.start;
                passage.markers.push(Marker { offset: passage.text.len(), kind: MarkerKind::LineBreak, markup });
            }
            passage.text.push(if is_soft { ' ' } else { '\n' });
        }
        passage
    }
}

/// Whether the sentence on `line` continues on `next_line`.
fn is_wrapped_line(line: &str, next_line: &str) -> bool {
    let last_word = line.rsplit(' ').next().unwrap_or_default();
    let is_function_word =
        last_word.len() <= MAX_FUNCTION_WORD_BYTES && last_word.bytes().all(|byte| byte.is_ascii_lowercase());
    let continues = next_line.starts_with(char::is_lowercase)
        || is_function_word && next_line.starts_with(|c: char| c.is_alphabetic() || "%{\"“".contains(c));
    continues
        && line.ends_with(|c: char| c.is_alphanumeric() || ",;)}".contains(c))
        && line.split(' ').nth(MIN_WRAPPED_LINE_WORDS - 1).is_some()
}
