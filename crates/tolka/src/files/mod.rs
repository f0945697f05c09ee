//! Translation of whole files in any format.

mod memory;
mod source;
mod submitter;

use std::path::Path;

use tolka_formats::{Output, write_file};

pub use self::memory::read_translation_memory;
pub(crate) use self::source::PackageFile;
pub use self::source::SourceFile;
pub(crate) use self::submitter::{TextStarter, create_file_stream};
use crate::{Format, Result, Stream, Translation};

/// An ordered stream of files that share their batches. An error concerns one file, and the stream continues.
pub type FileStream = Stream<TranslatedFile, SourceFile>;

/// The translation of a [`SourceFile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TranslatedFile {
    /// The contents of the output file. A text format is in UTF-8.
    pub bytes: Vec<u8>,
    /// The format of both files.
    pub format: Format,
    /// The warnings, the score and the detected language. Its text is empty.
    pub details: Translation,
}

impl FileStream {
    /// Translates the file at `input`, and atomically creates or replaces `output`.
    pub(crate) fn translate_file(mut self, input: &Path, output: &Path) -> Result<Translation> {
        Output::File(output.into()).check_inputs([input])?;
        self.push(&SourceFile::open(input)?);
        let TranslatedFile { bytes, details, .. } = self.pop().expect("one file is in flight")?;
        write_file(output, &bytes)?;
        Ok(details)
    }
}
