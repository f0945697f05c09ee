//! BART: MarianMT's layers and names, with learned positions, a layer norm over the embeddings, and byte-level BPE.

use super::generation::{self, TargetVocabulary};
use super::tokenizer::{self, SpecialTokenDefaults};
use super::{ModelTraits, marian_mt, names};
use crate::error::Result;
use crate::factory::{Checkpoint, ModelType, TextConfig, VocabSizes};
use crate::formats::Format;
use crate::layers::{PositionEncoding, ProcessStep, ProcessSteps};
use crate::transformer::Transformer;
use crate::weights::Name;
use crate::{Languages, Spec};

pub const TYPES: &[(ModelType, ModelTraits)] = &[(MODEL_TYPE, TRAITS)];

pub const MODEL_TYPE: ModelType = ModelType {
    format: Format::HuggingFace,
    name: "bart",
    encoders: &[("encoder", |checkpoint, scope| Ok(Box::new(create_stack(checkpoint, scope)?)))],
    decoder: Some(|checkpoint, scope| marian_mt::add_output_layer(checkpoint, create_stack(checkpoint, scope)?)),
    classifiers: &[],
    pooler: None,
    storage: names::BART,
    load_text_config,
};

pub const TRAITS: ModelTraits = ModelTraits {
    read_dropout_rates: |rate| {
        Ok([rate("dropout", 0.1)?, rate("activation_dropout", 0.0)?, rate("attention_dropout", 0.0)?, 0.0])
    },
    refills_beam: true,
    ..ModelTraits::DEFAULT
};

/// fairseq starts positions at the padding id plus 1.
pub const POSITION_OFFSET: usize = 2;

pub fn create_stack(checkpoint: &Checkpoint, scope: &Name) -> Result<Transformer> {
    checkpoint.settings.reject_enabled(&["auto_map"])?;
    let mut stack = marian_mt::create_stack(checkpoint, scope)?;
    let row_count = marian_mt::read_max_positions(&checkpoint.settings)? + POSITION_OFFSET;
    stack.embedding.positions = Some(PositionEncoding::Stored { row_count, offset: POSITION_OFFSET });
    stack.embedding_steps = ProcessSteps(vec![marian_mt::NORM, ProcessStep::Dropout]);
    Ok(stack)
}

fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let vocab_size = vocab_sizes.target.expect("every usage of this model type has a decoder");
    let vocabulary = tokenizer::load_vocabulary(checkpoint, SpecialTokenDefaults::ROBERTA, vocab_size)?;
    let target = TargetVocabulary { vocabulary: &vocabulary, vocab_size };
    let spec =
        generation::build_spec(checkpoint, &generation::read_settings(checkpoint)?, target, Languages::default())?;
    let spec = Spec { max_positions: Some(marian_mt::read_max_positions(&checkpoint.settings)?), ..spec };
    Ok(TextConfig { sources: vec![vocabulary.clone()], target: Some(vocabulary), spec })
}
