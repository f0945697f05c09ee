//! `tolka translate`: its flags, and translation to standard output.

mod destination;
mod job;
mod journal;
mod models;
mod plan;
mod report;
mod wrap_notice;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tolka::{AnyTranslator, Format, Options};
use tolka_formats::Output;

use self::report::format_count;
use self::wrap_notice::WrapNotice;
use crate::input::{InputArguments, InputFile, WRITE_FAILED};
use crate::runtime::RuntimeArguments;
use crate::search::{SearchArguments, report_warnings};

/// Translate lines of text, documents, or directories of documents.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  echo \"The house is small.\" | tolka translate -m google-t5/t5-small --to de\n  \
    tolka translate -m google-t5/t5-small --to de,fr site/ -o out/{lang}")]
pub struct TranslateCommand {
    #[command(flatten)]
    input: InputArguments,
    /// A Hugging Face name, a directory, a bundle, an OPUS-MT zip, an .argosmodel, or a Marian .npz, .bin or decoder
    /// .yml
    /// [default: Helsinki-NLP/opus-mt-FROM-TO, or two such models that pivot through English]
    ///
    /// Given several models or a directory of models, it selects the one for --from and --to, or two that pivot through
    /// English. en:de=MODEL sets the language pair of a model that declares none.
    #[arg(short, long, required_unless_present_all = ["from", "to"])]
    model: Vec<String>,
    /// The source language, such as en, or auto to detect that of each line or document [default: the model's]
    #[arg(long, value_name = "LANGUAGE")]
    from: Option<String>,
    /// The target language, such as de, or several, such as de,fr [default: the model's]
    #[arg(long, value_name = "LANGUAGE", value_delimiter = ',')]
    to: Vec<String>,
    /// The output file or directory, in which {lang} stands for the target language [default: standard output]
    ///
    /// An input may then be a directory. A later run translates only the files that have changed, and keeps outputs that
    /// have been edited.
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Overwrite outputs that have been edited, or that tolka did not write; an input is never overwritten
    #[arg(long, requires = "output")]
    force: bool,
    /// Exit with status 1 if any warning remains
    #[arg(long)]
    strict: bool,
    /// Pass each line to the model unchanged: no sentence splitting, span protection or output repair
    #[arg(long, conflicts_with_all = ["html", "format", "glossary", "protect"])]
    raw: bool,
    /// Short for --format html
    #[arg(long, conflicts_with = "format")]
    html: bool,
    #[arg(long, help = describe_format_flag())]
    format: Option<Format>,
    /// Force terms: each line has a source and a target term, separated by a tab or a comma
    #[arg(long, value_name = "FILE")]
    glossary: Option<PathBuf>,
    /// A translation memory in TMX, XLIFF or gettext format, whose exact matches replace the model's output; may be
    /// repeated
    #[arg(long = "tm", value_name = "FILE", conflicts_with = "raw")]
    translation_memories: Vec<PathBuf>,
    /// Copy matches of this regular expression to the output, like URLs and placeholders; may be repeated
    #[arg(long, value_name = "PATTERN")]
    protect: Vec<String>,
    /// The columns of a CSV table to translate, by their names in the header or their numbers from 1
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// Mark all machine output for review in gettext and XLIFF files, and not only entries with a warning
    #[arg(long)]
    needs_review: bool,
    #[command(flatten)]
    search: SearchArguments,
    #[command(flatten)]
    runtime: RuntimeArguments,
    #[arg(skip)]
    wrap_notice: WrapNotice,
}

fn describe_format_flag() -> String {
    let names: Vec<_> = Format::iter().map(Format::name).collect();
    format!("The input format: {} [default: detected from the file extension or first lines]", names.join(", "))
}

impl TranslateCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let is_standard_output = |path: &Path| path.as_os_str() == "-" || path == Path::new("/dev/stdout");
        match self.output.as_deref().filter(|path| !is_standard_output(path)) {
            None => self.print_translations(&Output::Stdout, io::stdout().lock()),
            Some(path) if is_stream(path) => {
                let stream = File::options().append(true).open(path).with_context(|| path.display().to_string())?;
                self.print_translations(&Output::File(path.into()), stream)
            }
            Some(path) => self.run_job(path),
        }
    }

    /// Writes the translations in order to `stream`, which is the open form of `output`.
    fn print_translations(&self, output: &Output, stream: impl Write + IsTerminal) -> anyhow::Result<()> {
        let languages = self.list_target_languages();
        ensure!(languages.len() == 1, "several target languages need -o, such as -o out/{{lang}}");
        if let Some(directory) = self.input.paths().find(|path| path.is_dir()) {
            anyhow::bail!("{}: it is a directory; add -o with the output directory", directory.display());
        }
        output.check_inputs(self.input.paths().chain(self.list_option_files()))?;
        self.input.check_existence()?;
        let is_terminal = stream.is_terminal();
        self.input.check_documents(|source| self.select_format(source, is_terminal).map(drop))?;
        let translator = self.build_translators(self.load_options()?, &languages, Vec::new())?.remove(0);
        let mut warning_count = 0;
        self.input.for_each_document(stream, |mut source, out| {
            warning_count += match self.select_format(&mut source, is_terminal)? {
                Format::Text => self.translate_lines(&translator, source, out)?,
                format => self.translate_document(&translator, format, source, out)?,
            };
            Ok(())
        })?;
        check_warning_count(warning_count, self.strict)
    }

    /// The files other than models that the flags name.
    fn list_option_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.glossary.iter().chain(&self.translation_memories)
    }

    fn reads_raw_lines(&self) -> bool {
        self.raw || self.search.to_options().prefix_field
    }

    fn get_requested_format(&self) -> Option<Format> {
        self.format.or(self.html.then_some(Format::Html)).or(self.reads_raw_lines().then_some(Format::Text))
    }

    fn select_format(&self, source: &mut InputFile, is_terminal: bool) -> anyhow::Result<Format> {
        let format = self.get_requested_format().map_or_else(|| source.detect_format(), Ok)?;
        if format.is_package() {
            let is_printed_as_text = self.search.prints_json() || is_terminal;
            ensure!(!is_printed_as_text, "{}: the output is a binary file; name it with -o", source.name);
        } else {
            source.check_not_binary()?;
        }
        let name = &source.name;
        ensure!(
            format == Format::Text || self.input.files().len() == 1 || self.search.prints_json(),
            "{name}: a document cannot share standard output with other files; \
             add -o with an output directory, translate one at a time, or add --json"
        );
        ensure!(
            format == Format::Text || !self.search.prints_fields(),
            "{name}: document output cannot include scores or alternatives; add --json"
        );
        Ok(format)
    }

    /// Returns the number of warnings.
    fn translate_lines(
        &self,
        translator: &AnyTranslator,
        source: InputFile,
        out: &mut dyn Write,
    ) -> anyhow::Result<usize> {
        let (mut warning_count, max_output) = (0, translator.options().max_output);
        let (name, is_detected) = (source.name.clone(), self.get_requested_format().is_none());
        source.process_lines(
            out,
            |input| {
                translator.translate_lines(if is_detected {
                    self.wrap_notice.watch_reader(&name, input)
                } else {
                    input
                })
            },
            |out, translation, location| {
                warning_count +=
                    translation.warnings.len() + usize::from(translation.is_truncated_without_warning(max_output));
                self.search.print_translation(out, &translation, location)
            },
        )?;
        Ok(warning_count)
    }

    /// Returns the number of warnings.
    fn translate_document(
        &self,
        translator: &AnyTranslator,
        format: Format,
        source: InputFile,
        out: &mut dyn Write,
    ) -> anyhow::Result<usize> {
        let name = source.name.clone();
        if self.get_requested_format().is_none() && !source.has_extension_of(format) {
            crate::print_message(format_args!(
                "{name}: its first lines select --format {format}; --format text translates every line instead"
            ));
        }
        let (details, bytes) = if format.is_package() {
            let mut stream = translator.stream_files();
            stream.push(&source.read_file()?.format(format));
            let file = stream.pop().expect("one file is in flight")?;
            (file.details, file.bytes)
        } else {
            let text = source.read_document(format)?;
            let translator = translator.with(Options { format, ..translator.options().clone() });
            let translations = translator.and_then(|translator| translator.translate([text]));
            let mut translation = translations.with_context(|| name.clone())?.remove(0);
            let text = match self.search.prints_json() {
                true => serde_json::to_string(&translation)? + "\n",
                false => std::mem::take(&mut translation.text),
            };
            (translation, text.into_bytes())
        };
        report_warnings(&details, &name, format);
        out.write_all(&bytes).context(WRITE_FAILED)?;
        Ok(details.warnings.len())
    }
}

/// Whether `path` is a device, a pipe or an open file descriptor, none of which can be replaced atomically.
fn is_stream(path: &Path) -> bool {
    let is_descriptor = ["/dev/fd", "/dev/stderr", "/proc/self/fd"].iter().any(|prefix| path.starts_with(prefix));
    path.metadata().is_ok_and(|metadata| !metadata.is_dir() && (is_descriptor || !metadata.is_file()))
}

fn check_warning_count(warning_count: usize, is_strict: bool) -> anyhow::Result<()> {
    ensure!(
        !is_strict || warning_count == 0,
        "--strict: the translation has {}",
        format_count(warning_count, "warning")
    );
    Ok(())
}
