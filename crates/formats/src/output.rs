//! The check that keeps an output from destroying an input, a model file, or an unrelated file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use same_file::Handle;

use crate::error::{Error, Result, WithPath};
use crate::weights::{self, Weights, WeightsFile};
use crate::{container, has_extension, map_file, shortlist};

/// The number of leading bytes from which the kind of a file is determined.
const PREFIX_BYTES: u64 = 8192;

/// A destination that is about to be written.
///
/// Files are compared by identity, so symbolic links, hard links and redirected standard streams are detected. Only
/// an existing regular file can fail a check.
#[derive(Clone, Debug)]
pub enum Output {
    /// The file at this path.
    File(PathBuf),
    /// The file to which standard output is redirected, if any.
    Stdout,
}

/// The format of an output, which determines the existing files that it may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputKind {
    /// Lines of text, which are gzipped if the path ends in `.gz`. YAML and JSON files do not count.
    Text,
    /// Text that is only appended to. It may contain NULs, which a crash or a log rotation leaves.
    Log,
    /// Little-endian f32 values without a header, which are gzipped if the path ends in `.gz`.
    RawFloats,
    /// A NumPy array.
    Npy,
    /// A bundle.
    Bundle,
    /// An `.npz` or a Marian `.bin`.
    MarianModel,
    /// A shortlist in Marian's binary format.
    Shortlist,
}

impl Output {
    /// Fails if the output is one of `inputs`, or the file from which standard input is redirected.
    pub fn check_inputs(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        if self.open_handle().is_some_and(|output| Handle::stdin().is_ok_and(|stdin| stdin == output)) {
            return Err(self.create_error("the output is the same file as standard input"));
        }
        self.check_distinct(inputs, "the input")
    }

    /// Fails if the output is one of the `files` from which a model is read.
    pub fn check_model_files(&self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        self.check_distinct(files, "the model file")
    }

    /// Fails if the output is an existing file that is read-only, or that is neither empty nor of this `kind`.
    ///
    /// This is the only check that `--force` skips. Standard output passes, since the shell has already opened it.
    pub fn check_kind(&self, kind: OutputKind) -> Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else { return Ok(()) };
        let reason = if metadata.permissions().readonly() {
            "is read-only".into()
        } else if metadata.len() > 0 && !kind.matches_file(path).with_path(path)? {
            format!("is not {}", kind.to_description())
        } else {
            return Ok(());
        };
        Err(self.create_error(&format!("the file exists and {reason}; use --force to overwrite it")))
    }

    fn check_distinct(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>, description: &str) -> Result<()> {
        let Some(output) = self.open_handle() else { return Ok(()) };
        let same = paths.into_iter().find(|path| open_regular_file(path.as_ref()).is_some_and(|file| file == output));
        same.map_or(Ok(()), |path| {
            Err(self.create_error(&format!("the output is the same file as {description} {}", path.as_ref().display())))
        })
    }

    fn open_handle(&self) -> Option<Handle> {
        match self {
            Self::File(path) => open_regular_file(path),
            Self::Stdout => Handle::stdout()
                .ok()
                .filter(|handle| handle.as_file().metadata().is_ok_and(|metadata| metadata.is_file())),
        }
    }

    fn create_error(&self, cause: &str) -> Error {
        match self {
            Self::File(path) => Error::invalid(path, cause),
            Self::Stdout => Error::invalid("standard output".as_ref(), cause),
        }
    }
}

/// Other file types are not opened, because opening a named pipe blocks.
fn open_regular_file(path: &Path) -> Option<Handle> {
    path.is_file().then(|| Handle::from_path(path).ok())?
}

/// Whether a file has both the extension and the syntax of JSON or YAML. It need not be valid.
fn is_json_or_yaml(path: &Path, prefix: &[u8]) -> bool {
    let text = String::from_utf8_lossy(prefix);
    let text = text.trim_start_matches('\u{FEFF}').trim();
    let is_json = text.strip_prefix(['{', '[']).is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
    // The last line of a full-length prefix is truncated.
    let is_truncated = prefix.len() as u64 == PREFIX_BYTES;
    let complete_lines = text.rsplit_once('\n').filter(|_| is_truncated).map_or(text, |(lines, _)| lines);
    let is_yaml_line = |line: &str| {
        line.is_empty()
            || line.starts_with([' ', '#', '-', '%', '?', ']', '}'])
            || line.ends_with(':')
            || line.contains(": ")
    };
    let is_yaml = !text.is_empty() && complete_lines.lines().all(is_yaml_line);
    has_extension(path, &["json", "yaml", "yml"]) && (is_json || is_yaml)
}

impl OutputKind {
    fn matches_file(self, path: &Path) -> io::Result<bool> {
        let (file, mut prefix) = (File::open(path)?, Vec::new());
        if !(matches!(self, Self::Text | Self::RawFloats) && has_extension(path, &["gz"])) {
            file.take(PREFIX_BYTES).read_to_end(&mut prefix)?;
        } else if MultiGzDecoder::new(file).take(PREFIX_BYTES).read_to_end(&mut prefix).is_err() && prefix.is_empty() {
            return Ok(false);
        }
        Ok(match self {
            // Git uses the same test for binary files.
            Self::Text => !prefix.contains(&0) && !is_json_or_yaml(path, &prefix),
            Self::Log => {
                let is_binary = |byte: &u8| byte.is_ascii_control() && !b"\0\t\n\r\x08\x1B".contains(byte);
                !prefix.iter().any(is_binary) && !is_json_or_yaml(path, &prefix)
            }
            Self::RawFloats => {
                // Letters, line feeds and small integers all decode to magnitudes outside this range.
                let is_plausible = |value: f32| value == 0.0 || (1e-30..1e6).contains(&value.abs());
                let (chunks, remainder) = prefix.as_chunks();
                remainder.is_empty() && chunks.iter().copied().map(f32::from_le_bytes).all(is_plausible)
            }
            Self::Npy => prefix.starts_with(weights::NPY_MAGIC),
            Self::Bundle => container::has_signature(&prefix),
            // A `.bin` that is packed for one kind of CPU cannot be opened.
            Self::MarianModel if has_extension(path, &["bin"]) => weights::is_marian_binary(&prefix),
            Self::MarianModel => map_file(path)
                .and_then(|bytes| Weights::open(WeightsFile { path: path.into(), bytes, on_disk: true }))
                .is_ok_and(|weights| weights.is_marian_model()),
            Self::Shortlist => prefix.starts_with(&shortlist::MAGIC.to_le_bytes()),
        })
    }

    fn to_description(self) -> &'static str {
        match self {
            Self::Text => "plain text",
            Self::Log => "a log",
            Self::RawFloats => "a file of float32 vectors",
            Self::Npy => "a NumPy array",
            Self::Bundle => "a bundle",
            Self::MarianModel => "a Marian model",
            Self::Shortlist => "a binary shortlist",
        }
    }
}
