//! Parses XML into a flat array of nodes. It checks that the document is well-formed, and never expands an entity.

use std::collections::HashMap;
use std::sync::LazyLock;

use quick_xml::NsReader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::name::ResolveResult;
use regex::Regex;
use tolka_text::DocumentError;

use super::Node;

/// The maximum nesting of elements, which bounds the recursion of every function that walks the tree.
const MAX_DEPTH: usize = 256;

pub(crate) struct XmlTree<'a> {
    pub(super) source: &'a str,
    /// In document order.
    pub(super) nodes: Vec<NodeData>,
    /// The first is empty, and stands for no namespace.
    pub(super) namespaces: Vec<String>,
    root_index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NodeKind {
    Element,
    /// Character data, with any character references and predefined entities in it.
    Text,
    CData,
    /// A reference to an entity that XML does not predefine, such as `&nbsp;`.
    EntityReference,
    /// A comment, a processing instruction or a declaration.
    Other,
}

/// A node, as offsets into the source. A node other than an element has empty tags.
pub(super) struct NodeData {
    pub kind: NodeKind,
    pub namespace_index: u16,
    pub start: u32,
    pub content_start: u32,
    pub content_end: u32,
    pub end: u32,
    /// Its own index for a node at the top level.
    pub parent_index: u32,
    /// The index after its last descendant.
    pub subtree_end: u32,
}

impl<'a> XmlTree<'a> {
    pub fn parse(source: &'a str) -> Result<Self, DocumentError> {
        if u32::try_from(source.len()).is_err() {
            return Err(DocumentError::without_line("the XML document is longer than the limit of 4 GiB"));
        }
        let mut builder = TreeBuilder { namespace_indices: [(String::new(), 0)].into(), ..TreeBuilder::default() };
        let body = source.trim_start_matches('\u{FEFF}');
        let (mut reader, body_offset) = (NsReader::from_str(body), source.len() - body.len());
        loop {
            let start = body_offset + reader.buffer_position() as usize;
            let create_error = |reason: String| DocumentError::at_offset(source, start, reason);
            let event = reader.read_event().map_err(|error| create_error(describe_error(&error)))?;
            if event == Event::Eof {
                break;
            }
            let range = (start as u32, (body_offset + reader.buffer_position() as usize) as u32);
            builder.add_event(&event, range, &reader).map_err(create_error)?;
        }
        if let Some(&index) = builder.open_indices.last() {
            let start = builder.nodes[index].start as usize;
            return Err(DocumentError::at_offset(source, start, "invalid XML: the element is not closed"));
        }
        let root_index = builder.root_index;
        let root_index = root_index.ok_or_else(|| DocumentError::at_offset(source, 0, "invalid XML: no element"))?;
        let mut namespaces: Vec<_> = builder.namespace_indices.into_iter().collect();
        namespaces.sort_by_key(|&(_, index)| index);
        let namespaces = namespaces.into_iter().map(|(namespace, _)| namespace).collect();
        Ok(Self { source, nodes: builder.nodes, namespaces, root_index })
    }

    /// The root element.
    pub fn root(&self) -> Node<'_> {
        Node::new(self, self.root_index)
    }
}

#[derive(Default)]
struct TreeBuilder {
    nodes: Vec<NodeData>,
    namespace_indices: HashMap<String, u16>,
    open_indices: Vec<usize>,
    root_index: Option<usize>,
}

impl TreeBuilder {
    fn add_event(&mut self, event: &Event<'_>, range: (u32, u32), reader: &NsReader<&[u8]>) -> Result<(), String> {
        match event {
            Event::Start(tag) | Event::Empty(tag) => {
                self.open_element(tag, range, reader)?;
                if matches!(event, Event::Empty(_)) {
                    self.close_element((range.1, range.1));
                }
            }
            Event::End(_) => self.close_element(range),
            Event::Text(text) if self.open_indices.is_empty() && text.trim_ascii().is_empty() => {}
            Event::Text(_) | Event::CData(_) | Event::GeneralRef(_) if self.open_indices.is_empty() => {
                return Err("invalid XML: text outside the root element".into());
            }
            Event::Text(_) => self.add_leaf(NodeKind::Text, range),
            Event::GeneralRef(reference) => self.add_leaf(classify_reference(reference)?, range),
            Event::CData(_) => self.add_leaf(NodeKind::CData, range),
            Event::DocType(declaration) => check_entity_declarations(declaration)?,
            _ => self.add_leaf(NodeKind::Other, range),
        }
        Ok(())
    }

    fn add_leaf(&mut self, kind: NodeKind, (start, end): (u32, u32)) {
        let index = self.nodes.len() as u32;
        let is_continued = |last: &&mut NodeData| kind == NodeKind::Text && last.kind == kind && last.end == start;
        if let Some(last) = self.nodes.last_mut().filter(is_continued) {
            (last.content_end, last.end) = (end, end);
            return;
        }
        // Doubling the capacity would make the nodes of a dense document 20 times as large as its source.
        if self.nodes.len() == self.nodes.capacity() {
            self.nodes.reserve_exact(self.nodes.len() / 4 + 16);
        }
        self.nodes.push(NodeData {
            kind,
            namespace_index: 0,
            start,
            content_start: start,
            content_end: end,
            end,
            parent_index: self.open_indices.last().map_or(index, |&parent| parent as u32),
            subtree_end: index + 1,
        });
    }

    fn open_element(
        &mut self,
        tag: &BytesStart<'_>,
        range: (u32, u32),
        reader: &NsReader<&[u8]>,
    ) -> Result<(), String> {
        if self.open_indices.len() == MAX_DEPTH {
            return Err(format!("the XML elements are nested deeper than the limit of {MAX_DEPTH} levels"));
        }
        if !is_name(tag.name().0) {
            return Err("invalid XML: `<` does not start a tag; write it as `&lt;`".into());
        }
        let index = self.nodes.len();
        if self.open_indices.is_empty() && self.root_index.replace(index).is_some() {
            return Err("invalid XML: a second root element".into());
        }
        tag.attributes().try_for_each(|attribute| attribute.map(drop)).map_err(|error| describe_error(&error))?;
        let namespace = match reader.resolver().resolve_element(tag.name()).0 {
            ResolveResult::Bound(namespace) => namespace.0,
            _ => "",
        };
        let namespace_index = match self.namespace_indices.get(namespace) {
            Some(&known_index) => known_index,
            None => {
                let new_index = u16::try_from(self.namespace_indices.len())
                    .map_err(|_| format!("the XML document has more than the limit of {} namespaces", u16::MAX))?;
                *self.namespace_indices.entry(namespace.into()).or_insert(new_index)
            }
        };
        self.add_leaf(NodeKind::Element, range);
        (self.nodes[index].namespace_index, self.nodes[index].content_start) = (namespace_index, range.1);
        self.open_indices.push(index);
        Ok(())
    }

    fn close_element(&mut self, (start, end): (u32, u32)) {
        let subtree_end = self.nodes.len() as u32;
        let node = &mut self.nodes[self.open_indices.pop().expect("the reader rejects an unmatched end tag")];
        (node.content_end, node.end, node.subtree_end) = (start, end, subtree_end);
    }
}

/// The errors of the reader name only a category, and their source has the cause.
fn describe_error(error: &dyn std::error::Error) -> String {
    format!("invalid XML: {}", error.source().unwrap_or(error))
}

fn classify_reference(reference: &BytesRef<'_>) -> Result<NodeKind, String> {
    let character = reference.resolve_char_ref().map_err(|error| describe_error(&error))?;
    match character.is_some() || resolve_xml_entity(reference).is_some() {
        true => Ok(NodeKind::Text),
        false if is_name(reference) => Ok(NodeKind::EntityReference),
        false => Err("invalid XML: `&` does not start a reference; write it as `&amp;`".into()),
    }
}

/// Whether `text` can name an element or an entity. Every non-ASCII character is accepted.
fn is_name(text: &str) -> bool {
    let is_start = |byte: &u8| byte.is_ascii_alphabetic() || !byte.is_ascii() || b"_:".contains(byte);
    text.as_bytes().first().is_some_and(is_start)
        && text.bytes().all(|byte| is_start(&byte) || matches!(byte, b'0'..=b'9' | b'-' | b'.'))
}

/// Accepts only entities that stand for literal text, such as a product name, and whose references are copied.
fn check_entity_declarations(doctype: &str) -> Result<(), String> {
    static LITERAL_ENTITY: LazyLock<Regex> = LazyLock::new(|| {
        let reference = "&(?:#[0-9A-Fa-fx]+|amp|lt|gt|quot|apos);";
        let pattern = format!(r#"\A\s+[^%\s]+\s+(?:"(?:[^"&]|{reference})*"|'(?:[^'&]|{reference})*')\s*>"#);
        Regex::new(&pattern).expect("the pattern is valid")
    });
    match doctype.split("<!ENTITY").skip(1).all(|declaration| LITERAL_ENTITY.is_match(declaration)) {
        true => Ok(()),
        false => Err("an XML entity that refers to a file or to another entity is not supported".into()),
    }
}
