//! Reports training progress to the observer and to TensorBoard.

use std::time::{Duration, Instant};

use crate::config::LossReduction;
use crate::counters::TrainingCounters;
use crate::progress::TrainingProgress;
use crate::tensorboard::EventFile;
use crate::{Event, Job, Report, Result, Status, Validation};

pub(crate) struct Reporter {
    /// The start time of the current report interval, and the label count since then.
    throughput_window: (Instant, u64),
    event_file: Option<EventFile>,
}

impl Reporter {
    pub fn new(job: &Job<'_>, counters: TrainingCounters) -> Result<Self> {
        let directory = job.config.logging.tensorboard_directory.as_deref().filter(|_| job.is_rank_zero());
        Ok(Self {
            throughput_window: (Instant::now(), 0),
            event_file: directory.map(|directory| EventFile::create(directory, counters.updates)).transpose()?,
        })
    }

    /// Reports an update. `before` has the counters before it, and `rate` is the learning rate of the next one.
    pub fn report_update(
        &mut self,
        job: &Job<'_>,
        status: Status,
        progress: &mut TrainingProgress,
        (before, rate): (TrainingCounters, f64),
    ) {
        job.emit_event(Event::Update(status));
        self.throughput_window.1 += status.labels;
        let config = &job.config.logging;
        if status.update > config.initial_report_count && !config.interval.is_due(before, progress.counters) {
            return;
        }
        let (loss_sums, (window_start, label_count)) =
            (std::mem::take(&mut progress.loss_sums), self.throughput_window);
        self.throughput_window = (Instant::now(), 0);
        let seconds = window_start.elapsed().as_secs_f64();
        // As in Marian, a sum is shown as the mean per label and the label count.
        let is_sum = config.loss_reduction == LossReduction::Sum;
        let cost = loss_sums.reduce(if is_sum { LossReduction::PerLabel } else { config.loss_reduction });
        let label_counts = (is_sum && config.shows_label_counts).then_some((loss_sums.count, progress.counters.labels));
        let (speed, gradient_norm) = (label_count as f64 / seconds, progress.gradient_norm);
        job.emit_event(Event::Report(Report {
            status,
            examples: progress.epoch.example_count,
            cost,
            seconds,
            speed,
            gradient_norm,
            rate,
            label_counts,
            shows_learning_rate: config.shows_learning_rate,
        }));
        let scalars = [
            ("train/loss", cost),
            ("train/learning_rate", rate),
            ("train/gradient_norm", gradient_norm),
            ("train/labels_per_second", speed),
        ];
        self.write_scalars(job, status.update, &scalars);
    }

    pub fn report_validation(&mut self, job: &Job<'_>, result: Validation) {
        let (tag, Validation { update, value, .. }) = (format!("valid/{}", result.metric), result.clone());
        job.emit_event(Event::Validation(result));
        self.write_scalars(job, update, &[(&tag, value)]);
    }

    /// Writes `scalars` to TensorBoard. A write error does not abort training, since a full disk may have space again
    /// by the next checkpoint.
    fn write_scalars(&mut self, job: &Job<'_>, update: u64, scalars: &[(&str, f64)]) {
        if let Some(Err(error)) = self.event_file.as_mut().map(|event_file| event_file.write_scalars(update, scalars)) {
            job.emit_event(Event::Warning(format!("{error}, so TensorBoard logging is disabled")));
            self.event_file = None;
        }
    }

    /// Excludes `duration`, which was not spent on training, from the throughput.
    pub fn exclude_time(&mut self, duration: Duration) {
        self.throughput_window.0 += duration;
    }
}
