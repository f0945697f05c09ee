//! A parsed document, in any format.

use std::sync::Arc;

use tolka_text::{DocumentError, Encoding, LanguageTag, Passage};

#[cfg(feature = "formats")]
use crate::format::Parser;
#[cfg(feature = "formats")]
use crate::formats::{charset, package::Package};
use crate::storage::PassageStore;
use crate::{Format, Renderer, read_document};

/// Separates the parts of a package in its rendered text. XML cannot contain this character.
pub(crate) const PART_SEPARATOR: char = '\0';

/// What a parser must know about the translation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DocumentOptions {
    /// The source language, if it is known.
    pub source_language: Option<LanguageTag>,
    /// The target language, if it is known. It replaces the language that the document declares.
    pub target_language: Option<LanguageTag>,
    /// The columns of a table to translate.
    pub columns: Vec<String>,
    /// Whether all machine output is marked for review. Entries that already have that mark are translated again.
    pub needs_review: bool,
}

/// A file, parsed into the passages to translate and the parts that are copied unchanged. Clones share the storage.
#[derive(Clone)]
pub struct Document(Arc<Contents>);

enum Contents {
    Text(PassageStore),
    #[cfg(feature = "formats")]
    Package(Package),
}

impl Document {
    /// Parses the `bytes` of a file. A text format is decoded as by [`read_document`].
    pub fn read(
        format: Format,
        bytes: &Arc<[u8]>,
        encoding: Option<Encoding>,
        options: &DocumentOptions,
    ) -> Result<Self, DocumentError> {
        #[cfg(feature = "formats")]
        if let Parser::Package(parse_package) = format.get_parser() {
            let mut package = Package::open(format, bytes.clone())?;
            parse_package(&mut package, options)?;
            return Ok(Self(Contents::Package(package).into()));
        }
        Self::parse(format, &read_document(&**bytes, format, encoding)?, options)
    }

    /// Parses `text`, whose `format` is not a package.
    pub fn parse(format: Format, text: &str, options: &DocumentOptions) -> Result<Self, DocumentError> {
        #[cfg(feature = "formats")]
        let mut storage = match format.get_parser() {
            Parser::Text(parse_text) => parse_text(text, options)?,
            Parser::Xml(parse_xml) => parse_xml(&charset::declare_utf8_in_xml(text), options)?,
            Parser::Package(_) => {
                let reason = format!("the format {format} is a zip archive, so it needs a file and not a string");
                return Err(DocumentError::without_line(reason));
            }
        };
        #[cfg(not(feature = "formats"))]
        let mut storage = match format {
            Format::Text => PassageStore::from_lines(text),
            _ => return Err(DocumentError::without_line("this build lacks the Cargo feature `documents`")),
        };
        storage.shrink_to_fit();
        Ok(Self(Contents::Text(storage).into()))
    }

    pub(crate) fn parts(&self) -> &[PassageStore] {
        match &*self.0 {
            Contents::Text(storage) => std::slice::from_ref(storage),
            #[cfg(feature = "formats")]
            Contents::Package(package) => package.parts(),
        }
    }

    /// Iterates over the passages to translate. No passage has more than 1,024 markers.
    ///
    /// A package has no meaningful lines, so the `line` of its passages is their 1-based number.
    pub fn passages(&self) -> Passages {
        let (document, pending) = (self.clone(), Vec::new().into_iter());
        let line = usize::from(matches!(*self.0, Contents::Text(_)));
        Passages { document, part_index: 0, record_offset: 0, pending, source_offset: 0, line }
    }

    /// Starts an output document, which takes the translation of each of [`passages`](Self::passages) in order.
    pub fn create_renderer(&self) -> Renderer {
        Renderer::new(self.clone())
    }

    /// The text of the document with each of its [`passages`](Self::passages) replaced by its translation.
    pub fn render(&self, translations: impl IntoIterator<Item = Passage>) -> String {
        let mut renderer = self.create_renderer();
        translations.into_iter().for_each(|translation| renderer.push(translation));
        renderer.finish()
    }

    /// Converts a rendered `text` of this document into the bytes of its file.
    pub fn encode(&self, text: String) -> Result<Vec<u8>, DocumentError> {
        match &*self.0 {
            Contents::Text(_) => Ok(text.into_bytes()),
            #[cfg(feature = "formats")]
            Contents::Package(package) => package.write(text.split(PART_SEPARATOR)),
        }
    }
}

/// The passages of a [`Document`], each decoded on demand.
#[derive(Clone)]
pub struct Passages {
    document: Document,
    part_index: usize,
    record_offset: usize,
    /// The remaining passages of the previous record.
    pending: std::vec::IntoIter<Passage>,
    /// The source offset of the previous record, which is on `line`.
    source_offset: usize,
    line: usize,
}

impl Iterator for Passages {
    type Item = Passage;

    fn next(&mut self) -> Option<Passage> {
        loop {
            if let Some(passage) = self.pending.next() {
                return Some(Passage { line: self.line + passage.line, ..passage });
            }
            let part = self.document.parts().get(self.part_index)?;
            let Some((record, next_offset)) = part.read_record(self.record_offset) else {
                (self.part_index, self.record_offset) = (self.part_index + 1, 0);
                continue;
            };
            self.record_offset = next_offset;
            self.pending = record.iter_passages().collect::<Vec<_>>().into_iter();
            if matches!(*self.document.0, Contents::Text(_)) {
                let count_line_feeds =
                    |range| part.source.get(range).map_or(0, |text: &str| text.matches('\n').count());
                let start = record.range().start;
                self.line += count_line_feeds(self.source_offset..start);
                self.line -= count_line_feeds(start..self.source_offset);
                self.source_offset = start;
            } else {
                self.line += usize::from(record.passage_count() > 0);
            }
        }
    }
}
