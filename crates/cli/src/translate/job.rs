//! Translates files and directories into output files, for any number of target languages.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tolka::{AnyTranslator, ErrorKind, FileStream, Format, MAX_DOCUMENT_BYTES, SourceFile, TranslatedFile};

use super::TranslateCommand;
use super::destination::{Destination, OutputState};
use super::journal::hash_contents;
use super::plan::{FileFilter, Plan, Source};
use super::report::JobReport;
use crate::input::{InputFile, WRITE_FAILED, is_standard_input};

/// The target language replaces this in the output path.
const LANGUAGE_PLACEHOLDER: &str = "{lang}";

/// A source whose output must be written.
struct PendingFile<'a> {
    source: &'a Source,
    hash: String,
    size: u64,
}

/// The work for one target language.
struct LanguageJob<'a> {
    language: Option<&'a str>,
    destination: Destination,
    files: Vec<PendingFile<'a>>,
}

impl TranslateCommand {
    pub(super) fn run_job(&self, output: &Path) -> anyhow::Result<()> {
        let (paths, languages) = (self.input.files(), self.list_target_languages());
        let outputs = expand_output_path(output, &languages)?;
        self.input.check_existence()?;
        ensure!(!self.search.prints_fields() && !self.search.prints_json(), "-o cannot include scores or JSON");
        let is_directory = paths.len() > 1
            || paths[0].is_dir()
            || output.as_os_str().to_string_lossy().ends_with(std::path::is_separator)
            || outputs.iter().any(|output| output.is_dir());
        ensure!(
            !is_directory || !paths.iter().any(|path| is_standard_input(path)),
            "standard input has no name, so -o must be a file"
        );
        let filter = FileFilter {
            format: self.get_requested_format(),
            encoding: self.input.encoding_argument.encoding,
            has_columns: !self.columns.is_empty(),
            is_raw: self.reads_raw_lines(),
        };
        let Plan { mut sources, skipped, errors } =
            Plan::new(paths, if is_directory { &outputs } else { &[] }, &filter)?;
        // A pipe can be read only once, but each source is hashed and may have several target languages.
        let _copies = copy_pipes(&mut sources)?;
        let mut report = JobReport::new(is_directory, self.strict);
        skipped.iter().for_each(|(path, reason)| report.add_skipped(path, reason));
        errors.into_iter().for_each(|error| report.add_failure(error));

        let options = self.load_options()?;
        let mut jobs = Vec::new();
        for (&language, output) in languages.iter().zip(outputs) {
            let settings = self.hash_settings(&options, language)?;
            let destination = Destination::open(output, is_directory, settings, self.force)?;
            jobs.push(LanguageJob { language, destination, files: Vec::new() });
        }
        let input_paths = sources.iter().map(|source| &source.path).chain(self.list_option_files());
        let input_paths: HashSet<_> = input_paths.filter_map(|path| path.canonicalize().ok()).collect();
        for source in &sources {
            self.assign_source(source, &input_paths, &mut jobs, &mut report);
        }
        let result = self.translate_jobs(&mut jobs, options, &mut report);
        let close_result = jobs.into_iter().try_for_each(|job| job.destination.close());
        result.and(close_result).and_then(|()| report.finish())
    }

    /// Adds `source` to each of `jobs` whose output of it must be written. `input_paths` are canonical.
    fn assign_source<'a>(
        &self,
        source: &'a Source,
        input_paths: &HashSet<PathBuf>,
        jobs: &mut [LanguageJob<'a>],
        report: &mut JobReport,
    ) {
        let inspect = |file: File| Ok((file.metadata()?.len(), hash_contents(file)?));
        let (size, hash) = match File::open(&source.path).and_then(inspect).with_context(|| source.name.clone()) {
            Ok(size_and_hash) => size_and_hash,
            Err(error) => return report.add_failure(error),
        };
        for LanguageJob { destination, files, .. } in jobs {
            let output = destination.get_output_path(source);
            let get_state = || {
                let is_input = output.canonicalize().is_ok_and(|path| input_paths.contains(&path));
                ensure!(!is_input, "{}: the output is the same file as an input", output.display());
                let state = destination.get_state(source, &hash)?;
                if matches!(state, OutputState::Pending) {
                    destination.check_writable()?;
                }
                Ok(state)
            };
            match get_state() {
                Ok(OutputState::Pending) => files.push(PendingFile { source, hash: hash.clone(), size }),
                Ok(state) => report.add_kept(&output, state),
                Err(error) => report.add_failure(error),
            }
        }
    }

    fn translate_jobs(
        &self,
        jobs: &mut [LanguageJob<'_>],
        options: tolka::Options,
        report: &mut JobReport,
    ) -> anyhow::Result<()> {
        let mut jobs: Vec<_> = jobs.iter_mut().filter(|job| !job.files.is_empty()).collect();
        if jobs.is_empty() {
            return Ok(());
        }
        let languages: Vec<_> = jobs.iter().map(|job| job.language).collect();
        let outputs =
            jobs.iter().flat_map(|job| job.files.iter().map(|file| job.destination.get_output_path(file.source)));
        let translators = self.build_translators(options, &languages, outputs.collect())?;
        report.start_progress(jobs.iter().flat_map(|job| &job.files).map(|file| file.size));
        jobs.iter_mut().zip(&translators).try_for_each(|(job, translator)| self.translate_job(job, translator, report))
    }

    fn translate_job(
        &self,
        LanguageJob { destination, files, .. }: &mut LanguageJob<'_>,
        translator: &AnyTranslator,
        report: &mut JobReport,
    ) -> anyhow::Result<()> {
        let (line_files, documents): (Vec<_>, Vec<_>) = files.iter().partition(|file| self.needs_line_stream(file));
        let (mut stream, mut remaining, mut in_flight) =
            (translator.stream_files(), documents.into_iter(), VecDeque::new());
        loop {
            while stream.has_capacity()
                && let Some(file) = remaining.next()
            {
                match self.push_file(&mut stream, file.source) {
                    Ok(hash) => in_flight.push_back((file, hash)),
                    Err(error) => report.complete_file(file.size, Err(error)),
                }
            }
            let Some(((file, hash), result)) = in_flight.pop_front().zip(stream.pop()) else { break };
            let result = match result {
                Ok(TranslatedFile { bytes, format, details, .. }) => {
                    if format == Format::Text && self.get_requested_format().is_none() {
                        let (Source { name, path, .. }, encoding) =
                            (file.source, self.input.encoding_argument.encoding);
                        self.wrap_notice.check_file(name, path, encoding).inspect(|notice| report.add_notice(notice));
                    }
                    let warning_count = report.add_warnings(&details, &file.source.name, format);
                    let write_bytes =
                        |out: &mut dyn Write| out.write_all(&bytes).context(WRITE_FAILED).map(|()| warning_count);
                    destination.write_output(file.source, hash, write_bytes)
                }
                Err(error @ tolka::Error::Document { .. }) => Err(error.into()),
                Err(error) if concerns_one_file(&error) => {
                    Err(anyhow::Error::new(error).context(file.source.name.clone()))
                }
                Err(error) => return Err(error.into()),
            };
            report.complete_file(file.size, result);
        }
        for PendingFile { source, hash, size } in line_files {
            let result = destination.write_output(source, hash.clone(), |out| {
                let mut input = InputFile::open_file(&source.path, self.input.encoding_argument.encoding)?;
                input.name.clone_from(&source.name);
                input.check_not_binary()?;
                let mut out = BufWriter::new(out);
                let warning_count = self.translate_lines(translator, input, &mut out)?;
                report.count_warnings(warning_count);
                out.flush().context(WRITE_FAILED).map(|()| warning_count)
            });
            report.complete_file(*size, result);
        }
        Ok(())
    }

    /// Whether `file` is plain text that is too large for a document, or whose language is detected for each line.
    fn needs_line_stream(&self, file: &PendingFile<'_>) -> bool {
        let detect = || {
            InputFile::open_file(&file.source.path, self.input.encoding_argument.encoding).ok()?.detect_format().ok()
        };
        let is_auto_detection = self.from.as_deref().is_some_and(|from| from.eq_ignore_ascii_case(tolka::AUTO));
        (is_auto_detection || file.size > MAX_DOCUMENT_BYTES as u64)
            && file.source.format.or_else(detect) == Some(Format::Text)
    }

    /// Starts the translation of `source`, and returns the hash of the contents that were read.
    fn push_file(&self, stream: &mut FileStream, source: &Source) -> anyhow::Result<String> {
        let file = SourceFile::open(&source.path)?.name(&source.name);
        let hash = hash_contents(file.bytes())?;
        stream.push(&file.format(source.format).encoding(self.input.encoding_argument.encoding));
        Ok(hash)
    }
}

/// Whether other files may still succeed after `error`.
fn concerns_one_file(error: &tolka::Error) -> bool {
    matches!(error, tolka::Error::Line { .. }) && !matches!(error.kind(), ErrorKind::Device | ErrorKind::Internal)
}

/// Returns the output path of each of `languages`.
fn expand_output_path(output: &Path, languages: &[Option<&str>]) -> anyhow::Result<Vec<PathBuf>> {
    let Some(pattern) = output.to_str().filter(|pattern| pattern.contains(LANGUAGE_PLACEHOLDER)) else {
        ensure!(languages.len() == 1, "with several target languages, -o must contain {LANGUAGE_PLACEHOLDER}");
        return Ok(vec![output.into()]);
    };
    let expand = |language: &Option<&str>| {
        let language = language.with_context(|| format!("{LANGUAGE_PLACEHOLDER} in -o needs --to"))?;
        let is_code = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        ensure!(!language.is_empty() && language.chars().all(is_code), "--to {language:?} is not a language code");
        Ok(pattern.replace(LANGUAGE_PLACEHOLDER, language).into())
    };
    languages.iter().map(expand).collect()
}

/// Copies each of `sources` that is not a regular file to a temporary file, which exists until the result is dropped.
fn copy_pipes(sources: &mut [Source]) -> anyhow::Result<Vec<tempfile::NamedTempFile>> {
    let copy_pipe = |source: &mut Source| {
        let mut copy = tempfile::NamedTempFile::new()?;
        if is_standard_input(&source.path) {
            source.name = "standard input".into();
            io::copy(&mut io::stdin(), &mut copy)?;
        } else {
            io::copy(&mut File::open(&source.path).with_context(|| source.name.clone())?, &mut copy)?;
        }
        source.path = copy.path().into();
        Ok(copy)
    };
    sources
        .iter_mut()
        .filter(|source| is_standard_input(&source.path) || !source.path.is_file())
        .map(copy_pipe)
        .collect()
}
