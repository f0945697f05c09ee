//! Converts a JSON string into passages, and writes their translations in the style of the file.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tolka_text::MarkerKind;

use super::tree::decode_string;
use crate::builder::PassageBuilder;
use crate::splice::{Splice, Syntax};
use crate::storage::PassageStore;

/// Characters that message libraries read as syntax. A translation has them only if its source does.
const RESERVED_CHARACTERS: [char; 4] = ['{', '}', '|', '@'];

/// Finds the syntax in a string as it is written. An escape is matched so that no other match starts inside it.
static MESSAGE_SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    let references = [
        // i18next's nesting, vue-i18n's linked messages and Chrome's substitutions.
        r"\$t\((?:[^()]|\([^()]*\))*\)",
        r"@(?:\.[a-z]+)?:(?:\([\w.-]+\)|\{[^{}]*\}|[\w-]+(?:\.[\w-]+)*)",
        r"\$[\w@]+\$|\$[1-9](?-u:\b)(?:[.,][0-9]+)*",
    ];
    let pattern = format!(r"\\(?s:.)|({})|[{{}}|]|<[A-Za-z][^<>]*>", references.join("|").replace(r"\w", "A-Za-z0-9_"));
    Regex::new(&pattern).expect("the pattern is valid")
});

/// How a file writes characters outside ASCII.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum EscapeStyle {
    Literal,
    LowercaseHex,
    UppercaseHex,
}

impl EscapeStyle {
    /// A file escapes these characters if it has such an escape and is otherwise ASCII.
    pub fn detect(source: &str) -> Self {
        let mut escapes = list_escapes(source).filter(|&(code, _)| code > 0x7F).peekable();
        if !source.trim_start_matches('\u{FEFF}').is_ascii() || escapes.peek().is_none() {
            Self::Literal
        } else if escapes.any(|(_, escape)| escape.contains(char::is_uppercase)) {
            Self::UppercaseHex
        } else {
            Self::LowercaseHex
        }
    }
}

/// Iterates over the `\uXXXX` and `\/` escapes of `text`, each with its UTF-16 code unit.
fn list_escapes(text: &str) -> impl Iterator<Item = (u32, &str)> {
    let mut end = 0;
    text.match_indices('\\').filter_map(move |(start, _)| {
        if start < end {
            return None;
        }
        end = start + 2;
        match text.get(start..end)? {
            escape @ r"\/" => Some(('/'.into(), escape)),
            r"\u" => Some((u32::from_str_radix(text.get(end..end + 4)?, 16).ok()?, &text[start..end + 4])),
            _ => None,
        }
    })
}

/// A part of the content of a string.
#[derive(Serialize, Deserialize)]
struct StringSyntax {
    is_single_quoted: bool,
    style: EscapeStyle,
}

impl StringSyntax {
    fn escape_character(&self, c: char, output: &mut String) {
        match c {
            '\n' => *output += r"\n",
            '\r' => *output += r"\r",
            '\t' => *output += r"\t",
            '\\' => *output += r"\\",
            '"' if !self.is_single_quoted => *output += "\\\"",
            '\'' if self.is_single_quoted => *output += r"\'",
            _ if c >= ' ' && (c.is_ascii() || self.style == EscapeStyle::Literal) => output.push(c),
            _ => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let result = match self.style {
                        EscapeStyle::UppercaseHex => write!(output, r"\u{unit:04X}"),
                        _ => write!(output, r"\u{unit:04x}"),
                    };
                    result.expect("a string accepts any text");
                }
            }
        }
    }
}

impl Syntax for StringSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        // A character that the source escapes by choice, such as `/` or `<`, is escaped in the same way.
        let source_escapes: HashMap<_, _> = list_escapes(&splice.source[splice.range.clone()]).collect();
        let stray_characters =
            Vec::from_iter(RESERVED_CHARACTERS.into_iter().filter(|&c| !splice.passages[0].text.contains(c)));
        splice.format_passage(splice.translation(), |text, output| {
            let is_kept = |&(offset, c): &(usize, char)| !stray_characters.contains(&c) || is_email_sign(text, offset);
            for (_, c) in text.char_indices().filter(is_kept) {
                match source_escapes.get(&c.into()) {
                    Some(escape) => *output += escape,
                    None => self.escape_character(c, output),
                }
            }
        })
    }
}

/// Whether `offset` in `text` is that of the `@` in an email address, which a translation from a memory may add.
fn is_email_sign(text: &str, offset: usize) -> bool {
    let Some(rest) = text[offset..].strip_prefix('@') else { return false };
    let after_label = rest.trim_start_matches(|c: char| c.is_alphanumeric() || c == '-');
    text[..offset].ends_with(char::is_alphanumeric)
        && after_label.strip_prefix('.').is_some_and(|domain| domain.starts_with(char::is_alphanumeric))
}

/// Records the string literal at `range` of `source`. Each alternative of a plural in vue-i18n's syntax, as in
/// `car | cars`, is a passage of its own.
pub(super) fn add_string(storage: &mut PassageStore, source: &str, range: Range<usize>, style: EscapeStyle) {
    let (quote, content) = (&source[range.start..=range.start], range.start + 1..range.end - 1);
    let syntax = StringSyntax { is_single_quoted: quote == "'", style };
    let add_text = |builder: &mut PassageBuilder, range: Range<usize>| {
        let literal = [quote, &source[range.clone()], quote].concat();
        builder.add_text(&decode_string(&literal).expect("the range starts and ends outside an escape"), range);
    };
    let mut finish_passage = |builder: &mut PassageBuilder| {
        if let Some((passage, range)) = builder.finish() {
            storage.add_passage(&passage, range, &syntax);
        }
    };
    let (mut builder, mut text_start, mut brace_depth) = (PassageBuilder::default(), content.start, 0_usize);
    let raw_text = &source[content.clone()];
    // Compiling the pattern takes longer than parsing a small file.
    let candidates = raw_text.contains(['$', '@', '|']).then(|| MESSAGE_SYNTAX.captures_iter(raw_text));
    for captures in candidates.into_iter().flatten() {
        let matched = captures.get_match();
        let range = content.start + matched.start()..content.start + matched.end();
        let is_reference = captures.get(1).is_some();
        match matched.as_str() {
            "{" => brace_depth += 1,
            "}" => brace_depth = brace_depth.saturating_sub(1),
            token if is_reference || token == "|" && brace_depth == 0 => {
                add_text(&mut builder, text_start..range.start);
                text_start = range.end;
                if is_reference {
                    builder.add_marker(MarkerKind::Object, range);
                }
                if !is_reference || builder.is_full() {
                    finish_passage(&mut builder);
                }
            }
            _ => {}
        }
    }
    add_text(&mut builder, text_start..content.end);
    finish_passage(&mut builder);
}
