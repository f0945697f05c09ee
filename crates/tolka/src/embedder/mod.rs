//! Embedding: computes a vector for each text.

mod requests;
mod settings;
mod windows;

use std::io::Read;
use std::sync::Arc;

use serde::Serialize;
pub use settings::{EmbedderBuilder, EmbedderSettings};
use tolka_engine::Engine;
use tolka_models::SimilarityMetric;
use tolka_runtime::Precisions;
use tolka_text::Template;

use self::windows::PoolingHead;
use crate::encoding::{EncoderInput, EncoderTokenizer};
use crate::error::AtLine;
use crate::submitter::{BoxedSubmitter, create_submitter, submit_inputs, submit_texts};
use crate::{Handle, Lines, Result, Stream, TextError};

/// Converts texts into vectors, pooled and normalized as the model's configuration specifies.
///
/// Clones share the model. Calls from several threads share batches, and no result depends on them.
///
/// ```no_run
/// let embedder = tolka::Embedder::builder("sentence-transformers/all-MiniLM-L6-v2").build()?;
/// let embeddings = embedder.embed(["The house is small.", "A tiny home."])?;
/// println!("{}", embedder.similarity(&embeddings[0].vector, &embeddings[1].vector));
/// # Ok::<(), tolka::Error>(())
/// ```
#[derive(Clone)]
pub struct Embedder(Arc<EmbedderState>);

struct EmbedderState {
    engine: Engine<EncoderInput>,
    head: Option<PoolingHead>,
    tokenizer: EncoderTokenizer,
    template: Template,
    prompt: String,
    prompt_ids: Vec<u32>,
    truncate: bool,
    embedding_dim: usize,
    precisions: Precisions,
    weight_bytes: usize,
}

/// The vector of one text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Embedding {
    /// It has [`Embedder::width`] elements.
    pub vector: Vec<f32>,
    /// The number of tokens that the model read, with the special ones and the prompt.
    pub tokens: usize,
    /// Whether the end of the text was dropped, which [`EmbedderBuilder::truncate`] allows.
    pub truncated: bool,
}

impl Embedder {
    /// Creates a builder. `model` is a Hugging Face name, a directory, or a Marian model.
    pub fn builder(model: impl Into<String>) -> EmbedderBuilder {
        EmbedderBuilder::new(model)
    }

    /// One vector for each text, even for an empty one.
    pub fn embed(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Embedding>> {
        self.submit(texts).wait()
    }

    /// The non-blocking form of [`embed`](Self::embed).
    pub fn submit(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Handle<Vec<Embedding>> {
        submit_texts(self.create_submitter(), texts)
    }

    /// Like [`submit`](Self::submit), for ids of the model's own vocabulary, with or without its special tokens around
    /// them. The prompt goes before them, as before a text.
    pub fn submit_ids(&self, sequences: impl IntoIterator<Item = impl AsRef<[u32]>>) -> Handle<Vec<Embedding>> {
        let state = self.0.clone();
        let submitter = create_submitter(&self.0.engine, move |ids: &[u32], text_number, client| {
            let ids = state.strip_special_tokens(ids).at_line(text_number)?;
            state.start_ids([&state.prompt_ids, ids].concat(), text_number, client)
        });
        submit_inputs(submitter, sequences.into_iter().map(|ids| ids.as_ref().into()).collect())
    }

    /// Whether `ids` start and end with the special tokens that the model's template puts around a text. It is false
    /// for a model whose template has none.
    pub fn has_special_tokens(&self, ids: &[u32]) -> bool {
        self.0.template.strip(ids).is_some_and(|text_ids| text_ids.len() < ids.len())
    }

    /// Embeds any number of texts in bounded memory.
    pub fn stream(&self) -> Stream<Embedding> {
        Stream::new(self.create_submitter())
    }

    /// Embeds lines as they arrive.
    pub fn embed_lines(&self, input: impl Read + Send + 'static) -> Lines<Embedding> {
        Lines::new(self.create_submitter(), input)
    }

    /// The similarity of two vectors by the model's metric, which is the cosine unless its configuration specifies
    /// another.
    pub fn similarity(&self, a: &[f32], b: &[f32]) -> f32 {
        self.0.compute_similarity(a, b)
    }

    /// The [`similarity`](Self::similarity) of the two tab-separated texts of each line, as lines arrive.
    pub fn compare_lines(&self, input: impl Read + Send + 'static) -> Lines<f32> {
        let state = self.0.clone();
        let submitter = create_submitter(&self.0.engine, move |line: &str, text_number, client| {
            state.start_comparison(line, text_number, client)
        });
        Lines::new(submitter, input)
    }

    /// The number of elements in a vector.
    pub fn width(&self) -> usize {
        self.0.embedding_dim
    }

    /// The precision of each matmul, as chosen by the precision probe.
    pub fn precisions(&self) -> &Precisions {
        &self.0.precisions
    }

    /// The size of the weights in bytes.
    pub(crate) fn weight_bytes(&self) -> usize {
        self.0.weight_bytes
    }

    /// Whether a clone or a call also keeps the model loaded.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    fn create_submitter(&self) -> BoxedSubmitter<Embedding> {
        let state = self.0.clone();
        create_submitter(&self.0.engine, move |text: &str, text_number, client| {
            state.start_text(text, text_number, client)
        })
    }
}

impl EmbedderState {
    /// Validates `ids`, and removes the template's special tokens if they surround them.
    fn strip_special_tokens<'a>(&self, ids: &'a [u32]) -> Result<&'a [u32], TextError> {
        let vocab_size = self.tokenizer.vocabulary.len();
        if let Some(&id) = ids.iter().find(|&&id| id as usize >= vocab_size) {
            return Err(TextError::TokenOutOfRange { id, vocab_size });
        }
        Ok(self.template.strip(ids).unwrap_or(ids))
    }

    fn compute_similarity(&self, a: &[f32], b: &[f32]) -> f32 {
        let sum = |a: &[f32], b: &[f32], term: fn(f64, f64) -> f64| {
            a.iter().zip(b).map(|(&a, &b)| term(a.into(), b.into())).sum::<f64>()
        };
        let dot = |a, b| sum(a, b, |a, b| a * b);
        (match self.tokenizer.spec.metric {
            SimilarityMetric::Cosine => dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(f64::MIN_POSITIVE),
            SimilarityMetric::Dot => dot(a, b),
            SimilarityMetric::Euclidean => -sum(a, b, |a, b| (a - b).powi(2)).sqrt(),
            SimilarityMetric::Manhattan => -sum(a, b, |a, b| (a - b).abs()),
        }) as f32
    }
}
