//! HTML blocks and inline tags, whose text the HTML parser extracts.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::masking::MaskedSource;
use super::opaque::{OpaqueKind, OpaqueSpan};
use crate::DocumentOptions;
use crate::formats::html::add_html_fragment;
use crate::splice::{Splice, Syntax};
use crate::storage::PassageStore;

/// The tags of these elements end a sentence.
const BLOCK_ELEMENTS: &str = "address article aside blockquote caption center dd details div dl dt figcaption figure \
    footer form h1 h2 h3 h4 h5 h6 header hr iframe li main nav noscript ol option p pre script section select style \
    summary table tbody td textarea tfoot th thead tr ul";

/// The name of the start or end `tag` in lower case. It is empty for a comment or a declaration.
pub(super) fn get_tag_name(tag: &str) -> String {
    let name = tag.trim_start_matches([' ', '<', '/']).chars().take_while(|&c| c.is_ascii_alphanumeric() || c == '-');
    name.map(|c| c.to_ascii_lowercase()).collect()
}

pub(super) fn is_block_element(name: &str) -> bool {
    BLOCK_ELEMENTS.split(' ').any(|known| known == name)
}

pub(super) struct RawHtml<'a> {
    masked: &'a MaskedSource,
    options: &'a DocumentOptions,
    /// The source, in which the `>` of block quotes and the code between template tags are replaced in each HTML block.
    text: String,
}

impl<'a> RawHtml<'a> {
    pub fn new(source: &str, masked: &'a MaskedSource, options: &'a DocumentOptions) -> Self {
        Self { masked, options, text: source.into() }
    }

    /// Hides `range`, the container prefix of a line in an HTML block.
    pub fn hide_prefix(&mut self, range: Range<usize>) {
        let prefix = self.text[range.clone()].replace('>', " ");
        self.text.replace_range(range, &prefix);
    }

    pub fn add_block(&mut self, storage: &mut PassageStore, range: Range<usize>) {
        let spans = self.masked.get_spans_after(range.start).iter().take_while(|span| span.range.end <= range.end);
        for span in spans.clone().filter(|span| span.kind == OpaqueKind::Block) {
            if let Some(length) = span.range.len().checked_sub("<!---->".len()) {
                self.text.replace_range(span.range.clone(), &format!("<!--{}-->", "x".repeat(length)));
            }
        }
        // An inline tag starts a block only while it is alone on its line, so no word may move next to it.
        let first_line = self.text[range.clone()].lines().next().unwrap_or_default();
        let name = get_tag_name(first_line);
        let is_verbatim = |span: &&OpaqueSpan| span.kind == OpaqueKind::Element;
        let is_lone_tag = !name.is_empty()
            && !is_block_element(&name)
            && first_line.find('>') == Some(first_line.trim_ascii_end().len() - 1)
            && spans.clone().find(is_verbatim).is_none_or(|span| span.range.start >= range.start + first_line.len());
        let split_offset = range.start + if is_lone_tag { first_line.len() } else { 0 };
        add_html_fragment(storage, &self.text, range.start..split_offset, self.options);
        add_html_fragment(storage, &self.text, split_offset..range.end, self.options);
        if self.text[range.clone()].trim_ascii_end().contains('\n') {
            storage.add_passages(&[], range, &HtmlRepair::BlankLines);
        }
    }

    /// Adds the attributes of the inline start tag at `range`.
    pub fn add_attributes(&self, storage: &mut PassageStore, range: Range<usize>, is_in_table: bool) {
        let tag = &self.text[range.clone()];
        let has_quote_prefix = tag.contains('\n') && tag.matches('>').count() > 1;
        if tag.contains('=') && !has_quote_prefix {
            add_html_fragment(storage, &self.text, range.clone(), self.options);
            if is_in_table && !tag.contains('|') {
                storage.add_passages(&[], range, &HtmlRepair::Pipes);
            }
        }
    }
}

/// Removes from translated HTML what would end its Markdown container.
#[derive(Serialize, Deserialize)]
enum HtmlRepair {
    BlankLines,
    Pipes,
}

impl Syntax for HtmlRepair {
    fn write(&self, splice: &Splice<'_>) -> String {
        let mut html = String::new();
        splice.copy_source(splice.range.clone(), &mut html);
        let is_blank = |line: &str| line.trim_matches([' ', '\t', '\r', '\n', '>']).is_empty();
        match self {
            Self::Pipes => html.replace('|', "&#124;"),
            Self::BlankLines if splice.source[splice.range.clone()].lines().any(is_blank) => html,
            Self::BlankLines => html.split_inclusive('\n').filter(|line| !is_blank(line)).collect(),
        }
    }

    fn is_always_written(&self) -> bool {
        true
    }
}
