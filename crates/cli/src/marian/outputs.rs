//! Checks the files that a Marian command writes against those that its options name as inputs.

use anyhow::Result;
use tolka_formats::{Output, OutputKind};

use super::config::Config;
use super::streams::{is_file_descriptor, is_standard_stream};
use crate::output::OverwritePolicy;

/// The options of `train` that name text files which it writes.
const TRAINING_TEXT_OUTPUTS: [&str; 3] = ["log", "valid-log", "valid-translation-output"];
/// The suffixes of the files that `train` keeps beside the model.
const MODEL_FILE_SUFFIXES: [&str; 4] = [".yml", ".decoder.yml", ".progress.yml", ".optimizer.npz"];

/// Fails if the command would overwrite an input, or, without `--force`, a file of another kind.
pub fn check_outputs(config: &Config) -> Result<()> {
    Output::Stdout.check_inputs(list_inputs(config, &[&["output"], &TRAINING_TEXT_OUTPUTS[..]].concat()))?;
    for (option, kind) in list_output_options(config) {
        let path = config.get_string(option);
        if path.is_empty() || is_standard_stream(&path) {
            continue;
        }
        // The two logs may share a file, and fine-tuning may continue in the file of the pretrained model.
        let ignored = match option {
            "log" | "valid-log" => &TRAINING_TEXT_OUTPUTS[..2],
            "model" if !config.is_enabled("no-reload") => &["model", "pretrained-model"],
            _ => &[option],
        };
        let policy = OverwritePolicy { force: config.is_enabled("force") || is_file_descriptor(&path) };
        policy.check_output(path.as_ref(), kind, list_inputs(config, ignored))?;
    }
    Ok(())
}

/// Returns the destination of the lines that `decode`, `score` or `embed` prints.
pub fn get_destination(config: &Config) -> Output {
    let path = config.get_string("output");
    if is_standard_stream(&path) || config.is_specified("summary") { Output::Stdout } else { Output::File(path.into()) }
}

fn list_output_options(config: &Config) -> Vec<(&'static str, OutputKind)> {
    match config.command.name {
        "train" => {
            let kinds = [OutputKind::Log, OutputKind::Log, OutputKind::Text];
            [("model", OutputKind::MarianModel)]
                .into_iter()
                .chain(TRAINING_TEXT_OUTPUTS.into_iter().zip(kinds))
                .collect()
        }
        "convert" if config.is_specified("shortlist") => vec![("dump-shortlist", OutputKind::Shortlist)],
        "convert" => vec![("to", OutputKind::MarianModel)],
        "embed" if config.is_enabled("binary") => vec![("output", OutputKind::RawFloats)],
        "decode" | "embed" | "score" => vec![("output", OutputKind::Text)],
        _ => Vec::new(),
    }
}

/// Returns the config files, and the paths in every option except the `ignored` ones.
fn list_inputs(config: &Config, ignored: &[&str]) -> Vec<String> {
    let flags = config.command.flags().filter(|flag| !ignored.contains(&flag.name));
    let paths = flags.flat_map(|flag| config.get_list(flag.name).into_iter().take(flag.path_count));
    // This option is a path unless it is `none` or a field index.
    let paths = paths.chain(config.get_list("guided-alignment"));
    let model_files = MODEL_FILE_SUFFIXES.map(|suffix| config.get_string("model") + suffix);
    let model_files = model_files.into_iter().filter(|_| config.command.name == "train");
    paths.filter(|path| !is_standard_stream(path)).chain(model_files).chain(config.files.iter().cloned()).collect()
}
