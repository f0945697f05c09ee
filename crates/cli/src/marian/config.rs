//! The options of one run. The command line overrides config files, which override the defaults.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{self, Path};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use tolka_formats::Package;
use tolka_models::Table;

use super::flag::{Flag, FlagRole, InvalidValue};
use super::streams::is_standard_stream;
use super::training_table::PRESETS;
use super::{Subcommand, UsageError, arguments};

/// The values of each option that was set. A scalar option has exactly one.
pub type OptionValues = BTreeMap<&'static str, Vec<String>>;

const INTERPOLATE_OPTION: &str = "interpolate-env-vars";

pub struct Config {
    pub command: &'static Subcommand,
    values: OptionValues,
    /// The config files that were read.
    pub files: Vec<String>,
}

impl Config {
    pub fn new(command: &'static Subcommand, args: &[String]) -> Result<Self> {
        let mut command_line = Self { command, values: arguments::parse(command, args)?, files: Vec::new() };
        let (mut config, should_interpolate) = (
            Self { command, values: OptionValues::new(), files: Vec::new() },
            command_line.is_enabled(INTERPOLATE_OPTION),
        );
        for path in
            command_line.values.remove("config").or_else(|| command_line.find_saved_config()).unwrap_or_default()
        {
            let path = if should_interpolate { interpolate_env_vars(&path)? } else { path };
            config.files.push(path.clone());
            let table: Option<Table> = open_working_directory()?.read_yaml(&path)?;
            config.values.extend(
                parse_config_table(command, table.unwrap_or_default(), &path, should_interpolate).context(path)?,
            );
        }
        config.expand_presets()?;
        command_line.expand_presets()?;
        config.values.extend(command_line.values);
        if config.is_enabled(INTERPOLATE_OPTION) {
            config.map_paths(interpolate_env_vars)?;
        }
        if let Some(flag) = command.flags_with_role(FlagRole::Unsupported).find(|flag| !config.is_default(flag)) {
            bail!(UsageError(format!("--{} {} is not supported", flag.name, config.get_string(flag.name))));
        }
        Ok(config)
    }

    /// Returns the config file that an earlier training run of the same model saved, if this run resumes it.
    fn find_saved_config(&self) -> Option<Vec<String>> {
        let files = ["", ".yml"].map(|suffix| self.get_string("model") + suffix);
        let is_resuming = self.command.name == "train" && !self.is_enabled("no-reload");
        (is_resuming && files.iter().all(|file| Path::new(file).is_file())).then(|| files[1..].into())
    }

    /// Replaces each preset with its options, except those that are already set at the same level.
    fn expand_presets(&mut self) -> Result<()> {
        for option in ["task", "best-deep"].into_iter().filter(|_| self.command.name == "train") {
            for value in self.values.remove(option).into_iter().flatten().filter(|value| value != "false").rev() {
                let preset = PRESETS.iter().find(|preset| (preset.0, preset.1) == (option, &value));
                let (.., lines) =
                    preset.ok_or_else(|| UsageError::for_option(option, format!("unknown preset {value:?}")))?;
                let args: Vec<_> = lines.iter().flat_map(|line| line.split_whitespace()).map(String::from).collect();
                for (name, items) in arguments::parse(self.command, &args)? {
                    self.values.entry(name).or_insert(items);
                }
            }
        }
        Ok(())
    }

    pub fn is_specified(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// Returns the values of the option `name`, or an empty list if the command has no such option.
    pub fn get_list(&self, name: &str) -> Vec<String> {
        let default = || self.command.find_flag(name).map(|flag| flag.split_items(flag.default));
        self.values.get(name).cloned().or_else(default).unwrap_or_default()
    }

    pub fn get_string(&self, name: &str) -> String {
        self.get_list(name).join(" ")
    }

    pub fn is_enabled(&self, name: &str) -> bool {
        self.get_string(name) == "true"
    }

    pub fn parse_value<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        Ok(self.get_string(name).parse().map_err(|cause| UsageError::for_option(name, cause))?)
    }

    /// Parses the element at `index` of the list option `name`, if there is one.
    pub fn parse_item<T: FromStr<Err: Display>>(&self, name: &str, index: usize) -> Result<Option<T>> {
        let parse =
            |item: &String| item.parse().map_err(|cause| UsageError::for_option(name, format!("{item:?}: {cause}")));
        Ok(self.get_list(name).get(index).map(parse).transpose()?)
    }

    /// Returns the values of the list option `name`, and fails if it is empty.
    pub fn get_required_list(&self, name: &str) -> Result<Vec<String>> {
        Ok(Some(self.get_list(name))
            .filter(|items| !items.is_empty())
            .ok_or_else(|| UsageError::for_option(name, "the option is required"))?)
    }

    /// Creates the error for an option whose value is not one of `choices`.
    pub fn create_choice_error(&self, name: &str, choices: &str) -> anyhow::Error {
        UsageError(format!("--{name} {} is not supported; use {choices}", self.get_string(name))).into()
    }

    /// Returns the options of `role` that differ from their defaults. The model factory and the trainer have the same
    /// defaults.
    pub fn collect_non_default(&self, role: FlagRole) -> Table {
        let non_default_flags = self.command.flags_with_role(role).filter(|flag| !self.is_default(flag));
        non_default_flags.map(|flag| (flag.name.into(), flag.convert_to_json(&self.get_list(flag.name)))).collect()
    }

    fn is_default(&self, flag: &Flag) -> bool {
        self.get_list(flag.name) == flag.split_items(flag.default)
    }

    fn map_paths(&mut self, transform: impl Fn(&str) -> Result<String>) -> Result<()> {
        for flag in self.command.flags() {
            let paths = self.values.get_mut(flag.name).into_iter().flatten().take(flag.path_count);
            for path in paths.filter(|path| !path.is_empty() && !is_standard_stream(path)) {
                *path = transform(path)?;
            }
        }
        Ok(())
    }
}

/// Opens the working directory as a package, which resolves paths as the user wrote them.
pub fn open_working_directory() -> Result<Package> {
    Ok(Package::open(Path::new(""))?)
}

/// Parses the options in `table`, which was read from the config file at `path`.
fn parse_config_table(
    command: &'static Subcommand,
    table: Table,
    path: &str,
    should_interpolate: bool,
) -> Result<OptionValues> {
    let mut file = Config { command, values: OptionValues::new(), files: Vec::new() };
    for (key, value) in table {
        let flag =
            command.find_flag(&key).ok_or_else(|| anyhow!("`{key}` is not an option of marian {}", command.name))?;
        let items = match value {
            Value::Null => continue,
            // YAML parses an unquoted `n` as `false`.
            Value::Bool(false) if key.contains("process") => vec!["n".into()],
            Value::Array(items) => items,
            item => vec![item],
        };
        let items = items.into_iter().map(|item| match item {
            Value::String(text) => Ok(text),
            Value::Bool(_) | Value::Number(_) => Ok(item.to_string()),
            _ => Err(InvalidValue::Nested),
        });
        let items = items.collect::<Result<_, _>>().and_then(|items| flag.normalize(items));
        file.values.insert(flag.name, items.map_err(|cause| anyhow!("`{key}`: {cause}"))?);
    }
    if file.is_enabled("relative-paths") {
        // A variable may hold an absolute path.
        if should_interpolate || file.is_enabled(INTERPOLATE_OPTION) {
            file.map_paths(interpolate_env_vars)?;
        }
        let config = path::absolute(path)?;
        file.map_paths(|path| Ok(config.with_file_name("").join(path).display().to_string()))?;
        file.values.remove("relative-paths");
    }
    Ok(file.values)
}

/// Replaces each `${NAME}` by that environment variable.
fn interpolate_env_vars(path: &str) -> Result<String> {
    let mut parts = path.split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.try_fold(start, |expanded, part| {
        let (name, rest) = part.split_once('}').ok_or_else(|| anyhow!("{path}: `${{` is not closed"))?;
        Ok(expanded + &std::env::var(name).with_context(|| format!("{path}: {name}"))? + rest)
    })
}
