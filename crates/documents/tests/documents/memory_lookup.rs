//! Lookup in a translation memory.

use tolka_documents::{Document, Format, read_translation_memory};
use tolka_text::{CodeKind, LanguageTag, MemoryUnit, MemoryVariant, Passage, Pipeline, Segmenter, TranslationMemory};

use crate::mock::{create_options, create_segmenter, translate_with_pipeline};

/// In `text`, `«1»` opens a pair with the id 1, `«/»` closes one, and `«1/»` is a standalone code.
fn create_variant(language: &str, text: &str) -> MemoryVariant {
    let mut variant = MemoryVariant::new(LanguageTag::parse(language), "");
    for (index, part) in text.split(['«', '»']).enumerate() {
        match part.strip_suffix('/') {
            _ if index % 2 == 0 => variant.text += part,
            Some("") => variant.push_code(CodeKind::Close, "", ""),
            Some(id) => variant.push_code(CodeKind::Standalone, id, ""),
            None => variant.push_code(CodeKind::Open, part, ""),
        }
    }
    variant
}

fn create_memory(units: &[&[(&str, &str)]]) -> TranslationMemory {
    let create_unit = |variants: &&[(&str, &str)]| MemoryUnit {
        variants: variants.iter().map(|(language, text)| create_variant(language, text)).collect(),
    };
    units.iter().map(create_unit).collect()
}

fn create_pipeline(memory: &TranslationMemory, target: &str) -> Result<Pipeline, String> {
    let [source, target] = ["en", target].map(LanguageTag::parse);
    Pipeline::new(source.as_ref(), target.as_ref(), memory).map_err(|error| error.to_string())
}

/// Translates `text` with one unit and a model that converts to uppercase.
fn translate_with_unit(segmenter: &Segmenter, [source, target]: [&str; 2], format: Format, text: &str) -> String {
    let pipeline = create_pipeline(&create_memory(&[&[("en", source), ("de", target)]]), "de").unwrap();
    let document = Document::parse(format, text, &create_options("de")).unwrap();
    let translate = |passage| translate_with_pipeline(&pipeline, segmenter, passage, str::to_uppercase);
    document.render(document.passages().map(translate))
}

fn assert_translations(format: Format, unit: [&str; 2], cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(translate_with_unit(&create_segmenter(), unit, format, text), *expected);
    }
}

#[test]
fn match_covers_a_whole_passage_or_sentence() {
    let cases = [
        ("  The cafe\u{301} is\u{A0} open. ", "  Wir haben offen. "),
        ("Come in. The café is open. Sit down.", "COME IN. Wir haben offen. SIT DOWN."),
        ("Sit. The café is open now.", "SIT. THE café IS OPEN NOW."),
        ("the café is open.", "THE café IS OPEN."),
    ];
    assert_translations(Format::Text, ["The café is open.", "Wir haben\noffen."], &cases);
    assert_translations(Format::Text, ["Stop. Look.", "Halt und schau."], &[("Stop. Look.", "Halt und schau.")]);
}

#[test]
fn clause_of_a_long_sentence_is_not_looked_up() {
    let segmenter = Segmenter { max_tokens: 24, ..create_segmenter() };
    let output =
        translate_with_unit(&segmenter, ["we left", "wir gingen"], Format::Text, "when the rain ended, we left");
    assert_eq!(output, "WHEN THE RAIN ENDED, WE LEFT");
}

#[test]
fn glossary_does_not_alter_a_match() {
    let segmenter = Segmenter { glossary: [("mill", "Werk")].into_iter().collect(), ..create_segmenter() };
    assert_eq!(translate_with_unit(&segmenter, ["Mill.", "Mühle."], Format::Text, "Go on. Mill."), "GO ON. Mühle.");
}

#[test]
fn placeholders_are_those_of_the_source() {
    let unit = ["Copy «1/» to «2/»", "Nach «2/» kommt «1/»"];
    assert_translations(Format::Text, unit, &[("Copy {a} to {b}", "Nach {b} kommt {a}"), ("Copy to", "COPY TO")]);
    assert_translations(
        Format::Html,
        unit,
        &[("Copy <code>a</code> to <kbd>b</kbd>", "Nach <kbd>b</kbd> kommt <code>a</code>")],
    );
    let cases = [("Hi %s, see %d", "%2$d für %1$s"), ("Hi %d, see %d", "HI %d, SEE %d")];
    assert_translations(Format::Text, ["Hi %s, see %d", "%2$d für %1$s"], &cases);
}

#[test]
fn format_keeps_the_directives_and_addresses_of_a_match() {
    let format_resources = |text| format!("<resources><string name=\"a\">{text}</string></resources>");
    let unit = ["Hi %s, see %d", "%2$d für %1$s"];
    assert_translations(Format::Android, unit, &[(&format_resources(unit[0]), &format_resources(unit[1]))]);
    let cases = [(r#"["Write to us"]"#, r#"["Mail an info@example.org"]"#)];
    assert_translations(Format::Json, ["Write to us", "Mail an info@example.org"], &cases);
}

#[test]
fn singular_form_with_a_count_matches_only_a_source_with_the_count() {
    let catalog =
        "msgid \"One file\"\nmsgid_plural \"%d files\"\nmsgstr[0] \"%d fichier\"\nmsgstr[1] \"%d fichiers\"\n";
    let memory: TranslationMemory = read_translation_memory("memory.po", catalog.as_bytes(), None).unwrap().into();
    let (pipeline, segmenter) = (create_pipeline(&memory, "fr").unwrap(), create_segmenter());
    let translate =
        |text| translate_with_pipeline(&pipeline, &segmenter, Passage::from_text(text), str::to_uppercase).text;
    assert_eq!(["One file", "%d file", "%d files"].map(translate), ["ONE FILE", "%d fichier", "%d fichiers"]);
}

#[test]
fn codes_position_the_markers() {
    let unit = ["«1»Read«/» the «2»news«/»", "Die «2»Zeitung«/» jetzt «1»lesen«/»"];
    let cases = [
        ("<b>Read</b> the <i>news</i>", "Die <i>Zeitung</i> jetzt <b>lesen</b>"),
        ("<u><b>Read</b> the news</u>", "<u>Die Zeitung jetzt <b>lesen</b></u>"),
        ("Read the news", "Die Zeitung jetzt lesen"),
    ];
    assert_translations(Format::Html, unit, &cases);
    assert_translations(Format::Text, unit, &cases);
    let unit = ["Click <a href=\"/old\">here</a>.", "<a href=\"/old\">Hier</a> klicken."];
    assert_translations(Format::Html, unit, &[("Click <a href=/new>here</a>.", "<a href=/new>Hier</a> klicken.")]);
}

#[test]
fn markers_without_codes_are_projected() {
    let cases = [("We visit <b>Berlin</b> today.", "<b>Berlin</b> besuchen wir heute.")];
    assert_translations(Format::Html, ["We visit Berlin today.", "Berlin besuchen wir heute."], &cases);
}

#[test]
fn icu_message_matches_whole_or_by_branch() {
    let (source, target) = ("{n, plural, other {# cats}}", "{n, plural, one {# Katze} other {# Katzen}}");
    assert_translations(Format::Text, [source, target], &[(source, target)]);
    let cases = [("{g, select, f {Hi {name}} other {Bye}}", "{g, select, f {{name}, hallo} other {BYE}}")];
    assert_translations(Format::Text, ["Hi {name}", "{name}, hallo"], &cases);
}

#[test]
fn languages_match_by_script_and_region() {
    let memory = create_memory(&[
        &[("en-US", "Street"), ("de-CH", "Strasse"), ("zh-Hans", "街道"), ("fr", "Rue")],
        &[("de-DE", "Straße"), ("en", "Street")],
        &[("en", "Street"), ("de-AT", "Gasse"), ("pt-PT", "Rua")],
    ]);
    for (language, expected) in
        [("de", "Straße"), ("de-CH", "Strasse"), ("fr-CA", "Rue"), ("zh", "街道"), ("pt", "Rua")]
    {
        let (pipeline, source) = (create_pipeline(&memory, language).unwrap(), Passage::from_text("Street"));
        let translation = translate_with_pipeline(&pipeline, &create_segmenter(), source, |_| unreachable!());
        assert_eq!((&*translation.text, translation.needs_review), (expected, false));
    }
    for language in ["zh-Hant", "zh-TW", "pt-BR", "it"] {
        let languages = "de-AT, de-CH, de-DE, en, en-US, fr, pt-PT, zh-Hans";
        let expected =
            format!("the translation memory has no unit from en into {language}; its languages are {languages}");
        assert_eq!(create_pipeline(&memory, language).err(), Some(expected));
    }
}

#[test]
fn undeclared_languages_follow_the_variant_order_and_the_last_unit_wins() {
    let memory = create_memory(&[&[("", "Gift"), ("", "Gabe")], &[("", "Gift"), ("", "Geschenk")]]);
    let memory: TranslationMemory = serde_json::from_str(&serde_json::to_string(&memory).unwrap()).unwrap();
    let pipeline = create_pipeline(&memory, "de").unwrap();
    let translate =
        |text| translate_with_pipeline(&pipeline, &create_segmenter(), Passage::from_text(text), str::to_uppercase);
    assert_eq!([translate("Gift").text, translate("Gabe").text], ["Geschenk", "GABE"]);
}
