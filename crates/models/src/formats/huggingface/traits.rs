//! What transformers does for a model type, beyond building its layers.

use serde_json::{Value, json};
use tolka_formats::Package;

use crate::Languages;
use crate::error::Result;
use crate::settings::Settings;

/// Reads a dropout rate by its key, with a default.
type RateReader<'a> = &'a dyn Fn(&str, f32) -> Result<f32>;

/// The behavior that accompanies each built-in `ModelType`.
#[derive(Clone, Copy)]
pub struct ModelTraits {
    /// Returns the defaults for settings that `config.json` may omit. Types that share layers may have different
    /// defaults.
    pub get_defaults: fn() -> Value,
    /// Reads the declared languages, without reading the weights.
    pub read_languages: fn(&Package, &Settings) -> Result<Languages>,
    /// Reads the dropout rates for blocks, hidden layers, attention and classifiers.
    pub read_dropout_rates: fn(RateReader<'_>) -> Result<[f32; 4]>,
    /// Whether beam search replaces finished hypotheses, as in transformers. Marian's shrinking beam takes fewer steps.
    pub refills_beam: bool,
    /// As in [`GenerationConfig`](tolka_generation::GenerationConfig).
    pub alignment_heads: Option<usize>,
}

impl ModelTraits {
    /// BERT's traits, which are also used for custom model types.
    pub const DEFAULT: Self = Self {
        get_defaults: || json!({}),
        read_languages: |_, _| Ok(Languages::default()),
        read_dropout_rates: |rate| {
            let block = rate("hidden_dropout_prob", 0.1)?;
            Ok([block, 0.0, rate("attention_probs_dropout_prob", 0.1)?, rate("classifier_dropout", block)?])
        },
        refills_beam: false,
        alignment_heads: None,
    };

    /// Returns the traits of the model type `name`, or [`Self::DEFAULT`] if it is not built in.
    pub fn from_type_name(name: &str) -> Self {
        let mut types = super::TYPES.iter().copied().flatten();
        types.find(|(model_type, _)| model_type.name == name).map_or(Self::DEFAULT, |&(_, traits)| traits)
    }
}
