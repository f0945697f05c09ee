//! Flattens the content of a paragraph into tokens.

use std::ops::Range;

use super::get_name;
use super::spans::{SpanStyle, SpanStyles};
use crate::formats::xml::{Node, NodeKind};

/// The tags of an unformatted span with this many descendants are kept, so that a passage can end inside it.
pub(super) const MAX_OMITTED_SPAN_NODES: usize = 128;
/// The maximum number of tokens between two spans that are merged.
const MAX_MERGE_DISTANCE: usize = 8;

pub(super) struct Token<'a> {
    pub kind: TokenKind,
    pub node: Node<'a>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TokenKind {
    /// Character data, in which white space collapses.
    Text,
    /// A `text:s` element for one space.
    Space,
    Tab,
    /// A line break or a run of spaces, which a sentence may continue across.
    LineBreak,
    StartTag,
    EndTag,
    /// An element that starts a range, such as a bookmark.
    RangeStart,
    RangeEnd,
    /// An element without a place in the sentence, such as an index mark.
    Mark,
    /// An element with content of its own: a note, an annotation or a shape.
    Anchor,
    /// An element that stands for a word, such as a field.
    Object,
    /// A tag that is left out of a translation, which is the first or the second of two such tags.
    Omitted {
        is_start_tag: bool,
        is_first: bool,
    },
}

impl Token<'_> {
    /// The source range of the token.
    pub fn range(&self) -> Range<usize> {
        let container = find_text_container(self.node);
        match self.kind {
            TokenKind::StartTag | TokenKind::Omitted { is_start_tag: true, .. } => {
                self.node.range().start..container.content().start
            }
            TokenKind::EndTag | TokenKind::Omitted { is_start_tag: false, .. } => {
                container.content().end..self.node.range().end
            }
            _ => self.node.range(),
        }
    }

    /// The name that the start and the end of a range have in common.
    pub fn get_range_name(&self) -> String {
        let kind = self.node.name().trim_end_matches("-start").trim_end_matches("-end");
        let id = ["name", "change-id", "id"].iter().find_map(|name| self.node.find_attribute(name));
        // Only the start of a field mark has a name.
        [kind, " ", id.filter(|_| kind != "fieldmark").map_or("", |id| id.raw_value)].concat()
    }
}

/// The element whose children are the running text of the inline element `node`.
fn find_text_container(node: Node<'_>) -> Node<'_> {
    if node.name() == "ruby" { node.find_child("ruby-base").unwrap_or(node) } else { node }
}

/// Appends the tokens of the children of `parent`.
pub(super) fn push_tokens<'a>(parent: Node<'a>, styles: &SpanStyles<'a>, tokens: &mut Vec<Token<'a>>) {
    for node in parent.children() {
        let kind = classify_node(node);
        let style = (get_name(node) == ("text", "span")).then(|| styles.get_style(node));
        if kind != TokenKind::StartTag || style == Some(SpanStyle::Code) {
            tokens.push(Token { kind: if kind == TokenKind::StartTag { TokenKind::Object } else { kind }, node });
            continue;
        }
        let is_omitted = style == Some(SpanStyle::Plain) && node.descendants().nth(MAX_OMITTED_SPAN_NODES).is_none();
        let (start, end) = if is_omitted {
            let omit_tag = |is_start_tag| TokenKind::Omitted { is_start_tag, is_first: is_start_tag };
            (omit_tag(true), omit_tag(false))
        } else if let Some(end_tag) = find_mergeable_end_tag(node, style, styles, tokens) {
            end_tag.kind = TokenKind::Omitted { is_start_tag: false, is_first: true };
            (TokenKind::Omitted { is_start_tag: true, is_first: false }, TokenKind::EndTag)
        } else {
            (TokenKind::StartTag, TokenKind::EndTag)
        };
        tokens.push(Token { kind: start, node });
        push_tokens(find_text_container(node), styles, tokens);
        tokens.push(Token { kind: end, node });
    }
}

/// The end tag of the preceding span, if it has the same formatting as `span` and no text is between the two.
fn find_mergeable_end_tag<'a, 'b>(
    span: Node<'a>,
    style: Option<SpanStyle<'a>>,
    styles: &SpanStyles<'a>,
    tokens: &'b mut [Token<'a>],
) -> Option<&'b mut Token<'a>> {
    let style = style.filter(|style| matches!(style, SpanStyle::Formatted(_)))?;
    let is_skipped = |token: &Token<'_>| match token.kind {
        TokenKind::Omitted { is_start_tag, is_first } => is_start_tag != is_first,
        kind => kind == TokenKind::Mark,
    };
    let previous = tokens.iter_mut().rev().take(MAX_MERGE_DISTANCE).find(|token| !is_skipped(token))?;
    let is_same_element = previous.kind == TokenKind::EndTag && previous.node.qualified_name() == span.qualified_name();
    (is_same_element && styles.get_style(previous.node) == style).then_some(previous)
}

fn classify_node(node: Node<'_>) -> TokenKind {
    match node.kind() {
        NodeKind::Text | NodeKind::CData => return TokenKind::Text,
        NodeKind::EntityReference => return TokenKind::Object,
        NodeKind::Other => return TokenKind::Mark,
        NodeKind::Element => {}
    }
    let has_value = || {
        let is_type = |name| matches!(name, "checkbox" | "combobox" | "date" | "dropdown" | "picture");
        node.attributes().any(|attribute| is_type(attribute.name()) && attribute.raw_value == "true")
    };
    match get_name(node) {
        ("text", "s") if node.get_attribute("c").is_none_or(|count| count == "1") => TokenKind::Space,
        ("text", "s" | "line-break") => TokenKind::LineBreak,
        ("text", "tab") => TokenKind::Tab,
        ("", "content-control") if has_value() => TokenKind::Object,
        ("text", "span" | "a" | "meta" | "ruby") | ("", "content-control") => {
            if find_text_container(node).content().is_empty() { TokenKind::Mark } else { TokenKind::StartTag }
        }
        ("text", "note") | ("office", "annotation") | ("drawing" | "dr3d", _) => TokenKind::Anchor,
        ("text", "bookmark" | "change" | "number" | "soft-page-break") => TokenKind::Mark,
        ("text", "alphabetical-index-mark" | "reference-mark" | "toc-mark" | "user-index-mark") => TokenKind::Mark,
        (_, name) if name.ends_with("-start") => TokenKind::RangeStart,
        (_, name) if name.ends_with("-end") || name == "fieldmark-separator" => TokenKind::RangeEnd,
        _ => TokenKind::Object,
    }
}
