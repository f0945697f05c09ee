//! Converts a paragraph into passages, and writes their translations.

use std::collections::HashSet;
use std::ops::Range;

use quick_xml::escape::unescape;
use serde::{Deserialize, Serialize};
use tolka_text::{MarkerKind, has_letters};

use super::tokens::{MAX_OMITTED_SPAN_NODES, Token, TokenKind, push_tokens};
use super::{Context, PartParser, indexes};
use crate::builder::PassageBuilder;
use crate::formats::span_gaps::fill_span_gaps;
use crate::formats::xml::{Node, NodeKind, XmlSyntax};
use crate::splice::{PassagePart, Splice, Syntax, split_at_markers};

/// A passage cannot end between two omitted tags, so it ends while it has capacity for the markers between them.
const RESERVED_MARKERS: usize = 3 * MAX_OMITTED_SPAN_NODES;

#[derive(Serialize, Deserialize)]
struct ParagraphSyntax {
    /// The prefix of the text namespace, with its colon.
    prefix: String,
}

impl Syntax for ParagraphSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        // A literal space is ignored at the start of a paragraph and after another one.
        let (mut output, mut is_space_ignored) = (String::new(), true);
        let translation = fill_span_gaps(splice.source, &splice.passages[0], splice.translation());
        for part in split_at_markers(&translation) {
            let text = match part {
                PassagePart::Text(text) => text,
                PassagePart::Marker(marker) => {
                    splice.copy_source(marker.markup.clone(), &mut output);
                    is_space_ignored &= marker.kind != MarkerKind::Object;
                    continue;
                }
            };
            for (index, word) in text.split(is_white_space).enumerate() {
                match (index, is_space_ignored) {
                    (0, _) => {}
                    (_, true) => output.extend(["<", &self.prefix, "s/>"]),
                    (_, false) => output.push(' '),
                }
                let word_start = output.len();
                XmlSyntax::Content.escape_text(word, &mut output);
                is_space_ignored = output.len() == word_start && (index > 0 || is_space_ignored);
            }
        }
        output
    }
}

fn is_white_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r' | '\n')
}

/// The state of the conversion of one paragraph.
struct Paragraph {
    builder: PassageBuilder,
    syntax: ParagraphSyntax,
    /// Whether literal white space is ignored here.
    is_space_ignored: bool,
    has_letters: bool,
    /// The number of omitted tags whose counterpart is still to come.
    unmatched_omission_count: usize,
}

impl Paragraph {
    fn add_text(&mut self, text: &str, range: Range<usize>) {
        let mut collapsed = String::with_capacity(text.len());
        for c in text.chars() {
            let is_space = is_white_space(c);
            collapsed.extend((!is_space || !self.is_space_ignored).then_some(if is_space { ' ' } else { c }));
            self.is_space_ignored = is_space;
        }
        self.has_letters = self.has_letters || has_letters(text);
        self.builder.add_text(&collapsed, range);
    }
}

impl<'a> PartParser<'a> {
    pub(super) fn add_paragraph(&mut self, node: Node<'a>, context: Context) {
        if context.is_index && indexes::is_separator(node) {
            return;
        }
        let mut tokens = Vec::new();
        push_tokens(node, &self.span_styles, &mut tokens);
        let annotation_ends = tokens.iter().filter(|token| token.node.name() == "annotation-end");
        let annotated_ranges: HashSet<_> = annotation_ends.map(Token::get_range_name).collect();
        let mut paragraph = Paragraph {
            builder: PassageBuilder::default(),
            syntax: ParagraphSyntax { prefix: node.prefix().into() },
            is_space_ignored: true,
            has_letters: false,
            unmatched_omission_count: 0,
        };
        for (index, token) in tokens.iter().enumerate() {
            let (node, range) = (token.node, token.range());
            self.finish_full_passage(&mut paragraph, false);
            match token.kind {
                TokenKind::StartTag | TokenKind::RangeStart | TokenKind::Mark => self.add_attributes(node),
                TokenKind::Anchor => self.add_element(node, Context { is_index: false, ..context }),
                _ => {}
            }
            let builder = &mut paragraph.builder;
            match token.kind {
                TokenKind::Text if context.is_index => self.add_entry_text(&mut paragraph, &tokens, index),
                TokenKind::Text => self.add_text_range(&mut paragraph, node, range),
                TokenKind::Space => builder.add_text(" ", range),
                TokenKind::Tab => builder.add_line_break(false, range),
                TokenKind::LineBreak => builder.add_line_break(continues_sentence(&tokens[index + 1..]), range),
                TokenKind::StartTag => builder.open_tag(node.name(), range),
                TokenKind::EndTag => {
                    if node.name() != "span" || !builder.omit_ordinal_tags("span", range.clone()) {
                        builder.close_tag(node.name(), range);
                    }
                }
                TokenKind::RangeStart => builder.open_tag(&token.get_range_name(), range),
                TokenKind::RangeEnd => builder.close_tag(&token.get_range_name(), range),
                TokenKind::Anchor if annotated_ranges.contains(&token.get_range_name()) => {
                    builder.open_tag(&token.get_range_name(), range);
                }
                // An image in a line of text, such as an icon, stands for a word.
                TokenKind::Anchor if paragraph.has_letters && is_anchored_as_character(node) => {
                    builder.add_marker(MarkerKind::Object, range);
                }
                TokenKind::Anchor | TokenKind::Mark => builder.add_marker(MarkerKind::Standalone, range),
                TokenKind::Object => builder.add_marker(MarkerKind::Object, range),
                TokenKind::Omitted { is_first, .. } => {
                    builder.add_text("", range);
                    let count = paragraph.unmatched_omission_count;
                    paragraph.unmatched_omission_count = if is_first { count + 1 } else { count - 1 };
                }
            }
            use TokenKind::{Anchor, LineBreak, Object, Space, Tab};
            paragraph.is_space_ignored &= !matches!(token.kind, Anchor | LineBreak | Object | Space | Tab);
        }
        self.finish_passage(&mut paragraph);
    }

    /// Adds the part `range` of the text node `node`.
    fn add_text_range(&mut self, paragraph: &mut Paragraph, node: Node<'a>, range: Range<usize>) {
        if node.kind() == NodeKind::CData {
            return paragraph.add_text(&node.decode_text().unwrap_or_default(), range);
        }
        let mut start = range.start;
        for raw_text in node.source()[range].split_inclusive(['.', '!', '?', '。']) {
            self.finish_full_passage(paragraph, raw_text.starts_with(is_white_space));
            paragraph.add_text(&unescape(raw_text).unwrap_or(raw_text.into()), start..start + raw_text.len());
            start += raw_text.len();
        }
    }

    /// Adds the text token at `index` of an index entry. The numbers that the application generated are markup.
    fn add_entry_text(&mut self, paragraph: &mut Paragraph, tokens: &[Token<'a>], index: usize) {
        let node = tokens[index].node;
        let Range { mut start, end } = node.range();
        for (kind, range) in self.index_sources.find_generated_ranges(tokens, index) {
            self.add_text_range(paragraph, node, start..range.start);
            start = range.end;
            let ends_in_space = node.source()[range.clone()].ends_with(is_white_space);
            if paragraph.builder.has_marker_capacity(RESERVED_MARKERS) {
                paragraph.builder.add_marker(kind, range);
                paragraph.is_space_ignored = ends_in_space;
            } else {
                self.add_text_range(paragraph, node, range);
            }
        }
        self.add_text_range(paragraph, node, start..end);
    }

    fn finish_full_passage(&mut self, paragraph: &mut Paragraph, is_before_space: bool) {
        let builder = &paragraph.builder;
        let is_full = if is_before_space { builder.is_full_before_space() } else { builder.is_full() };
        if paragraph.unmatched_omission_count == 0 && (is_full || !builder.has_marker_capacity(RESERVED_MARKERS)) {
            self.finish_passage(paragraph);
        }
    }

    fn finish_passage(&mut self, paragraph: &mut Paragraph) {
        if let Some((passage, range)) = paragraph.builder.finish() {
            self.storage.add_passage(&passage, range, &paragraph.syntax);
        }
    }
}

fn is_anchored_as_character(shape: Node<'_>) -> bool {
    // A hyperlink wraps its frame.
    let frame = shape.find_child("frame").filter(|_| shape.name() == "a").unwrap_or(shape);
    frame.get_attribute("anchor-type").is_some_and(|anchor_type| anchor_type == "as-char")
}

/// Whether `tokens`, which follow a line break, start with a lowercase word.
fn continues_sentence(tokens: &[Token<'_>]) -> bool {
    let is_content = |token: &&Token<'_>| {
        matches!(token.kind, TokenKind::Text | TokenKind::Tab | TokenKind::LineBreak | TokenKind::Object)
    };
    let text = tokens.iter().find(is_content).and_then(|token| token.node.decode_text());
    text.is_some_and(|text| text.trim_start().starts_with(char::is_lowercase))
}
