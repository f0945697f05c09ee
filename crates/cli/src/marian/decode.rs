//! `marian decode`.

use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use tolka::{Options, Sampling, Translation, Translator};

use super::config::Config;
use super::corpus::{N_BEST_SEPARATOR, ParallelReader};
use super::format::{OutputDetails, format_general};
use super::{model, streams};

const SAMPLING_OPTION: &str = "output-sampling";

pub fn run(config: &Config) -> Result<()> {
    let corpus = ParallelReader::open(config, "input", count_input_fields(config)?)?;
    let (translator, printer) = (build_translator(config)?, TranslationPrinter::new(config)?);
    streams::write_results(&config.get_string("output"), translator.translate_lines(corpus), |out, translation, id| {
        printer.print_translation(out, &translation, id)
    })
}

/// Returns the number of texts in one line of input.
fn count_input_fields(config: &Config) -> Result<usize> {
    Ok((config.get_required_list("vocabs")?.len() - 1).max(1) + usize::from(config.is_enabled("force-decode")))
}

pub fn build_translator(config: &Config) -> Result<Translator> {
    let weights =
        (0..).map_while(|index| config.parse_item("weights", index).transpose()).collect::<Result<Vec<f32>>>()?;
    let builder = model::create_builder(config, "models", Translator::builder)?.weights(weights);
    Ok(builder.option("shortlist", config.get_list("shortlist")).with(parse_options(config)?).build()?)
}

fn parse_options(config: &Config) -> Result<Options> {
    let (beam_size, n_best, details) =
        (config.parse_value("beam-size")?, config.is_enabled("n-best"), OutputDetails::new(config)?);
    let get_time_seed = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    Ok(Options {
        raw: true,
        beam: Some(beam_size),
        n_best: n_best.then_some(beam_size),
        normalize: Some(config.parse_value("normalize")?),
        word_penalty: Some(config.parse_value("word-penalty")?),
        max_length_factor: Some(config.parse_value("max-length-factor")?),
        truncate: model::parse_crop_length(config)?,
        prefix_field: config.is_enabled("force-decode"),
        allow_unk: config.is_enabled("allow-unk"),
        allow_special: config.is_enabled("allow-special"),
        sampling: parse_sampling(config)?,
        seed: Some(config.parse_value("seed")?).filter(|&seed| seed != 0).unwrap_or_else(get_time_seed),
        skip_cost: config.is_enabled("skip-cost"),
        word_scores: details.word_scores,
        model_scores: n_best,
        alignment: details.alignment.is_some(),
        pieces: config.is_enabled("no-spm-decode"),
        ..Options::default()
    })
}

fn parse_sampling(config: &Config) -> Result<Option<Sampling>> {
    let (items, full) = (config.get_list(SAMPLING_OPTION), Sampling { temperature_last: true, ..Sampling::default() });
    let (sampling, temperature_index) = match (items.first().map_or("0", String::as_str), items.len()) {
        ("0" | "false", ..=1) => return Ok(None),
        ("full" | "1" | "true", ..=2) => (full, 1),
        ("topk", ..=3) => (Sampling { top_k: config.parse_item(SAMPLING_OPTION, 1)?.unwrap_or(10), ..full }, 2),
        ("nucleus", ..=3) => (Sampling { top_p: config.parse_item(SAMPLING_OPTION, 1)?.unwrap_or(0.9), ..full }, 2),
        ("epsilon", ..=3) => (Sampling { epsilon: config.parse_item(SAMPLING_OPTION, 1)?.unwrap_or(0.02), ..full }, 2),
        _ => {
            return Err(
                config.create_choice_error(SAMPLING_OPTION, "full [T], topk [K T], nucleus [P T] or epsilon [E T]")
            );
        }
    };
    Ok(Some(Sampling {
        temperature: config.parse_item(SAMPLING_OPTION, temperature_index)?.unwrap_or(1.0),
        ..sampling
    }))
}

/// Writes translations in the output format of Marian's decoder.
pub struct TranslationPrinter {
    details: OutputDetails,
    /// The length of each n-best list.
    n_best: Option<usize>,
    model_count: usize,
}

impl TranslationPrinter {
    pub fn new(config: &Config) -> Result<Self> {
        let n_best = config.is_enabled("n-best").then(|| config.parse_value("beam-size")).transpose()?;
        Ok(Self { details: OutputDetails::new(config)?, n_best, model_count: config.get_list("models").len() })
    }

    /// Writes `translation`, where `id` is the 0-based index of its input line.
    pub fn print_translation(&self, out: &mut dyn Write, translation: &Translation, id: usize) -> io::Result<()> {
        let format_fields = |output: &Translation| {
            let details = self.details.format_fields(output.alignment.as_ref(), &output.word_scores);
            [vec![output.text.clone()], details].concat().join(N_BEST_SEPARATOR)
        };
        let Some(length) = self.n_best else { return writeln!(out, "{}", format_fields(translation)) };
        // A blank line is not decoded, so it has one output and no scores. Consumers still expect a full n-best list.
        let length = if translation.model_scores.is_empty() { length } else { translation.n_best().count() };
        for output in translation.n_best().collect::<Vec<_>>().into_iter().cycle().take(length) {
            write!(out, "{id}{N_BEST_SEPARATOR}{} |||", format_fields(output))?;
            for model_index in 0..self.model_count {
                write!(
                    out,
                    " F{model_index}= {}",
                    format_general(output.model_scores.get(model_index).copied().unwrap_or(0.0))
                )?;
            }
            writeln!(out, "{N_BEST_SEPARATOR}{}", format_general(output.score))?;
        }
        Ok(())
    }
}
