//! Scoring: computes the log-probability of given text under a model.

use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tolka_engine::{Engine, REQUEST_BYTES};
use tolka_graph::ops::Precision;
use tolka_models::{Description, LanguagePrefix, Usage};
use tolka_search::{EncoderInput, GenerationConfig, Hypothesis, Request, ScoringPlan, ScoringRequest};

use crate::compile::get_alignment_config;
use crate::decoding::Tokenizers;
use crate::error::AtLine;
use crate::submitter::{BoxedSubmitter, create_submitter, submit_texts};
use crate::window::start_request;
use crate::{Alignment, Builder, Handle, Lines, Result, Stream, TextError};

/// Scores targets, given their sources. A language model scores text alone.
///
/// Clones share the model. Calls from several threads share batches, and no result depends on them.
#[derive(Clone)]
pub struct Scorer(Arc<ScorerState>);

struct ScoringModel {
    engine: Engine<ScoringRequest>,
    plan: Arc<ScoringPlan>,
    tokenizers: Tokenizers,
}

struct ScorerState {
    model: Arc<ScoringModel>,
    languages: LanguagePrefix,
    truncate: Option<usize>,
    config: Arc<GenerationConfig>,
}

/// The per-call options of a [`Scorer`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScoreOptions {
    /// The source language, such as `en`. By default, the model's own.
    pub from: Option<String>,
    /// The target language, such as `de`. A model that has several needs it.
    pub to: Option<String>,
    /// Truncates each source and the target to this many tokens, including EOS. Without it, a text that is too long is
    /// an error.
    pub truncate: Option<usize>,
    /// Fills [`Score::word_scores`].
    pub word_scores: bool,
    /// Fills [`Score::alignment`].
    pub alignment: bool,
}

/// The score of one target.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// The log-probability of its tokens, including EOS.
    pub score: f32,
    /// The number of scored tokens.
    pub tokens: usize,
    /// If requested, the log-probability of each token.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub word_scores: Vec<f32>,
    /// If requested, the alignment of the tokens with the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alignment: Option<Alignment>,
}

impl Scorer {
    /// Creates a builder for any model that can translate or generate.
    pub fn builder(model: impl Into<String>) -> ScorerBuilder {
        ScorerBuilder::new(model)
    }

    /// Returns a scorer on the same loaded model with other `options`. It is cheap enough to call for each request.
    pub fn with(&self, options: &ScoreOptions) -> Result<Self> {
        Self::new(self.0.model.clone(), options)
    }

    /// Scores each line, which is its sources and then its target, separated by tabs.
    pub fn score(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Score>> {
        self.submit(lines).wait()
    }

    /// The non-blocking form of [`score`](Self::score).
    pub fn submit(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Handle<Vec<Score>> {
        submit_texts(self.create_submitter(), lines)
    }

    /// Scores any number of lines in bounded memory.
    pub fn stream(&self) -> Stream<Score> {
        Stream::new(self.create_submitter())
    }

    /// Scores lines as they arrive. They have the format that [`score`](Self::score) takes.
    pub fn score_lines(&self, input: impl Read + Send + 'static) -> Lines<Score> {
        Lines::new(self.create_submitter(), input)
    }

    fn new(model: Arc<ScoringModel>, options: &ScoreOptions) -> Result<Self> {
        let &ScoreOptions { ref from, ref to, truncate, word_scores, alignment } = options;
        if alignment {
            model.plan.check_alignment()?;
        }
        let languages = model.tokenizers.spec.languages.build_prefix(from.as_deref(), to.as_deref())?;
        let config = Arc::new(GenerationConfig { word_scores, alignment, ..GenerationConfig::default() });
        Ok(Self(Arc::new(ScorerState { model, languages, truncate, config })))
    }

    fn create_submitter(&self) -> BoxedSubmitter<Score> {
        let state = self.0.clone();
        create_submitter(&self.0.model.engine, move |line: &str, text_number, client| {
            let ((request, context), state) = (state.build_request(line).at_line(text_number)?, state.clone());
            start_request(client, request, REQUEST_BYTES, text_number, move |hypothesis| {
                Ok(state.build_score(context, hypothesis))
            })
        })
    }
}

/// The first source, if it is to be aligned, and the length of the target.
type ScoreContext = (Vec<u32>, usize);

impl ScorerState {
    fn build_request(&self, line: &str) -> Result<(ScoringRequest, ScoreContext), TextError> {
        let (tokenizers, tab_count) = (&self.model.tokenizers, line.matches('\t').count());
        let empty_sources = "\t".repeat(tokenizers.sources.len().saturating_sub(1));
        let (sources, target) = match tokenizers.sources.len() {
            0 => ("", line),
            // A blank line means empty sources and an empty target, so that each input line has an output line.
            _ if line.trim().is_empty() => (&*empty_sources, ""),
            count if count == tab_count => line.rsplit_once('\t').unwrap_or_default(),
            count => return Err(TextError::FieldCountMismatch { expected: count + 1, actual: tab_count + 1 }),
        };
        let (sources, decoding) =
            (tokenizers.encode_sources(sources, &self.languages, self.truncate)?, tokenizers.decoding());
        let mut target_ids = tokenizers.target.encode(target);
        let forced = tokenizers.get_forced_start(&self.languages).map(|id| id as i32);
        // BART predicts the `<s>` of its target, unless that is forced. A language model's is its start token.
        if forced.is_none() && !sources.is_empty() {
            target_ids.splice(..0, tokenizers.target.template().list_leading_ids());
        }
        target_ids.push(decoding.eos);
        let prefix = tokenizers.finalize_ids(target_ids, self.truncate)?;
        let prompt = [decoding.start].into_iter().chain(forced).collect();
        let context = (sources.first().filter(|_| self.config.alignment).cloned().unwrap_or_default(), prefix.len());
        Ok((
            ScoringRequest(Request {
                encoder_inputs: sources.into_iter().map(EncoderInput::Tokens).collect(),
                prompt_tokens: prompt,
                prefix,
                config: self.config.clone(),
                ..Request::default()
            }),
            context,
        ))
    }

    fn build_score(&self, (source, tokens): ScoreContext, mut hypothesis: Hypothesis) -> Score {
        let alignment = self.model.tokenizers.take_alignment(&source, &mut hypothesis);
        Score { score: hypothesis.score, tokens, word_scores: hypothesis.word_scores, alignment }
    }
}

/// The builder of a [`Scorer`].
pub type ScorerBuilder = Builder<ScoreOptions>;

impl ScorerBuilder {
    /// Sets the options.
    pub fn with(mut self, options: ScoreOptions) -> Self {
        self.settings = options;
        self
    }

    /// Downloads and compiles the model if necessary, and starts the engine.
    pub fn build(&self) -> Result<Scorer> {
        let description =
            Description { alignment: self.settings.alignment, ..self.resolve_description(Usage::Scoring)? };
        let (compiled, backend) = self.compile(&description, Precision::F32)?;
        let plan = Arc::new(ScoringPlan::load(&*backend, &compiled.graph, get_alignment_config(&compiled.spec))?);
        let engine = plan.start_engine(&*backend, self.limits)?;
        Scorer::new(Arc::new(ScoringModel { engine, plan, tokenizers: Tokenizers::new(compiled) }), &self.settings)
    }
}
