//! The output directory of a [`Recipe`](crate::Recipe): its ownership marker, lock and initial files.
//!
//! User files and trained weights are never deleted here: with `force`, conflicting files move to a backup directory. A
//! directory without a saved update is set up again, so invalid arguments do not affect the next run.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tolka_formats::{Output, Package, Packing, has_extension, write_file, write_weights};
use tolka_graph::Tensor;

use crate::checkpoint::TrainingCheckpoint;
use crate::error::WithPath;
use crate::export::{CopyPurpose, SAFETENSORS_FILE};
use crate::files::{append_suffix, write_with_parents};
use crate::languages::MARIAN_LANGUAGES_FILE;
use crate::{Error, Result, backup};

/// The marker file. Its first line names the model that training started from, and its second is a [`MarkerRecord`].
const MARKER_FILE: &str = "training.origin";
/// Holds the copy of the base model until trained weights are saved. Until then the output does not open as a model.
pub(crate) const INITIAL_DIRECTORY: &str = ".initial-model";
/// Holds TensorBoard's event files.
pub(crate) const EVENTS_DIRECTORY: &str = "events";

/// Identifies the model that a training run starts from.
pub(crate) struct ModelOrigin {
    /// The name that messages use.
    pub name: String,
    /// A checksum of the initial weights and the task, since many models have the same name.
    pub fingerprint: u32,
    /// The name of the weights file in the output directory.
    pub weights: &'static str,
}

/// The initial contents of an output directory.
#[derive(Default)]
pub(crate) struct InitialFiles {
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Empty for a new model.
    pub weights: Vec<(String, Tensor)>,
    /// The files that training will build from the corpus.
    pub generated_files: Vec<PathBuf>,
}

/// Determines which existing files a training run may replace.
pub(crate) struct ReplacementPolicy {
    pub force: bool,
    /// The corpora, which are never replaced.
    pub inputs: Vec<PathBuf>,
    /// The files of the base model, which are never replaced.
    pub model_files: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct MarkerRecord {
    fingerprint: u32,
    weights: PathBuf,
    /// The checksum of the `weights` file, if an earlier version wrote the base model's weights to it.
    #[serde(rename = "untrained")]
    untrained_checksum: Option<u32>,
    /// The other files of the model.
    files: Vec<PathBuf>,
    /// Whether the training created the directory.
    #[serde(default)]
    created_directory: bool,
    /// Whether a checkpoint was ever saved. Earlier versions did not record it.
    has_saved_update: Option<bool>,
}

/// An exclusive lock on an output directory, which is released on drop.
pub struct DirectoryLock(Option<File>);

impl DirectoryLock {
    /// Locks `directory`. The lock is a no-op if the directory is missing or its file system has no locks.
    pub(crate) fn acquire(directory: &Path) -> Result<Self> {
        let file = File::open(directory).ok();
        match file.as_ref().map(File::try_lock) {
            Some(Err(TryLockError::WouldBlock)) => Err(Error::invalid(directory, "another training is running in it")),
            _ => Ok(Self(file)),
        }
    }
}

impl Drop for DirectoryLock {
    /// Unlocks explicitly. Closing the file is insufficient, since a forked child may share the descriptor.
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(File::unlock);
    }
}

/// Sets up `directory` for a training run from `origin`, unless it already holds such a run.
pub(crate) fn prepare_directory(
    directory: &Path,
    origin: &ModelOrigin,
    policy: &ReplacementPolicy,
    contents: impl FnOnce() -> Result<InitialFiles>,
) -> Result<()> {
    if directory.is_file() {
        return Err(Error::invalid(directory, "it is a file, and the output must be a directory"));
    }
    let _lock = DirectoryLock::acquire(directory)?;
    let weights = directory.join(origin.weights);
    let (name, previous_record) = read_marker(directory).unzip();
    let previous_record = previous_record.flatten();
    let is_untrained = previous_record.as_ref().is_some_and(|record| record.is_untrained(directory));
    // The oldest marker format has only the name.
    let has_same_name = name.as_ref() == Some(&origin.name);
    let has_same_origin =
        previous_record.as_ref().map_or(has_same_name, |record| record.fingerprint == origin.fingerprint);
    let is_resumable = has_same_origin && TrainingCheckpoint::for_model(&weights).path.exists();
    let conflict = match name {
        None => None,
        Some(_) if is_untrained => None,
        Some(_) if is_resumable && weights.exists() => return remove_initial_model(directory),
        Some(_) if is_resumable => match previous_record.as_ref().map(|record| record.find_missing_file(directory)) {
            Some(None) => return restore_initial_model(directory, origin, contents()?),
            Some(Some(name)) => Some(format!("a checkpoint without its {}", name.display())),
            None => Some("a checkpoint without its model".into()),
        },
        Some(_) if has_same_origin && weights.exists() => Some("a trained model without its checkpoint".into()),
        Some(_) if has_same_origin => Some("the files of a trained model whose weights were moved or deleted".into()),
        Some(name) if has_same_name => Some(format!("a training from another {name}, or for another task")),
        Some(name) => Some(format!("a training from {name}")),
    };
    if let Some(conflict) = conflict.as_ref().filter(|_| !policy.force) {
        return Err(create_conflict_error(directory, conflict));
    }

    let contents = contents()?;
    let record = MarkerRecord {
        fingerprint: origin.fingerprint,
        weights: origin.weights.into(),
        untrained_checksum: None,
        files: contents.files.keys().chain(&contents.generated_files).cloned().collect(),
        created_directory: !directory.exists(),
        has_saved_update: Some(false),
    };
    let previous_names = previous_record.as_ref().map(MarkerRecord::list_names).unwrap_or_default();
    let names = [&previous_names[..], &record.list_names()].concat();
    for output in names.iter().map(|name| Output::File(directory.join(name))) {
        output.check_inputs(&policy.inputs)?;
        output.check_model_files(&policy.model_files)?;
    }
    fs::create_dir_all(directory).with_path(directory)?;
    let obsolete_names = if is_untrained { &previous_names[..] } else { &[] };
    clear_directory(directory, &names, obsolete_names, policy.force)?;
    write_marker(directory, &origin.name, &record)?;
    write_files(directory, &contents)?;
    write_initial_model(directory, origin, &contents)
}

fn write_files(directory: &Path, contents: &InitialFiles) -> Result<()> {
    contents.files.iter().try_for_each(|(name, bytes)| write_with_parents(&directory.join(name), bytes))
}

fn write_initial_model(directory: &Path, origin: &ModelOrigin, contents: &InitialFiles) -> Result<()> {
    remove_initial_model(directory)?;
    if !contents.weights.is_empty() {
        let initial_directory = directory.join(INITIAL_DIRECTORY);
        write_files(&initial_directory, contents)?;
        write_weights(&initial_directory.join(origin.weights), &contents.weights, Packing::Float)?;
    }
    Ok(())
}

/// Writes the model into which a checkpoint is loaded when the trained weights file is missing.
///
/// Its other files are those in `directory`, since `contents` may name the labels of another corpus.
fn restore_initial_model(directory: &Path, origin: &ModelOrigin, mut contents: InitialFiles) -> Result<()> {
    for (name, bytes) in &mut contents.files {
        let path = directory.join(name);
        *bytes = fs::read(&path).with_path(&path)?;
    }
    write_initial_model(directory, origin, &contents)
}

/// Sets `has_saved_update` in the marker beside the `weights` file, if there is one.
pub(crate) fn record_saved_update(weights: &Path) -> Result<()> {
    let directory = weights.with_file_name("");
    match read_marker(&directory) {
        Some((name, Some(record))) if record.has_saved_update != Some(true) => {
            write_marker(&directory, &name, &MarkerRecord { has_saved_update: Some(true), ..record })
        }
        _ => Ok(()),
    }
}

/// Removes the copy of the base model from the output `directory`, if there is one.
pub(crate) fn remove_initial_model(directory: &Path) -> Result<()> {
    let path = directory.join(INITIAL_DIRECTORY);
    if path.exists() { fs::remove_dir_all(&path).with_path(&path) } else { Ok(()) }
}

/// Removes what [`prepare_directory`] created in `directory`, unless an update has been saved there.
pub(crate) fn discard_if_untrained(directory: &Path) -> Result<()> {
    let record = read_marker(directory).and_then(|(_, record)| record);
    let Some(record) = record.filter(|record| record.is_untrained(directory)) else { return Ok(()) };
    remove_initial_model(directory)?;
    remove_files(directory, &record.list_names())?;
    if record.created_directory {
        let _ = fs::remove_dir_all(directory.join(EVENTS_DIRECTORY));
        // This fails if anything else has been put there.
        let _ = fs::remove_dir(directory);
    }
    Ok(())
}

/// Returns the name of the origin, and the record if the marker has one.
fn read_marker(directory: &Path) -> Option<(String, Option<MarkerRecord>)> {
    let text = fs::read_to_string(directory.join(MARKER_FILE)).ok()?;
    let (name, record) = text.split_once('\n').unwrap_or((&text, ""));
    Some((name.trim_end().into(), serde_json::from_str(record).ok()))
}

fn write_marker(directory: &Path, origin_name: &str, record: &MarkerRecord) -> Result<()> {
    Ok(write_file(&directory.join(MARKER_FILE), format!("{origin_name}\n{}\n", json!(record)).as_bytes())?)
}

impl MarkerRecord {
    /// Whether `directory` is known to hold no file that trained weights depend on, wherever those are now.
    fn is_untrained(&self, directory: &Path) -> bool {
        let weights = directory.join(&self.weights);
        match self.has_saved_update {
            Some(true) => false,
            _ if TrainingCheckpoint::for_model(&weights).path.exists() => false,
            _ if weights.exists() => {
                compute_file_checksum(directory, &self.weights).is_ok_and(|sum| Some(sum) == self.untrained_checksum)
            }
            Some(false) => true,
            None => !self.files.iter().any(|name| directory.join(name).exists()),
        }
    }

    fn find_missing_file(&self, directory: &Path) -> Option<&PathBuf> {
        self.files.iter().find(|name| !directory.join(name).exists())
    }

    /// Returns the relative path of every file that the training writes.
    fn list_names(&self) -> Vec<PathBuf> {
        let TrainingCheckpoint { path, progress_path } = TrainingCheckpoint::for_model(&self.weights);
        let mut generated = vec![
            self.weights.clone(),
            append_suffix(&self.weights, ".decoder.yml"),
            path,
            progress_path,
            MARKER_FILE.into(),
        ];
        if self.weights != Path::new(SAFETENSORS_FILE) {
            // A process that is killed while it validates the base model leaves this copy.
            let extension = self.weights.extension().unwrap_or_default().display();
            let copy = append_suffix(&self.weights, &format!(".{}.{extension}", CopyPurpose::Validation));
            generated.extend([append_suffix(&copy, ".decoder.yml"), copy, MARIAN_LANGUAGES_FILE.into()]);
        }
        // The marker may be untrusted, as in a downloaded directory.
        let is_inside = |name: &PathBuf| name.components().all(|part| matches!(part, Component::Normal(_)));
        self.files.iter().cloned().chain(generated).filter(is_inside).collect()
    }
}

/// Removes the files `names` from `directory`, and each subdirectory that becomes empty.
fn remove_files(directory: &Path, names: &[PathBuf]) -> Result<()> {
    for name in names {
        let path = directory.join(name);
        if path.exists() {
            fs::remove_file(&path).with_path(&path)?;
        }
        if name.components().count() > 1 {
            let _ = fs::remove_dir(path.with_file_name(""));
        }
    }
    Ok(())
}

/// Ensures that `directory` has no model and none of `names`. Those that are `obsolete_names` are deleted, and with
/// `force` the others move to a backup directory. Nothing changes unless every check passes.
fn clear_directory(directory: &Path, names: &[PathBuf], obsolete_names: &[PathBuf], force: bool) -> Result<()> {
    // These files would determine how the directory is opened as a model.
    let is_model_file = |name: &PathBuf| {
        has_extension(name, &["npz", "bin", "safetensors", "spm"])
            || ["config.json", "decoder.yml"].map(Path::new).contains(&name.as_path())
    };
    let entries = fs::read_dir(directory).with_path(directory)?.flatten().map(|entry| PathBuf::from(entry.file_name()));
    if let Some(name) = entries.filter(is_model_file).filter(|name| !names.contains(name)).min() {
        let cause = format!("it holds {}, a file of another model; use another output directory", name.display());
        return Err(Error::invalid(directory, cause));
    }
    let conflict = names.iter().find(|name| !obsolete_names.contains(name) && directory.join(name).exists());
    if let Some(name) = conflict.filter(|_| !force) {
        return Err(create_conflict_error(directory, &format!("a {} already", name.display())));
    }
    remove_files(directory, obsolete_names)?;
    conflict.map_or(Ok(()), |_| backup::move_files(directory, names).map(drop))
}

fn create_conflict_error(directory: &Path, conflict: &str) -> Error {
    let hint = "use another output directory, or --force to move it to a subdirectory and start again";
    Error::invalid(directory, format!("it holds {conflict}; {hint}"))
}

fn compute_file_checksum(directory: &Path, name: &Path) -> Result<u32> {
    Ok(crc32c::crc32c(&Package::open(directory)?.read(&name.to_string_lossy())?))
}
