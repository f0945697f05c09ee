//! Translation of texts and documents with one model.

mod background;
mod documents;
mod file_starter;
mod outputs;
mod pivot;
mod raw_lines;
mod requests;
mod retries;
mod source;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use tolka_engine::{Client, Engine};
use tolka_graph::ops::Precision;
use tolka_runtime::Precisions;
use tolka_search::Request;

use self::documents::DocumentTranslator;
use self::file_starter::FileStarter;
pub(crate) use self::pivot::Pivot;
use self::raw_lines::translate_raw_lines;
use crate::decoding::{DecoderModel, SearchSession};
use crate::files::{PackageFile, create_file_stream};
use crate::submitter::{BoxedSubmitter, create_submitter, submit_texts};
use crate::{Builder, FileStream, Handle, Languages, Lines, Options, Result, Stream, Translation};

pub(crate) type SearchClient = Arc<Client<Request>>;

/// What is known about a text before its translation starts.
pub(crate) struct TextContext {
    /// The 1-based number of the text in its call.
    pub text_number: usize,
    /// The number of lines of the same file that precede it.
    pub lines_before: usize,
    /// Whether the text is a whole file, whose line endings are preserved even if it is plain text.
    pub is_file: bool,
    /// The zip archive that is translated in place of the text.
    pub package: Option<Arc<PackageFile>>,
}

impl TextContext {
    /// With `is_line`, the text is line `text_number` of a file.
    pub fn new(text_number: usize, is_line: bool) -> Self {
        Self { text_number, lines_before: if is_line { text_number - 1 } else { 0 }, is_file: false, package: None }
    }
}

/// Translates with one model, by one set of [`Options`].
///
/// Clones share the model. Calls from several threads share batches, and no result depends on them.
#[derive(Clone)]
pub struct Translator {
    session: Arc<SearchSession>,
    /// `None` if lines reach the model unmodified.
    documents: Option<Arc<DocumentTranslator>>,
}

impl Translator {
    /// Creates a builder. `model` is a Hugging Face name, a directory, an OPUS-MT zip, or a Marian `.npz` or decoder
    /// `.yml`.
    pub fn builder(model: impl Into<String>) -> TranslatorBuilder {
        TranslatorBuilder::new(model)
    }

    /// Returns a translator on the same loaded model in which `options` replace all current options. It is cheap enough
    /// to call for each request.
    pub fn with(&self, options: Options) -> Result<Self> {
        Self::new(self.session.model.clone(), options)
    }

    /// The current options.
    pub fn options(&self) -> &Options {
        &self.session.options
    }

    /// Translates each text, which may be anything from a word to a whole document of [`Options::format`].
    ///
    /// Tabs separate the sources of a model that has several. A language model takes only its length limit from a line.
    pub fn translate(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Translation>> {
        self.submit(texts).wait()
    }

    /// The non-blocking form of [`translate`](Self::translate).
    pub fn submit(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Handle<Vec<Translation>> {
        submit_texts(self.create_submitter(false), texts)
    }

    /// Translates any number of texts in bounded memory.
    pub fn stream(&self) -> Stream<Translation> {
        Stream::new(self.create_submitter(false))
    }

    /// Translates lines as they arrive. Each is a text of its own.
    pub fn translate_lines(&self, input: impl Read + Send + 'static) -> Lines<Translation> {
        Lines::new(self.create_submitter(true), input)
    }

    /// Translates the file at `input` in any [`Format`](crate::Format), and atomically creates or replaces `output`.
    /// Returns the warnings and scores, without text.
    pub fn translate_file(&self, input: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<Translation> {
        self.stream_files().translate_file(input.as_ref(), output.as_ref())
    }

    /// Translates any number of files in memory, in shared batches.
    pub fn stream_files(&self) -> FileStream {
        create_file_stream(FileStarter::new(self), self.options().format)
    }

    fn new(model: Arc<DecoderModel>, options: Options) -> Result<Self> {
        let languages = model.build_language_prefix(&options)?;
        let session = SearchSession::new(model, options, languages)?;
        let segmenter = DocumentTranslator::create_segmenter(&session)?;
        let session = Arc::new(session);
        let documents = segmenter.map(|segmenter| DocumentTranslator::new(session.clone(), segmenter).map(Arc::new));
        Ok(Self { documents: documents.transpose()?, session })
    }

    /// The languages that the model declares.
    pub fn languages(&self) -> &Languages {
        &self.session.model.tokenizers.spec.languages
    }

    /// The [ISO code](crate::Language::iso) of the source language, if it was requested or is implied.
    pub fn source_language(&self) -> Option<&str> {
        self.session.languages.source_language()
    }

    /// The ISO code of the target language, if it was requested or is implied.
    pub fn target_language(&self) -> Option<&str> {
        self.session.languages.target_language()
    }

    /// Whether the model declares a target language. If not, it accepts any target language and ignores it.
    pub fn declares_target_language(&self) -> bool {
        self.session.model.tokenizers.spec.languages.declares_target()
    }

    /// The precision of each matmul, as chosen by the precision probe.
    pub fn precisions(&self) -> &Precisions {
        &self.session.model.precisions
    }

    /// The size of the weights in bytes.
    pub(crate) fn weight_bytes(&self) -> usize {
        self.session.model.weight_bytes
    }

    /// Whether another translator or a call also keeps the model of this raw translator loaded.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.session) > 1 || Arc::strong_count(&self.session.model) > 1
    }

    pub(crate) fn has_same_model(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.session.model, &other.session.model)
    }

    pub(crate) fn engine(&self) -> &Engine<Request> {
        &self.session.model.engine
    }

    /// Starts to translate `text`. Its first requests are buffered until `client` is flushed.
    pub(crate) fn start_text(
        &self,
        text: &str,
        context: TextContext,
        client: &SearchClient,
    ) -> Result<Handle<Translation>> {
        if let Some(documents) = &self.documents {
            return documents.start_text(text, context, client);
        }
        let (session, text, client, text_number) =
            (self.session.clone(), text.to_owned(), client.clone(), context.text_number);
        Ok(Handle::new(async move { translate_raw_lines(&session, &text, text_number, &client).await }))
    }

    /// With `takes_lines`, the texts are the lines of one file.
    fn create_submitter(&self, takes_lines: bool) -> BoxedSubmitter<Translation> {
        let translator = self.clone();
        create_submitter(self.engine(), move |text: &str, text_number, client| {
            translator.start_text(text, TextContext::new(text_number, takes_lines), client)
        })
    }
}

/// The builder of a [`Translator`].
pub type TranslatorBuilder = Builder<TranslatorSettings>;

/// The settings that are specific to a [`TranslatorBuilder`].
#[derive(Clone, Default)]
pub struct TranslatorSettings(Options);

impl TranslatorBuilder {
    /// Sets all the options at once, those that have setters of their own included.
    pub fn with(mut self, options: Options) -> Self {
        self.settings.0 = options;
        self
    }

    /// Sets [`Options::from`].
    pub fn from<'a>(mut self, language: impl Into<Option<&'a str>>) -> Self {
        self.settings.0.from = language.into().map(String::from);
        self
    }

    /// Sets [`Options::to`].
    pub fn to<'a>(mut self, language: impl Into<Option<&'a str>>) -> Self {
        self.settings.0.to = language.into().map(String::from);
        self
    }

    /// Sets [`Options::raw`].
    pub fn raw(mut self, raw: bool) -> Self {
        self.settings.0.raw = raw;
        self
    }

    /// Sets [`Options::beam`].
    pub fn beam(mut self, beam_size: impl Into<Option<usize>>) -> Self {
        self.settings.0.beam = beam_size.into();
        self
    }

    /// Sets [`Options::min_output`].
    pub fn min_output(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.settings.0.min_output = tokens.into();
        self
    }

    /// Sets [`Options::max_output`].
    pub fn max_output(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.settings.0.max_output = tokens.into();
        self
    }

    /// Downloads and compiles the model if necessary, and starts the engine.
    pub fn build(&self) -> Result<Translator> {
        Translator::new(DecoderModel::load(self, Precision::Int8, &self.settings.0)?, self.settings.0.clone())
    }
}
