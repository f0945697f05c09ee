//! Finds the parts of a Markdown source that are copied as a whole, although CommonMark would parse them as text.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use tolka_text::has_icu_argument;

/// An ICU argument is looked for in this many bytes before a brace.
const MAX_ICU_LOOKBEHIND_BYTES: usize = 512;
/// Liquid tags and Hugo shortcodes whose body is code.
const RAW_BLOCK_NAMES: [&str; 14] = [
    "code",
    "codeblock",
    "comment",
    "highlight",
    "javascript",
    "katex",
    "math",
    "mermaid",
    "plantuml",
    "prism",
    "schema",
    "style",
    "stylesheet",
    "terminal",
];
/// Template tags between two alternatives.
const BRANCH_NAMES: [&str; 4] = ["elif", "else", "elsif", "when"];
/// The content of these elements is not translated.
const VERBATIM_ELEMENTS: [&str; 12] =
    ["code", "kbd", "math", "pre", "rt", "samp", "script", "style", "svg", "textarea", "tt", "var"];

/// Matches the start of each span but an element. The name of the group selects how its end is found.
static SPAN_START: LazyLock<Regex> = LazyLock::new(|| {
    let lines = [
        // Tables of contents, includes, abbreviations, MyST targets, and HTML tags whose content is Markdown.
        r"\[TOC\][ ]*$|(?:-+8<-+|<<<[ ]|\*\[[^\[\]\n]+\]:).*|\([A-Za-z0-9_:.-]+\)=[ ]*$",
        r#"<[a-z]+[ ](?:[^<>\n]*[ ])?markdown(?:=[^<>\n]*|[ ][^<>\n]*)?>[ ]*$"#,
    ];
    let module = r#"import[ ](?:(?:.*[ ]from[ ])?['"][^ '"\n]+['"];?[ ]*$|\{[ ]*$)|export[ ](?:const[ ]\S+[ ]=|default[ ]function|function[ ])"#;
    let alternatives = [
        &format!(r"^[ \t>]*(?:(?<line>{})|(?<math>\$\$[ ]*$|\\\[[ ]*$|\\begin\{{))", lines.join("|")),
        &format!("^(?<module>{module})"),
        r">[ ]*(?<alert>\[![A-Za-z][^\[\]\n]*\][+-]?)",
        r"(?<template>\{\{[<%]?|\{%|<%)",
        r"(?<attribute>\{[ ]*(?:[#.:]|/\*|[A-Za-z-]+=)[^{}\n]*\})",
        r"(?<wiki>!?\[\[[^\[\]\n]+\]\])",
        // Keyboard keys, subscripts, superscripts and MyST roles.
        r"(?<word>\+\+[a-z0-9]+(?:[+-][a-z0-9]+)*\+\+|[A-Za-z0-9]+[~^][A-Za-z0-9+-]+[~^][A-Za-z0-9]*|\{[a-z:]+\}`[^`\n]+`)",
        // The dollar signs of two numbered printf directives do not delimit a formula.
        r"(?<directive>%[0-9]+\$[ds](?-u:\b))",
        r"(?<formula>\\\()|(?<display>\$\$)",
        r"(?<url>(?-u:\b)(?:https?://|www\.)[A-Za-z0-9])",
    ];
    Regex::new(&format!("(?mR){}", alternatives.join("|"))).expect("the pattern is valid")
});
static CLOSING_TEMPLATE_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:\{%-?[ ]*end|\{\{[<%][ ]*/[ ]*)([A-Za-z0-9_./-]+)[ %>-]*\}\}?").expect("the pattern is valid")
});
static HTML_TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<(/?)([A-Za-z][A-Za-z0-9-]*)([ \t\r\n][^<>]*)?>").expect("the pattern is valid"));
static NO_TRANSLATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i-u)\stranslate\s*=\s*["']?no\b|\bnotranslate\b"#).expect("the pattern is valid"));

#[derive(Clone)]
pub(super) struct OpaqueSpan {
    /// It has at least two bytes.
    pub range: Range<usize>,
    pub kind: OpaqueKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OpaqueKind {
    /// It stands for a word, as `{{ name }}` does.
    Word,
    /// A URL without angle brackets, which GitHub turns into a link.
    Url,
    /// An HTML element whose content is not translated.
    Element,
    /// A shortcode or a wiki link, which is a word in a sentence but a block on a line of its own.
    Embed,
    /// Attributes of the element before it, such as `{#id}` or `{: .class}`.
    Attribute,
    /// Either tag of a pair, such as `{% if a %}`.
    PairedTag,
    /// A tag between alternatives, such as `{% else %}`.
    Branch,
    /// Markup that is no part of a sentence, such as `[!NOTE]` or a block of code between template tags.
    Block,
}

/// Returns the sorted, disjoint spans of `text` that start outside the sorted `code_ranges`.
pub(super) fn find_opaque_spans(text: &str, code_ranges: &[Range<usize>]) -> Vec<OpaqueSpan> {
    let mut closing_tags = HashMap::<_, Vec<_>>::new();
    for captures in CLOSING_TEMPLATE_TAG.captures_iter(text) {
        closing_tags.entry(captures.extract::<1>().1[0]).or_default().push(captures.get_match().range());
    }
    let mut scanner = Scanner { text, code_ranges, closing_tags, next_offsets: HashMap::new() };
    let (mut spans, mut offset) = (scanner.find_elements(), 0);
    while let Some(captures) = SPAN_START.captures_at(text, offset) {
        let span = scanner.complete_span(&captures).filter(|span| !scanner.is_in_code(span.range.end - 1, 1));
        let previous_end = std::mem::replace(&mut offset, captures.get_match().end());
        if let Some(mut span) = span {
            span.range.start -= usize::from(is_escaped(&text[previous_end..span.range.start]));
            offset = span.range.end;
            spans.push(span);
        }
    }
    spans.sort_by_key(|span| (span.range.start, std::cmp::Reverse(span.range.end)));
    spans.dedup_by(|next, previous| next.range.start < previous.range.end);
    spans
}

/// Whether the character after `before` has a backslash escape.
pub(super) fn is_escaped(before: &str) -> bool {
    !(before.len() - before.trim_end_matches('\\').len()).is_multiple_of(2)
}

/// Whether `before` ends inside an ICU argument, where a branch such as `{# files}` or `{{n} files}` is text.
fn is_in_icu_argument(before: &str) -> bool {
    let window = &before[before.ceil_char_boundary(before.len().saturating_sub(MAX_ICU_LOOKBEHIND_BYTES))..];
    let mut depth = 0;
    let open_offset = window.rfind(|c| {
        depth += i32::from(c == '}') - i32::from(c == '{');
        depth < 0
    });
    open_offset.is_some_and(|offset| has_icu_argument(&window[offset..]))
}

struct Scanner<'a> {
    text: &'a str,
    code_ranges: &'a [Range<usize>],
    /// The sorted ranges of the closing template tags, by name.
    closing_tags: HashMap<&'a str, Vec<Range<usize>>>,
    /// The result of the last search for each delimiter, so that unclosed spans take linear time in total.
    next_offsets: HashMap<&'static str, Option<usize>>,
}

impl Scanner<'_> {
    /// Whether `offset` is in a code range, and not among its last `margin` bytes.
    fn is_in_code(&self, offset: usize, margin: usize) -> bool {
        let index = self.code_ranges.partition_point(|range| range.end <= offset + margin);
        self.code_ranges.get(index).is_some_and(|range| range.start <= offset)
    }

    /// Returns the end offset of the first `delimiter` from `offset` on.
    fn find_end(&mut self, delimiter: &'static str, offset: usize) -> Option<usize> {
        let search = || self.text[offset..].find(delimiter).map(|distance| offset + distance);
        let next_offset = self.next_offsets.entry(delimiter).or_insert_with(search);
        if next_offset.is_some_and(|next_offset| next_offset < offset) {
            *next_offset = search();
        }
        next_offset.map(|start| start + delimiter.len())
    }

    /// Returns the offset of the line end before the next empty line, or the end of the text.
    fn find_paragraph_end(&mut self, offset: usize) -> usize {
        let ends = ["\n\n", "\r\n\r\n"].map(|delimiter| Some(self.find_end(delimiter, offset)? - delimiter.len()));
        ends.into_iter().flatten().min().unwrap_or_else(|| self.text.trim_ascii_end().len().max(offset))
    }

    fn complete_span(&mut self, captures: &Captures<'_>) -> Option<OpaqueSpan> {
        let (name, group) = SPAN_START.capture_names().flatten().find_map(|name| Some((name, captures.name(name)?)))?;
        let Range { start, end } = group.range();
        if self.is_in_code(start, 0) {
            return None;
        }
        let (end, kind) = match (name, group.as_str().trim_ascii_end()) {
            ("line" | "alert", _) if self.text[end..].starts_with('(') => return None,
            ("line" | "alert", line) => (start + line.len(), OpaqueKind::Block),
            ("math", "$$") => (self.find_end("$$", end)?, OpaqueKind::Block),
            ("math", "\\[") => (self.find_end("\\]", end)?, OpaqueKind::Block),
            ("math" | "module", _) => (self.find_paragraph_end(end), OpaqueKind::Block),
            ("template", "{{") | ("attribute", _) if is_in_icu_argument(&self.text[..start]) => return None,
            ("template", opener) => self.complete_template_tag(opener, end)?,
            ("attribute", _) => (end, OpaqueKind::Attribute),
            ("wiki", _) if self.text[end..].starts_with(['(', '[']) => return None,
            ("wiki", _) => (end, OpaqueKind::Embed),
            ("display", _) => {
                (self.find_end("$$", end).filter(|&next| next <= self.find_paragraph_end(end))?, OpaqueKind::Word)
            }
            ("formula", _) => (self.complete_formula(end)?, OpaqueKind::Word),
            ("url", _) if self.text[..start].ends_with('<') => return None,
            ("url", _) => (start + measure_url(&self.text[start..]), OpaqueKind::Url),
            _ => (end, OpaqueKind::Word),
        };
        Some(OpaqueSpan { range: start..end, kind })
    }

    /// Returns the end of the `\(` formula whose content starts at `offset`. Some editors escape plain parentheses.
    fn complete_formula(&mut self, offset: usize) -> Option<usize> {
        let end = self.find_end("\\)", offset)?;
        let next_start = self.find_end("\\(", offset).unwrap_or(usize::MAX);
        let content =
            (end < next_start && end <= self.find_paragraph_end(offset)).then(|| &self.text[offset..end - 2])?;
        let has_word = content.split(|c: char| !c.is_alphabetic()).any(|word| word.len() > 2);
        (!has_word || content.contains(['\\', '^', '_', '='])).then_some(end)
    }

    /// Returns the end and the kind of the tag whose `opener` ends at `offset`.
    fn complete_template_tag(&mut self, opener: &str, offset: usize) -> Option<(usize, OpaqueKind)> {
        let closer = match opener {
            "{{" => "}}",
            "{{<" => ">}}",
            "{{%" => "%}}",
            "{%" => "%}",
            _ => "%>",
        };
        let end = self.find_end(closer, offset)?;
        if matches!(opener, "{{" | "<%") {
            // A triple mustache ends in three braces.
            let is_triple = self.text[offset..].starts_with('{') && self.text[end..].starts_with('}');
            let is_statement = opener == "<%" && !self.text[offset..].starts_with('=');
            let kind = if is_statement { OpaqueKind::PairedTag } else { OpaqueKind::Word };
            return (end <= self.find_paragraph_end(offset)).then_some((end + usize::from(is_triple), kind));
        }
        let content = self.text[offset..end].trim_start_matches(['-', ' ', '\r', '\n']);
        let name = content.split(|c: char| !c.is_ascii_alphanumeric() && !"_./-".contains(c)).next()?;
        let closing_tags = self.closing_tags.get(name).map_or(&[][..], Vec::as_slice);
        let closing_tag = closing_tags.get(closing_tags.partition_point(|tag| tag.start < end));
        let is_self_closing = ["/", "/ "].iter().any(|suffix| self.text[..end - closer.len()].ends_with(suffix));
        // In the Docsy theme, a tab of a `tabpane` holds code unless it is written as a Markdown shortcode.
        let is_code_tab = name == "tab" && opener == "{{<" && self.closing_tags.contains_key("tabpane");
        Some(match closing_tag.filter(|_| !is_self_closing) {
            Some(tag) if is_code_tab || RAW_BLOCK_NAMES.contains(&name) => (tag.end, OpaqueKind::Block),
            _ if BRANCH_NAMES.contains(&name) => (end, OpaqueKind::Branch),
            Some(_) => (end, OpaqueKind::PairedTag),
            None if name.starts_with('/') || name.starts_with("end") => (end, OpaqueKind::PairedTag),
            None => (end, OpaqueKind::Embed),
        })
    }

    /// Finds the closed HTML elements whose content is not translated. They may be nested.
    fn find_elements(&self) -> Vec<OpaqueSpan> {
        let (mut open_tags, mut spans) = (HashMap::<String, Vec<Option<usize>>>::new(), Vec::new());
        for captures in HTML_TAG.captures_iter(self.text) {
            let (range, name) = (captures.get_match().range(), captures[2].to_ascii_lowercase());
            let attributes = captures.get(3).map_or("", |group| group.as_str());
            if attributes.ends_with('/') || is_escaped(&self.text[..range.start]) || self.is_in_code(range.start, 0) {
                continue;
            }
            if captures[1].is_empty() {
                let is_verbatim = VERBATIM_ELEMENTS.contains(&name.as_str()) || NO_TRANSLATE.is_match(attributes);
                open_tags.entry(name).or_default().push(is_verbatim.then_some(range.start));
            } else if let Some(start) = open_tags.get_mut(&name).and_then(Vec::pop).flatten() {
                spans.push(OpaqueSpan { range: start..range.end, kind: OpaqueKind::Element });
            }
        }
        spans
    }
}

/// Returns the length of the URL at the start of `text`, without trailing punctuation.
fn measure_url(text: &str) -> usize {
    let mut depth = 0;
    let end = text.find(|c: char| {
        depth += i64::from(c == '(') - i64::from(c == ')');
        depth < 0 || c.is_whitespace() || "<>[]{}|`\"“”«»。，、！？（）".contains(c)
    });
    let url = &text[..end.unwrap_or(text.len())];
    url.trim_end_matches(['?', '!', '.', ',', ':', ';', '*', '_', '~', '\'', '\\']).len()
}
