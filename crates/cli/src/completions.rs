use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Command, marian};

/// Print a shell completion script.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tolka completions fish > ~/.config/fish/completions/tolka.fish")]
pub struct CompletionsCommand {
    /// The shell to generate the script for
    shell: Shell,
}

impl CompletionsCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let mut command = Command::command().mut_subcommand("marian", |_| marian::build_clap_command());
        // The generators panic if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "tolka", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
