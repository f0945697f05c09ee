//! The encoder engine that embedding and classification share. It returns one row of each graph output for each
//! sequence.

use std::sync::Arc;

use tolka_engine::{BatchRunner, Engine, EngineLimits, EngineRequest};
use tolka_graph::ops::Precision;
use tolka_graph::passes::Rewriter;
use tolka_graph::{Graph, Sequences};
use tolka_models::{SEGMENTS, SOURCES, Spec};
use tolka_runtime::{Backend, Bindings, Executor, Plan};
use tolka_text::{Template, Vocabulary};

use crate::compile::CompiledModel;
use crate::{Error, MAX_SOURCE_TOKENS, Result, TextError};

/// Each id of a model's input, with its token type.
pub(crate) struct EncoderInput(Vec<(u32, u32)>);

/// One sequence's row of each graph output.
pub(crate) type OutputRows = Vec<Vec<f32>>;

impl EncoderInput {
    pub fn new(template: &Template, texts: &[&[u32]]) -> Self {
        Self(template.apply(texts).collect())
    }
}

impl EngineRequest for EncoderInput {
    type Output = OutputRows;

    fn row_count(&self) -> usize {
        self.token_count().max(1)
    }

    fn token_count(&self) -> usize {
        self.0.len()
    }
}

/// Tokenizes text as the model's original library does.
pub(crate) struct EncoderTokenizer {
    pub vocabulary: Vocabulary,
    pub spec: Spec,
}

impl EncoderTokenizer {
    /// The ids of `text`, without special tokens.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        let mut ids = self.vocabulary.encode(&self.spec.preprocessing.preprocess(text));
        if self.spec.right_left {
            ids.reverse();
        }
        ids
    }

    /// The maximum number of tokens in a sequence.
    pub fn max_tokens(&self) -> usize {
        self.spec.max_positions.unwrap_or(MAX_SOURCE_TOKENS)
    }

    /// The maximum number of tokens that remain for text after the special tokens of `template`.
    pub fn max_text_tokens(&self, template: &Template) -> usize {
        self.max_tokens().saturating_sub(template.special_token_count())
    }

    /// The error for a sequence of `token_count` tokens that exceeds the limit.
    pub fn create_length_error(&self, token_count: usize) -> TextError {
        TextError::TooManyTokens { token_count, max_tokens: self.max_tokens(), can_split: false }
    }
}

/// Rejects an output that contains NaN or infinity.
pub(crate) fn check_finite(row: Vec<f32>) -> Result<Vec<f32>, TextError> {
    if row.iter().all(|value| value.is_finite()) { Ok(row) } else { Err(TextError::NonFiniteOutput) }
}

/// The subgraph of `graph` that computes the output `name`.
pub(crate) fn extract_output(graph: &Graph, name: &str) -> Result<Graph> {
    let mut subgraph = Rewriter::new(graph);
    let value = subgraph.import(graph.clone().take_output(name)?)?;
    subgraph.new.output(name, value)?;
    Ok(subgraph.new)
}

impl CompiledModel {
    /// Splits the model into its graph and its tokenizer.
    pub fn into_encoder(self) -> Result<(Graph, EncoderTokenizer)> {
        let no_text = || Error::Setting("the model does not read text; its raw graph takes other input".into());
        let vocabulary = self.sources.into_iter().next().ok_or_else(no_text)?;
        Ok((self.graph, EncoderTokenizer { vocabulary, spec: self.spec }))
    }
}

/// Starts an engine that runs a lowered graph.
pub(crate) fn start_encoder_engine(
    backend: &dyn Backend,
    lowered: Graph,
    limits: EngineLimits,
) -> Result<Engine<EncoderInput>> {
    let plan = backend.load_plan(vec![lowered], Precision::F32)?;
    let runner = move || {
        Ok(EncoderRunner {
            executor: plan.clone().create_executor()?,
            plan: plan.clone(),
            bindings: Bindings::default(),
        })
    };
    Ok(Engine::with_runner(backend.capacity(), limits, runner)?)
}

struct EncoderRunner {
    plan: Arc<dyn Plan>,
    executor: Box<dyn Executor>,
    bindings: Bindings,
}

impl BatchRunner<EncoderInput> for EncoderRunner {
    fn run_batch(
        &mut self,
        sequences: &[&EncoderInput],
        thread_count: usize,
    ) -> tolka_runtime::Result<Vec<OutputRows>> {
        let Self { plan, executor, bindings } = self;
        let graph = &plan.graphs()[0];
        bind_sequences(graph, sequences, bindings)?;
        executor.set_thread_count(thread_count);
        executor.run(0, bindings)?;

        let mut responses = vec![OutputRows::new(); sequences.len()];
        for (output, _) in graph.outputs() {
            let values = bindings.get(output).expect("a run binds every output").as_slice::<f32>();
            let rows = values.chunks((values.len() / sequences.len().max(1)).max(1));
            responses.iter_mut().zip(rows).for_each(|(response, row)| response.push(row.into()));
        }
        Ok(responses)
    }
}

/// Binds the ids of `sequences`, and their token types if the graph reads them.
fn bind_sequences(graph: &Graph, sequences: &[&EncoderInput], bindings: &mut Bindings) -> tolka_runtime::Result<()> {
    let lengths = sequences.iter().map(|sequence| sequence.token_count());
    *bindings.extents.sequences_mut(SOURCES[0]) = Sequences::from_lengths(lengths);
    for (input, _) in graph.inputs() {
        let is_segments = *input.name == *SEGMENTS[0];
        let tokens = sequences.iter().flat_map(|sequence| &sequence.0);
        for (element, &(id, segment)) in bindings.prepare(input)?.as_mut_slice::<i32>().iter_mut().zip(tokens) {
            *element = if is_segments { segment } else { id } as i32;
        }
    }
    Ok(())
}
