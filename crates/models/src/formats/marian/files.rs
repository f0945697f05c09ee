//! Finds the config, weight and vocabulary files in a model directory.

use std::path::{self, Path};

use serde_json::json;
use tolka_formats::{Package, strip_gz_suffix};

use crate::error::{Error, Result};
use crate::factory::Checkpoint;
use crate::formats::has_extension;
use crate::settings::{Settings, Table};

const YAML_EXTENSIONS: [&str; 2] = ["yml", "yaml"];
/// The last two are those of Bergamot's packages.
const CONFIG_FILES: [&str; 5] =
    ["decoder.yml", "decoder.yaml", "config.yml", "config.intgemm8bitalpha.yml", "config.intgemm8bit.yml"];
/// Training appends this to the name of the weights.
const CONFIG_SUFFIX: &str = ".decoder.yml";
/// An upper bound on the ensemble size, because a small config can list one model any number of times.
const MAX_MODELS: usize = 64;
/// The substrings that identify a source and a target vocabulary in a file name.
const SIDE_MARKERS: [&[&str]; 2] = [&["source", "src"], &["target", "trg", "tgt"]];

/// Returns the decoder config, which may be empty, overridden by `options`, and the weight file name of each model.
pub fn read_config_and_models(
    package: &Package,
    file: Option<&str>,
    options: &Settings,
) -> Result<(Settings, Vec<String>)> {
    let (config, model) = match file {
        Some(config) if has_extension(config, &YAML_EXTENSIONS) => (Some(config.into()), None),
        // As in Marian, naming both the weights and the vocabularies specifies the whole config.
        Some(_) if options.get_raw("vocabs").is_some() => (None, file),
        Some(model) => {
            (find_first_file(package, &[&[&*format!("{model}{CONFIG_SUFFIX}")], &CONFIG_FILES[..]].concat()), file)
        }
        None => match find_first_file(package, &CONFIG_FILES) {
            Some(config) => (Some(config), None),
            None => (find_only_file(package, |name| name.ends_with(CONFIG_SUFFIX) || is_config(name))?, None),
        },
    };
    let settings = match &config {
        Some(name) => Settings::new(package.get_path(name), package.read_yaml(name)?),
        None => Settings::new(package.get_path(""), Table::new()),
    };
    let models = match (model, &settings.get_list::<String>("models")?[..]) {
        (Some(model), _) => vec![model.into()],
        (None, []) if file.is_some() => {
            return Err(settings.make_invalid_error("models", "a decoder config must name a model"));
        }
        (None, []) => vec![find_only_model(package)?],
        (None, models) if models.len() > MAX_MODELS => {
            return Err(settings.make_invalid_error("models", format!("an ensemble has at most {MAX_MODELS} models")));
        }
        (None, models) => models.iter().map(|model| resolve_path(package, &settings, model)).collect::<Result<_>>()?,
    };
    let has_no_config = config.is_none() && options.get_raw("vocabs").is_none();
    let settings =
        if has_no_config && models[0].contains(".intgemm") { create_firefox_config(package) } else { settings };
    Ok((settings.with_overrides(options), models))
}

/// Firefox Translations models are published without a config, since the browser has its own.
///
/// That config leaves out the `lex.*.bin` beside the model, because a shortlist lowers the quality.
fn create_firefox_config(package: &Package) -> Settings {
    let options = [("beam-size", json!(1)), ("max-length-factor", json!(2))];
    Settings::new(package.get_path(""), options.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

/// Parses the language pair from a file name such as `model.ende.intgemm.alphas.bin`.
pub fn parse_firefox_pair(weights: &Path) -> Option<[String; 2]> {
    let (pair, _) = weights.file_name()?.to_str()?.strip_prefix("model.")?.split_once(".intgemm")?;
    let (from, to) = pair.split_at_checked(2).filter(|(_, to)| to.len() == 2)?;
    [from, to].iter().all(|code| isolang::Language::from_639_1(code).is_some()).then(|| [from.into(), to.into()])
}

fn is_config(name: &str) -> bool {
    name.starts_with("config.") && has_extension(name, &YAML_EXTENSIONS)
}

fn is_lexicon(name: &str) -> bool {
    name.starts_with("lex") && has_extension(name, &["bin"])
}

/// Returns the vocabulary file names, with the target's last. If `required_count` is set, there must be exactly that
/// many.
pub fn find_vocabularies(package: &Package, settings: &Settings, required_count: Option<usize>) -> Result<Vec<String>> {
    let listed = settings.get_list::<String>("vocabs")?;
    if listed.is_empty() {
        let [source, target] = find_vocabularies_by_name(package)?;
        return Ok([vec![source; required_count.map_or(1, |count| count - 1)], vec![target]].concat());
    }
    if let Some(count) = required_count.filter(|&count| count != listed.len()) {
        return Err(settings
            .make_invalid_error("vocabs", format!("the model needs {count} vocabularies, not {}", listed.len())));
    }
    listed.iter().map(|name| resolve_path(package, settings, name)).collect()
}

impl Checkpoint {
    /// For a Marian model, the names of its vocabularies in its package.
    pub fn find_vocabulary_files(&self) -> Result<Vec<String>> {
        let mut names = find_vocabularies(&self.package, &self.settings, None)?;
        if self.model_type.encoders.is_empty() {
            names.drain(..names.len() - 1);
        }
        Ok(names)
    }
}

fn find_vocabularies_by_name(package: &Package) -> Result<[String; 2]> {
    let mut candidates = list_distinct_files(package);
    candidates.retain(|name| is_vocabulary(name));
    if candidates.iter().any(|name| !has_extension(name, &["spm"])) {
        // If there is another vocabulary, these two only segment the text.
        candidates.retain(|name| name != "source.spm" && name != "target.spm");
    }
    let find_marked =
        |markers: &[&str]| candidates.iter().find(|name| markers.iter().any(|marker| name.contains(marker)));
    let cause = match (&candidates[..], find_marked(SIDE_MARKERS[0]), find_marked(SIDE_MARKERS[1])) {
        ([shared], None, None) | ([shared], Some(_), Some(_)) => return Ok([shared.clone(), shared.clone()]),
        ([_, _], Some(source), Some(target)) if source != target => return Ok([source.clone(), target.clone()]),
        ([], ..) => "no vocabulary is in the model's directory".into(),
        _ => format!("cannot tell the source and target vocabularies from {}", candidates.join(", ")),
    };
    Err(Error::invalid(&package.get_path(""), format!("{cause}; name both under `vocabs` in a decoder.yml")))
}

fn is_vocabulary(name: &str) -> bool {
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let is_named_after_side = SIDE_MARKERS.concat().contains(&stem) && has_extension(name, &YAML_EXTENSIONS);
    // SentencePiece writes a `.spm.vocab` listing next to its model.
    has_extension(name, &["spm"]) || is_named_after_side || name.contains("vocab") && !name.ends_with(".spm.vocab")
}

fn find_only_model(package: &Package) -> Result<String> {
    let weights = find_only_file(package, |name| has_extension(name, &["npz"]) && !name.ends_with(".optimizer.npz"))?;
    // Firefox ships quality estimation models for some pairs. They are not translation models.
    let is_binary = |name: &str| has_extension(name, &["bin"]) && !is_lexicon(name) && !name.starts_with("quality");
    let weights = if weights.is_some() { weights } else { find_only_file(package, is_binary)? };
    let missing_error = || {
        Error::invalid(&package.get_path(""), "no model is here: expected config.json, decoder.yml, an .npz or a .bin")
    };
    weights.ok_or_else(missing_error)
}

/// Lists the top-level files, omitting a `.gz` file whose uncompressed copy is present too.
fn list_distinct_files(package: &Package) -> Vec<String> {
    let names = package.list_files();
    let is_duplicate =
        |name: &str| strip_gz_suffix(name) != name && names.iter().any(|other| other == strip_gz_suffix(name));
    names.iter().filter(|name| !is_duplicate(name)).cloned().collect()
}

fn find_first_file(package: &Package, names: &[&str]) -> Option<String> {
    names.iter().find(|name| package.contains(name)).map(|&name| name.into())
}

fn find_only_file(package: &Package, predicate: impl Fn(&str) -> bool) -> Result<Option<String>> {
    let mut candidates = list_distinct_files(package);
    candidates.retain(|name| predicate(name));
    if candidates.len() > 1 {
        return Err(Error::invalid(
            &package.get_path(""),
            format!("several models are here; name one of {candidates:?}"),
        ));
    }
    Ok(candidates.pop())
}

/// Without `relative-paths`, Marian resolves a path against the working directory. Model directories are often moved
/// after training, so the config's directory is tried first, and the bare file name in it last. Each may be gzipped.
pub fn resolve_path(package: &Package, settings: &Settings, config_path: &str) -> Result<String> {
    let from_working_directory = path::absolute(config_path).ok().filter(|_| Path::new(config_path).is_relative());
    let from_working_directory = if settings.get_flag("relative-paths")? { None } else { from_working_directory };
    let others = [from_working_directory.as_deref(), Path::new(config_path).file_name().map(Path::new)];
    let candidates: Vec<_> =
        [config_path].into_iter().chain(others.into_iter().flatten().filter_map(Path::to_str)).collect();
    let gzipped = || candidates.iter().map(|name| format!("{name}.gz")).find(|name| package.contains(name));
    Ok(find_first_file(package, &candidates).or_else(gzipped).unwrap_or_else(|| config_path.into()))
}
