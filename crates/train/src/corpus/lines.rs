//! Reads one file of a corpus, item by item: lines of text, or the images or labels of an IDX file.

use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use tolka_text::{Encoding, LineError, LineReader, MAX_LINE_BYTES, open_input_file};

use crate::error::{Error, Result, WithPath};

/// The magic number of an IDX file of unsigned bytes. The number of dimensions and their sizes follow it.
const IDX_MAGIC: [u8; 3] = [0, 0, 8];

pub(crate) fn is_standard_input(path: &Path) -> bool {
    path == "stdin" || path == "-"
}

pub(super) struct ItemFile {
    pub path: PathBuf,
    /// The number of items that have been read.
    pub read_count: u64,
    reader: ItemReader,
}

enum ItemReader {
    Text(Box<LineReader>),
    Idx { reader: BufReader<Box<dyn Read + Send>>, item_size: u64 },
}

impl ItemFile {
    pub fn open(path: &Path, is_idx: bool, encoding: Option<Encoding>) -> Result<Self> {
        let mut input: Box<dyn Read + Send> = if is_standard_input(path) {
            Box::new(io::stdin())
        } else if path.extension().is_some_and(|extension| extension == "gz") {
            Box::new(MultiGzDecoder::new(open_input_file(path).with_path(path)?))
        } else {
            Box::new(open_input_file(path).with_path(path)?)
        };
        let reader = if is_idx {
            ItemReader::Idx { item_size: read_idx_item_size(&mut input, path)?, reader: BufReader::new(input) }
        } else {
            ItemReader::Text(Box::new(tolka_documents::reject_binary(
                LineReader::new(input, encoding),
                &path.to_string_lossy(),
            )))
        };
        Ok(Self { path: path.into(), read_count: 0, reader })
    }

    /// Reads the next item. A text line is valid UTF-8 and has no line ending.
    pub fn read_item(&mut self) -> Result<Option<Vec<u8>>> {
        let create_error = |cause: &str| Err(Error::invalid_line(&self.path, self.read_count + 1, cause));
        let item = match &mut self.reader {
            ItemReader::Idx { reader, item_size } => {
                let mut item = Vec::new();
                match reader.take(*item_size).read_to_end(&mut item).with_path(&self.path)? as u64 {
                    0 => None,
                    byte_count if byte_count < *item_size => {
                        return create_error("the file ends in the middle of this item");
                    }
                    _ => Some(item),
                }
            }
            ItemReader::Text(reader) => match reader.read_line() {
                Ok(line) => line.map(String::into_bytes),
                Err(cause @ (LineError::Io(_) | LineError::Rejected(_))) => {
                    return Err(Error::invalid(&self.path, cause));
                }
                Err(cause) => return create_error(&cause.to_string()),
            },
        };
        self.read_count += u64::from(item.is_some());
        Ok(item)
    }

    pub fn is_blank(&self, item: &[u8]) -> bool {
        matches!(self.reader, ItemReader::Text(_)) && item.trim_ascii().is_empty()
    }
}

/// Reads the header of an IDX file, and returns the size of one item in bytes.
fn read_idx_item_size(input: &mut impl Read, path: &Path) -> Result<u64> {
    let create_error = || Error::invalid(path, "not an IDX file of unsigned bytes (the MNIST format)");
    let mut read_u32_bytes = || {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes).map(|()| bytes).map_err(|_| create_error())
    };
    let [magic @ .., rank] = read_u32_bytes()?;
    if magic != IDX_MAGIC {
        return Err(create_error());
    }
    let sizes = (0..rank).map(|_| Ok(u32::from_be_bytes(read_u32_bytes()?).into())).collect::<Result<Vec<u64>>>()?;
    let size = sizes.iter().skip(1).copied().fold(1, u64::saturating_mul);
    if (1..=MAX_LINE_BYTES as u64).contains(&size) { Ok(size) } else { Err(create_error()) }
}
