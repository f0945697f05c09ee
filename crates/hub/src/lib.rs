//! Finds a model by its path or its Hugging Face name, downloading what is missing.
//!
//! A name may end in `@REVISION`: a branch, a tag, a commit or `refs/pr/N`.
//!
//! The cache is shared with `huggingface_hub`, so each reuses the downloads of the other. These environment
//! variables apply: `HF_HOME`, `HF_HUB_CACHE`, `XDG_CACHE_HOME`, `HF_ENDPOINT`, `HF_TOKEN`, `HF_TOKEN_PATH`,
//! `HF_HUB_OFFLINE`, `HF_HUB_DOWNLOAD_TIMEOUT`, `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`. Certificates
//! are the system's, or those in `SSL_CERT_FILE`.
//!
//! A model that is cached is not checked for a newer commit.

mod backoff;
mod cache;
mod client;
mod coverage;
mod download;
mod name;
mod onnx;
mod proxy;
mod request_error;
mod requirements;
mod settings;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tolka_formats::{Error, Result, WithPath};

use self::cache::{Repository, Snapshot};
use self::client::Client;
use self::coverage::Coverage;
use self::download::{Download, create_resolve_error, resolve_revision};
use self::name::ModelId;
use self::requirements::ENTRY_FILES;
use self::settings::Settings;

/// Receives the progress of each file that is downloaded, one file at a time.
pub trait Progress: Send + Sync {
    /// A file of `total` bytes is about to be fetched.
    fn start(&self, file: &str, total: Option<u64>);
    /// `bytes` more bytes are on disk. This includes those that an earlier attempt downloaded.
    fn advance(&self, bytes: u64);
    /// The file is done, or has failed.
    fn finish(&self);
    /// A request has failed with `cause`, and is sent again after `delay`.
    fn report_retry(&self, _cause: &str, _delay: Duration) {}
}

/// Lists the external data files of the ONNX model at a path, relative to its directory.
pub type ListDataFiles = fn(&Path) -> Result<BTreeSet<String>>;

struct NoProgress;

impl Progress for NoProgress {
    fn start(&self, _: &str, _: Option<u64>) {}
    fn advance(&self, _: u64) {}
    fn finish(&self) {}
}

/// Returns `model` if it is an existing path, or else the cache directory of the Hugging Face model of that name.
pub fn resolve_model(model: &str, progress: Option<&dyn Progress>) -> Result<PathBuf> {
    let path = Path::new(model);
    let name = match path.metadata().with_path(path) {
        Ok(_) => return Ok(path.into()),
        Err(error) => ModelId::parse(model).ok_or(error)?,
    };
    fetch_snapshot(name, &read_settings(name)?, progress)
}

/// Whether the cache has all files of the Hugging Face model of this name. It sends no request.
pub fn is_cached(model: &str) -> bool {
    let Some(name) = ModelId::parse(model) else { return false };
    read_settings(name).and_then(|settings| fetch_snapshot(name, &Settings { offline: true, ..settings }, None)).is_ok()
}

/// Like [`resolve_model`], but returns the ONNX file of a model that has no other weights.
///
/// `owner/model/FILE.onnx` names any ONNX file on the hub.
pub fn resolve_graph(model: &str, progress: Option<&dyn Progress>, list_data_files: ListDataFiles) -> Result<PathBuf> {
    let path = Path::new(model);
    match (path.metadata().with_path(path), onnx::split_name(model), ModelId::parse(model)) {
        (Ok(_), ..) => Ok(onnx::find_in_directory(path).unwrap_or_else(|| path.into())),
        // If the first component exists locally, the argument is a mistyped path and not a hub name.
        (Err(_), Some((name, file)), _) if !path.iter().next().is_some_and(|top| Path::new(top).exists()) => {
            onnx::fetch_file(name, &[file], &read_settings(name)?, progress, list_data_files)
        }
        (Err(_), _, Some(name)) => onnx::fetch_snapshot_or_file(name, &read_settings(name)?, progress, list_data_files),
        (Err(error), ..) => Err(error),
    }
}

fn read_settings(name: ModelId<'_>) -> Result<Settings> {
    Settings::from_variables(|variable| std::env::var_os(variable)).map_err(|cause| name.create_error(cause))
}

fn create_client<'a>(name: ModelId<'a>, settings: &'a Settings, progress: Option<&'a dyn Progress>) -> Client<'a> {
    Client::new(name.repository, settings, progress.unwrap_or(&NoProgress))
}

fn create_offline_error(name: ModelId<'_>, settings: &Settings, coverage: Option<&Coverage<'_>>) -> Error {
    let cause = match coverage {
        Some(coverage) => format!("HF_HUB_OFFLINE is set, and {}", coverage.format_missing()),
        None => format!("not a local path, not cached in {}, and HF_HUB_OFFLINE is set", settings.cache.display()),
    };
    Error::NotCached { model: name.to_string(), cause }
}

fn fetch_snapshot(name: ModelId<'_>, settings: &Settings, progress: Option<&dyn Progress>) -> Result<PathBuf> {
    let repository = Repository::new(&settings.cache, name);
    let cached = repository.find_snapshot();
    let coverage = cached.as_ref().map(Coverage::check).transpose()?;
    let complete = coverage.as_ref().filter(|coverage| coverage.missing.is_empty());
    if let Some(coverage) = complete.filter(|coverage| coverage.is_verified || settings.offline) {
        return Ok(coverage.snapshot.directory());
    }
    if settings.offline {
        return Err(create_offline_error(name, settings, coverage.as_ref()));
    }

    let client = create_client(name, settings, progress);
    let download = |snapshot: &Snapshot<'_>| -> Result<PathBuf> {
        requirements::fetch_model(&mut Download::new(name, &client, snapshot))?;
        Ok(snapshot.directory())
    };
    // A snapshot that has its weights is completed at its own commit, even if the branch has moved.
    if let Some(coverage) = coverage.as_ref().filter(|coverage| coverage.has_required_files) {
        let snapshot = coverage.snapshot;
        client.allows_retries.set(complete.is_none());
        match resolve_revision(&client, snapshot.commit.as_str(), ENTRY_FILES) {
            Ok(_) if complete.is_none() => return download(snapshot),
            // Verifying the markers is optional until it finds a file to transfer, which allows retries again.
            Ok(_) => {
                let fall_back = |error| if client.allows_retries.get() { Err(error) } else { Ok(snapshot.directory()) };
                return download(snapshot).or_else(fall_back);
            }
            Err(_) if complete.is_some() => return Ok(snapshot.directory()),
            Err(failure) if failure.is_transient() => {
                let (endpoint, missing) = (&settings.endpoint, coverage.format_missing());
                return Err(name.create_error(format!("{endpoint} cannot be reached ({failure}), and {missing}")));
            }
            // The repository's history may have been rewritten.
            Err(_) => {}
        }
    }
    let commit = resolve_revision(&client, name.revision, ENTRY_FILES);
    let snapshot = repository
        .open_snapshot(commit.map_err(|failure| create_resolve_error(name, &client, ENTRY_FILES[0], &failure))?);
    download(&snapshot).inspect(|_| snapshot.write_ref())
}
