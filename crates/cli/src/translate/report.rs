//! The progress bar, the messages and the summary of a job.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tolka::{Format, Translation};

use super::check_warning_count;
use super::destination::OutputState;
use crate::search::report_warnings;
use crate::{print_message, truncate_message};

const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

pub struct JobReport {
    bar: ProgressBar,
    /// Without it, the job has a single source, and an output that cannot be written is a failure.
    is_directory: bool,
    is_strict: bool,
    pending_count: usize,
    translated_count: usize,
    current_count: usize,
    kept_count: usize,
    skipped_count: usize,
    warning_count: usize,
    /// The message of each failure.
    failures: HashSet<String>,
    /// The latest failure of a job with a single source, which becomes the error of the command.
    unreported_failure: Option<anyhow::Error>,
}

impl JobReport {
    pub fn new(is_directory: bool, is_strict: bool) -> Self {
        Self {
            bar: ProgressBar::hidden(),
            is_directory,
            is_strict,
            pending_count: 0,
            translated_count: 0,
            current_count: 0,
            kept_count: 0,
            skipped_count: 0,
            warning_count: 0,
            failures: HashSet::new(),
            unreported_failure: None,
        }
    }

    /// Shows a bar for files of these `sizes`, if standard error is a terminal.
    pub fn start_progress(&mut self, sizes: impl Iterator<Item = u64> + Clone) {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg} {elapsed}");
        self.pending_count = sizes.clone().count();
        self.bar = ProgressBar::new(sizes.sum())
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        self.bar.enable_steady_tick(REDRAW_INTERVAL);
        self.show_file_count();
    }

    fn show_file_count(&self) {
        self.bar.set_message(format!("{}/{} files", self.translated_count, self.pending_count));
    }

    pub fn add_skipped(&mut self, path: &Path, reason: &str) {
        self.skipped_count += 1;
        print_message(format_args!("skipped {}: {reason}", path.display()));
    }

    /// Adds an `output` that stays as it is.
    pub fn add_kept(&mut self, output: &Path, state: OutputState) {
        let reason = match state {
            OutputState::Pending => return,
            OutputState::Current { warning_count } => {
                if self.is_strict && warning_count > 0 {
                    let output = output.display();
                    print_message(format_args!(
                        "{output}: it is up to date, with {}",
                        format_count(warning_count, "warning")
                    ));
                }
                self.current_count += 1;
                return self.count_warnings(warning_count);
            }
            OutputState::Edited => "it has been edited",
            OutputState::Conflict(reason) => reason,
        };
        let message = format!("kept {}: {reason}; --force overwrites it", output.display());
        if matches!(state, OutputState::Conflict(_)) && (self.is_strict || !self.is_directory) {
            return self.add_failure(anyhow!(message));
        }
        self.kept_count += 1;
        print_message(format_args!("{message}"));
    }

    pub fn add_failure(&mut self, error: anyhow::Error) {
        // A bad source fails in the same way for each target language.
        if !self.failures.insert(format!("{error:#}")) {
            return;
        }
        if let Some(error) = if self.is_directory { Some(error) } else { self.unreported_failure.replace(error) } {
            self.bar.suspend(|| print_message(format_args!("{}", truncate_message(format!("{error:#}")))));
        }
    }

    pub fn add_notice(&self, notice: &str) {
        self.bar.suspend(|| print_message(format_args!("{notice}")));
    }

    /// Prints the warnings of the file `name`, and returns their number.
    pub fn add_warnings(&mut self, details: &Translation, name: &str, format: Format) -> usize {
        if !details.warnings.is_empty() {
            self.bar.suspend(|| report_warnings(details, name, format));
        }
        self.count_warnings(details.warnings.len());
        details.warnings.len()
    }

    pub fn count_warnings(&mut self, warning_count: usize) {
        self.warning_count += warning_count;
    }

    pub fn complete_file(&mut self, size: u64, result: anyhow::Result<()>) {
        match result {
            Ok(()) => self.translated_count += 1,
            Err(error) => self.add_failure(error),
        }
        self.bar.inc(size);
        self.show_file_count();
    }

    /// Prints the summary, and fails if any file did.
    pub fn finish(self) -> anyhow::Result<()> {
        self.bar.finish_and_clear();
        if let Some(error) = self.unreported_failure {
            return Err(error);
        }
        let counts = [
            (self.current_count, "up to date"),
            (self.kept_count, "kept"),
            (self.skipped_count, "skipped"),
            (self.failures.len(), "failed"),
        ];
        let others: String = counts
            .iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, state)| format!(", {number} {state}"))
            .collect();
        let summary = format!("{} translated{others}", format_count(self.translated_count, "file"));
        if !self.failures.is_empty() {
            bail!(summary);
        }
        if self.is_directory || self.current_count > 0 {
            print_message(format_args!("{summary}"));
        }
        check_warning_count(self.warning_count, self.is_strict)
    }
}

/// Formats `number` with the singular or the plural of `noun`.
pub fn format_count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
