//! The clean-up that OPUS-MT applies to text before SentencePiece.

use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

/// Differs from `preprocess.sh` in one case: the script turns `１` into a quotation mark, which loses a digit.
pub(super) fn clean_text(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '。' | '．' => cleaned.push_str(". "),
            '…' => cleaned.push_str("..."),
            _ => match map_to_ascii(character) {
                ' ' if cleaned.is_empty() || cleaned.ends_with(' ') => {}
                mapped => cleaned.push(mapped),
            },
        }
    }
    cleaned.truncate(cleaned.trim_end_matches(' ').len());
    cleaned
}

fn map_to_ascii(character: char) -> char {
    /// The code point offset of a full-width form from its ASCII equivalent.
    const FULL_WIDTH_OFFSET: u32 = '！' as u32 - '!' as u32;
    match character {
        ' '..='~' => character,
        '０'..='９' | '，' | '：' | '；' | '？' | '！' | '（' | '）' | '～' | '％' => {
            char::from((character as u32 - FULL_WIDTH_OFFSET) as u8)
        }
        '“' | '”' | '《' | '》' | '「' | '」' => '"',
        '’' => '\'',
        '、' => ',',
        '∶' => ':',
        '━' => '-',
        '\u{3008}' => '<',
        '\u{3009}' => '>',
        '【' => '[',
        '】' => ']',
        _ if character.general_category_group() == GeneralCategoryGroup::Other => ' ',
        _ => character,
    }
}
