//! The training loop. All randomness derives from the seed and the counters, so a resumed run is bit-identical.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tolka_graph::Tensor;

use crate::checkpoint::TrainingCheckpoint;
use crate::config::CheckpointingConfig;
use crate::corpus::{BatchIterator, Dataset, Example, NEVER_STOP, derive_rng};
use crate::counters::{Interval, TrainingCounters};
use crate::event::format_thousands;
use crate::export::{CopyPurpose, ModelExporter};
use crate::languages::save_language_pair;
use crate::optimizer::{Optimizer, UpdateParameters};
use crate::output_directory::record_saved_update;
use crate::progress::{EpochProgress, TrainingProgress};
use crate::reporter::Reporter;
use crate::resume::ResumeContext;
use crate::schedule::DecayTrigger;
use crate::setup::{PreparedTraining, has_new_classifier_head};
use crate::trainable_model::TrainableModel;
use crate::transport::run_on_rank_zero;
use crate::validation::{ValidationInput, Validator};
use crate::{Error, Event, Job, Outcome, Result, Status, Validation};

/// Training fails once this many gradients were not finite within [`NON_FINITE_WINDOW`] batches.
const MAX_NON_FINITE_GRADIENTS: usize = 3;
const NON_FINITE_WINDOW: u64 = 1000;

struct TrainingSession<'a> {
    job: &'a Job<'a>,
    model: TrainableModel,
    optimizer: Optimizer,
    validator: Option<Validator<'a>>,
    exporter: ModelExporter,
    checkpoint: TrainingCheckpoint,
    reporter: Reporter,
    progress: TrainingProgress,
    /// On rank 0, the weights of the base model, from its validation until the first checkpoint.
    base_weights: Option<Vec<(String, Tensor)>>,
    /// The time at which this run last saved or loaded a checkpoint.
    saved_at: Option<Instant>,
    start_time: Instant,
}

pub(crate) fn run_job(job: &Job<'_>) -> Result<Outcome> {
    let config = job.config;
    let PreparedTraining { exists, seed, description, source, model, training, validation } =
        PreparedTraining::new(job)?;
    let validator = validation
        .map(|dataset| Validator::new(&config.validation, dataset, &model, description.clone()))
        .transpose()?;
    let validates_base_model = config.validation.validates_base_model && !has_new_classifier_head(&model, &source);
    let saves_languages = config.model.saves_languages && model.target.is_some() && !model.sources.is_empty();
    let mut optimizer = Optimizer::new(config.optimizer.clone());
    let mut trainable_model = TrainableModel::new(job, model, &source.settings, &optimizer)?;
    let exporter = ModelExporter::new(config, &source, &description.options, &trainable_model.export_weights()?)?;

    let checkpoint = TrainingCheckpoint::for_model(&exporter.path);
    let can_resume = exists || config.checkpointing.resume.allows_missing_model;
    let is_resuming = run_on_rank_zero(job.transport, || Ok(can_resume && checkpoint.path.exists()))?;
    let mut progress = TrainingProgress::default();
    if is_resuming {
        let needs_base_weights = validates_base_model && job.is_rank_zero() && !exporter.path.exists();
        let base_weights = needs_base_weights.then(|| trainable_model.export_weights()).transpose()?;
        progress =
            checkpoint.load(&mut trainable_model, &mut optimizer, !config.checkpointing.resume.resets_optimizer)?;
        job.emit_event(Event::Resumed(progress.counters));
        let resume_context = ResumeContext {
            job,
            dataset: &training,
            model: &trainable_model,
            exporter: &exporter,
            validator: validator.as_ref(),
            base_weights: base_weights.as_deref(),
        };
        resume_context.adapt_checkpoint(&mut progress)?;
    }
    if saves_languages {
        run_on_rank_zero(job.transport, || save_language_pair(&exporter.path, source.model_type.format, &config.data))?;
    }
    if validates_base_model && !is_resuming {
        progress.is_validation_pending = validator.is_some();
        if validator.is_none() {
            job.emit_event(Event::Notice(
                "there is no validation set, so the result is not compared with the base model".into(),
            ));
        }
    }
    progress.seed = if progress.seed == 0 { seed } else { progress.seed };
    progress.corpus_statistics = training.statistics;

    let mut session = TrainingSession {
        job,
        model: trainable_model,
        optimizer,
        validator,
        exporter,
        checkpoint,
        reporter: Reporter::new(job, progress.counters)?,
        progress,
        base_weights: None,
        saved_at: is_resuming.then(Instant::now),
        start_time: Instant::now(),
    };
    drop(source);
    (job.on_start)();
    session.run_to_completion(&training)
}

impl TrainingSession<'_> {
    fn run_to_completion(&mut self, dataset: &Dataset) -> Result<Outcome> {
        let (parameter_count, initial_batch_count) =
            (self.model.layout.slots.iter().map(|slot| slot.range.len() as u64).sum(), self.progress.batch_count);
        self.job.emit_note(format!("Training started, with {} weights", format_thousands(parameter_count)));
        let interrupted = match self.run_epochs(dataset) {
            // Every batch was skipped.
            Ok(false) if self.progress.counters.updates == 0 => return Err(Error::Diverged { update: 1 }),
            Ok(interrupted) => interrupted,
            Err(Error::Interrupted) => true,
            Err(error) => {
                // After a divergence, the weights are saved only if there is no checkpoint to overwrite, and the last
                // two gradients were not both non-finite.
                let TrainingProgress { non_finite_batches, batch_count, .. } = &self.progress;
                let has_diverged = non_finite_batches.ends_with(&[batch_count.saturating_sub(1), *batch_count]);
                let should_skip_save =
                    matches!(error, Error::Diverged { .. }) && (has_diverged || self.saved_at.is_some());
                if *batch_count > initial_batch_count && !should_skip_save {
                    // If this fails too, the first error is the one to report.
                    let _ = self.save();
                }
                return Err(error);
            }
        };
        self.job.emit_note(if interrupted { "Training interrupted" } else { "Training finished" }.into());
        self.save()?;
        let outcome = Outcome::new(self.job.config, &self.progress, interrupted);
        if outcome.saved_update == 0 && !interrupted {
            let text = "no validation improved on the base model, whose weights are therefore kept; try a lower \
                learning rate or more data, with another output directory";
            self.job.emit_event(Event::Warning(text.into()));
        }
        Ok(outcome)
    }

    /// Runs the training loop, and returns whether it was interrupted.
    fn run_epochs(&mut self, dataset: &Dataset) -> Result<bool> {
        self.validate_if_due()?;
        // The processes of a distributed run must stop together, so they all-reduce the stop flag at each update
        // instead.
        let stop = if self.job.transport.ranks() == 1 { self.job.stop } else { &NEVER_STOP };
        while !self.is_finished() {
            let seed = derive_rng(&[self.progress.seed, self.progress.counters.epochs]).u64(..);
            let mut batches = dataset.iter_epoch(seed, self.progress.epoch.position, stop)?;
            while !self.is_finished() {
                let Some(examples) = batches.next_batch()? else { break };
                if self.train_step(&examples, &batches)? {
                    return Ok(true);
                }
            }
            self.report_skipped(&batches);
            if !self.is_finished() {
                self.end_epoch(dataset)?;
            }
            if dataset.statistics.is_none() {
                break;
            }
        }
        self.progress.is_validation_pending =
            self.progress.last_validated_update != Some(self.progress.counters.updates);
        self.validate_if_due().map(|()| false)
    }

    fn is_finished(&self) -> bool {
        self.job.config.limits.is_reached(self.progress.counters)
            || self.validator.as_ref().is_some_and(|validator| validator.should_stop_early(&self.progress.best_results))
    }

    /// Trains on one batch, and returns whether a stop was requested.
    fn train_step(&mut self, examples: &[Example], batches: &BatchIterator<'_>) -> Result<bool> {
        let Self { job, model: trainable_model, progress, .. } = self;
        let seed = derive_rng(&[progress.seed, u64::MAX, progress.batch_count]).u64(..);
        let (loss_sums, should_stop) =
            trainable_model.compute_gradients(examples, seed, job.transport, || job.stop.load(Ordering::Relaxed))?;
        let (norm, before) = (trainable_model.state.compute_gradient_norm()?, progress.counters);
        progress.epoch.position = batches.position();
        progress.epoch.example_count += loss_sums.example_count;
        progress.epoch.batch_count += 1;
        progress.batch_count += 1;
        if !(norm + loss_sums.loss).is_finite() {
            return self.skip_update().map(|()| should_stop);
        }

        let scale = if job.config.optimizer.normalizes_gradient { (loss_sums.label_count as f64).recip() } else { 1.0 };
        let rate = job.config.schedule.compute_rate(before, progress.schedule_state);
        trainable_model.state.apply_optimizer_step(self.optimizer.next_step(UpdateParameters {
            learning_rate: rate,
            gradient_scale: scale,
            gradient_norm: norm,
            completed_updates: before.updates,
        }))?;
        progress.record_update(loss_sums, norm);
        self.apply_rate_decay(DecayTrigger::Update)?;

        let counters = self.progress.counters;
        let (loss, completed_fraction) = (
            loss_sums.loss / loss_sums.count,
            self.job.config.limits.compute_completed_fraction(counters, batches.completed_fraction()),
        );
        let status = Status {
            epoch: counters.epochs + 1,
            update: counters.updates,
            labels: loss_sums.label_count,
            loss,
            share: completed_fraction,
        };
        let next_rate = self.job.config.schedule.compute_rate(counters, self.progress.schedule_state);
        self.reporter.report_update(self.job, status, &mut self.progress, (before, next_rate));
        self.run_periodic_tasks(before).map(|()| should_stop)
    }

    fn skip_update(&mut self) -> Result<()> {
        let TrainingProgress { non_finite_batches, batch_count, counters, .. } = &mut self.progress;
        non_finite_batches.retain(|batch_number| batch_number + NON_FINITE_WINDOW > *batch_count);
        non_finite_batches.push(*batch_count);
        let update = counters.updates + 1;
        self.job.emit_event(Event::Warning(format!(
            "the gradient of update {update} is NaN or infinite, so its batch is skipped"
        )));
        if non_finite_batches.len() < MAX_NON_FINITE_GRADIENTS { Ok(()) } else { Err(Error::Diverged { update }) }
    }

    fn report_skipped(&self, batches: &BatchIterator<'_>) {
        let (skipped, epoch) = (batches.skipped(), self.progress.counters.epochs + 1);
        for (count, cause) in [(skipped.too_long, "longer than max-length"), (skipped.empty, "with an empty side")] {
            if count > 0 {
                self.job.emit_event(Event::Warning(format!(
                    "skipped {} lines {cause} in epoch {epoch}",
                    format_thousands(count)
                )));
            }
        }
    }

    fn end_epoch(&mut self, dataset: &Dataset) -> Result<()> {
        let (before, example_count) = (self.progress.counters, self.progress.epoch.example_count);
        if example_count == 0 {
            return Err(Error::invalid(dataset.corpus.get_field_path(0), "no line is left to train on"));
        }
        self.job.emit_note(format!("Seen {} samples", format_thousands(example_count)));
        self.progress.counters.epochs += 1;
        self.progress.epoch = EpochProgress::default();
        self.apply_rate_decay(DecayTrigger::EpochEnd(self.progress.max_stall_count))?;
        self.run_periodic_tasks(before)?;
        if !self.is_finished() && dataset.statistics.is_some() {
            self.job.emit_note(format!("Starting data epoch {0} in logical epoch {0}", before.epochs + 2));
        }
        Ok(())
    }

    fn apply_rate_decay(&mut self, trigger: DecayTrigger) -> Result<()> {
        let TrainingProgress { counters, schedule_state, .. } = &mut self.progress;
        let schedule = &self.job.config.schedule;
        if schedule.apply_step_decay(trigger, *counters, schedule_state) {
            self.job.emit_note(format!(
                "Decaying learning rate to {:e}",
                schedule.compute_rate(*counters, *schedule_state) as f32
            ));
            if schedule.step_decay.resets_optimizer {
                self.model.reset_optimizer(&mut self.optimizer)?;
            }
        }
        Ok(())
    }

    /// Saves and validates, if the corresponding interval has elapsed since `before`.
    fn run_periodic_tasks(&mut self, before: TrainingCounters) -> Result<()> {
        let (counters, checkpointing) = (self.progress.counters, &self.job.config.checkpointing);
        let is_due = |intervals: &[Interval]| intervals.iter().any(|interval| interval.is_due(before, counters));
        let is_overdue = |interval: Duration| self.saved_at.unwrap_or(self.start_time).elapsed() > interval;
        let (should_save, is_overdue) =
            (is_due(&checkpointing.intervals), checkpointing.max_delay.is_some_and(is_overdue));
        self.progress.is_validation_pending = is_due(&self.job.config.validation.intervals)
            && self.progress.last_validated_update != Some(counters.updates);
        if should_save && checkpointing.keeps_copies && self.job.is_rank_zero() {
            self.exporter.save_copy(CopyPurpose::Update(counters.updates), &self.model.export_weights()?)?;
        }
        // Validation runs after saving, since it may be slow or fail. The checkpoint records that it is pending.
        if should_save || is_overdue {
            self.save()?;
        }
        self.validate_if_due()
    }

    /// Validates the current weights if a validation is pending. Before the first update, they are the base model's.
    fn validate_if_due(&mut self) -> Result<()> {
        let is_base_model = self.progress.counters.updates == 0;
        // After a batch whose update was skipped, there is nothing new to validate.
        let has_skipped_all = is_base_model && self.progress.batch_count > 0;
        if !self.progress.is_validation_pending || self.validator.is_none() || has_skipped_all {
            return Ok(());
        }
        let CheckpointingConfig { keeps_only_best, keeps_best_per_metric, .. } = self.job.config.checkpointing;
        if keeps_only_best && self.saved_at.is_none() {
            // Without a checkpoint, a restart would treat the best model as the initial one.
            self.save()?;
        }
        let Self { job, model: trainable_model, exporter, progress, validator: Some(validator), .. } = self else {
            return Ok(());
        };
        let (weights, start_time) = (trainable_model.export_weights()?, Instant::now());
        let input = ValidationInput { model: trainable_model, exporter, weights: &weights, progress };
        let bits = run_on_rank_zero(job.transport, || {
            Ok(Vec::from_iter(validator.compute_metrics(job, input)?.into_iter().map(f64::to_bits)))
        })?;
        // Nothing is written before the first update.
        let can_save = job.is_rank_zero() && !is_base_model;
        let values = Vec::from_iter(bits.into_iter().map(f64::from_bits));
        for (metric_index, best) in validator.record_values(&values, progress).into_iter().enumerate() {
            let (metric, value) = (job.config.validation.metrics[metric_index], values[metric_index]);
            if best.stalled == 0 && metric_index == 0 {
                progress.best_update = Some(progress.counters.updates);
            }
            if best.stalled == 0 && can_save && keeps_only_best && metric_index == 0 {
                exporter.save(&weights)?;
            } else if best.stalled == 0 && can_save && keeps_best_per_metric {
                exporter.save_copy(CopyPurpose::Best(metric.name), &weights)?;
            }
            let (TrainingCounters { updates: update, epochs, .. }, metric) =
                (progress.counters, metric.name.to_owned());
            // At the end of an epoch, report the completed epoch rather than the next.
            let epoch = (epochs + u64::from(progress.epoch.batch_count > 0)).max(1);
            self.reporter.report_validation(
                job,
                Validation { epoch, update, metric, value, best: best.last_best, stalled: best.stalled },
            );
        }
        let stalled = progress.best_results.get(job.config.validation.metrics[0].name).map_or(0, |best| best.stalled);
        (progress.is_validation_pending, progress.last_validated_update) = (false, Some(progress.counters.updates));
        progress.validation_statistics = validator.statistics();
        progress.max_stall_count = progress.max_stall_count.max(stalled);
        if validator.should_stop_early(&progress.best_results) {
            job.emit_event(Event::Notice("validation has stopped improving, so training ends".into()));
        }
        self.base_weights = (is_base_model && keeps_only_best && job.is_rank_zero()).then_some(weights);
        self.reporter.exclude_time(start_time.elapsed());
        self.apply_rate_decay(DecayTrigger::Stall(stalled))
    }

    /// Saves the checkpoint and then the model, so that a saved model can always be resumed. Does nothing before the
    /// first update.
    fn save(&mut self) -> Result<()> {
        if self.progress.counters.updates == 0 {
            return Ok(());
        }
        if self.job.is_rank_zero() {
            let (model, checkpoint) = (self.exporter.path.display(), self.checkpoint.path.display());
            self.job.emit_note(format!("[training] Saving training checkpoint to {model} and {checkpoint}"));
            let rate = self.job.config.schedule.compute_rate(self.progress.counters, self.progress.schedule_state);
            self.checkpoint.save(&self.model, &self.optimizer, &self.progress, rate)?;
            record_saved_update(&self.exporter.path)?;
            if let Some(weights) = self.base_weights.take() {
                self.exporter.save(&weights)?;
            } else if !self.job.config.checkpointing.keeps_only_best
                || !self.progress.has_validation_results()
                || !self.exporter.path.exists()
            {
                self.exporter.save(&self.model.export_weights()?)?;
            }
        }
        self.saved_at = Some(Instant::now());
        Ok(())
    }
}
