//! Trains tolka's models: corpora, optimizers, schedules, validation, checkpoints and data parallelism.
//!
//! A [`Job`] runs a [`TrainConfig`] and emits [`Event`]s. The config comes from a [`Recipe`], from Marian's options, or
//! from both.

mod backup;
mod base_model;
mod checkpoint;
pub mod config;
mod corpus;
mod counters;
mod error;
mod event;
mod export;
mod files;
mod inputs;
mod languages;
mod optimizer;
mod outcome;
mod output_directory;
mod progress;
mod recipe;
mod reporter;
mod resume;
mod schedule;
mod session;
mod setup;
mod tensorboard;
mod trainable_model;
mod transport;
mod validation;
mod vocabularies;

use std::sync::atomic::AtomicBool;

pub use config::TrainConfig;
pub use counters::{Interval, IntervalUnit, TrainingCounters};
pub use error::{Error, Result};
pub use event::{Event, Report, Status, Validation};
pub use outcome::{BaseComparison, Outcome};
pub use output_directory::DirectoryLock;
pub use recipe::Recipe;
use tolka_graph::ops::Precision;
use tolka_models::{Description, Factory};
use tolka_runtime::Backend;
pub use transport::{SingleProcess, Transport};

/// Translates lines with the described model.
pub type TranslateFn<'a> = dyn Fn(&Description, &[String]) -> Result<Vec<String>> + 'a;

/// One training run and its execution environment.
pub struct Job<'a> {
    /// What to train, on which data, and how.
    pub config: &'a TrainConfig,
    /// The factory that builds the model.
    pub factory: &'a Factory,
    /// The backend that runs the model.
    pub backend: &'a dyn Backend,
    /// The matmul precision. Weights and their updates are always f32.
    pub precision: Precision,
    /// The number of compute threads. Results do not depend on it.
    pub thread_count: usize,
    /// The communication between the processes of a distributed run.
    pub transport: &'a dyn Transport,
    /// The callback for validation metrics that need translations.
    pub translate: &'a TranslateFn<'a>,
    /// Receives events, on rank 0 only.
    pub observer: &'a dyn Fn(&Event),
    /// Called in every process when setup is complete. Until then `stop` is not checked, and there is no state to save.
    pub on_start: &'a dyn Fn(),
    /// When this flag is set, training saves a checkpoint after the current update and returns.
    pub stop: &'a AtomicBool,
}

impl Job<'_> {
    /// Trains until a stopping condition is met or [`Job::stop`] is set. It resumes from the model's checkpoint if
    /// there is one.
    pub fn run(&self) -> Result<Outcome> {
        session::run_job(self)
    }

    pub(crate) fn is_rank_zero(&self) -> bool {
        self.transport.rank() == 0
    }

    pub(crate) fn emit_event(&self, event: Event) {
        if self.is_rank_zero() {
            (self.observer)(&event);
        }
    }

    pub(crate) fn emit_note(&self, text: String) {
        self.emit_event(Event::Note(text));
    }
}
