//! The learning rate schedule: linear warm-up, inverse square root decay, and step decay.

use serde::{Deserialize, Serialize};

use crate::config::{DecayStrategy, ScheduleConfig, StepDecayConfig};
use crate::counters::TrainingCounters;

/// An event that may trigger a step decay.
#[derive(Clone, Copy)]
pub(crate) enum DecayTrigger {
    Update,
    /// The end of an epoch, with the maximum number of consecutive stalls so far.
    EpochEnd(u64),
    /// A validation, with its number of consecutive stalls.
    Stall(u64),
}

/// The state that the learning rate depends on in addition to the counters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScheduleState {
    pub factor: f64,
    pub warmup_start: TrainingCounters,
}

impl Default for ScheduleState {
    fn default() -> Self {
        Self { factor: 1.0, warmup_start: TrainingCounters::default() }
    }
}

impl ScheduleConfig {
    /// Returns the learning rate of the next update.
    pub(crate) fn compute_rate(&self, counters: TrainingCounters, state: ScheduleState) -> f64 {
        let mut rate = self.learning_rate;
        if self.warmup.is_enabled() {
            let elapsed = self.warmup.get_counter(counters).saturating_sub(self.warmup.get_counter(state.warmup_start));
            let elapsed = if self.warms_up_in_cycles { elapsed % self.warmup.count } else { elapsed };
            rate = self.warmup_start_rate
                + (rate - self.warmup_start_rate) * (elapsed as f64 / self.warmup.count as f64).min(1.0);
        }
        if let Some((scale, start)) = self.inverse_sqrt_decay {
            let elapsed_since_start = start.get_counter(counters).saturating_sub(start.count) as f64;
            rate *= (scale.count as f64 / (scale.count as f64 + elapsed_since_start)).sqrt();
        }
        rate * state.factor
    }

    /// Applies a step decay to `state` if the strategy calls for one at `trigger`, and returns whether it did.
    pub(crate) fn apply_step_decay(
        &self,
        trigger: DecayTrigger,
        counters: TrainingCounters,
        state: &mut ScheduleState,
    ) -> bool {
        let StepDecayConfig { factor, strategy, ref start_thresholds, period, repeats_warmup, .. } = self.step_decay;
        let is_threshold_reached =
            |index: usize, count: u64| start_thresholds.get(index).is_some_and(|&start| (1..=count).contains(&start));
        let is_epoch_reached = is_threshold_reached(0, counters.epochs + 1);
        let is_due = match (strategy, trigger) {
            (DecayStrategy::Epoch, DecayTrigger::EpochEnd(_)) => is_epoch_reached,
            (DecayStrategy::EpochOrUpdates, DecayTrigger::EpochEnd(_)) => {
                is_epoch_reached || is_threshold_reached(1, counters.updates)
            }
            (DecayStrategy::EpochOrStalled, DecayTrigger::EpochEnd(stall_count)) => {
                is_epoch_reached || is_threshold_reached(1, stall_count)
            }
            (DecayStrategy::Updates, DecayTrigger::Update) => {
                is_threshold_reached(0, counters.updates)
                    && period > 0
                    && (counters.updates - start_thresholds[0]).is_multiple_of(period)
            }
            (DecayStrategy::Stalled, DecayTrigger::Stall(stall_count)) => {
                is_threshold_reached(0, stall_count) && stall_count.is_multiple_of(start_thresholds[0])
            }
            _ => false,
        };
        let should_decay = is_due && factor > 0.0;
        if should_decay {
            *state = ScheduleState {
                factor: state.factor * factor,
                warmup_start: if repeats_warmup { counters } else { state.warmup_start },
            };
        }
        should_decay
    }
}
