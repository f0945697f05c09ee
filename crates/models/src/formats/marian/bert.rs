//! Marian's types `bert` and `bert-classifier`. The input text must contain its own `[CLS]` and `[SEP]`.

use std::collections::BTreeMap;

use tolka_graph::Value;
use tolka_graph::ops::{Activation, Lookup, Norm, Pooling, PrefixCount};

use super::{BASE_TYPE, apply_dense, create_embedding, files, transformer};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::factory::{Checkpoint, Classifier, Encoder, ModelType, Pooler, TextConfig, VocabSizes};
use crate::formats::has_extension;
use crate::layers::{Embedding, OutputLayer};
use crate::transformer::Transformer;
use crate::weights::Name;

pub const TYPES: &[ModelType] = &[
    ModelType {
        name: "bert",
        classifiers: &[("next-sentence", create_first_token_classifier), ("masked-lm", create_masked_lm_head)],
        ..BERT
    },
    ModelType { name: "bert-classifier", classifiers: &[("classifier", create_first_token_classifier)], ..BERT },
];

const BERT: ModelType = ModelType { encoders: &[("encoder", create_encoder)], load_text_config, ..BASE_TYPE };

/// A transformer that adds a vector for each token's segment.
struct Bert {
    stack: Transformer,
    /// The row count of `Wpos`, if positions are learned. Later positions share the last row.
    position_count: Option<usize>,
    separator_id: u32,
    segment_count: usize,
    /// If false, segment `n` is embedded as the sinusoids of position `n`.
    has_learned_segments: bool,
}

fn create_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    let settings = &checkpoint.settings;
    let (mut stack, mut position_count) = (transformer::create_stack(checkpoint, scope, "enc-depth")?, None);
    if settings.get_flag("transformer-train-position-embeddings")? {
        stack.embedding = create_embedding(checkpoint, scope)?;
        position_count =
            Some(checkpoint.get_row_count_or(&Name::SHARED.join("Wpos"), settings.size("max-length", 50)?)?);
    }
    let name = &files::find_vocabularies(&checkpoint.package, settings, None)?[0];
    let symbol = settings.get_string("bert-sep-symbol", "[SEP]")?;
    let missing_error =
        || Error::invalid(&checkpoint.package.get_path(name), format!("the separator {symbol:?} is missing"));
    let has_learned_segments = settings.get("bert-train-type-embeddings")?.unwrap_or(true);
    Ok(Box::new(Bert {
        stack,
        position_count,
        separator_id: checkpoint.load_vocabulary(name)?.find_id(&symbol).ok_or_else(missing_error)?,
        segment_count: settings.size("bert-type-vocab-size", 2)?,
        has_learned_segments,
    }))
}

impl Encoder for Bert {
    fn words(&self) -> Option<usize> {
        self.stack.words()
    }

    fn encode(&self, builder: &mut Builder<'_>, scope: &Name, ids: Value) -> Result<Value> {
        let width = self.stack.embedding.width;
        let count_preceding = |row_count: usize, id| PrefixCount { id, max_count: row_count as u32 - 1 };
        let lookup = |builder: &mut Builder<'_>, table, row_count, id| -> Result<Value> {
            let table = builder.table(&Name::SHARED.join(table), row_count, width)?;
            let counts = builder.graph.apply(count_preceding(row_count, id), &[ids])?;
            Ok(builder.graph.apply(Lookup, &[table, counts])?)
        };

        let mut x = self.stack.embedding.apply(builder, scope, ids)?;
        if let Some(row_count) = self.position_count {
            let positions = lookup(builder, "Wpos", row_count, None)?;
            x = builder.graph.plus(x, positions)?;
        }
        let separator = Some(self.separator_id as i32);
        let segments = if self.has_learned_segments {
            lookup(builder, "Wtype", self.segment_count, separator)?
        } else {
            let counts = builder.graph.apply(count_preceding(self.segment_count, separator), &[ids])?;
            builder.graph.apply(transformer::create_sinusoids(width), &[counts])?
        };
        let x = builder.graph.plus(x, segments)?;
        self.stack.encode_embedded(builder, scope, x)
    }
}

/// Classifies a sequence by its first token.
struct FirstTokenClassifier {
    class_count: usize,
}

fn create_first_token_classifier(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Classifier>> {
    let declared = checkpoint.settings.get_list::<usize>("dim-vocabs")?.get(1).copied().unwrap_or(0);
    Ok(Box::new(FirstTokenClassifier {
        class_count: checkpoint.get_row_count_or(&scope.join("ff_logit_l2_Wt"), declared)?,
    }))
}

impl Classifier for FirstTokenClassifier {
    fn classify(&self, builder: &mut Builder<'_>, scope: &Name, context: Value) -> Result<Value> {
        let first = Pooling::First.pool(builder, scope, context)?;
        let hidden = apply_hidden_layer(builder, scope, first, Activation::Tanh)?;
        create_head_output(scope, scope.join("ff_logit_l2_Wt")).apply(builder, hidden, self.class_count)
    }
}

/// Predicts the token at every position.
struct MaskedLmHead {
    embedding: Embedding,
    activation: Activation,
}

fn create_masked_lm_head(checkpoint: &Checkpoint, _: &Name) -> Result<Box<dyn Classifier>> {
    let embedding = Embedding { table: Name::SHARED.embeddings(true), ..create_embedding(checkpoint, &Name::ENCODER)? };
    Ok(Box::new(MaskedLmHead { embedding, activation: transformer::read_ffn_activation(&checkpoint.settings)? }))
}

impl Classifier for MaskedLmHead {
    fn classify(&self, builder: &mut Builder<'_>, scope: &Name, context: Value) -> Result<Value> {
        let hidden = apply_hidden_layer(builder, scope, context, self.activation)?;
        let width = builder.get_width(hidden);
        let scale = builder.load_scale(&scope.join("ff_ln_scale"), width)?;
        let bias = builder.load_bias(&scope.join("ff_ln_bias"), width)?;
        let hidden = builder.graph.apply(Norm { center: true, epsilon: 1e-9 }, &[hidden, scale, bias])?;
        create_head_output(scope, self.embedding.table.clone()).apply(builder, hidden, self.embedding.vocab_size)
    }
}

fn create_head_output(scope: &Name, table: Name) -> OutputLayer {
    OutputLayer { bias: Some(scope.join("ff_logit_l2_b")), ..OutputLayer::new(table) }
}

fn apply_hidden_layer(builder: &mut Builder<'_>, scope: &Name, x: Value, activation: Activation) -> Result<Value> {
    let preactivation = apply_dense(builder, &scope.join("ff_logit_l1"), "", x, builder.get_width(x))?;
    Ok(builder.graph.apply(activation, &[preactivation])?)
}

/// Loads the text config, with the class labels from the second vocabulary if there is one.
fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let (package, mut text_config) = (&checkpoint.package, super::load_text_config(checkpoint, vocab_sizes)?);
    let names = files::find_vocabularies(package, &checkpoint.settings, None)?;
    let Some(name) = names.get(1).filter(|&name| *name != names[0]) else { return Ok(text_config) };
    text_config.spec.labels = if has_extension(name, &["yml", "yaml", "json"]) {
        let classes: BTreeMap<String, usize> = package.read_yaml(name)?;
        let labels: BTreeMap<_, _> = classes.into_iter().map(|(label, class)| (class, label)).collect();
        if !labels.keys().copied().eq(0..labels.len()) {
            return Err(Error::invalid(&package.get_path(name), "classes must count from 0, with no gaps"));
        }
        labels.into_values().collect()
    } else {
        let bytes = package.read(name)?;
        let lines = str::from_utf8(&bytes).map_err(|cause| Error::invalid(&package.get_path(name), cause))?;
        lines.trim_start_matches('\u{feff}').trim_end().lines().map(String::from).collect()
    };
    Ok(text_config)
}
