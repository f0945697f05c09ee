//! Finds the source files of a job, and the path of each below the output.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tolka::{Encoding, Format, UnsupportedFile};
use tolka_text::FILE_HEAD_BYTES;
use walkdir::WalkDir;

use super::journal::JOURNAL_NAME;

/// Files and directories that configure tools, although their extensions are those of documents.
const TOOL_FILE_NAMES: &str = "_config.yml cmakelists.txt composer.json docker-compose.yaml docker-compose.yml \
    jsconfig.json node_modules package-lock.json package.json pnpm-lock.yaml pubspec.yaml requirements.txt \
    robots.txt tsconfig.json";

/// What decides whether a file is translated, and in which format.
pub struct FileFilter {
    pub format: Option<Format>,
    pub encoding: Option<Encoding>,
    pub has_columns: bool,
    /// Whether the options allow only plain text.
    pub is_raw: bool,
}

pub struct Source {
    pub path: PathBuf,
    /// The name in messages.
    pub name: String,
    /// The path of its translation below an output directory.
    pub relative_path: PathBuf,
    /// `None` if it is detected when the file is read.
    pub format: Option<Format>,
}

impl Source {
    fn new(path: &Path, relative_path: PathBuf, format: Option<Format>) -> Self {
        Self { path: path.into(), name: path.display().to_string(), relative_path, format }
    }
}

#[derive(Default)]
pub struct Plan {
    pub sources: Vec<Source>,
    /// Each path with the reason.
    pub skipped: Vec<(PathBuf, String)>,
    /// The entries of a directory that cannot be read.
    pub errors: Vec<anyhow::Error>,
}

impl Plan {
    /// Lists `paths` and the files below them, except for those in `output_directories`.
    ///
    /// The contents of a single directory go directly into the output. Each of several paths goes there under its name.
    pub fn new(paths: &[PathBuf], output_directories: &[PathBuf], filter: &FileFilter) -> anyhow::Result<Self> {
        let mut plan = Self::default();
        let excluded: Vec<_> = output_directories.iter().filter_map(|path| path.canonicalize().ok()).collect();
        for path in paths {
            let name = std::path::absolute(path)?.file_name().map(PathBuf::from).unwrap_or_default();
            if !path.is_dir() {
                plan.sources.push(Source::new(path, name, filter.format));
            } else if paths.len() == 1 && excluded.contains(&path.canonicalize()?) {
                bail!("{}: the output directory is the input directory", path.display());
            } else {
                plan.add_tree(path, if paths.len() == 1 { Path::new("") } else { &name }, &excluded, filter);
            }
        }
        let mut paths_by_output = HashMap::new();
        for Source { path, relative_path, .. } in &plan.sources {
            if let Some(other) = paths_by_output.insert(relative_path, path) {
                bail!("{} and {} would have the same output file", other.display(), path.display());
            }
        }
        Ok(plan)
    }

    fn add_tree(&mut self, root: &Path, prefix: &Path, excluded: &[PathBuf], filter: &FileFilter) {
        let mut entries = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    self.errors.push(anyhow::anyhow!("{error}"));
                    continue;
                }
            };
            let (path, is_directory) = (entry.path(), entry.file_type().is_dir());
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let is_output =
                || path.join(JOURNAL_NAME).exists() || path.canonicalize().is_ok_and(|path| excluded.contains(&path));
            let selection = if name == JOURNAL_NAME {
                continue;
            } else if name.starts_with('.') || name.starts_with("~$") {
                Err("it is hidden".into())
            } else if TOOL_FILE_NAMES.split_ascii_whitespace().any(|known| known == name) {
                Err("it belongs to a tool".into())
            } else if is_directory && is_output() {
                Err("it is an output directory".into())
            } else if is_directory {
                continue;
            } else if !path.is_file() {
                Err("it is not a regular file".into())
            } else {
                match read_head(path) {
                    Ok(head) => filter.select_format(&name, &head),
                    Err(error) => {
                        self.errors.push(error);
                        continue;
                    }
                }
            };
            match selection {
                Ok(format) => {
                    let relative_path = prefix.join(path.strip_prefix(root).expect("the entry is below the root"));
                    self.sources.push(Source::new(path, relative_path, Some(format)));
                }
                Err(reason) => {
                    self.skipped.push((path.into(), reason));
                    if is_directory {
                        entries.skip_current_dir();
                    }
                }
            }
        }
    }
}

fn read_head(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut head = Vec::new();
    let result = File::open(path).and_then(|file| file.take(FILE_HEAD_BYTES as u64).read_to_end(&mut head));
    result.map(|_| head).with_context(|| path.display().to_string())
}

impl FileFilter {
    /// Returns the format of a file in a directory, or the reason to skip it. `name` is in lower case.
    fn select_format(&self, name: &str, head: &[u8]) -> Result<Format, String> {
        let format = match Format::detect(name, head, self.encoding) {
            Ok(Format::Text) => match self.format {
                Some(format) if !format.is_package() && !head.contains(&0) => format,
                _ if name.ends_with(".txt") => Format::Text,
                _ => return Err("its type is unknown".into()),
            },
            Ok(format) => format,
            Err(UnsupportedFile::Structured(name) | UnsupportedFile::Binary(name)) => {
                return Err(format!("it is {name}"));
            }
            Err(other) => return Err(other.to_string()),
        };
        if format == Format::Csv && !self.has_columns {
            return Err("a table needs --columns".into());
        }
        if self.is_raw && format != Format::Text {
            return Err(format!("the format {format} cannot be translated as raw lines"));
        }
        Ok(format)
    }
}
