//! Finds the generated parts of index entries, so that the model sees an entry as it sees its heading or caption.

use std::collections::HashMap;
use std::ops::Range;

use tolka_text::MarkerKind;

use super::get_name;
use super::tokens::{Token, TokenKind};
use crate::formats::xml::{Node, NodeKind};

/// The maximum length of the outline number that an entry has before the text of its heading.
const MAX_NUMBER_BYTES: usize = 32;

/// The escaped text of each heading and caption, with the ranges of the sequence numbers in it.
pub(super) struct IndexSources(HashMap<String, Vec<Range<usize>>>);

impl IndexSources {
    pub fn new(root: Node<'_>) -> Self {
        let mut sources = HashMap::new();
        if root.source().contains("index-body") {
            for paragraph in root.descendants().filter(|&node| matches!(get_name(node), ("text", "p" | "h"))) {
                let (mut text, mut numbers) = (String::new(), Vec::new());
                push_text(paragraph, &mut text, &mut numbers);
                if paragraph.name() == "h" || !numbers.is_empty() {
                    sources.insert(text.trim_end().into(), numbers);
                }
            }
        }
        Self(sources)
    }

    /// The source ranges of the outline number, sequence numbers or page number in the text token at `index` of an
    /// entry, each with the kind of marker that replaces it.
    pub fn find_generated_ranges(&self, tokens: &[Token<'_>], index: usize) -> Vec<(MarkerKind, Range<usize>)> {
        let (node, range) = (tokens[index].node, tokens[index].range());
        let raw_text = node.source()[range.clone()].trim_end();
        if node.kind() != NodeKind::Text {
            return Vec::new();
        }
        let is_content = |token: &&Token<'_>| matches!(token.kind, TokenKind::Text | TokenKind::Tab);
        let follows_tab = tokens[..index].iter().rfind(is_content).is_some_and(|token| token.kind == TokenKind::Tab);
        if follows_tab && is_page_list(raw_text) && !self.0.contains_key(raw_text) {
            return vec![(MarkerKind::Barrier, range)];
        }
        let offsets = raw_text.char_indices().map(|(offset, _)| offset);
        let mut offsets = offsets.take_while(|&offset| offset <= MAX_NUMBER_BYTES).filter(|&offset| {
            let number = raw_text[..offset].trim_end();
            offset == 0 || !number.contains('&') && number.ends_with(|c: char| !c.is_lowercase())
        });
        let Some((offset, numbers)) = offsets.find_map(|offset| Some((offset, self.0.get(&raw_text[offset..])?)))
        else {
            return Vec::new();
        };
        let start = range.start + offset;
        let outline_number = (offset > 0).then_some((MarkerKind::Barrier, range.start..start));
        let numbers = numbers.iter().map(|number| (MarkerKind::Object, start + number.start..start + number.end));
        outline_number.into_iter().chain(numbers).collect()
    }
}

/// Appends the escaped text of `parent` to `text`, and the ranges of its sequence numbers to `numbers`.
fn push_text(parent: Node<'_>, text: &mut String, numbers: &mut Vec<Range<usize>>) {
    for node in parent.children() {
        match get_name(node) {
            _ if node.kind() == NodeKind::Text => *text += &node.source()[node.range()],
            ("text", "s" | "tab" | "line-break") => text.push(' '),
            ("text", "span" | "a" | "meta") => push_text(node, text, numbers),
            ("text", "sequence") => {
                let start = text.len();
                push_text(node, text, &mut Vec::new());
                numbers.extend((text.len() > start).then_some(start..text.len()));
            }
            _ => {}
        }
    }
}

/// Whether `text` has only Arabic and Roman numerals, such as `iv, 12`.
fn is_page_list(text: &str) -> bool {
    let consists_of = |page: &str, digits: &str| page.chars().all(|c| digits.contains(c));
    let is_page = |page| ["0123456789f.", "ivxlc", "IVXLC"].iter().any(|digits| consists_of(page, digits));
    text.split([' ', ',', '-', '–']).all(is_page)
}

/// Whether `paragraph` is the initial that heads a group of entries in an alphabetical index.
pub(super) fn is_separator(paragraph: Node<'_>) -> bool {
    paragraph.descendants().nth(4).is_none() && paragraph.collect_text().trim().chars().count() == 1
}
