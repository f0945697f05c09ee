//! The builder settings that all usages share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use tolka_engine::EngineLimits;
use tolka_formats::Output;
use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Registry};
use tolka_models::{Description, Factory, Languages, Table, Usage};
use tolka_runtime::Backend;

use crate::compile::{CompileTarget, CompiledModel, ModelLoader};
use crate::graph::Origin;
use crate::resolve::ModelResolver;
use crate::{Device, PlanCache, Result};

/// A model, its runtime settings, and the settings `S` of one usage. Passing `None` to a setter selects the default.
#[must_use]
#[derive(Clone, Default)]
pub struct Builder<S> {
    models: Vec<String>,
    /// An in-memory graph that is used instead of `models`.
    graph: Option<Graph>,
    weights: Vec<f32>,
    pub(crate) options: Table,
    pub(crate) factory: Factory,
    registry: Registry,
    pub(crate) precision: Option<Precision>,
    pub(crate) device: Device,
    /// The backend of `device`, if it has been opened already.
    opened_backend: Option<Arc<dyn Backend>>,
    cache: Option<PlanCache>,
    protected_outputs: Vec<Output>,
    pub(crate) resolver: ModelResolver,
    pub(crate) limits: EngineLimits,
    pub(crate) settings: S,
}

impl<S: Default> Builder<S> {
    pub(crate) fn new(model: impl Into<String>) -> Self {
        Self { models: vec![model.into()], ..Self::default() }
    }

    pub(crate) fn from_origin(origin: Origin) -> Self {
        match origin {
            Origin::Model(model) => Self::new(model),
            Origin::Graph(graph) => Self { graph: Some(graph), ..Self::default() },
        }
    }

    /// Whether models or ensemble weights are set. The model that a trainer trains does not count.
    #[cfg(feature = "train")]
    pub(crate) fn has_models(&self) -> bool {
        !self.models.is_empty() || !self.weights.is_empty()
    }

    /// Copies the builder, replacing the first model with `model` and the usage's settings with `settings`.
    pub(crate) fn for_model<T>(&self, model: &str, settings: T) -> Builder<T> {
        Builder {
            models: [model.into()].into_iter().chain(self.models.iter().skip(1).cloned()).collect(),
            graph: None,
            weights: self.weights.clone(),
            options: self.options.clone(),
            factory: self.factory.clone(),
            registry: self.registry.clone(),
            precision: self.precision,
            device: self.device,
            opened_backend: self.opened_backend.clone(),
            cache: self.cache.clone(),
            protected_outputs: self.protected_outputs.clone(),
            resolver: self.resolver.clone(),
            limits: self.limits,
            settings,
        }
    }

    /// Adds models to the first, to make an ensemble. They may be of any types that have the same vocabularies.
    pub fn ensemble(mut self, other_models: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.models.extend(other_models.into_iter().map(Into::into));
        self
    }

    /// Sets the factor by which each model's log-probabilities are multiplied before they are summed. By default, 1.
    pub fn weights(self, weights: impl IntoIterator<Item = f32>) -> Self {
        Self { weights: weights.into_iter().collect(), ..self }
    }

    /// Sets one of the model's [options](Description::options), such as `vocabs`, `shortlist` or `allow-unk`.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Sets several of the model's [options](Description::options).
    pub fn options(mut self, options: Table) -> Self {
        self.options.extend(options);
        self
    }

    /// Sets the factory that builds the model. By default, it has the built-in model types.
    pub fn factory(self, factory: Factory) -> Self {
        Self { factory, ..self }
    }

    /// Registers custom ops, which a saved graph or a cached plan may contain in addition to the built-in ones.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// Sets the matmul precision. By default, int8 for translation and embedding, and f32 otherwise. Layers with high
    /// quantization error use a higher precision.
    pub fn precision(self, precision: impl Into<Option<Precision>>) -> Self {
        Self { precision: precision.into(), ..self }
    }

    /// Sets the device that runs the model. By default, the CPU.
    pub fn device(self, device: Device) -> Self {
        Self { device, opened_backend: None, ..self }
    }

    /// Like [`device`](Self::device), but opens the device immediately, with the current [`cache`](Self::cache). On
    /// failure, the builder keeps its previous device.
    pub fn try_device(&mut self, device: Device) -> Result<()> {
        // An invalid cache setting is not a device error. It is reported when the model is compiled.
        let backend = device.backend(self.resolve_plan_cache().ok().flatten().as_ref())?;
        (self.device, self.opened_backend) = (device, Some(backend.into()));
        Ok(())
    }

    /// Sets the number of compute threads. By default, and for 0, as many as CPU affinity and container quotas allow.
    pub fn threads(mut self, count: impl Into<Option<usize>>) -> Self {
        self.limits.threads = count.into().and_then(NonZeroUsize::new);
        self
    }

    /// Sets the maximum number of sequences in flight. By default, and for 0, as many as keep the device busy.
    pub fn batch(mut self, max_sequences: impl Into<Option<usize>>) -> Self {
        self.limits.max_batch_size = max_sequences.into().and_then(NonZeroUsize::new);
        self
    }

    /// Sets the cache of compiled models. By default, [`PlanCache::from_env`].
    pub fn cache(self, cache: impl Into<Option<PlanCache>>) -> Self {
        Self { cache: cache.into(), ..self }
    }

    /// Makes opening the model fail if one of `outputs`, which the caller is going to write, is a file of the model.
    pub fn protect_from(mut self, outputs: impl IntoIterator<Item = Output>) -> Self {
        self.protected_outputs.extend(outputs);
        self
    }

    /// Sets the observer of download progress.
    #[cfg(feature = "hub")]
    pub fn progress(self, progress: Arc<dyn crate::Progress>) -> Self {
        Self { resolver: ModelResolver { progress: Some(progress) }, ..self }
    }

    /// The languages that the model declares. The model is downloaded if necessary, but it is not compiled and its
    /// weights are not read.
    pub fn languages(&self) -> Result<Languages> {
        self.model_loader().read_languages(&self.resolve_description(Usage::Translation)?)
    }

    /// Resolves the model names into a description for `usage`, and downloads the models if necessary.
    pub(crate) fn resolve_description(&self, usage: Usage) -> Result<Description> {
        let models = self.models.iter().map(|model| self.resolver.resolve(model, usage));
        let (weights, options) = (self.weights.clone(), self.options.clone());
        Ok(Description { models: models.collect::<Result<_, _>>()?, weights, usage, alignment: false, options })
    }

    /// Compiles the model unless it is cached. It uses `default_precision` if no precision was set.
    pub(crate) fn compile(
        &self,
        description: &Description,
        default_precision: Precision,
    ) -> Result<(CompiledModel, Arc<dyn Backend>)> {
        let cache = self.resolve_plan_cache()?;
        let backend = self.open_backend(cache.as_ref())?;
        let target = CompileTarget {
            backend: &*backend,
            precision: self.precision.unwrap_or(default_precision),
            limits: self.limits,
        };
        // An in-memory graph has no file by which the cache could identify it.
        let plan_cache = cache.as_ref().filter(|_| self.graph.is_none());
        let compiled = CompiledModel::open(self.model_loader(), description, target, plan_cache)?;
        self.check_outputs(&compiled.files)?;
        Ok((compiled, backend))
    }

    /// Fails if an output that was given to [`protect_from`](Self::protect_from) is one of `model_files`.
    pub(crate) fn check_outputs(&self, model_files: &[PathBuf]) -> Result<()> {
        Ok(self.protected_outputs.iter().try_for_each(|output| output.check_model_files(model_files))?)
    }

    pub(crate) fn open_backend(&self, cache: Option<&PlanCache>) -> Result<Arc<dyn Backend>> {
        self.opened_backend.clone().map_or_else(|| self.device.backend(cache).map(Arc::from), Ok)
    }

    fn resolve_plan_cache(&self) -> Result<Option<PlanCache>> {
        self.cache.clone().map_or_else(PlanCache::from_env, |cache| Ok(Some(cache)))
    }

    pub(crate) fn model_loader(&self) -> ModelLoader<'_> {
        ModelLoader { factory: &self.factory, registry: &self.registry, graph: self.graph.as_ref() }
    }
}
