//! Character classes and word boundaries.

use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

/// Whether the script of `c` is written without spaces between words.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{E00}'..='\u{109F}' | '\u{1780}'..='\u{17FF}' | '\u{3040}'..='\u{30FF}' | '\u{3400}'..='\u{9FFF}')
        || matches!(c, '\u{F900}'..='\u{FAFF}' | '\u{FF66}'..='\u{FF9F}' | '\u{20000}'..='\u{3FFFF}')
}

/// Whether `c` attaches to the preceding character: a combining mark or a zero-width joiner.
pub(crate) fn is_combining(c: char) -> bool {
    !c.is_ascii() && (c == '\u{200D}' || c.general_category_group() == GeneralCategoryGroup::Mark)
}

/// Whether `c` can be part of a space-delimited word.
pub(crate) fn is_word_character(c: char) -> bool {
    (c.is_alphanumeric() || is_combining(c)) && !is_unspaced(c)
}

/// Whether the byte `offset` of `text` is not inside a word.
pub(crate) fn is_word_boundary(text: &str, offset: usize) -> bool {
    !(text[..offset].ends_with(is_word_character) && text[offset..].starts_with(is_word_character))
}

/// Whether `text` contains a letter.
pub fn has_letters(text: &str) -> bool {
    text.contains(char::is_alphabetic)
}

/// Whether `c` has no glyph and no effect on the spelling: a soft hyphen, a zero-width space or a direction mark.
pub(crate) fn is_invisible(c: char) -> bool {
    matches!(c, '\u{AD}' | '\u{200B}' | '\u{200E}' | '\u{200F}' | '\u{2060}' | '\u{FEFF}')
}

/// Iterates over the runs of letters in `text`. Each letter of a script without spaces is a word.
pub(crate) fn iter_words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = &text[text.find(char::is_alphabetic)?..];
        let length = text.find(|c: char| !is_word_character(c) || c.is_numeric()).unwrap_or(text.len());
        let (word, rest) = text.split_at(text.ceil_char_boundary(length.max(1)));
        text = rest;
        Some(word)
    })
}

/// Counts the letters of `text`, on the scale of an alphabet. A syllabic or ideographic character counts as 2.5, and a
/// letter of Hebrew or Arabic, which omit vowels, as 1.5.
pub(crate) fn count_letters(text: &str) -> usize {
    let count_halves = |c: char| match c {
        '\u{590}'..='\u{6FF}' => 3,
        '\u{1200}'..='\u{137F}' | '\u{AC00}'..='\u{D7AF}' => 5,
        '\u{3000}'.. if is_unspaced(c) => 5,
        _ => 2,
    };
    text.chars().filter(|c| c.is_alphabetic()).map(count_halves).sum::<usize>() / 2
}
