//! Reads translation memories from files.

use std::path::Path;

use super::SourceFile;
use crate::{Encoding, Result, TranslationMemory};

/// Reads the TMX, XLIFF or gettext files at `paths` into one memory, in which later files take precedence.
///
/// `encoding` applies to files without a byte order mark. By default, it is the declared one, or else UTF-8.
pub fn read_translation_memory(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    encoding: Option<Encoding>,
) -> Result<TranslationMemory> {
    let mut units = Vec::new();
    for path in paths {
        let file = SourceFile::open(&path)?;
        let result = tolka_documents::read_translation_memory(&path.as_ref().to_string_lossy(), file.bytes(), encoding);
        units.extend(result.map_err(|cause| file.create_error(cause))?);
    }
    Ok(units.into())
}
