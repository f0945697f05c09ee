//! `marian train`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Once};

use anyhow::{Context, Result};
use tolka::Trainer;
use tolka_formats::write_file;
use tolka_train::Event;

use super::config::Config;
use super::flag::FlagRole;
use super::{describe, model};
use crate::train::process;

pub fn run(config: &Config) -> Result<()> {
    config.get_required_list("train-sets")?;
    let signals = match &*config.get_string("sigterm") {
        "save-and-exit" => &process::STOP_SIGNALS[..],
        "exit-immediately" => &process::STOP_SIGNALS[..1],
        _ => return Err(config.create_choice_error("sigterm", "save-and-exit or exit-immediately")),
    };
    let model = config.get_string("model");
    let directory = Path::new(&model).with_file_name("");
    fs::create_dir_all(&directory).with_context(|| directory.display().to_string())?;

    let mut options = Vec::new();
    describe::write_config(&mut options, config, |role, name| {
        // When read back, these would restart training from scratch or appear to request a GPU.
        let is_misleading = name == "no-reload" || name == "devices" && !config.is_specified(name);
        describe::is_marian_compatible(config, role, name) && !is_misleading
    })?;
    let (log, config_saved) = (Arc::new(TrainingLog::open(config)?), Once::new());
    let error_log = log.clone();
    let observer = move |event: &Event| {
        // The options are saved after the first update, so that a run that fails earlier keeps those of the previous
        // run.
        if let Event::Update(_) = event {
            config_saved.call_once(|| {
                if let Err(error) = write_file(format!("{model}.yml").as_ref(), &options) {
                    log.write_event(&Event::Warning(error.to_string()));
                }
            });
        }
        log.write_event(event);
    };
    let builder = Trainer::marian(config.collect_non_default(FlagRole::Standard))
        .options(config.collect_non_default(FlagRole::Model))
        .options(config.collect_non_default(FlagRole::Extension));
    let builder = model::apply_runtime_options(config, builder.option("verbatim", true))?.observer(observer);
    process::train(builder, signals).map(drop).inspect_err(|error| error_log.write_error(error))
}

/// Marian's log, on standard error and in the files that `--log` and `--valid-log` name.
struct TrainingLog {
    is_quiet: bool,
    logs_info: bool,
    logs_warnings: bool,
    log_file: Option<File>,
    validation_log_file: Option<File>,
}

impl TrainingLog {
    fn open(config: &Config) -> Result<Self> {
        let open_log_file = |option| {
            let path = Some(config.get_string(option)).filter(|path| !path.is_empty());
            path.map(|path| File::options().create(true).append(true).open(&path).context(path)).transpose()
        };
        let (logs_info, logs_warnings) = match &*config.get_string("log-level") {
            "trace" | "debug" | "info" => (true, true),
            "warn" => (false, true),
            "err" | "error" | "critical" | "off" => (false, false),
            _ => return Err(config.create_choice_error("log-level", "trace, debug, info, warn, err, critical or off")),
        };
        let (log_file, validation_log_file) = (open_log_file("log")?, open_log_file("valid-log")?);
        Ok(Self { is_quiet: config.is_enabled("quiet"), logs_info, logs_warnings, log_file, validation_log_file })
    }

    fn write_event(&self, event: &Event) {
        let text = match event {
            Event::Warning(text) if self.logs_warnings => format!("[warn] {text}"),
            _ if !self.logs_info => return,
            Event::Note(text) | Event::Notice(text) => text.clone(),
            Event::Resumed(counters) => format!("[training] Model reloaded, after {} updates", counters.updates),
            Event::Report(report) => report.to_string(),
            Event::Validation(validation) => validation.to_string(),
            _ => return,
        };
        let line = format_log_line(&text);
        // Write errors are ignored, so that they do not abort training.
        if !self.is_quiet {
            let _ = io::stderr().write_all(line.as_bytes());
        }
        for mut file in self
            .log_file
            .iter()
            .chain(self.validation_log_file.iter().filter(|_| matches!(event, Event::Validation(_))))
        {
            let _ = file.write_all(line.as_bytes());
        }
    }

    /// Appends `error` to the log file. It is also printed to standard error, which an unattended job may not retain.
    fn write_error(&self, error: &anyhow::Error) {
        if let Some(mut file) = self.log_file.as_ref().filter(|_| !error.is::<process::Interrupted>()) {
            let _ = file.write_all(format_log_line(&format!("Error: {error:#}")).as_bytes());
        }
    }
}

fn format_log_line(text: &str) -> String {
    format!("[{}] {text}\n", chrono::Local::now().format("%F %T"))
}

#[cfg(test)]
mod tests {
    use tolka_models::Table;
    use tolka_train::TrainConfig;

    use crate::marian::Subcommand;

    /// Only options that differ from the table's defaults reach the trainer, but all are written to `MODEL.yml`.
    #[test]
    fn displayed_defaults_equal_config_defaults() {
        let flags = Subcommand::from_name("train").unwrap().supported_flags();
        let mut options: Table =
            flags.map(|flag| (flag.name.into(), flag.convert_to_json(&flag.split_items(flag.default)))).collect();
        // Marian's default is `/tmp`, and tolka's is the system's temporary directory.
        options.remove("tempdir");
        let mut config = TrainConfig::from_options(&options).unwrap();
        config.model.settings.clear();
        // The table spells these absent values as `0e` and `utf-8`.
        config.limits.max_durations.retain(|limit| limit.count > 0);
        config.data.encoding.take_if(|encoding| *encoding == "utf-8".parse().unwrap());
        assert_eq!(config, TrainConfig::default());
    }
}
