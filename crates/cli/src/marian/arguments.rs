//! Parses a command line as Marian does. clap cannot express its list options or its switches with optional values.

use anyhow::{Result, bail};

use super::config::OptionValues;
use super::{Subcommand, UsageError};

/// Parses `args` into the values of the options of `command`.
pub fn parse(command: &Subcommand, args: &[String]) -> Result<OptionValues> {
    let (mut values, mut args) = (OptionValues::new(), args.iter().peekable());
    while let Some(arg) = args.next() {
        let (matching_flag, inline_value) = if let Some(long) = arg.strip_prefix("--") {
            let (name, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            (command.find_flag(&name.replace('_', "-")), value)
        } else if is_flag(arg) {
            let matching_flag = command.flags().find(|flag| flag.short == arg.chars().nth(1));
            (matching_flag, Some(&arg[2..]).filter(|value| !value.is_empty()))
        } else {
            bail!(UsageError(format!("unexpected positional argument {arg:?}")));
        };
        let flag = matching_flag.ok_or_else(|| UsageError(format!("unknown option {arg}")))?;
        let mut items: Vec<_> = inline_value.map(String::from).into_iter().collect();
        items.extend(std::iter::from_fn(|| args.next_if(|arg| !is_flag(arg))).cloned());
        let items = match &items[..] {
            [] => flag.split_items(
                flag.implicit_value.ok_or_else(|| UsageError::for_option(flag.name, "a value is required"))?,
            ),
            [only] if flag.is_list && only == "[]" => Vec::new(),
            _ => items,
        };
        if !flag.is_list && values.contains_key(flag.name) {
            bail!(UsageError::for_option(flag.name, "the option is specified more than once"));
        }
        values
            .entry(flag.name)
            .or_default()
            .extend(flag.normalize(items).map_err(|cause| UsageError::for_option(flag.name, cause))?);
    }
    Ok(values)
}

/// Whether `arg` is an option name. A negative number or a single dash is a value.
fn is_flag(arg: &str) -> bool {
    arg.strip_prefix('-')
        .is_some_and(|rest| rest.starts_with(|first: char| first == '-' || first.is_ascii_alphabetic()))
}
