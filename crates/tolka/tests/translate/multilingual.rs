//! NLLB, M2M-100, mBART-50, mT5 and MADLAD-400, compared with transformers' outputs.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tolka::{Languages, Options, Precision, ScoreOptions, Scorer, Translator};

use crate::{create_disabled_cache, get_shared_fixture_root};

#[derive(Deserialize)]
struct Case {
    to: Option<String>,
    source: String,
    target: String,
    log_prob: f32,
    greedy: String,
    #[serde(default)]
    beam4: Vec<String>,
    #[serde(default)]
    beam4_scores: Vec<f32>,
}

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn copy_to_temp(from: &Path) -> TempDir {
    fn copy_directory(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.is_dir() { copy_directory(&from, &to) } else { fs::copy(from, to).map(drop).unwrap() }
        }
    }
    let copied = TempDir::new().unwrap();
    copy_directory(from, copied.path());
    copied
}

pub fn set_json_key(file: &Path, key: &str, value: Value) {
    let mut table: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    table[key] = value;
    fs::write(file, table.to_string()).unwrap();
}

pub fn get_build_error(model: &Path, to: Option<&str>) -> String {
    let built = Translator::builder(model.to_str().unwrap()).to(to).cache(create_disabled_cache()).build();
    built.map(drop).unwrap_err().to_string()
}

pub fn read_languages(model: &Path) -> Languages {
    Translator::builder(model.to_str().unwrap()).languages().unwrap()
}

/// Checks the texts and scores in the `expected.json` of `directory`, which were generated with `max_output`.
pub fn assert_matches_reference(directory: &Path, model: &str, max_output: usize) {
    let cases: Vec<Case> = serde_json::from_slice(&fs::read(directory.join("expected.json")).unwrap()).unwrap();
    let (model, to) = (directory.join(model).display().to_string(), cases[0].to.clone());
    let builder =
        Translator::builder(&model).to(to.as_deref()).precision(Precision::F32).cache(create_disabled_cache());
    let translator = builder.build().unwrap();
    let scorer = Scorer::builder(&model)
        .with(ScoreOptions { to, ..Default::default() })
        .cache(create_disabled_cache())
        .build()
        .unwrap();
    for case in cases {
        let translate = |beam, n_best| {
            let [beam, n_best, max_output] = [beam, n_best, max_output].map(Some);
            let options = Options { raw: true, to: case.to.clone(), beam, n_best, max_output, ..Options::default() };
            translator.with(options).unwrap().translate([&case.source]).unwrap().remove(0)
        };
        assert_eq!(translate(1, 1).text.trim(), case.greedy.trim(), "{model}: {}", case.source);
        let scorer = scorer.with(&ScoreOptions { to: case.to.clone(), ..Default::default() }).unwrap();
        let score = scorer.score([format!("{}\t{}", case.source, case.target)]).unwrap()[0].score;
        assert!((score - case.log_prob).abs() < 1e-3, "{model}: {}: {score}, not {}", case.source, case.log_prob);
        for n_best in 1..=case.beam4.len() {
            for (actual, (text, score)) in translate(4, n_best).n_best().zip(case.beam4.iter().zip(&case.beam4_scores))
            {
                assert_eq!(actual.text.trim(), text.trim(), "{model} at beam 4: {}", case.source);
                assert!((actual.score - score).abs() < 1e-3, "{model}: {}: {}, not {score}", case.source, actual.score);
            }
        }
    }
}

#[test]
fn each_family_matches_transformers() {
    // transformers' limit includes the start token and the forced tokens.
    for (name, max_output) in [("nllb", 22), ("m2m-100", 22), ("mbart-50", 9), ("mt5", 23), ("madlad", 23)] {
        assert_matches_reference(&get_fixture_path("multilingual").join(name), "", max_output);
    }
}

#[test]
fn every_tokenizer_file_layout_is_supported() {
    let check_without = |name: &str, files: &[&str]| {
        let copied = copy_to_temp(&get_fixture_path("multilingual").join(name));
        for key in ["added_tokens_decoder", "additional_special_tokens"] {
            set_json_key(&copied.path().join("tokenizer_config.json"), key, Value::Null);
        }
        files.iter().for_each(|file| fs::remove_file(copied.path().join(file)).unwrap());
        assert_matches_reference(copied.path(), "", 22);
    };
    check_without("nllb", &["sentencepiece.bpe.model"]);
    check_without("nllb", &["tokenizer.json"]);
    check_without("m2m-100", &[]);
    check_without("m2m-100", &["added_tokens.json", "special_tokens_map.json"]);
}

#[test]
fn iso_codes_map_to_model_codes() {
    let model = tolka_models::open(&get_fixture_path("multilingual/nllb")).unwrap();
    let (languages, vocabulary) = (&model.spec.languages, &model.sources[0]);
    let first = |to| {
        languages
            .build_prefix(None, Some(to))
            .unwrap()
            .get_forced_start(vocabulary)
            .and_then(|id| vocabulary.get_token(id))
    };
    let expected_codes =
        ["deu_Latn", "deu_Latn", "arb_Arab", "zho_Hans", "zho_Hant", "zho_Hant", "ace_Latn", "srp_Cyrl"];
    assert_eq!(["de", "de-AT", "ar", "zh", "zh-TW", "zt", "ace-latn", "sr"].map(first), expected_codes.map(Some));

    let prefix = languages.build_prefix(Some("ar"), Some("zho_Hant")).unwrap();
    assert_eq!((prefix.source_language(), prefix.target_language()), (Some("ar"), Some("zh")));
    let first = |line| vocabulary.get_token(prefix.encode(vocabulary, line)[0]);
    assert_eq!(["red", "fra_Latn rouge", "xyz_Latn red"].map(first), ["arb_Arab", "fra_Latn", "arb_Arab"].map(Some));
}

#[test]
fn unknown_language_error_suggests_similar_codes() {
    for (name, to, suggestion) in [
        ("nllb", "ace", "did you mean ace_Arab (Achinese (Arab)) or ace_Latn (Achinese (Latn))?"),
        ("nllb", "sr-Latn", "did you mean srp_Cyrl (Serbian)?"),
        ("nllb", "fre", "did you mean fra_Latn (French)?"),
        ("m2m-100", "Germann", "it translates to 100 languages; did you mean de (German)?"),
        ("mbart-50", "jp", "ja_XX (Japanese)"),
        ("madlad", "translate", "it translates to de, fr, zh, zh_Hant"),
    ] {
        let message = get_build_error(&get_fixture_path("multilingual").join(name), Some(to));
        assert!(message.contains(suggestion), "{message}");
    }
}

#[test]
fn fine_tuned_model_has_default_pair() {
    let copied = copy_to_temp(&get_fixture_path("multilingual/mbart-50"));
    assert!(get_build_error(copied.path(), None).starts_with("choose a target language"));
    let french = tolka_models::open(copied.path()).unwrap().sources[0].find_id("fr_XX");
    set_json_key(&copied.path().join("generation_config.json"), "forced_bos_token_id", json!(french));
    set_json_key(&copied.path().join("tokenizer_config.json"), "src_lang", json!("de_DE"));
    let translator =
        Translator::builder(copied.path().to_str().unwrap()).cache(create_disabled_cache()).build().unwrap();
    assert_eq!((translator.source_language(), translator.target_language()), (Some("de"), Some("fr")));

    set_json_key(&copied.path().join("tokenizer_config.json"), "tokenizer_class", json!("MBartTokenizer"));
    assert!(get_build_error(copied.path(), None).ends_with("the tokenizer MBartTokenizer is not supported"));
}

#[test]
fn languages_are_read_without_weights() {
    let pairs = |model: &Path| {
        let copied = copy_to_temp(model);
        for file in fs::read_dir(copied.path()).unwrap().map(|entry| entry.unwrap().path()) {
            if file.extension().is_some_and(|kind| kind == "safetensors" || kind == "npz") {
                fs::write(file, "").unwrap();
            }
        }
        let tags = |to: Vec<tolka::Language>| to.into_iter().map(|to| to.tag).collect::<Vec<_>>().join(" ");
        read_languages(copied.path())
            .pairs()
            .into_iter()
            .map(|(from, to)| format!("{}: {}", from.tag, tags(to)))
            .collect::<Vec<_>>()
    };
    assert_eq!(pairs(&get_shared_fixture_root().join("t5")), ["en: de fr"]);
    assert_eq!(pairs(&get_shared_fixture_root().join("hf-marian")), ["en: de"]);
    assert_eq!(pairs(&get_fixture_path("factory/firefox")), ["en: de"]);
    assert_eq!(pairs(&get_shared_fixture_root().join("marian-spm")), [""; 0]);
    assert_eq!(pairs(&get_fixture_path("multilingual/madlad"))[0], "de: fr zh zh-Hant");
    assert_eq!(pairs(&get_fixture_path("multilingual/nllb"))[3], "de: ace-Arab ace-Latn ar en fr sr zh zh-Hant");

    let targets = read_languages(&get_shared_fixture_root().join("opus-zip/opus.zip")).targets();
    assert_eq!([&*targets[1].code, &targets[1].iso, &targets[1].name], ["fra", "fr", "French"]);
}
