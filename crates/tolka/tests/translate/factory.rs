//! Marian's transformer types and usages, against Marian itself or, where it cannot run them, PyTorch.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tolka::graph::ops::{Lookup, Pooling};
use tolka::graph::{Tensor, Value};
use tolka::{Classifier, Input, PlanCache, Precision, RawBuilder, RawModel, Translator, TranslatorBuilder};
use tolka_formats::Package;
use tolka_models::{Builder, Description, Encoder, Factory, Format, ModelType, Name, Table, Usage, WeightKind};
use tolka_text::Vocabulary;

#[derive(Deserialize)]
struct Expected {
    runs: BTreeMap<String, ReferenceRun>,
    embeddings: Embeddings,
    classifiers: BTreeMap<String, ClassifierOutputs>,
}

#[derive(Deserialize)]
pub struct ReferenceRun {
    models: Vec<String>,
    options: Table,
    /// The lines of each source, and then of the target.
    streams: Vec<Vec<String>>,
    #[serde(default)]
    log_probs: Vec<f32>,
    #[serde(default)]
    searches: Vec<ReferenceSearch>,
}

#[derive(Deserialize)]
struct ReferenceSearch {
    beam: usize,
    best: Vec<(String, f32)>,
}

#[derive(Deserialize)]
struct Embeddings {
    lines: Vec<String>,
    vectors: Vec<Vec<f32>>,
    similarities: Vec<f32>,
}

#[derive(Deserialize)]
struct ClassifierOutputs {
    lines: Vec<Vec<i32>>,
    outputs: BTreeMap<String, Vec<f32>>,
}

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/factory").join(name)
}

fn get_fixture_string(name: &str) -> String {
    get_fixture_path(name).to_str().unwrap().into()
}

fn load_expected() -> Expected {
    serde_json::from_slice(&fs::read(get_fixture_path("expected.json")).unwrap()).unwrap()
}

fn create_disabled_cache() -> PlanCache {
    PlanCache::new(Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-plans"), 0)
}

fn create_raw_builder(model: &str, vocabularies: &[&str]) -> RawBuilder {
    let vocabularies: Vec<_> = vocabularies.iter().map(|name| get_fixture_string(name)).collect();
    RawModel::builder(get_fixture_string(model)).option("vocabs", vocabularies).cache(create_disabled_cache())
}

fn encode_lines(vocabulary: &Vocabulary, lines: &[String]) -> Vec<Vec<i32>> {
    let ids =
        |line: &String| vocabulary.encode(line).into_iter().chain([vocabulary.eos()]).map(|id| id as i32).collect();
    lines.iter().map(ids).collect()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], context: &str) {
    let is_close = actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3);
    assert!(is_close && !actual.is_empty(), "{context}: {actual:?}, not {expected:?}");
}

impl ReferenceRun {
    pub fn load(name: &str) -> Self {
        load_expected().runs.remove(name).unwrap()
    }

    fn resolve_options(&self) -> Table {
        let mut options = self.options.clone();
        for (key, max_path_count) in [("vocabs", 3), ("shortlist", 1)] {
            for item in
                options.get_mut(key).into_iter().flat_map(|list| list.as_array_mut().unwrap()).take(max_path_count)
            {
                *item = get_fixture_string(item.as_str().unwrap()).into();
            }
        }
        options
    }

    pub fn create_builder(&self, model: &Path) -> TranslatorBuilder {
        let builder = Translator::builder(model.to_str().unwrap())
            .raw(true)
            .ensemble(self.models[1..].iter().map(|name| get_fixture_string(name)));
        builder.options(self.resolve_options()).precision(Precision::F32).cache(create_disabled_cache())
    }

    /// Each line's sources, separated by tabs.
    pub fn join_source_lines(&self) -> Vec<String> {
        let sources = &self.streams[..self.streams.len() - 1];
        let line = |index: usize| sources.iter().map(|lines| &*lines[index]).collect::<Vec<_>>().join("\t");
        (0..self.streams[0].len()).map(line).collect()
    }

    #[track_caller]
    pub fn assert_searches(&self, builder: &TranslatorBuilder) {
        for ReferenceSearch { beam, best } in &self.searches {
            let actual = builder.clone().beam(*beam).build().unwrap().translate(self.join_source_lines()).unwrap();
            for (actual, (text, score)) in actual.iter().zip(best) {
                assert_eq!(actual.text, *text, "{:?} {:?}, beam {beam}", self.models, self.options);
                assert_close(&[actual.score], &[*score], &format!("{:?} {:?}: {text}", self.models, self.options));
            }
        }
    }
}

#[test]
fn raw_logits_match_marian_scores() {
    for (name, run) in load_expected().runs.iter().filter(|(_, run)| !run.log_probs.is_empty()) {
        let model = RawModel::builder(get_fixture_string(&run.models[0]))
            .options(run.resolve_options())
            .cache(create_disabled_cache())
            .build()
            .unwrap();
        let vocabularies = model.sources().iter().chain(model.target());
        let mut streams: Vec<_> =
            vocabularies.zip(&run.streams).map(|(vocabulary, lines)| encode_lines(vocabulary, lines)).collect();
        for line in streams.iter_mut().flatten().filter(|_| model.spec().right_left) {
            line.split_last_mut().unwrap().1.reverse();
        }
        let targets = streams.pop().unwrap();
        let previous = targets.iter().map(|ids| [&[-1], &ids[..ids.len() - 1]].concat()).collect();
        let inputs = tolka_models::SOURCES.into_iter().zip(streams).chain([("target", previous)]);
        let logits = &model.run(inputs.map(|(name, ids)| (name, Input::Ids(ids)))).unwrap()["logits"];

        let mut rows = logits.as_slice::<f32>().chunks(logits.shape()[1]);
        let mut log_prob = |&id: &i32| {
            let row = rows.next().unwrap();
            row[id as usize] - row.iter().map(|logit| logit.exp()).sum::<f32>().ln()
        };
        let actual: Vec<_> = targets.iter().map(|ids| ids.iter().map(&mut log_prob).sum()).collect();
        assert_close(&actual, &run.log_probs, name);
    }
}

#[test]
fn decoding_matches_marian_for_every_type_ensemble_and_file() {
    for run in load_expected().runs.values() {
        run.assert_searches(&run.create_builder(&get_fixture_path(&run.models[0])));
    }
}

#[test]
fn self_check_supports_two_sources_and_ensembles() {
    for run in ["multi-transformer", "transformer-pool", "mixed-ensemble", "firefox"].map(ReferenceRun::load) {
        let translator =
            run.create_builder(&get_fixture_path(&run.models[0])).precision(Precision::Int8).beam(1).build().unwrap();
        assert_eq!(translator.translate(&run.join_source_lines()[..1]).unwrap()[0].text, run.searches[0].best[0].0);
    }
}

#[test]
fn plan_cache_distinguishes_descriptions() {
    let directory = tempfile::tempdir().unwrap();
    let cache = PlanCache::new(directory.path(), u64::MAX);
    let runs = ["transformer", "text-shortlist", "binary-shortlist", "ensemble"].map(ReferenceRun::load);
    for run in runs.iter().chain(&runs) {
        run.assert_searches(&run.create_builder(&get_fixture_path(&run.models[0])).cache(cache.clone()));
    }
    assert_eq!(cache.list_entries().unwrap().len(), runs.len());
}

#[test]
fn embeddings_and_similarities_match_marian() {
    let Embeddings { lines, vectors, similarities } = load_expected().embeddings;
    let builder = create_raw_builder("transformer.npz", &["source.yml"]);
    let model = builder.clone().usage(Usage::Embedding).build().unwrap();
    let first = encode_lines(&model.sources()[0], &lines);
    let actual = model.run([("source", Input::Ids(first.clone()))]).unwrap();
    assert_close(actual["vectors"].as_slice(), &vectors.concat(), "vectors");

    let model = builder.usage(Usage::Similarity).build().unwrap();
    let second = Input::Ids(first.iter().rev().cloned().collect());
    let actual = model.run([("source", Input::Ids(first.clone())), ("source2", second)]).unwrap();
    assert_close(actual["similarity"].as_slice(), &similarities, "similarities");
    let unpaired = model.run([("source", Input::Ids(first)), ("source2", Input::Ids(vec![vec![0]]))]);
    assert!(unpaired.unwrap_err().to_string().contains("1 rows do not match 5 sequences"));
}

#[test]
fn classifier_outputs_match_reference() {
    for (name, ClassifierOutputs { lines, outputs }) in load_expected().classifiers {
        let images = Tensor::from_fn([2, 784], |index| (index * 37 % 101) as f32 / 100.0);
        let input = if lines.is_empty() { Input::Tensor(images) } else { Input::Ids(lines) };
        let actual = create_raw_builder(&format!("{name}.npz"), &["bert.txt"])
            .build()
            .unwrap()
            .run([("source", input)])
            .unwrap();
        assert!(actual.keys().eq(outputs.keys()));
        outputs.iter().for_each(|(head, values)| assert_close(actual[head].as_slice(), values, &name));
    }
}

#[test]
fn bert_model_classifies_text() {
    let builder = Classifier::builder(get_fixture_string("bert.npz"))
        .option("vocabs", [get_fixture_string("bert.txt"), get_fixture_string("classes.yml")]);
    let classifier = builder.cache(create_disabled_cache()).build().unwrap();
    assert_eq!(classifier.labels(), ["maybe", "no", "0"]);
    let actual = classifier.classify(["[CLS] red door [SEP] dog [SEP]"]).unwrap();
    assert_close(&actual[0].logits, &load_expected().classifiers["bert"].outputs["logits"][..3], "logits");
}

struct TokenEmbeddingEncoder;

impl Encoder for TokenEmbeddingEncoder {
    fn words(&self) -> Option<usize> {
        Some(22)
    }

    fn encode(&self, builder: &mut Builder<'_>, scope: &Name, ids: Value) -> tolka_models::Result<Value> {
        let table = builder.table(&scope.join("Wemb"), 22, 16)?;
        Ok(builder.graph.apply(Lookup, &[table, ids])?)
    }
}

#[test]
fn custom_parts_and_types_can_be_registered() {
    let mut factory = Factory::default();
    let mut types = factory.types().iter();
    let transformer = *types.find(|row| (row.format, row.name) == (Format::Marian, "transformer")).unwrap();
    factory.register_encoder("words", |_, _| Ok(Box::new(TokenEmbeddingEncoder)));
    factory.register_pooler("sum", |_, _| Ok(Box::new(Pooling::Sum)));
    let encoders = const {
        &[("encoder", (|_, _| Ok(Box::new(TokenEmbeddingEncoder))) as tolka_models::PartConstructor<dyn Encoder>)]
    };
    factory.register_type(ModelType { name: "bag", encoders, decoder: None, ..transformer });

    let table = Package::open(&get_fixture_path(""))
        .unwrap()
        .open_weights("transformer.npz")
        .unwrap()
        .get("encoder_Wemb")
        .unwrap();
    let row = |id: usize| &table.as_slice::<f32>()[id * 16..][..16];
    let builder = create_raw_builder("transformer.npz", &["source.yml"]).factory(factory);
    let by_part = builder.clone().usage(Usage::Embedding).option("encoder-type", "words");
    let by_type = builder.option("ignore-model-config", true).option("type", "bag");
    let reducers: [fn(f32, f32) -> f32; 5] = [|a, _| a, |_, b| b, f32::max, |a, b| (a + b) / 2.0, |a, b| a + b];
    for (pooler, reduce) in ["slice", "last", "max", "mean", "sum"].into_iter().zip(reducers) {
        let pooled: Vec<_> = row(3).iter().zip(row(5)).map(|(&a, &b)| reduce(a, b)).collect();
        for builder in [&by_part, &by_type] {
            let model = builder.clone().option("pooler-type", pooler).build().unwrap();
            let actual = model.run([("source", Input::Ids(vec![vec![3, 5], vec![], vec![7]]))]).unwrap();
            assert_close(actual["vectors"].as_slice(), &[&pooled, &[0.0; 16][..], row(7)].concat(), pooler);
        }
    }
}

#[test]
fn every_weight_is_parameter_with_expected_kind() {
    let options = ReferenceRun::load("transformer").resolve_options();
    let description = Description { options, ..Description::new(get_fixture_path("transformer.npz"), Usage::Scoring) };
    let parameters = Factory::default().open(&description).unwrap().parameters;
    let mut stored =
        Package::open(&get_fixture_path("")).unwrap().open_weights("transformer.npz").unwrap().list_names();
    stored.retain(|name| !name.starts_with("special:"));
    assert_eq!(parameters.len(), stored.len());
    for name in stored {
        let kind = match name.rsplit('_').next().unwrap() {
            "Wemb" | "Wt" => WeightKind::Table,
            "scale" => WeightKind::Scale,
            last if last.starts_with('W') => WeightKind::Matrix,
            _ => WeightKind::Bias,
        };
        assert_eq!(parameters.iter().find(|parameter| parameter.name == name).unwrap().kind, kind, "{name}");
    }
}

#[test]
fn invalid_requests_are_rejected_with_supported_values() {
    #[track_caller]
    fn assert_rejected(builder: RawBuilder, parts: &[&str]) {
        let message = builder.build().map(drop).unwrap_err().to_string();
        assert!(parts.iter().all(|part| message.contains(part)), "{parts:?}: {message}");
    }
    let transformer = || create_raw_builder("transformer.npz", &["source.yml", "target.yml"]);
    let usages = "raw, translation, scoring, embedding, similarity";
    assert_rejected(transformer().usage(Usage::Classification), &["transformer.npz", "classification", usages]);
    assert_rejected(
        create_raw_builder("bert.npz", &["bert.txt"]).usage(Usage::Embedding),
        &["\"bert\"", "raw, classification"],
    );
    assert_rejected(create_raw_builder("bert.npz", &["source.yml"]), &["source.yml", "[SEP]"]);
    assert_rejected(
        transformer().option("ignore-model-config", true).option("type", "comet"),
        &["comet", "lm-transformer"],
    );
    assert_rejected(transformer().option("pooler-type", "min").usage(Usage::Embedding), &["min", "max", "slice"]);
    assert_rejected(transformer().weights([1.0, 2.0]), &["weights", "1 models"]);
    assert_rejected(
        transformer().ensemble([get_fixture_string("right-left.npz")]),
        &["right-left.npz", "direction", "transformer.npz"],
    );
    assert_rejected(
        transformer().ensemble([get_fixture_string("transformer.npz")]).usage(Usage::Embedding),
        &["ensembles"],
    );
    assert_rejected(
        create_raw_builder("multi-transformer.npz", &["source.yml", "target.yml"]),
        &["3 vocabularies, not 2"],
    );
    assert!("dreaming".parse::<Usage>().unwrap_err().to_string().contains(usages));

    let model = transformer().build().unwrap();
    let one = |id| Input::Ids(vec![vec![id]]);
    assert!(model.run([("source", one(0))]).unwrap_err().to_string().contains("target"));
    assert!(model.run([("source", one(99)), ("target", one(-1))]).unwrap_err().to_string().contains("99"));
}
