use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Shows downloads on standard error: as a bar on a terminal, else as a line for each file.
pub struct DownloadBar(ProgressBar);

impl DownloadBar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
        Self(
            ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
                .with_style(style.expect("the template is valid")),
        )
    }
}

impl tolka::Progress for DownloadBar {
    fn start(&self, file: &str, total: Option<u64>) {
        if !io::stderr().is_terminal() {
            return crate::print_message(format_args!("downloading {file}"));
        }
        self.0.reset();
        self.0.set_length(total.unwrap_or(0));
        self.0.set_message(file.to_owned());
        self.0.set_draw_target(ProgressDrawTarget::stderr());
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn finish(&self) {
        self.0.finish_and_clear();
    }

    fn report_retry(&self, cause: &str, delay: Duration) {
        self.0.suspend(|| crate::print_message(format_args!("{cause}; retrying in {} s", delay.as_secs())));
    }
}
