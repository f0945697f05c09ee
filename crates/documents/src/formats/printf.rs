//! Keeps a translation from adding directives to a format string.

use std::collections::HashMap;
use std::ops::Range;

use tolka_text::{Passage, find_printf_directives, has_icu_argument};

/// The highest argument number that is resolved, which bounds the memory for a string of many directives.
const MAX_ARGUMENT_NUMBER: usize = 256;

/// The syntax of the arguments in a format string.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DirectiveSyntax {
    /// `%s`, with `%%` as the escape.
    Percent,
    /// `{0}`, with `{{` and `}}` as the escapes.
    Brace,
}

impl DirectiveSyntax {
    /// Iterates over the directives of `text`, without the escapes. A malformed directive is included.
    pub fn find_directives(self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let sigils: &[char] = if self == Self::Percent { &['%'] } else { &['{', '}'] };
        let (mut standard_directives, mut end) = (find_printf_directives(text).peekable(), 0);
        text.match_indices(sigils).filter_map(move |(start, sigil)| {
            let rest = &text[start + 1..];
            if start < end {
                return None;
            }
            if rest.starts_with(sigil) {
                end = start + 2;
                return None;
            }
            end = match sigil {
                "%" => {
                    while standard_directives.next_if(|directive| directive.start < start).is_some() {}
                    // The next character identifies a directive such as `%{x}`. A space is a flag.
                    let unknown_end = start + 1 + find_unknown_directive_length(rest);
                    standard_directives.next_if(|directive| directive.start == start).map_or(unknown_end, |it| it.end)
                }
                "{" => start + 1 + find_field_length(rest).unwrap_or(0),
                _ => start + 1,
            };
            Some(start..end)
        })
    }

    /// Escapes each directive of `translation` that refers to no argument of `source`. Also returns whether the
    /// translation has every directive of the source.
    pub fn escape_stray_directives(self, source: &str, translation: &Passage) -> (Passage, bool) {
        // Each branch of an ICU message may repeat a directive, and its braces are not replacement fields.
        let has_branches = has_icu_argument(source);
        if has_branches && self == Self::Brace {
            return (translation.clone(), true);
        }
        let iter_directives = || self.find_directives(source).map(|range| &source[range]);
        let directives: Vec<_> = iter_directives().take(MAX_ARGUMENT_NUMBER).collect();
        let mut counts = HashMap::<&str, usize>::new();
        iter_directives().for_each(|directive| *counts.entry(directive).or_default() += 1);
        let (text, mut edits) = (&translation.text, Vec::new());
        for range in self.find_directives(text) {
            let directive = &text[range.clone()];
            let is_repeatable = has_branches || has_explicit_argument(directive);
            let key = find_numbered_argument(directive, &directives).unwrap_or(directive);
            match counts.get_mut(key).filter(|count| **count > 0 || is_repeatable) {
                Some(count) => *count = count.saturating_sub(1),
                None if self == Self::Percent => edits.push((range.start..range.start, "%")),
                None => edits.extend(
                    directive
                        .match_indices(['{', '}'])
                        .map(|(offset, brace)| (range.start + offset..range.start + offset, brace)),
                ),
            }
        }
        (translation.apply_edits(&edits).0, counts.values().all(|&count| count == 0))
    }
}

/// Whether `directive` has the name or the number of its argument, as `%1$s`, `%(name)s` and `{name}` do.
fn has_explicit_argument(directive: &str) -> bool {
    match directive.strip_prefix('{') {
        Some(field) => field.starts_with(|c: char| c.is_alphanumeric() || c == '_'),
        None => directive.contains(['$', '(']),
    }
}

/// Returns the unnumbered member of `source_directives` that `directive` refers to by number, as `%2$d` does to the `%d`
/// of `%s: %d`. A translation from a memory reorders arguments in this way.
fn find_numbered_argument<'a>(directive: &str, source_directives: &[&'a str]) -> Option<&'a str> {
    let get_directive = |index: usize| source_directives.get(index).copied();
    if let Some(field) = directive.strip_prefix('{') {
        let (index, format) = field.split_at(field.find(|c: char| !c.is_ascii_digit())?);
        return get_directive(index.parse().ok()?).filter(|other| other.strip_prefix('{') == Some(format));
    }
    let (number, format) = directive.strip_prefix('%')?.split_once('$')?;
    get_directive(number.parse::<usize>().ok()?.checked_sub(1)?).filter(|other| other.strip_prefix('%') == Some(format))
}

fn find_unknown_directive_length(after_sign: &str) -> usize {
    let flag_length = usize::from(after_sign.starts_with(' '));
    flag_length + after_sign[flag_length..].chars().next().filter(|&c| c != '%').map_or(0, char::len_utf8)
}

/// The length of a replacement field after its opening brace. Fields can nest once, as in `{0:{width}}`.
fn find_field_length(after_brace: &str) -> Option<usize> {
    let mut depth = 1;
    for (offset, brace) in after_brace.match_indices(['{', '}']).take(5) {
        depth += if brace == "{" { 1 } else { -1 };
        if depth == 0 {
            return Some(offset + 1);
        }
    }
    None
}
