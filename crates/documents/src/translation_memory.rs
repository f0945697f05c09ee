//! Reads a translation memory from a TMX, XLIFF or gettext file.

use tolka_text::{DocumentError, Encoding, FILE_HEAD_BYTES, MemoryUnit};

use crate::decode::read_text;
use crate::{Format, check_not_binary};

/// The maximum size of a translation memory file.
pub const MAX_MEMORY_BYTES: usize = 1 << 30;

/// Reads the approved translations in the `bytes` of a TMX, XLIFF or gettext file, which must be within
/// [`MAX_MEMORY_BYTES`].
///
/// The content decides the format, or else the extension of `file_name`. The bytes are decoded as by
/// [`read_document`](crate::read_document). Entries that are untranslated, fuzzy or marked for review are skipped.
pub fn read_translation_memory(
    file_name: &str,
    bytes: &[u8],
    encoding: Option<Encoding>,
) -> Result<Vec<MemoryUnit>, DocumentError> {
    let reject_file =
        |cause: &str| DocumentError::without_line(format!("{cause}; a translation memory is TMX, XLIFF or gettext"));
    check_not_binary(file_name, bytes).map_err(|error| reject_file(&error.to_string()))?;
    let (head, ..) = Encoding::or_utf8(encoding).decode(&bytes[..bytes.len().min(FILE_HEAD_BYTES)]);
    let is_catalog = |file_name| Format::detect(file_name, bytes, encoding) == Ok(Format::Po);
    // TMX declares its encoding as XLIFF does.
    let format = match head.trim_start().starts_with('<') {
        true => Format::Xliff,
        false if is_catalog("") || is_catalog(file_name) => Format::Po,
        false => return Err(reject_file("it is neither XML nor a catalog")),
    };
    let text = read_text(bytes, format, encoding, MAX_MEMORY_BYTES)?;
    #[cfg(feature = "formats")]
    return match format {
        Format::Po => crate::formats::memory_units::list_catalog_units(&text),
        _ => crate::formats::memory_units::list_xml_units(&text),
    };
    #[cfg(not(feature = "formats"))]
    Err(DocumentError::without_line("this build lacks the Cargo feature `documents`"))
}
