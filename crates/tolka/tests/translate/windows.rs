//! Texts and lists that exceed the window of work in flight, and the meter of their outputs.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tolka::{Catalog, Classifier, Embedder, Error, OnToken, Options, OutputMeter};

use crate::families::create_f32_builder;
use crate::{Fixture, create_disabled_cache};

/// More than the 768 requests that one thread keeps in flight.
const LINE_COUNT: usize = 2000;

#[test]
fn list_and_raw_text_keep_their_order_across_windows() {
    let translator = Fixture::load("marian-spm").create_builder().beam(1).threads(1).build().unwrap();
    let words = ["red", "", "dog"];
    let translated_words = words.map(|word| translator.translate([word]).unwrap().remove(0).text);
    let lines: Vec<_> = words.into_iter().cycle().take(LINE_COUNT).collect();
    let expected: Vec<_> = translated_words.into_iter().cycle().take(LINE_COUNT).collect();
    assert!(translator.translate(&lines).unwrap().into_iter().map(|translation| translation.text).eq(expected.clone()));
    assert_eq!(translator.translate([lines.join("\n")]).unwrap()[0].text, expected.join("\n"));
}

#[test]
fn lists_of_pairs_and_ids_keep_their_order_across_windows() {
    let classifier = create_f32_builder(Classifier::builder, "bert-reranker").threads(1).build().unwrap();
    let pairs = [("dog", "red"), ("red", "small dog"), ("", "dog")];
    let expected = pairs.map(|pair| classifier.classify_pairs([pair]).unwrap().remove(0));
    let actual = classifier.classify_pairs(pairs.into_iter().cycle().take(LINE_COUNT)).unwrap();
    assert!(actual.iter().eq(expected.iter().cycle().take(LINE_COUNT)));

    let embedder = create_f32_builder(Embedder::builder, "bert-sentences").threads(1).build().unwrap();
    let sequences = [&[20][..], &[21, 22], &[]];
    let expected = sequences.map(|ids| embedder.submit_ids([ids]).wait().unwrap().remove(0));
    let create_list = || sequences.into_iter().cycle().take(LINE_COUNT);
    assert!(embedder.submit_ids(create_list()).wait().unwrap().iter().eq(expected.iter().cycle().take(LINE_COUNT)));
    let result = embedder.submit_ids(create_list().chain([&[u32::MAX][..]])).wait();
    assert!(matches!(result, Err(Error::Line { line, .. }) if line == LINE_COUNT + 1));
}

#[test]
fn texts_of_a_list_share_one_window() {
    let translator = Fixture::load("marian-spm").create_builder().threads(1).build().unwrap();
    let max_line = Arc::new(AtomicUsize::new(0));
    let observed = max_line.clone();
    let on_token = OnToken::new(move |token| {
        observed.fetch_max(token.line, Relaxed);
        ControlFlow::Continue(())
    });
    let options = Options { beam: Some(1), on_token: Some(on_token), ..Options::default() };
    let _unpolled = translator.with(options).unwrap().submit(vec!["red\n".repeat(100); 100]);
    // Clients are scheduled fairly, so the engine runs all earlier queued requests before this longer call ends.
    translator.translate(vec!["red"; LINE_COUNT]).unwrap();
    assert!((1..=8).contains(&max_line.load(Relaxed)), "{max_line:?}");
}

#[test]
fn meter_receives_the_output_size_and_can_reject_it() {
    let translator = Fixture::load("marian-spm").create_builder().threads(1).build().unwrap();
    for raw in [false, true] {
        let translate = |max_bytes: usize| {
            let total_bytes = Arc::new(AtomicUsize::new(0));
            let counter = total_bytes.clone();
            let meter = OutputMeter::new(move |bytes| match counter.fetch_add(bytes, Relaxed) + bytes > max_bytes {
                true => Err("too large".into()),
                false => Ok(()),
            });
            let options = Options { raw, n_best: Some(3), output_meter: Some(meter), ..Options::default() };
            (translator.with(options).unwrap().translate(["finds small dog\n".repeat(20)]), total_bytes.load(Relaxed))
        };
        let (translations, reported_bytes) = translate(usize::MAX);
        let text_bytes: usize = translations.unwrap()[0].n_best().map(|output| output.text.len()).sum();
        assert!(reported_bytes >= text_bytes && text_bytes > 600, "{reported_bytes} for {text_bytes}");
        assert!(
            matches!(translate(text_bytes - 1).0, Err(Error::OutputRejected(cause)) if cause.to_string() == "too large")
        );
    }
}

#[test]
fn pivot_translates_a_text_of_several_chunks() {
    let model = Fixture::load("marian-spm").directory.display().to_string();
    let builder = Catalog::builder([format!("de:en={model}"), format!("en:fr={model}")])
        .threads(1)
        .cache(create_disabled_cache());
    let catalog =
        builder.with(Options { from: Some("de".into()), to: Some("fr".into()), ..Options::default() }).build().unwrap();
    let word = catalog.translate(["red"]).unwrap().remove(0).text;
    // Each part has more than 512 KiB of passages.
    let create_text = |word: &str| format!("{word}\n{}", "1\n".repeat(10_000)).repeat(3);
    assert!(catalog.translate([create_text("red")]).unwrap()[0].text == create_text(&word));
}
