//! SubRip and WebVTT. A model that copies loses nothing, and no model changes the timestamps.
#![no_main]

use std::sync::LazyLock;

use tolka_documents::{Document, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::{list_letters, translate_twice};
use tolka_text::Regex;

static TIMES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^[0-9]+:[0-9:.,]+ --> [0-9]+:[0-9:.,]+").unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let format = if text.contains("WEBVTT") { Format::Vtt } else { Format::Srt };
    let Some(document) = check_result(Document::parse(format, text, &Default::default()), "line ") else { return };
    assert_eq!(document.render(document.passages()), text);

    let [copied, changed] = translate_twice(&document);
    // A tag inside a word moves to its edge, and WebVTT rewrites its character references.
    if format == Format::Srt || !copied.contains('&') && !text.contains('&') {
        let [mut before, mut after] = [text, &copied].map(list_letters);
        [&mut before, &mut after].into_iter().for_each(|letters| letters.sort_unstable());
        assert!(before == after, "{copied}");
    }
    let times = |text| Vec::from_iter(TIMES.find_iter(text).map(|actual| actual.as_str()));
    for translated in [&copied, &changed] {
        assert_eq!(times(translated), times(text), "{translated}");
    }
});
