//! Marian's command line, implemented on tolka's API.
//!
//! [`table`] declares the options, [`arguments`] and [`config`] parse them, and each command has its own module.

mod arguments;
mod config;
mod convert;
mod corpus;
mod decode;
mod describe;
mod embed;
mod flag;
mod format;
mod model;
mod outputs;
mod score;
mod server;
mod streams;
mod table;
mod train;
mod training_table;
mod vocab;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;

use self::config::Config;
pub use self::describe::build_clap_command;
use self::flag::{Flag, FlagGroup, FlagRole};
use self::table::*;
use self::training_table::*;

/// Run Marian's commands, with its flags, config files and output.
#[derive(clap::Args)]
#[command(disable_help_flag = true, override_help = describe::format_overview())]
pub struct MarianCommand {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

/// One of Marian's commands.
struct Subcommand {
    name: &'static str,
    /// The name of Marian's standalone executable for this command.
    program: &'static str,
    about: &'static str,
    /// The example arguments in its help text.
    example: &'static str,
    groups: &'static [FlagGroup],
    run: fn(&Config) -> Result<()>,
}

static COMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "train",
        program: "marian-train",
        about: "Train a model, or resume from its checkpoint",
        example: "--task transformer-base -m model.npz -t train.en train.de -v vocab.spm vocab.spm",
        groups: &[
            CORPUS,
            TRAINING,
            DATA,
            ENCODING,
            LOSSES,
            OPTIMIZER,
            VALIDATION,
            LOGGING,
            GENERAL,
            RUNTIME,
            OVERWRITING,
            TRAINING_EXTENSIONS,
            MODEL,
            TRAINING_IGNORED,
            OTHER_TRAINING_IGNORED,
            TRAINING_UNSUPPORTED,
            UNSUPPORTED,
        ],
        run: train::run,
    },
    Subcommand {
        name: "decode",
        program: "marian-decoder",
        about: "Translate each line",
        example: "-c model.npz.decoder.yml -b 6 < test.en > test.de",
        groups: &[
            DECODING,
            DETAILS,
            TEXT,
            ENCODING,
            GENERAL,
            GEMM,
            RUNTIME,
            OVERWRITING,
            MODEL,
            IGNORED,
            OTHER_IGNORED,
            UNSUPPORTED,
        ],
        run: decode::run,
    },
    Subcommand {
        name: "server",
        program: "marian-server",
        about: "Translate the lines of each message on a WebSocket",
        example: "-c model.npz.decoder.yml --port 8080",
        groups: &[
            SERVER,
            ACCESS,
            DECODING,
            DETAILS,
            TEXT,
            GENERAL,
            GEMM,
            RUNTIME,
            MODEL,
            IGNORED,
            OTHER_IGNORED,
            UNSUPPORTED,
        ],
        run: server::run,
    },
    Subcommand {
        name: "score",
        program: "marian-scorer",
        about: "Print the log-probability of each target",
        example: "-m model.npz -v vocab.spm vocab.spm -t test.en test.de",
        groups: &[
            CORPUS,
            SCORING,
            DETAILS,
            TEXT,
            ENCODING,
            GENERAL,
            GEMM,
            RUNTIME,
            OVERWRITING,
            MODEL,
            IGNORED,
            OTHER_IGNORED,
            UNSUPPORTED,
        ],
        run: score::run,
    },
    Subcommand {
        name: "embed",
        program: "marian-embedder",
        about: "Print a vector for each line",
        example: "-m model.npz -v vocab.spm -t test.en",
        groups: &[
            CORPUS,
            EMBEDDING,
            TEXT,
            ENCODING,
            GENERAL,
            RUNTIME,
            OVERWRITING,
            MODEL,
            IGNORED,
            OTHER_IGNORED,
            UNSUPPORTED,
        ],
        run: embed::run,
    },
    Subcommand {
        name: "vocab",
        program: "marian-vocab",
        about: "Print a YAML vocabulary of the words on standard input",
        example: "--max-size 32000 < train.en > vocab.yml",
        groups: &[VOCABULARY, ENCODING],
        run: vocab::run,
    },
    Subcommand {
        name: "convert",
        program: "marian-conv",
        about: "Convert a model or a shortlist to Marian's binary format",
        example: "-f model.npz -t model.bin -g intgemm8",
        groups: &[CONVERSION, OVERWRITING, CONVERSION_UNSUPPORTED],
        run: convert::run,
    },
];

/// An invalid command line, for which the exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

impl UsageError {
    fn for_option(option: &str, cause: impl Display) -> Self {
        Self(format!("--{option}: {cause}"))
    }
}

/// Rewrites `args` as `tolka marian COMMAND ...` if the binary is invoked through a link with one of Marian's program
/// names.
pub fn expand_program_name(args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut args: Vec<_> = args.into_iter().collect();
    let program = args.first().and_then(|path| Path::new(path).file_stem()?.to_str()).unwrap_or_default();
    let command = COMMANDS.iter().find(|command| command.program == program).map(|command| command.name);
    // Marian's main program runs `train` if its first argument is an option.
    let implies_train =
        program == "marian" && args.get(1).is_some_and(|first| first.as_encoded_bytes().starts_with(b"-"));
    let command = command.or(implies_train.then_some("train"));
    if command.is_some() || ["marian", "pymarian"].contains(&program) {
        args.splice(..1, ["tolka", "marian"].into_iter().chain(command).map(OsString::from));
    }
    args
}

/// Whether `tolka marian train` supports the option with the long name `name`.
pub fn is_training_option(name: &str) -> bool {
    Subcommand::from_name("train").is_some_and(|train| train.supported_flags().any(|flag| flag.name == name))
}

impl MarianCommand {
    pub fn run(self) -> Result<()> {
        let (has_flag, out) = (|flag: &str| self.args.iter().any(|arg| arg == flag), &mut io::stdout());
        let is_help_requested = has_flag("-h") || has_flag("--help");
        let name = self.args.first().map_or("", String::as_str);
        match Subcommand::from_name(name) {
            _ if has_flag("--version") => Ok(writeln!(out, "tolka {}", env!("CARGO_PKG_VERSION"))?),
            Some(command) if is_help_requested => Ok(describe::write_help(out, command)?),
            Some(command) => match Config::new(command, &self.args[1..])? {
                config if ["", "false"].contains(&&*config.get_string("dump-config")) => {
                    outputs::check_outputs(&config)?;
                    (command.run)(&config)
                }
                config => describe::dump_config(out, &config),
            },
            None if is_help_requested || name.is_empty() => Ok(write!(out, "{}", describe::format_overview())?),
            None => {
                let names: Vec<_> = COMMANDS.iter().map(|command| command.name).collect();
                Err(UsageError(format!("marian has no command {name:?}; it has {}", names.join(", "))).into())
            }
        }
    }
}

impl Subcommand {
    fn from_name(name: &str) -> Option<&'static Self> {
        COMMANDS.iter().find(|command| command.name == name)
    }

    fn flags(&self) -> impl Iterator<Item = &'static Flag> {
        self.groups.iter().flat_map(|group| group.flags)
    }

    fn supported_flags(&self) -> impl Iterator<Item = &'static Flag> {
        self.groups.iter().filter(|group| group.role != FlagRole::Unsupported).flat_map(|group| group.flags)
    }

    fn flags_with_role(&self, role: FlagRole) -> impl Iterator<Item = &'static Flag> {
        self.groups.iter().filter(move |group| group.role == role).flat_map(|group| group.flags)
    }

    fn find_flag(&self, name: &str) -> Option<&'static Flag> {
        self.flags().find(|flag| flag.name == name)
    }
}
