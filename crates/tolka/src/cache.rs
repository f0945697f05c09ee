//! The plan cache: compiled models, ready to be mapped. It can always be rebuilt, so no failure here stops a run.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use std::{env, io};

use etcetera::BaseStrategy;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tolka_formats::container;
use tolka_graph::Bytes;

use crate::{Error, Result};

const EXTENSION: &str = "plan";
const DEFAULT_MAX_BYTES: u64 = 10_000_000_000;
/// No writer takes this long, so an older temporary file was left by a killed process.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// The sub-millisecond part of the modification time that marks a plan as verified. Any write changes it.
const VERIFIED_MARKER_NANOS: u32 = 123_400;
const SECONDS_PER_DAY: u64 = 86_400;

/// A directory of compiled models, which only their owner may read.
#[derive(Clone, Debug)]
pub struct PlanCache {
    directory: PathBuf,
    max_bytes: u64,
}

/// One file of a [`PlanCache`].
#[derive(Clone, Debug)]
pub struct CacheEntry {
    /// The path of the file.
    pub path: PathBuf,
    /// The model and the settings that it was compiled for, or `None` if the file is corrupt or incomplete.
    pub description: Option<String>,
    /// The file size.
    pub bytes: u64,
    /// The time of the last use.
    pub last_used: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct PlanHeader<T> {
    description: String,
    version: String,
    /// The fingerprints of the model's files and of the program that compiled them.
    fingerprints: Vec<FileFingerprint>,
    /// The checksum of each blob.
    checksums: Vec<u32>,
    contents: T,
}

/// Changes whenever the file is modified, created or deleted.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct FileFingerprint {
    path: PathBuf,
    size_and_time: Option<(u64, SystemTime)>,
}

impl FileFingerprint {
    fn from_path(path: &Path) -> Self {
        // Unlike mtime, ctime cannot be set back by a tool.
        #[cfg(unix)]
        let change_time = |metadata: &fs::Metadata| {
            use std::os::unix::fs::MetadataExt;
            Some(
                SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32),
            )
        };
        #[cfg(not(unix))]
        let change_time = |metadata: &fs::Metadata| metadata.modified().ok();
        let size_and_time =
            fs::metadata(path).ok().and_then(|metadata| Some((metadata.len(), change_time(&metadata)?)));
        Self { path: path.into(), size_and_time }
    }
}

/// The fingerprint of the running executable or library, taken at its first use.
static PROGRAM_FINGERPRINT: OnceLock<Option<FileFingerprint>> = OnceLock::new();

fn get_program_fingerprint() -> Option<&'static FileFingerprint> {
    PROGRAM_FINGERPRINT.get_or_init(|| env::current_exe().ok().map(|path| FileFingerprint::from_path(&path))).as_ref()
}

impl PlanCache {
    /// Keys this process's plans on the build of the shared `library` that contains tolka, instead of the executable's.
    /// Call it before any model is opened.
    pub fn set_program(library: &Path) {
        PROGRAM_FINGERPRINT.get_or_init(|| Some(FileFingerprint::from_path(library)));
    }

    /// Creates a cache in `directory` that evicts the least recently used plans to stay within `max_bytes`.
    pub fn new(directory: impl Into<PathBuf>, max_bytes: u64) -> Self {
        Self { directory: directory.into(), max_bytes }
    }

    /// The cache that `TOLKA_CACHE` and `TOLKA_CACHE_MB` configure: by default, 10 GB in the user's cache directory.
    ///
    /// Returns `None` if `TOLKA_CACHE` is unset and the user has no home directory.
    pub fn from_env() -> Result<Option<Self>> {
        let read_variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let megabytes = read_variable("TOLKA_CACHE_MB").map(|text| {
            let number = text.to_str().and_then(|text| text.parse::<u64>().ok());
            number.ok_or_else(|| Error::Setting(format!("TOLKA_CACHE_MB must be a whole number, not {text:?}")))
        });
        let max_bytes = megabytes.transpose()?.map_or(DEFAULT_MAX_BYTES, |number| number.saturating_mul(1_000_000));
        let directory = read_variable("TOLKA_CACHE").map(PathBuf::from).or_else(get_default_directory);
        Ok(directory.map(|directory| Self::new(directory, max_bytes)))
    }

    /// The directory of the plans.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Lists the plans, most recently used first. Other files in the directory are ignored.
    pub fn list_entries(&self) -> Result<Vec<CacheEntry>> {
        let files = match fs::read_dir(&self.directory) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            files => files.map_err(|cause| Error::Cache { path: self.directory.clone(), cause })?,
        };
        let entry = |file: fs::DirEntry| {
            let (path, metadata) = (file.path(), file.metadata().ok()?);
            let description = read_plan::<serde::de::IgnoredAny>(&path).map(|(header, _)| header.description);
            Some(CacheEntry { path, description, bytes: metadata.len(), last_used: metadata.modified().ok()? })
        };
        let plan_files = files.flatten().filter(|file| file.file_name().to_str().is_some_and(is_plan_name));
        let mut entries: Vec<_> = plan_files.filter_map(entry).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
        Ok(entries)
    }

    /// Removes every plan, and returns the removed entries.
    pub fn clear(&self) -> Result<Vec<CacheEntry>> {
        let entries = self.list_entries()?;
        for CacheEntry { path, .. } in &entries {
            fs::remove_file(path).map_err(|cause| Error::Cache { path: path.clone(), cause })?;
        }
        Ok(entries)
    }

    /// Loads the plan saved under `description`, if it is intact and none of its source files has changed.
    pub(crate) fn load<T: DeserializeOwned>(&self, description: &str) -> Option<(T, Vec<Bytes>)> {
        let path = self.get_plan_path(description);
        let (header, blobs) = read_plan::<T>(&path)?;
        let is_fresh = header.description == description
            && header.version == env!("CARGO_PKG_VERSION")
            && header
                .fingerprints
                .iter()
                .all(|fingerprint| *fingerprint == FileFingerprint::from_path(&fingerprint.path));
        let is_intact = || {
            let checksum = |blob: &Bytes| {
                let sum = container::compute_checksum(blob);
                blob.release_pages();
                sum
            };
            is_verified_today(&path) || blobs.iter().map(checksum).eq(header.checksums.iter().copied())
        };
        (is_fresh && is_intact()).then(|| {
            mark_verified(&path);
            (header.contents, blobs)
        })
    }

    /// Saves a plan compiled from `files`, unless one of them changed after `read_at`.
    pub(crate) fn save<T: Serialize>(
        &self,
        description: &str,
        (files, read_at): (&[PathBuf], SystemTime),
        contents: T,
        blobs: &[&[u8]],
    ) -> Option<()> {
        let fingerprints: Vec<_> = files
            .iter()
            .map(|path| FileFingerprint::from_path(path))
            .chain(get_program_fingerprint().cloned())
            .collect();
        let was_changing = |(_, change_time): (u64, SystemTime)| (read_at..=SystemTime::now()).contains(&change_time);
        if fingerprints.iter().filter_map(|fingerprint| fingerprint.size_and_time).any(was_changing) {
            return None;
        }
        let (version, checksums) =
            (env!("CARGO_PKG_VERSION").into(), blobs.iter().copied().map(container::compute_checksum));
        let header = PlanHeader {
            description: description.into(),
            version,
            fingerprints,
            checksums: checksums.collect(),
            contents,
        };
        let (header, path) = (serde_json::to_vec(&header).ok()?, self.get_plan_path(description));
        let bytes = header.len() + blobs.iter().map(|blob| blob.len()).sum::<usize>();
        self.shrink_to(self.max_bytes.checked_sub(bytes as u64)?, &path);
        self.create_directory(&self.directory).ok()?;
        container::write_private(&path, &header, blobs).ok().map(|()| mark_verified(&path))
    }

    /// Creates `directory`, which is the cache's or is inside it, with mode 0700, since plans hold the models' weights.
    pub(crate) fn create_directory(&self, directory: &Path) -> io::Result<()> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        {
            use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
            const MODE: u32 = 0o700;
            builder.mode(MODE);
            // Any other existing directory may have further uses, as /tmp has, and keeps its mode.
            if get_default_directory().is_some_and(|default| default == self.directory) {
                let _ = fs::set_permissions(&self.directory, fs::Permissions::from_mode(MODE));
            }
        }
        builder.recursive(true).create(directory)
    }

    fn shrink_to(&self, bytes: u64, replaced: &Path) {
        let mut total = 0;
        for entry in self.list_entries().unwrap_or_default().iter().filter(|entry| entry.path != replaced) {
            let is_complete = entry.path.extension().is_some_and(|extension| extension == EXTENSION);
            total += if is_complete { entry.bytes } else { 0 };
            let is_abandoned = !is_complete && entry.last_used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
            if is_complete && total > bytes || is_abandoned {
                // Another process may have removed it already.
                let _ = fs::remove_file(&entry.path);
            }
        }
    }

    /// The path depends on the program, since two programs would otherwise keep overwriting each other's plans.
    fn get_plan_path(&self, description: &str) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        (description, get_program_fingerprint().map(|program| &program.path)).hash(&mut hasher);
        self.directory.join(format!("{:016x}.{EXTENSION}", hasher.finish()))
    }
}

fn get_default_directory() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("tolka"))
}

fn read_plan<T: DeserializeOwned>(path: &Path) -> Option<(PlanHeader<T>, Vec<Bytes>)> {
    let (header, blobs) = container::open(path).ok()?;
    Some((serde_json::from_slice(&header).ok()?, blobs))
}

/// Sets the modification time to mark a plan as verified and just used. A read-only cache keeps its times.
fn mark_verified(path: &Path) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let time =
        SystemTime::UNIX_EPOCH + Duration::new(now.as_secs(), now.subsec_millis() * 1_000_000 + VERIFIED_MARKER_NANOS);
    let _ = File::open(path).and_then(|file| file.set_modified(time));
}

/// Checksumming a plan takes longer than the rest of startup. It is therefore done only after an external write and, to
/// detect disk errors, once a day.
fn is_verified_today(path: &Path) -> bool {
    let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let day = |time| since_epoch(time).as_secs() / SECONDS_PER_DAY;
    let has_marker = |time| since_epoch(time).subsec_nanos() % 1_000_000 == VERIFIED_MARKER_NANOS;
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| has_marker(time) && day(time) == day(SystemTime::now()))
}

/// Whether `name` is `HASH.plan`, or its temporary name `.HASH.plan.RANDOM`.
fn is_plan_name(name: &str) -> bool {
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    matches!(name.split('.').collect::<Vec<_>>()[..], [hash, EXTENSION] | ["", hash, EXTENSION, _] if is_hash(hash))
}
