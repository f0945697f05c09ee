//! Decodes bytes into text. Lines, documents and glossaries all go through [`Utf8Reader`].

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::str::FromStr;

use encoding_rs::{Decoder, DecoderResult};
use serde::{Deserialize, Serialize};

use crate::lines::replace_carriage_returns;

/// The maximum number of bytes per read from the input. Lines that arrive together are batched together.
const BUFFER_BYTES: usize = 1 << 20;

/// A character encoding, parsed from a label of the WHATWG Encoding Standard such as `latin1` or `utf-16le`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Encoding(pub &'static encoding_rs::Encoding);

/// A label that names no [`Encoding`].
#[derive(Debug, thiserror::Error)]
#[error("unknown encoding {0:?}; expected a label such as utf-8, utf-16le, windows-1252, koi8-r, gbk or shift_jis")]
pub struct UnknownEncoding(String);

impl Encoding {
    /// Returns `encoding`, or UTF-8 if it is `None`.
    pub fn or_utf8(encoding: Option<Self>) -> &'static encoding_rs::Encoding {
        encoding.map_or(encoding_rs::UTF_8, |encoding| encoding.0)
    }
}

impl FromStr for Encoding {
    type Err = UnknownEncoding;

    fn from_str(label: &str) -> Result<Self, UnknownEncoding> {
        let encoding = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        encoding.map(Self).ok_or_else(|| UnknownEncoding(label.into()))
    }
}

impl TryFrom<String> for Encoding {
    type Error = UnknownEncoding;

    fn try_from(label: String) -> Result<Self, UnknownEncoding> {
        label.parse()
    }
}

impl From<Encoding> for String {
    fn from(encoding: Encoding) -> Self {
        encoding.to_string()
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.name())
    }
}

/// The payload of the [`io::Error`] that a [`Utf8Reader`] returns for a malformed byte sequence.
#[derive(Debug, thiserror::Error)]
#[error("not valid {0}")]
pub(crate) struct InvalidBytes(pub Encoding);

impl InvalidBytes {
    /// The encoding that rejected the input, if that is the cause of `error`.
    pub fn find_encoding(error: &io::Error) -> Option<Encoding> {
        Some(error.get_ref()?.downcast_ref::<Self>()?.0)
    }
}

/// Transcodes a stream to UTF-8, without waiting for more input than one read gives.
///
/// It returns the text before a malformed sequence, and then an error on every read.
pub struct Utf8Reader<R> {
    input: BufReader<R>,
    decoder: Decoder,
    decoded: String,
    /// How many bytes of `decoded` have been consumed.
    offset: usize,
    state: DecoderState,
    /// Whether each CR becomes a line feed.
    converts_carriage_returns: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum DecoderState {
    Reading,
    Finished,
    Malformed,
}

impl<R: Read> Utf8Reader<R> {
    /// Decodes `input` as its byte order mark says, which is dropped, else as `encoding`, else as UTF-8.
    pub fn new(input: R, encoding: Option<Encoding>) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, input),
            decoder: Encoding::or_utf8(encoding).new_decoder(),
            decoded: String::new(),
            offset: 0,
            state: DecoderState::Reading,
            converts_carriage_returns: false,
        }
    }

    /// The bytes that can be read without waiting.
    pub(crate) fn buffer(&self) -> &[u8] {
        &self.decoded.as_bytes()[self.offset..]
    }

    /// Returns `consumed` to the front of the stream. With `converts_carriage_returns`, each CR from there on becomes a
    /// line feed.
    pub(crate) fn rewind(&mut self, mut consumed: Vec<u8>, converts_carriage_returns: bool) {
        consumed.extend(self.buffer());
        let text = String::from_utf8(consumed).expect("decoded text is valid UTF-8");
        self.decoded = if converts_carriage_returns { replace_carriage_returns(&text) } else { text };
        (self.offset, self.converts_carriage_returns) = (0, converts_carriage_returns);
    }

    /// The undecoded input, unless the next read can be served without it.
    pub(crate) fn get_input_if_drained(&mut self) -> Option<&mut R> {
        let is_drained =
            self.buffer().is_empty() && self.input.buffer().is_empty() && self.state == DecoderState::Reading;
        is_drained.then(|| self.input.get_mut())
    }

    fn decode_chunk(&mut self) -> io::Result<()> {
        let bytes = self.input.fill_buf()?;
        let is_last = bytes.is_empty();
        self.offset = 0;
        self.decoded.clear();
        self.decoded
            .reserve(self.decoder.max_utf8_buffer_length(bytes.len()).expect("the chunk length cannot overflow"));
        let (result, length) = self.decoder.decode_to_string_without_replacement(bytes, &mut self.decoded, is_last);
        self.input.consume(length);
        self.state = match result {
            DecoderResult::Malformed(..) => DecoderState::Malformed,
            DecoderResult::InputEmpty if is_last => DecoderState::Finished,
            _ => DecoderState::Reading,
        };
        if self.converts_carriage_returns {
            self.decoded = replace_carriage_returns(&self.decoded);
        }
        Ok(())
    }
}

impl<R: Read> BufRead for Utf8Reader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.buffer().is_empty() && self.state == DecoderState::Reading {
            self.decode_chunk()?;
        }
        if self.buffer().is_empty() && self.state == DecoderState::Malformed {
            return Err(io::Error::new(io::ErrorKind::InvalidData, InvalidBytes(Encoding(self.decoder.encoding()))));
        }
        Ok(self.buffer())
    }

    fn consume(&mut self, length: usize) {
        self.offset += length;
    }
}

impl<R: Read> Read for Utf8Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
