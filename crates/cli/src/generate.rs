use tolka::Generator;

use crate::input::InputArguments;
use crate::runtime::RuntimeArguments;
use crate::search::SearchArguments;

/// Generate text from each line, with a language model or an encoder-decoder model such as a summarizer.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo \"The weather is\" | tolka generate -m distilbert/distilgpt2 --max-output 20")]
pub struct GenerateCommand {
    #[command(flatten)]
    input: InputArguments,
    /// A Hugging Face name, a directory, a bundle or a Marian model
    #[arg(short, long)]
    model: String,
    #[command(flatten)]
    search: SearchArguments,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

impl GenerateCommand {
    pub fn run(self) -> anyhow::Result<()> {
        self.input.check_files()?;
        let builder = self.search.configure(self.runtime.configure(Generator::builder(&self.model)));
        let generator = builder.with(self.search.to_options()).build()?;
        self.input.process_lines(
            |input| generator.generate_lines(input),
            |out, result, location| self.search.print_translation(out, &result, location),
        )
    }
}
