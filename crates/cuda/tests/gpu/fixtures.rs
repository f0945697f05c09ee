//! The tiny models, which both the GPU tests and the NVRTC test use.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};
use tolka_models::{Description, Factory, Model, Usage};

/// Cargo runs tests in the package directory.
pub const FIXTURES: &str = "../../fixtures";
pub const OTHER_FIXTURES: &str = "../tolka/tests/fixtures";

/// The paths of a model and of the other members of its ensemble, and its options.
#[derive(Debug)]
pub struct Fixture {
    pub models: Vec<PathBuf>,
    pub options: Json,
    pub to: Option<String>,
}

fn read_expected(directory: &Path) -> Json {
    serde_json::from_slice(&fs::read(directory.join("expected.json")).unwrap()).unwrap()
}

/// Loads one fixture from each subdirectory of `parent`.
pub fn load_fixtures(parent: impl AsRef<Path>) -> Vec<Fixture> {
    let directories = fs::read_dir(parent).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let fixture = |directory: PathBuf| {
        let expected = read_expected(&directory);
        let archive = directory.join("en_de.argosmodel");
        let model = if archive.exists() { archive } else { directory.join(expected["model"].as_str().unwrap_or(".")) };
        let to = expected["to"].as_str().or(expected[0]["to"].as_str());
        Fixture { models: vec![model], options: json!({}), to: to.map(String::from) }
    };
    directories.map(fixture).collect()
}

/// Marian's transformer types, ensembles, shortlists and classifiers.
pub fn load_factory_fixtures() -> Vec<Fixture> {
    let directory = Path::new(OTHER_FIXTURES).join("factory");
    let mut runs = Vec::from_iter(read_expected(&directory)["runs"].as_object().unwrap().values().cloned());
    for model in ["bert.npz", "bert-classifier.npz", "mnist-ffnn.npz", "mnist-lenet.npz"] {
        runs.push(json!({"models": [model], "options": {"vocabs": ["bert.txt", "classes.yml"]}}));
    }
    let fixture = |mut run: Json| {
        for list in ["/models", "/options/vocabs", "/options/shortlist"] {
            for item in run.pointer_mut(list).into_iter().flat_map(|list| list.as_array_mut().unwrap()) {
                let file = item.as_str().map(|name| directory.join(name)).filter(|file| file.exists());
                file.into_iter().for_each(|file| *item = json!(file));
            }
        }
        Fixture {
            models: serde_json::from_value(run["models"].take()).unwrap(),
            options: run["options"].take(),
            to: None,
        }
    };
    runs.into_iter().map(fixture).collect()
}

pub fn merge_options(mut options: Json, overrides: &Json) -> tolka_models::Table {
    options.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    serde_json::from_value(options).unwrap()
}

/// Opens a model for training. `name` is a path, or a Marian type for a new model with every kind of dropout.
pub fn open_model(name: &str, overrides: &Json) -> Model {
    let directory = Path::new(OTHER_FIXTURES).join("factory");
    let get_vocabulary_path = |input_index| {
        directory.join(if name.starts_with("bert") && input_index == 1 { "classes.yml" } else { "bert.txt" })
    };
    let vocabularies = Vec::from_iter((0..2 + usize::from(name.contains("multi"))).map(get_vocabulary_path));
    let new_model_options = json!({
        "type": name, "dim-vocabs": vec![7; vocabularies.len()], "vocabs": vocabularies, "seed": 3, "dim-emb": 8,
        "dim-rnn": 8, "enc-depth": 1, "transformer-heads": 2, "transformer-dim-ffn": 8, "transformer-dim-aan": 8,
        "char-conv-filters-widths": [1, 2], "char-conv-filters-num": [3, 4], "char-stride": 2, "char-highway": 1,
        "label-smoothing": 0.1, "dropout-rnn": 0.1, "dropout-src": 0.1, "tied-embeddings-all": true,
        "transformer-dropout": 0.1, "transformer-dropout-attention": 0.1, "transformer-dropout-ffn": 0.1,
    });
    let (path, options) = match name {
        _ if name.starts_with("mnist") => (directory.join(format!("{name}.npz")), json!({})),
        _ if name.contains('/') => (name.into(), json!({})),
        _ => (directory.join("new.npz"), new_model_options),
    };
    Factory::default()
        .open(&Description { options: merge_options(options, overrides), ..Description::new(path, Usage::Training) })
        .unwrap()
}

/// The arguments of [`open_model`] for the cells, losses and model families that Marian's defaults do not include.
pub fn list_training_variants() -> Vec<(&'static str, Json)> {
    vec![
        (
            "s2s",
            json!({"enc-cell": "lstm", "dec-cell": "mlstm", "layer-normalization": true, "guided-alignment": "links"}),
        ),
        ("transformer", json!({"transformer-decoder-autoreg": "rnn", "dec-cell": "ssru", "guided-alignment": "links"})),
        ("transformer", json!({"transformer-decoder-autoreg": "average-attention", "data-weighting": "weights"})),
        ("../../fixtures/flan-t5", json!({})),
        ("../tolka/tests/fixtures/families/gpt2", json!({})),
        ("../tolka/tests/fixtures/families/mpnet-sentences", json!({"train-embedder-rank": 0.3})),
    ]
}
