//! SubStation Alpha. No model changes the number of lines or their descriptors.
#![no_main]

use tolka_documents::{Document, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::convert_carriage_returns;

/// The descriptor of each line, such as `Dialogue`.
fn list_descriptors(text: &str) -> Vec<&str> {
    text.split('\n').map(|line| line.split(':').next().unwrap_or_default()).collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(document) = check_result(Document::parse(Format::Ass, text, &Default::default()), "line ") else { return };
    let text = &*convert_carriage_returns(text);
    assert_eq!(document.render(document.passages()), text);
    for translated in translate_twice(&document) {
        assert_eq!(list_descriptors(&translated), list_descriptors(text), "{translated}");
    }
});
