//! The attributes that are translated, and those that declare a language or a direction.

use std::ops::Range;

use tolka_text::LanguageTag;

use super::element_types::is_in_list;
use super::elements::ElementState;
use super::parser::HtmlParser;
use super::tokens::{Attribute, StartTag};

/// The attributes that hold human-readable text on any element.
pub(super) const TEXT_ATTRIBUTES: &str = "alt alttext aria-braillelabel aria-brailleroledescription aria-colindextext \
    aria-description aria-label aria-placeholder aria-roledescription aria-rowindextext aria-valuetext placeholder \
    title";
/// The `meta` elements whose `content` is human-readable text.
const TEXT_METADATA: &str = "abstract dc.description dc.title dcterms.description dcterms.title description keywords \
    og:description og:image:alt og:title twitter:description twitter:image:alt twitter:title";

/// Whether the attribute `name` of `tag` is shown or read to the user, and not submitted by a form.
fn is_human_readable(tag: &StartTag, name: &str) -> bool {
    match (&*tag.name, name) {
        // The `title` of a style sheet is an identifier.
        ("link" | "script" | "style", _) => false,
        ("input", "value") => {
            tag.has_word("type", "button reset")
                || tag.has_word("type", "submit") && tag.find_attribute("name").is_none()
        }
        ("meta", "content") => ["name", "property", "itemprop"].iter().any(|key| tag.has_word(key, TEXT_METADATA)),
        ("optgroup" | "option" | "track" | "menuitem", "label") | ("td" | "th", "abbr") | ("table", "summary") => true,
        _ => is_in_list(name, TEXT_ATTRIBUTES),
    }
}

fn is_root(tag: &StartTag) -> bool {
    matches!(&*tag.name, "html" | "body")
}

impl HtmlParser<'_> {
    /// The source range of the value of `attribute`, whose tag ends at `tag_end`, and its quotation mark. It is `None`
    /// if the value is empty, or if it is unquoted and touches a template tag.
    fn locate_value(&self, attribute: &Attribute, tag_end: usize) -> Option<(Range<usize>, Option<char>)> {
        let rest = self.template.get_masked(attribute.start..tag_end).filter(|_| !attribute.value.is_empty())?;
        let value = rest.split_once('=')?.1.trim_ascii_start();
        let quote = value.chars().next().filter(|c| "\"'".contains(*c));
        let value = &value[quote.map_or(0, char::len_utf8)..];
        let length = value.find(|c: char| quote.map_or(c == '>' || c.is_ascii_whitespace(), |quote| c == quote))?;
        let range = tag_end - value.len()..tag_end - value.len() + length;
        (quote.is_some() || self.template.find_tags(&(range.start..range.end + 1)).is_empty()).then_some((range, quote))
    }

    /// The source range of the value of `attribute`, unless a template computes it.
    fn locate_literal_value(&self, attribute: &Attribute, tag_end: usize) -> Option<Range<usize>> {
        let (range, _) = self.locate_value(attribute, tag_end)?;
        self.template.find_tags(&range).is_empty().then_some(range)
    }

    /// Whether the element is in a language other than the source language, or `None` if it inherits its language.
    pub(super) fn detect_foreign_language(
        &mut self,
        tag: &StartTag,
        range: &Range<usize>,
        is_inline: bool,
    ) -> Option<bool> {
        let attribute = tag.find_attribute("xml:lang").or(tag.find_attribute("lang"))?;
        self.locate_literal_value(attribute, range.end)?;
        let language = LanguageTag::parse(&attribute.value)?;
        let switches_language = tag.find_attribute("hreflang").is_some();
        if !is_inline {
            self.languages.infer_source(&language);
        } else if self.languages.source().is_none() && !switches_language && self.is_passage_blank() {
            // No surrounding text shows that this language is a different one.
            return None;
        }
        // The root element often keeps the language of a boilerplate page.
        Some(!is_root(tag) && (!self.languages.is_source(&language) || switches_language))
    }

    /// Adds the records of the attributes of `tag`, which is at `range` and whose element has `state`.
    pub(super) fn add_attributes(
        &mut self,
        tag: &StartTag,
        range: Range<usize>,
        state: &mut ElementState,
        is_inline: bool,
    ) {
        let mut declares_language = tag.name == "html";
        for attribute in &tag.attributes {
            if is_human_readable(tag, attribute.name) {
                if let Some((value_range, quote)) = self.locate_value(attribute, range.end) {
                    self.add_attribute_value(&attribute.value, value_range, quote);
                }
            } else if state.is_translated()
                && let Some(value) = self.localize_value(tag, attribute, is_inline)
                && let Some(value_range) = self.locate_literal_value(attribute, range.end)
            {
                declares_language |= attribute.name.ends_with("lang");
                self.storage.add_replacement(value_range, value);
            }
        }
        let has_attribute = tag.find_attribute("dir").is_some();
        let adds_attribute = declares_language
            && !has_attribute
            && !state.has_direction
            && self.languages.get_target_direction() == Some("rtl");
        if adds_attribute {
            let content =
                self.template.source[range.clone()].strip_suffix(if tag.is_self_closing { "/>" } else { ">" });
            let offset = content.map(|content| range.start + content.trim_ascii_end().len());
            offset.into_iter().for_each(|offset| self.storage.add_replacement(offset..offset, " dir=\"rtl\""));
        }
        state.has_direction |= adds_attribute || has_attribute && is_root(tag);
    }

    /// The new value of `attribute` if it declares the language or the direction of translated text.
    fn localize_value(&self, tag: &StartTag, attribute: &Attribute, is_inline: bool) -> Option<String> {
        let target = self.languages.target()?;
        let is_metadata = |key, names| tag.name == "meta" && tag.has_word(key, names);
        match attribute.name {
            "lang" | "xml:lang" if is_root(tag) || LanguageTag::parse(&attribute.value).is_some() => {
                Some(target.to_string())
            }
            "content" if is_metadata("property", "og:locale") || is_metadata("name", "og:locale") => {
                let likely_tag = target.add_likely_subtags();
                let region = likely_tag.region().map_or(String::new(), |region| format!("_{region}"));
                Some(format!("{}{region}", target.language()))
            }
            "content" if is_metadata("http-equiv", "content-language") || is_metadata("name", "dc.language") => {
                Some(target.to_string())
            }
            "dir" => {
                let declares_language = is_root(tag) || tag.attributes.iter().any(|other| other.name.ends_with("lang"));
                let (old, new) = (attribute.value.to_ascii_lowercase(), self.languages.get_target_direction()?);
                // Elsewhere, `dir` isolates content such as a phone number, whose direction does not change.
                let follows_language = declares_language || !is_inline && old == self.languages.get_source_direction();
                (follows_language && old != new && old != "auto").then(|| new.into())
            }
            _ => None,
        }
    }
}
