//! Writes the translation of a paragraph as runs.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tolka_text::Marker;

use super::namespace::{count_utf16_units, escape_xstring, iter_child_elements};
use crate::formats::xml::{Node, XmlSyntax};
use crate::splice::{PassagePart, Splice, Syntax, split_at_markers};

/// Excel's limit on the length of a cell or a comment.
pub(super) const MAX_CELL_LENGTH: usize = 32_767;
pub(super) const NON_BREAKING_HYPHEN: char = '\u{2011}';

/// The markup language of a paragraph.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Dialect {
    Word,
    Drawing,
    Spreadsheet,
}

/// A run of the source, as a template for new runs. The default stands for a spreadsheet string without runs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    /// The source range of its start tag and its properties.
    head: Range<usize>,
    name_length: usize,
    /// The part of `head` that `w:rtl` replaces.
    direction: Range<usize>,
    /// Whether `direction` is inside an `rPr` element.
    has_properties: bool,
    is_underlined: bool,
}

impl Run {
    /// `properties` is the `rPr` child of `run`.
    pub fn new(run: Node<'_>, properties: Option<Node<'_>>, is_underlined: bool) -> Self {
        let head = run.range().start..properties.map_or(run.content().start, |properties| properties.range().end);
        let has_properties = properties.is_some_and(|properties| !properties.end_tag().is_empty());
        let direction = match properties {
            Some(properties) if has_properties => {
                let follows_direction = |child: &Node<'_>| {
                    matches!(
                        child.name(),
                        "cs" | "em" | "lang" | "eastAsianLayout" | "specVanish" | "oMath" | "rPrChange"
                    ) || child.namespace() != properties.namespace()
                };
                let next = iter_child_elements(properties).find(follows_direction);
                let offset = next.map_or(properties.content().end, |child| child.range().start);
                properties.find_child("rtl").map_or(offset..offset, Node::range)
            }
            _ => properties.map_or(head.end..head.end, Node::range),
        };
        Self { head, name_length: run.qualified_name().len(), direction, has_properties, is_underlined }
    }

    /// The size of the start tag and the properties, which each new run repeats.
    pub fn head_bytes(&self) -> usize {
        self.head.len()
    }
}

/// Content that is not translated.
#[derive(Serialize, Deserialize)]
pub(super) enum Fragment {
    /// A range of the source, and the run that contains it.
    Source(Range<usize>, Option<Run>),
    Text(String, Run),
}

/// The effect of a marker on the formatting of the text after it.
#[derive(Serialize, Deserialize)]
pub(super) enum FormatChange {
    None,
    Push(Run),
    Pop,
}

/// What a marker stands for.
#[derive(Serialize, Deserialize)]
pub(super) struct Markup {
    pub fragments: Vec<Fragment>,
    pub format_change: FormatChange,
}

impl Markup {
    fn starts_underline(&self) -> bool {
        self.fragments.is_empty() && matches!(&self.format_change, FormatChange::Push(run) if run.is_underlined)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ParagraphSyntax {
    pub dialect: Dialect,
    /// The namespace prefix of new elements, with its colon.
    pub prefix: String,
    pub is_right_to_left: bool,
    /// The template for text outside all markers.
    pub base_run: Run,
    /// A marker is not one range of the source, so its `markup` starts at the record's start plus its index in this.
    pub markups: Vec<Markup>,
}

impl Syntax for ParagraphSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let mut writer = RunWriter { syntax: self, splice, output: String::new(), open_run: None, text_length: 0 };
        let get_markup = |marker: &Marker| &self.markups[marker.markup.start - splice.range.start];
        let (mut runs, mut closed_run) = (Vec::new(), None::<&Run>);
        let mut parts = splice.translations.iter().flat_map(split_at_markers).peekable();
        while let Some(part) = parts.next() {
            let markup = match part {
                PassagePart::Text(text) => {
                    // A space between two underlined formats would otherwise interrupt the line.
                    let is_next_underlined = matches!(parts.peek(), Some(PassagePart::Marker(next))
                        if get_markup(next).starts_underline());
                    let underlined_run =
                        closed_run.filter(|run| run.is_underlined && is_next_underlined && text == " ");
                    writer.write_text(text, underlined_run.or(runs.last().copied()).unwrap_or(&self.base_run));
                    continue;
                }
                PassagePart::Marker(marker) => get_markup(marker),
            };
            closed_run = None;
            markup.fragments.iter().for_each(|fragment| writer.write_fragment(fragment));
            match &markup.format_change {
                FormatChange::None => {}
                FormatChange::Push(run) => runs.push(run),
                FormatChange::Pop => closed_run = runs.pop().filter(|_| markup.fragments.is_empty()),
            }
        }
        writer.close_run();
        if self.dialect == Dialect::Spreadsheet && writer.text_length > MAX_CELL_LENGTH {
            return splice.source[splice.range.clone()].into();
        }
        writer.output
    }
}

struct RunWriter<'a> {
    syntax: &'a ParagraphSyntax,
    splice: &'a Splice<'a>,
    output: String,
    /// The run whose end tag has not been written.
    open_run: Option<&'a Run>,
    text_length: usize,
}

impl<'a> RunWriter<'a> {
    fn close_run(&mut self) {
        if let Some(run) = self.open_run.take().filter(|run| !run.head.is_empty()) {
            self.output.extend(["</", &self.splice.source[run.head.start + 1..][..run.name_length], ">"]);
        }
    }

    fn write_fragment(&mut self, fragment: &'a Fragment) {
        match fragment {
            Fragment::Text(text, run) => self.write_text(text, run),
            Fragment::Source(range, run) => {
                if self.open_run != run.as_ref() {
                    self.close_run();
                    self.open_run = run.as_ref();
                    run.iter().for_each(|run| self.splice.copy_source(run.head.clone(), &mut self.output));
                }
                self.splice.copy_source(range.clone(), &mut self.output);
            }
        }
    }

    fn write_text(&mut self, text: &str, run: &'a Run) {
        self.text_length += count_utf16_units(text);
        if self.syntax.dialect != Dialect::Word {
            self.close_run();
            self.open_run = Some(run);
            self.splice.copy_source(run.head.clone(), &mut self.output);
            self.write_text_element(text);
            return self.close_run();
        }
        let prefix = &*self.syntax.prefix;
        for (text, is_right_to_left) in split_by_direction(text, self.syntax.is_right_to_left) {
            self.close_run();
            self.open_run = Some(run);
            self.splice.copy_source(run.head.start..run.direction.start, &mut self.output);
            match (is_right_to_left, run.has_properties) {
                (false, _) => {}
                (true, true) => self.output.extend(["<", prefix, "rtl/>"]),
                (true, false) => self.output += &format!("<{prefix}rPr><{prefix}rtl/></{prefix}rPr>"),
            }
            self.splice.copy_source(run.direction.end..run.head.end, &mut self.output);
            // Word draws the character U+2011 in a fallback font.
            for (index, text) in text.split(NON_BREAKING_HYPHEN).enumerate() {
                self.output.extend((index > 0).then_some(["<", prefix, "noBreakHyphen/>"]).into_iter().flatten());
                if !text.is_empty() {
                    self.write_text_element(text);
                }
            }
        }
        self.close_run();
    }

    fn write_text_element(&mut self, text: &str) {
        let ParagraphSyntax { dialect, prefix, .. } = self.syntax;
        let has_significant_space = text.trim_ascii() != text || text.contains("  ") || text.contains(['\n', '\t']);
        // DrawingML always preserves white space, and does not allow the attribute.
        let needs_attribute = has_significant_space && *dialect != Dialect::Drawing;
        self.output.extend(["<", prefix, if needs_attribute { "t xml:space=\"preserve\">" } else { "t>" }]);
        match dialect {
            Dialect::Spreadsheet => self.output += &escape_xstring(text, XmlSyntax::Content),
            Dialect::Word | Dialect::Drawing => XmlSyntax::Content.escape_text(text, &mut self.output),
        }
        self.output.extend(["</", prefix, "t>"]);
    }
}

/// Whether `c` is a right-to-left character, or `None` if it has no direction.
fn get_direction(c: char) -> Option<bool> {
    let is_right_to_left = matches!(
        c,
        '\u{590}'..='\u{8FF}'
            | '\u{FB1D}'..='\u{FDFF}'
            | '\u{FE70}'..='\u{FEFC}'
            | '\u{10800}'..='\u{10FFF}'
            | '\u{1E800}'..='\u{1EFFF}'
    );
    (is_right_to_left || c.is_alphabetic()).then_some(is_right_to_left)
}

/// Splits `text` into pieces of one direction each, since Word reverses the order of Latin words in a `w:rtl` run.
///
/// Characters without a direction have that of the paragraph, unless they are inside a phrase in the other direction.
pub(super) fn split_by_direction(mut text: &str, is_right_to_left: bool) -> Vec<(&str, bool)> {
    let mut pieces = Vec::new();
    while let Some(start) = text.find(|c| get_direction(c) == Some(!is_right_to_left)) {
        let (before, rest) = text.split_at(start);
        let limit = rest.find(|c| get_direction(c) == Some(is_right_to_left)).unwrap_or(rest.len());
        let phrase = rest[..limit].trim_end_matches(|c: char| get_direction(c).is_none() && !c.is_numeric());
        pieces.extend([(before, is_right_to_left), (phrase, !is_right_to_left)]);
        text = &rest[phrase.len()..];
    }
    pieces.push((text, is_right_to_left));
    pieces.retain(|(piece, _)| !piece.is_empty());
    pieces
}
