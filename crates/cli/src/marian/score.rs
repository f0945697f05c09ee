//! `marian score`.

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use tolka::{Lines, Score, ScoreOptions, Scorer};

use super::config::Config;
use super::corpus::{N_BEST_SEPARATOR, ParallelReader};
use super::format::{OutputDetails, format_general};
use super::{UsageError, model, streams};

/// Computes the summary value from the total cross-entropy, the token count and the line count.
type SummaryFn = fn(f64, f64, f64) -> f64;

pub fn run(config: &Config) -> Result<()> {
    let (details, summary) = (OutputDetails::new(config)?, parse_summary(config)?);
    if summary.is_some() && details.word_scores {
        bail!(UsageError::for_option("word-scores", "cannot be combined with --summary"));
    }
    let mut corpus = ParallelReader::open(config, "train-sets", config.get_required_list("vocabs")?.len())?;
    let entries = config.is_enabled("n-best").then(|| corpus.enable_n_best()).transpose()?;
    let options = ScoreOptions {
        truncate: model::parse_crop_length(config)?,
        word_scores: details.word_scores,
        alignment: details.alignment.is_some(),
        ..ScoreOptions::default()
    };
    let scores = model::create_builder(config, "model", Scorer::builder)?.with(options).build()?.score_lines(corpus);
    if let Some(summary) = summary {
        return print_summary(scores, summary);
    }
    let (normalizes, feature) = (config.is_enabled("normalize"), config.get_string("n-best-feature"));
    streams::write_results(&config.get_string("output"), scores, |out, result, _| {
        let score = if normalizes { result.score / result.tokens as f32 } else { result.score };
        let details = details.format_fields(result.alignment.as_ref(), &result.word_scores);
        let fields = match &entries {
            None => [vec![format!("{score:.6}")], details].concat(),
            Some(entries) => {
                let entry = entries.recv().expect("an entry is sent before it is scored");
                let mut fields: Vec<_> = entry.split(N_BEST_SEPARATOR).map(String::from).collect();
                fields[2] += &format!(" {feature}= {}", format_general(score));
                fields.splice(2..2, details);
                fields
            }
        };
        writeln!(out, "{}", fields.join(N_BEST_SEPARATOR))
    })
}

fn parse_summary(config: &Config) -> Result<Option<SummaryFn>> {
    Ok(Some(match &*config.get_string("summary") {
        "" => return Ok(None),
        "cross-entropy" | "ce-mean" => |loss, _, line_count| loss / line_count,
        "ce-mean-words" => |loss, token_count, _| loss / token_count,
        "ce-sum" => |loss, _, _| loss,
        "perplexity" => |loss, token_count, _| (loss / token_count).exp(),
        _ => return Err(config.create_choice_error("summary", "cross-entropy, ce-mean-words, ce-sum or perplexity")),
    }))
}

/// Prints the summary of `scores`. As in Marian, it goes to standard output regardless of `--output`.
fn print_summary(scores: Lines<Score>, summary: SummaryFn) -> Result<()> {
    let (mut loss, mut token_count, mut line_count) = (0.0, 0.0, 0.0);
    for result in scores {
        let result = result?;
        (loss, token_count, line_count) =
            (loss - f64::from(result.score), token_count + result.tokens as f64, line_count + 1.0);
    }
    ensure!(line_count > 0.0, "the input has no lines to summarize");
    Ok(writeln!(io::stdout(), "{}", format_general(summary(loss, token_count, line_count) as f32))?)
}
