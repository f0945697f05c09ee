//! Loads and calls the model of each task: translation, generation, scoring, embedding and classification.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tolka::{
    AnyTranslator, Builder, Catalog, CatalogBuilder, Classifier, ClassifierSettings, Embedder, EmbedderSettings,
    FileStream, Generator, Options, Sampling, ScoreOptions, Scorer, Stream, Translation,
};

use crate::background::run_interruptibly;
use crate::error::to_exception;
use crate::options::Keywords;
use crate::response::{self, Response};
use crate::stream::ResponseStream;

/// The separator between the texts of a classifier's pair. Python rejects it within a text, as the command does.
const PAIR_SEPARATOR: char = '\0';

pub trait LoadModel: Sized {
    /// The type of the model's name, or of its list of names.
    type ModelNames;

    fn load(py: Python<'_>, model: Self::ModelNames, keywords: Keywords) -> PyResult<Self>;
}

pub trait TaskModel: Send + Sync {
    /// The metadata that Python exposes.
    fn get_metadata(&self) -> Value {
        json!({})
    }

    /// Creates the stream of one call, with the options in `keywords`.
    fn create_stream(&self, keywords: Keywords, details: bool) -> PyResult<Box<dyn ResponseStream>>;

    /// Like [`create_stream`](Self::create_stream), for whole files.
    fn create_file_stream(&self, _: Keywords) -> PyResult<FileStream> {
        Err(PyTypeError::new_err("only a translator takes files"))
    }
}

#[derive(FromPyObject)]
pub enum ModelNames {
    Single(String),
    Multiple(Vec<String>),
}

impl LoadModel for AnyTranslator {
    type ModelNames = ModelNames;

    fn load(py: Python<'_>, names: ModelNames, mut keywords: Keywords) -> PyResult<Self> {
        let options = parse_search_options(&mut keywords, &Options::default())?;
        match names {
            ModelNames::Single(name) => {
                build_model(py, Catalog::builder([name]).with(options), keywords, CatalogBuilder::build_any)
            }
            // A list of one model is still a catalog, since a later call may request language detection.
            ModelNames::Multiple(names) => {
                build_model(py, Catalog::builder(names).with(options), keywords, CatalogBuilder::build)
                    .map(Self::Multiple)
            }
        }
    }
}

impl TaskModel for AnyTranslator {
    fn get_metadata(&self) -> Value {
        json!({"ignores_target": self.ignores_target_language(), "warnings": self.warnings()})
    }

    fn create_stream(&self, keywords: Keywords, details: bool) -> PyResult<Box<dyn ResponseStream>> {
        let translator = override_options(self, self.options(), keywords, |options| self.with(options))?;
        Ok(wrap_translation_stream(translator.stream(), translator.options(), details))
    }

    fn create_file_stream(&self, keywords: Keywords) -> PyResult<FileStream> {
        Ok(override_options(self, self.options(), keywords, |options| self.with(options))?.stream_files())
    }
}

impl LoadModel for Generator {
    type ModelNames = String;

    fn load(py: Python<'_>, model: String, mut keywords: Keywords) -> PyResult<Self> {
        let builder = Self::builder(model).with(parse_search_options(&mut keywords, &Options::default())?);
        build_model(py, builder, keywords, |builder| builder.build())
    }
}

impl TaskModel for Generator {
    fn create_stream(&self, keywords: Keywords, details: bool) -> PyResult<Box<dyn ResponseStream>> {
        let generator = override_options(self, self.options(), keywords, |options| self.with(options))?;
        Ok(wrap_translation_stream(generator.stream(), generator.options(), details))
    }
}

/// A [`Scorer`] with its options, which it does not store itself.
pub struct ConfiguredScorer(Scorer, ScoreOptions);

impl LoadModel for ConfiguredScorer {
    type ModelNames = String;

    fn load(py: Python<'_>, model: String, mut keywords: Keywords) -> PyResult<Self> {
        let options = parse_score_options(&mut keywords, &ScoreOptions::default())?;
        let builder = Scorer::builder(model).with(options.clone());
        Ok(Self(build_model(py, builder, keywords, |builder| builder.build())?, options))
    }
}

impl TaskModel for ConfiguredScorer {
    fn create_stream(&self, mut keywords: Keywords, details: bool) -> PyResult<Box<dyn ResponseStream>> {
        let options = parse_score_options(&mut keywords, &self.1)?;
        keywords.finish()?;
        Ok(wrap_stream(self.0.with(&options).map_err(to_exception)?.stream(), details, |result| {
            response::create_text_response(result.score.to_string())
        }))
    }
}

impl LoadModel for Embedder {
    type ModelNames = String;

    fn load(py: Python<'_>, model: String, mut keywords: Keywords) -> PyResult<Self> {
        let builder = Self::builder(model).with(keywords.take(&EmbedderSettings::default())?);
        build_model(py, builder, keywords, |builder| builder.build())
    }
}

impl TaskModel for Embedder {
    fn get_metadata(&self) -> Value {
        json!({"width": self.width()})
    }

    fn create_stream(&self, keywords: Keywords, details: bool) -> PyResult<Box<dyn ResponseStream>> {
        keywords.finish().map(|()| wrap_stream(self.stream(), details, response::create_vector_response))
    }
}

impl LoadModel for Classifier {
    type ModelNames = String;

    fn load(py: Python<'_>, model: String, mut keywords: Keywords) -> PyResult<Self> {
        let builder = Self::builder(model).with(keywords.take(&ClassifierSettings::default())?);
        build_model(py, builder, keywords, |builder| builder.build())
    }
}

impl TaskModel for Classifier {
    fn get_metadata(&self) -> Value {
        json!({"labels": self.labels()})
    }

    fn create_stream(&self, keywords: Keywords, details: bool) -> PyResult<Box<dyn ResponseStream>> {
        keywords.finish().map(|()| {
            wrap_stream(self.stream_pairs(PAIR_SEPARATOR), details, |result| {
                response::create_text_response(result.label)
            })
        })
    }
}

/// The files from which [`Options::translation_memory`] is read.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct MemoryArguments {
    translation_memory: Option<Vec<PathBuf>>,
}

/// Consumes the search options. The fields of [`Sampling`] may be passed at the top level, like the command's flags.
fn parse_search_options(keywords: &mut Keywords, base: &Options) -> PyResult<Options> {
    let truncate = keywords.take_truncation(base.truncate)?;
    let translation_memory = match keywords.take(&MemoryArguments::default())?.translation_memory {
        Some(paths) => tolka::read_translation_memory(paths, None).map_err(to_exception)?,
        None => base.translation_memory.clone(),
    };
    let options = Options { truncate, translation_memory, ..keywords.take(base)? };
    let previous_count = keywords.parsed_count();
    let sampling = keywords.take::<Sampling>(&options.sampling.unwrap_or_default())?;
    Ok(Options {
        sampling: if keywords.parsed_count() > previous_count { Some(sampling) } else { options.sampling },
        ..options
    })
}

fn parse_score_options(keywords: &mut Keywords, base: &ScoreOptions) -> PyResult<ScoreOptions> {
    let truncate = keywords.take_truncation(base.truncate)?;
    Ok(ScoreOptions { truncate, ..keywords.take(base)? })
}

/// Applies the remaining `keywords` to `builder`, and builds the model on a background thread.
pub fn build_model<S: Default + Send + 'static, T: Send + 'static>(
    py: Python<'_>,
    builder: Builder<S>,
    mut keywords: Keywords,
    build: fn(&Builder<S>) -> tolka::Result<T>,
) -> PyResult<T> {
    let builder = keywords.configure_builder(builder)?;
    keywords.finish()?;
    run_interruptibly(py, move || build(&builder))?.map_err(to_exception)
}

/// Clones `model` if `keywords` is empty. Otherwise calls `apply_options` with `options`, overridden by `keywords`.
fn override_options<M: Clone>(
    model: &M,
    options: &Options,
    mut keywords: Keywords,
    apply_options: impl FnOnce(Options) -> tolka::Result<M>,
) -> PyResult<M> {
    if keywords.is_empty() {
        return Ok(model.clone());
    }
    let options = parse_search_options(&mut keywords, options)?;
    keywords.finish()?;
    apply_options(options).map_err(to_exception)
}

fn wrap_translation_stream(
    stream: Stream<Translation>,
    &Options { max_output, .. }: &Options,
    details: bool,
) -> Box<dyn ResponseStream> {
    wrap_stream(stream, details, move |result| response::create_translation_response(result, max_output))
}

fn wrap_stream<T: Serialize + Send + 'static>(
    stream: Stream<T>,
    details: bool,
    convert: impl Fn(T) -> Response + Send + 'static,
) -> Box<dyn ResponseStream> {
    Box::new((stream, move |result| if details { response::create_json_response(&result) } else { convert(result) }))
}
