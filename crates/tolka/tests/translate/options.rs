//! The search options, against Marian's and transformers' output with the same settings.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tolka::{Generator, OnToken, Options, Precision, Sampling, ScoreOptions, Scorer, Translator, TranslatorBuilder};

use crate::{Fixture, create_disabled_cache};

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/search").join(name)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn parse_options(settings: Value) -> Options {
    Options { raw: true, ..serde_json::from_value(settings).unwrap() }
}

fn create_f32_builder() -> TranslatorBuilder {
    Fixture::load("marian-spm").create_builder().precision(Precision::F32)
}

fn with_shortlist(builder: TranslatorBuilder) -> TranslatorBuilder {
    builder.option("shortlist", json!([get_fixture_path("lex.s2t"), 12, 2, 0]))
}

#[track_caller]
fn assert_near(actual: &[f32], expected: &[f32], tolerance: f32, case: &str) {
    let is_near =
        actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_near, "{case}: {actual:?}, not {expected:?}");
}

#[derive(Deserialize)]
struct MarianCase {
    name: String,
    options: Options,
    weights: Option<Vec<f32>>,
    #[serde(default)]
    shortlist: bool,
    lines: Vec<String>,
    lists: Vec<Vec<NBestEntry>>,
}

#[derive(Deserialize)]
struct NBestEntry {
    text: String,
    score: f32,
    word_scores: Vec<f32>,
    model_scores: Vec<f32>,
    weights: Vec<Vec<f32>>,
}

#[test]
fn n_best_lists_match_marian() {
    for MarianCase { name, options, weights, shortlist, lines, lists } in
        read_json::<Vec<_>>(&get_fixture_path("marian.json"))
    {
        let mut builder = if shortlist { with_shortlist(create_f32_builder()) } else { create_f32_builder() };
        if let Some(weights) = weights {
            let vocabulary = Fixture::load("marian-spm").directory.join("vocab.spm");
            let ensemble_builder = builder.ensemble([get_fixture_path("second.npz").to_str().unwrap()]);
            builder = ensemble_builder.weights(weights).option("vocabs", json!([vocabulary, vocabulary]));
        }
        let options = Options { word_scores: true, model_scores: true, alignment: true, ..options };
        for (best, list) in builder.with(options).build().unwrap().translate(lines).unwrap().iter().zip(lists) {
            assert_eq!(best.n_best().count(), list.len(), "{name}");
            for (actual, expected) in best.n_best().zip(list) {
                assert_eq!(actual.text, expected.text, "{name}");
                assert_near(&[actual.score], &[expected.score], 1e-3, &name);
                assert_near(&actual.word_scores, &expected.word_scores, 1e-3, &name);
                assert_near(&actual.model_scores, &expected.model_scores, 1e-3, &name);
                let weights = &actual.alignment.as_ref().unwrap().weights;
                assert_near(&weights.concat(), &expected.weights.concat(), 1e-3, &name);
            }
        }
    }
}

#[test]
fn generation_settings_match_transformers() {
    #[derive(Deserialize)]
    struct Case {
        settings: Map<String, Value>,
        lines: Vec<String>,
        texts: Vec<String>,
    }
    for Case { settings, lines, texts } in read_json::<Vec<_>>(&get_fixture_path("transformers.json")) {
        let directory = tempfile::tempdir().unwrap();
        let fixture = Fixture::load("hf-marian").copy_to(directory.path());
        let path = directory.path().join("generation_config.json");
        let mut config: Map<_, _> = read_json(&path);
        config.extend(settings.clone());
        fs::write(path, Value::from(config).to_string()).unwrap();
        let builder = Generator::builder(directory.path().to_str().unwrap()).cache(create_disabled_cache());
        let generator = builder.with(Options { to: fixture.to, ..Options::default() }).build().unwrap();
        let actual: Vec<_> = generator.generate(lines).unwrap().into_iter().map(|output| output.text).collect();
        assert_eq!(actual, texts, "{settings:?}");
    }
}

#[test]
fn scorer_matches_marian() {
    let builder =
        Scorer::builder(Fixture::load("marian-spm").directory.to_str().unwrap()).cache(create_disabled_cache());
    let details = ScoreOptions { word_scores: true, alignment: true, ..ScoreOptions::default() };
    let MarianCase { lines, lists, .. } = read_json::<Vec<_>>(&get_fixture_path("marian.json")).remove(0);
    let pairs: Vec<_> = lines.iter().zip(&lists).map(|(line, list)| format!("{line}\t{}", list[0].text)).collect();
    let scorer = builder.clone().with(details).build().unwrap();
    let quantized = builder.precision(Precision::Int8).build().unwrap().score(&pairs).unwrap();
    for ((actual, quantized), list) in scorer.score(&pairs).unwrap().into_iter().zip(quantized).zip(&lists) {
        assert_near(&actual.word_scores, &list[0].word_scores, 1e-3, "word scores");
        assert_near(&actual.alignment.unwrap().weights.concat(), &list[0].weights.concat(), 1e-3, "alignment");
        assert_near(
            &[actual.score, actual.tokens as f32],
            &[list[0].score, actual.word_scores.len() as f32],
            1e-3,
            "sum",
        );
        assert_near(&[quantized.score], &[actual.score], 0.3, "int8");
    }
    assert_eq!(
        scorer.score(["a\tb", "a"]).unwrap_err().to_string(),
        "line 2: it needs 2 fields separated by tabs, not 1"
    );
}

#[test]
fn low_precision_preserves_logits_and_shortlist() {
    let settings = json!({"beam": 1, "skip_cost": true, "word_scores": true, "prefix": "rot Tür", "max_output": 9});
    for builder in [create_f32_builder(), with_shortlist(create_f32_builder())]
        .map(|builder| builder.with(parse_options(settings.clone())))
    {
        let scores = |precision| {
            builder.clone().precision(precision).build().unwrap().translate(["red door"]).unwrap().remove(0).word_scores
        };
        for precision in [Precision::Bf16, Precision::Int8] {
            assert_near(&scores(precision)[..2], &scores(Precision::F32)[..2], 0.3, &precision.to_string());
        }
    }
}

/// The first tokens of a wide beam give the model's distribution. The test applies top-k, top-p and epsilon to it by
/// definition.
#[test]
fn samples_follow_the_distribution() {
    const SAMPLE_COUNT: usize = 2048;
    let first_tokens = |translator: &Translator, options: Options, lines: usize| {
        let first =
            Options { max_output: Some(1), normalize: Some(0.0), word_penalty: Some(0.0), pieces: true, ..options };
        let outputs = translator.with(first).unwrap().translate(vec!["lamp the the boat mill"; lines]).unwrap();
        outputs
            .iter()
            .flat_map(|best| best.n_best())
            .map(|item| (item.text.clone(), item.score.exp()))
            .collect::<Vec<_>>()
    };
    let normalized = |tokens: Vec<(String, f32)>, temperature: f32| {
        let total: f32 = tokens.iter().map(|(_, p)| p.powf(temperature.recip())).sum();
        tokens.into_iter().map(|(token, p)| (token, p.powf(temperature.recip()) / total)).collect::<Vec<_>>()
    };
    for precision in [Precision::F32, Precision::Int8] {
        let translator = create_f32_builder().precision(precision).build().unwrap();
        let all = first_tokens(&translator, parse_options(json!({"n_best": 64})), 1);
        for settings in [
            json!({}),
            json!({"temperature": 3}),
            json!({"temperature": 3, "top_k": 3}),
            json!({"temperature": 3, "top_p": 0.7}),
            json!({"temperature": 3, "epsilon": 0.03}),
            json!({"temperature": 3, "top_p": 0.99, "temperature_last": true}),
        ] {
            let sampling: Sampling = serde_json::from_value(settings).unwrap();
            let [temperature_before, temperature_after] =
                if sampling.temperature_last { [1.0, sampling.temperature] } else { [sampling.temperature, 1.0] };
            let (mut kept, mut cumulative) = (normalized(all.clone(), temperature_before), 0.0);
            kept.truncate(if sampling.top_k > 0 { sampling.top_k } else { usize::MAX });
            kept.retain(|(_, p)| {
                cumulative += p;
                cumulative - p <= sampling.top_p && *p >= sampling.epsilon
            });
            let kept = normalized(kept, temperature_after);

            let options = Options { raw: true, sampling: Some(sampling), n_best: Some(128), ..Options::default() };
            let samples = first_tokens(&translator, options, SAMPLE_COUNT / 128);
            assert!(samples.iter().all(|(token, _)| kept.iter().any(|(other, _)| other == token)), "{sampling:?}");
            for (token, p) in &kept {
                let (count, mean) =
                    (samples.iter().filter(|(other, _)| other == token).count() as f32, p * SAMPLE_COUNT as f32);
                let is_likely = (count - mean).abs() <= 4.0 * (mean * (1.0 - p)).sqrt() + 2.0;
                assert!(is_likely, "{precision} {sampling:?}: {count} of {token}, expected {mean}");
            }
        }
    }
}

#[test]
fn mixed_options_in_one_batch_are_bit_identical() {
    let fixture = Fixture::load("marian-spm");
    let all = [
        json!({"no_shortlist": true}),
        json!({"no_shortlist": true, "beam": 1, "min_output": 4}),
        json!({"n_best": 3, "word_scores": true, "model_scores": true}),
        json!({"no_shortlist": true, "alignment": true, "prefix": "die rot"}),
        json!({"no_shortlist": true, "repetition_penalty": 1.5, "no_repeat_ngram": 2, "banned": ["rot"]}),
        json!({"no_shortlist": true, "sampling": {"temperature": 2, "top_p": 0.9}, "n_best": 3, "seed": 7}),
        json!({"sampling": {"top_k": 5}, "min_output": 3, "skip_cost": true}),
    ]
    .map(parse_options);
    for precision in [Precision::Int8, Precision::Bf16, Precision::F32] {
        let builder = with_shortlist(fixture.create_builder()).precision(precision);
        let run = |translator: &Translator, options: &Options| {
            translator.with(options.clone()).unwrap().translate(fixture.list_sources()).unwrap()
        };
        let single = builder.clone().threads(1).batch(1).build().unwrap();
        let unbatched = all.each_ref().map(|options| run(&single, options));
        let shared = builder.threads(3).build().unwrap();
        std::thread::scope(|scope| {
            for (options, unbatched) in all.iter().zip(&unbatched) {
                let (run, shared) = (&run, &shared);
                scope.spawn(move || assert_eq!(run(shared, options), *unbatched, "{options:?}"));
            }
        });
        // Requesting an alignment moves the line from the plain graph to the one with logits processors.
        let aligned = run(&single, &Options { alignment: true, ..all[0].clone() });
        assert!(aligned.iter().zip(&unbatched[0]).all(|(a, b)| (&a.text, a.score) == (&b.text, b.score)));
        assert_ne!(run(&single, &Options { seed: 8, ..all[5].clone() }), unbatched[5]);
    }
}

#[test]
fn banned_phrase_is_avoided_and_invalid_options_are_rejected() {
    let translator = create_f32_builder().build().unwrap();
    let text = |settings| {
        translator.with(parse_options(settings)).unwrap().translate(["finds small dog"]).unwrap().remove(0).text
    };
    assert!(
        text(json!({})).contains("findet Hund") && !text(json!({"banned": ["findet Hund"]})).contains("findet Hund")
    );
    for (settings, cause) in [
        (json!({"beam": 2, "n_best": 3}), "n_best"),
        (json!({"banned_ids": [[9999]]}), "token id 9999"),
        (json!({"banned": [" "]}), "must have a token"),
        (json!({"repetition_penalty": 0}), "above 0"),
        (json!({"sampling": {"temperature": 0}}), "temperature"),
        (json!({"max_length_factor": -1}), "factor"),
    ] {
        assert!(translator.with(parse_options(settings)).err().unwrap().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn token_callback_receives_each_token_and_can_stop_or_fail_line() {
    let translator = create_f32_builder().build().unwrap();
    let run = |beam, on_token| {
        let options = Options { beam: Some(beam), on_token: Some(on_token), ..Options::default() };
        translator.with(options).unwrap().translate(["finds small dog"]).map(|mut actual| actual.remove(0))
    };
    for beam in [1, 4] {
        let received = Arc::new(Mutex::new(Vec::new()));
        let list = received.clone();
        let callback = OnToken::new(move |token| {
            list.lock().unwrap().push(token.text.to_owned());
            ControlFlow::Continue(())
        });
        let (actual, received) = (run(beam, callback).unwrap(), received.lock().unwrap());
        assert_eq!((received.len(), received.last()), (actual.tokens, Some(&actual.text)));
    }
    assert!(run(1, OnToken::new(|_| panic!("injected panic"))).unwrap_err().to_string().contains("callback"));
    let stopped = run(1, OnToken::new(|_| ControlFlow::Break(()))).unwrap();
    assert_eq!((stopped.tokens, stopped.truncated), (1, true));
}
