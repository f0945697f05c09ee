//! Reads files through memory maps, and writes them by atomic replacement.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use atomic_write_file::AtomicWriteFile;
use memmap2::Mmap;
use tolka_graph::Bytes;

use crate::error::{Error, Result, WithPath};

/// Whether the extension of `path` is one of `extensions`, ignoring ASCII case.
pub fn has_extension(path: impl AsRef<Path>, extensions: &[&str]) -> bool {
    path.as_ref()
        .extension()
        .is_some_and(|actual| extensions.iter().any(|&expected| actual.eq_ignore_ascii_case(expected)))
}

/// Memory-maps a whole file, read-only. It may be replaced or deleted afterwards, but not modified in place.
pub fn map_file(path: &Path) -> Result<Bytes> {
    // Checked before opening, because opening a named pipe blocks until it has a writer.
    if !fs::metadata(path).with_path(path)?.is_file() {
        return Err(Error::invalid(path, "not a regular file"));
    }
    let file = File::open(path).with_path(path)?;
    // SAFETY: the map is sound while nobody changes the file in place. tolka and the Hugging Face
    // tools replace files by renaming, which leaves a map intact.
    #[allow(unsafe_code)]
    let map = Arc::new(unsafe { Mmap::map(&file) }.with_path(path)?);
    let bytes = Bytes::from_shared(map.clone());
    #[cfg(unix)]
    let bytes = bytes.with_release_fn(move |range| {
        // SAFETY: discarded pages of a read-only file mapping are reloaded unchanged. A failed `madvise` has no effect.
        #[allow(unsafe_code)]
        let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
    });
    Ok(bytes)
}

/// Opens a temporary file that replaces `path` when it is committed. If `path` is a symbolic link, its target is
/// replaced. The new file has the mode of the old one, and can be read.
pub fn open_replacement(path: &Path) -> io::Result<AtomicWriteFile> {
    // Renaming over a device or a pipe would destroy it.
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    AtomicWriteFile::options().read(true).open(fs::canonicalize(path).unwrap_or_else(|_| path.into()))
}

/// Replaces `path` with `bytes`. Readers see the old file or the whole new one.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically(path, |out| out.write_all(bytes))
}

/// Replaces `path` with the output of `write_content`. Readers see the old file or the whole new one.
pub(crate) fn write_atomically(
    path: &Path,
    write_content: impl FnOnce(&mut BufWriter<AtomicWriteFile>) -> io::Result<()>,
) -> Result<()> {
    open_replacement(path).and_then(|file| write_and_commit(file, write_content)).with_path(path)
}

/// Like [`write_atomically`], but the new file has mode 0600, whatever the umask and the old file's mode are.
pub(crate) fn write_private_file(
    path: &Path,
    write_content: impl FnOnce(&mut BufWriter<AtomicWriteFile>) -> io::Result<()>,
) -> Result<()> {
    let mut options = AtomicWriteFile::options();
    #[cfg(unix)]
    {
        use std::os::unix::fs::OpenOptionsExt as _;

        use atomic_write_file::unix::OpenOptionsExt as _;
        options.preserve_mode(false).mode(0o600);
    }
    options.read(false).open(path).and_then(|file| write_and_commit(file, write_content)).with_path(path)
}

fn write_and_commit(
    file: AtomicWriteFile,
    write_content: impl FnOnce(&mut BufWriter<AtomicWriteFile>) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    write_content(&mut out)?;
    out.into_inner()?.commit()
}
