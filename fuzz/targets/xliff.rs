//! XLIFF, and the readers of translation memories. No model makes the output malformed or changes its entries.
#![no_main]

use tolka_documents::{Document, DocumentOptions, Format, read_translation_memory};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let units = read_translation_memory("", text.as_bytes(), None).unwrap_or_default();
    for variant in units.iter().flat_map(|unit| &unit.variants) {
        assert!(variant.codes.is_sorted_by_key(|code| code.offset), "{variant:?}");
        assert!(variant.codes.iter().all(|code| variant.text.is_char_boundary(code.offset)), "{variant:?}");
    }

    let options = DocumentOptions { target_language: LanguageTag::parse("de"), ..Default::default() };
    let Some(document) = check_result(Document::parse(Format::Xliff, text, &options), "line ") else { return };
    assert!(document.passages().all(|passage| passage.markers.len() <= 1024));
    let [copied, changed] = translate_twice(&document);
    for translated in [&copied, &changed] {
        if let Err(error) = Document::parse(Format::Xliff, translated, &options) {
            panic!("{error}: {translated}");
        }
    }
    assert_eq!(copied.matches("<trans-unit").count(), changed.matches("<trans-unit").count(), "{changed}");
});
