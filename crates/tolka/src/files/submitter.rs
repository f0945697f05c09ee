//! Starts files as texts, each in its own format.

use std::sync::Arc;

use tolka_text::DocumentError;

use super::{FileStream, PackageFile, SourceFile, TranslatedFile};
use crate::submitter::{RequestQueue, Submitter};
use crate::translator::TextContext;
use crate::{Error, Format, Handle, Result, Stream, TextError, Translation};

/// Starts the texts of one call, each in its own format, on one model or on those of a catalog.
pub(crate) trait TextStarter: Send {
    fn start_in_format(&mut self, text: &str, format: Format, context: TextContext) -> Result<Handle<Translation>>;
    fn get_queue(&self) -> &dyn RequestQueue;
}

/// `default_format` is that of the options of `starter`.
pub(crate) fn create_file_stream(starter: impl TextStarter + 'static, default_format: Format) -> FileStream {
    Stream::with_measure(Box::new(FileSubmitter { starter, default_format }), |file| file.bytes().len())
}

struct FileSubmitter<S> {
    starter: S,
    default_format: Format,
}

impl<S: TextStarter> FileSubmitter<S> {
    fn start_file(&mut self, file: &SourceFile) -> Result<Handle<TranslatedFile>> {
        let format = file.select_format(self.default_format)?;
        let package = format.is_package().then(|| Arc::new(PackageFile::new(file.clone(), format)));
        let text = if package.is_some() { String::new() } else { file.decode_text(format)? };
        // Every file is text 1, so that sampling does not depend on the other files of the stream.
        let context = TextContext { is_file: true, package: package.clone(), ..TextContext::new(1, false) };
        let handle = self.starter.start_in_format(&text, format, context).map_err(|error| match error {
            Error::Line { line, reason: TextError::InvalidDocument(reason) } => {
                file.create_error(DocumentError { line, reason })
            }
            other => other,
        })?;
        Ok(Handle::new(async move {
            let mut details = handle.await?;
            let text = std::mem::take(&mut details.text);
            details.alternatives.clear();
            let bytes = if let Some(package) = package { package.encode(text)? } else { text.into_bytes() };
            Ok(TranslatedFile { bytes, format, details })
        }))
    }
}

impl<S: TextStarter> Submitter<TranslatedFile, SourceFile> for FileSubmitter<S> {
    fn start_inputs(&mut self, files: &[&SourceFile], _: bool) -> Vec<Handle<TranslatedFile>> {
        files.iter().map(|file| self.start_file(file).unwrap_or_else(Handle::from_error)).collect()
    }

    fn get_queue(&self) -> &dyn RequestQueue {
        self.starter.get_queue()
    }
}
