//! YAML. The output of any model is valid YAML, also with a new root key and further plural forms.
#![no_main]

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(document) = check_result(Document::parse(Format::Yaml, text, &Default::default()), "line ") else {
        return;
    };
    assert_eq!(document.render(document.passages()), text);

    let options = DocumentOptions { target_language: LanguageTag::parse("ar"), ..DocumentOptions::default() };
    let Some(document) = check_result(Document::parse(Format::Yaml, text, &options), "line ") else { return };
    for translated in translate_twice(&document) {
        assert!(Document::parse(Format::Yaml, &translated, &Default::default()).is_ok(), "{translated}");
    }
});
