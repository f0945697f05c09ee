//! The parts that model types are composed of: encoders, decoders, classifiers and poolers.

use tolka_formats::{Package, Weights};
use tolka_graph::ops::{Pool, Pooling};
use tolka_graph::{DType, Dim, Type, Value};
use tolka_text::Vocabulary;

use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::formats::Format;
use crate::settings::Settings;
use crate::weights::{Name, WeightStorage};
use crate::{Spec, Usage};

/// Encodes a source sequence. Its output, the encoder states, is called the context.
pub trait Encoder {
    /// The vocabulary size, or `None` if the input is not text.
    fn words(&self) -> Option<usize>;

    /// Returns the type of the graph input `name`, which this encoder reads.
    fn get_input_type(&self, name: &str) -> Type {
        Type::new(DType::I32, [Dim::ragged(name)])
    }

    /// Returns one row of encoder states for each of `ids`.
    fn encode(&self, builder: &mut Builder<'_>, scope: &Name, ids: Value) -> Result<Value>;
}

/// Predicts a target, token by token.
pub trait Decoder {
    /// Predicts the token that follows each of `previous_tokens`, given the context of each encoder.
    fn decode(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        previous_tokens: Value,
        contexts: &[Value],
    ) -> Result<DecoderOutput>;
}

/// The outputs of a [`Decoder`].
pub struct DecoderOutput {
    /// `[~target, vocab_size]`.
    pub logits: Value,
    /// The attention weights over the first context, if the decoder has any and [`Builder::needs_alignment`] is true.
    pub alignment: Option<Value>,
}

/// Turns a context into logits.
pub trait Classifier {
    /// Returns one row of logits per sequence, or per token.
    fn classify(&self, builder: &mut Builder<'_>, scope: &Name, context: Value) -> Result<Value>;
}

/// Turns a context into a vector for each sequence.
pub trait Pooler {
    /// Maps `[~source, width]` to `[@source, any width]`. If only [`Pool`] ops combine rows, a long text can be
    /// embedded in windows.
    fn pool(&self, builder: &mut Builder<'_>, scope: &Name, context: Value) -> Result<Value>;
}

impl Pooler for Pooling {
    fn pool(&self, builder: &mut Builder<'_>, _: &Name, context: Value) -> Result<Value> {
        Ok(builder.graph.apply(Pool { pooling: *self }, &[context])?)
    }
}

/// Creates a part from a model's settings. The [`Name`] is the scope of its weights.
pub type PartConstructor<T> = fn(&Checkpoint, &Name) -> Result<Box<T>>;

/// An entry of the factory's registry. Its parts determine which usages it supports.
#[derive(Clone, Copy)]
pub struct ModelType {
    /// The file format that declares this type.
    pub format: Format,
    /// The type's name in that format.
    pub name: &'static str,
    /// One encoder per source, with its scope. Two encoders in the same scope share their weights.
    pub encoders: &'static [(&'static str, PartConstructor<dyn Encoder>)],
    /// For translation and scoring.
    pub decoder: Option<PartConstructor<dyn Decoder>>,
    /// For classification, with their scopes. The first outputs `logits`, and only [`Usage::Raw`] builds the others.
    pub classifiers: &'static [(&'static str, PartConstructor<dyn Classifier>)],
    /// For embedding and similarity, over the first encoder.
    pub pooler: Option<PartConstructor<dyn Pooler>>,
    /// How its files name and lay out weights.
    pub storage: WeightStorage,
    /// Reads the vocabularies, and the settings that are not in the graph.
    pub load_text_config: fn(&Checkpoint, &VocabSizes) -> Result<TextConfig>,
}

impl ModelType {
    /// The usages that this type supports.
    pub fn usages(&self) -> impl Iterator<Item = Usage> {
        let has_encoder = !self.encoders.is_empty();
        let (can_decode, can_classify, can_pool) =
            (self.decoder.is_some(), has_encoder && !self.classifiers.is_empty(), has_encoder && self.pooler.is_some());
        Usage::ALL.into_iter().filter(move |usage| match usage {
            Usage::Raw | Usage::Training => can_decode || can_classify || can_pool,
            Usage::Translation | Usage::Scoring => can_decode,
            Usage::Embedding | Usage::Similarity => can_pool,
            Usage::Classification => can_classify,
        })
    }
}

/// The opened files of one model.
pub struct Checkpoint {
    /// The model's type.
    pub model_type: ModelType,
    /// The usage that it is opened for. For [`Usage::Raw`] and [`Usage::Training`], this is the usage whose graph is
    /// built.
    pub usage: Usage,
    /// Its directory or zip archive.
    pub package: Package,
    /// Its settings, with the description's options.
    pub settings: Settings,
    /// Its weights. Parts load them through the [`Builder`], and inspect this field only to detect variants.
    pub weights: Weights,
    /// Whether training initializes the weights that the file lacks.
    pub is_new: bool,
}

impl Checkpoint {
    /// Whether the file has this weight.
    pub fn has(&self, name: &Name) -> bool {
        self.weights.contains(&self.resolve_name(name))
    }

    /// Returns the row count of the tensor `name` in the file.
    pub fn rows(&self, name: &Name) -> Result<usize> {
        let stored_name = self.resolve_name(name);
        let row_count = self.weights.get(&stored_name)?.shape().first().copied().filter(|&row_count| row_count > 0);
        row_count.ok_or_else(|| Error::invalid(self.weights.path(), format!("tensor {stored_name:?} has no rows")))
    }

    /// Like [`Self::rows`], but returns `declared` for a tensor that is not in the file yet, unless `declared` is 0.
    pub fn get_row_count_or(&self, name: &Name, declared: usize) -> Result<usize> {
        if declared == 0 || self.has(name) { self.rows(name) } else { Ok(declared) }
    }

    /// Returns the name of the tensor that stores the weight `name`.
    pub(crate) fn resolve_name(&self, name: &Name) -> String {
        self.model_type.storage.resolve_name(name, &self.weights)
    }
}

/// The vocabulary sizes of a graph's sources and target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VocabSizes {
    /// One for each input that holds token ids, apart from the target.
    pub sources: Vec<usize>,
    /// Set if the graph has a decoder.
    pub target: Option<usize>,
}

/// The vocabularies and runtime settings that connect a graph to text.
#[derive(Default)]
pub struct TextConfig {
    /// One for each of [`VocabSizes::sources`].
    pub sources: Vec<Vocabulary>,
    /// Set if the graph has a decoder.
    pub target: Option<Vocabulary>,
    /// The settings that are not in the graph.
    pub spec: Spec,
}
