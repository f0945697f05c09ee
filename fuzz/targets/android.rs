//! Android string resources. Whatever the model writes, the result is well-formed and has valid escapes.
#![no_main]

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Without a target language the plural forms stay. Arabic adds some, and Japanese removes some.
    for language in ["", "ar", "ja"] {
        let options = DocumentOptions { target_language: LanguageTag::parse(language), ..Default::default() };
        let parse = |text: &str| Document::parse(Format::Android, text, &options);
        let Some(document) = check_result(parse(text), "line ") else { return };
        // A declared encoding becomes UTF-8.
        if language.is_empty() && !text.to_ascii_lowercase().contains("encoding") {
            assert_eq!(document.render(document.passages()), text);
        }
        for output in translate_twice(&document) {
            parse(&output).unwrap_or_else(|error| panic!("{error}\n{output}"));
        }
    }
});
