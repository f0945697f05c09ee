//! Marian's options for its transformer types, with Marian's defaults.

use serde_json::Value;
use tolka_graph::ops::{Activation, Pooling, Sinusoids};

use super::{BASE_TYPE, create_embedding, create_output_layer, recurrent};
use crate::error::Result;
use crate::factory::{Checkpoint, Decoder, Encoder, ModelType};
use crate::layers::{Embedding, FeedForward, MultiHeadAttention, PositionEncoding, ProcessStep, ProcessSteps};
use crate::settings::{MAX_LAYERS, Settings};
use crate::transformer::{LayerConfig, Transformer, TransformerDecoder};
use crate::weights::{Component, Name, WeightRole};

pub const TYPES: &[ModelType] = &[
    ModelType {
        name: "transformer",
        encoders: &[("encoder", create_encoder)],
        decoder: Some(create_decoder),
        pooler: Some(|_, _| Ok(Box::new(Pooling::First))),
        ..BASE_TYPE
    },
    ModelType { name: "lm-transformer", decoder: Some(create_decoder), ..BASE_TYPE },
    ModelType {
        name: "multi-transformer",
        encoders: &[("encoder1", create_encoder), ("encoder2", create_encoder)],
        decoder: Some(create_decoder),
        ..BASE_TYPE
    },
    ModelType {
        name: "shared-multi-transformer",
        encoders: &[("encoder", create_encoder), ("encoder", create_encoder)],
        decoder: Some(create_decoder),
        ..BASE_TYPE
    },
];

const EPSILON: f32 = 1e-6;
/// An upper bound on the number of steps in a process string.
const MAX_STEPS: usize = 16;
/// From this version on, pre-norm self-attention normalizes its keys and values as well as its queries.
const NORMALIZED_KEYS_VERSION: [u32; 3] = [1, 10, 28];
/// From this version on, `gelu` is the exact function.
const EXACT_GELU_VERSION: [u32; 3] = [1, 12, 3];

pub fn create_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    Ok(Box::new(create_stack(checkpoint, scope, "enc-depth")?))
}

pub fn create_decoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Decoder>> {
    let settings = &checkpoint.settings;
    let autoregressive_block = recurrent::create_autoregressive_block(settings)?;
    let pools_context = settings.get_flag("transformer-pool")?;
    let mut body = create_stack(checkpoint, scope, "dec-depth")?;
    let tied_layers = read_tied_layers(settings, body.layers.len())?;
    for (index, layer) in body.layers.iter_mut().enumerate() {
        layer.weight_layer = tied_layers.as_ref().map_or(index, |tied_layers| tied_layers[index]);
        (layer.autoregressive_block, layer.pools_context) = (autoregressive_block.clone(), pools_context);
        let FeedForward { hidden_dim, layer_count, .. } = &mut layer.feed_forward;
        for (key, size) in [("transformer-decoder-dim-ffn", hidden_dim), ("transformer-decoder-ffn-depth", layer_count)]
        {
            if settings.get(key)? != Some(0_usize) {
                *size = settings.size(key, *size)?;
            }
        }
    }

    let [rows, columns] = [WeightRole::Output, WeightRole::TransposedOutput].map(|role| scope.with_role(role));
    let bias = rows.with_component(Component::Bias);
    let output = create_output_layer(checkpoint, &body.embedding, [rows, columns, bias])?;
    Ok(Box::new(TransformerDecoder { body, output }))
}

pub fn create_sinusoids(width: usize) -> Sinusoids {
    Sinusoids { width, exponent_divisor: (width / 2).saturating_sub(1) }
}

pub fn create_stack(checkpoint: &Checkpoint, scope: &Name, layers_key: &str) -> Result<Transformer> {
    let settings = &checkpoint.settings;
    settings.reject_unless("transformer-attention-mask", |mask| mask == "default")?;
    let embedding = create_embedding(checkpoint, scope)?;
    let width = embedding.width;
    let has_positions = !settings.get_flag("transformer-disable-position-embeddings")?;
    Ok(Transformer {
        embedding: Embedding {
            scale: has_positions.then(|| (width as f32).sqrt()),
            positions: has_positions.then_some(PositionEncoding::Sinusoids(create_sinusoids(width))),
            ..embedding
        },
        embedding_steps: read_process_steps(settings, "transformer-postprocess-emb", "d", "dnr")?,
        relative_bias: None,
        layers: read_layer_config(settings, width)?.repeat(settings.get_count(layers_key, 1, MAX_LAYERS)?),
        final_steps: read_process_steps(settings, "transformer-postprocess-top", "", "dnrah")?,
    })
}

fn read_layer_config(settings: &Settings, width: usize) -> Result<LayerConfig> {
    let layer = LayerConfig::new(
        MultiHeadAttention {
            has_output_projection: !settings.get_flag("transformer-no-projection")?,
            ..MultiHeadAttention::new(settings.get_head_count("transformer-heads", 8, width)?, width)
        },
        FeedForward {
            layer_count: settings.size("transformer-ffn-depth", 2)?,
            ..FeedForward::new(settings.size("transformer-dim-ffn", 2048)?, read_ffn_activation(settings)?)
        },
        read_process_steps(settings, "transformer-preprocess", "", "dnr")?,
        read_process_steps(settings, "transformer-postprocess", "dan", "dnrah")?,
    );
    Ok(LayerConfig { has_unnormalized_keys: is_trained_before(settings, NORMALIZED_KEYS_VERSION), ..layer })
}

fn read_tied_layers(settings: &Settings, layer_count: usize) -> Result<Option<Vec<usize>>> {
    let key = "transformer-tied-layers";
    match settings.get_list::<usize>(key)? {
        numbers if numbers.is_empty() => Ok(None),
        numbers if numbers.contains(&0) => Err(settings.make_invalid_error(key, "layers count from 1")),
        numbers if numbers.len() == layer_count => Ok(Some(numbers.iter().map(|number| number - 1).collect())),
        numbers => Err(settings
            .make_invalid_error(key, format!("{} layers are listed, but `dec-depth` is {layer_count}", numbers.len()))),
    }
}

pub fn read_ffn_activation(settings: &Settings) -> Result<Activation> {
    read_activation(settings, "transformer-ffn-activation")
}

pub fn read_activation(settings: &Settings, key: &str) -> Result<Activation> {
    Ok(match &*settings.get_string(key, "swish")? {
        "relu" => Activation::Relu,
        "swish" => Activation::Swish,
        "sigmoid" => Activation::Sigmoid,
        "gelu" if is_trained_before(settings, EXACT_GELU_VERSION) => Activation::GeluSigmoid,
        "gelu" => Activation::Gelu,
        _ => return Err(settings.make_unsupported_error(key)),
    })
}

/// Reads a string with a letter for each step, all among `allowed`.
fn read_process_steps(settings: &Settings, key: &str, default: &str, allowed: &str) -> Result<ProcessSteps> {
    // YAML parses an unquoted `n` as false.
    let letters = if settings.get_raw(key) == Some(&Value::Bool(false)) {
        "n".into()
    } else {
        settings.get_string(key, default)?
    };
    if letters.len() > MAX_STEPS || !letters.chars().all(|letter| allowed.contains(letter)) {
        return Err(settings.make_invalid_error(key, format!("expected up to {MAX_STEPS} of the letters {allowed}")));
    }
    let step = |letter| match letter {
        'a' => ProcessStep::Residual,
        'h' => ProcessStep::Highway,
        'n' => ProcessStep::LayerNorm { epsilon: EPSILON },
        'r' => ProcessStep::RmsNorm { epsilon: EPSILON },
        _ => ProcessStep::Dropout,
    };
    Ok(ProcessSteps(letters.chars().map(step).collect()))
}

/// Compares `version` with a stored one such as `v1.9.0 1a2b3c4 2020-03-10`. A model that declares none counts as new.
fn is_trained_before(settings: &Settings, version: [u32; 3]) -> bool {
    let stored = settings.get_raw("version").and_then(Value::as_str).unwrap_or_default();
    let parts = stored.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
    let numbers: Vec<u32> = parts.take(3).map_while(|part| part.parse().ok()).collect();
    numbers.len() == 3 && numbers[..] < version[..]
}
