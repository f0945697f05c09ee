//! Connects the engine's batching loop to the decoder and to each request's decoding strategy.

use tolka_engine::{Engine, EngineLimits, SequenceState, StepRunner};
use tolka_runtime::{CacheAllocator, CacheSlot};

use crate::decoder::{Decoder, DecoderPlan, StepMode};
use crate::hypotheses::{HypothesisScratch, HypothesisSet, StepResult};
use crate::logits_processor::ProcessorBuffers;
use crate::step_input::StepInput;
use crate::strategies::{DecodingStrategy, create_strategy};
use crate::streaming::TokenStreamer;
use crate::{Hypothesis, Request};

impl DecoderPlan {
    /// Starts an engine that serves search requests.
    pub fn start_engine(&self, limits: EngineLimits) -> tolka_engine::Result<Engine<Request>> {
        let plan = self.clone();
        Engine::with_step_runner(plan.capacity, limits, move || {
            Ok(SearchRunner {
                decoder: plan.create_decoder()?,
                plan: plan.clone(),
                processor_buffers: ProcessorBuffers::default(),
                scratch: HypothesisScratch::default(),
            })
        })
    }
}

struct SearchRunner {
    decoder: Decoder,
    plan: DecoderPlan,
    processor_buffers: ProcessorBuffers,
    scratch: HypothesisScratch,
}

/// The search of one request.
struct SearchState {
    mode: StepMode,
    strategy: Box<dyn DecodingStrategy>,
    hypotheses: HypothesisSet,
    streamer: TokenStreamer,
}

impl SequenceState for SearchState {
    fn max_row_count(&self) -> usize {
        self.strategy.max_row_count()
    }

    fn is_finished(&self) -> bool {
        self.hypotheses.live().is_empty()
    }
}

impl StepRunner<Request> for SearchRunner {
    type State = SearchState;

    fn set_thread_count(&mut self, thread_count: usize) {
        self.decoder.set_thread_count(thread_count);
    }

    fn start_sequence(&mut self, request: &Request, cache: &mut CacheAllocator) -> tolka_engine::Result<SearchState> {
        let (mode, strategy) = (self.plan.select_mode(request)?, create_strategy(&request.config));
        let hypotheses = HypothesisSet::new(request, strategy.forces_eos(), cache);
        Ok(SearchState { mode, strategy, hypotheses, streamer: TokenStreamer::default() })
    }

    fn encode<'a>(
        &mut self,
        requests: impl Iterator<Item = (&'a Request, &'a [CacheSlot])> + Clone,
    ) -> tolka_runtime::Result<()> {
        self.decoder.encode(requests.map(|(request, slots)| (&request.encoder_inputs[..], slots)))
    }

    fn run_step<'a>(
        &mut self,
        sequences: impl Iterator<Item = (&'a Request, &'a [CacheSlot], &'a SearchState)> + Clone,
    ) -> tolka_runtime::Result<()> {
        let Self { decoder, plan, processor_buffers, .. } = self;
        decoder.begin_step(sequences.clone().map(|(_, _, state)| state.mode).fold(StepMode::Plain, Ord::max));
        for (request, encoder_slots, state) in sequences {
            let mut step =
                StepInput { request, encoder_slots, suppressed_ids: &plan.suppressed_ids, decoder, processor_buffers };
            state.strategy.add_rows(&state.hypotheses, &mut step);
        }
        decoder.run_step()
    }

    fn advance_sequences<'a>(
        &mut self,
        sequences: impl Iterator<Item = (&'a Request, &'a mut SearchState)>,
        cache: &mut CacheAllocator,
    ) {
        let (output, next_row, scratch) = (self.decoder.get_step_output(), &mut 0, &mut self.scratch);
        for (request, SearchState { strategy, hypotheses, streamer, .. }) in sequences {
            strategy.advance(hypotheses, &mut StepResult { request, output, next_row, cache, scratch });
            let is_stopped = streamer.emit_tokens(request, hypotheses).is_break();
            if is_stopped || hypotheses.length() >= request.stop_criteria.max_length {
                hypotheses.truncate_live(cache);
            } else if self.plan.has_nonpositive_scores && hypotheses.is_n_best_final(request) {
                hypotheses.discard_live(cache);
            }
        }
    }

    fn finish_sequence(
        &mut self,
        request: &Request,
        SearchState { mut hypotheses, mut streamer, .. }: SearchState,
        cache: &mut CacheAllocator,
    ) -> tolka_engine::Result<Vec<Hypothesis>> {
        hypotheses.discard_live(cache);
        let n_best = hypotheses.build_n_best(request)?;
        let _ = streamer.emit_tokens(request, &hypotheses);
        streamer.check_callback()?;
        Ok(n_best)
    }
}
