//! Reads corpus files into batches. Only a window of the corpus is in memory at a time.
//!
//! A [`Corpus`] yields [`Record`]s, which are shuffled through temporary files. An [`ExampleEncoder`] converts them to
//! [`Example`]s, and [`BatchIterator`] sorts those by length and splits them into batches.

mod batches;
mod coverage;
mod encoding;
mod lines;
mod shuffle;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub(crate) use batches::{BatchCapacity, BatchIterator, Batcher, Dataset, EpochPosition, MAX_BATCH_COUNT, NEVER_STOP};
pub(crate) use encoding::{Example, ExampleEncoder, FieldRole, TextField};
use lines::ItemFile;
pub(crate) use lines::is_standard_input;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The maximum number of records that are read ahead from a pipe.
const READ_AHEAD_RECORDS: usize = 1024;
/// The interval at which the stop flag is polled while a pipe has no data.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A set of line-aligned files.
#[derive(Clone, Debug, Default)]
pub(crate) struct Corpus {
    pub files: Vec<PathBuf>,
    /// The number of tab-separated fields per line, if the first file is TSV.
    pub tsv_field_count: Option<usize>,
    /// Whether the files are MNIST's images and labels.
    pub is_idx: bool,
    /// The character encoding of text files without a byte order mark.
    pub encoding: Option<tolka_text::Encoding>,
    pub split: CorpusSplit,
}

/// The subset of records to read. Every n-th record can be held out for validation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum CorpusSplit {
    #[default]
    All,
    Every(u64),
    AllButEvery(u64),
}

/// The fields of all files at one line. `line` is 1-based.
#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    pub line: u64,
    pub fields: Vec<Vec<u8>>,
}

impl Record {
    pub fn text(&self, field: usize) -> &str {
        str::from_utf8(&self.fields[field]).expect("lines are checked as they are read")
    }
}

/// The size and checksum of a corpus, computed in one pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CorpusStatistics {
    #[serde(rename = "records")]
    pub record_count: u64,
    #[serde(rename = "bytes")]
    pub byte_count: u64,
    pub checksum: u32,
}

impl Corpus {
    /// Whether any file is a pipe, so that the corpus can be read only once.
    pub fn is_pipe(&self) -> bool {
        self.files.iter().any(|path| is_pipe(path))
    }

    pub fn field_count(&self) -> usize {
        self.files.len() + self.tsv_field_count.map_or(0, |fields| fields - 1)
    }

    /// Returns the path of the file that contains `field`.
    pub fn get_field_path(&self, field: usize) -> &Path {
        &self.files[field.saturating_sub(self.field_count() - self.files.len())]
    }

    /// Returns the records in order, without the lines that are blank in every file.
    pub fn read_records(&self) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
        let files =
            self.files.iter().map(|path| ItemFile::open(path, self.is_idx, self.encoding)).collect::<Result<_>>()?;
        let mut reader = RecordReader { files, tsv_field_count: self.tsv_field_count };
        let (split, mut count) = (self.split, 0_u64);
        Ok(std::iter::from_fn(move || reader.read_record().transpose()).filter(move |record| {
            count += 1;
            match split {
                CorpusSplit::Every(period) if record.is_ok() => count.is_multiple_of(period),
                CorpusSplit::AllButEvery(period) if record.is_ok() => !count.is_multiple_of(period),
                _ => true,
            }
        }))
    }

    /// Reads the records of a pipe on a separate thread, so that `stop` is observed while the read blocks.
    fn read_piped_records(self, stop: &AtomicBool) -> impl Iterator<Item = Result<Record>> {
        let (sender, receiver) = mpsc::sync_channel(READ_AHEAD_RECORDS);
        std::thread::spawn(move || match self.read_records() {
            Ok(mut records) => records.try_for_each(|record| sender.send(record)),
            Err(error) => sender.send(Err(error)),
        });
        std::iter::from_fn(move || {
            loop {
                match receiver.recv_timeout(STOP_POLL_INTERVAL) {
                    // Ctrl-C also terminates the process that writes to the pipe, possibly in the middle of a line.
                    _ if stop.load(Ordering::Relaxed) => return Some(Err(Error::Interrupted)),
                    Err(RecvTimeoutError::Timeout) => {}
                    record => return record.ok(),
                }
            }
        })
    }

    /// Reads the whole corpus, so that format errors are reported before training starts.
    pub fn compute_statistics(&self) -> Result<CorpusStatistics> {
        let mut statistics = CorpusStatistics::default();
        for record in self.read_records()? {
            statistics.record_count += 1;
            for field in record?.fields {
                statistics.byte_count += field.len() as u64;
                statistics.checksum = crc32c::crc32c_append(crc32c::crc32c_append(statistics.checksum, &field), b"\n");
            }
        }
        if statistics.record_count == 0 {
            Err(Error::invalid(&self.files[0], "the file is empty"))
        } else {
            Ok(statistics)
        }
    }
}

fn is_pipe(path: &Path) -> bool {
    is_standard_input(path) || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

struct RecordReader {
    files: Vec<ItemFile>,
    tsv_field_count: Option<usize>,
}

impl RecordReader {
    fn read_record(&mut self) -> Result<Option<Record>> {
        loop {
            let items = self.files.iter_mut().map(ItemFile::read_item).collect::<Result<Vec<_>>>()?;
            if items.iter().all(Option::is_none) {
                return Ok(None);
            }
            let mut pairs = self.files.iter().zip(&items);
            if !pairs.all(|(file, item)| item.as_ref().is_none_or(|item| file.is_blank(item))) {
                let Some(fields) = items.into_iter().collect() else { return Err(self.create_line_count_error()?) };
                return self.split_tsv_fields(Record { line: self.files[0].read_count, fields }).map(Some);
            }
        }
    }

    fn split_tsv_fields(&self, mut record: Record) -> Result<Record> {
        let Some(expected) = self.tsv_field_count else { return Ok(record) };
        let fields: Vec<_> = record.fields[0].split(|&byte| byte == b'\t').map(Vec::from).collect();
        if fields.len() != expected {
            let cause = format!("expected {expected} fields separated by tabs, but there are {}", fields.len());
            return Err(Error::invalid_line(&self.files[0].path, record.line, cause));
        }
        record.fields.splice(..1, fields);
        Ok(record)
    }

    fn create_line_count_error(&mut self) -> Result<Error> {
        for file in &mut self.files {
            while file.read_item()?.is_some() {}
        }
        Ok(Error::LineCountMismatch(self.files.iter().map(|file| (file.path.clone(), file.read_count)).collect()))
    }
}

/// Returns a generator that is seeded from all of `keys`, so that its output is reproducible after a restart.
pub(crate) fn derive_rng(keys: &[u64]) -> fastrand::Rng {
    let mixed = keys.iter().fold(0, |mixed, key| fastrand::Rng::with_seed(mixed ^ key).u64(..));
    fastrand::Rng::with_seed(mixed)
}
