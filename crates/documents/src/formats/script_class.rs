//! The classes of scripts for which office suites have separate fonts and language tags.

use tolka_text::LanguageTag;

const EAST_ASIAN_SCRIPTS: &str = "Hans Hant Hani Jpan Kore Hang Hira Kana Bopo Yiii";
/// The left-to-right scripts that are formatted with the complex script properties.
const COMPLEX_SCRIPTS: &str = "Beng Deva Gujr Guru Khmr Knda Laoo Mlym Mymr Orya Sinh Taml Telu Thai Tibt";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ScriptClass {
    Default,
    EastAsian,
    Complex,
}

impl ScriptClass {
    pub fn new(language: &LanguageTag) -> Self {
        let full_tag = language.add_likely_subtags();
        let is_listed = |scripts: &str| scripts.split(' ').any(|script| Some(script) == full_tag.script());
        match is_listed(EAST_ASIAN_SCRIPTS) {
            true => Self::EastAsian,
            false if is_listed(COMPLEX_SCRIPTS) || language.is_right_to_left() => Self::Complex,
            false => Self::Default,
        }
    }
}
