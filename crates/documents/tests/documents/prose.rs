//! Sentence splitting, protected spans and output checks, with mock models.

use std::collections::BTreeMap;

use fastrand::Rng;
use tolka_documents::Format;
use tolka_text::{
    Glossary, MaskedSentence, Passage, PlaceholderStyle, Regex, Segment, Segmenter, Sentence, WarningKind,
};

use crate::mock::{create_segmenter, scramble_words, translate};

/// Returns the model's input for each sentence of `text`.
pub fn collect_model_inputs(segmenter: &Segmenter, text: &str) -> Vec<String> {
    let mut model_inputs = Vec::new();
    translate(segmenter, Format::Text, text, |source| {
        model_inputs.push(source.to_owned());
        source.into()
    });
    model_inputs
}

pub fn get_first_sentence(segmenter: &Segmenter, text: &str) -> Sentence {
    let into_sentence = |segment| if let Segment::Sentence(sentence) = segment { Some(sentence) } else { None };
    segmenter.split_passage(&Passage::new(1, text)).find_map(into_sentence).unwrap()
}

pub fn mask_first_sentence(text: &str) -> MaskedSentence {
    get_first_sentence(&create_segmenter(), text).mask_spans(PlaceholderStyle::Numbered, false)
}

#[test]
fn model_input_is_single_masked_sentences() {
    let cases: [(&str, &[&str]); 14] = [
        ("\"Go,\" Ms. Lind said. Mr. Roy left.", &["\"Go,\" Ms. Lind said.", "Mr. Roy left."]),
        ("It opens at 5 a.m. Monday, till 9 p.m. We wait.", &["It opens at 5 a.m. Monday, till 9 p.m.", "We wait."]),
        ("Rain fell. We waited!  Why?\tNo idea", &["Rain fell.", "We waited!", "Why?", "No idea"]),
        (
            "Dr. Lind paid $3.50 at 5 p.m. on Main St. and left.",
            &["Dr. Lind paid $3.50 at 5 p.m. on Main St. and left."],
        ),
        ("“Go home. It’s late.” She went.", &["\"Go home.", "It's late.\"", "She went."]),
        ("\"Why?\" he asked. See No. 5 now.", &["\"Why?\" he asked.", "See No. 5 now."]),
        ("It ended. 20 people left.", &["It ended.", "20 people left."]),
        ("hi there. how are you? fine", &["hi there.", "how are you?", "fine"]),
        ("... * ?! 417 https://example.org 🥖", &[]),
        ("- It is ready. 🥖 Bring it. 🧈", &["It is ready.", "Bring it."]),
        ("See (https://example.org/a_(b).Html?x=1), or a@example.org.", &["See (X1), or X2."]),
        ("Take {{a}}, %1$d, ${b} and %skg, 5% off.", &["Take X1, X2, X3 and X4 kg, 5% off."]),
        ("From Łódź to X1, 10² km.", &["From X2 to X1, 10 X3 km."]),
        ("Load < 40 & speed > 2.", &["Load X1 40 & speed X2 2."]),
    ];
    for (text, sentences) in cases {
        assert_eq!(collect_model_inputs(&create_segmenter(), text), sentences);
    }
    let german = Segmenter { language: "de".into(), ..create_segmenter() };
    assert_eq!(
        collect_model_inputs(&german, "Er kam am 3. Mai bzw. Juni. Sie blieb."),
        ["Er kam am 3. Mai bzw. Juni.", "Sie blieb."]
    );
}

#[test]
fn long_sentence_splits_at_clauses_then_spaces_then_characters() {
    let segmenter = Segmenter { max_tokens: 24, ..create_segmenter() };
    assert_eq!(
        collect_model_inputs(&segmenter, "one two three, four five six seven"),
        ["one two three,", "four five six seven"]
    );
    for (text, separator) in [("green ".repeat(3000) + "door", " "), ("x".repeat(9000), "")] {
        let pieces = collect_model_inputs(&segmenter, &text);
        assert!(pieces.iter().all(|piece| piece.len() < 24) && pieces.join(separator) == text);
    }
}

#[test]
fn spans_and_lines_are_preserved_for_random_output() {
    let url = "https://a.example/x?y=1";
    let spans = [url, "me@example.org", "{name}", "{{id}}", "%s", "%2$d", "${v}", "👩‍🏫", "Łódź", "SKU-77"];
    let fillers = ["the", "Red", "door.", "opens,", "\n", "\t", "  ", "“so”", "12", "-", "?", "\n\n", "é\u{301}", "。"];
    let (segmenter, mut rng) =
        (Segmenter { patterns: vec![Regex::new(r"SKU-\d+").unwrap()], ..create_segmenter() }, Rng::with_seed(1));
    for _ in 0..300 {
        let mut words: Vec<_> =
            (0..rng.usize(..40)).map(|_| fillers[rng.usize(..fillers.len())]).chain(spans).collect();
        rng.shuffle(&mut words);
        let text = words.join(" ");
        let output = translate(&segmenter, Format::Text, &text, |source| scramble_words(&mut rng, source));
        assert_eq!(output.split('\n').count(), text.split('\n').count());
        for (line, source) in output.split('\n').zip(text.split('\n')) {
            assert!(
                spans.iter().all(|span| line.matches(span).count() == source.matches(span).count()),
                "{source}\n{line}"
            );
        }
    }
}

#[test]
fn positional_format_specifiers_keep_their_order() {
    assert_eq!(mask_first_sentence("Give %s to %d.").restore("An X2 gib X1.", None).text, "An %s gib %d.");
    assert_eq!(mask_first_sentence("Give %1$s to %2$d.").restore("An X2 gib X1.", None).text, "An %2$d gib %1$s.");
}

#[test]
fn glossary_matches_whole_words() {
    let glossary = Glossary::parse("\u{FEFF}cat,Katze\r\n\r\n\"cat, wild\",Luchs\nred cat,fuchs\nIT,EDV").unwrap();
    let output = translate(
        &Segmenter { glossary, ..create_segmenter() },
        Format::Text,
        "Red cat, cat, wild, it, IT, cats.\ncat",
        str::to_owned,
    );
    assert_eq!(output, "Fuchs, Luchs, it, EDV, cats.\nKatze");
    assert_eq!(["a,b\nc", "a,b\na,c", "a\tb\nc,d"].map(|text| Glossary::parse(text).unwrap_err().line), [2; 3]);
}

#[test]
fn check_output_flags_only_invalid_translations() {
    let cases = [
        ("Picture a drawer.", "Bild: Warum es hilft: Warum es hilft: Warum es hilft: Warum", Some(WarningKind::Loop)),
        ("Picture a drawer.", ".", Some(WarningKind::Empty)),
        ("We went to the market and bought a lot of bread.", "Wir gingen.", Some(WarningKind::CutOff)),
        ("It has 771003 crates.", "Es hat 77103 Kisten.", Some(WarningKind::Number)),
        ("It has 5 crates.", "Es hat 6 Kisten.", Some(WarningKind::Number)),
        ("It costs 1,500 now.", "Es kostet 1 oder 500.", Some(WarningKind::Number)),
        ("Greet {name} now.", "Grüße X1 und X1.", Some(WarningKind::Span)),
        ("It costs 1,500.25 at 5 p.m.", "Es kostet 1 500,25 um 17 Uhr.", None),
        ("I see 2 dogs.", "Ich sehe zwei Hunde.", None),
        ("Never, never, never, never again.", "Niemals, niemals, niemals, niemals wieder.", None),
    ];
    for (source, output, kind) in cases {
        let kinds: Vec<_> =
            mask_first_sentence(source).check_output(output).diagnostics.into_iter().map(|(kind, _)| kind).collect();
        assert_eq!(kinds, Vec::from_iter(kind), "{output}");
    }
}

#[test]
fn overlapping_spans_are_merged() {
    let segmenter = Segmenter { glossary: [("my shop", "Laden")].into_iter().collect(), ..create_segmenter() };
    let cases = [
        ("Go to https://example.org/{user id} now.", "Go to X1 now."),
        ("Ask $user@example.org or ann.de@example.org now.", "Ask X1 or X2 now."),
        ("See my shop.example.com now.", "See my X1 now."),
        ("See shop.example.es/red, example.com.tr or C:\\Users\\me.", "See X1, X2 or X3."),
        ("It is %H:%M, or %<hour>d.", "It is X1, or X2."),
        ("Name __________ and age", "Name X1 and age"),
        ("Take {a}\u{200B}5 now.", "Take X1 5 now."),
    ];
    for (text, expected) in cases {
        assert_eq!(collect_model_inputs(&segmenter, text), [expected]);
    }
    for text in ["Give %d to <a href=\"%s\">.", "Give %d to https://example.org/%s."] {
        assert_eq!(mask_first_sentence(text).restore("Give X2 to X1.", None).text, text);
    }
    assert_eq!(
        mask_first_sentence("Give a.org/%C3%A9 to b.org/%20d.").restore("An X2, X1", None).text,
        "An b.org/%20d, a.org/%C3%A9"
    );
}

#[test]
fn restore_removes_line_breaks_and_hallucinated_placeholders() {
    assert_eq!(
        mask_first_sentence("Greet {name} now.").restore("Grüße\nX1 X2\rjetzt x1.", None).text,
        "Grüße {name} jetzt."
    );
}

#[test]
fn loop_is_truncated_to_source_repeat_count() {
    assert_eq!(
        mask_first_sentence(&("never ".repeat(5) + "again")).restore(&"niemals ".repeat(40), None).text,
        ["niemals"; 5].join(" ")
    );
    let diagnostics = mask_first_sentence("We went to the market and bought a lot of bread.")
        .check_output(&*"Wir ".repeat(40))
        .diagnostics;
    assert_eq!(
        diagnostics.iter().map(|diagnostic| diagnostic.0).collect::<Vec<_>>(),
        [WarningKind::Loop, WarningKind::CutOff]
    );
}

#[test]
fn glossary_parses_spreadsheet_exports() {
    let expected = BTreeMap::from([("a, b".to_owned(), "c".to_owned()), ("d".to_owned(), "e;\"f\"".to_owned())]);
    for text in [
        "\"a, b\",c,\r\n,,\r\nd,\"e;\"\"f\"\"\",",
        "a, b;c\n;\nd;\"e;\"\"f\"\"\"\n",
        "sep=;\r\na, b;c\r\nd;\"e;\"\"f\"\"\"",
        "a, b\tc\rd\te;\"f\"\r",
    ] {
        assert_eq!(BTreeMap::from(Glossary::parse(text).unwrap()), expected, "{text}");
    }
    assert_eq!(BTreeMap::from(Glossary::parse("\"a\tb\",c").unwrap())["a\tb"], "c");
}
