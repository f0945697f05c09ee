//! Adapts the progress of a checkpoint to the resuming run, and notifies the user of the changes.

use tolka_graph::Tensor;

use crate::corpus::{Corpus, CorpusSplit, Dataset};
use crate::event::format_thousands;
use crate::export::ModelExporter;
use crate::progress::{EpochProgress, TrainingProgress};
use crate::recipe::compute_holdout_period;
use crate::trainable_model::TrainableModel;
use crate::transport::run_on_rank_zero;
use crate::validation::Validator;
use crate::{Error, Event, Job, Result};

/// The parts of the current run that may differ from the run that saved the checkpoint.
pub(crate) struct ResumeContext<'a> {
    pub job: &'a Job<'a>,
    pub dataset: &'a Dataset,
    pub model: &'a TrainableModel,
    pub exporter: &'a ModelExporter,
    pub validator: Option<&'a Validator<'a>>,
    /// The weights of the base model, if the model file is missing.
    pub base_weights: Option<&'a [(String, Tensor)]>,
}

impl ResumeContext<'_> {
    pub fn adapt_checkpoint(&self, progress: &mut TrainingProgress) -> Result<()> {
        let config = &self.job.config.checkpointing;
        let has_corpus_changed = config.keeps_only_best && self.has_corpus_changed(progress)?;
        if has_corpus_changed && config.resume.requires_same_corpus {
            let cause = "it was trained on another corpus; use another output directory, or --force to continue on \
                this corpus and keep a copy of the model";
            return Err(Error::invalid(&self.exporter.path, cause));
        }
        if run_on_rank_zero(self.job.transport, || self.restore_missing_model(progress))? {
            progress.reset_best_results();
        }
        let had_best_model = progress.has_validation_results();
        self.adapt_progress(progress);
        let loses_best_model = has_corpus_changed || had_best_model && !progress.has_validation_results();
        if config.keeps_only_best && loses_best_model {
            run_on_rank_zero(self.job.transport, || self.back_up_model())?;
        }
        Ok(())
    }

    /// Whether the training files differ from the checkpoint's, regardless of which lines are held out.
    fn has_corpus_changed(&self, progress: &TrainingProgress) -> Result<bool> {
        let Some((saved, current)) = progress.corpus_statistics.zip(self.dataset.statistics) else { return Ok(false) };
        if saved == current {
            return Ok(false);
        }
        let other_split = match self.dataset.corpus.split {
            CorpusSplit::All => CorpusSplit::AllButEvery(compute_holdout_period(current.record_count)),
            _ => CorpusSplit::All,
        };
        Ok(saved != Corpus { split: other_split, ..self.dataset.corpus.clone() }.compute_statistics()?)
    }

    /// Saves the model if it is missing, and returns whether the best weights were lost with it.
    fn restore_missing_model(&self, progress: &TrainingProgress) -> Result<bool> {
        if let Some(weights) = self.base_weights.filter(|_| progress.is_base_model_best()) {
            return self.exporter.save(weights).map(|()| false);
        }
        let is_missing = !self.exporter.path.exists();
        if is_missing {
            self.exporter.save(&self.model.export_weights()?)?;
            let path = self.exporter.path.display();
            self.job.emit_event(Event::Notice(format!("{path} was missing, and is restored from the checkpoint")));
        }
        Ok(is_missing)
    }

    fn back_up_model(&self) -> Result<()> {
        let directory = self.exporter.create_backup()?;
        self.job.emit_event(Event::Notice(format!("the best model so far is kept in {}", directory.display())));
        Ok(())
    }

    fn adapt_progress(&self, progress: &mut TrainingProgress) {
        let config = self.job.config.checkpointing.resume;
        self.adapt_position(progress);
        if config.resets_best_results {
            progress.reset_best_results();
        }
        if config.resets_stall_counts {
            progress.best_results.values_mut().for_each(|best| best.stalled = 0);
        }
        if config.repeats_warmup {
            progress.schedule_state.warmup_start = progress.counters;
        }
        if self.job.config.limits.is_reached(progress.counters) {
            self.emit_warning("nothing is left to train; allow more epochs or updates to continue");
            return;
        }
        self.adapt_best_results(progress);
        if self.validator.is_some_and(|validator| validator.should_stop_early(&progress.best_results)) {
            self.emit_warning("nothing is left to train, since validation had stopped improving");
        }
    }

    fn adapt_position(&self, progress: &mut TrainingProgress) {
        let (has_changed, record_offset) =
            (progress.corpus_statistics != self.dataset.statistics, progress.epoch.position.record_offset);
        if self.job.config.checkpointing.resume.resets_corpus_position {
            progress.epoch = EpochProgress::default();
        } else if has_changed {
            // A Marian checkpoint has no corpus statistics.
            if progress.corpus_statistics.is_some() || progress.epoch.batch_count > 0 {
                self.emit_warning("the corpus has changed since the checkpoint, so it is read from its start");
            }
            progress.epoch = EpochProgress::default();
        } else if self.dataset.statistics.is_none() && record_offset > 0 {
            let lines = format_thousands(record_offset);
            self.emit_warning(&format!(
                "skipping the {lines} lines already read from the pipe; no-restore-corpus reads them"
            ));
        }
    }

    /// Handles a changed validation set. If only the best model is kept, the old results are reset, since incomparable
    /// results could prevent it from ever being replaced.
    fn adapt_best_results(&self, progress: &mut TrainingProgress) {
        let validation_statistics = self.validator.and_then(Validator::statistics);
        let has_changed = validation_statistics.is_none()
            || progress.validation_statistics.is_some() && progress.validation_statistics != validation_statistics;
        if !progress.has_validation_results() || !has_changed {
            return;
        }
        if self.job.config.checkpointing.keeps_only_best {
            self.emit_warning("the validation set has changed, so the results on the old one are discarded");
            progress.reset_best_results();
        } else if validation_statistics.is_some() {
            self.emit_warning("the validation set has changed; valid-reset-all discards the results on the old one");
        }
    }

    fn emit_warning(&self, text: &str) {
        self.job.emit_event(Event::Warning(text.into()));
    }
}
