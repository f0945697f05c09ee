//! Finds and rewrites the charset declaration of an HTML page, an XML document or a gettext catalog.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use tolka_text::Encoding;

use super::html::tokens::{HtmlToken, StartTag, iter_tokens};
use crate::Format;

static XML_DECLARATION: LazyLock<Regex> =
    LazyLock::new(|| compile_label_pattern(r#"\A(?:\xEF\xBB\xBF)?<\?xml[^>]*\sencoding\s*=\s*["']"#));
static CHARSET_PARAMETER: LazyLock<Regex> = LazyLock::new(|| compile_label_pattern(r#"charset\s*=\s*["']?\s*"#));
static JSP_DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)<%@\s*page\s[^<>]*%>").expect("the pattern is valid"));
static JSP_PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| compile_label_pattern(r#"(?:charset|pageEncoding)\s*=\s*["']?"#));
static PO_HEADER: LazyLock<Regex> =
    LazyLock::new(|| compile_label_pattern(r#"(?:"|\\n)Content-Type:\s*text/plain\s*;\s*charset\s*=\s*"#));

/// Matches `prefix`, and captures the label after it.
fn compile_label_pattern(prefix: &str) -> Regex {
    Regex::new(&format!(r"(?i-u){prefix}([\w.:-]+)")).expect("the pattern is valid")
}

fn find_label(pattern: &Regex, source: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let label = pattern.captures(source.get(range.clone())?)?.get(1)?;
    Some(range.start + label.start()..range.start + label.end())
}

/// The first encoding that `source` declares, if the format has declarations and the label is known.
pub(crate) fn find_declared_encoding(format: Format, source: &[u8]) -> Option<Encoding> {
    let parse_label = |label: Range<usize>| encoding_rs::Encoding::for_label(&source[label]);
    let encoding = match format {
        Format::Html | Format::Xhtml => find_html_labels(source).find_map(parse_label),
        // To gettext, ASCII is a subset of UTF-8, and not the alias of windows-1252 that it is to browsers.
        Format::Po => find_label(&PO_HEADER, source, 0..source.len())
            .filter(|label| !source[label.clone()].to_ascii_lowercase().ends_with(b"ascii"))
            .and_then(parse_label),
        _ if format.is_xml() => return find_xml_encoding(source),
        _ => None,
    };
    // A declaration that is readable as ASCII cannot be in UTF-16, so HTML treats that label as UTF-8.
    encoding.map(|encoding| Encoding(encoding.output_encoding()))
}

/// The encoding that the XML declaration of `source` names, if the label is known.
pub(crate) fn find_xml_encoding(source: &[u8]) -> Option<Encoding> {
    let label = find_label(&XML_DECLARATION, source, 0..source.len())?;
    Some(Encoding(encoding_rs::Encoding::for_label(&source[label])?.output_encoding()))
}

/// Makes the charset declarations of a document that is copied without translation consistent with UTF-8 output.
pub fn update_charset_declarations(format: Format, source: &str) -> Cow<'_, str> {
    match format {
        _ if source.is_ascii() => source.into(),
        Format::Html | Format::Xhtml => declare_utf8(source).0,
        Format::Po => replace_stale_label(&PO_HEADER, source),
        _ if format.is_xml() => declare_utf8_in_xml(source),
        _ => source.into(),
    }
}

/// Makes the XML declaration of `source` consistent with UTF-8 output.
pub(crate) fn declare_utf8_in_xml(source: &str) -> Cow<'_, str> {
    replace_stale_label(&XML_DECLARATION, source)
}

/// Replaces the first label that `pattern` captures with `UTF-8`.
fn replace_stale_label<'a>(pattern: &Regex, source: &'a str) -> Cow<'a, str> {
    match find_label(pattern, source.as_bytes(), 0..source.len()) {
        Some(label) if !source[label.clone()].eq_ignore_ascii_case("utf-8") => {
            [&source[..label.start], "UTF-8", &source[label.end..]].concat().into()
        }
        _ => source.into(),
    }
}

/// Makes the charset declarations of the page `source` consistent with UTF-8 output, and returns whether the output must be
/// ASCII.
///
/// A page in ASCII keeps its declarations. In any other, they become `utf-8`.
pub(crate) fn declare_utf8(source: &str) -> (Cow<'_, str>, bool) {
    let is_stale = |label: &Range<usize>| {
        encoding_rs::Encoding::for_label(source[label.clone()].as_bytes()) != Some(encoding_rs::UTF_8)
    };
    let mut labels = find_html_labels(source.as_bytes()).filter(is_stale).peekable();
    let Some(first_label) = labels.peek() else { return (source.into(), false) };
    if source.is_ascii() && !source[first_label.clone()].to_ascii_lowercase().contains("utf") {
        return (source.into(), true);
    }
    let (mut output, mut copied_offset) = (String::with_capacity(source.len()), 0);
    for label in labels {
        if label.start >= copied_offset {
            output.extend([&source[copied_offset..label.start], "utf-8"]);
            copied_offset = label.end;
        }
    }
    ((output + &source[copied_offset..]).into(), false)
}

/// The charset labels of the XML declaration, of the page directives of JSP and of each `meta` element.
fn find_html_labels(source: &[u8]) -> impl Iterator<Item = Range<usize>> {
    // Tokenizing stops after the last candidate, which is usually in the head.
    let last_candidate = CHARSET_PARAMETER.find_iter(source).last().map_or(0, |candidate| candidate.start());
    let tokens = iter_tokens(source).take_while(move |(_, range)| range.start < last_candidate);
    let meta_labels = tokens.filter_map(|(token, range)| match token {
        HtmlToken::StartTag(tag) if tag.name == "meta" => {
            find_label(&CHARSET_PARAMETER, source, find_charset_attribute(&tag)?..range.end)
        }
        _ => None,
    });
    let xml_label = find_label(&XML_DECLARATION, source, 0..source.len());
    xml_label.into_iter().chain(find_jsp_labels(source)).chain(meta_labels)
}

fn find_jsp_labels(source: &[u8]) -> impl Iterator<Item = Range<usize>> {
    // Most pages have no directive, and skip the compilation of the patterns.
    let directives = source.windows(3).any(|bytes| bytes == b"<%@").then(|| JSP_DIRECTIVE.find_iter(source));
    directives.into_iter().flatten().flat_map(move |directive| {
        let find_next = move |start| find_label(&JSP_PARAMETER, source, start..directive.end());
        std::iter::successors(find_next(directive.start()), move |label| find_next(label.end))
    })
}

/// The source offset of the attribute in which a `meta` tag declares a charset.
fn find_charset_attribute(tag: &StartTag) -> Option<usize> {
    let is_content_type =
        tag.find_attribute("http-equiv").is_some_and(|name| name.value.eq_ignore_ascii_case("content-type"));
    let content = tag.find_attribute("content").filter(|_| is_content_type);
    Some(tag.find_attribute("charset").or(content)?.start)
}
