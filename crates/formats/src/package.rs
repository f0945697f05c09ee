use std::collections::BTreeSet;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;
use tolka_graph::Bytes;

use crate::archive::Archive;
use crate::error::{Error, Result, WithPath};
use crate::weights::{Weights, WeightsFile, shards};
use crate::{config, gzip, map_file, strip_gz_suffix};

/// The prefix of the pointer file that replaces a large file in a clone made without Git LFS.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// A directory or a zip archive whose files are accessed by name.
///
/// In a directory, a name may be any relative or absolute path. If all files of a zip are in one top-level directory,
/// names are relative to that directory. Clones share the set of accessed paths.
#[derive(Clone)]
pub struct Package {
    root: PathBuf,
    /// `root` as an absolute path.
    absolute_path: PathBuf,
    storage: Arc<Storage>,
    accessed_paths: Arc<Mutex<BTreeSet<PathBuf>>>,
}

enum Storage {
    Directory { files: Vec<String> },
    Zip(Archive),
}

impl Package {
    /// Opens a directory or a zip. The empty path, which is the parent of a bare file name, is the working directory.
    pub fn open(path: &Path) -> Result<Self> {
        let absolute_path = path::absolute(Path::new(".").join(path)).with_path(path)?;
        let mut accessed_paths = BTreeSet::new();
        let storage = if absolute_path.is_dir() {
            let entries =
                fs::read_dir(&absolute_path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>).with_path(path)?;
            let files = entries.iter().filter(|entry| entry.path().is_file());
            let mut files: Vec<_> = files.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            files.sort();
            Storage::Directory { files }
        } else {
            let mut archive = Archive::new(path, reject_lfs_pointer(path, map_file(path)?)?)?;
            archive.strip_root_directory();
            accessed_paths.insert(absolute_path.clone());
            Storage::Zip(archive)
        };
        Ok(Self {
            root: path.into(),
            absolute_path,
            storage: Arc::new(storage),
            accessed_paths: Arc::new(Mutex::new(accessed_paths)),
        })
    }

    /// The names of the files at the top level, sorted.
    pub fn list_files(&self) -> Vec<String> {
        self.lock_accessed_paths().insert(self.absolute_path.clone());
        match &*self.storage {
            Storage::Directory { files } => files.clone(),
            Storage::Zip(archive) => archive.names().filter(|name| !name.contains('/')).map(String::from).collect(),
        }
    }

    /// Whether there is a file of this name.
    pub fn contains(&self, name: &str) -> bool {
        match &*self.storage {
            Storage::Directory { .. } => self.record_access(name).is_file(),
            Storage::Zip(archive) => archive.contains(name),
        }
    }

    /// Reads a file, through a memory map unless it is compressed. A `.gz` file is decompressed.
    pub fn read(&self, name: &str) -> Result<Bytes> {
        let bytes = match &*self.storage {
            Storage::Directory { .. } => map_file(&self.record_access(name)),
            Storage::Zip(archive) => archive.read(name),
        };
        let bytes = reject_lfs_pointer(&self.get_path(name), bytes?)?;
        if strip_gz_suffix(name) == name { Ok(bytes) } else { gzip::decompress(&self.get_path(name), &bytes) }
    }

    /// The path of the file `name`, for use in messages.
    pub fn get_path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Parses a JSON file.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        config::parse_json(&self.read(name)?).map_err(|cause| Error::invalid(&self.get_path(name), cause))
    }

    /// Parses a YAML file.
    pub fn read_yaml<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        config::parse_yaml(&self.read(name)?).map_err(|cause| Error::invalid(&self.get_path(name), cause))
    }

    /// Opens a file of weights, by its extension: `.npz`, `.safetensors`, `.pt`, `.pth`, the `.bin` of
    /// Marian, CTranslate2 or PyTorch, or an `.index.json` of shards.
    pub fn open_weights(&self, name: &str) -> Result<Weights> {
        if name.ends_with(shards::INDEX_SUFFIX) {
            return shards::read(self, name);
        }
        let on_disk = matches!(*self.storage, Storage::Directory { .. }) && strip_gz_suffix(name) == name;
        Weights::open(WeightsFile { path: self.get_path(name), bytes: self.read(name)?, on_disk })
    }

    /// Every path on disk that was read, listed or tested for existence, absolute and sorted. Some may not exist.
    ///
    /// Anything built from this package is up to date until one of them is modified, created or deleted.
    pub fn accessed_paths(&self) -> Vec<PathBuf> {
        self.lock_accessed_paths().iter().cloned().collect()
    }

    fn record_access(&self, name: &str) -> PathBuf {
        self.lock_accessed_paths().insert(self.absolute_path.join(name));
        self.get_path(name)
    }

    fn lock_accessed_paths(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.accessed_paths.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn reject_lfs_pointer(path: &Path, bytes: Bytes) -> Result<Bytes> {
    if bytes.starts_with(LFS_POINTER) {
        return Err(Error::invalid(path, "the file is a Git LFS pointer; fetch its content with `git lfs pull`"));
    }
    Ok(bytes)
}
