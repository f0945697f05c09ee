use std::path::PathBuf;
use std::sync::Arc;

use tolka::Bundle;
use tolka_formats::OutputKind;

use crate::ensemble::EnsembleArguments;
use crate::output::OverwritePolicy;
use crate::progress::DownloadBar;

/// Write a model as one portable file, which every command accepts as a model.
///
/// The bundle contains the graph, weights, vocabularies and settings. The weights keep their stored data type, so
/// precision and device are selected when it is loaded.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tolka compile google-t5/t5-small -o t5.tolka")]
pub struct CompileCommand {
    /// A Hugging Face name, a directory, a Marian model, an ONNX file or a graph in text format
    model: String,
    /// The path of the bundle to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    #[command(flatten)]
    ensemble_arguments: EnsembleArguments,
}

impl CompileCommand {
    pub fn run(self) -> anyhow::Result<()> {
        self.overwrite.check_output(&self.output, OutputKind::Bundle, [&self.model])?;
        let builder = self.ensemble_arguments.configure(Bundle::builder(self.model));
        let bundle = builder.progress(Arc::new(DownloadBar::new())).write(&self.output)?;
        let usages: Vec<_> = bundle.usages.iter().map(ToString::to_string).collect();
        crate::print_message(format_args!("wrote {} for these usages: {}", self.output.display(), usages.join(", ")));
        Ok(())
    }
}
