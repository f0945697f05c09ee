//! The tags, line breaks and escapes of each subtitle format.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tolka_text::Passage;

use super::ass::{classify_override_block, get_drawing_mode};
use crate::formats::html::syntax::HtmlSyntax;
use crate::formats::html::tokens::decode_references;

/// An HTML tag, a timestamp, or an override such as `{\an8}`.
const TAG_PATTERN: &str = r"<(?:/?[A-Za-z]|[0-9]+:)[^<>\n]*>|\{\\[^{}\n]*\}";
static TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(TAG_PATTERN).expect("the pattern is valid"));
/// Also matches a Windows path, in which `\N` is not a line break.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!(r"\r*\n|\\N|(?-u:\b)[A-Z]:\\[^\s<{{]*|<rt>[^<\n]*</rt>|{TAG_PATTERN}");
    Regex::new(&pattern).expect("the pattern is valid")
});
static ASS_MARKUP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\[Nn]|\\?\{[^{}]*\}").expect("the pattern is valid"));
static ARROW: LazyLock<Regex> = LazyLock::new(|| Regex::new("--+>").expect("the pattern is valid"));
static BRACE: LazyLock<Regex> = LazyLock::new(|| Regex::new("[{}]").expect("the pattern is valid"));
static HARD_BREAK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\N").expect("the pattern is valid"));
static LINE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\n-\r\u{85}\u{2028}\u{2029}]+").expect("the pattern is valid"));

/// U+2060, which is invisible, and keeps a backslash from starting an escape.
const WORD_JOINER: char = '\u{2060}';

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Dialect {
    Srt,
    Vtt,
    Ass,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TagKind {
    LineBreak,
    Open,
    Close,
    /// An override block that only changes the appearance of the text. A later block can change it back.
    Style {
        /// A bit for each property that it sets.
        overrides: u32,
        /// Whether it is certain to undo an earlier block with the same `overrides`.
        is_reversal: bool,
    },
    /// It keeps its order, as a position or a drawing does.
    Fixed,
    Timestamp,
    Karaoke,
    Comment,
}

impl Dialect {
    /// Finds the first tag or line break in `range` of `source`.
    pub fn find_markup(self, source: &str, mut range: Range<usize>) -> Option<(TagKind, Range<usize>)> {
        let pattern = if self == Self::Ass { &ASS_MARKUP } else { &MARKUP };
        loop {
            let text = &source[range.clone()];
            let found = pattern.find(text)?;
            let (markup, mut end) = (found.as_str(), found.end());
            let kind = match markup.as_bytes() {
                [b'A'..=b'Z', ..] => {
                    range.start += end;
                    continue;
                }
                [.., b'}'] if get_drawing_mode(markup) == Some(true) => {
                    let mut blocks = ASS_MARKUP.find_iter(&text[end..]);
                    let last_block = blocks.find(|block| get_drawing_mode(block.as_str()) == Some(false));
                    end = last_block.map_or(text.len(), |block| end + block.end());
                    TagKind::Fixed
                }
                [.., b'}'] => classify_override_block(markup),
                [b'<', b'0'..=b'9', ..] => TagKind::Timestamp,
                [b'<', b'/', ..] => TagKind::Close,
                [b'<', ..] if markup.ends_with("</rt>") => TagKind::Comment,
                [b'<', ..] if !get_tag_name(markup).eq_ignore_ascii_case("br") => TagKind::Open,
                _ => TagKind::LineBreak,
            };
            return Some((kind, range.start + found.start()..range.start + end));
        }
    }

    /// Decodes the escapes in `text`, which has no markup.
    pub fn decode_text(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::Vtt if text.contains('&') => decode_references(text).into(),
            Self::Ass if text.contains("\\h") => text.replace("\\h", "\u{A0}").into(),
            _ => text.into(),
        }
    }

    /// Removes from `translation` the line breaks and the markup that the format cannot escape.
    pub fn remove_markup(self, translation: Passage, source: &str) -> Passage {
        let mut passage = replace_matches(translation, &LINE_END, |_| " ".into());
        if self == Self::Ass {
            return replace_matches(passage, &BRACE, |brace| if brace == "{" { "(" } else { ")" }.into());
        }
        if !source.contains("\\N") {
            passage = replace_matches(passage, &HARD_BREAK, |_| " ".into());
        }
        // If the source has brackets, joining two lines may have formed a false tag. A space then breaks it.
        let has_brackets = source.contains(['<', '{']);
        let neutralize_tag = |tag: &str| if has_brackets { [&tag[..1], &tag[1..]].join(" ") } else { String::new() };
        while self == Self::Srt && TAG.is_match(&passage.text) {
            passage = replace_matches(passage, &TAG, neutralize_tag);
        }
        if self == Self::Srt { replace_matches(passage, &ARROW, |_| "->".into()) } else { passage }
    }

    pub fn escape_text(self, text: &str, output: &mut String) {
        match self {
            Self::Srt => *output += text,
            Self::Vtt => HtmlSyntax::default().escape_text(text, output),
            Self::Ass => {
                for (offset, c) in text.char_indices() {
                    match c {
                        '\u{A0}' => *output += "\\h",
                        '\\' if matches!(text.as_bytes().get(offset + 1), None | Some(b'N' | b'n' | b'h')) => {
                            output.extend([c, WORD_JOINER]);
                        }
                        _ => output.push(c),
                    }
                }
            }
        }
    }
}

fn replace_matches(passage: Passage, pattern: &Regex, replace: impl Fn(&str) -> String) -> Passage {
    let edits: Vec<_> =
        pattern.find_iter(&passage.text).map(|found| (found.range(), replace(found.as_str()))).collect();
    if edits.is_empty() { passage } else { passage.apply_edits(&edits).0 }
}

/// The name in an HTML `tag`.
pub(super) fn get_tag_name(tag: &str) -> &str {
    tag.trim_start_matches(['<', '/']).split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default()
}
