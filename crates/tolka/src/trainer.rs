//! Trains and fine-tunes models.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use tolka_graph::ops::Precision;
use tolka_models::{Description, Table, Usage};
use tolka_train::config::BatchLimit;
use tolka_train::{Event, Job, Outcome, Recipe, SingleProcess, TrainConfig, Transport};

use crate::{Builder, Encoding, Error, Options, PlanCache, Result, Translator};

/// A training run that is ready to start. Running it again resumes from its last checkpoint.
///
/// ```no_run
/// let trainer = tolka::Trainer::builder("en-de").files(["train.en", "train.de"]).epochs(5).build()?;
/// println!("{:?}", trainer.train()?.bests);
/// let translator = tolka::Translator::builder("en-de").build()?;
/// # Ok::<(), tolka::Error>(())
/// ```
pub struct Trainer {
    builder: TrainerBuilder,
    config: TrainConfig,
    /// Whether a run has failed, which may have removed the files that `build` prepared.
    is_discarded: AtomicBool,
}

/// The builder of a [`Trainer`]. Its [options](Builder::option) are Marian's training options, by their long names.
pub type TrainerBuilder = Builder<TrainerSettings>;

/// The settings that are specific to a [`TrainerBuilder`].
#[derive(Clone, Default)]
pub struct TrainerSettings {
    /// Without a recipe, only the options configure the training.
    recipe: Option<Recipe>,
    base: Option<String>,
    transport: Option<Arc<dyn Transport>>,
    observer: Option<Observer>,
    on_start: Option<Arc<dyn Fn() + Send + Sync>>,
    stop: Arc<AtomicBool>,
}

type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

impl Trainer {
    /// Creates a builder with recommended defaults. The model is written to the directory `output`.
    pub fn builder(output: impl Into<PathBuf>) -> TrainerBuilder {
        Self::marian(Table::new()).with_recipe(|recipe| recipe.output = output.into())
    }

    /// Creates a builder from Marian's `options`, with Marian's defaults and file layout.
    pub fn marian(options: Table) -> TrainerBuilder {
        TrainerBuilder::default().options(options)
    }

    /// Trains until a limit is reached, validation stops improving, or the [stop flag](TrainerBuilder::stop) is set.
    ///
    /// A run that fails before the first update leaves no model.
    pub fn train(&self) -> Result<Outcome> {
        let settings = &self.builder.settings;
        let Some(recipe) = &settings.recipe else { return self.run_job() };
        if self.is_discarded.load(Ordering::Relaxed) {
            return self.builder.build()?.train();
        }
        let lock = recipe.lock_output(settings.transport())?;
        self.run_job().inspect_err(|_| {
            // The run's own error is the one to report.
            let _ = lock.as_ref().map(|_| recipe.discard_if_untrained());
            self.is_discarded.store(true, Ordering::Relaxed);
        })
    }

    fn run_job(&self) -> Result<Outcome> {
        let Builder { factory, precision, limits, settings, .. } = &self.builder;
        let default_precision = if settings.recipe.is_some() { Precision::Bf16 } else { Precision::F32 };
        let translate = |model: &Description, lines: &[String]| {
            self.translate_validation_set(model, lines)
                .map_err(|error| tolka_train::Error::Other(format!("validation: {error}")))
        };
        let job = Job {
            config: &self.config,
            factory,
            backend: &*self.builder.open_backend(None)?,
            precision: precision.unwrap_or(default_precision),
            thread_count: limits.thread_count(),
            transport: settings.transport(),
            translate: &translate,
            observer: &|event| settings.observer.iter().for_each(|observer| observer(event)),
            on_start: &|| settings.on_start.iter().for_each(|hook| hook()),
            stop: &settings.stop,
        };
        Ok(job.run()?)
    }

    fn translate_validation_set(&self, model: &Description, lines: &[String]) -> Result<Vec<String>> {
        let options = Options {
            from: self.config.data.source_language.clone(),
            to: self.config.data.target_language.clone(),
            beam: model.options.get("beam-size").and_then(Value::as_u64).map(|beam| beam as usize),
            truncate: Some(self.config.validation.max_length),
            raw: true,
            ..Options::default()
        };
        // The plan of a model that is used once should not evict others from the user's cache.
        let directory = tempfile::tempdir().map_err(|cause| Error::Cache { path: std::env::temp_dir(), cause })?;
        let Builder { factory, device, limits, .. } = &self.builder;
        let translator = Translator::builder(model.models[0].to_string_lossy())
            .options(model.options.clone())
            .factory(factory.clone())
            .device(*device)
            .threads(limits.threads.map(NonZeroUsize::get))
            .precision(Precision::F32)
            .cache(PlanCache::new(directory.path(), 0))
            .with(options)
            .build()?;
        Ok(translator.translate(lines)?.into_iter().map(|translation| translation.text).collect())
    }
}

impl TrainerSettings {
    fn transport(&self) -> &dyn Transport {
        self.transport.as_deref().unwrap_or(&SingleProcess)
    }
}

impl TrainerBuilder {
    /// Parallel files, or one whose fields are separated by tabs: sources, then targets or labels. Each may be gzipped.
    pub fn files(self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.with_recipe(|recipe| recipe.files = files.into_iter().map(Into::into).collect())
    }

    /// Like [`files`](Self::files), for validation. By default, some lines are held out if the corpus is large enough.
    pub fn validation(self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.with_recipe(|recipe| recipe.validation = files.into_iter().map(Into::into).collect())
    }

    /// The encoding of training and validation files without a byte order mark. The default is UTF-8.
    pub fn encoding(self, encoding: impl Into<Option<Encoding>>) -> Self {
        match encoding.into() {
            Some(encoding) => self.option("encoding", encoding.to_string()),
            None => self,
        }
    }

    /// Fine-tunes this model, which is named as for [`Translator::builder`], and saves it in the same format.
    pub fn fine_tune(mut self, model: impl Into<Option<String>>) -> Self {
        self.settings.base = model.into();
        self
    }

    /// Whether an encoder is trained to give the texts of a line similar embeddings, rather than to classify.
    pub fn embeds(self, embeds: bool) -> Self {
        self.with_recipe(|recipe| recipe.embeds = embeds)
    }

    /// Whether to continue on a changed corpus, and to replace a training or a file in the output directory that would
    /// otherwise be an error. The old model goes to the subdirectory `previous-N`. An input is never replaced.
    pub fn force(self, force: bool) -> Self {
        self.with_recipe(|recipe| recipe.force = force)
    }

    /// Sets the maximum number of passes over the corpus.
    pub fn epochs(self, epochs: u64) -> Self {
        self.option("after-epochs", epochs)
    }

    /// Joins this process to others that train the same model on the same files.
    pub fn transport(mut self, transport: Arc<dyn Transport>) -> Self {
        self.settings.transport = Some(transport);
        self
    }

    /// Sets the callback for progress events. With several processes, only rank 0 emits them.
    pub fn observer(mut self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.settings.observer = Some(Arc::new(observer));
        self
    }

    /// Sets a hook that every process calls once the corpus is checked, the vocabularies are built and the model is
    /// open.
    ///
    /// That preparation may take minutes, during which the [stop flag](Self::stop) is not checked and a process can
    /// safely be killed.
    pub fn on_start(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.settings.on_start = Some(Arc::new(hook));
        self
    }

    /// Once this flag is set, training saves a checkpoint after the current update and ends.
    pub fn stop(mut self, flag: Arc<AtomicBool>) -> Self {
        self.settings.stop = flag;
        self
    }

    /// Checks the corpus, and fetches and copies the model that is to be fine-tuned.
    pub fn build(&self) -> Result<Trainer> {
        if self.precision == Some(Precision::Int8) {
            return Err(Error::Setting("training needs the precision f32 or bf16".into()));
        }
        if self.has_models() {
            return Err(Error::Setting("an ensemble cannot be trained; train each of its models alone".into()));
        }
        // Invalid options are rejected before the recipe writes any file.
        let mut config = TrainConfig::from_options(&self.options)?;
        if let Some(recipe) = &self.settings.recipe {
            if recipe.embeds && self.settings.base.is_none() {
                return Err(Error::Setting("embedding training needs a model to fine-tune".into()));
            }
            let base = self.settings.base.as_ref().map(|model| self.resolver.resolve(model, Usage::Translation));
            let recipe = Recipe { base: base.transpose()?, encoding: config.data.encoding, ..recipe.clone() };
            config = recipe.prepare_config(&self.factory, self.settings.transport())?;
            if let Some(batch_size) = self.limits.max_batch_size {
                (config.batching.batch_size, config.batching.limit) = (batch_size.get(), BatchLimit::Examples);
            }
            config = config.apply_options(&self.options)?;
        }
        Ok(Trainer { builder: self.clone(), config, is_discarded: AtomicBool::new(false) })
    }

    fn with_recipe(mut self, edit: impl FnOnce(&mut Recipe)) -> Self {
        edit(self.settings.recipe.get_or_insert_default());
        self
    }
}
