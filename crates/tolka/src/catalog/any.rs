//! One interface for front ends that accept either one model or several.

use std::io::Read;

use super::{Catalog, CatalogBuilder, discovery, is_auto_detection};
use crate::{FileStream, Lines, Options, Result, Stream, Translation, Translator, TranslatorSettings};

/// The result of [`CatalogBuilder::build_any`]. It has the methods that [`Translator`] and [`Catalog`] share.
#[derive(Clone)]
pub enum AnyTranslator {
    /// A single model, which is already loaded.
    Single(Translator),
    /// Models that are loaded on first use.
    Multiple(Catalog),
}

impl CatalogBuilder {
    /// Like [`build`](Self::build), but a single model without language detection needs no routing. It is loaded
    /// immediately as a [`Translator`], which starts faster.
    pub fn build_any(&self) -> Result<AnyTranslator> {
        match (&self.settings.models[..], &self.settings.options) {
            ([model], options) if !is_auto_detection(options) && discovery::is_single_model(model) => {
                let translator = self.for_model(model, TranslatorSettings::default()).with(options.clone()).build()?;
                if !translator.declares_target_language() {
                    discovery::check_pair_in_name(model, options)?;
                }
                Ok(AnyTranslator::Single(translator))
            }
            _ => self.build().map(AnyTranslator::Multiple),
        }
    }
}

impl AnyTranslator {
    /// See [`Translator::with`].
    pub fn with(&self, options: Options) -> Result<Self> {
        match self {
            Self::Single(translator) => translator.with(options).map(Self::Single),
            Self::Multiple(catalog) => Ok(Self::Multiple(catalog.with(options))),
        }
    }

    /// The current options.
    pub fn options(&self) -> &Options {
        match self {
            Self::Single(translator) => translator.options(),
            Self::Multiple(catalog) => catalog.options(),
        }
    }

    /// See [`Translator::translate`].
    pub fn translate(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Translation>> {
        match self {
            Self::Single(translator) => translator.translate(texts),
            Self::Multiple(catalog) => catalog.translate(texts),
        }
    }

    /// See [`Translator::stream`].
    pub fn stream(&self) -> Stream<Translation> {
        match self {
            Self::Single(translator) => translator.stream(),
            Self::Multiple(catalog) => catalog.stream(),
        }
    }

    /// See [`Translator::translate_lines`].
    pub fn translate_lines(&self, input: impl Read + Send + 'static) -> Lines<Translation> {
        match self {
            Self::Single(translator) => translator.translate_lines(input),
            Self::Multiple(catalog) => catalog.translate_lines(input),
        }
    }

    /// See [`Translator::stream_files`].
    pub fn stream_files(&self) -> FileStream {
        match self {
            Self::Single(translator) => translator.stream_files(),
            Self::Multiple(catalog) => catalog.stream_files(),
        }
    }

    /// See [`Catalog::warnings`].
    pub fn warnings(&self) -> &[String] {
        if let Self::Multiple(catalog) = self { catalog.warnings() } else { &[] }
    }

    /// See [`Catalog::ignores_target_language`] and [`Translator::declares_target_language`].
    pub fn ignores_target_language(&self) -> bool {
        match self {
            Self::Single(translator) => !translator.declares_target_language(),
            Self::Multiple(catalog) => catalog.ignores_target_language(),
        }
    }
}
