//! HTML, its template syntax and XHTML. Unchanged passages keep their bytes, and no model adds or removes an element.
#![no_main]

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for format in [Format::Html, Format::Xhtml] {
        let Some(document) = check_result(Document::parse(format, text, &Default::default()), "line ") else { return };
        // The parser rewrites charset declarations.
        let lowercase = text.to_ascii_lowercase();
        if !lowercase.contains("charset") && !lowercase.contains("encoding") {
            assert_eq!(document.render(document.passages()), text);
        }
        // The scrambling model emits `<i>`, which must be escaped.
        let [_, changed] = translate_twice(&document);
        assert!(changed.matches("<i>").count() <= text.matches("<i>").count(), "{changed}");

        let options = DocumentOptions { target_language: LanguageTag::parse("ar"), ..DocumentOptions::default() };
        translate_twice(&Document::parse(format, text, &options).unwrap());
    }
});
