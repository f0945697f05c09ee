//! Converts Marian's parallel files to the tab-separated lines that tolka's API reads.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Result, bail};

use super::UsageError;
use super::config::Config;
use super::streams::{LineInput, is_standard_stream};

/// The field separator of an n-best list.
pub const N_BEST_SEPARATOR: &str = " ||| ";

pub struct ParallelReader {
    streams: Vec<LineInput>,
    /// The number of fields per line, if the input is a single TSV file.
    tsv_field_count: Option<usize>,
    n_best: Option<NBestState>,
    buffered_bytes: VecDeque<u8>,
    /// An error that is returned after the lines that precede it have been read.
    pending_error: Option<io::Error>,
}

/// The state of a corpus whose last stream is an n-best list.
struct NBestState {
    id: Option<u64>,
    sources: Vec<String>,
    entries: Sender<String>,
}

impl ParallelReader {
    /// Opens the files that `option` lists, which together must provide `field_count` texts per line.
    pub fn open(config: &Config, option: &str, field_count: usize) -> Result<Self> {
        let paths = Some(config.get_list(option)).filter(|paths| !paths.is_empty()).unwrap_or_else(|| vec!["-".into()]);
        let stdin_count = paths.iter().filter(|path| is_standard_stream(path)).count();
        let is_tsv = config.is_enabled("tsv") || field_count > 1 && (paths.len(), stdin_count) == (1, 1);
        let (declared_field_count, file_count) =
            (config.parse_value::<usize>("tsv-fields")?, if is_tsv { 1 } else { field_count });
        if paths.len() != file_count {
            let reason = if is_tsv { "--tsv requires" } else { "the vocabularies and options require" };
            bail!(UsageError::for_option(option, format!("{reason} {file_count}, but it lists {} files", paths.len())));
        } else if stdin_count > 1 {
            bail!(UsageError::for_option(option, "standard input can be listed only once; see --tsv"));
        } else if is_tsv && ![0, field_count].contains(&declared_field_count) {
            bail!(UsageError::for_option(
                "tsv-fields",
                format!("the vocabularies and options require {field_count}, not {declared_field_count}")
            ));
        }
        let streams = paths.iter().map(|path| LineInput::open(config, path)).collect::<Result<_>>()?;
        Ok(Self {
            streams,
            tsv_field_count: is_tsv.then_some(field_count),
            n_best: None,
            buffered_bytes: VecDeque::new(),
            pending_error: None,
        })
    }

    /// Treats the last file as an n-best list, and returns a channel that receives each of its lines as it is read.
    pub fn enable_n_best(&mut self) -> Result<Receiver<String>> {
        if self.tsv_field_count.is_some() {
            bail!(UsageError::for_option("n-best", "it needs a file for each source and one for the list, not --tsv"));
        }
        let (entries, receiver) = mpsc::channel();
        self.n_best = Some(NBestState { id: None, sources: Vec::new(), entries });
        Ok(receiver)
    }

    fn read_line(&mut self) -> io::Result<Option<String>> {
        let texts = match &mut self.n_best {
            Some(n_best) => n_best.read_texts(&mut self.streams)?,
            None => read_texts(&mut self.streams)?,
        };
        let Some(mut texts) = texts else { return Ok(None) };
        if texts.len() > 1 {
            return Ok(Some(texts.iter().map(|text| text.replace('\t', " ")).collect::<Vec<_>>().join("\t")));
        }
        let line = texts.remove(0);
        match (self.tsv_field_count, line.split('\t').count()) {
            (Some(field_count), _) if line.is_empty() => Ok(Some("\t".repeat(field_count - 1))),
            (Some(field_count), actual_count) if actual_count != field_count => Err(self.streams[0]
                .create_error(format_args!("expected {field_count} fields between tabs, not {actual_count}"))),
            _ => Ok(Some(line)),
        }
    }
}

/// Reads the next line of each file. Returns `None` if all are at end of file.
fn read_texts(streams: &mut [LineInput]) -> io::Result<Option<Vec<String>>> {
    let lines = streams.iter_mut().map(LineInput::read_line).collect::<io::Result<Vec<_>>>()?;
    match (lines.iter().position(Option::is_none), lines.iter().position(Option::is_some)) {
        (Some(shorter), Some(longer)) => {
            Err(streams[shorter].create_error(format_args!("it ends before {}", streams[longer].name)))
        }
        _ => Ok(lines.into_iter().collect()),
    }
}

impl NBestState {
    /// Reads the sources and the hypothesis of the next entry. Each new id advances the source files by one line.
    fn read_texts(&mut self, streams: &mut [LineInput]) -> io::Result<Option<Vec<String>>> {
        let (list, sources) = streams.split_last_mut().expect("a corpus has a stream");
        let Some(entry) = list.read_line()? else { return Ok(None) };
        let fields: Vec<_> = entry.split(N_BEST_SEPARATOR).collect();
        let (Ok(id), [_, text, _, _, ..]) = (fields[0].parse(), &fields[..]) else {
            return Err(list.create_error("expected `id ||| text ||| features ||| score`"));
        };
        if Some(id) < self.id {
            return Err(list.create_error("the ids must not decrease"));
        } else if Some(id) > self.id {
            self.sources =
                read_texts(sources)?.ok_or_else(|| list.create_error("it has more ids than the source has lines"))?;
            self.id = Some(id);
        }
        let texts = [&self.sources[..], &[text.to_string()]].concat();
        Ok(self.entries.send(entry).ok().map(|()| texts))
    }
}

impl Read for ParallelReader {
    /// Returns all lines that are already available, and blocks only for the first.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.pending_error.is_none()
            && (self.buffered_bytes.is_empty()
                || self.buffered_bytes.len() < buffer.len() && self.streams.iter().all(LineInput::is_ready))
        {
            match self.read_line() {
                Ok(Some(line)) => self.buffered_bytes.extend(line.bytes().chain(*b"\n")),
                Ok(None) => break,
                Err(error) => self.pending_error = Some(error),
            }
        }
        self.buffered_bytes.make_contiguous();
        self.pending_error
            .take_if(|_| self.buffered_bytes.is_empty())
            .map_or_else(|| self.buffered_bytes.read(buffer), Err)
    }
}
