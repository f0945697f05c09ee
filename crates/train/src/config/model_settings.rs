//! The entries of the model's settings table that training reads, and those that it sets for the factory.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tolka_formats::Package;
use tolka_models::{Settings, Table};

use super::TrainConfig;
use super::option_value::OptionValue;
use crate::Result;
use crate::error::OPTIONS_SOURCE_NAME;
use crate::files::into_table;

/// The vocabulary of each stream of a Marian model.
#[derive(Serialize, Deserialize)]
pub(crate) struct VocabularyFiles {
    pub paths: Vec<PathBuf>,
    pub sizes: Vec<usize>,
}

/// Returns the settings that apply before the model is opened. As in Marian, those stored in `weights` have priority.
pub(crate) fn read_settings(config: &TrainConfig, weights: Option<&Path>) -> Result<Settings> {
    let create_settings = |table| Settings::new(OPTIONS_SOURCE_NAME.into(), table);
    let settings = create_settings(config.model.settings.clone());
    let Some(path) = weights else { return Ok(settings) };
    let weights = Package::open(Path::new(""))?.open_weights(&path.to_string_lossy())?;
    let stored = if settings.get_flag("ignore-model-config")? { None } else { weights.parse_marian_config()? };
    Ok(create_settings(stored.unwrap_or_default()).with_fallback(&settings))
}

/// Returns the model's settings, with the entries through which the factory learns about the training data.
pub(crate) fn build_factory_options(
    config: &TrainConfig,
    seed: u64,
    stream_count: usize,
    vocabularies: Option<VocabularyFiles>,
) -> Table {
    let (data, mut options) = (&config.data, config.model.settings.clone());
    options.extend(into_table(json!({
        "seed": seed, "tsv-fields": stream_count, "max-length": data.max_length,
        "guided-alignment": data.alignments.is_some(), "data-weighting": data.loss_weights.is_some(),
    })));
    match vocabularies {
        Some(VocabularyFiles { paths, sizes }) => {
            options.extend(into_table(json!({ "vocabs": paths, "dim-vocabs": sizes })));
        }
        None => options.extend((!data.vocabularies.is_empty()).then(|| ("vocabs".into(), json!(data.vocabularies)))),
    }
    options
}

/// Returns the name of a Marian model's type, or an empty string if it is the default.
pub(crate) fn get_type_name(settings: &Settings) -> Result<String> {
    Ok(settings.get_string("type", "")?)
}

pub(crate) fn get_hidden_size(settings: &Settings) -> Result<usize> {
    Ok(settings.size("dim-emb", 512)?)
}

/// Returns the declared vocabulary size of each stream. 0 leaves it unspecified.
pub(crate) fn get_vocab_sizes(settings: &Settings) -> Result<Vec<usize>> {
    Ok(settings.get_list("dim-vocabs")?)
}

/// Returns BERT's mask, separator and class tokens.
pub(crate) fn get_bert_symbols(settings: &Settings) -> Result<[String; 3]> {
    let get_symbol = |role, default| settings.get_string(&format!("bert-{role}-symbol"), default);
    Ok([get_symbol("mask", "[MASK]")?, get_symbol("sep", "[SEP]")?, get_symbol("class", "[CLS]")?])
}

/// Returns the fraction of tokens that BERT is trained to predict.
pub(crate) fn get_masking_fraction(settings: &Settings) -> Result<f64> {
    let key = "bert-masking-fraction";
    settings.get_raw(key).map_or(Ok(0.15), |value| OptionValue { key, value: value.clone() }.parse_number(0.0..=1.0))
}
