//! Classification: computes a score for each class from a text or a pair of texts.

use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tolka_engine::{Engine, REQUEST_BYTES};
use tolka_graph::ops::Precision;
use tolka_graph::passes::hoist_pooling;
use tolka_models::{ScoreActivation, Usage};
use tolka_runtime::Precisions;

use crate::encoding::{self, EncoderInput, EncoderTokenizer, OutputRows};
use crate::error::AtLine;
use crate::submitter::{BoxedSubmitter, create_submitter, submit_inputs, submit_texts};
use crate::window::start_request;
use crate::{Builder, Handle, Lines, Result, Stream, TextError};

/// Classifies texts or pairs of texts. A cross-encoder has one class, by whose score pairs are ranked.
///
/// Clones share the model. Calls from several threads share batches, and no result depends on them.
///
/// ```no_run
/// let reranker = tolka::Classifier::builder("cross-encoder/ms-marco-MiniLM-L6-v2").build()?;
/// let results = reranker.classify_pairs([("Where is Bern?", "Bern lies in Switzerland.")])?;
/// println!("{}", results[0].score);
/// # Ok::<(), tolka::Error>(())
/// ```
#[derive(Clone)]
pub struct Classifier(Arc<ClassifierState>);

struct ClassifierState {
    engine: Engine<EncoderInput>,
    tokenizer: EncoderTokenizer,
    labels: Vec<String>,
    truncate: bool,
    precisions: Precisions,
}

/// The result of a [`Classifier`] for one text or pair.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Classification {
    /// The class with the highest score.
    pub label: String,
    /// The score of `label`.
    pub score: f32,
    /// For each of [`Classifier::labels`], its probability, or its logit where the model's files ask for that.
    pub scores: Vec<f32>,
    /// The model's raw output for each label.
    pub logits: Vec<f32>,
    /// Whether text was dropped, which [`ClassifierBuilder::truncate`] allows.
    pub truncated: bool,
}

/// The builder of a [`Classifier`].
pub type ClassifierBuilder = Builder<ClassifierSettings>;

/// The settings that are specific to a [`ClassifierBuilder`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClassifierSettings {
    truncate: bool,
}

impl ClassifierBuilder {
    /// Replaces all classifier settings. Their serde field names are those of the setters.
    pub fn with(mut self, settings: ClassifierSettings) -> Self {
        self.settings = settings;
        self
    }

    /// Truncates input that exceeds the model's token limit, starting with the longer text of a pair. By default, such
    /// input is an error.
    pub fn truncate(mut self, truncate: bool) -> Self {
        self.settings.truncate = truncate;
        self
    }

    /// Downloads and compiles the model if necessary, and starts the engine.
    pub fn build(&self) -> Result<Classifier> {
        let (compiled, backend) = self.compile(&self.resolve_description(Usage::Classification)?, Precision::F32)?;
        let precisions = compiled.precisions.clone();
        let (graph, tokenizer) = compiled.into_encoder()?;
        let graph = hoist_pooling(&encoding::extract_output(&graph, "logits")?)?;
        let class_count = graph.ty(graph.outputs()[0].1).width().expect("classifiers give rows of a fixed width");
        let label = |class: usize| tokenizer.spec.labels.get(class).cloned().unwrap_or_else(|| class.to_string());
        let labels = (0..class_count).map(label).collect();
        let engine = encoding::start_encoder_engine(&*backend, graph, self.limits)?;
        Ok(Classifier(Arc::new(ClassifierState {
            engine,
            tokenizer,
            labels,
            truncate: self.settings.truncate,
            precisions,
        })))
    }
}

impl Classifier {
    /// Creates a builder. `model` is a Hugging Face name, a directory, or a Marian model.
    pub fn builder(model: impl Into<String>) -> ClassifierBuilder {
        ClassifierBuilder::new(model)
    }

    /// Classifies each text as a single input, even if it contains tabs.
    pub fn classify(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Classification>> {
        self.submit(texts).wait()
    }

    /// The non-blocking form of [`classify`](Self::classify).
    pub fn submit(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Handle<Vec<Classification>> {
        submit_texts(self.create_text_submitter(), texts)
    }

    /// Classifies any number of texts in bounded memory.
    pub fn stream(&self) -> Stream<Classification> {
        Stream::new(self.create_text_submitter())
    }

    /// Classifies each pair, such as a query and a passage.
    pub fn classify_pairs(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Vec<Classification>> {
        self.submit_pairs(pairs).wait()
    }

    /// The non-blocking form of [`classify_pairs`](Self::classify_pairs).
    pub fn submit_pairs(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Handle<Vec<Classification>> {
        let submitter =
            self.create_submitter(|state, [first, second]: &[String; 2]| state.build_request(&[first, second]));
        let pairs = pairs.into_iter().map(|(first, second)| Box::new([first.as_ref().into(), second.as_ref().into()]));
        submit_inputs(submitter, pairs.collect())
    }

    /// Like [`stream`](Self::stream), but a text that has `separator` in it is a pair.
    pub fn stream_pairs(&self, separator: char) -> Stream<Classification> {
        Stream::new(self.create_pair_submitter(separator))
    }

    /// Classifies lines as they arrive. A line with a tab is a pair.
    pub fn classify_lines(&self, input: impl Read + Send + 'static) -> Lines<Classification> {
        Lines::new(self.create_pair_submitter('\t'), input)
    }

    /// The name of each class, or its index if the model declares none.
    pub fn labels(&self) -> &[String] {
        &self.0.labels
    }

    /// The precision of each matmul, as chosen by the precision probe.
    pub fn precisions(&self) -> &Precisions {
        &self.0.precisions
    }

    fn create_text_submitter(&self) -> BoxedSubmitter<Classification> {
        self.create_submitter(|state, text: &str| state.build_request(&[text]))
    }

    /// A text that contains `separator` is a pair.
    fn create_pair_submitter(&self, separator: char) -> BoxedSubmitter<Classification> {
        self.create_submitter(move |state, text: &str| match text.matches(separator).count() {
            0 | 1 => state.build_request(&text.split(separator).collect::<Vec<_>>()),
            separator_count => Err(TextError::TooManySeparators { separator_count }),
        })
    }

    fn create_submitter<I: ?Sized + Sync>(
        &self,
        build_request: impl Fn(&ClassifierState, &I) -> Result<(EncoderInput, bool), TextError> + Send + Sync + 'static,
    ) -> BoxedSubmitter<Classification, I> {
        let state = self.0.clone();
        create_submitter(&self.0.engine, move |input: &I, text_number, client| {
            let ((request, truncated), state) = (build_request(&state, input).at_line(text_number)?, state.clone());
            start_request(client, request, REQUEST_BYTES, text_number, move |rows| {
                state.build_classification(rows, truncated).at_line(text_number)
            })
        })
    }
}

impl ClassifierState {
    /// The sequence of one or two `texts`, and whether they were truncated.
    fn build_request(&self, texts: &[&str]) -> Result<(EncoderInput, bool), TextError> {
        let template = match texts.len() {
            1 => self.tokenizer.vocabulary.template(),
            _ => self.tokenizer.vocabulary.pair_template().ok_or(TextError::PairNotSupported)?,
        };
        let ids = [0, 1].map(|index| texts.get(index).map(|text| self.tokenizer.encode(text)).unwrap_or_default());
        let (lengths, capacity) = (ids.each_ref().map(Vec::len), self.tokenizer.max_text_tokens(&template));
        let kept_lengths = truncate_longest_first(lengths, capacity);
        if kept_lengths != lengths && !self.truncate {
            return Err(self.tokenizer.create_length_error(lengths[0] + lengths[1] + template.special_token_count()));
        }
        Ok((
            EncoderInput::new(&template, &[&ids[0][..kept_lengths[0]], &ids[1][..kept_lengths[1]]]),
            kept_lengths != lengths,
        ))
    }

    fn build_classification(&self, mut rows: OutputRows, truncated: bool) -> Result<Classification, TextError> {
        let logits = encoding::check_finite(rows.swap_remove(0))?;
        let best = (0..logits.len()).rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b])).expect("there is a class");
        let shifted_exp = |logit: f32| (logit - logits[best]).exp();
        let total: f32 = logits.iter().copied().map(shifted_exp).sum();
        let score = |&logit: &f32| match self.tokenizer.spec.scores {
            ScoreActivation::Softmax => shifted_exp(logit) / total,
            ScoreActivation::Sigmoid => (1.0 + (-logit).exp()).recip(),
            ScoreActivation::Logit => logit,
            ScoreActivation::Tanh => logit.tanh(),
        };
        let scores: Vec<_> = logits.iter().map(score).collect();
        Ok(Classification { label: self.labels[best].clone(), score: scores[best], scores, logits, truncated })
    }
}

/// The lengths to which two texts are truncated to fit `capacity`, as in transformers' fast tokenizers.
fn truncate_longest_first([first, second]: [usize; 2], capacity: usize) -> [usize; 2] {
    if first + second <= capacity {
        return [first, second];
    }
    let shorter = first.min(second).min(capacity / 2);
    if first > second { [capacity - shorter, shorter] } else { [shorter, capacity - shorter] }
}
