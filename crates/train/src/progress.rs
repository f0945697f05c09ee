//! The training state other than the weights and the optimizer arrays.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::LossReduction;
use crate::corpus::{CorpusStatistics, EpochPosition};
use crate::counters::TrainingCounters;
use crate::schedule::ScheduleState;

/// The approximate number of updates over which the gradient norm is averaged.
const GRADIENT_NORM_WINDOW: u64 = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TrainingProgress {
    pub seed: u64,
    #[serde(rename = "clock")]
    pub counters: TrainingCounters,
    #[serde(rename = "phase")]
    pub schedule_state: ScheduleState,
    /// The statistics of the corpus that `epoch` refers to, or `None` for a pipe.
    #[serde(rename = "corpus")]
    pub corpus_statistics: Option<CorpusStatistics>,
    pub epoch: EpochProgress,
    /// The best result of each metric after an update, by name. Early stopping depends only on these.
    #[serde(rename = "bests")]
    pub best_results: BTreeMap<String, BestResult>,
    /// The base model's result for each metric, and the number of validations that were worse than it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub base_results: BTreeMap<String, BestResult>,
    /// The statistics of the validation set on which `best_results` were measured.
    #[serde(default)]
    #[serde(rename = "validation")]
    pub validation_statistics: Option<CorpusStatistics>,
    /// The update with the best value of the first metric, or 0 for the base model.
    #[serde(default)]
    pub best_update: Option<u64>,
    /// The maximum number of consecutive stalls of the first metric so far.
    #[serde(rename = "most_stalls")]
    pub max_stall_count: u64,
    /// The update after which the last validation ran.
    #[serde(rename = "validated")]
    pub last_validated_update: Option<u64>,
    /// Whether a validation is due and has not completed.
    #[serde(rename = "must_validate")]
    pub is_validation_pending: bool,
    /// The number of batches so far, including those whose update was skipped.
    #[serde(rename = "batches")]
    pub batch_count: u64,
    /// The 1-based numbers of the recent batches whose gradient was not finite.
    #[serde(rename = "faults")]
    pub non_finite_batches: Vec<u64>,
    /// The sums since the last report.
    #[serde(rename = "costs")]
    pub loss_sums: LossSums,
    /// The moving average of the gradient norm per label.
    pub gradient_norm: f64,
}

/// The progress of the current epoch.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EpochProgress {
    pub position: EpochPosition,
    #[serde(rename = "examples")]
    pub example_count: u64,
    #[serde(rename = "batches")]
    pub batch_count: u64,
}

/// A metric's best value, and the number of consecutive validations that have not improved on it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct BestResult {
    pub last_best: f64,
    pub stalled: u64,
}

/// The loss and counts, summed over batches.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LossSums {
    /// The summed loss.
    pub loss: f64,
    /// The number of terms in `loss`. For plain cross-entropy, that is the label count.
    pub count: f64,
    /// The number of corpus lines.
    #[serde(rename = "examples")]
    pub example_count: u64,
    /// The number of target tokens, or of examples for a model without a decoder.
    #[serde(rename = "labels")]
    pub label_count: u64,
}

impl LossSums {
    pub fn reduce(self, reduction: LossReduction) -> f64 {
        match reduction {
            LossReduction::Sum => self.loss,
            LossReduction::PerExample => self.loss / self.example_count as f64,
            LossReduction::PerLabel => self.loss / self.count,
            LossReduction::Perplexity => (self.loss / self.count).exp(),
        }
    }
}

impl std::ops::AddAssign for LossSums {
    fn add_assign(&mut self, other: Self) {
        self.loss += other.loss;
        self.count += other.count;
        self.example_count += other.example_count;
        self.label_count += other.label_count;
    }
}

impl TrainingProgress {
    /// Whether any model was validated, including the base model.
    pub fn has_validation_results(&self) -> bool {
        !self.best_results.is_empty() || !self.base_results.is_empty()
    }

    /// Whether no validated update has reached the base model's value of the first metric.
    pub fn is_base_model_best(&self) -> bool {
        self.best_update == Some(0)
    }

    pub fn reset_best_results(&mut self) {
        self.best_results.clear();
        self.base_results.clear();
        self.best_update = None;
    }

    /// Records an update whose gradient norm was `norm`.
    pub fn record_update(&mut self, loss_sums: LossSums, norm: f64) {
        self.counters.updates += 1;
        self.counters.labels += loss_sums.label_count;
        self.loss_sums += loss_sums;
        let smoothing = 2.0 / (self.counters.updates.min(GRADIENT_NORM_WINDOW) + 1) as f64;
        self.gradient_norm += smoothing * (norm / loss_sums.label_count as f64 - self.gradient_norm);
    }
}
