//! What the name and the attributes of an element say about its content.

use super::labels::TagRole;
use super::tokens::StartTag;

/// A sentence continues across the tags of these elements. Any other tag ends a passage.
pub(super) const INLINE_ELEMENTS: &str = "a abbr acronym b bdi bdo big cite code data del dfn em font i img input ins \
    kbd mark math nobr q rb rp rt ruby s samp small span strike strong sub sup svg time tt u var wbr";
/// These elements, and custom elements, are inline in the middle of a sentence and blocks elsewhere.
pub(super) const CONTEXTUAL_ELEMENTS: &str = "button label output";
pub(super) const VOID_ELEMENTS: &str = "area base br col embed frame hr img input link meta param source track wbr";
/// The content of these elements is not translated, unless they have `translate="yes"`.
pub(super) const VERBATIM_ELEMENTS: &str =
    "code h:outputscript h:outputstylesheet kbd listing math pre rp rt samp svg tt var";
/// These verbatim elements are not a word of their sentence.
pub(super) const DECORATIVE_ELEMENTS: &str = "rp rt svg";
/// The tokenizer reads the content of these elements as raw text.
pub(super) const RAW_TEXT_ELEMENTS: &str = "iframe noembed noscript plaintext script style textarea xmp";
/// Elements whose end tag is optional, and the start tags that close them implicitly.
pub(super) const IMPLIED_END_TAGS: [(&str, &str); 6] = [
    (
        "p",
        "article aside blockquote dd div dl dt footer form h1 h2 h3 h4 h5 h6 header hr li nav ol p pre section \
         table td th tr ul",
    ),
    ("td th", "td th tr"),
    ("tr", "tr"),
    ("li", "li"),
    ("dd dt", "dd dt"),
    ("option", "option optgroup"),
];
/// The attributes that set the value of an `option`, in HTML, Vue, Angular and Thymeleaf.
pub(super) const OPTION_VALUE_ATTRIBUTES: &str = "value :value v-bind:value [value] [ngvalue] ng-value th:value";
/// Prefixes of the classes of icon fonts that draw their text as a ligature.
const ICON_FONT_CLASSES: [&str; 3] = ["material-icons", "material-symbols", "google-symbols"];
/// Words of class names, and roles, that denote a self-contained label.
const BADGE_WORDS: &str = "badge btn button chip label menuitem pill tab tag";

pub(super) fn is_in_list(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

impl StartTag {
    /// The space-separated words of the attribute `name`.
    pub(super) fn iter_words(&self, name: &str) -> impl Iterator<Item = &str> {
        self.find_attribute(name).map_or("", |attribute| &attribute.value).split_ascii_whitespace()
    }

    /// Whether a word of the attribute `name` is in the list `words`, without regard to case.
    pub(super) fn has_word(&self, name: &str, words: &str) -> bool {
        self.iter_words(name).any(|word| words.split(' ').any(|known| known.eq_ignore_ascii_case(word)))
    }

    /// Whether the content of the element, with which `following` starts, names a glyph of an icon font.
    pub(super) fn is_icon(&self, following: &str) -> bool {
        let has_font_class = |class: &str| ICON_FONT_CLASSES.iter().any(|prefix| class.starts_with(prefix));
        let is_name_character = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c);
        let has_glyph_name = || {
            let content = following.trim_ascii_start();
            let rest = content.trim_start_matches(is_name_character);
            rest.len() < content.len() && rest.trim_ascii_start().starts_with("</")
        };
        let has_icon_class = matches!(&*self.name, "i" | "span")
            && self.iter_words("class").any(|class| class.ends_with("icon") || class.ends_with("icons"));
        self.iter_words("class").any(has_font_class)
            || (has_icon_class || self.name.ends_with("-icon")) && has_glyph_name()
    }

    /// Whether it holds page numbers of a printed edition, which may be Roman numerals.
    pub(super) fn is_page_number(&self) -> bool {
        self.has_word("epub:type", "pagebreak page-list") || self.has_word("role", "doc-pagebreak doc-pagelist")
    }

    /// Whether it is the link element of a framework, such as `router-link`.
    pub(super) fn is_link_component(&self) -> bool {
        self.name.ends_with("-link")
    }

    pub(super) fn get_role(&self) -> TagRole {
        let mut words = self.iter_words("class").chain(self.iter_words("role")).flat_map(|word| word.split(['-', '_']));
        if self.name == "sup" || self.has_word("epub:type", "noteref") || self.has_word("role", "doc-noteref") {
            TagRole::Superscript
        } else if self.name == "button" || words.any(|word| is_in_list(word, BADGE_WORDS)) {
            TagRole::Badge
        } else if is_in_list(&self.name, "a label") || self.is_link_component() {
            TagRole::Link
        } else {
            TagRole::Span
        }
    }
}
