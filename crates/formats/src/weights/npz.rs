//! A zip of NumPy arrays, as Marian and NumPy write it.

use std::io::{self, Seek, SeekFrom, Write};
use std::sync::Arc;

use tolka_graph::Tensor;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Loader, Loaders, WeightsFile, create_tensor_error, npy};
use crate::archive::Archive;
use crate::error::Result;

/// A larger entry needs Zip64, which Marian cannot read.
const MAX_ZIP32_BYTES: usize = (u32::MAX - 1024) as usize;

pub(super) fn create_loaders(source: &WeightsFile) -> Result<Loaders> {
    let archive = Arc::new(Archive::new(&source.path, source.bytes.clone())?);
    let create_loader = |name: &str| -> Loader {
        let (archive, path, name) = (archive.clone(), source.path.clone(), name.to_owned());
        Box::new(move || {
            npy::parse(&archive.read(&format!("{name}.npy"))?).map_err(|cause| create_tensor_error(&path, &name, cause))
        })
    };
    let names = archive.names().filter_map(|entry| entry.strip_suffix(".npy"));
    Ok(names.map(|name| (name.to_owned(), create_loader(name))).collect())
}

/// Marian reads only uncompressed entries whose local headers declare their sizes, so `out` must be seekable.
pub(super) fn write(out: &mut (impl Write + Seek), tensors: &[(String, Tensor)]) -> io::Result<()> {
    let mut out = DiscardAfterError { out: Some(out), position: 0 };
    let mut zip = ZipWriter::new(&mut out);
    for (name, tensor) in tensors {
        let unsupported_error = || io::Error::other(format!("tensor {name:?}: NumPy has no type {}", tensor.dtype()));
        zip.start_file(
            format!("{name}.npy"),
            SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(tensor.bytes().len() > MAX_ZIP32_BYTES),
        )?;
        zip.write_all(&npy::encode_header(tensor).ok_or_else(unsupported_error)?)?;
        zip.write_all(tensor.bytes())?;
    }
    zip.finish()?;
    // Reports an earlier write error even if the `ZipWriter` ignored it.
    out.out.ok_or_else(|| io::Error::other("an earlier write failed"))?.flush()
}

/// A writer that discards all output after its first error. A dropped [`ZipWriter`] continues to write, and prints any
/// error.
struct DiscardAfterError<W> {
    out: Option<W>,
    position: u64,
}

impl<W> DiscardAfterError<W> {
    fn call_inner<T>(&mut self, fallback: T, operation: impl FnOnce(&mut W) -> io::Result<T>) -> io::Result<T> {
        let result = self.out.as_mut().map_or(Ok(fallback), operation);
        // An interrupted call is retried, and the retry must reach the file.
        self.out.take_if(|_| result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::Interrupted));
        result
    }
}

impl<W: Write> Write for DiscardAfterError<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.call_inner(bytes.len(), |out| out.write(bytes)).inspect(|&written| self.position += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.call_inner((), W::flush)
    }
}

impl<W: Seek> Seek for DiscardAfterError<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let fallback = if let SeekFrom::Start(position) = to { position } else { self.position };
        self.position = self.call_inner(fallback, |out| out.seek(to))?;
        Ok(self.position)
    }
}
