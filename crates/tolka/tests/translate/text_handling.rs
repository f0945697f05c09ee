//! The default text handling of `Translator`, and requests in flight.

use std::io::Cursor;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tolka::{Format, Options, Translation, Translator, WarningKind};

use crate::Fixture;

/// Returns a translator and a source sentence from its fixture.
fn create_fixture() -> (Translator, String) {
    let fixture = Fixture::load("marian-spm");
    (fixture.create_builder().raw(false).beam(1).threads(1).build().unwrap(), fixture.cases[0].source.clone())
}

fn translate_one(translator: &Translator, text: &str) -> Translation {
    translator.translate([text]).unwrap().remove(0)
}

#[test]
fn sentence_splitting_preserves_whitespace() {
    let (translator, source) = create_fixture();
    let target = translate_one(&translator, &source).text;
    let text = |sentence: &str| format!(" {sentence}\t{sentence} \n\n \t\n417 ...\n- {sentence} 🥖\n");
    assert_eq!(
        translate_one(&translator, &format!("\u{FEFF}{}", text(&source).replace('\n', "\r\n"))).text,
        text(&target)
    );

    let with_alternatives =
        translate_one(&translator.with(Options { n_best: Some(3), ..Options::default() }).unwrap(), &text(&source));
    assert!(
        with_alternatives.alternatives.len() == 2
            && with_alternatives.n_best().all(|output| output.text.ends_with(" 🥖\n"))
    );
    let html = translator.with(Options { format: Format::Html, beam: Some(1), ..Options::default() }).unwrap();
    assert_eq!(translate_one(&html, &format!("<p><b>{source}</b></p>")).text, format!("<p><b>{target}</b></p>"));
}

#[test]
fn protected_spans_survive_model_that_drops_placeholders() {
    let (translator, source) = create_fixture();
    let options = Options {
        glossary: [("zebra", "Streifen")].into_iter().collect(),
        protect: vec!["A-[0-9]".into()],
        ..Options::default()
    };
    let lines = Cursor::new(format!("{source}\n{source} {{id}} the zebra the A-7 the 771003 dog\n"));
    let actual: Vec<_> = translator.with(options).unwrap().translate_lines(lines).map(Result::unwrap).collect();
    assert!(
        ["{id}", "Streifen", "A-7", "771003"].iter().all(|span| actual[1].text.matches(span).count() == 1),
        "{actual:?}"
    );
    assert!(actual[0].warnings.is_empty());
    assert!(actual[1].warnings.iter().any(|warning| (warning.line, warning.kind) == (2, WarningKind::Span)));
    for options in [
        Options { protect: vec!["(".into()], ..Options::default() },
        Options { raw: true, format: Format::Po, ..Options::default() },
    ] {
        assert!(translator.with(options).is_err());
    }
}

#[test]
fn glossary_changes_only_translations_that_lack_the_term() {
    let (translator, _) = create_fixture();
    let free = translate_one(&translator, "red dog");
    let translate_with_term = |source_term: &str, target_term: &str| {
        let glossary = [(source_term, target_term)].into_iter().collect();
        translate_one(&translator.with(Options { glossary, ..translator.options().clone() }).unwrap(), "red dog")
    };
    let source_term = "dog";
    for target_term in free.text.split(' ') {
        assert_eq!(translate_with_term(source_term, target_term), free);
    }
    let other_word = translate_one(&translator, "boat").text;
    for target_term in [&other_word, source_term, "Łódź"] {
        assert!(!free.text.contains(target_term));
        assert_eq!(translate_with_term(source_term, target_term).text.matches(target_term).count(), 1);
    }
}

#[test]
fn warning_quotes_its_sentence() {
    let (translator, source) = create_fixture();
    let foreign = "Мост слишком слабый.\t".to_owned() + &"мост ".repeat(30);
    let translation = translate_one(&translator, &format!("{source}\n{foreign}"));
    assert!(translation.text.ends_with(&foreign));
    let [first, second] = &translation.warnings[..] else { panic!("{translation:?}") };
    assert_eq!((first.line, first.kind, &*first.sentence), (2, WarningKind::Untranslated, "Мост слишком слабый."));
    assert!(first.to_string().ends_with(": \"Мост слишком слабый.\""));
    assert_eq!(second.sentence, "мост ".repeat(24).trim_end().to_owned() + "…");
}

#[test]
fn short_text_is_not_blocked_by_long_text() {
    let (translator, source) = create_fixture();
    let mut long = translator.submit([format!("{source}\t").repeat(5000)]);
    let mut many = translator.submit(vec![&source; 5000]);
    translate_one(&translator, &source);
    assert!(!many.wait_for(Duration::ZERO) && !long.is_ready());
}

#[test]
fn text_and_stream_preserve_order_across_windows() {
    let (translator, _) = create_fixture();
    let (lines, dog): (Vec<_>, _) =
        ((0..1700).map(|number| format!("dog\t{number}")).collect(), translate_one(&translator, "dog").text);
    let expected: Vec<_> = lines.iter().map(|line| line.replace("dog", &dog)).collect();
    assert_eq!(translate_one(&translator, &lines.join("\n")).text, expected.join("\n"));
    let cycled_lines = lines.iter().cycle();
    assert!(
        translator
            .stream()
            .over(cycled_lines)
            .take(900)
            .map(|actual| actual.unwrap().text)
            .eq(expected[..900].iter().cloned())
    );
}

#[test]
fn engine_wakes_pending_handle() {
    struct ChannelWaker(mpsc::Sender<()>);
    impl Wake for ChannelWaker {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let ((translator, source), (sender, receiver)) = (create_fixture(), mpsc::channel());
    let (mut handle, waker) =
        (std::pin::pin!(translator.submit(vec![&source; 50])), Waker::from(Arc::new(ChannelWaker(sender))));
    while handle.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        receiver.recv_timeout(Duration::from_secs(600)).expect("the engine wakes the handle");
    }
}
