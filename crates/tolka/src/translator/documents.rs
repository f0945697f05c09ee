//! Translates a document passage by passage, a window of sentences at a time.

use std::sync::Arc;

use tolka_documents::{DocumentOptions, Format};
use tolka_engine::{Client, REQUEST_BYTES};
use tolka_search::Request;
use tolka_text::{Passage, PassageStep, Pipeline, Segmenter, TranslationMemory};

use super::outputs::{DocumentOutput, NBestWriter, OutputStep};
use super::retries::{self, SentenceTranslation};
use super::source::SourceText;
use super::{SearchClient, TextContext};
use crate::decoding::SearchSession;
use crate::error::AtLine;
use crate::window::{RequestWindow, StepConsumer};
use crate::{Error, Handle, Options, Result, Translation};

/// Models are trained on sentences shorter than this, and lose parts of longer ones.
const MAX_SENTENCE_TOKENS: usize = 128;
/// A sentence in flight exists as its source, its masked form, its ids and its translation.
const SENTENCE_COPIES: usize = 4;
/// A sentence with long spans or terms can exceed the whole window, so it counts as output before it starts.
const MAX_UNMETERED_SENTENCE_BYTES: usize = 128 << 10;

/// A search session with the sentence segmentation that prepares documents for it.
pub(super) struct DocumentTranslator {
    session: Arc<SearchSession>,
    segmenter: Segmenter,
    pipeline: Pipeline,
    pub document_options: DocumentOptions,
}

/// Creates the pipeline for the languages of `options`.
pub(super) fn create_pipeline(options: &DocumentOptions, memory: &TranslationMemory) -> Result<Pipeline> {
    Pipeline::new(options.source_language.as_ref(), options.target_language.as_ref(), memory)
        .map_err(|error| Error::Setting(error.to_string()))
}

impl DocumentTranslator {
    pub fn new(session: Arc<SearchSession>, segmenter: Segmenter) -> Result<Self> {
        let document_options = session.options.to_document_options(session.get_language_pair());
        let pipeline = create_pipeline(&document_options, &session.options.translation_memory)?;
        Ok(Self { session, segmenter, pipeline, document_options })
    }

    /// Creates the sentence segmenter for `session`, or `None` if lines must reach the model unmodified.
    pub fn create_segmenter(session: &SearchSession) -> Result<Option<Segmenter>> {
        let (options, tokenizers) = (&session.options, &session.model.tokenizers);
        match options
            .find_raw_mode_cause()
            .or((tokenizers.sources.len() != 1).then_some("a model without exactly one source"))
        {
            Some(cause) if options.needs_documents() => {
                return Err(Error::Setting(format!(
                    "a format, a glossary, a translation memory or a pattern cannot be used with {cause}"
                )));
            }
            Some(_) => return Ok(None),
            None => {}
        }
        let (vocabulary, [source, _]) = (tokenizers.sources[0].clone(), session.get_language_pair());
        // The translation must also fit the position limit, and may be longer than the source.
        let capacity = tokenizers
            .spec
            .max_positions
            .map_or(usize::MAX, |max| max.saturating_sub(session.count_special_tokens()) * 2 / 3);
        let compile_pattern = |pattern: &String| {
            tolka_text::Regex::new(pattern).map_err(|error| {
                let cause = error.to_string();
                Error::Setting(format!(
                    "the pattern {pattern:?} is not valid: {}",
                    cause.rsplit("error: ").next().unwrap_or_default()
                ))
            })
        };
        Ok(Some(Segmenter {
            language: source.unwrap_or("en").into(),
            vocabulary,
            max_tokens: capacity.min(MAX_SENTENCE_TOKENS),
            patterns: options.protect.iter().map(compile_pattern).collect::<Result<_>>()?,
            glossary: options.glossary.clone(),
        }))
    }

    pub fn options(&self) -> &Options {
        &self.session.options
    }

    pub fn start_text(
        self: &Arc<Self>,
        text: &str,
        context: TextContext,
        client: &SearchClient,
    ) -> Result<Handle<Translation>> {
        let TextContext { text_number, lines_before, .. } = context;
        let (source, documents, client) = (
            SourceText::parse(text, self.options().format, &context, &self.document_options)?,
            self.clone(),
            client.clone(),
        );
        Ok(Handle::new(async move {
            let mut outputs = NBestWriter::new(source.create_writer());
            documents
                .translate(&documents.pipeline, source.iter_passages(), text_number, &client, &mut outputs)
                .await?;
            Ok(outputs.finish(lines_before))
        }))
    }

    /// Splits off a leading language token or instruction, which is then prepended to each sentence of the line.
    fn split_language_prefix(&self, passage: Passage) -> (String, Passage) {
        let language_prefix = self.session.languages.find_inline_prefix(&self.segmenter.vocabulary, &passage.text);
        match language_prefix.filter(|_| self.session.options.format == Format::Text) {
            Some(token) => {
                let rest = passage.text[token.len()..].trim_start();
                // Every sentence gets a copy, so it keeps only the first white space character.
                let prefix_end = passage.text.ceil_char_boundary(token.len() + 1).min(passage.text.len() - rest.len());
                (passage.text[..prefix_end].into(), Passage::new(passage.line, rest))
            }
            None => (String::new(), passage),
        }
    }

    /// Translates `passages` of the text at `text_number`, and appends them to `output`.
    pub async fn translate(
        &self,
        pipeline: &Pipeline,
        passages: impl Iterator<Item = Passage>,
        text_number: usize,
        client: &Client<Request>,
        output: &mut impl DocumentOutput,
    ) -> Result<()> {
        let mut queue = StepQueue::new(&self.session, text_number, client, output);
        for passage in passages {
            let (prefix, passage) = self.split_language_prefix(passage);
            let plan = Arc::new(pipeline.plan_passage(&self.segmenter, passage));
            for step in pipeline.iter_steps(&self.segmenter, &plan) {
                queue.push_passage_step(step, &prefix).await?;
            }
            queue.push_output_step(OutputStep::PassageEnd(plan)).await?;
        }
        queue.window.finish().await
    }

    /// Translates the sentences among the `steps` of a pivot's first stage again, and appends all steps to `output`.
    pub async fn translate_intermediate(
        &self,
        steps: Vec<(OutputStep, Passage)>,
        text_number: usize,
        client: &Client<Request>,
        output: &mut impl DocumentOutput,
    ) -> Result<()> {
        let mut queue = StepQueue::new(&self.session, text_number, client, output);
        for (step, sentence) in steps {
            if !matches!(step, OutputStep::Sentence) {
                queue.push_output_step(step).await?;
                continue;
            }
            for segment in self.segmenter.split_passage(&sentence) {
                queue.push_passage_step(segment.into(), "").await?;
            }
            if sentence.needs_review {
                queue.push_output_step(OutputStep::Copy(Passage { needs_review: true, ..Passage::default() })).await?;
            }
        }
        queue.window.finish().await
    }
}

/// Starts the requests for the sentences of one text, and passes all its steps to its output in order.
struct StepQueue<'a, O: DocumentOutput> {
    session: &'a Arc<SearchSession>,
    text_number: usize,
    client: &'a Client<Request>,
    window: RequestWindow<'a, Request, StepWriter<'a, O>>,
}

impl<'a, O: DocumentOutput> StepQueue<'a, O> {
    fn new(
        session: &'a Arc<SearchSession>,
        text_number: usize,
        client: &'a Client<Request>,
        output: &'a mut O,
    ) -> Self {
        let window = RequestWindow::new(client, text_number, StepWriter { output, options: &session.options });
        Self { session, text_number, client, window }
    }

    async fn push_output_step(&mut self, step: OutputStep) -> Result<()> {
        let bytes = step.heap_bytes();
        self.window.push(step, None, bytes).await
    }

    /// `prefix` precedes a sentence in the model's input.
    async fn push_passage_step(&mut self, step: PassageStep, prefix: &str) -> Result<()> {
        let sentence = match step {
            PassageStep::Copy(passage) => return self.push_output_step(OutputStep::Copy(passage)).await,
            PassageStep::PartEnd => return self.push_output_step(OutputStep::PartEnd).await,
            PassageStep::Sentence(sentence) => sentence,
        };
        let (output, options) = (&mut *self.window.consumer.output, &self.session.options);
        let rng_key = self.session.derive_rng_key(self.text_number, output.count_sentence());
        let bytes =
            REQUEST_BYTES.max(SENTENCE_COPIES * (prefix.len() + sentence.heap_bytes())) * options.n_best.unwrap_or(1);
        if bytes > MAX_UNMETERED_SENTENCE_BYTES {
            output.report_size(bytes, options)?;
        }
        let pending = retries::start_sentence(self.session, (prefix, sentence), rng_key, self.client);
        let pending = pending.at_line(self.text_number)?;
        self.window.push(OutputStep::Sentence, Some(pending), bytes).await
    }
}

struct StepWriter<'a, O> {
    output: &'a mut O,
    options: &'a Options,
}

impl<O: DocumentOutput> StepConsumer for StepWriter<'_, O> {
    type Step = OutputStep;
    type Response = Vec<SentenceTranslation>;

    fn consume_step(&mut self, step: OutputStep, translations: Option<Self::Response>) -> Result<()> {
        self.output.write_step(step, &translations.unwrap_or_default(), self.options)
    }
}
