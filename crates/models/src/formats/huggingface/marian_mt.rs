//! MarianMT, Hugging Face's port of Marian's post-norm transformer. Defaults are those of `MarianConfig`.

use tolka_formats::Package;
use tolka_graph::ops::Sinusoids;
use tolka_text::Vocabulary;

use super::generation::{self, TargetVocabulary};
use super::{
    ModelTraits, bart, names, read_activation, read_layer_count, read_tokenizer_settings, reject_added_tokens, tying,
};
use crate::error::Result;
use crate::factory::{Checkpoint, Decoder, Encoder, ModelType, TextConfig, VocabSizes};
use crate::formats::{Format, read_vocabulary};
use crate::languages::iter_tokens;
use crate::layers::{
    Embedding, FeedForward, MultiHeadAttention, OutputLayer, PositionEncoding, ProcessStep, ProcessSteps,
};
use crate::settings::Settings;
use crate::transformer::{LayerConfig, Transformer, TransformerDecoder};
use crate::weights::{Component, Name, WeightRole};
use crate::{Languages, Spec};

pub const TYPES: &[(ModelType, ModelTraits)] = &[(MODEL_TYPE, TRAITS)];

const MODEL_TYPE: ModelType = ModelType {
    format: Format::HuggingFace,
    name: "marian",
    encoders: &[("encoder", create_encoder)],
    decoder: Some(create_decoder),
    classifiers: &[],
    pooler: None,
    storage: names::MARIAN_MT,
    load_text_config,
};

const TRAITS: ModelTraits = ModelTraits {
    read_languages: |package, _| read_languages(package, &read_vocabulary(package, "vocab.json")?),
    // OPUS-MT models were trained with guided alignment on their first head.
    alignment_heads: Some(1),
    refills_beam: false,
    ..bart::TRAITS
};

pub const OUTPUT_BIAS: &str = "final_logits_bias";
pub const NORM: ProcessStep = ProcessStep::LayerNorm { epsilon: 1e-5 };

pub fn create_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    Ok(Box::new(create_stack(checkpoint, scope)?))
}

pub fn create_decoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Decoder>> {
    add_output_layer(checkpoint, create_stack(checkpoint, scope)?)
}

pub fn add_output_layer(checkpoint: &Checkpoint, body: Transformer) -> Result<Box<dyn Decoder>> {
    let matrix = tying::select_output_matrix(checkpoint, &body.embedding.table)?;
    let bias = Name::DECODER.with_role(WeightRole::Output).with_component(Component::Bias);
    let output = OutputLayer { bias: checkpoint.has(&bias).then_some(bias), ..OutputLayer::new(matrix) };
    Ok(Box::new(TransformerDecoder { body, output }))
}

pub fn create_stack(checkpoint: &Checkpoint, scope: &Name) -> Result<Transformer> {
    let settings = &checkpoint.settings;
    let key = |setting: &str| format!("{}_{setting}", scope.stack.unwrap_or_default());
    let width = settings.size("d_model", 1024)?;
    let activation = read_activation(settings, "activation_function", "gelu")?;
    // Older files store the sinusoids, perhaps rounded, and transformers then uses those.
    let positions = if checkpoint.has(&scope.with_role(WeightRole::PositionEmbedding)) {
        PositionEncoding::Stored { row_count: read_max_positions(settings)?, offset: 0 }
    } else {
        PositionEncoding::Sinusoids(Sinusoids { width, exponent_divisor: width / 2 })
    };
    let is_shared = settings.get("share_encoder_decoder_embeddings")?.unwrap_or(true);
    let table = if is_shared { tying::select_table(checkpoint, scope)? } else { scope.embeddings(false) };
    let layer_count = read_layer_count(checkpoint, scope, &key("layers"), 12)?;
    let layer = LayerConfig::new(
        MultiHeadAttention::new(settings.get_head_count(&key("attention_heads"), 16, width)?, width),
        FeedForward::new(settings.size(&key("ffn_dim"), 4096)?, activation),
        ProcessSteps::default(),
        ProcessSteps(vec![ProcessStep::Dropout, ProcessStep::Residual, NORM]),
    );
    Ok(Transformer {
        embedding: Embedding {
            vocab_size: checkpoint.rows(&table)?,
            table,
            width,
            scale: settings.get_flag("scale_embedding")?.then(|| (width as f32).sqrt()),
            positions: Some(positions),
            segment_count: None,
        },
        embedding_steps: ProcessSteps(vec![ProcessStep::Dropout]),
        relative_bias: None,
        layers: layer.repeat(layer_count),
        final_steps: ProcessSteps::default(),
    })
}

pub fn read_max_positions(settings: &Settings) -> Result<usize> {
    settings.size("max_position_embeddings", 1024)
}

pub fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let target_vocab_size = vocab_sizes.target.expect("every usage of this model type has a decoder");
    let tokenizer = read_tokenizer_settings(&checkpoint.package)?;
    let vocabulary = |name, tokenizer_file, vocab_size| -> Result<Vocabulary> {
        let vocabulary =
            checkpoint.load_vocabulary(name)?.with_segmenter(&checkpoint.load_vocabulary(tokenizer_file)?)?;
        reject_added_tokens(&tokenizer, &vocabulary)?;
        checkpoint.check_vocab_size(name, &vocabulary, vocab_size, 0)?;
        Ok(vocabulary.with_unknown_text(""))
    };
    let target_name = if tokenizer.get_flag("separate_vocabs")? { "target_vocab.json" } else { "vocab.json" };
    let source = vocabulary("vocab.json", "source.spm", vocab_sizes.sources[0])?;
    let target = vocabulary(target_name, "target.spm", target_vocab_size)?;

    let languages = read_languages(&checkpoint.package, &source)?;
    let target_vocabulary = TargetVocabulary { vocabulary: &target, vocab_size: target_vocab_size };
    let spec =
        generation::build_spec(checkpoint, &generation::read_settings(checkpoint)?, target_vocabulary, languages)?;
    Ok(TextConfig {
        sources: vec![source],
        target: Some(target),
        spec: Spec { max_positions: Some(read_max_positions(&checkpoint.settings)?), ..spec },
    })
}

pub fn read_languages(package: &Package, source: &Vocabulary) -> Result<Languages> {
    let tokenizer = read_tokenizer_settings(package)?;
    let get_declared = |key| tokenizer.get_list::<String>(key).map(|codes| codes.join(" "));
    Ok(Languages::from_marian(iter_tokens(source), &get_declared("source_lang")?, &get_declared("target_lang")?))
}
