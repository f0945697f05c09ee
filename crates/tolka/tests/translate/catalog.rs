//! Language codes and detection in a `Catalog`. The routes depend only on the pairs that the models are given.

use std::io::Cursor;

use tolka::{Catalog, Format, LanguageTag, MemoryUnit, MemoryVariant, Options, TranslationMemory, Translator};

use crate::multilingual::copy_to_temp;
use crate::{create_disabled_cache, get_shared_fixture_root};

const GERMAN: &str = "Die Regierung hat am Montag beschlossen, dass die Steuern im nächsten Jahr nicht steigen.";
const ENGLISH: &str = "The government decided on Monday that taxes will not rise in the following year.";
const LABELS: [&str; 12] = [
    "Sign in",
    "Delete file",
    "Settings",
    "Open folder",
    "Save as",
    "New window",
    "Insert table",
    "Zoom in",
    "Undo",
    "Rename",
    "Send message",
    "Find next",
];

fn get_model_path(name: &str) -> String {
    get_shared_fixture_root().join(name).display().to_string()
}

fn create_options(from: &str, to: &str) -> Options {
    Options { from: Some(from.into()), to: Some(to.into()), max_output: Some(4), ..Options::default() }
}

fn build_catalog(models: impl IntoIterator<Item = String>) -> Catalog {
    Catalog::builder(models).cache(create_disabled_cache()).threads(1).build().unwrap()
}

/// A catalog in which one tiny model serves each of `pairs`, such as `en:de`.
fn build_catalog_of_pairs(pairs: &[&str]) -> Catalog {
    build_catalog(pairs.iter().map(|pair| format!("{pair}={}", get_model_path("marian-spm"))))
}

fn detect_lines(catalog: &Catalog, to: &str, lines: &[&str]) -> Vec<String> {
    let results = catalog.with(create_options("auto", to)).translate_lines(Cursor::new(lines.join("\n")));
    results.map(|result| result.unwrap().detected.unwrap().language).collect()
}

#[test]
fn confident_language_without_route_is_an_error() {
    let catalog = build_catalog([get_model_path("t5")]).with(create_options("auto", "fr"));
    let polish = "Rząd postanowił w poniedziałek, że w przyszłym roku podatki nie wzrosną.";
    for (text, expected) in [
        (GERMAN, "de"),
        (polish, "pl"),
        ("Правительство решило, что в следующем году налоги не вырастут.", "ru"),
        ("ສະບາຍດີຕອນເຊົ້າ", "und"),
    ] {
        assert_eq!(catalog.detect(text).language, expected);
        let message = catalog.translate([text]).unwrap_err().to_string();
        assert!(message.starts_with(&format!("line 1: it seems to be in {expected}, and")), "{message}");
    }
    assert_eq!(detect_lines(&catalog, "fr", &["", "π = 3", "417", "Direction", ENGLISH]), ["en"; 5]);
}

#[test]
fn single_candidate_does_not_make_a_result_confident() {
    let catalog = build_catalog_of_pairs(&["en:ja"]);
    assert!(catalog.detect("Datei").confidence <= 0.5);
    assert!(catalog.detect(ENGLISH).confidence > 0.9);
}

#[test]
fn low_confidence_text_is_translated_and_confident_target_language_is_copied() {
    let catalog = build_catalog_of_pairs(&["en:de", "de:en"]).with(create_options("auto", "de"));
    for (translation, label) in catalog.translate(LABELS).unwrap().into_iter().zip(LABELS) {
        assert_eq!(translation.detected.unwrap().language, "en", "{label}");
    }
    assert_eq!(catalog.translate([GERMAN]).unwrap()[0].text, GERMAN);
}

#[test]
fn low_confidence_line_inherits_language_of_preceding_lines() {
    let catalog = build_catalog_of_pairs(&["en:de", "de:en", "ja:en", "zh:en"]);
    let lines =
        [GERMAN, "Hotel", "Status", ENGLISH, "Hotel", "Sign in", "これは新しい設定の画面です。", "設定", "Hotel"];
    let languages = detect_lines(&catalog, "en", &lines);
    assert_eq!(languages[..8], ["de", "de", "de", "en", "en", "en", "ja", "ja"]);
    assert_ne!(languages[8], "ja");

    // No label is confident on its own, but together they are.
    let catalog = build_catalog_of_pairs(&["en:de", "de:en"]);
    assert_eq!(detect_lines(&catalog, "en", &LABELS.repeat(2))[LABELS.len()..], ["en"; LABELS.len()]);
}

#[test]
fn detected_document_is_translated_as_with_an_explicit_language() {
    let catalog = build_catalog_of_pairs(&["de:en", "en:pl"]);
    let page = format!("<p>{GERMAN} <b>Hotel</b></p>");
    let messages = format!("msgid \"{GERMAN}\"\nmsgid_plural \"{GERMAN}\"\nmsgstr[0] \"\"\nmsgstr[1] \"\"\n");
    for (format, document) in [(Format::Html, page), (Format::Po, messages)] {
        for to in ["en", "pl"] {
            let [detected, explicit] = ["auto", "de"].map(|from| {
                catalog.with(Options { format, ..create_options(from, to) }).translate([&document]).unwrap().remove(0)
            });
            assert_eq!((detected.text, detected.detected.unwrap().language), (explicit.text, "de".into()));
        }
    }
}

#[test]
fn script_and_region_select_among_models() {
    let find_used_model = |pairs: &[&str], from, to| {
        let catalog = build_catalog_of_pairs(pairs);
        catalog.with(create_options(from, to)).translate(["red"]).ok()?;
        catalog.models().iter().position(|model| model.bytes > 0)
    };
    assert_eq!(find_used_model(&["zho:eng", "en:zt"], "zh-TW", "en"), Some(0));
    assert_eq!(find_used_model(&["zh:en", "zt:en"], "zh-TW", "en"), Some(1));
    assert_eq!(find_used_model(&["zt:en", "zh:en"], "cmn", "en-GB"), Some(1));
    assert_eq!(find_used_model(&["en:por", "en:pob"], "en-US", "pt-BR"), Some(1));
    assert_eq!(find_used_model(&["en:pob", "en:por"], "eng", "pt"), Some(1));
    assert_eq!(find_used_model(&["en:zho", "zho:en"], "en", "zh-Hant"), None);
}

#[test]
fn only_a_model_without_declared_target_ignores_it() {
    let undeclared = build_catalog([get_model_path("marian-spm")]);
    assert!(undeclared.ignores_target_language());
    for from in ["en", "auto"] {
        assert!(undeclared.with(create_options(from, "fr")).ignores_target_language());
        assert!(!build_catalog_of_pairs(&["en:fr"]).with(create_options(from, "fr")).ignores_target_language());
    }
    assert!(!build_catalog([get_model_path("t5")]).with(create_options("en", "fr")).ignores_target_language());
}

#[test]
fn pair_in_directory_name_is_checked_for_single_model() {
    let (model, parent) = (copy_to_temp(&get_shared_fixture_root().join("marian-spm")), tempfile::tempdir().unwrap());
    let path = parent.path().join("small-en-de").display().to_string();
    std::fs::rename(model.path(), &path).unwrap();
    let build = |to| {
        Catalog::builder([&path]).with(create_options("en", to)).cache(create_disabled_cache()).build_any().map(drop)
    };
    assert!(build("deu").is_ok());
    assert!(build("fr").unwrap_err().to_string().contains("it translates to de, according to its name"));
    assert!(!Translator::builder(&path).languages().unwrap().declares_target());
}

#[test]
fn memory_match_bypasses_both_stages_of_a_pivot() {
    let variants = [("de", GERMAN), ("pl", "Podatki nie wzrosną.")];
    let variants = variants.map(|(language, text)| MemoryVariant::new(LanguageTag::parse(language), text)).into();
    let translation_memory = TranslationMemory::from(vec![MemoryUnit { variants }]);
    let catalog = build_catalog_of_pairs(&["de:en", "en:pl"]);
    let rest = catalog.with(create_options("de", "pl")).translate(["Hotel"]).unwrap().remove(0).text;
    let options = Options { translation_memory: translation_memory.clone(), ..create_options("de", "pl") };
    let translations = catalog.with(options).translate([format!("{GERMAN} Hotel")]).unwrap();
    assert_eq!(translations[0].text, format!("Podatki nie wzrosną. {rest}"));

    let error = catalog.with(Options { translation_memory, ..create_options("de", "en") }).translate(["Hotel"]);
    assert!(error.unwrap_err().to_string().ends_with("no unit from de into en; its languages are de, pl"));
}
