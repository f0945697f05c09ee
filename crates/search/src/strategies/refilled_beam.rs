//! transformers' beam search: the next best candidate replaces each hypothesis that finishes.

use tolka_graph::ops::SamplingRules;

use super::DecodingStrategy;
use crate::hypotheses::{HypothesisSet, StepResult};
use crate::step_input::StepInput;

pub(super) struct RefilledBeamSearch {
    pub beam_size: usize,
    /// Applies once `beam_size` hypotheses have finished. `Some(true)` stops the search. `Some(false)` stops it if no
    /// live hypothesis would rank among them if it finished now. `None` never stops it early.
    pub early_stopping: Option<bool>,
    pub forces_eos: bool,
}

impl DecodingStrategy for RefilledBeamSearch {
    fn max_row_count(&self) -> usize {
        self.beam_size
    }

    fn forces_eos(&self) -> bool {
        self.forces_eos
    }

    fn add_rows(&self, hypotheses: &HypothesisSet, step: &mut StepInput<'_>) {
        // Even if every EOS is among a row's candidates, the others can fill the beam.
        let result_count = self.beam_size + step.request.stop_criteria.eos_ids.len();
        step.add_hypotheses(hypotheses, |_| SamplingRules { result_count, ..SamplingRules::default() });
    }

    fn advance(&mut self, hypotheses: &mut HypothesisSet, step: &mut StepResult<'_>) {
        // EOS counts only within the top `beam_size` ranks, whereas unfinished candidates may come from lower ranks.
        let (mut rank, mut unfinished_count) = (0, 0);
        hypotheses.extend(step, |candidates| {
            candidates.retain(|candidate| {
                rank += 1;
                unfinished_count += usize::from(!candidate.is_eos);
                self.beam_size >= if candidate.is_eos { rank } else { unfinished_count }
            });
        });
        // After the last step, the live hypotheses are truncated and compete with the finished ones.
        let is_last_step = hypotheses.length() >= step.request.stop_criteria.max_length && !self.forces_eos;
        if !is_last_step && self.should_stop_early(hypotheses) {
            hypotheses.discard_live(step.cache);
        }
    }
}

impl RefilledBeamSearch {
    fn should_stop_early(&self, hypotheses: &HypothesisSet) -> bool {
        let worst_score = hypotheses.get_finished_score(self.beam_size - 1);
        self.early_stopping.zip(worst_score).is_some_and(|(stops_immediately, worst_score)| {
            stops_immediately || hypotheses.score_best_live().is_some_and(|score| score <= worst_score)
        })
    }
}
