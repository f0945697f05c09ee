//! The tiny models in every usage, on the GPU and on the CPU.

use serde::Serialize;
use serde_json::{Value as Json, json};
use tolka::{
    Builder, Classifier, Device, Embedder, Generator, Input, Options, PlanCache, RawModel, ScoreOptions, Scorer,
    Translator,
};
use tolka_models::Usage;

use super::fixtures::{Fixture, OTHER_FIXTURES, load_factory_fixtures, load_fixtures};
use super::*;

const TEXTS: [&str; 5] = ["the red door", "dog", "a small green boat and the old dog", "rot hund", "red red boat"];

fn build_lines(field_count: usize) -> Vec<String> {
    let line = |first| Vec::from_iter(TEXTS.iter().cycle().skip(first).take(field_count).copied()).join("\t");
    (0..TEXTS.len()).map(line).collect()
}

/// Calls `run` on lines of one, two and three fields, and returns the first successful result.
fn run_with_fewest_fields<T: Serialize>(run: impl Fn(Vec<String>) -> tolka::Result<T>) -> tolka::Result<Json> {
    run(build_lines(1)).or_else(|_| run(build_lines(2))).or_else(|_| run(build_lines(3))).map(|results| json!(results))
}

/// Returns search options that together cover every logits processor.
fn list_search_options() -> Vec<Json> {
    vec![
        json!({"raw": false}),
        json!({"beam": 1}),
        json!({"beam": 4, "n_best": 2, "word_scores": true, "model_scores": true}),
        json!({"beam": 2, "alignment": true}),
        json!({
            "beam": 3, "no_repeat_ngram": 2, "repetition_penalty": 1.5, "banned_ids": [[3], [4, 5]], "min_output": 3,
        }),
        json!({"beam": 2, "prefix": "rot"}),
        json!({"sample": true, "seed": 5, "sampling": {"temperature": 1.5}}),
        json!({"sample": true, "seed": 6, "sampling": {"temperature": 2.0, "top_k": 8, "top_p": 0.9}}),
    ]
}

impl Fixture {
    fn create_builder<S: Default>(&self, new_builder: fn(String) -> Builder<S>, device: Device) -> Builder<S> {
        let mut models = self.models.iter().map(|path| path.to_str().unwrap().to_owned());
        let builder =
            new_builder(models.next().unwrap()).ensemble(models).options(self.options.as_object().unwrap().clone());
        builder.device(device).precision(Precision::F32).threads(1).cache(PlanCache::new(get_cache_directory(), 0))
    }

    fn build_options(&self, search: Json) -> Options {
        let raw = search["raw"] != false;
        Options { to: self.to.clone(), raw, max_output: Some(10), ..serde_json::from_value(search).unwrap() }
    }

    /// Returns the result of every usage. Most are errors, since a model supports only a few usages.
    fn run_all_usages(&self, device: Device) -> Vec<(String, Result<Json, String>)> {
        let mut results = Vec::new();
        let mut record = |name: &dyn Debug, result: tolka::Result<Json>| {
            results.push((format!("{name:?}"), result.map_err(|error| error.to_string())));
        };
        match self.create_builder(Translator::builder, device).with(self.build_options(json!({}))).build() {
            Ok(model) => list_search_options().into_iter().for_each(|search| {
                record(
                    &search,
                    run_with_fewest_fields(|lines| model.with(self.build_options(search.clone()))?.translate(lines)),
                );
            }),
            Err(error) => record(&"translation", Err(error)),
        }
        match self.create_builder(Generator::builder, device).with(self.build_options(json!({}))).build() {
            Ok(model) => list_search_options().into_iter().for_each(|search| {
                record(
                    &search,
                    run_with_fewest_fields(|lines| model.with(self.build_options(search.clone()))?.generate(lines)),
                );
            }),
            Err(error) => record(&"generation", Err(error)),
        }
        for alignment in [false, true] {
            let options = ScoreOptions { to: self.to.clone(), word_scores: true, alignment, ..ScoreOptions::default() };
            let scorer = self.create_builder(Scorer::builder, device).with(options).build();
            record(&"scoring", scorer.and_then(|model| run_with_fewest_fields(|lines| model.score(lines))));
        }
        let embedder = self.create_builder(Embedder::builder, device).max_tokens(6).build();
        record(&"embedding", embedder.and_then(|model| run_with_fewest_fields(|lines| model.embed(lines))));
        let classifier = self.create_builder(Classifier::builder, device).build();
        record(&"classification", classifier.and_then(|model| run_with_fewest_fields(|lines| model.classify(lines))));
        for usage in [Usage::Raw, Usage::Similarity] {
            record(
                &usage,
                self.create_builder(RawModel::builder, device).usage(usage).build().and_then(compute_raw_outputs),
            );
        }
        results
    }
}

fn compute_raw_outputs(model: RawModel) -> tolka::Result<Json> {
    let input = |ty: &Type, name: &str| match ty.width().filter(|_| ty.dtype == DType::F32) {
        Some(width) => Input::Tensor(generate_random_tensor(&mut fastrand::Rng::with_seed(13), [3, width])),
        None if name.contains("segments") => Input::Ids(vec![vec![0; 6], vec![0], vec![0; 3]]),
        None => Input::Ids(vec![vec![2, 5, 3, 4, 3, 0], vec![4], vec![3, 2, 1]]),
    };
    let outputs = model.run(model.graph().inputs().iter().map(|(it, _)| (&*it.name, input(&it.ty, &it.name))))?;
    Ok(outputs.values().map(|tensor| json!(tensor.cast(DType::F32).as_slice::<f32>())).collect())
}

fn is_close(actual: &Json, expected: &Json) -> bool {
    match (actual, expected) {
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_close(a, b)),
        (Json::Object(a), Json::Object(b)) => a.keys().eq(b.keys()) && a.iter().all(|(key, a)| is_close(a, &b[key])),
        (Json::Number(_), Json::Number(_)) => {
            actual.as_f64().zip(expected.as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1e-3 * b.abs().max(1.0))
        }
        _ => actual == expected,
    }
}

fn compare_devices(fixtures: Vec<Fixture>) {
    assert!(!fixtures.is_empty());
    check_each(fixtures, |fixture| {
        let [actual, expected] = [Device::Cuda(0), Device::Cpu].map(|device| fixture.run_all_usages(device));
        assert!(expected.iter().any(|(_, result)| result.is_ok()), "{expected:?}");
        println!("{:?}: {} usages and searches", fixture.models, expected.iter().filter(|it| it.1.is_ok()).count());
        for ((name, actual), (_, expected)) in actual.iter().zip(&expected) {
            let is_match = if let (Ok(a), Ok(b)) = (actual, expected) { is_close(a, b) } else { actual == expected };
            let [actual, expected] =
                [actual, expected].map(|it| it.as_ref().map_or_else(String::clone, Json::to_string));
            assert!(is_match, "{:?} {name}:\n{actual}\nis not\n{expected}", fixture.models);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn translation_models_match_cpu() {
    compare_devices(load_fixtures(FIXTURES));
}

#[test]
#[ignore = "needs a GPU"]
fn marian_model_types_match_cpu() {
    compare_devices(load_factory_fixtures());
}

#[test]
#[ignore = "needs a GPU"]
fn recurrent_models_match_cpu() {
    compare_devices(load_fixtures(Path::new(OTHER_FIXTURES).join("recurrent")));
}

#[test]
#[ignore = "needs a GPU"]
fn other_model_families_match_cpu() {
    compare_devices(load_fixtures(Path::new(OTHER_FIXTURES).join("families")));
}

#[test]
#[ignore = "needs a GPU"]
fn multilingual_models_match_cpu() {
    compare_devices(load_fixtures(Path::new(OTHER_FIXTURES).join("multilingual")));
}

#[test]
#[ignore = "needs a GPU"]
fn ctranslate2_models_match_cpu() {
    compare_devices(load_fixtures(Path::new(OTHER_FIXTURES).join("ctranslate2")));
}

#[test]
#[ignore = "needs a GPU"]
fn default_precision_is_bf16_and_mostly_matches_cpu() {
    let (mut line_count, mut identical_count, mut bf16_model_count) = (0, 0, 0);
    for fixture in load_fixtures(FIXTURES) {
        let create_builder =
            |device| fixture.create_builder(Translator::builder, device).with(fixture.build_options(json!({})));
        let (gpu, cpu) = (
            create_builder(Device::Cuda(0)).precision(None).build().unwrap(),
            create_builder(Device::Cpu).build().unwrap(),
        );
        bf16_model_count += usize::from(gpu.precisions().default_precision == Precision::Bf16);
        let [actual, expected] = [gpu, cpu].map(|translator| translator.translate(TEXTS).unwrap());
        identical_count +=
            actual.iter().zip(&expected).filter(|(actual, expected)| actual.text == expected.text).count();
        line_count += expected.len();
    }
    assert!(
        bf16_model_count > 0 && identical_count * 10 >= line_count * 9,
        "{bf16_model_count} models in bf16; {identical_count} of {line_count} lines are the same"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn multiple_workers_match_cpu() {
    let directories = [Path::new(FIXTURES).join("marian-spm"), Path::new(OTHER_FIXTURES).join("recurrent/amun")];
    check_each(
        directories.map(|directory| Fixture { models: vec![directory], options: json!({}), to: None }),
        |fixture| {
            let [actual, expected] = [Device::Cuda(0), Device::Cpu].map(|device| {
                let translator =
                    fixture.create_builder(Translator::builder, device).beam(4).threads(4).build().unwrap();
                json!(translator.translate(TEXTS.iter().cycle().take(1000)).unwrap())
            });
            assert!(is_close(&actual, &expected));
        },
    );
}
