//! The quoting, escapes and white space of Android string resources, as aapt2 applies them after parsing the XML.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use tolka_text::Passage;

use crate::formats::printf::DirectiveSyntax;
use crate::formats::xml::XmlSyntax;
use crate::splice::{PassagePart, Splice, Syntax, split_at_markers};

/// Tracks whether a position is inside an HTML tag that is literal text, as in a CDATA section.
#[derive(Clone, Copy, Default, PartialEq)]
enum TagState {
    #[default]
    Outside,
    AfterBracket,
    Inside,
}

impl TagState {
    fn advance(&mut self, c: char) {
        *self = match (*self, c) {
            (_, '<') => Self::AfterBracket,
            (Self::AfterBracket, 'a'..='z' | 'A'..='Z') => Self::Inside,
            (Self::AfterBracket, _) | (_, '>') => Self::Outside,
            (state, _) => state,
        };
    }
}

/// Decodes the character data of one string, node by node.
#[derive(Default)]
pub(super) struct TextDecoder {
    /// Inside quotation marks, white space is kept and apostrophes need no escape.
    pub is_quoted: bool,
    /// Whether unquoted white space follows the decoded text. It becomes one space, unless it is at an edge.
    pub has_pending_space: bool,
    /// It is false at the start of a passage, and after a space that precedes a tag.
    pub accepts_space: bool,
    /// Whether an attribute of a literal tag has unescaped quotation marks, which the decoded text keeps.
    pub has_bare_attribute_quotes: bool,
    tag_state: TagState,
}

impl TextDecoder {
    /// Returns the space that is due before the next content.
    pub fn take_space(&mut self) -> &'static str {
        let is_due = std::mem::take(&mut self.has_pending_space) & std::mem::replace(&mut self.accepts_space, true);
        if is_due { " " } else { "" }
    }

    /// Returns `None` if a `\u` escape is invalid.
    pub fn decode(&mut self, raw_text: &str) -> Option<String> {
        let (mut units, mut characters) = (Vec::new(), raw_text.chars());
        while let Some(c) = characters.next() {
            self.tag_state.advance(c);
            let mut buffer = [0; 2];
            let decoded = match c {
                '"' if self.tag_state == TagState::Inside && !self.is_quoted => {
                    self.has_bare_attribute_quotes = true;
                    c.encode_utf16(&mut buffer)
                }
                '"' => {
                    self.is_quoted = !self.is_quoted;
                    continue;
                }
                _ if c.is_ascii_whitespace() && !self.is_quoted => {
                    self.has_pending_space = true;
                    continue;
                }
                '\\' => match characters.next() {
                    None => break,
                    Some('n') => '\n'.encode_utf16(&mut buffer),
                    Some('t') => '\t'.encode_utf16(&mut buffer),
                    Some('u') => {
                        let mut digits = characters.by_ref().take(4);
                        buffer[0] = digits.try_fold(0, |code, digit| Some(code << 4 | digit.to_digit(16)? as u16))?;
                        &mut buffer[..1]
                    }
                    Some(escaped) => escaped.encode_utf16(&mut buffer),
                },
                _ => c.encode_utf16(&mut buffer),
            };
            units.extend(self.take_space().encode_utf16().chain(decoded.iter().copied()));
        }
        Some(String::from_utf16_lossy(&units))
    }
}

/// Whether quoting is in effect at the start and at the end of some source range.
pub(super) type QuoteStates = [bool; 2];

/// One passage of a string. It is written with escapes, outside quotation marks.
#[derive(Serialize, Deserialize)]
pub(super) struct ResourceSyntax {
    pub is_cdata: bool,
    /// Whether the string has printf directives, so that any other percent sign must be doubled.
    pub is_formatted: bool,
    pub has_bare_attribute_quotes: bool,
    pub quote_states: QuoteStates,
    /// The source offsets of the copied markup that depends on quoting, in ascending order.
    pub quoted_markup: Vec<(usize, QuoteStates)>,
}

impl ResourceSyntax {
    /// Escapes `text`, which is the first and the last text of its passage as `is_edge` says.
    fn escape_text(&self, text: &str, is_edge: [bool; 2], tag_state: &mut TagState) -> String {
        let mut output = String::new();
        for (offset, c) in text.char_indices() {
            tag_state.advance(c);
            let (is_first, is_last) = (is_edge[0] && offset == 0, is_edge[1] && offset + 1 == text.len());
            let is_invisible = c.is_control() || c.is_whitespace() || matches!(c, '\u{200B}'..='\u{200F}');
            match c {
                '\n' => output += r"\n",
                '\t' => output += r"\t",
                '"' if self.has_bare_attribute_quotes && *tag_state == TagState::Inside => output.push(c),
                '"' | '\'' | '\\' => output.extend(['\\', c]),
                '@' | '?' if is_first => output.extend(['\\', c]),
                ' ' if !is_first && !is_last && !output.ends_with(' ') => output.push(c),
                _ if is_invisible || matches!(c, '\u{FFFE}' | '\u{FFFF}') => {
                    write!(output, r"\u{:04X}", u32::from(c)).expect("a string accepts any text");
                }
                _ => output.push(c),
            }
        }
        output
    }

    fn format_passage(&self, splice: &Splice<'_>, translation: &Passage) -> String {
        let format_quote = |is_quoted| if is_quoted { "\"" } else { "" };
        let (mut output, mut tag_state) = (String::from(format_quote(self.quote_states[0])), TagState::default());
        let mut parts = split_at_markers(translation).enumerate().peekable();
        while let Some((index, part)) = parts.next() {
            match part {
                PassagePart::Text(text) => {
                    let text = self.escape_text(text, [index == 0, parts.peek().is_none()], &mut tag_state);
                    match self.is_cdata && (translation.markers.is_empty() || text.contains(['<', '&'])) {
                        true => output.extend(["<![CDATA[", &text.replace("]]>", "]]]]><![CDATA[>"), "]]>"]),
                        false => XmlSyntax::Content.escape_text(&text, &mut output),
                    }
                }
                PassagePart::Marker(marker) => {
                    let found = self.quoted_markup.binary_search_by_key(&marker.markup.start, |&(start, _)| start);
                    let [before, after] = found.map_or([false; 2], |index| self.quoted_markup[index].1);
                    output += format_quote(before);
                    splice.copy_source(marker.markup.clone(), &mut output);
                    output += format_quote(after);
                }
            }
        }
        output + format_quote(self.quote_states[1])
    }
}

impl Syntax for ResourceSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let (source, translation) = (&splice.passages[0].text, splice.translation());
        match self.is_formatted {
            true => {
                self.format_passage(splice, &DirectiveSyntax::Percent.escape_stray_directives(source, translation).0)
            }
            false => self.format_passage(splice, translation),
        }
    }
}

/// The `>` of the start tag and the content of a `string` that has no directives. aapt2 reads two percent signs in it
/// as arguments without positions, and fails unless the element says that it is not formatted.
#[derive(Serialize, Deserialize)]
pub(super) struct UnformattedString;

impl Syntax for UnformattedString {
    fn write(&self, splice: &Splice<'_>) -> String {
        let mut output = String::new();
        splice.copy_source(splice.range.clone(), &mut output);
        if output.matches('%').nth(1).is_some() && output != splice.source[splice.range.clone()] {
            output.insert_str(0, " formatted=\"false\"");
        }
        output
    }

    fn is_always_written(&self) -> bool {
        true
    }
}
