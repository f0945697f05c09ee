//! Groups the text and the tags of a page into passages.

use std::ops::Range;

use tolka_text::{MarkerKind, has_letters};

use super::element_types::{
    CONTEXTUAL_ELEMENTS, DECORATIVE_ELEMENTS, IMPLIED_END_TAGS, INLINE_ELEMENTS, OPTION_VALUE_ATTRIBUTES,
    RAW_TEXT_ELEMENTS, VERBATIM_ELEMENTS, VOID_ELEMENTS, is_in_list,
};
use super::elements::{ElementState, OpenElements};
use super::labels::{InlineTag, TagRole, split_labels};
use super::language::Languages;
use super::syntax::{HtmlContext, HtmlSyntax};
use super::templates::{Template, TemplateKind};
use super::tokens::{StartTag, decode_references};
use crate::DocumentOptions;
use crate::builder::{MAX_DEPTH, PassageBuilder};
use crate::storage::PassageStore;

/// Comments that start with one of these are statements of server-side includes, Knockout or Internet Explorer.
const STATEMENT_COMMENT_PREFIXES: [&str; 5] = ["#", "ko ", "/ko", "[if ", "[endif"];
/// The tags that can follow the plain text of an `option`.
const OPTION_TERMINATORS: &str = "/datalist /optgroup /option /select hr optgroup option";

pub(super) struct HtmlParser<'a> {
    pub template: &'a Template<'a>,
    pub storage: &'a mut PassageStore,
    pub languages: Languages,
    syntax: HtmlSyntax,
    builder: PassageBuilder,
    /// The inline tags of the current passage, by source offset.
    inline_tags: Vec<(usize, InlineTag)>,
    elements: OpenElements,
    opaque_element: Option<OpaqueElement>,
    /// The source offset of the content of the last `option` that has no value.
    option_offset: Option<usize>,
}

/// An untranslated inline element that is still open.
struct OpaqueElement {
    start_tag: Range<usize>,
    /// The number of its ancestors.
    depth: usize,
    kind: MarkerKind,
}

impl<'a> HtmlParser<'a> {
    pub fn new(
        storage: &'a mut PassageStore,
        template: &'a Template<'a>,
        syntax: HtmlSyntax,
        options: &DocumentOptions,
    ) -> Self {
        let (builder, inline_tags, elements, opaque_element, option_offset) = Default::default();
        let languages = Languages::new(options);
        Self { template, storage, languages, syntax, builder, inline_tags, elements, opaque_element, option_offset }
    }

    /// Ends the current passage.
    pub fn flush(&mut self) {
        // The attributes of this tag may have records already, which must not follow the passage in the source.
        if let Some(element) = self.opaque_element.take() {
            self.builder.add_marker(MarkerKind::Barrier, element.start_tag);
        }
        if let Some((passage, range)) = self.builder.finish().filter(|(passage, _)| has_letters(&passage.text)) {
            let passages = split_labels(passage, &self.inline_tags);
            if self.option_offset == Some(range.start) {
                let syntax = HtmlSyntax { context: HtmlContext::OptionWithoutValue, ..self.syntax };
                self.storage.add_passages(&passages, range.start - ">".len()..range.end, &syntax);
            } else {
                self.storage.add_passages(&passages, range, &self.syntax);
            }
        }
        self.inline_tags.clear();
    }

    fn flush_if_full(&mut self) {
        if self.opaque_element.is_none() && self.builder.is_full() {
            self.flush();
        }
    }

    pub fn is_passage_blank(&self) -> bool {
        self.builder.is_blank()
    }

    fn is_translating(&self) -> bool {
        self.elements.get_state().is_translated()
    }

    /// Handles character data. `text` is the decoded form of `range` with its template tags masked.
    pub fn handle_text(&mut self, text: &str, range: Range<usize>) {
        if self.is_translating() {
            self.add_template_text(text, range);
            self.flush_if_full();
        }
    }

    /// Handles a CDATA section, inside which a passage cannot end.
    pub fn handle_cdata(&mut self, text: &str, range: Range<usize>) {
        if !self.template.find_tags(&range).is_empty() {
            self.handle_object(range);
        } else if self.is_translating() {
            self.builder.add_text(&text.replace(['\n', '\t'], " "), range);
        }
    }

    /// Handles markup that stands for unknown text, such as a reference to an entity of the document.
    pub fn handle_object(&mut self, range: Range<usize>) {
        self.add_content_marker(MarkerKind::Object, range);
    }

    pub fn handle_comment(&mut self, range: Range<usize>) {
        let content = self.template.source[range.clone()].trim_start_matches(['<', '!', '-', ' ']);
        if STATEMENT_COMMENT_PREFIXES.iter().any(|prefix| content.starts_with(prefix))
            || self.template.find_tags(&range).iter().any(|tag| tag.kind == TemplateKind::Statement)
        {
            self.handle_declaration();
        } else {
            self.add_content_marker(MarkerKind::Standalone, range);
        }
    }

    pub fn handle_declaration(&mut self) {
        if self.opaque_element.is_none() {
            self.flush();
        }
    }

    fn add_content_marker(&mut self, kind: MarkerKind, range: Range<usize>) {
        if self.is_translating() {
            self.builder.add_marker(kind, range);
            self.flush_if_full();
        }
    }

    /// Adds the records of the attribute value at `range`, without ending the passage that its tag is in.
    pub fn add_attribute_value(&mut self, text: &str, range: Range<usize>, quote: Option<char>) {
        let (builder, inline_tags) = (std::mem::take(&mut self.builder), std::mem::take(&mut self.inline_tags));
        let (opaque_element, option_offset) = (self.opaque_element.take(), self.option_offset.take());
        self.syntax.context = HtmlContext::Attribute { quote };
        self.add_template_text(text, range);
        self.flush();
        self.syntax.context = HtmlContext::Content;
        (self.builder, self.inline_tags) = (builder, inline_tags);
        (self.opaque_element, self.option_offset) = (opaque_element, option_offset);
    }

    fn add_template_text(&mut self, text: &str, range: Range<usize>) {
        let (source, tags) = (self.template.source, self.template.find_tags(&range));
        if tags.is_empty() {
            return self.add_text(text, range);
        }
        let mut offset = range.start;
        for tag in tags {
            let markup = tag.range.start.max(offset)..tag.range.end.min(range.end);
            self.add_text(&decode_references(&source[offset..markup.start]), offset..markup.start);
            offset = markup.end;
            self.flush_if_full();
            match tag.kind {
                TemplateKind::Expression => self.builder.add_marker(MarkerKind::Object, markup),
                TemplateKind::Standalone => self.builder.add_marker(MarkerKind::Standalone, markup),
                // A word that crossed a statement would land in another branch or loop.
                TemplateKind::Statement => self.flush(),
            }
            self.flush_if_full();
        }
        self.add_text(&decode_references(&source[offset..range.end]), offset..range.end);
    }

    fn add_text(&mut self, text: &str, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        // Character references contain no white space, so the runs of white space usually correspond before and after
        // decoding.
        let source = self.template.source;
        let is_aligned = find_spaces(&source[range.clone()]).count() == find_spaces(text).count();
        let mut source_spaces =
            find_spaces(&source[range.clone()]).map(|space| range.start + space.start..range.start + space.end);
        let is_attribute = matches!(self.syntax.context, HtmlContext::Attribute { .. });
        if is_attribute && !is_aligned {
            // The escaped line breaks of a tooltip are significant.
            return self.builder.add_text(text, range);
        }
        let (mut text_offset, mut source_offset) = (0, range.start);
        for space in find_spaces(text) {
            let markup = source_spaces.next().filter(|_| is_aligned).unwrap_or(source_offset..source_offset);
            self.builder.add_text(&text[text_offset..space.start], source_offset..markup.start);
            (text_offset, source_offset) = (space.end, markup.end);
            if is_aligned && self.builder.extend_standalone_marker(markup.clone()) {
                continue;
            }
            if is_aligned && self.builder.is_full_before_space() {
                self.flush();
            } else if is_aligned && &source[markup.clone()] != " " {
                let starts_line = is_attribute && text[space].contains('\n') && !is_continued(&text[text_offset..]);
                self.builder.add_line_break(!starts_line, markup);
            } else {
                self.builder.add_text(" ", markup);
            }
        }
        self.builder.add_text(&text[text_offset..], source_offset..range.end);
    }

    /// Whether the element that `tag` starts has no content in the HTML syntax, or in that of a component framework.
    pub fn is_void_in_html(&self, tag: &StartTag) -> bool {
        let is_foreign = |&root: &&str| tag.name == root || self.elements.contains(root);
        let can_self_close = || {
            tag.name.contains(['-', ':'])
                || is_in_list(&tag.name, RAW_TEXT_ELEMENTS)
                || ["svg", "math"].iter().any(is_foreign)
        };
        is_in_list(&tag.name, VOID_ELEMENTS) || tag.is_self_closing && can_self_close()
    }

    /// Closes the elements that the start tag `name` closes implicitly, along with their unclosed descendants.
    pub fn close_implied_elements(&mut self, name: &str) {
        for (closed_names, _) in IMPLIED_END_TAGS.iter().filter(|(_, start_tags)| is_in_list(name, start_tags)) {
            let is_block = |(_, open_name): &(usize, &str)| {
                !is_in_list(open_name, INLINE_ELEMENTS) || matches!(*open_name, "svg" | "math")
            };
            let block = self.elements.iter_names().take(MAX_DEPTH).enumerate().find(is_block);
            if let Some((inner_count, _)) = block.filter(|(_, open_name)| is_in_list(open_name, closed_names)) {
                (0..=inner_count).for_each(|_| self.elements.pop());
                self.flush();
            }
        }
    }

    /// Handles the start tag at `range`. For an element without content, `void_end` is the offset of its end.
    pub fn handle_start_tag(&mut self, tag: &StartTag, range: Range<usize>, void_end: Option<usize>) {
        let (name, parent, is_void) = (&*tag.name, self.elements.get_state(), void_end.is_some());
        let following = &self.template.source[range.end..];
        let is_icon = tag.is_icon(following);
        let is_contextual = is_in_list(name, CONTEXTUAL_ELEMENTS) || name.contains('-');
        let is_inline = is_in_list(name, INLINE_ELEMENTS)
            || tag.is_link_component()
            || is_contextual && self.builder.is_in_sentence();

        let translate = tag.find_attribute("translate").map(|attribute| attribute.value.to_lowercase());
        let is_forced = matches!(translate.as_deref(), Some("yes" | ""));
        let is_excluded =
            translate.as_deref() == Some("no") || tag.has_word("class", "notranslate") || tag.is_page_number();
        let mut state = ElementState {
            is_translatable: is_forced || parent.is_translatable && !is_excluded,
            is_foreign: self.detect_foreign_language(tag, &range, is_inline).unwrap_or(parent.is_foreign),
            role: tag.get_role(),
            ..parent
        };
        let translates_attributes = state.is_translated();
        state.is_translatable &=
            !is_in_list(name, RAW_TEXT_ELEMENTS) && (is_forced || !is_icon && !is_in_list(name, VERBATIM_ELEMENTS));
        if name == "option" && OPTION_VALUE_ATTRIBUTES.split(' ').all(|name| tag.find_attribute(name).is_none()) {
            // The text is the submitted value, so it can change only if it can be copied to an attribute.
            state.is_translatable &= self.has_plain_option_text(range.end);
            self.option_offset = (!is_void).then_some(range.end);
        }

        let markup = range.start..void_end.unwrap_or(range.end);
        match (parent.is_translated(), state.is_translated()) {
            (false, false) if !translates_attributes => {}
            (true, _) if name == "br" && is_void => {
                self.builder.add_line_break(is_continued(&self.template.source[markup.end..]), markup);
            }
            (true, _) if is_inline && is_void => {
                let is_field = name == "input" && !tag.has_word("type", "hidden");
                self.inline_tags.extend(is_field.then_some((markup.start, InlineTag::Field)));
                self.builder.add_marker(MarkerKind::Standalone, markup);
            }
            (true, true) if is_inline => {
                self.inline_tags.push((markup.start, InlineTag::Start(state.role)));
                self.builder.open_tag(name, markup);
            }
            (true, false) if is_inline => {
                let is_word = !is_icon && !tag.is_page_number() && !is_in_list(name, DECORATIVE_ELEMENTS);
                let kind = if is_word { MarkerKind::Object } else { MarkerKind::Standalone };
                self.inline_tags.extend(is_word.then_some((markup.start, InlineTag::Opaque(state.role))));
                self.opaque_element = Some(OpaqueElement { start_tag: markup, depth: self.elements.depth(), kind });
            }
            _ => self.flush(),
        }
        if translates_attributes {
            self.add_attributes(tag, range, &mut state, is_inline);
        }
        if !is_void {
            self.elements.push(name, state);
        }
        self.flush_if_full();
    }

    /// Whether the `option` whose content starts at `offset` has neither child nodes nor template tags.
    fn has_plain_option_text(&self, offset: usize) -> bool {
        let content = &self.template.source[offset..];
        let (text, rest) = content.split_once('<').unwrap_or((content, "/option"));
        let next_name = rest.split(|c: char| c == '>' || c == '<' || c.is_ascii_whitespace()).next();
        next_name.is_some_and(|name| is_in_list(&name.to_ascii_lowercase(), OPTION_TERMINATORS))
            && self.template.find_tags(&(offset..offset + text.len())).is_empty()
    }

    pub fn handle_end_tag(&mut self, name: &str, range: Range<usize>) {
        let (state, depth) = (self.elements.get_state(), self.elements.depth());
        let is_inline = is_in_list(name, INLINE_ELEMENTS) || self.builder.is_open(name);
        // Ruby annotations and the end tag after them form one marker, since no text may come between them.
        let is_ruby = is_in_list(name, "rp rt ruby");
        self.elements.close(name);
        match &self.opaque_element {
            Some(element) if self.elements.depth() > element.depth => {}
            Some(element) if self.elements.depth() == element.depth => {
                let previous_start = is_ruby.then(|| self.builder.pop_standalone_marker()).flatten();
                self.builder.add_marker(element.kind, previous_start.unwrap_or(element.start_tag.start)..range.end);
                self.opaque_element = None;
            }
            None if state.is_translated() && self.is_translating() && is_inline => {
                let previous_start = is_ruby.then(|| self.builder.pop_standalone_marker()).flatten();
                let range = previous_start.unwrap_or(range.start)..range.end;
                self.inline_tags.push((range.start, InlineTag::End(state.role)));
                if state.role != TagRole::Superscript || self.elements.depth() + 1 != depth {
                    self.builder.close_tag(name, range);
                } else if name != "sup" || !self.builder.omit_ordinal_tags(name, range.clone()) {
                    self.builder.close_footnote_tag(name, range);
                }
            }
            _ => self.flush(),
        }
        self.flush_if_full();
    }
}

/// Whether the sentence before a line break continues in the text `following`.
fn is_continued(following: &str) -> bool {
    following.trim_start().starts_with(char::is_lowercase)
}

/// The runs of white space in `text`.
fn find_spaces(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    text.as_bytes().chunk_by(|a, b| a.is_ascii_whitespace() == b.is_ascii_whitespace()).filter_map(move |run| {
        end += run.len();
        run[0].is_ascii_whitespace().then(|| end - run.len()..end)
    })
}
