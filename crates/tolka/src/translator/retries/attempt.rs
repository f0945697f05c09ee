//! One decoding attempt: its request, and the guards' verdict on each hypothesis.

use std::sync::Arc;

use tolka_search::{GenerationConfig, Request, StopCriteria};
use tolka_text::{
    Attention, FinishReason, GuardReport, MaskedSentence, ModelOutput, RetryOptions, Sentence, TermStyle,
    UnknownTokenPolicy, Vocabulary,
};

use super::SentenceTranslation;
use super::coroutine::EngineHandle;
use crate::decoding::{RequestContext, SearchSession};
use crate::translator::requests::build_sentence_request;
use crate::{TextError, Translation, Warning};

/// The size of the n-grams that may not repeat in the retry after a repetition loop.
const NO_REPEAT_NGRAM: usize = 3;
/// The minimum beam size of an attempt that reranks its hypotheses.
const RERANKING_BEAM: usize = 6;

/// Decodes the forms of one sentence.
pub(super) struct SentenceDecoder {
    pub session: Arc<SearchSession>,
    pub sentence: Sentence,
    /// The text that precedes the sentence, such as its line's own language token.
    pub prefix: String,
    pub rng_key: u64,
    pub engine: EngineHandle,
}

/// What an attempt decodes.
#[derive(Clone, Copy)]
pub(super) struct AttemptSpec<'a> {
    pub options: RetryOptions,
    pub term_styles: &'a [TermStyle],
    /// Whether attention is requested even if restoring the output does not need it.
    pub needs_attention: bool,
    /// The text that the output must start with.
    pub prefix: &'a str,
}

/// The result of an attempt.
pub(super) struct Attempt {
    pub options: RetryOptions,
    pub masked: MaskedSentence,
    /// Best first. There is at least one.
    pub candidates: Vec<Candidate>,
}

pub(super) struct Candidate {
    /// The model's output, with placeholders.
    pub output: Translation,
    pub tokens: Vec<u32>,
    /// The log-probability, without length normalization.
    pub log_prob: f32,
    pub report: GuardReport,
}

impl Attempt {
    /// The penalty of the best candidate.
    pub fn penalty(&self) -> u32 {
        self.candidates[0].report.penalty
    }

    /// Returns the indices of the glossary terms that the best candidate lacks.
    pub fn find_missing_terms(&self) -> Vec<usize> {
        self.masked.find_missing_terms(&self.candidates[0].output.text)
    }
}

impl Candidate {
    pub fn get_attention(&self) -> Option<Attention<'_>> {
        let alignment = self.output.alignment.as_ref()?;
        Some(Attention { source: &alignment.source, target: &alignment.target, weights: &alignment.weights })
    }
}

impl SentenceDecoder {
    /// Decodes the sentence once. It fails only if the request cannot be built.
    pub async fn decode(&mut self, spec: AttemptSpec<'_>) -> Result<Attempt, TextError> {
        let target_language = self.session.languages.target_language().unwrap_or_default();
        let masked = self.sentence.mask(spec.options, spec.term_styles, target_language);
        let (config, context, hypotheses) = {
            let (request, context) = self.build_request(&masked, spec)?;
            (request.config.clone(), context, self.engine.run_request(request))
        };
        let mut candidates = Vec::new();
        for hypothesis in hypotheses.await {
            let length = hypothesis.tokens.len() + usize::from(!hypothesis.truncated) + config.forced_token_count;
            let (tokens, log_prob) =
                (hypothesis.tokens.clone(), hypothesis.score * (length as f32).powf(config.normalize()));
            let mut output = self.session.build_translation(&context, hypothesis);
            let mut has_unknown_token = self.has_unknown_token(&tokens);
            if has_unknown_token && let Some(text) = Box::pin(self.fill_unknown_tokens(&masked, &tokens)).await {
                (output.text, has_unknown_token) = (text, false);
            }
            let report = masked.check_output(self.describe_output(&output, has_unknown_token));
            candidates.push(Candidate { output, tokens, log_prob, report });
        }
        if spec.options.reranks {
            // Length normalization may rank a less probable candidate first, which then keeps its rank.
            let best_log_prob = candidates[0].log_prob;
            let compute_cost =
                |candidate: &Candidate| candidate.report.penalty as f32 + (best_log_prob - candidate.log_prob).max(0.0);
            candidates.sort_by(|a, b| compute_cost(a).total_cmp(&compute_cost(b)));
        }
        Ok(Attempt { options: spec.options, masked, candidates })
    }

    /// Returns the log-probability that the translation of `input` starts with `tokens` and then its most probable next
    /// token, or `None` if the model cannot score them.
    pub fn score_prefix(&self, input: &str, tokens: Vec<u32>) -> impl Future<Output = Option<f32>> {
        let build_request = || {
            let text = self.prefix.clone() + input;
            let (mut request, _) =
                build_sentence_request(&self.session, &text, Vocabulary::encode, self.rng_key).ok()?;
            request.stop_criteria =
                StopCriteria { min_length: 0, max_length: tokens.len() + 1, ..request.stop_criteria };
            request.config = Arc::new(GenerationConfig { normalize: Some(0.0), ..GenerationConfig::default() });
            self.force_prefix(&mut request, tokens).then_some(request)
        };
        let hypotheses = build_request().map(|request| self.engine.run_request(request));
        async { Some(hypotheses?.await[0].score) }
    }

    /// Makes the output of `request` start with `tokens`. Returns whether the model and its device support that.
    fn force_prefix(&self, request: &mut Request, tokens: Vec<u32>) -> bool {
        if !request.shortlist.is_empty() {
            request.shortlist.extend(&tokens);
            request.shortlist.sort_unstable();
            request.shortlist.dedup();
        }
        request.prefix = tokens;
        request.prefix.len() < request.stop_criteria.max_length.min(self.compute_capacity(request))
            && !self.session.model.tokenizers.spec.right_left
            && self.session.try_update_config(request, |_| {})
    }

    /// The maximum output length that the model's positions allow.
    fn compute_capacity(&self, request: &Request) -> usize {
        let max_positions = self.session.model.tokenizers.spec.max_positions;
        max_positions.map_or(usize::MAX, |max| (max + 1).saturating_sub(request.prompt_tokens.len()))
    }

    fn build_request(
        &mut self,
        masked: &MaskedSentence,
        AttemptSpec { options, needs_attention, prefix, .. }: AttemptSpec<'_>,
    ) -> Result<(Request, RequestContext), TextError> {
        let (session, text) = (&self.session, self.prefix.clone() + &masked.model_input());
        let tokenize = |vocabulary: &Vocabulary, text: &str| self.sentence.encode(vocabulary, text).to_vec();
        let (mut request, mut context) = build_sentence_request(session, &text, tokenize, self.rng_key)?;
        let tokenizers = &session.model.tokenizers;
        if self.sentence.has_unsupported_script() {
            // The output is discarded.
            request.stop_criteria = StopCriteria { min_length: 0, max_length: 1, ..request.stop_criteria };
            return Ok((request, context));
        }
        if options.doubles_max_length && session.options.max_length_factor.is_none() {
            request.stop_criteria.max_length =
                self.compute_capacity(&request).min(2 * request.stop_criteria.max_length);
        }
        if options.enforces_min_length {
            let token_count = request.encoder_inputs[0].len().saturating_sub(session.count_special_tokens());
            let StopCriteria { min_length, max_length, .. } = &mut request.stop_criteria;
            *min_length = (token_count * 3).div_ceil(4).min(*max_length - 1).max(*min_length);
        }
        // If the device does not support constraints, a wider beam is the fallback.
        if options.bans_repeated_ngrams
            && !session.try_update_config(&mut request, |config| config.no_repeat_ngram = Some(NO_REPEAT_NGRAM))
        {
            session.try_update_config(&mut request, |config| config.beam = Some(config.beam() + 4));
        }
        if options.reranks {
            session.try_update_config(&mut request, |config| {
                config.beam = Some(config.beam().max(RERANKING_BEAM));
                config.n_best = config.beam;
            });
        }
        if options.unknown_token != UnknownTokenPolicy::Configured {
            self.apply_unknown_token_policy(&mut request, options.unknown_token);
        }
        // Attention output slows the whole batch, so it is requested only if restoring the masked spans may need it.
        if (needs_attention || masked.needs_attention())
            && !tokenizers.spec.right_left
            && session.try_update_config(&mut request, |config| config.alignment = true)
        {
            context.source = request.encoder_inputs[0].as_tokens().unwrap_or_default().to_vec();
        }
        if !prefix.is_empty() {
            let tokens = tokenizers.target.encode(prefix);
            let (token_count, max_output) = (tokens.len(), request.stop_criteria.max_length);
            if !self.force_prefix(&mut request, tokens) {
                return Err(TextError::PrefixTooLong { token_count, max_output });
            }
        }
        Ok((request, context))
    }

    fn describe_output<'a>(&self, output: &'a Translation, has_unknown_token: bool) -> ModelOutput<'a> {
        let options = &self.session.options;
        let finish_reason = match output.truncated {
            false => FinishReason::Eos,
            true if options.max_output.is_some_and(|max| output.tokens >= max) => FinishReason::MaxOutput,
            true => FinishReason::LengthLimit(output.tokens),
        };
        ModelOutput {
            text: &output.text,
            finish_reason,
            has_min_output: options.min_output.is_some(),
            has_unknown_token,
        }
    }

    /// Restores the spans and the markers of the requested number of candidates. An alternative that lacks a glossary
    /// term is dropped.
    pub fn build_translations(&self, Attempt { masked, candidates, .. }: Attempt) -> Vec<SentenceTranslation> {
        let candidates = candidates.into_iter().enumerate();
        let candidates = candidates
            .filter(|(rank, candidate)| *rank == 0 || masked.find_missing_terms(&candidate.output.text).is_empty());
        let build_translation = |(_, candidate): (usize, Candidate)| {
            let passage = masked.restore(&candidate.output.text, candidate.get_attention());
            let create_warning = |(kind, message)| Warning::new(masked.line(), kind, message, self.sentence.text());
            let warnings = candidate.report.diagnostics.into_iter().map(create_warning).collect();
            let output = if self.sentence.has_unsupported_script() { Translation::default() } else { candidate.output };
            SentenceTranslation {
                passage,
                details: Translation { text: String::new(), alignment: None, warnings, ..output },
            }
        };
        candidates.take(self.session.options.n_best.unwrap_or(1)).map(build_translation).collect()
    }
}
