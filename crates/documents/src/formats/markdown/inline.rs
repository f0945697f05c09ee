//! Builds passages from the inline events of a block.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CowStr, Event, LinkType, Tag, TagEnd};
use regex::Regex;
use tolka_text::{MarkerKind, Passage, is_self_closing_tag};

use super::anchors::Anchors;
use super::masking::MaskedSource;
use super::opaque::{OpaqueKind, OpaqueSpan, is_escaped};
use super::raw_html::{RawHtml, get_tag_name, is_block_element};
use super::syntax::{BlockContext, InlineSyntax, Role, TitleSyntax};
use crate::DocumentOptions;
use crate::builder::PassageBuilder;
use crate::storage::PassageStore;

/// A passage with this many markers ends as soon as no emphasis or link is open.
const SOFT_MAX_MARKERS: usize = 900;
/// A passage with this many markers ends even inside emphasis or a link. It leaves a margin to the builder's limit.
const MAX_MARKERS: usize = 1016;
/// The characters between the links of a navigation bar.
const LINK_SEPARATORS: &str = " \t\r\n|·•-–—";

/// Highlighted text, an extension of many renderers.
static HIGHLIGHT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"==[^= ](?:[^=]*[^= ])?==").expect("the pattern is valid"));

/// The passage under construction.
#[derive(Default)]
struct Draft {
    builder: PassageBuilder,
    /// The role of each marker, by the source offset of its markup.
    roles: Vec<(usize, Role)>,
    /// The number of open emphasis and link elements.
    depth: usize,
}

struct OpenLink<'a> {
    link_type: LinkType,
    title: CowStr<'a>,
    label: CowStr<'a>,
    text_start: usize,
}

pub(super) struct InlineParser<'a> {
    source: &'a str,
    masked: &'a MaskedSource,
    pub storage: PassageStore,
    pub html: RawHtml<'a>,
    pub context: BlockContext,
    pub anchors: Anchors,
    draft: Draft,
    /// While `draft` is the description of an image, the passage that contains the image.
    outer_draft: Option<Draft>,
    open_links: Vec<OpenLink<'a>>,
    /// The source offset up to which the events are consumed.
    cursor: usize,
    /// Whether the current block has had an event.
    is_started: bool,
    /// A line break, and whether it is hard. Its markup ends where the next event starts.
    pending_break: Option<(usize, bool)>,
    /// Whether the current line has only block-level markup, such as a shortcode.
    is_markup_line: bool,
    /// The source offset of the next link, if only separators precede it since the previous link.
    next_link_offset: usize,
    /// The source offset that follows a closing bracket in plain text and white space.
    label_offset: Option<usize>,
}

impl<'a> InlineParser<'a> {
    pub fn new(source: &'a str, masked: &'a MaskedSource, storage: PassageStore, options: &'a DocumentOptions) -> Self {
        Self {
            source,
            masked,
            storage,
            html: RawHtml::new(source, masked, options),
            context: BlockContext::default(),
            anchors: Anchors::default(),
            draft: Draft::default(),
            outer_draft: None,
            open_links: Vec::new(),
            cursor: 0,
            is_started: false,
            pending_break: None,
            is_markup_line: false,
            next_link_offset: 0,
            label_offset: None,
        }
    }

    pub fn finish_block(&mut self) {
        self.flush();
        (self.is_started, self.pending_break, self.next_link_offset) = (false, None, 0);
    }

    fn flush(&mut self) {
        let roles = std::mem::take(&mut self.draft.roles);
        let Some((passage, range)) = self.draft.builder.finish() else { return };
        let get_role = |offset| roles[roles.partition_point(|role| role.0 < offset)].1.clone();
        let roles = passage.markers.iter().map(|marker| get_role(marker.markup.start)).collect();
        let anchors = if self.outer_draft.is_none() { std::mem::take(&mut self.anchors) } else { Anchors::default() };
        let context = BlockContext { is_description: self.outer_draft.is_some(), ..self.context };
        self.storage.add_passage(&passage, range, &InlineSyntax { context, roles, anchors });
    }

    fn flush_if_full(&mut self) {
        if self.draft.roles.len() >= if self.draft.depth == 0 { SOFT_MAX_MARKERS } else { MAX_MARKERS } {
            self.context.is_partial = true;
            self.flush();
        }
    }

    /// Consumes the markup at `range`, and returns the builder that takes its marker.
    fn add_role(&mut self, role: Role, range: &Range<usize>) -> &mut PassageBuilder {
        self.flush_if_full();
        self.draft.roles.push((range.start, role));
        self.cursor = range.end;
        &mut self.draft.builder
    }

    fn add_marker(&mut self, kind: MarkerKind, role: Role, range: Range<usize>) {
        self.add_role(role, &range).add_marker(kind, range);
    }

    /// Extends `range` over the attributes that directly follow it.
    fn include_attributes(&self, range: Range<usize>) -> Range<usize> {
        let is_adjacent = |span: &&OpaqueSpan| span.kind == OpaqueKind::Attribute && span.range.start == range.end;
        let attributes = self.masked.get_spans_after(range.end).first().filter(is_adjacent);
        range.start..attributes.map_or(range.end, |span| span.range.end)
    }

    pub fn handle_event(&mut self, event: Event<'a>, range: Range<usize>) {
        if range.end <= self.cursor {
            return;
        }
        let text = &self.masked.text;
        let delimiter_length = match event {
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) => 2,
            _ => 1 + usize::from(text[range.clone()].starts_with("~~")),
        };
        let is_escape = || range.start > self.cursor && text[..range.start].ends_with('\\');
        let start = match event {
            Event::SoftBreak | Event::HardBreak => self.cursor.max(range.start * usize::from(!self.is_started)),
            Event::End(TagEnd::Link | TagEnd::Image) => self.cursor + text[self.cursor..].find(']').unwrap_or(0),
            Event::End(_) => range.end - delimiter_length,
            Event::Text(_) => (range.start - usize::from(is_escape())).max(self.cursor),
            _ => range.start.max(self.cursor),
        };
        if let Event::SoftBreak | Event::HardBreak = event {
            // A line with only a backslash continues the previous break.
            let (start, was_hard) = self.pending_break.unwrap_or((start, false));
            self.pending_break = Some((start, was_hard || event == Event::HardBreak));
            (self.cursor, self.is_started) = (range.end, true);
            return;
        }
        self.start_token(start);
        match event {
            Event::Text(decoded) => self.handle_text(&decoded, start, range),
            Event::InlineHtml(_) => self.handle_html(start..range.end),
            Event::FootnoteReference(_) => self.add_marker(MarkerKind::Standalone, Role::Markup, range),
            Event::Start(Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. }) => self.add_object(range),
            // In older dialects, this is the label of `[text] [label]`.
            Event::Start(Tag::Link { link_type: LinkType::Shortcut, .. }) if self.label_offset == Some(start) => {
                self.add_object(range)
            }
            Event::Start(Tag::Image { .. }) if self.outer_draft.is_some() => self.add_object(range),
            Event::Start(Tag::Link { link_type, title, id, .. }) => {
                self.open_links.push(OpenLink { link_type, title, label: id, text_start: start + 1 });
                self.open_element(Role::LinkOpen, start..start + 1);
            }
            Event::Start(Tag::Image { link_type, title, id, .. }) => {
                self.open_links.push(OpenLink { link_type, title, label: id, text_start: start + 2 });
                self.flush_if_full();
                self.outer_draft = Some(std::mem::take(&mut self.draft));
                self.add_marker(MarkerKind::Barrier, Role::LinkOpen, start..start + 2);
            }
            Event::End(tag @ (TagEnd::Link | TagEnd::Image)) => self.close_link(tag == TagEnd::Image, start, range),
            Event::Start(_) => self.open_element(Role::EmphasisOpen, start..start + delimiter_length),
            Event::End(_) => self.close_element(Role::EmphasisClose, self.include_attributes(start..range.end)),
            _ => self.add_object(start..range.end),
        }
    }

    /// Ends the pending line break before the token at `start`.
    fn start_token(&mut self, start: usize) {
        let was_markup_line = self.is_markup_line;
        if !std::mem::replace(&mut self.is_started, true) || self.pending_break.is_some() {
            self.is_markup_line = self.has_only_block_markup(start);
        }
        let Some((break_start, is_hard)) = self.pending_break.take() else { return };
        if self.draft.depth == 0 && self.outer_draft.is_none() && self.draft.builder.is_full_before_space() {
            self.context.is_partial = true;
            return self.flush();
        }
        let is_fixed = was_markup_line || self.is_markup_line || start <= self.next_link_offset;
        let continues_sentence = !is_fixed && (!is_hard || self.source[start..].starts_with(char::is_lowercase));
        let role = if is_hard || is_fixed { Role::HardBreak } else { Role::SoftBreak };
        self.add_role(role, &(break_start..start)).add_line_break(continues_sentence, break_start..start);
    }

    /// Whether the line from `offset` on consists of opaque spans, of which at least one is not a word.
    fn has_only_block_markup(&self, mut offset: usize) -> bool {
        let mut has_block_markup = false;
        for span in self.masked.get_spans_after(offset) {
            if span.range.start != offset {
                break;
            }
            has_block_markup |= !matches!(span.kind, OpaqueKind::Word | OpaqueKind::Url | OpaqueKind::Element);
            offset = self.source.len() - self.source[span.range.end..].trim_start_matches([' ', '\t']).len();
        }
        has_block_markup && self.source[offset..].chars().next().is_none_or(|c| c == '\r' || c == '\n')
    }

    fn add_object(&mut self, range: Range<usize>) {
        self.add_marker(MarkerKind::Object, Role::Markup, self.include_attributes(range));
    }

    /// Adds markup that ends a sentence without starting a line.
    fn add_separator(&mut self, range: Range<usize>) {
        self.add_role(Role::Markup, &range).add_line_break(false, range);
    }

    fn open_element(&mut self, role: Role, range: Range<usize>) {
        self.add_role(role, &range).open_tag("*", range);
        self.draft.depth += 1;
    }

    fn close_element(&mut self, role: Role, range: Range<usize>) {
        self.add_role(role, &range).close_tag("*", range);
        self.draft.depth = self.draft.depth.saturating_sub(1);
    }

    /// Adds `decoded`, the text at `range`. `start` precedes the range if it has a backslash escape.
    fn handle_text(&mut self, decoded: &str, start: usize, range: Range<usize>) {
        if range.end <= self.next_link_offset {
            return self.add_separator(start..range.end);
        }
        if self.masked.text[range.clone()] != *decoded {
            self.cursor = range.end;
            return self.draft.builder.add_text(decoded, start..range.end);
        }
        let mut offset = start.max(range.start);
        self.draft.builder.add_text("", start..offset);
        for span in self.masked.get_spans_after(offset).iter().take_while(|span| span.range.start < range.end) {
            self.add_plain_text(offset..span.range.start.max(offset));
            self.add_span(span.kind, span.range.start.max(offset)..span.range.end);
            offset = span.range.end;
        }
        self.add_plain_text(offset..range.end.max(offset));
    }

    fn add_plain_text(&mut self, range: Range<usize>) {
        let (source, mut offset) = (self.source, range.start);
        if source[range.clone()].ends_with(']') {
            let rest = source[range.end..].trim_ascii_start();
            self.label_offset = Some(source.len() - rest.len()).filter(|&next| next > range.end);
        }
        for highlight in HIGHLIGHT.find_iter(&source[range.clone()]) {
            let open = range.start + highlight.start()..range.start + highlight.start() + 2;
            let close = range.start + highlight.end() - 2..range.start + highlight.end();
            self.draft.builder.add_text(&source[offset..open.start], offset..open.start);
            self.open_element(Role::Markup, open.clone());
            self.draft.builder.add_text(&source[open.end..close.start], open.end..close.start);
            offset = close.end;
            self.close_element(Role::Markup, close);
        }
        self.draft.builder.add_text(&source[offset..range.end], offset..range.end);
        self.cursor = range.end;
    }

    fn add_span(&mut self, kind: OpaqueKind, range: Range<usize>) {
        match kind {
            OpaqueKind::Url => self.add_marker(MarkerKind::Object, Role::Url, range),
            OpaqueKind::Attribute => self.add_marker(MarkerKind::Standalone, Role::Markup, range),
            OpaqueKind::PairedTag => self.add_marker(MarkerKind::Barrier, Role::Markup, range),
            OpaqueKind::Branch | OpaqueKind::Block => self.add_separator(range),
            _ => self.add_marker(MarkerKind::Object, Role::Markup, range),
        }
    }

    fn handle_html(&mut self, range: Range<usize>) {
        let is_element = |span: &&OpaqueSpan| span.kind == OpaqueKind::Element && span.range.start == range.start;
        if let Some(element) = self.masked.get_spans_after(range.start).first().filter(is_element) {
            return self.add_object(range.start..element.range.end.max(range.end));
        }
        let tag = &self.source[range.clone()];
        let (name, is_end_tag) = (get_tag_name(tag), tag.starts_with("</"));
        self.flush_if_full();
        if !name.is_empty() {
            self.html.add_attributes(&mut self.storage, range.clone(), self.context.escapes_pipes);
        }
        let continues_sentence = name == "br" && self.source[range.end..].trim_start().starts_with(char::is_lowercase);
        let is_void = matches!(&*name, "" | "img" | "input" | "source" | "wbr") || is_self_closing_tag(tag);
        let builder = self.add_role(Role::Markup, &range);
        match &*name {
            _ if name == "br" || is_block_element(&name) => builder.add_line_break(continues_sentence, range),
            _ if is_void => builder.add_marker(MarkerKind::Standalone, range),
            "sup" if is_end_tag => builder.close_footnote_tag(&name, range),
            _ if is_end_tag => builder.close_tag(&name, range),
            _ => builder.open_tag(&name, range),
        }
    }

    /// Ends the link or image at `range`, whose text ends at `text_end`.
    fn close_link(&mut self, is_image: bool, text_end: usize, mut range: Range<usize>) {
        let Some(link) = self.open_links.pop() else { return };
        if link.link_type == LinkType::Collapsed && range.end == text_end + 1 {
            range.end += if self.source[range.end..].starts_with("[]") { 2 } else { 0 };
        }
        self.flush_if_full();
        if link.link_type == LinkType::Inline && !link.title.is_empty() {
            self.add_title(&link.title, text_end..range.end);
        }
        let role = match (link.link_type, &self.source[link.text_start..text_end]) {
            (LinkType::Shortcut | LinkType::Collapsed, label) if !label.contains('\n') => {
                Role::LabelClose(label.into())
            }
            (LinkType::Shortcut | LinkType::Collapsed, _) => Role::LabelClose(link.label.into_string()),
            _ => Role::LinkClose,
        };
        let markup = self.include_attributes(text_end..range.end);
        let rest = self.masked.text[markup.end..].trim_start_matches(|c| LINK_SEPARATORS.contains(c));
        if !is_image {
            let is_before_link = rest.starts_with('[') && !rest.starts_with("[^");
            self.next_link_offset = if is_before_link { self.source.len() - rest.len() } else { 0 };
            return self.close_element(role, markup);
        }
        self.add_marker(MarkerKind::Barrier, role, markup.clone());
        self.flush();
        self.draft = self.outer_draft.take().unwrap_or_default();
        let kind = if self.draft.builder.is_in_sentence() { MarkerKind::Object } else { MarkerKind::Standalone };
        self.add_marker(kind, Role::Markup, range.start..markup.end);
    }

    /// Adds the decoded `title` of the inline link whose destination and title are in `range`.
    fn add_title(&mut self, title: &str, range: Range<usize>) {
        let tail = self.masked.text[range.start..range.end - 1].trim_end_matches([' ', '\t', '\r', '\n', '>']);
        let Some(closer) = tail.chars().next_back().filter(|c| "\"')".contains(*c)) else { return };
        let mut openers = tail[..tail.len() - 1].rmatch_indices(if closer == ')' { '(' } else { closer });
        let Some((opener_offset, _)) = openers.find(|&(offset, _)| !is_escaped(&tail[..offset])) else { return };
        let range = range.start + opener_offset + 1..range.start + tail.len() - 1;
        let raw_title = &self.source[range.clone()];
        // The decoded title is masked where it has a URL or a template tag.
        let is_masked = *raw_title != self.masked.text[range.clone()];
        if !(is_masked && raw_title.contains(['\\', '&', '\n', closer])) {
            let passage = Passage::from_text(if is_masked { raw_title.into() } else { title.replace('\n', " ") });
            let syntax = TitleSyntax { closer, escapes_pipes: self.context.escapes_pipes };
            self.storage.add_passage(&passage, range, &syntax);
        }
    }
}
