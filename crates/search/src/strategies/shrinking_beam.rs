//! Marian's beam search: the beam shrinks by one for each hypothesis that finishes.

use tolka_graph::ops::SamplingRules;

use super::DecodingStrategy;
use crate::hypotheses::{HypothesisSet, StepResult};
use crate::step_input::StepInput;

pub(super) struct ShrinkingBeamSearch {
    /// The number of candidates that the next step keeps.
    pub beam_size: usize,
}

impl DecodingStrategy for ShrinkingBeamSearch {
    fn max_row_count(&self) -> usize {
        self.beam_size
    }

    fn add_rows(&self, hypotheses: &HypothesisSet, step: &mut StepInput<'_>) {
        // Extra candidates replace any EOS before `min_length`, so that the rows need no logits processor.
        let result_count = self.beam_size + step.request.stop_criteria.get_banned_eos_ids(hypotheses.length()).len();
        step.add_hypotheses(hypotheses, |_| SamplingRules { result_count, ..SamplingRules::default() });
    }

    fn advance(&mut self, hypotheses: &mut HypothesisSet, step: &mut StepResult<'_>) {
        hypotheses.extend(step, |candidates| candidates.truncate(self.beam_size));
        self.beam_size = hypotheses.live().len();
    }
}
