//! An in-memory zip archive: a model package, or the arrays of an `.npz`.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tolka_graph::Bytes;
use zip::{CompressionMethod, ZipArchive};

use crate::error::{Error, Result};

/// The maximum ratio of an archive's uncompressed size to its own size. Weights compress by about 10%, and text by
/// about 90%.
const MAX_COMPRESSION_RATIO: u128 = 64;
/// The uncompressed size in bytes that is allowed for any archive, regardless of the ratio.
const MIN_UNCOMPRESSED_LIMIT: u128 = 16 << 20;

/// The maximum uncompressed size in bytes that is allowed for a file of `compressed_size` bytes.
pub(crate) fn compute_max_uncompressed_size(compressed_size: usize) -> u128 {
    MIN_UNCOMPRESSED_LIMIT.max(MAX_COMPRESSION_RATIO * compressed_size as u128)
}

pub(crate) struct Archive {
    path: PathBuf,
    bytes: Bytes,
    zip: ZipArchive<Cursor<CursorBytes>>,
    /// The index in `zip` of each file, keyed by its name without `.` components.
    entry_indices: BTreeMap<String, usize>,
}

/// Wraps [`Bytes`] in the `AsRef<[u8]>` that a [`Cursor`] requires.
#[derive(Clone)]
struct CursorBytes(Bytes);

impl AsRef<[u8]> for CursorBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Archive {
    /// Reads the central directory of the zip in `bytes`. `path` is only used in error messages.
    pub fn new(path: &Path, bytes: Bytes) -> Result<Self> {
        if !bytes.starts_with(b"PK") {
            return Err(Error::invalid(path, "not a zip archive"));
        }
        let to_corrupt_error = |cause| Error::invalid(path, format!("truncated or corrupt ({cause})"));
        let zip = ZipArchive::new(Cursor::new(CursorBytes(bytes.clone()))).map_err(to_corrupt_error)?;
        let mut entry_indices = BTreeMap::new();
        let mut uncompressed_size = 0;
        for index in 0..zip.len() {
            let entry = zip.by_index_data(index).map_err(to_corrupt_error)?;
            let name = String::from_utf8_lossy(entry.name_raw());
            let Some(name) = normalize_entry_name(&name) else {
                return Err(Error::invalid(path, format!("the entry {name:?} has a path outside the archive")));
            };
            uncompressed_size += u128::from(entry.size());
            // macOS adds a directory of extended attributes to the archives that it creates.
            if !entry.is_dir() && !name.starts_with("__MACOSX/") {
                entry_indices.insert(name, index);
            }
        }
        if uncompressed_size > compute_max_uncompressed_size(bytes.len()) {
            let cause =
                format!("its {} bytes would unpack to {uncompressed_size}, which exceeds the limit", bytes.len());
            return Err(Error::invalid(path, cause));
        }
        Ok(Self { path: path.into(), bytes, zip, entry_indices })
    }

    /// If all entries are in one top-level directory, makes their names relative to it.
    pub fn strip_root_directory(&mut self) {
        let Some((directory, _)) = self.names().next().and_then(|name| name.split_once('/')) else { return };
        let prefix = format!("{directory}/");
        let stripped =
            self.entry_indices.iter().map(|(name, &index)| Some((name.strip_prefix(&prefix)?.to_owned(), index)));
        if let Some(entry_indices) = stripped.collect() {
            self.entry_indices = entry_indices;
        }
    }

    /// The entry names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entry_indices.keys().map(String::as_str)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.find_index(name).is_some()
    }

    /// Reads an entry and verifies its size and CRC. An uncompressed entry is not copied.
    pub fn read(&self, name: &str) -> Result<Bytes> {
        let path = self.path.join(name);
        let Some(index) = self.find_index(name) else { return Err(Error::NotFound(path)) };
        self.extract_entry(index).map_err(|cause| Error::invalid(&path, format!("cannot be unpacked: {cause}")))
    }

    /// Finds an uncompressed entry that equals `content`, and returns its slice of the archive.
    pub fn find_stored_entry(&self, content: &[u8]) -> Option<Bytes> {
        let mut zip = self.zip.clone();
        self.entry_indices.values().find_map(|&index| {
            self.zip.by_index_data(index).ok().filter(|entry| entry.size() == content.len() as u64)?;
            let start = usize::try_from(zip.by_index_raw(index).ok()?.data_start()?).ok()?;
            let range = start..start.checked_add(content.len())?;
            (self.bytes.get(range.clone())? == content).then(|| self.bytes.slice(range))
        })
    }

    fn find_index(&self, name: &str) -> Option<usize> {
        self.entry_indices.get(&normalize_entry_name(name)?).copied()
    }

    fn extract_entry(&self, index: usize) -> Result<Bytes, Box<dyn std::error::Error>> {
        let mut zip = self.zip.clone();
        let entry = zip.by_index(index)?;
        let size = usize::try_from(entry.size())?;
        if entry.compression() == CompressionMethod::Stored {
            let start = usize::try_from(entry.data_start().ok_or("its data is missing")?)?;
            let range = start..start.saturating_add(size);
            if crc32fast::hash(self.bytes.get(range.clone()).ok_or("truncated")?) != entry.crc32() {
                return Err("invalid checksum".into());
            }
            return Ok(self.bytes.slice(range));
        }
        let mut content = Vec::new();
        content.try_reserve_exact(size)?;
        // Reading one extra byte reaches the end of a valid stream, which triggers the CRC check, and detects a longer
        // stream.
        entry.take(size as u64 + 1).read_to_end(&mut content)?;
        if content.len() != size {
            return Err(format!("its length differs from the declared {size} bytes").into());
        }
        Ok(Bytes::from_shared(Arc::new(content)))
    }
}

/// Removes the `.` components of `name`. Returns `None` if `name` could refer to a path outside the archive.
fn normalize_entry_name(name: &str) -> Option<String> {
    let components = Path::new(name).components().filter(|component| *component != Component::CurDir);
    let components = components.map(|component| match component {
        Component::Normal(component) => component.to_str(),
        _ => None,
    });
    Some(components.collect::<Option<Vec<_>>>()?.join("/"))
}
