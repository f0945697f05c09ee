//! `tolka train`, and what `tolka marian train` shares with it.

pub mod process;
mod progress_bar;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tolka::{Encoding, Trainer, TrainerBuilder};
use tolka_train::{BaseComparison, Outcome};

pub use self::progress_bar::TrainingProgressBar;
use crate::runtime::{RuntimeArguments, create_range_parser};

/// Train a translation model, or fine-tune a model. The same command resumes after an interruption.
#[derive(clap::Args, Default, Serialize, Deserialize)]
#[serde(default)]
#[command(after_help = "Examples:\n  tolka train train.en train.de -o en-de\n  \
    tolka train pairs.tsv -m google-t5/t5-small --from en --to de -o t5-tuned")]
pub struct TrainCommand {
    /// Parallel files, or one TSV file: sources, then targets or labels; .gz is decompressed
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The output directory, which can then be opened as a model
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The model to fine-tune [default: a new transformer, sized for the corpus]
    #[arg(short, long)]
    model: Option<String>,
    /// Validation files, in the format of the training files [default: held-out training lines]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    valid: Vec<PathBuf>,
    /// The encoding of files without a byte order mark, such as windows-1252, gbk or utf-16le [default: utf-8]
    #[arg(long, value_name = "LABEL")]
    encoding: Option<Encoding>,
    /// The source language; it is saved with the model
    #[arg(long, value_name = "LANGUAGE")]
    from: Option<String>,
    /// The target language; it is saved with the model
    #[arg(long, value_name = "LANGUAGE")]
    to: Option<String>,
    /// Train an encoder to give the texts of a line similar embeddings, instead of training a classifier
    #[arg(long, requires = "model")]
    embed: bool,
    /// The maximum number of epochs [default: 10 to 20, or 3 for fine-tuning]
    #[arg(long, value_name = "N", value_parser = create_range_parser(1 << 30))]
    epochs: Option<usize>,
    /// The maximum number of updates
    #[arg(long, value_name = "N", value_parser = create_range_parser(1 << 30))]
    updates: Option<usize>,
    /// The peak learning rate [default: depends on the model]
    #[arg(long, value_name = "RATE", value_parser = parse_learning_rate)]
    learning_rate: Option<f64>,
    /// The maximum length; longer lines are skipped, or truncated for an encoder [default: 256]
    #[arg(long, value_name = "TOKENS", value_parser = create_range_parser(1 << 20))]
    max_length: Option<usize>,
    /// The random seed [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Resume on a changed corpus, or replace a training run that cannot be resumed; the old model is kept in
    /// DIR/previous-N
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    #[serde(skip)]
    runtime: RuntimeArguments,
}

#[derive(Debug, thiserror::Error)]
#[error("expected a number such as 0.0001")]
struct InvalidLearningRate;

fn parse_learning_rate(text: &str) -> Result<f64, InvalidLearningRate> {
    text.parse().ok().filter(|rate| (0.0..=1e6).contains(rate)).ok_or(InvalidLearningRate)
}

impl TrainCommand {
    /// Creates a trainer builder from all flags except the runtime arguments.
    pub fn into_builder(self) -> TrainerBuilder {
        let builder = Trainer::builder(&self.output)
            .files(self.files)
            .validation(self.valid)
            .encoding(self.encoding)
            .fine_tune(self.model)
            .embeds(self.embed)
            .force(self.force)
            .option("from", self.from)
            .option("to", self.to)
            .option("after-epochs", self.epochs)
            .option("after-batches", self.updates)
            .option("learn-rate", self.learning_rate)
            .option("max-length", self.max_length)
            .option("seed", self.seed);
        if self.updates.is_some() && self.epochs.is_none() { builder.epochs(0) } else { builder }
    }

    pub(crate) fn run(mut self) -> Result<()> {
        let (output, runtime, progress_bar) =
            (self.output.clone(), std::mem::take(&mut self.runtime), Arc::new(TrainingProgressBar::default()));
        let observer_bar = progress_bar.clone();
        let builder = runtime.configure(self.into_builder()).observer(move |event| observer_bar.show_event(event));
        let result = process::train(builder, &process::STOP_SIGNALS);
        progress_bar.clear();
        if let Some(outcome) = result? {
            crate::print_message(format_args!("{} holds {}", output.display(), describe_saved_model(&outcome)));
        }
        Ok(())
    }
}

fn describe_saved_model(Outcome { clock: counters, saved_update, base_comparisons, .. }: &Outcome) -> String {
    let model = match *saved_update {
        0 => "the weights of the base model, since fine-tuning did not improve on it".into(),
        update if update < counters.updates => {
            format!("the model after update {update}, the best of {}", counters.updates)
        }
        update => format!("the model after update {update}"),
    };
    match base_comparisons.first() {
        Some(BaseComparison { metric, base, fine_tuned: Some(value) }) => {
            format!("{model} ({metric} {base:.3} for the base model, {value:.3} after fine-tuning)")
        }
        _ => model,
    }
}
