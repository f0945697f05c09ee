//! Tells expressions from statements. Each function takes the code between the delimiters, and a doubtful tag is a
//! statement, which never moves.

use super::TemplateKind;
use crate::formats::html::element_types::is_in_list;

/// The keywords of control flow and inclusion in Go templates, Handlebars, Ruby, JavaScript and PHP.
const STATEMENT_KEYWORDS: &str = "block break case catch continue default define do each elif else elseif elsif end \
    endfor endforeach endif endswitch endwhile exit for foreach if include include_once range require require_once \
    return switch template try unless when while with";
/// The tags of Django and Liquid that output a short value.
const OUTPUT_TAGS: &str = "cycle echo firstof link now post_url static t templatetag trans translate url widthratio";
/// Prefixes of the names of JSP tags that output a short value.
const OUTPUT_ACTIONS: [&str; 7] = ["out", "message", "format", "write", "property", "getProperty", "url"];

/// `code` without white space and the characters that control its trimming.
fn trim_code(code: &str) -> &str {
    code.trim_matches(|c: char| c.is_ascii_whitespace() || "-~+".contains(c))
}

/// Splits `code` into its leading identifier and the rest.
pub(super) fn split_keyword(code: &str) -> (&str, &str) {
    let code = trim_code(code);
    code.split_at(code.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(code.len()))
}

fn has_control_flow(code: &str) -> bool {
    let (code, (keyword, rest)) = (trim_code(code), split_keyword(code));
    is_in_list(keyword, STATEMENT_KEYWORDS) && !rest.starts_with('.')
        || code.starts_with('}')
        || code.ends_with(['{', '|', ':'])
        || code.ends_with(" do")
        || code.contains(":=")
}

fn select_kind(is_expression: bool) -> TemplateKind {
    if is_expression { TemplateKind::Expression } else { TemplateKind::Statement }
}

/// `{{ code }}`.
pub(super) fn classify_mustache(code: &str) -> TemplateKind {
    select_kind(!trim_code(code).starts_with(['#', '/', '^', '>', '<']) && !has_control_flow(code))
}

/// `{% code %}`.
pub(super) fn classify_jinja(code: &str) -> TemplateKind {
    let (keyword, arguments) = split_keyword(code);
    // Jinja's `trans` opens a block, and Django's takes a string.
    let opens_block = keyword == "trans" && !arguments.trim_start().starts_with(['"', '\'']);
    select_kind(is_in_list(keyword, OUTPUT_TAGS) && !opens_block && !arguments.contains(" as "))
}

/// `<% code %>`.
pub(super) fn classify_erb(code: &str) -> TemplateKind {
    match code.split_at_checked(1) {
        Some(("#", _)) => TemplateKind::Standalone,
        Some(("=" | ":", code)) => select_kind(!has_control_flow(code)),
        // This outputs a value in EJS, and trims white space in ERB.
        Some(("-", code)) => select_kind(!has_control_flow(code) && !code.contains('=')),
        _ => TemplateKind::Statement,
    }
}

/// `<?php code ?>`. A single call is an expression, since functions such as `the_title` print their result.
pub(super) fn classify_php(code: &str) -> TemplateKind {
    let (keyword, rest) = split_keyword(code);
    let is_output = is_in_list(keyword, "echo print") || !keyword.is_empty() && rest.trim_start().starts_with('(');
    let is_single = !rest.trim_end_matches(';').contains(';');
    select_kind(is_output && is_single && !has_control_flow(code))
}

/// `<prefix:code>` in JSP.
pub(super) fn classify_action(code: &str) -> TemplateKind {
    select_kind(code.ends_with('/') && OUTPUT_ACTIONS.iter().any(|name| code.starts_with(name)))
}
