//! Greedy search: one hypothesis, which takes the best token in each step.

use tolka_graph::ops::SamplingRules;

use super::DecodingStrategy;
use crate::hypotheses::{HypothesisSet, StepResult};
use crate::step_input::StepInput;

pub(super) struct GreedySearch;

impl DecodingStrategy for GreedySearch {
    fn max_row_count(&self) -> usize {
        1
    }

    fn add_rows(&self, hypotheses: &HypothesisSet, step: &mut StepInput<'_>) {
        // Extra candidates replace any EOS before `min_length`, so that the row needs no logits processor.
        let result_count = 1 + step.request.stop_criteria.get_banned_eos_ids(hypotheses.length()).len();
        let rules = SamplingRules { result_count, penalize_logits: true, ..SamplingRules::default() };
        step.add_hypotheses(hypotheses, |_| rules);
    }

    fn advance(&mut self, hypotheses: &mut HypothesisSet, step: &mut StepResult<'_>) {
        hypotheses.extend(step, |candidates| candidates.truncate(1));
    }
}
