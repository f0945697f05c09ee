//! gettext catalogues. Whatever the model writes, the result is a catalogue in which nothing is left to translate.
#![no_main]

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;

/// The comments and the first lines of sources, none of which may change. A missing header and flags are added.
fn list_preserved_lines(text: &str) -> Vec<&str> {
    let lines = text.lines().map(|line| line.trim_start_matches('\u{FEFF}').trim());
    lines
        .filter(|line| !line.starts_with("#,"))
        .filter(|&line| ["#", "msgid", "msgctxt"].iter().any(|item| line.starts_with(item)) && line != "msgid \"\"")
        .collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parse = |text: &str| {
        Document::parse(
            Format::Po,
            text,
            &DocumentOptions { target_language: LanguageTag::parse("pl"), ..Default::default() },
        )
    };
    let Some(document) = check_result(parse(text), "line ") else { return };
    for translated in translate_twice(&document) {
        assert_eq!(list_preserved_lines(&translated), list_preserved_lines(text));
        let reparsed = parse(&translated).unwrap_or_else(|error| panic!("{error}\n{translated}"));
        assert!(reparsed.passages().all(|passage| passage.text.is_empty()), "{translated}");
        assert_eq!(reparsed.render(reparsed.passages()), translated);
    }
});
