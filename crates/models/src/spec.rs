//! The runtime settings of a model that are not part of its graph.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use tolka_generation::GenerationConfig;

use crate::{Languages, Table};

/// The maximum beam size that a model's files may specify.
pub(crate) const MAX_BEAM_SIZE: usize = 1024;

/// The runtime settings of a model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    /// The maximum token count of the source and of the target, if the model or its original runtime has a limit.
    pub max_positions: Option<usize>,
    /// The languages that it translates, and how it is conditioned on them.
    pub languages: Languages,
    /// Whether it reads and writes every sequence backwards, with EOS still last.
    pub right_left: bool,
    /// For a graph with a decoder.
    pub decoding: Option<Decoding>,
    /// The preprocessing of an encoder's input text.
    #[serde(rename = "reading")]
    pub preprocessing: Preprocessing,
    /// For a graph with a pooler, how its vectors are compared.
    pub metric: SimilarityMetric,
    /// For a graph with a classifier, the name of each class, if the model declares them.
    pub labels: Vec<String>,
    /// For a graph with a classifier, the activation that converts its logits to scores.
    pub scores: ScoreActivation,
}

/// The preprocessing of a text before tokenization.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Preprocessing {
    /// The prompts that may be prepended to a text, by name.
    pub prompts: BTreeMap<String, String>,
    /// The name of the prompt that is used unless another is selected.
    pub default_prompt: Option<String>,
    /// Whether pooling must exclude the prompt's tokens.
    #[serde(rename = "skips_prompt")]
    pub excludes_prompt: bool,
    /// Whether whitespace is trimmed from both ends, after the prompt is prepended.
    #[serde(rename = "trims")]
    pub trims_whitespace: bool,
    /// Whether the text is then converted to lowercase.
    #[serde(rename = "lowers_case")]
    pub lowercases: bool,
}

impl Preprocessing {
    /// Trims and lowercases `text` as configured. Does not prepend a prompt.
    pub fn preprocess<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = if self.trims_whitespace { text.trim() } else { text };
        if self.lowercases { text.to_lowercase().into() } else { text.into() }
    }
}

/// The similarity function for two vectors. Distances are negated, so that a higher value always means more similar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum SimilarityMetric {
    #[default]
    Cosine,
    #[serde(alias = "dot_product")]
    Dot,
    Euclidean,
    Manhattan,
}

/// The activation that converts a classifier's logits to scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ScoreActivation {
    /// For mutually exclusive classes.
    #[default]
    Softmax,
    /// For independent classes.
    Sigmoid,
    /// The logits are the scores.
    Logit,
    /// The hyperbolic tangent of each logit.
    Tanh,
}

/// A decoder's special tokens and search settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decoding {
    /// The decoder's first input id. -1 looks up a zero vector.
    pub start: i32,
    /// The target id that ends a sentence.
    pub eos: u32,
    /// Sorted target ids that are included in the softmax but are never selected.
    pub banned: Vec<u32>,
    /// Whether `logits` are already token scores, as an ensemble's are, so that no softmax may follow.
    pub normalized: bool,
    /// The search options that the model's files declare, or the defaults of its original runtime.
    #[serde(deserialize_with = "deserialize_search")]
    pub search: GenerationConfig,
}

/// Also reads the layout of earlier bundles, which nest some options in `constraints` and name three differently.
fn deserialize_search<'de, D: Deserializer<'de>>(deserializer: D) -> Result<GenerationConfig, D::Error> {
    const RENAMED_KEYS: [(&str, &str); 3] =
        [("max_length", "max_output"), ("min_length", "min_output"), ("banned_sequences", "banned_ids")];
    let mut fields = Table::deserialize(deserializer)?;
    if let Some(constraints) = fields.remove("constraints") {
        fields.extend(Table::deserialize(constraints).map_err(de::Error::custom)?);
        for (old_key, new_key) in RENAMED_KEYS {
            if let Some(value) = fields.remove(old_key) {
                fields.insert(new_key.into(), value);
            }
        }
    }
    GenerationConfig::deserialize(Value::Object(fields)).map_err(de::Error::custom)
}
