//! The model interface of the search: encode the sources, then run decoder steps that return next-token candidates.

use std::sync::Arc;

use tolka_graph::ops::{Precision, SampleTokens, SamplingRules};
use tolka_graph::passes::make_incremental;
use tolka_graph::{Graph, Placeholder};
use tolka_runtime::{Backend, Bindings, CacheSlot, DeviceCapacity, Executor, Plan, Result};

use crate::encoder_input::{bind_encoder_inputs, check_encoder_inputs};
use crate::logits_processor::LogitsProcessor;
use crate::selection::{
    self, AlignmentConfig, MAX_SOURCE_LENGTH_DIM, RuleTable, StepOutput, TARGET, TOP_K_DIM, fill_input,
};
use crate::{EncoderInput, Error, Request};

/// The index of the encoder in the plan's graphs. The step graphs follow, indexed by [`StepMode`].
const ENCODER_GRAPH_INDEX: usize = 0;

/// The features of a decoder step. Each mode supports all features of the preceding one, with identical results.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StepMode {
    Plain = 1,
    WithProcessors,
    WithAlignment,
}

/// A loaded model that is ready for incremental decoding.
#[derive(Clone)]
pub struct DecoderPlan {
    plan: Arc<dyn Plan>,
    /// An ensemble cannot use [`StepMode::Plain`], whose selection would normalize its scores a second time.
    min_mode: StepMode,
    /// Whether every token score is at most 0. This is false for an ensemble with a negative weight.
    pub(crate) has_nonpositive_scores: bool,
    vocab_size: usize,
    sources: Vec<Placeholder>,
    /// The tokens that the graph's top-k selection bans.
    pub(crate) suppressed_ids: Vec<u32>,
    pub(crate) capacity: DeviceCapacity,
}

impl DecoderPlan {
    /// Loads a graph to which [`add_selection`](crate::add_selection) was applied before `backend` lowered it.
    /// `suppressed_ids` are the tokens that it bans.
    pub fn load(
        backend: &dyn Backend,
        lowered: &Graph,
        cache_precision: Precision,
        suppressed_ids: &[u32],
        alignment_config: AlignmentConfig,
    ) -> Result<Self> {
        let sources = selection::find_sources(lowered);
        let parts = make_incremental(lowered, &sources.iter().map(|source| &*source.name).collect::<Vec<_>>())?;
        let processed_graph = selection::add_logits_processors(&parts.step)?;
        let unfused = processed_graph.nodes().iter().find_map(|node| node.op::<SampleTokens>());
        let (is_unfused, has_nonpositive_scores) =
            (unfused.is_some(), unfused.is_none_or(|op| op.weights.iter().all(|&weight| weight >= 0.0)));
        let aligned_graph = sources
            .first()
            .map(|source| {
                let graph = selection::add_alignment_output(&processed_graph, source, alignment_config)?;
                graph.map(|graph| selection::add_input_alignment_outputs(&graph, source)).transpose()
            })
            .transpose()?;
        let graphs: Vec<_> =
            [parts.context, parts.step, processed_graph].into_iter().chain(aligned_graph.flatten()).collect();
        let plan = backend.load_plan(graphs, cache_precision)?;
        let min_mode = if is_unfused { StepMode::WithProcessors } else { StepMode::Plain };
        Ok(Self {
            plan,
            min_mode,
            has_nonpositive_scores,
            vocab_size: selection::find_vocab_size(lowered),
            sources,
            suppressed_ids: suppressed_ids.to_vec(),
            capacity: backend.capacity(),
        })
    }

    /// Rejects a request that this model cannot serve.
    pub fn check_request(&self, request: &Request) -> crate::Result<()> {
        self.select_mode(request).map(drop)
    }

    /// The cheapest mode that supports `request`.
    pub(crate) fn select_mode(&self, request: &Request) -> crate::Result<StepMode> {
        let (config, Request { prefix, shortlist, stop_criteria, .. }) = (&*request.config, request);
        check_encoder_inputs(&request.encoder_inputs, &self.sources)?;
        let mut ids = config.banned_ids.iter().chain([prefix, shortlist, &stop_criteria.eos_ids]).flatten();
        if let Some(&id) = ids.find(|&&id| id as usize >= self.vocab_size) {
            return Err(Error::TokenOutOfRange { id, vocab_size: self.vocab_size });
        }
        let processors = LogitsProcessor::list(request, &self.suppressed_ids);
        let needs_processors = !processors.iter().flatten().all(LogitsProcessor::is_model_default)
            || config.sampling().is_some()
            || config.skip_cost
            || !(prefix.is_empty() && shortlist.is_empty());
        // A plain step also accepts a prompt, but computes logits for every prompt token.
        let has_long_prompt = request.prompt_tokens.len() > 1;
        let mode = match config.alignment {
            true => StepMode::WithAlignment,
            false if needs_processors || has_long_prompt => StepMode::WithProcessors,
            false => self.min_mode,
        };
        if (mode as usize) < self.plan.graphs().len() { Ok(mode) } else { Err(Error::AlignmentUnsupported) }
    }

    /// Creates a decoder with its own KV caches.
    pub(crate) fn create_decoder(&self) -> Result<Decoder> {
        Ok(Decoder {
            plan: self.plan.clone(),
            sources: self.sources.clone(),
            executor: self.plan.clone().create_executor()?,
            bindings: Bindings::default(),
            mode: StepMode::Plain,
            tokens: Vec::new(),
            top_k_values: Vec::new(),
            rules: RuleTable::default(),
            max_source_length: 0,
        })
    }
}

/// Runs a [`DecoderPlan`].
pub(crate) struct Decoder {
    plan: Arc<dyn Plan>,
    sources: Vec<Placeholder>,
    executor: Box<dyn Executor>,
    bindings: Bindings,
    // The inputs of the step that is being assembled.
    mode: StepMode,
    tokens: Vec<i32>,
    top_k_values: Vec<i32>,
    rules: RuleTable,
    max_source_length: usize,
}

impl Decoder {
    pub fn set_thread_count(&mut self, thread_count: usize) {
        self.executor.set_thread_count(thread_count);
    }

    /// Encodes the inputs of each sequence into its cache slots.
    pub fn encode<'a>(
        &mut self,
        sequences: impl Iterator<Item = (&'a [EncoderInput], &'a [CacheSlot])> + Clone,
    ) -> Result<()> {
        for (index, source) in self.sources.iter().enumerate() {
            let extents = self.bindings.extents.sequences_mut(&source.name);
            extents.clear();
            sequences.clone().for_each(|(inputs, slots)| extents.push(inputs[index].len(), slots[index].rows()));
            bind_encoder_inputs(&mut self.bindings, source, sequences.clone().map(|(inputs, _)| &inputs[index]))?;
        }
        self.executor.run(ENCODER_GRAPH_INDEX, &mut self.bindings)
    }

    /// Clears the inputs to assemble a new step in `mode`.
    pub fn begin_step(&mut self, mode: StepMode) {
        (self.mode, self.max_source_length) = (mode, 0);
        self.tokens.clear();
        self.top_k_values.clear();
        self.rules.clear();
        for name in self.sources.iter().map(|source| &*source.name).chain([TARGET]) {
            self.bindings.extents.sequences_mut(name).clear();
        }
    }

    /// Whether the step applies logits processors. Otherwise it reads only each row's top-k value.
    pub fn uses_processors(&self) -> bool {
        self.mode > StepMode::Plain
    }

    /// Adds a hypothesis. The last `new_token_count` rows of `target` belong to the tokens that are added next.
    pub fn add_sequence(&mut self, sources: &[CacheSlot], target: &CacheSlot, new_token_count: usize) {
        for (source, slot) in self.sources.iter().zip(sources) {
            self.bindings.extents.sequences_mut(&source.name).push(0, slot.rows());
            self.max_source_length = self.max_source_length.max(slot.rows().len());
        }
        self.bindings.extents.sequences_mut(TARGET).push(new_token_count, target.rows());
    }

    /// Adds a row that selects the candidates to follow `token`.
    pub fn add_token(&mut self, token: i32, rules: &SamplingRules<'_>) {
        self.tokens.push(token);
        self.top_k_values.push(rules.result_count.max(1) as i32);
        if self.uses_processors() {
            self.rules.push(rules);
        }
    }

    /// Runs the assembled step.
    pub fn run_step(&mut self) -> Result<()> {
        let (graph, uses_processors) = (&self.plan.graphs()[self.mode as usize], self.uses_processors());
        let bindings = &mut self.bindings;
        bindings.extents.set_size(TOP_K_DIM, self.top_k_values.iter().max().map_or(1, |&count| count as usize));
        bindings.extents.set_size(MAX_SOURCE_LENGTH_DIM, self.max_source_length);
        fill_input(bindings, graph.placeholder(TARGET)?, self.tokens.iter().copied())?;
        if uses_processors {
            self.rules.bind(graph, bindings)?;
        } else {
            fill_input(bindings, graph.placeholder("counts")?, self.top_k_values.iter().copied())?;
        }
        self.executor.run(self.mode as usize, bindings)
    }

    /// The output of the last step, which must have succeeded.
    pub fn get_step_output(&self) -> StepOutput<'_> {
        StepOutput::new(&self.plan.graphs()[self.mode as usize], &self.bindings)
    }
}
