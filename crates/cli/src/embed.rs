use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tolka::{Embedder, Embedding, NpyWriter};
use tolka_formats::OutputKind;

use crate::input::InputArguments;
use crate::output::OverwritePolicy;
use crate::runtime::RuntimeArguments;

/// Compute an embedding vector for each line of input.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tolka embed -m sentence-transformers/all-MiniLM-L6-v2 -o vectors.npy lines.txt")]
pub struct EmbedCommand {
    #[command(flatten)]
    input: InputArguments,
    /// A Hugging Face name, a directory, a bundle or a Marian model
    #[arg(short, long)]
    model: String,
    /// Write a NumPy matrix of f32, with a row for each line, instead of printing numbers
    #[arg(short, long, value_name = "FILE.npy", conflicts_with_all = ["json", "similarity"])]
    output: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// Truncate input to the model's maximum length, as sentence-transformers does, instead of embedding it in windows
    #[arg(long)]
    truncate: bool,
    /// Prepend this text to each line, such as "query: " [default: the model's default prompt]
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Prepend the model's prompt with this name to each line
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    prompt_name: Option<String>,
    /// Read tab-separated pairs of texts, and print the similarity of each pair
    #[arg(long)]
    similarity: bool,
    /// Print JSON Lines with the vector, the token count and whether the text was truncated
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

impl EmbedCommand {
    pub fn run(self) -> anyhow::Result<()> {
        self.input.check_files()?;
        let check_output = |path| self.overwrite.check_output(path, OutputKind::Npy, self.input.paths());
        let output = self.output.as_deref().map(check_output).transpose()?;
        let builder =
            self.runtime.configure(Embedder::builder(&self.model)).protect_from(output).truncate(self.truncate);
        let embedder = builder.prompt(self.prompt.as_deref()).prompt_name(self.prompt_name.as_deref()).build()?;
        if let Some(path) = &self.output {
            return self.write_npy_file(&embedder, path);
        }
        if self.similarity {
            return self.input.process_lines(
                |input| embedder.compare_lines(input),
                |out, similarity, _| match self.json {
                    true => writeln!(out, "{{\"similarity\":{similarity}}}"),
                    false => writeln!(out, "{similarity}"),
                },
            );
        }
        self.input.process_lines(
            |input| embedder.embed_lines(input),
            |out, embedding, _| self.print_embedding(out, &embedding),
        )
    }

    fn print_embedding(&self, out: &mut dyn Write, embedding: &Embedding) -> io::Result<()> {
        if self.json {
            return writeln!(out, "{}", serde_json::to_string(embedding)?);
        }
        // serde_json prints the shortest exact digits several times faster than `Display` does.
        let list = serde_json::to_string(&embedding.vector)?;
        writeln!(out, "{}", list.trim_matches(['[', ']']).replace(',', " "))
    }

    /// Writes all embeddings to `path` atomically, so a failed run leaves no partial file.
    fn write_npy_file(&self, embedder: &Embedder, path: &Path) -> anyhow::Result<()> {
        let mut matrix = NpyWriter::create(path, embedder.width())?;
        self.input
            .process_lines(|input| embedder.embed_lines(input), |_, embedding, _| matrix.push(&embedding.vector))?;
        Ok(matrix.finish()?)
    }
}
