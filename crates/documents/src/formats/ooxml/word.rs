//! Reads the paragraphs of WordprocessingML.

use std::ops::Range;

use super::fields::FieldType;
use super::namespace::{Namespace, decode_content, get_namespace, has_attribute_value, iter_child_elements};
use super::part::{PartReader, split_paragraph};
use super::run_format::{RunFormat, RunRole};
use super::tokens::{MarkupToken, PairKey, TextToken, Token, TokenKind, push_token};
use super::writer::{Dialect, Fragment, NON_BREAKING_HYPHEN, Run};
use crate::formats::xml::Node;

/// The core properties that are translated, as the ends of the XPaths that bind content controls to them.
const TRANSLATED_BINDINGS: [&str; 3] = [":title[1]", ":subject[1]", ":description[1]"];

/// Whether Word computes the content of the `w:sdt` element `control`.
pub(super) fn is_computed_control(control: Node<'_>) -> bool {
    let Some(properties) = control.find_child("sdtPr") else { return false };
    let is_computed = |property: Node<'_>| match property.name() {
        "date" | "checkbox" | "citation" | "equation" => true,
        "dataBinding" => !property.get_attribute("xpath").is_some_and(|path| {
            path.contains(":coreProperties") && TRANSLATED_BINDINGS.iter().any(|suffix| path.ends_with(suffix))
        }),
        _ => false,
    };
    properties.find_child("showingPlcHdr").is_none() && iter_child_elements(properties).any(is_computed)
}

/// Consecutive content that is not translated, such as a whole field or the instruction of a hyperlink.
struct ProtectedGroup {
    /// The source offset of the field or element that protects it.
    offset: usize,
    token: MarkupToken,
    /// The opening and closing tokens in it that have no partner in it, and its barriers.
    unmatched_kinds: Vec<TokenKind>,
}

struct ParagraphReader<'a, 'b> {
    part: &'b mut PartReader<'a>,
    tokens: Vec<Token>,
    group: Option<ProtectedGroup>,
    /// The offset of the outermost enclosing element whose content is not translated.
    protecting_offset: Option<usize>,
    is_deleted: bool,
    is_toc_entry: bool,
}

impl<'a> PartReader<'a> {
    pub fn read_word_paragraph(&mut self, paragraph: Node<'a>) {
        let properties = paragraph.find_child("pPr");
        let is_code = properties.is_some_and(|properties| self.context.code_styles.is_applied(properties, "pStyle"));
        let (range, children) = split_paragraph(paragraph);
        let mut reader = ParagraphReader {
            part: self,
            tokens: Vec::new(),
            group: None,
            protecting_offset: None,
            is_deleted: false,
            is_toc_entry: false,
        };
        children.for_each(|child| reader.read_inline(child));
        reader.finish_group();
        let ParagraphReader { tokens, is_toc_entry, .. } = reader;
        if is_code {
            return;
        }
        self.context.locale.set_paragraph_direction(paragraph, &mut self.records);
        if is_toc_entry {
            return self.contents.add_entry(paragraph, range, tokens);
        }
        if properties.is_some() || paragraph.find_child("bookmarkStart").is_some() {
            self.contents.add_heading(&tokens);
        }
        self.add_paragraph(paragraph, Dialect::Word, range, tokens);
    }
}

impl<'a> ParagraphReader<'a, '_> {
    fn get_protecting_offset(&self) -> Option<usize> {
        [self.protecting_offset, self.part.fields.get_protecting_offset()].into_iter().flatten().min()
    }

    fn add_markup(&mut self, kind: TokenKind, range: Range<usize>, run: Option<&Run>) {
        let token = MarkupToken::new(kind, Fragment::Source(range, run.cloned()));
        self.add_token(token, self.get_protecting_offset());
    }

    fn add_token(&mut self, token: MarkupToken, protecting_offset: Option<usize>) {
        if self.group.as_ref().map(|group| group.offset) != protecting_offset {
            self.finish_group();
        }
        let Some(offset) = protecting_offset else { return push_token(&mut self.tokens, Token::Markup(token)) };
        let group = self.group.get_or_insert_with(|| ProtectedGroup {
            offset,
            token: MarkupToken { kind: TokenKind::Standalone, fragments: Vec::new(), display_text: String::new() },
            unmatched_kinds: Vec::new(),
        });
        match (&token.kind, group.unmatched_kinds.last()) {
            (TokenKind::Close(key), Some(TokenKind::Open(open_key))) if key == open_key => {
                group.unmatched_kinds.pop();
            }
            (TokenKind::Open(_) | TokenKind::Close(_) | TokenKind::Barrier | TokenKind::Boundary, _) => {
                group.unmatched_kinds.push(token.kind.clone());
            }
            (TokenKind::Standalone, _) => {}
            _ if self.is_deleted => {}
            _ => group.token.kind = TokenKind::Object,
        }
        group.token.append(token);
    }

    fn finish_group(&mut self) {
        let Some(ProtectedGroup { mut token, mut unmatched_kinds, .. }) = self.group.take() else { return };
        if let Some(kind) = unmatched_kinds.pop() {
            token.kind = if unmatched_kinds.is_empty() { kind } else { TokenKind::Barrier };
        }
        push_token(&mut self.tokens, Token::Markup(token));
    }

    /// Reads a child of the paragraph or of a container in it.
    fn read_inline(&mut self, element: Node<'a>) {
        let kind = match (get_namespace(element), element.name()) {
            (Namespace::Word, "r") => return self.read_run(element),
            (Namespace::Word, "proofErr") => return,
            (Namespace::Word, "hyperlink" | "ins" | "moveTo" | "smartTag" | "customXml" | "dir" | "bdo") => {
                self.part.records.add_attribute(element, "tooltip");
                return self.read_container(element, element, false);
            }
            (Namespace::Word, "del" | "moveFrom") => {
                let was_deleted = std::mem::replace(&mut self.is_deleted, true);
                self.read_container(element, element, true);
                self.is_deleted = was_deleted;
                return;
            }
            (Namespace::Word, "fldSimple") => {
                let field_type = FieldType::from_instruction(&element.get_attribute("instr").unwrap_or_default());
                return self.read_container(element, element, field_type == FieldType::Computed);
            }
            (Namespace::Word, "sdt") => {
                element.find_child("sdtPr").into_iter().for_each(|properties| self.part.read_children(properties));
                match element.find_child("sdtContent") {
                    Some(content) => return self.read_container(element, content, is_computed_control(element)),
                    None => TokenKind::Standalone,
                }
            }
            (Namespace::Word, "pPr") => TokenKind::Barrier,
            (Namespace::Word, name) => classify_range_mark(element, name),
            (_, "AlternateContent" | "Choice" | "Fallback") if !element.end_tag().is_empty() => {
                self.add_markup(TokenKind::Boundary, element.start_tag(), None);
                iter_child_elements(element).for_each(|child| self.read_inline(child));
                return self.add_markup(TokenKind::Boundary, element.end_tag(), None);
            }
            (_, "oMath") => TokenKind::Object,
            (_, "oMathPara") => TokenKind::Separator,
            _ => TokenKind::Standalone,
        };
        self.add_markup(kind, element.range(), None);
    }

    /// Reads `element`, whose runs are children of `content`.
    fn read_container(&mut self, element: Node<'a>, content: Node<'a>, is_protected: bool) {
        let Range { start, end } = element.range();
        let outer_offset = self.protecting_offset;
        self.protecting_offset = outer_offset.or(is_protected.then_some(start));
        let mut children = iter_child_elements(content).peekable();
        let properties = children.next_if(|first| matches!(first.name(), "smartTagPr" | "customXmlPr" | "fldData"));
        let content_start = properties.map_or(content.content().start, |properties| properties.range().end);
        if children.peek().is_none() {
            let kind = if element.name() == "fldSimple" { TokenKind::Object } else { TokenKind::Standalone };
            self.add_markup(kind, start..end, None);
        } else {
            self.add_markup(TokenKind::Open(PairKey::Offset(start)), start..content_start, None);
            children.for_each(|child| self.read_inline(child));
            self.add_markup(TokenKind::Close(PairKey::Offset(start)), content.content().end..end, None);
        }
        self.protecting_offset = outer_offset;
    }

    fn read_run(&mut self, element: Node<'a>) {
        let (run, format) = self.part.read_run_properties(element, Dialect::Word);
        for child in iter_child_elements(element) {
            let name = if get_namespace(child) == Namespace::Word { child.name() } else { "" };
            let text = match name {
                // Word recomputes page breaks, and the hyphenation points are those of the source words.
                "rPr" | "lastRenderedPageBreak" | "softHyphen" => continue,
                "fldChar" => {
                    self.read_field_character(child, &run);
                    continue;
                }
                "t" => decode_content(child).map(normalize_white_space),
                "noBreakHyphen" => Some(NON_BREAKING_HYPHEN.into()),
                "ruby" => child.find_child("rubyBase").map(|base| {
                    base.descendants().filter(|node| node.name() == "t").filter_map(decode_content).collect()
                }),
                _ => None,
            };
            match text {
                Some(text) => self.add_text(child, TextToken { text, run: run.clone(), format }),
                None => self.read_run_markup(child, name, &run, format),
            }
        }
    }

    fn add_text(&mut self, element: Node<'a>, token: TextToken) {
        let Some(offset) = self.get_protecting_offset() else {
            self.finish_group();
            self.is_toc_entry |= self.part.fields.is_in_toc();
            return push_token(&mut self.tokens, Token::Text(token));
        };
        let kind = if token.format.role == RunRole::Hidden { TokenKind::Standalone } else { TokenKind::Object };
        let display_text = if self.is_deleted { String::new() } else { token.text };
        let fragments = vec![Fragment::Source(element.range(), Some(token.run))];
        self.add_token(MarkupToken { kind, fragments, display_text }, Some(offset));
    }

    /// Reads a child of a run that is not text. `name` is empty if it is in another namespace.
    fn read_run_markup(&mut self, element: Node<'a>, name: &str, run: &Run, format: RunFormat) {
        let kind = match name {
            "instrText" => {
                self.part.fields.add_instruction(&element.collect_text());
                TokenKind::Standalone
            }
            "br" if has_attribute_value(element, "type", &["page", "column"]) => TokenKind::Separator,
            "br" | "cr" => TokenKind::LineBreak,
            "tab" | "ptab" => TokenKind::Separator,
            "t" | "pgNum" | "dayShort" | "dayLong" | "monthShort" | "monthLong" | "yearShort" | "yearLong" => {
                TokenKind::Object
            }
            "commentReference" => {
                // It must stay after the end of its range.
                if let Some(Token::Markup(last)) = self.tokens.last_mut().filter(|_| self.group.is_none())
                    && matches!(last.kind, TokenKind::Close(PairKey::Range(_)))
                {
                    return last.fragments.push(Fragment::Source(element.range(), Some(run.clone())));
                }
                TokenKind::Standalone
            }
            "sym" | "drawing" | "pict" | "object" | "" => {
                if !self.is_deleted {
                    self.part.read_children(element);
                }
                let is_floating = element.find_child("anchor").is_some() || name.is_empty() || name == "pict";
                let is_inline = !is_floating && format.role != RunRole::Hidden && self.is_after_word_and_space();
                if is_inline { TokenKind::Object } else { TokenKind::Standalone }
            }
            _ => TokenKind::Standalone,
        };
        self.add_markup(kind, element.range(), Some(run));
    }

    fn is_after_word_and_space(&self) -> bool {
        let text = self.tokens.last().and_then(Token::as_text).and_then(|last| last.text.strip_suffix(' '));
        text.is_some_and(|text| text.ends_with(char::is_alphanumeric))
    }

    fn read_field_character(&mut self, element: Node<'a>, run: &Run) {
        let (range, run) = (element.range(), Some(run));
        match element.get_attribute("fldCharType").as_deref() {
            Some("begin") => {
                self.part.fields.begin_field(range.start);
                self.add_markup(TokenKind::Open(PairKey::Offset(range.start)), range, run);
            }
            Some("separate") if self.part.fields.get_protecting_offset().is_some() => {
                self.add_markup(TokenKind::Standalone, range, run);
                self.part.fields.separate_field();
            }
            Some("end") => {
                let protecting_offset = self.get_protecting_offset();
                let field_offset = self.part.fields.end_field();
                let kind = field_offset.map_or(TokenKind::Barrier, |offset| TokenKind::Close(PairKey::Offset(offset)));
                self.add_token(MarkupToken::new(kind, Fragment::Source(range, run.cloned())), protecting_offset);
            }
            _ => self.add_markup(TokenKind::Barrier, range, run),
        }
    }
}

/// Classifies an element such as `w:bookmarkStart` or `w:commentRangeEnd`.
fn classify_range_mark(element: Node<'_>, name: &str) -> TokenKind {
    let create_key =
        |range_type| PairKey::Range(format!("{range_type} {}", element.get_attribute("id").unwrap_or_default()).into());
    match (name.strip_suffix("Start"), name.strip_suffix("End")) {
        (Some(range_type), _) => TokenKind::Open(create_key(range_type)),
        (_, Some(range_type)) => TokenKind::Close(create_key(range_type)),
        _ => TokenKind::Standalone,
    }
}

/// Word displays a line feed in a `w:t` element as a space.
fn normalize_white_space(text: String) -> String {
    if text.contains(['\n', '\r']) { text.replace(['\n', '\r'], " ") } else { text }
}
