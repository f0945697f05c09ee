//! The configuration of validation, its metrics and early stopping.

use std::path::PathBuf;

use super::DEFAULT_INTERVAL;
use crate::counters::Interval;

/// The validation set, its metrics and early stopping.
#[derive(Clone, Debug, PartialEq)]
pub struct ValidationConfig {
    /// One file for each stream, or one TSV file.
    pub files: Vec<PathBuf>,
    /// Holds every n-th line out of training, for n above 1. Those lines are the validation set if `files` is empty.
    pub holdout_period: Option<u64>,
    /// The model is validated whenever one of these intervals elapses.
    pub intervals: Vec<Interval>,
    /// Whether the base model is validated before the first update, so that a worse model is never the best. A model
    /// with a new classifier head is not.
    pub validates_base_model: bool,
    /// At least one metric. The first determines the best model.
    pub metrics: Vec<Metric>,
    /// The number of examples in a batch. It must be at least 1.
    pub batch_size: usize,
    /// The token count to which longer texts are truncated. It must be at least 1.
    pub max_length: usize,
    /// The shell command that prints a score.
    pub script: Option<String>,
    /// The leading arguments of `script`.
    pub script_arguments: Vec<String>,
    /// The path for translations, with `{E}`, `{U}`, `{B}` and `{T}` for the epoch, update, batch and label count.
    pub output_pattern: Option<String>,
    /// When training ends for lack of improvement.
    pub early_stopping: EarlyStoppingConfig,
}

impl Default for ValidationConfig {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            holdout_period: None,
            intervals: vec![DEFAULT_INTERVAL],
            validates_base_model: false,
            metrics: vec![Metric::CROSS_ENTROPY],
            batch_size: 32,
            max_length: 1000,
            script: None,
            script_arguments: Vec::new(),
            output_pattern: None,
            early_stopping: EarlyStoppingConfig::default(),
        }
    }
}

/// When training ends for lack of improvement. A validation that does not improve a metric is a stall.
#[derive(Clone, Debug, PartialEq)]
pub struct EarlyStoppingConfig {
    /// The number of consecutive stalls that ends training. 0 disables early stopping.
    pub max_stall_count: u64,
    /// The metrics that must stall.
    pub mode: EarlyStoppingMode,
    /// The change of each metric that an improvement must exceed. The last also applies to the remaining metrics.
    pub min_improvements: Vec<f64>,
}

impl Default for EarlyStoppingConfig {
    fn default() -> Self {
        Self { max_stall_count: 10, mode: EarlyStoppingMode::First, min_improvements: vec![0.0] }
    }
}

/// The metrics that must stall for training to stop early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EarlyStoppingMode {
    /// The first metric.
    First,
    /// Every metric.
    All,
    /// At least one metric.
    Any,
}

/// A validation metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    /// The name in logs, checkpoints and file names. As in Marian, some kinds have several names.
    pub name: &'static str,
    /// What it measures.
    pub kind: MetricKind,
}

impl Metric {
    /// The cross-entropy per example.
    pub const CROSS_ENTROPY: Self = Self { name: "cross-entropy", kind: MetricKind::Loss(LossReduction::PerExample) };
    /// The cross-entropy per label.
    pub const CROSS_ENTROPY_PER_LABEL: Self =
        Self { name: "ce-mean-words", kind: MetricKind::Loss(LossReduction::PerLabel) };
    /// The accuracy on the labels.
    pub const ACCURACY: Self = Self { name: "accuracy", kind: MetricKind::Accuracy };
    /// BLEU.
    pub const BLEU: Self = Self { name: "bleu", kind: MetricKind::Bleu };
    /// chrF.
    pub const CHRF: Self = Self { name: "chrf", kind: MetricKind::Chrf };

    /// Every metric.
    pub const ALL: [Self; 14] = [
        Self { name: "ce-sum", kind: MetricKind::Loss(LossReduction::Sum) },
        Self::CROSS_ENTROPY,
        Self { name: "ce-mean", ..Self::CROSS_ENTROPY },
        Self::CROSS_ENTROPY_PER_LABEL,
        Self { name: "perplexity", kind: MetricKind::Loss(LossReduction::Perplexity) },
        Self::ACCURACY,
        Self { name: "bert-sentence-accuracy", ..Self::ACCURACY },
        Self { name: "bert-lm-accuracy", kind: MetricKind::MaskedTokenAccuracy },
        Self::BLEU,
        Self { name: "bleu-detok", ..Self::BLEU },
        Self { name: "bleu-segmented", kind: MetricKind::SegmentedBleu },
        Self::CHRF,
        Self { name: "translation", kind: MetricKind::TranslationScript },
        Self { name: "valid-script", kind: MetricKind::ModelScript },
    ];
}

/// What a metric measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricKind {
    /// The loss. Lower values are better, unlike those of the other kinds.
    Loss(LossReduction),
    /// The accuracy on the labels.
    Accuracy,
    /// The accuracy on BERT's masked tokens.
    MaskedTokenAccuracy,
    /// BLEU on text, with sacreBLEU's defaults.
    Bleu,
    /// BLEU on the token ids of the target vocabulary.
    SegmentedBleu,
    /// chrF, with sacreBLEU's defaults.
    Chrf,
    /// The score that the script prints for the file of translations.
    TranslationScript,
    /// The score that the script prints for the saved model.
    ModelScript,
}

/// How summed losses are reduced to the reported value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LossReduction {
    /// The sum.
    Sum,
    /// The mean per example.
    PerExample,
    /// The mean per label.
    PerLabel,
    /// The exponential of the mean per label.
    Perplexity,
}
