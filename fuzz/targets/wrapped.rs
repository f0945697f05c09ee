//! Hard-wrapped text. Every text is valid, and a model that copies loses no letter.
#![no_main]

use tolka_documents::{Document, Format, WrapDetector};
use tolka_fuzz::documents::{list_letters, translate_twice};
use tolka_text::convert_carriage_returns;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut detector = WrapDetector::default();
    text.lines().for_each(|line| detector.push_line(line));

    let document = Document::parse(Format::Wrapped, text, &Default::default()).unwrap();
    assert_eq!(document.render(document.passages()), convert_carriage_returns(text));
    let [copied, _] = translate_twice(&document);
    assert_eq!(list_letters(&copied), list_letters(text), "{copied}");
});
