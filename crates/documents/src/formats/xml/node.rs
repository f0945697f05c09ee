//! Navigation in an [`XmlTree`].

use std::borrow::Cow;
use std::ops::Range;

use quick_xml::escape::unescape;
use quick_xml::events::attributes::{self, Attributes};
use quick_xml::name::QName;
use tolka_text::DocumentError;

use super::tree::{NodeData, NodeKind, XmlTree};

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    tree: &'a XmlTree<'a>,
    index: usize,
}

pub(crate) struct Attribute<'a> {
    pub qualified_name: &'a str,
    /// The value as it is written.
    pub raw_value: &'a str,
    /// The source range of the value, without its quotation marks.
    pub value_range: Range<usize>,
}

impl<'a> Attribute<'a> {
    /// The name without its prefix.
    pub fn name(&self) -> &'a str {
        strip_prefix(self.qualified_name)
    }

    /// The normalized value, or `None` if it refers to an entity that XML does not predefine.
    pub fn decode_value(&self) -> Option<Cow<'a, str>> {
        let attribute = attributes::Attribute { key: QName(self.qualified_name), value: self.raw_value.into() };
        attribute.normalized_value(quick_xml::XmlVersion::Implicit1_0).ok()
    }
}

fn strip_prefix(qualified_name: &str) -> &str {
    qualified_name.split_once(':').map_or(qualified_name, |(_, name)| name)
}

impl<'a> Node<'a> {
    pub(super) fn new(tree: &'a XmlTree<'a>, index: usize) -> Self {
        Self { tree, index }
    }

    fn get_data(self) -> &'a NodeData {
        &self.tree.nodes[self.index]
    }

    pub fn kind(self) -> NodeKind {
        self.get_data().kind
    }

    /// The name of an element with its prefix. It is empty for any other node.
    pub fn qualified_name(self) -> &'a str {
        let tag = self.tree.source[self.start_tag()].get(1..).unwrap_or_default();
        let is_delimiter = |byte: u8| byte.is_ascii_whitespace() || matches!(byte, b'/' | b'>');
        &tag[..tag.bytes().position(is_delimiter).unwrap_or(tag.len())]
    }

    /// The name of an element without its prefix.
    pub fn name(self) -> &'a str {
        strip_prefix(self.qualified_name())
    }

    /// The prefix of an element with its colon, or an empty string.
    pub fn prefix(self) -> &'a str {
        let qualified_name = self.qualified_name();
        &qualified_name[..qualified_name.find(':').map_or(0, |colon| colon + 1)]
    }

    /// The namespace URI of an element, or an empty string.
    pub fn namespace(self) -> &'a str {
        &self.tree.namespaces[usize::from(self.get_data().namespace_index)]
    }

    /// The source range of the whole node.
    pub fn range(self) -> Range<usize> {
        self.get_data().start as usize..self.get_data().end as usize
    }

    /// The source range of the start tag, which is the whole of an element such as `<a/>`.
    pub fn start_tag(self) -> Range<usize> {
        self.get_data().start as usize..self.get_data().content_start as usize
    }

    /// The source range between the tags.
    pub fn content(self) -> Range<usize> {
        self.get_data().content_start as usize..self.get_data().content_end as usize
    }

    /// The source range of the end tag, which is empty for an element such as `<a/>`.
    pub fn end_tag(self) -> Range<usize> {
        self.get_data().content_end as usize..self.get_data().end as usize
    }

    pub fn parent(self) -> Option<Self> {
        let index = self.get_data().parent_index as usize;
        (index != self.index).then_some(Self { index, ..self })
    }

    /// Iterates over the child nodes of every kind.
    pub fn children(self) -> impl Iterator<Item = Self> + Clone {
        let end = self.get_data().subtree_end as usize;
        let get_child = move |index| (index < end).then_some(Self { index, ..self });
        std::iter::successors(get_child(self.index + 1), move |child| get_child(child.get_data().subtree_end as usize))
    }

    /// Iterates over the descendants of every kind, in document order.
    pub fn descendants(self) -> impl Iterator<Item = Self> + Clone {
        (self.index + 1..self.get_data().subtree_end as usize).map(move |index| Self { index, ..self })
    }

    /// The first child element whose name without its prefix is `name`.
    pub fn find_child(self, name: &str) -> Option<Self> {
        self.children().find(|child| child.name() == name)
    }

    /// Iterates over the attributes in source order.
    pub fn attributes(self) -> impl Iterator<Item = Attribute<'a>> {
        let source = self.tree.source;
        let tag = source[self.start_tag()].get(1..).unwrap_or_default();
        let tag = tag.strip_suffix("/>").or(tag.strip_suffix('>')).unwrap_or(tag);
        let mut attributes = Attributes::new(tag, self.qualified_name().len());
        attributes.with_checks(false);
        attributes.filter_map(move |attribute| {
            let attributes::Attribute { key, value: Cow::Borrowed(raw_value) } = attribute.ok()? else { return None };
            let start = raw_value.as_ptr().addr() - source.as_ptr().addr();
            Some(Attribute { qualified_name: key.0, raw_value, value_range: start..start + raw_value.len() })
        })
    }

    /// The first attribute that is called `name`, with or without its prefix. The namespace declaration `xmlns:a` is
    /// not called `a`.
    pub fn find_attribute(self, name: &str) -> Option<Attribute<'a>> {
        self.attributes().find(|attribute| {
            attribute.qualified_name == name
                || attribute.name() == name && !attribute.qualified_name.starts_with("xmlns:")
        })
    }

    /// The decoded value of [`find_attribute`](Self::find_attribute).
    pub fn get_attribute(self, name: &str) -> Option<Cow<'a, str>> {
        self.find_attribute(name)?.decode_value()
    }

    /// The source offset in the start tag at which another attribute can be inserted, with a space before it.
    pub fn get_attributes_end(self) -> usize {
        let name_end = self.start_tag().start + "<".len() + self.qualified_name().len();
        self.attributes().last().map_or(name_end, |attribute| attribute.value_range.end + "\"".len())
    }

    /// The text of the whole document.
    pub fn source(self) -> &'a str {
        self.tree.source
    }

    /// The decoded characters of a text or CDATA node, with line feeds as line endings. It is `None` for other nodes.
    pub fn decode_text(self) -> Option<Cow<'a, str>> {
        let raw_text = &self.tree.source[self.range()];
        let raw_text = match self.kind() {
            NodeKind::Text => raw_text,
            NodeKind::CData => raw_text.get("<![CDATA[".len()..raw_text.len() - "]]>".len())?,
            _ => return None,
        };
        let decode = |text| if self.kind() == NodeKind::Text { unescape(text).ok() } else { Some(Cow::from(text)) };
        if !raw_text.contains('\r') {
            return decode(raw_text);
        }
        let normalized = raw_text.replace("\r\n", "\n").replace('\r', "\n");
        Some(if self.kind() == NodeKind::Text { unescape(&normalized).ok()?.into_owned() } else { normalized }.into())
    }

    /// The concatenated text of all descendants.
    pub fn collect_text(self) -> String {
        self.descendants().filter_map(Self::decode_text).collect()
    }

    /// Creates an error on the line of this node.
    pub fn create_error(self, reason: impl Into<String>) -> DocumentError {
        DocumentError::at_offset(self.tree.source, self.range().start, reason)
    }
}
