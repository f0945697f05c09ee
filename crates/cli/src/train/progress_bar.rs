use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use tolka_train::{Event, Status, Validation};

use crate::print_message;

const BAR_LENGTH: u64 = 10_000;
/// The weight of the latest update in the displayed exponential moving average of the loss.
const LOSS_SMOOTHING: f64 = 0.05;

/// Shows training progress on standard error: as a bar on a terminal, else as one line per report.
pub struct TrainingProgressBar {
    bar: ProgressBar,
    statistics: Mutex<Option<RunStatistics>>,
}

/// Statistics since the first update of this run.
struct RunStatistics {
    start: Instant,
    initial_fraction: f64,
    label_count: u64,
    smoothed_loss: f64,
}

impl Default for TrainingProgressBar {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}").expect("the template is valid");
        Self { bar: ProgressBar::new(BAR_LENGTH).with_style(style), statistics: Mutex::default() }
    }
}

impl TrainingProgressBar {
    /// Displays `event`. Notes are ignored.
    pub fn show_event(&self, event: &Event) {
        let line = match event {
            Event::Update(status) => {
                self.bar.set_message(self.format_status(status));
                return self.bar.set_position((status.share.unwrap_or(0.0) * BAR_LENGTH as f64) as u64);
            }
            Event::Report(_) if !io::stderr().is_terminal() => self.bar.message(),
            Event::Validation(Validation { update: 0, metric, value, .. }) => {
                format!("validation of the base model: {metric} {value:.3}")
            }
            Event::Validation(Validation { update, metric, value, stalled, .. }) => {
                let suffix = if *stalled == 0 { ", the best so far" } else { "" };
                format!("validation after update {update}: {metric} {value:.3}{suffix}")
            }
            Event::Resumed(counters) => format!("resuming from update {}", counters.updates),
            Event::Notice(text) | Event::Warning(text) => text.clone(),
            _ => return,
        };
        self.bar.suspend(|| print_message(format_args!("{line}")));
    }

    /// Removes the bar from the terminal.
    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    fn format_status(&self, &Status { epoch, update, labels, loss, share: fraction }: &Status) -> String {
        let mut statistics = self.statistics.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(statistics) = &mut *statistics else {
            *statistics = Some(RunStatistics {
                start: Instant::now(),
                initial_fraction: fraction.unwrap_or(0.0),
                label_count: 0,
                smoothed_loss: loss,
            });
            return format!("epoch {epoch}, update {update}, loss {loss:.3}");
        };
        statistics.label_count += labels;
        statistics.smoothed_loss += LOSS_SMOOTHING * (loss - statistics.smoothed_loss);
        let seconds = statistics.start.elapsed().as_secs_f64();
        let remaining = fraction.and_then(|fraction| {
            Duration::try_from_secs_f64(seconds * (1.0 - fraction) / (fraction - statistics.initial_fraction)).ok()
        });
        let remaining =
            remaining.map(|remaining| format!(", at most {} left", HumanDuration(remaining))).unwrap_or_default();
        format!(
            "epoch {epoch}, update {update}, loss {:.3}, {:.0} labels/s{remaining}",
            statistics.smoothed_loss,
            statistics.label_count as f64 / seconds
        )
    }
}
