//! How a pair of languages becomes a prefix.

mod common;

use serde_json::{Value, json};
use tolka_models::{Language, Languages, Model, open};

use common::{FixtureCopy, get_fixture_path};

fn encode_with_prefix(model: &Model, from: Option<&str>, to: Option<&str>, line: &str) -> Result<Vec<u32>, String> {
    let prefix = model.spec.languages.build_prefix(from, to).map_err(|error| error.to_string())?;
    Ok(prefix.encode(&model.sources[0], line))
}

fn encode_without_prefix(model: &Model, text: &str) -> Result<Vec<u32>, String> {
    Ok([model.sources[0].encode(text), vec![model.sources[0].eos()]].concat())
}

#[test]
fn language_token_selects_target() {
    let model = open(&get_fixture_path("opus-zip/opus.zip")).unwrap();
    let expect_token = |token| {
        Ok([vec![model.sources[0].find_id(token).unwrap()], encode_without_prefix(&model, "red door").unwrap()]
            .concat())
    };
    for to in ["de", "deu", "DE", "de-AT"] {
        assert_eq!(encode_with_prefix(&model, Some("en"), Some(to), "red door"), expect_token(">>deu<<"));
    }
    assert_eq!(encode_with_prefix(&model, None, Some("de"), ">>fra<< red door"), expect_token(">>fra<<"));
    for line in [">>xyz<< red door", ">>", ">>ü"] {
        assert_eq!(
            encode_with_prefix(&model, None, Some("de"), line).unwrap()[1..],
            encode_without_prefix(&model, line).unwrap()
        );
    }

    let get_error = |from, to| encode_with_prefix(&model, from, to, "").unwrap_err();
    assert_eq!(get_error(None, None), "choose a target language; the model translates to deu, fra");
    assert_eq!(get_error(None, Some("es")), "the model does not translate to \"es\"; it translates to deu, fra");
    assert_eq!(get_error(Some("it"), Some("de")), "the model does not translate from \"it\"; it translates from eng");
}

#[test]
fn ambiguous_script_or_region_is_rejected() {
    let codes = [">>srp_Cyrl<<", ">>srp_Latn<<", ">>pt<<", ">>pt_BR<<", ">>cmn_Hans<<"];
    let list = ["</s>", "<unk>"].iter().chain(&codes).map(|token| format!("{token}\n")).collect::<String>();
    let model = FixtureCopy::new("marian-tied-layers").write_file("source.txt", list).open_model();
    let token =
        |to| encode_with_prefix(&model, None, Some(to), "").ok().and_then(|ids| model.sources[0].get_token(ids[0]));
    assert_eq!(["sr-latn", "por", "pt-BR", "cmn"].map(token), [1, 2, 3, 4].map(|index| Some(codes[index])));
    assert_eq!(["sr", "cmn_Hant"].map(token), [None, None]);
}

/// Asserts that a vocabulary with a token for each of `codes` maps each requested target to the expected code.
#[track_caller]
fn assert_target_tokens(codes: &str, cases: &[(&str, Option<&str>)]) {
    let tokens: String = codes.split(' ').map(|code| format!(">>{code}<<\n")).collect();
    let model =
        FixtureCopy::new("marian-tied-layers").write_file("source.txt", format!("</s>\n<unk>\n{tokens}")).open_model();
    for &(requested, expected) in cases {
        let token = encode_with_prefix(&model, None, Some(requested), "")
            .ok()
            .and_then(|ids| model.sources[0].get_token(ids[0]));
        assert_eq!(token, expected.map(|code| format!(">>{code}<<")).as_deref(), "{requested} among {codes}");
    }
}

#[test]
fn exact_spelling_wins_over_matching_script_and_then_bare_code() {
    let (simplified, traditional) = (Some("cmn_Hans"), Some("cmn_Hant"));
    assert_target_tokens(
        "cmn_Hans cmn_Hant cmn yue_Hant yue yue_Hans",
        &[("zh", simplified), ("zh-CN", simplified), ("zho", simplified), ("zh-TW", traditional), ("zt", traditional)],
    );
    assert_target_tokens("cmn_Hans cmn yue_Hant yue", &[("cmn", Some("cmn")), ("yue", Some("yue")), ("zh-Hant", None)]);
    assert_target_tokens("cmn cmn_Hant", &[("zh", Some("cmn")), ("zh-Hans", Some("cmn"))]);
    assert_target_tokens(
        "pes pes_Latn pes_Thaa nno nob nob_Hebr",
        &[("fa", Some("pes")), ("fa-IR", Some("pes")), ("fa-Latn", Some("pes_Latn")), ("no", Some("nob"))],
    );
}

#[test]
fn region_selects_its_token_and_otherwise_the_bare_code() {
    let brazilian = Some("pt_BR");
    assert_target_tokens(
        "pt pt_br pt_BR pt_PT es es_MX",
        &[("pt-BR", brazilian), ("pb", brazilian), ("pt_br", Some("pt_br")), ("pt", Some("pt")), ("es-AR", Some("es"))],
    );
    assert_target_tokens("por pob", &[("pt-BR", Some("pob")), ("pt", Some("por")), ("pt-PT", Some("por"))]);
    assert_target_tokens("pt_BR pt_PT", &[("pt", None)]);
}

#[test]
fn declared_source_has_no_default_script() {
    for from in ["zh", "zh-TW", "zh-Hant", "zt", "cmn_Hans"] {
        assert!(Languages::from_declared("zho", "eng").build_prefix(Some(from), Some("en")).is_ok(), "{from}");
    }
    assert!(Languages::from_declared("zt", "en").build_prefix(Some("zh-CN"), None).is_err());
    assert!(Languages::from_declared("eng", "zho").build_prefix(None, Some("zh-TW")).is_err());
}

#[test]
fn invalid_code_is_rejected_by_every_model() {
    let [undeclared, flan] =
        ["marian-spm", "flan-t5"].map(|name| open(&get_fixture_path(name)).unwrap().spec.languages);
    for languages in [undeclared, flan, Languages::from_declared("en", "de")] {
        assert!(languages.build_prefix(Some("eng"), Some("de-AT")).is_ok());
        for code in ["zzz", "german", "", "und", "de-", "de-?!", "en US", "de-subtagtoolong"] {
            for (from, to) in [("en", code), (code, "de")] {
                let message = languages.build_prefix(Some(from), Some(to)).unwrap_err().to_string();
                assert!(message.contains(&format!("{code:?}")), "{message}");
            }
            assert_eq!(Language::parse(code), None);
        }
    }
    let iso_codes = ["eng", "en-US", "zh-Hant", "cmn", "pob"].map(|code| Language::parse(code).unwrap().iso);
    assert_eq!(iso_codes, ["en", "en", "zh", "zh", "pt"]);
}

#[test]
fn declared_pair_is_validated() {
    let model = open(&get_fixture_path("hf-marian")).unwrap();
    assert_eq!(encode_with_prefix(&model, None, None, "red"), encode_without_prefix(&model, "red"));
    assert_eq!(encode_with_prefix(&model, Some("eng"), Some("de"), "red"), encode_without_prefix(&model, "red"));
    assert!(encode_with_prefix(&model, None, Some("fr"), "red").unwrap_err().contains("it translates to de"));

    for group in [json!("ROMANCE"), json!("mul"), json!("gem"), Value::Null] {
        let model =
            FixtureCopy::new("hf-marian").set_json_key("tokenizer_config.json", "source_lang", group).open_model();
        assert_eq!(encode_with_prefix(&model, Some("it"), None, "red"), encode_without_prefix(&model, "red"));
    }
}

#[test]
fn t5_accepts_declared_tasks_and_flan_t5_any_pair() {
    let (t5, flan) = (open(&get_fixture_path("t5")).unwrap(), open(&get_fixture_path("flan-t5")).unwrap());
    assert_eq!(
        encode_with_prefix(&t5, None, Some("fra"), "red"),
        encode_without_prefix(&t5, "translate English to French: red")
    );
    for (from, to) in [(None, None), (None, Some("es")), (Some("fr"), Some("de"))] {
        assert!(encode_with_prefix(&t5, from, to, "red").unwrap_err().ends_with("translates en to de, en to fr"));
    }
    assert_eq!(
        encode_with_prefix(&flan, Some("de"), Some("en"), "rot"),
        encode_without_prefix(&flan, "translate German to English: rot")
    );
    assert!(encode_with_prefix(&flan, None, Some("xx"), "red").unwrap_err().contains("ISO 639"));
}
