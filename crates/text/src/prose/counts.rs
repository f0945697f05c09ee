//! Selects the number that the model reads for a placeholder that is a count.
//!
//! A model takes `X1` for a name, and translates `Delete X1 photos` as if it were `Delete the photos X1`.

use super::find_printf_directives;

const SINGULAR_SAMPLES: [&str; 1] = ["1"];
/// A model neither spells these numbers out nor groups their digits.
const PLURAL_SAMPLES: [&str; 3] = ["25", "37", "48"];
const COUNT_NAMES: [&str; 5] = ["count", "n", "num", "number", "total"];
const PLURAL_WORDS: [&str; 7] = ["are", "children", "have", "men", "people", "were", "women"];
const MODIFIERS: [&str; 7] = ["active", "additional", "more", "new", "open", "other", "unread"];
/// The noun of a count is among this many words after it.
const MAX_PHRASE_WORDS: usize = 3;

/// Returns the numbers that can replace `span`, which the English `following_text` follows. There are none unless the
/// span is a count and its grammatical number is clear.
pub(super) fn list_count_samples(span: &str, following_text: &str) -> &'static [&'static str] {
    let Some(phrase) = following_text.strip_prefix(' ').filter(|_| is_count(span)) else { return &[] };
    let words =
        phrase.split(' ').take(MAX_PHRASE_WORDS).map(|word| word.trim_end_matches(['.', ',', ':', '!', '?', ')']));
    let words = words.take_while(|word| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase()));
    let mut words = words.skip_while(|word| MODIFIERS.contains(word) || word.ends_with("ed"));
    match words.next() {
        Some(word) if is_plural(word) => &PLURAL_SAMPLES,
        // In `%d file contains` and `%d file names`, the next word may be a verb or the noun.
        Some(word) if word.len() > 2 && !words.any(is_plural) => &SINGULAR_SAMPLES,
        _ => &[],
    }
}

fn is_count(span: &str) -> bool {
    let name = span.trim_matches(['%', '$', '{', '}', ' ']);
    let is_integer = || find_printf_directives(span).next() == Some(0..span.len());
    span.ends_with(['d', 'i', 'u']) && is_integer()
        || span.ends_with('}') && (COUNT_NAMES.contains(&name) || name.ends_with("Count") || name.ends_with("_count"))
}

fn is_plural(word: &str) -> bool {
    let is_singular = ["ss", "us", "is"].iter().any(|suffix| word.ends_with(suffix)) || matches!(word, "has" | "was");
    PLURAL_WORDS.contains(&word) || word.ends_with('s') && !is_singular
}
