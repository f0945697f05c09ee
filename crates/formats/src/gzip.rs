//! Decompresses gzipped model files, such as those of Firefox Translations.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use tolka_graph::Bytes;

use crate::archive::compute_max_uncompressed_size;
use crate::error::{Error, Result};

/// Removes a `.gz` suffix, if there is one: `vocab.spm.gz` becomes `vocab.spm`.
pub fn strip_gz_suffix(name: &str) -> &str {
    name.strip_suffix(".gz").unwrap_or(name)
}

pub(crate) fn decompress(path: &Path, compressed: &[u8]) -> Result<Bytes> {
    let (mut content, limit) = (Vec::new(), compute_max_uncompressed_size(compressed.len()) as u64);
    let to_corrupt_error = |cause: io::Error| match cause.kind() {
        io::ErrorKind::OutOfMemory => Error::invalid(path, "the decompressed data does not fit in memory"),
        _ => Error::invalid(path, format!("truncated or corrupt ({cause})")),
    };
    MultiGzDecoder::new(compressed).take(limit + 1).read_to_end(&mut content).map_err(to_corrupt_error)?;
    if content.len() as u64 > limit {
        let cause = format!("its {} bytes unpack to over {limit}, the size limit", compressed.len());
        return Err(Error::invalid(path, cause));
    }
    Ok(Bytes::from_shared(Arc::new(content)))
}
