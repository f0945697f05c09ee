//! The layout of the Hugging Face cache.
//!
//! ```text
//! .locks/MODEL/ETAG.lock                held while a blob is written
//! MODEL/blobs/ETAG                      a file's content; ETAG.incomplete until it is complete
//! MODEL/snapshots/COMMIT/FILE           a link to its blob
//! MODEL/refs/REVISION                   COMMIT
//! MODEL/trees/COMMIT.json               the commit's files, as `huggingface_hub` listed them
//! MODEL/.no_exist/COMMIT/FILE           empty: the commit has no such file
//! MODEL/.no_exist/COMMIT/FILE.verified  empty: tolka has verified that; `huggingface_hub` ignores it
//! MODEL/.no_exist/COMMIT/FILE.refused   empty: a mirror rejected the request without an error code
//! ```

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use tolka_formats::{Result, WithPath, write_file};

use super::name::{Commit, Etag, ModelId};

const TREE_FORMAT_VERSION: u32 = 1;

/// The cache directory of one model.
pub(super) struct Repository<'a> {
    directory: PathBuf,
    lock_directory: PathBuf,
    revision: &'a str,
}

impl<'a> Repository<'a> {
    pub fn new(cache: &Path, name: ModelId<'a>) -> Self {
        let directory = name.to_directory_name();
        Self {
            directory: cache.join(&directory),
            lock_directory: cache.join(".locks").join(directory),
            revision: name.revision,
        }
    }

    /// The snapshot that the revision last resolved to, if any of it is cached.
    pub fn find_snapshot(&self) -> Option<Snapshot<'_>> {
        let read_ref = || Commit::parse(fs::read_to_string(self.ref_path()).ok()?.trim());
        let snapshot = self.open_snapshot(Commit::parse(self.revision).or_else(read_ref)?);
        snapshot.directory().is_dir().then_some(snapshot)
    }

    pub fn open_snapshot(&self, commit: Commit) -> Snapshot<'_> {
        Snapshot { repository: self, commit, tree: OnceCell::new() }
    }

    fn ref_path(&self) -> PathBuf {
        self.directory.join("refs").join(self.revision)
    }
}

/// What the cache records about a file that is not cached.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Absence {
    /// The commit has no such file.
    Verified,
    /// It has only a marker that any 403 or 404 may have caused. That suffices offline, and is checked again online.
    Unverified,
    /// The commit has the file, or may have it.
    Unknown,
}

#[derive(Deserialize)]
struct Tree {
    format_version: u32,
    files: BTreeMap<String, IgnoredAny>,
}

/// The cached files of one commit.
pub(super) struct Snapshot<'a> {
    repository: &'a Repository<'a>,
    pub commit: Commit,
    tree: OnceCell<Option<Tree>>,
}

impl Snapshot<'_> {
    pub fn directory(&self) -> PathBuf {
        self.repository.directory.join("snapshots").join(self.commit.as_str())
    }

    pub fn contains(&self, file: &str) -> bool {
        self.directory().join(file).is_file()
    }

    /// The first of `files` that is cached.
    pub fn find_first<'f>(&self, files: &[&'f str]) -> Option<&'f str> {
        files.iter().copied().find(|file| self.contains(file))
    }

    pub fn get_absence(&self, file: &str) -> Absence {
        let is_listed = self.read_tree().map(|tree| tree.files.contains_key(file));
        let marker = self.marker_path(file);
        if is_listed == Some(false) || marker.with_added_extension("verified").exists() {
            Absence::Verified
        } else if is_listed.is_none() && (marker.exists() || marker.with_added_extension("refused").exists()) {
            Absence::Unverified
        } else {
            Absence::Unknown
        }
    }

    /// Records that the commit has no `file`. With `is_shared`, it also writes `huggingface_hub`'s marker.
    pub fn mark_absent(&self, file: &str, is_shared: bool) {
        // Markers only save requests, so a read-only cache is not an error.
        let marker = self.marker_path(file);
        let _ = open_or_create(&marker.with_added_extension("verified"));
        if is_shared {
            let _ = open_or_create(&marker);
        }
    }

    /// Records that a mirror rejected `file` without an error code, which makes its absence [`Absence::Unverified`].
    pub fn mark_rejected(&self, file: &str) {
        let _ = open_or_create(&self.marker_path(file).with_added_extension("refused"));
    }

    /// Records that the revision resolves to this commit, unless it is the commit or the cache is read-only.
    pub fn write_ref(&self) {
        let path = self.repository.ref_path();
        if self.repository.revision != self.commit.as_str() {
            let _ = create_parent(&path).and_then(|()| write_file(&path, self.commit.as_str().as_bytes()));
        }
    }

    /// Adds `file`. Unless its blob is cached, `write_blob` must complete the partial file that it receives, or fail.
    pub fn add_file(
        &self,
        file: &str,
        etag: &Etag,
        write_blob: impl FnOnce(&mut File, &Path) -> Result<()>,
    ) -> Result<()> {
        // A wrong marker would hide the file from `huggingface_hub`. Usually there is none.
        let _ = fs::remove_file(self.marker_path(file));
        let etag = etag.as_str();
        let lock_path = self.repository.lock_directory.join(format!("{etag}.lock"));
        let lock = open_or_create(&lock_path)?;
        lock.lock().with_path(&lock_path)?;
        if self.contains(file) {
            return Ok(());
        }
        let blob = self.repository.directory.join("blobs").join(etag);
        if !blob.is_file() {
            let partial_path = blob.with_added_extension("incomplete");
            let mut partial = open_or_create(&partial_path)?;
            write_blob(&mut partial, &partial_path)?;
            partial.sync_all().with_path(&partial_path)?;
            fs::rename(&partial_path, &blob).with_path(&blob)?;
        }
        let link = self.directory().join(file);
        create_parent(&link)?;
        if link.is_symlink() {
            fs::remove_file(&link).with_path(&link)?;
        }
        let blobs = Path::new(&"../".repeat(1 + file.split('/').count())).join("blobs");
        // Where there are no symbolic links, `huggingface_hub` too moves the blob into the snapshot.
        create_symlink(&blobs.join(etag), &link).or_else(|_| fs::rename(&blob, &link)).with_path(&link)
    }

    fn read_tree(&self) -> Option<&Tree> {
        let read = || {
            let path = self.repository.directory.join("trees").join(format!("{}.json", self.commit.as_str()));
            let tree: Tree = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
            (tree.format_version == TREE_FORMAT_VERSION).then_some(tree)
        };
        self.tree.get_or_init(read).as_ref()
    }

    fn marker_path(&self, file: &str) -> PathBuf {
        self.repository.directory.join(".no_exist").join(self.commit.as_str()).join(file)
    }
}

/// Opens or creates a file for reading and writing, without truncating it.
fn open_or_create(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::options().read(true).write(true).create(true).truncate(false).open(path).with_path(path)
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).with_path(parent))
}

fn create_symlink(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(target, link);
}
