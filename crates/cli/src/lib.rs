//! The `tolka` command, as a library so that other packages can ship it.

mod allocator;
mod cache;
mod classify;
mod compile;
mod completions;
mod default_models;
mod embed;
mod ensemble;
mod evaluate;
#[cfg(test)]
mod examples;
mod generate;
mod input;
mod inspect;
mod marian;
mod output;
mod progress;
mod run;
mod runtime;
mod score;
mod search;
mod serve;
mod train;
mod translate;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::Parser;
pub use marian::is_training_option;
pub use runtime::RuntimeArguments;
pub use train::{TrainCommand, TrainingProgressBar};

/// A fast engine for sequence models.
#[derive(Parser)]
#[command(name = "tolka", version)]
#[command(after_help = "Example:\n  echo \"The house is small.\" | tolka translate -m google-t5/t5-small --to de")]
enum Command {
    Translate(Box<translate::TranslateCommand>),
    Evaluate(Box<evaluate::EvaluateCommand>),
    Embed(Box<embed::EmbedCommand>),
    Classify(Box<classify::ClassifyCommand>),
    Score(Box<score::ScoreCommand>),
    Generate(Box<generate::GenerateCommand>),
    Train(Box<train::TrainCommand>),
    Run(Box<run::RunCommand>),
    Inspect(Box<inspect::InspectCommand>),
    Compile(compile::CompileCommand),
    Serve(Box<serve::ServeCommand>),
    Marian(marian::MarianCommand),
    Cache(cache::CacheCommand),
    Completions(completions::CompletionsCommand),
}

/// Runs the command line `args`, and returns the exit status: 0 for success, 1 for failure, 2 for a usage error.
///
/// Training that is interrupted by a signal returns 128 plus the signal number.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let result = match Command::try_parse_from(marian::expand_program_name(args)) {
        Ok(Command::Translate(translate)) => translate.run(),
        Ok(Command::Evaluate(evaluate)) => evaluate.run(),
        Ok(Command::Embed(embed)) => embed.run(),
        Ok(Command::Classify(classify)) => classify.run(),
        Ok(Command::Score(score)) => score.run(),
        Ok(Command::Generate(generate)) => generate.run(),
        Ok(Command::Train(train)) => train.run(),
        Ok(Command::Run(run)) => run.run(),
        Ok(Command::Inspect(inspect)) => inspect.run(),
        Ok(Command::Compile(compile)) => compile.run(),
        Ok(Command::Serve(serve)) => serve.run(),
        Ok(Command::Marian(marian)) => marian.run(),
        Ok(Command::Cache(cache)) => cache.run(),
        Ok(Command::Completions(completions)) => completions.run(),
        Err(usage_error) => {
            let _ = usage_error.print();
            return usage_error.exit_code() as u8;
        }
    };
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        // A broken pipe is not an error: a reader such as `head` has closed its input.
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => {
            print_message(format_args!("{}", truncate_message(format!("{error:#}"))));
            match error.downcast_ref::<train::process::Interrupted>() {
                Some(interrupted) => interrupted.status,
                None if error.is::<marian::UsageError>() => 2,
                None => 1,
            }
        }
        _ => 0,
    }
}

/// Removes the middle of a `message` that exceeds `MAX_BYTES`, as one that quotes a large file may.
fn truncate_message(mut message: String) -> String {
    const MAX_BYTES: usize = 8192;
    if message.len() > MAX_BYTES {
        let [start, end] =
            [MAX_BYTES / 2, message.len() - MAX_BYTES / 2].map(|index| message.floor_char_boundary(index));
        message.replace_range(start..end, " … ");
    }
    message
}

/// Writes a message to standard error. Unlike `eprintln!`, it does not panic if standard error is closed.
fn print_message(message: std::fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "tolka: {message}");
}
