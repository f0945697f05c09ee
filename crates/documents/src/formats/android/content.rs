//! Converts the content of a `string` or an `item` into passages.

use std::ops::Range;

use tolka_text::{DocumentError, MarkerKind};

use super::syntax::{QuoteStates, ResourceSyntax, TextDecoder};
use crate::builder::PassageBuilder;
use crate::formats::strings::is_text;
use crate::formats::xml::{Node, NodeKind};
use crate::storage::PassageStore;

/// Elements that end a passage.
const BLOCK_ELEMENTS: [&str; 13] =
    ["blockquote", "div", "h1", "h2", "h3", "h4", "h5", "h6", "li", "ol", "p", "td", "ul"];

pub(super) struct ContentParser<'a> {
    source: &'a str,
    storage: &'a mut PassageStore,
    builder: PassageBuilder,
    decoder: TextDecoder,
    is_cdata: bool,
    is_formatted: bool,
    /// Whether quoting was in effect at the start of the passage.
    starts_quoted: bool,
    quoted_markup: Vec<(usize, QuoteStates)>,
}

impl<'a> ContentParser<'a> {
    /// Records the passages of `element`. `is_formatted` tells whether it has printf directives.
    pub fn add_element(
        source: &'a str,
        storage: &'a mut PassageStore,
        element: Node<'_>,
        is_formatted: bool,
    ) -> Result<(), DocumentError> {
        let is_cdata = element.children().any(|child| child.kind() == NodeKind::CData);
        let (builder, decoder, starts_quoted, quoted_markup) = Default::default();
        let mut parser =
            Self { source, storage, builder, decoder, is_cdata, is_formatted, starts_quoted, quoted_markup };
        parser.add_children(element)?;
        parser.decoder.is_quoted = false;
        parser.finish_passage();
        Ok(())
    }

    fn add_children(&mut self, parent: Node<'_>) -> Result<(), DocumentError> {
        for node in parent.children() {
            match node.kind() {
                NodeKind::Text | NodeKind::CData => {
                    let text = self.decoder.decode(&node.decode_text().unwrap_or_default());
                    let text = text.ok_or_else(|| node.create_error("the string has an invalid \\u escape"))?;
                    self.builder.add_text(&text, node.range());
                }
                NodeKind::Other => self.start_markup(node.range()).add_marker(MarkerKind::Standalone, node.range()),
                NodeKind::Element if node.name() != "g" || node.prefix().is_empty() => self.add_span(node)?,
                NodeKind::Element | NodeKind::EntityReference => self.add_object(node),
            }
            if self.builder.is_full() {
                self.finish_passage();
            }
        }
        Ok(())
    }

    /// Adds the space that precedes `markup`, and returns the builder for its marker.
    fn start_markup(&mut self, markup: Range<usize>) -> &mut PassageBuilder {
        let (accepted_space, space) = (self.decoder.accepts_space, self.decoder.take_space());
        self.builder.add_text(space, markup.start..markup.start);
        self.decoder.accepts_space = accepted_space && space.is_empty();
        &mut self.builder
    }

    /// Adds an `xliff:g` element or an entity reference, which is copied and does not end quoting.
    fn add_object(&mut self, node: Node<'_>) {
        self.start_markup(node.range()).add_marker(MarkerKind::Object, node.range());
        let (text, was_quoted) = (node.collect_text(), self.decoder.is_quoted);
        let mut decoder = TextDecoder::default();
        decoder.is_quoted = was_quoted;
        decoder.decode(&text);
        (self.decoder.is_quoted, self.decoder.accepts_space) = (decoder.is_quoted, true);
        let is_independent = node.kind() == NodeKind::Element && !text.contains(['"', '\'', ' ', '\n', '\t']);
        if (was_quoted || decoder.is_quoted) && !is_independent {
            self.quoted_markup.push((node.range().start, [was_quoted, decoder.is_quoted]));
        }
    }

    /// Adds an element such as `b`, each of whose tags ends quoting.
    fn add_span(&mut self, element: Node<'_>) -> Result<(), DocumentError> {
        let (name, is_block) = (element.name(), BLOCK_ELEMENTS.contains(&element.name()));
        self.decoder.is_quoted = false;
        if is_block {
            self.finish_passage();
        } else if element.content().is_empty() {
            match name {
                "br" => self.start_markup(element.range()).add_line_break(false, element.range()),
                _ => self.start_markup(element.range()).add_marker(MarkerKind::Standalone, element.range()),
            }
            return Ok(());
        } else {
            self.start_markup(element.range()).open_tag(name, element.start_tag());
        }
        self.add_children(element)?;
        self.decoder.is_quoted = false;
        match is_block {
            true => self.finish_passage(),
            false => self.start_markup(element.end_tag()).close_tag(name, element.end_tag()),
        }
        Ok(())
    }

    fn finish_passage(&mut self) {
        let is_quoted = self.decoder.is_quoted;
        let syntax = ResourceSyntax {
            is_cdata: self.is_cdata,
            is_formatted: self.is_formatted,
            has_bare_attribute_quotes: self.decoder.has_bare_attribute_quotes,
            quote_states: [std::mem::replace(&mut self.starts_quoted, is_quoted), is_quoted],
            quoted_markup: std::mem::take(&mut self.quoted_markup),
        };
        (self.decoder.accepts_space, self.decoder.has_pending_space) = (false, false);
        if let Some((passage, range)) = self.builder.finish().filter(|(passage, _)| is_text(&passage.text)) {
            self.storage.add_passage(&passage, self.trim_range(range), &syntax);
        }
    }

    /// Leaves the indentation around a passage out of its range.
    fn trim_range(&self, range: Range<usize>) -> Range<usize> {
        let start = range.end - self.source[range.clone()].trim_ascii_start().len();
        start..start + self.source[range].trim_ascii().len()
    }
}
