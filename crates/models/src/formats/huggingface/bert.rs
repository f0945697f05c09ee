//! BERT and the encoders that differ from it in little but names: DistilBERT, RoBERTa, XLM-R and MPNet.

use std::collections::BTreeMap;

use tolka_graph::Value;
use tolka_graph::ops::{Activation, Pool, Pooling};

use super::tokenizer::{self, SpecialTokenDefaults};
use super::{ModelTraits, names, read_activation, read_layer_count, sentence_transformers};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::factory::{Checkpoint, Classifier, Encoder, ModelType, TextConfig, VocabSizes};
use crate::formats::Format;
use crate::layers::{
    Dense, Embedding, FeedForward, MultiHeadAttention, PositionEncoding, ProcessStep, ProcessSteps, RelativeBias,
};
use crate::settings::Settings;
use crate::transformer::{LayerConfig, Transformer};
use crate::weights::{Name, WeightRole, WeightStorage};
use crate::{DropoutSite, ScoreActivation, Spec, Usage};

pub const TYPES: &[(ModelType, ModelTraits)] = &[
    (define_model_type("bert", names::BERT), ModelTraits::DEFAULT),
    (define_model_type("distilbert", names::DISTILBERT), DISTILBERT_TRAITS),
    (define_model_type("mpnet", names::MPNET), ModelTraits::DEFAULT),
    (define_model_type("roberta", names::ROBERTA), ModelTraits::DEFAULT),
    (define_model_type("xlm-roberta", names::ROBERTA), ModelTraits::DEFAULT),
];

const DISTILBERT_TRAITS: ModelTraits = ModelTraits {
    read_dropout_rates: |rate| {
        Ok([rate("dropout", 0.1)?, 0.0, rate("attention_dropout", 0.1)?, rate("seq_classif_dropout", 0.2)?])
    },
    ..ModelTraits::DEFAULT
};

const fn define_model_type(name: &'static str, storage: WeightStorage) -> ModelType {
    ModelType {
        format: Format::HuggingFace,
        name,
        encoders: &[("encoder", create_encoder)],
        decoder: None,
        classifiers: &[("classifier", create_classifier)],
        pooler: Some(sentence_transformers::create_pooler),
        storage,
        load_text_config,
    }
}

/// The properties that distinguish these families.
struct Family {
    /// The activation between the classifier's two dense layers.
    head_activation: Activation,
    /// The config keys for the hidden size, layer count, head count, feed-forward size and activation.
    config_keys: [&'static str; 5],
    /// Whether positions start at the padding id plus 1, as in fairseq.
    has_position_offset: bool,
    has_segments: bool,
    has_relative_bias: bool,
    special_tokens: SpecialTokenDefaults,
}

const BERT: Family = Family {
    head_activation: Activation::Tanh,
    config_keys: ["hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"],
    has_position_offset: false,
    has_segments: true,
    has_relative_bias: false,
    special_tokens: SpecialTokenDefaults::BERT,
};
const DISTILBERT: Family = Family {
    head_activation: Activation::Relu,
    config_keys: ["dim", "n_layers", "n_heads", "hidden_dim", "activation"],
    has_segments: false,
    ..BERT
};
const ROBERTA: Family = Family { has_position_offset: true, special_tokens: SpecialTokenDefaults::ROBERTA, ..BERT };
const MPNET: Family =
    Family { has_segments: false, has_relative_bias: true, special_tokens: SpecialTokenDefaults::MPNET, ..ROBERTA };

impl Family {
    fn from_checkpoint(checkpoint: &Checkpoint) -> &'static Self {
        match checkpoint.model_type.name {
            "bert" => &BERT,
            "distilbert" => &DISTILBERT,
            "mpnet" => &MPNET,
            _ => &ROBERTA,
        }
    }

    /// Returns the row count of the position table, and the row of position 0.
    fn read_position_range(&self, settings: &Settings) -> Result<(usize, usize)> {
        let row_count = settings.size("max_position_embeddings", 512)?;
        let pad_id = settings.get::<u32>("pad_token_id")?.unwrap_or(1) as usize;
        match if self.has_position_offset { pad_id + 1 } else { 0 } {
            offset if offset < row_count => Ok((row_count, offset)),
            _ => {
                Err(settings.make_invalid_error("pad_token_id", format!("it leaves none of the {row_count} positions")))
            }
        }
    }
}

fn create_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    let (family, settings) = (Family::from_checkpoint(checkpoint), &checkpoint.settings);
    settings.reject_enabled(&["is_decoder", "add_cross_attention", "auto_map"])?;
    settings.reject_unless("position_embedding_type", |kind| kind == "absolute")?;
    let [width_key, layers_key, heads_key, ffn_dim_key, activation_key] = family.config_keys;
    let (width, table) = (settings.size(width_key, 768)?, scope.embeddings(true));
    let (row_count, offset) = family.read_position_range(settings)?;
    let norm = ProcessStep::LayerNorm { epsilon: settings.get_positive_f32("layer_norm_eps", 1e-12)? };
    let layer_count = read_layer_count(checkpoint, scope, layers_key, 12)?;
    let layer = LayerConfig::new(
        MultiHeadAttention::new(settings.get_head_count(heads_key, 12, width)?, width),
        FeedForward::new(settings.size(ffn_dim_key, 3072)?, read_activation(settings, activation_key, "gelu")?),
        ProcessSteps::default(),
        ProcessSteps(vec![ProcessStep::Dropout, ProcessStep::Residual, norm]),
    );
    Ok(Box::new(Transformer {
        embedding: Embedding {
            vocab_size: checkpoint.rows(&table)?,
            table,
            width,
            scale: None,
            positions: Some(PositionEncoding::Stored { row_count, offset }),
            segment_count: family.has_segments.then(|| settings.size("type_vocab_size", 2)).transpose()?,
        },
        embedding_steps: ProcessSteps(vec![norm, ProcessStep::Dropout]),
        // transformers ignores the config's bucket count, so every model uses 32.
        relative_bias: family.has_relative_bias.then_some(RelativeBias { bucket_count: 32, max_distance: 128 }),
        layers: layer.repeat(layer_count),
        final_steps: ProcessSteps::default(),
    }))
}

/// Two dense layers over the first token.
struct ClassificationHead {
    activation: Activation,
    class_count: usize,
}

impl Classifier for ClassificationHead {
    fn classify(&self, builder: &mut Builder<'_>, scope: &Name, context: Value) -> Result<Value> {
        let first = builder.graph.apply(Pool { pooling: Pooling::First }, &[context])?;
        let dense = Dense { output_dim: builder.get_width(first), has_bias: true };
        let preactivation = dense.apply(builder, &scope.with_role(WeightRole::ClassifierHidden), first)?;
        let hidden = builder.graph.apply(self.activation, &[preactivation])?;
        let hidden = builder.dropout(DropoutSite::Classifier, hidden)?;
        let output = Dense { output_dim: self.class_count, ..dense };
        output.apply(builder, &scope.with_role(WeightRole::ClassifierOutput), hidden)
    }
}

/// Returns the model's architecture if it is not a sequence classifier.
pub(super) fn find_other_architecture(settings: &Settings) -> Result<Option<String>> {
    Ok(settings
        .get_list::<String>("architectures")?
        .into_iter()
        .find(|name| !name.ends_with("ForSequenceClassification")))
}

fn create_classifier(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Classifier>> {
    let is_new = !checkpoint.has(&scope.with_role(WeightRole::ClassifierOutput))
        && checkpoint.settings.get_raw("num_labels").is_some();
    // A token classification or multiple choice head has weights of the same names.
    if let Some(other) = find_other_architecture(&checkpoint.settings)?.filter(|_| !is_new) {
        let cause = format!("the model is a {other}, which has no sequence classification head");
        return Err(Error::invalid(checkpoint.settings.get_path("architectures"), cause));
    }
    Ok(Box::new(ClassificationHead {
        activation: Family::from_checkpoint(checkpoint).head_activation,
        class_count: read_class_count(checkpoint, scope)?,
    }))
}

fn read_class_count(checkpoint: &Checkpoint, scope: &Name) -> Result<usize> {
    checkpoint.get_row_count_or(
        &scope.with_role(WeightRole::ClassifierOutput),
        checkpoint.settings.get("num_labels")?.unwrap_or(0),
    )
}

fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let (family, settings) = (Family::from_checkpoint(checkpoint), &checkpoint.settings);
    let vocabulary = tokenizer::load_vocabulary(checkpoint, family.special_tokens, vocab_sizes.sources[0])?;
    let (row_count, offset) = family.read_position_range(settings)?;
    // A tokenizer without a limit declares 1e30.
    let declared =
        super::read_tokenizer_settings(&checkpoint.package)?.get_positive_f32("model_max_length", f32::MAX)?;
    let mut spec = Spec { max_positions: Some((row_count - offset).min(declared as usize)), ..Spec::default() };
    if checkpoint.usage == Usage::Classification {
        let class_count = read_class_count(checkpoint, &Name::from_stack("classifier"))?;
        let mut names: BTreeMap<String, String> = settings.get("id2label")?.unwrap_or_default();
        let label = |class: usize| names.remove(&class.to_string()).unwrap_or_else(|| format!("LABEL_{class}"));
        spec.labels = (0..class_count).map(label).collect();
        spec.scores = select_scores(checkpoint, class_count)?;
    } else {
        sentence_transformers::update_spec(checkpoint, &mut spec, row_count - offset)?;
    }
    Ok(TextConfig { sources: vec![vocabulary; vocab_sizes.sources.len()], target: None, spec })
}

/// Selects the activation that a cross-encoder's files name, or else the one that transformers' pipeline applies.
fn select_scores(checkpoint: &Checkpoint, class_count: usize) -> Result<ScoreActivation> {
    let settings = &checkpoint.settings;
    if let Some(scores) = sentence_transformers::read_activation(checkpoint)? {
        return Ok(scores);
    }
    Ok(match &*settings.get_string("problem_type", "")? {
        "regression" => ScoreActivation::Logit,
        kind if kind == "multi_label_classification" || class_count == 1 => ScoreActivation::Sigmoid,
        _ => ScoreActivation::Softmax,
    })
}
