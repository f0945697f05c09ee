//! Finds ONNX files, in directories and on the hub.

use std::path::{Path, PathBuf};

use tolka_formats::{Error, Result};

use super::cache::{Absence, Repository, Snapshot};
use super::download::{Download, create_resolve_error, resolve_revision};
use super::name::{ModelId, is_safe_path, split_revision};
use super::requirements::{FileSource, Requirement, WEIGHTS};
use super::settings::Settings;
use super::{ListDataFiles, Progress, create_client, create_offline_error, fetch_snapshot};

/// The paths at which exporters save a model's graph.
const DEFAULT_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

/// The ONNX file of a directory that has no other weights.
pub(super) fn find_in_directory(directory: &Path) -> Option<PathBuf> {
    let find = |files: &[&str]| files.iter().map(|file| directory.join(file)).find(|path| path.is_file());
    find(&DEFAULT_FILES).filter(|_| find(WEIGHTS).is_none())
}

/// The parts of `owner/model/FILE.onnx`, which `@REVISION` may follow.
pub(super) fn split_name(model: &str) -> Option<(ModelId<'_>, &str)> {
    let (path, revision) = split_revision(model);
    let (index, _) = path.match_indices('/').nth(1)?;
    let file = Some(&path[index + 1..]).filter(|file| file.ends_with(".onnx") && is_safe_path(file));
    ModelId::new(&path[..index], revision).zip(file)
}

/// The model's directory if tolka can read its weights, and otherwise its ONNX file.
pub(super) fn fetch_snapshot_or_file(
    name: ModelId<'_>,
    settings: &Settings,
    progress: Option<&dyn Progress>,
    list_data_files: ListDataFiles,
) -> Result<PathBuf> {
    let repository = Repository::new(&settings.cache, name);
    let is_onnx_only = |snapshot: Snapshot<'_>| {
        let lacks_weights = WEIGHTS.iter().all(|file| snapshot.get_absence(file) != Absence::Unknown);
        lacks_weights && snapshot.find_first(&DEFAULT_FILES).is_some()
    };
    let fetch_default = || fetch_file(name, &DEFAULT_FILES, settings, progress, list_data_files);
    if repository.find_snapshot().is_some_and(is_onnx_only) {
        return fetch_default();
    }
    fetch_snapshot(name, settings, progress).or_else(|error| {
        if let Error::NotCached { .. } = error {
            return fetch_default().map_err(|_| error);
        }
        let client = create_client(name, settings, progress);
        client.allows_retries.set(false);
        let resolve = |files| resolve_revision(&client, name.revision, files);
        // Fall back to ONNX only if the weights are absent, not if their transfer failed.
        let lacks_weights = || resolve(WEIGHTS).is_err_and(|failure| failure.may_be_missing_file());
        if resolve(&DEFAULT_FILES).is_ok() && lacks_weights() { fetch_default() } else { Err(error) }
    })
}

/// The first of the `files` that the model has, with its external data.
pub(super) fn fetch_file(
    name: ModelId<'_>,
    files: &[&str],
    settings: &Settings,
    progress: Option<&dyn Progress>,
    list_data_files: ListDataFiles,
) -> Result<PathBuf> {
    let repository = Repository::new(&settings.cache, name);
    if let Some(snapshot) = repository.find_snapshot()
        && let Some(file) = snapshot.find_first(files)
        && (settings.offline || list_missing_data(&snapshot, file, list_data_files)?.is_empty())
    {
        return Ok(snapshot.directory().join(file));
    }
    if settings.offline {
        return Err(create_offline_error(name, settings, None));
    }
    let client = create_client(name, settings, progress);
    let commit = resolve_revision(&client, name.revision, files);
    let snapshot =
        repository.open_snapshot(commit.map_err(|failure| create_resolve_error(name, &client, files[0], &failure))?);
    let mut download = Download::new(name, &client, &snapshot);
    let file = download.fetch(files, Requirement::Required)?.unwrap_or(files[0]);
    for data in list_missing_data(&snapshot, file, list_data_files)? {
        if !is_safe_path(&data) || download.fetch(&[&data], Requirement::Optional)?.is_none() {
            return Err(
                name.create_error(format!("the model has no {data:?}, which holds the external data of {file}"))
            );
        }
    }
    snapshot.write_ref();
    Ok(snapshot.directory().join(file))
}

fn list_missing_data(snapshot: &Snapshot<'_>, file: &str, list_data_files: ListDataFiles) -> Result<Vec<String>> {
    let directory = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
    let locations = list_data_files(&snapshot.directory().join(file))?;
    let paths = locations.iter().map(|location| format!("{directory}{}", location.trim_start_matches("./")));
    Ok(paths.filter(|path| !snapshot.contains(path)).collect())
}
