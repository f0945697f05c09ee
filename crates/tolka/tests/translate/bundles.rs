//! Bundles reproduce the results of their source models, and corrupt bundles are rejected.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::tempdir;
use tolka::graph::{self, Registry, Runner};
use tolka::{
    Builder, Bundle, Classifier, Embedder, Generator, Input, Options, Precision, RawModel, Scorer, Translator,
};
use tolka_formats::container;
use tolka_generation::{BeamRefill, GenerationConfig, Sampling};
use tolka_models::{Decoding, Usage};

use super::{Fixture, create_disabled_cache};

const LINES: [&str; 2] = ["The red door is open.", "a cat"];

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn create_builder<S: Default>(builder: fn(String) -> Builder<S>, model: &Path) -> Builder<S> {
    builder(model.to_str().unwrap().into()).precision(Precision::F32).cache(create_disabled_cache())
}

#[test]
fn bundle_of_each_format_translates_without_source_files() {
    let bundle_directory = tempdir().unwrap();
    for fixture in Fixture::load_all() {
        let (source, bundle) = (tempdir().unwrap(), bundle_directory.path().join("model"));
        let fixture = fixture.copy_to(source.path());
        Bundle::builder(fixture.directory.join(&fixture.model)).write(&bundle).unwrap();
        let translator = fixture.create_builder().precision(Precision::F32).max_output(12).build().unwrap();
        let expected = translator.translate(&fixture.list_sources()[..3]).unwrap();
        drop(source);
        let translator = create_builder(Translator::builder, &bundle)
            .raw(true)
            .to(fixture.to.as_deref())
            .max_output(12)
            .build()
            .unwrap();
        assert_eq!(translator.translate(&fixture.list_sources()[..3]).unwrap(), expected, "{}", fixture.model);
    }
}

#[test]
fn bundle_matches_source_model_in_every_usage() {
    type RunUsage = fn(&Path) -> String;
    let embed: RunUsage =
        |model| format!("{:?}", create_builder(Embedder::builder, model).build().unwrap().embed(LINES).unwrap());
    let classify: RunUsage = |model| {
        format!(
            "{:?}",
            create_builder(Classifier::builder, model).build().unwrap().classify_pairs([(LINES[0], LINES[1])]).unwrap()
        )
    };
    let generate: RunUsage = |model| {
        let generator =
            create_builder(Generator::builder, model).with(Options { max_output: Some(5), ..Options::default() });
        format!("{:?}", generator.build().unwrap().generate(LINES).unwrap())
    };
    let score: RunUsage = |model| {
        format!("{:?}", create_builder(Scorer::builder, model).build().unwrap().score([LINES.join("\t")]).unwrap())
    };
    let raw: RunUsage = |model| {
        let inputs = ["source", "target"].map(|name| (name, Input::Ids(vec![vec![3, 4], vec![5]])));
        format!(
            "{:?}",
            create_builder(RawModel::builder, model).build().unwrap().run(inputs).unwrap()["logits"].bytes()
        )
    };
    let directory = tempdir().unwrap();
    for (name, usage_runners) in [
        ("families/bert-sentences", &[embed][..]),
        ("families/xlm-roberta-sentences", &[embed]),
        ("families/roberta-classifier", &[classify]),
        ("families/gpt2", &[generate]),
        ("families/bart", &[generate, score, raw]),
        ("factory/firefox", &[generate, score, raw]),
    ] {
        let [bundle, second_bundle] = ["first", "second"].map(|name| directory.path().join(name));
        Bundle::builder(get_fixture_path(name)).write(&bundle).unwrap();
        Bundle::builder(get_fixture_path(name)).write(&second_bundle).unwrap();
        assert!(
            fs::read(&bundle).unwrap() == fs::read(&second_bundle).unwrap(),
            "{name} is not written deterministically"
        );
        Bundle::builder(&bundle).write(&second_bundle).unwrap();
        usage_runners
            .iter()
            .for_each(|run_usage| assert_eq!(run_usage(&second_bundle), run_usage(&get_fixture_path(name)), "{name}"));
    }
}

#[test]
fn bundle_deduplicates_weights_and_rejects_invalid_options() {
    let (directory, fixture) = (tempdir().unwrap(), Fixture::load("t5"));
    let bundle = directory.path().join("t5.tolka");
    let usages = Bundle::builder(&fixture.directory).write(&bundle).unwrap().usages;
    assert!([Usage::Raw, Usage::Translation, Usage::Scoring].iter().all(|usage| usages.contains(usage)));
    let (_, blobs) = container::open(&bundle).unwrap();
    assert!(blobs.iter().enumerate().all(|(index, blob)| blobs[..index].iter().all(|other| **other != **blob)));

    let marian = Fixture::load("marian-spm").copy_to(directory.path());
    let missing = Bundle::builder(&marian.directory).option("shortlist", vec!["absent.s2t"]).write(&bundle);
    assert!(missing.unwrap_err().to_string().contains("absent.s2t"));
    let overwrite_result = Bundle::builder(&marian.directory).write(marian.directory.join("model.npz"));
    assert!(overwrite_result.unwrap_err().to_string().contains("the same file as the model file"));
}

/// The fixture is never regenerated, so it checks compatibility with bundles from earlier releases.
#[test]
fn version_1_bundle_opens() {
    let (fixture, bundle) = (Fixture::load("marian-spm"), get_fixture_path("bundles/version-1.tolka"));
    let translations = create_builder(Translator::builder, &bundle)
        .raw(true)
        .beam(4)
        .build()
        .unwrap()
        .translate(fixture.list_sources())
        .unwrap();
    let texts: Vec<_> = translations.into_iter().map(|translation| Some(translation.text)).collect();
    assert_eq!(texts, fixture.cases.iter().map(|case| case.beam4.clone()).collect::<Vec<_>>());
}

/// The first release compiled this fixture from the tiny BART and a `generation_config.json` that sets every supported
/// option. It also produced the expected outputs.
#[test]
fn version_1_bundle_keeps_search_settings() {
    let bundle = get_fixture_path("bundles/version-1-search.tolka");
    let model = create_builder(RawModel::builder, &bundle).build().unwrap();
    let expected_config = GenerationConfig {
        beam: Some(3),
        normalize: Some(0.7),
        word_penalty: Some(0.0),
        max_length_factor: Some(3.0),
        min_output: Some(6),
        max_output: Some(10),
        repetition_penalty: Some(1.3),
        no_repeat_ngram: Some(2),
        banned_ids: vec![vec![5, 6]],
        sampling: Some(Sampling { temperature: 0.8, top_k: 9, top_p: 0.95, epsilon: 0.001, temperature_last: false }),
        forced_start: Some(0),
        refill: Some(BeamRefill { early_stopping: Some(true), forces_eos: true }),
        ..GenerationConfig::default()
    };
    let decoding = model.spec().decoding.as_ref().unwrap();
    assert_eq!(decoding.search, expected_config);
    let rewritten: Decoding = serde_json::from_str(&serde_json::to_string(decoding).unwrap()).unwrap();
    assert_eq!(rewritten.search, expected_config);

    let generator = create_builder(Generator::builder, &bundle).build().unwrap();
    for (sample, expected) in [
        (None, [("a donearededdmallallDM", -5.692331), ("MM riv oedddednearD", -5.348506)]),
        (Some(false), [("ed odnear\u{FFFD}eenDDar\u{FFFD}", -4.467065), ("grM a oDdhdDD", -4.489469)]),
    ] {
        let outputs = generator.with(Options { sample, ..Options::default() }).unwrap().generate(LINES).unwrap();
        for (output, (text, score)) in outputs.iter().zip(expected) {
            assert_eq!(output.text, text);
            assert!((output.score - score).abs() < 1e-4, "{output:?} should have the score {score}");
        }
    }
}

#[test]
fn truncated_or_corrupt_bundle_is_rejected() {
    let (directory, original) = (tempdir().unwrap(), fs::read(get_fixture_path("bundles/version-1.tolka")).unwrap());
    let path = directory.path().join("m.tolka");
    let get_error = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        create_builder(Translator::builder, &path).build().err().map(|error| error.to_string())
    };
    for len in (0..40).chain((40..original.len()).step_by(original.len() / 50)) {
        assert!(get_error(&original[..len]).unwrap().contains("m.tolka: "));
    }
    let (_, blobs) = container::open(&get_fixture_path("bundles/version-1.tolka")).unwrap();
    let in_weights = original.windows(32).position(|window| *window == blobs[0][..32]).unwrap();
    for (index, cause) in [(8, "version"), (20, "corrupt"), (2000, "corrupt"), (in_weights, "blob 0 is corrupt")] {
        let mut changed = original.clone();
        changed[index] ^= 0x40;
        assert!(get_error(&changed).unwrap().contains(cause), "byte {index}");
    }
}

#[test]
fn inconsistent_header_is_rejected() {
    let (directory, (header, blobs)) =
        (tempdir().unwrap(), container::open(&get_fixture_path("bundles/version-1.tolka")).unwrap());
    let (path, header) = (directory.path().join("m"), serde_json::from_slice::<Value>(&header).unwrap());
    assert_eq!(header["usages"][1]["usage"], "translation");
    for (pointer, value, cause) in [
        ("/version", json!(3), "version 3"),
        ("/format", json!("plan"), "not a bundle"),
        ("/checksums", json!([]), "has no blob"),
        ("/usages/1/usage", json!("raw"), "cannot be used for translation"),
        ("/usages/1/graph", json!(1 << 30), "has no blob"),
        ("/usages/1/graph", header["usages"][1]["target"].clone(), "in its graph, line 1"),
        ("/usages/1/tensors/0/shape", json!([1_u64 << 40]), "do not make a tensor"),
        ("/usages/1/tensors/0/shape", json!([u64::MAX, u64::MAX]), "do not make a tensor"),
        ("/usages/1/tensors/0/dtype", json!("opaque"), "packed"),
        ("/usages/1/tensors", json!([]), "no tensor #0"),
        ("/usages/1/sources", json!([]), "does not take the ids"),
        ("/usages/1/sources", json!([0]), "vocabulary"),
        ("/usages/1/target", Value::Null, "no target vocabulary"),
        ("/usages/1/shortlist", json!(0), "shortlist"),
        ("/usages/1/spec/decoding", Value::Null, "end token"),
        ("/usages/1/spec/decoding/eos", json!(1 << 30), "end token"),
        ("/usages/1/spec/decoding/banned", json!([1 << 30]), "banned"),
        ("/usages/1/spec/decoding/search/beam", json!(1_u64 << 40), "beam"),
    ] {
        let mut changed = header.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        let blobs: Vec<_> = blobs.iter().map(|blob| &**blob).collect();
        container::write(&path, changed.to_string().as_bytes(), &blobs).unwrap();
        let error = create_builder(Translator::builder, &path).build().err().expect(pointer).to_string();
        assert!(error.contains(cause), "{pointer}: {error}");
    }
}

#[test]
fn cyclic_and_compiled_graphs_are_rejected() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("graph");
    fs::write(&path, r#"tolka graph 1 { %a = unary(%b) {kind = "exp"} %b = unary(%a) {kind = "exp"} }"#).unwrap();
    assert!(
        create_builder(Runner::builder, &path)
            .build()
            .err()
            .unwrap()
            .to_string()
            .contains("`%b` is not defined before")
    );

    let bundle = get_fixture_path("bundles/version-1.tolka");
    let plain = graph::load(&bundle, &Registry::new()).unwrap();
    graph::save(&plain, &path).unwrap();
    assert_eq!(graph::load(&path, &Registry::new()).unwrap().to_string(), plain.to_string());
    let compiled = graph::save(create_builder(Runner::builder, &bundle).build().unwrap().graph(), &path);
    assert!(compiled.unwrap_err().to_string().contains("before it is compiled"));
}
