//! The markers of a numbered list whose items are on one line, as in `1) The red door 2) The blue door`.

/// The languages that write ordinal numbers with a period, so that `1.` and `2.` may be part of a sentence.
const ORDINAL_PERIOD_LANGUAGES: [&str; 20] = [
    "bs", "cs", "da", "de", "et", "eu", "fi", "fo", "hr", "hu", "is", "lv", "nb", "nn", "no", "pl", "sk", "sl", "sr",
    "tr",
];

/// Whether `word` is a marker such as `1)`, `(2)`, `a)` or `3.` in `language`.
pub(super) fn is_list_marker(word: &str, language: &str) -> bool {
    compute_next_marker(word).is_some() && (word.ends_with(')') || !ORDINAL_PERIOD_LANGUAGES.contains(&language))
}

/// Returns the marker that follows `marker`, if that is one.
fn compute_next_marker(marker: &str) -> Option<String> {
    let label = marker.strip_prefix('(').unwrap_or(marker).strip_suffix([')', '.'])?.trim_end_matches('.');
    let next_label = match label.as_bytes() {
        [b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9'] => (label.parse::<u8>().ok()? + 1).to_string(),
        &[letter @ b'a'..=b'y'] if marker.ends_with(')') => char::from(letter + 1).into(),
        _ => return None,
    };
    Some(marker.replace(label, &next_label))
}

/// Returns the offset at which the text before the next list item ends. `text` must start with a marker, or introduce
/// the list with a colon.
pub(super) fn find_item_end(text: &str, language: &str) -> Option<usize> {
    let first_word = text.split(char::is_whitespace).next()?;
    let Some(next_marker) = compute_next_marker(first_word).filter(|_| is_list_marker(first_word, language)) else {
        let (colon, marker) = [": 1) ", ": (1) "].iter().find_map(|marker| Some((text.find(marker)?, marker)))?;
        return text[colon + marker.len()..].starts_with(char::is_uppercase).then_some(colon + 1);
    };
    let separator = format!(" {next_marker} ");
    text.match_indices(&separator).map(|(offset, _)| offset).find(|&offset| {
        let (item, next_item) = (&text[first_word.len()..offset], &text[offset + separator.len()..]);
        // `2)` may close a parenthesis, and `2.` may end a sentence.
        match next_marker.ends_with(')') {
            true => item.matches('(').count() <= item.matches(')').count(),
            false => next_item.starts_with(char::is_uppercase),
        }
    })
}
