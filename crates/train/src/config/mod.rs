//! The configuration of a training run. Each `Default` has Marian's defaults.
//!
//! Only `options` knows the keys of Marian's training options, and only `model_settings` reads the model's table.

mod data;
pub(crate) mod model_settings;
mod optimization;
mod option_value;
mod options;
mod validation;

use std::path::PathBuf;
use std::time::Duration;

pub use data::{BatchLimit, BatchingConfig, DataConfig, FieldSource, SentencePieceConfig, ShuffleMode, SortOrder};
pub use optimization::{DecayStrategy, OptimizerConfig, ScheduleConfig, StepDecayConfig};
use tolka_models::Table;
pub use validation::{EarlyStoppingConfig, EarlyStoppingMode, LossReduction, Metric, MetricKind, ValidationConfig};

use crate::counters::Interval;

/// The default interval of checkpoints and of validation.
const DEFAULT_INTERVAL: Interval = Interval::from_updates(10_000);

/// Everything that determines a training run, other than its execution environment.
///
/// A [`Recipe`](crate::Recipe) builds one, and [`TrainConfig::apply_options`] overrides it with Marian's options.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrainConfig {
    /// The seed of initialization, shuffling and dropout. `None` uses the current time.
    pub seed: Option<u64>,
    /// The model to train.
    pub model: ModelConfig,
    /// The training corpus and its tokenization.
    pub data: DataConfig,
    /// How examples are grouped into batches.
    pub batching: BatchingConfig,
    /// How a gradient updates the weights.
    pub optimizer: OptimizerConfig,
    /// The learning rate of each update.
    pub schedule: ScheduleConfig,
    /// The limits at which training ends.
    pub limits: TrainingLimits,
    /// The validation set, its metrics and early stopping.
    pub validation: ValidationConfig,
    /// When checkpoints are saved, which models are kept, and what resuming restores.
    pub checkpointing: CheckpointingConfig,
    /// The reports of the training loss.
    pub logging: LoggingConfig,
}

/// The model to train.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    /// A Marian `.npz` or `.bin`, or a Hugging Face directory. It is trained further if it exists.
    pub path: PathBuf,
    /// The model to start from while `path` has no weights.
    pub initial_path: Option<PathBuf>,
    /// The architecture, dropout, loss and search settings for the factory, under the keys of the model's own files.
    pub settings: Table,
    /// Whether the languages of [`DataConfig`] are recorded in the directory of a translation model.
    pub saves_languages: bool,
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self { path: "model.npz".into(), initial_path: None, settings: Table::new(), saves_languages: false }
    }
}

/// Training ends when any of these limits is reached. A limit of 0 is disabled.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrainingLimits {
    /// The maximum number of passes over the corpus.
    pub max_epochs: u64,
    /// The maximum number of optimizer steps.
    pub max_updates: u64,
    /// Additional limits, in any unit.
    pub max_durations: Vec<Interval>,
}

/// When checkpoints are saved, which models are kept, and what resuming restores.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckpointingConfig {
    /// A checkpoint is saved whenever one of these intervals elapses.
    pub intervals: Vec<Interval>,
    /// The longest wall-clock time between checkpoints.
    pub max_delay: Option<Duration>,
    /// Whether each periodic save also writes a numbered copy of the model.
    pub keeps_copies: bool,
    /// Whether each metric's best model is kept in addition to the latest.
    pub keeps_best_per_metric: bool,
    /// Whether the first metric's best model is saved instead of the latest.
    pub keeps_only_best: bool,
    /// What a run restores from an earlier one.
    pub resume: ResumeConfig,
}

impl Default for CheckpointingConfig {
    fn default() -> Self {
        Self {
            intervals: vec![DEFAULT_INTERVAL],
            max_delay: None,
            keeps_copies: true,
            keeps_best_per_metric: false,
            keeps_only_best: false,
            resume: ResumeConfig::default(),
        }
    }
}

/// What a run restores from an earlier one. By default it continues exactly where that one stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResumeConfig {
    /// Whether an existing Marian model is ignored, so that training starts from scratch.
    pub ignores_model: bool,
    /// Whether a checkpoint is resumed even if its model file is missing.
    pub allows_missing_model: bool,
    /// Whether a changed corpus is an error. It applies with [`CheckpointingConfig::keeps_only_best`].
    pub requires_same_corpus: bool,
    /// Whether the saved optimizer state is discarded.
    pub resets_optimizer: bool,
    /// Whether the corpus is read from its start.
    pub resets_corpus_position: bool,
    /// Whether the best results and the stall counts are discarded.
    pub resets_best_results: bool,
    /// Whether the stall counts are discarded.
    pub resets_stall_counts: bool,
    /// Whether the learning rate warms up again.
    pub repeats_warmup: bool,
}

/// The reports of the training loss.
#[derive(Clone, Debug, PartialEq)]
pub struct LoggingConfig {
    /// The interval between reports.
    pub interval: Interval,
    /// The number of initial updates that are each reported.
    pub initial_report_count: u64,
    /// The form in which the loss is reported.
    pub loss_reduction: LossReduction,
    /// Whether a report of [`LossReduction::Sum`] includes the label counts.
    pub shows_label_counts: bool,
    /// Whether a report includes the learning rate.
    pub shows_learning_rate: bool,
    /// The directory for TensorBoard's event files.
    pub tensorboard_directory: Option<PathBuf>,
}

impl Default for LoggingConfig {
    fn default() -> Self {
        Self {
            interval: Interval::from_updates(1000),
            initial_report_count: 0,
            loss_reduction: LossReduction::Sum,
            shows_label_counts: true,
            shows_learning_rate: false,
            tensorboard_directory: None,
        }
    }
}
