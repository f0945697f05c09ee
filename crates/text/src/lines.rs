//! Reads lines in any encoding, with LF, CRLF or CR endings and with or without a byte order mark.

use std::borrow::Cow;
use std::error::Error;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use crate::encoding::InvalidBytes;
use crate::{Encoding, LOOKAHEAD_TIMEOUT, LookaheadReader, Utf8Reader};

/// The maximum length of a line, in bytes.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// Why a line cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum LineError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is longer than the limit of {MAX_LINE_BYTES} bytes")]
    TooLong,
    #[error("not valid {encoding} at column {column}; give the file's encoding, as in --encoding windows-1252")]
    InvalidBytes { encoding: Encoding, column: usize },
    #[error("it contains a NUL, so the file is binary, or is UTF-16 and needs --encoding utf-16le or utf-16be")]
    Nul,
    #[error(transparent)]
    Rejected(Box<dyn Error + Send + Sync>),
}

impl LineError {
    /// The error for a read that failed after the decoded bytes `line` of a line.
    pub fn from_read_error(error: io::Error, line: &[u8]) -> Self {
        let column = String::from_utf8_lossy(line).trim_start_matches('\u{FEFF}').chars().count() + 1;
        match InvalidBytes::find_encoding(&error) {
            Some(_) if line.contains(&0) => Self::Nul,
            Some(encoding) => Self::InvalidBytes { encoding, column },
            None => Self::Io(error),
        }
    }
}

/// Reads a stream line by line, and returns each line as soon as its line feed has arrived.
///
/// A CR ends a line only in a stream whose first [`MAX_LINE_BYTES`] have no line feed before their last text, so a
/// stray one never shifts the lines of a parallel corpus. Only a first line with a CR inside it needs lookahead, which
/// lasts at most [`LOOKAHEAD_TIMEOUT`] for each read.
pub struct LineReader {
    input: Utf8Reader<LookaheadReader>,
    is_first_line: bool,
    /// The check of the first bytes, until it has run.
    head_check: Option<HeadCheck>,
}

type HeadCheck = Box<dyn FnOnce(&[u8]) -> Result<(), LineError> + Send + Sync>;

impl LineReader {
    /// Decodes `input` as its byte order mark says, else as `encoding`, else as UTF-8.
    pub fn new(input: impl Read + Send + 'static, encoding: Option<Encoding>) -> Self {
        let input = Utf8Reader::new(LookaheadReader::new(input), encoding);
        Self { input, is_first_line: true, head_check: None }
    }

    /// Makes the first read fail if `check` rejects the first bytes of the input.
    #[must_use]
    pub fn check_head<E: Error + Send + Sync + 'static>(
        self,
        check: impl FnOnce(&[u8]) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let check = |head: &[u8]| check(head).map_err(|error| LineError::Rejected(error.into()));
        Self { head_check: Some(Box::new(check)), ..self }
    }

    /// The next line without its ending or a byte order mark, or `None` at the end.
    pub fn read_line(&mut self) -> Result<Option<String>, LineError> {
        if let Some((check, input)) = self.head_check.take().zip(self.input.get_input_if_drained()) {
            check(input.peek()?)?;
        }
        let mut bytes = Vec::new();
        let result = self.input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
        let is_io_error = result.as_ref().is_err_and(|error| InvalidBytes::find_encoding(error).is_none());
        if std::mem::take(&mut self.is_first_line) && !is_io_error && has_carriage_return_endings(&bytes) {
            let converts_carriage_returns = !bytes.ends_with(b"\n")
                // Invalid bytes fail again when their line is read.
                || self.read_final_line_endings(&mut bytes).or_else(|error| match InvalidBytes::find_encoding(&error) {
                    Some(_) => Ok(false),
                    None => Err(error),
                })?;
            self.input.rewind(bytes, converts_carriage_returns);
            return self.read_line();
        }
        bytes.pop_if(|last| *last == b'\n');
        match result.map_err(|error| LineError::from_read_error(error, &bytes))? {
            0 => Ok(None),
            _ if bytes.len() > MAX_LINE_BYTES => Err(LineError::TooLong),
            _ if bytes.contains(&0) => Err(LineError::Nul),
            _ => Ok(Some(trim_line(str::from_utf8(&bytes).expect("decoded text is valid UTF-8")).into())),
        }
    }

    /// Whether [`read_line`](Self::read_line) would return a line without waiting for input.
    pub fn has_buffered_line(&self) -> bool {
        self.input.buffer().contains(&b'\n')
    }

    /// Appends the line endings that come next to `consumed`, and returns whether the input ends with them.
    fn read_final_line_endings(&mut self, consumed: &mut Vec<u8>) -> io::Result<bool> {
        while consumed.len() <= MAX_LINE_BYTES {
            if let Some(input) = self.input.get_input_if_drained()
                && !input.wait_until_readable(LOOKAHEAD_TIMEOUT)?
            {
                break;
            }
            let chunk = self.input.fill_buf()?;
            if chunk.is_empty() || !chunk.iter().all(is_line_ending) {
                return Ok(chunk.is_empty());
            }
            let length = chunk.len();
            consumed.extend(chunk);
            self.input.consume(length);
        }
        Ok(false)
    }
}

fn is_line_ending(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Whether the lines of `text` end in CR alone. The endings after its last text do not count, since editors append a
/// line feed.
fn has_carriage_return_endings(text: &[u8]) -> bool {
    let body = &text[..text.iter().rposition(|byte| !is_line_ending(byte)).unwrap_or(0)];
    body.contains(&b'\r') && !body.contains(&b'\n')
}

/// Replaces each CRLF and each other CR with a line feed.
pub(crate) fn replace_carriage_returns(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Converts each CR to a line feed, if the lines of `text` end in CR alone.
pub fn convert_carriage_returns(text: &str) -> Cow<'_, str> {
    if has_carriage_return_endings(text.as_bytes()) { replace_carriage_returns(text).into() } else { text.into() }
}

/// The lines of `text`, without their endings or a byte order mark. A final line feed is followed by an empty line.
///
/// A CR inside a line stays there, so joining the lines with line feeds never changes their number.
pub fn split_lines(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split('\n').map(trim_line)
}

/// The range of each of [`split_lines`].
pub fn find_line_ranges(text: &str) -> impl Iterator<Item = Range<usize>> + Clone {
    split_lines(text).map(|line| {
        let start = line.as_ptr().addr() - text.as_ptr().addr();
        start..start + line.len()
    })
}

fn trim_line(line: &str) -> &str {
    line.trim_start_matches('\u{FEFF}').trim_end_matches('\r')
}
