//! Text decoding, which translation and generation share.

mod meter;
mod n_best;
mod options;
mod resolve;
mod results;
mod tokenizers;

use std::sync::{Arc, Mutex};

pub use meter::OutputMeter;
pub(crate) use n_best::NBestOutputs;
pub use options::{OnToken, Options, Token};
pub use results::{Alignment, Translation, Warning};
pub use tokenizers::MAX_SOURCE_TOKENS;
pub(crate) use tokenizers::{Tokenizers, get_pieces};
use tolka_engine::{Engine, EngineRequest, REQUEST_BYTES};
use tolka_graph::ops::{Precision, Sampling};
use tolka_models::{Description, LanguagePrefix, Usage};
use tolka_runtime::{Precisions, lock};
use tolka_search::{DecoderPlan, EncoderInput, GenerationConfig, Hypothesis, Request, StopCriteria, TokenCallback};
use tolka_text::Detokenizer;

use crate::{Builder, Result, TextError};

/// The maximum output length of a model without a position limit.
const MAX_OUTPUT_TOKENS: usize = 32_768;

/// The memory of an input token, and of the tokens that one hypothesis generates for it.
const TOKEN_BYTES: usize = 16;

/// A loaded model.
pub(crate) struct DecoderModel {
    pub engine: Engine<Request>,
    plan: DecoderPlan,
    pub tokenizers: Arc<Tokenizers>,
    pub precisions: Precisions,
    pub weight_bytes: usize,
}

/// A loaded model with one set of resolved options.
pub(crate) struct SearchSession {
    pub model: Arc<DecoderModel>,
    pub options: Options,
    pub languages: LanguagePrefix,
    config: Arc<GenerationConfig>,
}

/// The parts of a request that depend on the text and on the usage. The session adds the rest.
#[derive(Default)]
pub(crate) struct RequestInput<'a> {
    /// The ids of each source.
    pub sources: Vec<Vec<u32>>,
    /// The ids that a language model continues.
    pub prompt_tokens: Vec<u32>,
    /// The text that the output must start with.
    pub prefix: &'a str,
    /// The length of the input including EOS, which [`Options::max_length_factor`] scales.
    pub token_count: usize,
    /// The length limit of the output, if the options set none.
    pub default_max_length: usize,
    /// The value of [`Token::line`].
    pub text_number: usize,
    pub rng_key: u64,
}

/// The data that is needed to convert a request's hypotheses back into text.
pub(crate) struct RequestContext {
    /// The ids of the first source, if an alignment is requested.
    pub source: Vec<u32>,
    /// The ids of the prompt that a language model continues.
    prompt: Vec<u32>,
}

impl DecoderModel {
    /// Downloads and compiles the model if necessary, and starts the engine.
    pub fn load<S: Default>(
        builder: &Builder<S>,
        default_precision: Precision,
        options: &Options,
    ) -> Result<Arc<Self>> {
        let description =
            Description { alignment: options.alignment, ..builder.resolve_description(Usage::Translation)? };
        let (compiled, backend) = builder.compile(&description, default_precision)?;
        let (plan, precisions) = (compiled.load_decoder_plan(&*backend)?, compiled.precisions.clone());
        let weight_bytes = compiled.count_weight_bytes();
        let engine = plan.start_engine(builder.limits)?;
        Ok(Arc::new(Self { engine, plan, tokenizers: Arc::new(Tokenizers::new(compiled)), precisions, weight_bytes }))
    }

    /// The tokens or the instruction that select the languages of `options`.
    pub fn build_language_prefix(&self, options: &Options) -> Result<LanguagePrefix> {
        Ok(self.tokenizers.spec.languages.build_prefix(options.from.as_deref(), options.to.as_deref())?)
    }
}

impl SearchSession {
    pub fn new(model: Arc<DecoderModel>, options: Options, languages: LanguagePrefix) -> Result<Self> {
        let tokenizers = &model.tokenizers;
        let config = Arc::new(options.resolve_config(tokenizers)?);
        let encoder_inputs = vec![EncoderInput::Tokens(Vec::new()); tokenizers.sources.len()];
        // Every request's shortlist contains EOS.
        let shortlist =
            tokenizers.shortlist.iter().filter(|_| !options.no_shortlist).map(|_| tokenizers.decoding().eos).collect();
        model.plan.check_request(&Request {
            encoder_inputs,
            config: config.clone(),
            shortlist,
            ..Request::default()
        })?;
        Ok(Self { model, options, languages, config })
    }

    /// The source and the target language, if they were requested or are implied.
    pub fn get_language_pair(&self) -> [Option<&str>; 2] {
        [self.languages.source_language(), self.languages.target_language()]
    }

    /// Applies `update` to the config of `request`, unless the model or its device would not support the result.
    /// Returns whether it was applied.
    pub fn try_update_config(&self, request: &mut Request, update: impl FnOnce(&mut GenerationConfig)) -> bool {
        let previous_config = request.config.clone();
        update(Arc::make_mut(&mut request.config));
        let is_supported = request.config.validate().is_ok() && self.model.plan.check_request(request).is_ok();
        if !is_supported {
            request.config = previous_config;
        }
        is_supported
    }

    /// The number of tokens that a source has in addition to those of its text.
    pub fn count_special_tokens(&self) -> usize {
        self.model.tokenizers.encode_sources("", &self.languages, None).map_or(0, |sources| sources[0].len())
    }

    /// The key of the random number generator for the line or sentence at `index` of a text.
    pub fn derive_rng_key(&self, text_number: usize, index: u64) -> u64 {
        Sampling::split_key(Sampling::split_key(self.options.seed, text_number as u64), index)
    }

    /// The memory that `request` and its hypotheses count as while they are in flight.
    pub fn estimate_request_bytes(&self, request: &Request) -> usize {
        REQUEST_BYTES.max(request.token_count() * TOKEN_BYTES) * self.config.n_best()
    }

    /// Returns the input in `line`, and the text that its output must start with.
    pub fn split_output_prefix<'a>(&'a self, line: &'a str) -> Result<(&'a str, &'a str), TextError> {
        match self.options.prefix_field {
            true => line.rsplit_once('\t').ok_or(TextError::MissingPrefixField),
            false => Ok((line, self.options.prefix.as_deref().unwrap_or_default())),
        }
    }

    /// The ids of each source in `line`. A language model has none.
    pub fn encode_sources(&self, line: &str) -> Result<Vec<Vec<u32>>, TextError> {
        self.model.tokenizers.encode_sources(line, &self.languages, self.options.truncate)
    }

    /// The ids of `text` in the target vocabulary, without EOS.
    pub fn encode_target(&self, text: &str) -> Result<Vec<u32>, TextError> {
        let tokenizers = &self.model.tokenizers;
        let ids = [tokenizers.target.encode(text), vec![tokenizers.decoding().eos]].concat();
        let mut ids = tokenizers.finalize_ids(ids, self.options.truncate)?;
        ids.pop();
        Ok(ids)
    }

    /// Adds the start tokens, the length limit, the shortlist and the options to `input`.
    pub fn build_request(&self, input: RequestInput<'_>) -> Result<(Request, RequestContext), TextError> {
        let RequestInput { sources, prompt_tokens, prefix, token_count, default_max_length, text_number, rng_key } =
            input;
        let (tokenizers, options, prefix) = (&self.model.tokenizers, &self.options, self.encode_target(prefix)?);
        if !options.prefix_field && prefix.contains(&tokenizers.target.unknown_id()) {
            return Err(TextError::UnknownTokenInPrefix);
        }

        // A start token that is a real vocabulary entry is used only if there is no prompt.
        let decoding = tokenizers.decoding();
        let start = Some(decoding.start).filter(|&start| start < 0 || prompt_tokens.is_empty());
        let forced = tokenizers.get_forced_start(&self.languages);
        let prompt_ids = forced.iter().chain(&prompt_tokens);
        let prompt: Vec<_> = start.into_iter().chain(prompt_ids.map(|&id| id as i32)).collect();
        let capacity =
            tokenizers.spec.max_positions.map_or(MAX_OUTPUT_TOKENS, |max| (max + 1).saturating_sub(prompt.len()));
        if self.config.min_output() > capacity {
            return Err(TextError::MinOutputTooLong {
                min_output: self.config.min_output(),
                available_positions: capacity,
            });
        }
        let max_length = self.compute_max_length(default_max_length, token_count, prefix.len()).min(capacity);
        if max_length <= prefix.len() {
            return Err(TextError::PrefixTooLong { token_count: prefix.len(), max_output: max_length });
        }

        let source = sources.first().filter(|_| options.alignment).cloned().unwrap_or_default();
        let token_callback = self.create_token_callback(text_number, &prompt_tokens);
        let (shortlist, config) = (self.build_shortlist(&sources, &prefix), self.config.clone());
        let request = Request {
            encoder_inputs: sources.into_iter().map(EncoderInput::Tokens).collect(),
            prompt_tokens: prompt,
            stop_criteria: StopCriteria { eos_ids: vec![decoding.eos], min_length: config.min_output(), max_length },
            prefix,
            shortlist,
            rng_key,
            config,
            token_callback,
        };
        Ok((request, RequestContext { source, prompt: prompt_tokens }))
    }

    fn build_shortlist(&self, sources: &[Vec<u32>], prefix: &[u32]) -> Vec<u32> {
        let tokenizers = &self.model.tokenizers;
        let Some((shortlist, source)) =
            tokenizers.shortlist.as_ref().filter(|_| !self.options.no_shortlist).zip(sources.first())
        else {
            return Vec::new();
        };
        let mut ids = shortlist.select_candidates(source, tokenizers.target.len());
        for id in prefix.iter().copied().chain([tokenizers.decoding().eos]) {
            if let Err(index) = ids.binary_search(&id) {
                ids.insert(index, id);
            }
        }
        ids
    }

    fn compute_max_length(&self, default_length: usize, input_tokens: usize, prefix_tokens: usize) -> usize {
        let options = &self.options;
        let default_length =
            options.max_length_factor.map_or(default_length, |factor| (factor * input_tokens as f32).ceil() as usize);
        options.max_output.unwrap_or(default_length.max(self.config.min_output().max(prefix_tokens).saturating_add(1)))
    }

    fn create_token_callback(&self, line: usize, prompt: &[u32]) -> Option<TokenCallback> {
        let (OnToken(callback), tokenizers) = (self.options.on_token.clone()?, self.model.tokenizers.clone());
        let (prompt, detokenizer) = (prompt.to_vec(), Mutex::new(None));
        Some(Arc::new(move |ids, score| {
            let (id, mut detokenizer) = (ids[ids.len() - 1], lock(&detokenizer));
            // A request restarts at its first token if its batch runs out of memory. A right-to-left output grows at
            // the start of its text, so it cannot be decoded incrementally.
            if ids.len() == 1 && !tokenizers.spec.right_left {
                *detokenizer = Some(Detokenizer::new(&tokenizers.target, &prompt, tokenizers.keeps_line_breaks()));
            }
            let text = match &mut *detokenizer {
                Some(detokenizer) => detokenizer.push(id),
                None => &tokenizers.decode_continuation(&prompt, ids),
            };
            callback(Token { line, id, piece: tokenizers.target.get_token(id).unwrap_or_default(), score, text })
        }))
    }

    /// Converts `hypothesis` into text.
    pub fn build_translation(&self, context: &RequestContext, mut hypothesis: Hypothesis) -> Translation {
        let tokenizers = &self.model.tokenizers;
        // Unless the caller has asked for the alignment, it serves to position markup.
        if !self.options.alignment {
            blend_input_alignment(&mut hypothesis);
        }
        let alignment = tokenizers.take_alignment(&context.source, &mut hypothesis);
        let Hypothesis { tokens: ids, score, truncated, word_scores, model_scores, .. } = hypothesis;
        let tokens = ids.len();
        let text = match self.options.pieces {
            true => get_pieces(&tokenizers.target, &tokenizers.reverse_if_right_to_left(ids)).join(" "),
            false => tokenizers.decode_continuation(&context.prompt, &ids),
        };
        Translation { text, score, tokens, truncated, word_scores, model_scores, alignment, ..Translation::default() }
    }
}

/// Mixes into each token's alignment that of the early layers in the next step, which reads that token.
fn blend_input_alignment(Hypothesis { alignment, input_alignment, .. }: &mut Hypothesis) {
    const INPUT_ALIGNMENT_FRACTION: f32 = 2.0 / 3.0;
    for (weights, input_weights) in alignment.iter_mut().zip(input_alignment.iter().skip(1)) {
        for (weight, input_weight) in weights.iter_mut().zip(input_weights) {
            *weight += INPUT_ALIGNMENT_FRACTION * (input_weight - *weight);
        }
    }
}
