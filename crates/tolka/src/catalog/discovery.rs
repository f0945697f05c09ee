//! Discovers the models of a catalog and their languages, without compiling any.

use std::fs;
use std::path::{Path, PathBuf};

use tolka_formats::has_extension;
use tolka_models::{Languages, Usage};

use super::CatalogBuilder;
use crate::{Error, Options, Result};

/// A directory that directly contains one of these files is a single model.
const MODEL_FILES: [&str; 2] = ["config.json", "metadata.json"];
const MODEL_EXTENSIONS: [&str; 7] = ["bin", "gz", "npz", "onnx", "safetensors", "yaml", "yml"];
/// The extensions of single-file models.
const ARCHIVE_EXTENSIONS: [&str; 3] = ["argosmodel", "tolka", "zip"];

/// A model of a catalog.
pub(super) struct ModelEntry {
    pub name: String,
    /// The name or path to pass to [`Builder`](crate::Builder).
    pub location: String,
    /// The languages of a translation model, or `None` for an embedding model.
    pub languages: Option<Languages>,
}

/// Returns the models that `model_names` refer to, and a warning for each directory entry that is skipped.
pub(super) fn discover_models(
    builder: &CatalogBuilder,
    model_names: &[String],
) -> Result<(Vec<ModelEntry>, Vec<String>)> {
    let (mut entries, mut warnings) = (Vec::new(), Vec::new());
    for model in model_names {
        let (pair, location) = split_pair_prefix(model);
        let model_paths = list_model_paths(location.as_ref());
        if model_paths.is_empty() || pair.is_some() {
            entries.push(ModelEntry::open(builder, location, location, pair)?);
            continue;
        }
        let previous_count = entries.len();
        for model_path in &model_paths {
            let name = model_path.file_name().unwrap_or_default().to_string_lossy();
            match ModelEntry::open(builder, &name, &model_path.to_string_lossy(), None) {
                Ok(entry) => entries.push(entry),
                Err(error) => warnings.push(format!("{name} is skipped: {error}")),
            }
        }
        if entries.len() == previous_count {
            let cause = warnings.pop().unwrap_or_default();
            return Err(Error::Setting(format!(
                "{location}: no model found in this directory or its subdirectories; {cause}"
            )));
        }
    }
    Ok((entries, warnings))
}

/// Whether `model` names one model as [`Builder`](crate::Builder) accepts it, not a directory of models or a
/// `FROM:TO=MODEL` entry.
pub(super) fn is_single_model(model: &str) -> bool {
    split_pair_prefix(model).0.is_none() && list_model_paths(model.as_ref()).is_empty()
}

/// Rejects the languages of `options` if the name of `location` ends in another pair, as a catalog does.
pub(super) fn check_pair_in_name(location: &str, options: &Options) -> Result<()> {
    let Some(languages) = find_pair_in_name(location).and_then(parse_language_pair) else { return Ok(()) };
    let prefix = languages.build_prefix(options.from.as_deref(), options.to.as_deref());
    prefix.map(drop).map_err(|cause| Error::LanguagePairMismatch { model: location.into(), cause: cause.into() })
}

impl ModelEntry {
    fn open(builder: &CatalogBuilder, name: &str, location: &str, pair: Option<[&str; 2]>) -> Result<Self> {
        let builder = builder.for_model(location, ());
        let create_entry = |languages| Self { name: name.into(), location: location.into(), languages };
        let declared = builder.languages();
        // If a model declares no target language, its supported usages decide whether it is an embedding model.
        if !declared.as_ref().is_ok_and(Languages::declares_target) {
            let usages =
                builder.model_loader().read_declared_usages(&builder.resolve_description(Usage::Translation)?)?;
            if pair.is_none() && !usages.contains(&Usage::Translation) && usages.contains(&Usage::Embedding) {
                return Ok(create_entry(None));
            }
        }
        let declared = declared?;
        let languages = match pair {
            Some([from, to]) => {
                declared.build_prefix(Some(from), Some(to))?;
                let unknown = || Error::Setting(format!("{location}: {from}:{to} are not two ISO 639 codes"));
                parse_language_pair([from, to]).ok_or_else(unknown)?
            }
            None if declared.declares_target() => declared,
            None => find_pair_in_name(location).and_then(parse_language_pair).unwrap_or(declared),
        };
        Ok(create_entry(Some(languages)))
    }
}

fn parse_language_pair([from, to]: [&str; 2]) -> Option<Languages> {
    Some(Languages::from_declared(from, to))
        .filter(|languages| languages.declares_target() && !languages.sources().is_empty())
}

/// Splits `en:de=MODEL` into the pair and the model, unless a file has that name.
fn split_pair_prefix(model: &str) -> (Option<[&str; 2]>, &str) {
    let parts = model.split_once('=').and_then(|(pair, location)| Some((pair.split_once(':')?, location)));
    match parts.filter(|((_, to), _)| !to.contains(['/', '\\']) && !Path::new(model).exists()) {
        Some((pair, location)) => (Some(pair.into()), location),
        None => (None, model),
    }
}

/// The two language codes at the end of a model's directory name, as in `opus-en-de` or `en_de`.
fn find_pair_in_name(location: &str) -> Option<[&str; 2]> {
    // A name on the hub may end in `@REVISION`.
    let path = Path::new(if Path::new(location).exists() { location } else { location.split('@').next()? });
    let named_path = if path.is_file() && !has_extension(path, &ARCHIVE_EXTENSIONS) { path.parent()? } else { path };
    let name = if named_path.is_dir() { named_path.file_name() } else { named_path.file_stem() };
    let mut segments = name?.to_str()?.rsplit(['-', '_', '.']);
    let (to, from) = (segments.next()?, segments.next()?);
    (from.len() == 2 && to.len() == 2).then_some([from, to])
}

/// The sorted paths of candidate models in `directory`. It is empty if `directory` is itself a model.
fn list_model_paths(directory: &Path) -> Vec<PathBuf> {
    let is_visible = |entry: &fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().filter(is_visible);
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    let is_model_file = |path: &PathBuf| {
        MODEL_FILES.iter().any(|name| path.ends_with(name)) || has_extension(path, &MODEL_EXTENSIONS) && path.is_file()
    };
    if paths.iter().any(is_model_file) {
        return Vec::new();
    }
    paths.retain(|path| path.is_dir() || has_extension(path, &ARCHIVE_EXTENSIONS));
    paths.sort();
    paths
}
