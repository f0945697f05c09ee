//! A text as a sequence of passages, and the writer that puts their translations together.

use tolka_documents::{Document, DocumentOptions, Format, Renderer};
use tolka_text::{Passage, split_lines};

use super::TextContext;
use crate::{Error, Result, TextError};

pub(super) enum SourceText {
    /// Each line is a passage, so it needs no parsing.
    Text(String),
    Document(Document),
}

#[derive(Clone)]
pub(super) enum OutputWriter {
    /// Each line so far ends in a line feed.
    Text(String),
    Document(Renderer),
}

impl SourceText {
    /// Parses `text`, or the package of `context` if it has one.
    pub fn parse(text: &str, format: Format, context: &TextContext, options: &DocumentOptions) -> Result<Self> {
        if let Some(package) = &context.package {
            let document = package.parse(options)?;
            return Ok(Self::Document(package.document.get_or_init(|| document).clone()));
        }
        if format == Format::Text && !context.is_file {
            return Ok(Self::Text(text.into()));
        }
        Document::parse(format, text, options).map(Self::Document).map_err(|error| Error::Line {
            line: context.lines_before + error.line.max(usize::from(!context.is_file)),
            reason: TextError::InvalidDocument(error.reason),
        })
    }

    pub fn iter_passages(&self) -> Box<dyn Iterator<Item = Passage> + Send + '_> {
        match self {
            Self::Text(text) => {
                Box::new(split_lines(text).zip(1..).map(|(line, line_number)| Passage::new(line_number, line)))
            }
            Self::Document(document) => Box::new(document.passages()),
        }
    }

    pub fn create_writer(&self) -> OutputWriter {
        match self {
            Self::Text(_) => OutputWriter::Text(String::new()),
            Self::Document(document) => OutputWriter::Document(document.create_renderer()),
        }
    }
}

impl OutputWriter {
    pub fn finish(self) -> String {
        match self {
            Self::Text(mut text) => {
                text.pop();
                text
            }
            Self::Document(renderer) => renderer.finish(),
        }
    }

    /// Appends `passage`, and returns the number of bytes by which the output has grown.
    pub fn write_passage(&mut self, passage: Passage) -> usize {
        match self {
            Self::Text(text) => {
                text.extend([&*passage.text, "\n"]);
                passage.text.len() + 1
            }
            Self::Document(renderer) => {
                let previous_bytes = renderer.heap_bytes();
                renderer.push(passage);
                renderer.heap_bytes().saturating_sub(previous_bytes)
            }
        }
    }
}
