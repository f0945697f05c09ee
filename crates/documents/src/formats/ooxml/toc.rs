//! Gives each entry of a table of contents the same passage as its heading, so that their translations are equal.

use std::collections::HashMap;
use std::ops::Range;

use super::part::PartReader;
use super::tokens::{TextToken, Token, TokenKind};
use super::writer::Dialect;
use crate::formats::xml::Node;

/// A longer paragraph is assumed not to be a heading or a caption.
const MAX_HEADING_BYTES: usize = 1024;
/// The maximum number of words in an automatic number, such as `Appendix A -`.
const MAX_LABEL_WORDS: usize = 3;
const MIN_WORD_LETTERS: usize = 4;

#[derive(Default)]
pub(super) struct TableOfContents<'a> {
    /// The text of each possible heading, with the byte ranges of the field results in it.
    headings: HashMap<String, Vec<Range<usize>>>,
    /// Each entry's paragraph, content range and tokens.
    entries: Vec<(Node<'a>, Range<usize>, Vec<Token>)>,
}

/// Whether an automatic number such as `Chapter %1` has a word, and not only letters that count, as `A.iv` does.
pub(super) fn has_word(label: &str) -> bool {
    label.split(|c: char| !c.is_alphabetic()).any(|word| word.chars().count() >= MIN_WORD_LETTERS && !is_numeral(word))
}

fn is_numeral(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_digit() || "ivxlc".contains(c.to_ascii_lowercase()))
}

fn get_display_text(token: &Token) -> &str {
    match token {
        Token::Text(token) => &token.text,
        Token::Markup(token) if token.kind == TokenKind::Separator => "\t",
        Token::Markup(token) if token.kind == TokenKind::LineBreak => " ",
        Token::Markup(token) => &token.display_text,
    }
}

impl<'a> TableOfContents<'a> {
    pub fn add_entry(&mut self, paragraph: Node<'a>, range: Range<usize>, tokens: Vec<Token>) {
        self.entries.push((paragraph, range, tokens));
    }

    pub fn add_heading(&mut self, tokens: &[Token]) {
        if tokens.iter().map(|token| get_display_text(token).len()).sum::<usize>() > MAX_HEADING_BYTES {
            return;
        }
        let (mut text, mut field_ranges) = (String::new(), Vec::new());
        for token in tokens {
            let start = text.len();
            text += if start == 0 { get_display_text(token).trim_start() } else { get_display_text(token) };
            field_ranges.extend((token.kind() == Some(&TokenKind::Object)).then_some(start..text.len()));
        }
        text.truncate(text.trim_end().len());
        self.headings.entry(text).or_insert(field_ranges);
    }

    /// Returns the sorted byte ranges of the entry `text` that are not translated with its title.
    fn find_protected_ranges(&self, text: &str) -> Vec<(Range<usize>, TokenKind)> {
        let page_offset = text.rfind('\t').filter(|&tab| is_numeral(text[tab + 1..].trim()));
        let title = text[..page_offset.unwrap_or(text.len())].trim_end();
        let is_word_start = |&offset: &usize| {
            (offset == 0 || title[..offset].ends_with(char::is_whitespace))
                && !title[offset..].starts_with(char::is_whitespace)
        };
        let word_starts = title.char_indices().map(|(offset, _)| offset).filter(is_word_start);
        let heading =
            word_starts.take(MAX_LABEL_WORDS + 1).find_map(|start| Some((start, self.headings.get(&title[start..])?)));
        let mut ranges = Vec::new();
        if let Some((start, field_ranges)) = heading {
            if start > 0 {
                let label_end = if has_word(&title[..start]) { title[..start].trim_end().len() } else { 0 };
                ranges.push((label_end..start, TokenKind::Boundary));
            }
            ranges.extend(field_ranges.iter().map(|range| (start + range.start..start + range.end, TokenKind::Object)));
        }
        ranges.extend(page_offset.map(|offset| (offset..text.len(), TokenKind::Barrier)));
        ranges
    }
}

impl PartReader<'_> {
    /// Records the entries, once all headings are known.
    pub fn add_toc_entries(&mut self) {
        for (paragraph, range, tokens) in std::mem::take(&mut self.contents.entries) {
            let ranges = self.contents.find_protected_ranges(&String::from_iter(tokens.iter().map(get_display_text)));
            self.add_paragraph(paragraph, Dialect::Word, range, protect_ranges(tokens, &ranges));
        }
    }
}

/// Converts the text in the sorted `ranges` of the display text of `tokens` into markup.
fn protect_ranges(tokens: Vec<Token>, mut ranges: &[(Range<usize>, TokenKind)]) -> Vec<Token> {
    let (mut output, mut offset) = (Vec::new(), 0);
    for token in tokens {
        let (start, end) = (offset, offset + get_display_text(&token).len());
        offset = end;
        let Token::Text(token) = token else {
            output.push(token);
            continue;
        };
        let slice = |range: Range<usize>| TextToken {
            text: token.text[range.start - start..range.end - start].into(),
            run: token.run.clone(),
            format: token.format,
        };
        let mut copied_offset = start;
        ranges = &ranges[ranges.iter().take_while(|(range, _)| range.end <= start).count()..];
        for (range, kind) in ranges.iter().take_while(|(range, _)| range.start < end) {
            let range = range.start.max(copied_offset)..range.end.min(end);
            if !range.is_empty() {
                output.push(Token::Text(slice(copied_offset..range.start)));
                copied_offset = range.end;
                output.push(Token::Markup(slice(range).protect(kind.clone())));
            }
        }
        output.push(Token::Text(slice(copied_offset..end)));
    }
    output
}
