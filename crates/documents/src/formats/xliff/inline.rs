//! Converts text with inline codes into passages. The codes of XLIFF 1.2, XLIFF 2 and TMX have much in common.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use tolka_text::{MarkerKind, Passage};

use super::entry::is_blank;
use crate::builder::PassageBuilder;
use crate::formats::xml::{Node, NodeKind};

/// The maximum number of nodes between the two codes that enclose untranslatable text.
const MAX_PROTECTED_NODES: usize = 64;
/// Angular's names for the elements whose content is not language.
const ANGULAR_PROTECTED_ELEMENTS: [&str; 5] = ["TAG_CODE", "TAG_KBD", "TAG_MAT_ICON", "TAG_PRE", "TAG_SAMP"];
/// The starts of Angular's names for the elements and the control flow blocks that end a sentence.
const ANGULAR_BLOCKS: &str = "BLOCK_ HEADING_LEVEL LIST_ITEM ORDERED_LIST PARAGRAPH TABLE TAG_DIV UNORDERED_LIST";

/// The role of an inline node in its sentence.
enum Code<'a> {
    /// Its children are translated.
    Container,
    /// A `mrk` element that delimits a segment.
    Segment,
    /// The start of a pair, with the key that its end has too.
    Start(Cow<'a, str>),
    End(Cow<'a, str>),
    LineBreak,
    Single(MarkerKind),
}

/// Builds the passages of one `source`, `target` or `seg` element.
pub(crate) struct InlineReader {
    builder: PassageBuilder,
    /// Each with its source range.
    passages: Vec<(Passage, Range<usize>)>,
    /// Whether line feeds are always significant.
    preserves_space: bool,
}

impl InlineReader {
    pub fn new(preserves_space: bool) -> Self {
        Self { builder: PassageBuilder::default(), passages: Vec::new(), preserves_space }
    }

    /// Returns the passages of `element` with their source ranges, which cover its content.
    pub fn read_content(element: Node<'_>, preserves_space: bool) -> Vec<(Passage, Range<usize>)> {
        let mut reader = Self::new(preserves_space);
        reader.add_children(element);
        reader.finish()
    }

    pub fn finish(mut self) -> Vec<(Passage, Range<usize>)> {
        self.finish_passage();
        self.passages
    }

    fn finish_passage(&mut self) {
        self.passages.extend(self.builder.finish());
    }

    /// Adds `range` of the source as a passage that is copied.
    pub fn add_verbatim(&mut self, range: Range<usize>) {
        self.finish_passage();
        self.builder.add_marker(MarkerKind::Barrier, range);
        self.finish_passage();
    }

    pub fn add_segment(&mut self, segment: Node<'_>) {
        self.add_verbatim(segment.start_tag());
        self.add_children(segment);
        self.add_verbatim(segment.end_tag());
    }

    fn add_children(&mut self, parent: Node<'_>) {
        let mut children = parent.children();
        while let Some(node) = children.next() {
            self.finish_full_passage();
            if let Some(text) = node.decode_text() {
                let is_edge = [node.range().start == parent.content().start, node.range().end == parent.content().end];
                let keeps_lines = self.preserves_space || node.kind() == NodeKind::CData;
                self.builder.add_text(&if keeps_lines { text } else { unwrap_lines(text, is_edge) }, node.range());
                continue;
            }
            match classify_code(node) {
                Code::Container => {
                    self.builder.open_tag("", node.start_tag());
                    if is_order_fixed(node) {
                        self.builder.add_marker(MarkerKind::Barrier, node.content().start..node.content().start);
                    }
                    self.add_children(node);
                    self.finish_full_passage();
                    self.builder.close_tag("", node.end_tag());
                }
                Code::Segment => self.add_segment(node),
                Code::Start(key) => {
                    let is_end = |sibling| matches!(classify_code(sibling), Code::End(end_key) if end_key == key);
                    let find_end = || children.clone().take(MAX_PROTECTED_NODES).position(is_end);
                    match is_protected(node).then(find_end).flatten().and_then(|index| children.nth(index)) {
                        Some(end) => self.builder.add_marker(MarkerKind::Object, node.range().start..end.range().end),
                        None => self.builder.open_tag(&format!("#{key}"), node.range()),
                    }
                }
                Code::End(key) => self.builder.close_tag(&format!("#{key}"), node.range()),
                Code::LineBreak => self.builder.add_line_break(starts_in_lowercase(children.clone()), node.range()),
                Code::Single(kind) => self.builder.add_marker(kind, node.range()),
            }
        }
    }

    fn finish_full_passage(&mut self) {
        if self.builder.is_full() || !self.builder.has_marker_capacity(2) {
            self.finish_passage();
        }
    }
}

pub(crate) fn is_segment(node: Node<'_>) -> bool {
    node.name() == "mrk" && has_value(node, "mtype", "seg")
}

/// The segments in `element` that have content, by their `mid`.
pub(crate) fn index_segments<'a>(element: Node<'a>) -> HashMap<Cow<'a, str>, Node<'a>> {
    let segments = element.descendants().filter(|&node| is_segment(node) && !is_blank(node));
    segments.filter_map(|node| Some((node.get_attribute("mid")?, node))).collect()
}

pub(super) fn has_value(node: Node<'_>, name: &str, value: &str) -> bool {
    node.find_attribute(name).is_some_and(|attribute| attribute.raw_value == value)
}

fn is_order_fixed(node: Node<'_>) -> bool {
    node.get_attribute("canReorder").is_some_and(|value| value != "yes")
}

/// The name that Angular gives to the placeholder `node`, such as `START_LINK_1`.
fn get_placeholder_name(node: Node<'_>) -> &str {
    let name = match node.name() {
        "x" => "id",
        "pc" => "equivStart",
        _ => "equiv",
    };
    node.find_attribute(name).map_or("", |attribute| attribute.raw_value)
}

/// The element that `node` starts or ends in an Angular template, such as `LINK`, and whether it starts it.
fn parse_angular_tag(node: Node<'_>) -> Option<(&str, bool)> {
    let (side, name) = get_placeholder_name(node).split_once('_')?;
    let is_counter = |suffix: &str| suffix.bytes().all(|byte| byte.is_ascii_digit());
    let name = name.rsplit_once('_').filter(|(_, suffix)| is_counter(suffix)).map_or(name, |(name, _)| name);
    matches!(side, "START" | "CLOSE").then_some((name, side == "START"))
}

/// Whether the text that `node` contains or starts must not be translated.
fn is_protected(node: Node<'_>) -> bool {
    has_value(node, "translate", "no")
        || has_value(node, "mtype", "protected")
        || parse_angular_tag(node).is_some_and(|(name, _)| ANGULAR_PROTECTED_ELEMENTS.contains(&name))
}

fn classify_code(node: Node<'_>) -> Code<'_> {
    match node.kind() {
        NodeKind::Element => {}
        NodeKind::EntityReference => return Code::Single(MarkerKind::Object),
        _ => return Code::Single(MarkerKind::Standalone),
    }
    let get_key = |names: &[&str]| names.iter().find_map(|name| node.get_attribute(name)).unwrap_or_default();
    match node.name() {
        "g" | "pc" | "mrk" | "hi" if node.content().is_empty() => Code::Single(MarkerKind::Standalone),
        "g" | "pc" | "mrk" | "hi" if is_protected(node) => Code::Single(MarkerKind::Object),
        "mrk" if is_segment(node) => Code::Segment,
        "g" | "pc" | "mrk" | "hi" => Code::Container,
        _ if is_order_fixed(node) => Code::Single(MarkerKind::Barrier),
        "bx" | "bpt" | "sc" | "sm" => Code::Start(get_key(&["rid", "i", "id"])),
        "ex" | "ept" | "ec" | "em" => Code::End(get_key(&["rid", "i", "startRef", "id"])),
        "it" => Code::Single(MarkerKind::Barrier),
        _ => match parse_angular_tag(node) {
            Some((name, _)) if ANGULAR_BLOCKS.split(' ').any(|block| name.starts_with(block)) => Code::LineBreak,
            Some((name, true)) => Code::Start(name.into()),
            Some((name, false)) => Code::End(name.into()),
            None if is_line_break(node) => Code::LineBreak,
            None => Code::Single(MarkerKind::Object),
        },
    }
}

fn is_line_break(node: Node<'_>) -> bool {
    [("ctype", "lb"), ("type", "lb"), ("subType", "xlf:lb")].iter().any(|(name, value)| has_value(node, name, value))
        || get_placeholder_name(node).starts_with("LINE_BREAK")
}

fn starts_in_lowercase<'a>(mut nodes: impl Iterator<Item = Node<'a>>) -> bool {
    nodes.next().and_then(Node::decode_text).is_some_and(|text| text.trim_start().starts_with(char::is_lowercase))
}

/// Replaces each line feed that only wraps `text`, with its indentation, by a space. `is_edge` says whether the text is
/// at the start and at the end of its element, where white space is kept.
fn unwrap_lines(text: Cow<'_, str>, is_edge: [bool; 2]) -> Cow<'_, str> {
    if !text.contains('\n') {
        return text;
    }
    let (mut output, mut rest) = (String::with_capacity(text.len()), &*text);
    while let Some(offset) = rest.find(|c: char| c.is_ascii_whitespace()) {
        let after = rest[offset..].trim_ascii_start();
        let space = &rest[offset..rest.len() - after.len()];
        output += &rest[..offset];
        let is_wrapped = space.matches('\n').count() == 1
            && (!space.ends_with('\n') || after.starts_with(char::is_lowercase))
            && !(is_edge[0] && output.is_empty() || is_edge[1] && after.is_empty());
        output += if is_wrapped { " " } else { space };
        rest = after;
    }
    (output + rest).into()
}
