//! Explicit anchors, which keep links to a heading of the same file working after its text has changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, Tag, TagEnd};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::masking::MaskedSource;
use super::opaque::OpaqueKind;

/// A fragment in a link, a reference definition or an `href`.
static FRAGMENT_LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:\][(:][ \t\r\n]*<?|href=["']?)#([^ \t\r\n"'<>(){}&\\]+)"#).expect("the pattern is valid")
});
/// An explicit identifier in an HTML tag or an attribute list.
static EXPLICIT_ID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:[ ](?:id|name)=["']?|\{[:/* ]*#)([^ \t\r\n"'<>{}]+)"#).expect("the pattern is valid")
});

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Anchors {
    ids: Vec<String>,
    /// Whether the first is written as `{#id}`. GitHub lacks that syntax, and Hugo omits HTML by default.
    uses_attribute: bool,
}

impl Anchors {
    /// Adds the anchors to `heading`, the content of a heading.
    pub fn add_to_heading(&self, heading: &str) -> String {
        let (attribute_ids, element_ids) = self.ids.split_at(self.ids.len().min(self.uses_attribute.into()));
        let elements = element_ids.iter().map(|id| format!("<a id=\"{id}\"></a>"));
        elements.chain([heading.into()]).chain(attribute_ids.iter().map(|id| format!(" {{#{id}}}"))).collect()
    }
}

struct Heading {
    offset: usize,
    text: String,
    has_attributes: bool,
}

/// Returns the anchors of the headings that `source` links to, by the source offset of the heading.
pub(super) fn find_anchors(source: &str, masked: &MaskedSource) -> HashMap<usize, Anchors> {
    let find_groups = |pattern: &'static Regex| pattern.captures_iter(source).map(|found| found.extract::<1>().1[0]);
    let mut fragments: BTreeSet<String> = (find_groups(&FRAGMENT_LINK))
        .map(|fragment| percent_decode_str(fragment).decode_utf8_lossy().into_owned())
        .filter(|fragment| !fragment.contains(|c: char| c.is_whitespace() || "\"<>{}&".contains(c)))
        .collect();
    if fragments.is_empty() {
        return HashMap::new();
    }
    let headings = list_headings(source, masked);
    let is_hugo_page = source.trim_start_matches('\u{FEFF}').starts_with("+++")
        || masked
            .opaque_spans
            .iter()
            .any(|span| matches!(source.get(span.range.start..span.range.start + 3), Some("{{<" | "{{%")));
    let supports_attributes = is_hugo_page || headings.iter().any(|heading| heading.has_attributes);

    // GitHub's slugs are matched first, and the other generators' slugs by their letters and digits alone.
    let mut anchors = HashMap::<usize, Anchors>::new();
    let mut add_anchor = |heading: &Heading, id: String| {
        let uses_attribute = supports_attributes && !heading.has_attributes;
        anchors.entry(heading.offset).or_insert(Anchors { ids: Vec::new(), uses_attribute }).ids.push(id);
    };
    let explicit_ids = masked.opaque_spans.iter().filter(|span| span.kind == OpaqueKind::Attribute);
    let explicit_ids = explicit_ids.map(|span| &source[span.range.clone()]).chain(list_html(masked));
    for id in explicit_ids.flat_map(|markup| EXPLICIT_ID.captures_iter(markup)) {
        fragments.remove(&id[1]);
    }
    let (mut counts, mut slugs) = (HashMap::new(), Vec::new());
    for heading in &headings {
        let slug = create_slug(&heading.text);
        let count = counts.entry(slug.clone()).and_modify(|count| *count += 1).or_insert(0_usize);
        let slug = if *count == 0 { slug } else { format!("{slug}-{count}") };
        fragments.take(&slug).into_iter().for_each(|id| add_anchor(heading, id));
        slugs.push(slug);
    }
    let mut by_letters = BTreeMap::<_, Vec<_>>::new();
    fragments
        .into_iter()
        .for_each(|fragment| by_letters.entry(keep_alphanumeric(&fragment)).or_default().push(fragment));
    for (heading, slug) in headings.iter().zip(slugs) {
        let key = keep_alphanumeric(&slug);
        // kramdown and Pandoc remove leading digits.
        for key in [&key, key.trim_start_matches(|c: char| c.is_ascii_digit())] {
            by_letters.remove(key).into_iter().flatten().for_each(|id| add_anchor(heading, id));
        }
    }
    anchors
}

/// Iterates over the raw HTML of the document.
fn list_html(masked: &MaskedSource) -> impl Iterator<Item = &str> {
    masked.create_parser().into_offset_iter().filter_map(|(event, range)| {
        matches!(event, Event::Html(_) | Event::InlineHtml(_)).then(|| &masked.text[range])
    })
}

fn list_headings(source: &str, masked: &MaskedSource) -> Vec<Heading> {
    let (mut headings, mut current, mut image_depth) = (Vec::new(), None, 0);
    for (event, range) in masked.create_parser().into_offset_iter() {
        match (event, &mut current) {
            (Event::Start(Tag::Heading { .. }), _) if !masked.is_directive(range.start) => {
                current = Some(Heading { offset: range.start, text: String::new(), has_attributes: false });
            }
            (Event::End(TagEnd::Heading(_)), _) => headings.extend(current.take()),
            (Event::Start(Tag::Image { .. }), _) => image_depth += 1,
            (Event::End(TagEnd::Image), _) => image_depth -= 1,
            (Event::Code(text) | Event::InlineMath(text), Some(heading)) => heading.text += &text,
            (Event::Text(text), Some(heading)) if image_depth == 0 => {
                let spans = masked.get_spans_after(range.start).iter().take_while(|span| span.range.start < range.end);
                let attributes = spans.clone().last().filter(|span| span.kind == OpaqueKind::Attribute);
                heading.has_attributes = attributes.is_some();
                heading.text += match attributes {
                    Some(span) => source[range.start..span.range.start.max(range.start)].trim_end(),
                    None if spans.count() > 0 => &source[range],
                    None => &text,
                };
            }
            _ => {}
        }
    }
    headings
}

/// The identifier that GitHub generates for a heading with this `text`.
fn create_slug(text: &str) -> String {
    let text = text.to_lowercase().replace(' ', "-");
    text.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

fn keep_alphanumeric(text: &str) -> String {
    text.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}
