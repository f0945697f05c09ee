//! CTranslate2's `TransformerSpec`. The variant is detected from its attributes and from the weights that it has.

use serde_json::Value;
use tolka_graph::ops::Activation;

use super::names::{STORAGE, is_known_segment};
use super::text::load_text_config;
use crate::error::{Error, Result};
use crate::factory::{Checkpoint, Decoder, ModelType};
use crate::formats::Format;
use crate::layers::{
    Embedding, FeedForward, MultiHeadAttention, OutputLayer, PositionEncoding, ProcessStep, ProcessSteps, RelativeBias,
};
use crate::settings::Settings;
use crate::transformer::{LayerConfig, Transformer, TransformerDecoder};
use crate::weights::{Block, Component, Name, ProcessSite, WeightRole};

pub const TYPES: &[ModelType] = &[ModelType {
    format: Format::CTranslate2,
    name: "TransformerSpec",
    encoders: &[("encoder", |checkpoint, scope| Ok(Box::new(create_stack(checkpoint, scope)?)))],
    decoder: Some(create_decoder),
    classifiers: &[],
    pooler: None,
    storage: STORAGE,
    load_text_config,
}];

/// Indexed by the value of the `activation` attribute.
const ACTIVATIONS: [Activation; 7] = [
    Activation::Relu,
    Activation::GeluTanh,
    Activation::Swish,
    Activation::Gelu,
    Activation::GeluSigmoid,
    Activation::Tanh,
    Activation::Sigmoid,
];
/// The position limit of a model that stores no position table. CTranslate2 truncates its input to this length.
const DEFAULT_MAX_POSITIONS: usize = 1024;

/// The projection that every layer has, by which layers are counted.
const SELF_ATTENTION_OUTPUT: WeightRole = WeightRole::AttentionOutput(Block::SelfAttention);

/// The stack attributes that are read, or that have no effect. Any other attribute must be 0.
const KNOWN_ATTRIBUTES: &str = "num_heads num_heads_kv head_dim pre_norm activation alignment_layer alignment_heads \
    scale_embeddings multiply_by_sqrt_depth scale_outputs start_from_zero_embedding queries_scale embeddings_merge \
    relative_attention_max_distance alibi_use_positive_positions";

fn create_decoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Decoder>> {
    let (settings, key) = (&checkpoint.settings, "decoder/scale_outputs");
    let scale = settings.get_raw(key).map(|_| settings.get_f32(key, 1.0)).transpose()?;
    let matrix = scope.with_role(WeightRole::Output);
    let bias = Some(matrix.with_component(Component::Bias)).filter(|bias| checkpoint.has(bias));
    let output = OutputLayer { bias, scale, ..OutputLayer::new(matrix) };
    Ok(Box::new(TransformerDecoder { body: create_stack(checkpoint, scope)?, output }))
}

fn create_stack(checkpoint: &Checkpoint, scope: &Name) -> Result<Transformer> {
    reject_unsupported_variants(checkpoint)?;
    let (settings, stack) = (&checkpoint.settings, scope.stack.unwrap_or_default());
    let (first_layer, table) = (scope.with_layer(0), scope.embeddings(false));
    let has_bias = |role| checkpoint.has(&first_layer.with_role(role).with_component(Component::Bias));
    let width = checkpoint.rows(&first_layer.with_role(SELF_ATTENTION_OUTPUT))?;

    let key = format!("{stack}/activation");
    let activation = ACTIVATIONS
        .get(settings.get::<usize>(&key)?.unwrap_or(0))
        .ok_or_else(|| settings.make_unsupported_error(&key))?;
    let feed_forward = FeedForward::new(checkpoint.rows(&first_layer.with_role(WeightRole::FfnInput))?, *activation);
    let gated = checkpoint.has(&first_layer.with_role(WeightRole::FfnLinear));

    let norm = match has_bias(WeightRole::Norm(ProcessSite::Post(Block::SelfAttention))) {
        true => ProcessStep::LayerNorm { epsilon: settings.get_positive_f32("layer_norm_epsilon", 1e-5)? },
        false => ProcessStep::RmsNorm { epsilon: settings.get_positive_f32("layer_norm_epsilon", 1e-6)? },
    };
    let norm_if = |is_enabled: bool| ProcessSteps(is_enabled.then_some(norm).into_iter().collect());
    let is_pre_norm = get_bool_attribute(settings, &format!("{stack}/pre_norm"), true)?;
    let norm_if_stored = |site| norm_if(checkpoint.has(&scope.with_role(WeightRole::Norm(site))));
    let layer = LayerConfig::new(
        create_attention(checkpoint, scope, width)?,
        FeedForward { gated, has_biases: has_bias(WeightRole::FfnInput), ..feed_forward },
        norm_if(is_pre_norm),
        ProcessSteps([vec![ProcessStep::Residual], norm_if(!is_pre_norm).0].concat()),
    );
    let (vocab_size, scale) = (checkpoint.rows(&table)?, read_embedding_scale(settings, stack, width)?);
    Ok(Transformer {
        embedding: Embedding {
            table,
            vocab_size,
            width,
            scale,
            positions: read_position_encoding(checkpoint, scope)?,
            segment_count: None,
        },
        embedding_steps: norm_if_stored(ProcessSite::Embedding),
        relative_bias: read_relative_bias(checkpoint, scope)?,
        layers: layer.repeat(count_layers(checkpoint, stack)),
        final_steps: norm_if_stored(ProcessSite::Final),
    })
}

pub fn count_layers(checkpoint: &Checkpoint, stack: &'static str) -> usize {
    (0..)
        .take_while(|&layer| {
            checkpoint.has(&Name::from_stack(stack).with_layer(layer).with_role(SELF_ATTENTION_OUTPUT))
        })
        .count()
}

/// Reads a boolean attribute, which is stored as 0 or 1.
pub fn get_bool_attribute(settings: &Settings, key: &str, default: bool) -> Result<bool> {
    Ok(settings.get::<i64>(key)?.map_or(default, |number| number != 0))
}

/// An integer attribute enables scaling by `sqrt(width)`. A float attribute is the scale itself.
fn read_embedding_scale(settings: &Settings, stack: &str, width: usize) -> Result<Option<f32>> {
    let keys = ["scale_embeddings", "embeddings/multiply_by_sqrt_depth"].map(|key| format!("{stack}/{key}"));
    let key = keys.iter().find(|key| settings.get_raw(key).is_some()).unwrap_or(&keys[0]);
    Ok(match settings.get_raw(key).is_some_and(Value::is_f64) {
        true => Some(settings.get_f32(key, 1.0)?).filter(|&scale| scale != 1.0),
        false => get_bool_attribute(settings, key, true)?.then(|| (width as f32).sqrt()),
    })
}

fn create_attention(checkpoint: &Checkpoint, scope: &Name, width: usize) -> Result<MultiHeadAttention> {
    let (settings, stack, first_layer) = (&checkpoint.settings, scope.stack.unwrap_or_default(), scope.with_layer(0));
    let key = |name| format!("{stack}/layer_0/self_attention/{name}");
    let head_count = settings.size(&format!("{stack}/num_heads"), 8)?;
    settings.reject_unless(&key("num_heads_kv"), |kv_head_count| *kv_head_count == head_count)?;
    let inner_dim = checkpoint.rows(&first_layer.with_role(WeightRole::QueryKeyValue(Block::SelfAttention)))? / 3;
    settings.get_head_count(&format!("{stack}/num_heads"), head_count, inner_dim)?;
    let default_scale = (settings.size(&key("head_dim"), (width / head_count).max(1))? as f32).sqrt().recip();
    let relative_keys = first_layer.with_role(WeightRole::RelativeKeys);
    let distance_count = checkpoint.has(&relative_keys).then(|| checkpoint.rows(&relative_keys)).transpose()?;
    Ok(MultiHeadAttention {
        scale: settings.get_f32(&key("queries_scale"), default_scale)?,
        has_biases: checkpoint.has(&first_layer.with_role(SELF_ATTENTION_OUTPUT).with_component(Component::Bias)),
        is_qkv_fused: true,
        max_relative_distance: distance_count.map(|row_count| row_count / 2),
        ..MultiHeadAttention::new(head_count, inner_dim)
    })
}

fn read_relative_bias(checkpoint: &Checkpoint, scope: &Name) -> Result<Option<RelativeBias>> {
    let (table, stack) = (scope.with_role(WeightRole::RelativePositionBias), scope.stack.unwrap_or_default());
    let key = format!("{stack}/layer_0/self_attention/relative_attention_max_distance");
    let read = || {
        let max_distance = checkpoint.settings.require(&key)?;
        RelativeBias::new(checkpoint.rows(&table)?, max_distance)
            .map_err(|cause| checkpoint.settings.make_invalid_error(&key, cause))
    };
    checkpoint.has(&table).then(read).transpose()
}

fn read_position_encoding(checkpoint: &Checkpoint, scope: &Name) -> Result<Option<PositionEncoding>> {
    let table = scope.with_role(WeightRole::PositionEmbedding);
    let relative_tables =
        [scope.with_role(WeightRole::RelativePositionBias), scope.with_layer(0).with_role(WeightRole::RelativeKeys)];
    Ok(if relative_tables.iter().any(|name| checkpoint.has(name)) {
        None
    } else if checkpoint.has(&table) {
        Some(PositionEncoding::Stored { row_count: checkpoint.rows(&table)?, offset: 0 })
    } else {
        Some(PositionEncoding::OffsetSinusoids { row_count: DEFAULT_MAX_POSITIONS, offset: 1 })
    })
}

pub fn read_max_positions(checkpoint: &Checkpoint) -> Result<Option<usize>> {
    let position_count = |scope| {
        Ok(match read_position_encoding(checkpoint, &scope)? {
            Some(
                PositionEncoding::Stored { row_count: position_count, .. }
                | PositionEncoding::OffsetSinusoids { row_count: position_count, .. },
            ) => Some(position_count),
            _ => None,
        })
    };
    let [encoder, decoder]: [Result<_>; 2] = [Name::ENCODER, Name::DECODER].map(position_count);
    Ok(encoder?.into_iter().chain(decoder?).min())
}

/// CTranslate2 builds every module that a file has weights or attributes for, so ignoring any would change the results.
fn reject_unsupported_variants(Checkpoint { weights, settings, .. }: &Checkpoint) -> Result<()> {
    let is_known_attribute = |name: &str| KNOWN_ATTRIBUTES.split(' ').any(|known| known == name);
    for name in weights.list_names() {
        if let Some(part) = name.split('/').find(|part| !is_known_segment(part)) {
            return Err(Error::unsupported(weights.path(), format!("a transformer with {part:?} (in {name:?})")));
        }
    }
    for key in weights.attributes().keys() {
        let Some((_, leaf)) = key.rsplit_once('/').filter(|(_, leaf)| !is_known_attribute(leaf)) else {
            continue;
        };
        // `rotary_dim: 0` applies rotary embeddings to all dimensions.
        settings.reject_unless(key, |value| leaf != "rotary_dim" && *value == 0.0)?;
    }
    Ok(())
}
