//! Renders the option table as `--help` text, as shell completions, and as a config file.

use std::io::{self, Write};

use anyhow::Result;

use super::config::Config;
use super::flag::{Flag, FlagRole, ValueKind};
use super::{COMMANDS, Subcommand};

/// The number of options per line in the list of options that have no description.
const COLUMN_COUNT: usize = 3;

pub fn format_overview() -> String {
    let list: String = COMMANDS.iter().map(|command| format!("  {:9}{}\n", command.name, command.about)).collect();
    let example = format_example(Subcommand::from_name("decode").expect("it is in the table"));
    format!("Marian's command line.\n\nUsage: tolka marian COMMAND [OPTIONS]\n\nCommands:\n{list}\n{example}\n")
}

pub fn write_help(out: &mut dyn Write, command: &Subcommand) -> io::Result<()> {
    writeln!(out, "{}\n\nUsage: tolka marian {} [OPTIONS]", command.about, command.name)?;
    for group in command.groups {
        writeln!(out, "\n{}:", group.title)?;
        let (described, others): (Vec<&Flag>, _) = group.flags.iter().partition(|flag| !flag.help.is_empty());
        for flag in described {
            let value = if flag.is_list { " ..." } else { "" };
            let has_default = flag.kind != ValueKind::Switch && !flag.default.is_empty();
            let default = if has_default { format!(" [default: {}]", flag.default) } else { String::new() };
            writeln!(out, "  {:27}{}{default}", format_flag_names(flag) + value, flag.help)?;
        }
        for row in others.chunks(COLUMN_COUNT) {
            let row: String = row.iter().map(|flag| format!("  {:41}", format_flag_names(flag))).collect();
            writeln!(out, "{}", row.trim_end())?;
        }
    }
    writeln!(out, "\n{}", format_example(command))
}

fn format_example(command: &Subcommand) -> String {
    format!("Example:\n  tolka marian {} {}", command.name, command.example)
}

/// Builds a clap command with Marian's subcommands and options, from which completions are generated.
pub fn build_clap_command() -> clap::Command {
    let argument = |flag: &Flag| {
        let action = if flag.kind == ValueKind::Switch { clap::ArgAction::SetTrue } else { clap::ArgAction::Set };
        clap::Arg::new(flag.name).long(flag.name).short(flag.short).help(flag.help).action(action)
    };
    let command = |command: &Subcommand| {
        clap::Command::new(command.name).about(command.about).args(command.supported_flags().map(argument))
    };
    let marian = clap::Command::new("marian").about("Run Marian's commands").disable_help_subcommand(true);
    marian.subcommands(COMMANDS.iter().map(command))
}

fn format_flag_names(flag: &Flag) -> String {
    format!("{}--{}", flag.short.map(|letter| format!("-{letter}, ")).unwrap_or_default(), flag.name)
}

/// Writes a config file that Marian can also read, unless tolka-only options were specified.
pub fn dump_config(out: &mut dyn Write, config: &Config) -> Result<()> {
    let is_full = match &*config.get_string("dump-config") {
        "full" | "true" => true,
        "minimal" | "expand" => false,
        _ => return Err(config.create_choice_error("dump-config", "full, minimal or expand")),
    };
    write_config(out, config, |role, name| {
        config.is_specified(name) || is_full && is_marian_compatible(config, role, name)
    })
}

/// Whether Marian accepts the option `name` as `write_config` writes it.
///
/// Marian has the `char-s2s` options only if it was built with cuDNN, and its training requires two precisions.
pub fn is_marian_compatible(config: &Config, role: FlagRole, name: &str) -> bool {
    let lacks_second_precision =
        name == "precision" && config.command.name == "train" && config.get_list(name).len() < 2;
    role != FlagRole::Extension && !name.starts_with("char-") && !lacks_second_precision
}

/// Writes the options for which `is_shown(role, name)` is true.
pub fn write_config(out: &mut dyn Write, config: &Config, is_shown: impl Fn(FlagRole, &str) -> bool) -> Result<()> {
    for group in config.command.groups.iter().filter(|group| group.role != FlagRole::Unsupported) {
        let flags = group.flags.iter().filter(|flag| is_shown(group.role, flag.name));
        for flag in flags.filter(|flag| !["config", "dump-config"].contains(&flag.name)) {
            let items: Vec<_> = config.get_list(flag.name).iter().map(|item| format_yaml_scalar(item)).collect();
            match &items[..] {
                [] => writeln!(out, "{}: []", flag.name)?,
                _ if flag.is_list => writeln!(out, "{}:\n  - {}", flag.name, items.join("\n  - "))?,
                _ => writeln!(out, "{}: {}", flag.name, items[0])?,
            }
        }
    }
    Ok(())
}

fn format_yaml_scalar(item: &str) -> String {
    let is_plain = item.chars().all(|character| character.is_alphanumeric() || "./_-".contains(character));
    // YAML does not parse these as strings.
    let is_keyword = ["", "-", "null", "y", "n", "yes", "no", "on", "off"].contains(&&*item.to_lowercase());
    if is_plain && !is_keyword { item.into() } else { serde_json::Value::from(item).to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_has_an_example_that_parses() {
        for command in COMMANDS {
            let mut text = Vec::new();
            write_help(&mut text, command).unwrap();
            for example in crate::examples::parse_example_arguments(str::from_utf8(&text).unwrap()) {
                assert_eq!(example[..2], ["marian", command.name]);
                crate::marian::arguments::parse(command, &example[2..]).unwrap();
            }
        }
    }
}
