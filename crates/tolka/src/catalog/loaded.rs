//! A loaded model and its estimated memory use.

use std::ops::RangeInclusive;

use super::CatalogBuilder;
use super::discovery::ModelEntry;
use super::model_cache::CachedModel;
use crate::{Embedder, EmbedderSettings, Options, Result, Translator, TranslatorSettings};

/// Under full batches, each thread's activations and caches take about half as much as the weights, within this range.
const WORKING_BYTES: RangeInclusive<usize> = 8_000_000..=200_000_000;

#[derive(Clone)]
pub(super) struct LoadedModel {
    pub model: ModelKind,
    bytes: usize,
}

#[derive(Clone)]
pub(super) enum ModelKind {
    Translator(Translator),
    Embedder(Embedder),
}

impl LoadedModel {
    pub fn new(builder: &CatalogBuilder, ModelEntry { location, languages, .. }: &ModelEntry) -> Result<Self> {
        let (weight_bytes, model) = match languages {
            Some(languages) => {
                // Some models require a language pair at load time. Each call then sets its own.
                let (from, targets) = languages.pairs().into_iter().next().unzip();
                let to = targets.unwrap_or_else(|| languages.targets()).into_iter().next();
                let (from, to) = (from.map(|from| from.code), Some(to.map_or("de".into(), |to| to.code)));
                let options = Options { from, to, raw: true, ..Options::default() };
                let translator = builder.for_model(location, TranslatorSettings::default()).with(options).build()?;
                (translator.weight_bytes(), ModelKind::Translator(translator))
            }
            None => {
                let embedder = builder.for_model(location, EmbedderSettings::default()).build()?;
                (embedder.weight_bytes(), ModelKind::Embedder(embedder))
            }
        };
        let thread_count = builder.limits.thread_count();
        Ok(Self {
            model,
            bytes: weight_bytes + thread_count * (weight_bytes / 2).clamp(*WORKING_BYTES.start(), *WORKING_BYTES.end()),
        })
    }
}

impl CachedModel for LoadedModel {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn is_in_use(&self) -> bool {
        match &self.model {
            ModelKind::Translator(translator) => translator.is_shared(),
            ModelKind::Embedder(embedder) => embedder.is_shared(),
        }
    }
}
