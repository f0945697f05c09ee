//! Decodes the bytes of a document in a text format.

use std::borrow::Cow;
use std::io::Read;

use tolka_text::{DocumentError, Encoding, LineError, Utf8Reader, convert_carriage_returns};

use crate::Format;

/// The maximum size of a document in a text format, which is read into memory at once.
pub const MAX_DOCUMENT_BYTES: usize = 64 << 20;

/// An upper bound on the bytes of text that are parsed in `file`, before any conversion to UTF-8.
pub fn estimate_text_bytes(format: Format, file: &[u8]) -> usize {
    #[cfg(feature = "formats")]
    if format.is_package() {
        return crate::formats::package::estimate_text_bytes(file);
    }
    file.len()
}

/// Reads and decodes the whole of `input`, which must be within [`MAX_DOCUMENT_BYTES`].
///
/// The encoding is that of a byte order mark, else `encoding`, else the charset that the document declares,
/// else UTF-8. Another declared charset over valid non-ASCII UTF-8 is ambiguous, and an error. Lines that all end in CR
/// alone get line feeds.
pub fn read_document(input: impl Read, format: Format, encoding: Option<Encoding>) -> Result<String, DocumentError> {
    read_text(input, format, encoding, MAX_DOCUMENT_BYTES)
}

/// Like [`read_document`], for an `input` within `max_bytes`.
pub(crate) fn read_text(
    input: impl Read,
    format: Format,
    encoding: Option<Encoding>,
    max_bytes: usize,
) -> Result<String, DocumentError> {
    let count_lines = |bytes: &[u8]| bytes.split(|&byte| byte == b'\n').count();
    let mut bytes = Vec::new();
    let read_result = input.take(max_bytes as u64 + 1).read_to_end(&mut bytes).map_err(|error| error.to_string());
    let size_error = format!("the document is longer than the limit of {max_bytes} bytes");
    if let Some(reason) = read_result.err().or((bytes.len() > max_bytes).then_some(size_error)) {
        return Err(DocumentError { line: count_lines(&bytes), reason });
    }
    // A page that declares no charset depends on its byte order mark.
    let has_bom = encoding_rs::Encoding::for_bom(&bytes).is_some();
    let mut text = String::from(if has_bom { "\u{FEFF}" } else { "" });
    #[cfg(feature = "formats")]
    let declared = (encoding.is_none() && !has_bom)
        .then(|| crate::formats::charset::find_declared_encoding(format, &bytes))
        .flatten();
    #[cfg(not(feature = "formats"))]
    let declared: Option<Encoding> = None;
    if let Some(declared) = declared.filter(|declared| declared.0 != encoding_rs::UTF_8)
        && let Some(offset) = bytes.iter().position(|byte| !byte.is_ascii())
        && str::from_utf8(&bytes).is_ok()
    {
        let reason = format!(
            "the declared charset is {declared}, but the bytes are valid UTF-8; \
             give the file's encoding with --encoding utf-8 or --encoding {declared}"
        );
        return Err(DocumentError { line: count_lines(&bytes[..offset]), reason });
    }
    let encoding = encoding.or(declared);
    let result = Utf8Reader::new(&*bytes, encoding).read_to_string(&mut text);
    if let Cow::Owned(converted) = convert_carriage_returns(&text) {
        text = converted;
    }
    let (error, offset) = match (text.find('\0'), result) {
        (Some(offset), _) => (LineError::Nul, offset),
        (None, Err(error)) => {
            let line = text.rsplit('\n').next().unwrap_or_default();
            (LineError::from_read_error(error, line.as_bytes()), text.len())
        }
        (None, Ok(_)) => return Ok(text),
    };
    Err(DocumentError { line: count_lines(&text.as_bytes()[..offset]), reason: error.to_string() })
}
