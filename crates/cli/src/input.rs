//! The input files of a text command, and the loop that processes their lines.

use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Context;
use tolka::{Encoding, Format, Glossary, Lines, SourceFile, Utf8Reader};
use tolka_documents::{check_not_binary, read_document};
use tolka_text::{LOOKAHEAD_TIMEOUT, LineReader, LookaheadReader, open_input_file};

pub const WRITE_FAILED: &str = "cannot write the output";

#[derive(clap::Args)]
pub struct InputArguments {
    /// Text files, where - is standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    pub encoding_argument: EncodingArgument,
}

#[derive(clap::Args)]
pub struct EncodingArgument {
    /// The encoding of text files without a byte order mark, such as windows-1252, gbk or utf-16le
    /// [default: the charset that the document declares, else utf-8]
    #[arg(long, value_name = "LABEL")]
    pub encoding: Option<Encoding>,
}

impl EncodingArgument {
    /// Reads the glossary at `path`.
    pub fn read_glossary(&self, path: &Path) -> anyhow::Result<Glossary> {
        let mut source = InputFile::open_file(path, self.encoding)?;
        source.check_not_binary()?;
        let name = source.name.clone();
        Glossary::parse(&source.read_document(Format::Text)?).context(name)
    }
}

/// The file name and 1-based number of an input line. It is displayed as `file: line 3`.
#[derive(Clone, Copy)]
pub struct LineLocation<'a> {
    pub file: &'a str,
    pub line: usize,
}

impl std::fmt::Display for LineLocation<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: line {}", self.file, self.line)
    }
}

impl InputArguments {
    /// Fails if a file is missing, binary or a directory, so that a mistyped path is reported before a model is
    /// downloaded.
    pub fn check_files(&self) -> anyhow::Result<()> {
        tolka_formats::Output::Stdout.check_inputs(self.paths())?;
        self.check_existence()?;
        self.check_documents(InputFile::check_not_binary)
    }

    pub fn check_existence(&self) -> anyhow::Result<()> {
        self.paths().try_for_each(|file| file.metadata().map(drop).with_context(|| file.display().to_string()))
    }

    /// The input paths, excluding standard input.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|file| !is_standard_input(file))
    }

    /// Opens each regular file, and passes it to `check`. Pipes are skipped, since a read would consume their input.
    pub fn check_documents(&self, mut check: impl FnMut(&mut InputFile) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut files = self.files.iter().filter(|file| !is_standard_input(file) && (file.is_file() || file.is_dir()));
        files.try_for_each(|file| check(&mut InputFile::open(file, self.encoding_argument.encoding)?))
    }

    /// The inputs, of which there is at least one.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Passes each file to `process`, and each result to `print` with standard output.
    pub fn process_lines<T: 'static>(
        &self,
        process: impl Fn(Box<dyn Read + Send>) -> Lines<T>,
        mut print: impl FnMut(&mut dyn Write, T, LineLocation<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.for_each_document(io::stdout().lock(), |mut source, out| {
            source.check_not_binary()?;
            source.process_lines(out, &process, &mut print)
        })
    }

    /// Opens each file, which may be binary, and passes it to `process_file` with a buffer over `output`.
    pub fn for_each_document(
        &self,
        output: impl Write,
        mut process_file: impl FnMut(InputFile, &mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut out = BufWriter::new(output);
        let result = self
            .files
            .iter()
            .try_for_each(|file| process_file(InputFile::open(file, self.encoding_argument.encoding)?, &mut out));
        // The results that precede an invalid line are still written.
        out.flush().context(WRITE_FAILED).and(result)
    }
}

/// An open input file or standard input.
pub struct InputFile {
    pub name: String,
    reader: LookaheadReader,
    encoding: Option<Encoding>,
}

impl InputFile {
    /// Opens the file at `path`, or standard input if that is `-`.
    pub fn open(path: &Path, encoding: Option<Encoding>) -> anyhow::Result<Self> {
        match is_standard_input(path) {
            true => Ok(Self::new("standard input".into(), io::stdin(), encoding)),
            false => Self::open_file(path, encoding),
        }
    }

    pub fn open_file(path: &Path, encoding: Option<Encoding>) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        Ok(Self::new(name.clone(), open_input_file(path).context(name)?, encoding))
    }

    fn new(name: String, input: impl Read + Send + 'static, encoding: Option<Encoding>) -> Self {
        Self { name, reader: LookaheadReader::new(input), encoding }
    }

    /// Issues at most one read, so that a single line on a pipe is processed without delay.
    pub fn check_not_binary(&mut self) -> anyhow::Result<()> {
        let head = self.reader.peek().with_context(|| self.name.clone())?;
        check_not_binary(&self.name, head).with_context(|| self.name.clone())
    }

    /// Detects the format from the file name or the first bytes. It reads more while those bytes are a prefix of a
    /// signature.
    pub fn detect_format(&mut self) -> anyhow::Result<Format> {
        // The timeout starts when the first bytes have arrived.
        self.reader.peek().with_context(|| self.name.clone())?;
        let deadline = Instant::now() + LOOKAHEAD_TIMEOUT;
        let mut detect = || {
            while Format::is_head_incomplete(self.reader.peek()?, self.encoding)
                && self.reader.extend_buffer(deadline.saturating_duration_since(Instant::now()))?
            {}
            anyhow::Ok(Format::detect(&self.name, self.reader.peek()?, self.encoding)?)
        };
        detect().with_context(|| self.name.clone())
    }

    /// Whether the file name alone indicates `format`.
    pub fn has_extension_of(&self, format: Format) -> bool {
        Format::detect(&self.name, &[], None) == Ok(format)
    }

    /// Reads the whole file.
    pub fn read_file(self) -> tolka::Result<SourceFile> {
        SourceFile::read(self.name, self.reader)
    }

    /// Reads and decodes all lines of a text file.
    pub fn read_lines(mut self) -> anyhow::Result<Vec<String>> {
        self.check_not_binary()?;
        let (mut reader, mut lines) = (LineReader::new(self.reader, self.encoding), Vec::new());
        while let Some(line) =
            reader.read_line().with_context(|| LineLocation { file: &self.name, line: lines.len() + 1 }.to_string())?
        {
            lines.push(line);
        }
        Ok(lines)
    }

    /// Reads and decodes the whole file.
    pub fn read_document(self, format: Format) -> anyhow::Result<String> {
        read_document(self.reader, format, self.encoding).context(self.name)
    }

    /// Passes the file to `process`, and each result to `print` with `out`.
    pub fn process_lines<T: 'static>(
        self,
        out: &mut dyn Write,
        process: impl FnOnce(Box<dyn Read + Send>) -> Lines<T>,
        mut print: impl FnMut(&mut dyn Write, T, LineLocation<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut results = process(match self.encoding {
            Some(_) => Box::new(Utf8Reader::new(self.reader, self.encoding)),
            None => Box::new(self.reader),
        });
        for line in 1.. {
            if !results.is_ready() {
                out.flush().context(WRITE_FAILED)?;
            }
            let Some(result) = results.next().transpose().with_context(|| self.name.clone())? else { break };
            print(out, result, LineLocation { file: &self.name, line }).context(WRITE_FAILED)?;
        }
        Ok(())
    }
}

pub fn is_standard_input(file: &Path) -> bool {
    file.as_os_str() == "-"
}
