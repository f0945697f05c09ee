//! The declaration, the default and the valid range of each generation option.

use tolka_graph::ops::SamplingError;

use crate::{GenerationConfig, Sampling};

/// The maximum beam size of a request.
pub const MAX_BEAM: usize = 256;
/// Marian's default, which also applies to models that have no such setting.
pub const DEFAULT_MAX_LENGTH_FACTOR: f32 = 3.0;

/// Calls the macro `$declare` with the table of generation options.
///
/// A row has the syntax of a struct field: its documentation, the `clap` attribute of its flag, its name and its type.
/// Only the command expands the attribute. With `skip`, the option has no flag, or the command derives it from others.
/// `--help` lists the flags in table order, except that `display_order` moves one after the command's own flags.
#[macro_export]
macro_rules! with_generation_options {
    ($declare:ident) => {
        $declare! {
            /// The number of hypotheses; 1 is greedy. When sampling, the number of independent samples.
            #[arg(long, value_name = "N", value_parser = create_range_parser($crate::MAX_BEAM),
                help = "The beam size; 1 is greedy search")]
            beam: Option<usize>,

            /// A final score is divided by the length to this power.
            #[arg(long, value_name = "POWER", allow_negative_numbers = true,
                help = "Divide a final score by the length to this power")]
            normalize: Option<f32>,

            /// Subtracted from a final score for each token, before length normalization.
            #[arg(long, value_name = "COST", allow_negative_numbers = true,
                help = "Subtract this from a final score for each token")]
            word_penalty: Option<f32>,

            /// The minimum number of tokens in an output, before EOS.
            #[arg(long, value_name = "N", help = "The minimum output length in tokens")]
            min_output: Option<usize>,

            /// The maximum number of tokens in an output. By default, the larger of the model's own limit and the one
            /// from `max_length_factor`.
            #[arg(long, value_name = "N", value_parser = create_range_parser(1 << 20),
                help = "The maximum output length in tokens")]
            max_output: Option<usize>,

            /// Limits the output to this multiple of the token count of the first source.
            #[arg(long, value_name = "FACTOR", conflicts_with = "max_output",
                help = "The maximum output length as a multiple of the source length")]
            max_length_factor: Option<f32>,

            /// Truncates a source to this many tokens, including EOS. Without it, a source that is too long is an
            /// error.
            // The flag takes no value, and truncates at the model's own limit.
            #[arg(long, num_args = 0, default_missing_value = "",
                value_parser = |_: &str| Ok::<_, std::convert::Infallible>(usize::MAX),
                help = "Truncate a line that exceeds the model's maximum length instead of failing")]
            truncate: Option<usize>,

            /// Text that every output starts with.
            #[arg(long, value_name = "TEXT", help = "Force every output to start with this text")]
            prefix: Option<String>,

            /// Whether each line ends in a tab and a prefix of its own.
            #[arg(long, conflicts_with = "prefix",
                help = "Read a forced output prefix from the last tab-separated field of each line")]
            prefix_field: bool,

            /// Above 1, it makes tokens that have appeared less likely. As in transformers, it applies to logits, but
            /// in a beam search to log-probabilities.
            #[arg(long, value_name = "FACTOR",
                help = "Penalize tokens that have already appeared; 1 disables the penalty")]
            repetition_penalty: Option<f32>,

            /// No n-gram of this size appears twice. 0 disables the constraint.
            #[arg(long, value_name = "N",
                help = "Prevent any n-gram of this many tokens from repeating; 0 disables the constraint")]
            no_repeat_ngram: Option<usize>,

            /// Words or phrases whose token sequences never appear in the output.
            #[arg(long = "ban", value_name = "TEXT", help = "A word or phrase that must not appear; may be repeated")]
            banned: Vec<String>,

            /// Like `banned`, as token ids.
            #[arg(skip)]
            banned_ids: Vec<Vec<u32>>,

            /// Allows the unknown token in the output.
            #[arg(long, help = "Allow the unknown token in the output")]
            allow_unk: bool,

            /// Allows the other tokens that the model bans, such as control bytes.
            #[arg(skip)]
            allow_special: bool,

            /// Scores tokens by their logits, without the softmax.
            #[arg(long, help = "Score tokens by their logits, without the softmax")]
            skip_cost: bool,

            /// Searches the whole vocabulary although the model has a shortlist.
            #[arg(long, conflicts_with = "shortlist", display_order = 100,
                help = "Use the whole vocabulary even if the model has a shortlist")]
            no_shortlist: bool,

            /// Whether tokens are sampled. By default, true if the caller or the model sets `sampling`.
            #[arg(skip)]
            sample: Option<bool>,

            /// The sampling parameters. A caller's replace all of the model's.
            #[arg(skip)]
            sampling: Option<$crate::Sampling>,

            /// The random seed. Together with the line number, it determines that line's samples.
            #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Sampling", display_order = 100,
                help = "The random seed, which is combined with the line number")]
            seed: u64,

            /// Fills the `word_scores` of each result.
            #[arg(skip)]
            word_scores: bool,

            /// Fills the `alignment` of each result.
            #[arg(skip)]
            alignment: bool,

            /// The number of best hypotheses to return. It widens the model's own beam if that is narrower.
            #[arg(long, value_name = "N", value_parser = create_range_parser($crate::MAX_BEAM),
                help_heading = "Output", display_order = 100,
                help = "Print the N best outputs of each line, as line number, text and score")]
            n_best: Option<usize>,

            /// Fills the `model_scores` of each result.
            #[arg(long, help_heading = "Output", display_order = 101,
                help = "Add the score of each model of the ensemble")]
            model_scores: bool,

            /// Returns the vocabulary's pieces, separated by spaces, instead of text.
            #[arg(long, help_heading = "Output", display_order = 102, help = "Print subword tokens instead of text")]
            pieces: bool,
        }
    };
}

/// Each getter returns the option of its name, or its default if neither the caller nor the model sets it.
#[allow(missing_docs)]
impl GenerationConfig {
    pub fn beam(&self) -> usize {
        self.beam.unwrap_or(1)
    }

    pub fn n_best(&self) -> usize {
        self.n_best.unwrap_or(1)
    }

    pub fn normalize(&self) -> f32 {
        self.normalize.unwrap_or(0.0)
    }

    pub fn word_penalty(&self) -> f32 {
        self.word_penalty.unwrap_or(0.0)
    }

    pub fn min_output(&self) -> usize {
        self.min_output.unwrap_or(0)
    }

    pub fn max_length_factor(&self) -> f32 {
        self.max_length_factor.unwrap_or(DEFAULT_MAX_LENGTH_FACTOR)
    }

    pub fn repetition_penalty(&self) -> f32 {
        self.repetition_penalty.unwrap_or(1.0)
    }

    pub fn no_repeat_ngram(&self) -> usize {
        self.no_repeat_ngram.unwrap_or(0)
    }

    /// `None` for a deterministic search.
    pub fn sampling(&self) -> Option<Sampling> {
        self.sample.unwrap_or(self.sampling.is_some()).then(|| self.sampling.unwrap_or_default())
    }
}

impl GenerationConfig {
    /// Rejects invalid values of the options that the search reads.
    pub fn validate(&self) -> Result<(), ConfigError> {
        let (beam, n_best, penalty) = (self.beam(), self.n_best(), self.repetition_penalty());
        let (normalize, word_penalty) = (self.normalize(), self.word_penalty());
        if !(1..=MAX_BEAM).contains(&beam) {
            Err(ConfigError::Beam { beam })
        } else if !(1..=beam).contains(&n_best) {
            Err(ConfigError::NBest { n_best, beam })
        } else if !(normalize.is_finite() && word_penalty.is_finite()) {
            Err(ConfigError::LengthPenalty { normalize, word_penalty })
        } else if !(penalty > 0.0 && penalty.is_finite()) {
            Err(ConfigError::RepetitionPenalty { penalty })
        } else {
            self.sampling().iter().try_for_each(Sampling::validate).map_err(ConfigError::Sampling)
        }
    }

    /// Rejects invalid length limits. Call it before [`Self::merge`]: a caller's limit may contradict the model's.
    pub fn validate_lengths(&self) -> Result<(), ConfigError> {
        match (self.min_output(), self.max_output, self.max_length_factor()) {
            (_, Some(0), _) => Err(ConfigError::ZeroMaxOutput),
            (min, Some(max), _) if min > max => Err(ConfigError::MinOutputExceedsMax { min, max }),
            (_, _, factor) if !(factor > 0.0 && factor.is_finite()) => Err(ConfigError::MaxLengthFactor { factor }),
            _ => Ok(()),
        }
    }
}

/// An invalid value of a generation option.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum ConfigError {
    #[error("the beam must be from 1 to {MAX_BEAM}, not {beam}")]
    Beam { beam: usize },
    #[error("n_best must be from 1 to the beam size ({beam}), not {n_best}")]
    NBest { n_best: usize, beam: usize },
    #[error("normalize and word_penalty must be finite, not {normalize} and {word_penalty}")]
    LengthPenalty { normalize: f32, word_penalty: f32 },
    #[error("the repetition penalty must be above 0, not {penalty}")]
    RepetitionPenalty { penalty: f32 },
    #[error(transparent)]
    Sampling(SamplingError),
    #[error("max_output must be at least 1")]
    ZeroMaxOutput,
    #[error("min_output ({min}) exceeds max_output ({max})")]
    MinOutputExceedsMax { min: usize, max: usize },
    #[error("the max-length factor must be above 0, not {factor}")]
    MaxLengthFactor { factor: f32 },
    #[error("a banned sequence must have a token")]
    EmptyBannedSequence,
}
