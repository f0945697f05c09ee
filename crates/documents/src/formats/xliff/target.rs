//! Writes a `target` element and its state.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tolka_text::{LanguageTag, Passage};

use super::entry::{Entry, REVIEW_SUBSTATE};
use crate::formats::xml::{Node, NodeKind, XmlSyntax};
use crate::splice::{Splice, Syntax};
use crate::storage::PassageStore;

#[derive(Serialize, Deserialize)]
struct TargetSyntax {
    is_version_2: bool,
    /// The markup before the state attributes, between them and the translation, and after the translation.
    markup: [String; 3],
    /// The source range of each passage.
    passage_ranges: Vec<Range<usize>>,
    is_cdata: bool,
    /// The content of a translation that this one replaces, which is kept as a comment.
    previous_translation: Option<String>,
}

impl Syntax for TargetSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let mut content = String::new();
        for ((source, translation), range) in splice.passages.iter().zip(splice.translations).zip(&self.passage_ranges)
        {
            content += &if (&source.text, &source.markers) == (&translation.text, &translation.markers) {
                splice.source[range.clone()].into()
            } else if self.is_cdata {
                splice.format_passage(translation, write_cdata)
            } else {
                splice.format_passage(translation, |text, output| XmlSyntax::Content.escape_text(text, output))
            };
        }
        let state = match (splice.needs_review(), self.is_version_2) {
            (false, _) => r#" state="translated""#,
            (true, false) => r#" state="needs-review-translation""#,
            (true, true) => &format!(r#" state="initial" subState="{REVIEW_SUBSTATE}""#),
        };
        let [head, middle, tail] = &self.markup;
        let mut output = [head, state, middle, &content, tail].concat();
        if let Some(previous) = self.previous_translation.as_ref().filter(|&previous| *previous != content) {
            // A comment cannot contain two hyphens in a row.
            output.extend(["<!-- Previous target: ", &previous.replace("--", "- -").replace("--", "- -"), " -->"]);
        }
        output
    }

    fn is_always_written(&self) -> bool {
        true
    }
}

fn write_cdata(text: &str, output: &mut String) {
    let text = text.replace(|c| matches!(c, '\0'..='\u{8}' | '\u{B}'..='\u{1F}' | '\u{FFFE}' | '\u{FFFF}'), "");
    output.extend(["<![CDATA[", &text.replace("]]>", "]]]]><![CDATA[>"), "]]>"]);
}

/// The translation that an entry gets.
pub(super) struct NewTarget<'a> {
    pub entry: Entry<'a>,
    /// Each with its source range.
    pub passages: Vec<(Passage, Range<usize>)>,
    pub language: Option<&'a LanguageTag>,
    /// Whether the present target is kept as a comment.
    pub keeps_previous: bool,
}

impl NewTarget<'_> {
    pub fn add_to(self, storage: &mut PassageStore) {
        let Entry { element, source, target, .. } = self.entry;
        let (text, is_version_2) = (element.source(), self.entry.is_version_2());
        let previous_sibling = element.find_child("seg-source").unwrap_or(source);
        let insertion_offset = previous_sibling.range().end;
        let mut range = target.map_or(insertion_offset..insertion_offset, Node::range);

        let name = format!("{}target", target.unwrap_or(source).prefix());
        let [mut head, mut middle] = match target {
            Some(target) => copy_attributes(target, self.language, |_| true),
            None => copy_attributes(source, self.language, |name| name.starts_with("xml") && name != "xml:id"),
        };
        let indentation = if target.is_some() { "" } else { find_indentation(source) };
        head = [indentation, "<", &name, &head].concat();
        middle.push('>');
        if is_version_2 {
            let [before_state, after_state] = copy_attributes(element, None, |_| true);
            middle = [&after_state, ">", &text[element.content().start..range.start], &head, &middle].concat();
            head = ["<", element.qualified_name(), &before_state].concat();
            range.start = element.range().start;
        }
        let (passages, passage_ranges): (Vec<_>, _) = self.passages.into_iter().unzip();
        let syntax = TargetSyntax {
            is_version_2,
            markup: [head, middle, format!("</{name}>")],
            passage_ranges,
            is_cdata: source.children().any(|child| child.kind() == NodeKind::CData),
            previous_translation: target.filter(|_| self.keeps_previous).map(|target| text[target.content()].into()),
        };
        storage.add_passages(&passages, range, &syntax);
    }
}

/// Returns the attributes of `element` that come before its state and those after it, each with the white space before
/// it. `language` replaces the value of `xml:lang`.
fn copy_attributes(element: Node<'_>, language: Option<&LanguageTag>, is_copied: fn(&str) -> bool) -> [String; 2] {
    let (text, mut parts, mut part_index) = (element.source(), [String::new(), String::new()], 0);
    let mut start = element.range().start + "<".len() + element.qualified_name().len();
    for attribute in element.attributes() {
        let end = attribute.value_range.end + "\"".len();
        match (attribute.qualified_name, language) {
            ("state", _) => part_index = 1,
            ("state-qualifier" | "subState", _) | ("xml:lang", None) => {}
            ("xml:lang", Some(language)) => parts[part_index] += &format!(r#" xml:lang="{language}""#),
            (name, _) if is_copied(name) => parts[part_index] += &text[start..end],
            _ => {}
        }
        start = end;
    }
    parts
}

/// The line ending and the indentation before `element`, or an empty string if it does not start its line.
fn find_indentation(element: Node<'_>) -> &str {
    let before = &element.source()[..element.range().start];
    let line_start = before.trim_end_matches([' ', '\t']);
    let previous_line = line_start.strip_suffix("\r\n").or(line_start.strip_suffix('\n'));
    previous_line.map_or("", |previous_line| &before[previous_line.len()..])
}
