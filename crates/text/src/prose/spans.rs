//! Finds the protected spans of a text: URLs, email addresses, format specifiers, identifiers, emoji, user patterns and
//! glossary terms.

use std::cmp::Reverse;
use std::iter::{self, Peekable};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::glossary::TargetTerm;
use super::script::is_word_character;
use super::{Glossary, identifiers};
use crate::passage::OBJECT_REPLACEMENT;

/// A directive of C's `printf` or of a derived syntax. The space flag is excluded, so that `5% off` does not match.
pub(crate) const PRINTF_DIRECTIVE: &str = concat!(
    r"%(?:[0-9]+\$|\([A-Za-z0-9_.]+\))?[-+#0']*(?:[0-9]+|\*)?(?:\.(?:[0-9]+|\*))?",
    r"(?:hh|ll|[hlLqjzt])?(?:[diouxXeEfFgGaAcsSprmvq@]|<PRI[a-zA-Z0-9]+>)",
);
/// The character classes of a URL and of a host name.
const URL_CHARACTER: &str = r#"[^\s<>"“”«»。，、！？（）\x{FFFC}]"#;
const HOST_CHARACTER: &str = r"[A-Za-z0-9\x{C0}-\x{1FFF}-]";
/// A run of this many equal punctuation characters is a rule or a dot leader, whose length no model preserves.
const MIN_PUNCTUATION_RUN: usize = 5;
const PICTOGRAPH: &str = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]";

static URLS: LazyLock<Regex> = LazyLock::new(|| {
    let (rest, name) = (URL_CHARACTER, HOST_CHARACTER);
    let domains = "com|org|net|edu|gov|info|io|dev|app|eu|uk|de|fr|nl|ch|ru|jp|cn|br|ca|au";
    compile_alternatives(&[
        &format!(r"(?:[A-Za-z][A-Za-z0-9+]*://|mailto:|(?-u:\b)(?:www\.|[A-Z]:\\)){rest}+"),
        &format!(r"(?:{name}+\.)+[a-z]{{2,}}(?::[0-9]+)?(?:/{rest}*|\?[a-z]+={rest}*)"),
        &format!(r"(?:{name}+\.)+(?:{domains})(?:\.[a-z]{{2}})?(?-u:\b)(?::[0-9]+)?"),
    ])
});
/// This is separate from [`URLS`]. As an alternative there, it could scan to the end of the text before each other
/// match.
static EMAIL_ADDRESSES: LazyLock<Regex> = LazyLock::new(|| {
    compile_alternatives(&[&format!(
        r"(?:{HOST_CHARACTER}|[_%+])(?:{HOST_CHARACTER}|[._%+'])*@{HOST_CHARACTER}+(?:\.{HOST_CHARACTER}+)+"
    )])
});
static TEMPLATE_SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    compile_alternatives(&[
        r"[$%#]?\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]*\})*\})*\}",
        r"%[A-Z][A-Z_0-9]+%",
        // A `strftime` pattern, such as `%Y-%m-%d`.
        r"%[-_0^]?[A-Za-z](?:[-/:.T]?%[-_0^]?[A-Za-z])+(?-u:\b)",
        // Apple's plural variables and string catalog arguments, Java's dates, and Windows' `FormatMessage`.
        r"%(?:[0-9]+\$)?(?:#@[A-Za-z0-9_]+@|arg(?-u:\b))|%[0-9]+\$(?:[tT][A-Za-z]|[DUOCb])(?-u:\b)|%[0-9]+![-#0-9.a-zA-Z]+!",
        // A nested key of i18next.
        r"\$t\([^()\n]*\)",
        PRINTF_DIRECTIVE,
        r"%<[A-Za-z0-9_]+>[-+#0-9.]*[a-z]|%-?[A-Za-z](?-u:\b)",
        r"%%|%L?[1-9](?-u:\b)|\$\([A-Za-z_]+\)|\$[A-Za-z_][A-Za-z0-9_]*\$?",
        r#"</?[A-Za-z0-9][A-Za-z0-9_:-]*(?: +[A-Za-z:-]+=(?:"[^"<>]*"|'[^'<>]*'|[^ \t\r\n"'<>]+))* ?/?>"#,
        r"&(?:[A-Za-z]+|#[0-9]+|#x[0-9A-Fa-f]+);",
    ])
});
static EMOJI: LazyLock<Regex> = LazyLock::new(|| {
    let joiners = r"[\x{200D}\x{FE0E}\x{FE0F}\x{E0020}-\x{E007F}]";
    compile_alternatives(&[&format!(r"(?:{PICTOGRAPH}{joiners}*|[0-9#*]\x{{FE0F}}?\x{{20E3}})+")])
});

fn compile_alternatives(alternatives: &[&str]) -> Regex {
    Regex::new(&alternatives.join("|")).expect("the pattern is valid")
}

/// A part of the source that does not go through the model.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProtectedSpan {
    pub range: Range<usize>,
    pub kind: SpanKind,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SpanKind {
    Copied,
    /// A format specifier that is filled by position, such as `%s` or `{}`.
    Positional,
    Emoji,
    Term(Box<TermMatch>),
}

/// An occurrence of a term of the glossary.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TermMatch {
    pub target: TargetTerm,
    /// The spans inside the term, relative to its start. They apply while the term is translated freely.
    pub inner_spans: Vec<ProtectedSpan>,
}

/// Spans in order of their starts, found on demand.
pub(crate) type Spans<'a> = Peekable<Box<dyn Iterator<Item = ProtectedSpan> + Send + 'a>>;

fn box_spans<'a>(spans: impl Iterator<Item = ProtectedSpan> + Send + 'a) -> Spans<'a> {
    (Box::new(spans) as Box<dyn Iterator<Item = ProtectedSpan> + Send>).peekable()
}

/// Returns the spans of `text`, in order. Overlapping spans are merged, but a term is dropped if a span extends beyond
/// it.
pub(crate) fn find_spans<'a>(text: &'a str, patterns: &'a [Regex], glossary: &'a Glossary) -> Spans<'a> {
    let mut sources = list_span_sources(text, patterns, glossary);
    let sorted = iter::from_fn(move || {
        let keys = sources
            .iter_mut()
            .enumerate()
            .filter_map(|(index, source)| source.peek().map(|span| (span.range.start, Reverse(span.range.end), index)));
        let (.., index) = keys.min()?;
        sources[index].next()
    });
    let mut sorted = sorted.filter(move |span| !text[span.range.clone()].trim().is_empty()).peekable();
    box_spans(iter::from_fn(move || {
        let mut span = sorted.next()?;
        while let Some(next) = sorted.next_if(|next| next.range.start < span.range.end) {
            merge_overlap(text, &mut span, next);
        }
        // Terms that overlap another span never get a copy of their translation.
        if let SpanKind::Term(term) = &mut span.kind {
            term.target = glossary.translate_match(&text[span.range.clone()]);
        }
        Some(span)
    }))
}

/// One iterator for each kind of span. Each must give its spans in order of their starts.
fn list_span_sources<'a>(text: &'a str, patterns: &'a [Regex], glossary: &'a Glossary) -> Vec<Spans<'a>> {
    let to_copied_span = |range| ProtectedSpan { range, kind: SpanKind::Copied };
    let find_matches =
        |pattern: &'a Regex| box_spans(pattern.find_iter(text).map(move |matched| to_copied_span(matched.range())));
    let mut sources: Vec<_> = patterns.iter().map(find_matches).collect();
    sources.push(box_spans(
        glossary.find_matches(text).map(|range| ProtectedSpan { range, kind: SpanKind::Term(Box::default()) }),
    ));
    sources.push(box_spans(
        text.match_indices(OBJECT_REPLACEMENT)
            .map(move |(offset, object)| to_copied_span(offset..offset + object.len())),
    ));
    // Compiling a pattern takes longer than translating a short line, so each is compiled only for text that may match
    // it.
    let has_host = |pair: &[u8]| pair == b":/" || pair == b":\\" || pair[0] == b'.' && pair[1].is_ascii_lowercase();
    let candidates = [(&URLS, text.as_bytes().windows(2).any(has_host)), (&EMAIL_ADDRESSES, text.contains('@'))];
    for (pattern, _) in candidates.into_iter().filter(|&(_, may_match)| may_match) {
        let to_span = move |matched: regex::Match<'_>| {
            to_copied_span(matched.start()..matched.start() + trim_url(matched.as_str()).len())
        };
        sources.push(box_spans(pattern.find_iter(text).map(to_span)));
    }
    sources.push(box_spans(find_punctuation_runs(text).map(to_copied_span)));
    sources.push(box_spans(identifiers::find_identifiers(text).map(to_copied_span)));
    sources.push(box_spans(identifiers::find_code_spans(text).map(to_copied_span)));
    if text.contains(['{', '%', '$', '<', '&']) {
        sources.push(box_spans(
            TEMPLATE_SYNTAX.find_iter(text).filter_map(move |matched| classify_template_match(text, matched.range())),
        ));
    }
    if text.contains(|c| c >= '\u{203C}' || matches!(c, '©' | '®')) {
        sources.push(box_spans(
            EMOJI.find_iter(text).map(|matched| ProtectedSpan { range: matched.range(), kind: SpanKind::Emoji }),
        ));
    }
    sources
}

/// Merges `next`, which starts inside `span`, into it.
fn merge_overlap(text: &str, span: &mut ProtectedSpan, next: ProtectedSpan) {
    let extends_beyond = next.range.end > span.range.end;
    match (&mut span.kind, &next.kind) {
        (_, SpanKind::Term(_)) => {}
        (SpanKind::Term(_), _) if extends_beyond => *span = next,
        (SpanKind::Term(term), _) => {
            let range = next.range.start - span.range.start..next.range.end - span.range.start;
            match term.inner_spans.last_mut().filter(|last| range.start < last.range.end) {
                Some(last) => last.range.end = last.range.end.max(range.end),
                None => term.inner_spans.push(ProtectedSpan { range, ..next }),
            }
        }
        (_, kind) => {
            span.range.end = span.range.end.max(next.range.end);
            // In a URL, `%20d` is an escaped space followed by `d`.
            let is_escape = text.as_bytes()[next.range.start..]
                .get(1..3)
                .is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit));
            if *kind == SpanKind::Positional && !is_escape || extends_beyond && span.kind == SpanKind::Emoji {
                span.kind = next.kind;
            }
        }
    }
}

/// Finds the long runs of one punctuation character in `text`.
fn find_punctuation_runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    text.as_bytes().chunk_by(u8::eq).filter_map(move |run| {
        end += run.len();
        (run.len() >= MIN_PUNCTUATION_RUN && run[0].is_ascii_punctuation()).then(|| end - run.len()..end)
    })
}

/// Trims trailing sentence punctuation and unmatched closing brackets from a URL.
fn trim_url(mut matched: &str) -> &str {
    let pairs = [('(', ')'), ('[', ']'), ('{', '}')];
    let mut unmatched_counts =
        pairs.map(|(open, close)| matched.matches(close).count().saturating_sub(matched.matches(open).count()));
    while let Some(last) = matched.chars().next_back() {
        match pairs.iter().position(|&(_, close)| close == last) {
            Some(pair) if unmatched_counts[pair] > 0 => unmatched_counts[pair] -= 1,
            None if ".,;:!?'’…*".contains(last) => {}
            _ => break,
        }
        matched = &matched[..matched.len() - last.len_utf8()];
    }
    matched
}

fn classify_template_match(text: &str, range: Range<usize>) -> Option<ProtectedSpan> {
    let (before, matched, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
    let is_percentage =
        matched.starts_with('%') && before.ends_with(char::is_numeric) && after.starts_with(is_word_character);
    let is_directive = matched.starts_with('%') && matched.ends_with(|c: char| c.is_alphabetic() || "@>".contains(c));
    // A tag may contain a directive, as in `<a href="%s">`.
    let contains_directive =
        !matched.starts_with('%') && matched.contains('%') && find_printf_directives(matched).next().is_some();
    let is_named = matched.contains(['$', '(']) || matched.starts_with("%<");
    let is_positional =
        (is_directive || contains_directive) && !is_named || matched == "{}" || matched.starts_with("{:");
    (!is_percentage)
        .then_some(ProtectedSpan { range, kind: if is_positional { SpanKind::Positional } else { SpanKind::Copied } })
}

/// Finds the `printf` directives and `%%` escapes in `text`.
pub fn find_printf_directives(text: &str) -> impl Iterator<Item = Range<usize>> {
    static DIRECTIVES: LazyLock<Regex> = LazyLock::new(|| compile_alternatives(&["%%", PRINTF_DIRECTIVE]));
    DIRECTIVES.find_iter(text).map(|matched| matched.range())
}
