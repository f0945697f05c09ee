//! Opens input files, and looks ahead in a stream without blocking indefinitely.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// The number of leading bytes of a file from which its type is detected.
pub const FILE_HEAD_BYTES: usize = 64 << 10;

/// The timeout for lookahead input, which only determines how the preceding input is parsed.
///
/// It is finite because the writer of a pipe may be waiting for the result of the line that it has written.
pub const LOOKAHEAD_TIMEOUT: Duration = Duration::from_secs(2);

/// Opens the file at `path` for reading, and rejects a directory.
pub fn open_input_file(path: &Path) -> io::Result<File> {
    match path.is_dir() {
        true => Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a directory; list the files in it")),
        false => File::open(path),
    }
}

type BoxedReader = Box<dyn Read + Send>;

/// A reader whose next bytes can be examined before they are consumed.
pub struct LookaheadReader {
    input: BoxedReader,
    buffer: Vec<u8>,
    is_at_end: bool,
    /// A read that is in progress on another thread, which returns the input with the result.
    pending_read: Option<Receiver<(BoxedReader, io::Result<Vec<u8>>)>>,
}

impl LookaheadReader {
    /// Does not read from `input` yet.
    pub fn new(input: impl Read + Send + 'static) -> Self {
        Self { input: Box::new(input), buffer: Vec::new(), is_at_end: false, pending_read: None }
    }

    /// The unconsumed bytes. If there are none, it blocks for one read, so they are empty only at the end of the input.
    pub fn peek(&mut self) -> io::Result<&[u8]> {
        if self.buffer.is_empty() && self.pending_read.is_some() {
            self.extend_buffer(Duration::MAX)?;
        } else if self.buffer.is_empty() && !self.is_at_end {
            self.buffer = read_chunk(&mut self.input)?;
            self.is_at_end = self.buffer.is_empty();
        }
        Ok(&self.buffer)
    }

    /// Appends the result of one more read to the unconsumed bytes. Returns false at the end or after `timeout`.
    pub fn extend_buffer(&mut self, timeout: Duration) -> io::Result<bool> {
        if self.is_at_end {
            return Ok(false);
        }
        let pending_read = self.pending_read.get_or_insert_with(|| {
            let (sender, receiver) = mpsc::channel();
            let mut input = std::mem::replace(&mut self.input, Box::new(io::empty()));
            thread::spawn(move || {
                let result = read_chunk(&mut input);
                let _ = sender.send((input, result));
            });
            receiver
        });
        let (input, result) = match pending_read.recv_timeout(timeout) {
            Ok(received) => received,
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("the reader panicked")),
        };
        (self.input, self.pending_read) = (input, None);
        let chunk = result?;
        self.is_at_end = chunk.is_empty();
        self.buffer.extend(chunk);
        Ok(!self.is_at_end)
    }

    /// Waits until a read would not block. Returns false if it still would after `timeout`.
    pub(crate) fn wait_until_readable(&mut self, timeout: Duration) -> io::Result<bool> {
        Ok(!self.buffer.is_empty() || self.extend_buffer(timeout)? || self.is_at_end)
    }
}

impl Read for LookaheadReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        // A terminal reports the end of its input only once, so it is not read again.
        if self.buffer.is_empty() && self.pending_read.is_none() && !self.is_at_end {
            return self.input.read(output);
        }
        let length = self.peek()?.read(output)?;
        self.buffer.drain(..length);
        Ok(length)
    }
}

fn read_chunk(input: &mut BoxedReader) -> io::Result<Vec<u8>> {
    let mut chunk = vec![0; FILE_HEAD_BYTES];
    loop {
        match input.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => {
                chunk.truncate(result?);
                return Ok(chunk);
            }
        }
    }
}
