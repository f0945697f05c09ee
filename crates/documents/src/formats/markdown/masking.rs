//! Hides the syntax of site generators from the CommonMark parser, in a copy of the source with the same offsets.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{BrokenLink, CowStr, Event, LinkType, Options, Parser, Tag};
use regex::Regex;

use super::opaque::{OpaqueKind, OpaqueSpan, find_opaque_spans};
use crate::formats::strings::is_text;

/// A line that starts a container of an extension.
static DIRECTIVE_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        // Python-Markdown: `!!! note "Title"`, `??? tip`, `=== "Tab"`.
        r#"(?<admonition>(?:!!!|\?\?\?\+?)[ ]?[A-Za-z"]|===[+!]*[ ]")"#,
        // `:::note Title`, `:::note[Title]`, `::: {.class}`, `/// note | Title`.
        r"(?<container>(?::{3,}|/{3,}(?:[ ]|$))[ ]*(?:\{[^}\r\n]*\}|[A-Za-z0-9_.:-]*)(?:[ ]+\|)?)",
    ];
    let prefix = r"(?:[ \t>]|(?:[-+*:]|[0-9]+[.)])[ \t])*";
    Regex::new(&format!(r"(?mR)^{prefix}(?:{}).*", alternatives.join("|"))).expect("the pattern is valid")
});
/// A line up to the marker of a definition in a definition list, and the character after that.
static DEFINITION_MARKER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?mR)^[ \t>]*:[ \t]").expect("the pattern is valid"));

/// In Python-Markdown, an HTML block ends at its end tag, so a reference definition can follow directly.
static END_TAG_BEFORE_DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(</(?:div|figure|details)>)[ \r]*\n[ ]*\[[^\[\]\n]+\]:").expect("the pattern is valid")
});

pub(super) struct MaskedSource {
    pub text: String,
    /// Sorted and disjoint.
    pub opaque_spans: Vec<OpaqueSpan>,
    /// The sorted offsets of the headings in `text` that stand for the first line of a container.
    directive_offsets: Vec<usize>,
}

impl MaskedSource {
    /// Masks `source`, whose front matter ends at `body_offset`.
    pub fn new(source: &str, body_offset: usize) -> Self {
        let mut masked = Self { text: source.into(), opaque_spans: Vec::new(), directive_offsets: Vec::new() };
        masked.fill(0..body_offset, '\n');
        for captures in DIRECTIVE_LINE.captures_iter(&source[body_offset..]) {
            let line_end = body_offset + captures.get_match().end();
            let get_range =
                |name| captures.name(name).map(|group| body_offset + group.start()..body_offset + group.end());
            if let Some(marker) = get_range("admonition") {
                masked.mask_admonition(source, marker.start..line_end);
            } else if let Some(marker) = get_range("container") {
                masked.mask_container(source, marker, line_end);
            }
        }
        for marker in DEFINITION_MARKER.find_iter(&source[body_offset..]) {
            masked.fill(body_offset + marker.end() - 2..body_offset + marker.end() - 1, '-');
        }
        let code_ranges = masked.create_parser().into_offset_iter().filter_map(|(event, range)| {
            matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))).then_some(range)
        });
        masked.opaque_spans = find_opaque_spans(&masked.text, &code_ranges.collect::<Vec<_>>());
        for index in 0..masked.opaque_spans.len() {
            let OpaqueSpan { range, kind } = masked.opaque_spans[index].clone();
            let text = &masked.text[range.clone()];
            if kind == OpaqueKind::Element {
                // The tags stay, because they determine whether the element is an HTML block.
                let (start, end) = (text.find('>').map_or(0, |end| end + 1), text.rfind('<').unwrap_or(0));
                masked.fill(range.start + start..range.start + end.max(start), 'x');
            } else {
                masked.fill(range.clone(), 'x');
                masked.fill(range.start..range.start + 1, '{');
                masked.fill(range.end - 1..range.end, '}');
            }
        }
        for tag in END_TAG_BEFORE_DEFINITION.captures_iter(source).filter_map(|captures| captures.get(1)) {
            if masked.get_spans_after(tag.start()).first().is_none_or(|span| span.range.start >= tag.end()) {
                masked.fill(tag.range(), ' ');
            }
        }
        masked
    }

    /// Replaces each byte in `range` with the ASCII character `filler`.
    fn fill(&mut self, range: Range<usize>, filler: char) {
        self.text.replace_range(range.clone(), &String::from(filler).repeat(range.len()));
    }

    /// Turns the `line` of an admonition into a list item with a heading, so that the indented body is its content.
    fn mask_admonition(&mut self, source: &str, line: Range<usize>) {
        const ITEM_START: &str = "-  #";
        let text = &source[line.clone()];
        let quotes =
            text.find('"').zip(text.rfind('"')).filter(|&(start, end)| ITEM_START.len() <= start && start < end);
        let title = quotes.map_or(0..0, |(start, end)| line.start + start + 1..line.start + end);
        self.fill(line.clone(), ' ');
        self.text.replace_range(line.start..line.start + ITEM_START.len(), ITEM_START);
        self.text.replace_range(title.clone(), &source[title]);
        self.directive_offsets.push(line.start + ITEM_START.len() - 1);
    }

    /// Turns the line that starts with the fence and the name in `marker` into a heading.
    fn mask_container(&mut self, source: &str, marker: Range<usize>, line_end: usize) {
        let rest = &source[marker.end..line_end];
        let title = match rest.strip_prefix('[') {
            Some(label) => marker.end + 1..marker.end + 1 + label.rfind(']').unwrap_or(0),
            // Attributes and arguments such as `source="a.png"` are not titles.
            None if rest.starts_with(' ') && !rest.contains('=') && is_text(rest) => marker.end..line_end,
            None => 0..0,
        };
        self.fill(marker.start..line_end, ' ');
        self.fill(marker.start..marker.start + 1, '#');
        self.text.replace_range(title.clone(), &source[title]);
        self.directive_offsets.push(marker.start);
    }

    /// Whether the heading at `offset` stands for the first line of a container.
    pub fn is_directive(&self, offset: usize) -> bool {
        self.directive_offsets.binary_search(&offset).is_ok()
    }

    /// The opaque spans that end after `offset`.
    pub fn get_spans_after(&self, offset: usize) -> &[OpaqueSpan] {
        &self.opaque_spans[self.opaque_spans.partition_point(|span| span.range.end <= offset)..]
    }

    pub fn create_parser<'a>(&'a self) -> Parser<'a, impl FnMut(BrokenLink<'a>) -> Option<(CowStr<'a>, CowStr<'a>)>> {
        let options = Options::ENABLE_TABLES
            | Options::ENABLE_FOOTNOTES
            | Options::ENABLE_STRIKETHROUGH
            | Options::ENABLE_TASKLISTS
            | Options::ENABLE_MATH;
        // The label of `[text][label]` may be defined in another file, so it must stay.
        let resolve_label = |link: BrokenLink<'a>| {
            let is_subscript = self.text[..link.span.start].ends_with(|c: char| c.is_ascii_alphanumeric() || c == ']')
                || self.text[link.span.end..].starts_with(['[', '(']);
            (link.link_type == LinkType::Reference && !is_subscript).then(|| ("".into(), "".into()))
        };
        Parser::new_with_broken_link_callback(&self.text, options, Some(resolve_label))
    }
}
