//! Distinguishes text from the other string values of a data file, such as URLs, identifiers and date patterns.

use std::sync::LazyLock;

use regex::Regex;
use tolka_text::{LanguageTag, has_letters};

/// Keys whose value, if it is one lowercase word, is read by a program. They are in lower case, without separators.
const TECHNICAL_KEYS: &str = "align alignment class classname color colour component dir direction encoding format href \
    icon id key kind lang language layout locale method mode path permalink position ref role route size slug src \
    style target template theme type uid variant";
/// Two-letter language codes that are more often English words.
const TWO_LETTER_WORDS: [&str; 14] =
    ["am", "an", "as", "be", "he", "hi", "in", "is", "it", "my", "no", "or", "so", "to"];
/// The symbols of date patterns in CLDR, Moment and .NET.
const DATE_SYMBOLS: &[u8] = b"AaDdEHhLMmQSsTtXxYyZz";

/// Matches a whole value that is not text.
static NON_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        // URLs and email addresses.
        r"(?:[A-Za-z][A-Za-z0-9+.-]*://|(?:mailto|tel|sms|data|urn|geo):|www\.)\S+",
        r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
        // Paths and media types.
        r"(?:~|\.\.?|#)?/[\w.:*-]\S*|[A-Za-z]:\\\S*|\\\\\S+|\*?\.[a-z0-9]+",
        r"[a-z0-9_.-]+(?:[/\\][a-z0-9_.-]+){2,}/?|[\w./\\@-]*\w\.[A-Za-z][A-Za-z0-9]+(?:[/?#]\S*)?",
        r"(?:application|audio|font|image|multipart|text|video)/[a-z0-9.+*-]+(?:; ?\w+=\S+)*",
        // Colors.
        r"#[0-9A-Fa-f]{3,8}|(?:rgba?|hsla?|oklch|var)\([^()]*\)",
        // Identifiers.
        r"[\w.:/-]*[A-Za-z0-9]_+[a-z0-9][\w.:/-]*|[A-Z0-9]+(?:_[A-Z0-9]+)+|_+[a-z]\w*",
        r"[A-Za-z]*[a-z][A-Z][A-Za-z]*|\w+(?:(?:\.|::?)\w+)+",
        // Locale codes with a script or a region.
        r"[a-z]{2,3}(?:[-_][A-Z][a-z]{3})?[-_](?:[A-Z]{2}|[0-9]{3})|[a-z]{2}[-_][A-Z][a-z]{3}",
        "true|false|null|undefined|ltr|rtl",
    ];
    Regex::new(&format!(
        r"(?-u:\A(?:{})\z)",
        alternatives.join("|").replace(r"\S", "[!-~]").replace("[^()]", "[ -'*-~]")
    ))
    .expect("the pattern is valid")
});

/// Whether `value` is text for a person to read. A single ordinary word is.
pub(crate) fn is_text(value: &str) -> bool {
    let value = value.trim();
    if !has_letters(value) {
        return false;
    }
    if !value.is_ascii() {
        return value.contains(char::is_whitespace) || !value.contains("://");
    }
    !(is_language_code(value) || is_alphanumeric_code(value) || is_date_pattern(value) || NON_TEXT.is_match(value))
}

/// Like [`is_text`], for the value of `key` in a mapping. `"icon": "home"` is not text, but `"icon": "Icon"` is.
pub(crate) fn is_text_at_key(key: &str, value: &str) -> bool {
    let is_keyword = value.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    let is_technical_key = || {
        let key = key.replace(['_', '-'], "").to_ascii_lowercase();
        key != value && TECHNICAL_KEYS.split(' ').any(|known| known == key)
    };
    !(is_keyword && is_technical_key()) && is_text(value)
}

fn is_language_code(value: &str) -> bool {
    let (language, region) = value.split_once('-').unwrap_or((value, ""));
    let is_pair = |subtag: &str| subtag.len() == 2 && subtag.bytes().all(|byte| byte.is_ascii_lowercase());
    is_pair(language)
        && (region.is_empty() || is_pair(region))
        && !TWO_LETTER_WORDS.contains(&language)
        && LanguageTag::parse(language).is_some_and(|tag| tag.add_likely_subtags().script().is_some())
}

/// Whether `value` is one token of letters and digits, such as a version, a dimension, a hash, a UUID or base64.
fn is_alphanumeric_code(value: &str) -> bool {
    let suffix = value.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_word = |word: &str| word.len() > 2 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_numbered_word = ["st", "nd", "rd", "th"].contains(&suffix) || suffix.strip_prefix('-').is_some_and(is_word);
    value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_.:-".contains(&byte))
        && (value.contains(|c: char| c.is_ascii_digit()) && !is_numbered_word || value.ends_with('='))
}

/// Whether `value` is a pattern such as `MMM d, yyyy`, `yyyyMMdd'T'HHmm` or `%d %b %Y`.
fn is_date_pattern(value: &str) -> bool {
    let is_symbol = |word: &str| {
        let runs = || word.as_bytes().chunk_by(|left, right| left == right);
        word.bytes().all(|byte| DATE_SYMBOLS.contains(&byte))
            && (runs().count() == 1 || runs().all(|run| run.len() > 1 || run == b"T"))
    };
    // Quoted literals are skipped, and so are the directives of strftime.
    let unquoted = value.split('\'').step_by(if value.matches('\'').count().is_multiple_of(2) { 2 } else { 1 });
    let words = unquoted.flat_map(|part| part.split(|c: char| !c.is_ascii_alphabetic() && c != '%'));
    let mut words = words.filter(|word| !word.is_empty());
    let is_directive = |word: &str| word.starts_with('%') && word.split('%').all(|name| name.len() <= 1);
    let has_field =
        words.clone().any(|word| is_directive(word) || word != "Do" && word.len() > 1) || words.clone().count() > 2;
    has_field && words.all(|word| is_symbol(word) || is_directive(word) || word == "Do")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machine_values_are_not_text() {
        let values = "https://example.com/a?b=c|mailto:a@example.com|a@example.com|/users/:id|./logo.png|img/logo.png|\
            C:\\Temp|assets/img/logo|*.txt|image/svg+xml|text/html; charset=utf-8|#ffaa00|#FFF|rgba(0, 0, 0, 0.5)|\
            snake_case|MAX_SIZE|camelCase|PascalCase|a.b.c|_blank|en|en-US|pt_BR|zh-Hant|en-gb|v1.2.3|12px|true|\
            123e4567-e89b-12d3-a456-426614174000|aGVsbG8gd29ybGQ=|yyyy-MM-dd|MMM d, yyyy|h:mm a|yyyyMMdd'T'HHmmss|\
            MMMM Do YYYY|M/d/y|%d %b %Y|%H:%M|42||https://example.com/é";
        assert_eq!(values.split('|').filter(|value| is_text(value)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn words_and_sentences_are_text() {
        let values = "Save|cancel|OK|SAVE|no|or|Add|mass|Do|Loading...|Done.|Name:|and/or|Yes/No|read-only|E-mail|\
            Sign-In|2-step|1st|e.g.|_Open|Save_As...x y|%d days|{count} items|Don't|It's 'a' day|保存|Größe|\
            See https://example.com|/ per month|faded|(optional)";
        assert_eq!(values.split('|').filter(|value| !is_text(value)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn technical_key_marks_only_a_keyword() {
        assert!(!is_text_at_key("icon", "arrow-left") && !is_text_at_key("class_name", "primary"));
        assert!(is_text_at_key("icon", "Icon") && is_text_at_key("type", "type") && is_text_at_key("label", "home"));
    }
}
