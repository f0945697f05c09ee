//! Recognizes file types by the start of their text, `head`, which has no leading white space and may be truncated.
//!
//! These run before the first line is translated, so they avoid the cost of compiling a regular expression.

use serde::de::IgnoredAny;

pub(crate) const XHTML_NAMESPACE: &str = "http://www.w3.org/1999/xhtml";
/// Tokens that start or continue a comment.
const COMMENT_OPENERS: [&str; 5] = ["#", "//", "/*", "(*", "*"];
/// Keywords that start a statement in C#, Perl, TypeScript, OCaml, Lua or a shell.
const KEYWORDS: [&str; 15] = [
    "const ",
    "echo ",
    "exec ",
    "export ",
    "function ",
    "import ",
    "let ",
    "local ",
    "my $",
    "namespace ",
    "package ",
    "return ",
    "set -",
    "use ",
    "using ",
];
/// Source code has at least one code-like line in this many.
const MAX_LINES_PER_CODE_LINE: usize = 5;
/// Prose can have fewer code-like lines than this by chance.
const MIN_CODE_LINES: usize = 3;

fn list_nonblank_lines(head: &str) -> impl Iterator<Item = &str> {
    head.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty())
}

/// `head` without any leading XML declaration and comments.
fn skip_prolog(mut head: &str) -> &str {
    let skip_delimited = |text, open, close| Some(str::strip_prefix(text, open)?.split_once(close)?.1.trim_start());
    while let Some(rest) = skip_delimited(head, "<?xml", "?>").or_else(|| skip_delimited(head, "<!--", "-->")) {
        head = rest;
    }
    head
}

/// The text after the YAML or TOML front matter that `text` starts with, if it has any.
pub(crate) fn skip_front_matter(text: &str) -> Option<&str> {
    let mut lines = text.split_inclusive('\n');
    let first_line = lines.next().filter(|line| matches!(line.trim_end(), "---" | "+++"))?;
    let mut offset = first_line.len();
    lines.inspect(|line| offset += line.len()).find(|line| line.trim_end() == first_line.trim_end())?;
    Some(&text[offset..])
}

/// `head` without the front matter, template tags, XML declaration and comments before a page.
fn skip_page_prolog(head: &str) -> &str {
    let delimiters = [("{%", "%}"), ("{{", "}}"), ("{#", "#}"), ("<%", "%>"), ("<?php", "?>")];
    let mut head = skip_prolog(skip_front_matter(head).unwrap_or(head).trim_start());
    while let Some((_, rest)) = delimiters.iter().find_map(|(open, close)| head.strip_prefix(open)?.split_once(close)) {
        head = skip_prolog(rest.trim_start());
    }
    head
}

/// If `head` starts with an HTML doctype or an `html` tag, whether that is a doctype, and the text after it.
fn split_root_tag(head: &str) -> Option<(bool, &str)> {
    let (tag, rest) = head.split_once('>')?;
    let mut words = tag.split_whitespace();
    let name = words.next()?;
    let is_doctype = name.eq_ignore_ascii_case("<!doctype") && words.next()?.eq_ignore_ascii_case("html");
    (is_doctype || name.eq_ignore_ascii_case("<html")).then_some((is_doctype, rest))
}

/// Whether it starts with an HTML doctype or an `html` tag that is not the subject of a sentence.
pub(super) fn is_html_page(head: &str) -> bool {
    split_root_tag(skip_page_prolog(head)).is_some_and(|(is_doctype, rest)| {
        let ends_line = rest.split(['\n', '\r']).next().is_none_or(|line| line.trim().is_empty());
        let rest = rest.trim().to_ascii_lowercase();
        rest.starts_with('<') || rest.ends_with("</html>") || ends_line && (is_doctype || !rest.is_empty())
    })
}

/// Whether it is an HTML page whose root element declares the namespace of XHTML.
pub(super) fn is_xhtml_page(head: &str) -> bool {
    let root_tag = head.split_once("<html").and_then(|(_, rest)| rest.split('>').next());
    is_html_page(head) && root_tag.is_some_and(|tag| tag.contains(XHTML_NAMESPACE))
}

/// Whether it starts with an XML declaration, or with a tag that declares a namespace.
pub(super) fn is_xml(head: &str) -> bool {
    let first_tag = head.strip_prefix('<').and_then(|rest| rest.split('>').next()).unwrap_or_default();
    first_tag.starts_with("?xml") || first_tag.split_whitespace().any(|attribute| attribute.starts_with("xmlns"))
}

/// Whether its root element is `xliff`, with an attribute.
pub(super) fn is_xliff(head: &str) -> bool {
    let mut markup = skip_prolog(head);
    if let Some((_, rest)) = markup.strip_prefix("<!DOCTYPE").and_then(|doctype| doctype.split_once('>')) {
        markup = skip_prolog(rest.trim_start());
    }
    let tag = markup.strip_prefix('<').and_then(|rest| rest.split('>').next()?.split_once(char::is_whitespace));
    tag.is_some_and(|(name, attributes)| name.rsplit(':').next() == Some("xliff") && attributes.contains('='))
}

/// Whether its root element or its doctype is `resources`.
pub(super) fn is_android_resources(head: &str) -> bool {
    let markup = skip_prolog(head);
    let name = markup.strip_prefix("<!DOCTYPE").map(str::trim_start).or(markup.strip_prefix('<'));
    let rest = name.and_then(|name| name.strip_prefix("resources"));
    rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_whitespace() || matches!(c, '>' | '/' | '[')))
}

/// If `line` starts with two time stamps and an arrow, the words after them.
///
/// A time stamp has at least `min_field_count` of hours, minutes and seconds, and a fraction.
fn parse_cue_times(line: &str, min_field_count: usize) -> Option<impl Iterator<Item = &str>> {
    let is_number = |field: &str| !field.is_empty() && field.bytes().all(|byte| byte.is_ascii_digit());
    let is_time_stamp = |word: &str| {
        word.split_once([',', '.']).is_some_and(|(clock, fraction)| {
            (min_field_count..=3).contains(&clock.split(':').count())
                && clock.split(':').chain([fraction]).all(is_number)
        })
    };
    let (start, rest) = line.split_once("-->")?;
    let mut words = rest.split_whitespace();
    (is_time_stamp(start.trim()) && is_time_stamp(words.next()?)).then_some(words)
}

/// Whether it starts with the times of a cue, after an optional cue number. Only coordinates may follow them.
pub(super) fn is_subrip(head: &str) -> bool {
    let mut lines = list_nonblank_lines(head).peekable();
    lines.next_if(|line| line.parse::<u64>().is_ok());
    let settings = lines.next().and_then(|line| parse_cue_times(line, 3));
    settings.is_some_and(|mut words| words.all(|word| word.contains(':')))
}

fn has_webvtt_header(head: &str) -> bool {
    head.split_whitespace().next() == Some("WEBVTT")
}

/// Whether it starts with the word `WEBVTT` and has the times of a cue.
pub(super) fn is_webvtt(head: &str) -> bool {
    has_webvtt_header(head) && list_nonblank_lines(head).any(|line| parse_cue_times(line, 2).is_some())
}

/// Whether its first line is the section header of a SubStation Alpha script.
pub(super) fn is_substation_alpha(head: &str) -> bool {
    list_nonblank_lines(head).next().is_some_and(|line| line.eq_ignore_ascii_case("[Script Info]"))
}

/// Whether `line` is one of `keywords`, or an indexed one such as `msgstr[0]`, and a quoted string.
fn is_gettext_field(line: &str, keywords: &[&str]) -> bool {
    let keyword = line.split_once(" \"").and_then(|(name, _)| name.split('[').next());
    line.ends_with('"') && keyword.is_some_and(|keyword| keywords.contains(&keyword.trim_end()))
}

/// Whether the first line after the comments starts an entry, and a `msgstr` follows.
pub(super) fn is_gettext(head: &str) -> bool {
    let mut lines = list_nonblank_lines(head).filter(|line| !line.starts_with('#'));
    lines.next().is_some_and(|line| is_gettext_field(line, &["msgid", "msgctxt"]))
        && lines.any(|line| is_gettext_field(line, &["msgstr"]))
}

/// Whether it starts with a JSON object or array that contains a string and ends its line.
pub(super) fn is_json(head: &str) -> bool {
    if !head.starts_with(['{', '[']) {
        return false;
    }
    let mut values = serde_json::Deserializer::from_str(head).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => {
            let (value, rest) = head.split_at(values.byte_offset());
            value.contains('"') && rest.split(['\n', '\r']).next().is_none_or(|rest| rest.trim().is_empty())
        }
        Some(Err(error)) => error.is_eof() && head.contains('"'),
        None => false,
    }
}

/// Whether it starts with `#!`, or enough of its lines look like statements. Comments do not count.
pub(super) fn is_source_code(head: &str) -> bool {
    // The name excludes `/` and `?`, so the query of a URL is not an assignment.
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_$@%.:+-[]".contains(c));
    let is_assignment = |word: &str| word.split_once('=').is_some_and(|(name, _)| is_name(name));
    let is_code = |line: &&str| {
        line.split_whitespace().take(2).any(is_assignment)
            || KEYWORDS.iter().any(|keyword| line.starts_with(keyword))
            || line.ends_with('{')
            || line.starts_with('}')
            || ["();", "\");", "');", "$(", "\"$"].iter().any(|token| line.contains(token))
    };
    let list_lines =
        || list_nonblank_lines(head).filter(|line| !COMMENT_OPENERS.iter().any(|opener| line.starts_with(opener)));
    let code_line_count = list_lines().filter(is_code).count();
    head.starts_with("#!")
        || code_line_count >= MIN_CODE_LINES && code_line_count * MAX_LINES_PER_CODE_LINE >= list_lines().count()
}

/// Whether `head` matches no signature yet, but could match one with more lines.
pub(super) fn is_signature_prefix(head: &str) -> bool {
    let is_gettext_comment =
        |line: &&str| line.strip_prefix('#').is_some_and(|rest| !rest.starts_with(char::is_alphanumeric));
    let mut lines = list_nonblank_lines(head).skip_while(is_gettext_comment);
    let is_gettext_prefix =
        lines.next().is_none_or(|line| is_gettext_field(line, &["msgid", "msgctxt"]) && !is_gettext(head));
    let is_json_prefix = head.starts_with(['{', '['])
        && serde_json::from_str::<IgnoredAny>(head).is_err_and(|error| error.is_eof() && !is_json(head));
    let markup = skip_prolog(head);
    let is_tag_open = markup.strip_prefix('<').is_some_and(|rest| {
        rest.starts_with("!--")
            || rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '!') && !rest.contains('>')
    });
    is_gettext_prefix
        || is_json_prefix
        || is_tag_open
        || markup.is_empty()
        || split_root_tag(markup).is_some_and(|(_, rest)| rest.is_empty())
        || head.parse::<u64>().is_ok()
        || has_webvtt_header(head) && !is_webvtt(head)
}
