//! The decoding strategies. Each request has its own, and requests with different strategies share a batch.

mod greedy;
mod refilled_beam;
mod sampling;
mod shrinking_beam;

use tolka_generation::{BeamRefill, GenerationConfig};

use self::greedy::GreedySearch;
use self::refilled_beam::RefilledBeamSearch;
use self::sampling::RandomSampling;
use self::shrinking_beam::ShrinkingBeamSearch;
use crate::hypotheses::{HypothesisSet, StepResult};
use crate::step_input::StepInput;

/// Decides which candidates a request computes in each step, and which of them it keeps.
///
/// The caller applies the length limit and the token callback after each step. The search ends when no live hypothesis
/// is left.
pub(crate) trait DecodingStrategy: Send {
    /// The maximum number of live hypotheses in any later step.
    fn max_row_count(&self) -> usize;

    /// Whether a hypothesis that reaches `max_length` gets an EOS that adds to its length but not to its score.
    fn forces_eos(&self) -> bool {
        false
    }

    /// Adds the request's rows to the next step.
    fn add_rows(&self, hypotheses: &HypothesisSet, step: &mut StepInput<'_>);

    /// Extends `hypotheses` from the output of those rows.
    fn advance(&mut self, hypotheses: &mut HypothesisSet, step: &mut StepResult<'_>);
}

/// Creates the strategy that `config` selects.
pub(crate) fn create_strategy(config: &GenerationConfig) -> Box<dyn DecodingStrategy> {
    let beam_size = config.beam();
    match (config.sampling(), config.refill) {
        (Some(sampling), _) => Box::new(RandomSampling { sampling, sample_count: beam_size }),
        (None, _) if beam_size == 1 => Box::new(GreedySearch),
        (None, Some(BeamRefill { early_stopping, forces_eos })) => {
            Box::new(RefilledBeamSearch { beam_size, early_stopping, forces_eos })
        }
        (None, None) => Box::new(ShrinkingBeamSearch { beam_size }),
    }
}
