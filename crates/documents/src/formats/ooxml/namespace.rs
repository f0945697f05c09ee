//! The XML namespaces of Office Open XML, in their transitional and strict forms, and its simple types.

use std::borrow::Cow;
use std::fmt::Write;

use crate::formats::xml::{Node, NodeKind, XmlSyntax};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Namespace {
    Word,
    Drawing,
    Chart,
    Presentation,
    Spreadsheet,
    DublinCore,
    Other,
}

pub(super) fn get_namespace(node: Node<'_>) -> Namespace {
    let uri = node.namespace();
    let path =
        uri.strip_prefix("http://schemas.openxmlformats.org/").or(uri.strip_prefix("http://purl.oclc.org/ooxml/"));
    match path.unwrap_or(uri) {
        "wordprocessingml/2006/main" | "wordprocessingml/main" => Namespace::Word,
        "drawingml/2006/main" | "drawingml/main" => Namespace::Drawing,
        "drawingml/2006/chart" | "drawingml/chart" | "http://schemas.microsoft.com/office/drawing/2014/chartex" => {
            Namespace::Chart
        }
        "presentationml/2006/main" | "presentationml/main" => Namespace::Presentation,
        "spreadsheetml/2006/main"
        | "spreadsheetml/main"
        | "http://schemas.microsoft.com/office/spreadsheetml/2009/9/main"
        | "http://schemas.microsoft.com/office/spreadsheetml/2018/threadedcomments" => Namespace::Spreadsheet,
        "http://purl.org/dc/elements/1.1/" => Namespace::DublinCore,
        _ => Namespace::Other,
    }
}

pub(super) fn iter_child_elements(node: Node<'_>) -> impl Iterator<Item = Node<'_>> + Clone {
    node.children().filter(|child| child.kind() == NodeKind::Element)
}

/// The local name of the parent of `node`, or an empty string.
pub(super) fn get_parent_name(node: Node<'_>) -> &str {
    node.parent().map_or("", Node::name)
}

/// The `val` attribute of the first child of `node` that is called `name`.
pub(super) fn get_child_value<'a>(node: Node<'a>, name: &str) -> Option<Cow<'a, str>> {
    node.find_child(name)?.get_attribute("val")
}

pub(super) fn has_attribute_value(node: Node<'_>, name: &str, values: &[&str]) -> bool {
    node.find_attribute(name).is_some_and(|attribute| values.contains(&attribute.raw_value))
}

/// Whether a boolean property such as `<w:b/>` is enabled.
pub(super) fn is_enabled(property: Node<'_>) -> bool {
    !has_attribute_value(property, "val", &["0", "false", "off", "none"])
}

/// The content of an element, or `None` if it has anything but character data.
pub(super) fn decode_content(element: Node<'_>) -> Option<String> {
    element.children().map(Node::decode_text).collect()
}

/// The UTF-16 code unit of the `_xHHHH_` escape at the start of `text`.
fn parse_escape(text: &str) -> Option<u16> {
    let digits = text.strip_prefix("_x")?.get(..5)?.strip_suffix('_')?;
    u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// Decodes the `_xHHHH_` escapes of SpreadsheetML's type `ST_Xstring`.
pub(super) fn decode_xstring(text: &str) -> String {
    if !text.contains("_x") {
        return text.into();
    }
    let (mut units, mut rest) = (Vec::new(), text);
    while let Some(c) = rest.chars().next() {
        let escape = parse_escape(rest);
        match escape {
            Some(unit) => units.push(unit),
            None => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
        }
        rest = &rest[escape.map_or(c.len_utf8(), |_| "_xHHHH_".len())..];
    }
    String::from_utf16_lossy(&units)
}

/// The inverse of [`decode_xstring`], followed by the escapes of XML.
pub(super) fn escape_xstring(text: &str, syntax: XmlSyntax) -> String {
    let (mut encoded, mut output) = (String::with_capacity(text.len()), String::new());
    for (offset, c) in text.char_indices() {
        let needs_escape = match c {
            '\t' | '\n' => matches!(syntax, XmlSyntax::Attribute),
            '_' => parse_escape(&text[offset..]).is_some(),
            _ => matches!(c, '\0'..='\u{1F}' | '\u{FFFE}' | '\u{FFFF}'),
        };
        if needs_escape {
            write!(encoded, "_x{:04X}_", u32::from(c)).expect("writing to a string cannot fail");
        } else {
            encoded.push(c);
        }
    }
    syntax.escape_text(&encoded, &mut output);
    output
}

/// The length of `text` as Office counts it.
pub(super) fn count_utf16_units(text: &str) -> usize {
    text.chars().map(char::len_utf16).sum()
}
