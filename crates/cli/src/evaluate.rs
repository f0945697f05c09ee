//! `tolka evaluate`: the BLEU, chrF and speed of several models on one test set.

use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use serde::Serialize;
use tolka::{AnyTranslator, Catalog, LINE_BREAKS, Language, Options};
use tolka_formats::Output;
use tolka_text::{Bleu, BleuTokenizer, Chrf};

use crate::input::{EncodingArgument, InputFile, WRITE_FAILED, is_standard_input};
use crate::marian::UsageError;
use crate::print_message;
use crate::runtime::RuntimeArguments;
use crate::search::SearchArguments;

/// Print the BLEU, chrF and speed of each model on a test set. The scores equal those of sacreBLEU.
#[derive(clap::Args)]
#[command(override_usage = "tolka evaluate [OPTIONS] -m <MODEL>... <SOURCE> <REFERENCE>")]
#[command(after_help = "Example:\n  tolka evaluate -m google-t5/t5-small tuned/ --to de news.en news.de")]
#[command(mut_args = hide_output_field)]
pub struct EvaluateCommand {
    /// Any further models, then the source file and its reference translation, with one segment on each line
    #[arg(required = true, value_name = "SOURCE REFERENCE")]
    operands: Vec<PathBuf>,
    /// A model, in any form that translate accepts; may be repeated
    #[arg(short, long, required = true)]
    model: Vec<String>,
    /// The source language, such as en [default: the model's]
    #[arg(long, value_name = "LANGUAGE")]
    from: Option<String>,
    /// The target language, such as de, which also selects BLEU's tokenizer [default: the model's]
    #[arg(long, value_name = "LANGUAGE")]
    to: Option<String>,
    /// Pass each line to the model unchanged: no sentence splitting, span protection or output repair
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    encoding_argument: EncodingArgument,
    #[command(flatten)]
    search: SearchArguments,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

/// Hides the search flags that add fields to each translation, since no translation is printed.
fn hide_output_field(argument: clap::Arg) -> clap::Arg {
    let is_field = ["n_best", "model_scores", "word_scores", "alignment"].contains(&argument.get_id().as_str());
    if is_field { argument.hide(true) } else { argument }
}

/// The results of one model, in the form of `--json`.
#[derive(Serialize)]
struct Evaluation<'a> {
    model: &'a str,
    bleu: f64,
    chrf: f64,
    lines: usize,
    /// The number of output tokens.
    tokens: usize,
    warnings: usize,
    /// The duration of the translation, without the loading of the model.
    seconds: f64,
    bleu_signature: String,
    chrf_signature: &'static str,
}

struct TestSet {
    source_name: String,
    sources: Vec<String>,
    references: Vec<String>,
}

impl EvaluateCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let [further_models @ .., source, reference] = &self.operands[..] else {
            return Err(UsageError("expected a source file and a reference file after the models".into()).into());
        };
        let further_models = further_models.iter().map(|path| path.to_string_lossy().into_owned());
        let models: Vec<_> = self.model.iter().cloned().chain(further_models).collect();
        let test_set = self.read_test_set(source, reference)?;
        let name_width = models.iter().map(|model| model.chars().count()).fold("model".len(), usize::max);
        let (mut out, mut tokenizer) = (io::stdout(), None);
        for (index, model) in models.iter().enumerate() {
            // The translator is dropped at the end of the iteration, so only one model is in memory.
            let translator = self.load_translator(model)?;
            let tokenizer = *tokenizer.get_or_insert_with(|| self.select_tokenizer(&translator));
            let evaluation = evaluate_model(model, &translator, tokenizer, &test_set)?;
            let text = match self.search.prints_json() {
                true => serde_json::to_string(&evaluation)? + "\n",
                false => evaluation.format_row(name_width, index == 0, index + 1 == models.len()),
            };
            out.write_all(text.as_bytes()).context(WRITE_FAILED)?;
        }
        Ok(())
    }

    fn read_test_set(&self, source: &Path, reference: &Path) -> anyhow::Result<TestSet> {
        let paths: Vec<_> = [source, reference].into_iter().filter(|path| !is_standard_input(path)).collect();
        ensure!(!paths.is_empty(), "only one of the source and the reference can be standard input");
        Output::Stdout.check_inputs(paths)?;
        let read_lines = |path| {
            let file = InputFile::open(path, self.encoding_argument.encoding)?;
            anyhow::Ok((file.name.clone(), file.read_lines()?))
        };
        let ((source_name, sources), (reference_name, references)) = (read_lines(source)?, read_lines(reference)?);
        ensure!(
            sources.len() == references.len(),
            "the files must have the same number of lines, but {source_name} has {} and {reference_name} has {}",
            sources.len(),
            references.len()
        );
        for (name, lines) in [(&source_name, &sources), (&reference_name, &references)] {
            ensure!(lines.iter().any(|line| !line.trim().is_empty()), "{name}: the file has no text");
        }
        Ok(TestSet { source_name, sources, references })
    }

    fn load_translator(&self, model: &str) -> anyhow::Result<AnyTranslator> {
        let options =
            Options { from: self.from.clone(), to: self.to.clone(), raw: self.raw, ..self.search.to_options() };
        let builder = self.search.configure(self.runtime.configure(Catalog::builder([model])));
        let translator = builder.with(options).build_any()?;
        translator.warnings().iter().for_each(|warning| print_message(format_args!("{warning}")));
        if matches!(translator, AnyTranslator::Multiple(_)) {
            // A catalog loads its model on first use, which must not count as translation time.
            translator.translate([""])?;
        }
        Ok(translator)
    }

    /// Selects the tokenizer for `--to`, or else for the target language of `translator`.
    fn select_tokenizer(&self, translator: &AnyTranslator) -> BleuTokenizer {
        let model_language = match translator {
            AnyTranslator::Single(translator) => translator.target_language(),
            AnyTranslator::Multiple(_) => None,
        };
        let language = self.to.as_deref().or(model_language).and_then(Language::parse);
        language.map(|language| BleuTokenizer::for_language(&language.iso)).unwrap_or_default()
    }
}

fn evaluate_model<'a>(
    model: &'a str,
    translator: &AnyTranslator,
    tokenizer: BleuTokenizer,
    TestSet { source_name, sources, references }: &TestSet,
) -> anyhow::Result<Evaluation<'a>> {
    let (input, start) = (Cursor::new(sources.join("\n") + "\n"), Instant::now());
    let translations: tolka::Result<Vec<_>> = translator.translate_lines(input).collect();
    let seconds = start.elapsed().as_secs_f64();
    let translations = translations.with_context(|| format!("{model}: {source_name}"))?;
    let (mut bleu, mut chrf) = (Bleu::new(tokenizer), Chrf::default());
    for (translation, reference) in translations.iter().zip(references) {
        let hypothesis = translation.text.replace(LINE_BREAKS, " ");
        bleu.add(&hypothesis, reference);
        chrf.add(&hypothesis, reference);
    }
    Ok(Evaluation {
        model,
        bleu: bleu.score(),
        chrf: chrf.score(),
        lines: translations.len(),
        tokens: translations.iter().map(|translation| translation.tokens).sum(),
        warnings: translations.iter().map(|translation| translation.warnings.len()).sum(),
        seconds,
        bleu_signature: bleu.format_signature(),
        chrf_signature: Chrf::SIGNATURE,
    })
}

impl Evaluation<'_> {
    /// Formats a row of the table. The first comes with the header, and the last with the signatures.
    fn format_row(&self, name_width: usize, is_first: bool, is_last: bool) -> String {
        let Self { model, bleu, chrf, warnings, seconds, bleu_signature, chrf_signature, .. } = self;
        let [line_rate, token_rate] = [self.lines, self.tokens].map(|count| count as f64 / seconds);
        let header = format!("{:name_width$}    BLEU    chrF  warnings   lines/s  tokens/s\n", "model");
        let row = format!("{model:name_width$}{bleu:8.2}{chrf:8.2}{warnings:10}{line_rate:10.1}{token_rate:10.0}\n");
        let footer = format!("\nBLEU: {bleu_signature}\nchrF: {chrf_signature}\n");
        [if is_first { &header } else { "" }, &row, if is_last { &footer } else { "" }].concat()
    }
}
