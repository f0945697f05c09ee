//! Passes the nodes of well-formed XHTML to the HTML parser.

use super::element_types::{VOID_ELEMENTS, is_in_list};
use super::parser::HtmlParser;
use super::tokens::{StartTag, decode_references};
use crate::formats::xml::{Attribute, Node, NodeKind, XmlTree};
use crate::signatures::XHTML_NAMESPACE;

/// A named character reference of HTML stands for at most this many characters.
const MAX_REFERENCE_CHARACTERS: usize = 2;

pub(super) fn add_tree(mut parser: HtmlParser<'_>, tree: &XmlTree<'_>) {
    add_node(&mut parser, tree.root());
    parser.flush();
}

/// The depth limit of [`XmlTree`] bounds the recursion.
fn add_node(parser: &mut HtmlParser<'_>, node: Node<'_>) {
    match node.kind() {
        NodeKind::Element => add_element(parser, node),
        NodeKind::Text | NodeKind::CData => match node.decode_text() {
            Some(text) if node.kind() == NodeKind::Text => parser.handle_text(&text, node.range()),
            Some(text) => parser.handle_cdata(&text, node.range()),
            None => parser.handle_object(node.range()),
        },
        NodeKind::EntityReference => match decode_html_entity(&parser.template.source[node.range()]) {
            Some(text) => parser.handle_text(&text, node.range()),
            None => parser.handle_object(node.range()),
        },
        NodeKind::Other => parser.handle_comment(node.range()),
    }
}

fn add_element(parser: &mut HtmlParser<'_>, element: Node<'_>) {
    let has_html_name = element.namespace() == XHTML_NAMESPACE || matches!(element.name(), "svg" | "math");
    let name = if has_html_name { element.name() } else { element.qualified_name() }.to_ascii_lowercase();
    let mut tag = StartTag { name, is_self_closing: element.end_tag().is_empty(), attributes: Vec::new() };
    for attribute in element.attributes() {
        let before_value = &parser.template.masked_text()[..attribute.value_range.start];
        let start = before_value.rfind('=').unwrap_or_default();
        if let Some(added) = tag.add_attribute(attribute.qualified_name.as_bytes(), start) {
            added.value = decode_attribute(&attribute).unwrap_or_default();
        }
    }
    let is_void = tag.is_self_closing || element.content().is_empty() && is_in_list(&tag.name, VOID_ELEMENTS);
    parser.handle_start_tag(&tag, element.start_tag(), is_void.then_some(element.range().end));
    if !is_void {
        element.children().for_each(|child| add_node(parser, child));
        parser.handle_end_tag(&tag.name, element.end_tag());
    }
}

/// The text of `reference`, such as `&eacute;`, if HTML defines it.
fn decode_html_entity(reference: &str) -> Option<String> {
    Some(decode_references(reference)).filter(|text| text.chars().count() <= MAX_REFERENCE_CHARACTERS)
}

/// The value of `attribute`, or `None` if it refers to an entity that neither XML nor HTML defines.
fn decode_attribute(attribute: &Attribute<'_>) -> Option<String> {
    attribute.decode_value().map(String::from).or_else(|| {
        let is_defined = |rest: &str| rest.find(';').and_then(|end| decode_html_entity(&format!("&{}", &rest[..=end])));
        let mut references = attribute.raw_value.split('&').skip(1);
        references.all(|rest| is_defined(rest).is_some()).then(|| decode_references(attribute.raw_value))
    })
}
