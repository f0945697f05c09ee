//! Finds the tags that are literal text in a passage, such as those in a JSON or gettext string.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::literals::{Extraction, Literals, owns_all_objects};
use crate::prose::find_protected_ranges;
use crate::{Marker, MarkerKind, Passage, has_letters};

/// Later tags of a passage remain text, which bounds the memory and the cost of projection.
const MAX_TAGS: usize = 1024;
/// Tags that are nested deeper remain text.
const MAX_DEPTH: usize = 64;

const BLOCK_ELEMENTS: &str = "address article aside blockquote body br caption dd details div dl dt fieldset \
    figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html legend li main nav ol option p section summary \
    table tbody td tfoot th thead title tr ul";
/// The content of these elements is not translated.
const OPAQUE_ELEMENTS: &str = "code kbd math pre samp script style svg tt var";
const BBCODE_NAMES: &str = "b|i|u|s|url|email|img|color|size|font|quote|code|center|sub|sup|spoiler";

/// The groups are the slash of a closing tag and the name, for each of HTML, BBCode and Mustache.
static TAGS: LazyLock<Regex> = LazyLock::new(|| {
    let html = r#"<(/?)([A-Za-z0-9][A-Za-z0-9_.:-]*)(?:[ \t\r\n=](?:"[^"<]*"|'[^'<]*'|[^<>"'])*)?/?>"#;
    let bbcode = format!(r"\[(/?)((?i-u:{BBCODE_NAMES}))(?:=[^\[\]\n]*)?\]");
    let mustache = r"\{\{ ?([#^/])([A-Za-z_][A-Za-z0-9_.]*)(?: [^{}]*)?\}\}";
    Regex::new(&[html, &bbcode, mustache].join("|")).expect("the pattern is valid")
});

struct Tag<'a> {
    range: Range<usize>,
    /// The whole tag.
    text: &'a str,
    name: &'a str,
    is_closing: bool,
}

impl Tag<'_> {
    fn is_named(&self, names: &str) -> bool {
        names.split(' ').any(|name| name.eq_ignore_ascii_case(self.name))
    }

    fn is_html(&self) -> bool {
        self.text.starts_with('<')
    }

    fn is_opaque(&self) -> bool {
        match self.text.as_bytes()[0] {
            b'<' => {
                let attributes = ["translate=\"no\"", "translate=no", "translate='no'", "notranslate"];
                self.is_named(OPAQUE_ELEMENTS) || attributes.iter().any(|attribute| self.text.contains(attribute))
            }
            b'[' => self.is_named("code img") || self.is_named("url email") && !self.text.contains('='),
            _ => false,
        }
    }
}

/// Whether the HTML `tag` ends in `/>`. The slash in `<a href=https://example.org/>` belongs to the unquoted value.
pub fn is_self_closing_tag(tag: &str) -> bool {
    let Some(content) = tag.strip_suffix("/>") else { return false };
    let last_token = content.rsplit([' ', '"', '\'', '}']).next().unwrap_or_default();
    !last_token.split_once('=').is_some_and(|(_, value)| value.is_empty() || value.contains(['/', '.']))
}

/// Returns `passage` with markers in place of its literal tags, or `None` if it has none. Tags inside a protected span,
/// such as a match of `patterns`, remain text, and so do inline tags without a matching tag.
pub(crate) fn extract_tags(passage: &Passage, patterns: &[Regex], literals: &mut Literals) -> Option<Passage> {
    let text = &passage.text;
    if !(text.contains('<') && text.contains('>') || text.contains("[/") || text.contains("{{/")) {
        return None;
    }
    let extractions = pair_tags(passage, find_tags(text, patterns));
    (!extractions.is_empty() && owns_all_objects(passage)).then(|| literals.extract(passage, &extractions))
}

fn find_tags<'a>(text: &'a str, patterns: &'a [Regex]) -> impl Iterator<Item = Tag<'a>> {
    let tags = TAGS.captures_iter(text).take(MAX_TAGS).map(|captures| {
        let (tag, [sigil, name]) = captures.extract();
        Tag { range: captures.get_match().range(), text: tag, name, is_closing: sigil == "/" }
    });
    let mut spans = find_protected_ranges(text, patterns).peekable();
    tags.filter(move |tag| {
        while spans.next_if(|span| span.end <= tag.range.start).is_some() {}
        spans.peek().is_none_or(|span| {
            // A URL span may run on into the BBCode tags around it.
            let is_enclosed = span.start < tag.range.start && span.end > tag.range.end;
            let is_user_match = || patterns.iter().any(|pattern| pattern.is_match(&text[span.clone()]));
            let is_longer = span.start <= tag.range.start && span.end >= tag.range.end && span.len() > tag.range.len();
            !(is_enclosed && !tag.text.starts_with('[')
                || is_longer && is_user_match()
                || is_enclosed && text[span.clone()].starts_with('`'))
        })
    })
}

/// Returns the extractions for `tags`, in order. Each pair nests correctly with the pairs of the document.
fn pair_tags<'a>(passage: &Passage, tags: impl Iterator<Item = Tag<'a>>) -> Vec<Extraction> {
    let (text, mut markers) = (&passage.text, passage.markers.iter().peekable());
    // `None` is an open pair of the document.
    let (mut open_tags, mut extractions) = (Vec::<Option<Tag<'_>>>::new(), Vec::<Extraction>::new());
    for tag in tags {
        while let Some(marker) = markers.next_if(|marker| marker.offset <= tag.range.start) {
            match marker.kind {
                MarkerKind::Open => open_tags.push(None),
                MarkerKind::Close => open_tags.truncate(open_tags.iter().rposition(Option::is_none).unwrap_or(0)),
                MarkerKind::Barrier => open_tags.clear(),
                _ => {}
            }
        }
        if has_structure_inside(&passage.markers, &tag.range) {
            continue;
        }
        if tag.is_html() && tag.is_named(BLOCK_ELEMENTS) && !tag.is_opaque() && !is_opaque_end(&open_tags, &tag) {
            let min_offset = extractions.last().map_or(0, |previous| previous.range.end);
            extractions.extend(create_line_break(passage, &tag, min_offset));
        } else if is_self_closing_tag(tag.text) || tag.is_html() && tag.is_named("img") && tag.text.contains('=') {
            extractions.push(Extraction::new(tag.range, MarkerKind::Object));
        } else if !tag.is_closing {
            open_tags.extend((open_tags.len() < MAX_DEPTH).then_some(Some(tag)));
        } else if let Some(index) = find_open_tag(&open_tags, &tag) {
            let open = open_tags.drain(index..).next().flatten().expect("the index is that of a tag");
            let (content, element) = (&text[open.range.end..tag.range.start], open.range.start..tag.range.end);
            let is_footnote = open.is_named("sup") && !has_letters(content);
            if open.is_opaque() || is_footnote || content.is_empty() {
                extractions.truncate(extractions.partition_point(|inner| inner.range.start < element.start));
                let kind = if is_footnote { MarkerKind::Standalone } else { MarkerKind::Object };
                extractions.push(Extraction::new(element, kind));
            } else {
                let index = extractions.partition_point(|inner| inner.range.start < element.start);
                extractions.insert(index, Extraction::new(open.range, MarkerKind::Open));
                extractions.push(Extraction::new(tag.range, MarkerKind::Close));
            }
        }
    }
    extractions
}

/// Returns the index of the tag that `close` closes, if it is inside the innermost open pair of the document.
fn find_open_tag(open_tags: &[Option<Tag<'_>>], close: &Tag<'_>) -> Option<usize> {
    let mut candidates = open_tags.iter().enumerate().rev().map_while(|(index, tag)| Some((index, tag.as_ref()?)));
    let is_match = |open: &Tag<'_>| open.text[..1] == close.text[..1] && open.name.eq_ignore_ascii_case(close.name);
    candidates.find(|(_, open)| is_match(open)).map(|(index, _)| index)
}

/// Whether `tag` closes a block element that was opened with `translate="no"`.
fn is_opaque_end(open_tags: &[Option<Tag<'_>>], tag: &Tag<'_>) -> bool {
    tag.is_closing && find_open_tag(open_tags, tag).is_some()
}

/// Whether a marker inside `range` could not move with it.
fn has_structure_inside(markers: &[Marker], range: &Range<usize>) -> bool {
    let inside = markers[markers.partition_point(|marker| marker.offset <= range.start)..].iter();
    inside
        .take_while(|marker| marker.offset < range.end)
        .any(|marker| matches!(marker.kind, MarkerKind::Open | MarkerKind::Close | MarkerKind::Barrier))
}

/// Returns the extraction of a block `tag`, or `None` if it is a noun in a sentence, as in `the <p> element`.
fn create_line_break(passage: &Passage, tag: &Tag<'_>, min_offset: usize) -> Option<Extraction> {
    let (before, after) = (&passage.text[min_offset..tag.range.start], &passage.text[tag.range.end..]);
    let continues_sentence = before.trim_end().ends_with(|c: char| c.is_alphanumeric() || c == ',')
        && after.trim_start().starts_with(char::is_lowercase);
    let (follows_space, precedes_space) = (before.ends_with(' '), after.starts_with(' '));
    if continues_sentence && follows_space && precedes_space && tag.text.len() == tag.name.len() + 2 {
        return None;
    }
    // A sentence continues across a `br` before a lowercase word, as it does in an HTML file.
    let is_soft = continues_sentence && tag.is_named("br");
    let has_marker_at = |offset| passage.markers.binary_search_by_key(&offset, |marker| marker.offset).is_ok();
    let Range { mut start, mut end } = tag.range;
    start -= usize::from(is_soft && follows_space && !has_marker_at(start) && !has_marker_at(start - 1));
    end += usize::from(is_soft && precedes_space && !has_marker_at(end));
    Some(Extraction {
        range: start..end,
        kind: MarkerKind::LineBreak,
        substitute: Some(if is_soft { ' ' } else { '\n' }),
    })
}
