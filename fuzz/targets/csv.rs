//! CSV tables. A model that copies loses no letter, and no model leaves a quote open.
#![no_main]

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::{list_letters, translate_twice};
use tolka_text::convert_carriage_returns;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let column = if text.contains("text") { "text" } else { "1" };
    let options = DocumentOptions { columns: vec![column.into()], ..Default::default() };
    let Some(document) = check_result(Document::parse(Format::Csv, text, &options), "") else { return };
    assert_eq!(document.render(document.passages()), convert_carriage_returns(text));

    let [copied, changed] = translate_twice(&document);
    assert_eq!(list_letters(&copied), list_letters(text), "{copied}");
    // Without this line, the translation could change which delimiter is detected.
    if text.starts_with("sep=,\nid,text\n") {
        assert!(Document::parse(Format::Csv, &changed, &options).is_ok(), "{changed}");
    }
});
