//! Tiny models with the irregularities of published checkpoints, and those that transformers 5 saves.

use std::fs;
use std::path::Path;

use serde_json::json;
use tolka::{Classifier, Embedder, Generator, Options, Precision, Scorer, Translator};
use tolka_formats::{Package, Packing, write_weights};

use crate::create_disabled_cache;
use crate::multilingual::{assert_matches_reference, copy_to_temp, get_fixture_path, set_json_key};

#[test]
fn published_layouts_match_transformers() {
    for name in ["opus-mt-en-zh", "opus-mt-tc-big", "marian-untied", "mt5"] {
        assert_matches_reference(&get_fixture_path("published").join(name), "", 12);
    }
}

#[test]
fn null_generation_keys_in_config_json_are_unset() {
    let model = copy_to_temp(&get_fixture_path("multilingual/m2m-100"));
    for key in ["early_stopping", "max_length", "num_beams"] {
        set_json_key(&model.path().join("config.json"), key, json!(null));
    }
    assert_matches_reference(model.path(), "", 22);
}

#[test]
fn stale_output_matrix_is_ignored_in_every_family() {
    let t5 = get_fixture_path("../../../../fixtures/t5");
    for (original, table) in [
        (get_fixture_path("families/bart"), "model.shared.weight"),
        (get_fixture_path("families/gpt2"), "transformer.wte.weight"),
        (t5, "shared.weight"),
    ] {
        let model = copy_to_temp(&original);
        let mut tensors =
            Package::open(&original).unwrap().open_weights("model.safetensors").unwrap().load_all().unwrap();
        let embeddings = tensors.iter().find(|(name, _)| name == table).unwrap().1.clone();
        let reversed: Vec<f32> = embeddings.as_slice::<f32>().iter().rev().copied().collect();
        tensors.push(("lm_head.weight".into(), tolka::graph::Tensor::new(embeddings.shape().to_vec(), reversed)));
        write_weights(&model.path().join("model.safetensors"), &tensors, Packing::default()).unwrap();
        let generate = |path: &Path| {
            let options = Options { max_output: Some(4), word_scores: true, ..Options::default() };
            let builder =
                Generator::builder(path.to_str().unwrap()).precision(Precision::F32).cache(create_disabled_cache());
            builder.with(options).build().unwrap().generate(["the red door"]).unwrap().remove(0).word_scores
        };
        assert_eq!(generate(model.path()), generate(&original), "{table}");
        // transformers 5 would have trained such a matrix.
        set_json_key(&model.path().join("config.json"), "transformers_version", json!("5.0.0"));
        assert_ne!(generate(model.path()), generate(&original), "{table}");
    }
}

#[test]
fn cross_encoder_activation_comes_from_the_newest_location() {
    let model = copy_to_temp(&get_fixture_path("families/bert-reranker"));
    set_json_key(
        &model.path().join("config.json"),
        "sentence_transformers",
        json!({"activation_fn": "torch.nn.Sigmoid"}),
    );
    let classify = |function: &str| {
        let config = json!({"model_type": "CrossEncoder", "activation_fn": function});
        fs::write(model.path().join("config_sentence_transformers.json"), config.to_string()).unwrap();
        let classifier = Classifier::builder(model.path().to_str().unwrap()).cache(create_disabled_cache()).build();
        classifier.map(|classifier| classifier.classify_pairs([("the dog", "sees a boat")]).unwrap().remove(0))
    };
    let identity = classify("torch.nn.modules.linear.Identity").unwrap();
    assert_eq!(identity.score, identity.logits[0]);
    assert_eq!(classify("torch.nn.modules.activation.Tanh").unwrap().score, identity.logits[0].tanh());
    let message = classify("torch.nn.Softplus").unwrap_err().to_string();
    assert!(message.contains("config_sentence_transformers.json") && message.contains("Softplus"), "{message}");
}

#[test]
fn sentence_transformers_6_settings_that_change_vectors_are_rejected() {
    for (file, key, value) in [
        ("sentence_bert_config.json", "query_length", json!(8)),
        ("sentence_bert_config.json", "processing_kwargs", json!({"text": {"max_length": 8}})),
        ("2_Dense/config.json", "module_input_name", json!("token_embeddings")),
    ] {
        let model = copy_to_temp(&get_fixture_path("families/bert-sentences"));
        set_json_key(&model.path().join(file), key, value);
        let error =
            Embedder::builder(model.path().to_str().unwrap()).cache(create_disabled_cache()).build().err().unwrap();
        assert!(error.to_string().contains(key), "{error}");
    }
}

#[test]
fn bart_scores_its_bos_token_unless_it_is_forced() {
    let model = copy_to_temp(&get_fixture_path("families/bart"));
    // transformers gives these 13 labels a total log-probability of -68.7551, of which the first, `<s>`, has -4.5970.
    for (forced_id, expected_score, expected_count) in [(json!(null), -68.7551, 13), (json!(0), -64.1581, 12)] {
        set_json_key(&model.path().join("generation_config.json"), "forced_bos_token_id", forced_id);
        let builder =
            Scorer::builder(model.path().to_str().unwrap()).precision(Precision::F32).cache(create_disabled_cache());
        let result = builder.build().unwrap().score(["the red door\trot die Tür"]).unwrap().remove(0);
        assert!((result.score - expected_score).abs() < 1e-3, "{result:?}");
        assert_eq!(result.tokens, expected_count);
    }
}

#[test]
fn renormalize_logits_excludes_the_pad_token_from_the_softmax() {
    const PAD_ID: usize = 63;
    let original = get_fixture_path("published/opus-mt-en-zh");
    let model = copy_to_temp(&original);
    let mut tensors = Package::open(&original).unwrap().open_weights("model.safetensors").unwrap().load_all().unwrap();
    let (_, bias) = tensors.iter_mut().find(|(name, _)| name == "final_logits_bias").unwrap();
    *bias = tolka::graph::Tensor::from_fn(bias.shape().to_vec(), |id| match id {
        PAD_ID => 10.0,
        _ => bias.as_slice::<f32>()[id],
    });
    write_weights(&model.path().join("model.safetensors"), &tensors, Packing::default()).unwrap();
    // The log-probabilities of the first three tokens in transformers.
    for (is_renormalized, expected) in [(true, [-0.64533, -0.07646, -0.01003]), (false, [-1.42823, -0.09928, -0.01345])]
    {
        set_json_key(&model.path().join("generation_config.json"), "renormalize_logits", json!(is_renormalized));
        for (precision, tolerance) in [(Precision::F32, 1e-3), (Precision::Int8, 0.2)] {
            let options = Options { raw: true, beam: Some(1), word_scores: true, ..Options::default() };
            let builder = Translator::builder(model.path().to_str().unwrap()).with(options).to("zh");
            let translator = builder.precision(precision).cache(create_disabled_cache()).build().unwrap();
            let scores = translator.translate(["the red door"]).unwrap().remove(0).word_scores;
            let is_close = (0..expected.len()).all(|index| (scores[index] - expected[index]).abs() < tolerance);
            assert!(is_close, "{precision:?}: {scores:?} is not {expected:?}");
        }
    }
}

fn truncate_lines(path: &Path, line_count: usize) {
    let text = fs::read_to_string(path).unwrap();
    fs::write(path, text.split_inclusive('\n').take(line_count).collect::<String>()).unwrap();
}

#[test]
fn truncated_merges_are_rejected() {
    let model = copy_to_temp(&get_fixture_path("families/roberta-classifier"));
    let build = || Classifier::builder(model.path().to_str().unwrap()).cache(create_disabled_cache()).build().map(drop);
    // The file has a header and 44 merges.
    truncate_lines(&model.path().join("merges.txt"), 44);
    build().unwrap();
    truncate_lines(&model.path().join("merges.txt"), 25);
    let message = build().unwrap_err().to_string();
    assert!(message.contains("merges.txt: it seems truncated, with no merge for"), "{message}");
}

#[test]
fn vocabulary_for_under_half_of_the_embeddings_is_rejected() {
    const TABLE: &str = "distilbert.embeddings.word_embeddings.weight";
    let original = get_fixture_path("families/distilbert-classifier");
    let build = |row_count: usize| {
        let model = copy_to_temp(&original);
        let mut tensors =
            Package::open(&original).unwrap().open_weights("model.safetensors").unwrap().load_all().unwrap();
        let (_, table) = tensors.iter_mut().find(|(name, _)| name == TABLE).unwrap();
        let width = table.shape()[1];
        *table = tolka::graph::Tensor::new(vec![row_count, width], vec![0.5_f32; row_count * width]);
        write_weights(&model.path().join("model.safetensors"), &tensors, Packing::default()).unwrap();
        set_json_key(&model.path().join("config.json"), "vocab_size", json!(row_count));
        let path = model.path().join("vocab.txt");
        let extra_tokens: String = (75..200).map(|id| format!("token{id}\n")).collect();
        fs::write(&path, fs::read_to_string(&path).unwrap() + &extra_tokens).unwrap();
        Classifier::builder(model.path().to_str().unwrap()).cache(create_disabled_cache()).build().map(drop)
    };
    build(400).unwrap();
    let message = build(401).unwrap_err().to_string();
    assert!(message.contains("vocab.txt: it seems truncated, with 200 tokens for 401 embeddings"), "{message}");
}
