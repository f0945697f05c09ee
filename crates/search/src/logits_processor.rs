//! The logits processors. Logits stay on the device, so a processor lists the tokens that a row bans or penalizes, and
//! the selection op applies the lists.

use tolka_graph::ops::SamplingRules;

use crate::Request;

/// One constraint on the next token of a hypothesis.
#[derive(Clone, Copy)]
pub(crate) enum LogitsProcessor<'a> {
    /// Bans the `suppressed_ids` that are not among the `allowed_ids`.
    SuppressTokens { suppressed_ids: &'a [u32], allowed_ids: &'a [u32] },
    /// Bans each token that would complete one of these sequences.
    BannedSequences(&'a [Vec<u32>]),
    /// Bans each token that would repeat an n-gram of this size.
    NoRepeatNgram(usize),
    /// Applies this penalty to each token of the history.
    RepetitionPenalty(f32),
}

/// The processors of one request. An entry is `None` if the request does not enable it.
pub(crate) type LogitsProcessors<'a> = [Option<LogitsProcessor<'a>>; 4];

impl<'a> LogitsProcessor<'a> {
    /// Lists the processors of `request`, for a model that bans `suppressed_ids` by default.
    pub fn list(request: &'a Request, suppressed_ids: &'a [u32]) -> LogitsProcessors<'a> {
        let config = &*request.config;
        [
            Some(Self::SuppressTokens { suppressed_ids, allowed_ids: &config.allowed_ids }),
            Some(&config.banned_ids[..]).filter(|sequences| !sequences.is_empty()).map(Self::BannedSequences),
            Some(config.no_repeat_ngram()).filter(|&size| size > 0).map(Self::NoRepeatNgram),
            Some(config.repetition_penalty()).filter(|&penalty| penalty != 1.0).map(Self::RepetitionPenalty),
        ]
    }

    /// Whether the plain top-k selection already has the effect of this processor.
    pub fn is_model_default(&self) -> bool {
        matches!(self, Self::SuppressTokens { allowed_ids: [], .. })
    }

    fn needs_history(&self) -> bool {
        !matches!(self, Self::SuppressTokens { .. })
    }

    fn apply(self, buffers: &mut ProcessorBuffers) {
        let ProcessorBuffers { history, banned_ids, penalized_ids, repetition_penalty } = buffers;
        let find_completing_token = |sequence: &[u32]| {
            sequence.split_last().and_then(|(&last, start)| history.ends_with(start).then_some(last))
        };
        match self {
            Self::SuppressTokens { suppressed_ids, allowed_ids } => {
                banned_ids.extend(suppressed_ids.iter().filter(|id| !allowed_ids.contains(id)));
            }
            Self::BannedSequences(sequences) => {
                banned_ids.extend(sequences.iter().map(Vec::as_slice).filter_map(find_completing_token));
            }
            Self::NoRepeatNgram(size) => banned_ids.extend(history.windows(size).filter_map(find_completing_token)),
            Self::RepetitionPenalty(penalty) => {
                penalized_ids.extend_from_slice(history);
                *repetition_penalty = penalty;
            }
        }
    }
}

/// The input and the output of the processors for one row. A worker reuses it for all rows.
#[derive(Default)]
pub(crate) struct ProcessorBuffers {
    /// The prompt and the output so far.
    history: Vec<u32>,
    banned_ids: Vec<u32>,
    penalized_ids: Vec<u32>,
    repetition_penalty: f32,
}

impl ProcessorBuffers {
    /// Returns `rules` with the bans and the penalty of `processors`. `reversed_history` has the tokens of the prompt
    /// and the output, last first, and is read only if a processor needs it.
    pub fn apply<'a>(
        &'a mut self,
        processors: &LogitsProcessors<'_>,
        reversed_history: impl Iterator<Item = u32>,
        rules: SamplingRules<'a>,
    ) -> SamplingRules<'a> {
        self.history.clear();
        if processors.iter().flatten().any(LogitsProcessor::needs_history) {
            self.history.extend(reversed_history);
            self.history.reverse();
        }
        rules.banned_ids.clone_into(&mut self.banned_ids);
        self.penalized_ids.clear();
        self.repetition_penalty = 1.0;
        processors.iter().flatten().for_each(|processor| processor.apply(self));
        for ids in [&mut self.banned_ids, &mut self.penalized_ids] {
            ids.sort_unstable();
            ids.dedup();
        }
        SamplingRules {
            banned_ids: &self.banned_ids,
            penalized_ids: &self.penalized_ids,
            repetition_penalty: self.repetition_penalty,
            ..rules
        }
    }
}
