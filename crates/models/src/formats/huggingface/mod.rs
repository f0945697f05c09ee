//! Hugging Face's model directories: `config.json`, weights, and tokenizer files.

mod added_tokens;
mod bart;
mod bert;
mod generation;
mod gpt2;
pub mod marian_mt;
mod multilingual;
mod names;
mod sentence_transformers;
pub mod t5;
mod tokenizer;
mod traits;
mod truncation;
mod tying;

use std::collections::BTreeMap;

use serde::Deserialize;
use tolka_formats::{Package, Weights};
use tolka_graph::ops::Activation;
use tolka_text::Vocabulary;

pub use self::traits::ModelTraits;
use super::{Format, FormatReader, OpenRequest};
use crate::Usage;
use crate::error::{Error, Result};
use crate::factory::{Checkpoint, ModelType};
use crate::settings::{MAX_LAYERS, Settings};
use crate::weights::{Block, Name, WeightRole};

pub const READER: FormatReader = FormatReader {
    format: Format::HuggingFace,
    list_types: || TYPES.concat().into_iter().map(|(model_type, _)| model_type).collect(),
    recognizes: |package, file| file.is_none() && (package.contains(CONFIG_FILE) || has_weights(package)),
    open: |request, package, _| Ok(vec![open_checkpoint(request, package)?]),
    read_languages: |request, package, _| {
        let (settings, model_type, _) = read_config(request, package)?;
        (ModelTraits::from_type_name(model_type.name).read_languages)(package, &settings)
    },
};

/// The types of each family.
const TYPES: &[&[(ModelType, ModelTraits)]] =
    &[bart::TYPES, bert::TYPES, gpt2::TYPES, marian_mt::TYPES, multilingual::TYPES, t5::TYPES];

const CONFIG_FILE: &str = "config.json";
/// In order of preference.
pub const WEIGHTS_FILES: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];
const OUTPUT_MATRIX: &str = "lm_head.weight";

pub fn has_weights(package: &Package) -> bool {
    find_weights_file(package, "").is_some()
}

/// Returns the settings, and the model type and usage that they and `request` select.
fn read_config(request: &OpenRequest<'_>, package: &Package) -> Result<(Settings, ModelType, Usage)> {
    let settings = Settings::new(package.get_path(CONFIG_FILE), package.read_json(CONFIG_FILE)?);
    let settings = settings.with_overrides(&request.options);
    let name: String = settings.require("model_type")?;
    let (model_type, usage) = request.factory.find_type(
        Format::HuggingFace,
        &name,
        &package.get_path(CONFIG_FILE),
        request.resolve_usage(&settings)?,
    )?;
    let is_headless = usage == Usage::Classification
        && model_type.pooler.is_some()
        && bert::find_other_architecture(&settings)?.is_some();
    let usage = if is_headless && request.description.usage == Usage::Raw { Usage::Embedding } else { usage };
    let defaults = (ModelTraits::from_type_name(&name).get_defaults)();
    let defaults = Settings::new(package.get_path(CONFIG_FILE), defaults.as_object().cloned().unwrap_or_default());
    Ok((settings.with_fallback(&defaults), model_type, usage))
}

fn open_checkpoint(request: &OpenRequest<'_>, package: Package) -> Result<Checkpoint> {
    let (settings, model_type, usage) = read_config(request, &package)?;
    settings.reject_enabled(&["quantization_config", "pruned_heads"])?;
    let mut weights = open_weights(&package, "")?;
    if matches!(usage, Usage::Embedding | Usage::Similarity) {
        sentence_transformers::include_weights(&package, &mut weights)?;
    }
    let mut checkpoint = Checkpoint { model_type, usage, weights, package, settings, is_new: false };
    // Scoring, training and the raw graph correspond to transformers' forward pass, which bans no token.
    if request.description.usage == Usage::Translation {
        generation::mask_banned_logits(&mut checkpoint)?;
    }
    Ok(checkpoint)
}

/// Finds the file that has the weights or lists their shards. `directory` is empty or ends in a slash.
fn find_weights_file(package: &Package, directory: &str) -> Option<String> {
    let mut names = WEIGHTS_FILES
        .into_iter()
        .flat_map(|name| [format!("{directory}{name}"), format!("{directory}{name}.index.json")]);
    names.find(|name| package.contains(name))
}

fn open_weights(package: &Package, directory: &str) -> Result<Weights> {
    let preferred_path = package.get_path(&format!("{directory}{}", WEIGHTS_FILES[0]));
    let missing_error = || Error::invalid(&preferred_path, format!("no such file, and no {} either", WEIGHTS_FILES[1]));
    Ok(package.open_weights(&find_weights_file(package, directory).ok_or_else(missing_error)?)?)
}

/// Reads the JSON settings file `name`, if it exists.
fn read_optional_settings(package: &Package, name: &str) -> Result<Option<Settings>> {
    Ok(if package.contains(name) {
        Some(Settings::new(package.get_path(name), package.read_json(name)?))
    } else {
        None
    })
}

fn read_tokenizer_settings(package: &Package) -> Result<Settings> {
    read_settings_or_empty(package, "tokenizer_config.json")
}

/// Like [`read_optional_settings`], but a missing file gives empty settings.
fn read_settings_or_empty(package: &Package, name: &str) -> Result<Settings> {
    Ok(read_optional_settings(package, name)?
        .unwrap_or_else(|| Settings::new(package.get_path(name), Default::default())))
}

/// Rejects non-special added tokens that `vocabulary` lacks, since they would be tokenized incorrectly.
fn reject_added_tokens(tokenizer: &Settings, vocabulary: &Vocabulary) -> Result<()> {
    #[derive(Deserialize)]
    struct AddedToken {
        content: String,
        #[serde(default)]
        special: bool,
    }
    let key = "added_tokens_decoder";
    let added: BTreeMap<String, AddedToken> = tokenizer.get(key)?.unwrap_or_default();
    match added.values().find(|token| !token.special && vocabulary.find_id(&token.content).is_none()) {
        Some(token) => Err(Error::unsupported(tokenizer.get_path(key), format!("the added token {:?}", token.content))),
        None => Ok(()),
    }
}

/// Reads a stack's layer count from the setting `key`, and checks it against the weights. transformers would silently
/// drop extra layers.
fn read_layer_count(checkpoint: &Checkpoint, scope: &Name, key: &str, default: usize) -> Result<usize> {
    let Checkpoint { settings, weights, .. } = checkpoint;
    let declared_count = settings.get_count(key, default, MAX_LAYERS)?;
    let query_roles = [WeightRole::Query(Block::SelfAttention), WeightRole::QueryKeyValue(Block::SelfAttention)];
    let has_layer =
        |&layer: &usize| query_roles.iter().any(|&role| checkpoint.has(&scope.with_layer(layer).with_role(role)));
    let stored_count = (0..).take_while(has_layer).count();
    if stored_count != declared_count {
        let path = weights.path().display();
        return Err(settings
            .make_invalid_error(key, format!("{declared_count} layers are declared, but {path} has {stored_count}")));
    }
    Ok(declared_count)
}

fn read_activation(settings: &Settings, key: &str, default: &str) -> Result<Activation> {
    parse_activation(&settings.get_string(key, default)?).ok_or_else(|| settings.make_unsupported_error(key))
}

fn parse_activation(name: &str) -> Option<Activation> {
    Some(match name {
        "relu" => Activation::Relu,
        "swish" | "silu" => Activation::Swish,
        "gelu" | "gelu_python" => Activation::Gelu,
        "gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        "quick_gelu" => Activation::GeluSigmoid,
        "sigmoid" => Activation::Sigmoid,
        "tanh" => Activation::Tanh,
        _ => return None,
    })
}
