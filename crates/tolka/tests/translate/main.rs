//! `Translator` on the tiny models, whose expected outputs come from Marian and transformers.

mod bundles;
mod cache;
mod catalog;
mod ctranslate2;
mod decoding;
mod embedding_limits;
mod errors;
mod factory;
mod families;
mod inspection;
mod lines;
mod marian_files;
mod multilingual;
mod onnx;
mod options;
mod published;
mod recurrent;
mod runner;
mod self_check;
mod text_handling;
mod training_loss;
mod windows;

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tolka::{PlanCache, Translator, TranslatorBuilder};

#[derive(Deserialize)]
struct Fixture {
    #[serde(skip)]
    directory: PathBuf,
    model: String,
    to: Option<String>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    source: String,
    greedy: Option<String>,
    beam4: Option<String>,
}

fn get_shared_fixture_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures")
}

fn create_disabled_cache() -> PlanCache {
    PlanCache::new(Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-plans"), 0)
}

impl Fixture {
    fn load(name: &str) -> Self {
        let directory = get_shared_fixture_root().join(name);
        Self {
            directory: directory.clone(),
            ..serde_json::from_slice(&fs::read(directory.join("expected.json")).unwrap()).unwrap()
        }
    }

    fn load_all() -> impl Iterator<Item = Self> {
        let entries =
            fs::read_dir(get_shared_fixture_root()).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
        entries.map(|entry| Self::load(entry.file_name().to_str().unwrap()))
    }

    /// Copies the model to `directory`, where a test may modify it.
    fn copy_to(self, directory: &Path) -> Self {
        for file in fs::read_dir(&self.directory).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), directory.join(file.file_name())).unwrap();
        }
        Self { directory: directory.into(), ..self }
    }

    /// A builder that saves no plan.
    fn create_builder(&self) -> TranslatorBuilder {
        Translator::builder(self.directory.join(&self.model).to_str().unwrap())
            .to(self.to.as_deref())
            .raw(true)
            .cache(create_disabled_cache())
    }

    /// A builder with the output limit of the reference run: transformers' limit does not grow with the source.
    fn create_limited_builder(&self) -> TranslatorBuilder {
        let config = fs::read_to_string(self.directory.join("config.json")).ok();
        self.create_builder().max_output(config.map(|config| 63 - usize::from(config.contains("forced_eos_token_id"))))
    }

    fn list_sources(&self) -> Vec<&str> {
        self.cases.iter().map(|case| &*case.source).collect()
    }
}
