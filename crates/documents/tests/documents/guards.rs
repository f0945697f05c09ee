//! The output guards, on pairs of a source and an output.

use tolka_text::{
    FinishReason, ModelOutput, Passage, PlaceholderStyle, RetryOptions, Segment, UnknownTokenPolicy, WarningKind,
};

use crate::mock::create_segmenter;
use crate::prose::{get_first_sentence, mask_first_sentence};

fn list_kinds(source: &str, output: &str) -> Vec<WarningKind> {
    mask_first_sentence(source).check_output(output).diagnostics.into_iter().map(|(kind, _)| kind).collect()
}

fn assert_kind(kind: WarningKind, pairs: &[(&str, &str)]) {
    for (source, output) in pairs {
        assert_eq!(list_kinds(source, output), [kind], "{source} -> {output}");
    }
}

fn assert_no_warning(pairs: &[(&str, &str)]) {
    for (source, output) in pairs {
        assert_eq!(list_kinds(source, output), [], "{source} -> {output}");
    }
}

#[test]
fn copied_sentence_is_reported_but_names_and_labels_are_not() {
    assert_kind(
        WarningKind::Untranslated,
        &[
            ("Get $20 off your first order.", "Get $20 off your first order."),
            ("Ask {name} about the new roof.", "ask X1 about the new roof!"),
            ("We will meet you at the old mill.", "Wir will meet you at the old mill."),
        ],
    );
    let labels =
        ["OK", "Status", "New York", "Ludwig van Beethoven", "Bank of the West", "Add to cart", "iPhone 15 Pro"];
    assert_no_warning(&labels.map(|label| (label, label)));
    assert_no_warning(&[("A casa tem uma porta grande.", "La casa tiene una puerta grande.")]);
}

#[test]
fn copied_phrase_is_retried_but_copied_name_is_not() {
    for (label, is_retried) in [("Add to cart", true), ("Save as", true), ("New York", false), ("Download", false)] {
        assert_eq!(mask_first_sentence(label).check_output(label).retry_options.reranks, is_retried, "{label}");
    }
}

#[test]
fn unsupported_script_is_copied_and_reported() {
    for text in ["Мост слишком слабый для грузовиков.", "这座桥太弱了。", "Η γέφυρα είναι κλειστή"]
    {
        assert_eq!(list_kinds(text, "Ein Haus"), [WarningKind::Untranslated], "{text}");
        assert_eq!(mask_first_sentence(text).restore("Ein Haus", None).text, text);
    }
    for name in ["Łódź", "日本語", "Русский"] {
        let (segmenter, passage) = (create_segmenter(), Passage::new(1, name));
        assert!(segmenter.split_passage(&passage).all(|segment| matches!(segment, Segment::Verbatim(_))), "{name}");
    }
    assert_no_warning(&[("The sign says Добро пожаловать.", "Auf dem Schild steht X1.")]);
}

#[test]
fn overlong_output_is_reported_and_retried_as_heading() {
    let hallucination = "Das Hotel ist sehr sauber und das Personal war sehr hilfsbereit.";
    assert_kind(WarningKind::Overlong, &[("near the station.", hallucination), ("Austria", hallucination)]);
    assert_no_warning(&[("FAQ", "Häufig gestellte Fragen"), ("Terms", "Allgemeine Geschäftsbedingungen")]);

    let options = mask_first_sentence("near the station.").check_output(hallucination).retry_options;
    assert_eq!((options.unknown_token, options.reranks), (UnknownTokenPolicy::Allowed, false));
    let masked = get_first_sentence(&create_segmenter(), "near the station.").mask(options, &[], "de");
    assert_eq!(masked.model_input(), "Near the station");
    assert_eq!(masked.restore("Nahe dem Bahnhof", None).text, "Nahe dem Bahnhof.");

    let requested = ModelOutput { has_min_output: true, ..hallucination.into() };
    assert_eq!(mask_first_sentence("Austria").check_output(requested).penalty, 0);
}

#[test]
fn replaced_unit_is_reported() {
    assert_kind(
        WarningKind::Unit,
        &[
            ("The tower is 300 feet tall.", "Der Turm ist 300 Meter hoch."),
            ("He is six feet tall.", "Il mesure six mètres."),
            ("We drove 40 miles.", "Мы проехали 40 км."),
            ("The tower is 300 ft tall.", "这座塔高300米，非常高。"),
            ("It costs $20 now.", "Es kostet jetzt 20 Euro."),
            ("It weighs 3 pounds.", "Es wiegt 3 kg."),
        ],
    );
    assert_no_warning(&[
        ("The tower is 300 feet tall.", "Der Turm ist 300 Fuß hoch."),
        ("The tower is 300 feet tall.", "Torni on 300 jalkaa korkea."),
        ("It is 3 miles (5 km) away.", "Es ist 3 Meilen (5 km) entfernt."),
        ("It costs 5 pounds.", "Es kostet 5 £."),
        ("We drove at 60 mph.", "Wir fuhren 60 Meilen pro Stunde."),
        ("Her feet were cold.", "Ihre Füße waren kalt."),
    ]);
}

#[test]
fn unit_is_protected_if_reranking_fails() {
    let (sentence, mut options) = (get_first_sentence(&create_segmenter(), "It is 300 feet tall."), Default::default());
    for expected in ["It is 300 feet tall.", "It is 300 feet tall.", "It is 300 X1 tall."] {
        let masked = sentence.mask(options, &[], "de");
        assert_eq!(masked.model_input(), expected);
        options = masked.check_output("Es ist 300 Meter hoch.").retry_options;
    }
}

#[test]
fn number_guard_covers_signs_and_decimal_points() {
    assert_kind(
        WarningKind::Number,
        &[
            ("It was -5 degrees.", "Es waren 5 Grad."),
            ("It was −5 degrees.", "Es waren fünf Grad."),
            ("It was 5 degrees.", "Es waren -5 Grad."),
            ("Add 2.5 cups.", "Gib 25 Tassen dazu."),
            ("Add 25 cups.", "Gib 2,5 Tassen dazu."),
            ("Add .5 cups.", "Gib 5 Tassen dazu."),
            ("Add 0.125 cups.", "Gib 125 Tassen dazu."),
        ],
    );
    assert_no_warning(&[
        ("It was -5 degrees.", "Es waren −5 Grad."),
        ("It was -5 degrees.", "Es waren minus 5 Grad."),
        ("It was minus 5 degrees.", "Es waren -5 Grad."),
        ("They won 3-1 on pages 5 - 6.", "Sie gewannen 3:1 auf den Seiten 5 bis 6."),
        ("Add 2.50 or .5 cups.", "Gib 2,5 oder 0,5 Tassen dazu."),
        ("It opens at 5:30.", "Es öffnet um 5.30 Uhr."),
    ]);
    let sentence = get_first_sentence(&create_segmenter(), "It was -5.5 degrees.");
    assert_eq!(sentence.mask_spans(PlaceholderStyle::Numbered, true).model_input(), "It was X1 degrees.");
    assert!(sentence.has_forced_content());
}

#[test]
fn lost_end_after_repetition_is_reported() {
    let source = "no, ".repeat(6) + "stop the train";
    assert_eq!(list_kinds(&source, &"nein, ".repeat(7)), [WarningKind::CutOff]);
    assert_no_warning(&[(&source, &("nein, ".repeat(6) + "haltet den Zug an"))]);
}

#[test]
fn unknown_token_and_length_limit_adjust_the_retry() {
    let masked = mask_first_sentence("Open the door.");
    let report = masked.check_output(ModelOutput { has_unknown_token: true, ..ModelOutput::from("ffne die Tür.") });
    assert_eq!(report.diagnostics[0].0, WarningKind::UnknownToken);
    assert_eq!(report.retry_options, RetryOptions { unknown_token: UnknownTokenPolicy::Banned, ..Default::default() });

    let check_truncated = |finish_reason| masked.check_output(ModelOutput { finish_reason, .."Mach die".into() });
    assert!(check_truncated(FinishReason::LengthLimit(2)).retry_options.doubles_max_length);
    assert_eq!(check_truncated(FinishReason::MaxOutput).retry_options, RetryOptions::default());
}
