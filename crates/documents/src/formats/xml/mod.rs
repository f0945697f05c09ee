//! A read-only XML tree with source ranges, and the escaping of text for XML.

mod node;
#[cfg(test)]
mod tests;
mod tree;

use serde::{Deserialize, Serialize};
use tolka_text::Passage;

pub(crate) use self::node::{Attribute, Node};
pub(crate) use self::tree::{NodeKind, XmlTree};
use crate::splice::{Splice, Syntax};
use crate::storage::PassageStore;

/// Character data in XML. The markup of the markers is copied.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum XmlSyntax {
    Content,
    /// An attribute value, without its quotation marks.
    Attribute,
}

impl XmlSyntax {
    /// Appends `text` to `output` with escapes. Characters that XML cannot represent are dropped.
    pub fn escape_text(self, text: &str, output: &mut String) {
        for c in text.chars() {
            match (c, self) {
                ('&', _) => *output += "&amp;",
                ('<', _) => *output += "&lt;",
                ('>', _) => *output += "&gt;",
                ('\r', _) => *output += "&#13;",
                ('"', Self::Attribute) => *output += "&quot;",
                ('\'', Self::Attribute) => *output += "&apos;",
                ('\n', Self::Attribute) => *output += "&#10;",
                ('\t', Self::Attribute) => *output += "&#9;",
                ('\0'..='\u{8}' | '\u{B}'..='\u{1F}' | '\u{FFFE}' | '\u{FFFF}', _) => {}
                _ => output.push(c),
            }
        }
    }
}

impl Syntax for XmlSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        splice.format_passage(splice.translation(), |text, output| self.escape_text(text, output))
    }
}

impl PassageStore {
    /// Records that the value of `attribute` is translated, unless it refers to an entity of the document.
    pub fn add_xml_attribute(&mut self, attribute: &Attribute<'_>) {
        if let Some(value) = attribute.decode_value() {
            self.add_passage(&Passage::from_text(value), attribute.value_range.clone(), &XmlSyntax::Attribute);
        }
    }

    /// Records that `element` gets `attributes`, each a qualified name and a value that needs no escapes. An attribute
    /// that it lacks is appended, and one whose value is `None` is removed.
    pub fn set_xml_attributes(&mut self, element: Node<'_>, attributes: &[(&str, Option<&str>)]) {
        let mut missing = attributes.to_vec();
        let mut previous_end = element.start_tag().start + "<".len() + element.qualified_name().len();
        for attribute in element.attributes() {
            let end = attribute.value_range.end + "\"".len();
            let index = missing.iter().position(|&(name, _)| name == attribute.qualified_name);
            match index.map(|index| missing.remove(index).1) {
                Some(Some(value)) if value != attribute.raw_value => self.add_replacement(attribute.value_range, value),
                Some(None) => self.add_replacement(previous_end..end, ""),
                _ => {}
            }
            previous_end = end;
        }
        let appended: String =
            missing.iter().filter_map(|&(name, value)| Some(format!(" {name}=\"{}\"", value?))).collect();
        if !appended.is_empty() {
            self.add_replacement(previous_end..previous_end, appended);
        }
    }
}
