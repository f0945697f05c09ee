//! A file to translate.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use tolka_documents::{Document, DocumentOptions, MAX_PACKAGE_BYTES, read_document};
use tolka_formats::WithPath;
use tolka_text::{DocumentError, open_input_file};

use crate::{Encoding, Error, Format, Result};

/// The name and the contents of a file to translate. Clones share the contents.
#[derive(Clone, Debug)]
pub struct SourceFile {
    name: String,
    bytes: Arc<[u8]>,
    format: Option<Format>,
    encoding: Option<Encoding>,
}

impl SourceFile {
    /// Creates a file from its contents. `name` appears in errors, and its extension selects the format.
    pub fn new(name: impl Into<String>, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self { name: name.into(), bytes: bytes.into(), format: None, encoding: None }
    }

    /// Reads the file at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = open_input_file(path).with_path(path)?;
        let name = path.display().to_string();
        if file.metadata().with_path(path)?.len() > MAX_PACKAGE_BYTES as u64 {
            let reason = format!("the document is longer than the limit of {MAX_PACKAGE_BYTES} bytes");
            return Err(Error::Document { name, cause: DocumentError::without_line(reason) });
        }
        Self::read(name, file)
    }

    /// Reads a file from `input`, but no further than the size limit of a document.
    pub fn read(name: impl Into<String>, input: impl Read) -> Result<Self> {
        let (name, mut bytes) = (name.into(), Vec::new());
        input.take(MAX_PACKAGE_BYTES as u64 + 1).read_to_end(&mut bytes).with_path(name.as_ref())?;
        Ok(Self::new(name, bytes))
    }

    /// Replaces the name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the format. Without one, [`Options::format`](crate::Options::format) applies unless it is plain text, and
    /// otherwise the format is [detected](Format::detect).
    pub fn format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// Sets the encoding of a text format without a byte order mark. By default, it is the one that the file declares,
    /// or else UTF-8.
    pub fn encoding(self, encoding: impl Into<Option<Encoding>>) -> Self {
        Self { encoding: encoding.into(), ..self }
    }

    /// The contents.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn select_format(&self, default_format: Format) -> Result<Format> {
        let requested = self.format.or(Some(default_format).filter(|&format| format != Format::Text));
        let format = match requested {
            Some(format) if format.is_package() => Ok(format),
            Some(format) => tolka_documents::check_not_binary(&self.name, &self.bytes).map(|()| format),
            None => Format::detect(&self.name, &self.bytes, self.encoding),
        };
        format.map_err(|cause| self.create_error(DocumentError::without_line(cause.to_string())))
    }

    pub(super) fn decode_text(&self, format: Format) -> Result<String> {
        read_document(&*self.bytes, format, self.encoding).map_err(|cause| self.create_error(cause))
    }

    pub(super) fn create_error(&self, cause: DocumentError) -> Error {
        Error::Document { name: self.name.clone(), cause }
    }
}

/// A file in a zip format. It is parsed when its languages are known, and the document later encodes the output.
pub(crate) struct PackageFile {
    file: SourceFile,
    format: Format,
    pub document: OnceLock<Document>,
}

impl PackageFile {
    pub(super) fn new(file: SourceFile, format: Format) -> Self {
        Self { file, format, document: OnceLock::new() }
    }

    pub fn parse(&self, options: &DocumentOptions) -> Result<Document> {
        Document::read(self.format, &self.file.bytes, None, options).map_err(|cause| self.file.create_error(cause))
    }

    /// Converts the translated `text` into a file. A file that was never parsed is already in the target language.
    pub(super) fn encode(&self, text: String) -> Result<Vec<u8>> {
        let Some(document) = self.document.get() else { return Ok(self.file.bytes.to_vec()) };
        document.encode(text).map_err(|cause| self.file.create_error(cause))
    }
}
