use std::sync::Arc;
use std::time::Duration;

use super::detect::LanguageDetector;
use super::model_cache::ModelCache;
use super::routes::RoutingTable;
use super::{Catalog, CatalogState, discovery};
use crate::{Builder, Options, Result};

/// The maximum time that a load waits for the calls on the models that it must evict.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(30);

/// The builder of a [`Catalog`]. The general [`Builder`] settings apply to each of the models.
pub type CatalogBuilder = Builder<CatalogSettings>;

/// The settings that are specific to a [`CatalogBuilder`].
#[derive(Clone, Default)]
pub struct CatalogSettings {
    pub(super) models: Vec<String>,
    pub(super) options: Options,
    memory: Option<usize>,
}

impl CatalogBuilder {
    pub(super) fn from_models(models: Vec<String>) -> Self {
        let mut builder = Self::new("");
        builder.settings.models = models;
        builder
    }

    /// Sets the options, among them the languages. [`Options::from`] may be [`AUTO`](crate::AUTO).
    pub fn with(mut self, options: Options) -> Self {
        self.settings.options = options;
        self
    }

    /// Sets the memory budget of all loaded models, in bytes. By default, there is no limit.
    ///
    /// To stay within it, idle models are evicted, least recently used first. Busy ones get 30 s to finish their calls.
    pub fn memory(mut self, bytes: impl Into<Option<usize>>) -> Self {
        self.settings.memory = bytes.into();
        self
    }

    /// Downloads the models if necessary, and reads their languages. It neither compiles nor loads them.
    pub fn build(&self) -> Result<Catalog> {
        let CatalogSettings { models, options, memory } = &self.settings;
        let (entries, mut warnings) = discovery::discover_models(self, models)?;
        let routes = RoutingTable::new(&entries);
        for (entry, _) in
            entries.iter().zip(0..).filter(|&(entry, index)| entry.languages.is_some() && !routes.is_routable(index))
        {
            let (name, location) = (&entry.name, &entry.location);
            warnings
                .push(format!("{name} declares no languages, so it is never chosen; give it as FROM:TO={location}"));
        }
        let (detector, model_cache) =
            (LanguageDetector::new(&routes), ModelCache::new(memory.unwrap_or(usize::MAX), EVICTION_TIMEOUT));
        let state = CatalogState { builder: self.clone(), entries, warnings, routes, detector, model_cache };
        state.routes.check_options(options)?;
        Ok(Catalog { state: Arc::new(state), options: Arc::new(options.clone()) })
    }
}
