//! Markdown. Any text is a document, and no model makes the parser or the renderer fail.
#![no_main]

use tolka_documents::{Document, Format};
use tolka_fuzz::documents::translate_twice;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let document = Document::parse(Format::Markdown, text, &Default::default()).unwrap();
    assert_eq!(document.render(document.passages()), text);
    assert!(document.passages().all(|passage| passage.markers.len() <= 1024));

    for translated in translate_twice(&document) {
        Document::parse(Format::Markdown, &translated, &Default::default()).unwrap();
    }
});
