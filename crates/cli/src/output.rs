//! Applies the [`Output`] check to the files that a command writes.

use std::path::Path;

use anyhow::Result;
use tolka_formats::{Output, OutputKind};

/// The `--force` flag of a command that writes files.
#[derive(clap::Args, Clone, Copy)]
pub struct OverwritePolicy {
    /// Overwrite an existing file of another kind; an input or a model file is never overwritten
    #[arg(long)]
    pub force: bool,
}

impl OverwritePolicy {
    /// Fails unless a file of this `kind` may be written to `path` by a command that reads `inputs`.
    ///
    /// Pass the result to [`tolka::Builder::protect_from`], which compares it with the model's files.
    pub fn check_output(
        self,
        path: &Path,
        kind: OutputKind,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Output> {
        let output = Output::File(path.into());
        output.check_inputs(inputs)?;
        if !self.force {
            output.check_kind(kind)?;
        }
        Ok(output)
    }
}
