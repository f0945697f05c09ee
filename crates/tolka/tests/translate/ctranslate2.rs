//! CTranslate2 directories and Argos packages, compared with CTranslate2's outputs.

use std::fs;

use serde_json::{Value, json};
use tolka::{Precision, Translator};

use crate::create_disabled_cache;
use crate::multilingual::{
    assert_matches_reference, copy_to_temp, get_build_error, get_fixture_path, read_languages, set_json_key,
};

const MAX_OUTPUT: usize = 16;

#[test]
fn each_converter_and_type_matches_ctranslate2() {
    for name in ["t5", "marian-mt", "nllb", "m2m-100", "mbart-50", "madlad", "opus", "argos-old"] {
        assert_matches_reference(&get_fixture_path("ctranslate2").join(name), "", MAX_OUTPUT);
    }
    assert_matches_reference(&get_fixture_path("ctranslate2/argos"), "en_de.argosmodel", MAX_OUTPUT);
    assert_matches_reference(&get_fixture_path("ctranslate2/t5"), "model.bin", MAX_OUTPUT);
}

#[test]
fn relative_positions_are_batch_invariant() {
    let model = get_fixture_path("ctranslate2/argos/en_de.argosmodel");
    let builder = Translator::builder(model.to_str().unwrap())
        .raw(true)
        .precision(Precision::Bf16)
        .max_output(12)
        .cache(create_disabled_cache());
    let lines = ["red", "the old dog sees a small red door near the river", "a boat", "mill under green lamp"];
    let unbatched = builder.clone().threads(1).batch(1).build().unwrap().translate(lines).unwrap();
    assert_eq!(builder.threads(3).build().unwrap().translate(lines).unwrap(), unbatched);
}

#[test]
fn text_vocabulary_accepts_bom_and_crlf() {
    let copied = copy_to_temp(&get_fixture_path("ctranslate2/argos-old"));
    let file = copied.path().join("model/target_vocabulary.txt");
    fs::write(&file, format!("\u{feff}{}\r\n", fs::read_to_string(&file).unwrap().replace('\n', "\r\n"))).unwrap();
    assert_matches_reference(copied.path(), "", MAX_OUTPUT);
}

#[test]
fn languages_come_from_tokens_or_metadata() {
    let targets = |name| {
        read_languages(&get_fixture_path("ctranslate2").join(name))
            .targets()
            .into_iter()
            .map(|to| to.tag)
            .collect::<Vec<_>>()
    };
    assert_eq!([targets("argos/en_de.argosmodel"), targets("opus")], [&["de"][..], &["de", "fr"]]);
    assert_eq!(["t5", "m2m-100", "mbart-50"].map(|name| targets(name).len()), [0, 100, 52]);
}

/// Returns the error for the fixture after the first `old` in its `model.bin` is overwritten by `new`.
fn get_error_after_patch(old: &[u8], new: &[u8]) -> String {
    let copied = copy_to_temp(&get_fixture_path("ctranslate2/t5"));
    let file = copied.path().join("model.bin");
    let mut bytes = fs::read(&file).unwrap();
    let index = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[index..][..new.len()].copy_from_slice(new);
    fs::write(file, bytes).unwrap();
    get_build_error(copied.path(), None)
}

#[test]
fn invalid_or_unsupported_model_file_is_rejected() {
    let cases: [(&[u8], &[u8], &str); 8] = [
        (b"\x06", b"\x07", "version 7"),
        (b"Spec\0\x07", b"Spec\0\x08", "`revision: 8` is not supported"),
        (b"TransformerSpec", b"TranscriberSpec", "the model type \"TranscriberSpec\""),
        (b"Spec\0\x07", b"Spec\0\x07\0\0\0\xff\xff\xff\xff", "corrupt"),
        (
            b"embeddings/weight\0\x02",
            b"embeddings/weight\0\x02\xff\xff\xff\xff",
            "in the variable \"decoder/embeddings/weight\"",
        ),
        (
            b"decoder/alibi\0\0\x01\x01\0\0\0\0",
            b"decoder/alibi\0\0\x01\x01\0\0\0\x01",
            "`decoder/alibi: 1` is not supported",
        ),
        (b"decoder/num_heads\0\0\x02\x02\0\0\0", b"decoder/num_heads\0\0\x02\x02\0\0\0\x05", "5 heads do not divide"),
        (b"decoder/layer_norm/gamma", b"decoder/project_in", "a transformer with \"project_in\""),
    ];
    for (old, new, cause) in cases {
        let message = get_error_after_patch(old, new);
        assert!(message.contains("model.bin: ") && message.contains(cause), "{message}");
    }
}

#[test]
fn corrupt_model_file_does_not_panic() {
    let (copied, mut rng) = (copy_to_temp(&get_fixture_path("ctranslate2/argos-old")), fastrand::Rng::with_seed(1));
    let file = copied.path().join("model/model.bin");
    let original = fs::read(&file).unwrap();
    for length in (0..40).chain((0..40).map(|_| rng.usize(..original.len()))).chain([original.len() - 1]) {
        fs::write(&file, &original[..length]).unwrap();
        assert!(get_build_error(copied.path(), None).contains("model.bin: "));
    }
    // The bytes that follow a name are a rank, a shape, a type and a length.
    let names: Vec<_> = (0..original.len() - 24).filter(|&index| original[index..].starts_with(b"weight\0")).collect();
    for _ in 0..100 {
        let mut bytes = original.clone();
        bytes[names[rng.usize(..names.len())] + rng.usize(7..21)] ^= rng.u8(1..);
        fs::write(&file, bytes).unwrap();
        assert!(get_build_error(copied.path(), None).contains("model.bin: "));
    }
}

#[test]
fn tokenizer_and_config_files_are_validated() {
    let get_error_after = |name, alter: &dyn Fn(&std::path::Path)| {
        let copied = copy_to_temp(&get_fixture_path("ctranslate2").join(name));
        alter(copied.path());
        get_build_error(copied.path(), None)
    };
    let rename_file = |name, old, new| {
        get_error_after(name, &|directory| fs::rename(directory.join(old), directory.join(new)).unwrap())
    };
    let set_key = |name, file, key, value: Value| {
        get_error_after(name, &|directory| set_json_key(&directory.join(file), key, value.clone()))
    };
    for (message, cause) in [
        (rename_file("t5", "spiece.model", "gone"), "the converter left out the tokenizer"),
        (rename_file("t5", "config.json", "gone"), "config.json: no such file"),
        (rename_file("t5", "shared_vocabulary.json", "gone"), "shared_vocabulary.json: no such file"),
        (rename_file("opus", "target.spm", "gone"), "tokenizes the target"),
        (rename_file("argos-old", "sentencepiece.model", "bpe.model"), "BPE with Moses tokenization is not supported"),
        (set_key("argos-old", "metadata.json", "type", json!("sbd")), "`type: \"sbd\"` is not supported"),
        (set_key("t5", "config.json", "decoder_start_token", Value::Null), "mBART-25"),
        (set_key("t5", "config.json", "eos_token", json!("<end>")), "no <end> token"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn inline_task_prefix_applies_to_each_sentence() {
    let builder =
        Translator::builder(get_fixture_path("ctranslate2/t5").to_str().unwrap()).cache(create_disabled_cache());
    let lines = ["The red door. The old mill.", "The red door.", "The old mill."];
    let actual =
        builder.build().unwrap().translate(lines.map(|line| format!("translate English to French: {line}"))).unwrap();
    assert_eq!(actual[0].text, format!("{} {}", actual[1].text, actual[2].text));
}
