//! T5 and T5 1.1, which includes flan-t5, mT5 and MADLAD-400. Defaults are those of `T5Config`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tolka_formats::Package;
use tolka_text::Vocabulary;

use super::generation::{self, TargetVocabulary};
use super::{
    ModelTraits, OUTPUT_MATRIX, added_tokens, names, parse_activation, read_layer_count, read_tokenizer_settings,
    reject_added_tokens, tying,
};
use crate::Languages;
use crate::error::Result;
use crate::factory::{Checkpoint, Decoder, Encoder, ModelType, TextConfig, VocabSizes};
use crate::formats::{Format, read_vocabulary};
use crate::languages::{TranslationTask, iter_tokens};
use crate::layers::{Embedding, FeedForward, MultiHeadAttention, OutputLayer, ProcessStep, ProcessSteps, RelativeBias};
use crate::settings::{MAX_LAYERS, Settings, Table};
use crate::transformer::{LayerConfig, Transformer, TransformerDecoder};
use crate::weights::{Name, WeightRole};

pub const TYPES: &[(ModelType, ModelTraits)] = &[
    (T5, TRAITS),
    (ModelType { name: "mt5", ..T5 }, ModelTraits { get_defaults: get_mt5_defaults, refills_beam: true, ..TRAITS }),
];

const T5: ModelType = ModelType {
    format: Format::HuggingFace,
    name: "t5",
    encoders: &[("encoder", create_encoder)],
    decoder: Some(create_decoder),
    classifiers: &[],
    pooler: None,
    storage: names::T5,
    load_text_config,
};

const TRAITS: ModelTraits = ModelTraits {
    read_languages: |package, settings| read_languages(settings, &load_vocabulary(package)?.1),
    read_dropout_rates: |rate| Ok([rate("dropout_rate", 0.1)?; 4]),
    ..ModelTraits::DEFAULT
};

/// The table has rows beyond the vocabulary: 100 sentinels for pre-training, and padding to a multiple of 128.
const MAX_PADDING_ROWS: usize = 256;

fn get_mt5_defaults() -> Value {
    json!({
        "d_ff": 1024, "num_layers": 8, "num_heads": 6, "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": false, "decoder_start_token_id": 0,
    })
}

pub fn create_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    Ok(Box::new(create_stack(checkpoint, scope, "num_layers")?))
}

pub fn create_decoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Decoder>> {
    let settings = &checkpoint.settings;
    let body = create_stack(checkpoint, scope, "num_decoder_layers")?;
    let table = &body.embedding.table;
    let mut matrix = tying::select_output_matrix(checkpoint, table)?;
    let mut is_scaled = settings.get("scale_decoder_outputs")?.or(settings.get("tie_word_embeddings")?).unwrap_or(true);
    // transformers 5 sets `tie_word_embeddings` in every mT5 config, and never scales that type's outputs.
    if checkpoint.model_type.name == "mt5" {
        if tying::has_distinct_copy(checkpoint, OUTPUT_MATRIX, table)? {
            (matrix, is_scaled) = (scope.with_role(WeightRole::Output), false);
        }
        is_scaled &= !tying::is_saved_by_version_5(settings)?;
    }
    let output = OutputLayer {
        scale: is_scaled.then(|| (body.embedding.width as f32).sqrt().recip()),
        ..OutputLayer::new(matrix)
    };
    Ok(Box::new(TransformerDecoder { body, output }))
}

fn create_stack(checkpoint: &Checkpoint, scope: &Name, layers_key: &str) -> Result<Transformer> {
    let settings = &checkpoint.settings;
    let norm = ProcessStep::RmsNorm { epsilon: settings.get_positive_f32("layer_norm_epsilon", 1e-6)? };
    let width = settings.size("d_model", 512)?;
    let table = tying::select_table(checkpoint, scope)?;
    let layer_count =
        read_layer_count(checkpoint, scope, layers_key, settings.get_count("num_layers", 6, MAX_LAYERS)?)?;
    let attention = MultiHeadAttention {
        head_count: settings.size("num_heads", 8)?,
        head_dim: settings.size("d_kv", 64)?,
        scale: 1.0,
        has_biases: false,
        has_output_projection: true,
        is_qkv_fused: false,
        max_relative_distance: None,
    };
    let post_steps = ProcessSteps(vec![ProcessStep::Dropout, ProcessStep::Residual]);
    let layer = LayerConfig::new(attention, read_feed_forward(checkpoint)?, ProcessSteps(vec![norm]), post_steps);
    Ok(Transformer {
        embedding: Embedding {
            vocab_size: checkpoint.rows(&table)?,
            table,
            width,
            scale: None,
            positions: None,
            segment_count: None,
        },
        embedding_steps: ProcessSteps(vec![ProcessStep::Dropout]),
        relative_bias: Some(read_relative_bias(settings)?),
        layers: layer.repeat(layer_count),
        final_steps: ProcessSteps(vec![norm, ProcessStep::Dropout]),
    })
}

fn read_relative_bias(settings: &Settings) -> Result<RelativeBias> {
    let key = "relative_attention_num_buckets";
    let bucket_count = settings.size(key, 32)?;
    let max_distance = settings.size("relative_attention_max_distance", 128)?;
    RelativeBias::new(bucket_count, max_distance).map_err(|cause| settings.make_invalid_error(key, cause))
}

fn read_feed_forward(checkpoint: &Checkpoint) -> Result<FeedForward> {
    let Checkpoint { settings, weights, .. } = checkpoint;
    let key = "feed_forward_proj";
    let kind = settings.get_string(key, "relu")?;
    let implied = if kind == "gated-gelu" { "gelu_new" } else { kind.trim_start_matches("gated-") };
    let function_key = if settings.get_raw("dense_act_fn").is_some() { "dense_act_fn" } else { key };
    let activation = parse_activation(&settings.get_string("dense_act_fn", implied)?);
    let activation = activation.ok_or_else(|| settings.make_unsupported_error(function_key))?;

    let gated = is_gated(settings)?;
    if !gated && checkpoint.has(&Name::ENCODER.with_layer(0).with_role(WeightRole::FfnLinear)) {
        return Err(
            settings.make_invalid_error(key, format!("{kind:?} has no gates, but {} does", weights.path().display()))
        );
    }
    Ok(FeedForward { gated, has_biases: false, ..FeedForward::new(settings.size("d_ff", 2048)?, activation) })
}

fn is_gated(settings: &Settings) -> Result<bool> {
    Ok(settings.get("is_gated_act")?.unwrap_or(settings.get_string("feed_forward_proj", "relu")?.starts_with("gated-")))
}

pub fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let target_vocab_size = vocab_sizes.target.expect("every usage of this model type has a decoder");
    let (name, vocabulary) = load_vocabulary(&checkpoint.package)?;
    checkpoint.check_vocab_size(name, &vocabulary, vocab_sizes.sources[0], MAX_PADDING_ROWS)?;
    let base_settings = generation::read_settings(checkpoint)?;
    let (_, task_settings): (Vec<_>, Vec<_>) = read_translation_tasks(&checkpoint.settings)?.into_iter().unzip();
    task_settings.iter().try_for_each(generation::reject_unsupported)?;
    let generation = task_settings
        .into_iter()
        .next()
        .map_or_else(|| base_settings.clone(), |task| task.with_fallback(&base_settings));

    let languages = read_languages(&checkpoint.settings, &vocabulary)?;
    let target_vocabulary = TargetVocabulary { vocabulary: &vocabulary, vocab_size: target_vocab_size };
    let spec = generation::build_spec(checkpoint, &generation, target_vocabulary, languages)?;
    Ok(TextConfig { sources: vec![vocabulary.clone()], target: Some(vocabulary), spec })
}

pub fn read_languages(settings: &Settings, vocabulary: &Vocabulary) -> Result<Languages> {
    let tasks: Vec<_> = read_translation_tasks(settings)?.into_iter().map(|(task, _)| task).collect();
    Ok(match (Languages::from_tags(iter_tokens(vocabulary)), &*settings.get_string("model_type", "")?) {
        (Some(tagged), _) => tagged,
        // mT5 was pretrained without task prefixes, so the prefix of a fine-tuned model is unknown.
        (None, "mt5") if tasks.is_empty() => Languages::with_user_prefix(),
        (None, "mt5") => Languages::from_tasks(tasks, false),
        // flan-t5 follows any instruction, though its config is a copy of T5's. Only its gated feed-forward layers
        // identify it.
        (None, _) => Languages::from_tasks(tasks, is_gated(settings)?),
    })
}

/// Returns the name of the vocabulary file, and the vocabulary.
pub fn load_vocabulary(package: &Package) -> Result<(&'static str, Vocabulary)> {
    let (original, converted) = ("spiece.model", "tokenizer.json");
    let name = if package.contains(original) || !package.contains(converted) { original } else { converted };
    let (mut vocabulary, added) = (read_vocabulary(package, name)?, added_tokens::read_added_tokens(package)?);
    // Fine-tuning may have added `<2xx>` language tags.
    let new_tokens = added.iter().map(|token| &*token.content).filter(|token| vocabulary.find_id(token).is_none());
    if Languages::from_tags(new_tokens).is_some() {
        let table =
            added_tokens::extend_vocabulary(&package.get_path(name), iter_tokens(&vocabulary).collect(), &added)?;
        vocabulary = table.with_segmenter(&vocabulary)?;
    }
    reject_added_tokens(&read_tokenizer_settings(package)?, &vocabulary)?;
    Ok((name, vocabulary.with_unknown_text("")))
}

/// The tasks named like `translation_en_to_de`, with their settings.
fn read_translation_tasks(settings: &Settings) -> Result<Vec<(TranslationTask, Settings)>> {
    let key = "task_specific_params";
    let mut tasks = Vec::new();
    for (name, table) in settings.get::<BTreeMap<String, Table>>(key)?.unwrap_or_default() {
        if let Some((from, to)) = name.strip_prefix("translation_").and_then(|pair| pair.split_once("_to_")) {
            let task_settings = Settings::new(settings.get_path(key).into(), table);
            tasks.push((
                TranslationTask { from: from.into(), to: to.into(), prefix: task_settings.get_string("prefix", "")? },
                task_settings,
            ));
        }
    }
    Ok(tasks)
}
