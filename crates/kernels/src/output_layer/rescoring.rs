//! Recomputes the logits of the best coarse candidates with f16 weights.

use half::f16;

use super::RescoringWeights;
use super::candidate_list::Candidate;
use crate::math::{approximate_exp, dot_product};
use crate::simd::Simd;

/// Returns the minimum logit that is rescored in a row that requests every token: the logit of the uniform probability.
/// Label smoothing leaves most tokens slightly below it, and rescoring all of them would cost more than the decoder
/// layers.
#[inline(always)]
pub(super) fn compute_rescoring_threshold<S: Simd>(s: S, logits: &[f32], log_normalizer: f64, temperature: f32) -> f32 {
    let uniform_log_prob = -(logits.len().max(2048) as f32).ln();
    if temperature <= 1.0 {
        return log_normalizer as f32 + uniform_log_prob;
    }
    // A temperature above 1 raises the probability of unlikely tokens.
    let (shift, factor, mut total) = (s.splat(log_normalizer as f32), s.splat(temperature.recip()), s.zero());
    for lanes in logits.chunks_exact(S::LANES) {
        total = s.add(total, approximate_exp(s, s.mul(s.sub(s.load(lanes), shift), factor)));
    }
    log_normalizer as f32 + uniform_log_prob.min(temperature * (s.reduce_sum(total).ln() + uniform_log_prob))
}

/// Returns the number of coarse candidates that are rescored to find the best `count`.
pub(super) fn get_rescored_count(count: usize) -> usize {
    16 + 4 * count
}

impl RescoringWeights<'_> {
    /// Replaces each candidate's coarse logit by an accurate one.
    #[inline(always)]
    pub(super) fn rescore<S: Simd>(&self, s: S, x: &[f32], bias: Option<&[f32]>, candidates: &mut [Candidate]) {
        for candidate in candidates {
            *candidate = Candidate::new(candidate.id(), self.compute_logit(s, x, bias, candidate.id()));
        }
    }

    #[inline(always)]
    pub(super) fn compute_logit<S: Simd>(&self, s: S, x: &[f32], bias: Option<&[f32]>, id: usize) -> f32 {
        dot_product(s, x, self.get_weights(x, id)) * self.scales[id] + bias.map_or(0.0, |bias| bias[id])
    }

    /// Returns the weights of token `id`. `x` supplies the row length.
    #[inline(always)]
    pub(super) fn get_weights(&self, x: &[f32], id: usize) -> &[f16] {
        &self.rows[id * x.len()..][..x.len()]
    }
}
