//! A catalog of models: it routes each language pair to models, loads them on first use, and detects languages.

mod any;
mod detect;
mod discovery;
mod dispatch;
mod loaded;
mod model_cache;
mod routes;
mod settings;
mod source;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub use self::any::AnyTranslator;
pub use self::detect::Detection;
use self::detect::LanguageDetector;
use self::discovery::ModelEntry;
use self::loaded::{LoadedModel, ModelKind};
use self::model_cache::ModelCache;
pub use self::routes::CatalogLanguage;
use self::routes::{RouteStage, RoutingTable};
pub use self::settings::{CatalogBuilder, CatalogSettings};
use crate::files::create_file_stream;
use crate::{Embedder, Error, FileStream, Handle, Lines, Options, Result, Stream, Translation, Translator};

/// The value of [`Options::from`] that makes a [`Catalog`] detect the language of each text.
pub const AUTO: &str = "auto";

/// Translates with the models that match the languages of its [`Options`], and also holds embedding models.
///
/// A pair without a direct model pivots through English. If several models declare a pair, the first serves it. Clones
/// share the models, and the results are those of a [`Translator`].
///
/// ```no_run
/// use tolka::{Catalog, Options};
///
/// let catalog = Catalog::builder(["Helsinki-NLP/opus-mt-de-en", "google-t5/t5-small"]).build()?;
/// let into_french = catalog.with(Options { from: Some("auto".into()), to: Some("fr".into()), ..Options::default() });
/// for translation in into_french.translate(["Das Haus ist klein.", "The door is red."])? {
///     println!("{}", translation.text);
/// }
/// # Ok::<(), tolka::Error>(())
/// ```
#[derive(Clone)]
pub struct Catalog {
    state: Arc<CatalogState>,
    options: Arc<Options>,
}

struct CatalogState {
    builder: CatalogBuilder,
    entries: Vec<ModelEntry>,
    warnings: Vec<String>,
    routes: RoutingTable,
    detector: LanguageDetector,
    /// The keys are indices into `entries`.
    model_cache: ModelCache<LoadedModel>,
}

/// One of the models of a [`Catalog`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CatalogModel<'a> {
    /// The name that was passed to the builder, or the model's name within a directory of models.
    pub name: &'a str,
    /// True for a translation model, and false for an embedding model.
    pub translates: bool,
    /// The bytes that it counts against the memory budget, or 0 while it is not loaded.
    pub bytes: usize,
}

impl Catalog {
    /// Creates a builder. Each of `models` is a name that [`Translator::builder`] or [`Embedder::builder`] accepts, or
    /// a directory of such models. `en:de=MODEL` declares the pair of a model, as does a directory name that ends in
    /// `en-de`.
    pub fn builder(models: impl IntoIterator<Item = impl Into<String>>) -> CatalogBuilder {
        CatalogBuilder::from_models(models.into_iter().map(Into::into).collect())
    }

    /// Returns a catalog of the same models in which `options` replace all current options. They are validated on use.
    pub fn with(&self, options: Options) -> Self {
        Self { state: self.state.clone(), options: Arc::new(options) }
    }

    /// The current options.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Like [`Translator::translate`].
    pub fn translate(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Translation>> {
        self.submit(texts).wait()
    }

    /// The asynchronous form of [`translate`](Self::translate). It blocks while models are loaded.
    ///
    /// Texts in several detected languages are translated one language at a time, so awaiting the handle may also block
    /// to load models.
    pub fn submit(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Handle<Vec<Translation>> {
        dispatch::submit_texts(self, texts.into_iter().map(|text| text.as_ref().into()))
    }

    /// Like [`Translator::stream`]. The models that it has used stay loaded until it is dropped.
    pub fn stream(&self) -> Stream<Translation> {
        Stream::new(dispatch::create_submitter(self, false))
    }

    /// Like [`Translator::translate_lines`]. The models that it has used stay loaded until it ends.
    pub fn translate_lines(&self, input: impl Read + Send + 'static) -> Lines<Translation> {
        Lines::new(dispatch::create_submitter(self, true), input)
    }

    /// Like [`Translator::translate_file`].
    pub fn translate_file(&self, input: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<Translation> {
        self.stream_files().translate_file(input.as_ref(), output.as_ref())
    }

    /// Like [`Translator::stream_files`]. The models that it has used stay loaded until it is dropped.
    pub fn stream_files(&self) -> FileStream {
        create_file_stream(dispatch::Dispatcher::new(self), self.options.format)
    }

    /// Detects the language of `text`, which may be one that no model supports. It loads no model.
    ///
    /// For a text with too little evidence, it is the most probable of the catalog's [`languages`](Self::languages).
    pub fn detect(&self, text: &str) -> Detection {
        let (detector, sample) = (&self.state.detector, detect::create_sample(text));
        detector
            .detect(&sample)
            .map_or_else(|| detector.detect_fallback(&sample, |_| true), |found| detector.build_detection(found))
    }

    /// Whether the route for its options ends in a model that declares no target language. Such a model writes the
    /// same language for any valid [`Options::to`].
    pub fn ignores_target_language(&self) -> bool {
        let from = self.options.from.as_deref().filter(|_| !is_auto_detection(&self.options));
        self.state.routes.ignores_target_language(from, self.options.to.as_deref())
    }

    /// The languages that the models declare, sorted by code.
    pub fn languages(&self) -> &[CatalogLanguage] {
        &self.state.routes.languages
    }

    /// Finds the entry of [`languages`](Self::languages) that matches an ISO 639 code or a model's own code.
    pub fn language(&self, code: &str) -> Option<&CatalogLanguage> {
        self.state.routes.find_language(code)
    }

    /// The models, in the order in which they were given.
    pub fn models(&self) -> Vec<CatalogModel<'_>> {
        (0..self.state.entries.len()).map(|model_index| self.state.describe_model(model_index)).collect()
    }

    /// Finds the model called `name`, or else the first whose last path component is `name`. It never opens a model
    /// outside the catalog.
    pub fn model(&self, name: &str) -> Result<CatalogModel<'_>> {
        Ok(self.state.describe_model(self.state.find_model_index(name)?))
    }

    /// The [`model`](Self::model) of this name, which stays loaded until the embedder is dropped.
    pub fn embedder(&self, name: &str) -> Result<Embedder> {
        let model_index = self.state.find_model_index(name)?;
        if self.state.entries[model_index].languages.is_none()
            && let Some(ModelKind::Embedder(embedder)) = self.state.load_models(&[model_index])?.next()
        {
            return Ok(embedder);
        }
        Err(Error::Setting(format!("the model {name:?} is a translation model, and does not embed")))
    }

    /// A message for each model that was skipped, or that no language pair routes to.
    pub fn warnings(&self) -> &[String] {
        &self.state.warnings
    }
}

fn is_auto_detection(options: &Options) -> bool {
    options.from.as_deref().is_some_and(|from| from.eq_ignore_ascii_case(AUTO))
}

impl CatalogState {
    fn find_model_index(&self, name: &str) -> Result<usize> {
        let names = || self.entries.iter().map(|entry| &*entry.name);
        let has_file_name = |entry_name: &str| Path::new(entry_name).file_name().is_some_and(|last| last == name);
        let found = names().position(|entry_name| entry_name == name).or_else(|| names().position(has_file_name));
        found.ok_or_else(|| Error::ModelNotFound {
            name: name.into(),
            available: names().collect::<Vec<_>>().join(", "),
        })
    }

    fn describe_model(&self, model_index: usize) -> CatalogModel<'_> {
        let ModelEntry { name, languages, .. } = &self.entries[model_index];
        CatalogModel { name, translates: languages.is_some(), bytes: self.model_cache.get_model_bytes(model_index) }
    }

    fn load_models(&self, model_indices: &[usize]) -> Result<impl Iterator<Item = ModelKind> + Clone> {
        let load = |model_index: usize| {
            let entry = &self.entries[model_index];
            LoadedModel::new(&self.builder, entry)
                .map_err(|cause| Error::Load { name: entry.name.clone(), cause: cause.into() })
        };
        Ok(self.model_cache.get_or_load(model_indices, load)?.into_iter().map(|loaded| loaded.model))
    }

    /// Loads the translator of each of `stages`.
    fn load_translators(&self, stages: &[RouteStage]) -> Result<Vec<Translator>> {
        let mut model_indices: Vec<_> = stages.iter().map(|stage| stage.model_index).collect();
        model_indices.dedup();
        let loaded = self.load_models(&model_indices)?.cycle().take(stages.len());
        Ok(loaded
            .filter_map(|loaded| if let ModelKind::Translator(found) = loaded { Some(found) } else { None })
            .collect())
    }
}
