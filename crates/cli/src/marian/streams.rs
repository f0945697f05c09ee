//! The inputs and outputs of Marian's commands: plain files, gzip files and standard streams.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use tolka::Lines;
use tolka_formats::open_replacement;
use tolka_text::{LineReader, open_input_file};

use super::config::Config;

/// Whether `path` denotes standard input or output.
pub fn is_standard_stream(path: &str) -> bool {
    ["stdin", "stdout", "-"].contains(&path)
}

/// Whether `path` names a file descriptor that the caller has already opened, such as `/dev/stdout`.
pub fn is_file_descriptor(path: &str) -> bool {
    ["/dev/std", "/dev/fd/", "/proc/self/fd/"].iter().any(|prefix| path.starts_with(prefix))
}

/// A line-oriented input file.
pub struct LineInput {
    pub name: String,
    reader: LineReader,
}

impl LineInput {
    pub fn open(config: &Config, path: &str) -> Result<Self> {
        let encoding = config.parse_value("encoding")?;
        let file = || open_input_file(path.as_ref()).with_context(|| path.to_owned());
        let (name, reader): (_, Box<dyn Read + Send>) = match path {
            _ if is_standard_stream(path) => ("standard input", Box::new(io::stdin())),
            _ if path.ends_with(".gz") => (path, Box::new(MultiGzDecoder::new(file()?))),
            _ => (path, Box::new(file()?)),
        };
        Ok(Self {
            name: name.into(),
            reader: tolka_documents::reject_binary(LineReader::new(reader, Some(encoding)), name),
        })
    }

    /// Reads the next line, without its line ending or a byte order mark.
    pub fn read_line(&mut self) -> io::Result<Option<String>> {
        self.reader.read_line().map_err(|cause| self.create_error(cause))
    }

    /// Whether a line can be read without blocking.
    pub fn is_ready(&self) -> bool {
        self.reader.has_buffered_line()
    }

    pub fn create_error(&self, cause: impl std::fmt::Display) -> io::Error {
        io::Error::other(format!("{}: {cause}", self.name))
    }
}

/// Passes each result to `print`, with its index and a writer for `path`.
pub fn write_results<T: 'static>(
    path: &str,
    mut results: Lines<T>,
    mut print: impl FnMut(&mut dyn Write, T, usize) -> io::Result<()>,
) -> Result<()> {
    write_output(path, |out| {
        for index in 0.. {
            // Flushing would reduce the compression ratio.
            if !results.is_ready() && !path.ends_with(".gz") {
                out.flush()?;
            }
            let Some(result) = results.next() else { break };
            print(out, result?, index)?;
        }
        Ok(())
    })
}

/// Calls `write_contents` with a writer for `path`. A regular file is replaced only if that succeeds.
pub fn write_output(path: &str, write_contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write_contents = |file: &mut dyn Write| -> Result<()> {
        let mut out = BufWriter::new(file);
        if path.ends_with(".gz") {
            let mut compressed = BufWriter::new(GzEncoder::new(&mut out, Compression::default()));
            write_contents(&mut compressed)?;
            compressed.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        } else {
            write_contents(&mut out)?;
        }
        Ok(out.flush()?)
    };
    let write = || {
        if is_standard_stream(path) {
            return write_contents(&mut io::stdout().lock());
        }
        // Replacing a device, a pipe or the target of /dev/stdout would destroy it.
        if is_file_descriptor(path) || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
            return write_contents(&mut File::options().append(true).open(path)?);
        }
        let mut file = open_replacement(path.as_ref())?;
        write_contents(&mut file)?;
        Ok(file.commit()?)
    };
    write().map_err(|error| if error.is::<io::Error>() { error.context(format!("cannot write {path}")) } else { error })
}
