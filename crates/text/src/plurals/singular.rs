//! Rewrites a singular that spells out its number, for a target form that also covers 0 or 21.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::prose::PRINTF_DIRECTIVE;

/// Longer forms are not compared.
const MAX_FORM_BYTES: usize = 2048;
/// The words after the number in the singular and in the plural must share a prefix of this length.
const MIN_STEM_LENGTH: usize = 2;

static PLACEHOLDERS: LazyLock<Regex> = LazyLock::new(|| {
    let others = r"<xliff:g[^<>]*>[^<>]*</xliff:g>|\{\{[^{}]*\}\}|[%$]?\{[^{}]*\}|%L?n";
    Regex::new(&format!("%%|{PRINTF_DIRECTIVE}|{others}")).expect("the pattern is valid")
});
static NUMBER_WORDS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i-u)(?:^|[ "'>(\[])(one|an?|1)(?: |</)"#).expect("the pattern is valid"));

/// Returns the range of the word in `singular` that means 1, and the placeholder that `plural` has in its position.
///
/// Replacing one with the other turns `One file` into `%d file`, whose translation has a singular noun and is also right
/// for 0 in French and for 21 in Russian. The result is `None` unless exactly one word fits.
pub fn find_count_substitution<'a>(singular: &str, plural: &'a str) -> Option<(Range<usize>, &'a str)> {
    if singular.len().max(plural.len()) > MAX_FORM_BYTES {
        return None;
    }
    let [shared, mut expected] = [singular, plural].map(|text| Vec::from_iter(PLACEHOLDERS.find_iter(text)));
    let index = shared.iter().zip(&expected).take_while(|(left, right)| left.as_str() == right.as_str()).count();
    let count = (index < expected.len()).then(|| expected.remove(index))?;
    if !shared.iter().map(|matched| matched.as_str()).eq(expected.iter().map(|matched| matched.as_str())) {
        return None;
    }
    let stem = find_next_stem(&plural[count.end()..])?;
    let mut words = NUMBER_WORDS.captures_iter(singular).filter_map(|captures| captures.get(1)).filter(|word| {
        shared.partition_point(|placeholder| placeholder.start() < word.start()) == index
            && find_next_stem(&singular[word.end()..]).is_some_and(|other| other == stem)
    });
    let word = words.next()?;
    words.next().is_none().then(|| (word.range(), &plural[count.range()]))
}

/// The lowercase prefix of the first word of `text` outside tags.
fn find_next_stem(text: &str) -> Option<String> {
    let mut texts = text.split(['<', '>']).step_by(2);
    let word = texts.find_map(|text| text.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty()))?;
    Some(word.to_lowercase().chars().take(MIN_STEM_LENGTH).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn count_replaces_only_the_number_of_the_counted_noun() {
        let cases = [
            ("One file in %s", "%d files in %s", Some("%d file in %s")),
            ("%1$s sent a <b>file</b>", "%1$s sent %2$d <b>files</b>", Some("%1$s sent %2$d <b>file</b>")),
            ("A user has an item", "A user has {{count}} items", Some("A user has {{count}} item")),
            ("There is <b>1</b> person", "There are <b>%{n}</b> people", Some("There is <b>%{n}</b> person")),
            ("Last week", "%d weeks ago", None),
            ("a few seconds", "%d seconds", None),
            ("A file replaces a file", "A file replaces %d files", None),
            ("%s: one file", "%d files: %s", None),
            ("%d file", "%d files", None),
        ];
        for (singular, plural, expected) in cases {
            let actual = find_count_substitution(singular, plural)
                .map(|(range, count)| [&singular[..range.start], count, &singular[range.end..]].concat());
            assert_eq!(actual.as_deref(), expected, "{singular}");
        }
    }
}
