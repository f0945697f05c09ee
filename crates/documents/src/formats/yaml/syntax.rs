//! Writes a string as a YAML scalar that has the same value in YAML 1.1 and 1.2.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tolka_text::Passage;

use crate::splice::{PassagePart, Splice, Syntax, split_at_markers};

/// The plain scalars that YAML 1.1, YAML 1.2 or Ruby's Psych resolves to something other than a string.
static TYPED_PLAIN: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"|~|=|<<|y|n|yes|no|on|off|true|false|null|[-+]?\.(?:inf|nan)",
        r"[-+]?(?:0[xob][0-9a-f_,]+|[0-9.][0-9_,:.]*(?:e[-+]?[0-9]+)?)",
        r"-?[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(?:[t \t]+[0-9]{1,2}:[0-9:.]+[ \t]*(?:z|[-+][0-9:]+)?)?",
    ];
    Regex::new(&format!(r"(?i-u)\A(?:{})\z", alternatives.join("|"))).expect("the pattern is valid")
});

/// Whether the plain scalar `text` is a null, a boolean, a number, a date or a Ruby symbol.
pub(super) fn is_typed_plain(text: &str) -> bool {
    text.starts_with(':') || TYPED_PLAIN.is_match(text)
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Style {
    #[default]
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Literal,
    Folded,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct ScalarSyntax {
    pub style: Style,
    /// Whether the scalar is inside a flow collection.
    pub is_flow: bool,
    pub is_crlf: bool,
    pub is_always_written: bool,
    /// The indentation of continuation lines.
    pub indent: usize,
    /// The length of the longest source line in characters, or 0 if the scalar has one line.
    pub wrap_width: usize,
}

impl Syntax for ScalarSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        self.format_scalar(&splice.passages[0], splice.translation())
    }

    fn is_always_written(&self) -> bool {
        self.is_always_written
    }
}

/// An entry that is inserted before a key. Without a passage, `prefix` has the value as well.
#[derive(Serialize, Deserialize)]
pub(super) struct NewEntry {
    /// The key, and all between it and the value.
    pub prefix: String,
    pub key_column: usize,
    pub value: ScalarSyntax,
}

impl Syntax for NewEntry {
    fn write(&self, splice: &Splice<'_>) -> String {
        let value = splice.passages.first().map(|source| self.value.format_scalar(source, splice.translation()));
        let separator = match self.value.is_flow {
            true => ", ".into(),
            false => self.value.get_line_ending().to_owned() + &" ".repeat(self.key_column),
        };
        [self.prefix.as_str(), &value.unwrap_or_default(), &separator].concat()
    }

    fn is_always_written(&self) -> bool {
        true
    }
}

/// Whether `c` can occur only as an escape sequence. YAML 1.1 takes U+0085, U+2028 and U+2029 for line breaks.
fn needs_escape(c: char) -> bool {
    c.is_control() && c != '\t' && c != '\n'
        || matches!(c, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}

impl ScalarSyntax {
    fn get_line_ending(self) -> &'static str {
        if self.is_crlf { "\r\n" } else { "\n" }
    }

    fn format_scalar(self, source: &Passage, translation: &Passage) -> String {
        let text = &translation.text;
        // A line break needs continuation lines, and folding strips the white space around it.
        let is_foldable =
            |line: &str| line.is_empty() || line.starts_with(char::is_alphanumeric) && line.trim() == line;
        let fits_without_escapes = !text.contains(needs_escape)
            && (!text.contains('\n')
                || self.wrap_width > 0 && text.trim() == text && text.split('\n').all(is_foldable));
        match self.style {
            Style::Literal | Style::Folded => self.format_block(source, translation),
            Style::Plain if fits_without_escapes && self.is_safe_plain(text) => self.format_lines(text),
            Style::SingleQuoted if fits_without_escapes => {
                format!("'{}'", self.format_lines(&text.replace('\'', "''")))
            }
            _ => format!("\"{}\"", self.format_lines(&escape_double_quoted(text))),
        }
    }

    fn is_safe_plain(self, text: &str) -> bool {
        let starts_with_indicator = match text.strip_prefix('-') {
            Some(rest) => !rest.starts_with(char::is_alphanumeric),
            None => text.starts_with(|c| "?:,[]{}#&*!|>'\"%@`".contains(c)) || text.starts_with("..."),
        };
        let has_indicator = [": ", ":\n", " #", "\t"].iter().any(|indicator| text.contains(indicator))
            || text.ends_with(':')
            || self.is_flow && text.contains([',', '[', ']', '{', '}', '?', ':']);
        !(starts_with_indicator || has_indicator || text.trim_ascii() != text || is_typed_plain(text))
    }

    /// Formats the lines of a block scalar, whose header and final line breaks stay in the source.
    fn format_block(self, source: &Passage, translation: &Passage) -> String {
        let mut text = String::new();
        let mut is_break_pending = false;
        for part in split_at_markers(translation) {
            match part {
                PassagePart::Marker(_) => is_break_pending = true,
                PassagePart::Text(part) => {
                    if std::mem::take(&mut is_break_pending) && !text.ends_with('\n') && !part.starts_with('\n') {
                        text.push('\n');
                    }
                    text.extend(part.chars().map(|c| if needs_escape(c) { ' ' } else { c }));
                }
            }
        }
        // The first line sets the indentation, unless the header does.
        let text = if source.text.starts_with([' ', '\t']) { &text } else { text.trim_ascii_start() }.trim_ascii_end();
        let is_document_marker = |line: &str| line.starts_with("---") || line.starts_with("...");
        let is_unwritable = text.is_empty() || self.indent == 0 && text.lines().any(is_document_marker);
        self.format_lines(if is_unwritable { &source.text } else { text })
    }

    /// Indents the lines of `text`. In all styles but the literal one, it also folds them.
    fn format_lines(self, text: &str) -> String {
        let is_folded = |line: &str| {
            self.style != Style::Literal && (self.style != Style::Folded || !line.starts_with([' ', '\t']))
        };
        let mut output = String::new();
        let start_line = |output: &mut String| {
            *output += self.get_line_ending();
            output.extend(std::iter::repeat_n(' ', self.indent));
        };
        let mut is_previous_folded = false;
        for (index, line) in text.split('\n').enumerate() {
            if line.is_empty() {
                output += if index > 0 { self.get_line_ending() } else { "" };
                continue;
            }
            // Folding consumes one line break.
            if is_previous_folded && is_folded(line) {
                output += self.get_line_ending();
            }
            if index > 0 {
                start_line(&mut output);
            }
            is_previous_folded = is_folded(line);
            let mut line_length = 0;
            for (word_index, word) in line.split(' ').enumerate() {
                let word_length = word.chars().count();
                let is_too_long = self.wrap_width > 0 && line_length + 1 + word_length > self.wrap_width;
                let can_break =
                    word.starts_with(char::is_alphanumeric) && line_length > 0 && !output.ends_with([' ', '\t']);
                if is_previous_folded && is_too_long && can_break {
                    start_line(&mut output);
                    line_length = 0;
                } else if word_index > 0 {
                    output.push(' ');
                    line_length += 1;
                }
                output += word;
                line_length += word_length;
            }
        }
        output
    }
}

fn escape_double_quoted(text: &str) -> String {
    let mut output = String::new();
    for c in text.chars() {
        match c {
            '"' | '\\' => output.extend(['\\', c]),
            '\n' => output += "\\n",
            '\r' => output += "\\r",
            '\t' => output += "\\t",
            _ if needs_escape(c) => output += &format!("\\u{:04X}", u32::from(c)),
            _ => output.push(c),
        }
    }
    output
}
