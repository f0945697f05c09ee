//! GPT-2: a pre-norm decoder with no encoder. Defaults are those of `GPT2Config`.

use super::generation::{self, TargetVocabulary};
use super::tokenizer::{self, SpecialTokenDefaults};
use super::{ModelTraits, names, read_activation, read_layer_count, tying};
use crate::error::Result;
use crate::factory::{Checkpoint, Decoder, ModelType, TextConfig, VocabSizes};
use crate::formats::Format;
use crate::layers::{
    Embedding, FeedForward, MultiHeadAttention, OutputLayer, PositionEncoding, ProcessStep, ProcessSteps,
};
use crate::settings::Settings;
use crate::transformer::{LayerConfig, Transformer, TransformerDecoder};
use crate::weights::Name;
use crate::{Languages, Spec};

pub const TYPES: &[(ModelType, ModelTraits)] = &[(MODEL_TYPE, TRAITS)];

const MODEL_TYPE: ModelType = ModelType {
    format: Format::HuggingFace,
    name: "gpt2",
    encoders: &[],
    decoder: Some(create_decoder),
    classifiers: &[],
    pooler: None,
    storage: names::GPT2,
    load_text_config,
};

const TRAITS: ModelTraits = ModelTraits {
    read_dropout_rates: |rate| Ok([rate("resid_pdrop", 0.1)?, 0.0, rate("attn_pdrop", 0.1)?, 0.0]),
    ..ModelTraits::DEFAULT
};

fn create_decoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Decoder>> {
    let settings = &checkpoint.settings;
    settings.reject_enabled(&["scale_attn_by_inverse_layer_idx", "add_cross_attention", "auto_map"])?;
    let (width, table) = (settings.size("n_embd", 768)?, scope.embeddings(true));
    let matrix = tying::select_output_matrix(checkpoint, &table)?;
    let norm =
        ProcessSteps(vec![ProcessStep::LayerNorm { epsilon: settings.get_positive_f32("layer_norm_epsilon", 1e-5)? }]);
    let attention = MultiHeadAttention {
        is_qkv_fused: true,
        ..MultiHeadAttention::new(settings.get_head_count("n_head", 12, width)?, width)
    };
    let scale = if settings.get("scale_attn_weights")?.unwrap_or(true) { attention.scale } else { 1.0 };
    let activation = read_activation(settings, "activation_function", "gelu_new")?;
    let layer_count = read_layer_count(checkpoint, scope, "n_layer", 12)?;
    let layer = LayerConfig::new(
        MultiHeadAttention { scale, ..attention },
        FeedForward::new(settings.size("n_inner", 4 * width)?, activation),
        norm.clone(),
        ProcessSteps(vec![ProcessStep::Dropout, ProcessStep::Residual]),
    );
    let body = Transformer {
        embedding: Embedding {
            vocab_size: checkpoint.rows(&table)?,
            table,
            width,
            scale: None,
            positions: Some(PositionEncoding::Stored { row_count: read_max_positions(settings)?, offset: 0 }),
            segment_count: None,
        },
        embedding_steps: ProcessSteps(vec![ProcessStep::Dropout]),
        relative_bias: None,
        layers: layer.repeat(layer_count),
        final_steps: norm,
    };
    Ok(Box::new(TransformerDecoder { body, output: OutputLayer::new(matrix) }))
}

fn read_max_positions(settings: &Settings) -> Result<usize> {
    settings.size("n_positions", 1024)
}

fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let vocab_size = vocab_sizes.target.expect("every usage of this model type has a decoder");
    let vocabulary = tokenizer::load_vocabulary(checkpoint, SpecialTokenDefaults::GPT2, vocab_size)?;
    let target = TargetVocabulary { vocabulary: &vocabulary, vocab_size };
    let spec =
        generation::build_spec(checkpoint, &generation::read_settings(checkpoint)?, target, Languages::default())?;
    let spec = Spec { max_positions: Some(read_max_positions(&checkpoint.settings)?), ..spec };
    Ok(TextConfig { sources: Vec::new(), target: Some(vocabulary), spec })
}
