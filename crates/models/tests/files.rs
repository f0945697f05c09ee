//! The supported layouts of model files, and the error message for each kind of invalid file.

mod common;

use std::fs;

use serde_json::{Value, json};
use tolka_graph::ops::Norm;
use tolka_models::open;

use common::{FixtureCopy, get_fixture_path};

/// Copies `marian-spm` and moves its embedded options to the decoder config, with `changes` applied.
fn create_marian_fixture(changes: Value) -> FixtureCopy {
    let mut options = json!({
        "models": "model.npz", "vocabs": ["vocab.spm", "vocab.spm"], "ignore-model-config": true, "type": "transformer",
        "dim-emb": 24, "transformer-heads": 4, "transformer-dim-ffn": 40, "enc-depth": 2, "dec-depth": 2,
        "tied-embeddings-all": true,
    });
    options.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    FixtureCopy::new("marian-spm").write_file("decoder.yml", options.to_string())
}

#[test]
fn marian_model_opens_by_directory_weights_or_config() {
    for name in ["", "model.npz", "decoder.yml"] {
        assert_eq!(
            open(&get_fixture_path("marian-spm").join(name)).unwrap().spec.decoding.as_ref().unwrap().search.beam(),
            4
        );
    }
    assert_eq!(open(&get_fixture_path("marian-prenorm")).unwrap().target.as_ref().unwrap().len(), 22);
}

#[test]
fn config_with_stale_paths_bom_and_crlf_opens() {
    let config =
        "\u{FEFF}models:\r\n  - /gone/model.npz\r\n\r\nvocabs: [old/vocab.spm, old/vocab.spm]\r\nnormalize: true";
    assert_eq!(
        FixtureCopy::new("marian-spm")
            .write_file("decoder.yml", config)
            .open_model()
            .spec
            .decoding
            .as_ref()
            .unwrap()
            .search
            .normalize(),
        1.0
    );
}

#[test]
fn embedded_options_override_config_and_other_options_apply() {
    let model =
        FixtureCopy::new("marian-spm").append_config("dim-emb: 512\nallow-unk: true\nworkspace: 100\n").open_model();
    assert!(model.spec.decoding.as_ref().unwrap().banned.is_empty());
}

#[test]
fn old_pre_norm_models_normalize_only_queries() {
    let count_norm_consumers = |version: &str| {
        let options = "vocabs: [source.yml, target.yml]\nignore-model-config: true\ntype: transformer\ndim-emb: 24\n\
            transformer-heads: 4\ntransformer-dim-ffn: 40\ntransformer-preprocess: n\ntransformer-postprocess: da\n";
        let copy = FixtureCopy::new("marian-prenorm").write_file("decoder.yml", format!("{options}version: {version}"));
        let graph = copy.open_model().graph;
        graph
            .nodes()
            .iter()
            .flat_map(|node| node.inputs())
            .filter(|&&x| graph.match_producer::<Norm>(x).is_some())
            .count()
    };
    // Each of the five blocks reads its norm once, and newer self-attention does so for keys and values too.
    assert_eq!([count_norm_consumers("v1.10.0 6f6d484"), count_norm_consumers("v1.11.0 f00d062")], [5, 9]);
}

#[test]
fn unpacked_opus_package_preprocesses_input() {
    let (zip, directory) =
        (get_fixture_path("opus-zip/opus.zip"), FixtureCopy::new("opus-zip").remove_file("opus.zip"));
    let package = tolka_formats::Package::open(&zip).unwrap();
    let directory = package
        .list_files()
        .iter()
        .fold(directory, |directory, name| directory.write_file(name, &*package.read(name).unwrap()));
    let clean = open(&zip).unwrap().sources[0].encode("red door");
    assert_eq!(directory.open_model().sources[0].encode("red\u{200B}door"), clean);

    let directory = directory.edit_file("opus.vocab.yml", |bytes| bytes.truncate(bytes.len() - 1));
    directory.open_model();
    let directory = directory.write_file("opus.vocab.yml", "</s>: 0\n<unk>: 1\n");
    directory.assert_open_fails(&["opus.vocab.yml", "2 tokens", "model.npz"]);
    let directory = directory.remove_file("source.spm");
    directory.assert_open_fails(&["source.spm", "no such file"]);
    directory.write_file("source.bpe", "").assert_open_fails(&["source.bpe", "BPE", "not supported"]);
}

#[test]
fn errors_name_missing_and_truncated_files() {
    let files = [
        ("marian-spm", &["model.npz", "vocab.spm"][..]),
        ("hf-marian", &["config.json", "model.safetensors", "vocab.json", "source.spm", "target.spm"]),
        ("hf-marian-pickle", &["target_vocab.json", "pytorch_model.bin"]),
        ("t5", &["spiece.model"]),
    ];
    for (name, file) in files.iter().flat_map(|&(name, files)| files.iter().map(move |&file| (name, file))) {
        FixtureCopy::new(name).edit_file(file, |bytes| bytes.truncate(bytes.len() / 2)).assert_open_fails(&[file]);
        FixtureCopy::new(name).write_file(file, "").assert_open_fails(&[file]);
        FixtureCopy::new(name).remove_file(file).assert_open_fails(&[file]);
    }
    FixtureCopy::new("marian-highway").remove_file("vocab.yml").assert_open_fails(&["no vocabulary", "decoder.yml"]);
    FixtureCopy::new("marian-highway").remove_file("model.npz").assert_open_fails(&["no model", ".npz"]);
    FixtureCopy::new("marian-highway").write_file("other.npz", "").assert_open_fails(&[
        "several models",
        "other.npz",
        "model.npz",
    ]);
    FixtureCopy::new("marian-highway")
        .write_file("vocab.de.yml", "")
        .assert_open_fails(&["cannot tell", "vocab.de.yml"]);
    assert!(open(&get_fixture_path("absent.npz")).unwrap_err().to_string().contains("absent.npz: no such file"));
    assert!(open(&get_fixture_path("t5/config.json")).unwrap_err().to_string().contains("expected a model directory"));
}

#[test]
fn size_mismatch_errors_report_both_sizes() {
    let other_pieces = fs::read(get_fixture_path("marian-legacy/vocab.src.spm")).unwrap();
    FixtureCopy::new("marian-spm").write_file("vocab.spm", other_pieces).assert_open_fails(&[
        "vocab.spm",
        "36",
        "model.npz",
        "60",
    ]);
    FixtureCopy::new("hf-marian").set_json_key("vocab.json", "new", json!(61)).assert_open_fails(&[
        "vocab.json",
        "62",
        "61",
    ]);
    create_marian_fixture(json!({"dim-emb": 32})).assert_open_fails(&["model.npz", "Wemb", "[60, 24]", "[60, 32]"]);
    create_marian_fixture(json!({"transformer-heads": 5})).assert_open_fails(&[
        "decoder.yml",
        "transformer-heads",
        "5",
        "24",
    ]);
    create_marian_fixture(json!({"enc-depth": 3})).assert_open_fails(&["model.npz", "encoder_l3_self_Wq"]);
    create_marian_fixture(json!({"transformer-tied-layers": [1]})).assert_open_fails(&[
        "transformer-tied-layers",
        "1 layers",
        "2",
    ]);

    let t5 = |key, value| FixtureCopy::new("flan-t5").set_json_key("config.json", key, value);
    t5("d_kv", json!(12)).assert_open_fails(&["model.safetensors", "SelfAttention.q.weight", "[32, 24]", "[24, 24]"]);
    t5("num_decoder_layers", json!(2)).assert_open_fails(&["config.json", "2 layers", "model.safetensors has 1"]);
    t5("is_gated_act", json!(false)).assert_open_fails(&["config.json", "no gates"]);
    FixtureCopy::new("t5")
        .set_json_key("config.json", "tie_word_embeddings", json!(false))
        .assert_open_fails(&["lm_head.weight"]);
    let generation = |key, value| FixtureCopy::new("t5").set_json_key("generation_config.json", key, value);
    generation("decoder_start_token_id", json!(500)).assert_open_fails(&["generation_config.json", "500", "104"]);
    generation("eos_token_id", json!([1, 7])).assert_open_fails(&["eos_token_id", "7", "1"]);
}

#[test]
fn out_of_range_settings_are_rejected() {
    let marian =
        ["dim-emb", "enc-depth", "transformer-heads", "transformer-ffn-depth", "transformer-dim-ffn", "beam-size"];
    let t5 = ["d_model", "d_kv", "num_heads", "num_layers", "relative_attention_max_distance"];
    for value in [json!(0), json!(-1), json!(u64::MAX), json!(1_000_000_000), json!(1e300), json!("many")] {
        marian
            .iter()
            .for_each(|key| create_marian_fixture(json!({*key: value})).assert_open_fails(&["decoder.yml", key]));
        t5.iter().for_each(|key| {
            FixtureCopy::new("t5").set_json_key("config.json", key, value.clone()).assert_open_fails(&[key])
        });
    }
    create_marian_fixture(json!({"max-length-factor": 0})).assert_open_fails(&["max-length-factor"]);
    create_marian_fixture(json!({"normalize": 1e300})).assert_open_fails(&["normalize"]);
    FixtureCopy::new("t5")
        .set_json_key("config.json", "layer_norm_epsilon", json!(-1))
        .assert_open_fails(&["layer_norm_epsilon"]);
    FixtureCopy::new("t5")
        .set_json_key("config.json", "relative_attention_num_buckets", json!(1))
        .assert_open_fails(&["1 buckets"]);
}

#[test]
fn non_finite_weights_are_rejected() {
    for name in ["t5", "flan-t5"] {
        let corrupt =
            FixtureCopy::new(name).edit_file("model.safetensors", |bytes| *bytes.last_chunk_mut().unwrap() = [0xFF; 4]);
        corrupt.assert_open_fails(&["model.safetensors", "shared.weight", "NaN"]);
    }
}

#[test]
fn unsupported_settings_are_rejected_by_key() {
    create_marian_fixture(json!({})).open_model();
    create_marian_fixture(json!({"type": "comet"})).assert_open_fails(&[
        "decoder.yml",
        "comet",
        "transformer",
        "not supported",
    ]);
    create_marian_fixture(json!({"transformer-preprocess": "a"})).assert_open_fails(&["transformer-preprocess", "dnr"]);
    let marian = json!({
        "transformer-decoder-autoreg": "convolution", "transformer-ffn-activation": "mish", "skip-cost": true,
        "input-types": ["sequence", "class"], "ulr": true,
        "output-sampling": ["topk", 10], "transformer-attention-mask": "alibi", "lemma-dim-emb": 8,
    });
    for (key, value) in marian.as_object().unwrap() {
        create_marian_fixture(json!({key: value})).assert_open_fails(&["decoder.yml", key, "not supported"]);
    }

    FixtureCopy::new("t5").set_json_key("config.json", "model_type", json!("mamba")).assert_open_fails(&[
        "config.json",
        "mamba",
        "roberta, t5",
    ]);
    let generation = json!({"num_beam_groups": 2, "encoder_no_repeat_ngram_size": 3, "stop_strings": ["."]});
    for (key, value) in generation.as_object().unwrap() {
        let model = FixtureCopy::new("hf-marian").set_json_key("generation_config.json", key, value.clone());
        model.assert_open_fails(&["generation_config.json", key, "not supported"]);
    }
    let added = json!({"100": {"content": "{", "special": false}});
    FixtureCopy::new("t5")
        .set_json_key("tokenizer_config.json", "added_tokens_decoder", added)
        .assert_open_fails(&["added token \"{\""]);
    let sharded = FixtureCopy::new("t5").remove_file("model.safetensors");
    let index = |file| json!({"weight_map": {"shared.weight": file}}).to_string();
    let sharded = sharded.write_file("model.safetensors.index.json", index("model-1.safetensors"));
    sharded.assert_open_fails(&["model-1.safetensors", "no such file"]);
    let sharded = sharded.write_file("model.safetensors.index.json", index("../model.safetensors"));
    sharded.assert_open_fails(&["index.json", "not a valid shard file name"]);
}

#[test]
fn neutral_generation_settings_are_accepted() {
    let neutral = json!({
        "do_sample": false, "repetition_penalty": 1, "no_repeat_ngram_size": 0, "min_length": 0, "temperature": 0.7,
        "forced_bos_token_id": null, "renormalize_logits": false, "suppress_tokens": [9, 0, 5], "max_new_tokens": 7,
    });
    let spec = FixtureCopy::new("hf-marian")
        .write_file("generation_config.json", neutral.to_string())
        .open_model()
        .spec
        .decoding
        .unwrap();
    assert_eq!((spec.banned, spec.search.beam(), spec.search.max_output), (vec![5, 9], 1, Some(7)));
}
