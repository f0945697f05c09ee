//! OpenDocument text documents, presentations, spreadsheets and drawings, with the objects that are embedded in them.

mod formulas;
mod indexes;
mod language;
mod paragraph;
mod spans;
mod tokens;

use std::collections::HashMap;

use tolka_text::{DocumentError, Passage};

use self::indexes::IndexSources;
use self::language::LanguageSettings;
use self::spans::SpanStyles;
use super::compared_strings::CellFilter;
use super::package::{Package, resolve_part_name};
use super::xml::{Node, NodeKind, XmlSyntax, XmlTree};
use crate::DocumentOptions;
use crate::storage::PassageStore;

const MANIFEST_PART: &str = "META-INF/manifest.xml";
const NAMESPACE_PREFIX: &str = "urn:oasis:names:tc:opendocument:xmlns:";

pub(crate) fn parse_odf(package: &mut Package, options: &DocumentOptions) -> Result<(), DocumentError> {
    let is_encrypted =
        |source: &str| Ok(XmlTree::parse(source)?.root().descendants().any(|node| node.name() == "encryption-data"));
    if package.contains(MANIFEST_PART) && package.read_part(MANIFEST_PART, is_encrypted)? {
        return Err(DocumentError::without_line("it is encrypted; save the file without a password"));
    }
    if !package.contains("content.xml") {
        return Err(DocumentError::without_line("it is not an OpenDocument file: the archive lacks content.xml"));
    }
    let language = LanguageSettings::new(options);
    let mut filters = HashMap::new();
    let mut names = package.list_names();
    names.retain(|name| matches!(name.rsplit('/').next(), Some("content.xml" | "styles.xml" | "meta.xml")));
    // A chart has a copy of the cells of the spreadsheet that contains it, so that is read first.
    names.sort_by_key(|name| (name.matches('/').count(), name != "content.xml"));
    for name in names {
        package.add_part(&name, |source| {
            if name != "content.xml" && source.trim().is_empty() {
                return Ok(PassageStore::default());
            }
            let tree = XmlTree::parse(source)?;
            let root = tree.root();
            if name == "content.xml" && get_name(root) != ("office", "document-content") {
                return Err(root.create_error("the root element is not OpenDocument's office:document-content"));
            }
            let has_spreadsheet = root.find_child("body").is_some_and(|body| body.find_child("spreadsheet").is_some());
            if has_spreadsheet {
                filters.insert(name.clone(), formulas::create_cell_filter(root)?);
            }
            let outer_name = resolve_part_name(&name, "../content.xml");
            let mut parser = PartParser {
                storage: PassageStore::new(source),
                language: language.as_ref(),
                formatting_prefix: language::find_formatting_prefix(root),
                cell_filter: filters.get(&name).or(filters.get(&outer_name)),
                span_styles: SpanStyles::new(root),
                index_sources: IndexSources::new(root),
            };
            parser.add_children(root, Context::default());
            Ok(parser.storage)
        })?;
    }
    Ok(())
}

/// The short name of the OpenDocument namespace of `node`, such as `text` or `drawing`, and its local name. The first is
/// empty for any other namespace.
fn get_name(node: Node<'_>) -> (&str, &str) {
    let namespace = node.namespace().strip_prefix(NAMESPACE_PREFIX).and_then(|rest| rest.strip_suffix(":1.0"));
    (namespace.unwrap_or_default(), node.name())
}

/// What the ancestors of an element imply for it.
#[derive(Clone, Copy, Default)]
struct Context {
    /// Its paragraphs are entries that an application has generated, as in a table of contents.
    is_index: bool,
    is_chart: bool,
}

struct PartParser<'a> {
    storage: PassageStore,
    language: Option<&'a LanguageSettings>,
    formatting_prefix: Option<String>,
    /// It is present in a spreadsheet and in its charts.
    cell_filter: Option<&'a CellFilter>,
    span_styles: SpanStyles<'a>,
    index_sources: IndexSources,
}

impl<'a> PartParser<'a> {
    fn add_children(&mut self, parent: Node<'a>, context: Context) {
        parent.children().for_each(|child| self.add_element(child, context));
    }

    fn add_element(&mut self, node: Node<'a>, context: Context) {
        if node.kind() != NodeKind::Element {
            return;
        }
        match get_name(node) {
            ("text", "p" | "h") => self.add_paragraph(node, context),
            ("table", "table-cell" | "covered-table-cell") => self.add_cell(node, context),
            // An external link caches the cells of another file in a hidden sheet.
            ("table", "table") if node.get_attribute("name").is_some_and(|name| name.contains("'#")) => {}
            (_, "tracked-changes") | ("office", "scripts") | ("table", "dde-links") => {}
            ("text", "index-body") if node.parent().is_some_and(|index| index.name() == "bibliography") => {
                node.find_child("index-title").into_iter().for_each(|title| self.add_children(title, context));
            }
            ("text", "index-body") => self.add_children(node, Context { is_index: true, ..context }),
            ("text", "index-title") => self.add_children(node, Context { is_index: false, ..context }),
            ("office", "chart") => self.add_children(node, Context { is_chart: true, ..context }),
            ("office", "meta") => self.add_metadata(node),
            ("svg-compatible", "title" | "desc")
            | ("presentation", "header-decl" | "footer-decl")
            | ("text", "index-title-template")
            | ("text", "note-continuation-notice-forward" | "note-continuation-notice-backward") => {
                self.add_plain_text(node);
            }
            ("style", name) if name.ends_with("-properties") => {
                if let Some(language) = self.language {
                    language.set_properties(node, self.formatting_prefix.as_deref(), &mut self.storage);
                }
            }
            _ => {
                self.add_attributes(node);
                self.add_children(node, context);
            }
        }
    }

    /// Adds the attributes of `node` that an application displays.
    fn add_attributes(&mut self, node: Node<'a>) {
        let names: &[&str] = match get_name(node) {
            ("text" | "drawing", "a") | ("table", "help-message" | "error-message") => &["title"],
            ("text", "alphabetical-index-mark" | "alphabetical-index-mark-start") => &["string-value", "key1", "key2"],
            ("text", "toc-mark" | "user-index-mark") => &["string-value"],
            ("form", "button" | "checkbox" | "radio" | "fixed-text" | "frame" | "column") => &["label", "title"],
            _ => return,
        };
        for attribute in node.attributes().filter(|attribute| names.contains(&attribute.name())) {
            self.storage.add_xml_attribute(&attribute);
        }
    }

    /// Adds an element that can contain only characters.
    fn add_plain_text(&mut self, node: Node<'a>) {
        if node.children().all(|child| matches!(child.kind(), NodeKind::Text | NodeKind::CData)) {
            self.storage.add_passage(&Passage::from_text(node.collect_text()), node.content(), &XmlSyntax::Content);
        }
    }

    fn add_metadata(&mut self, metadata: Node<'a>) {
        for node in metadata.children() {
            match (node.name(), self.language) {
                ("title", _) => self.add_plain_text(node),
                ("language", Some(language)) if !node.end_tag().is_empty() => {
                    self.storage.add_replacement(node.content(), language.tag());
                }
                _ => {}
            }
        }
    }

    fn add_cell(&mut self, cell: Node<'a>, context: Context) {
        let is_text = cell.find_attribute("formula").is_none()
            && cell.get_attribute("value-type").is_none_or(|value_type| value_type == "string")
            && self.cell_filter.is_none_or(|filter| filter.is_translated(&formulas::collect_cell_text(cell)));
        if let Some(value) = cell.find_attribute("string-value").filter(|_| is_text) {
            self.storage.add_xml_attribute(&value);
        }
        for child in cell.children() {
            let is_translated = match get_name(child) {
                ("text", _) => is_text,
                // In a chart, the description of an empty group holds the address of the source cell.
                _ => !context.is_chart,
            };
            if is_translated {
                self.add_element(child, context);
            }
        }
    }
}
