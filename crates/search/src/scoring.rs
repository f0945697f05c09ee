//! Scores given targets in one forward pass over whole sequences.

use std::sync::Arc;

use tolka_engine::{BatchRunner, DecodeRequest, Engine, EngineLimits, EngineRequest};
use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Placeholder, Sequences};
use tolka_runtime::{Backend, Bindings, Executor, Plan};

use crate::backpointers::BackpointerTable;
use crate::encoder_input::{bind_encoder_inputs, check_encoder_inputs};
use crate::selection::{self, MAX_SOURCE_LENGTH_DIM, RuleTable, StepOutput, TARGET, TOP_K_DIM, fill_input};
use crate::{AlignmentConfig, EncoderInput, Error, Hypothesis, Request, Result};

/// A request whose `prefix` is the whole target, including EOS if it has one. No search runs, so its stop criteria
/// are ignored.
#[derive(Clone)]
pub struct ScoringRequest(pub Request);

impl EngineRequest for ScoringRequest {
    type Output = Hypothesis;

    fn row_count(&self) -> usize {
        self.0.prefix.len().max(1)
    }

    fn token_count(&self) -> usize {
        self.0.iter_encoder_lengths().sum::<usize>().max(self.0.prompt_tokens.len() + self.0.prefix.len())
    }

    fn validate(&self) -> tolka_engine::Result<()> {
        if self.0.prompt_tokens.is_empty() {
            Err(Error::EmptyPrompt.into())
        } else if self.0.prefix.is_empty() {
            Err(Error::EmptyTarget.into())
        } else {
            Ok(())
        }
    }
}

/// A loaded model that is ready for scoring.
pub struct ScoringPlan {
    plan: Arc<dyn Plan>,
    sources: Vec<Placeholder>,
}

impl ScoringPlan {
    /// Loads a graph to which [`add_selection`](crate::add_selection) was applied before `backend` lowered it.
    pub fn load(
        backend: &dyn Backend,
        lowered: &Graph,
        alignment_config: AlignmentConfig,
    ) -> tolka_runtime::Result<Self> {
        let (sources, mut graphs) =
            (selection::find_sources(lowered), vec![selection::add_logits_processors(lowered)?]);
        if let Some(source) = sources.first() {
            graphs.extend(selection::add_alignment_output(&graphs[0], source, alignment_config)?);
        }
        Ok(Self { plan: backend.load_plan(graphs, Precision::F32)?, sources })
    }

    /// Fails if the model cannot output alignments.
    pub fn check_alignment(&self) -> Result<()> {
        if self.plan.graphs().len() > 1 { Ok(()) } else { Err(Error::AlignmentUnsupported) }
    }

    /// Starts an engine that serves scoring requests.
    pub fn start_engine(
        self: &Arc<Self>,
        backend: &dyn Backend,
        limits: EngineLimits,
    ) -> tolka_engine::Result<Engine<ScoringRequest>> {
        let plan = self.clone();
        Engine::with_runner(backend.capacity(), limits, move || {
            let executor = plan.plan.clone().create_executor()?;
            Ok(ScoringRunner {
                plan: plan.clone(),
                executor,
                bindings: Bindings::default(),
                rules: RuleTable::default(),
            })
        })
    }
}

struct ScoringRunner {
    plan: Arc<ScoringPlan>,
    executor: Box<dyn Executor>,
    bindings: Bindings,
    rules: RuleTable,
}

impl BatchRunner<ScoringRequest> for ScoringRunner {
    fn check_request(&self, ScoringRequest(request): &ScoringRequest) -> tolka_engine::Result<()> {
        if request.config.alignment {
            self.plan.check_alignment()?;
        }
        Ok(check_encoder_inputs(&request.encoder_inputs, &self.plan.sources)?)
    }

    fn run_batch(
        &mut self,
        requests: &[&ScoringRequest],
        thread_count: usize,
    ) -> tolka_runtime::Result<Vec<Hypothesis>> {
        let Self { plan, executor, bindings, rules } = self;
        let requests = || requests.iter().map(|request| &request.0);
        let graph_index = usize::from(requests().any(|request| request.config.alignment));
        let graph = &plan.plan.graphs()[graph_index];
        for (index, source) in plan.sources.iter().enumerate() {
            let inputs = requests().map(|request| &request.encoder_inputs[index]);
            *bindings.extents.sequences_mut(&source.name) =
                Sequences::from_lengths(inputs.clone().map(EncoderInput::len));
            bind_encoder_inputs(bindings, source, inputs)?;
        }

        let (mut inputs, mut lengths) = (Vec::new(), Vec::new());
        rules.clear();
        for request in requests() {
            let start = inputs.len();
            for (input, forced) in request.iter_forced_tokens().filter_map(|(input, forced)| Some((input, forced?))) {
                inputs.push(input);
                rules.push(&forced);
            }
            lengths.push(inputs.len() - start);
        }
        *bindings.extents.sequences_mut(TARGET) = Sequences::from_lengths(lengths.iter().copied());
        bindings.extents.set_size(TOP_K_DIM, 1);
        let max_source_length = requests().filter_map(|request| request.iter_encoder_lengths().next()).max();
        bindings.extents.set_size(MAX_SOURCE_LENGTH_DIM, max_source_length.unwrap_or(0));
        fill_input(bindings, graph.placeholder(TARGET)?, inputs.into_iter())?;
        rules.bind(graph, bindings)?;
        executor.set_thread_count(thread_count);
        executor.run(graph_index, bindings)?;

        let (step_output, mut end) = (StepOutput::new(graph, bindings), 0);
        let build_hypothesis = |(request, length): (&Request, usize)| {
            let mut backpointers = BackpointerTable::default();
            end += length;
            let (last_node, score) = backpointers.push_forced_rows(end - length..end, step_output, request);
            backpointers.build_hypothesis(last_node, score, true, request)
        };
        Ok(requests().zip(lengths).map(build_hypothesis).collect())
    }
}
