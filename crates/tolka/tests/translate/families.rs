//! The Hugging Face families, on tiny models whose expected outputs come from transformers and sentence-transformers.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tolka::{Builder, Classifier, Embedder, Embedding, Generator, OnToken, Options, PlanCache, Precision};

const EMBEDDERS: [&str; 3] = ["bert-sentences", "mpnet-sentences", "xlm-roberta-sentences"];
const CLASSIFIERS: [&str; 3] = ["bert-reranker", "distilbert-classifier", "roberta-classifier"];

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families").join(name)
}

fn load_expected(name: &str) -> Value {
    serde_json::from_slice(&fs::read(get_fixture_path(name).join("expected.json")).unwrap()).unwrap()
}

fn deserialize_value<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

/// A builder in f32 that saves no plan.
pub fn create_f32_builder<S: Default>(builder: fn(String) -> Builder<S>, name: impl AsRef<Path>) -> Builder<S> {
    let model = get_fixture_path("").join(name).to_str().unwrap().into();
    builder(model)
        .precision(Precision::F32)
        .cache(PlanCache::new(Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-plans"), 0))
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &Value, name: &str) {
    let expected: Vec<f32> = deserialize_value(expected);
    let is_close = actual.len() == expected.len() && actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_close, "{name}: {actual:?} is not {expected:?}");
}

fn load_lines(name: &str) -> Vec<String> {
    deserialize_value(&load_expected(name)["lines"])
}

#[test]
fn truncated_embeddings_match_sentence_transformers() {
    for name in EMBEDDERS {
        let actual = create_f32_builder(Embedder::builder, name)
            .truncate(true)
            .build()
            .unwrap()
            .embed(load_lines(name))
            .unwrap();
        for (index, Embedding { vector, truncated, .. }) in actual.iter().enumerate() {
            assert_close(vector, &load_expected(name)["vectors"][index], name);
            assert_eq!(*truncated, index == actual.len() - 1, "{name}");
        }
    }
}

#[test]
fn windowed_pooling_covers_whole_text() {
    for name in ["bert-sentences", "mpnet-sentences"] {
        let long = create_f32_builder(Embedder::builder, name)
            .build()
            .unwrap()
            .embed(load_lines(name))
            .unwrap()
            .pop()
            .unwrap();
        assert_close(&long.vector, &load_expected(name)["windows"], name);
        assert!(!long.truncated && long.tokens > 44);
    }
}

#[test]
fn last_window_affects_single_token_pooling() {
    let name = "xlm-roberta-sentences";
    let texts = ["dog", "mill"].map(|last| format!("{}{last}", "the red door ".repeat(20)));
    let actual = create_f32_builder(Embedder::builder, name).build().unwrap().embed(texts).unwrap();
    assert_ne!(actual[0].vector, actual[1].vector);
    assert!((actual[0].vector.iter().map(|x| x * x).sum::<f32>() - 1.0).abs() < 1e-5);
}

#[test]
fn prompt_is_selected_by_name_or_text() {
    let name = "bert-sentences";
    let builder = || create_f32_builder(Embedder::builder, name).truncate(true);
    for builder in [builder().prompt_name("query"), builder().prompt("find: ")] {
        for (index, actual) in builder.build().unwrap().embed(load_lines(name)).unwrap().iter().enumerate() {
            assert_close(&actual.vector, &load_expected(name)["query_vectors"][index], name);
        }
    }
    let get_error = |builder: tolka::EmbedderBuilder| builder.build().err().unwrap().to_string();
    assert_eq!(
        get_error(builder().prompt_name("title")),
        r#"the model has no prompt named "title"; it has ["document", "passage", "query"]"#
    );
    assert!(get_error(builder().prompt(&*"dog ".repeat(22))).contains("fills the token limit"));
}

#[test]
fn embeddings_are_batch_invariant() {
    let (name, cache) = ("bert-sentences", TempDir::new().unwrap());
    let texts: Vec<_> = load_lines(name).into_iter().cycle().take(40).collect();
    let builder =
        create_f32_builder(Embedder::builder, name).precision(None).cache(PlanCache::new(cache.path(), u64::MAX));
    let unbatched = builder.clone().threads(1).batch(1).build().unwrap();
    let expected: Vec<_> = texts.iter().flat_map(|text| unbatched.embed([text]).unwrap()).collect();
    for (threads, batch) in [(1, 0), (3, 0), (2, 3)] {
        assert_eq!(builder.clone().threads(threads).batch(batch).build().unwrap().embed(&texts).unwrap(), expected);
    }
    let f32_embeddings = create_f32_builder(Embedder::builder, name).build().unwrap().embed(&texts).unwrap();
    assert!(f32_embeddings.iter().zip(&expected).all(|(a, b)| unbatched.similarity(&a.vector, &b.vector) > 0.995));
}

#[test]
fn compare_lines_returns_cosine_similarity() {
    let name = "mpnet-sentences";
    let (vectors, lines): (Vec<Vec<f32>>, _) = (deserialize_value(&load_expected(name)["vectors"]), load_lines(name));
    let dot = |a: usize, b: usize| vectors[a].iter().zip(&vectors[b]).map(|(a, b)| a * b).sum::<f32>();
    let input = std::io::Cursor::new(format!("{}\t{}\nno tab\n", lines[0], lines[2]));
    let mut results = create_f32_builder(Embedder::builder, name).build().unwrap().compare_lines(input);
    assert_close(&[results.next().unwrap().unwrap()], &json!([dot(0, 2) / (dot(0, 0) * dot(2, 2)).sqrt()]), name);
    assert_eq!(results.next().unwrap().unwrap_err().to_string(), "line 2: a pair needs 1 tab, but it has 0");
}

#[test]
fn classifiers_match_transformers_on_texts_and_pairs() {
    for name in CLASSIFIERS {
        let classifier = create_f32_builder(Classifier::builder, name).truncate(true).build().unwrap();
        for case in load_expected(name)["cases"].as_array().unwrap() {
            let texts: Vec<String> = deserialize_value(&case["texts"]);
            let actual = match &texts[..] {
                [first, second] => classifier.classify_pairs([(first, second)]),
                _ => classifier.classify(&texts),
            };
            let actual = actual.unwrap().remove(0);
            assert_close(&actual.logits, &case["logits"], name);
            assert_close(&actual.scores, &case["scores"], name);
            assert_eq!(actual.label, case["label"]);
            assert_eq!(
                classifier.classify_lines(std::io::Cursor::new(texts.join("\t"))).next().unwrap().unwrap(),
                actual
            );
        }
    }
}

#[test]
fn classifier_rejects_long_input_and_extra_fields() {
    let classifier = create_f32_builder(Classifier::builder, "bert-reranker").build().unwrap();
    assert!(classifier.classify(["dog ".repeat(30)]).is_ok());
    let message = classifier.classify(["dog".into(), "dog ".repeat(31)]).unwrap_err().to_string();
    assert!(message.starts_with("line 2: it has 33 tokens, and the limit is 32"), "{message}");
    let message = classifier.classify_lines(&b"a\tb\tc"[..]).next().unwrap().unwrap_err().to_string();
    assert!(message.starts_with("line 1: it has 2 tabs"), "{message}");
}

#[test]
fn bart_and_gpt2_generation_matches_transformers() {
    for name in ["bart", "gpt2"] {
        let options = Options { max_output: Some(8), word_scores: true, ..Options::default() };
        let generator = create_f32_builder(Generator::builder, name).with(options).build().unwrap();
        for case in load_expected(name)["cases"].as_array().unwrap() {
            let actual = generator.generate([case["source"].as_str().unwrap()]).unwrap().remove(0);
            assert_eq!(actual.text, case["text"]);
            assert_close(&actual.word_scores, &case["log_probs"], name);
        }
    }
}

#[test]
fn token_callback_receives_decoded_prefix() {
    for name in ["bart", "gpt2"] {
        let options = Options { beam: Some(1), min_output: Some(20), max_output: Some(20), ..Options::default() };
        let generator = create_f32_builder(Generator::builder, name).with(options.clone()).build().unwrap();
        // The output that ends after `token_count` tokens is decoded as a whole.
        for token_count in 1..20 {
            let (sender, texts) = mpsc::channel();
            let received_count = AtomicUsize::new(0);
            let on_token = OnToken::new(move |token| {
                sender.send(token.text.to_owned()).unwrap();
                let is_last = received_count.fetch_add(1, Ordering::Relaxed) + 1 == token_count;
                if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let generator = generator.with(Options { on_token: Some(on_token), ..options.clone() }).unwrap();
            let output = generator.generate(["the small dog"]).unwrap().remove(0);
            assert_eq!((token_count, texts.try_iter().last()), (output.tokens, Some(output.text)), "{name}");
        }
    }
}

/// Copies a fixture and sets `value` in its JSON file `file`. `location` is a JSON pointer and a key.
fn copy_with_json_value(name: &str, file: &str, location: (&str, &str), value: Value) -> TempDir {
    fn copy_directory(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.is_dir() {
                copy_directory(&from, &to);
            } else {
                fs::copy(from, to).unwrap();
            }
        }
    }
    let copied = TempDir::new().unwrap();
    copy_directory(&get_fixture_path(name), copied.path());
    let mut json: Value = serde_json::from_slice(&fs::read(get_fixture_path(name).join(file)).unwrap()).unwrap();
    json.pointer_mut(location.0).unwrap()[location.1] = value;
    fs::write(copied.path().join(file), json.to_string()).unwrap();
    copied
}

#[test]
fn unsupported_settings_are_rejected_by_name() {
    let cases = [
        ("config.json", ("", "position_embedding_type"), json!("relative_key"), "relative_key"),
        ("config.json", ("", "is_decoder"), json!(true), "is_decoder"),
        ("config.json", ("", "hidden_act"), json!("mish"), "mish"),
        ("modules.json", ("/2", "type"), json!("sentence_transformers.models.LSTM"), "models.LSTM"),
        ("1_Pooling/config.json", ("", "pooling_mode_weightedmean_tokens"), json!(true), "weightedmean"),
        ("1_Pooling/config.json", ("", "include_prompt"), json!(false), "include_prompt"),
        ("2_Dense/config.json", ("", "activation_function"), json!("torch.nn.Softplus"), "Softplus"),
        ("tokenizer_config.json", ("", "tokenizer_class"), json!("BertJapaneseTokenizer"), "BertJapanese"),
        ("tokenizer_config.json", ("", "truncation_side"), json!("left"), "truncation_side"),
    ];
    for (file, location, value, expected_text) in cases {
        let model = copy_with_json_value("bert-sentences", file, location, value);
        let message = create_f32_builder(Embedder::builder, &model).build().err().unwrap().to_string();
        assert!(message.contains(expected_text) && message.contains("not supported"), "{message}");
    }
    let tagger = copy_with_json_value(
        "bert-reranker",
        "config.json",
        ("", "architectures"),
        json!(["BertForTokenClassification"]),
    );
    let message = create_f32_builder(Classifier::builder, &tagger).build().err().unwrap().to_string();
    assert!(message.contains("BertForTokenClassification"), "{message}");
}

#[test]
fn corrupt_tokenizer_error_names_file() {
    let cases = [
        (("/model", "unk_token"), json!("absent")),
        (("", "normalizer"), json!({"type": "Precompiled", "precompiled_charsmap": "AAAA"})),
        (("/post_processor", "special_tokens"), json!({})),
        (("/model/vocab", "dog"), json!(4000)),
        (("/post_processor/special_tokens/[CLS]", "ids"), json!([4000])),
    ];
    for (location, value) in cases {
        let model = copy_with_json_value("bert-reranker", "tokenizer.json", location, value);
        let message = create_f32_builder(Classifier::builder, &model).build().err().unwrap().to_string();
        assert!(message.contains("tokenizer.json: "), "{message}");
    }
}
