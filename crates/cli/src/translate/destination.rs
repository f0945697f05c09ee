//! The output file or directory of one target language, and the rules for replacing files in it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tolka::PlanCache;
use tolka_formats::{Output, open_replacement};

use super::journal::{JOURNAL_NAME, Journal, Record, hash_contents};
use super::plan::Source;

/// The length of the random suffix in the name of a replacement file.
const TEMPORARY_SUFFIX_BYTES: usize = 6;

pub struct Destination {
    path: PathBuf,
    is_directory: bool,
    journal: Journal,
    /// The hash of the models and options.
    settings: String,
    /// Whether files that a person has written are replaced.
    force: bool,
}

/// What a run must do about the output of one source.
pub enum OutputState {
    /// It is missing, out of date, or may be replaced.
    Pending,
    Current {
        warning_count: usize,
    },
    /// A person has edited it, and its source has not changed.
    Edited,
    /// It should be translated again, but that would destroy a person's work. The value is the reason.
    Conflict(&'static str),
}

impl Destination {
    /// A directory holds its own journal. That of a single file is in the cache, so that no file appears beside it.
    pub fn open(path: PathBuf, is_directory: bool, settings: String, force: bool) -> anyhow::Result<Self> {
        let journal = if is_directory {
            ensure!(!path.is_file(), "{}: the output must be a directory, but it is a file", path.display());
            Journal::open(&path.join(JOURNAL_NAME))?
        } else {
            open_cached_journal(&path)?
        };
        if let Some(record) = &journal.last_record {
            let output = if is_directory { path.join(&record.path) } else { path.clone() };
            // A stale temporary file does not affect this run, so a failure to remove it is ignored.
            let _ = remove_temporary_files(&output, &record.output);
        }
        Ok(Self { journal, path, is_directory, settings, force })
    }

    /// Fails if a single output file cannot be created. For a directory, opening its journal has shown that.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        if !self.is_directory {
            create_replacement(&self.path).with_context(|| self.path.display().to_string())?;
        }
        Ok(())
    }

    pub fn get_output_path(&self, source: &Source) -> PathBuf {
        if self.is_directory { self.path.join(&source.relative_path) } else { self.path.clone() }
    }

    fn get_journal_key(&self, source: &Source) -> String {
        let path = if self.is_directory { &source.relative_path } else { &self.path };
        // A lossy conversion would give distinct names that are not UTF-8 the same key.
        let encode_name = |name: &OsStr| {
            name.to_str().map_or_else(|| name.as_encoded_bytes().escape_ascii().to_string(), String::from)
        };
        let names: Vec<_> = path.iter().map(encode_name).collect();
        if self.is_directory { names.join("/") } else { names.last().cloned().unwrap_or_default() }
    }

    /// Compares the output of `source`, whose contents have the hash `source_hash`, with its records.
    pub fn get_state(&self, source: &Source, source_hash: &str) -> anyhow::Result<OutputState> {
        let path = self.get_output_path(source);
        let metadata = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(OutputState::Pending),
            result => result.with_context(|| path.display().to_string())?,
        };
        ensure!(metadata.is_file(), "{}: the output is not a regular file", path.display());
        Output::File(path.clone()).check_inputs([&source.path])?;
        let output_hash = File::open(&path).and_then(hash_contents).with_context(|| path.display().to_string())?;
        let records = self.journal.get_records(&self.get_journal_key(source));
        let is_current = |record: &Record| record.source == source_hash && record.settings == self.settings;
        Ok(match records.iter().rfind(|record| record.output == output_hash) {
            Some(record) if is_current(record) => OutputState::Current { warning_count: record.warning_count },
            _ if self.force => OutputState::Pending,
            _ if metadata.permissions().readonly() => OutputState::Conflict("it is read-only"),
            Some(_) => OutputState::Pending,
            None if metadata.len() == 0 => OutputState::Pending,
            None => match records.last() {
                Some(record) if is_current(record) => OutputState::Edited,
                Some(record) if record.source == source_hash => OutputState::Conflict("it has been edited"),
                Some(_) => OutputState::Conflict("it has been edited, and its source has changed"),
                None => OutputState::Conflict("it exists, and tolka has no record of writing it"),
            },
        })
    }

    /// Atomically writes the output of `source` with `write_contents`, which returns the number of warnings.
    pub fn write_output(
        &mut self,
        source: &Source,
        source_hash: String,
        write_contents: impl FnOnce(&mut dyn Write) -> anyhow::Result<usize>,
    ) -> anyhow::Result<()> {
        let path = self.get_output_path(source);
        let get_name = || path.display().to_string();
        let mut file = create_replacement(&path).with_context(get_name)?;
        let warning_count = write_contents(&mut file)?;
        let output = file.rewind().and_then(|()| hash_contents(&mut file)).with_context(get_name)?;
        // A person may have edited the file since the run started.
        let is_replaceable =
            matches!(self.get_state(source, &source_hash)?, OutputState::Pending | OutputState::Current { .. });
        ensure!(is_replaceable, "{}: it was edited during the translation, so it is kept", path.display());
        let (key, settings) = (self.get_journal_key(source), self.settings.clone());
        let record = Record { path: key, source: source_hash, settings, output, warning_count };
        self.journal.commit(record, || file.commit().with_context(get_name))
    }

    pub fn close(self) -> anyhow::Result<()> {
        self.journal.close()
    }
}

/// Opens the journal of the single file `output`. Without a writable cache, its records last only for this run.
fn open_cached_journal(output: &Path) -> anyhow::Result<Journal> {
    let Some(cache) = PlanCache::from_env()? else { return Ok(Journal::default()) };
    let absolute_path = std::path::absolute(output).with_context(|| output.display().to_string())?;
    let name = hash_contents(absolute_path.as_os_str().as_encoded_bytes())?;
    match Journal::open(&cache.directory().join("journals").join(name)) {
        Err(error) if error.is::<io::Error>() => Ok(Journal::default()),
        result => result,
    }
}

/// Removes the temporary files of `output` that a killed process has not renamed. They are named `.NAME.XXXXXX`, and
/// their contents have the hash `output_hash`.
fn remove_temporary_files(output: &Path, output_hash: &str) -> io::Result<()> {
    // If the output has these contents, the rename has happened.
    if output.is_file() && File::open(output).and_then(hash_contents).is_ok_and(|hash| hash == output_hash) {
        return Ok(());
    }
    let output = std::path::absolute(output)?;
    let Some((directory, name)) = output.parent().zip(output.file_name()) else { return Ok(()) };
    let prefix = [b".", name.as_encoded_bytes(), b"."].concat();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let has_temporary_name = entry.file_name().as_encoded_bytes().strip_prefix(&*prefix).is_some_and(|suffix| {
            suffix.len() == TEMPORARY_SUFFIX_BYTES && suffix.iter().all(u8::is_ascii_alphanumeric)
        });
        if has_temporary_name
            && entry.file_type()?.is_file()
            && hash_contents(File::open(entry.path())?)? == output_hash
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn create_replacement(path: &Path) -> io::Result<tolka_formats::ReplacementFile> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    open_replacement(path)
}
