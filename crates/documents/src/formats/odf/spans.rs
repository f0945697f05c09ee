//! Compares the formatting of spans. Editors split text into spans for each editing session and proofing language.

use std::collections::HashMap;

use super::get_name;
use crate::formats::xml::{Attribute, Node};

/// The character styles for program code, as LibreOffice and Pandoc name them.
const CODE_STYLES: [&str; 3] = ["Source_20_Text", "Source_Text", "Teletype"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SpanStyle<'a> {
    /// It looks like the text around it.
    Plain,
    Code,
    /// It looks like the style of this name.
    Formatted(&'a str),
    /// It has an attribute other than its style, such as an id.
    Unique,
}

/// The automatic text styles of a part, by name.
pub(super) struct SpanStyles<'a>(HashMap<&'a str, SpanStyle<'a>>);

impl<'a> SpanStyles<'a> {
    pub fn new(root: Node<'a>) -> Self {
        let (mut styles, mut first_names) = (HashMap::new(), HashMap::new());
        for style in root.find_child("automatic-styles").into_iter().flat_map(Node::children) {
            let get_value = |name| style.find_attribute(name).map(|attribute| attribute.raw_value);
            let (("style", "style"), Some("text"), Some(name)) =
                (get_name(style), get_value("family"), get_value("name"))
            else {
                continue;
            };
            let attributes = style.descendants().flat_map(Node::attributes).filter(is_visible_property);
            let mut properties: Vec<_> =
                attributes.map(|attribute| (attribute.qualified_name, attribute.raw_value)).collect();
            properties.sort_unstable();
            let span_style = match get_value("parent-style-name") {
                Some(parent) if properties.is_empty() || CODE_STYLES.contains(&parent) => classify_named_style(parent),
                None if properties.is_empty() => SpanStyle::Plain,
                parent => SpanStyle::Formatted(first_names.entry((parent, properties)).or_insert(name)),
            };
            styles.insert(name, span_style);
        }
        Self(styles)
    }

    pub fn get_style(&self, span: Node<'a>) -> SpanStyle<'a> {
        let mut attributes = span.attributes();
        match (attributes.next(), attributes.next()) {
            (None, _) => SpanStyle::Plain,
            (Some(attribute), None) if attribute.name() == "style-name" => {
                self.0.get(attribute.raw_value).copied().unwrap_or_else(|| classify_named_style(attribute.raw_value))
            }
            _ => SpanStyle::Unique,
        }
    }
}

fn classify_named_style(name: &str) -> SpanStyle<'_> {
    if CODE_STYLES.contains(&name) { SpanStyle::Code } else { SpanStyle::Formatted(name) }
}

fn is_visible_property(attribute: &Attribute<'_>) -> bool {
    let name = attribute.name().trim_end_matches("-asian").trim_end_matches("-complex");
    !matches!(name, "rsid" | "paragraph-rsid" | "language" | "country" | "script" | "rfc-language-tag")
}
