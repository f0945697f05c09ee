//! The per-call options of translation and generation.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tolka_documents::{DocumentOptions, Format};
use tolka_generation::{GenerationConfig, with_generation_options};
use tolka_text::{Glossary, LanguageTag, TranslationMemory};

use super::OutputMeter;

macro_rules! declare_options {
    ($($(#[doc = $doc:literal])* #[arg($($flag:tt)*)] $name:ident: $type:ty,)*) => {
        /// The search and output options. `None` selects the model's own setting.
        ///
        /// Any number of differing options can be in use on one loaded model, in the same batches.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Options {
            /// The source language, such as `en`.
            pub from: Option<String>,
            /// The target language, such as `de`. A model that has several needs it.
            pub to: Option<String>,

            /// Passes each line to the model unmodified: no sentence splitting, protection or repair. The options that
            /// concern a line's own tokens imply it: `prefix`, `prefix_field`, `alignment`, `pieces` and `on_token`.
            pub raw: bool,
            /// The document format of each text to translate.
            pub format: Format,
            /// Terms whose translation is fixed.
            pub glossary: Glossary,
            /// Approved translations, which replace the model's for the passages and sentences that they match exactly.
            #[serde(skip)]
            pub translation_memory: TranslationMemory,
            /// Regular expressions whose matches are copied, as addresses and placeholders are.
            pub protect: Vec<String>,
            /// The columns of a CSV table to translate, by their names in the header or their 1-based numbers.
            pub columns: Vec<String>,
            /// Marks all machine output for review, in formats that have such a mark. Without it, only entries with a
            /// warning are marked.
            pub needs_review: bool,

            // The generation options, from the table in `crates/generation/src/options.rs`.
            $($(#[doc = $doc])* pub $name: $type,)*

            /// Called for each token of the best output: as it is selected at beam size 1, and otherwise when the
            /// search ends.
            #[serde(skip)]
            pub on_token: Option<OnToken>,
            /// Receives the growth of the outputs in bytes, and can end a text that grows too large.
            #[serde(skip)]
            pub output_meter: Option<OutputMeter>,
        }

        impl Options {
            pub(crate) fn to_generation_config(&self) -> GenerationConfig {
                GenerationConfig { $($name: Clone::clone(&self.$name),)* ..GenerationConfig::default() }
            }
        }
    };
}

with_generation_options!(declare_options);

impl Options {
    /// Whether an option requires document parsing and sentence segmentation.
    pub(crate) fn needs_documents(&self) -> bool {
        self.format != Format::Text
            || !self.glossary.is_empty()
            || !self.protect.is_empty()
            || !self.translation_memory.is_empty()
    }

    /// The options of the document parser, for a model that translates between these ISO codes.
    pub(crate) fn to_document_options(&self, [source, target]: [Option<&str>; 2]) -> DocumentOptions {
        // A requested tag such as `pt-BR` is more specific than the model's code.
        let select_tag = |requested: &Option<String>, iso_code: Option<&str>| {
            let requested = requested.as_deref().filter(|&code| code != crate::AUTO).and_then(LanguageTag::parse);
            let Some(declared) = iso_code.and_then(LanguageTag::parse) else { return requested };
            requested.filter(|tag| tag.language() == declared.language()).or(Some(declared))
        };
        DocumentOptions {
            source_language: select_tag(&self.from, source),
            target_language: select_tag(&self.to, target),
            columns: self.columns.clone(),
            needs_review: self.needs_review,
        }
    }

    /// Describes the option, if any, that requires lines to reach the model unmodified.
    pub(crate) fn find_raw_mode_cause(&self) -> Option<&'static str> {
        let causes = [
            (self.raw, "raw lines"),
            (self.prefix.is_some() || self.prefix_field, "a prefix"),
            (self.alignment, "alignments"),
            (self.pieces, "pieces"),
            (self.on_token.is_some(), "a callback for each token"),
        ];
        causes.into_iter().find_map(|(is_set, cause)| is_set.then_some(cause))
    }
}

/// A callback for each token. It runs on the engine's threads, so a slow one delays other lines.
#[derive(Clone)]
pub struct OnToken(pub(super) Arc<dyn Fn(Token<'_>) -> ControlFlow<()> + Send + Sync>);

impl OnToken {
    /// At beam 1, a `Break` from `callback` ends the line after that token.
    pub fn new(callback: impl Fn(Token<'_>) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(callback))
    }
}

impl fmt::Debug for OnToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnToken")
    }
}

/// The latest token of an output.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Token<'a> {
    /// The 1-based number of the input text or line.
    pub line: usize,
    /// Its id.
    pub id: u32,
    /// Its spelling in the vocabulary.
    pub piece: &'a str,
    /// Its log-probability.
    pub score: f32,
    /// The output so far. Its end may still change, if it is part of a character.
    pub text: &'a str,
}
