//! Finds the extent of each template tag. An opening delimiter without a matching closing one is text.

use std::sync::LazyLock;

use regex::Regex;

use super::TemplateKind::{self, Expression, Standalone, Statement};
use super::TemplateTag;
use super::classify::{classify_action, classify_erb, classify_jinja, classify_mustache, classify_php, split_keyword};
use crate::formats::html::element_types::is_in_list;
use crate::signatures::skip_front_matter;

/// A tag has at most this many opening brackets, nested at most this deep. Every opening delimiter has a bracket, so
/// these limits bound how often a byte is scanned.
const MAX_BRACKETS: usize = 256;
const MAX_BRACKET_DEPTH: usize = 16;
/// The maximum length of a conditional suffix, such as a plural `s`.
const MAX_SUFFIX_BYTES: usize = 3;
/// The blocks of Jinja, Django and Liquid whose content is not text of the page.
const VERBATIM_BLOCKS: &str = "comment doc highlight javascript schema style stylesheet";
/// The tags of Smarty and Svelte that start with one brace.
const SINGLE_BRACE_KEYWORDS: &str = "assign await block capture catch each else elseif extends foreach foreachelse \
    if include key literal section then";
/// The directives of Razor that extend to the end of their line.
const LINE_DIRECTIVES: &str = "addTagHelper inherits inject layout model namespace page using";

/// Matches in a template of Blade, Razor or Angular. Elsewhere, `@` is text.
static AT_DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    let keywords = "can|defer|extends|for|foreach|forelse|if|include|isset|section|switch|unless|yield";
    Regex::new(&format!(r"(?m)(?:^|[\s>])@(?:(?:{keywords}) ?\(|\{{|(?:csrf|endauth|endguest|endphp)\s)|^@model "))
        .expect("the pattern is valid")
});

/// How the closing delimiter of a tag is found.
#[derive(Clone, Copy)]
enum Content {
    /// It is the first one.
    Text,
    /// It is the first one outside strings and brackets.
    Code,
    /// It is the end of a comment, after which the braces follow.
    GoComment,
    /// It is the first one outside PHP's strings and block comments, and is optional.
    Php,
}

type Classifier = fn(&str) -> TemplateKind;

/// The opening and closing delimiters of each type of tag. The first that matches applies.
const DELIMITERS: [(&str, &str, Content, Classifier); 29] = [
    ("{{!--", "--}}", Content::Text, |_| Standalone),
    ("{{--", "--}}", Content::Text, |_| Standalone),
    ("{{!", "}}", Content::Text, |_| Standalone),
    ("{{/*", "*/", Content::GoComment, |_| Standalone),
    ("{{- /*", "*/", Content::GoComment, |_| Standalone),
    ("{{", "}}", Content::Code, classify_mustache),
    ("{%", "%}", Content::Code, classify_jinja),
    ("{#", "#}", Content::Text, |_| Standalone),
    ("{*", "*}", Content::Text, |_| Standalone),
    ("{!!", "!!}", Content::Code, |_| Expression),
    ("{$", "}", Content::Code, |_| Expression),
    ("${", "}", Content::Code, |_| Expression),
    ("#{", "}", Content::Code, |_| Expression),
    ("[[${", "}]]", Content::Code, |_| Expression),
    ("[[#{", "}]]", Content::Code, |_| Expression),
    ("[(${", "})]", Content::Code, |_| Expression),
    ("[%", "%]", Content::Text, |_| Statement),
    ("<%--", "--%>", Content::Text, |_| Standalone),
    ("<%", "%>", Content::Text, classify_erb),
    ("<?php", "?>", Content::Php, classify_php),
    ("<?PHP", "?>", Content::Php, classify_php),
    ("<?=", "?>", Content::Php, |_| Expression),
    ("<? ", "?>", Content::Text, classify_php),
    ("<?\n", "?>", Content::Text, classify_php),
    ("<#--", "-->", Content::Text, |_| Standalone),
    ("<#", ">", Content::Code, |_| Statement),
    ("</#", ">", Content::Code, |_| Statement),
    ("<@", ">", Content::Code, |_| Statement),
    ("</@", ">", Content::Code, |_| Statement),
];

/// The length and the kind of a tag.
type TagMatch = Option<(usize, TemplateKind)>;

#[derive(Default)]
struct Scanner<'a> {
    is_jsp: bool,
    has_at_directives: bool,
    /// The number of open braces that are text.
    text_brace_depth: usize,
    /// Whether a directive has opened a block with a brace.
    has_brace_blocks: bool,
    /// The names of the verbatim blocks that have no further end tag.
    unclosed_blocks: Vec<&'a str>,
}

/// The template tags of `source` from `start_offset` on. Front matter is a statement.
pub(super) fn find_tags(source: &str, start_offset: usize) -> Vec<TemplateTag> {
    let (fragment, mut tags, mut offset) = (&source[start_offset..], Vec::new(), start_offset);
    let mut scanner = Scanner {
        is_jsp: ["<%@", "<jsp:", "<c:"].iter().any(|signature| fragment.contains(signature)),
        has_at_directives: fragment.contains('@') && AT_DIRECTIVE.is_match(fragment),
        ..Scanner::default()
    };
    let page = source.trim_start_matches('\u{FEFF}');
    if let Some(body) = (start_offset == 0).then_some(page).and_then(skip_front_matter) {
        offset = source.len() - body.len();
        tags.push(TemplateTag { range: source.len() - page.len()..offset, kind: Statement });
    }
    while let Some(distance) = source.as_bytes()[offset..].iter().position(|byte| b"{}<$#[@".contains(byte)) {
        let (before, rest) = source.split_at(offset + distance);
        let matched = scanner.match_tag(before, rest);
        offset = before.len() + matched.map_or(1, |(length, _)| length);
        if let Some((_, kind)) = matched {
            tags.push(TemplateTag { range: before.len()..offset, kind });
            merge_conditional_suffix(source, &mut tags);
        }
    }
    tags.shrink_to_fit();
    tags
}

impl<'a> Scanner<'a> {
    /// Matches the tag at the start of `rest`, which follows `before`.
    fn match_tag(&mut self, before: &str, rest: &'a str) -> TagMatch {
        let matched = match rest.as_bytes() {
            [b'<', b'a'..=b'z' | b'A'..=b'Z', ..] | [b'<', b'/', b'a'..=b'z' | b'A'..=b'Z', ..] => {
                return self.is_jsp.then_some(rest).and_then(match_action);
            }
            [b'@', ..] if self.has_at_directives && !before.ends_with(char::is_alphanumeric) => {
                self.match_directive(rest)
            }
            [b'}', ..] if self.has_brace_blocks && self.text_brace_depth == 0 => Some(match_block_end(rest)),
            [b'{', b'%', ..] => match_delimited(rest).map(|matched| self.extend_verbatim_block(rest, matched)),
            _ => match_single_brace(rest).or_else(|| match_delimited(rest)),
        };
        match (matched, rest.as_bytes()[0]) {
            (None, b'{') => self.text_brace_depth += 1,
            (None, b'}') => self.text_brace_depth = self.text_brace_depth.saturating_sub(1),
            _ => {}
        }
        matched
    }

    /// Extends a tag such as `{% comment %}` at the start of `rest` to the end of its block.
    fn extend_verbatim_block(&mut self, rest: &'a str, (length, kind): (usize, TemplateKind)) -> (usize, TemplateKind) {
        let (name, arguments) = split_keyword(&rest["{%".len()..length]);
        // A block such as `bodyclass` fills an attribute of the parent template.
        let is_class_name = ["class", "classes"].iter().any(|suffix| split_keyword(arguments).0.ends_with(suffix));
        let is_verbatim = is_in_list(name, VERBATIM_BLOCKS) || name == "block" && is_class_name;
        if !is_verbatim || self.unclosed_blocks.contains(&name) {
            return (length, kind);
        }
        let is_end_tag = |code: &str| {
            code.trim_start_matches(['-', '+', ' ']).strip_prefix("end").is_some_and(|code| code.starts_with(name))
        };
        let mut code_offsets = rest[length..].match_indices("{%").map(|(offset, _)| length + offset + "{%".len());
        let code_offset = code_offsets.find(|&offset| is_end_tag(&rest[offset..]));
        let end = code_offset.and_then(|offset| Some(offset + rest[offset..].find("%}")? + "%}".len()));
        self.unclosed_blocks.extend(end.is_none().then_some(name));
        (end.unwrap_or(length), Statement)
    }

    /// Matches a directive or an expression of Blade, Razor or Angular.
    fn match_directive(&mut self, rest: &str) -> TagMatch {
        let match_enclosed = |opener: &str, closer, content, kind| {
            Some((opener.len() + find_end(rest.strip_prefix(opener)?, opener, closer, content)?, kind))
        };
        let enclosed = match_enclosed("@*", "*@", Content::Text, Standalone)
            .or_else(|| match_enclosed("@php\n", "@endphp", Content::Text, Statement))
            .or_else(|| match_enclosed("@php\r", "@endphp", Content::Text, Statement))
            .or_else(|| match_enclosed("@php ", "@endphp", Content::Text, Statement))
            .or_else(|| match_enclosed("@{", "}", Content::Code, Statement))
            .or_else(|| match_enclosed("@(", ")", Content::Code, Expression));
        if enclosed.is_some() || !rest[1..].starts_with(|c: char| c.is_ascii_alphabetic()) {
            return enclosed;
        }
        let is_name_character = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
        let name = rest[1..].split(|c| !is_name_character(c)).next()?.trim_end_matches('.');
        let mut tail = &rest[1 + name.len()..];
        // Vue abbreviates the attribute `v-on:click` to `@click`.
        if tail.trim_start_matches(|c| is_name_character(c) || "-:".contains(c)).starts_with('=') {
            return None;
        }
        if name.contains('.') || name.starts_with(char::is_uppercase) {
            return Some((rest.len() - skip_arguments(tail).unwrap_or(tail).len(), Expression));
        }
        if is_in_list(name, LINE_DIRECTIVES) && !tail.trim_start_matches(' ').starts_with('(') {
            return Some((rest.find('\n').unwrap_or(rest.len()), Statement));
        }
        let opens_block;
        (tail, opens_block) = skip_block_header(tail);
        self.has_brace_blocks |= opens_block;
        Some((rest.len() - tail.len(), Statement))
    }
}

/// The text after the parenthesized arguments at the start of `text`.
fn skip_arguments(text: &str) -> Option<&str> {
    let arguments = text.strip_prefix('(')?;
    Some(&arguments[find_end(arguments, "(", ")", Content::Code)?..])
}

/// Skips the optional `if`, arguments and opening brace after a keyword, and returns whether there is such a brace.
fn skip_block_header(text: &str) -> (&str, bool) {
    let arguments = text.strip_prefix(" if").unwrap_or(text).trim_start_matches(' ');
    let text = skip_arguments(arguments).unwrap_or(text);
    let block = text.trim_ascii_start().strip_prefix('{').filter(|block| !block.starts_with(['{', '!']));
    (block.unwrap_or(text), block.is_some())
}

/// Matches the brace that closes the block of a directive, with Razor's `else` after it.
fn match_block_end(rest: &str) -> (usize, TemplateKind) {
    match rest[1..].trim_ascii_start().strip_prefix("else").map(skip_block_header) {
        Some((tail, true)) => (rest.len() - tail.len(), Statement),
        _ => (1, Statement),
    }
}

fn match_delimited(rest: &str) -> TagMatch {
    DELIMITERS.iter().find_map(|&(opener, closer, content, classify)| {
        let code = rest.strip_prefix(opener)?;
        let code = &code[..find_end(code, opener, closer, content)?];
        Some((opener.len() + code.len(), classify(code.strip_suffix(closer).unwrap_or(code))))
    })
}

/// Matches a statement of Smarty or Svelte, such as `{if $a}`, `{#each items as item}` or `{/if}`.
fn match_single_brace(rest: &str) -> TagMatch {
    let code = rest.strip_prefix('{')?;
    let name = code.strip_prefix(['#', '/', ':']).unwrap_or(code);
    let (keyword, arguments) = name.split_at(name.find(|c: char| !c.is_ascii_lowercase())?);
    // A placeholder may have the name of a keyword, as in `{key}`.
    let is_complete = name.len() < code.len() || keyword.ends_with("else");
    let is_statement = arguments.starts_with(' ') || is_complete && arguments.starts_with('}');
    (is_statement && is_in_list(keyword, SINGLE_BRACE_KEYWORDS)).then_some(())?;
    Some((1 + find_end(code, "{", "}", Content::Code)?, Statement))
}

/// Matches a tag of a JSP library, such as `<c:out value="${name}"/>`, which may be inside an attribute value.
fn match_action(rest: &str) -> TagMatch {
    let name = rest[1..].trim_start_matches('/');
    let code = name.trim_start_matches(|c: char| c.is_ascii_alphanumeric()).strip_prefix(':')?;
    let length = find_end(code, "<", ">", Content::Code)?;
    Some((rest.len() - code.len() + length, classify_action(&code[..length - 1])))
}

/// The offset after the `closer` that ends the tag whose content starts `code`.
fn find_end(code: &str, opener: &str, closer: &str, content: Content) -> Option<usize> {
    let find_first = || {
        let window = &code[..code.find(opener).unwrap_or(code.len())];
        Some(window.find(closer).filter(|_| !code.starts_with("</"))? + closer.len())
    };
    let end = match content {
        Content::Text => find_first()?,
        Content::Code => find_code_end(code, closer, true)
            .or_else(|| find_code_end(code, closer, false))
            .or_else(|| (closer == "%}" && !code.starts_with('<')).then(find_first).flatten())?,
        Content::GoComment => {
            code.len() - code[find_first()?..].trim_start_matches([' ', '-']).strip_prefix("}}")?.len()
        }
        Content::Php => return Some(find_php_end(code)),
    };
    // The delimiters also occur in JavaScript and CSS, where they must not hide the end of the element.
    let leaves_element = |(start_tag, end_tag)| {
        code[..end].split_once::<&str>(end_tag).is_some_and(|(before, _)| !before.contains::<&str>(start_tag))
    };
    (![("<script", "</script"), ("<style", "</style")].into_iter().any(leaves_element)).then_some(end)
}

/// The offset after the first `closer` that is outside brackets, and outside strings if `skips_strings` is set.
///
/// An end tag outside a string shows that the opening delimiter was text, as in `<code>{{</code>`.
fn find_code_end(code: &str, closer: &str, skips_strings: bool) -> Option<usize> {
    let (mut quote, mut is_escaped, mut depth, mut bracket_count) = (None, false, 0_usize, 0);
    for (offset, byte) in code.bytes().enumerate() {
        let rest = &code.as_bytes()[offset..];
        bracket_count += usize::from(b"{(<".contains(&byte));
        match (quote, byte) {
            _ if bracket_count > MAX_BRACKETS || depth > MAX_BRACKET_DEPTH => return None,
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), b'\\') => is_escaped = true,
            (Some(_), _) => quote = quote.filter(|&quote| quote != byte),
            _ if depth == 0 && rest.starts_with(closer.as_bytes()) => return Some(offset + closer.len()),
            (_, b'"' | b'\'' | b'`') if skips_strings => quote = Some(byte),
            (_, b'{' | b'(') => depth += 1,
            (_, b'}' | b')') => depth = depth.checked_sub(1)?,
            _ if rest.starts_with(b"</") => return None,
            _ => {}
        }
    }
    None
}

/// The offset after the `?>` that ends the PHP `code`, or its length if there is none.
fn find_php_end(code: &str) -> usize {
    let mut rest = code;
    while let Some(offset) = rest.find(['?', '"', '\'', '/', '#', '<']) {
        rest = &rest[offset..];
        let skip_past = |start: usize, closer: &str| rest[start..].split_once(closer).map_or("", |(_, rest)| rest);
        rest = match rest.as_bytes() {
            [b'?', b'>', ..] => return code.len() - rest.len() + "?>".len(),
            [b'/', b'*', ..] => skip_past(2, "*/"),
            [b'/', b'/', ..] | [b'#', ..] => {
                let is_end = |&(offset, text): &(usize, &str)| text == "\n" || rest[offset..].starts_with("?>");
                rest.match_indices(['\n', '?']).find(is_end).map_or("", |(offset, _)| &rest[offset..])
            }
            [b'<', b'<', b'<', ..] => {
                let label = rest[3..].trim_start_matches([' ', '"', '\'']);
                let (name, body) = label.split_at(label.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(0));
                body.split_once(name).map_or("", |(_, rest)| rest)
            }
            &[quote @ (b'"' | b'\''), ..] => {
                let mut is_escaped = false;
                let length = rest[1..].bytes().position(|byte| {
                    let is_end = byte == quote && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    is_end
                });
                length.map_or("", |length| &rest[length + 2..])
            }
            _ => &rest[1..],
        };
    }
    code.len()
}

/// If the last of `tags` ends a conditional suffix, as in `item{% if many %}s{% endif %}`, merges its tags into one,
/// so that the sentence stays whole.
fn merge_conditional_suffix(source: &str, tags: &mut Vec<TemplateTag>) {
    let get_keyword = |tag: &TemplateTag| {
        let code = if tag.kind == Statement { &source[tag.range.clone()] } else { "" };
        code.split(|c: char| !c.is_ascii_alphabetic() && c != '/')
            .find(|word| !matches!(*word, "" | "php"))
            .unwrap_or_default()
    };
    let is_suffix = |pair: &[TemplateTag]| {
        let text = &source[pair[0].range.end..pair[1].range.start];
        text.len() <= MAX_SUFFIX_BYTES && text.chars().all(char::is_lowercase)
    };
    let [.., previous, last] = &tags[..] else { return };
    if !is_in_list(get_keyword(last), "end endif endunless /if /unless") {
        return;
    }
    let Some(first_index) = tags.len().checked_sub(2 + usize::from(get_keyword(previous) == "else")) else { return };
    let (first, end) = (&tags[first_index], last.range.end);
    if is_in_list(get_keyword(first), "if unless")
        && source[..first.range.start].ends_with(char::is_alphabetic)
        && tags[first_index..].windows(2).all(is_suffix)
    {
        tags.truncate(first_index + 1);
        tags[first_index] = TemplateTag { range: tags[first_index].range.start..end, kind: Standalone };
    }
}
