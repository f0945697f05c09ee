//! The pairs of a source and a target in either version of XLIFF, and their states.

use tolka_text::{DocumentError, LanguageTag};

use super::inline::has_value;
use crate::formats::xml::Node;

/// The `subState` of XLIFF 2, which has no state of its own for a translation that needs review.
pub(super) const REVIEW_SUBSTATE: &str = "tolka:needs-review";

/// A `trans-unit` element of XLIFF 1, or a `segment` element of XLIFF 2.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub element: Node<'a>,
    pub source: Node<'a>,
    pub target: Option<Node<'a>>,
    /// Whether `xml:space` is `preserve` for the source.
    pub preserves_space: bool,
}

/// The attributes that an element inherits from its ancestors.
#[derive(Clone, Copy, Default)]
struct InheritedAttributes {
    is_untranslatable: bool,
    preserves_space: bool,
}

impl InheritedAttributes {
    fn apply_element(mut self, element: Node<'_>) -> Self {
        for attribute in element.attributes() {
            match attribute.qualified_name {
                "translate" => self.is_untranslatable = attribute.raw_value == "no",
                "xml:space" => self.preserves_space = attribute.raw_value == "preserve",
                _ => {}
            }
        }
        self
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Untranslated,
    /// It has a translation that a person has yet to check.
    NeedsReview,
    Translated,
}

/// An element that declares languages: each `file` of XLIFF 1, or the root of XLIFF 2.
pub(crate) struct Scope<'a> {
    pub element: Node<'a>,
}

/// Lists the scopes of the document `root`.
pub(crate) fn list_scopes(root: Node<'_>) -> Result<Vec<Scope<'_>>, DocumentError> {
    if root.name() != "xliff" {
        return Err(root.create_error(format!("it is not XLIFF: the root element is {}", root.qualified_name())));
    }
    let version = root.get_attribute("version").unwrap_or_default();
    if version.starts_with("2.") || version.is_empty() && root.find_attribute("srcLang").is_some() {
        Ok(vec![Scope { element: root }])
    } else if version.starts_with("1.") || version.is_empty() {
        Ok(root.children().filter(|child| child.name() == "file").map(|element| Scope { element }).collect())
    } else {
        Err(root.create_error(format!("the XLIFF version is {version}, but only 1.x and 2.x are supported")))
    }
}

impl<'a> Scope<'a> {
    /// The names of the attributes for the source language and for the target language.
    pub fn get_language_attributes(&self) -> [&'static str; 2] {
        if self.element.name() == "file" { ["source-language", "target-language"] } else { ["srcLang", "trgLang"] }
    }

    /// The source language and the target language.
    pub fn parse_languages(&self) -> [Option<LanguageTag>; 2] {
        self.get_language_attributes().map(|name| LanguageTag::parse(&self.element.get_attribute(name)?))
    }

    /// Lists the entries in document order, except those that are marked as not translatable.
    pub fn list_entries(&self) -> Vec<Entry<'a>> {
        let mut entries = Vec::new();
        push_entries(self.element, InheritedAttributes::default().apply_element(self.element), &mut entries);
        entries
    }
}

fn push_entries<'a>(parent: Node<'a>, inherited: InheritedAttributes, entries: &mut Vec<Entry<'a>>) {
    for element in parent.children() {
        let inherited = inherited.apply_element(element);
        match element.name() {
            "file" | "body" | "group" | "unit" => push_entries(element, inherited, entries),
            "trans-unit" | "segment" if !inherited.is_untranslatable => {
                entries.extend(element.find_child("source").map(|source| {
                    let preserves_space = inherited.apply_element(source).preserves_space;
                    Entry { element, source, target: element.find_child("target"), preserves_space }
                }));
            }
            _ => {}
        }
    }
}

/// Whether `element` has neither text nor placeholders.
pub(crate) fn is_blank(element: Node<'_>) -> bool {
    element.descendants().all(|node| match node.decode_text() {
        Some(text) => text.trim().is_empty(),
        None => matches!(node.name(), "mrk" | "g" | "pc") || node.source()[node.range()].starts_with("<!--"),
    })
}

impl<'a> Entry<'a> {
    pub fn is_version_2(&self) -> bool {
        self.element.name() == "segment"
    }

    /// The `seg-source` element, which is the source with its segments marked.
    pub fn find_segmented_source(&self) -> Option<Node<'a>> {
        self.element.find_child("seg-source").filter(|&element| !is_blank(element))
    }

    /// The `state` attribute, or an empty string.
    pub fn get_state(&self) -> &'a str {
        let element = if self.is_version_2() { Some(self.element) } else { self.target };
        element.and_then(|element| element.find_attribute("state")).map_or("", |state| state.raw_value)
    }

    /// Whether the target has the letters and digits of the source. Tools add symbols around such a copy.
    pub fn has_copied_target(&self) -> bool {
        let list_letters = |element: Node<'_>| element.collect_text().replace(|c: char| !c.is_alphanumeric(), "");
        self.target.is_some_and(|target| list_letters(target) == list_letters(self.source))
    }

    /// Some tools export a copy of every source, and no states.
    pub fn is_copy_without_state(&self) -> bool {
        self.get_state().is_empty() && self.element.find_attribute("approved").is_none() && self.has_copied_target()
    }

    pub fn get_status(&self) -> Status {
        let Some(target) = self.target else { return Status::Untranslated };
        match self.get_state() {
            // An approved target is empty on purpose.
            "final" | "signed-off" | "reviewed" => Status::Translated,
            _ if has_value(self.element, "approved", "yes") => Status::Translated,
            _ if is_blank(target) => Status::Untranslated,
            "needs-translation" => Status::Untranslated,
            "initial" if has_value(self.element, "subState", REVIEW_SUBSTATE) => Status::NeedsReview,
            "new" | "initial" | "needs-l10n" if self.has_copied_target() => Status::Untranslated,
            // Translators who edit the file directly leave the state as it is.
            "new" | "initial" => Status::NeedsReview,
            state if state.starts_with("needs-") => Status::NeedsReview,
            _ => Status::Translated,
        }
    }
}
