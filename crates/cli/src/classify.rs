use tolka::{Classification, Classifier};

use crate::input::InputArguments;
use crate::runtime::RuntimeArguments;

/// Classify each line of input, or score it with a cross-encoder. A line with a tab is a pair of texts.
///
/// Prints the best label, a tab and its score. For a model with one output, prints the score alone.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  printf 'Where is Bern?\\tBern lies in Switzerland.\\n' | \
                        tolka classify -m cross-encoder/ms-marco-MiniLM-L6-v2")]
pub struct ClassifyCommand {
    #[command(flatten)]
    input: InputArguments,
    /// A Hugging Face name, a directory, a bundle or a Marian model
    #[arg(short, long)]
    model: String,
    /// Truncate input that exceeds the model's maximum length, starting with the longer text of a pair, instead of
    /// failing
    #[arg(long)]
    truncate: bool,
    /// Print JSON Lines with the best label and its score, and every label with its score and logit
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

#[derive(serde::Serialize)]
struct ClassificationRecord<'a> {
    #[serde(flatten)]
    result: Classification,
    labels: &'a [String],
}

impl ClassifyCommand {
    pub fn run(self) -> anyhow::Result<()> {
        self.input.check_files()?;
        let classifier = self.runtime.configure(Classifier::builder(&self.model)).truncate(self.truncate).build()?;
        let labels = classifier.labels();
        self.input.process_lines(
            |input| classifier.classify_lines(input),
            |out, result, _| match result.scores.len() {
                _ if self.json => writeln!(out, "{}", serde_json::to_string(&ClassificationRecord { result, labels })?),
                1 => writeln!(out, "{}", result.score),
                _ => writeln!(out, "{}\t{}", result.label, result.score),
            },
        )
    }
}
