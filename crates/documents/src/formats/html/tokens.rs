//! HTML tokens without parse errors or unused attributes, on which html5gum's default emitter spends up to 100 bytes
//! for each input byte.

use std::ops::Range;
use std::sync::LazyLock;

use html5gum::emitters::callback::{Callback, CallbackEmitter, CallbackEvent};
use html5gum::{Span, State, StringReader, Tokenizer};

use super::attributes::TEXT_ATTRIBUTES;
use super::element_types::{OPTION_VALUE_ATTRIBUTES, RAW_TEXT_ELEMENTS, is_in_list};

/// The attributes that a [`StartTag`] keeps, in sorted order.
static ATTRIBUTE_NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let other_names = "abbr charset class content dir epub:type hreflang http-equiv itemprop label lang name property \
        role summary translate type xml:lang";
    let lists = [TEXT_ATTRIBUTES, OPTION_VALUE_ATTRIBUTES, other_names];
    let mut names: Vec<_> = lists.iter().flat_map(|names| names.split(' ')).collect();
    names.sort_unstable();
    names
});
/// A [`StartTag`] keeps at most this many attributes.
const MAX_ATTRIBUTES: usize = 64;

pub(crate) enum HtmlToken {
    /// Text with its character references decoded.
    Text(String),
    StartTag(StartTag),
    EndTag(String),
    Comment,
    /// A doctype or a processing instruction.
    Declaration,
}

#[derive(Default)]
pub(crate) struct StartTag {
    pub name: String,
    pub is_self_closing: bool,
    /// In source order. Duplicates are kept, since they may be in different branches of a template.
    pub attributes: Vec<Attribute>,
}

pub(crate) struct Attribute {
    pub name: &'static str,
    pub value: String,
    /// A source offset from the start of its name to its equals sign.
    pub start: usize,
}

impl StartTag {
    /// Appends the attribute `name` with an empty value, if it is one that is kept.
    pub fn add_attribute(&mut self, name: &[u8], start: usize) -> Option<&mut Attribute> {
        let index = ATTRIBUTE_NAMES.binary_search_by_key(&name, |known| known.as_bytes()).ok();
        let name = ATTRIBUTE_NAMES[index.filter(|_| self.attributes.len() < MAX_ATTRIBUTES)?];
        self.attributes.push(Attribute { name, value: String::new(), start });
        self.attributes.last_mut()
    }

    pub fn find_attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }
}

/// A token and its range of the source.
type SpannedToken = (HtmlToken, Range<usize>);

#[derive(Default)]
pub(crate) struct TokenCollector {
    tag: StartTag,
    tag_start: usize,
    /// Whether the attribute that is being read is the last of `tag.attributes`.
    keeps_value: bool,
}

impl Callback<SpannedToken, usize> for TokenCollector {
    fn handle_event(&mut self, event: CallbackEvent<'_>, span: Span<usize>) -> Option<SpannedToken> {
        let to_string = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let token = match event {
            CallbackEvent::OpenStartTag { name } => {
                (self.tag, self.tag_start) = (StartTag { name: to_string(name), ..StartTag::default() }, span.start);
                return None;
            }
            CallbackEvent::AttributeName { name } => {
                self.keeps_value = self.tag.add_attribute(name, span.start).is_some();
                return None;
            }
            CallbackEvent::AttributeValue { value } => {
                self.tag.attributes.last_mut().filter(|_| self.keeps_value)?.value = to_string(value);
                return None;
            }
            CallbackEvent::CloseStartTag { self_closing } => {
                let tag = StartTag { is_self_closing: self_closing, ..std::mem::take(&mut self.tag) };
                return Some((HtmlToken::StartTag(tag), self.tag_start..span.end));
            }
            CallbackEvent::EndTag { name } => HtmlToken::EndTag(to_string(name)),
            CallbackEvent::String { value } => HtmlToken::Text(to_string(value)),
            CallbackEvent::Comment { .. } => HtmlToken::Comment,
            CallbackEvent::Doctype { .. } | CallbackEvent::ProcessingInstruction { .. } => HtmlToken::Declaration,
            CallbackEvent::Error(_) => return None,
        };
        Some((token, span.start..span.end))
    }
}

pub(crate) fn tokenize(
    source: &[u8],
) -> Tokenizer<StringReader<'_>, CallbackEmitter<TokenCollector, SpannedToken, usize>> {
    let mut emitter = CallbackEmitter::new(TokenCollector::default());
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(source, emitter)
}

/// Iterates over the tokens of `source`. A self-closing tag such as `<title/>` or `<script src="a.js"/>` starts no raw
/// text, unless it has an end tag.
pub(crate) fn iter_tokens(source: &[u8]) -> impl Iterator<Item = SpannedToken> {
    let mut tokenizer = tokenize(source);
    std::iter::from_fn(move || {
        let Ok((mut token, range)) = tokenizer.next()?;
        if let HtmlToken::StartTag(tag) = &mut token
            && tag.is_self_closing
            && (tag.name == "title" || is_in_list(&tag.name, RAW_TEXT_ELEMENTS))
        {
            tag.is_self_closing = !has_end_tag(source.get(range.end..).unwrap_or_default(), &tag.name);
            if tag.is_self_closing {
                tokenizer.set_state(State::Data);
            }
        }
        Some((token, range))
    })
}

/// Whether the first tag in `source` that is called `name` is an end tag.
fn has_end_tag(source: &[u8], name: &str) -> bool {
    let has_name = |tag: &&[u8]| {
        let start = tag.strip_prefix(b"/").unwrap_or(tag).get(..name.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(name.as_bytes()))
    };
    source.split(|&byte| byte == b'<').skip(1).find(has_name).is_some_and(|tag| tag.starts_with(b"/"))
}

/// `text` with its character references decoded.
pub(crate) fn decode_references(text: &str) -> String {
    let escaped = text.replace('<', "&lt;");
    let tokens = tokenize(escaped.as_bytes());
    tokens.filter_map(|Ok((token, _))| if let HtmlToken::Text(text) = token { Some(text) } else { None }).collect()
}
