//! Front matter, of which only titles and descriptions are translated.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tolka_text::Passage;
use toml_parser::lexer::TokenKind;
use toml_parser::{ParseError, Source};

use crate::formats::strings::is_text;
use crate::formats::yaml::add_selected_values;
use crate::splice::{Splice, Syntax};
use crate::storage::PassageStore;

/// Distinguishes YAML front matter from a thematic break: it is empty, or starts with a key after any comments.
static YAML_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\A(?:[ \t]*(?:#.*)?\r?\n)*(?:\z|[ \t]*(?:\{|[^ \t\n:*>#`\[-][^\n:]*:(?:[ \t\r\n]|\z)))"#)
        .expect("the pattern is valid")
});

/// Adds the records of the front matter, and returns the offset at which the body starts.
pub(super) fn add_front_matter(storage: &mut PassageStore, source: &str) -> usize {
    let text = source.trim_start_matches('\u{FEFF}');
    let (start_offset, mut lines) = (source.len() - text.len(), text.split_inclusive('\n'));
    let first_line = lines.next().unwrap_or_default();
    let closing_fences: &[&str] = match first_line.trim_ascii_end() {
        "---" => &["---", "..."],
        "+++" => &["+++"],
        // Hugo also accepts a JSON object, which is read as YAML.
        "{" if text[first_line.len()..].trim_ascii_start().starts_with('"') => &["}"],
        _ => return start_offset,
    };
    let mut content = start_offset + first_line.len()..start_offset + first_line.len();
    let closing_line = lines.find(|line| {
        let is_fence = closing_fences.contains(&line.trim_ascii_end());
        content.end += if is_fence { 0 } else { line.len() };
        is_fence
    });
    let Some(closing_line) = closing_line else { return start_offset };
    let end_offset = content.end + closing_line.len();
    match closing_fences[0] {
        "+++" => add_toml_values(storage, source, content),
        "---" if !YAML_START.is_match(&source[content.clone()]) => return start_offset,
        // Front matter that is not valid YAML, such as a template, is copied.
        "---" => drop(add_selected_values(storage, source, content, is_translated)),
        _ => drop(add_selected_values(storage, source, start_offset..end_offset, is_translated)),
    }
    end_offset
}

/// Matches keys such as `title`, `linkTitle`, `subtitle` and `og_description`.
fn is_translated(key: &str, value: &str) -> bool {
    let key = key.to_ascii_lowercase();
    (key.ends_with("title") || key.ends_with("description")) && is_text(value)
}

fn add_toml_values(storage: &mut PassageStore, source: &str, range: Range<usize>) {
    let toml = Source::new(&source[range.clone()]);
    let (mut key, mut is_value) = ("", false);
    for token in toml.lex().filter(|token| token.kind() != TokenKind::Whitespace) {
        let token_range = range.start + token.span().start()..range.start + token.span().end();
        let text = source.get(token_range.clone()).unwrap_or_default();
        if let Some(raw) = toml.get(token).filter(|_| is_value && text.starts_with(['"', '\''])) {
            let (mut value, mut error) = (String::new(), None::<ParseError>);
            let _ = raw.decode_scalar(&mut value, &mut error);
            if error.is_none() && is_translated(key, &value) {
                let syntax = TomlString { is_literal: text.starts_with('\'') };
                storage.add_passage(&Passage::from_text(value), token_range, &syntax);
            }
        }
        is_value = token.kind() == TokenKind::Equals;
        if !is_value {
            key = text.trim_matches(['"', '\'']);
        }
    }
}

#[derive(Serialize, Deserialize)]
struct TomlString {
    is_literal: bool,
}

impl Syntax for TomlString {
    fn write(&self, splice: &Splice<'_>) -> String {
        let text = &splice.translation().text;
        if self.is_literal && !text.contains(|c: char| c == '\'' || c.is_control()) {
            return format!("'{text}'");
        }
        // A JSON string is a basic string of TOML, except that it may contain U+007F.
        serde_json::Value::from(text.as_str()).to_string().replace('\u{7F}', "\\u007F")
    }
}
