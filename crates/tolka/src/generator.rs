//! Text generation from prompts.

use std::io::Read;
use std::sync::Arc;

use tolka_engine::Client;
use tolka_graph::ops::Precision;
use tolka_models::LanguagePrefix;
use tolka_search::Request;

use crate::decoding::{DecoderModel, NBestOutputs, RequestContext, RequestInput, SearchSession};
use crate::error::AtLine;
use crate::submitter::{BoxedSubmitter, create_submitter, submit_texts};
use crate::window::start_request;
use crate::{Builder, Error, Handle, Lines, Options, Result, Stream, TextError, Translation};

/// The maximum number of generated tokens for a model that declares no limit.
const DEFAULT_MAX_NEW_TOKENS: usize = 256;

/// The output of a [`Generator`] for one prompt. Its text does not repeat the prompt.
pub type Generation = Translation;

/// Continues prompts with a language model, or runs an encoder-decoder model such as a summarizer on them.
///
/// Clones share the model. Calls from several threads share batches, and no result depends on them.
#[derive(Clone)]
pub struct Generator(Arc<SearchSession>);

impl Generator {
    /// Creates a builder. `model` is a Hugging Face name, a directory, or a Marian model.
    pub fn builder(model: impl Into<String>) -> GeneratorBuilder {
        GeneratorBuilder::new(model)
    }

    /// Returns a generator on the same loaded model in which `options` replace all current options. It is cheap enough
    /// to call for each request.
    pub fn with(&self, options: Options) -> Result<Self> {
        validate_options(&options)?;
        Self::new(self.0.model.clone(), options)
    }

    /// The current options.
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// The output for each prompt, which may have several lines.
    pub fn generate(&self, prompts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Generation>> {
        self.submit(prompts).wait()
    }

    /// The non-blocking form of [`generate`](Self::generate).
    pub fn submit(&self, prompts: impl IntoIterator<Item = impl AsRef<str>>) -> Handle<Vec<Generation>> {
        submit_texts(self.create_submitter(), prompts)
    }

    /// Processes any number of prompts in bounded memory.
    pub fn stream(&self) -> Stream<Generation> {
        Stream::new(self.create_submitter())
    }

    /// Takes each line as a prompt, as it arrives.
    pub fn generate_lines(&self, input: impl Read + Send + 'static) -> Lines<Generation> {
        Lines::new(self.create_submitter(), input)
    }

    fn new(model: Arc<DecoderModel>, options: Options) -> Result<Self> {
        // Unless a language is requested, the prompt reaches the model unmodified.
        let languages = match (&options.from, &options.to) {
            (None, None) => LanguagePrefix::default(),
            _ => model.build_language_prefix(&options)?,
        };
        Ok(Self(Arc::new(SearchSession::new(model, options, languages)?)))
    }

    fn create_submitter(&self) -> BoxedSubmitter<Generation> {
        let generator = self.clone();
        create_submitter(&self.0.model.engine, move |prompt: &str, text_number, client| {
            generator.start_prompt(prompt.trim_end_matches('\r'), text_number, client)
        })
    }

    fn start_prompt(&self, prompt: &str, text_number: usize, client: &Client<Request>) -> Result<Handle<Generation>> {
        let (session, tokenizers) = (self.0.clone(), &self.0.model.tokenizers);
        // A language model continues even an empty prompt, whereas an encoder needs input.
        if !tokenizers.sources.is_empty() && tokenizers.is_blank(prompt) {
            return Ok(Handle::from_output(Generation::default()));
        }
        let (request, context) = self.build_request(prompt, text_number).at_line(text_number)?;
        let request_bytes = session.estimate_request_bytes(&request);
        start_request(client, request, request_bytes, text_number, move |hypotheses| {
            let mut outputs = NBestOutputs::new(&session);
            outputs.append(&context, hypotheses)?;
            Ok(outputs.finish())
        })
    }

    /// The prompt becomes the source of an encoder-decoder model, and the prompt tokens of a language model.
    fn build_request(&self, prompt: &str, text_number: usize) -> Result<(Request, RequestContext), TextError> {
        let session = &self.0;
        let (prompt, prefix) = session.split_output_prefix(prompt)?;
        let sources = session.encode_sources(prompt)?;
        let prompt_tokens = if sources.is_empty() { session.encode_target(prompt)? } else { Vec::new() };
        session.build_request(RequestInput {
            token_count: sources.first().map_or(prompt_tokens.len() + 1, Vec::len),
            sources,
            prompt_tokens,
            prefix,
            default_max_length: session.model.tokenizers.decoding().search.max_output.unwrap_or(DEFAULT_MAX_NEW_TOKENS),
            text_number,
            rng_key: session.derive_rng_key(text_number, 0),
        })
    }
}

/// The builder of a [`Generator`].
pub type GeneratorBuilder = Builder<GeneratorSettings>;

/// The settings that are specific to a [`GeneratorBuilder`].
#[derive(Clone, Default)]
pub struct GeneratorSettings(Options);

impl GeneratorBuilder {
    /// Sets the options.
    pub fn with(mut self, options: Options) -> Self {
        self.settings = GeneratorSettings(options);
        self
    }

    /// Downloads and compiles the model if necessary, and starts the engine.
    pub fn build(&self) -> Result<Generator> {
        let options = &self.settings.0;
        validate_options(options)?;
        Generator::new(DecoderModel::load(self, Precision::F32, options)?, options.clone())
    }
}

fn validate_options(options: &Options) -> Result<()> {
    if options.needs_documents() {
        return Err(Error::Setting(
            "a format, a glossary, a translation memory or a pattern can only be used in translation".into(),
        ));
    }
    Ok(())
}
