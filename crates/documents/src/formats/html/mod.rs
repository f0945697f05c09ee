//! HTML and XHTML. A passage is a run of text and inline tags, or the value of a human-readable attribute.
//!
//! The HTML tokenizer or the XML reader passes tags and text to one [`HtmlParser`]. Both read a copy of the source in
//! which the template tags are masked, so all offsets agree.

mod attributes;
mod element_types;
mod elements;
mod labels;
pub mod language;
mod parser;
pub mod syntax;
mod templates;
pub mod tokens;
mod xhtml;

use std::ops::Range;

use tolka_text::DocumentError;

use self::parser::HtmlParser;
use self::syntax::HtmlSyntax;
use self::templates::Template;
use self::tokens::{HtmlToken, iter_tokens};
use super::charset::declare_utf8;
use super::xml::XmlTree;
use crate::DocumentOptions;
use crate::signatures::XHTML_NAMESPACE;
use crate::storage::PassageStore;

/// A page is XHTML if it names that namespace within this many bytes.
const NAMESPACE_SEARCH_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum PageType {
    /// HTML, unless it declares that it is XHTML.
    Html,
    Xhtml,
    /// XHTML in which nothing is template syntax.
    EpubContent,
}

pub(crate) fn parse_html(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    parse_page(source, PageType::Html, options)
}

pub(crate) fn parse_xhtml(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    parse_page(source, PageType::Xhtml, options)
}

pub(crate) fn parse_epub_content(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    parse_page(source, PageType::EpubContent, options)
}

/// Adds the records of the HTML fragment at `range` of `source`, which is the text of `storage`, to `storage`.
///
/// All of them lie inside `range`. An element that is still open at its end does not affect a later call.
pub(crate) fn add_html_fragment(
    storage: &mut PassageStore,
    source: &str,
    range: Range<usize>,
    options: &DocumentOptions,
) {
    let template = Template::parse(source, range);
    add_tokens(HtmlParser::new(storage, &template, HtmlSyntax::default(), options), &template, false);
}

fn parse_page(source: &str, page_type: PageType, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let (source, is_ascii) = declare_utf8(source);
    let template = match page_type {
        PageType::EpubContent => Template::without_tags(&source),
        PageType::Html | PageType::Xhtml => Template::parse(&source, 0..source.len()),
    };
    let is_xml = page_type != PageType::Html || declares_xhtml(template.masked_text());
    let mut storage = PassageStore::new(&*source);
    let syntax = HtmlSyntax { is_ascii, is_xml, ..HtmlSyntax::default() };
    let parser = HtmlParser::new(&mut storage, &template, syntax, options);
    match is_xml.then(|| XmlTree::parse(template.masked_text())) {
        Some(Ok(tree)) => xhtml::add_tree(parser, &tree),
        // Many pages that declare XHTML are not well-formed, and browsers read them as HTML. An exceeded limit or an
        // external entity is a different error.
        Some(Err(error)) if page_type != PageType::Html && !error.reason.starts_with("invalid XML") => {
            return Err(error);
        }
        _ => add_tokens(parser, &template, is_xml),
    }
    Ok(storage)
}

fn declares_xhtml(source: &str) -> bool {
    let source = source.trim_start_matches('\u{FEFF}').trim_ascii_start();
    source.starts_with("<?xml")
        || source[..source.floor_char_boundary(NAMESPACE_SEARCH_BYTES)].contains(XHTML_NAMESPACE)
}

/// Passes the HTML tokens of `template` to `parser`. If `is_xml` is set, any element can be self-closing.
fn add_tokens(mut parser: HtmlParser<'_>, template: &Template<'_>, is_xml: bool) {
    let (source, base_offset) = (template.source, template.start_offset);
    // Text starts where the tag before it ends, and ends where the next one starts.
    let (mut text, mut text_end, mut offset) = (String::new(), 0, base_offset);
    for (token, span) in iter_tokens(template.masked_text().as_bytes()) {
        if let HtmlToken::Text(part) = token {
            (text, text_end) = (if text.is_empty() { part } else { text + &part }, base_offset + span.end);
            continue;
        }
        let start = source.floor_char_boundary(base_offset + span.start).max(offset);
        let range = start..source.ceil_char_boundary(base_offset + span.end).max(start);
        parser.handle_text(&std::mem::take(&mut text), offset..start);
        offset = range.end;
        match token {
            HtmlToken::StartTag(mut tag) => {
                tag.attributes.iter_mut().for_each(|attribute| attribute.start += base_offset);
                parser.close_implied_elements(&tag.name);
                let is_void = parser.is_void_in_html(&tag) || is_xml && tag.is_self_closing;
                parser.handle_start_tag(&tag, range.clone(), is_void.then_some(range.end));
            }
            HtmlToken::EndTag(name) => parser.handle_end_tag(&name, range),
            HtmlToken::Comment => parser.handle_comment(range),
            HtmlToken::Declaration | HtmlToken::Text(_) => parser.handle_declaration(),
        }
    }
    if !text.is_empty() {
        parser.handle_text(&text, offset..source.ceil_char_boundary(text_end).max(offset));
    }
    parser.flush();
}
