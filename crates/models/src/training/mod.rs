//! What [`Usage::Training`](crate::Usage::Training) adds to a model: trainable weights, dropout and a loss.

mod dropout;
pub(crate) mod losses;
mod weights;

pub use dropout::DropoutSite;
pub(crate) use dropout::{DropoutRates, DropoutState};
use tolka_graph::{Graph, Tensor};
pub(crate) use weights::{TrainableWeights, format_training_key};

/// What training needs beside [`Model::graph`](crate::Model::graph).
///
/// That graph has a trainable f32 input for each of [`Model::parameters`](crate::Model::parameters), in their order,
/// under its name and in its shape in the file. It outputs the scalars `loss`, a sum over labels, and `count`.
///
/// # A new model
/// If the description names an `.npz` or `.bin` that does not exist, in a directory that does, the options alone
/// describe a Marian model. They need `type`, `vocabs` (files that exist) and `dim-vocabs` (their sizes). Its weights
/// come from `pretrained-model` where that has them, and otherwise from Marian's initializers and `seed`. A Hugging
/// Face encoder without a classifier gets a new one if the option `num_labels` is set.
///
/// # Options
/// `label-smoothing`, `data-weighting` and `guided-alignment` (only whether they are set), `guided-alignment-weight`,
/// `multi-loss-type`, `train-embedder-rank`, `embedder-rank-scale`, `transformer-depth-scaling`,
/// and each format's own dropout rates.
///
/// # Batch inputs
/// Ids are `i32` along a ragged dimension of the input's own name. Every stream has one sequence for each example.
///
/// The inputs depend on the [`Objective`]:
///
/// - `Tokens`: `source` and `source2` if the type has them, each with its EOS; `target`, which is
///   [`Decoding::start`](crate::Decoding::start) followed by all but the last label; and `labels: i32[~target]`, the
///   target with its EOS.
///   - With `data-weighting`, also `label_weights: f32[~target]`. Repeat a sentence's weight for each of its tokens.
///   - With `guided-alignment`, also `links: f32[~target, longest_source]`: 1 where a label is linked to a source
///     position, else 0. Include the link between the two EOS tokens.
/// - `Classes`: `source`, and `labels: i32[@source]`.
/// - `MaskedLm`: the inputs of `Classes`, with `source` already masked; `masked_tokens: i32[masked]`, indices into all
///   of `source`; and `masked_labels: i32[masked]`, the original ids at those indices.
/// - `Images`: `source: f32[images, 784]` and `labels: i32[images]`.
/// - `Ranking`: `source` (anchors), `source2` (positives), and `source3` and so on (negatives) if there are more than
///   two `train-sets` or `tsv-fields`.
///
/// A Hugging Face encoder with token types also takes `NAME_segments: i32[~NAME]` for each stream. A negative label is
/// excluded from both the count and the loss.
#[derive(Clone, Debug)]
pub struct Training {
    /// The training objective.
    pub objective: Objective,
    /// The initial value of each parameter, in f32.
    pub weights: Vec<Tensor>,
    /// The graph without dropout, label smoothing, data weights and guided alignment, on the same trainable inputs.
    ///
    /// For each label input it also outputs `correct:NAME`, the number of labels that have the maximum logit, and
    /// `count:NAME`.
    pub validation: Graph,
}

/// A training objective. [`Training`] lists the inputs of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objective {
    /// Next-token prediction.
    Tokens,
    /// Text classification.
    Classes,
    /// Text classification, combined with masked language modeling.
    MaskedLm,
    /// Image classification.
    Images,
    /// Contrastive training of embeddings: with `train-embedder-rank`, or for a type that can only embed.
    Ranking {
        /// The number of parallel streams, at least 2.
        stream_count: usize,
    },
}
