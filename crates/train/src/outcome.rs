//! The result of a training run.

use std::collections::BTreeMap;

use crate::progress::TrainingProgress;
use crate::{TrainConfig, TrainingCounters};

/// The result of a training run.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Outcome {
    /// The final counters, including earlier runs.
    pub clock: TrainingCounters,
    /// The update whose weights the model holds. It is an earlier one if only the best model is kept, and 0 for
    /// the base model.
    pub saved_update: u64,
    /// Whether [`Job::stop`](crate::Job::stop) ended the run, so that another run would resume it.
    pub interrupted: bool,
    /// The best value of each metric, including that of the base model.
    pub bests: Vec<(String, f64)>,
    /// The scores before and after fine-tuning, starting with the metric that selects the best model. It is empty if
    /// the base model was not validated.
    pub base_comparisons: Vec<BaseComparison>,
}

/// The validation scores of one metric before and after fine-tuning.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct BaseComparison {
    /// The metric's name, such as `chrf`.
    pub metric: String,
    /// The value of the base model.
    pub base: f64,
    /// The best value after an update, or `None` if training was interrupted before such a validation.
    pub fine_tuned: Option<f64>,
}

impl Outcome {
    pub(crate) fn new(config: &TrainConfig, progress: &TrainingProgress, interrupted: bool) -> Self {
        let TrainingProgress { counters, best_results, base_results, best_update, .. } = progress;
        let mut bests = BTreeMap::from_iter(best_results.iter().map(|(metric, best)| (metric.clone(), best.last_best)));
        let mut base_comparisons = Vec::new();
        for metric in &config.validation.metrics {
            let Some(base) = base_results.get(metric.name).map(|base| base.last_best) else { continue };
            let fine_tuned = best_results.get(metric.name).map(|best| best.last_best);
            if fine_tuned.is_none_or(|value| metric.kind.is_worse(value, base)) {
                bests.insert(metric.name.into(), base);
            }
            base_comparisons.push(BaseComparison { metric: metric.name.into(), base, fine_tuned });
        }
        let saved_update = best_update.filter(|_| config.checkpointing.keeps_only_best).unwrap_or(counters.updates);
        Self { clock: *counters, saved_update, interrupted, bests: Vec::from_iter(bests), base_comparisons }
    }
}
