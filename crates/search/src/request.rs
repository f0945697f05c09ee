//! The requests and results of a search.

use std::ops::ControlFlow;
use std::sync::Arc;

use tolka_engine::{DecodeRequest, EngineRequest};
use tolka_generation::GenerationConfig;
use tolka_graph::ops::SamplingRules;

use crate::{EncoderInput, Error};

/// Called for each token with the best output so far and the score of its last token.
///
/// At beam size 1, it is called as each token is selected, and `Break` ends the search. Otherwise it is called
/// after the search has finished.
pub type TokenCallback = Arc<dyn Fn(&[u32], f32) -> ControlFlow<()> + Send + Sync>;

/// The conditions that end a hypothesis. Lengths count the prefix, but not the prompt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StopCriteria {
    /// The end-of-sequence tokens. Any of them ends a hypothesis.
    pub eos_ids: Vec<u32>,
    /// The minimum number of tokens before EOS is allowed.
    pub min_length: usize,
    /// A hypothesis is truncated when it has this many tokens.
    pub max_length: usize,
}

impl StopCriteria {
    /// The EOS tokens that may not follow an output of `length` tokens.
    pub(crate) fn get_banned_eos_ids(&self, length: usize) -> &[u32] {
        if length < self.min_length { &self.eos_ids } else { &[] }
    }
}

/// One sequence to decode.
#[derive(Clone, Default)]
pub struct Request {
    /// The input of each of the model's encoders. A decoder-only model has none.
    pub encoder_inputs: Vec<EncoderInput>,
    /// The decoder's first inputs, at least one: its start token, or a prompt. They are neither scored nor returned.
    pub prompt_tokens: Vec<i32>,
    /// The EOS tokens and the length limits.
    pub stop_criteria: StopCriteria,
    /// Tokens that the output must start with. They are scored.
    pub prefix: Vec<u32>,
    /// If not empty, the only ids that take part in the softmax, in ascending order. It must contain the ids of
    /// `prefix`.
    pub shortlist: Vec<u32>,
    /// The key of the random number generator for sampling.
    pub rng_key: u64,
    /// The search options. Its length limits have no effect, since `stop_criteria` has those of this request.
    pub config: Arc<GenerationConfig>,
    /// The callback that receives each output token.
    pub token_callback: Option<TokenCallback>,
}

impl Request {
    /// The tokens of the prompt and the prefix. Each but the last is paired with the rules that force its successor.
    pub(crate) fn iter_forced_tokens(&self) -> impl Iterator<Item = (i32, Option<SamplingRules<'_>>)> {
        let forced = self.prefix.iter().map(|&id| {
            self.extend_rules(SamplingRules { result_count: 1, forced_id: Some(id), ..SamplingRules::default() })
        });
        let rules = std::iter::repeat_n(SamplingRules::default(), self.prompt_tokens.len() - 1).chain(forced);
        let tokens = self.prompt_tokens.iter().copied().chain(self.prefix.iter().map(|&id| id as i32));
        tokens.zip(rules.map(Some).chain([None]))
    }

    /// Adds to `rules` the parameters that all rows of this request share.
    pub(crate) fn extend_rules<'a>(&'a self, rules: SamplingRules<'a>) -> SamplingRules<'a> {
        SamplingRules { candidate_ids: &self.shortlist, returns_logits: self.config.skip_cost, ..rules }
    }
}

impl DecodeRequest for Request {
    fn iter_encoder_lengths(&self) -> impl Iterator<Item = usize> {
        self.encoder_inputs.iter().map(EncoderInput::len)
    }
}

impl EngineRequest for Request {
    /// The best hypotheses, best first. There is at least one.
    type Output = Vec<Hypothesis>;

    fn row_count(&self) -> usize {
        self.config.beam()
    }

    fn token_count(&self) -> usize {
        self.iter_encoder_lengths().sum::<usize>() + self.prompt_tokens.len() - 1 + self.prefix.len()
    }

    fn validate(&self) -> tolka_engine::Result<()> {
        let (prefix_length, max_length) = (self.prefix.len(), self.stop_criteria.max_length);
        if self.prompt_tokens.is_empty() {
            return Err(Error::EmptyPrompt.into());
        }
        if max_length <= prefix_length {
            return Err(Error::PrefixTooLong { prefix_length, max_length }.into());
        }
        Ok(self.config.validate().map_err(Error::from)?)
    }
}

/// An output that a search found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hypothesis {
    /// The token ids, without EOS.
    pub tokens: Vec<u32>,
    /// The log-probability, after the word penalty and length normalization.
    pub score: f32,
    /// Whether the length limit or the token callback ended it, instead of EOS.
    pub truncated: bool,
    /// The score of each token, including EOS if there is one.
    pub word_scores: Vec<f32>,
    /// The unweighted sum of each model's scores.
    pub model_scores: Vec<f32>,
    /// For each token including EOS, the attention weight on each position of the first encoder input.
    pub alignment: Vec<Vec<f32>>,
    /// Like `alignment`, but from early decoder layers, in which each row aligns the previous token. It is empty for a
    /// decoder with fewer than three attention layers.
    pub input_alignment: Vec<Vec<f32>>,
}
