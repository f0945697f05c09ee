//! Sampling: the hypotheses do not compete, and each samples its own next token.

use tolka_graph::ops::{Sampling, SamplingRules};

use super::DecodingStrategy;
use crate::hypotheses::{HypothesisSet, StepResult};
use crate::step_input::StepInput;

pub(super) struct RandomSampling {
    pub sampling: Sampling,
    /// The number of samples that have not finished.
    pub sample_count: usize,
}

impl DecodingStrategy for RandomSampling {
    fn max_row_count(&self) -> usize {
        self.sample_count
    }

    fn add_rows(&self, hypotheses: &HypothesisSet, step: &mut StepInput<'_>) {
        let request = step.request;
        let step_key = Sampling::split_key(request.rng_key, hypotheses.length() as u64);
        step.add_hypotheses(hypotheses, |index| SamplingRules {
            // The single hypothesis of the first step starts all samples.
            result_count: self.sample_count / hypotheses.live().len(),
            banned_ids: request.stop_criteria.get_banned_eos_ids(hypotheses.length()),
            penalize_logits: true,
            sampling: Some(self.sampling),
            rng_key: Sampling::split_key(step_key, index as u64),
            ..SamplingRules::default()
        });
    }

    fn advance(&mut self, hypotheses: &mut HypothesisSet, step: &mut StepResult<'_>) {
        hypotheses.extend(step, |_| ());
        self.sample_count = hypotheses.live().len();
    }
}
