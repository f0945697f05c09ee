//! Records what each output was made from, so that a later run can tell whether it is current or has been edited.
//!
//! The journal has one JSON object on each line. A record is appended before its output is written, so after an
//! interruption the file on disk matches either its new record or an earlier one.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// The name of the journal in an output directory.
pub const JOURNAL_NAME: &str = ".tolka-journal";

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// The path of the output below its directory, with slashes.
    pub path: String,
    /// The hash of the source file.
    pub source: String,
    /// The hash of the models and options.
    pub settings: String,
    /// The hash of the output file.
    pub output: String,
    pub warning_count: usize,
}

#[derive(Default)]
pub struct Journal {
    /// The path and the exclusively locked file. Without them, the records last only for this run.
    storage: Option<(PathBuf, File)>,
    /// By the path of the output, oldest first.
    records: BTreeMap<String, Vec<Record>>,
    /// The last record that the file had when it was opened. Its output may have been interrupted.
    pub last_record: Option<Record>,
    is_changed: bool,
}

impl Journal {
    /// Opens or creates the journal at `path`, and fails if another process has it open.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut file = File::options().read(true).append(true).create(true).open(path)?;
            // A file system without locks is still usable.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                bail!("another tolka process is writing the same output");
            }
            let (mut bytes, mut records) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
            file.read_to_end(&mut bytes)?;
            let mut last_record = None;
            // An incomplete line is ignored. At worst, its output then counts as edited.
            for record in bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
                let record: &Record = last_record.insert(record);
                records.entry(record.path.clone()).or_default().push(record.clone());
            }
            if bytes.last().is_some_and(|&byte| byte != b'\n') {
                writeln!(file)?;
            }
            Ok(Self { storage: Some((path.into(), file)), records, last_record, is_changed: false })
        };
        open().with_context(|| path.display().to_string())
    }

    /// The records of the output at `path`, oldest first.
    pub fn get_records(&self, path: &str) -> &[Record] {
        self.records.get(path).map_or(&[], Vec::as_slice)
    }

    /// Appends `record`, and calls `write_output`. If that succeeds, the earlier records of the output are obsolete.
    pub fn commit(&mut self, record: Record, write_output: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        if let Some((path, file)) = &mut self.storage {
            file.write_all(format_record(&record).as_bytes()).with_context(|| path.display().to_string())?;
        }
        self.is_changed = true;
        write_output()?;
        self.records.insert(record.path.clone(), vec![record]);
        Ok(())
    }

    /// Removes obsolete records from the file, or the file itself if it has no records.
    pub fn close(self) -> anyhow::Result<()> {
        let Some((path, _)) = &self.storage else { return Ok(()) };
        if self.records.is_empty() {
            fs::remove_file(path).with_context(|| path.display().to_string())?;
        } else if self.is_changed {
            let text: String = self.records.values().flatten().map(format_record).collect();
            tolka_formats::write_file(path, text.as_bytes())?;
        }
        Ok(())
    }
}

fn format_record(record: &Record) -> String {
    serde_json::to_string(record).expect("a record holds only plain values") + "\n"
}

/// A writer that hashes its input.
#[derive(Default)]
pub struct ContentHasher(Xxh3);

impl ContentHasher {
    pub fn finish(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

impl Write for ContentHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the hash of the rest of `input`.
pub fn hash_contents(mut input: impl Read) -> io::Result<String> {
    let mut hasher = ContentHasher::default();
    io::copy(&mut input, &mut hasher)?;
    Ok(hasher.finish())
}
