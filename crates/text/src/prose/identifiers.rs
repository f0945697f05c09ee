//! Finds the words that name something for a program: files, paths, flags, identifiers, date patterns, hashtags,
//! mentions and code spans. It uses no regular expression, since it runs on all text.

use std::iter;
use std::ops::Range;

use super::script::{has_letters, is_combining, is_unspaced, is_word_character};

/// The extensions that do not have two to four characters.
const OTHER_EXTENSIONS: [&str; 17] = [
    "c",
    "h",
    "o",
    "7z",
    "class",
    "cmake",
    "config",
    "desktop",
    "gradle",
    "ipynb",
    "patch",
    "plist",
    "properties",
    "proto",
    "swift",
    "xhtml",
    "xliff",
];
const DELIMITERS: &str = "\"'`()[]{}<>,;!?|*";
const DATE_LETTERS: &str = "yYMmdDHhsSE";
const DATE_SEPARATORS: [char; 5] = ['-', '/', '.', ':', 'T'];
/// The bytes on each side of a token that decide whether it is prose.
const CONTEXT_BYTES: usize = 80;

/// Finds the tokens of `text` that are not prose, in order.
pub(super) fn find_identifiers(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut search_offset = 0;
    let tokens = iter::from_fn(move || {
        let start = search_offset + text[search_offset..].find(is_token_character)?;
        search_offset = text[start..].find(|c| !is_token_character(c)).map_or(text.len(), |length| start + length);
        Some(start..search_offset)
    });
    tokens.filter_map(|range| {
        let before = &text[text.ceil_char_boundary(range.start.saturating_sub(CONTEXT_BYTES))..range.start];
        let (rest, untrimmed) = (&text[range.start..], &text[range.clone()]);
        let token = untrimmed.trim_end_matches(['.', ':']);
        let after = &rest[token.len()..rest.floor_char_boundary(token.len() + CONTEXT_BYTES)];
        let length = measure_prefixed_name(before, rest, untrimmed).or_else(|| {
            let is_call = after.starts_with("()") && token.ends_with(is_name_character);
            let is_identifier = is_call
                || is_file_name(token)
                || is_path(before, token)
                || is_flag(before, token)
                || is_variable(token, after)
                || is_date_pattern(before, token, after);
            is_identifier.then_some(token.len() + if is_call { 2 } else { 0 })
        })?;
        Some(range.start..range.start + length)
    })
}

/// Korean attaches particles to a foreign word, and Chinese and Japanese put no space around it.
fn is_token_character(c: char) -> bool {
    match c.is_ascii() {
        true => c.is_ascii_graphic() && !DELIMITERS.contains(c),
        false => is_word_character(c) && !matches!(c, '\u{AC00}'..='\u{D7AF}'),
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Returns the length of the hashtag, the mention, the emoji code or the `:name` placeholder at the start of `text`.
fn measure_prefixed_name(before: &str, text: &str, token: &str) -> Option<usize> {
    if before.ends_with(|c: char| is_word_character(c) || ")]}>".contains(c)) && !text.starts_with('#') {
        return None;
    }
    let name = text.strip_prefix(['#', '@', ':'])?;
    let take_name = |is_part: fn(char) -> bool| &name[..name.find(|c| !is_part(c)).unwrap_or(name.len())];
    let name = match text.as_bytes()[0] {
        b'#' => take_name(|c| c.is_alphanumeric() || is_combining(c) || "_-".contains(c)),
        b'@' => token[1..].trim_end_matches(['.', ':']),
        _ => {
            let code = take_name(|c| is_name_character(c) || "+-".contains(c));
            if !code.is_empty() && name[code.len()..].starts_with(':') {
                return Some(code.len() + 2);
            }
            // After a script without spaces, a colon is punctuation.
            Some(take_name(is_name_character))
                .filter(|name| name.starts_with(|c: char| c.is_ascii_lowercase()) && !before.ends_with(is_unspaced))?
        }
    };
    let name = name.trim_end_matches('-');
    (has_letters(name) && !name.starts_with('-')).then_some(name.len() + 1)
}

/// Matches `water.csv`, `.gitignore` and `os.path.join`, but not `e.g`, `Ph.D`, `3.5mm` or `end.Next`.
fn is_file_name(token: &str) -> bool {
    let Some((stem, extension)) = token.rsplit_once('.') else { return false };
    let is_lowercase = extension.starts_with(|c: char| c.is_ascii_lowercase())
        && extension.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    if stem.is_empty() {
        return is_lowercase && extension.len() > 1;
    }
    let name = stem.rsplit('.').next().unwrap_or_default();
    let is_uppercase_name = extension.len() == 3 && name.len() > 2 && !token.contains(char::is_lowercase);
    let is_extension = is_lowercase && (2..=4).contains(&extension.len())
        || is_uppercase_name && extension.bytes().all(|byte| byte.is_ascii_uppercase())
        || OTHER_EXTENSIONS.contains(&extension);
    let is_qualified_name = is_lowercase && stem.contains('.') && token.split('.').all(|part| part.len() > 1);
    // A stem of one letter is an abbreviation such as `p.ex`, unless the extension has three letters.
    let is_stem = name.ends_with(|c: char| c.is_alphanumeric() || "_-/\\".contains(c))
        && (name.chars().nth(1).is_some() || extension.len() > 2);
    is_stem && is_extension || is_qualified_name
}

/// Matches `/usr/bin`, `~/notes`, `src/` and `a\b\c`, but not `and/or` or `$5 /month`.
fn is_path(before: &str, token: &str) -> bool {
    if !token.contains(['/', '\\']) || !has_letters(token) {
        return false;
    }
    let is_rate = before.trim_end().ends_with(|c: char| c.is_numeric() || "$€£%}".contains(c));
    let is_attached = before.ends_with(|c: char| !c.is_whitespace() && !"\"'([“„«‘".contains(c));
    match token.strip_prefix('/') {
        Some(rest) => rest.contains('/') || !is_rate && !is_attached,
        None => {
            ["./", "../", "~/", ".\\", "..\\", "\\\\"].iter().any(|prefix| token.starts_with(prefix))
                || token.ends_with('/') && token.matches('/').count() > 1
                || token.matches('\\').count() > 1 && !token.contains("\\n") && !token.contains("\\N")
        }
    }
}

/// Matches `--help`, `--jobs=2` and `-rf`, but not a dash before a word of prose.
fn is_flag(before: &str, token: &str) -> bool {
    let is_separate = before.is_empty() || before.ends_with(|c: char| c.is_whitespace() || "\"'([|“„«‘".contains(c));
    match token.strip_prefix("--") {
        Some(name) => name.starts_with(|c: char| c.is_ascii_lowercase()) && is_separate,
        None => token.strip_prefix('-').is_some_and(|name| {
            // A dash at the start of a sentence marks a speaker's turn.
            let starts_sentence = before.trim_end().chars().next_back().is_none_or(|c| ".!?…".contains(c));
            let is_short = name.len() == 1 || name.len() == 2 && !name.contains(char::is_uppercase);
            is_short && name.bytes().all(|byte| byte.is_ascii_alphabetic()) && is_separate && !starts_sentence
        }),
    }
}

/// Matches `snake_case`, `__init__`, `_id` and `camelCase`, but not `_emphasis_` or `iPhone`.
fn is_variable(token: &str, after: &str) -> bool {
    if !token.chars().all(|c| is_name_character(c) || "./:=-".contains(c)) {
        return false;
    }
    let name = token.trim_matches('_');
    let is_emphasis = || token.ends_with('_') || after.split(|c| !is_name_character(c)).any(|word| word.ends_with('_'));
    let is_private = token.starts_with('_') && name.starts_with(|c: char| c.is_ascii_lowercase()) && !is_emphasis();
    let is_special = token.len() == name.len() + 4 && token.starts_with("__") && token.ends_with("__");
    let tail = token.trim_start_matches(|c: char| c.is_ascii_lowercase());
    let is_camel_case = token.len() - tail.len() > 1
        && matches!(tail.as_bytes(), [b'A'..=b'Z', b'A'..=b'Z' | b'a'..=b'z', ..])
        && tail.chars().all(is_name_character);
    has_letters(name) && (name.contains('_') || is_private || is_special || is_camel_case)
}

/// Matches `yyyy`, `dd/MM/yy`, `h:mm` and each part of `MMM d, yyyy`, but not `mm` or `mm/h`.
fn is_date_pattern(before: &str, token: &str, after: &str) -> bool {
    let is_separator = |c: char| !is_token_character(c);
    let is_unambiguous = |token: &str| classify_date_pattern(token.trim_end_matches('.')) == Some(true);
    classify_date_pattern(token).is_some_and(|is_certain| {
        is_certain
            || before.trim_end_matches(is_separator).rsplit(is_separator).next().is_some_and(is_unambiguous)
            || after.trim_start_matches(is_separator).split(is_separator).next().is_some_and(is_unambiguous)
    })
}

/// Returns `None` if `token` is no date pattern, and otherwise whether it cannot be anything else.
fn classify_date_pattern(token: &str) -> Option<bool> {
    if token.is_empty() || !token.chars().all(|c| DATE_LETTERS.contains(c) || DATE_SEPARATORS.contains(&c)) {
        return None;
    }
    let runs = token.as_bytes().chunk_by(u8::eq);
    let fields: Vec<_> = runs.filter(|run| DATE_LETTERS.contains(char::from(run[0]))).collect();
    let has_separator = token.contains(DATE_SEPARATORS);
    let long_count = fields.iter().filter(|field| field.len() > 1).count();
    let has_name = fields.iter().any(|field| {
        matches!(*field, b"yyyy" | b"YYYY" | b"MMM" | b"MMMM" | b"EEE" | b"EEEE" | b"ddd" | b"dddd")
            && (fields.len() == 1 || has_separator || long_count == fields.len())
    });
    let is_compound = match has_separator {
        true => long_count > 1 || long_count == 1 && fields.len() > 1 && (fields.len() > 2 || token.contains(':')),
        false => long_count > 2,
    };
    (has_name || is_compound || fields.len() == 1 && !has_separator).then_some(has_name || is_compound)
}

/// Finds the code spans of `text`: runs of backticks of equal length on one line, with the text between them. A
/// backtick directly after a word opens none, since it stands for an apostrophe.
pub(super) fn find_code_spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (mut search_offset, mut opening) = (0, None::<Range<usize>>);
    iter::from_fn(move || {
        loop {
            let start = search_offset + text[search_offset..].find(['`', '\n'])?;
            let run = start..text.len() - text[start..].trim_start_matches('`').len();
            search_offset = run.end.max(start + 1);
            if let Some(opening) = opening.take_if(|opening| opening.len() == run.len()) {
                return Some(opening.start..run.end);
            }
            if run.is_empty() {
                opening = None;
            } else if opening.is_none() && !text[..start].ends_with(is_word_character) {
                opening = Some(run);
            }
        }
    })
}
