//! Walks the XML tree of a part, and finds its paragraphs, labels and alternative texts.

use std::ops::Range;

use tolka_text::DocumentError;

use super::dependencies::KeptStrings;
use super::fields::Fields;
use super::locale::Locale;
use super::namespace::{
    Namespace, decode_content, decode_xstring, get_namespace, get_parent_name, has_attribute_value, iter_child_elements,
};
use super::records::Records;
use super::relationships::PartKind;
use super::run_format::{RunFormat, RunFormats};
use super::styles::CodeStyles;
use super::toc::{TableOfContents, has_word};
use super::tokens::{MarkupToken, TextToken, Token, TokenKind, push_token};
use super::word::is_computed_control;
use super::writer::{Dialect, Fragment, Run};
use crate::formats::xml::{Node, XmlTree};
use crate::storage::PassageStore;

/// Each piece of a split run repeats its properties, so without a limit the output could have quadratic size.
const MAX_RUN_EXPANSION_RATIO: usize = 32;
const UNCHECKED_RUN_HEAD_BYTES: usize = 256 << 10;

/// What all parts of a package share.
pub(super) struct Context {
    pub locale: Locale,
    pub code_styles: CodeStyles,
    pub kept_strings: KeptStrings,
}

pub(super) struct PartReader<'a> {
    pub source: &'a str,
    pub root: Node<'a>,
    kind: PartKind,
    pub context: &'a Context,
    pub records: Records,
    formats: RunFormats<'a>,
    pub fields: Fields,
    pub contents: TableOfContents<'a>,
    /// The estimated total size of the start tags and properties of new runs.
    pub run_head_bytes: usize,
}

pub(super) fn parse_part(source: &str, kind: PartKind, context: &Context) -> Result<PassageStore, DocumentError> {
    let tree = XmlTree::parse(source)?;
    let (root, (records, formats, contents)) = (tree.root(), Default::default());
    let mut reader = PartReader {
        source,
        root,
        kind,
        context,
        records,
        formats,
        fields: Fields::new(root),
        contents,
        run_head_bytes: 0,
    };
    context.locale.edit_tree(root, &mut reader.records);
    match get_namespace(root) {
        Namespace::Spreadsheet => reader.read_spreadsheet_part(),
        _ => reader.read_children(root),
    }
    reader.add_toc_entries();
    if reader.run_head_bytes > source.len().saturating_mul(MAX_RUN_EXPANSION_RATIO).max(UNCHECKED_RUN_HEAD_BYTES) {
        return Err(DocumentError::without_line(format!(
            "the repeated properties of its runs would exceed the limit of {MAX_RUN_EXPANSION_RATIO} times its size"
        )));
    }
    let records = reader.records;
    drop(tree);
    Ok(records.into_store(source))
}

/// The source range of the content of `paragraph`, without its leading and trailing properties, and the nodes in it.
pub(super) fn split_paragraph(paragraph: Node<'_>) -> (Range<usize>, impl Iterator<Item = Node<'_>>) {
    let mut range = paragraph.content();
    if let Some(first) = iter_child_elements(paragraph).next().filter(|first| first.name() == "pPr") {
        range.start = first.range().end;
    }
    let last = iter_child_elements(paragraph).last();
    if let Some(last) = last.filter(|last| matches!(last.name(), "endParaRPr" | "phoneticPr")) {
        range.end = last.range().start;
    }
    (range.clone(), iter_child_elements(paragraph).filter(move |child| range.contains(&child.range().start)))
}

impl<'a> PartReader<'a> {
    /// Reads the descendants of `parent`. The depth limit of the XML reader bounds the recursion.
    pub fn read_children(&mut self, parent: Node<'a>) {
        iter_child_elements(parent).for_each(|child| self.read_element(child));
    }

    pub fn read_element(&mut self, element: Node<'a>) {
        match (get_namespace(element), element.name()) {
            (Namespace::Word, "p") => return self.read_word_paragraph(element),
            (Namespace::Drawing, "p") => return self.read_runs(element, Dialect::Drawing),
            (Namespace::Word, "txbxContent" | "footnote" | "endnote" | "comment") => {
                let outer_fields = self.fields.enter_story();
                self.read_children(element);
                return self.fields.leave_story(outer_fields);
            }
            (Namespace::Word, "del" | "moveFrom") => return,
            (Namespace::Word, "sdt") if is_computed_control(element) => return,
            (Namespace::Word, "tblCaption" | "tblDescription") => self.records.add_attribute(element, "val"),
            (Namespace::Word, "lvlText") if element.get_attribute("val").is_some_and(|label| has_word(&label)) => {
                self.records.add_attribute(element, "val");
            }
            (Namespace::Word, "listItem") => self.records.add_attribute(element, "displayText"),
            (Namespace::Presentation, "sp") if self.kind == PartKind::Template && is_prompt(element) => return,
            (Namespace::Presentation, "text") | (Namespace::DublinCore, "title" | "subject" | "description") => {
                self.records.add_content(element);
            }
            (Namespace::Chart, "numRef" | "numLit" | "numDim") => return,
            (Namespace::Chart, "v" | "pt") => {
                if decode_content(element).is_some_and(|text| self.context.kept_strings.is_translated(&text)) {
                    self.records.add_content(element);
                }
            }
            (_, "docPr" | "cNvPr") => {
                self.records.add_attribute(element, "title");
                self.records.add_attribute(element, "descr");
            }
            (Namespace::Drawing, "hlinkClick") => self.records.add_attribute(element, "tooltip"),
            (Namespace::Other, name) if element.namespace() == "urn:schemas-microsoft-com:vml" => {
                self.records.add_attribute(element, if name == "textpath" { "string" } else { "alt" });
            }
            _ => {}
        }
        self.read_children(element);
    }

    /// Returns the template and the format of the element `run`.
    pub fn read_run_properties(&mut self, run: Node<'a>, dialect: Dialect) -> (Run, RunFormat) {
        let properties = iter_child_elements(run).next().filter(|first| first.name() == "rPr");
        let format =
            properties.map(|properties| self.formats.get_format(self.source, properties, dialect, self.context));
        let format = format.unwrap_or_default();
        (Run::new(run, properties, format.is_underlined), format)
    }

    /// Reads a DrawingML paragraph or a spreadsheet string, whose runs contain only text.
    pub fn read_runs(&mut self, paragraph: Node<'a>, dialect: Dialect) {
        let (range, children) = split_paragraph(paragraph);
        let decode = |element| match dialect {
            Dialect::Spreadsheet => decode_content(element).map(|text| decode_xstring(&text)),
            _ => decode_content(element),
        };
        let mut tokens = Vec::new();
        for child in children {
            let is_native = child.namespace() == paragraph.namespace();
            let text = match child.name() {
                // A phonetic guide refers to offsets in the source text.
                "rPh" if is_native => continue,
                "t" if is_native => decode(child).map(|text| (text, Default::default())),
                "r" if is_native => {
                    self.read_children(child);
                    child.find_child("t").and_then(decode).map(|text| (text, self.read_run_properties(child, dialect)))
                }
                _ => None,
            };
            let token = match text {
                Some((text, (run, format))) => Token::Text(TextToken { text, run, format }),
                None => {
                    let kind = match child.name() {
                        "br" => TokenKind::LineBreak,
                        "pPr" | "endParaRPr" => TokenKind::Barrier,
                        _ => TokenKind::Object,
                    };
                    Token::Markup(MarkupToken::new(kind, Fragment::Source(child.range(), None)))
                }
            };
            push_token(&mut tokens, token);
        }
        if dialect == Dialect::Spreadsheet && get_parent_name(paragraph) == "comment" {
            protect_author(&mut tokens);
        }
        self.add_paragraph(paragraph, dialect, range, tokens);
    }
}

/// Whether `shape` is a placeholder whose text no slide shows. That of a header or a footer is copied to new slides.
fn is_prompt(shape: Node<'_>) -> bool {
    let placeholder = ["nvSpPr", "nvPr", "ph"].into_iter().try_fold(shape, Node::find_child);
    placeholder.is_some_and(|placeholder| !has_attribute_value(placeholder, "type", &["ftr", "hdr"]))
}

/// Protects the line `Name:` in a run of its own, with which Excel starts a comment.
fn protect_author(tokens: &mut [Token]) {
    if let [Token::Text(first), Token::Text(second), ..] = &mut tokens[..]
        && first.text.ends_with(':')
        && second.text.starts_with(['\r', '\n'])
    {
        tokens[0] = Token::Markup(first.split_off(0).protect(TokenKind::Barrier));
    }
}
