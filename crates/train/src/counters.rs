//! The training counters, and intervals such as `5000u`, `2Gt` and `10e` that are measured in them.

use serde::{Deserialize, Serialize};

use crate::config::TrainingLimits;

/// The numbers of completed updates, labels and epochs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainingCounters {
    /// Optimizer steps.
    pub updates: u64,
    /// Target tokens, or examples for a model without a decoder.
    pub labels: u64,
    /// Complete passes over the corpus.
    pub epochs: u64,
}

/// The counter in which an [`Interval`] is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IntervalUnit {
    /// [`TrainingCounters::updates`], with the suffix `u`.
    #[default]
    Updates,
    /// [`TrainingCounters::labels`], with the suffix `t`.
    Labels,
    /// [`TrainingCounters::epochs`], with the suffix `e`.
    Epochs,
}

/// A training duration in updates, labels or epochs. A `count` of 0 disables the option that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    /// The number of units.
    pub count: u64,
    /// The counter that measures it.
    pub unit: IntervalUnit,
}

impl Interval {
    /// Creates an interval of `count` updates.
    pub const fn from_updates(count: u64) -> Self {
        Self { count, unit: IntervalUnit::Updates }
    }

    /// Creates an interval of `count` epochs.
    pub const fn from_epochs(count: u64) -> Self {
        Self { count, unit: IntervalUnit::Epochs }
    }

    /// Parses text such as `5000u`, `2Gt` or `10e`. A number without a unit counts updates.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let units = [('u', IntervalUnit::Updates), ('t', IntervalUnit::Labels), ('e', IntervalUnit::Epochs)];
        let (number, unit) = strip_suffix_value(text, &units).unwrap_or((text, IntervalUnit::Updates));
        let (number, factor) =
            strip_suffix_value(number, &[('k', 1e3), ('M', 1e6), ('G', 1e9), ('T', 1e12)]).unwrap_or((number, 1.0));
        let count = number.parse::<f64>().ok()? * factor;
        (count >= 0.0 && count.fract() == 0.0).then_some(Self { count: count as u64, unit })
    }

    pub(crate) fn is_enabled(self) -> bool {
        self.count > 0
    }

    /// Returns the counter that corresponds to this interval's unit.
    pub(crate) fn get_counter(self, counters: TrainingCounters) -> u64 {
        match self.unit {
            IntervalUnit::Updates => counters.updates,
            IntervalUnit::Labels => counters.labels,
            IntervalUnit::Epochs => counters.epochs,
        }
    }

    /// Whether the counter crossed a multiple of this interval between `before` and `now`.
    pub(crate) fn is_due(self, before: TrainingCounters, now: TrainingCounters) -> bool {
        self.is_enabled() && self.get_counter(before) / self.count != self.get_counter(now) / self.count
    }
}

impl TrainingLimits {
    fn iter_enabled(&self) -> impl Iterator<Item = Interval> {
        let limits = [Interval::from_epochs(self.max_epochs), Interval::from_updates(self.max_updates)];
        self.max_durations.iter().copied().chain(limits).filter(|limit| limit.is_enabled())
    }

    /// Whether any limit is reached.
    pub(crate) fn is_reached(&self, counters: TrainingCounters) -> bool {
        self.iter_enabled().any(|limit| limit.get_counter(counters) >= limit.count)
    }

    /// Returns the completed fraction of training, given the completed `epoch_fraction` of the current epoch.
    pub(crate) fn compute_completed_fraction(
        &self,
        counters: TrainingCounters,
        epoch_fraction: Option<f64>,
    ) -> Option<f64> {
        let compute_fraction = |limit: Interval| {
            let partial_epoch = if limit.unit == IntervalUnit::Epochs { epoch_fraction? } else { 0.0 };
            Some(((limit.get_counter(counters) as f64 + partial_epoch) / limit.count as f64).min(1.0))
        };
        self.iter_enabled().filter_map(compute_fraction).reduce(f64::max)
    }
}

fn strip_suffix_value<'a, T: Copy>(text: &'a str, choices: &[(char, T)]) -> Option<(&'a str, T)> {
    choices.iter().find_map(|&(letter, value)| Some((text.strip_suffix(letter)?, value)))
}
