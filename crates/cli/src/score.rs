use tolka::{ScoreOptions, Scorer};

use crate::input::InputArguments;
use crate::runtime::RuntimeArguments;
use crate::search::OutputArguments;

/// Print the log-probability of each target, given the source before its tab. A language model takes no source.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  printf 'Thank you.\\tDanke.\\n' | tolka score -m google-t5/t5-small --to de")]
pub struct ScoreCommand {
    #[command(flatten)]
    input: InputArguments,
    /// A Hugging Face name, a directory, a bundle, an OPUS-MT zip, an .argosmodel or a Marian model
    #[arg(short, long)]
    model: String,
    /// The source language, such as en [default: the model's]
    #[arg(long, value_name = "LANGUAGE")]
    from: Option<String>,
    /// The target language, such as de [default: the model's]
    #[arg(long, value_name = "LANGUAGE")]
    to: Option<String>,
    /// Divide each score by its number of tokens
    #[arg(long, conflicts_with = "json")]
    normalize: bool,
    /// Truncate a source or target that exceeds the model's maximum length instead of failing
    #[arg(long)]
    truncate: bool,
    #[command(flatten)]
    details: OutputArguments,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

impl ScoreCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let Self { input, model, from, to, normalize, truncate, details, runtime } = self;
        input.check_files()?;
        let (word_scores, alignment) = (details.word_scores, details.alignment.is_some());
        let options = ScoreOptions { from, to, truncate: truncate.then_some(usize::MAX), word_scores, alignment };
        let scorer = runtime.configure(Scorer::builder(model)).with(options).build()?;
        input.process_lines(
            |input| scorer.score_lines(input),
            |out, result, _| {
                if details.json {
                    return writeln!(out, "{}", serde_json::to_string(&result)?);
                }
                write!(out, "{:.6}", result.score / if normalize { result.tokens as f32 } else { 1.0 })?;
                details.finish_line(out, &result.word_scores, result.alignment.as_ref())
            },
        )
    }
}
