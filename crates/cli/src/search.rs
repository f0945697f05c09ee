//! The decoding flags of `translate` and `generate`, and the output format of their results.

use std::io::{self, Write};

use tolka::{Alignment, Builder, Format, Options, Sampling, Translation};
use tolka_generation::with_generation_options;

use crate::ensemble::EnsembleArguments;
use crate::input::LineLocation;
use crate::print_message;
use crate::runtime::create_range_parser;

macro_rules! declare_flags {
    ($($(#[doc = $doc:literal])* #[arg($($flag:tt)*)] $name:ident: $type:ty,)*) => {
        // The flags of the table in `crates/generation/src/options.rs`.
        #[derive(clap::Args)]
        struct GenerationArguments {
            $(#[arg($($flag)*)] $name: $type,)*
        }

        impl GenerationArguments {
            fn to_options(&self) -> Options {
                Options { $($name: Clone::clone(&self.$name),)* ..Options::default() }
            }
        }
    };
}

with_generation_options!(declare_flags);

#[derive(clap::Args)]
#[command(next_help_heading = "Search (defaults come from the model's files)")]
pub struct SearchArguments {
    #[command(flatten)]
    generation: GenerationArguments,
    #[command(flatten)]
    ensemble_arguments: EnsembleArguments,
    #[command(flatten)]
    sampling: SamplingArguments,
    #[command(flatten, next_help_heading = "Output")]
    details: OutputArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
struct SamplingArguments {
    /// Sample tokens instead of searching; the next four flags imply it
    #[arg(long)]
    sample: bool,
    /// Divide log-probabilities by this before sampling
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Sample from the K most probable tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample from the most probable tokens whose cumulative probability reaches P
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Sample from the tokens with a probability of at least P
    #[arg(long, value_name = "P")]
    epsilon: Option<f32>,
    /// Disable sampling even if the model's configuration enables it
    #[arg(long, conflicts_with_all = ["sample", "temperature", "top_k", "top_p", "epsilon"])]
    no_sample: bool,
}

/// The output format, and the optional fields that are printed with a text or a score.
#[derive(clap::Args)]
pub struct OutputArguments {
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
    /// Add the log-probability of each token
    #[arg(long)]
    pub word_scores: bool,
    /// Add the token alignment: hard, soft, or a threshold on the attention weight
    #[arg(long, value_name = "KIND", value_parser = parse_alignment_kind)]
    pub alignment: Option<AlignmentKind>,
}

#[derive(Clone, Copy)]
pub enum AlignmentKind {
    Hard,
    Soft,
    Threshold(f32),
}

impl AlignmentKind {
    /// Formats `alignment` as pairs of token indices, or as one row of weights per target token using `format_weight`.
    pub fn format_alignment(self, alignment: &Alignment, format_weight: fn(f32) -> String) -> String {
        let format_pairs = |pairs: Vec<_>| pairs.iter().map(|(source, target)| format!("{source}-{target}")).collect();
        let format_row = |weights: &Vec<f32>| weights.iter().copied().map(format_weight).collect::<Vec<_>>().join(",");
        let items: Vec<_> = match self {
            Self::Hard => format_pairs(alignment.hard()),
            Self::Threshold(weight) => format_pairs(alignment.above(weight)),
            Self::Soft => alignment.weights.iter().map(format_row).collect(),
        };
        items.join(" ")
    }
}

fn parse_alignment_kind(text: &str) -> Result<AlignmentKind, &'static str> {
    match (text, text.parse()) {
        ("hard", _) => Ok(AlignmentKind::Hard),
        ("soft", _) => Ok(AlignmentKind::Soft),
        (_, Ok(weight @ 0.0..1.0)) => Ok(AlignmentKind::Threshold(weight)),
        _ => Err("expected hard, soft, or a number from 0 to below 1"),
    }
}

impl SearchArguments {
    /// Applies the flags that configure the model rather than a request.
    pub fn configure<S: Default>(&self, builder: Builder<S>) -> Builder<S> {
        self.ensemble_arguments.configure(builder)
    }

    pub fn ensemble_arguments(&self) -> &EnsembleArguments {
        &self.ensemble_arguments
    }

    pub fn to_options(&self) -> Options {
        let SamplingArguments { sample, temperature, top_k, top_p, epsilon, no_sample } = self.sampling;
        let defaults = Sampling::default();
        let sampling = (temperature.or(top_p).or(epsilon).is_some() || top_k.is_some()).then(|| Sampling {
            temperature: temperature.unwrap_or(defaults.temperature),
            top_k: top_k.unwrap_or(defaults.top_k),
            top_p: top_p.unwrap_or(defaults.top_p),
            epsilon: epsilon.unwrap_or(defaults.epsilon),
            ..defaults
        });
        Options {
            sample: (sample || no_sample).then_some(sample),
            sampling,
            word_scores: self.details.word_scores,
            alignment: self.details.alignment.is_some(),
            ..self.generation.to_options()
        }
    }

    /// Whether tab-separated fields are printed with each text, which document output cannot include.
    pub fn prints_fields(&self) -> bool {
        !self.details.json
            && (self.generation.n_best.is_some() || self.generation.model_scores || self.details.word_scores)
    }

    pub fn prints_json(&self) -> bool {
        self.details.json
    }

    pub fn print_translation(
        &self,
        out: &mut dyn Write,
        translation: &Translation,
        location: LineLocation<'_>,
    ) -> io::Result<()> {
        report_warnings(translation, location.file, Format::Text);
        if translation.is_truncated_without_warning(self.generation.max_output) {
            let advice = "--max-output can raise the limit up to the model's maximum length";
            print_message(format_args!("{location}: the output was cut at {} tokens; {advice}", translation.tokens));
        }
        if self.details.json {
            return writeln!(out, "{}", serde_json::to_string(translation)?);
        }
        for output in translation.n_best() {
            let text = output.text.replace(tolka::LINE_BREAKS, " ");
            match self.generation.n_best {
                Some(_) => write!(out, "{}\t{text}\t{:.4}", location.line, output.score)?,
                None => write!(out, "{text}")?,
            }
            if self.generation.model_scores {
                write!(out, "\t{}", format_floats(&output.model_scores))?;
            }
            self.details.finish_line(out, &output.word_scores, output.alignment.as_ref())?;
        }
        Ok(())
    }
}

impl OutputArguments {
    /// Writes the requested fields, each after a tab, and a line break.
    pub fn finish_line(
        &self,
        out: &mut dyn Write,
        word_scores: &[f32],
        alignment: Option<&Alignment>,
    ) -> io::Result<()> {
        if self.word_scores {
            write!(out, "\t{}", format_floats(word_scores))?;
        }
        if let Some(kind) = self.alignment {
            let text = alignment.map(|alignment| kind.format_alignment(alignment, |weight| format!("{weight:.4}")));
            write!(out, "\t{}", text.unwrap_or_default())?;
        }
        writeln!(out)
    }
}

/// Prints the warnings of `translation`, which is a part of `file`, to standard error.
pub fn report_warnings(translation: &Translation, file: &str, format: Format) {
    let unit = format.location_unit();
    for warning in &translation.warnings {
        print_message(format_args!("{file}: {unit} {}: {warning}", warning.line));
    }
}

fn format_floats(values: &[f32]) -> String {
    values.iter().map(|value| format!("{value:.4}")).collect::<Vec<_>>().join(" ")
}
