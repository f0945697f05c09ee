//! The events that training emits. Reports and validations are displayed in Marian's log format.

use std::fmt;

use serde::Serialize;

/// A training event.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", content = "value", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Event {
    /// An informational log message, such as a checkpoint save or the start of an epoch.
    Note(String),
    /// A message that every user should see, such as that a vocabulary is being built.
    Notice(String),
    /// A warning, such as a count of skipped lines.
    Warning(String),
    /// Training resumed from a checkpoint with these counters.
    Resumed(crate::TrainingCounters),
    /// Emitted after every update.
    Update(Status),
    /// Emitted at every logging interval.
    Report(Report),
    /// Emitted for each metric at every validation interval.
    Validation(Validation),
}

/// The state of training after one update.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Status {
    /// The 1-based epoch number.
    pub epoch: u64,
    /// The 1-based update number.
    pub update: u64,
    /// The number of labels in this update.
    pub labels: u64,
    /// The mean loss per label of this update.
    pub loss: f64,
    /// The completed fraction of training, if its length is known. Early stopping may end it sooner.
    pub share: Option<f64>,
}

/// Statistics of the updates since the previous report.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The status after the last of these updates.
    pub status: Status,
    /// The number of examples in the current epoch so far.
    pub examples: u64,
    /// The loss of these updates, in the form that the logging config selects.
    pub cost: f64,
    /// The duration of these updates.
    pub seconds: f64,
    /// The throughput in labels per second.
    pub speed: f64,
    /// The moving average of the gradient norm per label.
    pub gradient_norm: f64,
    /// The learning rate of the next update.
    pub rate: f64,
    /// For `ce-sum`, the denominator of the mean loss and the total label count so far.
    #[serde(skip)]
    pub(crate) label_counts: Option<(f64, u64)>,
    #[serde(skip)]
    pub(crate) shows_learning_rate: bool,
}

/// The validation result of one metric.
#[derive(Clone, Debug, Serialize)]
pub struct Validation {
    /// The 1-based epoch number.
    pub epoch: u64,
    /// The number of updates so far. It is 0 for the base model of a fine-tuning run.
    pub update: u64,
    /// The metric's name, such as `chrf`.
    pub metric: String,
    /// The metric's value.
    pub value: f64,
    /// The best value so far, including this one and that of the base model.
    pub best: f64,
    /// The number of consecutive validations without improvement.
    pub stalled: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status: Status { epoch, update, labels, .. }, cost, seconds, speed, gradient_norm, .. } = self;
        write!(f, "Ep. {epoch} : Up. {update} : Sen. {} : Cost {cost:.8}", format_thousands(self.examples))?;
        if let Some((count, total)) = self.label_counts {
            write!(
                f,
                " * {} @ {} after {}",
                format_thousands(count as u64),
                format_thousands(*labels),
                format_thousands(total)
            )?;
        }
        write!(f, " : Time {seconds:.2}s : {speed:.2} words/s : gNorm {gradient_norm:.4}")?;
        if self.shows_learning_rate {
            let rate = format!("{:.4e}", self.rate);
            let (digits, exponent) = rate.split_once('e').unwrap_or((&rate, "0"));
            write!(f, " : L.r. {digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))?;
        }
        Ok(())
    }
}

impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { epoch, update, metric, value, best, stalled } = self;
        write!(f, "[valid] Ep. {epoch} : Up. {update} : {metric} : {} : ", round_to_six_digits(*value))?;
        match stalled {
            0 => f.write_str("new best"),
            _ => write!(f, "stalled {stalled} times (last best: {})", round_to_six_digits(*best)),
        }
    }
}

fn round_to_six_digits(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}

/// Formats `number` with commas as thousands separators.
pub(crate) fn format_thousands(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", format_thousands(number / 1000), number % 1000) }
}
