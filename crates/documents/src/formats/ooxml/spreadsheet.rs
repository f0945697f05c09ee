//! Reads the text of SpreadsheetML parts.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tolka_text::{MarkerKind, Passage};

use super::header_footer::add_header_footer;
use super::namespace::{
    count_utf16_units, decode_content, decode_xstring, escape_xstring, get_parent_name, has_attribute_value,
    iter_child_elements,
};
use super::part::PartReader;
use super::writer::{Dialect, MAX_CELL_LENGTH};
use crate::builder::PassageBuilder;
use crate::formats::xml::{Node, XmlSyntax};
use crate::splice::{PassagePart, Splice, Syntax, split_at_markers};

/// The translated attributes of each element, with Excel's limits on their lengths.
const TRANSLATED_ATTRIBUTES: [(&str, &[(&str, usize)]); 2] = [
    ("dataValidation", &[("promptTitle", 32), ("prompt", 255), ("errorTitle", 32), ("error", 255)]),
    ("hyperlink", &[("tooltip", 255)]),
];
/// The children of `workbook` that precede `calcPr` and can follow `sheets`.
const BEFORE_CALCULATION: [&str; 4] = ["sheets", "functionGroups", "externalReferences", "definedNames"];
/// A comment with more mentions is not translated.
const MAX_MENTIONS: usize = 256;

/// Whether `element` is the value of a cell that has a string but no formula.
pub(super) fn is_string_value(element: Node<'_>) -> bool {
    let is_constant = |cell: Node<'_>| {
        iter_child_elements(cell).next().is_some_and(|first| first.range() == element.range())
            && has_attribute_value(cell, "t", &["str"])
    };
    element.name() == "v" && element.parent().is_some_and(is_constant)
}

/// Whether the worksheet `root` has text that is not in the shared strings.
pub(super) fn has_own_text(root: Node<'_>) -> bool {
    root.descendants().any(|node| {
        matches!(node.name(), "is" | "headerFooter" | "dataValidation" | "hyperlink") || is_string_value(node)
    })
}

/// The text of a shared or inline string, without its phonetic guides.
pub(super) fn collect_string(string: Node<'_>) -> String {
    let elements = iter_child_elements(string).filter_map(|child| match child.name() {
        "t" => Some(child),
        "r" => child.find_child("t"),
        _ => None,
    });
    elements.filter_map(decode_content).map(|text| decode_xstring(&text)).collect()
}

impl<'a> PartReader<'a> {
    pub fn read_spreadsheet_part(&mut self) {
        if self.root.name() == "workbook" {
            return self.request_recalculation();
        }
        // The cells of an array formula, except for the first, look like constants.
        let is_array_formula = |node: Node<'_>| node.name() == "f" && has_attribute_value(node, "t", &["array"]);
        let has_array_formula = self.root.descendants().any(is_array_formula);
        self.read_spreadsheet_children(self.root, has_array_formula);
    }

    fn read_spreadsheet_children(&mut self, parent: Node<'a>, has_array_formula: bool) {
        let kept_strings = &self.context.kept_strings;
        for element in iter_child_elements(parent) {
            match element.name() {
                "si" | "is" if !kept_strings.is_translated(&collect_string(element)) => {}
                "si" | "is" => self.read_runs(element, Dialect::Spreadsheet),
                "text" if parent.name() == "comment" => self.read_runs(element, Dialect::Spreadsheet),
                "threadedComment" => self.read_threaded_comment(element),
                "v" if !has_array_formula && is_string_value(element) => {
                    let text = decode_content(element).map(|text| decode_xstring(&text));
                    if let Some(text) = text.filter(|text| kept_strings.is_translated(text)) {
                        let syntax = StringSyntax { xml: XmlSyntax::Content, max_length: MAX_CELL_LENGTH };
                        self.records.add_passages(vec![Passage::from_text(text)], element.content(), syntax);
                    }
                }
                _ if get_parent_name(element) == "headerFooter" => add_header_footer(element, &mut self.records),
                _ => {
                    self.read_spreadsheet_attributes(element);
                    self.read_spreadsheet_children(element, has_array_formula);
                }
            }
        }
    }

    fn read_spreadsheet_attributes(&mut self, element: Node<'a>) {
        let attributes = TRANSLATED_ATTRIBUTES.iter().filter(|(name, _)| *name == element.name());
        for &(name, max_length) in attributes.flat_map(|(_, attributes)| *attributes) {
            if let Some(attribute) = element.find_attribute(name)
                && let Some(value) = attribute.decode_value()
            {
                let passages = vec![Passage::from_text(decode_xstring(&value))];
                let syntax = StringSyntax { xml: XmlSyntax::Attribute, max_length };
                self.records.add_passages(passages, attribute.value_range, syntax);
            }
        }
    }

    /// Makes Excel refresh the cached results of formulas, which can contain the source text of other cells.
    fn request_recalculation(&mut self) {
        if !self.context.kept_strings.has_text_results {
            return;
        }
        match self.root.find_child("calcPr") {
            Some(properties) => self.records.set_attribute(properties, "", "fullCalcOnLoad", "1"),
            None => {
                let markup = format!("<{}calcPr fullCalcOnLoad=\"1\"/>", self.root.prefix());
                self.records.insert_child(self.root, &BEFORE_CALCULATION, &markup);
            }
        }
    }

    fn read_threaded_comment(&mut self, comment: Node<'a>) {
        if let Some((passage, syntax)) = parse_threaded_comment(comment) {
            self.records.add_passages(vec![passage], syntax.text_range.start..comment.content().end, syntax);
        }
    }
}

/// A string without runs. The source stays if the translation is longer than `max_length`.
#[derive(Serialize, Deserialize)]
struct StringSyntax {
    xml: XmlSyntax,
    max_length: usize,
}

impl Syntax for StringSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let text = &splice.translation().text;
        if count_utf16_units(text) > self.max_length {
            return splice.source[splice.range.clone()].into();
        }
        escape_xstring(text, self.xml)
    }
}

/// The text of a threaded comment and the elements after it, which have the offsets of the names that it mentions.
#[derive(Serialize, Deserialize)]
struct ThreadedCommentSyntax {
    text_range: Range<usize>,
    /// The text of each mention, and the value range of its `startIndex` attribute, which is its marker's `markup`.
    mentions: Vec<(String, Range<usize>)>,
}

/// Returns `None` if `comment` has no text, or if its mentions are inconsistent with that.
fn parse_threaded_comment(comment: Node<'_>) -> Option<(Passage, ThreadedCommentSyntax)> {
    let element = comment.find_child("text")?;
    let units: Vec<_> = decode_xstring(&decode_content(element)?).encode_utf16().collect();
    let mut spans = Vec::new();
    for mention in comment.find_child("mentions").into_iter().flat_map(iter_child_elements) {
        let start_attribute = mention.find_attribute("startIndex")?;
        let start: usize = start_attribute.raw_value.parse().ok()?;
        let end = start.checked_add(mention.get_attribute("length")?.parse().ok()?)?;
        spans.push((start..end, start_attribute.value_range));
    }
    if spans.len() > MAX_MENTIONS || spans.iter().any(|(_, attribute)| attribute.start < element.range().end) {
        return None;
    }
    spans.sort_by_key(|(span, _)| span.start);
    let (mut builder, mut mentions, mut copied_offset) = (PassageBuilder::default(), Vec::new(), 0);
    let decode = |range: Range<usize>| String::from_utf16(units.get(range)?).ok();
    for (span, attribute_range) in spans {
        builder.add_text(&decode(copied_offset..span.start)?, 0..0);
        builder.add_marker(MarkerKind::Object, attribute_range.clone());
        copied_offset = span.end;
        mentions.push((decode(span)?, attribute_range));
    }
    builder.add_text(&decode(copied_offset..units.len())?, 0..0);
    mentions.sort_by_key(|(_, attribute_range)| attribute_range.start);
    Some((builder.finish()?.0, ThreadedCommentSyntax { text_range: element.content(), mentions }))
}

impl Syntax for ThreadedCommentSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let (mut text, mut length, mut start_indices) = (String::new(), 0, vec![0; self.mentions.len()]);
        for part in split_at_markers(splice.translation()) {
            let piece = match part {
                PassagePart::Text(piece) => piece,
                PassagePart::Marker(marker) => {
                    let index = self.mentions.partition_point(|(_, range)| range.start < marker.markup.start);
                    start_indices[index] = length;
                    &self.mentions[index].0
                }
            };
            text += piece;
            length += count_utf16_units(piece);
        }
        if length > MAX_CELL_LENGTH {
            return splice.source[splice.range.clone()].into();
        }
        let (mut output, mut copied_offset) = (escape_xstring(&text, XmlSyntax::Content), self.text_range.end);
        for ((_, range), start_index) in self.mentions.iter().zip(start_indices) {
            output.extend([&splice.source[copied_offset..range.start], &start_index.to_string()]);
            copied_offset = range.end;
        }
        output + &splice.source[copied_offset..splice.range.end]
    }
}
