//! Compares and classifies the formatting of runs.

use std::collections::HashMap;

use super::locale::NO_LANGUAGE;
use super::namespace::{get_child_value, has_attribute_value, is_enabled, iter_child_elements};
use super::part::Context;
use super::writer::Dialect;
use crate::formats::script_class::ScriptClass;
use crate::formats::xml::Node;

/// Converters from PDF justify lines with a character spacing below this, in twentieths of a point.
const MIN_VISIBLE_SPACING: u32 = 20;
/// Substrings of the names of monospaced fonts, in lower case.
const MONOSPACED_FONTS: [&str; 7] = ["courier", "consol", "menlo", "monaco", " mono", " code", "monospace"];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum RunRole {
    #[default]
    Prose,
    /// In a code style, or in no language.
    Code,
    /// In a monospaced font, which denotes code if the paragraph has other text.
    Monospaced,
    Hidden,
    /// A superscript or a subscript.
    Script,
    Link,
}

#[derive(Clone, Copy, Default)]
pub(super) struct RunFormat {
    /// It is equal for runs that look the same, and 0 for a run without formatting.
    pub id: u32,
    pub role: RunRole,
    pub is_emphasized: bool,
    pub is_underlined: bool,
}

/// The formats of the runs of one part.
#[derive(Default)]
pub(super) struct RunFormats<'a> {
    by_source: HashMap<&'a str, RunFormat>,
    ids: HashMap<String, u32>,
}

impl<'a> RunFormats<'a> {
    /// The format of a run whose `rPr` element is `properties`.
    pub fn get_format(
        &mut self,
        source: &'a str,
        properties: Node<'_>,
        dialect: Dialect,
        context: &Context,
    ) -> RunFormat {
        *self.by_source.entry(&source[properties.range()]).or_insert_with(|| {
            let key = build_key(source, properties, context.locale.source_script);
            let next_id = self.ids.len() as u32 + 1;
            let id = if key.is_empty() { 0 } else { *self.ids.entry(key).or_insert(next_id) };
            let format = match dialect {
                Dialect::Drawing => classify_attributes(properties),
                Dialect::Word | Dialect::Spreadsheet => classify_children(properties, context),
            };
            RunFormat { id, ..format }
        })
    }
}

/// Serializes the properties that affect the appearance of text in `script`.
fn build_key(source: &str, properties: Node<'_>, script: Option<ScriptClass>) -> String {
    let is_ignored = |name: &str| match name {
        "lang" | "altLang" | "noProof" | "dirty" | "err" | "smtClean" | "smtId" | "bmk" | "kumimoji" => true,
        "hint" | "rtl" | "kern" | "charset" => true,
        "bCs" | "iCs" | "szCs" | "cs" | "cstheme" => script.is_some_and(|script| script != ScriptClass::Complex),
        "eastAsia" | "eastAsiaTheme" | "ea" => script.is_some_and(|script| script != ScriptClass::EastAsian),
        _ => false,
    };
    let format_attributes = |element: Node<'_>| {
        let attributes = element.attributes().filter(|attribute| !is_ignored(attribute.name()));
        let mut attributes: Vec<_> =
            attributes.map(|attribute| [attribute.name(), "=", attribute.raw_value].concat()).collect();
        attributes.sort_unstable();
        attributes.join(" ")
    };
    let mut key = format_attributes(properties);
    for child in iter_child_elements(properties).filter(|child| !is_ignored(child.name())) {
        let attributes = format_attributes(child);
        let is_invisible = match child.name() {
            "rFonts" => attributes.is_empty(),
            "spacing" => child
                .get_attribute("val")
                .and_then(|value| value.parse::<i32>().ok())
                .is_some_and(|spacing| spacing.unsigned_abs() < MIN_VISIBLE_SPACING),
            _ => false,
        };
        if !is_invisible {
            key.extend(["<", child.name(), " ", &attributes, ">", &source[child.content()]]);
        }
    }
    key
}

fn is_monospaced(font: Option<Node<'_>>, attribute_name: &str) -> bool {
    let name = font.and_then(|font| font.get_attribute(attribute_name)).unwrap_or_default().to_ascii_lowercase();
    MONOSPACED_FONTS.iter().any(|substring| name.contains(substring))
}

/// Classifies the properties of WordprocessingML and SpreadsheetML, which are child elements.
fn classify_children(properties: Node<'_>, context: &Context) -> RunFormat {
    let has_property = |name| properties.find_child(name).is_some_and(is_enabled);
    let role = if has_property("vanish") {
        RunRole::Hidden
    } else if context.code_styles.is_applied(properties, "rStyle")
        || get_child_value(properties, "lang").is_some_and(|language| language == NO_LANGUAGE)
    {
        RunRole::Code
    } else if get_child_value(properties, "vertAlign").is_some_and(|alignment| alignment != "baseline") {
        RunRole::Script
    } else if is_monospaced(properties.find_child("rFonts"), "ascii") {
        RunRole::Monospaced
    } else {
        RunRole::Prose
    };
    let is_emphasized = ["b", "i", "u", "strike", "highlight", "rStyle"].into_iter().any(has_property);
    RunFormat { id: 0, role, is_emphasized, is_underlined: has_property("u") }
}

/// Classifies the properties of DrawingML, most of which are attributes.
fn classify_attributes(properties: Node<'_>) -> RunFormat {
    let has_property = |name| {
        properties.find_attribute(name).is_some() && !has_attribute_value(properties, name, &["0", "false", "none"])
    };
    let role = if has_attribute_value(properties, "lang", &[NO_LANGUAGE]) {
        RunRole::Code
    } else if has_property("baseline") {
        RunRole::Script
    } else if is_monospaced(properties.find_child("latin"), "typeface") {
        RunRole::Monospaced
    } else if properties.find_child("hlinkClick").is_some() {
        RunRole::Link
    } else {
        RunRole::Prose
    };
    RunFormat {
        id: 0,
        role,
        is_emphasized: ["b", "i", "u"].into_iter().any(has_property),
        is_underlined: has_property("u"),
    }
}
