//! Capitals, invisible characters, identifiers and list markers in the model's input and in the translation.

use fastrand::Rng;
use tolka_documents::Format;
use tolka_text::{Marker, MarkerKind, Passage, RetryOptions, Segmenter};

use crate::mock::{create_segmenter, translate, translate_passage};
use crate::prose::{collect_model_inputs, get_first_sentence, mask_first_sentence};

fn assert_model_inputs(cases: &[(&str, &[&str])]) {
    for (text, expected) in cases {
        assert_eq!(collect_model_inputs(&create_segmenter(), text), *expected, "{text}");
    }
}

#[test]
fn capitals_are_translated_in_normal_case_and_restored() {
    let masked = mask_first_sentence("THE BRIDGE AT {place} ISN'T SAFE FOR 40 t TRUCKS.");
    assert_eq!(masked.model_input(), "The bridge at X1 isn't safe for 40 t trucks.");
    let translation = masked.restore("Die Brücke bei X1 trägt große 40 t nicht.", None);
    assert_eq!(translation.text, "DIE BRÜCKE BEI {place} TRÄGT GROSSE 40 t NICHT.");
    assert_model_inputs(&[("USA", &["USA"]), ("CANCEL", &["Cancel"]), ("The NATO summit", &["The NATO summit"])]);

    let sentence = get_first_sentence(&create_segmenter(), "EXIT");
    for (language, output, expected) in [("tr", "çıkış için", "ÇIKIŞ İÇİN"), ("el", "Έξοδος", "ΕΞΟΔΟΣ")]
    {
        assert_eq!(sentence.mask(RetryOptions::default(), &[], language).restore(output, None).text, expected);
    }
}

#[test]
fn invisible_characters_do_not_reach_the_model() {
    assert_model_inputs(&[
        ("The car\u{AD}pet in the bed\u{200B}room is wet.", &["The carpet in the bedroom is wet."]),
        ("The shelf\u{200C}ful fell.\u{200B} We left.", &["The shelfful fell.", "We left."]),
        ("It`s a small house and he`s not at home.", &["It's a small house and he's not at home."]),
        ("It`s `a b` or ``c ` d`` now.", &["It's X1 or X2 now."]),
    ]);
    let persian = "می\u{200C}خواهم";
    assert_eq!(
        mask_first_sentence(&format!("Say the word {persian}")).restore("Sag X1", None).text,
        format!("Sag {persian}")
    );
}

#[test]
fn no_break_space_stays_between_its_words() {
    for (source, output, expected) in [
        ("The bag weighs 40\u{A0}kg.", "Die Tasche wiegt 40 kg.", "Die Tasche wiegt 40\u{A0}kg."),
        ("See page\u{A0}5 of 9.", "Siehe Seite 5 von 9.", "Siehe Seite\u{A0}5 von 9."),
        (
            "Ask Mr.\u{A0}Oak for {n}\u{202F}days.",
            "Bitte Herrn Oak um X1 Tage.",
            "Bitte Herrn\u{A0}Oak um {n}\u{202F}Tage.",
        ),
        ("I see a\u{A0}dog.", "Ich sehe einen Hund.", "Ich sehe einen Hund."),
    ] {
        let masked = mask_first_sentence(source);
        assert!(masked.model_input().is_ascii());
        assert_eq!(masked.restore(output, None).text, expected);
    }
}

#[test]
fn identifiers_and_placeholders_are_protected() {
    let spans = "water.csv README.TXT main.c .gitignore os.path.join /usr/bin ~/notes ../src src/lib.rs a\\b\\c --help \
        --jobs=2 -v snake_case MAX_SIZE __init__ _id getUserName print() yyyy dd/MM/yyyy h:mm yyyyMMdd #freedom #自由 \
        @anna @scope/name :thumbs_up: :+1: :attribute %Y-%m-%d %-d.%m. $t(common.ok) %1$@ %@ %lld %#@files@ %1$#@files@ \
        %arg %1$tY %1!s! {0:N2} {0,-10}";
    for span in spans.split(' ').map(|span| span.trim_end_matches('.')).chain(["MMM d", "$t(a, b)"]) {
        let masked = mask_first_sentence(&format!("Use {span}, or ({span})."));
        assert_eq!(masked.model_input(), "Use X1, or (X2).", "{span}");
        assert_eq!(masked.restore("Nimm X1 oder X2.", None).text, format!("Nimm {span} oder {span}."));
    }
}

#[test]
fn prose_is_not_protected() {
    for text in [
        "Bring tea and/or milk, e.g. from the U.S. or No. 5, at 50 km/h or 3 mm/h.",
        "He/she/they paid $5 /month for 3.5mm nails, i.e. a Ph.D student did.",
        "Note: we are #1 at 5:30 p.m. -- and an iPhone uses 5 kWh.",
        "-No, it is _very good_ and well-known, hmm.",
        "Mmm, d is a letter and M is too.",
    ] {
        assert_eq!(collect_model_inputs(&create_segmenter(), text), [text]);
    }
}

#[test]
fn sentence_boundaries_cover_times_lists_and_ellipses() {
    let repetition = "no, ".repeat(20);
    assert_model_inputs(&[
        ("He came at 6 P.M. Mr. Oak left at once.", &["He came at 6 P.M.", "Mr. Oak left at once."]),
        ("At 6 a.m. Mr. Oak left.", &["At 6 a.m. Mr. Oak left."]),
        ("1) The red door 2) The blue door", &["The red door", "The blue door"]),
        ("Steps: (1) Open it (see step 2) now (2) Close it", &["Steps:", "Open it (see step 2) now", "Close it"]),
        ("a) tea b) milk", &["tea", "milk"]),
        ("1. The red door 2. The blue door 3. The gate", &["The red door", "The blue door", "The gate"]),
        ("Well . . . I do not know.", &["Well . . . I do not know."]),
        ("It was . . . odd. We left.", &["It was . . . odd.", "We left."]),
        (&format!("{repetition}stop the train"), &[repetition.trim_end(), "stop the train"]),
    ]);
    let german = Segmenter { language: "de".into(), ..create_segmenter() };
    assert_eq!(collect_model_inputs(&german, "1. Mai bis 2. Juni"), ["1. Mai bis 2. Juni"]);
}

/// Every format passes passages to this pipeline, and keeps the bytes of one that comes back equal.
#[test]
fn copying_model_returns_exactly_the_source() {
    let words = [
        "THE",
        "STRAßE",
        "İSTANBUL",
        "ΟΔΟΣ",
        "McCOY",
        "I",
        "40\u{A0}KG",
        "CAR\u{AD}PET",
        "A\u{200B}B",
        "IT`S",
        "“SO”",
        "…",
        "{n}",
        "%s",
        "A_B",
        "−5",
        "1)",
        "2)",
        ".",
        "!",
        "—",
        "\u{202F}",
        "e\u{301}",
        "the",
        "car\u{AD}pet",
        "Łódź",
        "桥",
    ];
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(5));
    let copy_words = |input: &str| input.split_whitespace().collect::<Vec<_>>().join(" ");
    for _ in 0..120 {
        let word_limit = if rng.bool() { words.len() - 5 } else { words.len() };
        let text: String = (0..rng.usize(1..12))
            .flat_map(|_| [words[rng.usize(..word_limit)], ["", " ", " ", "  "][rng.usize(..4)]])
            .collect();
        let mut offsets = [0, 0].map(|_| text.floor_char_boundary(rng.usize(..=text.len())));
        offsets.sort_unstable();
        let markers = offsets.into_iter().zip([MarkerKind::Open, MarkerKind::Close]);
        let markers = markers.map(|(offset, kind)| Marker { offset, kind, markup: 0..0 }).collect();
        let passage = Passage { markers, ..Passage::new(1, &text) };
        assert_eq!(translate_passage(&segmenter, &passage, copy_words), passage);
        for (format, document) in [
            (Format::Text, format!("a {text} z\n")),
            (Format::Html, format!("<p>A <b>{text}</b> Z</p>")),
            (Format::Markdown, format!("# A *x {text} z* Z\n")),
            (Format::Json, format!("{{\"key\": \"A {text} Z\"}}")),
            (Format::Yaml, format!("key: \"A {text} Z\"\n")),
            (Format::Srt, format!("1\n00:00:01,000 --> 00:00:02,000\nA <i>{text}</i> Z\n")),
        ] {
            assert_eq!(translate(&segmenter, format, &document, copy_words), document);
        }
    }
}
